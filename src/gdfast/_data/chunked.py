"""Rows that are not in memory. A pass computes a result for each chunk, and merges them."""

from collections.abc import Callable
from functools import partial
from operator import add, methodcaller
from typing import Any, NamedTuple, Protocol

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import Extent, T, greatest, mean_of, or_either
from gdfast._data.rounding import levels_of
from gdfast._data.tables import Structure, TargetSummary
from gdfast._data.units import sample_extent
from gdfast._types import Floats


class MapReduce(Protocol):
    """One pass: `work` on every chunk, and the results merged in an order that never changes."""

    def __call__(self, work: Callable[[Any], T], merge: Callable[[T, T], T], /) -> T: ...


class Totals(NamedTuple):
    """What a solver must know of the rows before its first pass."""

    n_rows: int
    n_weighted: int
    entries: float
    is_sparse: bool
    has_offset: bool
    summary: TargetSummary
    extent: Extent
    coarsest_rounding: float
    structure: Structure | None

    @classmethod
    def of(cls, data: Data) -> "Totals":
        centre, reach = sample_extent(data)
        return cls(
            data.n_rows,
            data.n_weighted,
            data.entries_per_row * data.n_rows,
            data.is_sparse,
            data.has_offset,
            data.summary(),
            Extent(data.total_weight * data.weight_unit, centre, reach),
            data.coarsest_rounding(),
            data.structure,
        )

    def merge(self, other: "Totals") -> "Totals":
        first, second = self.summary, other.summary
        weights = self.extent.weight, other.extent.weight
        summary = TargetSummary(
            min(first.low, second.low),
            max(first.high, second.high),
            mean_of(first.mean, second.mean, *weights),
            mean_of(first.fractional, second.fractional, *weights),
        )
        return Totals(
            self.n_rows + other.n_rows,
            self.n_weighted + other.n_weighted,
            self.entries + other.entries,
            self.is_sparse and other.is_sparse,
            self.has_offset or other.has_offset,
            summary,
            self.extent.merge(other.extent),
            max(self.coarsest_rounding, other.coarsest_rounding),
            self.structure,
        )


class ChunkedData(Data):
    """A `Data` with no X, y or weights of its own, whose `gather` makes a pass over chunks.

    `read` turns a chunk into a `Data`, or into None if it has no row of positive weight. `sample`
    has some of the rows, if the first pass could keep any.
    """

    def __init__(
        self,
        map_reduce: MapReduce,
        read: Callable[[Any], Data | None],
        totals: Totals,
        sample: Data | None = None,
        class_weights: "Floats | None" = None,
    ) -> None:
        self.map_reduce, self.read, self.totals = map_reduce, read, totals
        self.sample, self.class_weights = sample, class_weights
        self.n_rows, self.n_weighted = totals.n_rows, totals.n_weighted
        self.is_sparse, self.has_offset = totals.is_sparse, totals.has_offset
        self.n_cols, self.total_weight = len(totals.extent.centre) - 1, totals.extent.weight
        self.weight_unit = self.share = 1
        self._rounding: Floats | None = None

    @property
    def entries_per_row(self) -> float:
        return self.totals.entries / self.n_rows

    @property
    def structure(self) -> Structure | None:
        return self.totals.structure

    def summary(self) -> TargetSummary:
        return self.totals.summary

    def rounding(self) -> Floats:
        if self._rounding is None:
            self._rounding = levels_of(self.gather(methodcaller("digits"), greatest))
        return self._rounding

    def coarsest_rounding(self) -> float:
        return self.totals.coarsest_rounding

    def class_shares(self, classes: int) -> Floats:
        assert self.class_weights is not None
        return self.class_weights / np.sum(self.class_weights)

    def gather(self, work: Callable[[Data], T], merge: Callable[[T, T], T] = add) -> T:
        on_chunk = partial(_on_part, self.read, self.total_weight, work)
        found: Any = self.map_reduce(on_chunk, partial(_merge, merge))
        return found

    def derive(self, change: Callable[[Data], Data | None]) -> "ChunkedData | None":
        read = partial(_on_part, self.read, self.total_weight, methodcaller("derive", change))
        totals = self.map_reduce(
            partial(_on_part, read, 1, Totals.of), partial(_merge, Totals.merge)
        )
        return totals and ChunkedData(self.map_reduce, read, totals)


def _merge(merge: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    with np.errstate(all="ignore"):  # a trial step may overflow
        return or_either(merge, first, second)


def _on_part(
    read: Callable[[Any], Data | None], total_weight: float, work: Callable[[Data], T], chunk: Any
) -> T | None:
    with np.errstate(all="ignore"):  # the caller's setting does not reach other threads
        part = read(chunk)
        if part is None:
            return None
        part.share = part.total_weight * part.weight_unit / total_weight
        return work(part)
