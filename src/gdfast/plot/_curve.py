"""`curve`: runs on a function of one variable."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast import _checks
from gdfast._api.roots import find_root
from gdfast._types import Array, Floats, Indices
from gdfast.plot._objective import FunctionOrData, PlottedObjective, as_objective, quietly
from gdfast.plot._overlap import line_widths
from gdfast.plot._polyline import FAR, Box, thin
from gdfast.plot._runs import PlottedRun, Runs, read_runs
from gdfast.plot._style import AXIS, INK, as_labels, finish, line_style, plain
from gdfast.plot._tangents import NewtonSteps, constructions, slopes
from gdfast.plot._traces import CROSS, Trace, bound_lines, landmarks, scatter, trajectory
from gdfast.plot._view import choose_view, name_minima

_TAIL = 0.08  # This share of a curve's values, at each end, may be a pole or a steep wall.
_MARGIN = 0.08  # of the range of heights, on each side
_RUNAWAY = 30  # Newton has failed if it ends unconverged so many first steps from its start.
_MOST_ROOTS = 30
_SIDES = ("top center", "bottom center", "top center")  # More runs than this get no numbers.
_SWINGS = 4  # iterates of a diverging run
_MOST_NUMBERS = 12
_NUMBER_GAP = 0.025  # Numbers closer than this share of the view would overlap.
_ZERO_LINE = {"zeroline": True, "zerolinecolor": "#6B7A90", "zerolinewidth": 1}


def curve(
    problem: FunctionOrData,
    runs: "Runs | None" = None,
    *,
    grad: bool = False,
    args: tuple[Any, ...] = (),
    tangents: int = 6,
    bounds: Sequence[float] | None = None,
    resolution: int = 401,
    labels: Sequence[str] | None = None,
    title: str | None = None,
) -> go.Figure:
    """A function of one variable, with the numbered iterates of each run on it.

    A run of `find_root` shows the tangent that each step follows towards zero. A run of Newton's
    method for a minimum shows the parabola whose vertex each step aims for, and in a lower panel
    the same step as a tangent to the derivative. Other methods show their steps as arrows.

    Parameters
    ----------
    problem : function, (X, y) or dict
        The function that the runs were given, or the data of a fit with one parameter.
    runs
        Made with `record_path=True`. Without them, a function needs `bounds` and gets a float.
    grad, args
        As for `path`.
    tangents
        How many of Newton's first steps get a tangent. With 0, they are arrows too.
    bounds : (low, high)
        The view. The default holds every run that does not diverge.
    resolution, labels, title
        As for `path`.

    Examples
    --------
    >>> import gdfast
    >>> run = gdfast.find_root(lambda x: x * x - 2, 3.0, record_path=True)
    >>> [trace.name for trace in curve(lambda x: x * x - 2, run).data]
    ['function', 'Newton', 'tangents', 'steps', 'start', 'root']
    """
    plotted = [] if runs is None else [_with_runaway_noted(run) for run in read_runs(runs)]
    tangents = _checks.count("tangents", tangents)
    objective = as_objective(problem, grad or None, args, plotted, shape=())
    span, reached = choose_view(objective, plotted, bounds)
    if bounds is None:
        span = _with_first_swings(span, plotted)
    x = objective.ticks(span, _checks.count("resolution", resolution, low=2))
    values = objective.on_mesh(x, span)
    marks = _marks(objective, plotted, span, x, values, reached)
    rows = [thin(run.iterates) for run in plotted]
    lines = [_on_curve(objective, run.iterates[k]) for run, k in zip(plotted, rows, strict=True)]
    newtons = [NewtonSteps.along(objective, run, tangents, span) for run in plotted]

    has_roots = any(run.seeks_root for run in plotted)
    shown = np.concatenate([np.empty((0, 2)), *lines, *marks.values()])
    shown = shown[span.holds(shown[:, :1])]
    needed = [shown[:, 1], np.zeros(int(has_roots)), *(each.vertices(span) for each in newtons)]
    # By default the walls beyond the runs do not set the scale, or they would flatten the steps.
    matters = np.ones(len(x), bool)
    if bounds is None and plotted and np.ptp(shown[:, 0]) > _NUMBER_GAP * span.span[0]:
        matters = (x[:, 0] >= shown[:, 0].min()) & (x[:, 0] <= shown[:, 0].max())
    view = _with_heights(span, values, matters, np.concatenate(needed))

    figure = go.Figure(
        [_graph("function", x[:, 0], values, view), *bound_lines(objective.domain, view)]
    )
    figure.add_traces([*_run_traces(plotted, rows, lines, newtons, view, marks), *landmarks(marks)])
    height = objective.name if objective.is_fit or objective.is_norm else "f(x)"
    names = [plain(name) for name in as_labels(labels, (objective.labels[0], height))]
    figure.update_layout(
        xaxis={"title": {"text": names[0]}, "range": view.limits(0), **AXIS},
        yaxis={"title": {"text": names[1]}, "range": view.limits(1), **AXIS},
        showlegend=True,
    )
    if has_roots:
        figure.update_yaxes(_ZERO_LINE)
    if any(len(each.x) and not each.seeks_root for each in newtons):
        _add_derivative(figure, objective, x[:, 0], span, matters, newtons)
        return finish(figure, title, 680)
    return finish(figure, title, 520)


def _with_first_swings(span: Box, runs: list[PlottedRun]) -> Box:
    """Widen the view a little, if that shows how a diverging run begins to swing outwards."""
    room = Box(span.low - span.span / 2, span.high + span.span / 2)
    points = [span.low, span.high]
    for run in runs:
        if run.is_diverging:
            first = run.iterates[:_SWINGS]
            first = first[np.logical_and.accumulate(room.holds(first))]
            points += [*(first - _MARGIN * span.span), *(first + _MARGIN * span.span)]
    return Box(np.min(points, axis=0), np.max(points, axis=0))


def _marks(
    objective: PlottedObjective,
    runs: list[PlottedRun],
    span: Box,
    x: Floats,
    values: Floats,
    reached: list[Floats],
) -> dict[str, Floats]:
    """The starts, roots and minima in view, as points on the curve."""
    marks = {"start": np.unique([run.iterates[0] for run in runs], axis=0)} if runs else {}
    if any(run.seeks_root for run in runs):
        marks["root"] = _roots(objective, x[:, 0], values, runs)
    if not runs or not all(run.seeks_root for run in runs):
        marks |= name_minima(objective, span, x, values, reached)
    shown = {name: points[span.holds(points)] for name, points in marks.items()}
    return {name: _on_curve(objective, points) for name, points in shown.items() if len(points)}


def _run_traces(
    runs: list[PlottedRun],
    rows: list[Indices],
    lines: list[Floats],
    newtons: list[NewtonSteps],
    view: Box,
    marks: dict[str, Floats],
) -> list[Trace]:
    """`lines` has each run's iterates in these `rows` of its path, with their heights."""
    traces, widths = [], line_widths(lines, view)
    taken = np.concatenate([np.empty((0, 2)), *marks.values()])
    for k, (run, newton) in enumerate(zip(runs, newtons, strict=True)):
        style = line_style(k) | {"width": widths[k]}
        trace = _iterates(run, rows[k], lines[k], view, style, has_arrows=not len(newton.x))
        if len(runs) <= len(_SIDES):
            # Parabolas mostly lie above the function, so their numbers go below it.
            side = _SIDES[k] if newton.seeks_root or not len(newton.x) else "bottom center"
            font = {"color": style["color"], "size": 14}
            trace |= {"text": _numbers(trace, view, taken), "textposition": side, "textfont": font}
            trace["mode"] += "+text"
        parts = [trace, *constructions(newton, view, k, showlegend=len(runs) == 1)]
        # With several runs, one click on the legend hides all the parts of a run.
        traces += [part | {"legendgroup": str(k) * (len(runs) > 1)} for part in parts]
    return traces


