"""`CurveFit.plot`: the data, the fitted curve in its band, and the residuals below them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast._results.curve_fit import CurveFit
from gdfast._types import Floats
from gdfast.plot._style import AXIS, INK, as_labels, finish, line_style, plain

_POINTS = 400  # along the curve, besides the data's own x
_SAMPLE = 4000  # More points would only overlap.
_FEW = 200  # points, which have room for larger markers
_GREY = "#6B7A90"
_BAND = "rgba(213, 94, 0, 0.2)"  # the colour of the curve, seen through


def fitted_curve(
    fit: CurveFit, level: float, labels: Sequence[str] | None, title: str | None
) -> go.Figure:
    x, y, sigma = fit.details.curves.x, fit.details.curves.y[0], fit.details.curves.sigma
    if not np.isfinite(fit.params).all():
        raise ValueError(f"This curve has no fit to draw. {fit.message}")
    residuals, is_line = fit.residuals, _is_vector(x, len(y))
    across = x if is_line else y - residuals
    names = [plain(name) for name in as_labels(labels, ("x" if is_line else "fitted value", "y"))]
    shown = np.argsort(across, kind="stable")[:: -(-len(y) // _SAMPLE)]
    if sigma is not None:
        shown = shown[np.isfinite(sigma[0, shown])]
    grid, values, lower, upper = _curve(fit, across[shown], shown, is_line, level)
    figure = go.Figure()
    if np.isfinite(upper[np.isfinite(values)]).all():  # A fill would cross any gaps.
        edge = {"x": grid, "mode": "lines", "line": {"width": 0}, "legendgroup": "band"}
        name = f"{100 * level:g}% confidence band"
        figure.add_scatter(y=lower, name=name, showlegend=False, **edge)
        figure.add_scatter(y=upper, name=name, fill="tonexty", fillcolor=_BAND, **edge)
    marker = {"color": _GREY, "size": 6 if len(shown) < _FEW else 4}
    points: dict[str, Any] = {"x": across[shown], "mode": "markers", "marker": marker}
    name = "data" if len(y) <= _SAMPLE else f"{len(shown):,} of {len(y):,} points"
    caps = 4 if len(shown) < _FEW else 0
    bars = None if sigma is None else {"array": sigma[0, shown], "thickness": 1, "width": caps}
    figure.add_scatter(y=y[shown], name=name, error_y=bars, **points)
    name = "fit" if fit.converged else f"fit ({fit.status})"
    figure.add_scatter(x=grid, y=values, name=name, mode="lines", line=line_style(0))
    scaled = residuals[shown] / (1 if sigma is None else sigma[0, shown])
    name = "residual" if sigma is None else "residual / sigma"
    figure.add_scatter(y=scaled, name=name, yaxis="y2", showlegend=False, **points)
    zero = {"zeroline": True, "zerolinecolor": INK, "zerolinewidth": 1}
    figure.update_layout(
        xaxis={"title": {"text": names[0]}, "anchor": "y2", **AXIS},
        yaxis={"title": {"text": names[1]}, "domain": [0.3, 1], **AXIS},
        yaxis2={"title": {"text": name}, "domain": [0, 0.25], **AXIS, **zero},
    )
    return finish(figure, title, 600, top=40)


def _is_vector(x: Any, size: int) -> bool:
    return type(x) is np.ndarray and x.shape == (size,) and x.dtype.kind == "f"


def _curve(
    fit: CurveFit, across: Floats, shown: Any, is_line: bool, level: float
) -> tuple[Floats, ...]:
    """Places along the axis, with the curve and the ends of its band there."""
    if is_line and (grid := _finer_grid(fit, across, shown)) is not None:
        return grid, fit.predict(grid), *fit.predict_interval(grid, level)
    x = fit.details.curves.x
    ends = fit.predict_interval(x, level)
    return across, *(np.ravel(values)[shown] for values in (fit.predict(x), *ends))


def _finer_grid(fit: CurveFit, across: Floats, shown: Any) -> "Floats | None":
    """More x for a smooth curve. None for a model that works only on the data's own x.

    Such a model may fail on others, or change its values, as one that normalises its sum does.
    """
    grid = np.union1d(np.linspace(across[0], across[-1], _POINTS), across)
    own = np.ravel(fit.predict(fit.details.curves.x))[shown]
    try:
        with np.errstate(all="ignore"):
            values = fit.predict(grid)[np.searchsorted(grid, across)]
    except (ValueError, IndexError, KeyError):
        return None
    return grid if np.allclose(values, own, rtol=0, atol=0.01 * np.ptp(own)) else None
