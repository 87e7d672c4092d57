from libc.math cimport isfinite

from gdfast._linalg.vectors cimport all_finite
from gdfast._runtime.memory cimport Arena


cdef struct Point:
    double* x  # Both vectors are padded, as `_kernels/table.pxd` describes.
    double* gradient
    double value


cdef class Objective:
    cdef readonly Py_ssize_t size
    cdef Arena arena
    cdef readonly bint holds_gil
    cdef double* l1  # The l1 strength of each parameter in a padded vector, or NULL.
    cdef double* lower  # Likewise the bounds. A linear model that has any also has an `l1`.
    cdef double* upper
    cdef double relative_noise, absolute_noise

    cdef int evaluate(self, Point* point) except -1 nogil
    cdef bint evaluate_below(self, Point* point, double ceiling) except -1 nogil
    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil
    cdef double l1_change(self, const double* x, const double* step) noexcept nogil
    cdef const double* subgradient(self, const Point* point, double* work) noexcept nogil
    cdef double noise(self, double value) noexcept nogil
    cdef double least_noise(self, double value) noexcept nogil
    cdef Point point_at(self, parameters) except *
    cdef void from_user(self, const double* user, double* x) noexcept nogil
    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil
    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil
    cdef double value_to_user(self, double value) noexcept nogil


cdef inline int new_point(Arena arena, Py_ssize_t size, Point* point) except -1:
    point.x, point.gradient, point.value = arena.vector(size), arena.vector(size), 0
    return 0


cdef inline bint is_finite(const Point* point, Py_ssize_t size) noexcept nogil:
    return isfinite(point.value) and all_finite(point.gradient, size) and all_finite(point.x, size)
