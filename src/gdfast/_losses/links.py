"""The links that several families share."""

import math

import numpy as np

from gdfast._losses.family import Family
from gdfast._types import Floats

LEAST_MEAN = 1e-12  # A fit to counts that are all zero starts here, near its infimum.
_SHRINKAGE = 0.1  # This share of the mean keeps the logarithm of a zero count in range.


class IdentityLink(Family):
    def mean(self, z: Floats) -> Floats:
        return z

    def link(self, mean: float) -> float:
        return mean


class LogLink(Family):
    has_ratios = True

    def mean(self, z: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return np.exp(z, out=z)

    def mean_of_one(self, z: float) -> float:
        return math.exp(z)

    def link(self, mean: float) -> float:
        return math.log(mean if mean > 0 else LEAST_MEAN)

    def mean_and_jacobian(self, z: Floats) -> tuple[Floats, Floats]:
        return (means := self.mean(z)), means[None]

    def near_targets(self, y: Floats, mean: float) -> Floats:
        return np.log(y + max(_SHRINKAGE * mean, LEAST_MEAN))
