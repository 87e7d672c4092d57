from gdfast._kernels.table cimport Pass, PassKind, Scaling
from gdfast._objectives.base cimport Objective, Point
from gdfast._objectives.data cimport Data


cdef class RowObjective(Objective):
    cdef readonly Data data
    cdef readonly double l2
    cdef readonly bint fit_intercept, has_units
    cdef bint exact
    cdef Scaling scaling
    cdef double* centre
    cdef double* scale
    cdef double* penalty
    cdef double* coef
    cdef double* sums
    cdef double per_weight
    cdef Point known

    cdef int run(self, PassKind kind, double* result) except -1 nogil
    cdef void gradient_from_user(self, const double* user, double* gradient) noexcept nogil
    cdef void adopt_units(self, double y_centre, double y_spread) noexcept
