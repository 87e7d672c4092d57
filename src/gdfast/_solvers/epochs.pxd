from libc.stdint cimport int64_t, uint64_t

from gdfast._kernels.table cimport Rule
from gdfast._runtime.memory cimport Arena
from gdfast._runtime.reducer cimport SerialTask
from gdfast._solvers.objective cimport Objective, Point


cdef class Passes:
    cdef Arena arena
    cdef Objective source
    cdef int64_t[::1] order
    cdef Py_ssize_t n_visits, batch_size
    cdef bint shuffled
    cdef uint64_t random_state
    cdef double deadline
    cdef double* steps  # NULL, or a row for each step of the last epoch

    cdef int reorder(self) except -1 nogil
    cdef int run(self, Rule* rule, double* x, const Point* anchor) except -1 nogil
    cdef bint run_and_evaluate(self, Rule* rule, double* x, const double* point) except -1 nogil
    cdef void run_beside_evaluation(self, SerialTask task) noexcept nogil
    cdef void keep_step(self, const Rule* rule, const double* x, Py_ssize_t visit) noexcept nogil
