"""From rows in memory and a penalty to a `Programme`, and from its optimum to the user's units."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.data import Data
from gdfast._data.tables import Sparse, Table, row_slices
from gdfast._data.units import Units, exact_units
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import column_products
from gdfast._losses.penalty import Penalty
from gdfast._quantiles.programme import ROUNDING, Point, Programme, Terms
from gdfast._quantiles.systems import choose_factoring
from gdfast._quantiles.ties import lowest_optimum
from gdfast._types import Array, Floats

_FINEST_TOL = 1e-13  # The programme is solved to this at least, whatever the user's `tol`.
COUNTED = 10  # In scaling `tol`, the part of a residual beyond this many spreads is left out.
# Targets are clipped this many typical residuals away, which changes no optimum that stays nearer.
# If the fit gets there, the reach is squared.
_FIRST_REACH, _LARGEST_REACH = 1e4, 1e100
_MOST_ROUNDS = 10
_FEW_ENTRIES = 1 << 16  # So few sparse rows are quicker as dense ones.
_DENSE_SHARE = 1 / 4  # So are rows with this share of their entries.
# After a failure, a run starts at a larger mu, from which it can reach a far optimum, and has a
# softness.
_CAREFUL = 1e4, 1e-12
_CAREFUL_ENTRIES = 1 << 23  # If a quick factorisation fails, so many entries may get a slow one.
_FEW_COLUMNS = 100  # Under l1, so many columns may join the working set at once.
_LARGEST_RIDGE = 1e150  # It holds a coefficient at zero, and its products do not overflow.


class Independent(NamedTuple):
    """A mask of independent parameters, and the map to equivalent ones of smallest norm."""

    is_basic: Array
    project: Callable[[Floats], Floats]


class Task(NamedTuple):
    """Rows whose weights are their shares of a whole fit, and what the other rows add to it.

    The others are taken to keep their slopes. They add `linear`, which is a gradient for columns
    less their `centre`, and they have the `other_loss`. Only the full columns of sparse rows have a
    centre. `spread` is a typical residual of the null model. With no penalty there may be a
    `basis`, whose rows are such centred parameters, and whose predictions are orthonormal. Sparse
    rows would fill up in it, so those may move just their `independent` parameters instead.
    """

    data: Data
    penalty: Penalty
    level: float
    fit_intercept: bool
    centre: Floats
    spread: float
    tol: float
    find_means: Callable[[], Floats]  # those of the columns, over all the rows
    linear: Floats
    other_loss: float = 0.0
    basis: "Floats | None" = None
    is_dependent: bool = False
    independent: Independent | None = None

    @property
    def units(self) -> Units:
        return centred_units(self.centre)

    def gradient(self, duals: Floats) -> Floats:
        """The subgradient of the whole loss that these duals of the rows give."""
        assert self.data.weight is not None
        rows = ScaledRows(self.data, self.fit_intercept, self.units)
        return self.linear - column_products(rows, (self.data.weight * duals)[None])[0]


class Optimum(NamedTuple):
    """The user's parameters, and the duals of the rows. `gap` is NaN if those are not balanced."""

    x: Floats
    duals: Floats
    gap: float
    allowed: float


def centred_units(centre: Floats) -> Units:
    return exact_units(centre, np.ones(len(centre)), 0, 1)


def residuals_at(x: Floats, data: Data) -> Floats:
    (z,), _ = data.predict(x, 1)
    return np.subtract(data.y, z, out=z)


def rounding_at(x: Floats, spread: float, X: Table, y: Floats) -> Floats:
    """What float64 leaves open of each residual, for parameters in the user's units."""
    sizes, coef = np.abs(y) + (abs(x[0]) + spread), np.abs(x[1:])
    if isinstance(X, Sparse):
        rows = np.repeat(np.arange(len(y)), np.diff(X.starts))
        sizes += np.bincount(rows, np.abs(X.values * coef[X.columns]), len(y))
    else:
        for part in row_slices(X):
            sizes[part] += np.abs(X[part], dtype=np.float64) @ coef
    return ROUNDING * sizes


