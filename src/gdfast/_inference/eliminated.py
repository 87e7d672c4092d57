"""The covariance of a fit with large factors, from the blocks of its Hessian.

If only the largest factor is eliminated, the inverse Hessian is `diag(d) + K @ K.T`, where d covers
that factor's levels and K has a column for each other parameter. If the eliminated factors are
absorbed, the other parameters' part of the inverse is that of `K @ K.T` alone.
"""

from functools import partial, reduce
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.medians import row_shares
from gdfast._data.merging import add_each
from gdfast._data.tables import Sparse
from gdfast._design.rows import ScaledRows
from gdfast._factors.design import FINE, products_along, scaled_table
from gdfast._factors.elimination import Elimination
from gdfast._factors.sums import add_projections
from gdfast._inference.clusters import Clustering
from gdfast._inference.estimate import Estimate, NoErrors, Residuals, Terms, expected_curvatures
from gdfast._inference.sandwich import (
    LEVERAGE_ROUNDING,
    correct_squares,
    negligible_share,
    squared_slopes,
)
from gdfast._linear.large_factors import FactorHessians
from gdfast._runtime import pool
from gdfast._types import Array, Floats, Indices

_FEW_COLUMNS = 32  # Up to so many columns of K, each row is multiplied by it.
_BLOCK_ENTRIES = 1 << 20
_SPARSE_PRODUCTS = 50  # With longer rows, the sparse matrix of their products would be dense.
# Where the levels' own leverage is not known, a row needs this much from the other columns to be
# examined. With less, it can hardly move their coefficients.
_LEAST_LEVERAGE = 1e-3
# Rows beyond a robust loss's threshold get this curvature, so that a level with no other rows is
# still eliminated. A variance that is then over `_FLAT` times its usual size comes from them alone.
_LEAST_CURVATURE, _FLAT = 1e-10, 1e8


