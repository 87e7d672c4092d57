"""`StrengthAxis`: the strengths of a path, on a log axis that also has a place for zero."""

import math
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast._results.path import Path
from gdfast._types import Floats
from gdfast.plot._style import AXIS, INK

_FEW = 12  # Up to so many strengths, each gets a marker.
_MOST_TICKS = 8


class StrengthAxis:
    """`order` sorts the path's points by rising strength, as all the other arrays here are."""

    def __init__(self, path: Path) -> None:
        self.order = np.argsort(path.strengths, kind="stable")
        self.strengths, self.failed = path.strengths[self.order], ~path.converged[self.order]
        positive = self.strengths[self.strengths > 0]
        self.zero = positive[0] / 10 if len(positive) else 1.0
        self.x = np.where(self.strengths > 0, self.strengths, self.zero)
        self.mode = "lines+markers" if len(np.unique(self.x)) <= _FEW else "lines"

    def layout(self) -> dict[str, Any]:
        low, high = np.log10(self.x[[0, -1]])
        margin = 0.03 * (high - low) or 0.5
        axis = {"type": "log", "range": [low - margin, high + margin], **AXIS}
        if high - low > 2 and self.strengths[0] > 0:
            is_short = low > -5 and high < 5  # These powers of ten read best as plain decimals.
            ticks_apart = {"dtick": math.ceil((high - low) / _MOST_TICKS)}
            return axis | ticks_apart | ({"tickformat": ",~g"} if is_short else {})
        positive = self.strengths[self.strengths > 0]
        ticks = 10.0 ** np.arange(math.ceil(low), math.floor(high) + 1)
        ticks = ticks[ticks >= positive.min(initial=np.inf)]
        if len(ticks) < 2:
            ticks = np.union1d(positive[:1], positive[-1:])
        ticks = ticks[:: 1 + len(ticks) // _MOST_TICKS]
        labels = {self.zero: "0"} if self.strengths[0] == 0 else {}
        labels |= {tick: f"{tick:.3g}" for tick in ticks}
        return axis | {"tickvals": list(labels), "ticktext": list(labels.values())}

    def mark(self, figure: go.Figure, strength: float, name: str, dash: str = "dash") -> None:
        """A vertical line in each panel that has a trace, with one entry in the legend."""
        x, line = strength or self.zero, {"color": INK, "dash": dash, "width": 1.5}
        figure.add_vline(x, line=line, opacity=1)
        name = f"{name}: {strength:.3g}"
        figure.add_scatter(x=[None], y=[None], mode="lines", line=line, name=name)

    def failures(self, heights: Floats, **options: Any) -> go.Scatter:
        """Crosses at the points that did not converge. `heights` has a column for each line."""
        return go.Scatter(
            x=np.repeat(self.x[self.failed], heights.shape[1]),
            y=heights[self.failed].ravel(),
            mode="markers",
            marker={"symbol": "x-thin", "size": 7, "line": {"color": INK, "width": 1.5}},
            name="did not converge",
            legendgroup="failures",
            hoverinfo="name",
            **options,
        )
