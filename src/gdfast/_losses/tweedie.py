"""The Tweedie loss with the log link, for a variance in proportion to a power of the mean."""

import math
from functools import partial
from typing import Self

import numpy as np

from gdfast import losses
from gdfast._data.data import Data
from gdfast._losses import gamma
from gdfast._losses.links import LEAST_MEAN, LogLinkWithZeros
from gdfast._losses.stirling import by_table, remainder
from gdfast._types import Floats

_BLOCK_ROWS = 1 << 14
_NEGLIGIBLE = math.log(1e-13)  # Terms of the density below this share of its sum are left out.
_STRIDES = 1.5  # With so many terms in a standard deviation, a bell's sum is exact to 1e-19.


class Tweedie(LogLinkWithZeros):
    """Its `parameter` is the power."""

    name = "tweedie"
    has_dispersion = True
    is_canonical = False
    separable_outcomes = "some zero amounts"

    def with_settings(self, loss: losses.Tweedie) -> Self:
        if not (a := 2 - loss.power):
            domain = {"least_target": math.ulp(0), "target_rule": "y > 0 at a power of 2"}
            return self.replace(
                parameter=2.0, lower_limit=math.nan, separable_outcomes="", **domain
            )
        # The loss of a zero is mean^a / a, where Pearson's statistic has only mean^a.
        margin = (LogLinkWithZeros.perfect_margin - math.log(a)) / a
        return self.replace(parameter=loss.power, variance_share=a, perfect_margin=margin)

    @property
    def argument(self) -> losses.Tweedie:
        return losses.Tweedie(self.parameter)

    def curvature(self, mean: float) -> float:
        return math.pow(mean if mean > 0 else LEAST_MEAN, 2 - self.parameter)

    def likelihood_constant(
        self, data: Data, counts_rows: bool, dispersion: float | None
    ) -> float | None:
        """At a power of 1 only multiples of the dispersion have a probability, so there is none."""
        if self.parameter == 2:
            return gamma.FAMILY.likelihood_constant(data, counts_rows, dispersion)
        if self.parameter == 1 or not dispersion:
            return None
        return data.gather(partial(_saturated, self.parameter, counts_rows, dispersion))

    def log_likelihood(self, deviance: float, n: float, dispersion: float | None) -> float:
        return gamma.FAMILY.log_likelihood(deviance, n, dispersion)


def _saturated(power: float, counts_rows: bool, dispersion: float, data: Data) -> float:
    """The log likelihood where each mean is its target. A zero then has a probability of 1."""
    weight = np.ones(data.n_rows) if data.weight is None else data.weight * data.weight_unit
    used, total = np.flatnonzero((weight > 0) & (data.y > 0)), 0.0
    for start in range(0, len(used), _BLOCK_ROWS):
        rows = used[start : start + _BLOCK_ROWS]
        y, (copies, precision) = (
            data.y[rows],
            (weight[rows], 1) if counts_rows else (1, weight[rows]),
        )
        rate = y ** (2 - power) / (2 - power) * precision / dispersion
        total += float(np.sum(copies * (_log_density(power, rate) - np.log(y))))
    return total


def _log_density(power: float, rate: Floats) -> Floats:
    """That of log(y), where y is the sum of j gamma claims for a Poisson count j with this rate.

    The terms of the sum over j form a bell around the rate (Dunn and Smyth, 2005).
    """
    shape = (2 - power) / (power - 1)

    def log_factor(j: Floats) -> Floats:
        j = np.maximum(j, 1)
        return math.log(math.sqrt(shape) / (2 * math.pi)) - remainder(j) - remainder(j * shape)

    stride = np.maximum(np.floor(np.sqrt(rate * (power - 1)) / _STRIDES), 1)
    # Beyond 1e24 the bell is normal to rounding, and its terms could not be told apart.
    is_normal = rate * (power - 1) > 1e24
    total = np.where(is_normal, np.log(rate * (2 - power) / (2 * math.pi) / stride**2) / 2, -np.inf)
    for first, direction in ((np.floor(rate) + 1, 1), (np.floor(rate) + 1 - stride, -1)):
        rows = np.flatnonzero((first >= 1) & ~is_normal)
        j = first[rows]
        while len(rows):
            own = rate[rows]
            deviance = j * np.log1p((j - own) / own) - (j - own)
            terms = by_table(log_factor, j) - deviance / (power - 1)
            total[rows] = sums = np.logaddexp(total[rows], terms)
            j = j + direction * stride[rows]
            is_kept = (terms - sums > _NEGLIGIBLE) & (j >= 1)
            rows, j = rows[is_kept], j[is_kept]
    return total + np.log(stride)


FAMILY = Tweedie()
