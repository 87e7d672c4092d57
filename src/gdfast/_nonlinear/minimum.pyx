"""Has the minimisation of a user's function converged?

A point must pass these tests in turn. Each has a file of its own, which this module includes.

1. quadratic_model.pxi: the Newton step is within `tol` of each variable's scale, or its gain is
   lost in rounding.
2. rescaling.pxi: the step is not short merely because a scale is wrong.
3. quadratic_model.pxi and curvature.pxi: there is no negative curvature.
4. neighbours.pxi: two points nearby are no lower, and show no kink.
5. profile.pxi and profile_test.pxi: the point is not on an endless valley or an asymptote.

regular_test.pxi settles the last three at once, and with half the calls, where the Hessian is
clearly positive definite. In a box they apply to the variables that no bound holds (face.pxi), and
to the directions that lead inward from a bound where the slope is about zero (cone.pxi).

A variable's scale is the size against which its steps are measured; see scales.pyx. Until a point
passes, directions.pxi chooses the steps of Newton and quasi-Newton methods.
"""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, isnan, log, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcmp

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, copy_vector, dot, norm
from gdfast._linalg.whitener cimport Cholesky
from gdfast._nonlinear.function cimport Function
from gdfast._nonlinear.lines cimport Sample, Shape, aim_through, move_along
from gdfast._nonlinear.scales cimport ScaleRule
from gdfast._runtime.memory cimport Arena, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.boxes cimport clip, inward, is_blocked, room_for
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Criterion, Outcome
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Objective, Point, new_point
from gdfast._solvers.quasi_newton cimport Corrected, Dense, Limited, QuasiNewton
from gdfast._solvers.systems cimport LU, ConjugateGradients

cdef double NEAR_STATIONARY = 1e-3  # a Newton step below this share of the scales counts as near
cdef double VISIBLE = 100  # a change of this many times the noise can be measured well
cdef double GAIN_MARGIN = 4  # the true gain may be this many times what the model predicts
cdef double FAR_OUT = 1e6  # x is far out at this many times the size of the start
cdef double UNRESOLVED = 1e-13  # no Hessian resolves a curvature below this share of `scaled_trace`
cdef double LOWEST_VALUE = -1e300  # a run that falls below this has diverged

cdef enum:
    MAX_RESCALINGS = 64  # at one point; scales that keep changing there contradict each other

cpdef enum Reason:  # why a run ended as it did, for its message
    NONE, SHORT_STEP, ROUNDING, PLATEAU, VALLEY, NEGATIVE_CURVATURE, LOWER_NEIGHBOUR, SINGULAR, KINK

include "curvature.pxi"
include "face.pxi"
include "quadratic_model.pxi"
include "cone.pxi"
include "rescaling.pxi"
include "neighbours.pxi"
include "profile.pxi"
include "profile_test.pxi"
include "regular_test.pxi"


