"""Fits every group: small ones in compiled tasks on all threads, the rest as `fit` would."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._fitting.options import Plan
from gdfast._groups.solver import GroupSolver, one_outcome_intercept
from gdfast._groups.window import Window, cut_into_tasks
from gdfast._inference.dependence import find_undetermined_parameters
from gdfast._inputs import arrays
from gdfast._inputs.grouping import Grouping
from gdfast._linear.objective import RowObjective
from gdfast._linear.pilot import CollapsedScale, huber_threshold
from gdfast._losses.family import SQUARED, Loss
from gdfast._runtime import pool
from gdfast._runtime.resources import require_memory
from gdfast._solvers.monitor import NonFiniteStart, Outcome
from gdfast._types import Array, Floats

_MOST_PARAMETERS = 200
# Work is counted in rows times parameters times (parameters + 20).
_MOST_WORK = 5e7  # a larger group gains more from threads of its own than it loses to set-up
_TASK_WORK = 2e7  # half a millisecond or so of least squares, between two looks at Ctrl-C
_GROUP_WORK = 1e4  # what a group costs whatever its size
_NEWTON_PASSES = 8
_ABSENT = -40.0  # the intercept of a class that a group lacks; it leaves a probability of 4e-18


class Table(NamedTuple):
    """A row per group, in which each output has its intercept and then its coefficients.

    `undetermined` marks the intercept and the columns whose parameters the data leave open.
    """

    parameters: Floats
    ranks: Array
    outcomes: Array
    errors: Floats
    undetermined: Array

    @classmethod
    def empty(cls, n_groups: int, outputs: int, width: int, has_errors: bool) -> "Table":
        size = outputs * width
        require_memory(
            2.0 * n_groups * size * (1 + has_errors),
            f"{n_groups:,} models of {size:,} parameters",
            "Use fewer groups or columns.",
        )
        errors = np.full((n_groups, size) if has_errors else (1, 1), np.nan)
        ranks, outcomes = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int8)
        undetermined = np.zeros((n_groups, width), np.int8)
        return cls(np.zeros((n_groups, size)), ranks, outcomes, errors, undetermined)


def solve_groups(plan: Plan, data: Data, kind: Loss, grouping: Grouping) -> Table:
    n_groups, width = len(grouping.sizes), data.n_cols + 1
    table = Table.empty(n_groups, kind.outputs, width, bool(plan.covariance))
    if kind.name == "multinomial" and plan.fit_intercept:
        _solve_by_classes(plan, data, kind, grouping, table)
    else:
        _solve(plan, data, kind._replace(constant=0.0), grouping, table)
    if plan.l1 or plan.l2:  # Only the intercept can then run off.
        table.undetermined[:, 1:] = False
    return table


def _solve_by_classes(plan: Plan, data: Data, kind: Loss, grouping: Grouping, table: Table) -> None:
    """A group that lacks a class is separated, and is fitted on the classes that it has."""
    rows, groups = grouping.members()
    classes, width = data.y[rows].astype(np.intp), data.n_cols + 1
    is_present = np.zeros((len(grouping.sizes), kind.outputs), bool)
    is_present[groups, classes] = True
    y = np.zeros(data.n_rows)
    y[rows] = (np.cumsum(is_present, axis=1) - 1)[groups, classes]
    renumbered, counts = data.with_targets(y), is_present.sum(axis=1)
    parameters = table.parameters.reshape(*is_present.shape, width)
    parameters[:, :, 0] = _ABSENT
    for count in np.unique(counts).tolist():
        chosen = np.flatnonzero(counts == count)
        some = grouping._replace(starts=grouping.starts[chosen], sizes=grouping.sizes[chosen])
        own = Table.empty(len(chosen), count, width, bool(plan.covariance))
        # With one class there is only the rank to find, which least squares on zeros gives.
        _solve(plan, renumbered, Loss("multinomial", count) if count > 1 else SQUARED, some, own)
        places = np.nonzero(is_present[chosen])
        parameters[chosen[places[0]], places[1]] = own.parameters.reshape(-1, width)
        table.ranks[chosen], table.outcomes[chosen] = own.ranks, own.outcomes
        table.undetermined[chosen] = own.undetermined | (count < kind.outputs)
        if count == 1:
            table.outcomes[chosen] = Outcome.SEPARATED
        elif count < kind.outputs:
            table.outcomes[chosen[own.outcomes == Outcome.CONVERGED]] = Outcome.SEPARATED
        elif plan.covariance:
            table.errors[chosen] = own.errors


def _solve(plan: Plan, data: Data, kind: Loss, grouping: Grouping, table: Table) -> None:
    needs_pilot = kind.name == "huber" and not kind.delta
    if table.parameters.shape[1] <= _MOST_PARAMETERS and not (
        needs_pilot or (plan.covariance and kind.outputs > 1)
    ):
        _solve_small(plan, data, kind, grouping, table)
    for group in np.flatnonzero(table.outcomes == int(Outcome.RUNNING)).tolist():
        _solve_alone(plan, _rows_of(data, grouping, group), kind, table, group)


def _solve_small(plan: Plan, data: Data, kind: Loss, grouping: Grouping, table: Table) -> None:
    size, control = table.parameters.shape[1], plan.control()[0]
    row_work = size * (size + 20)
    capacity = min(int(grouping.sizes.max()), int(_MOST_WORK / row_work))
    passes = 1 if kind.name == "squared" and not plan.l1 else _NEWTON_PASSES
    cuts = cut_into_tasks(grouping.sizes, _GROUP_WORK / row_work, _TASK_WORK / passes / row_work)

    def make_worker() -> Callable[[int], None]:
        window = Window(data, grouping.order, capacity)
        model = RowObjective(window.data, plan.l2, plan.fit_intercept, kind, plan.l1)
        solver = GroupSolver(
            window,
            model,
            control.tol,
            control.max_iter,
            plan.covariance,
            plan.weight_type == "frequency",
        )
        return lambda k: solver.fit(cuts[k], cuts[k + 1], grouping.starts, grouping.sizes, *table)

    pool.share(make_worker, len(cuts) - 1, pool.count_threads(data.n_threads))


def _rows_of(data: Data, grouping: Grouping, group: int) -> Data:
    start, stop = grouping.starts[group], grouping.starts[group] + grouping.sizes[group]
    order = grouping.order
    return data.slice(start, stop) if order is None else data.take(order[start:stop])


def _solve_alone(plan: Plan, data: Data, kind: Loss, table: Table, group: int) -> None:
    intercept = one_outcome_intercept(RowObjective(data, 0, plan.fit_intercept, kind))
    if intercept:
        table.parameters[group, 0], table.outcomes[group] = intercept, Outcome.SEPARATED
        table.ranks[group], table.undetermined[group] = _rank(plan, data), True
        return
    has_scale = True
    if kind.name == "huber" and not kind.delta:
        squared = RowObjective(data, plan.l2, plan.fit_intercept, SQUARED, plan.l1)
        try:
            kind = kind._replace(delta=huber_threshold(squared, allows_few=True))
        except CollapsedScale as collapse:  # the other groups still get their fits
            kind, has_scale = kind._replace(delta=collapse.delta), False
    model, _ = plan.run(data, kind, None, None, False)
    table.parameters[group] = arrays.by_output(model.intercept, model.coef).ravel()
    table.ranks[group] = -1 if model.rank is None else model.rank
    undetermined = model.details.undetermined
    if model.rank is None and not (plan.l1 or plan.l2):
        undetermined += find_undetermined_parameters(RowObjective(data, 0, plan.fit_intercept))
    table.undetermined[group, list(undetermined)] = True
    table.outcomes[group] = Outcome[model.status.upper()] if has_scale else Outcome.STALLED
    if model.stderr is not None and has_scale:
        table.errors[group] = arrays.by_output(model.intercept_stderr, model.stderr).ravel()


def _rank(plan: Plan, data: Data) -> int:
    """The rank that `fit` would report, or -1. Least squares on zeros finds it with little work."""
    if not data.is_finite():
        raise NonFiniteStart
    zeros = Data(data.X, np.zeros(data.n_rows), data.weight, data.n_threads)
    rank = plan.run(zeros, SQUARED, None, None, False)[0].rank
    return -1 if rank is None else rank
