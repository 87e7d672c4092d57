"""Hessians that need NumPy: for dependent columns, for a faint ridge, and on working sets."""

from functools import partial
from itertools import combinations

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import row_slices, take_columns
from gdfast._design.decompose import stack_triangles
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._linalg.whitener import DAMPING, Cholesky, Product, Whitener
from gdfast._linear.hessians import DenseHessians, PythonHessians
from gdfast._linear.objective import RowObjective
from gdfast._runtime.resources import require_memory
from gdfast._types import Floats, Indices

_QR_ROUNDING = 1e-30  # A QR factor resolves this share of a column's sum of squares.
_LEAST_NEWCOMERS = 50  # A working set may always take in so many more columns.


def whitened_hessians(objective: RowObjective, whitened: Whitened) -> PythonHessians:
    """For dependent or nearly dependent columns. Steps keep the coefficients' norm smallest."""
    rows, penalty = objective.rows, objective.penalty
    basis, ridge = Whitener(whitened.basis, 1, 0), whitened.ridge(penalty)

    def source(x: Floats, value: float, gradient: Floats) -> tuple[float, Whitener]:
        H = ridge + rows.gather(
            lambda part: whitened.hessian(part.data, part.row_terms(x).curvatures)
        )
        if not len(H):
            return 1.0, Whitener(np.zeros((1, rows.size)), 1, 0)
        H.flat[:: len(H) + 1] *= 1 + DAMPING
        factor = Cholesky(len(H)).decompose(np.ascontiguousarray(H))
        curvature = float(H.diagonal().mean())
        if penalty.has_ridge and factor.hides_gain(value):
            return curvature, factor_rows(objective, whitened.basis, x, value)
        return curvature, Product(factor, basis)

    return PythonHessians(objective, source)


def factor_rows(objective: RowObjective, basis: Floats, x: Floats, value: float) -> Whitener:
    """The Hessian's whitener within the rows of `basis`, by a QR decomposition of the data.

    It resolves curvatures down to 1e-30 of the largest, where a Cholesky factor loses those below
    1e-13. A small ridge on rows that can be fitted exactly leaves such curvatures.
    """
    from scipy.linalg import solve_triangular

    rows = objective.rows
    ridge = objective.penalty.ridge_in(rows.units, rows.outputs)
    R = rows.gather(partial(_root_of_hessian, basis, x), stack_triangles)
    damping = np.maximum(DAMPING * value, _QR_ROUNDING * np.square(R).sum(axis=0))
    R = stack_triangles(R, np.vstack([(basis * np.sqrt(ridge)).T, np.diag(np.sqrt(damping))]))
    return Whitener(np.ascontiguousarray(solve_triangular(R, basis, trans="T")), 1, 0)


def _root_of_hessian(basis: Floats, x: Floats, rows: ScaledRows) -> Floats:
    """A matrix R for which R.T @ R is the unpenalised Hessian within the basis."""
    X, curvatures = rows.data.X, rows.row_terms(x).curvatures
    centre, scale = rows.units.centre, rows.units.scale
    by_output = basis.reshape(len(basis), rows.outputs, rows.width).transpose(1, 2, 0)
    R = np.empty((0, len(basis)))
    for part in row_slices(X, 4 * len(basis)):
        used = curvatures[:, part].any(axis=0)
        weights = curvatures[:, part][:, used, None]
        z = (X[part][used] - centre) * scale @ by_output[:, 1:] + by_output[:, :1]
        if rows.outputs == 1:
            R = stack_triangles(R, np.sqrt(weights[0]) * z[0])
        for a, b in combinations(range(rows.outputs), 2):
            R = stack_triangles(R, np.sqrt(weights[a] * weights[b]) * (z[a] - z[b]))
    return R


def working_set_hessians(objective: RowObjective) -> PythonHessians:
    """Under an l1 penalty: only the columns in use, and those whose slopes exceed it the most."""
    rows, penalty = objective.rows, objective.penalty
    thresholds = penalty.l1 * rows.units.scale * rows.units.y_factor
    index, H, curvature = np.empty(0, np.intp), np.empty((0, 0)), 0.0

    def source(
        x: Floats, value: float, gradient: Floats
    ) -> tuple[float, tuple[Indices, Floats, bool]]:
        nonlocal index, H, curvature
        is_used = np.asarray(x.reshape(rows.outputs, -1)[:, 1:].any(axis=0))
        excess = np.abs(gradient.reshape(rows.outputs, -1)[:, 1:]).max(axis=0) - thresholds
        violators = np.flatnonzero((excess > 0) & ~is_used)
        room = max(int(is_used.sum()), _LEAST_NEWCOMERS)  # The set doubles at most.
        is_used[violators[np.argsort(-excess[violators])[:room]]] = True
        columns = np.flatnonzero(is_used)
        needed = (np.arange(rows.outputs)[:, None] * rows.width + np.r_[0, 1 + columns]).ravel()
        if not (rows.family.is_quadratic and np.isin(needed, index).all()):
            require_memory(5 * len(needed) ** 2, f"{len(columns):,} columns in use", "Raise l1.")
            narrow = rows.data.derive(partial(with_columns, columns))
            assert narrow is not None
            part = rows.blueprint(rows.units.of_columns(columns))(narrow)
            hessians = DenseHessians(RowObjective(part, penalty.of_columns(columns)), False)
            index, (H, curvature) = needed, hessians.matrix_at(x[needed])
        return curvature, (index, H, len(violators) <= room)

    return PythonHessians(objective, source)


def with_columns(columns: Indices, data: Data) -> Data:
    narrow = Data(take_columns(data.X, columns), data.y, data.weight, data.n_threads, data.offset)
    narrow.weight_unit = data.weight_unit
    return narrow
