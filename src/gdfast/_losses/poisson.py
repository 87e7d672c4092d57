"""The Poisson loss with the log link: mean - y + y log(y / mean)."""

import math

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.links import LEAST_MEAN, LogLink


class Poisson(LogLink):
    name = "poisson"
    has_counts = True
    lower_limit, separable_outcomes = 0.0, "some zero counts"
    least_target, target_rule = 0.0, "y >= 0"

    def curvature(self, mean: float) -> float:
        return mean if mean > 0 else LEAST_MEAN

    def typical_offset(self, data: Data) -> float:
        """The logarithm of the mean exposure, with which the null model is exact."""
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


FAMILY = Poisson()
