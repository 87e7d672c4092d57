"""Operations on the vectors of the solvers."""
from libc.math cimport fabs, isfinite, sqrt
from libc.string cimport memcpy, memset

from gdfast._kernels.dispatch cimport kernels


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
