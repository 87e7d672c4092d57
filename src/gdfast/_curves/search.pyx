"""Where is the least sum of squares? Levenberg-Marquardt steps in a trust region search for it.

A `Search` does not wait for residuals: it asks for them, and goes on when `advance` is next called.
So `solve` can run many at once, on one call of the model. A search confirms a regular minimum
itself, with one more evaluation. Every other ending goes to `examination.py`.
"""
cimport cython
from cpython.buffer cimport (
    PyBUF_C_CONTIGUOUS, PyBUF_STRIDES, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer,
)
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.float cimport DBL_EPSILON, DBL_MIN
from libc.math cimport INFINITY, NAN, cbrt, fabs, isfinite, sqrt
from libc.stdint cimport int8_t, int64_t
from libc.string cimport memcmp, memcpy, memset

from gdfast._linalg.damped cimport DampedLeastSquares
from gdfast._linalg.vectors cimport add_scaled, all_finite, dot, norm
from gdfast._nonlinear.callbacks cimport Callback
from gdfast._runtime.memory cimport Arena, from_array, to_array
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, new_point

import numpy as np

from gdfast._solvers.monitor import OutOfCalls

cpdef enum Failure:  # why a search did not converge, for its message
    NONE, MISSING_DATA, UNDEFINED_START, NO_DESCENT, PLATEAU, WRONG_JACOBIAN, RANDOM, VALLEY
    GROWTH, OUT_OF_CALLS

cpdef enum Role:  # of an unknown at the end
    FREE, AT_BOUND, FIXED, UNDETERMINED, IDLE

cpdef enum Count:  # the whole numbers that describe the end of a search
    OUTCOME, FAILURE, CULPRIT, N_ITER, N_EVAL, DEGREES_OF_FREEDOM

cdef enum Phase:  # what a search is waiting for
    START, JACOBIAN, TRIAL, PROBE, EXAMINATION, NOTHING

# A step is taken, is good or is poor by the share of its predicted gain that it achieves.
cdef double ACCEPTABLE = 1e-4, POOR = 0.25, GOOD = 0.75
cdef double LONGEST_CORRECTION = 0.5  # of the step that it corrects
cdef double NOISE_MARGIN = 4
# The last steps are expected to shrink by a ratio between these two.
cdef double FASTEST_RATE = 0.02, SLOWEST_RATE = 0.9
cdef double LINEAR = 2e-5  # an error of the Jacobian that leaves four digits in standard errors
cdef double PROBE_LENGTH = 1e-6  # of the residuals, which must be far above their rounding
# Shares of the residuals: the size of a nudge, and the least step that gets one. Later nudges would
# only delay the end.
cdef double NUDGE = 1e-4, NUDGED_FROM = 0.03
cdef double UNIT_DECAY = 0.9  # per iteration, so that the huge slopes of a bad start are forgotten
cdef double LEAST_EFFECT = 0.3  # of the residuals, for a change of an unknown by its own size
cdef double LEAST_RADIUS = 1e-3  # of the residuals, for a start at zero
# A damped step may take an unknown the first share of the way to zero, until it is within the
# second share of its largest size.
cdef double TOWARDS_ZERO = 0.75, NEAR_ZERO = 0.01
cdef double RUNAWAY = 1000  # times its start: an unknown this large is named if iterations run out
cdef double FIRMLY_HELD = 1e-4  # the least cosine between the residuals and a held column
cdef double SLOW_GAIN = 0.01, SLOW_STEP = 1e-8  # of the sum of squares; of each unknown's size

cdef enum:
    PATIENCE = 20  # slow steps, besides one per unknown, cost about as much as an examination
    BLOCK_PATIENCE = 10  # times as many where the steps share their calls with other curves
    SIGN_ROUNDS = 8  # an unknown that still crosses zero after these is one that must
    LONG_FACTORISATION = 1000000  # multiplications that are worth releasing the GIL for


cdef inline double irregular(Py_ssize_t j) noexcept:
    """Numbers of either sign and of sizes from 0.5 to 1, which share no symmetry with a problem."""
    cdef double fraction = 0.3 + (j + 1) * 0.6180339887498949
    fraction -= <Py_ssize_t>fraction
    return fraction if fraction >= 0.5 else fraction - 1


include "residuals.pxi"
include "jacobian.pxi"
include "state.pxi"


