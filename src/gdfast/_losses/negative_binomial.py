"""The negative binomial loss with the log link, for a variance of mean + dispersion * mean^2."""

import math
from functools import partial
from typing import Self

import numpy as np

from gdfast import losses
from gdfast._data.data import Data
from gdfast._losses import poisson
from gdfast._losses.links import LogLinkWithZeros
from gdfast._losses.stirling import by_table, remainder
from gdfast._types import Floats

_LEAST_DISPERSION = 1e-100  # With less, the kernel's products could underflow.


class NegativeBinomial(LogLinkWithZeros):
    """Its `parameter` is the dispersion, or NaN until that is estimated."""

    name = "negative_binomial"
    is_canonical = False
    parameter = math.nan
    missing_parameter = "the dispersion. Pass gdfast.NegativeBinomial(dispersion)"
    stderr: float | None = None

    def with_settings(self, loss: losses.NegativeBinomial) -> Self:
        if loss.dispersion is None:
            return self
        is_poisson = loss.dispersion < _LEAST_DISPERSION
        kind = (poisson.FAMILY if is_poisson else FAMILY).kind
        return self.replace(parameter=loss.dispersion, kind=kind, is_canonical=is_poisson)

    @property
    def argument(self) -> losses.NegativeBinomial:
        dispersion = None if self.needs_pilot else self.parameter
        return losses.NegativeBinomial(dispersion, stderr=self.stderr)

    @property
    def needs_pilot(self) -> bool:
        return math.isnan(self.parameter)

    def curvature(self, mean: float) -> float:
        return poisson.FAMILY.curvature(mean) / (1 + self.parameter * mean)

    def likelihood_constant(self, data: Data, counts_rows: bool, dispersion: float | None) -> float:
        return data.gather(partial(_saturated, self.parameter))


def _saturated(dispersion: float, data: Data) -> float:
    """The log likelihood where each mean is its count."""
    k = 1 / dispersion if dispersion else math.inf

    def log_probability(counts: Floats) -> Floats:
        y = np.where(counts > 0, counts, 1)
        spread = np.log(2 * math.pi * y) + np.log1p(dispersion * y)
        return (remainder(y + k) - remainder(k) - remainder(y) - spread / 2) * (counts > 0)

    if data.weight is None:
        return float(by_table(log_probability, data.y).sum())
    terms = by_table(log_probability, np.where(data.weight > 0, data.y, 0))
    return float(np.einsum("i,i", terms, data.weight)) * data.weight_unit


def dispersion_terms(dispersion: float, y: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """Two derivatives of each row's log likelihood in k = 1 / dispersion, times k and k^2.

    The log gamma functions enter by Stirling's remainder, so nothing cancels as k or y grows.
    """
    k = 1 / dispersion

    def of_counts(y: Floats) -> Floats:
        first, second = (
            k**order * (remainder(y + k, order) - remainder(k, order)) for order in (1, 2)
        )
        share = y / (y + k)
        return np.array([first + share / 2, second - share * (2 - share) / 2])

    first, second = by_table(of_counts, y)
    residual = y - mean
    log_ratio = np.copysign(np.log1p(np.abs(residual) / (np.minimum(y, mean) + k)), residual)
    excess = residual / (mean + k)
    return first + k * (log_ratio - excess), second + (k * excess) ** 2 / (y + k)


FAMILY = NegativeBinomial()
