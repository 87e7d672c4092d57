"""Newton's steps in one variable, as the tangents and the parabolas that they follow."""

from typing import NamedTuple

import numpy as np

from gdfast._types import Floats
from gdfast.plot._objective import PlottedObjective
from gdfast.plot._polyline import FAR, Box
from gdfast.plot._runs import PlottedRun
from gdfast.plot._style import line_style
from gdfast.plot._traces import Trace, scatter

_STEP = 1e-4  # of the view; the error of these differences is far below a pixel
_SHORTEST = 0.004  # A step below this share of the view is hidden by its markers.
_BEHIND = 0.15  # A tangent starts this share of its length behind its point, to be seen to touch.
_PAST = 0.6  # A parabola goes this share of the step past its vertex, to be seen to turn.
_POINTS = 41  # along a parabola


class NewtonSteps(NamedTuple):
    """The function's Taylor terms at the start of each step, and the same at its end."""

    x: Floats
    value: Floats
    slope: Floats
    curvature: Floats
    next_x: Floats
    next_value: Floats
    next_slope: Floats
    seeks_root: bool

    @classmethod
    def along(
        cls, objective: PlottedObjective, run: PlottedRun, count: int, span: Box
    ) -> "NewtonSteps":
        """For the first `count` steps of a Newton run, and for no step of any other method.

        A step against Newton's direction, such as a bisection, follows no tangent and is left out.
        """
        x = run.iterates[: count + 1 if run.is_newton else 1, 0]
        value, slope, curvature = _derivatives(objective, x, span)
        terms = (x[:-1], value[:-1], slope[:-1], curvature[:-1], x[1:], value[1:], slope[1:])
        with np.errstate(all="ignore"):
            full, step = cls(*terms, run.seeks_root).full_step, np.diff(x)
            is_drawn = np.isfinite(full) & (np.sign(full) == np.sign(step))
        is_drawn &= span.holds(x[:-1, None]) & (np.abs(step) > _SHORTEST * span.span)
        return cls._make([*(term[is_drawn] for term in terms), run.seeks_root])

    @property
    def full_step(self) -> Floats:
        """Newton's step, before any line search shortens it."""
        return -self.value / self.slope if self.seeks_root else -self.slope / self.curvature

    def derivative(self) -> "NewtonSteps":
        """The same steps, as a search for a root of the derivative."""
        zero = np.zeros_like(self.x)
        terms = (self.x, self.slope, self.curvature, zero, self.next_x, self.next_slope, zero)
        return NewtonSteps(*terms, seeks_root=True)

    def model(self, steps: Floats) -> Floats:
        """The tangents or the parabolas at these distances from x, which are on the last axis."""
        with np.errstate(over="ignore", invalid="ignore"):
            bend = 0 if self.seeks_root else self.curvature * steps / 2
            return self.value + steps * (self.slope + bend)

    def vertices(self, span: Box) -> Floats:
        """The heights that the steps aim for, where those lie in the view."""
        return self.model(self.full_step)[span.holds((self.x + self.full_step)[:, None])]


def _derivatives(objective: PlottedObjective, x: Floats, span: Box) -> tuple[Floats, ...]:
    h = _STEP * float(span.span[0])
    behind, here, ahead = (
        np.array([objective.value_or_nan(point) for point in x[:, None] + shift])
        for shift in (-h, 0, h)
    )
    with np.errstate(all="ignore"):
        return here, (ahead - behind) / (2 * h), ((ahead - here) - (here - behind)) / h / h


def slopes(objective: PlottedObjective, x: Floats, span: Box) -> Floats:
    return _derivatives(objective, x, span)[1]


def constructions(newton: NewtonSteps, view: Box, number: int, showlegend: bool) -> list[Trace]:
    """The tangents or parabolas, and dotted lines from them to the next iterates."""
    if not len(newton.x):
        return []
    width, step = view.span[0], newton.next_x - newton.x
    # A step may be far longer than the view, and only the part that could be seen needs points.
    length = np.sign(step) * np.maximum(np.abs(newton.full_step), np.abs(step)).clip(max=2 * width)
    shares = [-_BEHIND, 1] if newton.seeks_root else np.linspace(-_BEHIND, 1 + _PAST, _POINTS)
    along = np.outer(shares, length)
    models = _pieces(newton.x + along, newton.model(along), view)
    ends = np.array([newton.model(step), newton.next_value])
    drops = _pieces(np.array([newton.next_x] * 2), ends, view)
    colour, shared = line_style(number)["color"], {"mode": "lines", "hoverinfo": "skip"}
    name = "tangents" if newton.seeks_root else "parabolas"
    solid, dotted = ({"color": colour, "width": 1.5, "dash": dash} for dash in ("solid", "dot"))
    return [
        scatter(name, models, {}, line=solid, showlegend=showlegend, **shared),
        scatter("steps", drops, {}, line=dotted, showlegend=False, **shared),
    ]


def _pieces(x: Floats, y: Floats, view: Box) -> Floats:
    """One line with gaps, from a column of coordinates for each piece."""
    gaps = np.full((1, x.shape[1]), np.nan)
    points = np.c_[np.r_[x, gaps].T.ravel(), np.r_[y, gaps].T.ravel()]
    return points.clip(view.low - FAR * view.span, view.high + FAR * view.span)
