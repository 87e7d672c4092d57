"""A path by passes over the rows, for any loss.

Most columns of wide data stay at zero. So a stretch of the path is solved on a copy of the likely
columns, and one pass over X then checks all the others, for the whole stretch at once. If one of
them should have moved, it joins the copy and the path goes on from there.
"""

from collections.abc import Generator, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from gdfast._data.columns import compact_copy
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import column_products, evaluate_together
from gdfast._fitting.status import describe_outcome
from gdfast._inputs.encoding import Encoding
from gdfast._linear import likelihood
from gdfast._linear.convergence import NewtonCriterion
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.huber import may_be_dominated
from gdfast._linear.newton_step import FactoredStep
from gdfast._linear.problem import Problem
from gdfast._linear.separation import SeparationCheck
from gdfast._linear.solution import NEWTON
from gdfast._linear.solve import solve
from gdfast._linear.special_hessians import strongest as most_pulled
from gdfast._losses.penalty import Penalty
from gdfast._paths.continuation import Continuation
from gdfast._paths.points import Points, Tally
from gdfast._paths.strengths import Strongest
from gdfast._results.runs import Status
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor, NonFiniteStart, Outcome
from gdfast._types import Floats, Indices

_STRETCH = 8  # So many points share a check of all the columns.
_LEAST_SPARE = 200  # The copy has at least so many columns that are not yet in use.
_LARGEST_COPY = 1 / 4  # A copy of more of the columns would save too little.
_SHARED_ENTRIES = 1 << 20  # A smaller X stays in the cache, so a pass of its own costs no more.
_FARTHEST_CENTRE = 100  # Sharing a pass cancels digits if centres lie more spreads apart.
_LEAST_RIDGE_PIVOT = 1e-8  # With a smaller one, the damping would show in a ridge's coefficients.
_FOR_SCORES = 3e-8  # This error in the predictions, over their noise, moves a score by far less.
_SHARED_SAVING = 3  # A shared pass costs each model about this much less than one of its own.
_WEAKEST_PULL = 0.5  # A column with a smaller share of the coming strength is unlikely to move.
_MOST_ITERATIONS = 50  # A point that takes more is hard, and is left to the routes of `fit`.


class Request(NamedTuple):
    """A run waits for the loss and the gradient of its rows at x."""

    run: Continuation
    rows: ScaledRows
    x: Floats


Trace: TypeAlias = Generator[Request, None, None]


class Settings(NamedTuple):
    """What the paths of one call have in common. That of a fold `is_for_scores` only."""

    control: Control
    encoding: Encoding | None
    tally: Tally
    is_for_scores: bool = False


def can_share_passes(problem: Problem, penalty: Penalty) -> bool:
    """Whether models of this X gain more from shared passes than from a thread each."""
    data = problem.data
    is_large = data.is_in_memory and data.n_rows * data.n_cols >= _SHARED_ENTRIES
    family = problem.family
    is_special = family.is_robust or family.is_custom or family.has_kink
    is_plain = family.outputs == 1 and not (data.is_sparse or is_special)
    return is_large and is_plain and data.n_rows > data.n_cols and problem.prefers_hessian(penalty)


def run_together(traces: Iterable[Trace], shared: ScaledRows | None) -> None:
    """Run the traces to their ends. Each pass over the `shared` rows serves all that wait."""
    waiting = {trace: request for trace in traces if (request := next(trace, None))}
    while waiting:
        assert shared is not None
        runs, models, points = zip(*waiting.values(), strict=True)
        losses, gradients = evaluate_together(shared, list(models), np.array(points))
        for run, loss, gradient in zip(runs, losses.tolist(), gradients, strict=True):
            run.supply(loss, gradient)
        waiting = {trace: request for trace in waiting if (request := next(trace, None))}


def with_proximal_steps(penalty: Penalty, n_cols: int) -> Penalty:
    """The same penalty. Infinite bounds have a ridge take the steps that can be resumed."""
    if not penalty.is_smooth:
        return penalty
    return Penalty(penalty.l1, penalty.l2, (np.full(n_cols, -np.inf), np.full(n_cols, np.inf)))


def _extrapolate(points: Points, k: int) -> Floats:
    """A ridge's path is smooth, so on an even grid a parabola through three points predicts it."""
    gaps = np.diff(np.log(points.strengths[k - 3 : k + 1]))
    weights = [1, -3, 3] if np.ptp(gaps) < 0.01 and gaps[0] > -1 else [0, 0, 1]
    return np.einsum("k,kj->j", weights, points.parameters[k - 3 : k])


