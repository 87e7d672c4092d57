"""An objective's values on a rectangular mesh, and the axes and contours that show them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gdfast import _checks
from gdfast._types import Floats
from gdfast.plot._objective import PlottedObjective
from gdfast.plot._polyline import Box
from gdfast.plot._runs import PlottedRun
from gdfast.plot._style import AXIS, as_labels, plain
from gdfast.plot._traces import Trace
from gdfast.plot._view import choose_view, name_minima

Bounds: TypeAlias = Sequence[Sequence[float]]

_ALIKE = 5  # Beyond this ratio of the axes' ranges, one scale would flatten the paths.
_TICKS = 6
_LEEWAY = 1 / 3  # To reach a round value, a tick may move by this share of the way to the next.
_LEVELS = 14
_LINEAR_SHARE = 0.03  # Contours are linear up to this share of the median height, then logarithmic.
_SHADES = ((0, "#FFFFFF"), (1, "#B4C2D3"))  # They are pale, so that every line shows on them.


class Mesh:
    """`values[i, j]` is the objective at `(x[j], y[i])`, or NaN. `box` is the view.

    With `square`, a default view of similar ranges gives both axes one scale, so that circles are
    round and the gradient is at right angles to the contours. `landmarks` has the points to mark.
    """

    def __init__(
        self,
        objective: PlottedObjective,
        runs: list[PlottedRun],
        bounds: Bounds | None,
        resolution: int,
        square: bool = False,
    ) -> None:
        box, reached = choose_view(objective, runs, bounds)
        self.is_square = square and bounds is None and box.span.max() < _ALIKE * box.span.min()
        if self.is_square:
            padding = (box.span.max() - box.span) / 2
            box = Box(box.low - padding, box.high + padding)
        x, y = objective.ticks(box, _checks.count("resolution", resolution, low=2)).T
        points = np.stack(np.meshgrid(x, y), axis=-1)
        self.objective, self.box, self.x, self.y = objective, box, x, y
        self.values = objective.on_mesh(points, box)
        starts = {"start": np.unique([run.iterates[0] for run in runs], axis=0)} if runs else {}
        self.landmarks = starts | name_minima(objective, box, points, self.values, reached)

    def one_scale(self) -> dict[str, Any]:
        """The layout that keeps a square view square, whatever the size of the window."""
        if not self.is_square:
            return {}
        return {"xaxis_constrain": "domain", "yaxis_constrain": "domain", "yaxis_scaleanchor": "x"}

    def axis(
        self, number: int, labels: Sequence[str] | None, escape: Callable[[str], str] = plain
    ) -> dict[str, Any]:
        title = escape(as_labels(labels, self.objective.labels)[number])
        return {"title": {"text": title}, "range": self.box.limits(number), **AXIS}

    def levels(self) -> tuple[Floats, dict[str, Any]]:
        """The values on a scale from 0 to 1 that resolves the optimum, and their colour bar."""
        sign = self.objective.sign
        least = np.nanmin(values := sign * self.values)
        rise = values / 2 - least / 2  # The difference of halves cannot overflow.
        linear = _LINEAR_SHARE * float(np.nanmedian(rise) or np.nanmax(rise) or 1)
        logs = np.log(rise + linear) - np.log(linear)
        top = float(np.nanmax(logs)) or 1.0
        places = (np.arange(1, _TICKS + 1)[:, None] + [-_LEEWAY, 0, _LEEWAY]) / (_TICKS + 1)
        ranges = least + 2 * (np.exp(places * top + np.log(linear)) - linear)
        marks = np.unique([_roundest(*each) for each in ranges.clip(-1e307, 1e307).tolist()])
        ticks = (np.log(np.maximum(marks / 2 - least / 2, 0) + linear) - np.log(linear)) / top
        text = [_in_full(sign * mark or 0.0) for mark in marks]
        bar = {"title": {"text": self.objective.name}, "tickvals": ticks, "ticktext": text}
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
        hover = self.objective.name + " %{customdata:.6g}<br>(%{x:.4g}, %{y:.4g})<extra></extra>"
        return trace | {"colorbar": bar, "customdata": self.values, "hovertemplate": hover}


def _roundest(low: float, middle: float, high: float) -> float:
    """The number in a range with the fewest digits, where a last digit of 5 counts as half."""
    if low <= 0 <= high:
        return 0.0
    first = -math.ceil(math.log10(abs(middle)))
    for digits in range(first, first + 17):
        for rounded in (round(middle, digits), round(2 * middle, digits) / 2):
            if low <= rounded <= high:
                return rounded
    return middle


def _in_full(value: float) -> str:
    """All of a number's digits, with an exponent only if it is very large or small."""
    digits = next(k for k in range(6, 18) if float(f"{value:.{k}g}") == value)
    return f"{value:.{digits}g}"
