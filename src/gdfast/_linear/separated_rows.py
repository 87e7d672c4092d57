"""The rows that a direction of separation leaves, which alone decide the finite coefficients.

A run ends at the first direction that it proves. By then a column of very uneven sizes may still
be unsettled, or may separate further rows. A fit of the other rows alone shows both.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._factors.counting import without_rows
from gdfast._linear.gains import gains, largest_gain, open_gains
from gdfast._linear.problem import Problem
from gdfast._linear.separation import Separation
from gdfast._linear.solution import Solution
from gdfast._losses.penalty import Penalty
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats

_ROUNDING = 1e-6  # A row with a smaller share of the largest gain is not separated.
_WORTH_A_MOVE = 1e-9  # The objective is promised to within ten times this of its infimum.


def in_gains(problem: Problem, separation: Separation) -> Floats:
    """The direction, at a length where every separated row gains over 1."""
    return separation.change / (_ROUNDING * largest_gain(problem.rows(), separation.change))


def other_rows(problem: Problem, separation: Separation) -> Data | None:
    """A row of classes stays unless it is separated from every other class."""
    direction, rows_of = in_gains(problem, separation), problem.rows().blueprint()
    return problem.data.derive(partial(_without_gains, rows_of, direction))


def _without_gains(
    rows_of: Callable[[Data], ScaledRows], direction: Floats, data: Data
) -> Data | None:
    return without_rows(data, _is_separated(direction, rows_of(data)))


def _is_separated(direction: Floats, rows: ScaledRows) -> Array:
    exists, _ = open_gains(rows)
    return np.asarray((gains(rows, direction) > 1).all(axis=0, where=exists) & exists.any(axis=0))


def problem_of(problem: Problem, rest: Data) -> tuple[Problem, float]:
    """The same model for rows that bear all of the loss, and their share of the weight."""
    data, family = problem.data, problem.family
    share = rest.total_weight * rest.weight_unit / (data.total_weight * data.weight_unit)
    family = family.replace(constant=family.constant / share)
    return Problem(problem.with_data(rest).design, family), share


def far_enough(
    problem: Problem,
    rest: Data,
    x: Floats,
    direction: Floats,
    is_removed: Callable[[ScaledRows], Array],
) -> Floats:
    """x, moved along the direction until the loss of the removed rows is only rounding."""
    family = problem.family
    floor = min(family.link(rest.summary().mean), 0) if family.has_counts else 0
    length = problem.rows().gather(partial(_length_needed, is_removed, x, direction, floor), max)
    return x + length * direction


def _length_needed(
    is_removed: Callable[[ScaledRows], Array],
    x: Floats,
    direction: Floats,
    floor: float,
    rows: ScaledRows,
) -> float:
    chosen = is_removed(rows)
    if not chosen.any():
        return 0.0
    few = rows.blueprint()(rows.data.take(np.flatnonzero(chosen)))
    z = few.margins(x)[0] + (0 if few.data.offset is None else few.data.offset)
    margins = np.where(few.data.y == rows.family.upper_limit, z, floor - z)
    return float(((rows.family.perfect_margin - margins) / gains(few, direction)[0]).max(initial=0))


def combine(problem: Problem, others: Problem, direction: Floats, further: Separation) -> Floats:
    """One direction for both. The first gains at least 1 on its rows, and moves no `others`."""
    second = further.change / largest_gain(others.rows(), further.change)
    return second + (1 + largest_gain(problem.rows(), second)) * direction


def refit(
    problem: Problem, penalty: Penalty, solution: Solution, solver: Callable[..., Solution]
) -> Solution:
    """The separated `solution`, completed by a fit of the rows that it leaves."""
    run, separation = solution.run, solution.separation
    assert separation
    if (rest := other_rows(problem, separation)) is None:
        return solution
    others, share = problem_of(problem, rest)
    inner = solver(others, penalty.times(1 / share), start=run.x)
    if inner.run.outcome not in (Outcome.CONVERGED, Outcome.SEPARATED):
        return solution
    if share * inner.run.value < run.value - _WORTH_A_MOVE:
        direction = in_gains(problem, separation)
        x = far_enough(problem, rest, inner.run.x, direction, partial(_is_separated, direction))
        # A long move magnifies the rounding in the direction, so its result is checked.
        if (value := problem.objective(penalty).start_value(x)) < run.value:
            run.x = x
            run.replace_value(value)
    if further := inner.separation:
        change = combine(problem, others, in_gains(problem, separation), further)
        columns = tuple(dict.fromkeys([*separation.columns, *further.columns]))
        separation = Separation(change, change, columns)
    left = inner.rest if further else others
    return solution._replace(separation=separation, rest=left, factors=inner.factors)