def typical_size(values: Floats) -> float:
    """The median size of those that are not zero, or 0."""
    sizes = np.abs(values[values != 0])
    middle = (len(sizes) - 1) // 2
    return float(np.partition(sizes, middle)[middle]) if len(sizes) else 0.0


def find_optimum(task: Task, start: Floats, likely: Floats) -> Optimum:
    """Of many columns under l1, it first tries those in use in the `likely` parameters.

    The duals then show which of the others should move, and those join until none is left.
    """
    penalty = task.penalty
    if not penalty.has_lasso or task.data.n_cols <= _FEW_COLUMNS:
        return _solve(task, start)
    is_used = (likely[1:] != 0) | (start[1:] != 0) | np.equal(penalty.l1, 0)
    is_used[0] |= not (task.fit_intercept or is_used.any())
    while True:
        columns = np.flatnonzero(is_used)
        places, x = np.r_[0, 1 + columns], np.zeros(len(start))
        narrow = task._replace(
            data=with_columns(task.data, columns),
            penalty=penalty.of_columns(columns),
            centre=task.centre[columns],
            find_means=partial(lambda own: task.find_means()[own], columns),
            linear=task.linear[places],
        )
        found = _solve(narrow, start[places])
        x[places] = found.x
        pull = penalty.pull(task.units, x[None], task.gradient(found.duals)[None])
        wanted = np.flatnonzero((pull > 1) & ~is_used)
        if not len(wanted):
            return found._replace(x=x)
        count = max(_FEW_COLUMNS, len(columns))
        is_used[wanted[np.argsort(-pull[wanted], kind="stable")[:count]]] = True


def _solve(task: Task, start: Floats) -> Optimum:
    """Each round solves for a correction to the last, from its residuals in the user's units.

    One is enough unless the fit passes through an outlier, whose target was clipped at first and
    whose huge coefficient then rounds the others.
    """
    scaled, x, reach = _Scaled(task, False), start, _FIRST_REACH
    residuals, rounding = scaled.residuals(x)
    for _ in range(_MOST_ROUNDS):
        moved, point = scaled.improve(x, residuals, rounding, reach)
        if np.isnan(point.excess) and not scaled.is_careful:
            scaled = _Scaled(task, True)
            moved, point = scaled.improve(x, residuals, rounding, reach)
        x, (residuals, rounding) = moved, scaled.residuals(moved)
        gap = scaled.terms.gap(residuals, rounding, point.duals) + point.excess
        size = scaled.counted_objective(x, residuals)
        if not gap > (enough := min(task.tol, 10 * _FINEST_TOL) * size):
            break
        of_clipped = scaled.terms.gap(residuals * scaled.is_clipped, rounding, point.duals)
        reach = min(reach * reach, _LARGEST_REACH) if of_clipped > enough else _FIRST_REACH
    return Optimum(x, point.duals[: task.data.n_rows], gap, task.tol * size)


