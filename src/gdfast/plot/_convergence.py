"""`convergence`: the objective, or its gap, by iteration."""

import math

import numpy as np
import plotly.graph_objects as go

from gdfast import _checks
from gdfast._results.runs import Run
from gdfast._types import Floats
from gdfast.plot._polyline import Box
from gdfast.plot._style import AXIS, finish, pen
from gdfast.plot._traces import curve
from gdfast.plot._tracks import Runs, Track, as_tracks

_WIDE = 30  # a ratio of objectives beyond which a linear axis shows only the first steps
_BLOWN_UP = 1e6  # times the first objective: far enough to see how a run diverges
_HEADROOM = 0.25  # of the other runs' range, for a run that leaves it
_SLACK = 1e-6  # of the first gap: an optimum that was typed in may be too high by its last digit
_FEW = 10  # iterations or decades: each can have a tick
_LARGEST = 1e300  # leaves room to pad an axis


def convergence(
    runs: Runs,
    *,
    gap: bool = False,
    optimum: float | Run | None = None,
    log_x: bool = False,
    title: str | None = None,
) -> go.Figure:
    """The objective of each run by iteration, or its gap to the optimum on a log scale.

    The objective also gets a log scale if it is never negative and varies over thirtyfold.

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
    tracks, log_x = as_tracks(runs), _checks.flag("log_x", log_x)
    gap = _checks.flag("gap", gap) or optimum is not None
    base, rounding = _baseline(tracks, optimum) if gap else (0.0, 0.0)
    seen = np.concatenate(_worth_seeing(tracks)) - base
    # A log axis has no zero. It goes at the optimum's rounding, or a decade below all else.
    smallest = seen.min(where=seen > 0, initial=abs(seen.max()) or 1)
    floor = rounding or smallest / 10 or smallest
    log_y = bool(gap or (seen.min() >= 0 and seen.max() / _WIDE > smallest))

    def scaled(values: Floats) -> Floats:
        return np.log10(np.maximum(values, floor)) if log_y else values

    limits, figure = _limits(scaled(seen), tracks), go.Figure()
    box = Box(np.array([0, limits[0]]), np.array([max(len(t.loss) for t in tracks), limits[1]]))
    for number, track in enumerate(tracks):
        steps = np.arange(len(track.loss))
        points = np.c_[np.log10(steps + 1) if log_x else steps, scaled(track.loss - base)]
        figure.add_trace(curve(track, points, box, [log_x, log_y], pen(number)))
    label = "objective"
    if gap:
        label = "gap to the " + ("lowest objective reached" if optimum is None else "optimum")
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


def _log_ticks(decades: float) -> dict[str, object]:
    """Left alone, Plotly crowds a short log axis with bare digits."""
    if decades > 3:
        return {"dtick": 1} if decades <= _FEW else {}
    return {"dtick": "D2" if decades > 1 else None, "tickformat": ".3~g"}


def lowest(tracks: list[Track]) -> float:
    """The least objective reached, but for runs that fall without end."""
    return min(float(values.min()) for values in _worth_seeing(tracks))


def _baseline(tracks: list[Track], optimum: float | Run | None) -> tuple[float, float]:
    """What to subtract from the objective, and the size of its rounding if that is known."""
    least = lowest(tracks)
    if isinstance(optimum, Run):
        optimum = float(optimum.history.loss[-1])
    if optimum is None:
        return least, 0.0
    base = _checks.real("optimum", optimum, low=-math.inf)
    first = max(float(track.loss[0]) for track in tracks)
    if base - least > _SLACK * max(first - least, abs(base)):
        raise ValueError(
            f"optimum is {base:.8g}, but a run reached {least:.8g}. Pass the optimum of the same "
            "objective, or gap=True alone."
        )
    return base, max(base - least, math.ulp(base) if base else 0.0)


def _worth_seeing(tracks: list[Track]) -> list[Floats]:
    """The objectives that the axis must cover. Runs that run away yield to those that do not."""
    all_run_away, parts = all(track.runs_away for track in tracks), []
    for track in tracks:
        loss, first = track.loss, float(track.loss[0])
        if track.runs_away and all_run_away:
            reach = _BLOWN_UP * max(abs(first), abs(float(loss[:2][-1])))
            loss = loss[np.logical_and.accumulate(np.abs(loss) <= reach)]
        elif track.runs_away:
            loss = np.array([first, loss.min() if loss[-1] > first else first])
        parts.append(loss.clip(-_LARGEST, _LARGEST))
    return parts


def _limits(seen: Floats, tracks: list[Track]) -> list[float]:
    low, high = float(seen.min()), float(seen.max())
    span = high - low or abs(high) or 1.0
    leaving = [track.loss[-1] > track.loss[0] for track in tracks if track.runs_away]
    room = _HEADROOM if len(leaving) < len(tracks) else 0.0
    below, above = (max(0.04, room * (side in leaving)) for side in (False, True))
    return [low - below * span, high + above * span]
