from gdfast._kernels.table cimport Rows
from gdfast._runtime.memory cimport Arena
from gdfast._runtime.reducer cimport Reducer


cdef class Data:
    cdef Rows rows
    cdef Arena arena
    cdef Reducer reducer
    cdef readonly object X, y, weight, offset
    cdef object full, summarised  # found on first use
    cdef readonly Py_ssize_t n_rows, n_cols, n_weighted, n_threads
    cdef readonly double total_weight
    cdef public double weight_unit
    cdef readonly bint is_float32, is_sparse

    cdef int describe_parts(self, X) except -1
    cdef int describe_sparse(self, X) except -1
    cdef int weigh(self, const double[::1] weight) except -1
