"""Fits in which some levels have only zeros, or only one class.

The effects of such levels have no finite optimum, and Newton's method would follow them for dozens
of steps. But at the infimum their rows have no loss and no influence. So the other rows are fitted
alone, and those effects are then set far enough out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._factors.counting import HIGH, LOW, OTHER, Removed, remove_levels
from gdfast._linear.problem import Problem
from gdfast._linear.separated_rows import combine, far_enough, problem_of
from gdfast._linear.separation import Separation
from gdfast._linear.solution import Solution
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats

# Each round can multiply the sizes in the direction. Any later levels are left to Newton's method.
_MOST_ROUNDS = 8


def solve(
    problem: Problem, penalty: Penalty, solver: Callable[[Problem, Penalty], Solution]
) -> Solution:
    data, family, structure = problem.data, problem.family, problem.data.structure
    assert structure
    is_free = np.broadcast_to(penalty.is_unconstrained, data.n_cols)
    # A reference level moves with the intercept.
    factors = [
        f
        for f, (columns, drops_first, _) in enumerate(structure.factors)
        if is_free[columns.start : columns.stop].all() and drops_first == problem.fit_intercept
    ]
    if not factors:
        return solver(problem, penalty)
    removed = remove_levels(data, factors, partial(_kinds, family), np.inf, _MOST_ROUNDS)
    if not removed.rounds.any() or (rest := removed.remaining(data)) is None:
        return solver(problem, penalty)
    others, share = problem_of(problem, rest)
    solution = solver(others, penalty.times(1 / share))
    run, direction = solution.run, _direction(problem, removed, factors)
    run.x = far_enough(problem, rest, run.x, direction, partial(_is_removed, removed))
    run.scale_values(share)
    if solution.separation:
        direction = combine(problem, others, direction, solution.separation)
    if run.outcome == Outcome.CONVERGED:
        run.outcome = Outcome.SEPARATED
    moved = np.flatnonzero(np.abs(direction[1:]) > 1e-7).tolist()
    if solution.separation:
        columns = tuple(dict.fromkeys([*solution.separation.columns, *moved]))
        separation = Separation(direction, direction, columns)
        return solution._replace(separation=separation, geometry=None, factors=None)
    found = {
        f: removed.rounds[removed.offsets[f] :][: structure.factors[f].n_levels] for f in factors
    }
    levels = {
        structure.factors[f].columns.start: own.nonzero()[0]
        for f, own in found.items()
        if own.any()
    }
    # The dummies of one factor's levels are independent, and here nothing else is redundant.
    n_free = solution.factors.rank[0].n_free if solution.factors and len(levels) == 1 else 0
    n_free += int(np.count_nonzero(removed.rounds))
    return solution._replace(
        separation=Separation(direction, direction, tuple(moved), levels),
        geometry=None,
        rest=others,
        is_full_rank=len(levels) == 1 and n_free == problem.width - (not problem.fit_intercept),
    )


def _kinds(family: Family, data: Data) -> Array:
    kinds = np.full(data.n_rows, OTHER, np.uint8)
    kinds -= np.uint8(OTHER - LOW) * (data.y == family.lower_limit)
    kinds -= np.uint8(OTHER - HIGH) * (data.y == family.upper_limit)
    return kinds


def _direction(problem: Problem, removed: Removed, factors: list[int]) -> Floats:
    """Parameters that move each removed row by 1 or more towards its outcome, and no other row.

    A row's levels in the other factors may be removed later, for the opposite outcome. So each
    round moves further than all of those together.
    """
    assert problem.data.structure
    last, sizes = removed.rounds.max(), [1.0]
    n_opposed = (len(factors) - 1) * (removed.is_high.any())
    for _ in range(last - 1):
        sizes.append(1 + n_opposed * sizes[-1])
    effects = np.array([0, *sizes[::-1]])[removed.rounds] * np.where(removed.is_high, 1, -1)
    direction = np.zeros(problem.width)
    for f in factors:
        factor = problem.data.structure.factors[f]
        own = effects[removed.offsets[f] :][: factor.n_levels]
        if factor.drops_first:
            direction[0], own = direction[0] + own[0], own[1:] - own[0]
        direction[1 + factor.columns.start : 1 + factor.columns.stop] = own
    return direction


def _is_removed(removed: Removed, rows: ScaledRows) -> Array:
    return removed.is_row_removed(rows.data) & (rows.data.weight is None or rows.data.weight > 0)
