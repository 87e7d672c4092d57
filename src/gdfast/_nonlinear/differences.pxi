# How long is the step of each difference, and on which side does it lie?

cdef double SHORTEST_STEP = 1e-10  # of a variable, so that the step itself is accurate
cdef double LONGER = 30  # about epsilon ** (1/5 - 1/3), less a margin: the step of fourth order
cdef double WORST_PRECISION = 1e-3  # a worse one was measured near a zero of the function
cdef double NOISE_MARGIN = 8  # standard deviations, for the difference of two noisy values
cdef double FORWARD_STEP = 1e-7  # of a scale: about the square root of a gradient's error

# Limits on the asymmetry of a central difference: |forward - backward| / |forward + backward|.
cdef double ACCURATE = 3e-4  # its square is about the relative error of truncation
cdef double ABOVE_ROUNDING = 0.01  # two halves that were rounding errors would not agree so well
cdef double ONE_SIDED = 0.5  # one half is then three times the other

cdef enum:
    ATTEMPTS = 8  # to find a step that suits a variable
    FULL_HESSIAN_UP_TO = 10  # variables; with more and no gradient, one triangle is computed


cdef inline bint skips(Function f, Py_ssize_t j) noexcept nogil:
    return f.is_skipped != NULL and f.is_skipped[j] != 0


cdef void symmetrise(Function f, double* H, bint is_halved) noexcept nogil:
    cdef Py_ssize_t i, j, n = f.size
    for i in range(n):
        if skips(f, i):
            H[i * n + i] = f.is_one_sided[i] = 0
        for j in range(i):
            H[j * n + i] = H[i * n + j] if is_halved else H[i * n + j] / 2 + H[j * n + i] / 2
            if skips(f, i) or skips(f, j):
                H[j * n + i] = 0
            H[i * n + j] = H[j * n + i]


cdef inline double longest_step(Function f, Py_ssize_t j, double x) noexcept nogil:
    """The longest step of a difference that fits in the box: once each way, or twice one way."""
    if f.lower == NULL:
        return INFINITY
    return max(f.scales.room_around(j, x), room_for(f, j, x, inward(f, j, x)) / 2)


cdef inline double side_of(Function f, Py_ssize_t j, double x, double h) noexcept nogil:
    """0 if a difference of this step can be central, and otherwise the direction that has room."""
    cdef double room = f.scales.room_around(j, x)
    return 0 if room >= h or room >= longest_step(f, j, x) else inward(f, j, x)


cdef int values_around(Function f, double value, Py_ssize_t j, double h, double* up,
                       double* down) except -1 nogil:
    """The values where variable j of `inner` is h more and h less, given the one at `inner`."""
    cdef double x = f.inner[j], side = side_of(f, j, x, h), near, far
    if not side:
        f.fun.values_beside(f.inner, j, h, up, down)
        f.lowest_seen = min(f.lowest_seen, up[0], down[0])
        return 0
    f.inner[j] = x + side * h
    near = f.value_at(f.inner)
    f.inner[j] = x + 2 * side * h
    far = f.value_at(f.inner)
    f.inner[j], f.lowest_seen = x, min(f.lowest_seen, near, far)
    up[0], down[0] = near, far + 3 * (value - near)
    if side < 0:
        up[0], down[0] = down[0], up[0]
    return 0


cdef int replace_infinite_slopes(Function f, const double* x, double* gradient) except -1 nogil:
    """At a bound a given slope may not be finite, as for sqrt(x) at 0. A difference serves then."""
    cdef Py_ssize_t j
    cdef double h, value = NAN
    if all_finite(gradient, f.size):
        return 0
    memcpy(f.inner, x, f.size * sizeof(double))
    for j in range(f.size):
        if not isfinite(gradient[j]) and f.scales.room_around(j, x[j]) <= 0:
            value = value if isfinite(value) else f.value_at(x)
            h = min(SHORTEST_STEP * f.scales.of[j], longest_step(f, j, x[j]))
            gradient[j] = secant(f, value, j, h) if h else 0
    return 0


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
        if skips(f, j):
            gradient[j] = 0
        else:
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
    cdef double up, down, size, noise, second, best, slope = NAN, fitting = longest_step(f, j, x)
    cdef int _
    if is_scale_known:  # the last step may have been chosen for a far larger scale
        h = min(h, longest)
    if x + fitting / 2 == x:  # the bounds fix the variable
        return 0
    h, longest, shortest = min(h, fitting), min(longest, fitting), min(shortest, fitting)
    for _ in range(ATTEMPTS):
        h = (x + h) - x
        values_around(f, value, j, h, &up, &down)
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
            if f.is_fourth_order and 2 * LONGER * h <= f.scales.room_around(j, x):
                return extrapolate(f, value, j, h, slope, noise / h)
            if f.scales.room_around(j, x) == 0 and (
                    fabs(slope * h) < 2 * fabs(up - 2 * value + down)):
                return resolved_slope(f, value, j, h, up, down)
            return slope
        h = best
    return slope


