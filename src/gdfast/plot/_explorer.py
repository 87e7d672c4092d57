"""`explorer`: sliders for the learning rate and the momentum, with no server behind them.

Every run is in the figure. A Plotly slider cannot read another, so each sets a property of its own:
the rate makes its runs visible, and the momentum makes its runs opaque. Only one run is both.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

from gdfast.methods import GD, SGD
from gdfast.plot._mesh import Bounds
from gdfast.plot._objective import FunctionOrData
from gdfast.plot._polyline import Box
from gdfast.plot._style import AXIS, finish, slider
from gdfast.plot._sweep import Sweep, default_rates, prepare
from gdfast.plot._traces import Trace, by_iteration, landmarks, trajectory

_POWERS = (-10, 2)  # of ten, on the axis of the gap


def explorer(
    problem: FunctionOrData,
    x0: ArrayLike,
    rates: ArrayLike | None = None,
    momenta: ArrayLike = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95),
    *,
    grad: Callable[..., Any] | bool | None = None,
    args: tuple[Any, ...] = (),
    method: GD | SGD | None = None,
    n_iter: int = 100,
    bounds: Bounds | None = None,
    resolution: int = 121,
    labels: Sequence[str] | None = None,
    title: str | None = None,
) -> go.Figure:
    """A path and its loss curve, with a slider for the learning rate and one for the momentum.

    The arguments are those of `grid`. Every run is made beforehand and kept in the figure, so the
    sliders need no server, and the figure's size grows with `rates`, `momenta` and `n_iter`.

    Examples
    --------
    >>> figure = explorer(lambda x: x[0] ** 2 + 20 * x[1] ** 2, [-4, 1], [0.01, 0.04], [0, 0.6])
    >>> [[step.label for step in slider.steps] for slider in figure.layout.sliders]
    [['0.01', '0.04'], ['0', '0.6']]
    """
    objective, start = prepare(problem, x0, grad, args)
    rates = default_rates(objective, start) if rates is None else rates
    sweep = Sweep(objective, start, rates, momenta, method, n_iter, bounds, resolution)
    mesh = sweep.mesh
    traces = _traces(sweep, mesh.box, n_iter)
    fixed = [mesh.contours(detailed=False), *landmarks(mesh.landmarks)]
    sliders = _sliders(sweep, traces)
    gap_axis = {"title": "height above the minimum (start = 1)", "type": "log", "range": _POWERS}
    figure = go.Figure([*traces, *(trace | {"showlegend": False} for trace in fixed)])
    figure.update_layout(
        xaxis=mesh.axis(0, labels) | {"domain": (0, 0.52)},
        yaxis=mesh.axis(1, labels),
        xaxis2={"title": "iteration", "domain": (0.64, 1), "range": (0, n_iter), "anchor": "y2"},
        yaxis2=gap_axis | {"anchor": "x2", **AXIS},
        sliders=sliders,
        showlegend=True,
        legend={"itemclick": False, "itemdoubleclick": False, "font": {"size": 15}},
    )
    return finish(figure.update_layout(**mesh.one_scale()), title, 720, top=50)


def _traces(sweep: Sweep, view: Box, n_iter: int) -> list[Trace]:
    """Each run's path, and then its curve, whose name in the legend is the caption."""
    box, traces = Box(np.array([0, _POWERS[0]]), np.array([n_iter, _POWERS[1]])), []
    for trial in sweep.trials:
        caption = f"rate {trial.rate:g}, momentum {trial.momentum:g}: {trial.outcome}"
        powers = np.log10(np.maximum(trial.gaps, 10.0 ** _POWERS[0])).clip(_POWERS[0])
        points = np.c_[np.arange(len(powers)), powers]
        gaps = by_iteration(trial.run, points, box, [False, True], trial.style)
        gaps |= {"name": caption, "xaxis": "x2", "yaxis": "y2"}
        for trace in (trajectory(trial.run, view, trial.style), gaps):
            traces.append(trace | {"hovertemplate": trace["hovertemplate"] + "<extra></extra>"})
    return traces


def _sliders(sweep: Sweep, traces: list[Trace]) -> list[dict[str, Any]]:
    """The two sliders. The traces are set to match where they start."""
    numbers = list(range(len(traces)))
    rate_of, momentum_of = np.divmod(np.array(numbers) // 2, len(sweep.momenta))
    hovers = [trace["hovertemplate"] for trace in traces]
    by_rate = [{"visible": (rate_of == k).tolist()} for k in range(len(sweep.rates))]
    by_momentum = []
    for k in range(len(sweep.momenta)):
        chosen = (momentum_of == k).tolist()
        by_momentum.append(
            {
                "opacity": [int(on) for on in chosen],
                "showlegend": [on and number % 2 == 1 for number, on in enumerate(chosen)],
                # Without a template, hoverinfo="skip" hides a transparent trace's labels.
                "hovertemplate": [text * on for text, on in zip(hovers, chosen, strict=True)],
                "hoverinfo": ["all" if on else "skip" for on in chosen],
            }
        )
    first = (len(sweep.rates) - 1) // 2
    for name, values in (by_rate[first] | by_momentum[0]).items():
        for trace, value in zip(traces, values, strict=True):
            trace[name] = value
    rates, momenta = ([f"{value:g}" for value in each] for each in (sweep.rates, sweep.momenta))
    return [
        slider("learning rate ", rates, by_rate, numbers, first, 0),
        slider("momentum ", momenta, by_momentum, numbers, 0, 1),
    ]
