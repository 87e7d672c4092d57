"""Losses as users would write them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

import gdfast


@dataclass(frozen=True)
class Logistic(gdfast.Loss):
    def value(self, y, z):
        return np.logaddexp(0, z) - y * z

    def slope(self, y, z):
        return expit(z) - y

    def curvature(self, y, z):
        p = expit(z)
        return p * (1 - p)

    def mean(self, z):
        return expit(z)


@dataclass(frozen=True)
class Poisson(gdfast.Loss):
    """Without its constant, so it is often negative."""

    def value(self, y, z):
        return np.exp(z) - y * z

    def slope(self, y, z):
        return np.exp(z) - y

    def curvature(self, y, z):
        return np.exp(z)

    def mean(self, z):
        return np.exp(z)


@dataclass(frozen=True)
class PseudoHuber(gdfast.Loss):
    delta: float = 1.0

    def value(self, y, z):
        return (z - y) ** 2 / (1 + np.hypot(1, (z - y) / self.delta))

    def slope(self, y, z):
        return (z - y) / np.hypot(1, (z - y) / self.delta)

    def curvature(self, y, z):
        return np.hypot(1, (z - y) / self.delta) ** -3


@dataclass(frozen=True)
class Cauchy(gdfast.Loss):
    """It is concave beyond a residual of 1."""

    def value(self, y, z):
        return np.log1p((z - y) ** 2) / 2

    def slope(self, y, z):
        return (z - y) / (1 + (z - y) ** 2)

    def curvature(self, y, z):
        return (1 - (z - y) ** 2) / (1 + (z - y) ** 2) ** 2


@dataclass
class Tukey(gdfast.Loss):
    """It is flat beyond a residual of `cutoff`."""

    cutoff: float = 4.685

    def share(self, y, z):
        return np.minimum(((z - y) / self.cutoff) ** 2, 1)

    def value(self, y, z):
        return self.cutoff**2 / 6 * (1 - (1 - self.share(y, z)) ** 3)

    def slope(self, y, z):
        return (z - y) * (1 - self.share(y, z)) ** 2

    def curvature(self, y, z):
        return (1 - self.share(y, z)) * (1 - 5 * self.share(y, z))
