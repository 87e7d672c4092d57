"""A second-order look at a point: the Newton step, repaired if need be, and negative curvature."""
cimport cython
from libc.math cimport INFINITY, copysign, fabs, sqrt
from libc.string cimport memcpy

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, copy_vector, dot
from gdfast._linalg.whitener cimport Cholesky
from gdfast._nonlinear.curvature cimport CurvatureSearch
from gdfast._nonlinear.function cimport Function
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.objective cimport Point
from gdfast._solvers.systems cimport ConjugateGradients

cdef double SINGULAR = 1e-15  # a pivot this small beside its diagonal entry is rounding
cdef double BEYOND_DOUBT = 100  # times the Hessian's error: negative curvature that counts
cdef double ESCAPE_LENGTH = 0.1  # of the variables' scales; the line search corrects it
cdef double NEIGHBOUR = 1e-5  # of the variables' scales
cdef double FINEST_NEIGHBOUR = 1e-12
cdef double NOISE_MARGIN = 8  # standard deviations, for the difference of two noisy values
cdef double SAME_HESSIAN = 1e-5  # of each variable: about the step of its differences
cdef double LARGEST_SHIFT = 1e20  # times the metric; no finite Hessian needs more
cdef double CG_TOLERANCE = 1e-2

cdef enum:
    FEW = 10  # variables, whose Hessian is cheap
    INVERSE_STEPS = 6
    MAX_CG_STEPS = 50


