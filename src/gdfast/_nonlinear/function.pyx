"""What are the derivatives of a user's function? Those not given come from central differences.

A gradient is made from differences of values, and a Hessian from differences of gradients. Each
variable has its own step, which adapts to its curvature and to the noise of the function.
Beside a bound both points lie on the inner side, and a parabola supplies the one on the outer side.
"""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, cbrt, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, all_finite
from gdfast._nonlinear.scales cimport ScaleRule
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.boxes cimport inward, room_for

include "differences.pxi"


@cython.final
cdef class Function(Objective):
    """`fun` gives the gradient too if it has outputs. `grad` and `hess` may be None."""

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
        self.is_one_sided = self.arena.block(size)
        self.hessian_error = 1e-13 if hess is not None else 1e-9 if self.has_gradient else 1e-6

    def set_bounds(self, const double[::1] lower, const double[::1] upper):
        """Keep every solver, and every call, within this box."""
        cdef Callback each
        self.lower, self.upper = self.arena.vector(self.size), self.arena.vector(self.size)
        from_array(lower, self.lower, self.size)
        from_array(upper, self.upper, self.size)
        self.scales.lower, self.scales.upper = self.lower, self.upper
        for each in (self.fun, self.grad, self.hess):
            if each is not None:
                each.lower, each.upper = self.lower, self.upper

    def use_rows(self, rows):
        """Pass these rows to the user's functions from now on."""
        cdef Callback each
        for each in (self.fun, self.grad, self.hess):
            if each is not None:
                each.rows = rows

    def negate(self, bint is_negated):
        cdef Callback each
        for each in (self.fun, self.grad, self.hess):
            if each is not None:
                each.is_negated = is_negated

    cdef double value_at(self, const double* x) except? -1 nogil:
        cdef double value
        self.fun.values_at(x, &value)
        return value

    cdef int gradient_at(self, const double* x, double* gradient) except -1 nogil:
        """The gradient at a point that is not an iterate."""
        cdef double value
        cdef bint is_fourth_order = self.is_fourth_order
        self.n_gradients += 1
        if self.grad is not None:
            self.grad.call(x, NULL, gradient)
        elif self.is_combined:
            self.fun.call(x, &value, gradient)
        if self.has_gradient:
            return replace_infinite_slopes(self, x, gradient) if self.lower != NULL else 0
        # These gradients are subtracted from each other. If they all start from the same steps,
        # their truncation errors cancel, and second order is enough.
        memcpy(self.kept_steps, self.steps, self.size * sizeof(double))
        self.is_fourth_order = False
        differentiate(self, x, self.value_at(x), gradient)
        self.is_fourth_order = is_fourth_order
        memcpy(self.steps, self.kept_steps, self.size * sizeof(double))
        return 0

    cdef int evaluate(self, Point* point) except -1 nogil:
        self.evaluate_below(point, INFINITY)
        return 0

    cdef bint evaluate_below(self, Point* point, double ceiling) except -1 nogil:
        if self.scales.first_largest < 0:
            self.scales.update(point.x)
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
            differentiate(self, point.x, point.value, point.gradient)
        if self.lower != NULL and self.has_gradient and isfinite(point.value):
            replace_infinite_slopes(self, point.x, point.gradient)
        return True

    cdef double least_noise(self, double value) noexcept nogil:
        """Noise in the last digits of the values nearby is less for a value far below them.

        They are far higher if a variable is tiny for its scale, or had to leave a bound. A value of
        exactly zero keeps all the noise, since it has no size to go by.
        """
        cdef double share = fabs(value) / self.noisy_value
        return self.relative_noise * fabs(value) + self.absolute_noise * (
            share if 0 < share < 1 else 1)

    cdef int measure_noise(self, const Point* point) except -1 nogil:
        """Set `absolute_noise`, and redo a gradient by differences with steps that suit it."""
        cdef double noise
        self.scales.estimate_noise(self.fun, point.x, &noise)
        self.absolute_noise = NOISE_MARGIN * noise
        self.noisy_value = self.scales.value_that_explains(noise)
        if not self.has_gradient:
            # If the value nearly cancelled at the start, the precision found there is too coarse.
            if 0 < noise < self.precision * fabs(point.value) / 100:
                set_precision(self, noise / fabs(point.value))
            self.lowest_seen = point.value
            differentiate(self, point.x, point.value, self.ahead)
            self.fall_beside = point.value - self.lowest_seen
            if all_finite(self.ahead, self.size):
                memcpy(point.gradient, self.ahead, self.size * sizeof(double))
        return 0

    cdef int hessian(self, const Point* point, const double* is_skipped,
                     double* H) except -1 nogil:
        """A symmetric matrix with rows of `size` entries, and zeros for any skipped variables."""
        cdef Py_ssize_t j, n = self.size
        cdef bint is_halved = self.hess is None and not self.has_gradient and n > FULL_HESSIAN_UP_TO
        self.is_skipped = is_skipped
        try:
            if self.hess is not None:
                self.hess.call(point.x, NULL, H)
            memcpy(self.shifted, point.x, n * sizeof(double))
            for j in range(n if self.hess is None else 0):
                self.n_omitted = n - 1 - j if is_halved else 0
                if not skips(self, j):
                    detect_own_units(self, point, j)
                    hessian_row(self, point, j, H + j * n)
                check_signals(&self.deadline)
            symmetrise(self, H, is_halved)
        finally:
            self.is_skipped, self.n_omitted = NULL, 0
        return 0

    cdef int forward_hessian(self, const Point* point, const double* is_skipped,
                             double* H) except -1 nogil:
        """The same from one given gradient per variable. Nothing here shows if it is accurate."""
        cdef Py_ssize_t j, k, n = self.size
        cdef double h
        memcpy(self.shifted, point.x, n * sizeof(double))
        for j in range(n):
            if is_skipped != NULL and is_skipped[j]:
                continue
            detect_own_units(self, point, j)
            h = min(FORWARD_STEP * self.scales.of[j], longest_step(self, j, point.x[j]))
            self.shifted[j] += h * (side_of(self, j, point.x[j], h) or 1)
            self.gradient_at(self.shifted, self.ahead)
            h, self.shifted[j], self.is_one_sided[j] = self.shifted[j] - point.x[j], point.x[j], 0
            for k in range(n):
                H[j * n + k] = (self.ahead[k] - point.gradient[k]) / h
            check_signals(&self.deadline)
        self.is_skipped = is_skipped
        symmetrise(self, H, False)
        self.is_skipped = NULL
        return 0

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        """A forward difference, whose step is about the square root of the gradient's error.

        The variables that have no room ahead go back instead, at the cost of a second gradient.
        """
        cdef double h = (FORWARD_STEP if self.has_gradient else 1e-4) / self.scales.size_of(v)
        cdef const double* behind = point.gradient
        cdef Py_ssize_t j, n_back = 0
        memcpy(self.shifted, point.x, self.size * sizeof(double))
        for j in range(self.size if self.lower != NULL else 0):
            if room_for(self, j, point.x[j], v[j]) < h * fabs(v[j]):
                self.shifted[j] -= h * v[j]
                n_back += 1
        if n_back:
            self.gradient_at(self.shifted, self.behind)
            behind = self.behind
        add_scaled(h, v, self.shifted, self.size)
        self.gradient_at(self.shifted, out)
        for j in range(self.size):
            out[j] = (out[j] - behind[j]) / h
        return 0

    def value_of(self, const double[::1] x):
        return self.value_at(&x[0])

    def gradient_of(self, const double[::1] x):
        self.gradient_at(&x[0], self.ahead)
        return to_array(self.ahead, self.size)

    def noise_at(self, const double[::1] x, double value):
        """The standard deviation of the rounding in the `value` at x."""
        cdef double noise
        self.scales.estimate_noise(self.fun, &x[0], &noise)
        return max(noise, DBL_EPSILON * fabs(value))

    def hessian_at(self, x):
        cdef Py_ssize_t n = self.size
        cdef Point point = self.point_at(x)
        cdef double* H = self.arena.block(n * n)
        self.scales.update(point.x)
        self.evaluate(&point)
        self.hessian(&point, NULL, H)
        return to_array(H, n * n).reshape(n, n)

    @property
    def variable_scales(self):
        return to_array(self.scales.of, self.size)

    def differences(self, x, list components, double resolution):
        """Some derivatives by differences, even if a gradient was given, and their errors."""
        cdef double* at = self.shifted
        cdef double value, h, near, wide, noise
        cdef Py_ssize_t j, k
        from_array(x, at, self.size)
        self.scales.update(at)
        value = self.value_at(at)
        noise = self.noise_at(x, value)
        set_precision(self, noise / fabs(value))
        memcpy(self.inner, at, self.size * sizeof(double))
        for k, j in enumerate(components):
            self.behind[k] = partial_derivative(self, value, j)
            # The derivative's own step may be near either of these, so both are needed.
            h = min(self.steps[j], longest_step(self, j, at[j]) / 4)
            near, wide = secant(self, value, j, h), secant(self, value, j, 4 * h)
            self.ahead[k] = (max(fabs(wide - self.behind[k]), fabs(near - self.behind[k]))
                             + (NOISE_MARGIN * noise + resolution) / h)
            check_signals(&self.deadline)
        return to_array(self.behind, len(components)), to_array(self.ahead, len(components))

    def gradient_noise(self, x, const double[::1] gradient):
        """How much each entry of the gradient at x changes with the last digits of x."""
        cdef Py_ssize_t j
        cdef int side
        from_array(x, self.inner, self.size)
        memset(self.behind, 0, self.size * sizeof(double))
        for side in (-1, 1):
            self.scales.perturb(self.inner, side * SHORTEST_STEP, self.shifted)
            self.gradient_at(self.shifted, self.ahead)
            for j in range(self.size):
                if isfinite(self.ahead[j]):
                    self.behind[j] = max(self.behind[j], fabs(self.ahead[j] - gradient[j]))
        return to_array(self.behind, self.size)