class _Scaled:
    """The programme's columns are the intercept's, if any, and the centred ones over their `sizes`.

    `anchors` has the coefficient at which each term of the penalty has its kink. A column
    `is_outweighed` if no loss could move it against its l1 penalty.
    """

    def __init__(self, task: Task, is_careful: bool) -> None:
        self.task, penalty, weights = task, task.penalty, task.data.weight
        self.is_careful = is_careful
        assert weights is not None
        self.first = first = int(not task.fit_intercept)
        n, d = task.data.n_rows, task.data.n_cols
        is_whole = is_careful and d * (n + d) <= _CAREFUL_ENTRIES
        # A basis gives dependent columns the coefficients of smallest norm, as any other loss does.
        needs_basis = task.is_dependent and not task.independent
        is_whitened = task.basis is not None and (is_whole or needs_basis)
        A, self.sizes = _matrix(task, is_whole or is_whitened)
        self.basis, self.is_moved = None, np.ones(A.shape[1], bool)
        self.linear = task.linear[first:] / self.sizes[first:]
        self.coarseness = (1 + np.abs(np.r_[0, task.centre]) / self.sizes / 4)[first:]
        if task.basis is not None and is_whitened:
            self.coarseness = np.ones(len(task.basis))
            self.basis = task.basis[:, first:] * self.sizes[first:]
            A, self.linear = A @ self.basis.T, self.basis @ self.linear
        elif task.independent:  # Columns of zeros keep the others' coefficients still.
            self.is_moved = task.independent.is_basic[first:]
            A, self.linear = _scale_columns(A, self.is_moved), self.linear * self.is_moved
        self.terms = Terms(A, np.empty(0, np.intp), np.full(len(weights), task.level), weights)
        self.is_outweighed = np.zeros(d, bool)
        self.anchors, self.ridge = np.empty(0), np.zeros(A.shape[1])
        column_sizes = self.terms.sizes.sums(weights)
        others = max(1 / weights.sum() - 1, 0) * min(task.level, 1 - task.level)
        self.linear_size = np.abs(self.linear) + others * column_sizes
        if not penalty.is_zero:
            self._add_penalty(column_sizes + np.abs(self.linear) + weights.mean())
        n_free = np.count_nonzero(self.ridge + self.terms.by_column(self.terms.weights) == 0)
        self.factoring = choose_factoring(
            A, self.coarseness, self.ridge > 0, int(n_free), task.data.n_threads, is_whole
        )

    def _add_penalty(self, steepest: Floats) -> None:
        """The loss has at most the `steepest` slope along each column, so twice that holds it."""
        penalty, terms, first, sizes = self.task.penalty, self.terms, self.first, self.sizes[1:]
        most = 2 * steepest[1 - first :]
        l1 = np.minimum(penalty.l1 / sizes, most)
        self.is_outweighed = l1 == most
        ridge = np.minimum(penalty.l2 / sizes / sizes, _LARGEST_RIDGE)
        lower, upper = penalty.bounds or np.full((2, len(sizes)), [[-np.inf], [np.inf]])
        firm = 2 * (most + ridge * np.abs(np.clip(0, lower, upper)) * sizes)
        anchors, weights = np.array([0 * l1, lower, upper]), np.array([2 * l1, firm, firm])
        kinds, columns = np.nonzero(np.isfinite(anchors) & (weights > 0))
        self.anchors, self.ridge[1 - first :] = anchors[kinds, columns], ridge
        self.terms = Terms(
            terms.A,
            columns + (1 - first),
            np.concatenate([terms.levels, np.array([0.5, 1, 0])[kinds]]),
            np.concatenate([terms.weights, weights[kinds, columns]]),
        )

    def residuals(self, x: Floats) -> tuple[Floats, Floats]:
        """Those of all the terms at the user's parameters, and their rounding."""
        data, spread, places = self.task.data, self.task.spread, self.terms.columns + self.first
        own, sizes = x[places], self.sizes[places]
        distances = np.nan_to_num((self.anchors - own) * sizes) if len(own) else own
        rounding = ROUNDING * (np.abs(own) * sizes + spread)
        return (
            np.concatenate([residuals_at(x, data), distances]),
            np.concatenate([rounding_at(x, spread, data.X, data.y), rounding]),
        )

    def counted_objective(self, x: Floats, residuals: Floats) -> float:
        """Without the part that outliers cause."""
        task = self.task
        clipped = residuals[: task.data.n_rows].clip(-COUNTED * task.spread, COUNTED * task.spread)
        losses = clipped * (task.level - (clipped < 0))
        return float(task.data.weight @ losses) + task.other_loss + task.penalty.value(x[1:])

    def improve(
        self, x: Floats, residuals: Floats, rounding: Floats, reach: float
    ) -> tuple[Floats, Point]:
        """The programme's unit is a typical residual."""
        task, n = self.task, self.task.data.n_rows
        unit = typical_size(residuals[:n] * (np.abs(residuals[:n]) > rounding[:n])) or task.spread
        slope = 0 if task.penalty.is_zero else self.ridge * (x * self.sizes)[self.first :]
        self.is_clipped = is_clipped = np.abs(residuals) > reach * unit
        programme = Programme(
            self.terms,
            self.factoring,
            (residuals / unit).clip(-reach, reach),
            np.where(is_clipped, ROUNDING * reach, rounding / unit / 2),
            self.ridge * unit,
            self.linear + slope,
            self.linear_size + np.abs(slope),
            self.coarseness,
        )

        def allowed_gap(change: Floats, left: Floats) -> float:
            moved = self._moved(x, change * unit)
            moved[1:][self.is_outweighed] = 0  # Their penalties would magnify mere rounding.
            return min(task.tol, _FINEST_TOL) * self.counted_objective(moved, left * unit) / unit

        point = programme.solve(allowed_gap, *(_CAREFUL if self.is_careful else ()))
        if not np.isnan(point.excess):
            point = lowest_optimum(programme, point, allowed_gap, self._means)
        moved = self._tidied(self._moved(x, point.x * unit), point.is_zero[n:] & ~is_clipped[n:])
        return moved, point._replace(excess=point.excess * unit)

    def _means(self) -> Floats:
        means = (np.r_[1, self.task.find_means() - self.task.centre] / self.sizes)[self.first :]
        return means * self.is_moved if self.basis is None else self.basis @ means

    def _tidied(self, x: Floats, is_held: Array) -> Floats:
        """With exact values for parameters that are zero, or at a bound, but for rounding."""
        task, tidy = self.task, x.copy()
        lost = ROUNDING / len(x) * task.spread
        tidy[1:][(np.abs(x[1:]) * self.sizes[1:] <= lost) & np.equal(task.penalty.l2, 0)] = 0
        tidy[self.terms.columns[is_held] + self.first] = self.anchors[is_held]
        tidy[1:][self.is_outweighed] = 0
        if task.penalty.bounds:
            tidy[1:] = tidy[1:].clip(*task.penalty.bounds)
        tidy[0] += (x[1:] - tidy[1:]) @ task.centre
        tidy[0] = tidy[0] if abs(tidy[0]) > lost else 0
        return tidy

    def _moved(self, x: Floats, change: Floats) -> Floats:
        if self.basis is not None:
            change = change @ self.basis
        moves = np.zeros(len(x))
        moves[self.first :] = change / self.sizes[self.first :]
        moves[0] -= moves[1:] @ self.task.centre
        if self.basis is None and self.task.independent:
            moves = self.task.independent.project(moves)
        return x + moves


