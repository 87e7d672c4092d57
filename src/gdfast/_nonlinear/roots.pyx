"""Where is a root of a square system of equations? Damped Newton's method searches for one.

If no part of the Newton step helps, it tries other differences, Levenberg-Marquardt steps and some
points nearby, and for one equation any sign change that it has seen. Once the residuals are within
rounding, it refines any tiny unknowns, and root_test.pxi decides whether the point is a root.
"""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, isnan, log, sqrt
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy, memset

from gdfast._kernels.dispatch cimport kernels
from gdfast._linalg.damped cimport DampedLeastSquares
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, dot, norm
from gdfast._linalg.whitener cimport Cholesky
from gdfast._nonlinear.callbacks cimport Callback
from gdfast._nonlinear.function cimport central_step
from gdfast._nonlinear.lines cimport Sample, Shape, aim_through, move_along
from gdfast._nonlinear.scales cimport ScaleRule, Scales
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._runtime.signals cimport check_signals
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, new_point
from gdfast._solvers.systems cimport LU

cdef double ROUNDING_ULPS = 4  # a residual is rounding if moving x by this many ulps explains it
cdef double OWN_ULPS = 100  # of an equation's own terms: a residual above this can be refined
cdef double NOISE_MARGIN = 4  # standard deviations
cdef double PROGRESS = 1 - 1e-6  # a step must reduce a norm to less than this share of it
cdef double REFINED = 0.99  # the same share for a step that refines
cdef double TOWARDS_ZERO = 0.05  # a step goes 1 / m of the way to a root of multiplicity m
cdef double NOISY_STEP = 1e-6  # of the scales: single precision ends in shorter steps
cdef double LEAST_LENGTH = 1e-4  # a Newton step that must be cut further points the wrong way

cdef enum:
    REFINING_HALVINGS = 10  # enough for a logarithm, whose step overshoots up to 700 times

cpdef enum Failure:  # why a search ended without a root, for its message
    NONE, LOCAL_MINIMUM, POLE_OR_JUMP, UNDERFLOWED, ASYMPTOTE, UNDEFINED, DIVERGED, NO_SLOPE
    LEFT_DOMAIN


@cython.final
cdef class RootCriterion(Criterion):
    """The root finders run their own tests, and pass the outcome to the monitor through this."""
    cdef int outcome
    cdef readonly Failure failure

    def __init__(self, double tol):
        self.allowed = tol

    cdef void end(self, int failure) noexcept:
        self.failure, self.outcome = <Failure>failure, Outcome.CONVERGED
        if failure != Failure.NONE:
            self.outcome = Outcome.STALLED
        if failure == Failure.DIVERGED or failure == Failure.LEFT_DOMAIN:
            self.outcome = Outcome.DIVERGED

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        return self.outcome


include "equations.pxi"
include "bracket.pxi"
include "asymptote.pxi"
include "root_test.pxi"


