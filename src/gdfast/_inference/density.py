"""The pinball loss has no curvature, so its sandwich takes the density of y at the fit instead.

That is Powell's kernel estimate, with the normal kernel and the bandwidth of Hall and Sheather, as
in `summary.rq(se = "ker")` of R's quantreg.

In a tail, the density rises steeply towards the bulk of the rows, and those that the fit passes
through are a large part of the rows near it. Both would make the errors far too small. So outside
the levels 0.1 to 0.9, `quantile_terms` counts each row beyond the fit twice, each on it half, and
no others. That errs towards large errors.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.medians import median, row_shares
from gdfast._design.design import Design
from gdfast._inference.estimate import NoErrors
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._losses.squared import SQUARED
from gdfast._quantiles.exact import residuals_at, rounding_at
from gdfast._quantiles.outline import Outline
from gdfast._types import Floats

_NORMAL_RANGE = 1.34  # The quartiles of a normal variable are so many deviations apart.
_TIED = 100  # Residuals that are only so many roundings apart are equal.
_BELOW = 1e-10  # A residual within this share of the bandwidth counts as below the fit.


class Smoothed(NamedTuple):
    """A problem whose rows have that curvature. Its objective is `bandwidth` times the fit's."""

    problem: Problem
    penalty: Penalty
    parameters: Floats
    bandwidth: float


def with_density(
    problem: Problem, penalty: Penalty, x: Floats, counts_rows: bool, needs_sides: bool
) -> Smoothed:
    """If it `needs_sides`, the rows that the fit passes through get the slope of those below it."""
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
    family = problem.family.replace(delta=bandwidth, is_robust=True)
    raised = x.copy()  # Rounding must not choose the side of the rows that the fit passes through.
    raised[0] += needs_sides * max(_BELOW * bandwidth, 4 * rounding)
    smooth = Problem(problem.design, family)
    return Smoothed(smooth, penalty.times(bandwidth), raised, bandwidth)


def marking_rows_on_fit(problem: Problem, x: Floats) -> Problem:
    """Least squares of a target that is 1 where the fit x passes through a row, and else 0."""
    spread = Outline.of(problem.data, problem.family.parameter, problem.fit_intercept).spread
    marked = problem.data.derive(partial(_mark, x, spread))
    assert marked is not None
    return Problem(Design(marked, problem.fit_intercept), SQUARED)


def _mark(x: Floats, spread: float, data: Data) -> Data:
    is_on_fit = np.abs(residuals_at(x, data)) <= _TIED * rounding_at(x, spread, data.X, data.y)
    marked = Data(data.X, is_on_fit.astype(float), data.weight, data.n_threads)
    marked.weight_unit = data.weight_unit
    return marked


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
