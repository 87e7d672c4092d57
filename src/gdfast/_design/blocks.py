"""Passes over the rows in NumPy, for work that is done at most once per fit."""

from collections.abc import Iterator

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import Extent
from gdfast._data.tables import row_slices
from gdfast._design.rows import ScaledRows
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Floats


def weighted_blocks(data: Data, at_least: int = 1) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Float64 copies of X and y without the rows of zero weight, and the normalised weights."""
    for rows in row_slices(data.X, at_least):
        X, y = data.X[rows], data.y[rows]
        weight = np.ones(len(y)) if data.weight is None else data.weight[rows]
        if not weight.all():
            if not (np.isfinite(X).all() and np.isfinite(y).all()):
                raise NonFiniteStart
            X, y, weight = X[weight > 0], y[weight > 0], weight[weight > 0]
        if len(y):
            yield X.astype(np.float64, order="C"), y.copy(), weight / data.total_weight * data.share


def exact_extent(data: Data) -> Extent:
    """The means and the ranges of all the rows, found without overflow or underflow."""
    extent = data.gather(_extent, Extent.merge)
    if not np.isfinite(extent.reach).all():
        raise NonFiniteStart
    return extent


def _extent(data: Data) -> Extent:
    first: Floats | None = None
    shift = reach = np.zeros(data.n_cols + 1)
    for X, y, weight in weighted_blocks(data):
        table = np.column_stack([y, X])
        if first is None:
            first = table[0].copy()
        table -= first  # This gives a constant column its exact centre.
        shift, reach = shift + weight @ table, np.maximum(reach, np.abs(table).max(axis=0))
    if first is None:
        raise NonFiniteStart
    return Extent(data.share, first + shift / data.share, reach)


def centred_blocks(rows: ScaledRows, means: Floats, factors: "Floats | None") -> Iterator[Floats]:
    """The columns in the rows' units, exactly centred, times `factors` and the weights' roots."""
    factors = np.ones(len(means)) if factors is None else factors
    for X, _, weight in weighted_blocks(rows.data, 4 * len(means)):
        rows.centre_in_place(X, means, factors, np.sqrt(weight))
        yield X
