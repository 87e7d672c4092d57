"""Fits every group: small ones in compiled tasks on all threads, the rest as `fit` would."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._groups.solver import GroupSolver
from gdfast._inference.dependence import find_rank
from gdfast._inference.sandwich import POWERS
from gdfast._inputs import arrays
from gdfast._inputs.grouping import Grouping
from gdfast._inputs.targets import Prepared
from gdfast._linear.pilot import CollapsedScale, with_parameter
from gdfast._linear.problem import Problem
from gdfast._losses.family import Family
from gdfast._runtime import pool
from gdfast._runtime.resources import require_memory
from gdfast._solvers.monitor import NonFiniteStart, Outcome
from gdfast._types import Array, Floats

_MOST_PARAMETERS = 200  # With more, `fit` may do without a Hessian.
# The work of a pass is counted as rows * parameters * (parameters + 20).
_MOST_WORK = 5e7  # A larger group gains more from threads of its own than it loses to set-up.
_TASK_WORK = 2e7  # This takes about half a millisecond, after which a thread looks for Ctrl-C.
_GROUP_WORK = 1e4  # A group costs this much whatever its size.
_NEWTON_PASSES = 8  # A typical run of Newton's method takes this many.
_ABSENT_SHARE = 4e-18  # A class that a group lacks gets about this probability.
_LEAST_SQUARES = Options(loss="squared", l2=0.0, l1=0.0, fit_intercept=True)


class GroupResults(NamedTuple):
    """A row per group, in which each output has its intercept and then its coefficients.

    `undetermined` marks the intercept and the columns whose parameters the data do not determine.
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
        errors = np.full((n_groups, size if has_errors else 0), np.nan)
        ranks, outcomes = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int8)
        undetermined = np.zeros((n_groups, width), np.int8)
        return cls(np.zeros((n_groups, size)), ranks, outcomes, errors, undetermined)


def solve_groups(options: Options, data: Data, family: Family, grouping: Grouping) -> GroupResults:
    # A Gram matrix reveals any X or y that is not finite, but it does not read the offsets.
    if data.offset is not None and not np.isfinite(data.offset[grouping.used_rows]).all():
        raise NonFiniteStart
    n_groups, width = len(grouping.sizes), data.n_cols + 1
    results = GroupResults.empty(n_groups, family.outputs, width, bool(options.covariance))
    if options.fit_intercept and family.has_output_per_class:
        _solve_by_classes(options, data, family, grouping, results)
    else:
        # A loss of the residual gets centred targets, for which the intercept starts at zero.
        if options.fit_intercept and not (family.is_residual or family.is_custom):
            _fit_null_models(data, family, grouping, results)
        _solve(options, data, family.replace(constant=0.0), grouping, results)
    if not options.fit_intercept:
        results.undetermined[:, 0] = False
    if not options.penalty.is_zero:  # A penalty determines the coefficients that it acts on.
        results.undetermined[:, 1:] &= options.penalty.is_unpenalised
    return results


@np.errstate(all="ignore")  # A start that is not finite sends its group to `fit`.
def _fit_null_models(data: Data, family: Family, grouping: Grouping, results: GroupResults) -> None:
    """Start each group's intercept at the link of its mean target, less its mean offset.

    That finishes a group with one outcome, whose targets are all at the same limit of the mean.
    """
    rows, by_start = grouping.used_rows, np.argsort(grouping.starts, kind="stable")
    y, weight = data.y[rows], None if data.weight is None else data.weight[rows]

    def reduce(operation: np.ufunc, values: Floats) -> Floats:
        found = np.empty(len(by_start))
        found[by_start] = operation.reduceat(values, grouping.starts[by_start])
        return found

    def mean(values: Floats) -> Floats:
        if weight is None:
            return reduce(np.add, values) / grouping.sizes
        return reduce(np.add, weight * values) / reduce(np.add, weight)

    sides = reduce(np.logical_and, y == family.upper_limit)
    sides -= reduce(np.logical_and, y == family.lower_limit)
    means, places = np.unique(mean(y), return_inverse=True)
    links = np.array([*map(family.link, means.tolist())])[places]
    results.parameters[:, 0] = np.where(sides, sides * family.perfect_margin, links)
    if data.offset is not None:  # With one outcome, the intercept must outweigh every offset.
        offset = data.offset[rows]
        largest = reduce(np.maximum, np.abs(offset))
        results.parameters[:, 0] += np.where(sides, sides * largest, -mean(offset))
    _mark_one_outcome(data, grouping, results, np.flatnonzero(sides))


def _mark_one_outcome(data: Data, grouping: Grouping, results: GroupResults, chosen: Array) -> None:
    """Such groups are separated. Only their ranks are unknown, and least squares finds them."""
    if len(chosen):
        own = solve_groups(_LEAST_SQUARES, data, _LEAST_SQUARES.family, _take(grouping, chosen))
        results.ranks[chosen], results.outcomes[chosen] = own.ranks, Outcome.SEPARATED
        results.undetermined[chosen] = True


