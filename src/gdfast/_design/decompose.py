"""The `Geometry` of wide or ill-conditioned data, for which a Gram matrix is not good enough."""

from functools import reduce

import numpy as np

from gdfast._data.data import Data
from gdfast._design.blocks import centred_blocks
from gdfast._design.dependence import Dependence
from gdfast._design.geometry import EPSILON, Geometry
from gdfast._design.moments import Moments
from gdfast._linalg.whitener import Cholesky, Whitener
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats, Indices

_WIDE_CONDITION = 1e8  # The Gram matrix of the rows may cost half of the digits, but no more.


class RowSpace:
    """The span of the rows, when they are independent and fewer than the columns.

    The coefficients of smallest norm lie in it, as do those under a ridge. The centred rows A, in
    the units of that norm, are factored as A = T Q, where Q has orthonormal rows. Q is
    `mixture @ A`, and is never formed, since that would cost twice as much as the factorisation.
    """

    def __init__(
        self,
        moments: Moments,
        norm_scale: Floats,
        A: Floats,
        mixture: Floats,
        T: Floats,
        condition: float,
    ) -> None:
        self.moments, self.norm_scale, self.condition = moments, norm_scale, condition
        self.A, self.mixture = A, mixture
        self.hessian, self.spread = T.T @ T, norm_scale.min() / norm_scale

    @classmethod
    def of(cls, moments: Moments, norm_scale: Floats) -> "RowSpace | None":
        """None if the rows are dependent, or nearly so."""
        spread = norm_scale.min() / norm_scale  # The common factor keeps A finite.
        A = _triangle(moments)
        A *= spread
        K = A @ A.T
        keep = np.arange(len(A))
        if moments.rows.fit_intercept:  # Centred rows sum to zero, so one is redundant.
            keep = np.delete(keep, K.diagonal().argmax())
        factor = _factor(K[np.ix_(keep, keep)]) if len(keep) else None
        if factor is None:
            return None
        mixture = np.zeros((len(keep), len(A)))
        mixture[:, keep] = factor.matrix
        ratios = np.linalg.norm(mixture) * moments.uncentred_norm * spread
        if _may_be_rounding(moments.rows.data, ratios):
            return None
        return cls(moments, norm_scale, A, mixture, K @ mixture.T, factor.condition)

    def geometry(self, ridge: Penalty) -> Geometry | None:
        rank, strength = len(self.mixture), ridge.largest_l2 * self.norm_scale.min() ** 2
        factor = _factor(self.hessian + strength * np.eye(rank))
        if factor is None:
            return None
        condition = max(self.condition, factor.condition)
        W = factor.matrix @ self.mixture @ self.A
        W *= self.spread
        whitener = Whitener(_with_intercept(self.moments, W), condition, 16 * EPSILON * condition)
        shared = self._columns_outside(64 * EPSILON * condition)
        return Geometry(self.moments, whitener, rank, tuple(shared.tolist()), self.project)

    def project(self, x: Floats) -> Floats:
        coef = self._within(x[1:] / self.spread) * self.spread
        return np.r_[x[0] + self.moments.mean @ (x[1:] - coef), coef]

    def _within(self, vector: Floats) -> Floats:
        return self.mixture @ (self.A @ vector) @ self.mixture @ self.A

    def _columns_outside(self, tolerance: float) -> Indices:
        """Those whose axes are further than this, squared, from the span. No others are dependent.

        The part of any vector that lies outside the span shows a lower bound on each distance.
        """
        probe = np.cos(np.arange(self.A.shape[1]))
        is_outside = (probe - self._within(probe)) ** 2 > tolerance * (probe @ probe)
        doubtful = self.mixture @ self.A[:, ~is_outside]
        is_outside[~is_outside] = 1 - np.einsum("ij,ij->j", doubtful, doubtful) > tolerance
        return np.flatnonzero(is_outside)


