"""The loop of gradient descent, and the three ways in which it gets a learning rate."""
cimport cython
from libc.math cimport exp2, fabs

from gdfast._linalg.vectors cimport norm
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point
from gdfast._solvers.steppers cimport Stepper

from gdfast._solvers.monitor import OutOfCalls

cdef enum Decision:
    ACCEPT, RETRY, STUCK

cdef double LARGEST_RATE = 1e300


cdef class StepSize:
    """A constant rate. The stepper gets `rate * gain`, and the history gets `rate`."""
    cdef readonly double rate
    cdef double gain
    cdef bint is_constant

    def __init__(self, double rate, double gain=1):
        self.rate, self.gain, self.is_constant = rate, gain, True

    cdef void begin(self, const Point* start, Py_ssize_t size) noexcept nogil:
        pass

    cdef int prepare(self, Monitor monitor, bint uses_history) except -1 nogil:
        return 0

    cdef Decision review(self, const Point* start, const Point* trial, Objective objective,
                         bint uses_history) noexcept nogil:
        return ACCEPT


@cython.final
cdef class ScheduledStepSize(StepSize):
    """The rate that `schedule(iteration, loss)` returns."""
    cdef object schedule

    def __init__(self, schedule, double gain=1):
        self.schedule, self.gain = schedule, gain

    cdef int prepare(self, Monitor monitor, bint uses_history) except -1 nogil:
        with gil:
            self.rate = self.schedule(monitor.n_iter, monitor.value)
        return 0


@cython.final
cdef class BacktrackingStepSize(StepSize):
    """A rate under which the objective only falls.

    A step with momentum must lower the objective, or is tried again without it. Any other must
    achieve the share `sufficient` of the fall that the gradient predicts (Armijo's rule), or is
    tried again at half the rate. Before such a step the rate is multiplied by `growth`.

    Where the curvature may fall along the way, the rate also `rises` before every step, by `rise`
    doublings. That amount is halved when the rate is, and doubled when the rate has quadrupled.
    """
    cdef double sufficient, growth, rise, risen
    cdef double unconfirmed  # The fall that the gradients predicted and the values have not shown.

    def __init__(self, double rate, double sufficient, double growth, bint rises, double gain=1):
        self.rate, self.sufficient, self.growth, self.gain = rate, sufficient, growth, gain
        self.rise = rises

    cdef void begin(self, const Point* start, Py_ssize_t size) noexcept nogil:
        """A first rate of 0 stands for one that moves x by a tenth of its size."""
        if self.rate == 0:
            self.rate = min(0.1 * (norm(start.x, size) or 1) / norm(start.gradient, size),
                            LARGEST_RATE)

    cdef int prepare(self, Monitor monitor, bint uses_history) except -1 nogil:
        if monitor.n_iter:
            self.rate *= exp2(self.rise) * (1 if uses_history else self.growth)
            self.rate = min(self.rate, LARGEST_RATE)
            self.risen += self.rise
            if self.risen > 2:
                self.rise, self.risen = min(2 * self.rise, 1), 0
        return 0

    cdef Decision review(self, const Point* start, const Point* trial, Objective objective,
                         bint uses_history) noexcept nogil:
        cdef double move, predicted = 0, at_end = 0, change = trial.value - start.value
        cdef double unconfirmed = 0, noise = objective.noise(start.value)
        cdef bint moved = False
        cdef Py_ssize_t j, size = objective.size
        for j in range(size):
            move = trial.x[j] - start.x[j]
            moved |= move != 0
            predicted += start.gradient[j] * move
            at_end += trial.gradient[j] * move
            if objective.l1 != NULL:
                move = objective.l1[j] * (fabs(trial.x[j]) - fabs(start.x[j]))
                predicted, at_end = predicted + move, at_end + move
        if fabs(change) <= noise:  # Rounding hides it, so use the trapezoid rule on the slopes.
            unconfirmed = self.unconfirmed + change - (predicted + at_end) / 2
            change = (predicted + at_end) / 2
        if is_finite(trial, size) and change < 0 and (
                uses_history or change <= self.sufficient * predicted):
            self.unconfirmed = unconfirmed
            # If the predicted falls never show in the values, the gradient is wrong.
            return ACCEPT if unconfirmed <= 8 * noise else STUCK
        if uses_history:
            return RETRY
        if not moved or self.rate / 2 == 0:
            return STUCK
        self.rate /= 2
        if self.risen:
            self.rise, self.risen = self.rise / 2, 0
        return RETRY


def descend(Objective objective not None, Stepper stepper not None, StepSize step_size not None,
            Monitor monitor not None, start):
    """Iterate from `start`, in the user's units, or from zeros if that is None."""
    cdef Point current = objective.point_at(start), trial
    new_point(objective.arena, objective.size, &trial)
    stepper.set_constraints(objective)
    try:
        if objective.holds_gil:
            iterate(objective, stepper, step_size, monitor, &current, &trial)
        else:
            with nogil:
                iterate(objective, stepper, step_size, monitor, &current, &trial)
    except OutOfCalls:
        monitor.cut_short(&current)
    monitor.finish(&current, NULL)


cdef int iterate(Objective objective, Stepper stepper, StepSize step_size, Monitor monitor,
                 Point* current, Point* trial) except -1 nogil:
    cdef Decision decision
    cdef bint uses_history
    if step_size.is_constant and monitor.max_iter:
        stepper.start_early(current.x, step_size.rate * step_size.gain)
    objective.evaluate(current)
    monitor.observe(current, NULL, 0)
    step_size.begin(current, objective.size)
    while monitor.outcome == Outcome.RUNNING:
        step_size.prepare(monitor, stepper.rule.uses_history())
        while True:
            uses_history = stepper.rule.uses_history()
            stepper.advance(current, trial.x, step_size.rate * step_size.gain)
            if step_size.is_constant and monitor.n_iter + 1 < monitor.max_iter:
                stepper.start_early(trial.x, step_size.rate * step_size.gain)
            objective.evaluate(trial)
            decision = step_size.review(current, trial, objective, uses_history)
            if decision == ACCEPT:
                break
            stepper.rule.restart()
            if decision == STUCK:
                break
            check_signals(&monitor.deadline)
        if decision == STUCK:
            monitor.stall(current, NULL, step_size.rate)
        elif is_finite(trial, objective.size):
            current[0], trial[0] = trial[0], current[0]
            monitor.steps = stepper.steps
            monitor.observe(current, NULL, step_size.rate)
        else:
            monitor.outcome = Outcome.DIVERGED
    return 0
