"""A root between two points of opposite sign: Newton or secant steps, kept safe by bisection."""
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, copysign, fabs, isfinite, isnan
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from gdfast._nonlinear.equations cimport Equations, Obstacle, Verdict
from gdfast._solvers.monitor cimport Monitor, Outcome

cdef double SHRINKAGE = 0.4  # a step must be this much shorter than the last, or it is a bisection
cdef double SURROUNDINGS = 1e-4  # of the scale: where a continuous function changes far more

cdef enum:
    PLAIN_BISECTIONS = 6  # later ones alternate with halving the count of floats, which ends in 64


cdef struct Sample:
    double x, value


cdef double midpoint(double a, double b, bint by_count) noexcept nogil:
    cdef int64_t low, high
    cdef double middle, sign = a + b
    if not by_count:
        return a / 2 + b / 2
    if min(a, b) < 0 < max(a, b):
        return 0
    a, b = fabs(a), fabs(b)
    memcpy(&low, &a, 8)
    memcpy(&high, &b, 8)
    low += (high - low) // 2
    memcpy(&middle, &low, 8)
    return copysign(middle, sign)


cdef double value_at(Equations equation, double x) except? -1 nogil:
    cdef double value
    equation.fun.values_at(&x, &value)
    return value


cdef bint is_continuous(Equations equation, Sample best, Sample other, double low,
                        double high) except -1 nogil:
    """Across a root the last gap is tiny beside the change around it. At a jump or a pole not."""
    cdef double gap = fabs(other.value - best.value), width = fabs(other.x - best.x)
    cdef double far = max(SURROUNDINGS * equation.scales.of[0], 1000 * width)
    cdef double near = min(1e6 * width, far / 100), away = copysign(1, best.x - other.x)
    cdef double[2] sides, around
    cdef double reach
    cdef int k
    if not isfinite(gap):
        return False
    for k in range(2):
        reach = far if k else near
        sides[k] = value_at(equation, min(max(best.x + away * reach, low), high))
        around[k] = fabs(sides[k] - value_at(equation, min(max(best.x - away * reach, low), high)))
        if not k and gap <= around[k] / (1 if high - low < 1000 * width else 10):
            return True
    # A coarse or noisy function jumps everywhere, so unlike a lone jump it has no slope up close.
    return gap <= around[1] / 10 and not (
        0.9 < (sides[0] - best.value) / near / ((sides[1] - best.value) / far) < 1.1)


cdef int close_in(Equations equation, Verdict verdict, Monitor monitor, double other_x,
                  double other_value) except -1 nogil:
    """Narrow the bracket between the equation's current point and the other one."""
    cdef Sample best = Sample(equation.point.x[0], equation.residuals[0])
    cdef Sample other = Sample(other_x, other_value), previous = other, trial
    cdef double low = min(best.x, other.x), high = max(best.x, other.x)
    cdef double precision = max(verdict.allowed ** 2, 2 * DBL_EPSILON)  # a step doubles the digits
    cdef double step, target, last_step = INFINITY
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
        verdict.measured = fabs(other.x - best.x) / equation.scales.of[0]
        target = midpoint(best.x, other.x, True)
        if verdict.outcome != Outcome.RUNNING:
            pass
        elif best.value == 0:
            verdict.outcome = Outcome.CONVERGED
        elif (fabs(other.x - best.x) <= 2 * precision * fabs(best.x)
              or target == best.x or target == other.x):
            verdict.outcome = Outcome.CONVERGED
            if not is_continuous(equation, best, other, low, high):
                verdict.outcome, verdict.obstacle = Outcome.STALLED, Obstacle.POLE_OR_JUMP
        monitor.observe(&equation.point, NULL, 1)
        if monitor.outcome != Outcome.RUNNING:
            return 0
        if verdict.outcome != Outcome.RUNNING:  # a fixed number of iterations was asked for
            continue

        step = -best.value / equation.J[0]
        if fabs(step) < precision * fabs(best.x):  # step over the root, to bring the far end in
            step = copysign(precision * best.x, other.x - best.x)
        target = best.x + step
        if not (min(best.x, other.x) < target < max(best.x, other.x)
                and fabs(step) <= SHRINKAGE * last_step):
            bisections += 1
            target = midpoint(best.x, other.x, bisections > PLAIN_BISECTIONS and bisections % 2)
            step = other.x - best.x
        trial, last_step = Sample(target, value_at(equation, target)), fabs(step)
        if isnan(trial.value):  # a lone undefined point, such as 0 in sin(x) / x, can be passed
            trial.x = 0.618 * best.x + 0.382 * other.x
            trial.value = value_at(equation, trial.x)
        if isnan(trial.value):
            verdict.outcome, verdict.obstacle = Outcome.STALLED, Obstacle.UNDEFINED
        elif (trial.value < 0) == (best.value < 0) and isfinite(trial.value):
            best, previous = trial, best
        elif (trial.value < 0) == (best.value < 0):
            best, other = other, trial
        else:
            other = previous = trial


def solve_in_bracket(Equations equation not None, Verdict verdict not None,
                     Monitor monitor not None, double other_x, double other_value):
    close_in(equation, verdict, monitor, other_x, other_value)
    monitor.settle(&equation.point, NULL)
