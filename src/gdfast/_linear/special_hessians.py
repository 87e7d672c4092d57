"""Hessians that need NumPy: for dependent columns, for a faint ridge, and on working sets."""

from functools import partial
from itertools import combinations

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.tables import row_slices
from gdfast._design.decompose import stack_triangles
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._linalg.whitener import DAMPING, Cholesky, Product, Whitener
from gdfast._linear.hessians import DenseHessians, PythonHessians
from gdfast._linear.objective import RowObjective
from gdfast._losses.penalty import Penalty
from gdfast._runtime.resources import require_memory
from gdfast._types import Floats, Indices

_QR_ROUNDING = 1e-30  # A QR factor resolves this share of a column's sum of squares.
# These costs are in the entries of X that a pass reads in the same time.
_FACTOR_WORK, _SET_UP_WORK = 0.08, 5e5  # They are for each cubed parameter, and for Python's calls.
_ANY_LASSO = Penalty(l1=1.0)  # It leaves a Hessian as it is, with no ridge and no factor.
_LEAST_SPARE = 50  # A working set has room for so many more columns, so that it lasts a while.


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
    """Under l1 or bounds: only the columns in use, and those nearest to coming into use."""
    rows = objective.rows

    def source(
        x: Floats, value: float, gradient: Floats
    ) -> tuple[float, tuple[Indices, Floats, float]]:
        shape, penalty = (rows.outputs, rows.width), objective.penalty
        pull = penalty.pull(rows.units, x.reshape(shape), gradient.reshape(shape))
        n_used = int(np.count_nonzero(x.reshape(shape)[:, 1:].any(axis=0)))
        n_wanted = min(int(np.count_nonzero(pull > 1)), 2 * n_used)  # The set doubles at most.
        columns = strongest(pull, max(n_wanted, n_used) + max(_LEAST_SPARE, n_used // 8))
        index = (np.arange(rows.outputs)[:, None] * rows.width + np.r_[0, 1 + columns]).ravel()
        require_memory(5 * len(index) ** 2, f"{len(columns):,} columns in use", "Raise l1.")
        part = rows.blueprint(rows.units.of_columns(columns))(with_columns(rows.data, columns))
        hessians = DenseHessians(RowObjective(part, _ANY_LASSO), False)
        H, curvature = hessians.matrix_at(x[index])
        entries = rows.data.entries_per_row * rows.data.n_rows + 1
        cost = 1 + hessians.cost * part.data.entries_per_row * rows.data.n_rows / entries
        cost += (len(index) ** 3 * _FACTOR_WORK + _SET_UP_WORK) / entries / rows.outputs
        return curvature, (index, H, cost)

    return PythonHessians(objective, source)


def strongest(pull: Floats, count: int) -> Indices:
    """The columns with the most pull, in their own order."""
    if count >= len(pull):
        return np.arange(len(pull))
    return np.sort(np.argpartition(-pull, count)[:count])
