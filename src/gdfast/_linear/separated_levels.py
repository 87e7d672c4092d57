"""Fits in which some levels have only zeros, or only one class.

The effects of such levels have no finite optimum, and Newton's method would follow them for dozens
of steps. But at the infimum their rows have no loss and no influence. So the other rows are fitted
alone, and those effects are then set far enough out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._design.rows import ScaledRows
from gdfast._factors.counting import HIGH, LOW, OTHER, Removed, remove_levels
from gdfast._linear.gains import gains, largest_gain
from gdfast._linear.problem import Problem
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
    share = rest.total_weight * rest.weight_unit / (data.total_weight * data.weight_unit)
    family = family.replace(constant=family.constant / share)
    others = Problem(Design(rest, problem.fit_intercept), family)
    solution = solver(others, penalty.times(1 / share))
    run, rows, direction = solution.run, problem.rows(), _direction(problem, removed, factors)
    floor = min(family.link(rest.summary().mean), 0) if family.has_counts else 0
    length = rows.gather(partial(_length_needed, removed, run.x, direction, floor), max)
    run.x = run.x + length * direction
    run.scale_values(share)
    if solution.separation:
        other = solution.separation.change
        other = other / largest_gain(others.rows(), other)
        direction = other + (1 + largest_gain(rows, other)) * direction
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


def _length_needed(
    removed: Removed, x: Floats, direction: Floats, floor: float, rows: ScaledRows
) -> float:
    data = rows.data
    chosen = removed.is_row_removed(data) & (data.weight is None or data.weight > 0)
    if not chosen.any():
        return 0.0
    few = rows.blueprint()(data.take(np.flatnonzero(chosen)))
    z = few.margins(x)[0] + (0 if few.data.offset is None else few.data.offset)
    margins = np.where(few.data.y == rows.family.upper_limit, z, floor - z)
    return float(((rows.family.perfect_margin - margins) / gains(few, direction)[0]).max(initial=0))
