"""Targets with their outliers clipped, which changes Huber's loss only by a constant.

Beyond the threshold the loss is linear. Moving a target towards its prediction therefore lowers
the loss by `delta` times the distance and leaves the gradient alone, for as long as the row stays
beyond the threshold. Everywhere else the clipped loss plus that constant is above the true one.
So if the clipped rows are beyond the threshold at the clipped optimum, it is the true optimum.

Under this loss an offset is already part of the targets.
"""

from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.medians import median, row_shares
from gdfast._types import Array, Floats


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
        centre = median(data, attrgetter("y"))
        return cls(centre, median(data, partial(_distances, centre)))

    def reaching(self, distance: float) -> Interval:
        return Interval(self.centre - distance, self.centre + distance)


def target_range(data: Data) -> Interval:
    """Over the rows with some weight. It is not finite unless they all are."""
    y = data.summary()
    return Interval(y.low, y.high) if y.mean == y.mean else Interval(-np.inf, np.inf)


def _distances(centre: float, data: Data) -> Floats:
    return np.abs(data.y - centre)


def predictions(x: Floats, data: Data) -> Floats:
    (z,), _ = data.predict(x, 1)
    return z


def residual_sizes(x: Floats, data: Data) -> Floats:
    """The absolute residuals at the user's parameters."""
    return np.abs(data.y - predictions(x, data))


def share_below(x: Floats, size: float, data: Data) -> float:
    """The share of the whole weight that these rows have in residuals below this size."""
    is_below = residual_sizes(x, data) < size
    weight = np.count_nonzero(is_below) if data.weight is None else data.weight[is_below].sum()
    return float(weight / data.total_weight * data.share)


def weighted_rows(data: Data, values: Array) -> Array:
    """The values of the rows that have some weight."""
    return values if data.weight is None else values[data.weight > 0]


def clip_targets(interval: Interval, data: Data) -> Data:
    """The same rows, with their targets clipped to the interval."""
    # An infinity stays, so that the first pass over the rows refuses it.
    return data.with_targets(np.where(np.isinf(data.y), data.y, np.clip(data.y, *interval)))


def clipped_distance(interval: Interval, data: Data) -> float:
    """These rows' share of the mean distance by which `clip_targets` moves a target."""
    y = weighted_rows(data, data.y)
    return float(np.sum(weighted_rows(data, row_shares(data)) * np.abs(y - np.clip(y, *interval))))