cdef class MinimumCriterion(Criterion):
    """The tests above. A `Direction` builds the model and calls `test_model`; `check` only reports.

    `measured` is the size of the Newton step in units of the scales, and `allowed` is `tol`. The
    direction sets `wants_last_step` to have a converged run take that step before it ends.
    """
    cdef Function function
    cdef readonly QuadraticModel model
    cdef Rescaling rescaling
    cdef ProfileTest profile_test
    cdef double* start
    cdef double first_value
    cdef bint has_started, wants_last_step
    cdef int outcome
    cdef Py_ssize_t n_rescalings  # since the value last changed
    cdef double last_value
    cdef readonly Reason reason
    cdef readonly bint is_regular  # the point passed the test of regular_test.pxi

    def __init__(self, Function function not None, bint is_dense, double tol):
        self.function, self.model = function, QuadraticModel(function, is_dense)
        self.allowed, self.measured = tol, INFINITY
        self.rescaling, self.profile_test = Rescaling(self.model), ProfileTest(self.model)
        self.start = function.arena.vector(function.size)

    cdef void update(self, const Point* point) noexcept nogil:
        """Take in a new iterate."""
        if not self.has_started:
            self.has_started, self.first_value = True, point.value
            copy_vector(point.x, self.start, self.function.size)
        if point.value != self.last_value:
            self.last_value, self.n_rescalings = point.value, 0
        self.function.scales.update(point.x)
        self.outcome, self.reason = Outcome.RUNNING, Reason.NONE
        if self.function.scales.has_diverged() or point.value < LOWEST_VALUE:
            self.outcome = Outcome.DIVERGED

    cdef bint test_model(self, bint is_stuck) except -1 nogil:
        """Set the outcome from the model that was just built, and return whether it was rebuilt.

        `is_stuck` says that the model's step makes no progress. The model is rebuilt if a scale
        changes, or if its differences become more accurate.
        """
        cdef bint has_rescaled = False
        while (is_stuck or self.model.step_size <= self.allowed) and (
                self.rescaling.lowers_scales() or raises_scales(self.model)):
            self.n_rescalings += 1
            if self.n_rescalings > MAX_RESCALINGS:
                self.reason, self.outcome = Reason.NONE, Outcome.STALLED
                return False
            self.model.rebuild()
            has_rescaled, is_stuck = True, False
        self.measured = self.model.step_size
        if self.outcome == Outcome.DIVERGED:
            return has_rescaled
        self.reason = self.test_derivatives(is_stuck)
        if self.allowed and self.reason in (Reason.SHORT_STEP, Reason.ROUNDING):
            self.reason = <Reason>self.confirm()
        # Along a flat direction, the error of a gradient by differences can hide a visible gain. So
        # a fall counts as a valley only if the most accurate differences do not lead to its end.
        if self.reason == Reason.VALLEY and not (
                self.function.has_gradient or self.function.is_fourth_order):
            self.function.is_fourth_order = True
            self.model.rebuild()
            self.test_model(False)
            return True
        if self.reason in (Reason.SHORT_STEP, Reason.ROUNDING):
            self.outcome = Outcome.CONVERGED
        elif is_stuck or self.reason not in (Reason.NONE, Reason.NEGATIVE_CURVATURE):
            self.outcome = Outcome.STALLED
        if self.is_too_far_out():
            self.reason, self.outcome = Reason.NONE, Outcome.DIVERGED
        return has_rescaled

    cdef bint test_estimate(self, RegularTest regular) except -1 nogil:
        """Set the outcome from an estimated Hessian. False if the full tests must decide."""
        self.measured = self.model.step_size
        if self.outcome != Outcome.RUNNING or self.test_derivatives(False) != Reason.SHORT_STEP:
            return True
        if self.rescaling.lowers_scales():
            self.function.absolute_noise = 0
            return False
        self.is_regular = regular.passes()
        if self.is_regular:
            self.reason, self.outcome = Reason.SHORT_STEP, Outcome.CONVERGED
        if self.is_too_far_out():
            self.reason, self.outcome = Reason.NONE, Outcome.DIVERGED
        return self.is_regular

    cdef Reason test_derivatives(self, bint is_stuck) noexcept nogil:
        """Run test 1, and test 3 as far as the model shows. NONE means that neither decides."""
        cdef double tol = self.allowed, value = self.model.point.value
        # A gradient by differences has noise of its own, which adds to the predicted decrease. Any
        # decrease is then put down to that, if even the true gain could not be measured well.
        cdef double noise = self.model.noise() * (
            1 if self.function.has_gradient else VISIBLE / GAIN_MARGIN)
        if self.model.is_indefinite and self.model.is_near_stationary():
            return Reason.NEGATIVE_CURVATURE
        # On the right scales, a step of size tol gains about tol ** 2 of the value, so a gain above
        # tol ** 1.5 means that a scale is too large. As the minimum may be zero, the value counts
        # as at least tol times the run's whole decrease.
        if self.measured <= tol and self.model.decrease <= tol * sqrt(tol) * max(
                fabs(value), tol * (self.first_value - value)):
            return Reason.SHORT_STEP
        if is_stuck and (self.measured <= tol or self.model.decrease <= noise):
            return Reason.ROUNDING
        return Reason.NONE

    cdef int confirm(self) except -1 nogil:
        """Run tests 3 to 5. Return the `Reason` for a failure, or else the present one."""
        cdef int reason, shape
        if self.model.finds_negative_curvature():
            return Reason.NEGATIVE_CURVATURE
        reason = check_neighbours(self.model)
        if reason != Reason.NONE:
            return reason
        # Differences that straddle a flat minimum understate the gain, but their values show it.
        if self.measured > self.allowed and (
                self.function.fall_beside > VISIBLE * self.model.noise()):
            return Reason.LOWER_NEIGHBOUR
        shape = self.profile_test.run(self.start, self.first_value - self.model.point.value)
        if shape == Shape.FALLS:
            return Reason.VALLEY
        return Reason.PLATEAU if shape == Shape.ASYMPTOTE else self.reason

    cdef bint is_too_far_out(self) noexcept nogil:
        """Whether x has grown so large that the model's error outweighs the run's whole decrease.

        No test can be trusted there. A run that has not converged may yet come back, so it counts
        only if its value is below both zero and the first value.
        """
        cdef double value = self.model.point.value
        if self.function.scales.largest < FAR_OUT * max(self.function.scales.first_largest, 1):
            return False
        if self.outcome != Outcome.CONVERGED and value >= min(self.first_value, 0):
            return False
        return self.first_value - value < UNRESOLVED * self.model.scaled_trace()

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        return Outcome.RUNNING if self.wants_last_step and not last else self.outcome


