"""`surface`: an objective of two variables in three dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast.plot._landscape import Problem, as_landscape
from gdfast.plot._polyline import Box, within
from gdfast.plot._style import AXIS, finish, pen, plain_in_3d
from gdfast.plot._terrain import Bounds, Terrain, survey
from gdfast.plot._traces import HOVER, Trace, hover_data
from gdfast.plot._tracks import Runs, Track, as_tracks

_SHADES = ((0, "#F4F8FB"), (0.5, "#A9C0DA"), (1, "#51688A"))
_LIFT = 0.004  # of the height, so that a path lies on the surface and not inside its facets


def surface(
    problem: Problem,
    runs: "Runs | None" = None,
    *,
    grad: bool = False,
    args: tuple[Any, ...] = (),
    bounds: Bounds | None = None,
    resolution: int = 81,
    labels: Sequence[str] | None = None,
    title: str | None = None,
) -> go.Figure:
    """An objective of two variables as a surface to turn and zoom, with any runs drawn on it.

    The arguments are those of `path`. Without `runs`, a function needs `bounds`.

    Examples
    --------
    >>> figure = surface(lambda x: x @ x, bounds=((-1, 1), (-2, 2)))
    >>> float(figure.data[0].z.max())
    5.0
    """
    tracks = [] if runs is None else as_tracks(runs)
    terrain = survey(as_landscape(problem, grad or None, args, tracks), tracks, bounds, resolution)
    heights, bar = terrain.levels()
    sheet = {
        "type": "surface",
        "x": terrain.x,
        "y": terrain.y,
        "z": terrain.values,
        "surfacecolor": heights,
        "colorscale": _SHADES,
        "colorbar": bar | {"len": 0.8},
        "opacity": 0.8 if tracks else 1,
        "hovertemplate": "objective %{z:.6g}<br>(%{x:.4g}, %{y:.4g})<extra></extra>",
    }
    figure = go.Figure([sheet, *(_climb(terrain, track, k) for k, track in enumerate(tracks))])
    scene = {
        "xaxis": terrain.axis(0, labels, plain_in_3d),
        "yaxis": terrain.axis(1, labels, plain_in_3d),
        "zaxis": {"title": {"text": "objective"}, **AXIS},
        "aspectratio": {"x": 1, "y": 1, "z": 0.65},
        "camera": {"eye": {"x": 1.05, "y": -1.35, "z": 1.0}, "center": {"z": -0.17}},
    }
    return finish(figure.update_layout(scene=scene, showlegend=True), title, 640)


def _climb(terrain: Terrain, track: Track, number: int) -> Trace:
    """The path at the surface's height, with gaps where it is out of view."""
    line = within(track.iterates, terrain.box)
    slack = 1e-9 * terrain.box.span  # the point where a path leaves is on the edge, to rounding
    is_shown = Box(terrain.box.low - slack, terrain.box.high + slack).holds(line.points)
    points = np.where(is_shown[:, None], line.points, np.nan)
    heights = np.full(len(points), np.nan)
    heights[is_shown] = [terrain.height(point) for point in points[is_shown]]
    return {
        "type": "scatter3d",
        "name": track.name,
        "x": points[:, 0],
        "y": points[:, 1],
        "z": heights + _LIFT * (np.nanmax(terrain.values) - np.nanmin(terrain.values)),
        "customdata": hover_data(track, line),
        "hovertemplate": HOVER,
        "mode": "lines+markers",
        "line": pen(number) | {"width": 5},
        "marker": {"size": 2.5, "color": pen(number)["color"]},
    }
