"""Fits every group: small ones in compiled tasks on all threads, the rest as `fit` would."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._design.rows import ScaledRows
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._groups.solver import GroupSolver, one_outcome_intercept
from gdfast._groups.window import Window, cut_into_tasks
from gdfast._inference.dependence import find_undetermined_parameters
from gdfast._inputs import arrays
from gdfast._inputs.grouping import Grouping
from gdfast._inputs.targets import Prepared
from gdfast._linear.pilot import CollapsedScale, with_threshold
from gdfast._linear.problem import Problem
from gdfast._losses.family import Family
from gdfast._losses.squared import SQUARED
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


class GroupResults(NamedTuple):
    """A row per group, in which each output has its intercept and then its coefficients.

    `undetermined` marks the intercept and the columns whose parameters the data leave open.
    """

    parameters: Floats
    ranks: Array
    outcomes: Array
    errors: Floats
    undetermined: Array

    @classmethod
    def empty(cls, n_groups: int, outputs: int, width: int, has_errors: bool) -> "GroupResults":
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


def solve_groups(options: Options, data: Data, family: Family, grouping: Grouping) -> GroupResults:
    n_groups, width = len(grouping.sizes), data.n_cols + 1
    results = GroupResults.empty(n_groups, family.outputs, width, bool(options.covariance))
    if family.has_output_per_class and options.fit_intercept:
        _solve_by_classes(options, data, family, grouping, results)
    else:
        _solve(options, data, family.replace(constant=0.0), grouping, results)
    if not options.penalty.is_zero:  # Only the intercept can then run off.
        results.undetermined[:, 1:] = False
    return results


def _solve_by_classes(
    options: Options, data: Data, family: Family, grouping: Grouping, results: GroupResults
) -> None:
    """A group that lacks a class is separated, and is fitted on the classes that it has."""
    rows, groups = grouping.members()
    classes, width = data.y[rows].astype(np.intp), data.n_cols + 1
    is_present = np.zeros((len(grouping.sizes), family.outputs), bool)
    is_present[groups, classes] = True
    y = np.zeros(data.n_rows)
    y[rows] = (np.cumsum(is_present, axis=1) - 1)[groups, classes]
    renumbered, counts = data.with_targets(y), is_present.sum(axis=1)
    parameters = results.parameters.reshape(*is_present.shape, width)
    parameters[:, :, 0] = _ABSENT
    for count in np.unique(counts).tolist():
        chosen = np.flatnonzero(counts == count)
        some = grouping._replace(starts=grouping.starts[chosen], sizes=grouping.sizes[chosen])
        own = GroupResults.empty(len(chosen), count, width, bool(options.covariance))
        # With one class there is only the rank to find, which least squares on zeros gives.
        _solve(options, renumbered, family.with_classes(count) if count > 1 else SQUARED, some, own)
        places = np.nonzero(is_present[chosen])
        parameters[chosen[places[0]], places[1]] = own.parameters.reshape(-1, width)
        results.ranks[chosen], results.outcomes[chosen] = own.ranks, own.outcomes
        results.undetermined[chosen] = own.undetermined | (count < family.outputs)
        if count == 1:
            results.outcomes[chosen] = Outcome.SEPARATED
        elif count < family.outputs:
            results.outcomes[chosen[own.outcomes == Outcome.CONVERGED]] = Outcome.SEPARATED
        elif options.covariance:
            results.errors[chosen] = own.errors


def _solve(
    options: Options, data: Data, family: Family, grouping: Grouping, results: GroupResults
) -> None:
    if results.parameters.shape[1] <= _MOST_PARAMETERS and not (
        family.needs_threshold or (options.covariance and family.outputs > 1)
    ):
        _solve_small(options, data, family, grouping, results)
    for group in np.flatnonzero(results.outcomes == int(Outcome.RUNNING)).tolist():
        _solve_alone(options, _rows_of(data, grouping, group), family, results, group)


def _solve_small(
    options: Options, data: Data, family: Family, grouping: Grouping, results: GroupResults
) -> None:
    size, control = results.parameters.shape[1], options.control()[0]
    row_work = size * (size + 20)
    capacity = min(int(grouping.sizes.max()), int(_MOST_WORK / row_work))
    passes = 1 if family.is_quadratic and not options.penalty.has_lasso else _NEWTON_PASSES
    cuts = cut_into_tasks(grouping.sizes, _GROUP_WORK / row_work, _TASK_WORK / passes / row_work)

    def make_worker() -> Callable[[int], None]:
        window = Window(data, grouping.order, capacity)
        solver = GroupSolver(
            window,
            family,
            options.penalty,
            options.fit_intercept,
            control.tol,
            control.max_iter,
            options.covariance,
            options.weight_type == "frequency",
        )
        return lambda k: solver.fit(cuts[k], cuts[k + 1], grouping.starts, grouping.sizes, *results)

    pool.share(make_worker, len(cuts) - 1, pool.count_threads(data.n_threads))


def _rows_of(data: Data, grouping: Grouping, group: int) -> Data:
    start, stop = grouping.starts[group], grouping.starts[group] + grouping.sizes[group]
    order = grouping.order
    return data.slice(start, stop) if order is None else data.take(order[start:stop])


def _solve_alone(
    options: Options, data: Data, family: Family, results: GroupResults, group: int
) -> None:
    intercept = one_outcome_intercept(ScaledRows(data, options.fit_intercept, None, family))
    if intercept:
        results.parameters[group, 0], results.outcomes[group] = intercept, Outcome.SEPARATED
        results.ranks[group], results.undetermined[group] = _rank(options, data), True
        return
    has_scale = True
    design = Design(data, options.fit_intercept)
    try:
        family = with_threshold(Problem(design, family), options.penalty, allows_few=True)
    except CollapsedScale as collapse:  # The other groups still get their fits.
        family, has_scale = family.replace(delta=collapse.delta), False
    model, _ = fit_rows(options, Prepared(data, family))
    results.parameters[group] = arrays.by_output(model.intercept, model.coef).ravel()
    results.ranks[group] = -1 if model.rank is None else model.rank
    undetermined = model.details.undetermined
    if model.rank is None and options.penalty.is_zero:
        undetermined += find_undetermined_parameters(design)
    results.undetermined[group, list(undetermined)] = True
    results.outcomes[group] = Outcome[model.status.upper()] if has_scale else Outcome.STALLED
    if model.stderr is not None and has_scale:
        results.errors[group] = arrays.by_output(model.intercept_stderr, model.stderr).ravel()


def _rank(options: Options, data: Data) -> int:
    """The rank that `fit` would report, or -1. Least squares on zeros finds it with little work."""
    if not data.is_finite():
        raise NonFiniteStart
    zeros = Data(data.X, np.zeros(data.n_rows), data.weight, data.n_threads)
    model, _ = fit_rows(options, Prepared(zeros, SQUARED))
    return -1 if model.rank is None else model.rank
