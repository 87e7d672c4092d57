"""The `Geometry` of wide data, from the Gram matrix of its rows."""

from functools import cache, partial

import numpy as np

from gdfast._data.data import Data
from gdfast._design.decompose import triangle_of, with_intercept
from gdfast._design.geometry import EPSILON, Geometry
from gdfast._design.moments import Gram, Moments
from gdfast._design.rows import ScaledRows
from gdfast._linalg.row_whitener import RowWhitener, within_span
from gdfast._linalg.whitener import Cholesky
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats, Indices

_WIDE_CONDITION = 1e8  # The Gram matrix of the rows may cost half of the digits, but no more.


class RowSpace:
    """The span of the rows, when they are independent and fewer than the columns.

    The coefficients of smallest norm lie in it, as do those under a ridge. A holds the centred
    rows in the units of that norm, and K is A A'. Centred rows have one dependency, so `basis`
    skips the `redundant` row. Its W times A has orthonormal rows.
    """

    def __init__(self, moments: Moments, norm_scale: Floats) -> None:
        rows = moments.rows
        self.moments, self.least_scale = moments, norm_scale.min()
        self.spread = self.least_scale / norm_scale  # The common factor keeps A finite.
        self.A = A = np.ascontiguousarray(triangle_of(moments, self.spread))
        transposed = Data(A.T, np.zeros(A.shape[1]), None, rows.data.n_threads)
        self.K = Gram(ScaledRows(transposed, False), False).products[1:-1, 1:-1]
        self.K *= A.shape[1]
        del transposed  # This frees its workspace for the factors.
        self.redundant = [self.K.diagonal().argmax()] if rows.fit_intercept else []
        self.rank = len(A) - len(self.redundant)
        independent = self.K.copy()
        independent[self.redundant], independent[:, self.redundant] = 0, 0
        self.basis = Cholesky(len(A)).decompose(independent)
        self.is_sound = self.rank > 0 and _is_sound(self.basis, len(self.redundant))
        if self.is_sound:
            ratios = np.sqrt(self.basis.trace()) * moments.uncentred_norm * self.spread
            self.is_sound = not _may_be_rounding(rows.data, ratios)

    def geometry(self, ridge: Penalty) -> Geometry | None:
        """None if the rows are dependent, or nearly so."""
        strength = ridge.largest_l2 * self.least_scale**2
        if not (self.is_sound and (shifted := self._factor_with_ridge(strength))):
            return None
        moments, squares = self.moments, self.spread**2
        leverages = np.minimum(moments.mean_square * squares * self.basis.trace(), 1)
        whitener = RowWhitener(
            self.A,
            self.basis,
            shifted,
            self.spread,
            moments.mean,
            moments.rows.fit_intercept,
            leverages * squares * shifted.trace(),
            cache(partial(self._whitener_matrix, strength)),
        )
        whitener.condition = condition = max(self.basis.condition, shifted.condition)
        whitener.contraction = 16 * EPSILON * condition
        shared = self._columns_outside(64 * EPSILON * condition)
        return Geometry(moments, whitener, self.rank, tuple(shared.tolist()), self.project)

    def _factor_with_ridge(self, strength: float) -> Cholesky | None:
        """The dependency of the rows gets an eigenvalue of usual size, which changes no step."""
        K, n = self.K, len(self.K)
        null = np.zeros(n)
        for row in self.redundant:
            null = -self.basis.solve(K[row])
            null[row] = 1
            null *= np.sqrt(K.trace() / n) / np.linalg.norm(null)
        shifted = np.outer(null, null)
        shifted += K
        shifted.flat[:: n + 1] += strength
        factor = Cholesky(n).decompose(shifted)
        return factor if _is_sound(factor, 0) else None

    def _whitener_matrix(self, strength: float) -> Floats:
        mixture = np.delete(self.basis.matrix, self.redundant, axis=0)
        T = self.K @ mixture.T  # A is T times the orthonormal rows.
        factor = Cholesky(self.rank).decompose(T.T @ T + strength * np.eye(self.rank))
        W = factor.matrix @ mixture @ self.A
        W *= self.spread
        return with_intercept(self.moments, W)

    def project(self, x: Floats) -> Floats:
        coef = within_span(self.A, self.basis, x[1:] / self.spread) * self.spread
        return np.r_[x[0] + self.moments.mean @ (x[1:] - coef), coef]

    def _columns_outside(self, tolerance: float) -> Indices:
        """Those whose axes are further than this, squared, from the span. No others are dependent.

        The part of any vector that lies outside the span shows a lower bound on each distance.
        """
        probe = np.cos(np.arange(self.A.shape[1]))
        is_outside = (probe - within_span(self.A, self.basis, probe)) ** 2 > tolerance * (
            probe @ probe
        )
        if not is_outside.all():
            doubtful = self.basis.matrix @ self.A[:, ~is_outside]
            is_outside[~is_outside] = 1 - np.einsum("ij,ij->j", doubtful, doubtful) > tolerance
        return np.flatnonzero(is_outside)


def _is_sound(factor: Cholesky, n_skipped: int) -> bool:
    return factor.n_skipped == n_skipped and factor.find_condition() < _WIDE_CONDITION


def _may_be_rounding(data: Data, ratios: Floats) -> bool:
    """Whether rounding could explain a singular value. `ratios` are the column norms over it."""
    return bool(
        ratios.max() * data.coarsest_rounding() >= 1 and (ratios * data.rounding()).max() >= 1
    )
