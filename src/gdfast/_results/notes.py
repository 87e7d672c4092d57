"""The sentences under a summary's table."""

import math
from typing import TYPE_CHECKING

import numpy as np

from gdfast._inputs.arrays import by_output
from gdfast._losses import family_of
from gdfast._results.estimates import shown_parameters
from gdfast._types import Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit

# Classical errors are clearly too small if the dispersion makes them a tenth so, and lies more
# than so many of its standard errors above 1.
_OVERDISPERSED, _CLEARLY = 1.2, 4


def reading(model: "Fit", base: int | None) -> list[str]:
    """Notes on the reference class and levels, the penalty, the weights and the offset."""
    details, notes = model.details, []
    if model.classes is not None and model.coef.ndim == 1:
        other, event = model.classes
        scale = "log odds" if family_of(model.loss).has_ratios else "probits"
        notes.append(f"Estimates are {scale} of the event {event}, against {other}.")
    elif model.classes is not None:
        against = "the mean of the classes"
        if details.penalty.has_lasso:
            against = "a common baseline"
        if base is not None:
            against = f"the reference class {model.classes[base]}"
        notes.append(f"Estimates are log odds of each class against {against}.")
    variables = model.encoding.variables if model.encoding else ()
    factors = [(v, v.levels) for v in variables if v.levels]
    if dropped := [f"{v.name}[{n[0]}]" for v, n in factors if v.drops_first and not v.is_absorbed]:
        notes.append(f"Reference levels: {', '.join(dropped)}.")
    if absorbed := [f"{v.name} ({len(n):,} levels)" for v, n in factors if v.is_absorbed]:
        notes.append(f"Absorbed: {', '.join(absorbed)}.")
    penalties = {"l1": details.l1, "l2": details.l2}
    if model.cv:
        terms = " and ".join(name for name, s in penalties.items() if np.any(s)) or "none"
        notes.append(
            f"Penalty: {terms}{' on standardised columns' * details.standardize}, at the strength "
            f"{model.cv.best:.6g} that cross-validation chose by the rule {model.cv.rule!r}. It "
            "shrinks the estimates towards zero."
        )
    elif used := [_describe_strength(name, s) for name, s in penalties.items() if np.any(s)]:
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
    if details.n_separated:
        notes.append(
            f"Rows that are separated, and so predicted perfectly: {details.n_separated:,}."
        )
    if details.n_singletons:
        notes.append(f"Singletons, which the errors do not count: {details.n_singletons:,}.")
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


def caveats(model: "Fit") -> list[str]:
    details = model.details
    notes = [] if model.converged else [model.message]
    if details.remark and details.remark not in "".join(notes):
        notes.append(details.remark)
    if details.caveat:
        notes.append(details.caveat)
    elif model.converged and np.isin(shown_parameters(model), details.undetermined).any():
        notes.append("A dash marks a coefficient of dependent columns, which the data leave open.")
    notes += _overdispersion(model)
    if model.stderr is None:
        if model.dependent_columns is None and details.penalty.is_zero:
            notes.append(
                "Dependent columns were not looked for. The estimates of any would be arbitrary."
            )
        is_saturated = details.penalty.is_zero and model.rank == (
            details.n_rows - details.fit_intercept
        )
        if not (details.penalty.has_lasso or is_saturated):
            kinds = "'robust'" if family_of(model.loss).is_custom else "'classical' or 'robust'"
            notes.append(f"For standard errors, fit with covariance={kinds}.")
    elif (
        errors := by_output(model.intercept_stderr, model.stderr)[:, shown_parameters(model)]
    ).size and not errors.any():
        notes.append("The model fits y exactly, so there is no noise to test the estimates by.")
    return notes


def _overdispersion(model: "Fit") -> list[str]:
    details = model.details
    if details.covariance != "classical" or family_of(model.loss).has_dispersion:
        return []
    noise = math.sqrt(2 / max(min(details.degrees_of_freedom, details.n_rows), 1))
    if not details.dispersion or details.dispersion < max(_OVERDISPERSED, 1 + _CLEARLY * noise):
        return []
    return [
        f"Warning: Pearson's dispersion is {details.dispersion:.3g}, where classical errors take "
        f"it to be 1. They are too small, by a factor of about {math.sqrt(details.dispersion):.2g}."
        " Fit with covariance='quasi' or 'robust'."
    ]
