"""A weighted sample of bounded size that represents all the rows of a stream, in any order.

Each row is kept with a probability that grows with its `Importance`, and its weight is divided by
that probability. The sample's objective is then an unbiased (Horvitz-Thompson) estimate of the
objective on all the rows, at any parameters. Whenever the sample is full, the learner fits it, and
it is thinned by the rows' importance under that fit. Later rows are drawn by the same rule, so
rows that the fit describes badly soon fill the sample and cause a new fit.

A sample that will be fitted is also calibrated: its weights are adjusted until its gradient at the
last fit equals that of all the rows. Its error then depends only on how far the fit moves later.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._streams.columns import Columns, calibrate
from gdfast._streams.draw import draw, find_threshold
from gdfast._streams.importance import Importance, weights_of
from gdfast._streams.sample_size import FIRST_ROWS, LEAST_ROWS, LEAST_SKEWED_ROWS, sample_size
from gdfast._streams.sampling_error import Records, SampledRows
from gdfast._streams.scan import row_sizes
from gdfast._streams.store import DenseStore, PieceStore, Store
from gdfast._types import Floats

_PIECE_ROWS = 1 << 15  # A large batch is drawn from in pieces, which stay in the cache.
# While there is only one class, no fit shows which rows will matter, so thinning keeps more.
_ONE_CLASS_SHARE = 0.75


class SampleFit(NamedTuple):
    """A fit to a full sample. The last two fields are passed to `sample_size`."""

    rows: ScaledRows
    parameters: Floats  # in the units of the data
    optimum: float = np.inf
    is_sorted: bool = False


class Sample(NamedTuple):
    """An immutable state of the sample, so that after an error the learner still has the old one.

    Successive states share their storage, since a new one writes only beyond the rows of the old.
    """

    n_outputs: int  # of the model that is fitted to the sample, or 0 if it is only evaluated
    store: Store | None = None
    records: Records = Records.blank(0, 0)
    n_kept: int = 0
    capacity: int = 0
    n_seen: int = 0
    importance: Importance | None = None  # None while every new row is kept
    threshold: float = 0.0  # A row's probability is min(size / threshold, 1).
    missing: "Floats | float" = 0.0  # the gradient of the rows seen, less that of the rows kept

    def extended(self, parts: list[Data], fit: Callable[[Data], SampleFit]) -> "Sample":
        """The sample after these rows. `fit` is called whenever it is full."""
        sample = self
        if not self.store:
            n_parameters = self.n_outputs * (parts[0].n_cols + 1)
            sample = self._emptied(parts[0], 2 * sample_size(parts[0], n_parameters, FIRST_ROWS))
        for data in parts:
            end = sample.n_seen + data.n_rows
            while sample.n_seen < end:
                start = data.n_rows - (end - sample.n_seen)
                sample = sample._offered(data.slice(start, min(start + _PIECE_ROWS, data.n_rows)))
                if sample.n_kept >= sample.capacity:
                    rows = sample.rows()
                    sample = sample._resized(rows, fit(rows.data))
        return sample

    def rows(self) -> SampledRows:
        """The kept rows with their calibrated weights. There must be some."""
        assert self.store is not None
        kept = SampledRows(self.store.first(self.n_kept), self.records.of_rows(slice(self.n_kept)))
        return self._calibrated(kept, self.missing)

    def _offered(self, data: Data) -> "Sample":
        """The sample after as many of these rows as it takes to fill it."""
        room = self.capacity - self.n_kept
        if self.importance is None:
            n = min(room, data.n_rows)
            rows = SampledRows(data.slice(0, n), Records.blank(n, self.n_outputs))
            return self._appended(rows)._replace(n_seen=self.n_seen + n)
        with np.errstate(all="ignore"):  # A row whose importance overflows is sure to be kept.
            terms = self.importance.terms(data)
            sizes, _ = row_sizes(data, terms, self.importance)
            drawn, missing, n_offered = self._draw(data, None, terms, sizes, room)
        sample = self._replace(n_seen=self.n_seen + n_offered, missing=self.missing + missing)
        return sample._appended(drawn) if drawn else sample

    def _resized(self, rows: SampledRows, fit: SampleFit) -> "Sample":
        """Thin a full sample to the size that the fit needs, or enlarge it if that size is more."""
        data, family = rows.data, fit.rows.family
        least = LEAST_ROWS if family.is_residual or family.has_classes else LEAST_SKEWED_ROWS
        n_parameters = self.n_outputs * (data.n_cols + 1)
        count = sample_size(data, n_parameters, least, fit.optimum, fit.is_sorted)
        empty = self._emptied(data, 2 * min(count, data.n_rows))
        if fit.is_sorted and np.ptp(data.y) == 0:
            count = int(_ONE_CLASS_SHARE * 2 * count)
        if count >= data.n_rows:
            return empty._appended(rows)
        with np.errstate(all="ignore"):
            importance = Importance(fit.rows, fit.parameters, uses_leverage=self.n_outputs > 0)
            terms = importance.terms(data)
            sizes, _ = row_sizes(data, terms, importance)
            empty = empty._replace(importance=importance, threshold=find_threshold(sizes, count))
            drawn, missing, _ = empty._draw(data, rows.records, terms, sizes, data.n_rows + 1)
        assert drawn is not None
        # Calibrate now, since later rows may be too different to make up the dropped gradient.
        return empty._appended(empty._calibrated(drawn, missing))

    def _emptied(self, like: Data, capacity: int) -> "Sample":
        """An empty sample for rows like these. One place is spare, as `draw` may overshoot."""
        store = PieceStore() if like.is_sparse else DenseStore(capacity + 1, like.n_cols)
        records = Records.blank(capacity + 1, self.n_outputs)
        return Sample(self.n_outputs, store, records, 0, capacity, self.n_seen)

    def _appended(self, rows: SampledRows) -> "Sample":
        assert self.store is not None
        self.store.write(rows.data, self.n_kept)
        self.records.write(rows.records, self.n_kept)
        return self._replace(n_kept=self.n_kept + rows.data.n_rows)

    def _draw(
        self, data: Data, records: Records | None, terms: Floats, sizes: Floats, count: int
    ) -> "tuple[SampledRows | None, Floats | float, int]":
        """The rows drawn, the gradient of the rows offered less theirs, and the number offered."""
        importance, seed = self.importance, self.n_seen * (self.capacity + 2) + self.n_kept
        assert importance is not None
        chosen, probability, n_offered = draw(sizes, self.threshold, count, seed % 2**64)
        slopes, missing = np.zeros((0, len(chosen))), np.zeros(())
        if self.n_outputs:
            lost = (importance.slopes(data) if importance.residual_limit else terms)[:, :n_offered]
            # Rows that are sure to be kept lose nothing, even if their slopes are infinite.
            slopes = np.where(probability < 1, lost[:, chosen], 0)
            lost[:, chosen] = slopes * (1 - 1 / probability)
            columns = Columns(data.slice(0, n_offered), importance.units)
            missing = np.array([columns.total(output) for output in lost])
        if not len(chosen):
            return None, missing, n_offered
        records = records.of_rows(chosen) if records else Records.blank(len(chosen), self.n_outputs)
        drawn = SampledRows(data.take(chosen), records)
        slopes *= importance.weight / weights_of(drawn.data)
        return drawn.after_thinning(probability, slopes), missing, n_offered

    def _calibrated(self, rows: SampledRows, missing: "Floats | float") -> SampledRows:
        if self.importance is None or not np.any(missing):
            return rows
        with np.errstate(all="ignore"):
            columns = Columns(rows.data, self.importance.units)
            factor = calibrate(columns, self.importance.slopes(rows.data), np.asarray(missing))
        return rows.after_calibration(factor)
