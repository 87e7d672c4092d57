from gdfast._data.rounding cimport Digits
from gdfast._design.moments cimport Gram
from gdfast._design.rows cimport ScaledRows
from gdfast._linalg.whitener cimport Cholesky


cdef class GramRank:
    cdef readonly Gram gram
    cdef readonly Cholesky factor
    cdef readonly Py_ssize_t rank
    cdef readonly bint is_settled
    cdef ScaledRows rows
    cdef Py_ssize_t width
    cdef bint is_plain  # Other kinds of `Data` know their rounding from rows that are not here.
    cdef Digits* digits
    cdef double* levels  # Each column's relative rounding, which is valid if `has_levels`.
    cdef bint has_levels
    cdef double* product
    cdef double* step

    cdef bint find_rank(self, double worst_condition) except -1 nogil
    cdef bint find_null_vectors(self, double* vectors, double* noise) except -1 nogil
    cdef double refine(self, double* vector) except -1 nogil
    cdef bint is_rounding(self, double square, const double* vector,
                          const double* levels) noexcept nogil
    cdef double coarsest_rounding(self) except -1 nogil
    cdef const double* rounding(self) except NULL nogil
    cdef double uncentred_size(self, const double* squares, const double* levels) noexcept nogil
    cdef double centred_size(self, const double* vector) noexcept nogil
