"""Fits one small group after another without the GIL, in the same workspace.

A group that is badly conditioned, or unusual in another way, keeps the outcome RUNNING. The caller
then passes it to `fit`.
"""

cimport cython
from libc.math cimport INFINITY, fabs, isfinite, pow, sqrt
from libc.stdint cimport int64_t, int8_t
from libc.string cimport memcpy, memset

from gdfast._data.data cimport Data
from gdfast._data.rounding cimport HALF
from gdfast._data.units cimport Units
from gdfast._design.rows cimport ScaledRows
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport PassKind, Traits
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, dot, norm
from gdfast._linear.objective cimport RowObjective
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.newton cimport Direction, iterate
from gdfast._solvers.objective cimport Point, new_point

from numpy import empty, int64

from gdfast._linear import huber
from gdfast._linear.convergence import NewtonCriterion
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.newton_step import FactoredStep
from gdfast._solvers.monitor import NonFiniteStart

include "rows.pxi"
include "narrow.pxi"
include "design.pxi"
include "errors.pxi"
include "separation.pxi"

cdef double DOMINANT = huber.DOMINANT, FAR_FOR_NEWTON = huber.FAR_FOR_NEWTON
cdef double LEAST_SQUARES_ERROR = 1e-11  # Refinement ends once a bound on the error is below this.
cdef double SMALLEST_SQUARE = 1e-250  # Smaller targets may underflow in their products.
cdef double HOLDING_RIDGE = 1e30  # It holds the coefficient of a dependent column at zero.


@cython.final
cdef class GroupSolver:
    """It fills in the `GroupResults` of the RUNNING groups that have at most `most_rows` rows.

    Newton's method starts from the intercept that it finds in those results.
    """
    cdef GroupRows group
    cdef GroupDesign design
    cdef GroupErrors errors
    cdef RowCheck row_check
    cdef PartialSeparation separation  # This and `rest` are made when the first group needs them.
    cdef GroupSolver rest
    cdef tuple arguments
    cdef RowObjective objective
    cdef ScaledRows rows
    cdef Direction direction
    cdef LineSearch search
    cdef Criterion criterion
    cdef Monitor monitor
    cdef Point current, trial
    cdef double* step
    cdef double least_spread
    cdef bint is_bare_least_squares, may_separate
    cdef Py_ssize_t most_rows
    cdef const int64_t[::1] starts, sizes
    cdef int64_t[::1] ranks
    cdef int8_t[::1] outcomes
    cdef double[:, ::1] parameters, stderr
    cdef int8_t[:, ::1] undetermined

    def __init__(self, options, data, family, grouping, results, most_rows):
        self.starts, self.sizes, self.most_rows = grouping.starts, grouping.sizes, most_rows
        self.parameters, self.ranks, self.outcomes, self.stderr, self.undetermined = results
        self.arguments = options, family, grouping, results
        self.group = GroupRows(data, grouping.order, most_rows)
        self.design = GroupDesign(self.group.data, options.fit_intercept, most_rows)
        if family.is_quadratic and not options.penalty.has_lasso:
            self.rows = self.design.rows
            self.objective = RowObjective(self.rows, options.penalty)
            self.is_bare_least_squares = options.penalty.is_zero and not options.covariance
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
        self.row_check = None if family.is_residual else RowCheck()
        self.may_separate = family.can_separate and penalty.is_zero
        criterion = self.criterion = NewtonCriterion(
            self.direction, options.control.tol, -1, None, self.row_check, False)
        if family.has_classes and self.may_separate:
            criterion = CompleteSeparation(criterion, self.rows)
        self.monitor = Monitor(self.objective, criterion, options.control)

    def fit(self, Py_ssize_t first, Py_ssize_t stop):
        while first < stop:
            try:
                with nogil:
                    while first < stop:
                        if self.outcomes[first] == Outcome.RUNNING and (
                                self.sizes[first] <= self.most_rows):
                            self.group.select(self.starts[first], self.sizes[first])
                            self.outcomes[first] = self.fit_selected(first)
                        first += 1
            except NonFiniteStart:  # `fit` finds a better start, or reports the bad value.
                first += 1

    cdef int fit_selected(self, Py_ssize_t g) except -1 nogil:
        cdef double* parameters = &self.parameters[g, 0]
        cdef Py_ssize_t c, width = self.rows.width
        cdef bint has_products = is_narrow(&self.group.data.rows)
        cdef double start = parameters[0]
        cdef int outcome
        if has_products and fit_narrow(
                &self.group.data.rows, self.rows.fit_intercept, self.design.gram.square,
                parameters if self.is_bare_least_squares else NULL):
            self.ranks[g] = width - 1
            return Outcome.CONVERGED
        if not self.design.analyse(has_products):
            return Outcome.RUNNING
        outcome = self.solve_linear(parameters) if self.monitor is None else self.newton(parameters)
        self.ranks[g] = self.design.rank
        if self.design.nullity and self.objective.penalty.is_zero:
            memcpy(&self.undetermined[g, 0], self.design.undetermined, width)
            for c in range(self.rows.outputs):
                self.design.project(parameters + c * width)
        if not all_finite(parameters, self.rows.size):
            return Outcome.RUNNING
        if outcome == Outcome.STOPPED:
            return self.finish_partly_separated(g, start)
        if outcome == Outcome.SEPARATED:  # Complete separation determines no parameter.
            memset(&self.undetermined[g, 0], True, width)
        elif outcome == Outcome.CONVERGED and self.errors is not None:
            return outcome if self.errors.find(parameters, &self.stderr[g, 0]) else Outcome.RUNNING
        return outcome

    cdef int finish_partly_separated(self, Py_ssize_t g, double start) except -1 nogil:
        """SEPARATED, or RUNNING if that cannot be shown here for the run that just stopped.

        The rows that are not separated get a fit of their own, which also finds the errors and what
        is undetermined. Within their null space, the parameters stay where the run left them.
        """
        cdef double* parameters = &self.parameters[g, 0]
        cdef double unit = self.row_check.unit
        if not (self.may_separate and self.rows.outputs == 1 and self.row_check.is_near):
            return Outcome.RUNNING
        if self.separation is None:
            with gil:
                self.prepare_separation()
        if not self.separation.select_rest(self.current.x, self.step, unit):
            return Outcome.RUNNING
        self.separation.set_direction(parameters)
        parameters[0] = start
        if self.rest.fit_selected(g) != Outcome.CONVERGED or self.ranks[g] == self.design.rank:
            return Outcome.RUNNING
        self.ranks[g] = self.design.rank
        add_scaled(1, self.separation.direction, parameters, self.rows.width)
        self.objective.from_user(parameters, self.current.x)
        if self.separation.perfect_loss(self.current.x) <= 2 * NEAR_INFIMUM * unit:
            return Outcome.SEPARATED
        return Outcome.RUNNING

    cdef prepare_separation(self):
        options, family, grouping, results = self.arguments
        order = empty(self.most_rows, int64)
        self.rest = GroupSolver(options, self.group.data, family, grouping._replace(order=order),
                                results, self.most_rows)
        self.rest.may_separate = False
        self.separation = PartialSeparation(
            self.design, self.rows, self.rest.group, self.rest.design, order)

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
        if self.monitor.outcome in (Outcome.SEPARATED, Outcome.STOPPED):
            self.objective.to_user(self.current.x, NULL, parameters)
            return self.monitor.outcome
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
