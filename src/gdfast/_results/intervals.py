"""Intervals for predictions."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._data.tables import row_slices
from gdfast._inputs.forms import NewRows
from gdfast._losses import family_of
from gdfast._results.covariance import Covariance
from gdfast._results.estimates import critical_value, degrees_of
from gdfast._types import Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit


def require_nothing_absorbed(model: "Fit", what: str, cure: str = "") -> None:
    if model.encoding and any(v.is_absorbed and v.width for v in model.encoding.variables):
        raise ValueError(
            f"{what} depends on the absorbed levels, which have no errors. Fit with categorical= "
            f"in place of absorb={cure}."
        )


def predict_interval(model: "Fit", X: Any, is_new: bool, level: float, offset: Any) -> Floats:
    """The interval of the linear prediction, through the inverse link."""
    covariance, family = Covariance(model, "predict_interval"), family_of(model.loss)
    require_nothing_absorbed(model, "A prediction")
    if is_new and not family.is_quadratic:
        raise ValueError("An interval for a new row needs the squared loss. Pass kind='mean'.")
    z, rows = model.predict_linear(X, offset=offset, unseen="error"), model._encode(X, offset)
    if z.ndim == 2:
        z, variances = _log_odds(rows, z, covariance)
        family = family_of("logistic")
    else:
        variances = _variances(rows, np.ones((len(z), 1)), covariance)
    if is_new:
        variances += np.nan if model.dispersion is None else model.dispersion
    half = critical_value(level, degrees_of(model)) * np.sqrt(variances)
    if family.is_custom and not family.has_identity_link:
        return _ends_if_monotone(family.mean(z[:, None] + half[:, None] * np.linspace(-1, 1, 9)))
    return family.mean(np.stack([z - half, z + half], axis=-1))


def _ends_if_monotone(means: Floats) -> Floats:
    """A user's mean may fall as z rises. Across a pole or a turn, its ends bound nothing."""
    before, after = means[:, :-1], means[:, 1:]
    is_monotone = (before <= after).all(axis=1) | (before >= after).all(axis=1)
    is_monotone |= np.isclose(before, after, 1e-12, 0).all(axis=1)
    return np.where(np.expand_dims(is_monotone, 1), np.sort(means[:, [0, -1]]), np.nan)


def _variances(rows: NewRows, factors: Floats, covariance: Covariance) -> Floats:
    """Of each row's sum of its linear predictions times its factors, which are one per output."""
    found = np.zeros(len(factors))
    for part in row_slices(rows.table, 256):
        X = rows.table[part]
        X = np.c_[np.ones(len(X)), X][:, covariance.places]
        weights = np.nan_to_num(factors[part, :, None] * X[:, None]).reshape(len(X), -1)
        found[part] = covariance.variances(weights)
    return found


def _log_odds(rows: NewRows, z: Floats, covariance: Covariance) -> tuple[Floats, Floats]:
    """Of each class against all the others, and their variances by the delta method."""
    from scipy.special import logsumexp

    odds, variances = np.empty(z.shape), np.empty(z.shape)
    for k, is_own in enumerate(np.eye(z.shape[1], dtype=bool)):
        others = np.where(is_own, -np.inf, z)
        total = logsumexp(others, axis=1)
        odds[:, k] = z[:, k] - total
        variances[:, k] = _variances(rows, is_own - np.exp(others - total[:, None]), covariance)
    return odds, variances
