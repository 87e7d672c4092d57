"""Of many rows, only those near the fit need an exact solve (Portnoy and Koenker, 1997).

The pinball loss is first smoothed: within a zone of residuals its slope runs evenly from one side's
to the other's. A `Band` keeps the rows in and around that zone, and has the others keep the slopes
that they have at the smooth optimum. That replaces their losses by lower bounds, which are exact
for a row that stays on its side, or that ends with a residual of zero. So if no other row strays,
the optimum of the band is that of all the rows.

The smooth slopes balance each column, so the band's objective has a minimum. Of very many tied
rows, a sample is enough.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.medians import row_shares
from gdfast._data.merging import add_each
from gdfast._data.tables import Table, stack, take_rows
from gdfast._data.units import Units
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import column_products
from gdfast._quantiles.exact import COUNTED, centred_units, residuals_at, rounding_at
from gdfast._quantiles.outline import scattered
from gdfast._types import Array, Floats, Indices

_BLOCK_ENTRIES = 1 << 17


class Kept(NamedTuple):
    """Copies of rows from each part, with their shares of the weight; and what the others add."""

    tables: list[Table]
    targets: list[Floats]
    shares: list[Floats]
    linear: Floats
    other_loss: float

    @classmethod
    def whole(cls, data: Data) -> "Kept":
        """All the rows that have some weight."""
        linear = np.zeros(1 + data.n_cols)
        if data.is_in_memory and data.n_weighted == data.n_rows:
            return cls([data.X], [data.y], [row_shares(data)], linear, 0.0)
        return cls(*data.gather(_weighted_rows, add_each), linear, 0.0)

    def joined(self, n_threads: int) -> Data:
        X = self.tables[0] if len(self.tables) == 1 else stack(self.tables)
        return Data(X, np.concatenate(self.targets), np.concatenate(self.shares), n_threads)


def _weighted_rows(data: Data) -> tuple[list[Table], list[Floats], list[Floats]]:
    shares = row_shares(data)
    return _copies(data, np.flatnonzero(shares), shares)


def _copies(
    data: Data, rows: Indices, shares: Floats
) -> tuple[list[Table], list[Floats], list[Floats]]:
    return [take_rows(data.X, rows)], [data.y[rows]], [shares[rows]]


class Survey(NamedTuple):
    """The least `distances` of any rows, and the sums of the slopes of those within the zone."""

    distances: Floats
    n_inside: int
    total: float
    squares: float

    @property
    def deviation(self) -> float:
        """That of the residuals within the zone, as a share of its width."""
        count = max(self.n_inside, 1)
        return max(self.squares / count - (self.total / count) ** 2, 0) ** 0.5


class _Measures(NamedTuple):
    """Each row's slope, and its distance from the zone in widths.

    Rows within the zone get arbitrary negative distances, so that a limit can sample them.
    """

    slopes: Floats
    distances: Floats


class Band(NamedTuple):
    """At the user's parameters x, the zone is from `level - 1` to `level` times the `width`.

    It keeps the rows whose distances are below the `limit`, and those that have strayed at any of
    the parameters that were `tried`. Each pass decides that afresh, so chunks need no state.
    """

    x: Floats
    level: float
    width: float
    spread: float
    limit: float = 0.0
    tried: tuple[Floats, ...] = ()
    known: "_Measures | None" = None

    def measured_on(self, data: Data) -> "Band":
        """Rows in memory need measuring only once."""
        return self._replace(known=self._measure(data)) if data.is_in_memory else self

    def survey(self, data: Data, count: int) -> Survey:
        return data.gather(partial(self._survey, count), partial(_merge_surveys, count))

    def keep(self, data: Data, centre: Floats, fit_intercept: bool) -> Kept:
        units = centred_units(centre)
        return Kept(*data.gather(partial(self._keep, units, fit_intercept), add_each))

    def strays(self, data: Data, x: Floats) -> tuple[int, float]:
        """How many of the other rows stray at x, and what they add to the gap to the optimum."""
        return data.gather(partial(self._count_strays, x), add_each)

    def _measure(self, data: Data) -> _Measures:
        if self.known:
            return self.known
        distances = residuals_at(self.x, data)
        distances /= self.width
        slopes = distances.clip(self.level - 1, self.level)
        distances -= slopes
        inside = np.flatnonzero(np.abs(distances, out=distances) == 0)
        distances[inside] = scattered(len(inside)) - 1
        if data.weight is not None:
            distances[data.weight == 0] = np.inf
        return _Measures(slopes, distances)

    def _survey(self, count: int, data: Data) -> Survey:
        slopes, distances = self._measure(data)
        inside = slopes[distances < 0]
        return Survey(_least(count, distances), len(inside), inside.sum(), np.square(inside).sum())

    def _is_kept(self, data: Data, slopes: Floats, distances: Floats) -> Array:
        is_kept = distances < self.limit
        for x in self.tried:
            is_kept[self._strays(data, x, slopes, is_kept)[0]] = True
        return is_kept

    def _strays(
        self, data: Data, x: Floats, slopes: Floats, is_kept: Array
    ) -> tuple[Indices, Floats]:
        """The rows whose loss at x is above its bound by more than rounding, and by how much."""
        residuals = residuals_at(x, data)
        is_wrong = (residuals > 0) & (slopes < self.level)
        is_wrong |= (residuals < 0) & (slopes > self.level - 1)
        if data.weight is not None:
            is_wrong &= data.weight > 0
        rows = np.flatnonzero(is_wrong & ~is_kept)
        step, rounding = max(_BLOCK_ENTRIES // (1 + int(data.entries_per_row)), 1), [np.empty(0)]
        for start in range(0, len(rows), step):
            some = rows[start : start + step]
            rounding.append(rounding_at(x, self.spread, take_rows(data.X, some), data.y[some]))
        rows = rows[np.abs(residuals[rows]) > np.concatenate(rounding)]
        return rows, residuals[rows] * (self.level - (residuals[rows] < 0) - slopes[rows])

    def _keep(self, units: Units, fit_intercept: bool, data: Data) -> Kept:
        slopes, distances = self._measure(data)
        rows, shares = np.flatnonzero(self._is_kept(data, slopes, distances)), row_shares(data)
        copies = _copies(data, rows, shares)
        shares[rows] = 0
        shares *= slopes
        linear = -column_products(ScaledRows(data, fit_intercept, units), shares[None])[0]
        counted = distances.clip(0, COUNTED * self.spread / self.width)
        loss = self.width * np.einsum("i,i", np.abs(shares, out=shares), counted)
        return Kept(*copies, linear, float(loss))

    def _count_strays(self, x: Floats, data: Data) -> tuple[int, float]:
        slopes, distances = self._measure(data)
        rows, excess = self._strays(data, x, slopes, self._is_kept(data, slopes, distances))
        return len(rows), float(row_shares(data)[rows] @ excess) if len(rows) else 0.0


def _least(count: int, values: Floats) -> Floats:
    return values if len(values) <= count else np.partition(values, count)[:count].copy()


def _merge_surveys(count: int, first: Survey, second: Survey) -> Survey:
    distances = _least(count, np.concatenate([first.distances, second.distances]))
    return Survey(distances, *add_each(first[1:], second[1:]))
