from gdfast._linalg.whitener cimport Cholesky
from gdfast._linear.hessians cimport Hessians
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.objective cimport Point


cdef class ProximalStep:
    cdef Arena arena
    cdef Cholesky factor
    cdef const double* H
    cdef double* x
    cdef double* slope
    cdef double* l1
    cdef double* ridge
    cdef double* reduced
    cdef double* right
    cdef double* change
    cdef double* heading
    cdef double* direction
    cdef double* image
    cdef double* shift
    cdef Py_ssize_t* support
    cdef Py_ssize_t size, outputs, count, capacity
    cdef double least_pivot, last_pivot, value, deadline
    cdef bint finished

    cdef int solve(self, Hessians hessians, const Point* point, double* step) except -1 nogil
    cdef int reserve(self, Py_ssize_t size) except -1
    cdef void move(self, Py_ssize_t j, double target) noexcept nogil
    cdef double sweep(self) noexcept nogil
    cdef bint is_spare(self, Py_ssize_t j) noexcept nogil
    cdef int factor_support(self) except -1 nogil
    cdef bint solve_on_support(self) except -1 nogil
    cdef Py_ssize_t find_blocker(self, const double* change, double* length) noexcept nogil
    cdef double promise(self) noexcept nogil
    cdef int refine(self, Hessians hessians, const Point* point) except -1 nogil
    cdef bint solve_on_rows(self, Hessians hessians, const Point* point) except -1 nogil
    cdef double multiply(self, Hessians hessians, const Point* point) except? -1 nogil
    cdef bint is_optimal(self) noexcept nogil
