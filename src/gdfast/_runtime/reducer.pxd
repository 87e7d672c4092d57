from gdfast._kernels.table cimport Pass
from gdfast._runtime.memory cimport Arena


# Serial work that the caller would do after a pass, and that does not need the result of the pass.
# If the pass has workers, the caller does this work while they start on the rows.
cdef struct SerialTask:
    int (*run)(void* context) except -1 nogil
    void* context


cdef class Reducer:
    cdef SerialTask serial_task  # for the next pass only, which skips it if it has no workers
    cdef Py_ssize_t asked_threads, threads
    cdef Arena arena
    cdef double* buffer
    cdef Py_ssize_t capacity
    cdef bint backwards

    cdef int run(self, const Pass* task, double* result) except -1 nogil
    cdef int run_in_chunks(self, const Pass* task, Py_ssize_t chunks, SerialTask serial_task,
                           double* result) except -1
    cdef int reserve(self, Py_ssize_t size) except -1 nogil
