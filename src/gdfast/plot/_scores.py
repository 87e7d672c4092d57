"""`scores`: the held-out loss of a cross-validation, by the strength of the penalty."""

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from gdfast._results.path import CrossValidation
from gdfast._types import Indices
from gdfast.plot._strengths import StrengthAxis
from gdfast.plot._style import AXIS, finish, line_style

_WIDE = 30  # Beyond this ratio of scores, a linear axis would flatten their minimum.
_WHERE = "<extra>strength %{customdata[0]:.3g}</extra>"


def scores(cv: CrossValidation, *, title: str | None = None) -> go.Figure:
    """The mean held-out loss at each strength, with its standard error, and the chosen strength.

    A lower panel counts the coefficients that are not zero, unless a ridge keeps them all. A cross
    marks a strength at which the fit of all the rows did not converge. A single fold has no error
    bars.

    Parameters
    ----------
    cv
        The `cv` of a model from `fit_cv`.
    title

    Examples
    --------
    >>> import gdfast
    >>> model = gdfast.fit_cv([1, 2, 3, 4], [2, 4, 6, 8], cv=2, strengths=[1, 0.1])
    >>> [trace.name for trace in scores(model.cv).data]
    ['mean of 2 folds, with its standard error', 'not zero', 'chosen: 0.1']
    """
    if not isinstance(cv, CrossValidation):
        raise TypeError(f"cv must be the `cv` of a model from fit_cv, not {type(cv).__name__}.")
    axis, n_folds = StrengthAxis(cv.path), len(cv.scores)
    mean, error = (np.where(np.isfinite(v), v, np.nan)[axis.order] for v in (cv.mean, cv.stderr))
    counts = np.count_nonzero(cv.path.coef.reshape(len(mean), -1), axis=1)[axis.order]
    shares = [3, 1] if np.any(cv.path.template.details.l1) or np.ptp(counts) else [1]
    figure = make_subplots(
        len(shares), shared_xaxes=True, row_heights=shares, vertical_spacing=0.05
    )
    name, spread = "one fold", ""
    if n_folds > 1:
        name = f"mean of {n_folds:,} folds, with its standard error"
        spread = " ± %{customdata[1]:.2g}"
    figure.add_scatter(
        x=axis.x,
        y=mean,
        customdata=np.c_[axis.strengths, error],
        name=name,
        mode="lines+markers",
        line=line_style(0),
        marker_size=5,
        error_y={"array": error, "color": "#A9B4C4", "thickness": 1, "width": 2}
        if spread
        else None,
        hovertemplate="%{y:.6g}" + spread + _WHERE,
    )
    if len(shares) > 1:
        _add_counts(figure, axis, counts)
    if axis.failed.any():
        figure.add_trace(axis.failures(mean[:, None]))
    axis.mark(figure, cv.best, "chosen")
    if (least := cv.strengths.item(cv.mean.argmin())) != cv.best:
        axis.mark(figure, least, "least loss", "dot")
    seen = mean[np.isfinite(mean)]
    is_wide = 0 < seen.min(initial=np.inf) < seen.max(initial=0) / _WIDE
    figure.update_xaxes(axis.layout()).update_layout(
        yaxis={"title": "held-out loss", "type": "log" if is_wide else "linear", **AXIS},
        showlegend=True,
    )
    figure.update_xaxes(title="strength of the penalty", row=len(shares))
    return finish(figure, title, 540)


def _add_counts(figure: go.Figure, axis: StrengthAxis, counts: Indices) -> None:
    figure.add_scatter(
        x=axis.x,
        y=counts,
        customdata=axis.strengths[:, None],
        name="not zero",
        mode=axis.mode,
        line=line_style(1) | {"shape": "hvh"},
        showlegend=False,
        hovertemplate="%{y:,} not zero" + _WHERE,
        row=2,
        col=1,
    )
    figure.update_yaxes(
        title="non-zero<br>coefficients", rangemode="tozero", tickformat=",d", row=2
    )
    if counts.max() < 4:  # Plotly would put ticks between the whole numbers.
        figure.update_yaxes(dtick=1, row=2)
