"""What every loop shares: the history, the stopping rules, callbacks and Ctrl-C."""
cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_RawFree, PyMem_RawRealloc
from cpython.time cimport monotonic
from libc.math cimport fabs, floor, isfinite, log10, pow
from libc.string cimport memcpy

from gdfast._linalg.vectors cimport all_finite, dot, norm
from gdfast._runtime.memory cimport to_array
from gdfast._runtime.signals cimport is_due
from gdfast._solvers.objective cimport Objective, Point, is_finite

from numpy import empty

cdef enum:
    LOSS, GRAD_NORM, RATE, LOG_WIDTH


class NonFiniteStart(ValueError):
    """The first pass met a NaN or an infinity. The caller knows where to look for it."""


@cython.no_gc
cdef class Criterion:
    """A test of convergence. `measured` and `allowed` are from its last look, for messages.

    If it `doubts_step`, the result is the last iterate itself, without a last Newton step.
    """

    cdef void restart(self) noexcept nogil:
        """Forget the last run: the objective has other rows now."""
        pass

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        """CONVERGED, STALLED, DIVERGED, SEPARATED or RUNNING.

        `step` is the coming Newton step, or NULL. A costly test may pass over an iteration,
        but not the `last` one.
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
    """Watches one run, and holds its result in the user's units.

    Without a criterion, only `max_iter`, `min_decrease` (negative: off) or the callback ends it.
    The callback gets (iteration, x, loss, grad_norm, rate), and `progress` gets (iteration, loss).
    """

    def __init__(self, Objective objective not None, Criterion criterion, Py_ssize_t max_iter,
                 double min_decrease, bint record_path, callback, progress):
        self.objective, self.criterion, self.max_iter = objective, criterion, max_iter
        self.min_decrease, self.record_path = min_decrease, record_path
        self.callback, self.progress = callback, progress
        self.log.width, self.path.width = LOG_WIDTH, objective.size
        self.user = objective.arena.vector(objective.size)
        self.user_gradient = objective.arena.vector(objective.size)
        self.n_iter = -1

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
        self.attend()
        if self.n_iter and self.callback is not None:
            with gil:
                if self.report(point):
                    self.outcome = STOPPED
                    return 0
        if self.n_iter and fabs(self.value - previous) <= self.min_decrease:
            self.outcome = SMALL_DECREASE
        elif self.n_iter >= self.max_iter:
            self.outcome = MAX_ITER
        return self.reconsider(point, step)

    cdef int reconsider(self, const Point* point, const double* step) except -1 nogil:
        """Ask the criterion about the latest iterate."""
        cdef int outcome
        if self.criterion is not None:
            outcome = self.criterion.judge(point, step, self.n_iter, self.outcome != RUNNING)
            if outcome == CONVERGED or outcome == DIVERGED or outcome == SEPARATED or (
                    self.outcome == RUNNING):
                self.outcome = outcome
        return 0

    cdef int record(self, const Point* point, double rate) except -1 nogil:
        cdef double* row = add_row(&self.log)
        self.n_iter += 1
        self.value = self.objective.value_to_user(point.value)
        self.objective.gradient_to_user(self.objective.steepest(point, self.user_gradient),
                                        self.user_gradient)
        row[LOSS], row[RATE] = self.value, rate
        row[GRAD_NORM] = norm(self.user_gradient, self.objective.size)
        if self.record_path:
            self.objective.to_user(point.x, NULL, add_row(&self.path))
        return 0

    cdef int attend(self) except -1 nogil:
        """Now and then, let Ctrl-C through and move the progress bar."""
        cdef double now
        if self.looks_to_skip:
            self.looks_to_skip -= 1
            return 0
        now = monotonic()
        if now - self.last_look < 1e-5 and self.callback is None:  # the clock itself would show
            self.looks_to_skip = 15
        self.last_look = now
        if is_due(&self.deadline):
            with gil:
                PyErr_CheckSignals()
                if self.progress is not None:
                    self.progress(self.n_iter, self.value)
        return 0

    cdef int report(self, const Point* point) except -1:
        cdef const double* row = last_row(&self.log)
        self.objective.to_user(point.x, NULL, self.user)
        return bool(self.callback(self.n_iter, self.x, row[LOSS], row[GRAD_NORM], row[RATE]))

    cdef int stall(self, const Point* point, const double* step, double rate) except -1 nogil:
        """No step can be taken from this point."""
        if self.criterion is None:  # a fixed number of iterations was asked for
            return self.observe(point, step, rate)
        self.outcome = STALLED
        return self.reconsider(point, step)

    cdef void settle(self, const Point* point, const double* correction) noexcept nogil:
        """Keep the last iterate as the result, with a last Newton step unless that is NULL."""
        cdef Py_ssize_t size = self.objective.size
        cdef double value = point.value
        if self.criterion is not None and self.criterion.doubts_step:
            correction = NULL
        if correction != NULL:
            value += (dot(point.gradient, correction, size)
                      + self.objective.l1_change(point.x, correction)) / 2
        self.value = last_row(&self.log)[LOSS] = self.objective.value_to_user(value)
        self.objective.to_user(point.x, correction, self.user)
        if self.record_path:
            memcpy(last_row(&self.path), self.user, size * sizeof(double))

    def confirm_value(self, Objective exact not None):
        """Take the final value from an objective that this run's one only stood in for."""
        value = exact.value_to_user(exact.at(exact.coordinates_of(self.x)).value)
        if isfinite(value):
            self.value = last_row(&self.log)[LOSS] = value

    def is_representable(self):
        """Whether the result is still finite in the user's units."""
        return (isfinite(self.value) and isfinite(self.log.values[LOSS])
                and all_finite(self.user, self.objective.size))

    @property
    def measures(self):
        """What the criterion last measured, and what it allowed."""
        if self.criterion is None:
            return 0.0, 0.0
        return self.criterion.measured, self.criterion.allowed

    @property
    def x(self):
        return to_array(self.user, self.objective.size)

    @property
    def gradient(self):
        return to_array(self.user_gradient, self.objective.size)

    def history(self):
        """The losses, gradient norms, rates and path. The rates lie between the points."""
        cdef Py_ssize_t i, n = self.log.length
        columns = empty(3 * n - 1)
        cdef double[::1] out = columns
        for i in range(n):
            out[i] = self.log.values[LOG_WIDTH * i + LOSS]
            out[n + i] = self.log.values[LOG_WIDTH * i + GRAD_NORM]
            if i:
                out[2 * n + i - 1] = self.log.values[LOG_WIDTH * i + RATE]
        path = None
        if self.record_path:
            path = to_array(self.path.values, n * self.path.width).reshape(n, self.path.width)
        return columns[:n], columns[n:2 * n], columns[2 * n:], path


def short(double number):
    """Two digits, as in 7.0e-4. Python's own format would take a tenth of a small fit's time."""
    cdef int exponent, digits
    if not 1e-300 < fabs(number) < 1e300:
        return f"{number:.1e}" if number else "0"
    exponent = <int>floor(log10(fabs(number) / 0.995))  # From 9.95, it rounds up to the next power.
    digits = <int>max(fabs(number) / pow(10, exponent - 1) + 0.5, 10)
    return f"{'-' * (number < 0)}{digits // 10}.{digits % 10}e{'+' * (exponent >= 0)}{exponent}"
