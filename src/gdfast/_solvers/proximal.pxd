from gdfast._objectives.base cimport Point
from gdfast._objectives.hessians cimport Hessians
from gdfast._objectives.whitener cimport Cholesky
from gdfast._runtime.memory cimport Arena


cdef class ProximalStep:
    cdef Arena arena
    cdef Cholesky factor
    cdef const double* H
    cdef double* x
    cdef double* slope
    cdef double* l1
    cdef double* reduced
    cdef double* right
    cdef double* change
    cdef Py_ssize_t* support
    cdef Py_ssize_t size, capacity
    cdef double least_pivot, deadline
    cdef bint finished

    cdef int solve(self, Hessians hessians, const Point* point, double* step) except -1 nogil
    cdef int reserve(self, Py_ssize_t size) except -1
    cdef void move(self, Py_ssize_t j, double target) noexcept nogil
    cdef double sweep(self) noexcept nogil
    cdef bint solve_on_support(self) except -1 nogil
    cdef bint is_optimal(self) noexcept nogil
