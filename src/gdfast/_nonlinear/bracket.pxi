# Where is the root between two points at which one equation has opposite signs?
#
# Newton or secant steps are taken while they stay inside the bracket and keep getting shorter, and
# otherwise the bracket is bisected. A last test tells a root from a pole or a jump.

cdef double STEP_RATIO = 0.4  # steps must shrink faster than bisection's 0.5, or it takes over
cdef double SURROUNDINGS = 1e-4  # of the scale: far beyond the width of a final bracket

cdef enum:
    PLAIN_BISECTIONS = 6  # later ones alternate with `middle_float`, which needs at most 64


cdef struct ValueAt:
    double x, value


cdef double middle_float(double a, double b) noexcept:
    """The float with equally many floats on each side, or 0 if the signs differ."""
    cdef int64_t low, high
    cdef double middle, sign = a + b
    if min(a, b) < 0 < max(a, b):
        return 0
    a, b = fabs(a), fabs(b)
    memcpy(&low, &a, 8)
    memcpy(&high, &b, 8)
    low += (high - low) // 2
    memcpy(&middle, &low, 8)
    return copysign(middle, sign)


cdef double value_at(Equations equation, double x) except? -1:
    cdef double value
    equation.fun.values_at(&x, &value)
    return value


cdef bint is_continuous(Equations equation, ValueAt best, ValueAt other, double low,
                        double high) except -1:
    """Whether the change across the final bracket is small beside that over a wider interval.

    At a jump it is about the same, and at a pole it is larger. No point leaves [low, high].
    """
    cdef double gap = fabs(other.value - best.value), width = fabs(other.x - best.x)
    cdef double far = max(SURROUNDINGS * equation.scales.of[0], 1000 * width)
    cdef double near = min(1e6 * width, far / 100), away = copysign(1, best.x - other.x)
    cdef double[2] slopes
    cdef double reach, side, change
    cdef int k
    if not isfinite(gap):
        return False
    for k in range(2):
        reach = far if k else near
        side = value_at(equation, min(max(best.x + away * reach, low), high))
        change = fabs(side - value_at(equation, min(max(best.x - away * reach, low), high)))
        slopes[k] = (side - best.value) / reach
        if not k and gap <= change / (1 if high - low < 1000 * width else 10):
            return True
    # A coarse or noisy function jumps everywhere, and may still have a root. Beside a true jump the
    # function is smooth, so its slopes over the two distances agree.
    return gap <= change / 10 and not 0.9 < slopes[0] / slopes[1] < 1.1


cdef int narrow_bracket(Equations equation, RootCriterion criterion, Monitor monitor,
                        ValueAt other) except -1:
    """Run to the end, from the bracket between the equation's current point and the other one."""
    cdef ValueAt best = ValueAt(equation.point.x[0], equation.residuals[0])
    cdef ValueAt previous = other, trial
    cdef double low = min(best.x, other.x), high = max(best.x, other.x)
    # A Newton step of size tol leaves an error of about tol ** 2, so a bracket must match that.
    cdef double precision = max(criterion.allowed ** 2, 2 * DBL_EPSILON)
    cdef double step, last_step = INFINITY
    cdef int bisections = 0
    while True:
        if fabs(other.value) < fabs(best.value):
            best, other, previous = other, best, best
        equation.move_to(&best.x, &best.value)
        if equation.jac is not None:
            equation.linearise(0)
        elif isfinite((best.value - previous.value) / (best.x - previous.x)):
            equation.J[0] = (best.value - previous.value) / (best.x - previous.x)
            equation.find_gradient()
        criterion.measured = fabs(other.x - best.x) / equation.scales.of[0]
        if criterion.outcome == Outcome.RUNNING and (
                best.value == 0 or fabs(other.x - best.x) <= 2 * precision * fabs(best.x)
                or middle_float(best.x, other.x) in (best.x, other.x)):
            criterion.end(Failure.NONE if best.value == 0 or is_continuous(
                equation, best, other, low, high) else Failure.POLE_OR_JUMP)
        monitor.observe(&equation.point, NULL, 1)
        if monitor.outcome != Outcome.RUNNING:
            return 0
        if criterion.outcome != Outcome.RUNNING:  # a fixed number of iterations was asked for
            continue

        step = -best.value / equation.J[0]
        if fabs(step) < precision * fabs(best.x):  # step over the root, to bring the far end in
            step = copysign(precision * best.x, other.x - best.x)
        trial.x = best.x + step
        if not (min(best.x, other.x) < trial.x < max(best.x, other.x)
                and fabs(step) <= STEP_RATIO * last_step):
            bisections += 1
            trial.x, step = best.x / 2 + other.x / 2, other.x - best.x
            if bisections > PLAIN_BISECTIONS and bisections % 2:
                trial.x = middle_float(best.x, other.x)
        trial.value, last_step = value_at(equation, trial.x), fabs(step)
        if isnan(trial.value):  # a lone undefined point, such as 0 in sin(x) / x, can be avoided
            trial.x = 0.618 * best.x + 0.382 * other.x
            trial.value = value_at(equation, trial.x)
        if isnan(trial.value):
            criterion.end(Failure.UNDEFINED)
        elif (trial.value < 0) != (best.value < 0):
            other = previous = trial
        elif isfinite(trial.value):
            best, previous = trial, best
        else:
            best, other = other, trial


def solve_in_bracket(Equations equation not None, RootCriterion criterion not None,
                     Monitor monitor not None, (double, double) start, (double, double) other):
    """Each end is a pair of x and the value there."""
    cdef ValueAt first = ValueAt(start[0], start[1])
    equation.move_to(&first.x, &first.value)
    narrow_bracket(equation, criterion, monitor, ValueAt(other[0], other[1]))
    monitor.finish(&equation.point, NULL)
