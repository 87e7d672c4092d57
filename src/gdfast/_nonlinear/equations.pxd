from gdfast._nonlinear.callbacks cimport Callback
from gdfast._nonlinear.scales cimport Scales
from gdfast._solvers.monitor cimport Criterion
from gdfast._solvers.objective cimport Objective, Point


cpdef enum Obstacle:  # why a search for a root stalled, for its message
    NONE, LOCAL_MINIMUM, POLE_OR_JUMP, LEVEL, TAIL, UNDEFINED


cdef class Verdict(Criterion):
    cdef int outcome
    cdef readonly Obstacle obstacle


cdef class Equations(Objective):
    cdef Callback fun, jac
    cdef Scales scales
    cdef Point point
    cdef double* residuals
    cdef double* J
    cdef double* shifted
    cdef double* ahead
    cdef double* behind
    cdef double deadline

    cdef double residual_at(self, const double* x, double* residuals) except? -1 nogil
    cdef void move_to(self, const double* x, const double* residuals) noexcept nogil
    cdef int linearise(self, double share) except -1 nogil
    cdef int linearise_on_own_sizes(self) except -1 nogil
    cdef int differentiate(self, Py_ssize_t j, double h) except -1 nogil
    cdef bint has_own_scale(self, Py_ssize_t j, double h) except -1 nogil
    cdef double weighted_norm(self, const double* residuals, const double* levels) noexcept nogil
    cdef void weighted_gradient(self, const double* residuals, const double* levels,
                                double* gradient) noexcept nogil
    cdef void normal_matrix(self, const double* levels, double* normal) noexcept nogil
    cdef const double* weighted_row(self, Py_ssize_t i, double level) noexcept nogil
    cdef void find_gradient(self) noexcept nogil
