"""The pinball loss has no curvature, so its sandwich takes the density of y at the fit instead.

That is Powell's kernel estimate, with the normal kernel and the bandwidth of Hall and Sheather, as
in `summary.rq(se = "ker")` of R's quantreg.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.medians import median, row_shares
from gdfast._inference.estimate import NoErrors
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._quantiles.exact import residuals_at, rounding_at
from gdfast._quantiles.outline import Outline
from gdfast._types import Floats

_NORMAL_RANGE = 1.34  # The quartiles of a normal variable are so many deviations apart.
_TIED = 100  # Quartiles that are only so many roundings apart are equal.
_BELOW = 1e-10  # A residual within this share of the bandwidth counts as below the fit.


class Smoothed(NamedTuple):
    """A problem whose rows have that curvature. Its objective is `bandwidth` times the fit's.

    Its sandwich at the `parameters` must still be multiplied by the `factor`.
    """

    problem: Problem
    penalty: Penalty
    parameters: Floats
    bandwidth: float
    factor: float


def with_density(
    problem: Problem, penalty: Penalty, x: Floats, counts_rows: bool, keeps_slopes: bool
) -> Smoothed:
    """Unless it `keeps_slopes`, each row's squared slope is its expectation, level * (1 - level).

    The slopes at a level of 1/2 all have one size, so those serve for that.
    """
    data, level = problem.data, problem.family.parameter
    n = data.total_weight * data.weight_unit if counts_rows else data.n_weighted
    if n <= 1:
        raise NoErrors("no rows are left over to estimate the noise from")
    low, high = (_quantile(data, x, n, share) for share in (0.25, 0.75))
    spread = Outline.of(data, level, problem.fit_intercept).spread
    mean, square, rounding = data.gather(partial(_means, x, low, spread))
    if high - low <= _TIED * rounding:
        raise NoErrors("half of the residuals or more are equal, so y has no density to estimate")
    deviation = math.sqrt(max(square - mean * mean, 0) * n / (n - 1))
    bandwidth = _normal_bandwidth(level, n) * min((high - low) / _NORMAL_RANGE, deviation)
    family = problem.family.replace(
        delta=bandwidth, parameter=level if keeps_slopes else 0.5, is_robust=True
    )
    raised = x.copy()  # Rounding must not choose the side of the rows that the fit passes through.
    raised[0] += keeps_slopes * max(_BELOW * bandwidth, 4 * rounding)
    factor = 1 if keeps_slopes else 4 * level * (1 - level)
    smooth = Problem(problem.design, family)
    return Smoothed(smooth, penalty.times(bandwidth), raised, bandwidth, factor)


def _normal_bandwidth(level: float, n: float) -> float:
    """For residuals with a deviation of 1, and intervals of 95%."""
    from statistics import NormalDist

    normal = NormalDist()
    z, level = normal.inv_cdf(level), min(level, 1 - level)
    shape = 1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1)
    half = (normal.inv_cdf(0.975) ** 2 * shape / n) ** (1 / 3) or level
    while half >= level:
        half /= 2
    return normal.inv_cdf(level + half) - normal.inv_cdf(level - half)


def _quantile(data: Data, x: Floats, n: float, share: float) -> float:
    """Of the residuals, interpolated between two of n equal shares of the weight as NumPy does."""
    place, rest = divmod((n - 1) * share, 1)
    below, above = (
        median(data, partial(residuals_at, x), 2 * min(k + 0.5, n - 0.5) / n - 1)
        for k in (place, place + 1)
    )
    return below + rest * (above - below)


def _means(x: Floats, origin: float, spread: float, data: Data) -> Floats:
    """These rows' parts in the means of the residuals, of their squares and of their rounding."""
    shares, residuals = row_shares(data), residuals_at(x, data) - origin
    table = np.array([residuals, residuals * residuals, rounding_at(x, spread, data.X, data.y)])
    return np.sum(table * shares, axis=1, where=shares > 0)