def _with_runaway_noted(run: PlottedRun) -> PlottedRun:
    """Newton can run away along a flat tail, where its values do not show that it diverges."""
    if not run.is_newton or run.result is None or run.result.converged:
        return run
    distances = np.abs(run.iterates / 2 - run.iterates[0] / 2).max(axis=1)
    return run._replace(diverged=run.diverged or distances[-1] / _RUNAWAY > distances[:2][-1])


def _on_curve(objective: PlottedObjective, x: Floats) -> Floats:
    return np.c_[x, [objective.value_or_nan(point) for point in x]]


def _roots(
    objective: PlottedObjective, x: Floats, values: Floats, runs: list[PlottedRun]
) -> Floats:
    """Those that the runs found, and those at the changes of sign, which may be poles instead."""
    ended = [run for run in runs if run.seeks_root and run.result and run.result.converged]
    found = [run.iterates[-1, 0] for run in ended]
    changes = np.flatnonzero(np.sign(values[:-1]) * np.sign(values[1:]) < 0)
    changes = np.union1d(changes, np.flatnonzero((values[1:] == 0) & (np.abs(values[:-1]) > 0)))
    for k in changes if len(changes) <= _MOST_ROOTS else ():
        result = quietly(find_root, objective.value_or_nan, x[k : k + 1], bracket=x[k : k + 2])
        found += [result.x[0]] * result.converged
    roots = np.sort(found)
    return roots[np.diff(roots, prepend=-np.inf) > (x[1] - x[0]) / 2, None]


