"""What conjugate gradients are told about the Hessian of a linear model, without forming it."""

from functools import partial
from math import ceil
from typing import NamedTuple

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.data import Data
from gdfast._data.merging import join
from gdfast._data.tables import Sparse
from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._design.moments import Moments
from gdfast._design.null_vectors import random_flat_vector
from gdfast._design.rows import ScaledRows
from gdfast._linalg.whitener import Whitener
from gdfast._linear.objective import RowObjective
from gdfast._types import Floats, Indices

_SAMPLE_ROWS = 1000  # Columns that are well conditioned in so many rows are so in all.
_MOST_DENSE = 200  # Analysing more columns would cost as much as the fit.
_ILL_CONDITIONED = 1e6  # Up to this, conjugate gradients need only a few more steps.
_RESOLVED = 1e-9  # Conjugate gradients see any direction with this share of the usual curvature.
_TAKES_PART = 1e-9  # A column with a smaller share of a flat direction does not spoil its flatness.


class Block(NamedTuple):
    """Some columns' `places` among an output's parameters, and their principal `axes` as rows.

    A step of its `length` along an axis changes the predictions by 1, in root mean square.
    """

    places: Indices
    axes: Floats
    lengths: Floats

    def whitener(self) -> Whitener:
        return Whitener(np.ascontiguousarray(self.lengths[:, None] * self.axes), 1, 0)


def dense_block(objective: RowObjective, curvature: float) -> Block | None:
    """The dense columns that are nearly dependent, if there are any.

    The powers of a year are such columns. Their differences have too little curvature to show in a
    residual, so conjugate gradients would take the fit for converged without them.
    """
    rows, ridge = objective.rows, objective.penalty.ridge_per(curvature)

    def geometry_of(data: Data) -> Geometry:
        narrow = with_columns(data, columns)
        return Design(narrow, rows.fit_intercept).geometry(ridge.of_columns(columns))

    if rows.data.is_sparse:
        sample = rows.data.gather(_sample, lambda a, b: join([a, b]))
        if not isinstance(sample.X, Sparse):
            return None
        columns = np.flatnonzero(2 * np.bincount(sample.X.columns) > sample.n_rows)
        if not 2 <= len(columns) <= _MOST_DENSE:
            return None
        sampled = geometry_of(sample)
        if sampled.whitener.condition < _ILL_CONDITIONED and not sampled.dependent_columns:
            return None
    elif len(columns := _flat_columns(objective, curvature)) < 2:
        return None
    geometry = geometry_of(rows.data)
    if geometry.whitener.condition < _ILL_CONDITIONED:
        return None
    # The objective's columns are centred already, so the intercept's part is not needed.
    units = geometry.units.scale / rows.units.scale[columns]
    W = geometry.whitener.matrix[:, 1:] * units
    _, lengths, axes = np.linalg.svd(W[W.any(axis=1)], full_matrices=False)
    return Block(1 + columns, axes, lengths)


def _flat_columns(objective: RowObjective, curvature: float) -> Indices:
    """Those of tall, dense rows that take part in a direction with next to no curvature."""
    rows = objective.rows
    has_ridge = (
        objective.penalty.ridge_in(rows.units)[1:].min(initial=np.inf) > _RESOLVED * curvature
    )
    if (
        has_ridge
        or rows.data.n_weighted <= rows.width
        or (flat := random_flat_vector(rows)) is None
    ):
        return np.empty(0, np.intp)
    return np.flatnonzero(np.abs(flat[1:]) > _TAKES_PART * np.abs(flat).max())


def _sample(data: Data) -> Data:
    used = np.arange(data.n_rows) if data.weight is None else np.flatnonzero(data.weight)
    return data.take(used[:: ceil(len(used) / max(_SAMPLE_ROWS * data.share, 1))])


def curvature_scaling(
    objective: RowObjective, block: Block | None, x: Floats
) -> tuple[Floats, Floats]:
    """Per parameter, its column's mean by the rows' curvatures, and the centred Hessian's diagonal.

    A level that is being separated loses all its curvature, which fixed units cannot follow.
    The columns of a dense `block` get one common scale, which keeps their whitener intact.
    """
    rows = objective.rows
    sums, squares = rows.gather(partial(_curvature_sums, x))
    total = squares[:, :1]
    means = sums / np.where(total > 0, total, 1)
    variances = np.maximum(squares - sums * means, 0)
    variances[:, :1] = total
    variances += objective.penalty.ridge_in(rows.units)
    if block is not None:
        variances[:, block.places] = variances[:, block.places].min(axis=1, keepdims=True)
    return means.ravel(), variances.ravel()


def _curvature_sums(x: Floats, rows: ScaledRows) -> Floats:
    """For each output, the sums of the columns and of their squares, weighted by curvature."""
    data, curvatures = rows.data, rows.row_terms(x).curvatures
    if rows.outputs > 1:
        curvatures *= curvatures.sum(axis=0) - curvatures
    found = np.zeros((2, rows.outputs, rows.width))
    for k in np.flatnonzero(curvatures.any(axis=1)):
        weighted = Data(data.X, data.y, curvatures[k] / curvatures[k].max(), data.n_threads)
        moments = Moments(ScaledRows(weighted, rows.fit_intercept, rows.units))
        found[:, k, 0], found[:, k, 1:] = rows.fit_intercept, (moments.mean, moments.mean_square)
        found[:, k] *= curvatures[k].sum()
    return found
