"""A weighted sample of bounded size that stands for all the rows of a stream, in any order.

Rows are kept with a probability that grows with their `Importance`, and weighted by its inverse.
So the sample's objective estimates that of all the rows without bias, at any parameters. When the
sample has doubled, its owner fits it, and it is halved by the importance under that fit. The rows
that come next are drawn by the same rule, so unusual ones soon fill it and cause a new fit.

A sample that is to be fitted is also calibrated: its weights are adjusted until its gradient at the
last fit is that of all the rows. Its error then comes only from how far the fit moves afterwards.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._objectives.data import Data
from gdfast._objectives.merging import join
from gdfast._objectives.rows import RowObjective
from gdfast._streams.columns import Columns, calibrate
from gdfast._streams.draw import draw, find_threshold
from gdfast._streams.importance import Importance, Traits, weights_of
from gdfast._streams.store import DenseStore, PieceStore, Store
from gdfast._types import Floats

# Fitting m sampled rows with p parameters costs about p / m of the objective, and more where the
# classes hardly overlap. These sizes are those of a sample that has just been halved.
_EVALUATED_ROWS = 1 << 14  # They give a mean loss to within about 1%.
_FITTED_ROWS = 1 << 15, 1 << 17  # The least and the most that are wanted for a fit.
_FITTED_ROWS_PER_COLUMN = 2000
_USUAL_ENTRIES = 1 << 22  # Wide rows get a smaller sample, so that twice this takes 67 MB.
# So many rows are worth more memory: they keep a mean loss within 5%, and a fit within 1%.
_NEEDED_ROWS, _NEEDED_ROWS_PER_PARAMETER = 2048, 32
_MOST_ENTRIES = 1 << 25
_LEAST_ROWS_PER_PARAMETER = 6  # With fewer, the weights cannot be calibrated.

_PIECES = 3  # A large batch is offered in pieces, each this many times smaller than the sample.
_BLOCK_ROWS = 4096  # Drawing from fewer at a time would spend most of the time in Python.
_BLOCK_ENTRIES = 1 << 20

# From the sample's rows to an objective on them, and to the user's parameters of a fit.
Fitter = Callable[[Data], tuple[RowObjective, Floats]]


def block_size(n_cols: int, is_sparse: bool) -> int:
    """How many rows should wait before they are added to a sample."""
    return _BLOCK_ROWS if is_sparse else min(_BLOCK_ROWS, 1 + _BLOCK_ENTRIES // (n_cols + 1))


def _halved_size(like: Data, n_parameters: int) -> int:
    wanted, entries = _EVALUATED_ROWS, int(like.entries_per_row) + 1
    if n_parameters:
        wanted = int(np.clip(_FITTED_ROWS_PER_COLUMN * (like.n_cols + 1), *_FITTED_ROWS))
    needed = max(_NEEDED_ROWS, _NEEDED_ROWS_PER_PARAMETER * n_parameters)
    return max(
        min(wanted, _USUAL_ENTRIES // entries),
        min(needed, _MOST_ENTRIES // entries),
        _LEAST_ROWS_PER_PARAMETER * max(n_parameters, 1),
    )


class Sample(NamedTuple):
    """A method that returns a new sample leaves this one valid, so an error loses nothing."""

    n_parameters: int  # It will be fitted with so many, or only evaluated if this is 0.
    store: Store | None = None
    n_kept: int = 0  # The rows in the store.
    half: int = 0  # Halving leaves so many.
    n_rows: int = 0  # The rows that it stands for.
    importance: Importance | None = None  # None as long as every row has been kept.
    threshold: float = 0.0  # A row of this size is sure to be kept.
    missing: "Floats | float" = 0.0  # What the gradient lacks at the fit of `importance`.

    def extended(self, parts: list[Data], fit: Fitter) -> "Sample":
        """With these rows too. It calls `fit` each time that it has doubled."""
        sample = self if self.store else self._emptied(parts[0])
        for data in parts:
            start = 0
            while start < data.n_rows:
                stop = min(start + sample.half // _PIECES, data.n_rows)
                sample, start = sample._offered(data.slice(start, stop)), stop
                if sample.n_kept >= 2 * sample.half:
                    sample = sample._halved(*fit(sample.rows()))
        return sample

    def rows(self, waiting: Data | None = None) -> Data:
        """The weighted rows, and after them any that are still `waiting` to be added."""
        parts = [self.store.first(self.n_kept)] if self.store else []
        parts += [waiting] if waiting else []
        return self._calibrated(parts[0] if len(parts) == 1 else join(parts), self.missing)

    def _offered(self, data: Data) -> "Sample":
        sample = self._replace(n_rows=self.n_rows + data.n_rows)
        if self.importance is None:
            return sample._with(data)
        with np.errstate(all="ignore"):  # A row whose size overflows is sure to be kept.
            rows = self.importance.objective(data)
            traits = self.importance.traits(rows)
            drawn, missing = sample._draw(rows, traits, self.importance.sizes(traits))
        sample = sample._replace(missing=self.missing + missing)
        return sample._with(drawn) if drawn else sample

    def _halved(self, fitted: RowObjective, parameters: Floats) -> "Sample":
        with np.errstate(all="ignore"):
            importance = Importance(fitted, parameters, whitens=self.n_parameters > 0)
            rows = importance.objective(fitted.data)
            traits = importance.traits(rows)
            importance.normalise(traits)
            sizes, empty = importance.sizes(traits), self._emptied(rows.data)
            threshold = find_threshold(sizes, empty.half)
            empty = empty._replace(importance=importance, threshold=threshold, missing=0.0)
            drawn, missing = empty._draw(rows, traits, sizes)
        assert drawn is not None
        # The rows that come later may be unlike these, so these make up their own gradient.
        return empty._with(empty._calibrated(drawn, missing))

    def _emptied(self, like: Data) -> "Sample":
        """With a new store for rows like these."""
        half = _halved_size(like, self.n_parameters)
        room = 2 * half + half // _PIECES
        store = PieceStore() if like.is_sparse else DenseStore(room, like.n_cols)
        return self._replace(store=store, n_kept=0, half=half)

    def _with(self, data: Data) -> "Sample":
        assert self.store is not None
        self.store.write(data, self.n_kept)
        return self._replace(n_kept=self.n_kept + data.n_rows)

    def _draw(
        self, rows: RowObjective, traits: Traits, sizes: Floats
    ) -> "tuple[Data | None, Floats | float]":
        """The rows that are kept, with their new weights, and what their gradient lacks."""
        data = rows.data
        uniform = np.random.default_rng([self.n_rows, self.n_kept]).random(data.n_rows + 1)
        chosen, probability = draw(sizes, self.threshold, uniform)
        drawn = _reweighted(data.take(chosen), 1 / probability) if len(chosen) else None
        if not self.n_parameters:
            return drawn, 0.0
        # Rows that are sure to be kept add nothing, even if their slopes are infinite.
        lost, columns = traits.slopes, Columns(rows)
        lost[:, chosen] = np.where(probability < 1, lost[:, chosen] * (1 - 1 / probability), 0)
        return drawn, np.array([columns.total(plane) for plane in lost])

    def _calibrated(self, data: Data, missing: "Floats | float") -> Data:
        if self.importance is None or not np.any(missing):
            return data
        with np.errstate(all="ignore"):
            rows = self.importance.objective(data)
            factor = calibrate(Columns(rows), self.importance.slopes(rows), np.asarray(missing))
        return _reweighted(data, factor)


def _reweighted(data: Data, factor: Floats) -> Data:
    return Data(data.X, data.y, weights_of(data) * factor, 0, data.offset)
