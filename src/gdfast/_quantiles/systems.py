"""Solves (A' diag(curvatures) A + diag(shift)) x = b, for the steps of an interior-point method.

Near the optimum the curvatures span twenty orders of magnitude or more. A direction whose curvature
is then lost in rounding, or that dependent columns never had, is left out of the step.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._linalg.whitener import Cholesky
from gdfast._runtime.resources import require_memory
from gdfast._types import Array, Floats

Solver: TypeAlias = Callable[[Floats], Floats]
Factoring: TypeAlias = Callable[[Floats, Floats], Solver]  # It takes the curvatures and the shift.

MOST_COUPLED = 12_000  # A larger matrix takes over a gigabyte, and is factored dozens of times.
_COPIES = 4  # of that matrix
_TRUSTED_PIVOT = 1e-11  # With a smaller share of its diagonal entry, a step would have few digits.
_LOST_PIVOT = 1e-14  # A smaller share is rounding.
_LOST_LENGTH = 1e-14  # The same for what is left of a column of unit length in a QR factor.
_TINY = 1e-200
_ROUNDS = 8  # Each finds about one factor's levels, or half of the columns that are left.


def choose_factoring(
    A: Any, coarseness: Floats, has_ridge: Array, n_free: int, n_threads: int, is_whole: bool
) -> Factoring:
    """`n_free` columns have no shift. Keeping a dense A whole is slower, but more accurate."""
    n_rows, width = A.shape
    is_dense = isinstance(A, np.ndarray)
    is_apart = np.zeros(width, bool) if is_dense else _disjoint_columns(A)
    n_coupled = width - int(np.count_nonzero(is_apart))
    size = min(n_coupled, 2 * n_rows + n_free)
    if size > MOST_COUPLED:
        raise ValueError(
            f"An exact quantile fit of these data needs a dense matrix with {size:,} rows, and the "
            f"limit is {MOST_COUPLED:,}. Only the levels of the largest factor do not count. Use "
            "fewer columns, a stronger l1, or SGD with a learning_rate."
        )
    require_memory(_COPIES * float(size) ** 2, "An exact quantile fit", "Use fewer columns.")
    if size < n_coupled and not is_whole:
        n_kept = min(n_rows + n_free, int(np.count_nonzero(~has_ridge)))
        return partial(_by_rows, A, has_ridge, n_kept)
    if is_dense:
        return partial(_by_columns, A, coarseness, n_threads)
    return _Elimination(A, is_apart, n_threads)


def _gram(A: Any, weights: Floats, n_threads: int) -> Floats:
    """A' diag(weights) A."""
    if not (A.shape[1] and weights.any()):
        return np.zeros((A.shape[1], A.shape[1]))
    if not isinstance(A, np.ndarray):
        A.sort_indices()
        A = Sparse(A.data, A.indices, A.indptr, A.shape)
    data = Data(A, weights, weights, n_threads)
    return Gram(ScaledRows(data, False), False).products[1:-1, 1:-1] * data.total_weight


def _by_columns(
    A: Floats, coarseness: Floats, n_threads: int, curvatures: Floats, shift: Floats
) -> Solver:
    H = _gram(A, curvatures, n_threads)
    H.flat[:: len(H) + 1] += shift
    factor = Cholesky(len(H)).decompose(H, _TRUSTED_PIVOT)
    if not factor.n_skipped:
        return factor.solve
    from scipy.linalg import qr

    scale = _unit_scale(H) / coarseness
    rows = np.vstack([A * np.sqrt(curvatures)[:, None], np.diag(np.sqrt(shift))[shift > 0]])
    rows *= scale
    (_, _), R, order = qr(rows, overwrite_a=True, mode="raw", pivoting=True, check_finite=False)
    rank = np.count_nonzero(np.abs(R.diagonal()) > _LOST_LENGTH)
    return partial(_substitute, np.asfortranarray(R[:rank, :rank]), order[:rank], scale)


def _unit_scale(H: Floats) -> Floats:
    return np.where(H.diagonal() > 0, H.diagonal(), 1) ** -0.5


def _substitute(R: Floats, kept: Array, scale: Floats, b: Floats) -> Floats:
    """R'R is the matrix of the `kept` coordinates, after each was multiplied by its scale."""
    from scipy.linalg.lapack import dpotrs

    x = np.zeros(b.shape)
    if len(kept):
        x[kept] = dpotrs(R, (b.T * scale).T[kept])[0]
    return (x.T * scale).T


def _pivoted(H: Floats, scale: Floats) -> Solver:
    """It overwrites H. Pivots are judged against the diagonal entries that `scale` brings to 1."""
    from scipy.linalg.lapack import dpstrf

    H *= scale
    H *= scale[:, None]
    R, order, rank, _ = dpstrf(H.T, _LOST_PIVOT, overwrite_a=True) if len(H) else (H, H, 0, 0)
    return partial(_substitute, np.asfortranarray(R[:rank, :rank]), order[:rank] - 1, scale)


