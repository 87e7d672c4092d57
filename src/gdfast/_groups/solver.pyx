"""Fits one small group after another without the GIL, in the same workspace.

A group that is badly conditioned, or unusual in another way, keeps the outcome RUNNING. The caller
then passes it to `fit`.
"""

cimport cython
from libc.math cimport INFINITY, fabs, pow, sqrt
from libc.stdint cimport int64_t, int8_t
from libc.string cimport memcpy, memset

from gdfast._data.data cimport Data
from gdfast._data.units cimport Units
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport PassKind
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, dot, norm
from gdfast._linear.objective cimport RowObjective
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.newton cimport Direction, iterate
from gdfast._solvers.objective cimport Point, new_point

from gdfast._linear import huber
from gdfast._linear.convergence import NewtonCriterion
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.newton_step import FactoredStep
from gdfast._solvers.monitor import NonFiniteStart

include "rows.pxi"
include "design.pxi"
include "errors.pxi"

cdef double DOMINANT = huber.DOMINANT, FAR_FOR_NEWTON = huber.FAR_FOR_NEWTON
cdef double LEAST_SQUARES_ERROR = 1e-11  # Refinement ends once a bound on the error is below this.
cdef double SMALLEST_SQUARE = 1e-250  # Smaller targets may underflow in their products.
cdef double HOLDING_RIDGE = 1e30  # It holds the coefficient of a dependent column at zero.
cdef double NEAR_INFIMUM = 1e-9  # This is ten times closer than a separated fit promises.
cdef double CERTAIN_LOSS = 0.1  # A row with less loss gives its own class a probability above 0.9.


