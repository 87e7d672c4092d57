from gdfast._groups.columns cimport Columns
from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.objective cimport RowObjective


cdef class Errors:
    cdef Columns columns
    cdef RowObjective model
    cdef Cholesky factor
    cdef bint is_robust, is_hc1, has_dispersion, counts_rows
    cdef double power
    cdef double* unchecked
    cdef double* ridge
    cdef double* slopes
    cdef double* effect
    cdef double* image

    cdef bint find(self, const double* parameters, double* errors) except -1 nogil
    cdef double read_terms(self, const double* parameters) except -1 nogil
    cdef int multiply(self, const double* weights) except -1 nogil
    cdef void correct_squares(self) noexcept nogil
    cdef double classical_variance(self, Py_ssize_t j) noexcept nogil
    cdef double robust_variance(self) noexcept nogil
