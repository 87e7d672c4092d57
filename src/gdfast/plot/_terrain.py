"""The part of a landscape that a figure shows: its bounds, heights and contours."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast import _checks
from gdfast._api import functions
from gdfast._inputs import arrays
from gdfast._types import Floats
from gdfast.plot._landscape import OUTSIDE_DOMAIN, Landscape
from gdfast.plot._polyline import Box
from gdfast.plot._style import AXIS, as_labels, plain
from gdfast.plot._traces import Trace, landmark
from gdfast.plot._tracks import Track

Bounds: TypeAlias = Sequence[Sequence[float]]

_BEYOND = 0.35  # of the way from the start, shown past the end so that the valley has two sides
_MARGIN = 0.12  # of the view, on each side
_REACH = 5  # first steps: how far to follow a run that runs away, to show its zigzag grow
_FARTHEST = 1e150  # beyond it, the square of a coordinate overflows
_THINNEST = 1e-9  # of a coordinate's size: a narrower view has only rounding to show
_ALIKE = 8  # a ratio of ranges; beyond it, one scale would flatten the paths to a line
_LEVELS = 14
_KNEE = 0.03  # of the median height: contours are evenly spaced below it, and by ratios above
_SHADES = ((0, "#FFFFFF"), (1, "#B4C2D3"))  # pale, so that every pen shows on them


class Terrain(NamedTuple):
    """`values[i, j]` is the objective at `(x[j], y[i])`, or NaN."""

    landscape: Landscape
    box: Box
    x: Floats
    y: Floats
    values: Floats

    def height(self, point: Floats) -> float:
        """The objective, or NaN outside its domain."""
        try:
            with functions.quiet_trials():
                return self.landscape.value(point)
        except OUTSIDE_DOMAIN:
            return np.nan

    def axis(
        self, number: int, labels: Sequence[str] | None, escape: Callable[[str], str] = plain
    ) -> dict[str, Any]:
        title = escape(as_labels(labels, self.landscape.labels)[number])
        return {"title": {"text": title}, "range": self.box.limits(number), **AXIS}

    def levels(self) -> tuple[Floats, dict[str, Any]]:
        """Heights from 0 to 1 that spread contours over walls and floor, and their colour bar."""
        least = np.nanmin(self.values)
        rise = self.values / 2 - least / 2  # halves cannot overflow
        knee = _KNEE * float(np.nanmedian(rise) or np.nanmax(rise) or 1)
        logs = np.log(rise + knee) - np.log(knee)
        top = float(np.nanmax(logs)) or 1.0
        ticks = np.linspace(0, 1, _LEVELS // 2 + 1)[1:-1]
        marks = least + 2 * (np.exp(ticks * top + np.log(knee)) - knee)
        digits = next((k for k in range(2, 17) if _are_faithful(marks, k)), 17)
        text = [f"{float(f'{mark:.{digits}g}'):.{max(digits, 6)}g}" for mark in marks]
        bar = {"title": {"text": "objective"}, "tickvals": ticks, "ticktext": text}
        return (logs / top).astype(np.float32), bar | {"thickness": 14, "outlinewidth": 0}

    def contours(self, detailed: bool) -> Trace:
        """`detailed` adds a colour bar and values to hover over."""
        heights, bar = self.levels()
        step = 1 / _LEVELS
        trace = {
            "type": "contour",
            "name": "objective",
            "x": self.x,
            "y": self.y,
            "z": heights,
            "contours": {"start": step, "end": 1 - step / 2, "size": step},
            "colorscale": _SHADES,
            "line": {"color": "#93A3B8", "width": 0.6},
            "connectgaps": False,
        }
        if not detailed:
            return trace | {"showscale": False, "hoverinfo": "skip"}
        hover = "objective %{customdata:.6g}<br>(%{x:.4g}, %{y:.4g})<extra></extra>"
        return trace | {"colorbar": bar, "customdata": self.values, "hovertemplate": hover}

    def landmarks(self, tracks: list[Track], size: int = 10) -> list[Trace]:
        starts = np.unique([track.iterates[0] for track in tracks], axis=0)
        marks, optimum = [landmark("start", starts, "square", size)], self.landscape.optimum
        if optimum is not None:
            marks.append(landmark("optimum", optimum[None], "star", size + 3))
        return marks


def _are_faithful(marks: Floats, digits: int) -> bool:
    """Whether rounding moves each mark by under a tenth of the smallest step between them."""
    rounded = np.array([float(f"{mark:.{digits}g}") for mark in marks])
    return bool((np.abs(rounded - marks) <= np.gradient(marks) / 10).all())


def survey(
    landscape: Landscape,
    tracks: list[Track],
    bounds: Bounds | None,
    resolution: int,
    square: bool = False,
) -> Terrain:
    """`square` gives alike axes one scale, so that in a square panel a valley looks narrow."""
    box = _frame(landscape, tracks, square) if bounds is None else _as_box(bounds)
    x, y = np.linspace(box.low, box.high, _checks.count("resolution", resolution, low=2)).T
    terrain = Terrain(landscape, box, x, y, np.empty((len(y), len(x))))
    for i, j in np.ndindex(terrain.values.shape):
        terrain.values[i, j] = terrain.height(np.array([x[j], y[i]]))
    terrain.values[np.isinf(terrain.values)] = np.nan
    if np.isnan(terrain.values).all():
        with functions.quiet_trials():
            landscape.value(box.low.copy())  # the function's own error says more, if it has one
        raise ValueError(
            f"The objective is not finite anywhere in {[box.limits(0), box.limits(1)]}. Pass other "
            "bounds."
        )
    return terrain


def _as_box(bounds: Bounds) -> Box:
    table = arrays.as_real("bounds", bounds).astype(float)
    if table.shape != (2, 2) or not (np.isfinite(table).all() and (np.diff(table) > 0).all()):
        raise ValueError(
            f"bounds must be ((low, high), (low, high)), finite and rising, not {bounds!r:.60}"
        )
    return Box(*table.T)


def _frame(landscape: Landscape, tracks: list[Track], square: bool) -> Box:
    """A view of the runs that stay, the start of the others, and the optimum if it is known."""
    sound = [track for track in tracks if not track.runs_away]
    ends = [track.iterates[-1] for track in sound]
    if landscape.optimum is not None:
        ends.append(landscape.optimum)
    if not tracks and not ends:
        raise ValueError("There is no run to frame. Pass bounds=((low, high), (low, high)).")
    starts = [track.iterates[0] for track in tracks] or [np.zeros(2)]
    parts: list[Any] = [starts, *(track.iterates for track in sound)]
    parts += [[end, end + _BEYOND * (end - starts[0])] for end in ends]
    if not ends:
        parts += [_first_steps(track.iterates) for track in tracks]
    points = np.concatenate(parts).clip(-_FARTHEST, _FARTHEST)
    low, high = points.min(axis=0), points.max(axis=0)
    centre, span = (low + high) / 2, high - low
    is_flat = span <= _THINNEST * np.abs(centre)
    span = np.where(is_flat, np.maximum(np.abs(centre), span[~is_flat].max(initial=0) or 1), span)
    if square and span.max() < _ALIKE * span.min():
        span[:] = span.max()
    return Box(centre - (0.5 + _MARGIN) * span, centre + (0.5 + _MARGIN) * span)


def _first_steps(points: Floats) -> Floats:
    distances = np.abs(points - points[0]).max(axis=1)
    return points[np.logical_and.accumulate(distances / _REACH <= distances[:2][-1])]
