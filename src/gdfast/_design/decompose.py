"""The geometry of data that a Gram matrix of the columns cannot settle: wide or ill-conditioned."""

from functools import reduce

import numpy as np

from gdfast._data.data import Data
from gdfast._data.rounding import SINGLE_LEVEL
from gdfast._data.tables import whole_factors
from gdfast._design.blocks import centred_blocks, use_exact_units
from gdfast._design.dependence import Dependence
from gdfast._design.geometry import EPSILON, Geometry, from_gram, with_ridge
from gdfast._design.moments import Gram, Moments
from gdfast._linalg.whitener import Cholesky, Whitener
from gdfast._linear.objective import RowObjective
from gdfast._runtime.resources import require_memory
from gdfast._types import Floats, Indices

_FLOAT32_FROM = 40  # columns; with fewer, reading X costs more than multiplying it
_FLOAT32_ROWS = 16  # per column; with fewer, the matrix is seldom well enough conditioned
_MEMORY_CHECK_FROM = 1 << 24  # entries; below this the check costs more than it could save
_WORKING_COPIES = 6  # of the Hessian, or of the rows when those are fewer
_WIDE_CONDITION = 1e8  # the rows' Gram matrix is inverted twice, so half the usual digits


def is_float32_worthwhile(data: Data, least_columns: int = _FLOAT32_FROM) -> bool:
    return (
        not data.is_sparse
        and data.n_cols >= least_columns
        and data.n_weighted >= _FLOAT32_ROWS * data.n_cols
    )


def analyse(objective: RowObjective, allow_float32: bool) -> Geometry:
    """Give the objective its units, and find its geometry in them."""
    n, d = objective.data.n_weighted, objective.size - 1
    if min(n, d) * d > _MEMORY_CHECK_FROM:
        require_memory(
            _WORKING_COPIES * min(n, d) * d,
            f"The Hessian of X, with {d:,} columns,",
            "Use method='auto' with no covariance, which needs none.",
        )
    is_wide = n - objective.fit_intercept < d
    if not is_wide:
        objective.use_sample_units()
        geometry, factors = None, whole_factors(objective.data.X)
        if allow_float32 and objective.data.is_in_memory and is_float32_worthwhile(objective.data):
            geometry = from_gram(objective, True, factors)
        geometry = geometry or from_gram(objective, False, factors)
        if geometry:
            return geometry
    with np.errstate(all="ignore"):
        moments = use_exact_units(objective)
        geometry = _from_rows(moments, _triangle(moments)) if is_wide else None
        geometry = geometry or _from_svd(moments, _triangle(moments))
    is_restricted = geometry.project is not None and not is_wide
    if objective.l2 and is_restricted and objective.data.coarsest_rounding() > SINGLE_LEVEL:
        # A direction that is lost to float16 is still long enough to move the ridge's optimum.
        gram = Gram(objective, False)
        return with_ridge(gram, geometry.rank, geometry.dependent_columns) or geometry
    return geometry


def _r_factor(A: Floats) -> Floats:
    return np.asarray(np.linalg.qr(A, mode="r"))


def _triangle(moments: Moments) -> Floats:
    """A matrix with the Gram matrix of the centred columns: their QR factor, or the few rows."""
    means = moments.columns[0][1:]
    empty = np.empty((0, len(means)))
    return moments.objective.gather(
        lambda part: reduce(_stack, centred_blocks(part, means), empty), _stack
    )


def _stack(upper: Floats, lower: Floats) -> Floats:
    R = np.vstack([upper, lower]) if len(upper) else lower
    return _r_factor(R) if len(R) > R.shape[1] else R


def _with_intercept(moments: Moments, W: Floats) -> Floats:
    """Rows of parameters for exactly centred columns, as rows for the objective's own."""
    result = np.zeros((len(W) + 1, W.shape[1] + 1))
    result[0, 0] = moments.objective.fit_intercept
    result[1:, 0], result[1:, 1:] = -(W @ moments.columns[0][1:]), W
    return result


def _inverse_root(H: Floats) -> tuple[Floats, float] | None:
    factor = Cholesky(len(H)).decompose(np.ascontiguousarray(H))
    if factor.n_skipped or not factor.find_condition() < _WIDE_CONDITION:
        return None
    return factor.matrix, factor.condition


