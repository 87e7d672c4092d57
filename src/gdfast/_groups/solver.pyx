"""Fits the groups that need no special care, and leaves the others marked as RUNNING."""

cimport cython
from libc.math cimport INFINITY, exp, fabs, log, log1p, sqrt
from libc.stdint cimport int64_t, int8_t
from libc.string cimport memset

from gdfast._data.data cimport Data
from gdfast._data.units cimport Units
from gdfast._design.rows cimport ScaledRows
from gdfast._groups.columns cimport Columns
from gdfast._groups.errors cimport Errors
from gdfast._groups.window cimport Window
from gdfast._kernels.dispatch cimport kernels
from gdfast._kernels.table cimport TargetSums, Traits
from gdfast._linalg.vectors cimport add_scaled, all_finite, clear_vector, dot
from gdfast._linear.objective cimport RowObjective
from gdfast._losses.penalty cimport Penalty
from gdfast._runtime.memory cimport Arena
from gdfast._solvers.line_search cimport LineSearch
from gdfast._solvers.monitor cimport Criterion, Monitor, Outcome
from gdfast._solvers.newton cimport Direction, iterate
from gdfast._solvers.objective cimport Point, new_point

from gdfast._linear.convergence import NewtonCriterion
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.newton_step import FactoredStep

cdef double WORST_CONDITION = 1e8  # of a ridge; each refinement then gains six digits or more
cdef double UNREFINED = 1e-11  # a bound on the relative error; the error itself is far smaller
cdef double FROZEN = 1e30  # a ridge that holds a dependent column's coefficient at zero
cdef double NEAR_INFIMUM = 1e-9
cdef double CERTAIN = 30  # a margin that leaves a loss of 1e-13


def leave_to_caller(*_):
    """Stands in for the inspection of the rows, so that a doubtful group is fitted alone."""
    return Outcome.STOPPED


cdef double largest_offset(Data data) noexcept nogil:
    cdef double largest = 0
    cdef Py_ssize_t i
    for i in range(0 if data.rows.offset == NULL else data.n_rows):
        largest = max(largest, fabs(data.rows.offset[i]))
    return largest


cdef double certain_intercept(Data data, const Traits* traits,
                              const TargetSums* summary) noexcept nogil:
    """An intercept that predicts rows of one class, or zero counts, perfectly. Otherwise 0."""
    if summary.low == traits.upper_limit:
        return CERTAIN + largest_offset(data)
    if summary.high == traits.lower_limit:
        return -CERTAIN - largest_offset(data)
    return 0


def one_outcome_intercept(ScaledRows rows not None):
    """If the intercept alone separates these rows, a value of it near the infimum. Otherwise 0."""
    cdef TargetSums summary
    if not rows.fit_intercept:
        return 0.0
    kernels.summarise(&rows.data.rows, &summary)
    return certain_intercept(rows.data, &rows.view.loss.traits, &summary)


@cython.final
cdef class GroupCriterion(Criterion):
    """Also sees complete separation: a mean loss so small that no row can be misjudged."""

    cdef Criterion inner
    cdef double certain

    cdef void restart(self) noexcept nogil:
        self.inner.restart()

    cdef int judge(self, const Point* point, const double* step, Py_ssize_t iteration,
                   bint last) except -1 nogil:
        if point.value < self.certain:
            return Outcome.SEPARATED
        return self.inner.judge(point, step, iteration, last)


