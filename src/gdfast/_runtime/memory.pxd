cdef class Arena:
    cdef void* slabs
    cdef double* free
    cdef Py_ssize_t left
    cdef list large

    cdef double* block(self, Py_ssize_t size) except NULL
    cdef double* carve(self, Py_ssize_t size) except NULL
    cdef double* vector(self, Py_ssize_t size) except NULL


cdef object to_array(const double* values, Py_ssize_t size)
cdef int from_array(const double[::1] values, double* out, Py_ssize_t size) except -1
