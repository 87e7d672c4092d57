"""The loop of Newton and quasi-Newton methods: ask for a step, search along it, and look again."""
cimport cython

from gdfast._linalg.vectors cimport add_scaled, copy_vector
from gdfast._runtime.memory cimport from_array
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, is_finite, new_point


@cython.no_gc
cdef class Direction:
    """Where to go from a point."""

    cdef void restart(self) noexcept nogil:
        """Forget the last run: the objective has other rows now."""
        pass

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        with gil:
            raise NotImplementedError

    cdef int learn(self, const Point* before, const Point* after) except -1 nogil:
        """Hear of a step that was taken."""
        return 0

    cdef bint recover(self, const Point* point) except -1 nogil:
        """The last proposal led nowhere. True if the next will be different."""
        return False


def newton(Objective objective not None, Direction direction not None, LineSearch search,
           Monitor monitor not None, start, bint polish=False):
    """Iterate from `start`, in the user's units, or from zeros if that is None.

    Without a search every step is taken whole. `polish` adds the last, negligible step to a
    converged result without evaluating it.
    """
    cdef Point current, trial
    cdef double* step = objective.arena.vector(objective.size)
    new_point(objective.arena, objective.size, &current)
    new_point(objective.arena, objective.size, &trial)
    if start is not None:
        from_array(start, trial.x, objective.size)
    objective.from_user(trial.x, current.x)
    if objective.holds_gil:
        iterate(objective, direction, search, monitor, &current, &trial, step)
    else:
        with nogil:
            iterate(objective, direction, search, monitor, &current, &trial, step)
    monitor.settle(&current, step if polish and monitor.outcome == Outcome.CONVERGED else NULL)


cdef int iterate(Objective objective, Direction direction, LineSearch search, Monitor monitor,
                 Point* current, Point* trial, double* step) except -1 nogil:
    cdef Py_ssize_t size = objective.size
    cdef double length = 1
    objective.evaluate(current)
    if is_finite(current, size):
        direction.propose(current, step)
    monitor.observe(current, step, 0)
    while monitor.outcome == Outcome.RUNNING:
        if search is not None:
            length = search.search(current, step, trial)
        else:
            copy_vector(current.x, trial.x, size)
            add_scaled(1, step, trial.x, size)
            objective.evaluate(trial)
            if not is_finite(trial, size):
                monitor.outcome = Outcome.DIVERGED
                break
        if length:
            direction.learn(current, trial)
            current[0], trial[0] = trial[0], current[0]
            direction.propose(current, step)
            monitor.observe(current, step, length)
        elif direction.recover(current):
            direction.propose(current, step)
            monitor.reconsider(current, step)
        else:
            monitor.stall(current, step, 0)
    return 0