def _take(grouping: Grouping, chosen: Array) -> Grouping:
    return grouping._replace(starts=grouping.starts[chosen], sizes=grouping.sizes[chosen])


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
    parameters[~is_present, 0] = family.link(_ABSENT_SHARE)
    _mark_one_outcome(renumbered, grouping, results, np.flatnonzero(counts == 1))
    for count in np.unique(counts[counts > 1]).tolist():
        chosen = np.flatnonzero(counts == count)
        own = GroupResults.empty(len(chosen), count, width, bool(options.covariance))
        _solve(options, renumbered, family.with_classes(count), _take(grouping, chosen), own)
        members, present = np.nonzero(is_present[chosen])
        parameters[chosen[members], present] = own.parameters.reshape(-1, width)
        results.ranks[chosen], results.outcomes[chosen] = own.ranks, own.outcomes
        results.undetermined[chosen] = own.undetermined | (count < family.outputs)
        if count < family.outputs:
            results.outcomes[chosen[own.outcomes == Outcome.CONVERGED]] = Outcome.SEPARATED
        else:
            results.errors[chosen] = own.errors


def _solve(
    options: Options, data: Data, family: Family, grouping: Grouping, results: GroupResults
) -> None:
    penalty = options.penalty
    # The compiled solver has one penalty for all groups, which acts on every column or on none.
    is_plain = options.is_standardised is None and penalty.bounds is None
    is_plain = is_plain and (penalty.is_zero or not penalty.has_free_columns)
    is_special = family.needs_pilot or (options.covariance and family.outputs > 1)
    is_special = is_special or family.is_custom or family.has_kink or options.covariance == "quasi"
    if options.covariance in POWERS and options.weight_type == "frequency":
        # The compiled errors know the scatter of trials about their proportion only for log odds.
        has_trials = family.has_proportions and data.summary().fractional > 0
        is_special = is_special or (has_trials and not family.is_canonical)
    if results.parameters.shape[1] <= _MOST_PARAMETERS and is_plain and not is_special:
        _solve_small(options, data, family, grouping, results)
    for group in np.flatnonzero(results.outcomes == int(Outcome.RUNNING)).tolist():
        start, stop = grouping.starts[group], grouping.starts[group] + grouping.sizes[group]
        order = grouping.order
        rows = data.slice(start, stop) if order is None else data.take(order[start:stop])
        _solve_alone(options, rows, family.for_targets(rows), results, group)


def _solve_small(
    options: Options, data: Data, family: Family, grouping: Grouping, results: GroupResults
) -> None:
    size = results.parameters.shape[1]
    row_work = size * (size + 20)
    most_rows = min(int(grouping.sizes.max()), int(_MOST_WORK / row_work))
    passes = 1 if family.is_quadratic and not options.penalty.has_lasso else _NEWTON_PASSES
    # The groups are cut into tasks of about equal work, which is counted in rows.
    rows_done = grouping.sizes + int(_GROUP_WORK / row_work)
    np.cumsum(rows_done, out=rows_done)
    marks = np.arange(0, rows_done[-1], int(_TASK_WORK / passes / row_work))
    cuts = [*np.unique(np.searchsorted(rows_done, marks)).tolist(), len(rows_done)]

    def make_worker() -> Callable[[int], None]:
        solver = GroupSolver(options, data, family, grouping, results, most_rows)
        return lambda task: solver.fit(cuts[task], cuts[task + 1])

    pool.share(make_worker, len(cuts) - 1, pool.count_threads(data.n_threads))


def _solve_alone(
    options: Options, data: Data, family: Family, results: GroupResults, group: int
) -> None:
    design, has_scale = Design(data, options.fit_intercept), True
    try:
        if family.needs_pilot:
            family = with_parameter(Problem(design, family), options.penalty_for(design), True)
    except CollapsedScale as collapse:  # The other groups still get their fits.
        family, has_scale = family.replace(delta=collapse.delta), False
    model, _ = fit_rows(options, Prepared(data, family))
    results.parameters[group] = arrays.by_output(model.intercept, model.coef).ravel()
    results.ranks[group] = -1 if model.rank is None else model.rank
    undetermined = model.details.undetermined
    if model.rank is None and options.penalty.is_zero:
        undetermined += find_rank(design).undetermined
    results.undetermined[group] = False
    results.undetermined[group, list(undetermined)] = True
    results.outcomes[group] = Outcome[model.status.upper()] if has_scale else Outcome.STALLED
    if model.stderr is not None and has_scale:
        results.errors[group] = arrays.by_output(model.intercept_stderr, model.stderr).ravel()
