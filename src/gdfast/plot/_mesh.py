"""An objective's values on a rectangular mesh, and the axes and contours that show them."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gdfast import _checks
from gdfast._api import functions
from gdfast._inputs import arrays
from gdfast._types import Floats
from gdfast.plot._objective import PlaneObjective
from gdfast.plot._polyline import Box
from gdfast.plot._runs import PlottedRun
from gdfast.plot._style import AXIS, INK, as_labels, plain
from gdfast.plot._traces import Trace, scatter

Bounds: TypeAlias = Sequence[Sequence[float]]

_BEYOND = 0.35  # The view extends past a run's end by this share of the way from the start.
_MARGIN = 0.12  # This share of the view is added on each side.
_REACH = 5  # If all runs diverge, each is followed to so many times the length of its first step.
_FARTHEST = 1e150  # Beyond this, the square of a coordinate overflows.
_THINNEST = 1e-9  # A range below this share of a coordinate would show only rounding.
_ALIKE = 8  # Beyond this ratio of the axes' ranges, one scale would flatten the paths.
_LEVELS = 14
_LINEAR_SHARE = 0.03  # Contours are linear up to this share of the median height, then logarithmic.
_SHADES = ((0, "#FFFFFF"), (1, "#B4C2D3"))  # They are pale, so that every line shows on them.


class Mesh:
    """`values[i, j]` is the objective at `(x[j], y[i])`, or NaN. `box` is the view.

    With `square`, axes of similar ranges get one scale, so that a square panel distorts no angles.
    """

    def __init__(
        self,
        objective: PlaneObjective,
        runs: list[PlottedRun],
        bounds: Bounds | None,
        resolution: int,
        square: bool = False,
    ) -> None:
        box = _default_view(objective, runs, square) if bounds is None else _as_box(bounds)
        x, y = np.linspace(box.low, box.high, _checks.count("resolution", resolution, low=2)).T
        values = np.array([[objective.value_or_nan(np.array([a, b])) for a in x] for b in y])
        if not np.isfinite(values).any():
            with functions.quiet_trials():
                objective.value(box.low.copy())  # If the function raises, its error says more.
            raise ValueError(
                f"The objective is not finite anywhere in {[box.limits(0), box.limits(1)]}. Pass "
                "other bounds."
            )
        self.objective, self.box, self.x, self.y = objective, box, x, y
        self.values = np.where(np.isinf(values), np.nan, values)

    def axis(
        self, number: int, labels: Sequence[str] | None, escape: Callable[[str], str] = plain
    ) -> dict[str, Any]:
        title = escape(as_labels(labels, self.objective.labels)[number])
        return {"title": {"text": title}, "range": self.box.limits(number), **AXIS}

    def levels(self) -> tuple[Floats, dict[str, Any]]:
        """The values on a scale from 0 to 1 that resolves the minimum, and their colour bar."""
        least = np.nanmin(self.values)
        rise = self.values / 2 - least / 2  # The difference of halves cannot overflow.
        linear = _LINEAR_SHARE * float(np.nanmedian(rise) or np.nanmax(rise) or 1)
        logs = np.log(rise + linear) - np.log(linear)
        top = float(np.nanmax(logs)) or 1.0
        ticks = np.linspace(0, 1, _LEVELS // 2 + 1)[1:-1]
        marks = least + 2 * (np.exp(ticks * top + np.log(linear)) - linear)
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

    def markers(self, runs: list[PlottedRun], size: int = 10) -> list[Trace]:
        starts = np.unique([run.iterates[0] for run in runs], axis=0)
        marks = [_marker("start", starts, "square", size)]
        if self.objective.optimum is not None:
            marks.append(_marker("optimum", self.objective.optimum[None], "star", size + 3))
        return marks


def _marker(name: str, points: Floats, symbol: str, size: int) -> Trace:
    outline = {"color": INK, "width": 1.5}
    marker = {"symbol": symbol, "size": size, "color": "white", "line": outline}
    return scatter(name, points, marker, hovertemplate="(%{x:.6g}, %{y:.6g})")


def _are_faithful(marks: Floats, digits: int) -> bool:
    """Whether rounding moves each mark by under a tenth of the smallest step between them."""
    rounded = np.array([float(f"{mark:.{digits}g}") for mark in marks])
    return bool((np.abs(rounded - marks) <= np.gradient(marks) / 10).all())


def _as_box(bounds: Bounds) -> Box:
    table = arrays.as_real("bounds", bounds).astype(float)
    if table.shape != (2, 2) or not (np.isfinite(table).all() and (np.diff(table) > 0).all()):
        raise ValueError(
            f"bounds must be ((low, high), (low, high)), finite and rising, not {bounds!r:.60}"
        )
    return Box(*table.T)


def _default_view(objective: PlaneObjective, runs: list[PlottedRun], square: bool) -> Box:
    """It holds the runs that do not diverge, the starts of the others, and any known optimum."""
    stable = [run for run in runs if not run.is_diverging]
    ends = [run.iterates[-1] for run in stable]
    if objective.optimum is not None:
        ends.append(objective.optimum)
    if not runs and not ends:
        raise ValueError("There is no run to frame. Pass bounds=((low, high), (low, high)).")
    starts = [run.iterates[0] for run in runs] or [np.zeros(2)]
    parts: list[Any] = [starts, *(run.iterates for run in stable)]
    parts += [[end, end + _BEYOND * (end - starts[0])] for end in ends]
    if not ends:
        parts += [_first_steps(run.iterates) for run in runs]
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
