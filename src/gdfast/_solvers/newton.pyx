"""The loop of Newton's method: ask for a step, take it, and look again."""
cimport cython

from gdfast._objectives.base cimport Objective, Point, copy_vector, is_finite, new_point
from gdfast._runtime.memory cimport from_array
from gdfast._solvers.monitor cimport Monitor, Outcome


@cython.no_gc
cdef class Direction:
    """Where to go from a point."""

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        with gil:
            raise NotImplementedError


def newton(Objective objective not None, Direction direction not None, Monitor monitor not None,
           start):
    """Iterate from `start`, in the user's units, or from zeros if that is None."""
    cdef Point current, trial
    cdef double* step = objective.arena.vector(objective.size)
    new_point(objective.arena, objective.size, &current)
    new_point(objective.arena, objective.size, &trial)
    if start is not None:
        from_array(start, trial.x, objective.size)
    with nogil:
        objective.from_user(trial.x, current.x)
        iterate(objective, direction, monitor, current, trial, step)


cdef int iterate(Objective objective, Direction direction, Monitor monitor, Point current,
                 Point trial, double* step) except -1 nogil:
    cdef Py_ssize_t j, size = objective.size
    objective.evaluate(&current)
    direction.propose(&current, step)
    monitor.observe(&current, step, 0)
    while monitor.outcome == Outcome.RUNNING:
        copy_vector(current.x, trial.x, size)
        for j in range(size):
            trial.x[j] += step[j]
        objective.evaluate(&trial)
        if not is_finite(&trial, size):
            monitor.outcome = Outcome.DIVERGED
            break
        current, trial = trial, current
        direction.propose(&current, step)
        monitor.observe(&current, step, 1)
    monitor.settle(&current, step if monitor.outcome == Outcome.CONVERGED else NULL)
    return 0
