"""The loop of Newton and quasi-Newton methods: get a step, search along it, and repeat."""
cimport cython

from gdfast._linalg.vectors cimport add_scaled, copy_vector
from gdfast._solvers.boxes cimport clip, has_plain_box
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point

from gdfast._solvers.monitor import OutOfCalls


@cython.no_gc
cdef class Direction:
    """A rule that proposes a step from each iterate."""

    cdef void restart(self) noexcept nogil:
        """Prepare for another run, as when the objective has moved on to the next group."""
        pass

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        """Take in the step that the line search accepted."""
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        """The line search found no lower point. Return whether the next proposal will differ."""
        return False


def newton(Objective objective not None, Direction direction not None, LineSearch search,
           Monitor monitor not None, start, bint polish=False):
    """Iterate from `start`, in the user's units, or from zeros if that is None.

    Without a search every step is taken whole. `polish` adds the last, negligible step to a
    converged result without evaluating it.
    """
    cdef Point current = objective.point_at(start), trial
    cdef double* step = objective.arena.vector(objective.size)
    new_point(objective.arena, objective.size, &trial)
    try:
        if objective.holds_gil:
            iterate(objective, direction, search, monitor, &current, &trial, step)
        else:
            with nogil:
                iterate(objective, direction, search, monitor, &current, &trial, step)
    except OutOfCalls:
        monitor.cut_short(&current)
    monitor.finish(&current, step if polish and monitor.outcome == Outcome.CONVERGED else NULL)


cdef int iterate(Objective objective, Direction direction, LineSearch search, Monitor monitor,
                 Point* current, Point* trial, double* step) except -1 nogil:
    begin(objective, direction, monitor, current, step)
    while monitor.outcome == Outcome.RUNNING:
        advance(objective, direction, search, monitor, current, trial, step)
    return 0


cdef int begin(Objective objective, Direction direction, Monitor monitor, Point* current,
               double* step) except -1 nogil:
    objective.evaluate(current)
    monitor.unrecorded_rate = 0
    if is_finite(current, objective.size):
        direction.propose(current, step)
    return monitor.observe(current, step, 0)


cdef int advance(Objective objective, Direction direction, LineSearch search, Monitor monitor,
                 Point* current, Point* trial, double* step) except -1 nogil:
    """One iteration. Its first evaluation is at the current point plus the whole step."""
    cdef double length = 1
    if search is not None:
        length = search.search(current, step, trial)
    else:
        copy_vector(current.x, trial.x, objective.size)
        add_scaled(1, step, trial.x, objective.size)
        if has_plain_box(objective):
            clip(trial.x, objective.lower, objective.upper, trial.x, objective.size)
        objective.evaluate(trial)
        if not is_finite(trial, objective.size):
            monitor.outcome = Outcome.DIVERGED
            return 0
    if length:
        direction.learn(current, trial)
        current[0], trial[0] = trial[0], current[0]
        monitor.unrecorded_rate = length
        direction.propose(current, step)
        return monitor.observe(current, step, length)
    if direction.recover(current):
        direction.propose(current, step)
        return monitor.check_convergence(current, step)
    return monitor.stall(current, step, 0)