def _inverted(H: Floats) -> Solver:
    """It avoids LAPACK where it can, since SciPy's BLAS threads would fight those of NumPy."""
    if not len(H) or (factor := Cholesky(len(H)).decompose(H, _TRUSTED_PIVOT)).n_skipped:
        return _pivoted(H, _unit_scale(H))
    W = factor.matrix
    return lambda b: W.T @ (W @ b)


def _dense(matrix: Any) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _by_rows(A: Any, has_ridge: Array, n_kept: int, curvatures: Floats, shift: Floats) -> Solver:
    """For wide rows: the columns with the largest shifts are eliminated, by Woodbury's identity.

    That divides by the shift, which tends to zero for the columns that a lasso uses. Those are no
    more than the rows, so they are among the `n_kept` that stay. A ridge keeps the shift from zero.
    """
    squares = (A * A).T @ curvatures
    ratios = np.where(has_ridge, np.inf, shift / (shift + squares + _TINY))
    kept = np.argpartition(ratios, n_kept)[:n_kept]
    inverse = np.divide(1, shift, out=np.zeros(len(shift)), where=shift > 0)
    inverse[kept] = 0
    half, own = A * np.sqrt(inverse), _dense(A[:, kept])
    S = _dense(half @ half.T) + np.diag(1 / (curvatures + _TINY))
    over_rows = _inverted(S)
    solved = over_rows(own)
    H = own.T @ solved + np.diag(shift[kept])
    over_kept = _inverted(H)

    def solve(b: Floats) -> Floats:
        moves = A @ (inverse * b)
        part = over_kept(b[kept] - moves @ solved)
        x = inverse * (b - A.T @ (over_rows(moves) + solved @ part))
        x[kept] = part
        return x

    return solve


def _disjoint_columns(A: Any) -> Array:
    """Marks many columns of which no two share a row, such as the levels of the largest factor.

    In each round, a column is taken if it is the rarest open one in every row that it has.
    """
    width, columns = A.shape[1], A.indices
    lengths = np.diff(A.indptr)
    starts, lengths = A.indptr[:-1][lengths > 0], lengths[lengths > 0]
    counts = np.bincount(columns, minlength=width)
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    is_taken, is_open = counts == 0, counts > 0
    for _ in range(_ROUNDS):
        if not is_open.any():
            break
        own = np.where(is_open, ranks, width)[columns]
        is_beaten = own > np.repeat(np.minimum.reduceat(own, starts), lengths)
        is_taken |= is_open & (np.bincount(columns[is_beaten], minlength=width) == 0)
        is_shared = np.repeat(np.logical_or.reduceat(is_taken[columns], starts), lengths)
        is_open[columns[is_shared]] = False
    return is_taken


class _Elimination:
    """For sparse rows. The columns that are apart have a diagonal block, which is eliminated.

    Their products with the rest, the `crosses`, keep one pattern. `to_crosses` is the linear map
    from the curvatures to their values.
    """

    def __init__(self, A: Any, is_apart: Array, n_threads: int) -> None:
        from scipy.sparse import csc_array, csr_array

        self.is_apart, self.n_threads = is_apart, n_threads
        apart, self.rest = A[:, is_apart], A[:, ~is_apart]
        self.squares = (apart * apart).T
        n_apart, n_rest, lengths = apart.shape[1], self.rest.shape[1], np.diff(self.rest.indptr)
        # Each row has at most one entry that is apart. A row with none adds zeros to the first.
        own = np.zeros(A.shape[0], np.int64)
        own[np.diff(apart.indptr) > 0] = apart.indices
        pairs = np.repeat(own * n_rest, lengths) + self.rest.indices
        pairs, places = np.unique(pairs, return_inverse=True)
        values = np.repeat(apart.sum(axis=1), lengths) * self.rest.data
        self.to_crosses = csc_array((values, places, self.rest.indptr), (len(pairs), A.shape[0]))
        self.crosses = csr_array((np.ones(len(pairs)), np.divmod(pairs, n_rest)), (n_apart, n_rest))

    def __call__(self, curvatures: Floats, shift: Floats) -> Solver:
        is_apart = self.is_apart
        diagonal = self.squares @ curvatures + shift[is_apart]
        inverse = np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)
        crosses = self.crosses.copy()
        crosses.data = self.to_crosses @ curvatures
        H = _gram(self.rest, curvatures, self.n_threads)
        H.flat[:: len(H) + 1] += shift[~is_apart]
        scale = _unit_scale(H)
        H -= _gram(crosses, inverse, self.n_threads)
        over_rest = _pivoted(H, scale)

        def solve(b: Floats) -> Floats:
            x, alone = np.empty(len(b)), inverse * b[is_apart]
            x[~is_apart] = rest = over_rest(b[~is_apart] - crosses.T @ alone)
            x[is_apart] = alone - inverse * (crosses @ rest)
            return x

        return solve
