"""What a direction in the parameters does to each row of a model for classes or counts.

A row's gain is the change in its prediction, with the sign that favours its own outcome. A row of
the multinomial loss has a gain over each other class. Gains come as a row of values per output.
"""

from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._linear.objective import RowObjective
from gdfast._types import Array, Floats


class Iterate(NamedTuple):
    """Parameters, and the slope below which a row is predicted perfectly there."""

    x: Floats
    perfect: float


def gains(rows: RowObjective, direction: Floats) -> Floats:
    """How much the direction favours each row's own outcome, over each other one."""
    z, y = rows.margins(direction), rows.data.y
    if rows.outputs > 1:
        return z[y.astype(np.intp), np.arange(len(y))] - z
    return np.where(y == 1, z, -z) if rows.loss.name == "logistic" else -z


def gains_gradient(rows: RowObjective, factors: Floats) -> Floats:
    """The gradient of `(factors * gains(rows, direction)).sum()` by the direction."""
    y = rows.data.y
    by_prediction = -factors
    if rows.outputs > 1:
        by_prediction[y.astype(np.intp), np.arange(len(y))] += factors.sum(axis=0)
    elif rows.loss.name == "logistic":
        by_prediction = np.where(y == 1, factors, -factors)
    return np.concatenate([column_sums(rows, values) for values in by_prediction])


def column_sums(rows: RowObjective, values: Floats) -> Floats:
    """The sum of each row times its value, in the objective's units and with the intercept first.

    It is a multiple of the gradient at zero of least squares on those values.
    """
    data = Data(rows.data.X, values, None, rows.data.n_threads)
    squares = RowObjective(data, 0, rows.fit_intercept)
    squares.use_units_of(rows)
    return -data.n_rows * squares.at(np.zeros(rows.width))[1]


def roles(rows: RowObjective) -> tuple[Array, Array]:
    """Which gains count at all, and which of them are open: they could grow for ever."""
    data = rows.data
    counts = np.ones((1, data.n_rows), bool) if data.weight is None else data.weight[None] > 0
    if rows.outputs > 1:
        counts = counts & (np.arange(rows.outputs)[:, None] != data.y)
        return counts, counts
    return counts, counts & ((data.y == 0) | ((data.y == 1) & (rows.loss.name == "logistic")))


def sides(rows: RowObjective, at: Iterate) -> tuple[Array, Array]:
    """Which gains are already perfect, and which others must be held."""
    counts, is_open = roles(rows)
    perfect = is_open & (np.abs(rows.row_terms(at.x)[0]) <= at.perfect)
    return perfect, counts & ~perfect


def largest_gain(user: RowObjective, change: Floats) -> float:
    """The most that a change of the parameters does to any row."""
    return float(user.gather(lambda part: _row_moves(part, change).max(), max))


def untouched_sums(user: RowObjective, change: Floats, negligible: float) -> Floats:
    """The number of rows that a change of the parameters leaves alone, and their columns' sums."""

    def sums(part: RowObjective) -> Floats:
        is_untouched = roles(part)[0].any(axis=0) & (_row_moves(part, change) <= negligible)
        found = column_sums(part, is_untouched.astype(np.float64))
        found[0] = is_untouched.sum()
        return found

    return user.gather(sums)


def _row_moves(rows: RowObjective, change: Floats) -> Floats:
    return np.asarray(np.abs(gains(rows, change)).max(axis=0, initial=0, where=roles(rows)[0]))
