"""A run as Plotly traces: its trajectory, and its curve of values."""

from typing import Any

import numpy as np

from gdfast._types import Floats
from gdfast.plot._polyline import Box, Polyline, within
from gdfast.plot._runs import PlottedRun
from gdfast.plot._style import INK

Trace = dict[str, Any]

_ARROW_GAP = 0.05  # Arrowheads closer than this share of the view would overlap.
_MOST_ARROWS = 40
_MOST_DOTS = 60
CIRCLE, CROSS, ARROW = 0, 4, 53  # Plotly's numbers for these symbols keep a page short.
_LANDMARKS = {"start": ("square", "square"), "local": ("diamond", "circle")}  # 2-D, 3-D
_BOUND = {"color": INK, "width": 1.5, "dash": "dash"}


def run_details(run: PlottedRun, line: Polyline) -> Trace:
    """The options that join a run's markers, and show the iteration and its loss on hover."""
    hover, data = run.counts + " %{customdata[0]:,}", line.rows[:, None]
    if not run.has_steps:  # The loss is not known within an epoch.
        hover += f"<br>{'residual' if run.has_residuals else 'objective'} %{{customdata[1]:.8g}}"
        data = np.column_stack([line.rows, run.loss[line.rows]])
    return {"mode": "lines+markers", "customdata": data, "hovertemplate": hover}


def trajectory(run: PlottedRun, box: Box, style: dict[str, Any], size: int = 11) -> Trace:
    """Arrows along the path, and a dot at its end, or a cross where it leaves the view."""
    line = within(run.iterates, box)
    steps = np.r_[0, np.hypot(*(np.diff(line.points, axis=0) / box.span).T)]
    travelled = steps.cumsum()
    marks = travelled // max(_ARROW_GAP, travelled[-1] / _MOST_ARROWS)
    has_mark = np.diff(marks, prepend=0) > 0
    # An arrow very near the end would stick out from under the final dot.
    has_mark &= steps + travelled[-1] - travelled > _ARROW_GAP / 2
    has_mark[-1] = True
    trace = _run_trace(run, line, style, ARROW, size * has_mark)
    trace["marker"]["angleref"] = "previous"
    trace["hovertemplate"] += "<br>(%{x:.6g}, %{y:.6g})"
    return trace


def by_iteration(
    run: PlottedRun, points: Floats, box: Box, logs: list[bool], style: dict[str, Any]
) -> Trace:
    """Values by iteration. `points` and `box` hold powers of ten on the axes that are `logs`."""
    line = within(points, box)
    line.points[:, logs] = 10 ** line.points[:, logs].clip(-323, 308)
    sizes = np.full(len(line.rows), 5 if len(line.rows) <= _MOST_DOTS else 0)
    sizes[-1] = 11
    return _run_trace(run._replace(path=None) if run.has_steps else run, line, style, CIRCLE, sizes)


def _run_trace(
    run: PlottedRun, line: Polyline, style: dict[str, Any], symbol: int, sizes: Any
) -> Trace:
    symbols = [symbol] * (len(sizes) - 1) + [CROSS if line.leaves else CIRCLE]
    sizes = sizes + (sizes > 0) * round(1.5 * max(style["width"] - 2, 0))  # to outgrow a wide line
    sizes[-1] -= 0 if line.leaves else 3
    marker = {"symbol": symbols, "size": sizes, "opacity": 1, "line": {"width": 0}}
    # Without a backoff of 0, Plotly erases short steps from under the arrowheads.
    options = {"line": style | {"backoff": 0}, "cliponaxis": False}
    return scatter(run.name, line.points, marker, **options) | run_details(run, line)


def landmarks(points_by_name: dict[str, Floats], size: int = 10) -> list[Trace]:
    """White markers for the starts, and for the minima or the roots."""
    traces = []
    for name, points in points_by_name.items():
        is_3d = points.shape[1] == 3
        symbol = _LANDMARKS.get(name.split()[0], ("star", "diamond"))[is_3d]
        marker = {"symbol": symbol, "size": size + 4 * (symbol == "star"), "color": "white"}
        marker["line"] = {"color": INK, "width": 1.5}
        if is_3d:  # WebGL draws outlines too thin to show a white marker.
            marker = {"symbol": symbol, "size": size, "color": INK}
        traces.append(scatter(name, points, marker, hovertemplate="(%{x:.6g}, %{y:.6g})"))
    return traces


def bound_lines(domain: Box, view: Box) -> list[Trace]:
    """Dashed lines along those bounds of the variables that lie in the view."""
    low, high = view.low.copy(), view.high.copy()
    count = len(domain.low)  # The view of one variable also has a range of heights.
    low[:count], high[:count] = (
        np.maximum(low[:count], domain.low),
        np.minimum(high[:count], domain.high),
    )
    points = []
    for axis in range(count):
        for bound in (domain.low[axis], domain.high[axis]):
            if view.low[axis] <= bound <= view.high[axis]:
                line = np.array([low, high, [np.nan, np.nan]])
                line[:2, axis] = bound
                points.append(line)
    options = {"mode": "lines", "line": _BOUND, "hoverinfo": "skip"}
    return [scatter("bounds", np.concatenate(points), {}, **options)] if points else []


def scatter(name: str, points: Floats, marker: dict[str, Any], **options: Any) -> Trace:
    """Markers at points of two or three coordinates."""
    kind = "scatter3d" if points.shape[1] == 3 else "scatter"
    coordinates = dict(zip("xyz", points.T, strict=False))
    return {"type": kind, "name": name, "mode": "markers", "marker": marker} | coordinates | options
