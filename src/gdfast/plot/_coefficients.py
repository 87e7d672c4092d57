"""`coefficient_path`: the coefficients of a path, by the strength of the penalty."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from gdfast import _checks
from gdfast._results.path import CrossValidation, Path
from gdfast._types import Array, Floats, Indices
from gdfast.plot._strengths import StrengthAxis
from gdfast.plot._style import AXIS, finish, line_style, plain

_GREY = {"color": "#CBD2DC", "width": 1}
_GREY_LINES = 100  # in all the panels together; more would only overlap, and slow the page
_MOST_PANELS = 12
_HEADROOM = 1.5  # No line is drawn higher than so many times the highest converged point.
_WIDE = 30  # A line that is so many times lower than another looks flat on a linear axis.
_MOST_DECADES = 5  # with a tick, on each side of zero
_LONGEST_NAME = 34  # The legend cuts longer names, and the hover text has them whole.


def coefficient_path(
    path: Path | CrossValidation,
    *,
    top: int = 10,
    raw: bool = False,
    classes: Sequence[Any] | None = None,
    title: str | None = None,
) -> go.Figure:
    """Each coefficient against the strength of the penalty, on a log scale.

    If the path is standardised and penalises every column, each coefficient is multiplied by its
    column's spread and by `l1`, or for a ridge by the root of `l2`, so that units do not matter.
    Otherwise they are raw, and if their sizes are far apart the axis is logarithmic on both sides
    of zero. The hover text has the raw values. A cross marks a fit that did not converge.

    Parameters
    ----------
    path
        What `fit_path` returned. The `cv` of a model from `fit_cv` also shows its choice.
    top
        How many columns get a colour and a name: the largest along the path, or among raw
        coefficients the first to grow. Up to 100 more lines are grey. A coefficient that is always
        zero is not drawn.
    raw
        Draw the coefficients in the units of the data in any case.
    classes
        The classes of a multinomial path that get a panel. The default is the first twelve.
    title

    Examples
    --------
    >>> import gdfast
    >>> path = gdfast.fit_path([[1, 0], [2, 1], [3, 0], [4, 1]], [2, 5, 6, 9])
    >>> [trace.name for trace in coefficient_path(path).data]
    ['coef[0]', 'coef[1]']
    """
    cv, path = (path, path.path) if isinstance(path, CrossValidation) else (None, path)
    if not isinstance(path, Path):
        raise TypeError(
            f"path must come from fit_path, or be the `cv` of a model, not {type(path).__name__}."
        )
    top, axis = _checks.count("top", top, low=1), StrengthAxis(path)
    outputs, captions = _panels(path, classes)
    table: Any = path.coef.reshape(len(path), -1, path.coef.shape[-1])
    used = np.flatnonzero(np.any(table, axis=0)[outputs].any(axis=0))
    factors, label = (None, "coefficient") if _checks.flag("raw", raw) else _factors(path, used)
    ranks = _ranks(table, outputs, used, factors)[: top + _GREY_LINES // len(outputs)]
    columns, n_named = used[ranks], min(top, len(used))
    coef = table[np.ix_(axis.order, outputs, columns)]
    heights, ticks = _raw_heights(coef, n_named) if factors is None else (coef * factors[ranks], {})
    heights = _in_view(heights, axis.failed)
    names, n_grey, n_others = path.feature_names, len(columns) - n_named, len(used) - n_named
    others = f"{n_grey:,} of " * (n_grey < n_others) + f"{n_others:,} more"

    figure = _empty_panels(captions, axis, label + "<br>on a signed log scale" * bool(ticks), ticks)
    n_across = _n_across(len(outputs))
    for panel in range(len(outputs)):
        traces = []
        for k, j in enumerate(columns):
            name = names[j] if names else f"coef[{j}]"
            style = _named_style(name, k) if k < n_named else _grey_style(others)
            style["showlegend"] = panel == 0 and k <= n_named
            traces.append(_line(axis, heights[:, panel, k], coef[:, panel, k], name, style))
        if axis.failed.any():
            traces.append(axis.failures(heights[:, panel, :n_named], showlegend=panel == 0))
        if not traces:
            zeros = np.zeros(len(path))
            style = _grey_style("all are zero") | {"showlegend": panel == 0}
            traces.append(_line(axis, zeros, zeros, "every coefficient", style))
        figure.add_traces(traces, 1 + panel // n_across, 1 + panel % n_across)
    if cv:
        axis.mark(figure, cv.best, "chosen")
    finish(figure, title, 240 + 260 * math.ceil(len(outputs) / n_across), 40 if captions else 20)
    legend = {"orientation": "v", "x": 1.02, "y": 1, "yanchor": "top", "tracegroupgap": 0}
    return figure.update_layout(legend=legend, showlegend=True)


def _n_across(n_panels: int) -> int:
    return 2 if n_panels == 4 else min(n_panels, 3)


def _empty_panels(
    captions: list[str], axis: StrengthAxis, label: str, ticks: dict[str, Any]
) -> go.Figure:
    """They share both axes. With no captions there is one."""
    count = len(captions) or 1
    n_across = _n_across(count)
    n_down = math.ceil(count / n_across)
    figure = make_subplots(
        n_down,
        n_across,
        shared_xaxes="all",
        shared_yaxes="all",
        subplot_titles=captions,
        x_title="strength of the penalty",
        horizontal_spacing=0.03,
        vertical_spacing=0.24 / n_down,
    )
    figure.update_annotations(font_size=14).update_xaxes(axis.layout(), showticklabels=True)
    figure.update_yaxes(AXIS | ticks | {"zeroline": True})
    return figure.update_yaxes(title_text=label, col=1)


def _in_view(heights: Floats, failed: Array) -> Floats:
    """A fit with no optimum has huge coefficients, so it is drawn just beyond the others."""
    reach = _HEADROOM * np.abs(heights[~failed]).max(initial=0)
    return heights.clip(-reach, reach) if reach else heights


def _panels(path: Path, classes: Sequence[Any] | None) -> tuple[Indices, list[str]]:
    """The outputs to draw, and their captions."""
    if path.coef.ndim == 2:
        if classes is not None:
            raise ValueError("classes is for a multinomial path, and this one has one output.")
        return np.zeros(1, np.intp), []
    known = np.asarray(path.template.classes).tolist()
    chosen = known[:_MOST_PANELS] if classes is None else list(classes)
    if not 0 < len(chosen) <= _MOST_PANELS or any(label not in known for label in chosen):
        raise ValueError(
            f"classes must list 1 to {_MOST_PANELS} of {known!r:.200}, not {classes!r:.200}"
        )
    outputs, is_partial = [known.index(label) for label in chosen], len(chosen) < len(known)
    return np.array(outputs), [
        _short(str(known[k])) + f" ({k + 1} of {len(known):,})" * is_partial for k in outputs
    ]


def _factors(path: Path, used: Indices) -> "tuple[Floats | None, str]":
    """What frees these coefficients of their units, if the path shows it, and the axis's title.

    A path keeps the spreads only within its strengths, so that of an unpenalised column is lost.
    """
    details, encoding = path.template.details, path.template.encoding
    # The penalty leaves levels unscaled, but a rare one's large effect would hide the rest.
    spreads = np.ones(path.coef.shape[-1])
    for variable, span in encoding.spans() if encoding else ():
        if variable.shares:
            shares = np.array(variable.shares[variable.drops_first :])
            spreads[span] = np.sqrt(shares * (1 - shares))
    for weights, name in ((details.l1, "l1"), (np.sqrt(details.l2), "√l2")):
        factors = np.broadcast_to(weights, path.coef.shape[-1])[used]
        if details.standardize and factors.all():
            title = f"standardised coefficient<br><sup>times {name}, which is 1 by default</sup>"
            return factors * spreads[used], title
    return None, "coefficient"


def _ranks(table: Floats, outputs: Indices, used: Indices, factors: "Floats | None") -> Indices:
    """Places among the `used` columns, by falling mean size along the path.

    Without `factors`, each column is measured against its own peak, which is also free of units.
    """
    total, peak = np.zeros(len(used)), np.zeros(len(used))
    for point in table:  # One point at a time, since a wide path is too large to copy.
        sizes = np.abs(point[np.ix_(outputs, used)]).max(axis=0)
        total, peak = total + sizes, np.maximum(peak, sizes)
    if factors is None:  # With one strength every column is at its peak, so the size decides.
        return np.lexsort((-peak, -total / peak))
    return np.argsort(-total * factors, kind="stable")


def _raw_heights(coef: Floats, n_named: int) -> tuple[Floats, dict[str, Any]]:
    """The heights and their ticks: asinh(coef / unit) if a linear axis would hide a named line."""
    peaks = np.abs(coef).max(axis=(0, 1))
    least, greatest = peaks[:n_named].min(initial=np.inf), peaks.max(initial=0)
    if not least < greatest / _WIDE < np.inf:
        return coef, {}
    low, high = math.floor(math.log10(least)), math.ceil(math.log10(greatest))
    unit = 10.0**low / 4
    sizes = 10.0 ** np.arange(low, high + 1, math.ceil((high - low) / _MOST_DECADES))
    values = np.r_[-sizes[::-1], 0, sizes]
    ticks = {"tickvals": np.arcsinh(values / unit), "ticktext": [f"{v:g}" for v in values]}
    return np.arcsinh(coef / unit), ticks


def _short(name: str) -> str:
    """A long name loses its middle, since a level's own name comes last."""
    half = _LONGEST_NAME // 2
    return plain(name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[1 - half :]}")


def _named_style(name: str, rank: int) -> dict[str, Any]:
    return {"name": _short(name), "line": line_style(rank), "legendgroup": str(rank)}


def _grey_style(name: str) -> dict[str, Any]:
    return {"name": name, "line": _GREY, "legendgroup": "others", "zorder": -1}


def _line(
    axis: StrengthAxis, heights: Floats, coef: Floats, name: str, style: dict[str, Any]
) -> dict[str, Any]:
    hover = plain(name) + ": %{customdata[1]:.4g}<extra>strength %{customdata[0]:.3g}</extra>"
    return style | {
        "type": "scatter",
        "x": axis.x,
        "y": heights,
        "customdata": np.c_[axis.strengths, coef],
        "mode": axis.mode,
        "hovertemplate": hover,
    }
