from gdfast._design.rows cimport ScaledRows
from gdfast._linalg.whitener cimport Cholesky
from gdfast._runtime.memory cimport Arena


cdef class Moments:
    cdef Arena arena
    cdef readonly ScaledRows rows
    cdef double* means
    cdef double* squares
    cdef double* norms
    cdef double* y_products
    cdef double y_square
    cdef readonly double baseline
    cdef readonly bint finite

    cdef int allocate(self, ScaledRows rows) except -1
    cdef void find_norms_and_baseline(self) noexcept nogil


cdef class Gram(Moments):
    cdef double* square
    cdef Py_ssize_t side
    cdef readonly bint single

    cdef int prepare(self, ScaledRows rows, bint single) except -1
    cdef int compute(self) except -1 nogil
    cdef double evaluate(self, const double* x, double* gradient) noexcept nogil
    cdef void read_products(self) noexcept nogil
    cdef bint factor_into(self, Cholesky factor, const double* ridge,
                          double worst_condition) except -1 nogil
