from libc.stdint cimport int64_t, uint64_t

from gdfast._kernels.table cimport Rule, Sweep
from gdfast._objectives.base cimport Point
from gdfast._objectives.data cimport Data
from gdfast._objectives.rows cimport RowObjective
from gdfast._runtime.memory cimport Arena


cdef class Epochs:
    cdef Arena arena
    cdef RowObjective objective
    cdef Data data
    cdef Sweep sweep
    cdef int64_t[::1] order
    cdef bint shuffled
    cdef uint64_t random_state
    cdef double* drift
    cdef double deadline

    cdef int reorder(self) except -1 nogil
    cdef int run(self, Rule* rule, double* x, const Point* anchor) except -1 nogil
