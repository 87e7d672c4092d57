from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport Arena


cdef class Moments:
    cdef Arena arena
    cdef readonly RowObjective objective
    cdef double* means
    cdef double* squares
    cdef double* norms
    cdef double* slopes
    cdef double y_square
    cdef readonly double baseline
    cdef readonly bint finite

    cdef int allocate(self, RowObjective objective) except -1
    cdef void derive(self) noexcept nogil


cdef class Gram(Moments):
    cdef double* square
    cdef Py_ssize_t side
    cdef readonly bint single

    cdef int prepare(self, RowObjective objective, bint single) except -1
    cdef int compute(self) except -1 nogil
    cdef bint factor_into(self, Cholesky factor, bint penalised, double enough) except -1 nogil
    cdef double closeness(self, Cholesky factor, const double* levels) noexcept nogil
