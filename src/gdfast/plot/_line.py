"""`line`: the data and the fitted line, iteration by iteration."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from gdfast._inputs import arrays, forms, targets
from gdfast._inputs.alignment import require_aligned
from gdfast._losses import family_of
from gdfast._results.model import Fit
from gdfast._types import Floats
from gdfast.plot._objective import require_one_output
from gdfast.plot._overlap import line_widths
from gdfast.plot._polyline import FAR, Box, thin
from gdfast.plot._runs import PlottedRun, Runs, read_runs
from gdfast.plot._style import AXIS, as_labels, finish, line_style, plain, slider
from gdfast.plot._traces import Trace, scatter

_STOPS = 60  # on the slider
_POINTS = 101  # along a fitted curve
_SAMPLE = 4000  # More rows would only overlap, and slow the slider.
_NEAR = 2  # A starting line is kept in view if it is within so many ranges of y from the data.
_MARGIN = 0.08  # of the data's range, on each side


def line(
    X: Any,
    y: ArrayLike,
    runs: Runs,
    *,
    labels: Sequence[str] | None = None,
    title: str | None = None,
) -> go.Figure:
    """The data and each run's fitted line, with a slider over the iterations.

    A logistic, Poisson or gamma fit shows the curve of its mean. A run that has ended stays where
    it ended.

    Parameters
    ----------
    X, y
        The data of the fits, with one feature. Beyond 4,000 rows, an even sample is drawn, together
        with the extremes.
    runs
        Fits made with `record_path=True` and no offset.
    labels, title
        As for `path`.

    Examples
    --------
    >>> import gdfast
    >>> x, y = [0, 1, 2, 3], [1, 3, 4, 8]
    >>> run = gdfast.fit(x, y, method=gdfast.GD(0.1), tol=0, max_iter=3, record_path=True)
    >>> [step.label for step in line(x, y, run).layout.sliders[0].steps]
    ['0', '1', '2', '3']
    """
    plotted = read_runs(runs)
    pairs = [(_as_model(run), run) for run in plotted]
    points, own_names = _as_points(X, y, pairs[0][0])
    names = [plain(name) for name in as_labels(labels, own_names)]
    view = _view(points, [_mean(*pair, 0, points[:, 0]) for pair in pairs])
    across, reach = np.linspace(view.low[0], view.high[0], _POINTS), FAR * view.span[1]
    stops = _stops(max(len(run.iterates) for run in plotted) - 1)
    styles: list[dict[str, list[Any]]] = []
    for stop in stops:
        means = [_mean(*pair, stop, across) for pair in pairs]
        shown = [mean.clip(view.low[1] - reach, view.high[1] + reach) for mean in means]
        styles.append({"y": shown, "name": [_caption(run, stop) for run in plotted]})
    figure = go.Figure(_data_trace(points))
    widths = line_widths([np.c_[across, mean] for mean in styles[-1]["y"]], view)
    for k, (mean, name) in enumerate(zip(styles[-1]["y"], styles[-1]["name"], strict=True)):
        style = line_style(k) | {"width": widths[k] + 1}
        figure.add_scatter(x=across, y=mean, name=name, mode="lines", line=style)
    prefix = "step " if any(run.has_steps for run in plotted) else "iteration "
    numbers = list(range(1, len(plotted) + 1))
    figure.update_layout(
        xaxis={"title": {"text": names[0]}, "range": view.limits(0), **AXIS},
        yaxis={"title": {"text": names[1]}, "range": view.limits(1), **AXIS},
        sliders=[slider(prefix, [f"{k:,}" for k in stops], styles, numbers, len(stops) - 1)],
    )
    # The captions change, and a legend that wrapped differently would move the axes.
    finish(figure, title, 580 + 20 * len(plotted), top=40 + 20 * len(plotted))
    return figure.update_layout(legend_orientation="v")


def _as_model(run: PlottedRun) -> Fit:
    model = run.result
    if not isinstance(model, Fit):
        raise TypeError(f"line draws what fit returned, and {run.label!r} is not that. Use path.")
    require_one_output(model)
    if len(model.coef) != 1:
        raise ValueError(f"line is for one feature, but {run.label!r} has {len(model.coef)}.")
    if model.details.has_offset:
        raise ValueError(
            f"{run.label!r} has an offset, so its predictions lie on no one line. Use path."
        )
    return model


def _as_points(X: Any, y: Any, model: Fit) -> tuple[Floats, tuple[str, str]]:
    """The rows as the fit saw them, so with classes as 0 and 1; and the names of the axes."""
    require_aligned(X, y=y)
    table = forms.table_for(X, 1, model.encoding).table
    has_labels = model.classes is not None and model.classes.tolist() != [0, 1]
    classes = model.classes if has_labels else None
    data = targets.prepare(family_of(model.loss), table, y, None, None, None, False, classes).data
    arrays.require_finite("X", table)
    arrays.require_finite("y", data.y)
    response = y.name if isinstance(getattr(y, "name", None), str) and y.name else "y"
    if model.classes is not None:
        response = f"probability that {response} is {model.classes[1]}"
    return np.c_[table[:], data.y].astype(float), ((model.feature_names or "x")[0], response)


def _view(points: Floats, starts: list[Floats]) -> Box:
    """The data, and the lines that the runs start from if those are near."""
    low, high = points.min(axis=0), points.max(axis=0)
    reach, heights = _NEAR * (high[1] - low[1]), np.concatenate(starts)
    near = heights[(heights >= low[1] - reach) & (heights <= high[1] + reach)]
    low[1], high[1] = near.min(initial=low[1]), near.max(initial=high[1])
    span = np.where(high > low, high - low, np.maximum(np.abs(high), 1))
    return Box(low - _MARGIN * span, high + _MARGIN * span)


def _data_trace(points: Floats) -> Trace:
    n, name = len(points), "data"
    if n > _SAMPLE:
        points = points[points[:, 0].argsort()]
        points = points[np.union1d(thin(points[:, 1:]), np.arange(0, n, -(-n // _SAMPLE)))]
        name = f"{len(points):,} of {n:,} rows"
    marker = {"color": "#6B7A90", "opacity": 0.55, "size": 7 if n < 500 else 4}
    return scatter(name, points, marker)


def _stops(last: int) -> list[int]:
    """The iterations on the slider: every early one, since the line moves most in those."""
    if last < _STOPS:
        return list(range(last + 1))
    growing = np.geomspace(1, last, _STOPS - 1).round().astype(int)
    return [0, *np.maximum(growing, np.arange(1, _STOPS)).tolist()]


def _mean(model: Fit, run: PlottedRun, iteration: int, across: Floats) -> Floats:
    point = run.iterates[min(iteration, len(run.iterates) - 1)]
    intercept = float(point[0]) if model.details.fit_intercept else 0.0
    return replace(model, coef=point[-1:], intercept=intercept, encoding=None).predict(across)


def _caption(run: PlottedRun, iteration: int) -> str:
    if run.has_steps:  # The objective is not known within an epoch.
        return run.name
    return f"{run.name}: objective {run.loss[min(iteration, len(run.loss) - 1)]:.6g}"
