from gdfast._linalg.whitener cimport Whitener
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.objective cimport Objective, Point


cdef class LU:
    cdef Arena arena
    cdef Py_ssize_t size
    cdef double* factors
    cdef double* row_scales
    cdef Py_ssize_t* pivots

    cdef bint factor(self, const double* A) except -1 nogil
    cdef bint invert(self) except -1
    cdef void solve(self, const double* right, double* x) noexcept nogil


cdef class ConjugateGradients:
    cdef Objective objective
    cdef double* residual
    cdef double* direction
    cdef double* image
    cdef const double* means
    cdef Whitener block, inverse
    cdef Py_ssize_t* places
    cdef double* block_residual
    cdef double* block_step
    cdef double curvature, damping, residual_norm, deadline
    cdef Py_ssize_t n_steps, width
    cdef bint finished

    cdef int solve(self, const Point* point, const double* diagonal, double tolerance,
                   Py_ssize_t max_steps, double* step) except -1 nogil
    cdef int use_block(self, places, Whitener block) except -1
    cdef void damp(self) noexcept nogil
    cdef double precondition(self, const double* diagonal) noexcept nogil
    cdef void whiten_block(self, double* image) noexcept nogil
