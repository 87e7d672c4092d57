from gdfast._kernels.table cimport Pass
from gdfast._runtime.memory cimport Arena


# Serial work that the caller would do next anyway, and that does not need the pass's result.
cdef struct Errand:
    int (*run)(void* context) except -1 nogil
    void* context


cdef class Reducer:
    cdef Errand errand  # the next pass runs it meanwhile if it has workers, and else drops it
    cdef Py_ssize_t asked_threads, threads
    cdef Arena arena
    cdef double* buffer
    cdef Py_ssize_t capacity
    cdef bint backwards

    cdef int run(self, const Pass* task, double* result) except -1 nogil
    cdef int run_in_chunks(self, const Pass* task, Py_ssize_t chunks, Errand errand,
                           double* result) except -1
    cdef int reserve(self, Py_ssize_t size) except -1 nogil