def _with_heights(span: Box, values: Floats, matters: Array, needed: Floats) -> Box:
    """A view of the `needed` heights and of the curve where it `matters`, without poles."""
    main, values, needed = (
        part[np.isfinite(part)].clip(-1e300, 1e300) for part in (values[matters], values, needed)
    )
    core = np.r_[needed, np.quantile(main, [_TAIL, 1 - _TAIL]) if len(main) else values[:1]]
    low, high = core.min(), core.max()
    reach = (high - low) / 2
    low = max(values.min(initial=low), low - reach)
    high = min(values.max(initial=high), high + reach)
    margin = _MARGIN * (high - low or abs(high) or 1)
    return Box(np.r_[span.low, low - margin], np.r_[span.high, high + margin])


def _graph(name: str, x: Floats, values: Floats, view: Box) -> Trace:
    """The line has a gap where it jumps across the whole view, as it does at a pole."""
    side = (values > view.high[1]).astype(int) - (values < view.low[1])
    reach = FAR * view.span[1]
    points = np.c_[x, values.clip(view.low[1] - reach, view.high[1] + reach)]
    points = np.insert(points, np.flatnonzero(side[:-1] * side[1:] < 0) + 1, np.nan, axis=0)
    options = {"line": {"color": INK, "width": 2}, "hovertemplate": "(%{x:.6g}, %{y:.6g})"}
    return scatter(name, points, {}, mode="lines", showlegend=False, **options)


def _iterates(
    run: PlottedRun,
    rows: Indices,
    points: Floats,
    view: Box,
    style: dict[str, Any],
    has_arrows: bool,
) -> Trace:
    """`points` are the iterates in these `rows` of the path, with their heights."""
    if has_arrows:
        trace = trajectory(run._replace(path=points, loss=points[:, 1]), view, style)
        rows = rows[trace["customdata"][:, 0].astype(int)]
    else:
        is_shown = view.holds(points)
        trace = scatter(run.name, points[is_shown], {"color": style["color"], "size": 8})
        rows = rows[is_shown]
    hover = run.counts + " %{customdata[0]:,}<br>(%{x:.8g}, %{y:.8g})"
    return trace | {"customdata": rows[:, None], "hovertemplate": hover}


def _numbers(trace: Trace, view: Box, taken: Floats) -> list[str]:
    """The number of each early iterate that is clear of the others, and of the `taken` points."""
    points, rows = np.c_[trace["x"], trace["y"]], trace["customdata"][:, 0]
    text = [""] * len(rows)
    for k in np.flatnonzero(view.holds(points) & (rows <= _MOST_NUMBERS)):
        if (np.abs(taken - points[k]) > _NUMBER_GAP * view.span).any(axis=1).all():
            text[k], taken = str(rows[k]), np.r_[taken, points[k : k + 1]]
    if trace["marker"].get("symbol", [None])[-1] == CROSS:
        text[-1] = ""  # The cross is on the edge of the view, and is not an iterate.
    return text


def _add_derivative(
    figure: go.Figure,
    objective: PlottedObjective,
    x: Floats,
    span: Box,
    matters: Array,
    newtons: list[NewtonSteps],
) -> None:
    """A lower panel, where Newton's steps to a minimum follow tangents to a root of the slope."""
    derived = {k: each.derivative() for k, each in enumerate(newtons) if not each.seeks_root}
    values = slopes(objective, x, span)
    needed = [each.value[span.holds(each.x[:, None])] for each in derived.values()]
    view = _with_heights(span, values, matters, np.concatenate([[0], *needed]))
    traces = [_graph("derivative", x, values, view)]
    for k, newton in derived.items():
        dots = {"color": line_style(k)["color"], "size": 8}
        points = scatter("slope", np.c_[newton.x, newton.value], dots, showlegend=False)
        parts = [*constructions(newton, view, k, showlegend=False), points]
        traces += [part | {"legendgroup": str(k) * (len(newtons) > 1)} for part in parts]
    figure.add_traces([trace | {"yaxis": "y2"} for trace in traces])
    lower = {"title": {"text": "derivative"}, "range": view.limits(1), "domain": (0, 0.4)}
    figure.update_layout(
        xaxis_anchor="y2", yaxis_domain=(0.45, 1), yaxis2=lower | AXIS | _ZERO_LINE
    )