cdef double resolved_slope(Function f, double value, Py_ssize_t j, double h, double up,
                           double down) except? -1 nogil:
    """The slope at a bound where it is small beside the curvature, or 0 if it may be truncation.

    A parabola through x^3 slopes downward at 0, so a third point is needed to show its error.
    """
    cdef double x = f.inner[j], side = inward(f, j, x), slope = (up - down) / (2 * h), half
    f.inner[j] = x + side * h / 2
    half = f.value_at(f.inner) - value
    f.inner[j] = x
    # The parabola misses the half-way value by 3/16 of the error that a cubic gives its slope.
    half -= side * slope * h / 2 + (up - 2 * value + down) / 8
    return slope if fabs(half) < 3 / 16.0 * fabs(slope * h) / 2 else 0


cdef double extrapolate(Function f, double value, Py_ssize_t j, double h, double slope,
                        double error) except? -1 nogil:
    """Improve a central difference with step h, by Richardson's rule on two longer steps."""
    cdef double near = secant(f, value, j, LONGER * h), far = secant(f, value, j, 2 * LONGER * h)
    cdef double better = near + (near - far) / 3
    # If the two differ by more than the error of `slope`, the longer steps were too long.
    return better if fabs(better - slope) <= 8 * error + fabs(near - far) / LONGER else slope


cdef double secant(Function f, double value, Py_ssize_t j, double h) except? -1 nogil:
    """The slope between the points h to either side of `inner`."""
    cdef double up, down
    values_around(f, value, j, h, &up, &down)
    return (up - down) / ((f.inner[j] + h) - (f.inner[j] - h))


cdef double gradients_beside(Function f, const Point* point, Py_ssize_t j,
                             double h) except? -1 nogil:
    """Store the gradients h `ahead` and `behind` in variable j. Return its |second difference|."""
    cdef double side = side_of(f, j, point.x[j], h)
    cdef double* near = f.ahead if side >= 0 else f.behind
    cdef double* other = f.behind if side >= 0 else f.ahead
    cdef double error = 0 if f.has_gradient else NOISE_MARGIN * f.noise(point.value) / f.steps[j]
    cdef Py_ssize_t k
    f.shifted[j] = point.x[j] + (side or 1) * h
    f.gradient_at(f.shifted, near)
    f.shifted[j] = point.x[j] + (2 * side or -1) * h
    f.gradient_at(f.shifted, other)
    f.shifted[j] = point.x[j]
    f.levels_off = side != 0 and (
        2 * fabs(other[j] - near[j]) + error < fabs(near[j] - point.gradient[j]))
    for k in range(f.size if side else 0):
        other[k] += 3 * (point.gradient[k] - near[k])
    for k in range(f.size if f.is_skipped != NULL else 0):
        if f.is_skipped[k]:
            near[k] = other[k] = 0
    return fabs(f.ahead[j] - 2 * point.gradient[j] + f.behind[j])


cdef int detect_own_units(Function f, const Point* point, Py_ssize_t j) except -1 nogil:
    """A variable that has always been tiny takes its scale from the others.

    That is wrong if its units are tiny, in which case a step for its own size shows a curvature.
    """
    cdef double second, own = f.scales.own_size(j, point.x[j])
    if 0 < 2 * own < f.scales.of[j] and central_step() * own < longest_step(f, j, point.x[j]):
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
        h = (x + min(h, longest_step(f, j, x))) - x
        second = gradients_beside(f, point, j, h)
        first = fabs(f.ahead[j] - f.behind[j])
        for k in range(count):
            row[k] = (f.ahead[k] - f.behind[k]) / (2 * h)
        f.is_one_sided[j] = second > ONE_SIDED * first
        length = min(sqrt(fabs(point.value / row[j])), 1)  # over which the value would double
        if not attempt and central_step() * length > 30 * h:
            h = central_step() * length
        elif not all_finite(row, count) or h > fabs(x) and (
                second > 10 * first and second > fabs(point.gradient[j])
                or f.levels_off and x != 0):
            # The differences left the domain, or stepped over or away from a singularity at zero.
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
