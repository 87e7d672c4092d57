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
    cdef readonly bint holds_gil
    cdef double* shrinkage  # padded l1 strength per parameter, or NULL
    cdef double relative_noise, absolute_noise

    cdef int evaluate(self, Point* point) except -1 nogil
    cdef bint evaluate_below(self, Point* point, double ceiling) except -1 nogil
    cdef int hessian_times(self, const Point* point, const double* v, double* out) except -1 nogil
    cdef double l1_change(self, const double* x, const double* step) noexcept nogil
    cdef const double* steepest(self, const Point* point, double* work) noexcept nogil
    cdef double noise(self, double value) noexcept nogil
    cdef void from_user(self, const double* user, double* x) noexcept nogil
    cdef void to_user(self, const double* x, const double* correction, double* user) noexcept nogil
    cdef void gradient_to_user(self, const double* gradient, double* user) noexcept nogil
    cdef double value_to_user(self, double value) noexcept nogil


cdef inline int new_point(Arena arena, Py_ssize_t size, Point* point) except -1:
    point.x, point.gradient, point.value = arena.vector(size), arena.vector(size), 0
    return 0


# On a few numbers, a call into the kernels would cost more than the work.
cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    if size >= 8:
        return kernels.dot(a, b, size)
    for i in range(size):
        total += a[i] * b[i]
    return total


cdef inline void add_scaled(double a, const double* x, double* y, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    if size >= 8:
        kernels.add_scaled(a, x, y, size)
    for i in range(size if size < 8 else 0):
        y[i] += a * x[i]


# These two cover the padding too, which a step that overflowed leaves as NaN.
cdef inline void copy_vector(const double* source, double* target, Py_ssize_t size) noexcept nogil:
    memcpy(target - 7, source - 7, (size + 15) * sizeof(double))


cdef inline void clear_vector(double* vector, Py_ssize_t size) noexcept nogil:
    memset(vector - 7, 0, (size + 15) * sizeof(double))


cdef inline bint all_finite(const double* values, Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t i
    if isfinite(dot(values, values, size)):
        return True
    for i in range(size):
        if not isfinite(values[i]):
            return False
    return True


cdef inline bint is_finite(const Point* point, Py_ssize_t size) noexcept nogil:
    return isfinite(point.value) and all_finite(point.gradient, size) and all_finite(point.x, size)


cdef inline double norm(const double* values, Py_ssize_t size) noexcept nogil:
    """The Euclidean norm, also where the squares overflow or underflow."""
    cdef double largest = 0, squares = dot(values, values, size)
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
