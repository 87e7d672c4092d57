"""The links that several families share."""

import math

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.family import Family
from gdfast._types import Floats

LEAST_MEAN = 1e-12  # A fit to counts that are all zero starts here, near its infimum.
_SHRINKAGE = 0.1  # This share of the mean keeps the logarithm of a zero count in range.


class IdentityLink(Family):
    has_identity_link = True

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


class LogLinkWithZeros(LogLink):
    has_counts = True
    lower_limit, separable_outcomes = 0.0, "some zero counts"
    least_target, target_rule = 0.0, "y >= 0"

    def typical_offset(self, data: Data) -> float:
        """The logarithm of the mean exposure, with which a Poisson null model is exact."""
        return data.gather(_log_exposure, np.logaddexp)


def _log_exposure(part: Data) -> float:
    """The logarithm of this part's share of the mean of exp(offset)."""
    if part.offset is None:
        return math.log(part.share)
    offsets = part.with_targets(part.offset).summary()
    if not math.isfinite(offsets.mean):
        return offsets.mean
    exposure = np.exp(np.minimum(part.offset - offsets.high, 0))
    return offsets.high + math.log(part.with_targets(exposure).summary().mean * part.share or 1)
