from libc.stdint cimport int64_t

from gdfast._data.data cimport Data


cdef class Window:
    cdef Data source
    cdef readonly Data data
    cdef const int64_t[::1] order
    cdef Py_ssize_t capacity
    cdef bint is_ordered, is_in_place

    cdef void show(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil
    cdef void gather(self, Py_ssize_t start, Py_ssize_t n) noexcept nogil
