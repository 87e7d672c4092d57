"""A run as Plotly traces: its trajectory, and its curve of values."""

from typing import Any

import numpy as np

from gdfast._types import Floats
from gdfast.plot._polyline import Box, Polyline, within
from gdfast.plot._style import INK
from gdfast.plot._tracks import Track

Trace = dict[str, Any]

HOVER = "iteration %{customdata[0]:,}<br>objective %{customdata[1]:.8g}"
_ARROW_GAP = 0.05  # of the view: closer arrowheads run together
_MOST_ARROWS = 40
_MOST_DOTS = 60
_SYMBOLS = {"circle": 0, "x": 4, "arrow": 53}  # Plotly's numbers, which keep a page short
_OUTLINE = {"color": INK, "width": 1.5}


def hover_data(track: Track, line: Polyline) -> Floats:
    return np.column_stack([line.rows, track.loss[line.rows]])


def trajectory(track: Track, box: Box, pen: dict[str, Any], size: int = 11) -> Trace:
    """Arrows along the path, and a dot at its end, or a cross where it leaves the view."""
    line = within(track.iterates, box)
    steps = np.r_[0, np.hypot(*(np.diff(line.points, axis=0) / box.span).T)]
    travelled = steps.cumsum()
    marks = travelled // max(_ARROW_GAP, travelled[-1] / _MOST_ARROWS)
    has_mark = np.diff(marks, prepend=0) > 0
    # In the last wriggles, an arrow would stick out of the dot.
    has_mark &= steps + travelled[-1] - travelled > _ARROW_GAP / 2
    has_mark[-1] = True
    trace = _scatter(track, line, pen, "arrow", size * has_mark)
    trace["marker"]["angleref"] = "previous"
    trace["hovertemplate"] += "<br>(%{x:.6g}, %{y:.6g})"
    return trace


def curve(track: Track, points: Floats, box: Box, logs: list[bool], pen: dict[str, Any]) -> Trace:
    """Values by iteration. `points` and `box` hold powers of ten on the axes that are `logs`."""
    line = within(points, box)
    line.points[:, logs] = 10 ** line.points[:, logs].clip(-323, 308)
    sizes = np.full(len(line.rows), 5 if len(line.rows) <= _MOST_DOTS else 0)
    sizes[-1] = 11
    return _scatter(track, line, pen, "circle", sizes)


def _scatter(track: Track, line: Polyline, pen: dict[str, Any], symbol: str, sizes: Any) -> Trace:
    symbols = [_SYMBOLS[symbol]] * (len(sizes) - 1) + [_SYMBOLS["x" if line.leaves else "circle"]]
    sizes[-1] -= 0 if line.leaves else 3
    return {
        "type": "scatter",
        "name": track.name,
        "x": line.points[:, 0],
        "y": line.points[:, 1],
        "customdata": hover_data(track, line),
        "hovertemplate": HOVER,
        "mode": "lines+markers",
        "line": pen | {"backoff": 0},  # or Plotly cuts short steps out from under the arrows
        "marker": {"symbol": symbols, "size": sizes, "opacity": 1, "line": {"width": 0}},
        "cliponaxis": False,
    }


def landmark(name: str, points: Floats, symbol: str, size: int = 12) -> Trace:
    return {
        "type": "scatter",
        "name": name,
        "x": points[:, 0],
        "y": points[:, 1],
        "mode": "markers",
        "marker": {"symbol": symbol, "size": size, "color": "white", "line": _OUTLINE},
        "hovertemplate": "(%{x:.6g}, %{y:.6g})",
    }