@cython.final
cdef class GroupSolver:
    """`model` is the objective on the window's rows. `covariance` is None or its kind."""

    cdef Arena arena
    cdef Window window
    cdef Columns columns
    cdef Errors errors
    cdef RowObjective model
    cdef ScaledRows rows
    cdef double least_spread
    cdef Direction newton_step
    cdef LineSearch search
    cdef GroupCriterion criterion
    cdef Monitor monitor
    cdef Point current, trial
    cdef double* step
    cdef bint is_quadratic

    def __init__(self, Window window not None, family, Penalty penalty not None, bint fit_intercept,
                 double tol, Py_ssize_t max_iter, covariance, bint counts_rows):
        cdef RowObjective model
        cdef Units units = Units(window.data.n_cols).with_target(0, 1)
        self.window, self.columns = window, Columns(window.data, fit_intercept, window.capacity)
        self.is_quadratic = family.is_quadratic and not penalty.has_lasso
        self.rows = self.columns.rows if self.is_quadratic else ScaledRows(
            window.data, fit_intercept, units, family)
        self.model = model = RowObjective(self.rows, penalty)
        self.least_spread = penalty.least_spread
        if not self.is_quadratic:
            self.newton_step = FactoredStep(DenseHessians(model, False), False, 0)
            self.search, self.criterion = LineSearch(model), GroupCriterion()
            self.criterion.inner = NewtonCriterion(
                self.newton_step, tol, -1, None,
                None if family.is_residual else leave_to_caller, False)
            self.monitor = Monitor(model, self.criterion, max_iter, -1, False, None, None)
        self.arena = Arena.__new__(Arena)
        new_point(self.arena, model.size, &self.current)
        new_point(self.arena, model.size, &self.trial)
        self.step = self.arena.vector(model.size)
        if covariance is not None:
            self.errors = Errors(self.columns, self.model, covariance, counts_rows, window.capacity)

    def fit(self, Py_ssize_t first, Py_ssize_t stop, const int64_t[::1] starts,
            const int64_t[::1] sizes, double[:, ::1] parameters, int64_t[::1] ranks,
            int8_t[::1] outcomes, double[:, ::1] errors, int8_t[:, ::1] undetermined):
        """Fill in these groups' rows of the last five arguments, if they fit in the window."""
        cdef Py_ssize_t g, j
        cdef int outcome
        with nogil:
            for g in range(first, stop):
                if sizes[g] > self.window.capacity:
                    continue
                self.window.show(starts[g], sizes[g])
                outcome = self.solve(&parameters[g, 0])
                if outcome == Outcome.CONVERGED and self.errors is not None and (
                        not self.errors.find(&parameters[g, 0], &errors[g, 0])):
                    outcome = Outcome.RUNNING
                ranks[g], outcomes[g] = self.columns.rank, outcome
                if outcome == Outcome.SEPARATED:  # which is complete, if it is seen here
                    undetermined[g, :] = True
                elif outcome != Outcome.RUNNING and self.columns.n_null and (
                        self.model.penalty.is_zero):
                    for j in range(self.columns.width):
                        undetermined[g, j] = not self.columns.is_determined(j)

    cdef int solve(self, double* parameters) except -1 nogil:
        cdef Py_ssize_t c
        cdef int outcome
        if not self.columns.analyse():
            return Outcome.RUNNING
        if self.is_quadratic:
            outcome = self.solve_quadratic(parameters)
        else:
            outcome = self.solve_by_newton(parameters)
        for c in range(self.rows.outputs if self.model.penalty.is_zero else 0):
            self.columns.project(parameters + c * self.rows.width)
        return outcome if all_finite(parameters, self.model.size) else Outcome.RUNNING

    cdef int solve_quadratic(self, double* parameters) except -1 nogil:
        """A Newton step from zero, and as many more as the condition calls for."""
        cdef Py_ssize_t j, size = self.model.size
        cdef double error
        if self.model.penalty.has_ridge:
            if not (self.columns.gram.factor_into(
                        self.columns.factor, self.model.ridge, WORST_CONDITION)
                    and self.columns.factor.condition < WORST_CONDITION
                    and self.columns.factor.n_skipped == (not self.rows.fit_intercept)):
                return Outcome.RUNNING
        if 0 < self.columns.gram.y_square < 1e-250:  # its products may have underflowed
            return Outcome.RUNNING
        for j in range(size):
            self.current.gradient[j] = -self.columns.gram.y_products[j]
        self.columns.factor.newton_step(self.current.gradient, self.current.x)
        error = self.columns.factor.contraction
        while error > UNREFINED:
            self.model.evaluate(&self.current)
            self.columns.factor.newton_step(self.current.gradient, self.step)
            add_scaled(1, self.step, self.current.x, size)
            error *= self.columns.factor.contraction
        for j in range(1, size):  # the columns are centred, but not scaled
            parameters[j] = self.current.x[j]
        parameters[0] = self.current.x[0] + (
            self.rows.units.y_centre - dot(self.rows.units.centres + 1, parameters + 1, size - 1))
        return Outcome.CONVERGED

    cdef int solve_by_newton(self, double* parameters) except -1 nogil:
        cdef bint is_certain = False
        cdef double intercept = self.find_intercept(&is_certain)
        if intercept != intercept:
            return Outcome.RUNNING
        if is_certain:
            memset(parameters, 0, self.model.size * sizeof(double))
            parameters[0] = intercept
            return Outcome.SEPARATED
        if largest_offset(self.window.data) + fabs(intercept) > 300:  # the value could overflow
            return Outcome.RUNNING
        self.standardise()
        clear_vector(self.current.x, self.model.size)
        self.current.x[0], self.criterion.certain = intercept, self.certain_loss()
        self.newton_step.restart()
        self.monitor.restart()
        iterate(self.model, self.newton_step, self.search, self.monitor, &self.current, &self.trial,
                self.step)
        if self.criterion.inner.doubts_step or self.monitor.outcome not in (
                Outcome.CONVERGED, Outcome.SEPARATED):
            return Outcome.RUNNING
        if self.model.loss.traits.is_robust and (
                self.columns.has_dominant_outliers(self.model, &self.current)):
            return Outcome.RUNNING
        self.model.to_user(
            self.current.x, self.step if self.monitor.outcome == Outcome.CONVERGED else NULL,
            parameters)
        return self.monitor.outcome

    cdef void standardise(self) noexcept nogil:
        cdef const double* means = self.columns.gram.means
        cdef Py_ssize_t c, j, width = self.rows.width
        for j in range(1, width):
            self.rows.units.centres[j] = self.columns.units.centres[j] + means[j]
            self.rows.units.scales[j] = sqrt(
                max(self.columns.gram.squares[j] - means[j] * means[j], 0))
        self.rows.units.from_spreads(self.least_spread)
        if self.model.loss.traits.is_residual:
            self.rows.units.set_target(
                self.columns.units.y_centre + self.columns.gram.y_products[0],
                sqrt(2 * self.columns.gram.baseline))
        self.rows.read(self.window.data)
        self.model.scale_penalty()
        for j in range(1, width if self.model.penalty.is_zero else 0):
            for c in range(self.rows.outputs if self.columns.factor.is_skipped(j) else 0):
                self.model.ridge[c * width + j] = FROZEN

    cdef double find_intercept(self, bint* is_certain) noexcept nogil:
        """About that of the model with no columns, in the solver's units. NaN for bad offsets.

        It `is_certain` if it predicts every row perfectly.
        """
        cdef const Traits* traits = &self.model.loss.traits
        cdef const double* offset = self.window.data.rows.offset
        cdef Py_ssize_t i, n = self.window.data.n_rows
        cdef double certain, mean, shift = 0
        cdef TargetSums summary
        for i in range(0 if offset == NULL else n):
            shift += offset[i] / n
        if not self.rows.fit_intercept or traits.is_residual or self.rows.outputs > 1:
            return 0 * shift
        kernels.summarise(&self.window.data.rows, &summary)
        certain = certain_intercept(self.window.data, traits, &summary)
        if certain:
            is_certain[0] = True
            return certain + 0 * shift
        mean = summary.total / (self.window.data.total_weight * self.window.data.rows.weight_scale)
        mean = log(mean / (1 - mean) if traits.has_proportions else mean) - shift
        return mean + 0 * mean

    cdef double certain_loss(self) noexcept nogil:
        """A mean loss below this leaves even the lightest row on its own side. Negative: none."""
        cdef const double* weight = self.window.data.rows.weight
        cdef double least = 1 if weight == NULL else INFINITY
        cdef Py_ssize_t i
        if not (self.model.penalty.is_zero and self.model.loss.traits.has_classes):
            return -1
        for i in range(0 if weight == NULL else self.window.data.n_rows):
            least = min(least, weight[i])
        least /= self.window.data.total_weight
        return min(NEAR_INFIMUM, least * log1p(exp(-largest_offset(self.window.data))))
