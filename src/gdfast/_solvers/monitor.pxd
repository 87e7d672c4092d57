from gdfast._solvers.objective cimport Objective, Point


cpdef enum Outcome:
    RUNNING, CONVERGED, MAX_ITER, SMALL_DECREASE, STALLED, DIVERGED, STOPPED, SEPARATED


cdef class Criterion:
    cdef double measured, allowed
    cdef bint doubts_step

    cdef void restart(self) noexcept nogil
    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil


cdef struct Log:
    double* values
    Py_ssize_t width, length, capacity


cdef class Monitor:
    cdef Objective objective
    cdef Criterion criterion
    cdef readonly Py_ssize_t max_iter, n_iter
    cdef public int outcome
    cdef readonly double value
    cdef double min_decrease, deadline, last_look
    cdef int looks_to_skip
    cdef object callback, progress
    cdef bint record_path
    cdef Log log, path
    cdef double* user
    cdef double* user_gradient

    cdef void restart(self) noexcept nogil
    cdef int observe(self, const Point* point, const double* step, double rate) except -1 nogil
    cdef int record(self, const Point* point, double rate) except -1 nogil
    cdef int attend(self) except -1 nogil
    cdef int report(self, const Point* point) except -1
    cdef int reconsider(self, const Point* point, const double* step) except -1 nogil
    cdef int stall(self, const Point* point, const double* step, double rate) except -1 nogil
    cdef void settle(self, const Point* point, const double* correction) noexcept nogil