def _matrix(task: Task, is_dense: bool) -> tuple[Any, Floats]:
    """Also each parameter's size, which is a power of two, so that dividing rounds nothing.

    A column may be far larger in the rows outside a band, which its `linear` term then shows.
    """
    X, first = task.data.X, int(not task.fit_intercept)
    (n, d), least = X.shape, np.r_[1, np.abs(task.linear[1:])]
    is_sparse = isinstance(X, Sparse) and not is_dense
    if not (is_sparse and n * d > max(_FEW_ENTRIES, task.data.entries_per_row * n / _DENSE_SHARE)):
        A = np.ones((n, 1 + d), order="F")
        np.subtract(X[:], task.centre, out=A[:, 1:])
        sizes = _power_of_two(np.max([A.max(axis=0), -A.min(axis=0), least], axis=0))
        A /= sizes
        return A[:, first:], sizes
    from scipy.sparse import csr_array, hstack

    assert isinstance(X, Sparse)
    values = X.values - task.centre[X.columns]
    np.maximum.at(least[1:], X.columns, np.abs(values))
    sizes = _power_of_two(least)
    matrix = csr_array((values / sizes[1:][X.columns], X.columns, X.starts), X.shape)
    return hstack([csr_array(np.ones((n, 1 - first))), matrix], "csr"), sizes


def _scale_columns(A: Any, factors: Array) -> Any:
    return A * factors if isinstance(A, np.ndarray) else (A * factors).tocsr()


def _power_of_two(sizes: Floats) -> Floats:
    return np.ldexp(1.0, np.frexp(sizes)[1] - 1)
