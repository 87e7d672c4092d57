"""`convergence`: the objective, or its gap, by iteration."""

import math

import numpy as np
import plotly.graph_objects as go

from gdfast import _checks
from gdfast._results.runs import Run
from gdfast._types import Floats
from gdfast.plot._overlap import line_widths
from gdfast.plot._polyline import Box
from gdfast.plot._runs import PlottedRun, Runs, read_runs
from gdfast.plot._style import AXIS, finish, line_style
from gdfast.plot._traces import by_iteration

_WIDE = 30  # Beyond this ratio of objectives, a linear axis shows only the first steps.
_BLOWN_UP = 1e6  # A diverging run is shown up to so many times its first objective.
_HEADROOM = 0.25  # This share of the other runs' range is added on the side where a run diverges.
_SLACK = 1e-6  # A typed optimum is rounded, so it may be too high by this share of the first gap.
_FEW = 10  # Up to so many iterations or decades, each gets a tick.
_LARGEST = 1e300  # Values up to this leave room to pad an axis.


def convergence(
    runs: Runs,
    *,
    gap: bool = False,
    optimum: float | Run | None = None,
    log_x: bool = False,
    title: str | None = None,
) -> go.Figure:
    """The objective of each run by iteration, or its gap to the optimum on a log scale.

    The objective also gets a log scale if it is never negative and varies over thirtyfold. For
    `find_root` and `least_squares`, the norm of the residuals takes its place.

    Parameters
    ----------
    runs
        They need no `record_path`.
    gap
        Show the gap to the lowest objective that any of the runs reached. That gap of zero is drawn
        a decade below the rest.
    optimum
        Show the gap to this value, or to the last objective of this result. A gap that is only
        rounding is drawn at the size of that rounding.
    log_x
        Put `iteration + 1` on a log scale, to compare a few Newton steps with thousands of others.
    title

    Examples
    --------
    >>> import gdfast
    >>> runs = {name: gdfast.fit([1, 2, 4], [1, 3, 4], method=name) for name in ("gd", "sgd")}
    >>> [trace.name for trace in convergence(runs, gap=True).data]
    ['gd', 'sgd']
    """
    plotted, log_x = read_runs(runs), _checks.flag("log_x", log_x)
    gap = _checks.flag("gap", gap) or optimum is not None
    label = _axis_title(plotted, gap, optimum is not None)
    base, rounding, sign = 0.0, 0.0, plotted[0].sign
    if gap:
        plotted = [run.as_descent() for run in plotted]
        base, rounding = _baseline(plotted, optimum, sign)
    seen = np.concatenate(_values_in_view(plotted)) - base
    # A log axis has no zero. It goes at the optimum's rounding, or a decade below all else.
    smallest = seen.min(where=seen > 0, initial=abs(seen.max()) or 1)
    floor = rounding or smallest / 10 or smallest
    log_y = bool(gap or (seen.min() >= 0 and seen.max() / _WIDE > smallest))

    def scaled(values: Floats) -> Floats:
        return np.log10(np.maximum(values, floor)) if log_y else values

    limits, figure = _limits(scaled(seen), plotted), go.Figure()
    box = Box(np.array([0, limits[0]]), np.array([max(len(t.loss) for t in plotted), limits[1]]))
    steps = np.arange(box.high[0])
    steps = np.log10(steps + 1) if log_x else steps
    lines = [np.c_[steps[: len(run.loss)], scaled(run.loss - base)] for run in plotted]
    widths = line_widths(lines, box._replace(high=np.array([steps[-1] or 1, limits[1]])))
    for k, (run, points) in enumerate(zip(plotted, lines, strict=True)):
        style = line_style(k) | {"width": widths[k]}
        figure.add_trace(by_iteration(run, points, box, [log_x, log_y], style))
    figure.update_layout(
        xaxis={"title": "iteration + 1", "type": "log"} if log_x else {"title": "iteration"},
        yaxis={"title": label, "type": "log" if log_y else "linear", "range": limits, **AXIS},
        showlegend=True,
    )
    figure.update_xaxes(zeroline=False, tickformat=",d")
    if log_x or box.high[0] <= _FEW:
        figure.update_xaxes(dtick=1)
    if log_y:
        figure.update_yaxes(_log_ticks(box.span[1]))
    return finish(figure, title, 480)


def _axis_title(runs: list[PlottedRun], gap: bool, has_optimum: bool) -> str:
    roots = [run for run in runs if run.has_residuals]
    name = "objective" if not roots else "residual" + " or objective" * (len(roots) < len(runs))
    if gap:
        best = "highest" if runs[0].sign < 0 else "lowest"
        return "gap to the " + ("optimum" if has_optimum else f"{best} {name} reached")
    return "size of the residual" if name == "residual" else name


def _log_ticks(decades: float) -> dict[str, object]:
    """Left alone, Plotly crowds a short log axis with bare digits."""
    if decades > 3:
        return {"dtick": 1} if decades <= _FEW else {}
    return {"dtick": "D2" if decades > 1 else None, "tickformat": ".3~g"}


def lowest(runs: list[PlottedRun]) -> float:
    """The least objective reached, ignoring runs that diverge downwards."""
    return min(float(values.min()) for values in _values_in_view(runs))


def _baseline(
    runs: list[PlottedRun], optimum: float | Run | None, sign: int
) -> tuple[float, float]:
    """What to subtract from the objective times its `sign`, and any known rounding of that."""
    least = lowest(runs)
    if isinstance(optimum, Run):
        optimum = float(optimum.history.loss[-1])
    if optimum is None:
        return least, 0.0
    base = sign * _checks.real("optimum", optimum, low=-math.inf)
    first = max(float(run.loss[0]) for run in runs)
    if base - least > _SLACK * max(first - least, abs(base)):
        raise ValueError(
            f"optimum is {sign * base:.8g}, but a run reached {sign * least:.8g}. Pass the optimum "
            "of the same objective, or gap=True alone."
        )
    return base, max(base - least, math.ulp(base) if base else 0.0)


def _values_in_view(runs: list[PlottedRun]) -> list[Floats]:
    """The objectives that the axis must cover. Diverging runs count fully only if all diverge."""
    all_diverge, parts = all(run.is_diverging for run in runs), []
    for run in runs:
        loss, first = run.loss, float(run.loss[0])
        if run.is_diverging and all_diverge:
            reach = _BLOWN_UP * max(abs(first), abs(float(loss[:2][-1])))
            loss = loss[np.logical_and.accumulate(np.abs(loss) <= reach)]
        elif run.is_diverging:
            loss = np.array([first, loss.min() if loss[-1] > first else first])
        parts.append(loss.clip(-_LARGEST, _LARGEST))
    return parts


def _limits(seen: Floats, runs: list[PlottedRun]) -> list[float]:
    low, high = float(seen.min()), float(seen.max())
    span = high - low or abs(high) or 1.0
    leaving = [run.loss[-1] > run.loss[0] for run in runs if run.is_diverging]
    room = _HEADROOM if len(leaving) < len(runs) else 0.0
    below, above = (max(0.04, room * (side in leaving)) for side in (False, True))
    return [low - below * span, high + above * span]
