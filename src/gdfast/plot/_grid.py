"""`grid`: small multiples over learning rates and momenta."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike
from plotly.subplots import make_subplots

from gdfast.methods import GD, SGD
from gdfast.plot._mesh import Bounds
from gdfast.plot._objective import FunctionOrData
from gdfast.plot._style import finish
from gdfast.plot._sweep import Sweep, default_rates, prepare
from gdfast.plot._traces import landmarks, trajectory

_PANEL, _GAP, _SIDE = 190, 36, 14  # The pixels of a panel, between rows and between columns.
_LETTER = 9  # pixels, in a title
_NOTE = {"xref": "x domain", "yref": "y domain", "showarrow": False}
# A label that would reach beyond its panel could run into its neighbour's.
_TICKS = {"ticklabeloverflow": "hide past domain", "nticks": 5, "tickangle": 0}


def grid(
    problem: FunctionOrData,
    x0: ArrayLike,
    rates: ArrayLike | None = None,
    momenta: ArrayLike = (0, 0.5, 0.9),
    *,
    grad: Callable[..., Any] | bool | None = None,
    args: tuple[Any, ...] = (),
    method: GD | SGD | None = None,
    n_iter: int = 60,
    bounds: Bounds | None = None,
    resolution: int = 71,
    labels: Sequence[str] | None = None,
    title: str | None = None,
) -> go.Figure:
    """One trajectory for each learning rate (the columns) and each momentum (the rows).

    Each panel says whether its run is slow, overshoots, oscillates or diverges, and at which step
    it arrives: from then on, its gap to the minimum that it heads for stays under 1e-4 of the
    first. A run that `n_iter` cut short, and that would arrive by step 50, is on its way.

    Parameters
    ----------
    problem
        As for `path`.
    x0 : array of shape (2,)
        The start. A fit's intercept comes first.
    rates
        The default runs from too small to too large, around the rate that backtracking finds.
    momenta
    grad, args
        As for `minimize`.
    method
        A `GD`, or for data an `SGD`, that gives the other settings, such as `nesterov`.
    n_iter
        The iterations of each run.
    bounds, resolution, labels, title
        As for `path`.

    Examples
    --------
    >>> figure = grid(lambda x: x @ x, [3, -4], rates=[0.01, 0.5, 1.1], momenta=[0])
    >>> [note.text for note in figure.layout.annotations[:3]]
    ['slow', 'arrives at step 1', 'diverges']
    """
    objective, start = prepare(problem, x0, grad, args)
    rates = default_rates(objective, start)[-2::-3][3::-1] if rates is None else rates
    sweep = Sweep(objective, start, rates, momenta, method, n_iter, bounds, resolution)
    mesh = sweep.mesh
    rows, columns = len(sweep.momenta), len(sweep.rates)
    height, width = rows * (_PANEL + _GAP) - _GAP, columns * (_PANEL + _SIDE) - _SIDE
    figure = make_subplots(
        rows,
        columns,
        shared_xaxes="all",
        shared_yaxes="all",
        horizontal_spacing=_SIDE / width,
        vertical_spacing=_GAP / height,
    )
    contours, marks = mesh.contours(detailed=False), landmarks(mesh.landmarks, 7)
    for number, trial in enumerate(sweep.trials):
        column, row = divmod(number, rows)
        line = trajectory(trial.run, mesh.box, trial.style | {"width": 1.5}, 9)
        figure.add_traces([contours, line, *marks], rows=row + 1, cols=column + 1)
    for row, column in np.ndindex(rows, columns):
        outcome = sweep.trials[column * rows + row].outcome
        place = {"x": 0.5, "y": 1, "yanchor": "bottom", "row": row + 1, "col": column + 1}
        figure.add_annotation(text=outcome, font_size=12, **_NOTE, **place)
    _label(figure, sweep.rates, sweep.momenta, [mesh.axis(k, labels) for k in (0, 1)])
    finish(figure, title, height + 116 + 40 * bool(title), top=56)
    # The size is fixed so that the panels are square. A long title gets room on the right.
    right = max(30, _LETTER * len(str(title or "")) - width)
    return figure.update_layout(showlegend=False, width=70 + width + right, margin_r=right)


def _label(figure: go.Figure, rates: list[float], momenta: list[float], axes: list[Any]) -> None:
    titles = [axis.pop("title") for axis in axes]
    figure.update_xaxes(axes[0] | _TICKS).update_xaxes(title=titles[0], row=len(momenta))
    figure.update_yaxes(axes[1]).update_yaxes(title=titles[1], col=1)
    note = _NOTE | {"font_size": 13}
    for column, rate in enumerate(rates, 1):
        place = {"x": 0.5, "y": 1, "yanchor": "bottom", "yshift": 20, "row": 1, "col": column}
        figure.add_annotation(text=f"<b>rate {rate:g}</b>", **note, **place)
    for row, momentum in enumerate(momenta, 1):
        place = {"x": 1, "y": 0.5, "xanchor": "left", "row": row, "col": len(rates)}
        figure.add_annotation(text=f"<b>momentum {momentum:g}</b>", textangle=90, **note, **place)