@cython.final
cdef class DampedNewton:
    """Each method that seeks a step returns its length, or 0. The new point is the `trial`."""
    cdef Equations system
    cdef RootCriterion criterion
    cdef Monitor monitor
    cdef RootTest root_test
    cdef double* step
    cdef double* next_step
    cdef double* own_rounding
    cdef DampedLeastSquares damped  # None until it is needed
    cdef double* columns
    cdef double last_damping
    cdef bint is_plain
    cdef ValueAt across  # for one equation, the last point seen with the other sign

    def __init__(self, Equations system not None, RootCriterion criterion not None,
                 Monitor monitor not None, bint line_search):
        cdef Py_ssize_t n = system.size
        self.is_plain = not line_search
        self.system, self.criterion, self.monitor = system, criterion, monitor
        self.step, self.next_step = system.arena.vector(n), system.arena.vector(n)
        self.root_test, self.own_rounding = RootTest(system), system.arena.block(n)
        self.across.x = NAN

    def run(self):
        cdef Equations system = self.system
        cdef double refined, length = 0, share = central_step()
        while True:
            memset(system.noise, 0, system.size * sizeof(double))  # it held only at the last point
            self.find_step(share)
            refined = 0
            if system.scales.has_diverged():
                self.criterion.end(Failure.DIVERGED)
            elif self.criterion.measured <= self.criterion.allowed and system.is_within(
                    system.rounding):
                refined = self.refine_or_end()
            self.monitor.observe(&system.point, NULL, length)
            if self.monitor.outcome != Outcome.RUNNING:
                break
            length = 0
            if self.is_plain:
                length = self.whole_step()
            elif self.criterion.outcome == Outcome.RUNNING:
                length = refined or self.advance() or self.last_resort()
            if self.monitor.outcome != Outcome.RUNNING:
                break
            if length:
                # Near a multiple root, differences must be shorter than the distance that is left.
                add_scaled(-1, system.trial, system.point.x, system.size)
                share = min(system.scales.size_of(system.point.x) / 10, central_step())
                system.move_to(system.trial, system.trial_residuals)
        self.monitor.finish(&system.point, NULL)

    cdef int find_step(self, double share) except -1:
        """Linearise, and find the Newton step and the rounding of each residual."""
        cdef Equations system = self.system
        cdef Py_ssize_t i
        cdef double terms
        system.linearise(share)
        self.criterion.measured = INFINITY
        if system.lu.factor(system.J):
            system.lu.solve(system.residuals, self.step)
            self.criterion.measured = system.scales.size_of(self.step)
        if system.point.value == 0:
            self.criterion.measured = 0
        for i in range(system.size):
            terms = system.size_of_terms(i, system.scales.of)
            system.rounding[i] = ROUNDING_ULPS * DBL_EPSILON * terms if isfinite(terms) else 0
        return 0

    cdef double try_step(self, double length) except? -1:
        """The norm of the residuals after this share of the step, or NaN if x would not change."""
        cdef Equations system = self.system
        cdef Py_ssize_t n = system.size
        cdef double value
        move_along(system.point.x, length, self.step, system.trial, n)
        if not all_finite(system.trial, n) or not memcmp(system.trial, system.point.x, 8 * n):
            return NAN
        value = system.evaluate_trial()
        if n == 1 and isfinite(value) and (system.trial_residuals[0] < 0) != (
                system.residuals[0] < 0):
            self.across = ValueAt(system.trial[0], system.trial_residuals[0])
            if value < system.point.value:  # the trial is likely to become the current point
                self.across = ValueAt(system.point.x[0], system.residuals[0])
        return value

    cdef bint reduces_norm(self, double length, const double* units, double ratio) except -1:
        """Whether this share of the step multiplies the norm in these units by less than that."""
        cdef double before = self.system.norm_in(self.system.residuals, units)
        return isfinite(self.try_step(length)) and (
            self.system.norm_in(self.system.trial_residuals, units) < ratio * before)

    cdef double whole_step(self) except -1:
        """Newton's rule as it is written. The run ends where that has no finite next point."""
        cdef Equations system = self.system
        cdef double value = NAN, size = self.criterion.measured
        if not system.point.value:
            return 0
        if size < INFINITY and system.lu.factor(system.J):  # The tests may have changed both.
            system.lu.solve(system.residuals, self.step)
            value = self.try_step(1)
        # A short step that does not help may only be stirring the noise at a root.
        if self.criterion.allowed and size < NOISY_STEP and not value < system.point.value:
            if self.is_all_noise():
                self.criterion.end(self.root_test.run())
                return self.monitor.check_convergence(&system.point, NULL)
            value = self.try_step(1)
        if isfinite(value) or size < DBL_EPSILON:
            return isfinite(value)
        self.criterion.end(Failure.LEFT_DOMAIN if size < INFINITY else Failure.NO_SLOPE)
        self.monitor.outcome = self.criterion.outcome
        return 0

    cdef double advance(self) except -1:
        cdef double share, length = self.damped_step()
        # Differences may have been too short for a coarse function, or too long for a steep one.
        for share in (1e-3, 1e-10, 1e-14, central_step()):
            if length or self.system.jac is not None:
                break
            self.find_step(share)
            length = self.damped_step()
        return length or self.levenberg_marquardt_step() or self.direct_search_step()

    cdef double damped_step(self) except -1:
        """Halve the Newton step until the next one, by the same Jacobian, would be shorter.

        This natural monotonicity test does not depend on the equations' units (Deuflhard, 2004).
        """
        cdef Equations system = self.system
        cdef double length = 1, size = self.criterion.measured
        cdef double before = system.norm_in(self.step, system.scales.of)
        while 0 < size < INFINITY and length * max(size, 1) >= LEAST_LENGTH:
            if isfinite(self.try_step(length)):
                system.lu.solve(system.trial_residuals, self.next_step)
                if system.norm_in(self.next_step, system.scales.of) <= min(
                        1 - length / 4, PROGRESS) * before:
                    return length
            length /= 2 if length * size < 1e4 else 100
        return 0

    cdef double levenberg_marquardt_step(self) except -1:
        """For a Jacobian that is nearly singular. The damping grows until the step helps."""
        cdef Equations system = self.system
        cdef Py_ssize_t j, n = system.size
        cdef double damping = max(self.last_damping / 1000, 1e-12)
        cdef double size = system.norm_in(system.residuals, system.rounding)
        self.factor_in_units_of_rounding()
        while damping < 1e5:
            self.damped.solve(self.next_step, damping)
            if not self.damped.gain(self.next_step, size) > 1 - PROGRESS:
                break  # More damping would promise still less.
            for j in range(n):
                self.step[j] = self.damped.u[j] / self.damped.units[j]
            if self.reduces_norm(1, system.rounding, PROGRESS):
                self.last_damping = damping
                return 1 / (1 + damping)
            damping *= 10
        return 0

    cdef int factor_in_units_of_rounding(self) except -1:
        """Each column is scaled to a length of 1. `next_step` gets the right side."""
        cdef Equations system = self.system
        cdef Py_ssize_t i, j, n = system.size
        if self.damped is None:
            self.damped, self.columns = DampedLeastSquares(n, n), system.arena.block(n * n)
        for j in range(n):
            for i in range(n):
                self.columns[j * n + i] = system.J[i * n + j] / (system.rounding[i] or INFINITY)
            self.damped.units[j], self.step[j] = norm(self.columns + j * n, n) or 1, 0
        self.damped.factor(self.columns, self.step,
                           system.in_units(system.residuals, system.rounding, 1), self.next_step)
        return 0

    cdef double direct_search_step(self) except -1:
        """With no slope to follow, as on a maximum of the residual, try some points nearby."""
        cdef double length
        self.system.scales.perturb(NULL, 1, self.step)
        for length in (1e-8, -1e-8, 1e-4, -1e-4, 0.1, -0.1):
            if self.try_step(length) < PROGRESS * self.system.point.value:
                return fabs(length)
        return 0

    cdef double last_resort(self) except -1:
        """No step helps. There may still be a sign change, or the residuals may be all noise."""
        cdef Equations system = self.system
        cdef double length = 0
        if not isnan(self.across.x) and (self.across.value < 0) != (system.residuals[0] < 0):
            return narrow_bracket(system, self.criterion, self.monitor, self.across)
        if self.is_all_noise():
            length = self.refine_or_end()
        else:
            self.criterion.end(Failure.LOCAL_MINIMUM)
        self.monitor.check_convergence(&system.point, NULL)
        return length

    cdef bint is_all_noise(self) except -1:
        """Measure the noise, add it to the rounding, and see whether that covers the residuals."""
        cdef Equations system = self.system
        cdef Py_ssize_t i
        system.scales.estimate_noise(system.fun, system.point.x, system.noise)
        for i in range(system.size):
            system.noise[i] *= NOISE_MARGIN
            system.rounding[i] += system.noise[i]
        return system.is_within(system.rounding)

    cdef double refine_or_end(self) except -1:
        """The residuals are rounding on the variables' scales, but a tiny unknown may be far off.

        So steps go on while they reduce the residuals towards the rounding of their own terms.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t j
        cdef double length = 0
        self.find_own_rounding(False)
        if not system.is_within(self.own_rounding):
            length = self.refining_step()
            if not length and system.jac is None:  # the differences may have been far too long
                for j in range(system.size):
                    if 0 < 100 * fabs(system.point.x[j]) < system.scales.of[j]:
                        system.differentiate(j, central_step() * fabs(system.point.x[j]))
                length = self.refining_step()
        if not length:
            self.criterion.end(self.root_test.run())
        return length

    cdef void find_own_rounding(self, bint with_step) noexcept:
        """The rounding of each equation's terms at the sizes of x, and not at its scales."""
        cdef Equations system = self.system
        cdef Py_ssize_t i
        for i in range(system.size):
            system.work[i] = fabs(system.point.x[i]) + (fabs(self.step[i]) if with_step else 0)
        for i in range(system.size):
            self.own_rounding[i] = (
                OWN_ULPS * DBL_EPSILON * system.size_of_terms(i, system.work) + system.noise[i])

    cdef double refining_step(self) except -1:
        """A damped Newton step, judged with each equation in units of its own rounding."""
        cdef int halvings
        if not self.system.lu.factor(self.system.J):
            return 0
        self.system.lu.solve(self.system.residuals, self.step)
        self.find_own_rounding(True)
        if self.is_solved_by_zeros():
            return not self.is_plain  # Whole steps cannot get there, and are within `tol` of it.
        for halvings in range(REFINING_HALVINGS):
            if self.reduces_norm(0.5 ** halvings, self.own_rounding, REFINED):
                return 0.5 ** halvings
        return 0

    cdef bint is_solved_by_zeros(self) except -1:
        """Try zero for the tiny unknowns that are still shrinking, since no step would reach it.

        The residuals that were not yet within their own rounding must then be exactly zero.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t j, n = system.size
        cdef double x
        cdef bint has_changed = False
        for j in range(n):
            x = system.trial[j] = system.point.x[j]
            if 0 < fabs(x) <= self.criterion.allowed * system.scales.of[j] and (
                    self.step[j] / x < -TOWARDS_ZERO):
                system.trial[j], has_changed = 0, True
        if not has_changed:
            return False
        system.evaluate_trial()
        for j in range(n):
            if not fabs(system.trial_residuals[j]) <= self.own_rounding[j] * (
                    fabs(system.residuals[j]) <= self.own_rounding[j]):
                return False
        return True
