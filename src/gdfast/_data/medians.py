"""Weighted medians of one number per row, for rows in memory or in parts."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._types import Floats

_STEP = 2.0**-9  # values are counted in bins of about this relative width
_FEW_ROWS = 1 << 16  # the values of this many rows are cheap to collect from the parts
_MOST_NARROWINGS = 3  # if many rows are still left after these passes, they are mostly ties
_TIE = 1e-10  # a cumulative weight this near to a half differs from it only by rounding


class _Counts(NamedTuple):
    """Values in rising order, and each one's share of the weight."""

    values: Floats
    shares: Floats

    @classmethod
    def of(cls, values: Floats, shares: Floats) -> "_Counts":
        distinct, places = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(places, shares).astype(float))

    def merge(self, other: "_Counts") -> "_Counts":
        return self.of(np.r_[self.values, other.values], np.r_[self.shares, other.shares])

    def middle(self, level: float) -> tuple[int, int]:
        """The indices of the values just below and just above this share of the weight."""
        below = np.cumsum(self.shares)
        first, last = np.searchsorted(below, below[-1] * np.array([level - _TIE, level + _TIE]))
        return int(first), int(last)

    def median(self, level: float) -> float:
        first, last = self.middle(level)
        return float(self.values[first] / 2 + self.values[last] / 2)


def median(data: Data, values_of: Callable[[Data], Floats], left_out: float = 0.0) -> float:
    """The weighted median of `values_of(part)`, which gives a value for each row of a part.

    The smallest values, with the share `left_out` of the weight, do not count.

    For rows in chunks, each pass makes a histogram and narrows [low, high] to the bins around the
    median. Values outside that range are clipped to it, so the last pass keeps few distinct ones.
    """
    level = (1 + left_out) / 2
    if data.is_in_memory:
        return _median_of(values_of(data), data.weight, level)
    origin, low, high, n_left = 0.0, -np.inf, np.inf, float(data.n_rows)
    for _ in range(_MOST_NARROWINGS):
        if n_left <= _FEW_ROWS:
            break
        counts = data.gather(partial(_count, values_of, low, high, origin), _Counts.merge)
        first, last = counts.middle(level)
        lower, upper = counts.values[first], counts.values[last]
        low = origin + lower - 2 * _STEP * abs(lower)
        high = origin + upper + 4 * _STEP * abs(upper)
        origin, n_left = low, data.n_rows * counts.shares[first : last + 1].sum()
    counts = data.gather(partial(_count, values_of, low, high, None), _Counts.merge)
    return counts.median(level)


def _median_of(values: Floats, weight: "Floats | None", level: float) -> float:
    if weight is None:
        first, last = (int(len(values) * (level + side * _TIE)) for side in (-1, 1))
        ordered = np.partition(values, (first, last))
        return float(ordered[first] / 2 + ordered[last] / 2)
    order = np.argsort(values)
    return _Counts(values[order], weight[order]).median(level)


def _count(
    values_of: Callable[[Data], Floats], low: float, high: float, origin: float | None, data: Data
) -> _Counts:
    """With an origin, the distances from it are counted, each rounded down to its bin."""
    values = np.clip(values_of(data), low, high)
    if origin is not None:
        fraction, exponent = np.frexp(values - origin)
        values = np.ldexp(np.floor(fraction / _STEP) * _STEP, exponent)
    return _Counts.of(values, row_shares(data))


def row_shares(data: Data) -> Floats:
    """Each row's share of the weight of the whole fit."""
    if data.weight is None:
        return np.full(data.n_rows, 1 / data.total_weight * data.share)
    return data.weight / data.total_weight * data.share
