from gdfast._kernels.table cimport Rows
from gdfast._runtime.memory cimport Arena
from gdfast._runtime.reducer cimport Reducer


cdef class Data:
    cdef Rows rows
    cdef Arena arena
    cdef Reducer reducer
    cdef readonly object X, y, weight, offset
    cdef public object clusters
    cdef object full, summarised  # found on first use
    cdef public Py_ssize_t n_rows, n_cols, n_weighted, n_threads, first_row
    cdef public double total_weight, weight_unit, share
    cdef public bint is_sparse, has_offset
    cdef readonly bint is_in_memory

    cdef int describe_parts(self, X) except -1
    cdef int describe_sparse(self, X) except -1
    cdef void count_rows(self) noexcept nogil
