"""Keep lines from hiding each other: set straight ones side by side, and widen the others."""

from typing import Any

import numpy as np

from gdfast._types import Floats, Indices
from gdfast.plot._polyline import Box, within

_CELLS = 200  # across the view; lines in neighbouring cells are too close to tell apart
_SAMPLES = 10_000  # along a line, to find its cells
_THINNEST, _WIDENING, _WIDEST = 2.0, 3.5, 13.0  # pixels
_STRAIGHT = 1e-4  # A point is on a line if it is within this share of the view from it.
_LANE, _ALL_LANES = 0.022, 0.12  # These shares of the view part two runs, and the outermost two.

SIDE_BY_SIDE: dict[str, Any] = {
    "text": "Runs along one line are drawn side by side.",
    "xref": "paper",
    "yref": "paper",
    "x": 1,
    "y": 0,
    "showarrow": False,
}


def sideways_shifts(paths: list[Floats], box: Box) -> Floats:
    """How far to move each path, so that those along one straight line lie next to each other."""
    lines = [(within(path, box).points - box.low) / box.span for path in paths]
    shifts, left = np.zeros((len(paths), 2)), list(range(len(paths)))
    for k, line in enumerate(lines):
        offsets = line - line[0]
        way = offsets[np.hypot(*offsets.T).argmax()]
        if k not in left or not np.hypot(*way) > _LANE:
            continue
        normal = np.array([-way[1], way[0]]) / np.hypot(*way)
        group = [j for j in left if np.abs((lines[j] - line[0]) @ normal).max() < _STRAIGHT]
        if k in group and len(group) > 1:
            places = np.arange(len(group)) - (len(group) - 1) / 2
            shifts[group] = np.outer(places * min(_LANE, _ALL_LANES / np.ptp(places)), normal)
            left = [j for j in left if j not in group]
    return shifts * box.span


def line_widths(lines: list[Floats], box: Box) -> list[float]:
    """A width for each line, so that one that later lines would cover shows on both sides of them.

    Two lines overlap if they share most of the length of the shorter one.
    """
    if len(lines) < 2:
        return [_THINNEST] * len(lines)
    cells = [_cells(line, box) for line in lines]
    neighbours = np.add.outer([-1, 0, 1], [-_CELLS - 2, 0, _CELLS + 2]).ravel()
    depths, owners = np.zeros(len(lines)), np.zeros((len(lines), (_CELLS + 2) ** 2), bool)
    sizes = np.array([len(each) for each in cells])
    for k in reversed(range(len(lines))):
        covers = owners[:, cells[k]].sum(axis=1) > 0.8 * np.minimum(sizes, sizes[k])
        depths[k] = depths[covers].max(initial=-1) + 1
        owners[k, np.add.outer(cells[k], neighbours)] = True
    widening = min(_WIDENING, (_WIDEST - _THINNEST) / max(depths.max(), 1))
    return list(map(float, _THINNEST + widening * depths))


def _cells(line: Floats, box: Box) -> Indices:
    """The cells of the view that a line crosses, numbered in a table with a border of one cell."""
    points = within(line, box).points
    points = ((points[np.isfinite(points).all(axis=1)] - box.low) / box.span).clip(-1, 2)
    if not len(points):
        return np.empty(0, np.intp)
    travelled = np.r_[0, np.hypot(*np.diff(points, axis=0).T).cumsum()]
    stops = np.linspace(0, travelled[-1], _SAMPLES)
    samples = np.column_stack([np.interp(stops, travelled, column) for column in points.T])
    samples = samples[((samples >= 0) & (samples < 1)).all(axis=1)]
    return np.unique((1 + samples * _CELLS).astype(np.intp) @ [_CELLS + 2, 1])
