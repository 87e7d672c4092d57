"""A user's function as an objective, with differences for the derivatives that were not given."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, cbrt, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, all_finite
from gdfast._nonlinear.callbacks cimport Callback
from gdfast._nonlinear.scales cimport Scales
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.objective cimport Objective, Point

cdef double SHORTEST_STEP = 1e-10  # of a variable, so that the step itself is accurate
cdef double LOPSIDED = 3e-4  # its square is about the truncation error of a central difference
cdef double ONE_SIDED = 0.5  # one half of such a difference is three times the other
cdef double CLEAN = 0.01  # a difference whose two halves agree this well is not rounding
cdef double LONGER = 30  # about epsilon ** (1/5 - 1/3), less a margin: the step of fourth order
cdef double WORST_PRECISION = 1e-3

cdef enum:
    ATTEMPTS = 8  # at a step that suits a variable
    FEW = 10  # variables; with more and no gradient, only half of a Hessian is worked out


@cython.final
cdef class Function(Objective):
    """`fun` gives the gradient too if it has outputs. `grad` and `hess` may be None.

    `hessian_error` is the relative error to expect of its Hessians.
    """

    def __init__(self, Callback fun not None, Callback grad, Callback hess):
        cdef Py_ssize_t size = fun.size
        self.fun, self.grad, self.hess, self.size = fun, grad, hess, size
        self.is_combined = fun.n_out > 0
        self.has_gradient = self.is_combined or grad is not None
        self.holds_gil = not (fun.is_compiled and (grad is None or grad.is_compiled))
        self.scales, self.relative_noise = Scales(size, 1), 16 * DBL_EPSILON
        self.shifted, self.inner = self.arena.block(size), self.arena.block(size)
        self.ahead, self.behind = self.arena.block(size), self.arena.block(size)
        self.steps, self.kept_steps = self.arena.block(size), self.arena.block(size)
        self.is_lopsided = self.arena.block(size)
        self.hessian_error = 1e-13 if hess is not None else 1e-9 if self.has_gradient else 1e-6

    cdef double value_at(self, const double* x) except? -1 nogil:
        cdef double value
        self.fun.values_at(x, &value)
        return value

    cdef int gradient_at(self, const double* x, double* gradient) except -1 nogil:
        cdef double value
        cdef bint is_fourth_order = self.is_fourth_order
        self.n_gradients += 1
        if self.grad is not None:
            return self.grad.call(x, NULL, gradient)
        if self.is_combined:
            return self.fun.call(x, &value, gradient)
        # Differences of these gradients must not see a change of their own steps.
        memcpy(self.kept_steps, self.steps, self.size * sizeof(double))
        self.is_fourth_order = False  # their truncation errors cancel in any case
        self.differentiate(x, self.value_at(x), gradient)
        self.is_fourth_order = is_fourth_order
        memcpy(self.steps, self.kept_steps, self.size * sizeof(double))
        return 0

    cdef int evaluate(self, Point* point) except -1 nogil:
        self.evaluate_below(point, INFINITY)
        return 0

    cdef bint evaluate_below(self, Point* point, double ceiling) except -1 nogil:
        if self.scales.first_largest < 0:
            self.scales.visit(point.x)
        if not all_finite(point.x, self.size):
            point.value = NAN
            return False
        self.fun.call(point.x, &point.value, point.gradient)
        if not (self.is_combined or isfinite(point.value) and point.value <= ceiling):
            return False
        self.n_gradients += 1
        if self.grad is not None:
            self.grad.call(point.x, NULL, point.gradient)
        elif not self.is_combined:
            self.differentiate(point.x, point.value, point.gradient)
        return True

    cdef double estimate_noise(self, const double* x) except -1 nogil:
        cdef double noise
        self.scales.estimate_noise(self.fun, x, 1, &noise)
        return noise

    cdef void use_precision(self, double precision) noexcept nogil:
        """The relative error of the values, which sets the steps of differences."""
        # One that seems too bad to be true was measured near a zero of the function.
        self.precision = precision if DBL_EPSILON < precision < WORST_PRECISION else DBL_EPSILON
        self.relative_noise = max(16 * DBL_EPSILON, 4 * self.precision)
        if self.hess is None and not self.has_gradient:
            self.hessian_error = max(1e-6, sqrt(self.precision))

    cdef int differentiate(self, const double* x, double value, double* gradient) except -1 nogil:
        cdef Py_ssize_t j
        if not self.precision:
            self.use_precision(self.estimate_noise(x) / fabs(value))
        memcpy(self.inner, x, self.size * sizeof(double))
        for j in range(self.size - self.n_spared):
            gradient[j] = self.partial(x, value, j) if isfinite(value) else NAN
            check_signals(&self.deadline)
        return 0

    cdef double partial(self, const double* x, double value, Py_ssize_t j) except? -1 nogil:
        """A central difference. Its second difference tells what step suits the variable."""
        cdef double reach = max(fabs(x[j]), self.scales.of[j] if self.scales.is_lowered[j] else 1)
        cdef double longest = reach / 20
        cdef double shortest = SHORTEST_STEP * max(fabs(x[j]), self.scales.of[j] / 100)
        cdef double h = max(self.steps[j] or cbrt(self.precision) * (fabs(x[j]) or 1), shortest)
        cdef double up, down, level, noise, bend, better, slope = NAN
        cdef int _
        if self.scales.is_lowered[j]:  # the last step may belong to a far larger scale
            h = min(h, longest)
        for _ in range(ATTEMPTS):
            h = (x[j] + h) - x[j]
            self.inner[j] = x[j] + h
            up = self.value_at(self.inner)
            self.inner[j] = x[j] - h
            down = self.value_at(self.inner)
            self.inner[j] = x[j]
            if not (isfinite(up) and isfinite(down)):  # an edge of the domain is near
                if not isfinite(slope):
                    slope = (up - value) / h if isfinite(up) else (value - down) / h
                h = longest = max(h / 100, shortest)
                continue
            slope = (up - down) / (2 * h)
            # Where large terms cancel, the measured noise shows their size and the value does not.
            level = max(fabs(value), fabs(up - down)) + self.absolute_noise / 8 / self.precision
            noise = self.precision * level
            bend = max(fabs(up - 2 * value + down), fabs(slope) * h * h / reach, noise)
            # It minimises noise / h + h^2 * f''', with f''' guessed as f'' over a typical length.
            better = longest
            if bend:
                better = h * cbrt(noise / bend * min(sqrt(level / bend), reach / h))
            self.steps[j] = better = min(max(better, shortest, 1e-3 * h), longest)
            if h / 8 <= better <= 8 * h:
                if self.is_fourth_order:
                    return self.extrapolate(x, j, h, slope, noise / h)
                break
            h = better
        return slope

    cdef double extrapolate(self, const double* x, Py_ssize_t j, double h, double slope,
                            double error) except? -1 nogil:
        """Improve a central difference with step h, by Richardson's rule on longer steps."""
        cdef double near = self.secant(x, j, LONGER * h), far = self.secant(x, j, 2 * LONGER * h)
        cdef double better = near + (near - far) / 3
        # The two must agree within the first one's rounding and truncation, or h was long enough.
        if fabs(better - slope) <= 8 * error + fabs(near - far) / LONGER:
            return better
        return slope

    cdef double secant(self, const double* x, Py_ssize_t j, double h) except? -1 nogil:
        """The slope between the points h to either side. `inner` must hold x."""
        cdef double change
        self.inner[j] = x[j] + h
        change = self.value_at(self.inner)
        self.inner[j] = x[j] - h
        change -= self.value_at(self.inner)
        self.inner[j] = x[j]
        return change / ((x[j] + h) - (x[j] - h))

    cdef int hessian(self, const Point* point, double* H) except -1 nogil:
        """A symmetric matrix with rows of `size` entries."""
        cdef Py_ssize_t i, j, n = self.size
        cdef bint is_halved = False
        if self.hess is not None:
            self.hess.call(point.x, NULL, H)
        else:
            memcpy(self.shifted, point.x, n * sizeof(double))
            is_halved = n > FEW and not self.has_gradient
            for j in range(n):
                self.n_spared = n - 1 - j if is_halved else 0
                self.check_scale(point, j)
                self.hessian_row(point, j, H + j * n)
                check_signals(&self.deadline)
        for i in range(n):
            for j in range(i):
                H[j * n + i] = H[i * n + j] if is_halved else H[i * n + j] / 2 + H[j * n + i] / 2
                H[i * n + j] = H[j * n + i]
        return 0

    cdef int check_scale(self, const Point* point, Py_ssize_t j) except -1 nogil:
        """A tiny variable borrows its scale from the others, which is wrong if it has tiny units.

        Then a step that suits its own size shows a clean curvature.
        """
        cdef double x = point.x[j], own = self.scales.own_size(j, x), h = central_step() * own
        if not 0 < 2 * own < self.scales.of[j]:
            return 0
        self.shifted[j] = x + h
        self.gradient_at(self.shifted, self.ahead)
        self.shifted[j] = x - h
        self.gradient_at(self.shifted, self.behind)
        self.shifted[j] = x
        if fabs(self.ahead[j] - 2 * point.gradient[j] + self.behind[j]) < CLEAN * fabs(
                self.ahead[j] - self.behind[j]):
            self.scales.stop_borrowing(j, x)
        return 0

    cdef int hessian_row(self, const Point* point, Py_ssize_t j, double* row) except -1 nogil:
        """Central differences of the gradient, redone if the step proves too long or too short."""
        cdef double x = point.x[j], change, lopsided, length
        cdef double h = max(cbrt(self.precision) * self.scales.of[j],
                            central_step() * self.scales.of[j], 10 * self.steps[j])
        cdef Py_ssize_t k
        cdef int attempt
        for attempt in range(3):
            h = (x + h) - x
            self.shifted[j] = x + h
            self.gradient_at(self.shifted, self.ahead)
            self.shifted[j] = x - h
            self.gradient_at(self.shifted, self.behind)
            self.shifted[j] = x
            for k in range(self.size - self.n_spared):
                row[k] = (self.ahead[k] - self.behind[k]) / (2 * h)
            change = fabs(self.ahead[j] - self.behind[j])
            lopsided = fabs(self.ahead[j] - 2 * point.gradient[j] + self.behind[j])
            self.is_lopsided[j] = lopsided > ONE_SIDED * change
            length = min(sqrt(fabs(point.value / row[j])), 1)  # over which the value would double
            if not attempt and central_step() * length > 30 * h:
                h = central_step() * length
            elif not all_finite(row, self.size - self.n_spared) or (
                    h > fabs(x) and lopsided > 10 * change and lopsided > fabs(point.gradient[j])):
                # The differences left the domain, or stepped over a singularity at zero.
                self.scales.narrow(j, x)
                h = max(min(h / 100, central_step() * fabs(x) or h), SHORTEST_STEP * fabs(x))
            elif (self.has_gradient and lopsided > LOPSIDED * change
                  and self.absolute_noise <= 1e-9 * fabs(point.value)):
                h /= 100
            elif not self.has_gradient and lopsided > sqrt(LOPSIDED) * change and (
                    h > 30 * self.steps[j]):
                h = max(h / 100, 10 * self.steps[j])
            else:
                break
        return 0

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        cdef double h = (1e-7 if self.has_gradient else 1e-4) / self.scales.size_of(v)
        cdef Py_ssize_t j
        memcpy(self.shifted, point.x, self.size * sizeof(double))
        add_scaled(h, v, self.shifted, self.size)
        self.gradient_at(self.shifted, out)
        for j in range(self.size):
            out[j] = (out[j] - point.gradient[j]) / h
        return 0

    @property
    def n_eval(self):
        return self.fun.n_calls

    def differences(self, x, list components):
        """Some derivatives by differences, even with a gradient at hand, and their errors."""
        cdef double* at = self.shifted
        cdef double value, wide, noise
        cdef Py_ssize_t j, k
        from_array(x, at, self.size)
        self.scales.visit(at)
        value = self.value_at(at)
        noise = max(self.estimate_noise(at), DBL_EPSILON * fabs(value))
        self.use_precision(noise / fabs(value))
        memcpy(self.inner, at, self.size * sizeof(double))
        for k, j in enumerate(components):
            self.behind[k] = self.partial(at, value, j)
            wide = self.secant(at, j, 4 * self.steps[j])
            self.ahead[k] = fabs(wide - self.behind[k]) + 8 * noise / self.steps[j]
            check_signals(&self.deadline)
        return to_array(self.behind, len(components)), to_array(self.ahead, len(components))

    def gradient_noise(self, x, const double[::1] gradient):
        """How much each entry of the gradient at x changes with the last digits of x."""
        cdef Py_ssize_t j
        cdef int side
        from_array(x, self.inner, self.size)
        memset(self.behind, 0, self.size * sizeof(double))
        for side in range(2):
            self.scales.nudge(self.inner, SHORTEST_STEP * (2 * side - 1), self.shifted)
            self.gradient_at(self.shifted, self.ahead)
            for j in range(self.size):
                if isfinite(self.ahead[j]):
                    self.behind[j] = max(self.behind[j], fabs(self.ahead[j] - gradient[j]))
        return to_array(self.behind, self.size)