class _Inverse(NamedTuple):
    """`root` is K. It is `complete` if, with `diagonal`, it gives the whole inverse.

    Its columns from `first` on move some shown parameter. `levels` are the shown ones that have a
    `diagonal`.
    """

    root: Floats
    diagonal: Floats
    is_complete: bool
    first: int
    levels: Indices
    is_accurate: bool

    def leverages(self, X: Any) -> Floats:
        step = max(_BLOCK_ENTRIES // max(self.root.shape[1], 1), 1)
        blocks = (X[k : k + step] @ self.root for k in range(0, X.shape[0], step))
        squares = [np.einsum("ij,ij->i", block, block) for block in blocks]
        return np.concatenate([np.empty(0), *squares]) + X @ self.diagonal

    def scatter(self, scores: Any) -> tuple[Floats, Any, Any]:
        """For M = scores.T @ scores: K.T @ M @ K, and the shown levels' part of M @ K and of M."""
        root, own = self.root[:, self.first :], scores[:, self.levels]
        lengths = np.diff(scores.indptr).astype(float)
        if self.is_accurate and lengths @ lengths <= _SPARSE_PRODUCTS * scores.nnz:
            image = (scores.T @ scores).tocsr() @ root
            return root.T @ image, image[self.levels], own.T @ own
        step, inner, cross = max(_BLOCK_ENTRIES // root.shape[1], 256), 0.0, 0.0
        for start in range(0, scores.shape[0], step):
            block = scores[start : start + step] @ root
            inner, cross = inner + block.T @ block, cross + own[start : start + step].T @ block
        return np.asarray(inner), cross, own.T @ own

    @property
    def is_narrow(self) -> bool:
        return not len(self.levels) and self.root.shape[1] - self.first <= _FEW_COLUMNS


class EliminatedEstimate(Estimate):
    def __init__(
        self,
        hessians: FactorHessians,
        parameters: Floats,
        shown: Array,
        is_expected: bool,
    ) -> None:
        self.rows = rows = hessians.objective.rows
        self.x, self.shown = rows.units.coordinates_of(parameters), shown
        rank, self.undetermined = hessians.rank
        self.rank, self.norms = rank.n_free, hessians.design.norms()
        self.terms = rows.row_terms(self.x) if rows.data.is_in_memory else None
        self.residuals = Residuals(*rows.gather(partial(_residuals, self.x, self.terms), add_each))
        self.elimination = found = hessians.plain
        if not rows.family.is_quadratic:
            weights = partial(_information, self.x, self.terms, is_expected)
            self.elimination = found = hessians.design.weighted(
                weights, hessians.ridge, hessians.last, FINE
            )
        if not found.is_exact:
            raise NoErrors("the effects of the factors could not be told apart")
        self.parts = self._invert(found)
        self.effects = self.uncentred(self.parts.root[:, self.parts.first :].T)
        self.places = np.searchsorted(np.flatnonzero(shown), self.parts.levels)
        if rows.family.is_robust:
            usual = self._variances(self._invert(hessians.plain))
            is_flat = self._variances(self.parts) > _FLAT * usual
            self.flat = tuple(np.flatnonzero(shown)[is_flat].tolist())

    def _invert(self, found: Elimination) -> _Inverse:
        layout, shown = found.layout, self.shown
        places, diagonal = layout.parameters[: layout.n_first], np.zeros(len(shown))
        is_complete = len(layout.spans) == 1
        first = int(np.count_nonzero(~shown[layout.dense[found.kept]])) * (not shown[places[-1]])
        root = layout.to_model(found.basis(0 if is_complete else first))
        if is_complete:
            diagonal[places[places > 0]] = found.inverse[places > 0]
            if not places[0]:  # The reference level moves the intercept and every other level.
                alone = np.zeros(len(layout.parameters))
                alone[0] = np.sqrt(found.inverse[0])
                root = np.c_[layout.to_model(alone), root]
                first += not shown[places[-1]]
        levels = np.flatnonzero(shown & (diagonal > 0))
        return _Inverse(root, diagonal, is_complete, first * is_complete, levels, found.is_accurate)

    def _variances(self, parts: _Inverse) -> Floats:
        effects = self.uncentred(parts.root[:, parts.first :].T)
        return np.square(effects).sum(axis=0) + parts.diagonal[self.shown]

    def inverse(self) -> Floats:
        matrix = self.effects.T @ self.effects
        matrix[self.places, self.places] += self.parts.diagonal[self.parts.levels]
        return matrix

    def robust(self, power: float, counts_rows: bool) -> tuple[Floats, Array]:
        work = partial(_scatter, self.parts, self.x, self.terms, power, counts_rows)
        matrix = self._sandwich(*self.rows.gather(work, add_each))
        return matrix, self._unchecked(counts_rows, power)

    def clustered(self, clustering: Clustering, counts_rows: bool) -> tuple[Floats, Array]:
        parts, matrix = self.parts, np.zeros((self.effects.shape[1],) * 2)
        project = partial(_projected_scores, parts.root[:, parts.first :])
        summing = project if parts.is_narrow else _sparse_scores
        for sign, scores in clustering.scores(self.rows, self.x, self.terms, summing):
            found = (scores.T @ scores, 0, 0) if parts.is_narrow else parts.scatter(scores)
            matrix += sign * self._sandwich(*found)
        return matrix, self._unchecked(counts_rows)

    def _sandwich(self, inner: Floats, cross: Any, own: Any) -> Floats:
        half, d = inner @ self.effects / 2, self.parts.diagonal[self.parts.levels]
        if len(d):
            half[:, self.places] += cross.T * d
        matrix = half.T @ self.effects
        _add_transpose(matrix)
        if len(d):
            own = own.tocoo()
            matrix[self.places[own.row], self.places[own.col]] += own.data * d[own.row] * d[own.col]
        return matrix

    def _unchecked(self, counts_rows: bool, power: float = 0) -> Array:
        """A row of leverage one has no residual, so only such rows are examined."""
        from scipy.sparse import vstack

        # A residual's square is about 1 - leverage times the usual one, within a margin.
        usual = self.residuals.standardised / self.rows.data.n_weighted
        bound = np.inf if self.is_exact() else 100 * LEVERAGE_ROUNDING * usual
        work = partial(_suspects, self.parts, self.x, self.terms, counts_rows, bound)
        suspects, variances = vstack(self.rows.gather(work), "csr"), 0.0
        step = max(_BLOCK_ENTRIES // self.rows.width, 1)
        for start in range(0, suspects.shape[0], step):
            rows = suspects[start : start + step].toarray().T
            moves, _ = self.elimination.solve(rows, FINE)
            is_one = np.einsum("ij,ij->j", rows, moves) >= 1 - LEVERAGE_ROUNDING
            variances += np.square(self.uncentred(moves.T[is_one])).sum(axis=0)
        share = negligible_share(power, 1 / self.elimination.least_pivot)
        return variances > share * self._variances(self.parts)

    def rank_of_hidden(self) -> int:
        found = self.elimination
        is_hidden = np.append(~self.shown, False)[found.layout.parameters]
        return int(np.count_nonzero(is_hidden & ~found.is_held))


def _add_transpose(matrix: Floats) -> None:
    """In place, by blocks that fit the cache."""
    blocks = [slice(start, start + 128) for start in range(0, len(matrix), 128)]
    for a, b in combinations_with_replacement(blocks, 2):
        total = matrix[a, b] + matrix[b, a].T
        matrix[a, b], matrix[b, a] = total, total.T


def _residuals(x: Floats, terms: Terms, rows: ScaledRows) -> Residuals:
    terms = terms or rows.row_terms(x)
    return Residuals.of(rows, terms, expected_curvatures(rows, x, terms))


def _information(x: Floats, terms: Terms, is_expected: bool, rows: ScaledRows) -> Floats:
    if is_expected:
        return expected_curvatures(rows, x, terms or rows.row_terms(x))[0]
    curvatures = (terms or rows.row_terms(x)).curvatures[0]
    if rows.family.is_robust:
        return curvatures + _LEAST_CURVATURE * row_shares(rows.data)
    return curvatures


def _as_matrix(rows: ScaledRows, chosen: "Indices | None" = None) -> Any:
    """The chosen rows in their units, with a first column of ones, as a SciPy array."""
    from scipy.sparse import csr_array, hstack

    X, units = rows.data.X, rows.units
    assert isinstance(X, Sparse)
    X = X if chosen is None else X.take(chosen)
    values = (X.values - units.centre[X.columns]) * units.scale[X.columns]
    ones = csr_array(np.full((X.shape[0], 1), float(rows.fit_intercept)))
    return hstack([ones, csr_array((values, X.columns, X.starts), X.shape)], "csr")


def _scatter(
    parts: _Inverse, x: Floats, terms: Terms, power: float, counts_rows: bool, rows: ScaledRows
) -> tuple[Floats, Any, Any]:
    slopes, curvatures = terms or rows.row_terms(x)
    squares, copies = squared_slopes(rows, x, slopes[0], counts_rows)
    X = _as_matrix(rows) if power or not parts.is_narrow else None
    if power:
        squares = correct_squares(squares, curvatures[0] * parts.leverages(X) / copies, power)
    if X is None or parts.is_narrow:
        return products_along(rows, squares / copies, parts.root[:, parts.first :]), 0, 0
    X.data *= np.repeat(np.sqrt(squares / copies), np.diff(X.indptr))
    return parts.scatter(X)


def _projected_scores(
    root: Floats, rows: ScaledRows, slopes: Floats, codes: Array, count: int
) -> Floats:
    X, table, centre = rows.data.X, scaled_table(rows, root), rows.units.centre
    assert isinstance(X, Sparse)

    def sums(part: slice) -> Floats:
        scores = np.zeros((count, table.shape[1]))
        add_projections(X, part.start, part.stop, centre, table, slopes[0], codes, scores)
        return scores[:, : root.shape[1]]

    return reduce(np.add, pool.each(sums, pool.row_parts(X.shape[0], 2), rows.data.n_threads))


def _sparse_scores(rows: ScaledRows, slopes: Floats, codes: Array, count: int) -> Any:
    from scipy.sparse import csr_array

    sums = csr_array((slopes[0], (codes, np.arange(len(codes)))), (count, len(codes)))
    return sums @ _as_matrix(rows)


def _suspects(
    parts: _Inverse, x: Floats, terms: Terms, counts_rows: bool, bound: float, rows: ScaledRows
) -> list[Any]:
    """The rows that may have leverage one, each times the root of its curvature."""
    (slopes,), (curvatures,) = terms or rows.row_terms(x)
    chosen = np.flatnonzero((curvatures > 0) & (slopes * slopes <= bound * curvatures))
    X, weights = _as_matrix(rows, chosen), curvatures[chosen]
    if counts_rows and rows.data.weight is not None:
        weights /= rows.data.weight[chosen] * rows.data.weight_unit
    leverages = weights * parts.leverages(X)
    X.data *= np.repeat(np.sqrt(weights), np.diff(X.indptr))
    least = 1 - LEVERAGE_ROUNDING if parts.is_complete else _LEAST_LEVERAGE
    return [X[np.flatnonzero(leverages >= least)]]
