"""The Poisson loss with the log link: mean - y + y log(y / mean)."""

import math
from collections.abc import Callable

import numpy as np

from gdfast._data.data import Data
from gdfast._data.target_sums import count_means
from gdfast._losses.family import NullModel
from gdfast._losses.links import LEAST_MEAN, LogLink


class Poisson(LogLink):
    name = "poisson"
    has_counts = True
    lower_limit, separable_outcomes = 0.0, "some zero counts"
    least_target, target_rule = 0.0, "y >= 0"

    def curvature(self, mean: float) -> float:
        return mean if mean > 0 else LEAST_MEAN

    def quick_statistics(
        self, data: Data, null_model: Callable[[], NullModel]
    ) -> tuple[float | None, float | None]:
        if not data.is_in_memory:
            return None, None
        entropy, density = count_means(data, False)
        # The null model's means add up to the counts, which leaves only this term of the loss.
        loss = max(entropy - data.summary().mean * float(null_model().intercepts), 0)
        return loss, None if math.isnan(density) else density * data.total_weight * data.weight_unit

    def likelihood_constant(self, data: Data, counts_rows: bool, dispersion: float | None) -> float:
        density = data.gather(lambda part: count_means(part, True)[1])
        return density * data.total_weight * data.weight_unit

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
