"""Iterative refinement of least squares, and the tests that a least-squares fit has converged."""
cimport cython
from libc.float cimport DBL_EPSILON
from libc.math cimport INFINITY, fabs, sqrt

from gdfast._design.moments cimport Gram, Moments
from gdfast._design.rows cimport ScaledRows
from gdfast._linalg.whitener cimport Whitener
from gdfast._linear.gap cimport allowed_gap
from gdfast._linear.objective cimport RowObjective
from gdfast._runtime.memory cimport from_array, to_array
from gdfast._solvers.monitor cimport Criterion, Outcome
from gdfast._solvers.newton cimport Direction
from gdfast._solvers.objective cimport Objective, Point, new_point

# Gradients are summed in double-double once float64 would cost a coefficient this relative error.
cdef double PLAIN_ERROR = 1e-14
# They always are on data with so few entries, where that costs about a microsecond.
cdef double FREE_ENTRIES = 1000
# Residuals count as at least this share of their terms, so that an exact fit has standard errors.
cdef double EXACT_FIT = 1e-10
# Large data needs no second pass if the Gram matrix alone gives these relative errors.
cdef double GRAM_COEFFICIENT_ERROR = 1e-10
cdef double GRAM_OBJECTIVE_ERROR = 1e-12
# The entries of a Gram matrix are good to so many roundings, and one more for each so many rows.
# The second part allows for rows that repeat, whose errors add up and do not average out.
cdef double GRAM_ROUNDINGS = 8
cdef double ROWS_PER_ROUNDING = 65536
# If a step leaves less of the value than this, what it leaves is too uncertain to judge errors by.
cdef double LEAST_SHARE_LEFT = 1e-9


@cython.final
@cython.no_gc
cdef class RefinementStep(Direction):
    """Newton steps with one Hessian, each of which corrects the rounding of those before it.

    The first step also adds `shift`, unless that is None. With dependent columns, it removes the
    part of the start that changes no prediction, which no Newton step would.

    Three lengths are in the Hessian's norm, which is the root mean square change of the
    predictions: the step's `decrement`, the error that rounding in a float64 gradient causes
    (`noise`), and the least error that could change a coefficient by its own size (`resolution`).
    Where the noise matters, `objective.exact` has later gradients summed in double-double.
    `was_exact` says that the gradient of this step was. If it `may_use_gram` and that is accurate
    enough, the gradients after the first step come from the moments and not from the rows.
    """
    cdef RowObjective objective
    cdef ScaledRows rows
    cdef Moments moments
    cdef Whitener whitener
    cdef double* shift
    cdef double* to_intercept  # Its product with the parameters gives the user's intercept.
    cdef double decrement, noise, resolution, intercept_variance
    cdef double terms, sigma
    cdef bint was_exact, may_use_gram

    def __init__(self, RowObjective objective not None, Moments moments not None,
                 Whitener whitener not None, shift, bint may_use_gram=False):
        cdef Py_ssize_t size = objective.size
        self.objective, self.rows = objective, objective.rows
        self.moments, self.whitener, self.may_use_gram = moments, whitener, may_use_gram
        if shift is not None:
            self.shift = objective.arena.vector(size)
            from_array(shift, self.shift, size)
        self.to_intercept = objective.arena.vector(size)
        self.rows.units.intercept_weights(self.to_intercept)
        self.intercept_variance = whitener.whiten(self.to_intercept) ** 2

    cdef int propose(self, const Point* point, double* step) except -1 nogil:
        cdef Py_ssize_t j
        self.decrement = self.whitener.newton_step(point.gradient, step)
        for j in range(0 if self.shift == NULL else self.rows.size):
            step[j] += self.shift[j]
        self.shift, self.was_exact = NULL, self.objective.exact
        self.measure_errors(point, step)
        if self.objective.gram is not None or self.may_use_gram and self.gram_suffices(point):
            with gil:
                self.objective.gram = <Gram?>self.moments
            return 0
        self.may_use_gram = False
        self.objective.exact |= self.noise > PLAIN_ERROR * self.resolution or (
            self.rows.data.n_rows * <double>self.rows.size <= FREE_ENTRIES)
        return 0

    cdef bint gram_suffices(self, const Point* point) noexcept nogil:
        """An error in its entries, times the `terms`, is one in the gradient.

        The solve magnifies that by at most the root of the condition number.
        """
        cdef double error = self.terms * DBL_EPSILON * (
            GRAM_ROUNDINGS + self.rows.data.n_rows / ROWS_PER_ROUNDING)
        if self.sigma ** 2 < LEAST_SHARE_LEFT * point.value:
            return False
        return (error * sqrt(self.whitener.condition) <= GRAM_COEFFICIENT_ERROR * self.resolution
                and error * self.terms <= GRAM_OBJECTIVE_ERROR * self.sigma ** 2)

    cdef void measure_errors(self, const Point* point, const double* step) noexcept nogil:
        """Find `noise` and `resolution` at the end of the step.

        An error of length e moves coefficient j by at most e * sqrt(variances[j]), where those are
        the diagonal of the inverse Hessian. A coefficient counts as at least its standard error,
        which has the length sigma / sqrt(n) for residuals of size sigma.
        """
        cdef double x, sigma, terms = self.moments.y_square
        cdef double intercept = self.rows.units.y_centre * self.rows.units.y_factor
        cdef double smallest = INFINITY, root_n = sqrt(self.rows.data.n_weighted)
        cdef double gap = self.decrement * self.decrement / 2
        cdef Py_ssize_t j
        for j in range(self.rows.size):
            x = point.x[j] + step[j]
            terms += x * x * self.moments.squares[j]
            intercept += x * self.to_intercept[j]
            if j and self.whitener.variances[j] > 0:
                smallest = min(smallest, x * x / self.whitener.variances[j])
        if self.intercept_variance > 0:
            smallest = min(smallest, intercept * intercept / self.intercept_variance)
        terms = sqrt(terms)
        sigma = max(sqrt(2 * max(point.value - gap, 0)), EXACT_FIT * terms)
        # A residual is rounded in proportion to `terms`, the size of what it is summed from. Its
        # product with a column is rounded too, and the solve magnifies that error by the root of
        # the condition number. Both errors average out over the rows.
        self.noise = DBL_EPSILON / 2 * (terms + sigma * sqrt(self.whitener.condition)) / root_n
        self.resolution = max(sqrt(smallest), sigma / root_n)
        self.terms, self.sigma = terms, sigma


