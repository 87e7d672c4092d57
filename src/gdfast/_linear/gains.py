"""What a direction in the parameters does to each row of a model for classes or counts.

A row's gain is the change in its prediction, with the sign that favours its own outcome. A row of
the multinomial loss has a gain over each other class. Gains come as a row of values per output.

A gain is open if it could grow for ever with a falling loss, as that of a zero count can. It is
perfect if it is open and has grown so far that its slope is negligible. Every other gain is held:
the loss would rise if it changed by much.
"""

from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import column_products
from gdfast._types import Array, Floats


class Iterate(NamedTuple):
    """Parameters, and the slope below which a row is predicted perfectly there."""

    x: Floats
    perfect: float


class Split(NamedTuple):
    perfect: Array
    held: Array


def gains(rows: ScaledRows, direction: Floats) -> Floats:
    """How much the direction favours each row's own outcome, over each other one."""
    z, y = rows.margins(direction), rows.data.y
    if rows.outputs > 1:
        return np.subtract(z[y.astype(np.intp), np.arange(len(y))], z, out=z)
    return np.where(y == rows.family.upper_limit, z, -z)


def gains_gradient(rows: ScaledRows, factors: Floats) -> Floats:
    """The gradient of `(factors * gains(rows, direction)).sum()` by the direction."""
    y = rows.data.y
    if rows.outputs > 1:
        by_prediction = np.negative(factors, order="C")
        by_prediction[y.astype(np.intp), np.arange(len(y))] += factors.sum(axis=0)
        return column_products(rows, by_prediction).ravel()
    return column_sums(rows, np.where(y == rows.family.upper_limit, factors[0], -factors[0]))


def column_sums(rows: ScaledRows, values: Floats) -> Floats:
    """The sum of each row times its value, in the rows' units and with the intercept first.

    It is a multiple of the gradient at zero of least squares on those values.
    """
    data = Data(rows.data.X, values, None, rows.data.n_threads)
    squares = ScaledRows(data, rows.fit_intercept, rows.units.with_target(0, 1))
    _, gradient = squares.loss_and_gradient(np.zeros(rows.width))
    return -data.n_rows * gradient


def open_gains(rows: ScaledRows) -> tuple[Array, Array]:
    """Which gains exist in rows with some weight, and which of those are open."""
    data = rows.data
    exists = np.ones((1, data.n_rows), bool) if data.weight is None else data.weight[None] > 0
    if rows.outputs > 1:
        exists = exists & (np.arange(rows.outputs)[:, None] != data.y)
        return exists, exists
    return exists, exists & (
        (data.y == rows.family.lower_limit) | (data.y == rows.family.upper_limit)
    )


def split_gains(rows: ScaledRows, at: Iterate) -> Split:
    exists, is_open = open_gains(rows)
    perfect = is_open & (np.abs(rows.row_terms(at.x).slopes) <= at.perfect)
    return Split(perfect, exists & ~perfect)


def largest_gain(rows: ScaledRows, change: Floats) -> float:
    """The most that a change of the parameters does to any row."""
    return float(rows.gather(lambda part: _row_moves(part, change).max(), max))


def untouched_sums(rows: ScaledRows, change: Floats, negligible: float) -> Floats:
    """The number of rows that a change of the parameters leaves alone, and their columns' sums."""

    def sums(part: ScaledRows) -> Floats:
        exists, _ = open_gains(part)
        is_untouched = exists.any(axis=0) & (_row_moves(part, change) <= negligible)
        found = column_sums(part, is_untouched.astype(np.float64))
        found[0] = is_untouched.sum()
        return found

    return rows.gather(sums)


def _row_moves(rows: ScaledRows, change: Floats) -> Floats:
    exists, _ = open_gains(rows)
    return np.asarray(np.abs(gains(rows, change)).max(axis=0, initial=0, where=exists))