class ColumnBasis:
    """A well-conditioned basis among the columns. The singular values decide its size, the rank."""

    def __init__(self, moments: Moments) -> None:
        rows, norms = moments.rows, moments.uncentred_norm
        self.moments, self.R = moments, _triangle(moments)
        V = _significant_directions(rows.data, self.R / np.where(norms > 0, norms, 1))
        self.rank = min(len(V), rows.data.n_weighted - rows.fit_intercept)
        is_full = self.rank == len(norms)
        self.basis = np.arange(self.rank) if is_full else _choose_basis(V[: self.rank])
        self.Q, self.triangle = np.linalg.qr(self.R[:, self.basis])

    def geometry(self, ridge: Penalty) -> Geometry:
        moments, basis, triangle = self.moments, self.basis, self.triangle
        if self.rank == self.R.shape[1]:
            return Geometry(moments, self._whiten(self._axes(basis), triangle, ridge), self.rank)
        dependence = self._dependence(ridge.norm_scale(moments.rows.units))
        if ridge.has_ridge:
            # Under a ridge, a basis of small columns is badly conditioned. `Dependence` has chosen
            # one of large columns.
            basis = dependence.basis[1:] - 1
            triangle = _r_factor(self.R[:, basis])
        axes = self._axes(basis)
        return Geometry(
            moments,
            self._whiten(dependence.project(axes), triangle, ridge),
            self.rank,
            dependence.columns,
            dependence.project,
            None if ridge.has_ridge else lambda: self._whiten(axes, triangle, ridge),
        )

    def _axes(self, basis: Indices) -> Floats:
        """A row of parameters for the intercept, and then one for each of these columns."""
        axes = np.zeros((len(basis), self.R.shape[1]))
        axes[np.arange(len(basis)), basis] = 1
        return _with_intercept(self.moments, axes)

    def _whiten(self, directions: Floats, triangle: Floats, ridge: Penalty) -> Whitener:
        """The whitener in the span of `directions`. `triangle` is the R of their predictions."""
        if ridge.has_ridge:
            root = np.sqrt(ridge.ridge_in(self.moments.rows.units))
            triangle = stack_triangles(triangle, (directions[1:] * root).T)
        inverse = np.linalg.inv(triangle).T
        size = max(float(np.linalg.norm(inverse * np.linalg.norm(triangle, axis=0))), 1)
        W = np.vstack([directions[:1], inverse @ directions[1:]])
        return Whitener(W, size**2, min(4 * EPSILON * size, 0.25))

    def _dependence(self, norm_scale: Floats) -> Dependence:
        """The other columns, as combinations of the intercept and the basis."""
        R, basis, means = self.R, self.basis, self.moments.mean
        free = np.setdiff1d(np.arange(len(means)), basis)
        table = np.linalg.solve(self.triangle, self.Q.T @ R[:, free])
        noise = np.linalg.norm(R[:, free] - R[:, basis] @ table, axis=0)
        noise += 4 * EPSILON * (np.sqrt(self.moments.mean_square[basis]) @ np.abs(table))
        table = np.vstack([means[free] - means[basis] @ table, table])
        whitener = np.eye(self.rank + 1)
        whitener[1:, 1:] = np.linalg.inv(self.triangle).T
        return Dependence(np.r_[0, 1 + basis], 1 + free, table, norm_scale, whitener, noise)


def _r_factor(A: Floats) -> Floats:
    return np.asarray(np.linalg.qr(A, mode="r"))


def stack_triangles(upper: Floats, lower: Floats) -> Floats:
    """An R with R'R = upper'upper + lower'lower, and with no more rows than columns."""
    R = np.vstack([upper, lower]) if len(upper) else lower
    return _r_factor(R) if len(R) > R.shape[1] else R


def _triangle(moments: Moments) -> Floats:
    """An R with R'R = A'A for the centred, weighted rows A. It is A itself if they are few."""
    means = moments.mean
    empty = np.empty((0, len(means)))
    return moments.rows.gather(
        lambda part: reduce(stack_triangles, centred_blocks(part, means), empty), stack_triangles
    )


def _with_intercept(moments: Moments, W: Floats) -> Floats:
    """Turn rows of coefficients for centred columns into parameters, after an intercept's row."""
    result = np.zeros((len(W) + 1, W.shape[1] + 1))
    result[0, 0] = moments.rows.fit_intercept
    result[1:, 0], result[1:, 1:] = -(W @ moments.mean), W
    return result


def _factor(H: Floats) -> Cholesky | None:
    factor = Cholesky(len(H)).decompose(np.ascontiguousarray(H))
    return factor if not factor.n_skipped and factor.find_condition() < _WIDE_CONDITION else None


def _may_be_rounding(data: Data, ratios: Floats) -> bool:
    """Whether rounding could explain a singular value. `ratios` are the column norms over it."""
    return bool(
        ratios.max() * data.coarsest_rounding() >= 1 and (ratios * data.rounding()).max() >= 1
    )


def _significant_directions(data: Data, R: Floats) -> Floats:
    """The right singular vectors whose values exceed the rounding, for columns of unit norm.

    If a value is that small, each column is first divided by its own level of rounding.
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