@cython.no_gc
cdef class GapCriterion(Criterion):
    """The gap to the optimum, which is half the squared Newton decrement, is within `tol`."""
    cdef RowObjective objective
    cdef Moments moments
    cdef Whitener whitener
    cdef double tol

    cdef bint accepts(self, const Point* point, double gap) noexcept nogil:
        cdef double allowed, terms
        cdef Py_ssize_t j
        terms = fabs(
            point.x[0] + self.objective.rows.units.y_centre * self.objective.rows.units.y_factor)
        for j in range(1, self.objective.size):
            terms += fabs(point.x[j]) * self.moments.norms[j]
        allowed = max(allowed_gap(self.tol, point.value - gap, self.moments.baseline),
                      DBL_EPSILON * point.value,
                      2 * (DBL_EPSILON * terms) ** 2)  # Rounding the coefficients may cost this.
        gap *= 1 + self.whitener.contraction  # An inexact whitener may understate it by this much.
        self.measured = self.objective.value_to_user(gap)
        self.allowed = self.objective.value_to_user(allowed)
        return gap <= allowed


@cython.final
@cython.no_gc
cdef class RefinementCriterion(GapCriterion):
    """For Newton's method: the gap is within `tol`, and the next step leaves only rounding error.

    That step is added to the result without a further pass. Two decrements show the rate of
    convergence only if their gradients were summed in the same precision.
    """
    cdef RefinementStep step
    cdef double previous
    cdef bint previous_exact

    def __init__(self, RefinementStep step not None, double tol):
        self.step, self.objective, self.tol = step, step.objective, tol
        self.moments, self.whitener = step.moments, step.whitener

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double decrement = self.step.decrement, previous = self.previous
        cdef double contraction = self.whitener.contraction
        cdef bint was_exact = self.step.was_exact
        cdef bint is_near = self.accepts(point, decrement * decrement / 2)
        cdef bint is_comparable = iteration > 1 and was_exact == self.previous_exact
        self.previous, self.previous_exact = decrement, was_exact
        if not last and (iteration == 0 or self.objective.exact != was_exact):
            return Outcome.RUNNING
        if is_comparable and decrement > previous / 2:  # Only rounding keeps them this large.
            return Outcome.CONVERGED if is_near else Outcome.STALLED
        if is_comparable:
            contraction = max(contraction, decrement / previous)
        if is_near and iteration and contraction * decrement <= max(
                DBL_EPSILON * self.step.resolution, 0 if was_exact else self.step.noise):
            return Outcome.CONVERGED
        return Outcome.CONVERGED if is_near and last else Outcome.RUNNING


@cython.final
cdef class FirstOrderCriterion(GapCriterion):
    """For first-order runs on `source`. The gap is measured on `objective`, in its own units.

    With dependent columns, the decrement misses the penalty on the part of x that changes no
    prediction. `null_gap(x)` returns that penalty, unless it is None.
    """
    cdef Objective source
    cdef object null_gap
    cdef Point point
    cdef double* user_x
    cdef Py_ssize_t next_check

    def __init__(self, Objective source not None, RowObjective objective not None,
                 Moments moments not None, Whitener whitener not None, double tol, null_gap):
        self.source, self.objective, self.null_gap = source, objective, null_gap
        self.moments, self.whitener, self.tol = moments, whitener, tol
        self.user_x = objective.arena.vector(objective.size)
        new_point(objective.arena, objective.size, &self.point)

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        cdef double gap, factor = self.objective.rows.units.y_factor
        if iteration < self.next_check and not last:
            return Outcome.RUNNING
        self.next_check = iteration + 1 + iteration // 32  # So a run is at most 3% too long.
        self.source.to_user(point.x, NULL, self.user_x)
        self.objective.from_user(self.user_x, self.point.x)
        self.source.gradient_to_user(point.gradient, self.user_x)
        self.objective.rows.units.gradient_from_user(self.user_x, self.point.gradient)
        self.point.value = self.source.value_to_user(point.value) * factor * factor
        gap = self.whitener.whiten(self.point.gradient) ** 2 / 2
        if not last and not self.accepts(&self.point, gap):
            return Outcome.RUNNING
        # The run's own gradient may be inaccurate, so a pass over the rows must confirm the gap.
        self.objective.evaluate(&self.point)
        gap = self.whitener.whiten(self.point.gradient) ** 2 / 2
        if self.null_gap is not None:
            with gil:
                gap += self.null_gap(to_array(self.point.x, self.objective.size))
        return Outcome.CONVERGED if self.accepts(&self.point, gap) else Outcome.RUNNING
