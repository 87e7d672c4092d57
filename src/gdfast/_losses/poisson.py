"""The Poisson loss with the log link: mean - y + y log(y / mean)."""

import math
from collections.abc import Callable

from gdfast._data.data import Data
from gdfast._data.target_sums import count_means
from gdfast._losses.family import NullModel
from gdfast._losses.links import LEAST_MEAN, LogLinkWithZeros


class Poisson(LogLinkWithZeros):
    name = "poisson"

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

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float:
        density = data.gather(lambda part: count_means(part, True)[1])
        return density * data.total_weight * data.weight_unit


FAMILY = Poisson()
