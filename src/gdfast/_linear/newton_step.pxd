from gdfast._linear.objective cimport RowObjective
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point


cdef class NewtonStep(Direction):
    cdef RowObjective rows
    cdef double decrement, observed, contraction, move, staleness, target
    cdef double unit, curvature, resolution, residual, hidden_gain
    cdef bint textbook, is_reliable, is_stuck, may_be_flat

    cdef void measure(self, const Point* point, const double* step) noexcept nogil
