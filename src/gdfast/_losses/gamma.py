"""The gamma loss with the log link: y / mean - log(y / mean) - 1."""

import math

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.amounts import greatest_likelihood
from gdfast._losses.links import LogLink
from gdfast._losses.stirling import remainder
from gdfast._types import Floats


class Gamma(LogLink):
    name = "gamma"
    has_dispersion = has_unit_information = True
    is_canonical = False
    least_target, target_rule = math.ulp(0), "y > 0"

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float | None:
        return greatest_likelihood(data, counts_rows, deviance, 2.0, _log_density)

    def log_likelihood(self, deviance: float, n: float) -> float:
        return 0.0


def _log_density(shape: Floats) -> Floats:
    """That of log(y), where the mean is y."""
    return np.log(shape / (2 * math.pi)) / 2 - remainder(shape)


FAMILY = Gamma()
