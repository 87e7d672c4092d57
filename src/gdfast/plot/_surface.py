"""`surface`: an objective of two variables in three dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast.plot._mesh import Bounds, Mesh
from gdfast.plot._objective import FunctionOrData, as_objective
from gdfast.plot._polyline import Box, within
from gdfast.plot._runs import PlottedRun, Runs, read_runs
from gdfast.plot._style import AXIS, finish, line_style, plain_in_3d
from gdfast.plot._traces import Trace, run_details, scatter

_SHADES = ((0, "#F4F8FB"), (0.5, "#A9C0DA"), (1, "#51688A"))
_LIFT = 0.004  # A path is raised by this share of the height, so that the facets do not hide it.


def surface(
    problem: FunctionOrData,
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
    plotted = [] if runs is None else read_runs(runs)
    mesh = Mesh(as_objective(problem, grad or None, args, plotted), plotted, bounds, resolution)
    heights, bar = mesh.levels()
    trace = {
        "type": "surface",
        "x": mesh.x,
        "y": mesh.y,
        "z": mesh.values,
        "surfacecolor": heights,
        "colorscale": _SHADES,
        "colorbar": bar | {"len": 0.8},
        "opacity": 0.8 if plotted else 1,
        "hovertemplate": "objective %{z:.6g}<br>(%{x:.4g}, %{y:.4g})<extra></extra>",
    }
    figure = go.Figure([trace, *(_path_on_surface(mesh, run, k) for k, run in enumerate(plotted))])
    scene = {
        "xaxis": mesh.axis(0, labels, plain_in_3d),
        "yaxis": mesh.axis(1, labels, plain_in_3d),
        "zaxis": {"title": {"text": "objective"}, **AXIS},
        "aspectratio": {"x": 1, "y": 1, "z": 0.65},
        "camera": {"eye": {"x": 1.05, "y": -1.35, "z": 1.0}, "center": {"z": -0.17}},
    }
    return finish(figure.update_layout(scene=scene, showlegend=True), title, 640)


def _path_on_surface(mesh: Mesh, run: PlottedRun, number: int) -> Trace:
    """The path at the surface's height, with gaps where it is out of view."""
    line = within(run.iterates, mesh.box)
    slack = 1e-9 * mesh.box.span  # A path's exit point is on the edge only up to rounding.
    is_shown = Box(mesh.box.low - slack, mesh.box.high + slack).holds(line.points)
    points = np.where(is_shown[:, None], line.points, np.nan)
    heights = np.full(len(points), np.nan)
    heights[is_shown] = [mesh.objective.value_or_nan(point) for point in points[is_shown]]
    heights += _LIFT * (np.nanmax(mesh.values) - np.nanmin(mesh.values))
    style = line_style(number) | {"width": 5}
    marker = {"size": 2.5, "color": style["color"]}
    return scatter(run.name, np.c_[points, heights], marker, line=style) | run_details(run, line)
