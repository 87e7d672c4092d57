from gdfast._linalg.whitener cimport Cholesky
from gdfast._nonlinear.curvature cimport CurvatureSearch
from gdfast._nonlinear.function cimport Function
from gdfast._solvers.objective cimport Point
from gdfast._solvers.systems cimport ConjugateGradients


cdef class Examiner:
    cdef Function function
    cdef Cholesky factor
    cdef ConjugateGradients conjugate
    cdef CurvatureSearch curvature
    cdef double* H
    cdef double* diagonal
    cdef double* last_x
    cdef const double* guess
    cdef double* step
    cdef bint may_reuse, has_searched
    cdef double* metric
    cdef double* shift
    cdef double* escape
    cdef double* work
    cdef double decrease, size, last_shift, rise, escape_bend
    cdef readonly bint bends_down, is_usable

    cdef int examine(self, const Point* point, const double* diagonal, double* step) except -1 nogil
    cdef int examine_again(self, const Point* point) except -1 nogil
    cdef bint is_hessian_current(self, const Point* point) noexcept nogil
    cdef int repair(self, const Point* point, double least) except -1 nogil
    cdef int factor_shifted(self, double share) except -1 nogil
    cdef int factor_without(self, const Point* point, const double* is_held, Py_ssize_t n_held,
                            double least) except -1 nogil
    cdef void precondition(self, const double* gradient, double* step) noexcept nogil
    cdef bint finds_hidden_bend(self, const Point* point) except -1 nogil
    cdef double excess_along_escape(self) noexcept nogil
    cdef void rescale_diagonal(self, double excess) noexcept nogil
    cdef double stiffness(self) noexcept nogil
    cdef double stiffness_of(self, Py_ssize_t j) noexcept nogil
    cdef void choose_metric(self, const Point* point) noexcept nogil
    cdef double find_escape(self) noexcept nogil
    cdef void add_escape(self, const Point* point, double* step) noexcept nogil
    cdef bint has_lower_neighbour(self, const Point* point) except -1 nogil
    cdef double look_both_ways(self, const Point* point, double share) except? -1 nogil
    cdef bint has_kink(self, const Point* point) except -1 nogil
    cdef int measure_noise(self, const Point* point) except -1 nogil
