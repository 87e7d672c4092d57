"""Stochastic epochs over a linear model's rows: their order, and what `"auto"` makes of them."""

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Columns, Sparse, row_major, row_slices
from gdfast._design.rows import ScaledRows
from gdfast._linear.epochs import Epochs
from gdfast._linear.objective import RowObjective
from gdfast._types import Floats
from gdfast.methods import SGD, Adam, FirstOrder

_HEAVY_ROW = 2  # A row with more than this times the mean curvature is split into lighter visits.
_RELAY_BYTES = 1 << 23  # Smaller data stay in the shared cache, and so leave little to gain.
_BLOCK_BYTES = 1 << 17  # A relay's block must fit in one core's own cache.
_MOST_BLOCK_ROWS = 512  # Its turn must be short, even if each step is slow.
_FEWEST_BLOCK_ROWS = 16  # With fewer, handing over the coefficients costs more than the steps.


def is_summed(method: FirstOrder) -> bool:
    if isinstance(method, Adam) or method.learning_rate == "auto":
        return False
    return method.reduction == "sum"


def make_epochs(
    objective: RowObjective, method: SGD | Adam, seed: int, visits: "Floats | None"
) -> Epochs:
    """Sweeps in which row i comes `visits[i]` times, each with that share of its weight."""
    data = objective.rows.data
    X, weight, order = data.X, data.weight, None
    if method.shuffle and data.n_cols > 1 and not isinstance(X, Sparse):
        is_scattered = isinstance(X, Columns) or abs(X.strides[1]) > abs(X.strides[0])
        X = row_major(X) if is_scattered else X
    if visits is not None:
        order = np.repeat(np.arange(data.n_rows, dtype=np.int64), visits.astype(np.intp))
        weight = (1 if weight is None else weight) / np.maximum(visits, 1)
    elif weight is not None and data.n_weighted < data.n_rows:
        order = np.flatnonzero(weight).astype(np.int64, copy=False)
    batch_size = int(min(method.batch_size or data.n_rows, 2 * data.n_rows))
    epochs = Epochs(
        objective,
        Data(X, data.y, weight, offset=data.offset),
        order,
        batch_size,
        method.shuffle,
        is_summed(method),
        seed,
    )
    if method.shuffle and order is None and isinstance(X, np.ndarray) and X.nbytes >= _RELAY_BYTES:
        block_rows = min(_BLOCK_BYTES // X[0].nbytes, _MOST_BLOCK_ROWS)
        if block_rows >= _FEWEST_BLOCK_ROWS:
            epochs.use_relay(block_rows - block_rows % 8)
    return epochs


def row_curvatures(rows: ScaledRows) -> Floats:
    """The largest eigenvalue of each row's share of the Hessian, on the scale of their mean."""
    data = rows.data
    centre, scale = rows.units.centre, rows.units.scale
    result = np.empty(data.n_rows)
    with np.errstate(all="ignore"):
        if isinstance(X := data.X, Sparse):  # Its gaps are not centred.
            squares = ((X.values - centre[X.columns]) * scale[X.columns]) ** 2
            result = np.add.reduceat(np.r_[squares, 0], X.starts[:-1]) * (np.diff(X.starts) > 0)
        else:
            for part in row_slices(X):
                block = (X[part] - centre) * scale
                result[part] = np.einsum("ij,ij->i", block, block)
        result += rows.fit_intercept
        if data.weight is not None:
            weight = data.weight / data.total_weight * data.n_weighted
            result = np.where(weight > 0, result * weight, 0)
    return result


def variance_reduced_epochs(
    objective: RowObjective, method: SGD | Adam, seed: int
) -> tuple[Epochs, float]:
    """Epochs in which no visit is much steeper than the mean, and a stable rate for their steps."""
    data, curvatures = objective.rows.data, row_curvatures(objective.rows)
    limit = max(_HEAVY_ROW * curvatures.sum() / data.n_weighted, 1)
    visits, steepest = None, curvatures.max()
    if steepest > 2 * limit:  # Otherwise one rare row would set the rate for all.
        visits = np.maximum(
            np.ceil(curvatures / limit), True if data.weight is None else data.weight > 0
        )
        steepest = limit * visits.sum() / data.n_weighted
    rate = 1 / (1 + steepest / min(method.batch_size or 1, data.n_weighted))
    if isinstance(method, SGD) and not method.dampened:
        rate *= 1 - (method.momentum or 0)
    epochs = make_epochs(objective, method, seed, visits)
    if isinstance(X := data.X, Sparse):
        if visits is None:
            visits = np.ones(data.n_rows) if data.weight is None else np.sign(data.weight)
        touches = np.bincount(X.columns, np.repeat(visits, np.diff(X.starts)), data.n_cols)
        epochs.use_rarity(visits.sum() / np.maximum(touches, 1))
    return epochs, rate
