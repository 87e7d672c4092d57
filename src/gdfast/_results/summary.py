"""The table that `Fit.summary` returns, as text and for notebooks."""

import html
import math
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gdfast._inputs.arrays import by_output
from gdfast._losses import family_of
from gdfast._types import Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit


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


def summarise(model: "Fit", level: float, reference: Any) -> Summary:
    details = model.details
    rank = "not computed" if model.rank is None else f"{model.rank} of {model.coef.shape[-1]}"
    facts = [
        f"loss: {model.loss}   status: {model.status}   rows: {details.n_rows:,}   rank: {rank}",
        f"deviance: {model.deviance:.8g}   objective: {model.objective:.8g}",
    ]
    header = ["", "estimate"]
    degrees = details.degrees_of_freedom if family_of(model.loss).is_quadratic else None
    if details.covariance:
        letter, tail = "z" if degrees is None else "t", 50 * (1 - level)
        header += ["std err", letter, f"P>|{letter}|", f"{tail:g}%", f"{100 - tail:g}%"]
        is_classical = details.covariance == "classical"
        facts[1] += "   covariance: " + (
            "classical" if is_classical else f"robust ({details.covariance})"
        )
    columns = model.feature_names or [f"x{j}" for j in range(model.coef.shape[-1])]
    base, undetermined = _reference_class(model, reference), set(details.undetermined)
    table, critical = [header], critical_value(level, degrees)
    for prefix, estimates, errors in _shown_outputs(model, base):
        for j, name in enumerate(["intercept", *columns]):
            if j or details.fit_intercept:
                estimate = math.nan if j in undetermined else estimates.item(j)
                cells = _cells(estimate, errors.item(j), critical, degrees)
                table.append([prefix + name, *cells][: len(header)])
    if model.formula:
        facts.insert(0, f"formula: {model.formula}")
    return Summary.of(facts, table, [*_reading_notes(model, base), *_caveats(model)])


def two_sided(statistic: float, degrees: float | None) -> float:
    """The chance of a statistic this far from zero: under Student's t, or the normal for None."""
    from scipy.special import stdtr

    return 2 * float(stdtr(degrees or math.inf, -abs(statistic)))


def critical_value(level: float, degrees: float | None) -> float:
    """The half-width, in standard errors, of an interval with this coverage."""
    from scipy.special import ndtri, stdtrit

    tail = (1 - level) / 2
    return -float(stdtrit(degrees, tail) if degrees else ndtri(tail))


def _reference_class(model: "Fit", reference: Any) -> int | None:
    """The reference's index in `classes`. None for one output, or a table against their mean."""
    if model.coef.ndim == 1 or model.classes is None:
        if reference is not None:
            raise ValueError("reference chooses a class of a multinomial fit. Leave it out.")
        return None
    if reference is None:
        # A file of the first format holds only the errors against the mean of the classes.
        return None if model.stderr is not None and model.contrast_stderr is None else 0
    for place, label in enumerate(model.classes):
        if label == reference:
            return place
    raise ValueError(
        f"reference must be one of the classes {model.classes.tolist()!r:.200}, not {reference!r}."
    )


def _shown_outputs(model: "Fit", base: int | None) -> list[tuple[str, Floats, Floats]]:
    """For each output that is shown: the start of its labels, its estimates and their errors."""
    estimates = by_output(model.intercept, model.coef)
    errors = np.full(estimates.shape, np.nan)
    if base is not None:
        estimates = estimates - estimates[base]
        errors = errors if model.contrast_stderr is None else model.contrast_stderr[:, base]
    elif model.stderr is not None:
        errors = by_output(model.intercept_stderr, model.stderr)
    if len(estimates) == 1 or model.classes is None:
        return [("", estimates[0], errors[0])]
    shown = [k for k in range(len(estimates)) if k != base]
    return [(f"{model.classes[k]}: ", estimates[k], errors[k]) for k in shown]


def _cells(estimate: float, error: float, critical: float, degrees: float | None) -> list[str]:
    """The estimate, its error, the statistic, its p-value and the interval. A dash is no value."""
    statistic = estimate / error if error else math.nan
    p_value = math.nan if math.isnan(statistic) else two_sided(statistic, degrees)
    ends = (estimate + side * critical * error for side in (-1, 1))
    numbers = zip((estimate, error, statistic, p_value, *ends), (6, 6, 4, 3, 6, 6), strict=True)
    return ["-" if math.isnan(number) else f"{number:.{digits}g}" for number, digits in numbers]


def _reading_notes(model: "Fit", base: int | None) -> list[str]:
    """Notes on the reference class and levels, the penalty, the weights and the offset."""
    details, notes = model.details, []
    if model.classes is not None and model.coef.ndim == 1:
        other, event = model.classes
        notes.append(f"Estimates are log odds of the event {event}, against {other}.")
    elif model.classes is not None:
        against = "the mean of the classes"
        if base is not None:
            against = f"the reference class {model.classes[base]}"
        notes.append(f"Estimates are log odds of each class against {against}.")
    variables = model.encoding.variables if model.encoding else ()
    if dropped := [f"{v.name}[{v.levels[0]}]" for v in variables if v.levels and v.drops_first]:
        notes.append(f"Reference levels: {', '.join(dropped)}.")
    penalties = {"l1": details.l1, "l2": details.l2}
    if used := [_describe_strength(name, s) for name, s in penalties.items() if np.any(s)]:
        scaled = ", as scaled by their spreads" if details.standardize else ""
        notes.append(
            f"Penalty: {', '.join(used)}{scaled}, which shrinks the estimates towards zero."
        )
    if details.bounds:
        count = np.count_nonzero(details.penalty.is_at_bound(model.coef))
        notes.append(f"Bounds: {count:,} of the estimates are at one, and so can have no error.")
    if details.weight_type or details.total_weight != details.n_rows:
        kind = f"{details.weight_type}, with " if details.weight_type else ""
        notes.append(f"Weights: {kind}a total of {details.total_weight:,.10g}.")
    if details.n_missing:
        notes.append(f"Rows dropped for missing values: {details.n_missing:,}.")
    if details.has_offset:
        notes.append("The predictions include an offset.")
    return notes


def _describe_strength(name: str, strengths: "float | Floats") -> str:
    if not np.ndim(strengths):
        return f"{name}={strengths:.6g}"
    used = np.extract(strengths, strengths)
    low, high = used.min(), used.max()
    sizes = f"={low:.6g}" if low == high else f" from {low:.6g} to {high:.6g}"
    return f"{name}{sizes} on {len(used):,} of {np.size(strengths):,} columns"


def _caveats(model: "Fit") -> list[str]:
    details = model.details
    notes = [] if model.converged else [model.message]
    if details.caveat:
        notes.append(details.caveat)
    elif details.undetermined and model.converged:
        notes.append("A dash marks a coefficient of dependent columns, which the data leave open.")
    if model.stderr is None:
        if model.dependent_columns is None and details.penalty.is_zero:
            notes.append(
                "Dependent columns were not looked for. The estimates of any would be arbitrary."
            )
        if not details.penalty.has_lasso:
            notes.append("For standard errors, fit with covariance='classical' or 'robust'.")
    elif not np.any(by_output(model.intercept_stderr, model.stderr)):
        notes.append("The model fits y exactly, so there is no noise to test the estimates by.")
    return notes
