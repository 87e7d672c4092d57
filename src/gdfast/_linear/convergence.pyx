"""When a fit of any loss has converged, or has no optimum to converge to."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, NAN, fabs, isfinite, isnan, sqrt

from gdfast._design.moments cimport Moments
from gdfast._design.rows cimport ScaledRows
from gdfast._linalg.vectors cimport all_finite
from gdfast._linear.gap cimport allowed_gap
from gdfast._linear.newton_step cimport NewtonStep, typical_prediction
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport to_array
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.objective cimport Objective, Point

# With an offset or a robust loss, the null model only bounds the intercept-only objective. This
# share of it is used instead.
cdef double BOUND_SHARE = 0.01
# This times the root of tol is the error allowed in a coefficient, over its size or standard error.
cdef double PRECISION = 0.05
cdef double NEAR_INFIMUM = 1e-10  # A separated fit stops this near its infimum; 1e-8 is promised.
# Other methods stop at half the promised distance from an infimum, as Newton's value is above it.
cdef double INFIMUM_GAP = 5e-9
cdef double INFIMUM_SHARE = 5e-13  # For huge counts, that distance is this share of the baseline.
# On separated data, each Newton step moves some prediction by about 1, and leaves 0.6 of the
# decrement. A step that moves none by more than the first of these, and leaves less than the
# second, shows that the data are not separated.
cdef double SHORT_MOVE = 0.01
cdef double SUPERLINEAR = 0.25
cdef double STAGNANT = 0.9  # Steps that leave more of the decrement are mostly rounding.
cdef double USUAL_TERMS = 1e4  # While steps shrink, a prediction's summands count as at most this.

cdef enum:
    FIRST_CHECK = 8  # Other methods find the optimum to compare with after so many iterations.
    PATIENCE = 10  # So many iterations within tol that gain nothing end a penalised run.


@cython.final
cdef class NewtonCriterion(Criterion):
    """A run has converged when three things hold.

    1. The gap, which is half the squared Newton decrement, is within `tol`.
    2. The coefficients are settled: the coming step leaves less than its `target`.
    3. No row's prediction grows without bound. A few rows with extreme margins can make the
       decrement understate the gap, so a step that is not clearly short goes to `check_rows`,
       which is called as a `SeparationCheck`. It is None for losses of the residual.

    A `rough` run tests only the first. Without `moments` the columns are standardised, and a
    negative `baseline` stands for the first value.
    """
    cdef NewtonStep step
    cdef RowObjective objective
    cdef ScaledRows rows
    cdef object check_rows
    cdef double* largest_entries  # For each column, a bound on the size of its entries.
    cdef double* user_x
    cdef double tol, baseline_share
    cdef double information  # The number of observations that the standard errors would count.
    cdef double best_gap, best_value
    cdef Py_ssize_t idle  # The iterations since those two last fell.
    cdef public double baseline
    cdef public double least_target  # A caller that needs no finer coefficients may raise this.
    cdef bint was_within  # The last reliable proximal step showed a gap within `tol`.
    cdef bint rough, is_convex

    def __init__(self, NewtonStep step not None, double tol, double baseline, Moments moments,
                 check_rows, bint rough):
        cdef Py_ssize_t j
        self.step, self.objective, self.rows = step, step.objective, step.rows
        self.tol, self.check_rows, self.rough = tol, check_rows, rough
        self.is_convex = not step.loss.traits.is_custom or self.rows.family.is_convex
        self.largest_entries = self.objective.arena.block(self.rows.width)
        self.user_x = self.objective.arena.vector(self.rows.size) if step.textbook else NULL
        self.restart()
        for j in range(0 if moments is None else self.rows.width):
            self.largest_entries[j] = sqrt(self.rows.data.n_rows * max(moments.squares[j], 1))
        is_bound = (step.loss.traits.is_robust or step.loss.traits.is_custom
                    or self.rows.view.offset != NULL)
        self.baseline, self.baseline_share = baseline, BOUND_SHARE if is_bound else 1

    cdef void restart(self) noexcept nogil:
        cdef Py_ssize_t j
        for j in range(self.rows.width):  # No entry exceeds the root of the sum of squares.
            self.largest_entries[j] = sqrt(self.rows.data.n_rows)
        self.baseline, self.best_gap, self.idle, self.skips_last_step = -1, INFINITY, 0, False
        self.information, self.was_within = self.rows.data.n_weighted, False
        if not self.step.loss.traits.has_dispersion:
            self.information = max(self.information, self.rows.data.total_weight)

    @property
    def user_baseline(self):
        return self.objective.value_to_user(self.baseline_share * self.baseline)

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double decrement = self.step.decrement, gap = decrement * decrement / 2
        cdef double variance = self.step.variance, noise = self.step.rounding, allowed, scale
        cdef bint is_stagnant = iteration > 1 and self.step.observed > STAGNANT, is_settled
        cdef int outcome
        if self.baseline < 0:
            self.baseline = fabs(point.value)
        # A huge parameter may touch only rows that have no curvature left, so its rounding is no
        # reason to stop while the steps still shrink.
        if not (is_stagnant or self.step.is_stuck):
            noise = min(noise, 2 * DBL_EPSILON * USUAL_TERMS * sqrt(self.step.curvature)
                        * typical_prediction(self.step.loss))
        allowed = max(
            allowed_gap(self.tol, fabs(point.value) - gap, self.baseline_share * self.baseline),
            DBL_EPSILON * (fabs(point.value) + fabs(self.objective.constant)), noise * noise)
        gap = min(gap + self.step.hidden_gain, max(gap, self.most_to_gain(point)))
        self.measured = self.objective.value_to_user(gap)
        self.allowed = self.objective.value_to_user(allowed)
        if self.rough:
            self.step.target = sqrt(allowed)
            return Outcome.CONVERGED if gap <= allowed else Outcome.RUNNING
        if self.step.textbook and not last and self.overflows(point, step):
            return Outcome.DIVERGED
        if self.step.loss.traits.is_custom and self.falls_without_end(point, step, iteration):
            return Outcome.STALLED
        if not self.step.loss.traits.has_dispersion:
            variance = min(variance, 1)
        variance *= self.step.loss.traits.variance_share
        # In the Hessian's norm, a standard error has the length sqrt(variance / information).
        scale = max(sqrt(variance / self.information), self.step.resolution)
        self.step.target = max(
            PRECISION * sqrt(self.tol) * scale, noise, self.least_target * sqrt(variance))
        is_settled = gap <= allowed and (
            self.step.contraction * decrement <= self.step.target
            or self.step.is_stuck or is_stagnant and self.step.move < 1e-4)
        # Rounding can keep a last proximal solve from finishing. The one before it then counts.
        if self.step.is_reliable:
            self.was_within = gap <= allowed and self.objective.l1 != NULL
        elif not (self.step.is_stuck and self.was_within):
            return Outcome.RUNNING
        outcome = self.confirm_with_the_rows(point, step, gap, is_settled, last)
        if outcome == Outcome.RUNNING and self.has_nothing_to_gain(point, gap, allowed):
            self.skips_last_step = True
            return Outcome.CONVERGED
        return outcome

    cdef int confirm_with_the_rows(self, const Point* point, const double* step, double gap,
                                   bint is_settled, bint last) except -1 nogil:
        cdef bint is_slow = self.step.observed > SUPERLINEAR
        cdef double near, unit = 1
        if self.check_rows is None:
            return Outcome.CONVERGED if is_settled else Outcome.RUNNING
        # At a value of zero, the step may be short only because every row has underflowed.
        if is_settled and self.is_convex and self.most_to_gain(point) > 0 and (
                not (is_slow or self.step.may_be_flat)) and (
                self.largest_move(step) < SHORT_MOVE * self.step.loss.traits.curvature_span):
            return Outcome.CONVERGED
        # The loss and its rounding grow with the counts, and a user's loss may have any size.
        if self.step.loss.traits.has_counts or self.step.loss.traits.is_custom:
            unit = min(max(1, 1e-4 * self.baseline), 100 * self.baseline)
        near = NEAR_INFIMUM * unit  # On an exponential tail, that distance is twice the gap.
        if not (is_settled or 2 * gap <= near and is_slow or self.step.is_stuck):
            return Outcome.RUNNING
        with gil:
            outcome = self.check_rows(
                to_array(point.x, self.rows.size), to_array(step, self.rows.size),
                2 * gap <= (100 if last else 1) * near, unit, self.step.residual)
            return Outcome.RUNNING if outcome == Outcome.CONVERGED and not is_settled else outcome

    cdef bint falls_without_end(self, const Point* point, const double* step,
                                Py_ssize_t iteration) except -1 nogil:
        """The test takes a few passes, so it waits for a long run, and then for twice as long."""
        if not (self.step.is_stuck or iteration >= FIRST_CHECK and not iteration & (iteration - 1)):
            return False
        with gil:
            return self.check_rows is not None and self.check_rows.custom.falls_without_end(
                to_array(point.x, self.rows.size), to_array(step, self.rows.size))

    cdef double most_to_gain(self, const Point* point) noexcept nogil:
        """No objective is negative, unless its loss is a user's."""
        return INFINITY if self.step.loss.traits.is_custom else point.value

    cdef bint has_nothing_to_gain(self, const Point* point, double gap,
                                  double allowed) noexcept nogil:
        """Whether a penalised run within `tol` should end, although the other tests fail.

        A faint penalty on separated data puts the optimum so far out that the steps are mostly
        rounding before they get there.
        """
        if gap > allowed or self.objective.penalty.is_zero or not self.is_convex:
            self.idle = 0
            return False
        if self.most_to_gain(point) <= allowed:
            return True
        self.idle += 1
        if gap < self.best_gap / 2 or point.value < self.best_value - allowed / 10:
            self.idle, self.best_gap, self.best_value = 0, gap, point.value
        return self.idle >= PATIENCE or self.step.is_stuck

    cdef bint overflows(self, const Point* point, const double* step) noexcept nogil:
        """Whether the whole step would lead beyond float64 in the user's units."""
        cdef double value = point.value + self.step.loss.delta * self.largest_move(step)
        self.objective.to_user(point.x, step, self.user_x)
        value = self.objective.value_to_user(value)
        return not (isfinite(value) and all_finite(self.user_x, self.rows.size))

    cdef double largest_move(self, const double* step) noexcept nogil:
        """No prediction moves by more than this."""
        cdef double total, largest = 0
        cdef Py_ssize_t c, j, width = self.rows.width
        for c in range(self.rows.outputs):
            total = 0
            for j in range(width):
                total += fabs(step[c * width + j]) * self.largest_entries[j]
            largest = total if total > largest or isnan(total) else largest
        return largest


