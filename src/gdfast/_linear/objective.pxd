from gdfast._data.data cimport Data
from gdfast._kernels.table cimport PassKind, Rows, Scaling
from gdfast._solvers.objective cimport Objective, Point


cdef class RowObjective(Objective):
    cdef readonly Data data
    cdef readonly object loss
    cdef readonly double l2, l1
    cdef readonly bint fit_intercept, has_units
    cdef readonly Py_ssize_t outputs, width
    cdef Rows rows
    cdef Scaling scaling
    cdef bint exact, single, wants_hessian, has_hessian
    cdef double* centre
    cdef double* scale
    cdef double* penalty
    cdef double* coef
    cdef double* direction
    cdef double* sums
    cdef double per_weight, constant
    cdef Point known

    cdef void read(self, Data data) noexcept nogil
    cdef void set_penalties(self) noexcept nogil
    cdef Py_ssize_t result_size(self, PassKind kind) noexcept nogil
    cdef int run_on_parts(self, PassKind kind, double* result) except -1
    cdef void set_units(self, double y_centre, double y_spread) noexcept nogil
    cdef int run(self, PassKind kind, double* result, double* per_row) except -1 nogil
    cdef void unscale(self, const double* x, double* coef) noexcept nogil
    cdef double rescale(self, const double* x, double* gradient) noexcept nogil
    cdef int make_room_for_hessians(self) except -1
    cdef void gradient_from_user(self, const double* user, double* gradient) noexcept nogil
    cdef void invert_spreads(self) noexcept nogil
    cdef void adopt_units(self, double y_centre, double y_spread) except *
    cdef int look_at_sample(self) except -1
    cdef int store_centres(self) except -1
