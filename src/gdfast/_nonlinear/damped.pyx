"""Newton's method for equations, damped so that each step brings the root nearer."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, copysign, fabs, isfinite, isnan
from libc.string cimport memcmp, memcpy, memset

from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, norm
from gdfast._linalg.whitener cimport Cholesky
from gdfast._nonlinear.bracket cimport close_in
from gdfast._nonlinear.equations cimport Equations, Obstacle, Verdict
from gdfast._nonlinear.function cimport central_step
from gdfast._nonlinear.growth cimport Growth
from gdfast._nonlinear.tails cimport Tails
from gdfast._solvers.monitor cimport Monitor, Outcome
from gdfast._solvers.systems cimport LU

cdef double ROUNDING_ULPS = 4  # moving each variable by this many units explains the residual
cdef double NOISE_MARGIN = 4  # standard deviations
cdef double PROGRESS = 1 - 1e-6  # a residual that keeps more than this share has not moved
cdef double AT_ONCE = 1e-11  # of the scales: well beyond rounding, whatever the direction
cdef double NEARBY = 1e-4  # of the scales: too close for a tail to grow much
cdef double OWN_ULPS = 100  # of an equation's own terms: a residual above this can be refined
cdef double REFINED = 0.99  # a step that keeps more than this share of such a residual has failed
cdef double SHRINKING = 0.05  # a step takes 1 / m of the way to a root of multiplicity m
cdef double LEAST_DAMPING = 1e-4  # a Newton step that must be cut further points the wrong way

cdef enum:
    REFINING_HALVINGS = 10  # enough for a logarithm, whose step overshoots up to 700 times


@cython.final
cdef class DampedNewton:
    cdef Equations system
    cdef Verdict verdict
    cdef Monitor monitor
    cdef Growth growth
    cdef Tails tails
    cdef LU lu
    cdef Cholesky factor
    cdef double* step
    cdef double* trial
    cdef double* residuals
    cdef double* work
    cdef double* levels
    cdef double* own_levels
    cdef double* noise
    cdef double* normal
    cdef double across, across_value  # for one equation, the last point seen with the other sign

    def __init__(self, Equations system not None, Verdict verdict not None,
                 Monitor monitor not None):
        cdef Py_ssize_t n = system.size
        self.system, self.verdict, self.monitor = system, verdict, monitor
        self.lu, self.across = LU(n), NAN
        self.step, self.trial = system.arena.vector(n), system.arena.vector(n)
        self.residuals, self.work = system.arena.vector(n), system.arena.vector(n)
        self.levels, self.own_levels = system.arena.block(n), system.arena.block(n)
        self.noise, self.growth, self.tails = system.arena.block(n), Growth(system), Tails(system)

    def run(self):
        cdef Equations system = self.system
        cdef double refined, length = 0, share = central_step()
        while True:
            system.linearise(share)
            self.find_step()
            refined = 0
            if system.scales.ran_away():
                self.verdict.outcome = Outcome.DIVERGED
            elif self.verdict.measured <= self.verdict.allowed and self.is_within(self.levels):
                refined = self.refine_or_confirm()
            self.monitor.observe(&system.point, NULL, length)
            if self.monitor.outcome != Outcome.RUNNING:
                break
            length = 0
            if self.verdict.outcome == Outcome.RUNNING:
                length = refined or self.advance() or self.give_up()
            if self.monitor.outcome != Outcome.RUNNING:
                break
            if length:
                # Near a multiple root, differences must be shorter than the way that is left.
                add_scaled(-1, self.trial, system.point.x, system.size)
                share = min(system.scales.size_of(system.point.x) / 10, central_step())
                system.move_to(self.trial, self.residuals)
        self.monitor.settle(&system.point, NULL)

    cdef int find_step(self) except -1:
        """Find the Newton step, and the level of rounding in each residual."""
        cdef Equations system = self.system
        cdef Py_ssize_t i, j, n = system.size
        self.verdict.measured = INFINITY
        if self.lu.factor(system.J):
            self.lu.solve(system.residuals, self.step)
            self.verdict.measured = system.scales.size_of(self.step)
        if system.point.value == 0:
            self.verdict.measured = 0
        for i in range(n):
            self.levels[i] = 0
            for j in range(n):
                self.levels[i] += fabs(system.J[i * n + j]) * system.scales.of[j]
            self.levels[i] = ROUNDING_ULPS * DBL_EPSILON * self.levels[i]
            if not isfinite(self.levels[i]):
                self.levels[i] = 0
        return 0

    cdef bint is_within(self, const double* levels) noexcept:
        cdef Py_ssize_t i
        for i in range(self.system.size):
            if not fabs(self.system.residuals[i]) <= levels[i]:
                return False
        return True

    cdef double refine_or_confirm(self) except -1:
        """The residuals are rounding on the variables' scales, but a tiny unknown may be far off.

        It returns the length of a step to `trial` that mends that, or 0 after giving its verdict.
        """
        cdef Equations system = self.system
        cdef double length = 0
        self.set_own_levels(NULL)
        if not self.is_within(self.own_levels):
            length = self.refine()
            if not length and system.jac is None:
                system.linearise_on_own_sizes()
                length = self.refine()
        if not length:
            self.confirm()
        return length

    cdef void set_own_levels(self, const double* step) noexcept:
        """The rounding of each equation's terms at their present size, or after a `step`."""
        cdef Equations system = self.system
        cdef Py_ssize_t i, j, n = system.size
        cdef double terms
        for i in range(n):
            terms = 0
            for j in range(n):
                terms += fabs(system.J[i * n + j]) * (
                    fabs(system.point.x[j]) + (0 if step == NULL else fabs(step[j])))
            self.own_levels[i] = OWN_ULPS * DBL_EPSILON * terms + self.noise[i]

    cdef double refine(self) except -1:
        """A Newton step, judged with each equation in units of its own rounding."""
        cdef Equations system = self.system
        cdef double before, length = 1
        cdef int _
        if not self.lu.factor(system.J):
            return 0
        self.lu.solve(system.residuals, self.step)
        self.set_own_levels(self.step)
        if self.tries_zero():
            return 1
        before = system.weighted_norm(system.residuals, self.own_levels)
        for _ in range(REFINING_HALVINGS):
            if isfinite(self.attempt(length)) and system.weighted_norm(
                    self.residuals, self.own_levels) < REFINED * before:
                return length
            length /= 2
        return 0

    cdef bint tries_zero(self) except -1:
        """Whether the tiny unknowns that still shrink are zero, which no step would reach."""
        cdef Equations system = self.system
        cdef Py_ssize_t j, n = system.size
        cdef double x
        cdef bint has_changed = False
        for j in range(n):
            x = self.trial[j] = system.point.x[j]
            if 0 < fabs(x) <= self.verdict.allowed * system.scales.of[j] and (
                    self.step[j] / x < -SHRINKING):
                self.trial[j], has_changed = 0, True
        if not has_changed:
            return False
        system.residual_at(self.trial, self.residuals)
        for j in range(n):
            if not fabs(self.residuals[j]) <= self.own_levels[j] * (
                    fabs(system.residuals[j]) <= self.own_levels[j]):
                return False
        return True

    cdef int confirm(self) except -1:
        """Give the verdict on residuals that the Jacobian and the noise call rounding."""
        if self.growth.hides_residuals(self.levels, self.lu):
            self.verdict.outcome = Outcome.DIVERGED
            return 0
        self.verdict.obstacle = <Obstacle>self.check_neighbours()
        if self.verdict.obstacle == Obstacle.NONE and self.tails.finds_tail(self.levels, self.lu):
            self.verdict.obstacle = Obstacle.TAIL
        self.verdict.outcome = Outcome.STALLED
        if self.verdict.obstacle == Obstacle.NONE:
            self.verdict.outcome = Outcome.CONVERGED
        return 0

    cdef int check_neighbours(self) except -1:
        """The `Obstacle`, if any, that points nearby show.

        Each residual grows on both sides of a root, or at the edge of a level stretch it grows at
        once and keeps growing. Near a pole it shrinks, and a tail that has rounded to zero stays
        zero on one side. One that is not noise must grow at once, or a wrong Jacobian has
        overstated its rounding.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t i, n = system.size, n_passed = 0
        cdef double share, residual, size
        cdef double* first = self.work  # each residual's first growth, with the sign of its side
        cdef double* has_passed = self.step
        cdef bint is_overstated = False
        clear_vector(first, n)
        clear_vector(has_passed, n)
        for share in (AT_ONCE, -AT_ONCE, 1e-6, -1e-6, NEARBY, -NEARBY, 1e-2, -1e-2):
            system.scales.nudge(system.point.x, share, self.trial)
            system.fun.values_at(self.trial, self.residuals)
            for i in range(n):
                residual, size = fabs(system.residuals[i]), fabs(self.residuals[i])
                if has_passed[i] or not 2 * residual < size < INFINITY:
                    continue
                if not first[i]:
                    first[i] = copysign(size, share)
                    is_overstated |= fabs(share) > AT_ONCE and residual > 2 * self.noise[i]
                elif (first[i] < 0) != (share < 0) or (
                        fabs(share) <= NEARBY and size > 2 * fabs(first[i])):
                    has_passed[i] = 1
                    n_passed += 1
            if n_passed == n:
                break
        for i in range(n):
            if not first[i] and system.residuals[i]:
                return Obstacle.POLE_OR_JUMP
        if is_overstated:
            return Obstacle.LOCAL_MINIMUM
        return Obstacle.NONE if n_passed == n else Obstacle.LEVEL

    cdef double advance(self) except -1:
        """Leave a better point in `trial`. It returns the share of the step taken, or 0."""
        cdef double share, length = self.damp()
        # Differences may have been too short for a coarse function, or too long for a steep one.
        for share in (1e-3, 1e-10, 1e-14, central_step()):
            if length or self.system.jac is not None:
                break
            self.system.linearise(share)
            self.find_step()
            length = self.damp()
        return length or self.regularise() or self.look_around()

    cdef double attempt(self, double length) except? -1:
        """The norm of the residuals after this share of the step, or NaN if that goes nowhere."""
        cdef Equations system = self.system
        cdef Py_ssize_t n = system.size
        cdef double value
        memcpy(self.trial, system.point.x, n * sizeof(double))
        add_scaled(length, self.step, self.trial, n)
        if not all_finite(self.trial, n) or not memcmp(self.trial, system.point.x, 8 * n):
            return NAN
        value = system.residual_at(self.trial, self.residuals)
        if n == 1 and (self.residuals[0] < 0) != (system.residuals[0] < 0) and isfinite(value):
            if value < system.point.value:
                self.across, self.across_value = system.point.x[0], system.residuals[0]
            else:
                self.across, self.across_value = self.trial[0], self.residuals[0]
        return value

    cdef double damp(self) except -1:
        """Halve the Newton step until the next one, by the same Jacobian, would be shorter.

        Unlike the norm of the residuals, that does not depend on the units of the equations
        (Deuflhard, 2004).
        """
        cdef double length = 1, size = self.verdict.measured
        cdef double before = self.scaled_norm(self.step)
        while 0 < size < INFINITY and length * max(size, 1) >= LEAST_DAMPING:
            if isfinite(self.attempt(length)):
                self.lu.solve(self.residuals, self.work)
                if self.scaled_norm(self.work) <= min(1 - length / 4, PROGRESS) * before:
                    return length
            length /= 2 if length * size < 1e4 else 100
        return 0

    cdef double scaled_norm(self, const double* step) noexcept:
        cdef Py_ssize_t j
        for j in range(self.system.size):
            self.system.shifted[j] = step[j] / self.system.scales.of[j]
        return norm(self.system.shifted, self.system.size)

    cdef double regularise(self) except -1:
        """Levenberg-Marquardt steps, ever more cautious, for a Jacobian that is near singular."""
        cdef Equations system = self.system
        cdef Py_ssize_t j, n = system.size
        cdef double caution = 1e-12, before = system.weighted_norm(system.residuals, self.levels)
        cdef double* gradient = self.work
        if self.factor is None:
            self.factor, self.normal = Cholesky(n), system.arena.block(n * n + n)
        system.normal_matrix(self.levels, self.normal)
        system.weighted_gradient(system.residuals, self.levels, gradient)
        while caution < 1e5:
            for j in range(n):
                self.normal[n * n + j] = caution * self.normal[j * n + j]
            self.factor.factor(self.normal, n, self.normal + n * n, 0)
            self.factor.newton_step(gradient, self.step)
            if isfinite(self.attempt(1)) and system.weighted_norm(
                    self.residuals, self.levels) < PROGRESS * before:
                return 1 / (1 + caution)
            caution *= 10
        return 0

    cdef double look_around(self) except -1:
        """With no slope to follow, as on a maximum of the residual, try some points nearby."""
        cdef double length
        clear_vector(self.work, self.system.size)
        self.system.scales.nudge(self.work, 1, self.step)
        for length in (1e-8, -1e-8, 1e-4, -1e-4, 0.1, -0.1):
            if self.attempt(length) < PROGRESS * self.system.point.value:
                return fabs(length)
        return 0

    cdef double give_up(self) except -1:
        """No step helps. There may still be a sign change, or a residual that is all noise.

        It returns the length of a step to `trial` if a tiny unknown can be refined, or else 0.
        """
        cdef Equations system = self.system
        cdef Py_ssize_t i
        cdef double length = 0
        if not isnan(self.across) and (self.across_value < 0) != (system.residuals[0] < 0):
            return close_in(system, self.verdict, self.monitor, self.across, self.across_value)
        system.scales.estimate_noise(system.fun, system.point.x, system.size, self.noise)
        for i in range(system.size):
            self.noise[i] *= NOISE_MARGIN
            self.levels[i] += self.noise[i]
        if self.is_within(self.levels):
            length = self.refine_or_confirm()
        else:
            self.verdict.outcome, self.verdict.obstacle = Outcome.STALLED, Obstacle.LOCAL_MINIMUM
        memset(self.noise, 0, system.size * sizeof(double))  # it belongs to this point
        self.monitor.reconsider(&system.point, NULL)
        return length