@cython.final
cdef class Search(SearchState):
    """A round of `plan`, `propose` and `judge` is an iteration, and `probe` confirms the last."""

    cdef int advance(self) except -1:
        """Go on with the residuals that were asked for, until more are needed."""
        cdef double value
        if self.phase == JACOBIAN:
            return self.plan() if self.jacobian.finish(
                self.point.x, self.r, self.point.value) else 0
        value = norm(self.trial_r, self.m)
        if self.phase == TRIAL:
            return self.judge(value)
        if self.phase == PROBE:
            return self.judge_probe()
        self.move_to_trial(value)
        if isfinite(value):
            return self.linearise()
        self.failure = Failure.UNDEFINED_START
        if not isfinite(self.jacobian.data_size) or not np.isfinite(self.data).all():
            self.failure = Failure.MISSING_DATA
        self.monitor.outcome, self.phase = Outcome.STALLED, NOTHING
        return 0

    cdef int plan(self) except -1:
        """With a new Jacobian, find the Gauss-Newton step, and see whether it is the last."""
        cdef double rate = SLOWEST_RATE, value = self.point.value
        self.factor()
        self.model.solve(self.z, 0)
        if self.model.rank < self.model.n_free and self.jacobian.improve(self.point.x):
            return self.linearise()
        if self.is_new_point:
            self.is_new_point = False
            self.monitor.observe(&self.point, NULL, self.rate)
            if self.monitor.outcome != Outcome.RUNNING:
                return self.end(self.monitor.outcome)
        self.offset = min(sqrt(fabs(self.model.gain(self.z, value))), 1)
        self.full_length = norm(self.model.u, self.size)
        if self.offset < SLOWEST_RATE * self.last_offset:
            rate = max(self.offset / self.last_offset, FASTEST_RATE)
        # What is left after this step is the rest of a geometric series.
        self.is_last = self.tol > 0 and (self.offset * rate / (1 - rate) <= sqrt(self.tol) or (
            self.offset * value <= NOISE_MARGIN * self.jacobian.noise()))
        self.review_nudges()
        if self.tol and (self.n_slow >= self.patience
                         or not self.jacobian.is_settled and self.notes is None):
            self.phase = EXAMINATION
            return 0
        return self.propose()

    cdef int factor(self) except -1:
        """Each unknown is measured in units of its effect on the residuals (More, 1978).

        One with almost no effect would then be free to leap onto a plateau, so units have a floor.
        """
        cdef Py_ssize_t j, n = self.size
        cdef double* units = self.model.units
        cdef double value = self.point.value
        for j in range(n):
            units[j] = self.units[j] = max(UNIT_DECAY * self.units[j], self.jacobian.norms[j],
                                           LEAST_EFFECT * value / self.jacobian.sizes[j], DBL_MIN)
            self.work[j] = units[j] * self.point.x[j]
        self.radius = self.radius or max(norm(self.work, n), LEAST_RADIUS * value)
        if self.m * n * n < LONG_FACTORISATION:
            self.model.factor(self.jacobian.columns, self.jacobian.negligible, self.r, self.z)
        else:
            with nogil:
                self.model.factor(self.jacobian.columns, self.jacobian.negligible, self.r, self.z)
        if self.is_bounded:
            self.model.limit(self.point.x, self.low, self.high)
        for j in range(n):
            self.point.gradient[j] = dot(self.model.R + j * n, self.z, j + 1) / (
                value or 1) * units[j]
        return 0

    cdef int propose(self) except -1:
        """Ask for the residuals after the best step within the radius."""
        memcpy(self.target, self.z, self.size * sizeof(double))
        self.is_nudging = self.is_leaving or not self.is_last and self.offset > (
            NUDGED_FROM if self.was_nudged else self.least_nudged_step())
        if self.is_nudging:
            self.nudge()
        if self.is_nudging or self.model.damping:
            self.model.solve(self.target, 0)
        if not self.is_last:
            self.model.shorten(self.target, self.radius)
            self.keep_signs()
        self.length, self.is_corrected = norm(self.model.u, self.size), False
        self.predicted = self.model.gain(self.z, self.point.value)
        self.place_trial()
        if not (self.is_last or self.is_leaving) and not (
                memcmp(self.trial, self.point.x, self.size * sizeof(double))
                and self.predicted > 0):
            return self.give_up()
        return self.ask_for_trial(TRIAL)

    cdef void keep_signs(self) noexcept:
        """Damp an unknown more if a damped step would take it across zero, or nearly so.

        Such a step is taken where the linear model is poor, and many models have poles on the other
        side, as x / (K + x) has. A lower point beyond one would trap the search.
        """
        cdef Py_ssize_t _, j
        cdef double x, share
        for _ in range(SIGN_ROUNDS):
            if not self.model.damping > 0:
                return
            for j in range(self.size):
                x = self.point.x[j]
                share = -self.model.u[j] / self.model.units[j] / x
                if fabs(x) > NEAR_ZERO * self.jacobian.sizes[j] and share > TOWARDS_ZERO:
                    self.model.scale_unit(j, sqrt(max(share, 2)))
            if self.model.damping > 0:
                return
            self.model.solve(self.target, 0)
            self.model.shorten(self.target, self.radius)

    cdef inline double least_nudged_step(self) noexcept:
        """The offset that is ten times the length of a nudge, and so stays a descent."""
        return 10 * NUDGE * sqrt(self.size)

    cdef void review_nudges(self) noexcept:
        """A nudge did not reach an unknown that was held then. A run leaves its point only once."""
        cdef Py_ssize_t j
        for j in range(self.size if self.is_bounded else 0):
            self.was_nudged &= self.model.side[j] != 0 or not self.nudged_sides[j]
        self.is_leaving = self.tol > 0 and self.notes is None and not (
            self.was_nudged or self.has_left or self.is_zero()
            or self.offset > self.least_nudged_step())
        self.has_left |= self.is_leaving
        self.is_last &= not self.is_leaving

    cdef void nudge(self) noexcept:
        """Aim slightly beside the Gauss-Newton point, so that no run ends on a saddle.

        Gauss-Newton steps are repelled by a saddle, and reach it only along a line of symmetry.
        This leaves any such line by far more than the tolerance. It vanishes with the residuals.
        """
        cdef Py_ssize_t j
        cdef double size = NUDGE * self.point.value * sqrt(max(1 - self.offset ** 2, 0))
        for j in range(self.size):
            self.target[j] += size * irregular(j)

    cdef void place_trial(self) noexcept:
        """An unknown that the step holds at a bound lands exactly on it."""
        cdef Py_ssize_t j
        cdef double x
        for j in range(self.size):
            x = self.point.x[j] + self.model.u[j] / self.model.units[j]
            if self.model.side[j]:
                x = self.low[j] if self.model.side[j] < 0 else self.high[j]
            self.trial[j] = min(max(x, self.low[j]), self.high[j])

    cdef int ask_for_trial(self, Phase phase) except -1:
        self.phase = phase
        if all_finite(self.trial, self.size):
            return self.jacobian.ask(self.trial, self.trial_r)
        self.trial_r[0] = NAN
        return 0

    cdef int judge(self, double value) except -1:
        """Take the trial step or not, and change the radius to suit."""
        cdef double share = value / self.point.value if value else 0
        cdef double gain = (1 - share) * (1 + share), ratio = gain / fabs(self.predicted)
        cdef double noise = NOISE_MARGIN * self.jacobian.noise()
        cdef bint is_no_higher = value <= self.point.value + min(
            NOISE_MARGIN * DBL_EPSILON * self.jacobian.terms, self.point.value)
        cdef bint is_unresolved = self.predicted * self.point.value <= noise
        if self.is_leaving:  # At a regular point, a nudge raises the sum by about its square.
            return self.accept(value, gain) if gain > -10 * self.size * NUDGE ** 2 else (
                self.give_up())
        # Residuals that still fall quickly may belong to rows with less rounding than the others.
        if self.is_last and is_no_higher and not 0 < share < 0.5 and self.is_linear(
                self.offset * self.point.value, noise):
            self.move_to_trial(value)
            return self.probe()
        if not (self.is_last or is_unresolved) and ratio < GOOD and self.correct(gain):
            return self.ask_for_trial(TRIAL)
        if not ratio >= POOR:
            self.jacobian.doubt_constants()
        if ratio >= GOOD:
            self.radius = max(self.radius, 2 * self.length)
        elif not (ratio >= POOR or is_unresolved and is_no_higher):
            self.radius = min(self.radius, self.length) / (2 if ratio > -1 else 4)
        if ratio > ACCEPTABLE or (
                is_unresolved and is_no_higher and not (self.is_last or self.model.damping)):
            return self.accept(value, gain)
        if is_unresolved or self.is_last:
            return self.give_up()
        self.model.damping = -1  # The step may have been corrected, so it must be solved again.
        return self.propose()

    cdef int accept(self, double value, double gain) except -1:
        cdef Py_ssize_t j
        cdef bint is_short = True
        for j in range(self.size):
            is_short &= fabs(self.trial[j] - self.point.x[j]) <= SLOW_STEP * self.jacobian.sizes[j]
        self.n_slow = self.n_slow + 1 if gain < SLOW_GAIN or is_short else 0
        self.rate, self.last_gain = min(self.length / self.full_length, 1), gain
        self.last_offset = 0 if self.model.damping else self.offset
        if self.is_nudging:
            self.was_nudged = True
            memcpy(self.nudged_sides, self.model.side, self.size * sizeof(int))
        self.move_to_trial(value)
        return self.linearise()

    cdef void find_misfit(self) noexcept:
        cdef Py_ssize_t i, j, m = self.m
        for i in range(m):
            self.misfit[i] = self.trial_r[i] - self.r[i]
        for j in range(self.size):
            add_scaled(self.point.x[j] - self.trial[j], self.jacobian.columns + j * m,
                       self.misfit, m)

    cdef bint is_linear(self, double change, double noise) noexcept:
        """Whether the Jacobian foretold a change of this size. A loose `tol` asks for less."""
        self.find_misfit()
        return norm(self.misfit, self.m) <= noise + change * min(
            LINEAR * max(sqrt(self.tol) / PROBE_LENGTH, 1), 0.01)

    cdef bint correct(self, double gain) noexcept:
        """Bend a step that missed a curved valley, if that promises to make it good.

        The step is solved again with the misfit added to the residuals. This second-order
        correction needs no new Jacobian.
        """
        cdef Py_ssize_t n = self.size
        cdef double damping = self.model.damping
        if self.is_corrected or not isfinite(gain):
            return False
        self.is_corrected = True
        self.find_misfit()
        self.model.project(self.misfit, self.work)
        add_scaled(1, self.work, self.target, n)
        memcpy(self.work, self.model.u, n * sizeof(double))
        gain -= self.model.gain(self.target, self.point.value)
        self.model.solve(self.target, damping)
        gain += self.model.gain(self.target, self.point.value)
        add_scaled(-1, self.model.u, self.work, n)
        if not (gain >= GOOD * self.predicted
                and norm(self.work, n) <= LONGEST_CORRECTION * self.length):
            return False
        self.place_trial()
        return True

    cdef int give_up(self) except -1:
        """No step helps, or the end is in doubt. Better differences may change that."""
        if self.jacobian.improve(self.point.x):
            self.radius = 0
            return self.linearise()
        if self.tol:
            self.phase = EXAMINATION
            return 0
        while self.monitor.outcome == Outcome.RUNNING:  # A fixed number was asked for.
            self.monitor.observe(&self.point, NULL, 0)
        return self.end(self.monitor.outcome)

    cdef inline bint is_zero(self) noexcept:
        return self.point.value <= 100 * DBL_EPSILON * self.jacobian.terms

    cdef int probe(self) except -1:
        """Test the Jacobian along a step that changes every combination of its columns alike.

        A wrong `jac`, noise, columns that differ only by their errors, and an unknown that has run
        out onto a plateau all fail this test.
        """
        cdef Py_ssize_t j, n = self.size
        cdef double rounding = DBL_EPSILON * self.jacobian.terms
        cdef bint is_zero = self.is_zero()
        cdef bint is_regular = self.notes is None and self.model.rank == self.model.n_free and (
            self.was_nudged or is_zero)
        self.is_new_point = False  # The last step only corrects the history's last row.
        self.length = max(PROBE_LENGTH * self.point.value, rounding / PROBE_LENGTH)
        for j in range(n):
            self.target[j], self.model.u[j] = self.length * irregular(j), 0
        self.model.solve_with_growth(self.target)
        for j in range(n):
            if self.model.side[j] and self.low[j] < self.high[j]:
                self.model.u[j] = -self.model.side[j] * self.length * (
                    self.model.units[j] / self.jacobian.norms[j])
                is_regular &= self.jacobian.norms[j] > 0 and (is_zero or (
                    -self.model.side[j] * self.point.gradient[j]
                    > FIRMLY_HELD * self.jacobian.norms[j]))
            self.trial[j] = min(max(self.point.x[j] + self.model.u[j] / self.model.units[j],
                                    self.low[j]), self.high[j])
        if is_regular:
            return self.ask_for_trial(PROBE)
        self.phase = EXAMINATION
        return 0

    cdef int judge_probe(self) except -1:
        return self.end(Outcome.CONVERGED) if self.is_linear(self.length, 0) else self.give_up()

    def search_from(self, const double[::1] start, control, Py_ssize_t held, bint above_noise):
        """The x and the residuals at which another search ends, with no examination.

        Unknown number `held` keeps its start, unless that is -1. Differences that stay
        `above_noise` take the steps that were measured for this search.
        """
        cdef Search other = Search(self.residuals, *self.bounds, control)
        other.begin(self.jacobian.curve, &start[0], self.jacobian.n_eval)
        other.notes = self.notes
        if held >= 0:
            other.low[held] = other.high[held] = other.trial[held]
        if above_noise and self.jacobian.noise_share > 100 * DBL_EPSILON:
            other.jacobian.is_central, other.jacobian.noise_share = True, self.jacobian.noise_share
            memcpy(other.jacobian.steps, self.jacobian.steps, self.size * sizeof(double))
            memcpy(other.jacobian.measured_lengths, self.jacobian.measured_lengths,
                   self.size * sizeof(double))
        try:
            while other.phase != EXAMINATION and other.phase != NOTHING:
                self.residuals.flush()
                other.advance()
        finally:
            self.jacobian.n_eval = other.jacobian.n_eval
            other.release()
        return other.x, other.values


include "solutions.pxi"