@cython.final
cdef class OptimumCriterion(Criterion):
    """For other methods: the objective is within `tol` of an optimum that Newton's method confirms.

    `confirm(x)` is called once, from an iterate in the user's units. It returns the optimum (NaN
    if it failed, and minus infinity if the objective falls without end), the baseline, and whether
    that is only an infimum. Such a run is separated however it ends. It `is_short` while it is
    further from the infimum than is promised.

    Unless the objective `is_convex`, the run may be heading for another minimum than that one. So
    `confirm` is then called again after twice the iterations, and before the run ends.
    """
    cdef Objective objective
    cdef object confirm
    cdef double tol, optimum, baseline, previous
    cdef bint has_asked, is_infimum, is_convex
    cdef Py_ssize_t asked_at
    cdef readonly bint is_short
    cdef double* user_x

    def __init__(self, Objective objective not None, double tol, confirm, bint is_convex):
        self.objective, self.tol, self.confirm, self.is_convex = objective, tol, confirm, is_convex
        self.user_x, self.previous = objective.arena.vector(objective.size), NAN

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double value = self.objective.value_to_user(point.value)
        cdef bint is_quiet = fabs(value - self.previous) <= self.tol * fabs(value)
        self.previous = value
        if not self.is_convex and (last or iteration >= 2 * self.asked_at
                                   or value - self.optimum <= self.allowed):
            self.has_asked = False
        if not self.has_asked:
            if not (last or is_quiet or iteration >= FIRST_CHECK or self.asked_at):
                return Outcome.RUNNING
            self.objective.to_user(point.x, NULL, self.user_x)
            with gil:
                self.optimum, self.baseline, self.is_infimum = self.confirm(
                    to_array(self.user_x, self.objective.size))
            self.has_asked, self.asked_at = True, iteration
        if self.optimum == -INFINITY:
            return Outcome.STALLED
        self.measured = max(value - self.optimum, 0) if not isnan(self.optimum) else NAN
        self.allowed = max(allowed_gap(self.tol, fabs(self.optimum), self.baseline)
                           - 64 * DBL_EPSILON * fabs(value),  # Both values are rounded.
                           4 * DBL_EPSILON * fabs(value))
        if self.is_infimum:
            self.is_short = self.measured > max(INFIMUM_GAP, INFIMUM_SHARE * self.baseline)
            if last or not self.is_short or self.measured <= self.allowed:
                return Outcome.SEPARATED
        return Outcome.CONVERGED if self.measured <= self.allowed else Outcome.RUNNING

    def step_to(self, Monitor monitor not None, x):
        """Add one iteration to a finished run, which leads to x in the user's units."""
        cdef Point point = self.objective.point_at(x)
        with nogil:
            self.objective.evaluate(&point)
            monitor.observe(&point, NULL, 1)
            monitor.finish(&point, NULL)
