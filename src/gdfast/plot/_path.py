"""`path`: trajectories over contours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast._types import Floats
from gdfast.plot._mesh import Bounds, Mesh
from gdfast.plot._objective import FunctionOrData, as_objective
from gdfast.plot._overlap import SIDE_BY_SIDE, line_widths, sideways_shifts
from gdfast.plot._runs import Runs, read_runs
from gdfast.plot._style import finish, line_style
from gdfast.plot._traces import Trace, bound_lines, landmarks, trajectory

_WIDTH, _LETTER = 800, 7  # The pixels of a square figure, and those added per letter of a label.
_LONGEST = 45  # A label with more letters takes its room from the panel.


def path(
    problem: FunctionOrData,
    runs: Runs,
    *,
    grad: bool = False,
    args: tuple[Any, ...] = (),
    bounds: Bounds | None = None,
    resolution: int = 151,
    labels: Sequence[str] | None = None,
    title: str | None = None,
) -> go.Figure:
    """The contours of an objective of two variables, with the arrowed trajectory of each run.

    A star marks the minimum. Runs along one straight line are drawn side by side, and any other run
    that later ones would hide is drawn wider.

    Parameters
    ----------
    problem : function, (X, y) or dict
        The function that the runs were given, or the data of a fit with two parameters. The loss,
        the penalties and the bounds are those of the runs. A dict holds `X` and `y`, and any of
        `sample_weight`, `offset`, `loss`, `l2`, `l1` and `fit_intercept`.
    runs
        Made with `record_path=True`.
    grad
        True if the function returns its value and its gradient.
    args
        Passed on to the function.
    bounds : ((low, high), (low, high))
        The view. The default holds every run that does not diverge, and a nearby minimum.
    resolution
        The objective is evaluated at this many points along each axis.
    labels
        The names of the two axes.
    title

    Examples
    --------
    >>> import gdfast
    >>> x, y = [0, 1, 2, 3], [1, 3, 4, 8]
    >>> run = gdfast.fit(x, y, method=gdfast.GD(0.1), record_path=True)
    >>> [trace.name for trace in path((x, y), run).data]
    ['objective', 'GD(learning_rate=0.1)', 'start', 'optimum']
    """
    plotted = read_runs(runs)
    objective = as_objective(problem, grad or None, args, plotted)
    mesh = Mesh(objective, plotted, bounds, resolution, square=True)
    shifts = sideways_shifts([run.iterates for run in plotted], mesh.box)
    widths = line_widths([run.iterates + shifts[k] for k, run in enumerate(plotted)], mesh.box)
    lines = [
        _shifted(trajectory(run, mesh.box, line_style(k) | {"width": widths[k]}), shifts[k])
        for k, run in enumerate(plotted)
    ]
    edges = bound_lines(objective.domain, mesh.box)
    figure = go.Figure([mesh.contours(detailed=True), *edges, *lines, *landmarks(mesh.landmarks)])
    figure.update_layout(xaxis=mesh.axis(0, labels), yaxis=mesh.axis(1, labels))
    if shifts.any():
        figure.add_annotation(SIDE_BY_SIDE)
    finish(figure, title, 620)
    if mesh.is_square:  # A square panel leaves room for the legend beside the colour bar.
        legend = {"orientation": "v", "x": 1.2, "y": 1, "yanchor": "top"}
        width = _WIDTH + _LETTER * min(max(len(run.label) for run in plotted), _LONGEST)
        figure.update_layout(legend=legend, width=width, **mesh.one_scale())
        figure.update_xaxes(constraintoward="right")
    return figure


def _shifted(trace: Trace, shift: Floats) -> Trace:
    """The trace moved aside, with its true coordinates still shown on hover."""
    if not shift.any():
        return trace
    n = trace["customdata"].shape[1]
    hover = trace["hovertemplate"].replace("%{x", f"%{{customdata[{n}]")
    return trace | {
        "x": trace["x"] + shift[0],
        "y": trace["y"] + shift[1],
        "customdata": np.c_[trace["customdata"], trace["x"], trace["y"]],
        "hovertemplate": hover.replace("%{y", f"%{{customdata[{n + 1}]"),
    }
