from gdfast._kernels.table cimport Pass
from gdfast._runtime.memory cimport Arena


cdef class Reducer:
    cdef Py_ssize_t asked_threads, threads
    cdef Arena arena
    cdef double* buffer
    cdef Py_ssize_t capacity

    cdef int run(self, const Pass* task, double* result) except -1 nogil
    cdef int run_in_chunks(self, const Pass* task, Py_ssize_t chunks, double* result) except -1
    cdef int reserve(self, Py_ssize_t size) except -1 nogil
