from gdfast._solvers.objective cimport Objective, Point


cpdef enum Outcome:
    RUNNING, CONVERGED, MAX_ITER, SMALL_DECREASE, STALLED, DIVERGED, STOPPED, SEPARATED


cdef class Criterion:
    cdef double measured, allowed
    cdef bint skips_last_step

    cdef void restart(self) noexcept nogil
    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil


cdef struct Log:  # A growing table with a row of `width` values per iterate.
    double* values
    Py_ssize_t width, length, capacity


cdef class Monitor:
    cdef Objective objective
    cdef Criterion criterion
    cdef readonly Py_ssize_t max_iter, n_iter
    cdef public int outcome
    cdef public bint is_out_of_calls
    cdef public double value
    cdef double min_decrease, value_shift, deadline, last_poll
    cdef int polls_to_skip
    cdef object callback, progress
    cdef bint record_path
    cdef Log log, path
    cdef public Py_ssize_t steps_per_iteration  # The path has so many rows for each iteration.
    cdef const double* steps  # NULL, or the rows that lead to the iterate which is recorded next.
    cdef double unrecorded_rate  # It led to the loop's point, if that is not recorded yet; or -1.
    cdef double* user_x
    cdef double* user_gradient

    cdef void restart(self) noexcept nogil
    cdef int observe(self, const Point* point, const double* step, double rate) except -1 nogil
    cdef int record(self, const Point* point, double rate) except -1 nogil
    cdef int record_steps(self) except -1 nogil
    cdef int cut_short(self, Point* point) except -1
    cdef int poll(self) except -1 nogil
    cdef int call_back(self, const Point* point) except -1
    cdef int check_convergence(self, const Point* point, const double* step) except -1 nogil
    cdef int stall(self, const Point* point, const double* step, double rate) except -1 nogil
    cdef void finish(self, const Point* point, const double* correction) noexcept nogil
