from gdfast._runtime.memory cimport Arena

ctypedef double (*CompiledFunction)(int n, double* x, double* out, void* data) noexcept nogil


cdef class Callback:
    cdef readonly Py_ssize_t size, n_out, n_calls
    cdef bint is_compiled, gives_value
    cdef Arena arena
    cdef double* unused
    cdef object error  # what a compiled function raised, once it has been caught
    cdef const double* lower  # NULL, or the bounds to which every argument is clipped
    cdef const double* upper
    cdef public Py_ssize_t max_calls  # 0 for no limit; a call beyond it raises `OutOfCalls`
    cdef public bint is_negated
    cdef public object rows  # None, or a Python function's second argument

    cdef int begin_call(self, const double* x, double* argument) except -1 nogil
    cdef void end_call(self, double* value, double* out) noexcept nogil
    cdef int call(self, const double* x, double* value, double* out) except -1 nogil
    cdef int values_at(self, const double* x, double* values) except -1 nogil
    cdef int values_beside(self, double* x, Py_ssize_t j, double h, double* ahead,
                           double* behind) except -1 nogil
