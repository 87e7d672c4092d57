"""What every loop shares: the history, the stopping rules, callbacks and Ctrl-C."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.time cimport monotonic
from libc.math cimport NAN, fabs, floor, isfinite, log10, pow
from libc.string cimport memcpy

from gdfast._linalg.vectors cimport all_finite, dot, norm
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._runtime.signals cimport is_due
from gdfast._solvers.boxes cimport has_plain_box
from gdfast._solvers.objective cimport Objective, Point, is_finite

from gdfast._types import History, State

cdef enum:
    LOSS, GRAD_NORM, RATE, LOG_WIDTH


class NonFiniteStart(ValueError):
    """The objective or its gradient is not finite at the start. The caller finds the cause."""


class OutOfCalls(Exception):
    """The objective may not be evaluated again. A loop then ends at its latest point."""


@cython.no_gc
cdef class Criterion:
    """A test of convergence. Messages show the `measured` and `allowed` values of its last check.

    If it `skips_last_step`, the result is the last iterate itself, without the final Newton step.
    """

    cdef void restart(self) noexcept nogil:
        """Prepare for another run, as when the objective has moved on to the next group."""
        pass

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        """CONVERGED, STALLED, DIVERGED, SEPARATED or RUNNING.

        `step` is the coming Newton step, or NULL. A costly test may skip any iteration but the
        `last` one.
        """
        return RUNNING


cdef double* add_row(Log* log) except NULL nogil:
    cdef void* grown
    if log.length == log.capacity:
        grown = PyMem_RawRealloc(
            log.values, (2 * log.capacity + 4) * log.width * sizeof(double))
        if grown == NULL:
            with gil:
                raise MemoryError("the history does not fit in memory; lower max_iter")
        log.values, log.capacity = <double*>grown, 2 * log.capacity + 4
    log.length += 1
    return last_row(log)


cdef inline double* last_row(const Log* log) noexcept nogil:
    return log.values + (log.length - 1) * log.width


@cython.final
cdef class Monitor:
    """Records one run, decides when it ends, and holds its result in the user's units.

    Without a criterion, or if the `control` has a `tol` of 0, convergence is not tested.
    """

    def __init__(self, Objective objective not None, Criterion criterion, control):
        (tol, self.max_iter, self.min_decrease, self.record_path, self.callback, self.progress,
         _, _, self.value_shift) = control
        self.objective, self.criterion = objective, criterion if tol else None
        self.log.width, self.path.width = LOG_WIDTH, objective.size
        self.user_x = objective.arena.vector(objective.size)
        self.user_gradient = objective.arena.vector(objective.size)
        self.n_iter, self.unrecorded_rate, self.steps_per_iteration = -1, -1, 1

    def __dealloc__(self):
        PyMem_RawFree(self.log.values)
        PyMem_RawFree(self.path.values)

    cdef void restart(self) noexcept nogil:
        self.n_iter, self.outcome, self.log.length, self.path.length = -1, RUNNING, 0, 0
        if self.criterion is not None:
            self.criterion.restart()

    cdef int observe(self, const Point* point, const double* step, double rate) except -1 nogil:
        """Take in the start or the next iterate, and set `outcome` if the run is over."""
        cdef double previous = self.value
        if self.n_iter < 0 and not is_finite(point, self.objective.size):
            with gil:
                raise NonFiniteStart
        self.record(point, rate)
        self.poll()
        if self.n_iter and self.callback is not None:
            with gil:
                if self.call_back(point):
                    self.outcome = STOPPED
                    return 0
        if self.n_iter and fabs(self.value - previous) <= self.min_decrease:
            self.outcome = SMALL_DECREASE
        elif self.n_iter >= self.max_iter:
            self.outcome = MAX_ITER
        return self.check_convergence(point, step)

    cdef int check_convergence(self, const Point* point, const double* step) except -1 nogil:
        """Ask the criterion about the latest iterate."""
        cdef int outcome
        if self.criterion is not None:
            outcome = self.criterion.check(point, step, self.n_iter, self.outcome != RUNNING)
            if outcome == CONVERGED or outcome == DIVERGED or outcome == SEPARATED or (
                    self.outcome == RUNNING):
                self.outcome = outcome
        return 0

    cdef int record(self, const Point* point, double rate) except -1 nogil:
        cdef double* row = add_row(&self.log)
        self.n_iter, self.unrecorded_rate = self.n_iter + 1, -1
        self.value = self.objective.value_to_user(point.value)
        self.objective.gradient_to_user(self.objective.subgradient(point, self.user_gradient),
                                        self.user_gradient)
        row[LOSS], row[RATE] = self.value, rate
        row[GRAD_NORM] = norm(self.user_gradient, self.objective.size)
        if self.record_path:
            self.record_steps()
            self.objective.to_user(point.x, NULL, add_row(&self.path))
        return 0

    cdef int record_steps(self) except -1 nogil:
        """Add an iteration's rows but the last. If it had no such steps, its start is repeated."""
        cdef Py_ssize_t k, width = self.path.width
        cdef double* row
        for k in range(self.steps_per_iteration - 1 if self.n_iter else 0):
            row = add_row(&self.path)
            if self.steps == NULL:
                memcpy(row, row - width, width * sizeof(double))
            else:
                memcpy(row, self.steps + k * width, width * sizeof(double))
        self.steps = NULL
        return 0

    cdef int cut_short(self, Point* point) except -1:
        """End the run at the loop's point, after `OutOfCalls`."""
        cdef Py_ssize_t j
        if self.n_iter < 0 and self.unrecorded_rate < 0:  # The first gradient is incomplete.
            for j in range(self.objective.size):
                point.gradient[j] = NAN
        if self.n_iter < 0 or self.unrecorded_rate >= 0:
            self.record(point, self.unrecorded_rate)
        self.outcome, self.is_out_of_calls = MAX_ITER, True
        return 0

    cdef int poll(self) except -1 nogil:
        """Now and then, let Ctrl-C through and move the progress bar."""
        cdef double now
        if self.polls_to_skip:
            self.polls_to_skip -= 1
            return 0
        now = monotonic()
        # When iterations are this short, reading the clock each time would slow them noticeably.
        if now - self.last_poll < 1e-5 and self.callback is None:
            self.polls_to_skip = 15
        self.last_poll = now
        if is_due(&self.deadline):
            with gil:
                PyErr_CheckSignals()
                if self.progress is not None:
                    self.progress(self.n_iter, self.value + self.value_shift)
        return 0

    cdef int call_back(self, const Point* point) except -1:
        cdef const double* row = last_row(&self.log)
        self.objective.to_user(point.x, NULL, self.user_x)
        loss = row[LOSS] + self.value_shift
        return bool(self.callback(State(self.n_iter, self.x, loss, row[GRAD_NORM], row[RATE])))

    cdef int stall(self, const Point* point, const double* step, double rate) except -1 nogil:
        """Take in that no step from this point lowers the objective."""
        if self.criterion is None:  # The user asked for a fixed number of iterations.
            return self.observe(point, step, rate)
        self.outcome = STALLED
        return self.check_convergence(point, step)

    cdef void finish(self, const Point* point, const double* correction) noexcept nogil:
        """Keep the last iterate as the result, with a last Newton step unless that is NULL."""
        cdef Py_ssize_t size = self.objective.size
        cdef double value = point.value
        if self.criterion is not None and self.criterion.skips_last_step:
            correction = NULL
        if correction != NULL:
            value += (dot(point.gradient, correction, size)
                      + self.objective.l1_change(point.x, correction)) / 2
        self.value = last_row(&self.log)[LOSS] = self.objective.value_to_user(value)
        self.objective.to_user(point.x, correction, self.user_x)
        if has_plain_box(self.objective):  # The history has the norm of its projection.
            self.objective.gradient_to_user(point.gradient, self.user_gradient)
        if self.record_path:
            memcpy(last_row(&self.path), self.user_x, size * sizeof(double))

    def replace_value(self, double value):
        """Set the final value to one that was computed more accurately, unless it overflowed."""
        if isfinite(value):
            self.value = last_row(&self.log)[LOSS] = value

    def scale_values(self, double factor):
        """Turn the record of this objective into that of a multiple of it."""
        cdef Py_ssize_t i
        self.value *= factor
        for i in range(self.log.length):
            self.log.values[LOG_WIDTH * i + LOSS] *= factor
            self.log.values[LOG_WIDTH * i + GRAD_NORM] *= factor

    def is_representable(self):
        """Whether the result is still finite in the user's units."""
        return (isfinite(self.value) and isfinite(self.log.values[LOSS])
                and all_finite(self.user_x, self.objective.size))

    @property
    def measures(self):
        """What the criterion last measured, and what it allowed."""
        if self.criterion is None:
            return 0.0, 0.0
        return self.criterion.measured, self.criterion.allowed

    @measures.setter
    def measures(self, measures):
        self.criterion.measured, self.criterion.allowed = measures

    @property
    def x(self):
        return to_array(self.user_x, self.objective.size)

    @x.setter
    def x(self, x):
        from_array(x, self.user_x, self.objective.size)

    @property
    def gradient(self):
        return to_array(self.user_gradient, self.objective.size)

    def history(self):
        cdef Py_ssize_t i, n = self.log.length
        cdef double* columns = self.objective.arena.block(LOG_WIDTH * n)
        cdef const double* row
        for i in range(n):
            row = self.log.values + LOG_WIDTH * i
            columns[i], columns[n + i] = row[LOSS] + self.value_shift, row[GRAD_NORM]
            columns[2 * n + i] = row[RATE]
        path = None
        if self.record_path:
            path = to_array(self.path.values, self.path.length * self.path.width)
            path = path.reshape(self.path.length, self.path.width)
        rates = to_array(columns + 2 * n + 1, n - 1)  # No rate leads to the start.
        return History(to_array(columns, n), to_array(columns + n, n), rates, path)


def short(double number):
    """Two digits, as in 7.0e-4. Python's own format would take a tenth of a small fit's time."""
    cdef int exponent, digits
    if not 1e-300 < fabs(number) < 1e300:
        return f"{number:.1e}" if number else "0"
    exponent = <int>floor(log10(fabs(number) / 0.995))  # From 9.95, it rounds up to the next power.
    digits = <int>max(fabs(number) / pow(10, exponent - 1) + 0.5, 10)
    return f"{'-' * (number < 0)}{digits // 10}.{digits % 10}e{'+' * (exponent >= 0)}{exponent}"