@cython.final
cdef class DescentCriterion(MinimumCriterion):
    """For first-order methods. It builds the model rarely, as that may cost many gradients.

    It does so after a short move if the gradient's norm is below `next_norm`, and in any case at
    iteration `next_test`, which about doubles each time.
    """
    cdef double* previous
    cdef double* step
    cdef double next_norm
    cdef Py_ssize_t next_test, last_iteration

    def __init__(self, Function function, bint is_dense, double tol):
        cdef Py_ssize_t n = function.size
        MinimumCriterion.__init__(self, function, is_dense, tol)
        self.previous, self.step = function.arena.vector(n), function.arena.vector(n)
        self.next_norm, self.next_test, self.last_iteration = INFINITY, 256, -1

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef Py_ssize_t n = self.function.size
        cdef double moved, tol = self.allowed
        cdef double gradient_norm = norm(self.function.subgradient(point, self.step), n)
        cdef bint is_stuck = iteration == self.last_iteration  # a stalled loop checks again
        self.update(point)
        add_scaled(-1, point.x, self.previous, n)
        moved = self.function.scales.size_of(self.previous) if iteration else INFINITY
        copy_vector(point.x, self.previous, n)
        self.last_iteration = iteration
        if self.outcome != Outcome.RUNNING or not (last or iteration >= self.next_test or (
                (moved <= 10 * tol or gradient_norm == 0) and gradient_norm < self.next_norm)):
            return self.outcome
        self.model.build(point, NULL, self.step)
        is_stuck = is_stuck or (moved == 0 and self.model.step_size <= NEAR_STATIONARY)
        if is_stuck:
            self.function.measure_noise(point)
        self.test_model(is_stuck)
        # The Newton step is proportional to the gradient, so this predicts when it will pass.
        self.next_norm = gradient_norm * min(2 * tol / self.model.step_size, 0.5)
        self.next_test = max(2 * iteration, 256) if moved > 10 * tol else 2 * iteration + 8
        return self.outcome


include "held_steps.pxi"
include "directions.pxi"
