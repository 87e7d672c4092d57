"""Targets with their wild values clipped, which changes Huber's loss only by a constant.

Beyond the threshold the loss is linear. Moving a target towards its prediction therefore lowers
the loss by `delta` times the distance and leaves the gradient alone, for as long as the row stays
beyond the threshold. Everywhere else the clipped loss plus that constant is above the true one.
So if the clipped rows are beyond the threshold at the clipped optimum, it is the true optimum.

The targets here are y less the offset.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._linear.medians import median, row_shares
from gdfast._objectives.data import Data
from gdfast._types import Floats


class Interval(NamedTuple):
    """It is empty if `low` is above `high`."""

    low: float
    high: float

    @classmethod
    def around(cls, values: Floats) -> "Interval":
        return cls(float(values.min(initial=np.inf)), float(values.max(initial=-np.inf)))

    @property
    def width(self) -> float:
        return self.high - self.low

    def widened(self, margin: float) -> "Interval":
        return Interval(self.low - margin, self.high + margin)

    def union(self, other: "Interval") -> "Interval":
        return Interval(min(self.low, other.low), max(self.high, other.high))

    def within(self, other: "Interval") -> "Interval":
        return Interval(max(self.low, other.low), min(self.high, other.high))

    def contains(self, other: "Interval") -> bool:
        return self.low <= other.low and other.high <= self.high


class Bulk(NamedTuple):
    """The median of the targets, and their median distance from it."""

    centre: float
    spread: float

    @classmethod
    def of(cls, data: Data) -> "Bulk":
        centre = median(data, targets)
        return cls(centre, median(data, partial(_distances, centre)))

    def reaching(self, distance: float) -> Interval:
        return Interval(self.centre - distance, self.centre + distance)


def targets(data: Data) -> Floats:
    return data.y if data.offset is None else data.y - data.offset


def target_range(data: Data) -> Interval:
    """Over the rows with some weight. It is not finite unless they all are."""
    if data.has_offset:
        return data.gather(_range_less_offset, Interval.union)
    low, high, mean, _ = data.summary()
    return Interval(low, high) if mean == mean else Interval(-np.inf, np.inf)


def _range_less_offset(data: Data) -> Interval:
    with np.errstate(all="ignore"):
        return target_range(_with_plain_targets(data, targets(data)))


def _distances(centre: float, data: Data) -> Floats:
    return np.abs(targets(data) - centre)


def residual_sizes(x: Floats, data: Data) -> Floats:
    """The absolute residuals at the user's parameters."""
    return np.abs(targets(data) - data.predict(x, 1)[0][0])


def weighted_rows(data: Data, values: Floats) -> Floats:
    """The values of the rows that have some weight."""
    return values if data.weight is None else values[data.weight > 0]


def clip_targets(interval: Interval, data: Data) -> Data:
    """The same rows with no offset, and with their targets clipped to the interval."""
    y = targets(data)
    # An infinity stays, so that the first pass over the rows refuses it.
    return _with_plain_targets(data, np.where(np.isinf(y), y, np.clip(y, *interval)))


def clipped_distance(interval: Interval, data: Data) -> float:
    """These rows' share of the mean distance by which `clip_targets` moves a target."""
    y = weighted_rows(data, targets(data))
    return float(np.sum(weighted_rows(data, row_shares(data)) * np.abs(y - np.clip(y, *interval))))


def _with_plain_targets(data: Data, y: Floats) -> Data:
    changed = Data(data.X, y, data.weight, data.n_threads)
    changed.weight_unit = data.weight_unit
    return changed
