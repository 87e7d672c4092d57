"""When a fit of any loss has converged, or has no optimum to converge to."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt

from gdfast._design.moments cimport Moments
from gdfast._kernels.table cimport LossKind
from gdfast._linalg.vectors cimport all_finite
from gdfast._linear.newton_step cimport NewtonStep
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point, new_point

# A near-perfect fit is judged against this share of the intercept-only objective, not its own.
cdef double BASELINE_SHARE = 1e-8
# With an offset or Huber's loss, the null model only bounds the intercept-only objective.
cdef double ROUGH_BASELINE = 0.01
cdef double PRECISION = 0.05  # times the root of tol: a coefficient's error over its size or stderr
cdef double NEAR_INFIMUM = 1e-10  # a hundred times closer than a separated fit promises
# Other methods stop at half the promised distance from an infimum, as Newton's value is above it.
cdef double INFIMUM_GAP = 5e-9
cdef double INFIMUM_SHARE = 5e-13  # of the baseline, for huge counts
cdef double TAME = 0.01  # no step that moves every prediction by less can hide an exponential tail
cdef double SUPERLINEAR = 0.25  # along such a tail, each Newton step leaves 0.6 of the decrement
cdef double STAGNANT = 0.9  # steps that leave more of the decrement are mostly rounding
cdef double USUAL_TERMS = 1e4  # their rounding is far below the least gap that tol can ask for
cdef double STRAY = 1e10  # the tests here take the mean squares of the columns to be nearer to 1
cdef double LARGEST_TERMS = 1e12  # with more, no prediction would have four digits

cdef enum:
    FIRST_LOOK = 8  # iterations
    PATIENCE = 10  # iterations within tol that lower neither the decrement nor the value


def has_stray_units(Moments moments not None):
    """Whether a column or the target was constant in the few rows that set the units."""
    cdef double square
    cdef Py_ssize_t j
    for j in range(moments.objective.size):
        square = moments.squares[j] if j else moments.baseline
        if square and not 1 / STRAY < square < STRAY:
            return True
    return False


@cython.final
cdef class NewtonCriterion(Criterion):
    """The gap, by the Newton decrement, is within `tol`, and the coefficients are settled.

    The decrement understates the gap while a few rows with extreme margins hold the curvature.
    Steps then keep moving those margins, so in case of doubt `inspect` looks at the rows. It
    is called as an `Inspector`, and returns CONVERGED if the step is tame, SEPARATED, STALLED or
    RUNNING. Without `moments`, the columns are standardised.

    A `rough` run minds only the gap, and a negative `baseline` is the first value.
    """
    cdef NewtonStep newton_step
    cdef RowObjective rows
    cdef object inspect
    cdef double* reach
    cdef double* user
    cdef double tol, information, trust, marked_gap, marked_value
    cdef Py_ssize_t idle
    cdef readonly double baseline
    cdef bint rough, has_dispersion

    def __init__(self, NewtonStep newton_step not None, double tol, double baseline,
                 Moments moments, inspect, bint rough):
        cdef Py_ssize_t j
        cdef LossKind kind = newton_step.rows.rows.loss.kind
        self.newton_step, self.rows, self.tol = newton_step, newton_step.rows, tol
        self.baseline, self.inspect, self.rough = baseline, inspect, rough
        self.reach = self.rows.arena.block(self.rows.width)
        for j in range(self.rows.width):  # no entry exceeds the root of the sum of squares
            self.reach[j] = sqrt(self.rows.data.n_rows * (
                1 if moments is None else max(moments.squares[j], 1)))
        self.user = self.rows.arena.vector(self.rows.size) if newton_step.textbook else NULL
        self.trust, self.marked_gap = 1, INFINITY
        if kind == LossKind.HUBER or self.rows.rows.offset != NULL:
            self.trust = ROUGH_BASELINE
        self.has_dispersion = kind in (LossKind.SQUARED, LossKind.HUBER, LossKind.GAMMA)
        self.count_information()

    cdef void count_information(self) noexcept nogil:
        self.information = self.rows.data.n_weighted
        if not self.has_dispersion:
            self.information = max(self.information, self.rows.data.total_weight)

    cdef void restart(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.rows.width):
            self.reach[j] = sqrt(self.rows.data.n_rows)
        self.baseline, self.rows.absolute_noise, self.marked_gap = -1, 0, INFINITY
        self.idle = self.doubts_step = 0
        self.count_information()

    @property
    def user_baseline(self):
        return self.rows.value_to_user(self.trust * self.baseline)

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double decrement = self.newton_step.decrement, gap = decrement * decrement / 2
        cdef double variance = 2 * max(point.value, 0), noise = self.rounding(point), allowed
        cdef bint is_stagnant = iteration > 1 and self.newton_step.observed > STAGNANT, is_settled
        cdef int outcome
        if self.rows.rows.loss.kind == LossKind.HUBER:  # no slope exceeds delta
            variance = min(variance, self.rows.rows.loss.delta ** 2)
        # Large coefficients that cancel make the value noisy, which the line search must know.
        self.rows.absolute_noise = noise * sqrt(variance) + self.rows.relative_noise * fabs(
            self.rows.constant)
        if self.baseline < 0:
            self.baseline = point.value
        # A huge parameter may touch only rows that have no curvature left, so it excuses nothing
        # while the steps still shrink.
        if not (is_stagnant or self.newton_step.is_stuck):
            noise = min(noise, 2 * DBL_EPSILON * USUAL_TERMS * sqrt(self.newton_step.curvature))
        allowed = max(
            self.tol * max(point.value - gap, BASELINE_SHARE * self.trust * self.baseline),
            DBL_EPSILON * (point.value + fabs(self.rows.constant)), noise * noise)
        gap = min(gap + self.newton_step.hidden_gain, max(gap, point.value))
        self.measured, self.allowed = self.rows.value_to_user(gap), self.rows.value_to_user(allowed)
        if self.rough:
            self.newton_step.target = sqrt(allowed)
            return Outcome.CONVERGED if gap <= allowed else Outcome.RUNNING
        if self.newton_step.textbook and not last and self.overflows(point, step):
            return Outcome.DIVERGED
        if not self.has_dispersion:
            variance = min(variance, 1)
        self.newton_step.target = max(noise, PRECISION * sqrt(self.tol) * max(
            sqrt(variance / self.information), self.newton_step.resolution))
        is_settled = gap <= allowed and (
            self.newton_step.contraction * decrement <= self.newton_step.target
            or self.newton_step.is_stuck or is_stagnant and self.newton_step.move < 1e-4)
        if not self.newton_step.is_reliable:
            return Outcome.RUNNING
        outcome = self.look_at_rows(point, step, gap, is_settled, last)
        if outcome == Outcome.RUNNING and self.is_spent(point, gap, allowed):
            self.doubts_step = True
            return Outcome.CONVERGED
        return outcome

    cdef int look_at_rows(self, const Point* point, const double* step, double gap,
                          bint is_settled, bint last) except -1 nogil:
        cdef bint is_slow = self.newton_step.observed > SUPERLINEAR
        cdef double near, unit = 1
        if self.inspect is None:
            return Outcome.CONVERGED if is_settled else Outcome.RUNNING
        # At a value of zero, the step may be short only because every row has underflowed.
        if is_settled and point.value > 0 and not (is_slow or self.newton_step.may_be_flat) and (
                self.bound(step) <= TAME):
            return Outcome.CONVERGED
        if self.rows.rows.loss.kind == LossKind.POISSON:  # which grows with the counts
            unit = min(max(1, 1e-4 * self.baseline), 100 * self.baseline)
        near = NEAR_INFIMUM * unit
        if not (is_settled or 2 * gap <= near and is_slow or self.newton_step.is_stuck):
            return Outcome.RUNNING
        with gil:
            outcome = self.inspect(to_array(point.x, self.rows.size),
                                   to_array(step, self.rows.size),
                                   2 * gap <= (100 if last else 1) * near, unit,
                                   self.newton_step.residual)
            return Outcome.RUNNING if outcome == Outcome.CONVERGED and not is_settled else outcome

    cdef bint is_spent(self, const Point* point, double gap, double allowed) noexcept nogil:
        """Whether nothing is left to gain, although the steps are not settled or not tame.

        A faint penalty on separated data puts the optimum so far out that rounding rules the steps
        before they get there.
        """
        if gap > allowed or not (self.rows.l2 or self.rows.l1):
            self.idle = 0
            return False
        if point.value <= allowed:  # no objective is negative
            return True
        self.idle += 1
        if gap < self.marked_gap / 2 or point.value < self.marked_value - allowed / 10:
            self.idle, self.marked_gap, self.marked_value = 0, gap, point.value
        return self.idle >= PATIENCE or self.newton_step.is_stuck

    cdef bint overflows(self, const Point* point, const double* step) noexcept nogil:
        """Whether the whole step would lead beyond float64 in the user's units."""
        self.rows.to_user(point.x, step, self.user)
        return not (all_finite(self.user, self.rows.size) and isfinite(self.rows.value_to_user(
            point.value + self.rows.rows.loss.delta * self.bound(step))))

    cdef double rounding(self, const Point* point) noexcept nogil:
        """The decrement that rounding the predictions would cause."""
        cdef double terms = 1 + fabs(self.rows.scaling.y_centre * self.rows.scaling.y_factor)
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            terms += fabs(point.x[j])
        return 2 * DBL_EPSILON * min(terms, LARGEST_TERMS) * sqrt(self.newton_step.curvature)

    cdef double bound(self, const double* step) noexcept nogil:
        """No prediction moves by more than this."""
        cdef double total = 0
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            total += fabs(step[j]) * self.reach[j % self.rows.width]
        return total


