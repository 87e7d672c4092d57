"""`surface`: an objective of two variables in three dimensions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast._types import Floats
from gdfast.plot._mesh import Bounds, Mesh
from gdfast.plot._objective import FunctionOrData, as_objective
from gdfast.plot._overlap import SIDE_BY_SIDE, line_widths, sideways_shifts
from gdfast.plot._polyline import Box, within
from gdfast.plot._runs import PlottedRun, Runs, read_runs
from gdfast.plot._style import AXIS, finish, line_style, plain_in_3d
from gdfast.plot._traces import Trace, landmarks, run_details, scatter

_SHADES = ((0, "#F4F8FB"), (0.5, "#A9C0DA"), (1, "#51688A"))
_LIFT = 0.003  # A path is raised by this share of the height, so that the facets do not hide it.
_MARKER_LIFT = 0.025  # A marker is raised by about its radius.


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
        "opacity": 0.8,
        "hovertemplate": mesh.objective.name + " %{z:.6g}<br>(%{x:.4g}, %{y:.4g})<extra></extra>",
    }
    shifts = sideways_shifts([run.iterates for run in plotted], mesh.box)
    moved = [run._replace(path=run.iterates + shifts[k]) for k, run in enumerate(plotted)]
    widths = line_widths([run.iterates for run in moved], mesh.box)
    paths = [_path_on_surface(mesh, run, k, widths[k]) for k, run in enumerate(moved)]
    marks = {
        name: np.c_[shown, _heights(mesh, shown, _MARKER_LIFT)]
        for name, points in mesh.landmarks.items()
        if len(shown := points[mesh.box.holds(points)])
    }
    figure = go.Figure([trace, *paths, *landmarks(marks, 6)])
    if shifts.any():
        figure.add_annotation(SIDE_BY_SIDE)
    scene = {
        "xaxis": mesh.axis(0, labels, plain_in_3d),
        "yaxis": mesh.axis(1, labels, plain_in_3d),
        "zaxis": {"title": {"text": mesh.objective.name}, **AXIS},
        "aspectratio": {"x": 1, "y": 1, "z": 0.65},
        "camera": {"eye": {"x": 0.95, "y": -1.2, "z": 1.25}, "center": {"z": -0.17}},
    }
    return finish(figure.update_layout(scene=scene, showlegend=True), title, 640)


def _heights(mesh: Mesh, points: Floats, lift: float) -> Floats:
    values = np.array([mesh.objective.value_or_nan(point) for point in points])
    return values + lift * (np.nanmax(mesh.values) - np.nanmin(mesh.values))


def _path_on_surface(mesh: Mesh, run: PlottedRun, number: int, width: float) -> Trace:
    """The path at the surface's height, with gaps where it is out of view."""
    line = within(run.iterates, mesh.box)
    slack = 1e-9 * mesh.box.span  # A path's exit point is on the edge only up to rounding.
    is_shown = Box(mesh.box.low - slack, mesh.box.high + slack).holds(line.points)
    points = np.where(is_shown[:, None], line.points, np.nan)
    heights = np.full(len(points), np.nan)
    # A narrower line lies higher, so that it shows on top of a wider one.
    heights[is_shown] = _heights(mesh, points[is_shown], _LIFT * (1 + 2 / width))
    style = line_style(number) | {"width": 3 + width}
    marker = {"size": 2.5, "color": style["color"]}
    return scatter(run.name, np.c_[points, heights], marker, line=style) | run_details(run, line)
