cdef enum:
    LINE = 8  # doubles in a cache line


cdef inline Py_ssize_t whole_lines(Py_ssize_t size) noexcept nogil:
    return (size + LINE - 1) // LINE * LINE


cdef class Arena:
    cdef void* slabs
    cdef double* free
    cdef Py_ssize_t left
    cdef list large

    cdef double* block(self, Py_ssize_t size) except NULL
    cdef double* allocate(self, Py_ssize_t size) except NULL
    cdef double* vector(self, Py_ssize_t size) except NULL


cdef object to_array(const double* values, Py_ssize_t size)
cdef int from_array(const double[::1] values, double* out, Py_ssize_t size) except -1