class Follower:
    """Solves one problem at falling strengths. With `shared` rows, it asks for its passes."""

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        strongest: Strongest,
        settings: Settings,
        shared: ScaledRows | None = None,
    ) -> None:
        self.problem, self.penalty, self.settings, self.shared = problem, penalty, settings, shared
        # Kinks, huge outliers, and data that have no optimum need all the care that `fit` takes.
        is_hard = problem.family.has_kink or may_be_dominated(problem) or strongest.is_separated
        self.is_regular = not is_hard and (
            not penalty.is_smooth or problem.prefers_hessian(with_proximal_steps(penalty, 1))
        )
        self.part, self.part_penalty = problem, penalty
        self.columns: Indices | None = None  # Those of the `part`, unless it has them all.
        self.run: Continuation | None = None

    def trace(self, points: Points, places: range, start: Floats) -> Trace:
        """Fill in these places of the points, starting from the user's parameters `start`."""
        problem, weakest = self.problem, points.strengths[places[-1]]
        curvature = problem.null_model.curvature
        self.units = problem.design.standard_units(self.penalty.times(weakest), curvature)
        self.whole = problem.rows(self.units)
        if self.shared is not None:
            distances = (self.units.centre - self.shared.units.centre) * self.units.scale
            self.shared = self.shared if np.abs(distances).max() < _FARTHEST_CENTRE else None
        may_narrow = (
            self.is_regular and self.penalty.has_lasso and self.shared is None and weakest > 0
        )
        may_narrow &= problem.data.is_in_memory and _LARGEST_COPY * problem.width > _LEAST_SPARE
        self.x, self.spare, self.first, first = start, _LEAST_SPARE, places.start, places.start
        pull = None
        if may_narrow:
            _, gradient = self.whole.loss_and_gradient(self.whole.units.coordinates_of(start))
            pull = self._pull(start, gradient)
            self.planes = np.zeros((_STRETCH, problem.family.outputs, problem.data.n_rows))
        while first < places.stop:
            stretch = range(first, min(first + _STRETCH, places.stop))
            if pull is not None:
                self._choose_columns(pull, points.strengths[stretch[-1]])
            for k in stretch:
                yield from self._solve(points, k)
            stop, pull = (
                (stretch.stop, None) if self.columns is None else self._check(points, stretch)
            )
            self.settings.tally.add(stop - first, points.objective[stretch[-1]])
            first = stop

    def _pull(self, parameters: Floats, gradient: Floats) -> Floats:
        """For each column, the strength below which it would leave zero."""
        shape = -1, self.problem.width
        return self.penalty.pull(
            self.whole.units, parameters.reshape(shape), gradient.reshape(shape)
        )

    def _choose_columns(self, pull: Floats, weakest: float) -> None:
        """Keep the present columns if no other seems needed down to the `weakest` strength."""
        if self.columns is not None and not np.delete(pull, self.columns).max() > weakest:
            return
        n_used = int(np.count_nonzero(np.isinf(pull)))
        n_likely = int(np.count_nonzero(pull > _WEAKEST_PULL * weakest))
        count = min(n_used + max(self.spare, n_used), n_likely)
        self.run, self.columns = None, None
        self.part, self.part_penalty = self.problem, self.penalty
        if count <= _LARGEST_COPY * len(pull):
            self.columns = most_pulled(pull, count)
            data, self.rows_kept = compact_copy(self.problem.data, self.columns)
            self.part = self.problem.with_data(data)
            self.part_penalty = self.penalty.of_columns(self.columns)

    def _places(self) -> "Indices | slice":
        """Those of the part's parameters among all."""
        if self.columns is None:
            return slice(None)
        starts = np.arange(0, self.problem.size, self.problem.width)
        return np.add.outer(starts, np.concatenate([[0], 1 + self.columns])).ravel()

    def _part_rows(self) -> ScaledRows:
        units = self.units if self.columns is None else self.units.of_columns(self.columns)
        return self.part.rows(units)

    def _solve(self, points: Points, k: int) -> Trace:
        strength, places = float(points.strengths[k]), self._places()
        monitor = None
        if self.is_regular and strength > 0:
            try:
                monitor = yield from self._continue(strength, self.x[places])
            except NonFiniteStart:  # The forecast overshot.
                monitor = None
        if monitor is None:
            start = self.x[places]
            if self.penalty.is_smooth and k - 3 >= self.first:
                start = _extrapolate(points, k) if strength else start
            self.run, monitor = None, self._solve_afresh(points, strength, start)
        self.x = points.parameters[k]
        self.x[:], self.x[places], points.objective[k] = 0, monitor.x, monitor.value
        points.grad_norm[k] = monitor.history().grad_norm[-1]

    def _continue(self, strength: float, start: Floats) -> Generator[Request, None, Monitor | None]:
        """The finished run, or None if this point is too hard for it."""
        if self.run is None:
            self.run = self._new_run(strength, start)
        run = self.run
        run.aim(self.run_penalty.times(strength), strength)
        self.criterion.baseline = self.baseline  # A forecast's own value would be no measure.
        is_over = False
        while not is_over:
            if self.shared is not None and (x := run.next_point()) is not None:
                yield Request(run, self.rows, x)
            is_over = run.advance(to_the_end=self.shared is None)
        is_accurate = not self.penalty.is_smooth or self.step.least_pivot >= _LEAST_RIDGE_PIVOT
        is_converged = run.monitor.outcome == Outcome.CONVERGED and run.monitor.is_representable()
        return run.monitor if is_converged and is_accurate else None

    def _new_run(self, strength: float, start: Floats) -> Continuation:
        self.run_penalty = with_proximal_steps(self.part_penalty, self.part.width - 1)
        penalty, control = self.run_penalty.times(strength), self.settings.control
        objective = self.part.objective(penalty, self._part_rows().units)
        if self.part.prefers_hessian(penalty):
            hessians = DenseHessians(objective, likelihood.float32_pays(self.part))
            hessians.cost *= 1 if self.shared is None else _SHARED_SAVING
            self.step = FactoredStep(hessians, False, 0.0)
        else:
            self.step = likelihood.working_set_step(objective)
        self.rows, check = objective.rows, None
        if not self.problem.family.is_residual:
            # The strongest fit has an optimum, so these have too. Only their steps need checking.
            check = SeparationCheck(self.rows, penalty, None, None, lambda _: None, lambda: None)
        self.baseline = abs(objective.null_value(self.part.null_parameters()))
        self.criterion = criterion = NewtonCriterion(self.step, control.tol, -1, None, check, False)
        criterion.least_target = _FOR_SCORES * self.settings.is_for_scores
        limited = Control(control.tol, min(control.max_iter, _MOST_ITERATIONS))
        x = self.rows.units.coordinates_of(start)
        return Continuation(self.step, Monitor(objective, criterion, limited), x)

    def _solve_afresh(self, points: Points, strength: float, start: Floats) -> Monitor:
        control, encoding = self.settings.control, self.settings.encoding
        penalty = self.part_penalty.times(strength)
        solution = solve(self.part, penalty, None, control, start)
        if not solution.run.is_representable():
            raise NonFiniteStart
        status, message, _ = describe_outcome(
            solution, solution.run.history(), NEWTON, self.part, penalty, control, encoding
        )
        points.failures.pop(strength, None)
        if status is not Status.converged:
            points.failures[strength] = status, message
        points.separation = solution.separation or points.separation
        return solution.run

    def _check(self, points: Points, stretch: range) -> "tuple[int, Floats | None]":
        """The first point that the other columns make wrong, or the end; and the pull there."""
        assert self.columns is not None
        rows, places = self._part_rows(), self._places()
        table = points.parameters[stretch.start : stretch.stop]
        planes = self.planes[: len(table)]
        for plane, x in zip(planes, rows.units.coordinates_of(table[:, places]), strict=True):
            for output, slopes in zip(plane, rows.row_terms(x).slopes, strict=True):
                output[self.rows_kept] = slopes
        products = column_products(self.whole, planes.reshape(-1, planes.shape[-1]))
        gradients = products.reshape(len(table), -1)
        for k, x, gradient in zip(stretch, table, gradients, strict=True):
            pull = self._pull(x, gradient)
            if np.delete(pull, self.columns).max() > points.strengths[k]:
                self.x, self.spare = x.copy(), self.spare * (2 if k == stretch.start else 1)
                return k, pull
        return stretch.stop, pull
