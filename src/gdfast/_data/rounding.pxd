from libc.stdint cimport int64_t

from gdfast._kernels.table cimport Rows


# What a column's values show of their precision. It starts at zero, and each field only grows.
cdef struct Digits:
    int64_t largest, smallest  # keys of the largest and smallest value among those of most bits
    int64_t stored_bits  # the precision of its type, if that is float16 or float32

cdef double EXACT, SINGLE, HALF

cdef void scan(const Rows* rows, Py_ssize_t most_rows, Digits* digits, double* row) noexcept nogil
cdef double level_of(const Digits* digits) noexcept nogil
cdef double coarsest_level(const Rows* rows, Digits* digits, double* row) noexcept nogil
