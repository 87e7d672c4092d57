"""Prepare a line of any length and scale for drawing: thin it, and clip it to the view."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gdfast._types import Array, Floats, Indices

_BUCKETS = 500  # There are so many equal and so many growing buckets: about one per pixel in all.
FAR = 100  # Browsers misdraw lines to points far more than this many view widths away.


class Box(NamedTuple):
    """A view, by two opposite corners."""

    low: Floats
    high: Floats

    @property
    def span(self) -> Floats:
        return self.high - self.low

    def limits(self, axis: int) -> list[float]:
        return [float(self.low[axis]), float(self.high[axis])]

    def holds(self, points: Floats) -> Array:
        return np.logical_and.reduce((points >= self.low) & (points <= self.high), axis=1)


class Polyline(NamedTuple):
    """`rows` says where each point came from. If it `leaves`, its last point is on the edge."""

    points: Floats
    rows: Indices
    leaves: bool


def thin(table: Floats) -> Indices:
    """The rows to draw: the first, the last, and each column's extremes in each bucket of rows.

    So no spike is lost. Equal buckets serve a linear axis, and growing ones keep the early steps.
    """
    n = len(table)
    if n <= 4 * _BUCKETS:
        return np.arange(n)
    edges = np.r_[np.linspace(0, n, _BUCKETS), np.geomspace(1, n, _BUCKETS)].round()
    kept = [0, n - 1]
    for start, stop in pairwise(np.unique(edges.astype(np.intp))):
        bucket = table[start:stop]
        kept += [*(start + bucket.argmin(axis=0)), *(start + bucket.argmax(axis=0))]
    return np.unique(kept)


def within(points: Floats, box: Box) -> Polyline:
    """The thinned line, up to where it leaves the box for good."""
    inside = np.flatnonzero(box.holds(points))
    leaves = bool(len(inside) and inside[-1] < len(points) - 1)
    rows = thin(points[: inside[-1] + 1] if leaves else points)
    if leaves:
        rows = np.r_[rows, rows[-1] + 1]
    drawn = _moved_nearer(points[rows], box)
    if leaves:
        step = drawn[-1] - drawn[-2]
        room = np.where(step > 0, box.high, box.low) - drawn[-2]
        with np.errstate(over="ignore"):
            drawn[-1] = drawn[-2] + step * (room[step != 0] / step[step != 0]).min()
    return Polyline(drawn, rows, leaves)


def _moved_nearer(points: Floats, box: Box) -> Floats:
    """Move very distant points towards the box, keeping their direction from it."""
    with np.errstate(over="ignore"):
        offsets = np.nan_to_num((points - box.low) / box.span)
    distance = np.abs(offsets).max(axis=1, keepdims=True)
    nearer = box.low + offsets / np.maximum(distance, FAR) * FAR * box.span
    return np.where(distance > FAR, nearer, points)
