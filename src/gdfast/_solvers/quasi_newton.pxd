from gdfast._linalg.whitener cimport Whitener
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point


cdef class QuasiNewton(Direction):
    cdef Arena arena
    cdef Py_ssize_t size, n_updates
    cdef double* diagonal
    cdef double* s
    cdef double* y
    cdef const double* is_held  # NULL without bounds, or which variables the last step held at one

    cdef bint has_moved(self, Py_ssize_t j) noexcept nogil
    cdef void apply(self, const double* gradient, double* step) noexcept nogil
    cdef void update(self, double curvature) noexcept nogil
    cdef void adopt(self, Whitener inverse) noexcept nogil
    cdef double weighted_square(self, const double* v) noexcept nogil


cdef class Dense(QuasiNewton):
    cdef double* inverse
    cdef double* image
    cdef Py_ssize_t stride


cdef class Limited(QuasiNewton):
    cdef Py_ssize_t memory, stride
    cdef double* past_s
    cdef double* past_y
    cdef double* inverses  # of the curvatures
    cdef double* shares

    cdef void apply_initial(self, double* step) noexcept nogil
    cdef void update_initial(self, double curvature) noexcept nogil


cdef class Corrected(Limited):
    cdef Whitener base
    cdef double gain
    cdef bint rescales
