"""The loop of gradient descent, and the three ways in which it gets a learning rate."""
cimport cython
from libc.math cimport exp2, fabs

from gdfast._linalg.vectors cimport norm
from gdfast._runtime.memory cimport from_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point
from gdfast._solvers.steppers cimport Stepper

cdef enum Verdict:
    ACCEPT, RETRY, STUCK

cdef double LARGEST_RATE = 1e300


cdef class Pace:
    """A constant rate. The stepper gets `rate * gain`, and the history gets `rate`."""
    cdef readonly double rate
    cdef double gain
    cdef bint is_constant

    def __init__(self, double rate, double gain=1):
        self.rate, self.gain, self.is_constant = rate, gain, True

    cdef void begin(self, const Point* start, Py_ssize_t size) noexcept nogil:
        pass

    cdef int prepare(self, Monitor monitor, bint coasting) except -1 nogil:
        return 0

    cdef Verdict review(self, const Point* start, const Point* trial, Objective objective,
                        bint coasting) noexcept nogil:
        return ACCEPT


@cython.final
cdef class ScheduledPace(Pace):
    """The rate that `schedule(iteration, loss)` returns."""
    cdef object schedule

    def __init__(self, schedule, double gain=1):
        self.schedule, self.gain = schedule, gain

    cdef int prepare(self, Monitor monitor, bint coasting) except -1 nogil:
        with gil:
            self.rate = self.schedule(monitor.n_iter, monitor.value)
        return 0


@cython.final
cdef class SearchedPace(Pace):
    """A rate under which the objective only falls.

    A step that carries momentum must lower the objective, or is tried again without it. Any
    other must gain the share `sufficient` of what the gradient predicts (Armijo's rule), or is
    tried again at half the rate. Before such a step the rate is multiplied by `growth`.

    Where the curvature changes along the way, the rate also `creeps` up before every step. It
    creeps more slowly after each halving, and faster again once it has quadrupled unharmed.
    """
    cdef double sufficient, growth, creep, crept, owed

    def __init__(self, double rate, double sufficient, double growth, bint creeps, double gain=1):
        self.rate, self.sufficient, self.growth, self.gain = rate, sufficient, growth, gain
        self.creep = creeps  # in doublings per step

    cdef void begin(self, const Point* start, Py_ssize_t size) noexcept nogil:
        """A first rate of 0 stands for one that moves x by a tenth of its size."""
        if self.rate == 0:
            self.rate = min(0.1 * (norm(start.x, size) or 1) / norm(start.gradient, size),
                            LARGEST_RATE)

    cdef int prepare(self, Monitor monitor, bint coasting) except -1 nogil:
        if monitor.n_iter:
            self.rate *= exp2(self.creep) * (1 if coasting else self.growth)
            self.rate = min(self.rate, LARGEST_RATE)
            self.crept += self.creep
            if self.crept > 2:
                self.creep, self.crept = min(2 * self.creep, 1), 0
        return 0

    cdef Verdict review(self, const Point* start, const Point* trial, Objective objective,
                        bint coasting) noexcept nogil:
        cdef double move, predicted = 0, at_end = 0, change = trial.value - start.value
        cdef double owed = 0, noise = objective.noise(start.value)
        cdef bint moved = False
        cdef Py_ssize_t j, size = objective.size
        for j in range(size):
            move = trial.x[j] - start.x[j]
            moved |= move != 0
            predicted += start.gradient[j] * move
            at_end += trial.gradient[j] * move
            if objective.shrinkage != NULL:
                move = objective.shrinkage[j] * (fabs(trial.x[j]) - fabs(start.x[j]))
                predicted, at_end = predicted + move, at_end + move
        if fabs(change) <= noise:  # so the gradients judge the step
            owed = self.owed + change - (predicted + at_end) / 2
            change = (predicted + at_end) / 2  # exact for a quadratic
        if is_finite(trial, size) and change < 0 and (
                coasting or change <= self.sufficient * predicted):
            self.owed = owed
            # Falls that the gradients promise must show in the end, or the gradients are wrong.
            return ACCEPT if owed <= 8 * noise else STUCK
        if coasting:
            return RETRY
        if not moved or self.rate / 2 == 0:
            return STUCK
        self.rate /= 2
        if self.crept:
            self.creep, self.crept = self.creep / 2, 0
        return RETRY


def descend(Objective objective not None, Stepper stepper not None, Pace pace not None,
            Monitor monitor not None, start):
    """Iterate from `start`, in the user's units, or from zeros if that is None."""
    cdef Point current, trial
    new_point(objective.arena, objective.size, &current)
    new_point(objective.arena, objective.size, &trial)
    if start is not None:
        from_array(start, trial.x, objective.size)
    stepper.shrink_by(objective.shrinkage)
    objective.from_user(trial.x, current.x)
    if objective.holds_gil:
        iterate(objective, stepper, pace, monitor, current, trial)
    else:
        with nogil:
            iterate(objective, stepper, pace, monitor, current, trial)


cdef int iterate(Objective objective, Stepper stepper, Pace pace, Monitor monitor, Point current,
                 Point trial) except -1 nogil:
    cdef Verdict verdict
    cdef bint coasting
    if pace.is_constant and monitor.max_iter:
        stepper.anticipate(current.x, pace.rate * pace.gain)
    objective.evaluate(&current)
    monitor.observe(&current, NULL, 0)
    pace.begin(&current, objective.size)
    while monitor.outcome == Outcome.RUNNING:
        pace.prepare(monitor, stepper.rule.coasts())
        while True:
            coasting = stepper.rule.coasts()
            stepper.advance(&current, trial.x, pace.rate * pace.gain)
            if pace.is_constant and monitor.n_iter + 1 < monitor.max_iter:
                stepper.anticipate(trial.x, pace.rate * pace.gain)
            objective.evaluate(&trial)
            verdict = pace.review(&current, &trial, objective, coasting)
            if verdict == ACCEPT:
                break
            stepper.rule.restart()
            if verdict == STUCK:
                break
            check_signals(&monitor.deadline)
        if verdict == STUCK:
            monitor.stall(&current, NULL, pace.rate)
        elif is_finite(&trial, objective.size):
            current, trial = trial, current
            monitor.observe(&current, NULL, pace.rate)
        else:
            monitor.outcome = Outcome.DIVERGED
    monitor.settle(&current, NULL)
    return 0
