"""The logistic loss, for two classes or proportions: log(1 + exp(z)) - y z, less y's entropy."""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.family import Family, NullModel
from gdfast._types import Floats

_LEAST_MARGIN = -709.0  # Its exponential is still finite, and its probability is 1e-308.
_LOWEST, _HIGHEST = 1e-300, 1 - 1e-16  # These probabilities still have finite log odds.


class Logistic(Family):
    name = "logistic"
    has_classes = has_proportions = has_ratios = True
    lower_limit, upper_limit, separable_outcomes = 0.0, 1.0, "the class of some or all rows"
    least_target = 0.0

    def for_targets(self, data: Data) -> Self:
        if not data.summary().fractional:  # Zeros and ones have no entropy.
            return self
        p = np.clip(data.y, _LOWEST, _HIGHEST)
        entropy = np.where((data.y > 0) & (data.y < 1), p * np.log(p) + (1 - p) * np.log1p(-p), 0)
        return self.replace(constant=data.with_targets(entropy).summary().mean)

    def mean(self, z: Floats) -> Floats:
        np.exp(np.negative(np.maximum(z, _LEAST_MARGIN, out=z), out=z), out=z)
        z += 1
        return np.reciprocal(z, out=z)

    def mean_of_one(self, z: float) -> float:
        return 1 / (1 + math.exp(-z))

    def link(self, mean: float) -> float:
        p = inside(mean)
        return math.log(p / (1 - p))

    def curvature(self, mean: float) -> float:
        p = inside(mean)
        return p * (1 - p)

    def mean_and_jacobian(self, z: Floats) -> tuple[Floats, Floats]:
        others = self.mean(-z)
        return (means := self.mean(z)), (means * others)[None]

    def quick_statistics(
        self, data: Data, null_model: Callable[[], NullModel]
    ) -> tuple[float | None, float | None]:
        summary = data.summary()
        p = inside(summary.mean)
        loss = max(self.constant - p * math.log(p) - (1 - p) * math.log1p(-p), 0)
        return None if data.has_offset else loss, None if summary.fractional else 0.0

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float:
        """A proportion's weight is its number of trials."""
        return data.gather(_log_binomials) + self.constant * data.total_weight * data.weight_unit


def _log_binomials(data: Data) -> float:
    from scipy.special import gammaln

    trials = 1.0 if data.weight is None else data.weight * data.weight_unit
    hits = trials * data.y.clip(0, 1)
    return float(np.sum(gammaln(trials + 1) - gammaln(hits + 1) - gammaln(trials - hits + 1)))


def inside(p: float) -> float:
    return _LOWEST if p < _LOWEST else _HIGHEST if p > _HIGHEST else p


FAMILY = LOGISTIC = Logistic()
