"""The Tweedie loss with the log link, for a variance in proportion to a power of the mean."""

import math
from functools import partial
from typing import Self

import numpy as np

from gdfast import losses
from gdfast._data.data import Data
from gdfast._losses import gamma
from gdfast._losses.amounts import greatest_likelihood
from gdfast._losses.links import LEAST_MEAN, LogLinkWithZeros
from gdfast._losses.stirling import by_table, remainder
from gdfast._types import Floats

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

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float | None:
        """At a power of 1 only multiples of the dispersion have a probability, so there is none."""
        if (power := self.parameter) == 2:
            return gamma.FAMILY.likelihood_constant(data, counts_rows, deviance)
        if power == 1:
            return None
        return greatest_likelihood(data, counts_rows, deviance, power, partial(_log_density, power))

    def log_likelihood(self, deviance: float, n: float) -> float:
        return 0.0


def _log_density(power: float, size: Floats) -> Floats:
    """That of log(y), where y is the sum of j gamma claims for a Poisson count j.

    The terms of the sum over j form a bell around that count's rate (Dunn and Smyth, 2005).
    """
    shape, rate = (2 - power) / (power - 1), size / (2 - power)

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
