"""The record of a solver that works in rounds, and measures its own gap to the optimum."""
cimport cython
from libc.math cimport copysign

from gdfast._linear.objective cimport RowObjective
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.objective cimport Point


@cython.final
cdef class Rounds(Criterion):
    """Each round is an iteration of the `run`. The objective must be in the user's units."""
    cdef RowObjective objective
    cdef bint is_last

    def __init__(self, RowObjective objective not None):
        self.objective = objective

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        if self.measured <= self.allowed:
            return Outcome.CONVERGED
        return Outcome.STALLED if self.is_last else Outcome.RUNNING

    def add(self, Monitor run not None, x, double gap, double allowed, bint is_last):
        """Record the parameters x, whose gap may be NaN. It returns whether the run is over."""
        cdef Point point = self.objective.point_at(x)
        cdef const double* l1 = self.objective.l1
        cdef Py_ssize_t j
        self.measured, self.allowed, self.is_last = gap, allowed, is_last
        with nogil:
            self.objective.evaluate(&point)
            # A pass gives each row at a kink the slope of one side. The duals have shown that other
            # slopes balance the penalty.
            for j in range(self.objective.size if gap == 0 or gap <= allowed else 0):
                point.gradient[j] = -copysign(l1[j], point.x[j]) if l1 != NULL else 0
            run.observe(&point, NULL, 1)
            while is_last and run.outcome == Outcome.RUNNING:  # tol=0 asks for max_iter of them.
                run.observe(&point, NULL, 0)
            run.finish(&point, NULL)
        return run.outcome != Outcome.RUNNING