@cython.final
cdef class CompleteSeparation(Criterion):
    """It adds to `inner` a test for complete separation that needs no search of the rows.

    The loss of a class is minus its log probability, and no row's loss exceeds the total. So a
    small enough total shows that the columns put every row on the side of its own class.
    """
    cdef Criterion inner
    cdef ScaledRows rows
    cdef double* sums

    def __init__(self, Criterion inner not None, ScaledRows rows not None):
        self.inner, self.rows, self.sums = inner, rows, rows.arena.block(rows.size + 1)

    cdef void restart(self) noexcept nogil:
        self.inner.restart()

    cdef int check(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        if point.value < NEAR_INFIMUM and self.separates(point):
            return Outcome.SEPARATED
        return self.inner.check(point, step, iteration, last)

    cdef bint separates(self, const Point* point) except -1 nogil:
        cdef const double* weight = self.rows.view.weight
        cdef double loss = point.value, lightest = 1 if weight == NULL else INFINITY
        cdef Py_ssize_t i
        for i in range(0 if weight == NULL else self.rows.data.n_rows):
            lightest = min(lightest, weight[i])
        if self.rows.view.offset != NULL:  # The columns must do it without the offset's help.
            self.rows.view.offset = NULL
            loss = self.rows.evaluate(PassKind.GRADIENT, False, point.x, self.sums, self.sums + 1)
            self.rows.view.offset = self.rows.data.rows.offset
        return loss * self.rows.data.total_weight < CERTAIN_LOSS * lightest


@cython.final
cdef class GroupSolver:
    """It fills in the `GroupResults` of the RUNNING groups that have at most `most_rows` rows.

    Newton's method starts from the intercept that it finds in those results.
    """
    cdef GroupRows group
    cdef GroupDesign design
    cdef GroupErrors errors
    cdef RowObjective objective
    cdef ScaledRows rows
    cdef Direction direction
    cdef LineSearch search
    cdef Criterion criterion
    cdef Monitor monitor
    cdef Point current, trial
    cdef double* step
    cdef double least_spread
    cdef Py_ssize_t most_rows
    cdef const int64_t[::1] starts, sizes
    cdef int64_t[::1] ranks
    cdef int8_t[::1] outcomes
    cdef double[:, ::1] parameters, stderr
    cdef int8_t[:, ::1] undetermined

    def __init__(self, options, data, family, grouping, results, most_rows):
        self.starts, self.sizes, self.most_rows = grouping.starts, grouping.sizes, most_rows
        self.parameters, self.ranks, self.outcomes, self.stderr, self.undetermined = results
        self.group = GroupRows(data, grouping.order, most_rows)
        self.design = GroupDesign(self.group.data, options.fit_intercept, most_rows)
        if family.is_quadratic and not options.penalty.has_lasso:
            self.rows = self.design.rows
            self.objective = RowObjective(self.rows, options.penalty)
        else:
            self.prepare_newton(options, self.group.data, family)
        new_point(self.objective.arena, self.rows.size, &self.current)
        new_point(self.objective.arena, self.rows.size, &self.trial)
        self.step = self.objective.arena.vector(self.rows.size)
        if options.covariance:
            self.errors = GroupErrors(self.design, self.objective, options, most_rows)

    cdef prepare_newton(self, options, data, family):
        units, penalty = Units(data.n_cols).with_target(0, 1), options.penalty
        self.rows = ScaledRows(data, options.fit_intercept, units, family)
        self.objective, self.least_spread = RowObjective(self.rows, penalty), penalty.least_spread
        self.direction = FactoredStep(DenseHessians(self.objective, False), False, 0)
        self.search = LineSearch(self.objective)
        # Where `fit` would search the rows for separation, this run stops and hands the group over.
        check_rows = None if family.is_residual else lambda *_: Outcome.STOPPED
        criterion = self.criterion = NewtonCriterion(
            self.direction, options.control.tol, -1, None, check_rows, False)
        if family.has_classes and family.can_separate and penalty.is_zero:
            criterion = CompleteSeparation(criterion, self.rows)
        self.monitor = Monitor(self.objective, criterion, options.control)

    def fit(self, Py_ssize_t first, Py_ssize_t stop):
        while first < stop:
            try:
                with nogil:
                    while first < stop:
                        if self.outcomes[first] == Outcome.RUNNING and (
                                self.sizes[first] <= self.most_rows):
                            self.outcomes[first] = self.fit_group(first)
                        first += 1
            except NonFiniteStart:  # `fit` finds a better start, or reports the bad value.
                first += 1

    cdef int fit_group(self, Py_ssize_t g) except -1 nogil:
        cdef double* parameters = &self.parameters[g, 0]
        cdef Py_ssize_t c, width = self.rows.width
        cdef int outcome
        self.group.select(self.starts[g], self.sizes[g])
        if not self.design.analyse():
            return Outcome.RUNNING
        outcome = self.solve_linear(parameters) if self.monitor is None else self.newton(parameters)
        self.ranks[g] = self.design.rank
        if self.design.nullity and self.objective.penalty.is_zero:
            memcpy(&self.undetermined[g, 0], self.design.undetermined, width)
            for c in range(self.rows.outputs):
                self.design.project(parameters + c * width)
        if not all_finite(parameters, self.rows.size):
            return Outcome.RUNNING
        if outcome == Outcome.SEPARATED:  # Complete separation determines no parameter.
            memset(&self.undetermined[g, 0], True, width)
        elif outcome == Outcome.CONVERGED and self.errors is not None:
            return outcome if self.errors.find(parameters, &self.stderr[g, 0]) else Outcome.RUNNING
        return outcome

    cdef int solve_linear(self, double* parameters) except -1 nogil:
        """Solve the normal equations, and refine as often as their condition calls for.

        `fit` refines until it sees only rounding, which takes two more passes at the least.
        """
        cdef Py_ssize_t j, width = self.rows.width
        cdef double error
        if 0 < self.design.gram.y_square < SMALLEST_SQUARE or (
                self.objective.penalty.has_ridge and not self.design.gram.factor_into(
                    self.design.factor, self.objective.ridge, WORST_CONDITION)):
            return Outcome.RUNNING
        for j in range(width):
            self.current.gradient[j] = -self.design.gram.y_products[j]
        self.design.factor.newton_step(self.current.gradient, self.current.x)
        error = self.design.factor.contraction
        while error > LEAST_SQUARES_ERROR:
            self.objective.evaluate(&self.current)
            self.design.factor.newton_step(self.current.gradient, self.step)
            add_scaled(1, self.step, self.current.x, width)
            error *= self.design.factor.contraction
        for j in range(1, width):  # The columns are centred, but not scaled.
            parameters[j] = self.current.x[j]
        parameters[0] = self.current.x[0] + (
            self.rows.units.y_centre - dot(self.rows.units.centres + 1, parameters + 1, width - 1))
        return Outcome.CONVERGED

    cdef int newton(self, double* parameters) except -1 nogil:
        cdef Py_ssize_t k
        self.design.standardise(self.rows, self.least_spread)
        self.objective.scale_penalty()
        if self.design.nullity and self.objective.penalty.is_zero:
            for k in range(self.rows.size):
                if k % self.rows.width and self.design.factor.is_skipped(k % self.rows.width):
                    self.objective.ridge[k] = HOLDING_RIDGE
        clear_vector(self.current.x, self.rows.size)
        self.current.x[0] = parameters[0]
        self.direction.restart()
        self.monitor.restart()
        iterate(self.objective, self.direction, self.search, self.monitor, &self.current,
                &self.trial, self.step)
        if self.monitor.outcome == Outcome.SEPARATED:
            self.objective.to_user(self.current.x, NULL, parameters)
            return Outcome.SEPARATED
        self.objective.to_user(self.current.x, self.step, parameters)
        if self.monitor.outcome != Outcome.CONVERGED or self.criterion.skips_last_step or (
                self.objective.loss.traits.is_robust and self.is_dominated()):
            return Outcome.RUNNING
        return Outcome.CONVERGED

    cdef bint is_dominated(self) except -1 nogil:
        """Whether outliers make up so much of a robust loss that `huber.solve` would clip them."""
        cdef double delta = self.objective.loss.delta, size = self.current.value / delta / DOMINANT
        if size <= delta:
            return False
        if delta * FAR_FOR_NEWTON < 1:  # The targets have a spread near 1 in these units.
            return True
        # They do if most residuals are below `size`. With that as the threshold, their share is the
        # mean curvature, which is the intercept's entry of the Hessian.
        self.objective.loss.delta, self.objective.loss.tail_curvature = size, 0
        clear_vector(self.step, self.rows.size)
        self.step[0] = 1
        self.rows.hessian_times(self.current.x, self.step, self.trial.gradient)
        self.objective.loss.delta = delta
        return self.rows.sums[1] * self.rows.per_weight > 0.5
