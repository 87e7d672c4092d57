"""The `Geometry` of ill-conditioned data, for which a Gram matrix is not good enough."""

from functools import partial, reduce

import numpy as np

from gdfast._data.data import Data
from gdfast._design.blocks import centred_blocks
from gdfast._design.dependence import Dependence
from gdfast._design.geometry import EPSILON, Geometry
from gdfast._design.moments import Moments
from gdfast._linalg.whitener import Whitener
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats, Indices


class ColumnBasis:
    """A well-conditioned basis among the columns. The singular values decide its size, the rank."""

    def __init__(self, moments: Moments) -> None:
        rows, norms = moments.rows, moments.uncentred_norm
        self.moments, self.R = moments, triangle_of(moments)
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
        return with_intercept(self.moments, axes)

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


def triangle_of(moments: Moments, factors: "Floats | None" = None) -> Floats:
    """An R with R'R = A'A for the centred, weighted rows A. It is A itself if they are few."""
    means = moments.mean
    empty = np.empty((0, len(means)))
    blocks = partial(centred_blocks, means=means, factors=factors)
    return moments.rows.gather(
        lambda part: reduce(stack_triangles, blocks(part), empty), stack_triangles
    )


def with_intercept(moments: Moments, W: Floats) -> Floats:
    """Turn rows of coefficients for centred columns into parameters, after an intercept's row."""
    result = np.zeros((len(W) + 1, W.shape[1] + 1))
    result[0, 0] = moments.rows.fit_intercept
    result[1:, 0], result[1:, 1:] = -(W @ moments.mean), W
    return result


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
