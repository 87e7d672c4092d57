"""The log likelihood of gamma and Tweedie amounts, at the dispersion that maximises it.

It is that of means equal to the targets, less `deviance / (2 * dispersion)`. In the first part a
zero has a probability of 1, and the density of any other log(y) depends only on the row's size,
`precision * y ** (2 - power) / dispersion`. So one pass tallies the sizes for every dispersion.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._types import Floats

# The density bends over about `power - 1` in the logarithm of the size. With so many nodes in that
# length, cubic interpolation is good to about 1e-10.
_NODES = 64


class _Tally(NamedTuple):
    """The logarithms of sizes at a dispersion of 1, their weights, and the total of log(y)."""

    log_sizes: Floats
    weights: Floats
    log_targets: float

    def merge(self, other: "_Tally") -> "_Tally":
        log_sizes, places = np.unique(np.r_[self.log_sizes, other.log_sizes], return_inverse=True)
        weights = np.bincount(places, np.r_[self.weights, other.weights]).astype(float)
        return _Tally(log_sizes, weights, self.log_targets + other.log_targets)


def greatest_likelihood(
    data: Data,
    counts_rows: bool,
    deviance: float,
    power: float,
    log_density: Callable[[Floats], Floats],
) -> float | None:
    """`log_density` takes the sizes. An exact fit has no maximum, and gives None."""
    from scipy.optimize import minimize_scalar

    tally = data.gather(partial(_tally, power, counts_rows), _Tally.merge)
    if not (0 < deviance < math.inf and len(tally.weights)):
        return None
    n = float(tally.weights.sum())
    log_sizes = tally.log_sizes - math.log(deviance / n)

    def cost(t: float) -> float:
        """At the dispersion `exp(t) * deviance / n`."""
        return n / 2 * math.exp(-t) - float(tally.weights @ log_density(np.exp(log_sizes - t)))

    # The log density rises with the log size at a rate from about 1 / 2 to 1 / (power - 1).
    bounds = math.log((power - 1) / 2) - 1, 1
    found = minimize_scalar(cost, bounds=bounds, method="bounded", options={"xatol": 1e-6})
    return -float(found.fun) - tally.log_targets


def _tally(power: float, counts_rows: bool, data: Data) -> _Tally:
    """Each row shares its weight among four nodes of a grid, unless the rows are fewer."""
    weights = np.ones(data.n_rows) if data.weight is None else data.weight * data.weight_unit
    used = np.flatnonzero((weights > 0) & (data.y > 0))
    log_y, weights = np.log(data.y[used]), weights[used]
    log_sizes, step = (2 - power) * log_y, (power - 1) / _NODES
    if not counts_rows:
        log_sizes, weights = log_sizes + np.log(weights), np.ones(len(used))
    total = float(np.sum(weights * log_y))
    if not len(used) or np.ptp(log_sizes) / step + 4 > len(used):
        return _Tally(log_sizes, weights, total)
    cells = np.floor(log_sizes / step)
    u, first = log_sizes / step - cells, cells.min()
    places = (cells - first).astype(np.intp)
    moments = np.array([np.bincount(places, weights * part) for part in (1, u, u * u, u * u * u)])
    # These are Lagrange's polynomials for the nodes -1, 0, 1 and 2, by rising powers of u.
    shares = np.array([[0, -2, 3, -1], [6, -3, -6, 3], [0, 6, 3, -3], [0, -1, 0, 1]]) @ moments / 6
    sums = np.sum([np.pad(share, (k, 3 - k)) for k, share in enumerate(shares)], axis=0)
    return _Tally((first - 1 + np.arange(len(sums))) * step, sums, total)
