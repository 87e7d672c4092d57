from gdfast._data.data cimport Data
from gdfast._data.rounding cimport Digits
from gdfast._data.units cimport Units
from gdfast._design.moments cimport Gram
from gdfast._design.rows cimport ScaledRows
from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.objective cimport Point


cdef class Columns:
    cdef Arena arena
    cdef Data data
    cdef ScaledRows rows
    cdef Units units
    cdef Gram gram
    cdef Cholesky factor
    cdef Py_ssize_t width, rank, n_null
    cdef double* null
    cdef double* predictions
    cdef double* spreads
    cdef double* levels
    cdef Digits* digits
    cdef bint has_levels

    cdef bint analyse(self) except -1 nogil
    cdef bint clears_rounding(self) noexcept nogil
    cdef const double* rounding(self) noexcept nogil
    cdef bint confirm(self, Py_ssize_t j, double* vector) except -1 nogil
    cdef bint find_null_space(self) except -1 nogil
    cdef void project(self, double* parameters) noexcept nogil
    cdef bint is_determined(self, Py_ssize_t j) noexcept nogil
    cdef bint has_dominant_outliers(self, RowObjective model, const Point* point) except -1 nogil