def _from_rows(moments: Moments, rows: Floats) -> Geometry | None:
    """For independent rows, fewer than the columns. The answer is a combination of them."""
    objective, data = moments.objective, moments.objective.data
    means, _, norms = moments.columns
    scale = objective.units[1]
    spread = scale.min() / scale  # the user's units, up to a factor that keeps them finite
    A = np.multiply(rows, spread, out=rows)
    K = A @ A.T
    keep = np.arange(len(A))
    if objective.fit_intercept:  # centred rows sum to zero, so one is spare
        keep = np.delete(keep, K.diagonal().argmax())
    first = _inverse_root(K[np.ix_(keep, keep)]) if len(keep) else None
    if first is None or _may_be_rounding(data, np.linalg.norm(first[0]) * norms[1:] * spread):
        return None
    mixture = np.zeros((len(keep), len(A)))
    mixture[:, keep] = first[0]
    Q, T = mixture @ A, K @ mixture.T  # A = T Q, and Q has orthonormal rows
    second = _inverse_root(T.T @ T + objective.l2 * scale.min() ** 2 * np.eye(len(keep)))
    if second is None:
        return None

    def project(x: Floats) -> Floats:
        coef = (Q @ (x[1:] / spread)) @ Q * spread
        return np.r_[x[0] + means[1:] @ (x[1:] - coef), coef]

    condition = max(first[1], second[1])
    W = np.matmul(second[0], Q, out=A[: len(keep)])
    W *= spread
    whitener = Whitener(_with_intercept(moments, W), condition, 16 * EPSILON * condition)
    # A column whose axis lies within the span of the rows has a coefficient of its own.
    shared = np.flatnonzero(1 - np.einsum("ij,ij->j", Q, Q) > 64 * EPSILON * condition)
    return Geometry(moments, whitener, len(keep), tuple(shared.tolist()), project)


def _may_be_rounding(data: Data, ratios: Floats) -> bool:
    """`ratios` are the columns' norms over the least singular value."""
    return bool(
        ratios.max() * data.coarsest_rounding() >= 1 and (ratios * data.rounding()).max() >= 1
    )


def _significant_directions(data: Data, R: Floats) -> Floats:
    """The right singular vectors that exceed the rounding, for columns of unit norm.

    Where that is in doubt, each column is taken in units of its own rounding.
    """
    _, singular, V = np.linalg.svd(R, full_matrices=False)
    if (singular > data.coarsest_rounding()).all():
        return V
    levels = data.rounding()
    if levels.min() < levels.max():
        _, singular, V = np.linalg.svd(R * (levels.max() / levels), full_matrices=False)
    return V[singular > levels.max()]


def _choose_basis(V: Floats) -> Indices:
    """Well separated columns of V, one per row, by pivoted Gram-Schmidt."""
    left = np.einsum("ij,ij->j", V, V)
    found = np.zeros_like(V)
    basis = []
    for k in range(len(V)):
        j = int(left.argmax())
        found[k] = (V[:, j] @ V - found[:k, j] @ found[:k]) / np.sqrt(left[j])
        left -= found[k] ** 2
        left[j] = -1
        basis.append(j)
    return np.sort(np.array(basis, np.intp))


def _from_svd(moments: Moments, R: Floats) -> Geometry:
    objective, d = moments.objective, R.shape[1]
    means, squares, norms = moments.columns
    V = _significant_directions(objective.data, R / np.where(norms > 0, norms, 1)[1:])
    rank = min(len(V), objective.data.n_weighted - objective.fit_intercept)
    basis = np.arange(d) if rank == d else _choose_basis(V[:rank])
    Q, triangle = np.linalg.qr(R[:, basis])
    selection = np.zeros((rank, d))
    selection[np.arange(rank), basis] = 1
    selection = _with_intercept(moments, selection)

    def whiten(directions: Floats) -> Whitener:
        """The whitener within these directions: the intercept, then one per basic column."""
        top = triangle
        if objective.l2:
            penalty = (directions[1:] * np.sqrt(objective.penalties)).T
            top = _r_factor(np.vstack([triangle, penalty]))
        inverse = np.linalg.inv(top).T
        size = max(float(np.linalg.norm(inverse * np.linalg.norm(top, axis=0))), 1)
        W = np.vstack([directions[:1], inverse @ directions[1:]])
        return Whitener(W, size**2, min(4 * EPSILON * size, 0.25))

    if rank == d:
        return Geometry(moments, whiten(selection), rank)
    free = np.setdiff1d(np.arange(d), basis)
    table = np.linalg.solve(triangle, Q.T @ R[:, free])
    noise = np.linalg.norm(R[:, free] - R[:, basis] @ table, axis=0)
    noise += 4 * EPSILON * (np.sqrt(squares[1 + basis]) @ np.abs(table))
    table = np.vstack([means[1 + free] - means[1 + basis] @ table, table])
    whitener = np.eye(rank + 1)
    whitener[1:, 1:] = np.linalg.inv(triangle).T
    dependence = Dependence(
        np.r_[0, 1 + basis], 1 + free, table, objective.units[1], whitener, noise
    )
    if objective.l2:  # a ridge would make the directions of small columns all but parallel
        basis, selection = dependence.basis[1:] - 1, np.zeros((rank, d))
        selection[np.arange(rank), basis] = 1
        triangle, selection = _r_factor(R[:, basis]), _with_intercept(moments, selection)
    return Geometry(
        moments,
        whiten(dependence.project(selection)),
        rank,
        dependence.columns,
        dependence.project,
        None if objective.l2 else lambda: whiten(selection),
    )
