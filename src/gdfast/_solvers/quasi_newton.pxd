from gdfast._linalg.whitener cimport Whitener
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Point


cdef class QuasiNewton(Direction):
    cdef Arena arena
    cdef Py_ssize_t size, n_updates
    cdef double* diagonal
    cdef double* move
    cdef double* turn

    cdef void apply(self, const double* gradient, double* step) noexcept nogil
    cdef void update(self, double curvature) noexcept nogil
    cdef void adopt(self, Whitener inverse) noexcept nogil
    cdef double weighted_square(self, const double* v) noexcept nogil


cdef class Limited(QuasiNewton):
    cdef Py_ssize_t memory, stride
    cdef double* moves
    cdef double* turns
    cdef double* inverses  # of the curvatures
    cdef double* shares

    cdef void guess(self, double* step) noexcept nogil
    cdef void improve_guess(self, double curvature) noexcept nogil


cdef class Corrected(Limited):
    cdef Whitener base
    cdef double gain
    cdef bint rescales
