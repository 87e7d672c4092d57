from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._runtime.memory cimport Arena


cdef struct Point:
    double* x  # padded, as is the gradient
    double* gradient
    double value


cdef class Objective:
    cdef readonly Py_ssize_t size
    cdef Arena arena

    cdef int evaluate(self, Point* point) except -1 nogil
    cdef void from_user(self, const double* user, double* x) noexcept nogil
    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil
    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil
    cdef double value_to_user(self, double value) noexcept nogil


cdef inline int new_point(Arena arena, Py_ssize_t size, Point* point) except -1:
    point.x, point.gradient, point.value = arena.vector(size), arena.vector(size), 0
    return 0


# These two cover the padding too, which a step that overflowed leaves as NaN.
cdef inline void copy_vector(const double* source, double* target, Py_ssize_t size) noexcept nogil:
    memcpy(target - 7, source - 7, (size + 15) * sizeof(double))


cdef inline void clear_vector(double* vector, Py_ssize_t size) noexcept nogil:
    memset(vector - 7, 0, (size + 15) * sizeof(double))


cdef inline bint all_finite(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    if isfinite(kernels.dot(values, values, size)):
        return True
    for i in range(size):
        if not isfinite(values[i]):
            return False
    return True


cdef inline bint is_finite(const Point* point, Py_ssize_t size) noexcept nogil:
    return isfinite(point.value) and all_finite(point.gradient, size) and all_finite(point.x, size)


cdef inline double norm(const double* values, Py_ssize_t size) noexcept nogil:
    """The Euclidean norm, also where the squares overflow or underflow."""
    cdef double largest = 0, squares = kernels.dot(values, values, size)
    cdef Py_ssize_t i
    if 1e-280 < squares < 1e300 or squares != squares:
        return sqrt(squares)
    for i in range(size):
        largest = max(largest, fabs(values[i]))
    if largest == 0 or not isfinite(largest):
        return largest
    squares = 0
    for i in range(size):
        squares += (values[i] / largest) * (values[i] / largest)
    return largest * sqrt(squares)
