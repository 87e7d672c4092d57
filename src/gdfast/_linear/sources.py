"""Hessians that take some NumPy: for awkward columns, and for a few of very many."""

from functools import partial

import numpy as np

from gdfast._linear.information import Whitened
from gdfast._objectives.data import Data
from gdfast._objectives.hessians import DenseHessians, PythonHessians
from gdfast._objectives.rows import RowObjective
from gdfast._objectives.tables import take_columns
from gdfast._objectives.whitener import Cholesky, Product, Whitener
from gdfast._runtime.resources import require_memory
from gdfast._types import Floats, Indices

_DAMPING = 1e-13  # of the diagonal, for where the curvature of some rows has underflowed
_LEAST_NEWCOMERS = 50


def whitened_hessians(rows: RowObjective, whitened: Whitened) -> PythonHessians:
    """For dependent or nearly dependent columns. Steps keep the coefficients' norm smallest."""

    basis, ridge = Whitener(whitened.basis, 1, 0), whitened.ridge(rows)

    def source(x: Floats, gradient: Floats) -> tuple[float, Whitener]:
        H = ridge + rows.gather(lambda part: whitened.hessian(part.data, part.row_terms(x)[1]))
        if not len(H):
            return 1.0, Whitener(np.zeros((1, rows.size)), 1, 0)
        H.flat[:: len(H) + 1] *= 1 + _DAMPING
        factor = Cholesky(len(H)).decompose(np.ascontiguousarray(H))
        return float(H.diagonal().mean()), Product(factor, basis)

    return PythonHessians(rows, source)


def working_set_hessians(rows: RowObjective) -> PythonHessians:
    """Under an l1 penalty: only the columns in use, and those that most want to be."""
    centre, scale, y_centre, y_factor = rows.units
    data, thresholds = rows.data, rows.l1 * scale * y_factor
    last: tuple[Indices, Floats, float] | None = None

    def source(x: Floats, gradient: Floats) -> tuple[float, tuple[Indices, Floats, bool]]:
        nonlocal last
        is_used = np.asarray(x.reshape(rows.outputs, -1)[:, 1:].any(axis=0))
        excess = np.abs(gradient.reshape(rows.outputs, -1)[:, 1:]).max(axis=0) - thresholds
        wanting = np.flatnonzero((excess > 0) & ~is_used)
        room = max(int(is_used.sum()), _LEAST_NEWCOMERS)
        is_used[wanting[np.argsort(-excess[wanting])[:room]]] = True
        columns = np.flatnonzero(is_used)
        index = (np.arange(rows.outputs)[:, None] * rows.width + np.r_[0, 1 + columns]).ravel()
        if last is None or rows.loss.name != "squared" or not np.isin(index, last[0]).all():
            require_memory(5 * len(index) ** 2, f"{len(columns):,} columns in use", "Raise l1.")
            part = rows.like(data.derive(partial(_with_columns, columns)))
            part.use_units(centre[columns], 1 / scale[columns], y_centre, 1 / y_factor)
            part.softness = rows.softness
            last = index, *DenseHessians(part, False).matrix_at(x[index])
        return last[2], (last[0], last[1], len(wanting) <= room)

    return PythonHessians(rows, source)


def _with_columns(columns: Indices, data: Data) -> Data:
    narrow = Data(take_columns(data.X, columns), data.y, data.weight, data.n_threads, data.offset)
    narrow.weight_unit = data.weight_unit
    return narrow
