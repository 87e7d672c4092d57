"""`coefficients`: estimates with their confidence intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import plotly.graph_objects as go

from gdfast._results.estimates import Estimates, coefficient_estimates, read_level, reference_class
from gdfast._results.model import Fit
from gdfast._results.summary import shortened
from gdfast.plot._style import AXIS, INK, finish, line_style, plain

_MOST_ROWS = 200
_ROW_HEIGHT = 26


def coefficients(
    model: Fit | Estimates,
    names: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    exp: bool = False,
    reference: Any = None,
    title: str | None = None,
) -> go.Figure:
    """Each estimate as a point, with its confidence interval if it has an error.

    Parameters
    ----------
    model
        A fit, or the result of its `effects`.
    names
        The rows of the summary to draw, or columns and terms that stand for all their rows. The
        default is those that the summary shows, without the intercept.
    level, exp, reference
        As in `Fit.to_frame`. Ratios are drawn on a log scale. Effects keep their own level.
    title

    Examples
    --------
    >>> import gdfast
    >>> model = gdfast.fit([[1, 0], [2, 1], [3, 1], [4, 0]], [2, 5, 6, 9], covariance="classical")
    >>> coefficients(model).layout.yaxis.ticktext
    ('x0', 'x1')
    """
    estimates = _choose(model, names, read_level(level), reference)
    if isinstance(model, Fit) and exp:
        model._require_ratios()
    if not 0 < len(estimates.names) <= _MOST_ROWS:
        raise ValueError(
            f"There are {len(estimates.names):,} estimates to draw, and there is room for 1 to "
            f"{_MOST_ROWS}. Choose some with names=."
        )
    columns, labels = estimates._columns(exp), [plain(name) for name in estimates.names]
    centre, lower, upper = (columns[name] for name in ("estimate", "lower", "upper"))
    has_errors = bool(np.isfinite(lower).any())
    interval = "<br>%{customdata[0]:.4g} to %{customdata[1]:.4g}" * has_errors
    figure = go.Figure().add_scatter(
        x=centre,
        y=np.arange(len(labels)),
        text=labels,
        customdata=np.c_[lower, upper],
        mode="markers",
        marker={"color": line_style(1)["color"], "size": 9},
        error_x={"array": upper - centre, "arrayminus": centre - lower, "width": 0},
        hovertemplate="%{text}: %{x:.4g}" + interval + "<extra></extra>",
    )
    what = "ratio" if exp else "estimate" if isinstance(model, Fit) else "average marginal effect"
    what += f", with its {100 * estimates.level:g}% interval" * has_errors
    figure.add_vline(float(exp), line={"color": INK, "width": 1, "dash": "dot"})
    figure.update_xaxes(title=what, type="log" if exp else "linear", **AXIS)
    rows = {"tickvals": np.arange(len(labels)), "ticktext": labels, "zeroline": False}
    figure.update_yaxes(range=[len(labels) - 0.4, -0.6], automargin=True, **rows)
    return finish(figure, title, 170 + _ROW_HEIGHT * len(labels))


def _choose(model: Any, names: Any, level: float, reference: Any) -> Estimates:
    if not isinstance(model, (Fit, Estimates)):
        raise TypeError(f"model must be a Fit, or its effects, not {type(model).__name__}.")
    encoding = model.encoding if isinstance(model, Fit) else None
    if isinstance(model, Estimates):
        estimates = model
    else:
        estimates = coefficient_estimates(model, level, reference_class(model, reference))
        estimates = shortened(model, estimates)[0] if names is None else estimates
    has_classes = isinstance(model, Fit) and model.coef.ndim > 1
    labels = np.array(estimates.names, object)
    own = np.array([n.split(": ", 1)[-1] if has_classes else n for n in labels], object)
    if names is None:
        return estimates._only(np.flatnonzero(own != "intercept"))
    places = []
    for name in map(str, [names] if isinstance(names, str) else names):
        variable = encoding and encoding.named(name)
        wanted = {name, *(variable.column_names if variable else ())}
        found = [k for k in range(len(own)) if own[k] in wanted or labels[k] == name]
        if not found:
            raise ValueError(f"There is no estimate {name!r}, only {list(labels[:40])!r:.300}.")
        places += found
    return estimates._only(np.array(list(dict.fromkeys(places)), np.intp))
