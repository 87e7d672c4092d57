"""A weighted sample of bounded size that stands for all the rows of a stream, in any order.

Rows are kept with a probability that grows with their `Importance`, and weighted by its inverse.
So the sample's objective estimates that of all the rows without bias, at any parameters. When the
sample has doubled, its owner fits it, and it is cut by the importance under that fit, to a size
that depends on the fit's optimum. The rows that come next are drawn by the same rule, so unusual
ones soon fill it and cause a new fit.

A sample that is to be fitted is also calibrated: its weights are adjusted until its gradient at the
last fit is that of all the rows. Its error then comes only from how far the fit moves afterwards.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._linear.objective import RowObjective
from gdfast._streams.columns import Columns, calibrate
from gdfast._streams.draw import draw, find_threshold
from gdfast._streams.importance import Importance, weights_of
from gdfast._streams.scan import row_sizes
from gdfast._streams.store import DenseStore, PieceStore, Store
from gdfast._types import Floats

# These sizes are those of a sample that has just been cut.
_FIRST_ROWS = 1 << 14  # Streams of up to twice this are kept whole.
_LEAST_ROWS = 1 << 13  # They give a mean loss with a standard error of up to 1.3%.
_LEAST_SKEWED_ROWS = 1 << 14  # The same under Poisson and gamma losses, which slopes tell less of.
_ROWS_PER_PARAMETER = 500  # Fitting m sampled rows costs about p / m of the objective.
# A small optimum L of a likelihood comes from a share of about L of the rows, and later rows may
# change which. Then the objective is off by about 1 / sqrt(m L), and the gap is 0.15 p / (m L).
_LOSS_ROWS, _LOSS_ROWS_PER_PARAMETER = 1500, 50  # These values of m L make that 2.5% and 0.3%.
_BUDGET_BYTES = 1 << 27  # A small optimum enlarges the full sample up to this.
_USUAL_ENTRIES = 1 << 22  # Wide rows get a smaller sample, so that twice this takes 67 MB.
# So many rows are worth more memory: they keep a mean loss within 5%, and a fit within 1%.
_NEEDED_ROWS, _NEEDED_ROWS_PER_PARAMETER = 2048, 32
_MOST_ENTRIES = 1 << 25
_LEAST_ROWS_PER_PARAMETER = 6  # With fewer, the weights cannot be calibrated.

_PIECE_ROWS = 1 << 15  # A large batch is judged in pieces, which stay in the cache.
_BLOCK_ROWS = 4096  # Drawing from fewer at a time would spend most of the time in Python.
_BLOCK_ENTRIES = 1 << 20

# From the sample's rows to an objective on them, the user's parameters of a fit, and its optimum L.
Fitter = Callable[[Data], tuple[RowObjective, Floats, float]]


def block_size(n_cols: int, is_sparse: bool) -> int:
    """How many rows should wait before they are added to a sample."""
    return _BLOCK_ROWS if is_sparse else min(_BLOCK_ROWS, 1 + _BLOCK_ENTRIES // (n_cols + 1))


def _cut_size(like: Data, n_parameters: int, least: int, optimum: float = np.inf) -> int:
    entries = int(like.entries_per_row) + 1
    usual = max(least, _ROWS_PER_PARAMETER * n_parameters)
    needed = max(_NEEDED_ROWS, _NEEDED_ROWS_PER_PARAMETER * n_parameters)
    loss_rows = _LOSS_ROWS + _LOSS_ROWS_PER_PARAMETER * n_parameters
    # A row has a weight and an offset beside its entries, and a sparse entry has an index.
    affordable = _BUDGET_BYTES // (2 * 8 * (entries * (1 + like.is_sparse) + 2))
    return max(
        min(usual, _USUAL_ENTRIES // entries),
        int(loss_rows / max(optimum, loss_rows / max(affordable, 1))),
        min(needed, _MOST_ENTRIES // entries),
        _LEAST_ROWS_PER_PARAMETER * max(n_parameters, 1),
    )


class Sample(NamedTuple):
    """A method that returns a new sample leaves this one valid, so an error loses nothing."""

    n_parameters: int  # It will be fitted with so many, or only evaluated if this is 0.
    store: Store | None = None
    n_kept: int = 0  # The rows in the store.
    half: int = 0  # It is full at twice this.
    n_rows: int = 0  # The rows that it stands for.
    importance: Importance | None = None  # None while every new row is kept.
    threshold: float = 0.0  # A row of this size is sure to be kept.
    missing: "Floats | float" = 0.0  # What the gradient lacks at the fit of `importance`.

    def extended(self, parts: list[Data], fit: Fitter) -> "Sample":
        """With these rows too. It calls `fit` each time that it has doubled."""
        sample = self
        if not self.store:
            sample = self._emptied(parts[0], _cut_size(parts[0], self.n_parameters, _FIRST_ROWS))
        for data in parts:
            end = sample.n_rows + data.n_rows
            while sample.n_rows < end:
                start = data.n_rows - (end - sample.n_rows)
                sample = sample._offered(data.slice(start, min(start + _PIECE_ROWS, data.n_rows)))
                if sample.n_kept >= 2 * sample.half:
                    sample = sample._resized(*fit(sample.rows()))
        return sample

    def rows(self) -> Data:
        """The weighted rows. There must have been some."""
        assert self.store is not None
        return self._calibrated(self.store.first(self.n_kept), self.missing)

    def _offered(self, data: Data) -> "Sample":
        """With as many of these rows as it takes to fill it."""
        room = 2 * self.half - self.n_kept
        if self.importance is None:
            data = data.slice(0, min(room, data.n_rows))
            return self._with(data)._replace(n_rows=self.n_rows + data.n_rows)
        with np.errstate(all="ignore"):  # A row whose size overflows is sure to be kept.
            terms = self.importance.terms(data)
            sizes, _ = row_sizes(data, terms, self.importance)
            drawn, missing, n_offered = self._draw(data, terms, sizes, room)
        sample = self._replace(n_rows=self.n_rows + n_offered, missing=self.missing + missing)
        return sample._with(drawn) if drawn else sample

    def _resized(self, fitted: RowObjective, parameters: Floats, optimum: float) -> "Sample":
        """Cut to the size that this fit calls for. If that is more, the room doubles instead."""
        data = fitted.data
        least = _LEAST_SKEWED_ROWS if fitted.loss.name in ("poisson", "gamma") else _LEAST_ROWS
        half = min(_cut_size(data, self.n_parameters, least, optimum), data.n_rows)
        empty = self._emptied(data, half)
        if half == data.n_rows:
            return empty._with(data)
        with np.errstate(all="ignore"):
            importance = Importance(fitted, parameters, whitens=self.n_parameters > 0)
            terms = importance.terms(data)
            sizes, _ = row_sizes(data, terms, importance)
            empty = empty._replace(importance=importance, threshold=find_threshold(sizes, half))
            drawn, missing, _ = empty._draw(data, terms, sizes, data.n_rows + 1)
        assert drawn is not None
        # The rows that come later may be unlike these, so these make up their own gradient.
        return empty._with(empty._calibrated(drawn, missing))

    def _emptied(self, like: Data, half: int) -> "Sample":
        """With a new store for rows like these."""
        store = PieceStore() if like.is_sparse else DenseStore(2 * half + 1, like.n_cols)
        return Sample(self.n_parameters, store, 0, half, self.n_rows)

    def _with(self, data: Data) -> "Sample":
        assert self.store is not None
        self.store.write(data, self.n_kept)
        return self._replace(n_kept=self.n_kept + data.n_rows)

    def _draw(
        self, data: Data, terms: Floats, sizes: Floats, count: int
    ) -> "tuple[Data | None, Floats | float, int]":
        """The kept rows with their new weights, what their gradient lacks, and the rows offered."""
        importance, seed = self.importance, self.n_rows * (2 * self.half + 2) + self.n_kept
        assert importance is not None
        chosen, probability, n_offered = draw(sizes, self.threshold, count, seed % 2**64)
        drawn = _reweighted(data.take(chosen), 1 / probability) if len(chosen) else None
        if not self.n_parameters:
            return drawn, 0.0, n_offered
        lost = (importance.slopes(data) if importance.delta else terms)[:, :n_offered]
        # Rows that are sure to be kept add nothing, even if their slopes are infinite.
        lost[:, chosen] = np.where(probability < 1, lost[:, chosen] * (1 - 1 / probability), 0)
        columns = Columns(data.slice(0, n_offered), importance.units)
        return drawn, np.array([columns.total(plane) for plane in lost]), n_offered

    def _calibrated(self, data: Data, missing: "Floats | float") -> Data:
        if self.importance is None or not np.any(missing):
            return data
        with np.errstate(all="ignore"):
            columns = Columns(data, self.importance.units)
            factor = calibrate(columns, self.importance.slopes(data), np.asarray(missing))
        return _reweighted(data, factor)


def _reweighted(data: Data, factor: Floats) -> Data:
    return Data(data.X, data.y, weights_of(data) * factor, 0, data.offset)
