"""The gamma loss with the log link: y / mean - log(y / mean) - 1."""

import math
from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.links import LogLink


class Gamma(LogLink):
    name = "gamma"
    has_dispersion = has_unit_information = True
    is_canonical = False
    least_target, target_rule = math.ulp(0), "y > 0"

    def likelihood_constant(
        self, data: Data, counts_rows: bool, dispersion: float | None
    ) -> float | None:
        return data.gather(partial(_saturated, counts_rows, dispersion)) if dispersion else None

    def log_likelihood(self, deviance: float, n: float, dispersion: float | None) -> float:
        """At Pearson's estimate of the dispersion."""
        return -deviance / 2 / (dispersion or math.nan)


def _saturated(counts_rows: bool, dispersion: float, data: Data) -> float:
    """The log likelihood where each mean is its target. A precision multiplies a row's shape."""
    from scipy.special import gammaln

    used = slice(None) if data.weight is None else data.weight > 0
    weight = 1.0 if data.weight is None else data.weight[used] * data.weight_unit
    copies, shape = (weight, 1 / dispersion) if counts_rows else (1.0, weight / dispersion)
    densities = shape * (np.log(shape) - 1) - gammaln(shape) - np.log(data.y[used])
    return float(np.sum(copies * densities))


FAMILY = Gamma()
