"""The table that `Fit.summary` returns, as text and for notebooks."""

import html
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gdfast._losses import family_of
from gdfast._results import notes
from gdfast._results.estimates import (
    Estimates,
    aligned,
    coefficient_estimates,
    listed_parameters,
    reference_class,
)
from gdfast.losses import NegativeBinomial

if TYPE_CHECKING:
    from gdfast._results.model import Fit

_LONG = 50  # A table of more rows folds its large factors, or leaves out a lasso's zeros.
_LARGE = 12  # A factor with more columns is large.


class Summary(str):
    """Text that shows itself as a table, at a prompt and in a notebook."""

    html: str

    @classmethod
    def of(cls, facts: list[str], table: list[list[str]], notes: list[str]) -> Self:
        summary = cls("\n".join([*facts, "", *aligned(table), *([""] if notes else []), *notes]))
        rows = [
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for row, tag in zip(table, ["th"] + ["td"] * len(table), strict=False)
        ]
        above, below = ("<br>".join(map(html.escape, part)) for part in (facts, notes))
        summary.html = (
            f"<p>{above}</p><table><tr>{'</tr><tr>'.join(rows)}</tr></table><p>{below}</p>"
        )
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


def summarise(model: "Fit", level: float, reference: Any) -> Summary:
    base = reference_class(model, reference)
    estimates, left_out = shortened(model, coefficient_estimates(model, level, base))
    table = [row[: None if model.details.covariance else 2] for row in estimates._cells()]
    return Summary.of(
        _facts(model), table, [*left_out, *notes.reading(model, base), *notes.caveats(model)]
    )


def shortened(model: "Fit", estimates: Estimates) -> tuple[Estimates, list[str]]:
    """Those that a long table keeps, and a note of the others."""
    if len(estimates.names) <= _LONG:
        return estimates, []
    if model.details.penalty.has_lasso:
        is_kept = estimates.estimate != 0
        what = f"{np.count_nonzero(~is_kept):,} estimates of zero"
    else:
        is_shown, folded = np.ones(1 + model.coef.shape[-1], bool), []
        for variable, span in model.encoding.spans() if model.encoding else ():
            has_levels = variable.levels or (variable.labels and "]:" in variable.labels[0] + ":")
            if has_levels and variable.width > _LARGE and not variable.is_absorbed:
                is_shown[1 + span.start : 1 + span.stop] = False
                folded.append(f"{variable.name} ({variable.width:,} estimates)")
        is_kept, what = (
            np.resize(is_shown[listed_parameters(model)], len(estimates.names)),
            ", ".join(folded),
        )
    if is_kept.all():
        return estimates, []
    return estimates._only(np.flatnonzero(is_kept)), [f"Not shown: {what}. to_frame() has all."]


def _facts(model: "Fit") -> list[str]:
    details, family = model.details, family_of(model.loss)
    first = f"loss: {model.loss}   status: {model.status}   rows: {details.n_rows:,}"
    if model.rank is not None:
        first += f"   rank: {model.rank} of {model.coef.shape[-1]}"
    elif details.penalty.is_zero:
        first += "   rank: not computed"
    second = f"objective: {model.objective:.8g}"
    if not family.is_custom:  # A user's loss need not be zero for a perfect fit.
        second = f"deviance: {model.deviance:.8g}   {second}"
    if (kind := details.covariance) == "clustered":
        counts = " and ".join(f"{count:,}" for count in details.n_clusters)
        second += "   covariance: clustered" + f" ({counts} clusters)" * bool(counts)
    elif kind:
        second += "   covariance: " + (f"robust ({kind})" if kind.startswith("HC") else kind)
    figures = {"log likelihood": model.log_likelihood, "AIC": model.aic}
    if details.dispersion is not None and not family.is_residual:
        has_own = isinstance(model.loss, NegativeBinomial)
        figures["Pearson's dispersion" if has_own else "dispersion"] = details.dispersion
    third = "   ".join(f"{name}: {v:.7g}" for name, v in figures.items() if v is not None)
    formula = f"formula: {model.formula}" if model.formula else ""
    return [line for line in (formula, first, second, third) if line]