@cython.final
cdef class OptimumCriterion(Criterion):
    """For other methods: the objective is within `tol` of an optimum that Newton's method confirms.

    `confirm(x)` is called once, from an iterate in the user's units. It returns the optimum (NaN
    if it failed), the baseline, and whether that is only an infimum. Such a run is separated
    however it ends. It `is_short` while it is further from the infimum than is promised.
    """
    cdef Objective objective
    cdef object confirm
    cdef double tol, optimum, baseline, previous
    cdef bint has_asked, is_infimum
    cdef readonly bint is_short
    cdef double* user

    def __init__(self, Objective objective not None, double tol, confirm):
        self.objective, self.tol, self.confirm = objective, tol, confirm
        self.user, self.previous = objective.arena.vector(objective.size), NAN

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double value = self.objective.value_to_user(point.value)
        cdef bint is_quiet = fabs(value - self.previous) <= self.tol * value
        self.previous = value
        if not self.has_asked:
            if not (last or is_quiet or iteration >= FIRST_LOOK):
                return Outcome.RUNNING
            self.objective.to_user(point.x, NULL, self.user)
            with gil:
                self.optimum, self.baseline, self.is_infimum = self.confirm(
                    to_array(self.user, self.objective.size))
            self.has_asked = True
        self.measured = max(value - self.optimum, 0) if not isnan(self.optimum) else NAN
        self.allowed = max(self.tol * max(self.optimum, BASELINE_SHARE * self.baseline)
                           - 64 * DBL_EPSILON * value,  # both values are rounded
                           4 * DBL_EPSILON * value)
        if self.is_infimum:
            self.is_short = self.measured > max(INFIMUM_GAP, INFIMUM_SHARE * self.baseline)
            if last or not self.is_short or self.measured <= self.allowed:
                return Outcome.SEPARATED
        return Outcome.CONVERGED if self.measured <= self.allowed else Outcome.RUNNING

    def step_to(self, Monitor monitor not None, x):
        """Add one iteration to a finished run, which leads to x in the user's units."""
        cdef Point point
        new_point(self.objective.arena, self.objective.size, &point)
        from_array(x, self.user, self.objective.size)
        self.objective.from_user(self.user, point.x)
        with nogil:
            self.objective.evaluate(&point)
            monitor.observe(&point, NULL, 1)
            monitor.settle(&point, NULL)
