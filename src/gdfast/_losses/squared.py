"""Least squares: (y - z)^2 / 2."""

import math
from collections.abc import Callable

import numpy as np

from gdfast._data.data import Data
from gdfast._data.target_sums import spread_and_plainness
from gdfast._losses.family import NullModel
from gdfast._losses.links import IdentityLink


class Squared(IdentityLink):
    name = "squared"
    is_quadratic = is_residual = has_dispersion = has_unit_information = True

    def quick_statistics(
        self, data: Data, null_model: Callable[[], NullModel]
    ) -> tuple[float | None, float | None]:
        if not data.is_in_memory:
            return None, None
        variance, is_plain = spread_and_plainness(data)
        return variance / 2, 0.0 if is_plain else None

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float:
        return 0.0 if counts_rows else data.gather(_log_weights) / 2

    def log_likelihood(self, deviance: float, n: float) -> float:
        """At the variance that maximises it."""
        return -n / 2 * (math.log(2 * math.pi * deviance / n) + 1) if deviance else math.inf


def _log_weights(data: Data) -> float:
    if data.weight is None:
        return 0.0
    return float(np.log(data.weight[data.weight > 0] * data.weight_unit).sum())


FAMILY = SQUARED = Squared()
