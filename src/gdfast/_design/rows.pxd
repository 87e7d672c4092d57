from gdfast._data.data cimport Data
from gdfast._data.units cimport Units
from gdfast._kernels.table cimport Pass, PassKind, Rows, Scaling
from gdfast._runtime.memory cimport Arena


cdef class ScaledRows:
    cdef readonly Data data
    cdef readonly Units units
    cdef readonly object family
    cdef readonly bint fit_intercept
    cdef readonly Py_ssize_t outputs, width, size
    cdef Arena arena
    cdef Rows view  # The kernels' view of the rows and of their loss.
    cdef Scaling scaling
    cdef double per_weight, delta
    cdef double* coef  # A pass reads these two, which are for centred but unscaled columns.
    cdef double* direction
    cdef double* sums
    cdef double* tables  # The two of them in another order, for the passes that ask for it.
    # For a user's loss: the rows' terms, where they were found, and any error from within a sweep.
    cdef object given, given_at, error

    cdef void read(self, Data data) noexcept nogil
    cdef int centre_full_columns(self) except -1
    cdef int run(self, PassKind kind, bint single, double* result, double* per_row) except -1 nogil
    cdef int supply_tables(self, Pass* task) except -1 nogil
    cdef int supply_terms(self, PassKind kind) except -1
    cdef Py_ssize_t result_size(self, PassKind kind) noexcept nogil
    cdef int run_on_parts(self, PassKind kind, bint single, double* result) except -1
    cdef void unscale(self, const double* x, double* coef) noexcept nogil
    cdef double evaluate(self, PassKind kind, bint single, const double* x, double* sums,
                         double* gradient) except? -1 nogil
    cdef double intercept_loss(self, const double* x) except? -1 nogil
    cdef int hessian_times(self, const double* x, const double* v, double* out) except -1 nogil
    cdef object per_row(self, x, PassKind kind, Py_ssize_t count)
