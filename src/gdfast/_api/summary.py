"""The table that `Fit.summary` returns, as text and for notebooks."""

import html
import math
from typing import TYPE_CHECKING, Self

import numpy as np

from gdfast._api.tails import critical_value, two_sided
from gdfast._inputs.arrays import by_output

if TYPE_CHECKING:
    from gdfast._api.model import Fit


class Summary(str):
    """Text that shows itself as a table, at a prompt and in a notebook."""

    html: str

    @classmethod
    def of(cls, facts: list[str], table: list[list[str]], notes: list[str]) -> Self:
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])])
            for row in table
        ]
        lines.insert(1, "-" * len(lines[0]))
        summary = cls("\n".join([*facts, "", *lines, *([""] if notes else []), *notes]))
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


def summarise(model: "Fit", level: float) -> Summary:
    details = model.details
    rank = "not computed" if model.rank is None else f"{model.rank} of {model.coef.shape[-1]}"
    facts = [
        f"loss: {model.loss}   status: {model.status}   rows: {details.n_rows:,}   rank: {rank}",
        f"deviance: {model.deviance:.8g}   objective: {model.objective:.8g}",
    ]
    estimates = by_output(model.intercept, model.coef)
    names = [
        "intercept",
        *(model.feature_names or (f"x{j}" for j in range(estimates.shape[1] - 1))),
    ]
    table, notes = [["", "estimate"]], [] if model.converged else [model.message]
    degrees = details.degrees_of_freedom if model.loss == "squared" else None
    errors = estimates * np.nan
    if model.stderr is None:
        notes.append("For standard errors, fit with covariance='classical' or 'robust'.")
    else:
        errors = by_output(model.intercept_stderr, model.stderr)
        letter, tail = "z" if degrees is None else "t", 50 * (1 - level)
        table[0] += ["std err", letter, f"P>|{letter}|", f"{tail:g}%", f"{100 - tail:g}%"]
        facts[1] += f"   covariance: {details.covariance}"
        notes += [details.caveat] if details.caveat else []
    width = critical_value(level, degrees or None)
    for (c, j), estimate in np.ndenumerate(estimates):
        if j or details.fit_intercept:
            is_grouped = len(estimates) > 1 and model.classes is not None
            label = f"{model.classes[c]}: {names[j]}" if is_grouped else names[j]  # type: ignore[index]
            cells = _inference(estimate, errors.item(c, j), width, degrees)
            row = [label, f"{estimate:.6g}", *cells]
            table.append(row[: len(table[0])])
    return Summary.of(facts, table, notes)


def _inference(estimate: float, error: float, width: float, degrees: int | None) -> list[str]:
    if math.isnan(error):
        return ["-"] * 5
    statistic = float(estimate) / float(error) if error else math.copysign(math.inf, estimate)
    ends = (f"{estimate + side * width * error:.6g}" for side in (-1, 1))
    return [f"{error:.6g}", f"{statistic:.4g}", f"{two_sided(statistic, degrees):.3g}", *ends]
