from gdfast._kernels.table cimport Rule
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.objective cimport Objective, Point


cdef class UpdateRule:
    cdef Arena arena
    cdef Rule rule
    cdef Py_ssize_t size
    cdef bint accelerated

    cdef bint uses_history(self) noexcept nogil
    cdef void constrain(self, const double* l1, Objective objective) noexcept
    cdef void restart(self) noexcept nogil
    cdef void apply(self, double* x, const double* gradient, double rate) noexcept nogil


cdef class Stepper:
    cdef UpdateRule rule

    cdef void set_constraints(self, Objective objective) except *
    cdef void start_early(self, const double* x, double rate) noexcept nogil
    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil
