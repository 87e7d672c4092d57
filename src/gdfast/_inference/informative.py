"""The rows that say something of the coefficients that get errors.

Separated rows have no curvature left at the infimum. The only row of an absorbed level is fitted
exactly. Neither counts towards the corrections for small samples, as in fixest.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._factors.counting import LOW, OTHER, remove_levels
from gdfast._inference.estimate import NoErrors
from gdfast._linear.problem import Problem
from gdfast._linear.separated_rows import in_gains, other_rows
from gdfast._linear.solution import Solution
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats


class Informative(NamedTuple):
    """`problem` has no separated rows, and `share` is its part of the weight.

    `counted` has no singletons either. Each of them takes up one parameter, and does no more.
    `levels` counts those left in it, for each absorbed factor. Rows of classes are separated from
    only some classes, so they stay. `beyond` is then a direction that gains over 1 where they are.
    """

    problem: Problem
    share: float
    counted: Data
    levels: dict[int, int]
    beyond: "Floats | None"

    @property
    def n_singletons(self) -> int:
        return self.problem.data.n_weighted - self.counted.n_weighted


def _without_separated(problem: Problem, solution: Solution) -> Problem | None:
    if solution.rest or not solution.separation or problem.family.outputs > 1:
        return solution.rest or problem
    rest = other_rows(problem, solution.separation)
    return None if rest is None else problem.with_data(rest)


def count_separated(problem: Problem, solution: Solution) -> int:
    """The rows that are predicted perfectly. They are not counted for classes."""
    rest = _without_separated(problem, solution)
    return problem.data.n_weighted - (rest.data.n_weighted if rest else 0)


def informative_rows(
    problem: Problem, penalty: Penalty, solution: Solution, counts_rows: bool
) -> Informative:
    whole, has_classes, beyond = problem.data, problem.family.outputs > 1, None
    if solution.separation and has_classes:
        beyond = in_gains(problem, solution.separation)
    if (rest := _without_separated(problem, solution)) is None:
        raise NoErrors("there is no optimum for them to describe")
    factors, data = whole.structure.factors if whole.structure else (), rest.data
    share = data.total_weight * data.weight_unit / (whole.total_weight * whole.weight_unit)
    levels = {f: factor.n_levels for f, factor in enumerate(factors) if factor.is_absorbed}
    is_free = np.broadcast_to(penalty.is_unconstrained, whole.n_cols)
    counted: Data | None = data
    if free := [f for f in levels if is_free[factors[f].columns[0]] and not has_classes]:
        removed = remove_levels(data, free, partial(_kinds, counts_rows), 1, np.inf)
        for f in free:
            levels[f] = int(np.count_nonzero(removed.counts[removed.offsets[f] :][: levels[f]]))
        counted = removed.remaining(data)
    if counted is None:
        raise NoErrors("no rows are left over to estimate the noise from")
    return Informative(rest, share, counted, levels, beyond)


def _kinds(counts_rows: bool, data: Data) -> Array:
    """A row that stands for several is no singleton."""
    if counts_rows and data.weight is not None:
        return np.where(data.weight * data.weight_unit > 1, OTHER, LOW)
    return np.full(data.n_rows, LOW, np.uint8)