@cython.final
cdef class Examiner:
    """With `dense` it forms the Hessian, and otherwise uses conjugate gradients.

    After a look, `size` is the step over the variables' scales, and `decrease` is what it should
    gain.
    """

    def __init__(self, Function function not None, bint dense):
        cdef Py_ssize_t n = function.size
        self.function, self.size = function, INFINITY
        self.escape, self.work = function.arena.vector(n), function.arena.vector(n)
        if dense:
            self.factor, self.H = Cholesky(n), function.arena.block(n * n)
            self.last_x = function.arena.block(n)
            self.metric, self.shift = function.arena.block(n), function.arena.block(n)
        else:
            self.conjugate = ConjugateGradients(function)
            self.curvature, self.diagonal = CurvatureSearch(function), function.arena.vector(n)

    cdef int examine(self, const Point* point, const double* diagonal,
                     double* step) except -1 nogil:
        """`diagonal` guesses that of the inverse Hessian, or is NULL."""
        cdef Py_ssize_t j, n = self.function.size
        cdef Py_ssize_t n_narrowed = self.function.scales.n_narrowed
        cdef double undamped = 0
        self.bends_down, self.guess, self.step = False, diagonal, step
        if not self.function.has_gradient:
            self.measure_noise(point)
        if self.factor is None:
            self.conjugate.solve(point, diagonal, CG_TOLERANCE, MAX_CG_STEPS, step)
            self.has_searched = self.bends_down = self.conjugate.bend < 0
            self.escape_bend = self.conjugate.bend
            self.is_usable = self.conjugate.n_steps != 1 or self.conjugate.bend > 0 or (
                self.bends_down)
            copy_vector(self.conjugate.heading, self.escape, n)
            for j in range(n):
                self.diagonal[j] = 1 if diagonal == NULL else diagonal[j]
            self.rescale_diagonal(self.excess_along_escape())
        else:
            if not self.is_hessian_current(point):
                self.function.hessian(point, self.H)
            if self.function.scales.n_narrowed > n_narrowed:
                return self.examine_again(point)
            self.is_usable = all_finite(self.H, n * n)
            if self.is_usable:
                self.repair(point, SINGULAR)
                self.factor.newton_step(point.gradient, step)
                undamped = self.function.scales.size_of(step)
                if not undamped <= 1 and not self.bends_down:
                    # So long a step must not rest on curvature that may be the Hessian's error.
                    self.repair(point, self.function.hessian_error)
                    self.factor.newton_step(point.gradient, step)
        self.is_usable = self.is_usable and all_finite(step, n)
        self.size = self.decrease = INFINITY
        if self.is_usable:
            self.size = max(self.function.scales.size_of(step), undamped)
            self.decrease = -dot(point.gradient, step, n) / 2
        else:
            clear_vector(step, n)
        return 0

    cdef int examine_again(self, const Point* point) except -1 nogil:
        """Repeat the last look, and replace its step, because the scales have changed."""
        self.function.absolute_noise = 0  # it was measured on the old ones
        return self.examine(point, self.guess, self.step)

    cdef bint is_hessian_current(self, const Point* point) noexcept nogil:
        """Whether a dear one from the last look will serve once more, after a step this short."""
        cdef Py_ssize_t j, n = self.function.size
        cdef bint has_moved = False, is_near = self.may_reuse and self.is_usable
        for j in range(n):
            has_moved |= point.x[j] != self.last_x[j]
            is_near &= fabs(point.x[j] - self.last_x[j]) <= SAME_HESSIAN * fabs(point.x[j])
            self.last_x[j] = point.x[j]
        is_near &= has_moved and self.last_shift == 0
        self.may_reuse = not is_near and n > FEW and self.function.hess is None
        return is_near

    cdef int repair(self, const Point* point, double least) except -1 nogil:
        """Factor H, or else H plus a multiple of the metric that lifts its curvature to `least`."""
        cdef Py_ssize_t n = self.function.size
        cdef double lowest, share = max(10 * least, self.last_shift / 1000)
        cdef bint is_final = False
        self.factor.factor(self.H, n, NULL, least)
        if not self.factor.n_skipped:
            self.last_shift = 0
            return 0
        self.choose_metric(point)
        while share < LARGEST_SHIFT:
            self.factor_shifted(share)
            if self.factor.n_skipped:
                share *= 10
                continue
            if is_final:
                break
            self.escape_bend = lowest = self.find_escape()
            self.bends_down = lowest < -BEYOND_DOUBT * self.function.hessian_error
            # Twice the lowest eigenvalue turns its sign and keeps its size.
            share, is_final = max(-2 * lowest, 10 * least), True
        self.last_shift = share
        return 0

    cdef int factor_shifted(self, double share) except -1 nogil:
        cdef Py_ssize_t j, n = self.function.size
        for j in range(n):
            self.shift[j] = share * self.metric[j]
        return self.factor.factor(self.H, n, self.shift, SINGULAR)

    cdef int factor_without(self, const Point* point, const double* is_held, Py_ssize_t n_held,
                            double least) except -1 nogil:
        """Factor the Hessian of the variables that are not held, shifted by `least` or more."""
        cdef Py_ssize_t j, n = self.function.size
        cdef double share = max(self.last_shift, least)
        self.choose_metric(point)
        while share < LARGEST_SHIFT:
            for j in range(n):  # the factor skips a variable whose diagonal entry is not positive
                self.shift[j] = -fabs(self.H[j * n + j]) if is_held[j] else share * self.metric[j]
            self.factor.factor(self.H, n, self.shift, SINGULAR)
            if self.factor.n_skipped == n_held:
                break
            share = max(10 * share, self.function.hessian_error)
        return 0

    cdef void precondition(self, const double* gradient, double* step) noexcept nogil:
        """The Newton step by the last factor, or without one by the guessed diagonal."""
        cdef Py_ssize_t j
        if self.factor is not None:
            self.factor.newton_step(gradient, step)
            return
        for j in range(self.function.size):
            step[j] = -self.diagonal[j] * gradient[j]

    cdef bint finds_hidden_bend(self, const Point* point) except -1 nogil:
        """Without a Hessian, a look sees only the directions that the gradient has a part in.

        This searches the others, once per look, and leaves that of least curvature in `escape`.
        """
        if self.factor is not None or self.has_searched:
            return False
        self.bends_down = self.curvature.finds_negative(point, self.diagonal, self.escape)
        self.escape_bend, self.has_searched = self.curvature.bend, True
        self.rescale_diagonal(self.curvature.typical)
        return self.bends_down

    cdef double excess_along_escape(self) noexcept nogil:
        """The curvature along `escape`, over that which the guessed diagonal gives it."""
        cdef Py_ssize_t j
        cdef double guessed = 0
        for j in range(self.function.size):
            guessed += self.escape[j] / self.diagonal[j] * self.escape[j]
        return self.escape_bend / guessed

    cdef void rescale_diagonal(self, double excess) noexcept nogil:
        """The guess may have the right proportions but any size, until a product measures that."""
        cdef Py_ssize_t j
        if 0 < excess < INFINITY:
            for j in range(self.function.size):
                self.diagonal[j] /= excess

    cdef double stiffness(self) noexcept nogil:
        """The sum of the Hessian's diagonal, with each variable in units of its scale."""
        cdef Py_ssize_t j
        cdef double total = 0
        for j in range(self.function.size):
            total += self.stiffness_of(j)
        return total

    cdef double stiffness_of(self, Py_ssize_t j) noexcept nogil:
        cdef double scale = self.function.scales.of[j]
        if self.factor is None:
            return scale / self.diagonal[j] * scale
        if self.function.is_lopsided[j]:
            return 0
        return scale * fabs(self.H[j * self.function.size + j]) * scale

    cdef void choose_metric(self, const Point* point) noexcept nogil:
        """The size of each diagonal entry, raised where its row could not be definite with it."""
        cdef Py_ssize_t j, k, n = self.function.size
        cdef const double* scale = self.function.scales.of
        cdef double entry
        for j in range(n):
            self.metric[j] = fabs(self.H[j * n + j])
            for k in range(n):
                entry = fabs(self.H[j * n + k])
                if entry:
                    self.metric[j] = max(self.metric[j], entry * min(
                        entry / fabs(self.H[k * n + k]), scale[k] / scale[j]))
            if self.metric[j] == 0:  # a step of one scale, even at the least shift
                self.metric[j] = (
                    fabs(point.gradient[j]) / scale[j] / self.function.hessian_error or 1)

    cdef double find_escape(self) noexcept nogil:
        """The direction of least curvature by inverse iteration. It returns that curvature."""
        cdef Py_ssize_t _, j, n = self.function.size
        cdef double length
        clear_vector(self.work, n)
        self.function.scales.nudge(self.work, 1, self.escape)
        for j in range(n):
            self.escape[j] /= self.function.scales.of[j] * sqrt(self.metric[j])
        for _ in range(INVERSE_STEPS):
            for j in range(n):
                self.work[j] = self.metric[j] * self.escape[j]
            self.factor.newton_step(self.work, self.escape)
            length = 0
            for j in range(n):
                length += self.metric[j] * self.escape[j] * self.escape[j]
            for j in range(n):
                self.escape[j] /= sqrt(length)
        kernels.multiply(self.H, n, n, n, self.escape, self.work)
        return dot(self.escape, self.work, n)

    cdef void add_escape(self, const Point* point, double* step) noexcept nogil:
        """Near a saddle or a maximum the gradient is too small to lead away, so follow the bend."""
        cdef Py_ssize_t n = self.function.size
        cdef double length = ESCAPE_LENGTH
        if self.factor is not None and self.decrease > 100 * self.function.noise(point.value):
            length = max(self.size, NEIGHBOUR)  # a longer one would spoil a step that still gains
        length /= self.function.scales.size_of(self.escape)
        # A variable that has never left zero has no scale, and the fall must show above rounding.
        length = max(length, sqrt(-200 * self.function.noise(point.value) / self.escape_bend))
        add_scaled(
            copysign(length, -dot(point.gradient, self.escape, n)), self.escape, step, n)

    cdef bint has_lower_neighbour(self, const Point* point) except -1 nogil:
        """Whether the values themselves contradict a minimum here, as a wrong gradient would."""
        cdef double lowest = self.look_both_ways(point, NEIGHBOUR)
        if point.value - lowest <= 4 * self.decrease + self.function.noise(point.value):
            return False
        self.measure_noise(point)
        return point.value - lowest > 4 * self.decrease + self.function.noise(point.value)

    cdef double look_both_ways(self, const Point* point, double share) except? -1 nogil:
        """The lowest of the point and two neighbours. Their second difference is the `rise`."""
        cdef double value, lowest = point.value
        cdef int side
        self.rise = 0
        for side in range(2):
            self.function.scales.nudge(point.x, share if side else -share, self.work)
            value = self.function.value_at(self.work)
            lowest = min(lowest, value)
            self.rise += value - point.value
        return lowest

    cdef bint has_kink(self, const Point* point) except -1 nogil:
        """Whether the rise to the neighbours grows with their distance, and not with its square.

        Differences across a kink give a huge Hessian, and so a short step far from any minimum.
        """
        cdef Py_ssize_t j, n = self.function.size
        cdef double model = 0, share = NEIGHBOUR, wider = self.rise
        cdef double visible = 100 * self.function.noise(point.value)
        if not 10 * visible < wider < INFINITY:
            return False
        if self.factor is not None:
            add_scaled(-1, point.x, self.work, n)
            for j in range(n):
                model += self.work[j] * dot(self.H + j * n, self.work, n)
            if fabs(model - wider) <= 0.01 * wider:
                return False
        while share > FINEST_NEIGHBOUR:  # a narrow bowl is round when seen from close enough
            if point.value - self.look_both_ways(point, share / 10) > 4 * self.decrease + visible:
                break  # the kink is close by, and the slope leads on
            if share == NEIGHBOUR and not self.rise > wider / 20:
                return False
            if not self.rise > visible:
                break
            if fabs(100 * self.rise - wider) <= 0.1 * wider:
                return False
            share, wider = share / 10, self.rise
        self.measure_noise(point)  # noise does not fade up close either
        self.look_both_ways(point, NEIGHBOUR)
        return self.rise > 1000 * self.function.noise(point.value)

    cdef int measure_noise(self, const Point* point) except -1 nogil:
        cdef double noise = self.function.estimate_noise(point.x)
        self.function.absolute_noise = NOISE_MARGIN * noise
        if not self.function.has_gradient:  # its differences were for another level of noise
            # A start where the value nearly cancels makes the function seem coarser than it is.
            if 0 < noise < self.function.precision * fabs(point.value) / 100:
                self.function.use_precision(noise / fabs(point.value))
            self.function.differentiate(point.x, point.value, self.work)
            if all_finite(self.work, self.function.size):
                memcpy(point.gradient, self.work, self.function.size * sizeof(double))
        return 0

    def hessian_at(self, x, bint is_current):
        """The dense Hessian at x, as a flat array. The last look's serves if it `is_current`."""
        cdef Py_ssize_t n = self.function.size
        cdef Point point = Point(self.escape, self.work, 0)
        if not is_current:
            from_array(x, point.x, n)
            self.function.evaluate(&point)
            self.function.hessian(&point, self.H)
        return to_array(self.H, n * n)

    @property
    def is_dense(self):
        return self.factor is not None

    def is_maximum(self):
        """Whether the last Hessian is negative definite."""
        cdef Py_ssize_t j, n = self.function.size
        if self.factor is None:
            return False
        for j in range(n * n):
            self.H[j] = -self.H[j]
        self.factor.factor(self.H, n, NULL, SINGULAR)
        return not self.factor.n_skipped
