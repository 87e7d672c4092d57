"""The negative binomial loss with the log link, for a variance of mean + dispersion * mean^2."""

import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from gdfast import losses
from gdfast._data.data import Data
from gdfast._losses import poisson
from gdfast._losses.links import LogLinkWithZeros
from gdfast._losses.stirling import as_places, remainder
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

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float:
        return data.gather(partial(_saturated, self.parameter))


def _saturated(dispersion: float, data: Data) -> float:
    """The log likelihood where each mean is its count."""
    k = 1 / dispersion if dispersion else math.inf

    def log_probability(counts: Floats) -> Floats:
        y = np.where(counts > 0, counts, 1)
        spread = np.log(2 * math.pi * y) + np.log1p(dispersion * y)
        return (remainder(y + k) - remainder(k) - remainder(y) - spread / 2) * (counts > 0)

    return float(_sum_over_counts(log_probability, data)) * data.weight_unit


def _sum_over_counts(function: Callable[[Floats], Floats], data: Data) -> Floats:
    """Its weighted sum over the rows. Small whole counts are tallied first."""
    y, weight = data.y, data.weight
    if weight is not None:
        y = np.where(weight > 0, y, 0)
    if (places := as_places(y)) is not None:
        weight = np.bincount(places, weight).astype(np.float64)
        y = np.arange(len(weight), dtype=np.float64)
    return (function(y) if weight is None else function(y) * weight).sum(axis=-1)


# The next two add up to two derivatives of the log likelihood in k = 1 / dispersion, times k and
# k^2. The log gamma functions enter by Stirling's remainder, so nothing cancels as k or y grows.


def count_derivatives(dispersion: float, data: Data) -> Floats:
    """The part that does not depend on the means, as a weighted sum over the rows."""
    k = 1 / dispersion

    def terms(y: Floats) -> Floats:
        first, second = (
            k**order * (remainder(y + k, order) - remainder(k, order)) for order in (1, 2)
        )
        share = y / (y + k)
        return np.array([first + share / 2, second - share * (2 - share) / 2])

    return _sum_over_counts(terms, data)


def mean_derivatives(dispersion: float, y: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """The rest, for each row."""
    k, residual = 1 / dispersion, y - mean
    log_ratio = np.copysign(np.log1p(np.abs(residual) / (np.minimum(y, mean) + k)), residual)
    excess = residual / (mean + k)
    return k * (log_ratio - excess), (k * excess) ** 2 / (y + k)


FAMILY = NegativeBinomial()
