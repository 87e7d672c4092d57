"""`path`: trajectories over contours."""

from collections.abc import Sequence
from typing import Any

import plotly.graph_objects as go

from gdfast.plot._mesh import Bounds, Mesh
from gdfast.plot._objective import FunctionOrData, as_objective
from gdfast.plot._runs import Runs, read_runs
from gdfast.plot._style import finish, line_style
from gdfast.plot._traces import trajectory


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

    Parameters
    ----------
    problem : function, (X, y) or dict
        A function as `minimize` takes it, or the data of a fit with two parameters. The loss and
        the penalties are those of the runs. A dict holds `X` and `y`, and any of `sample_weight`,
        `offset`, `loss`, `l2`, `l1` and `fit_intercept`.
    runs
        Made with `record_path=True`.
    grad
        True if the function returns its value and its gradient.
    args
        Passed on to the function.
    bounds : ((low, high), (low, high))
        The view. The default holds every run that does not diverge.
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
    mesh = Mesh(as_objective(problem, grad or None, args, plotted), plotted, bounds, resolution)
    lines = [trajectory(run, mesh.box, line_style(k)) for k, run in enumerate(plotted)]
    figure = go.Figure([mesh.contours(detailed=True), *lines, *mesh.markers(plotted)])
    figure.update_layout(xaxis=mesh.axis(0, labels), yaxis=mesh.axis(1, labels))
    return finish(figure, title, 620)
