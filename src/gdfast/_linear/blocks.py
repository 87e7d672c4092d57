"""Walks over the rows in NumPy, for work that is done at most once per fit."""

from collections.abc import Iterator

import numpy as np

from gdfast._objectives.data import Data
from gdfast._objectives.gram import Moments
from gdfast._objectives.rows import RowObjective
from gdfast._objectives.tables import Columns, Table
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Floats

_BLOCK_ENTRIES = 1 << 15  # a block and its temporaries stay in the L2 cache


def row_slices(X: Table, at_least: int = 1) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // max(X.shape[-1] if len(X.shape) > 1 else 1, 1), at_least)
    return (slice(start, start + step) for start in range(0, X.shape[0], step))


def weighted_blocks(data: Data, at_least: int = 1) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Float64 copies of X and y without the rows of zero weight, and weights that sum to 1."""
    for rows in row_slices(data.X, at_least):
        X, y = data.X[rows], data.y[rows]
        weight = np.ones(len(y)) if data.weight is None else data.weight[rows]
        if not weight.all():
            if not (np.isfinite(X).all() and np.isfinite(y).all()):
                raise NonFiniteStart
            X, y, weight = X[weight > 0], y[weight > 0], weight[weight > 0]
        if len(y):
            yield X.astype(np.float64, order="C"), y.copy(), weight / data.total_weight


def use_exact_units(objective: RowObjective) -> Moments:
    """Centre and scale by all the rows, in a way that neither overflows nor underflows."""
    data = objective.data
    first: Floats | None = None
    shift = reach = np.zeros(objective.size)
    for X, y, weight in weighted_blocks(data):
        table = np.column_stack([y, X])
        if first is None:
            first = table[0].copy() if objective.fit_intercept else np.zeros(objective.size)
        table -= first  # so that a constant column gets its exact centre
        shift, reach = shift + weight @ table, np.maximum(reach, np.abs(table).max(axis=0))
    if first is None or not np.isfinite(reach).all():
        raise NonFiniteStart
    centre = first + shift if objective.fit_intercept else first
    objective.use_units(centre[1:], reach[1:], centre[0], reach[0])
    return Moments(objective)


def centred_blocks(moments: Moments, at_least: int) -> Iterator[Floats]:
    """The columns in the objective's units, exactly centred, times the roots of the weights."""
    centre, scale, _, _ = moments.objective.units
    means = moments.columns[0][1:]
    for X, _, weight in weighted_blocks(moments.objective.data, at_least):
        X -= centre
        X *= scale
        X -= means
        X *= np.sqrt(weight)[:, None]
        yield X


def row_major(X: "Array | Columns") -> Array:
    """A C-ordered copy, made in blocks that fit the cache and let Ctrl-C through."""
    copy = np.empty(X.shape, X[:1].dtype)
    for rows in row_slices(X, 64):
        copy[rows] = X[rows]
    return copy
