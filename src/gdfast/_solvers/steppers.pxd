from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport Rule
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.boxes cimport clip
from gdfast._solvers.objective cimport Objective, Point


cdef inline void take_step(Rule* rule, double* x, const double* gradient,
                           Py_ssize_t size) noexcept nogil:
    kernels.update(rule, x, gradient, size)
    if rule.lower != NULL and rule.l1 == NULL:
        clip(x, rule.lower, rule.upper, x, size)


cdef class UpdateRule:
    cdef Arena arena
    cdef Rule rule
    cdef Py_ssize_t size
    cdef bint accelerated

    cdef bint uses_history(self) noexcept nogil
    cdef int constrain(self, const double* l1, Objective objective) except -1
    cdef void restart(self) noexcept nogil
    cdef void apply(self, double* x, const double* gradient, double rate) noexcept nogil


cdef class Stepper:
    cdef UpdateRule rule
    cdef const double* steps  # NULL, or the points within the last iteration, in the user's units

    cdef void set_constraints(self, Objective objective) except *
    cdef int start_early(self, const double* x, double rate) except -1 nogil
    cdef int advance(self, const Point* start, double* x, double rate) except -1 nogil
