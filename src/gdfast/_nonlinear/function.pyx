"""What are the derivatives of a user's function? Those not given come from central differences.

A gradient is made from differences of values, and a Hessian from differences of gradients. Each
variable has its own step, which adapts to its curvature and to the noise of the function.
"""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, cbrt, fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, all_finite
from gdfast._nonlinear.scales cimport ScaleRule
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._runtime.signals cimport check_signals

cdef double SHORTEST_STEP = 1e-10  # of a variable, so that the step itself is accurate
cdef double LONGER = 30  # about epsilon ** (1/5 - 1/3), less a margin: the step of fourth order
cdef double WORST_PRECISION = 1e-3  # a worse one was measured near a zero of the function
cdef double NOISE_MARGIN = 8  # standard deviations, for the difference of two noisy values

# Limits on the asymmetry of a central difference: |forward - backward| / |forward + backward|.
cdef double ACCURATE = 3e-4  # its square is about the relative error of truncation
cdef double ABOVE_ROUNDING = 0.01  # two halves that were rounding errors would not agree so well
cdef double ONE_SIDED = 0.5  # one half is then three times the other

cdef enum:
    ATTEMPTS = 8  # to find a step that suits a variable
    FULL_HESSIAN_UP_TO = 10  # variables; with more and no gradient, one triangle is computed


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
            return self.grad.call(x, NULL, gradient)
        if self.is_combined:
            return self.fun.call(x, &value, gradient)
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
        return True

    cdef int measure_noise(self, const Point* point) except -1 nogil:
        """Set `absolute_noise`, and redo a gradient by differences with steps that suit it."""
        cdef double noise
        self.scales.estimate_noise(self.fun, point.x, &noise)
        self.absolute_noise = NOISE_MARGIN * noise
        if not self.has_gradient:
            # If the value nearly cancelled at the start, the precision found there is too coarse.
            if 0 < noise < self.precision * fabs(point.value) / 100:
                set_precision(self, noise / fabs(point.value))
            differentiate(self, point.x, point.value, self.ahead)
            if all_finite(self.ahead, self.size):
                memcpy(point.gradient, self.ahead, self.size * sizeof(double))
        return 0

    cdef int hessian(self, const Point* point, double* H) except -1 nogil:
        """A symmetric matrix with rows of `size` entries."""
        cdef Py_ssize_t i, j, n = self.size
        cdef bint is_halved = self.hess is None and not self.has_gradient and n > FULL_HESSIAN_UP_TO
        if self.hess is not None:
            self.hess.call(point.x, NULL, H)
        else:
            memcpy(self.shifted, point.x, n * sizeof(double))
            for j in range(n):
                self.n_omitted = n - 1 - j if is_halved else 0
                detect_own_units(self, point, j)
                hessian_row(self, point, j, H + j * n)
                check_signals(&self.deadline)
        for i in range(n):
            for j in range(i):
                H[j * n + i] = H[i * n + j] if is_halved else H[i * n + j] / 2 + H[j * n + i] / 2
                H[i * n + j] = H[j * n + i]
        return 0

    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil:
        """A forward difference, whose step is about the square root of the gradient's error."""
        cdef double h = (1e-7 if self.has_gradient else 1e-4) / self.scales.size_of(v)
        cdef Py_ssize_t j
        memcpy(self.shifted, point.x, self.size * sizeof(double))
        add_scaled(h, v, self.shifted, self.size)
        self.gradient_at(self.shifted, out)
        for j in range(self.size):
            out[j] = (out[j] - point.gradient[j]) / h
        return 0

    def differences(self, x, list components):
        """Some derivatives by differences, even if a gradient was given, and their errors."""
        cdef double* at = self.shifted
        cdef double value, wide, noise
        cdef Py_ssize_t j, k
        from_array(x, at, self.size)
        self.scales.update(at)
        value = self.value_at(at)
        self.scales.estimate_noise(self.fun, at, &noise)
        noise = max(noise, DBL_EPSILON * fabs(value))
        set_precision(self, noise / fabs(value))
        memcpy(self.inner, at, self.size * sizeof(double))
        for k, j in enumerate(components):
            self.behind[k] = partial_derivative(self, value, j)
            wide = secant(self, j, 4 * self.steps[j])
            self.ahead[k] = fabs(wide - self.behind[k]) + NOISE_MARGIN * noise / self.steps[j]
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


cdef void set_precision(Function f, double precision) noexcept nogil:
    f.precision = precision if DBL_EPSILON < precision < WORST_PRECISION else DBL_EPSILON
    f.relative_noise = max(16 * DBL_EPSILON, 4 * f.precision)
    if f.hess is None and not f.has_gradient:
        f.hessian_error = max(1e-6, sqrt(f.precision))


cdef int differentiate(Function f, const double* x, double value, double* gradient) except -1 nogil:
    cdef Py_ssize_t j
    cdef double noise
    if not f.precision:
        f.scales.estimate_noise(f.fun, x, &noise)
        set_precision(f, noise / fabs(value))
    memcpy(f.inner, x, f.size * sizeof(double))
    for j in range(f.size - f.n_omitted):
        gradient[j] = partial_derivative(f, value, j) if isfinite(value) else NAN
        check_signals(&f.deadline)
    return 0


cdef double partial_derivative(Function f, double value, Py_ssize_t j) except? -1 nogil:
    """A central difference at `inner`, repeated until its step h is within 8 times the best one.

    Its error is about noise / h + h^2 f''', which is least near h = cbrt(noise / f'''). The second
    difference gives f'', and f''' is taken as f'' / L. Here L is the distance over which that
    curvature would double the value, but at most the variable's `extent`.
    """
    cdef bint is_scale_known = f.scales.rule[j] >= ScaleRule.MEASURED
    cdef double x = f.inner[j], extent = max(fabs(x), f.scales.of[j] if is_scale_known else 1)
    cdef double longest = extent / 20, shortest = SHORTEST_STEP * max(fabs(x), f.scales.of[j] / 100)
    cdef double h = max(f.steps[j] or cbrt(f.precision) * (fabs(x) or 1), shortest)
    cdef double up, down, size, noise, second, best, slope = NAN
    cdef int _
    if is_scale_known:  # the last step may have been chosen for a far larger scale
        h = min(h, longest)
    for _ in range(ATTEMPTS):
        h = (x + h) - x
        f.fun.values_beside(f.inner, j, h, &up, &down)
        if not (isfinite(up) and isfinite(down)):  # an edge of the domain is near
            if not isfinite(slope):
                slope = (up - value) / h if isfinite(up) else (value - down) / h
            h = longest = max(h / 100, shortest)
            continue
        slope = (up - down) / (2 * h)
        # Where large terms cancel, the measured noise shows their size and the value does not.
        size = max(fabs(value), fabs(up - down)) + f.absolute_noise / NOISE_MARGIN / f.precision
        noise = f.precision * size
        second = max(fabs(up - 2 * value + down), fabs(slope) * h * h / extent, noise)
        best = longest
        if second:
            best = h * cbrt(noise / second * min(sqrt(size / second), extent / h))
        f.steps[j] = best = min(max(best, shortest, 1e-3 * h), longest)
        if h / 8 <= best <= 8 * h:
            return extrapolate(f, j, h, slope, noise / h) if f.is_fourth_order else slope
        h = best
    return slope


cdef double extrapolate(Function f, Py_ssize_t j, double h, double slope,
                        double error) except? -1 nogil:
    """Improve a central difference with step h, by Richardson's rule on two longer steps."""
    cdef double near = secant(f, j, LONGER * h), far = secant(f, j, 2 * LONGER * h)
    cdef double better = near + (near - far) / 3
    # If the two differ by more than the error of `slope`, the longer steps were too long.
    return better if fabs(better - slope) <= 8 * error + fabs(near - far) / LONGER else slope


cdef double secant(Function f, Py_ssize_t j, double h) except? -1 nogil:
    """The slope between the points h to either side of `inner`."""
    cdef double up, down
    f.fun.values_beside(f.inner, j, h, &up, &down)
    return (up - down) / ((f.inner[j] + h) - (f.inner[j] - h))


cdef double gradients_beside(Function f, const Point* point, Py_ssize_t j,
                             double h) except? -1 nogil:
    """Store the gradients h `ahead` and `behind` in variable j. Return its |second difference|."""
    f.shifted[j] = point.x[j] + h
    f.gradient_at(f.shifted, f.ahead)
    f.shifted[j] = point.x[j] - h
    f.gradient_at(f.shifted, f.behind)
    f.shifted[j] = point.x[j]
    return fabs(f.ahead[j] - 2 * point.gradient[j] + f.behind[j])


cdef int detect_own_units(Function f, const Point* point, Py_ssize_t j) except -1 nogil:
    """A variable that has always been tiny takes its scale from the others.

    That is wrong if its units are tiny, in which case a step for its own size shows a curvature.
    """
    cdef double second, own = f.scales.own_size(j, point.x[j])
    if 0 < 2 * own < f.scales.of[j]:
        second = gradients_beside(f, point, j, central_step() * own)
        if second < ABOVE_ROUNDING * fabs(f.ahead[j] - f.behind[j]):
            f.scales.set_rule(j, ScaleRule.OWN_UNITS, own)
    return 0


cdef int hessian_row(Function f, const Point* point, Py_ssize_t j, double* row) except -1 nogil:
    """Central differences of the gradient, redone if the step proves too long or too short."""
    cdef double x = point.x[j], first, second, length
    cdef double h = max(max(cbrt(f.precision), central_step()) * f.scales.of[j], 10 * f.steps[j])
    cdef Py_ssize_t k, count = f.size - f.n_omitted
    cdef int attempt
    for attempt in range(3):
        h = (x + h) - x
        second = gradients_beside(f, point, j, h)
        first = fabs(f.ahead[j] - f.behind[j])
        for k in range(count):
            row[k] = (f.ahead[k] - f.behind[k]) / (2 * h)
        f.is_one_sided[j] = second > ONE_SIDED * first
        length = min(sqrt(fabs(point.value / row[j])), 1)  # over which the value would double
        if not attempt and central_step() * length > 30 * h:
            h = central_step() * length
        elif not all_finite(row, count) or (
                h > fabs(x) and second > 10 * first and second > fabs(point.gradient[j])):
            # The differences left the domain, or stepped over a singularity at zero.
            f.scales.set_rule(j, ScaleRule.RELATIVE, fabs(x))
            h = max(min(h / 100, central_step() * fabs(x) or h), SHORTEST_STEP * fabs(x))
        elif (f.has_gradient and second > ACCURATE * first
              and f.absolute_noise <= 1e-9 * fabs(point.value)):
            h /= 100  # the asymmetry is truncation, since the function has little noise
        elif not f.has_gradient and second > sqrt(ACCURATE) * first and h > 30 * f.steps[j]:
            h = max(h / 100, 10 * f.steps[j])
        else:
            break
    return 0
