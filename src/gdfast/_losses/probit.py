"""The probit loss, for two classes or proportions: the probability is the normal one of z."""

import math
from statistics import NormalDist

import numpy as np

from gdfast._losses.logistic import Logistic, inside
from gdfast._types import Floats

_NORMAL = NormalDist()


class Probit(Logistic):
    name = "probit"
    has_ratios = is_canonical = False
    # At a margin of u, the logarithm of the curvature falls at the rate u. Rows beyond 4 have next
    # to none, and the tests of short moves leave room for every row that does not underflow.
    curvature_span = 0.25
    perfect_margin = 8.5

    def mean(self, z: Floats) -> Floats:
        from scipy.special import ndtr

        return ndtr(z, out=z)

    def mean_of_one(self, z: float) -> float:
        return math.erfc(-z / math.sqrt(2)) / 2

    def link(self, mean: float) -> float:
        return _NORMAL.inv_cdf(inside(mean))

    def curvature(self, mean: float) -> float:
        p, density = inside(mean), _NORMAL.pdf(self.link(mean))
        return density / p * density / (1 - p)

    def mean_and_jacobian(self, z: Floats) -> tuple[Floats, Floats]:
        densities = np.exp(-z * z / 2) / math.sqrt(2 * math.pi)
        return self.mean(z), densities[None]


FAMILY = Probit()
