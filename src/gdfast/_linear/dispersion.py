"""The dispersion of a negative binomial loss, by maximum likelihood.

For each dispersion the coefficients are fitted, which leaves a profile likelihood of one variable.
Its derivative is that at fixed means, since the coefficients are at their optimum.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._linear.problem import Problem
from gdfast._linear.solve import solve
from gdfast._losses import negative_binomial
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._runtime.pool import each
from gdfast._solvers.control import QUIET
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Floats
from gdfast.losses import NegativeBinomial

_CONTROL = QUIET._replace(start_is_a_hint=True)
_BLOCK_ROWS = 1 << 14  # The vectors of a block stay in the cache.
_SETTLED = 3e-7  # After a step of this share of the dispersion or its error, far less is left.
_LONGEST_STEP = 2.0  # in the logarithm of the dispersion
_MOST_STEPS = 500  # They cross the range of float64, and then halve a bracket down to rounding.
_NEGLIGIBLE = 1e-9  # A dispersion that adds this share to the largest count's variance is zero.
# The profile can have several peaks, as when one huge count is fitted exactly. Unless the first
# one is sharp, a grid of dispersions is tried until the likelihood is hopelessly far below it.
_SHARP = 1000  # The information on the dispersion's logarithm, which gives an error of 3%.
_GRID_STEP, _LEAST_EFFECT, _LARGEST_TRIED = 3.0, 0.1, 1e3
_HOPELESS = 5  # So much log likelihood is lost, beyond what exactly fitted rows can explain.
_POISSON = (
    "The counts vary no more than Poisson's, so the dispersion is 0 and this is the Poisson fit."
)

Terms = Callable[[Floats, Floats], tuple[Floats, Floats]]


def with_dispersion(problem: Problem, penalty: Penalty) -> Family:
    """Its error takes the means as known, as their estimates are independent of it in the limit."""
    data, (found, information) = problem.data, _estimate(problem, penalty)
    family = problem.family.with_settings(NegativeBinomial(found))
    if not found:
        return family.replace(stderr=math.nan, remark=_POISSON)
    total = information * data.total_weight * data.weight_unit
    stderr = found / math.sqrt(total) if total > 0 else math.nan
    remark = f"The dispersion is estimated as {found:.6g}, with a standard error of {stderr:.3g}."
    return family.replace(stderr=stderr, remark=remark)


def _estimate(problem: Problem, penalty: Penalty) -> tuple[float, float]:
    """As `_Profile.climb`. It starts from a sample's estimate, or else from the Poisson fit."""
    profile, start = _Profile(problem, penalty), 0.0
    if sample := problem.design.sample():
        start, _ = _estimate(Problem(sample, problem.family), penalty)
    if not start:
        profile.fit(0.0)
        excess, squares = profile.gather(partial(_weighted_means, _excess_variance))
        start = excess / squares if excess > 0 else 0.0
    found, information = profile.climb(start)
    if information * problem.data.n_weighted >= _SHARP:
        return found, information
    rival = profile.best_beside(found)
    return (found, information) if rival == found else profile.climb(rival)


class _Profile:
    """`x` has the user's parameters of the last fit, from which the next one starts."""

    def __init__(self, problem: Problem, penalty: Penalty) -> None:
        self.problem, self.penalty, self.data = problem, penalty, problem.data
        self.x: Floats | None = None
        self.largest_count = self.data.summary().high

    def family(self, dispersion: float) -> Family:
        return self.problem.family.with_settings(NegativeBinomial(dispersion))

    def fit(self, dispersion: float) -> float:
        problem = Problem(self.problem.design, self.family(dispersion))
        run = solve(problem, self.penalty, None, _CONTROL, self.x).run
        self.x = run.x
        return run.value

    def gather(self, work: Callable[[Floats, Data], Floats]) -> list[float]:
        """The totals of `work(x, rows)`."""
        assert self.x is not None
        return self.data.gather(partial(work, self.x)).tolist()

    def climb(self, start: float) -> tuple[float, float]:
        """The nearest peak, and the information of an average row on its logarithm.

        It takes Newton's steps within a bracket. The profile is flatter than the likelihood at
        fixed means, by a share that the last two scores show.
        """
        if not start:
            return 0.0, 0.0
        low, high, at = -math.inf, math.inf, math.log(min(start, _LARGEST_TRIED))
        last: tuple[float, float, float] | None = None
        for _ in range(_MOST_STEPS):
            if math.exp(at) * self.largest_count < _NEGLIGIBLE:
                return 0.0, 0.0
            self.fit(math.exp(at))
            first, second = self.gather(partial(_derivatives, math.exp(at)))
            score, bend, share = -first, -first - second, 1.0
            if last and bend > 0 and last[2] > 0:
                secant = (last[1] - score) / (at - last[0])
                share = min(max(secant / ((bend + last[2]) / 2), 0.01), 1)
            low, high = (at, high) if score > 0 else (low, at)
            step = score / (bend * share) if bend > 0 else math.copysign(math.inf, score)
            step = min(max(step, -_LONGEST_STEP), _LONGEST_STEP)
            if not low <= at + step <= high:
                step = (low + high) / 2 - at
            error = (-second * self.data.n_weighted) ** -0.5 if second < 0 else 1
            if abs(step) <= _SETTLED * min(max(error, 1), 1 / _SETTLED**0.5):
                return math.exp(at + step), -second
            last, at = (at, score, bend), at + step
        raise NonFiniteStart

    def cost(self, dispersion: float) -> float:
        """Minus the log likelihood plus the penalty, for weights with a mean of 1."""
        data = self.data
        constant = self.family(dispersion).likelihood_constant(data, True, 0.0) or 0.0
        mean = self.fit(dispersion) - constant / (data.total_weight * data.weight_unit)
        return mean * data.n_weighted

    def best_beside(self, peak: float) -> float:
        """The likeliest of this dispersion and a grid on either side of it."""
        if not self.largest_count:
            return peak
        least, costs = _LEAST_EFFECT / self.largest_count, {peak: self.cost(peak)}
        n_exact = min(self.problem.size, self.data.n_weighted)
        for factor in (_GRID_STEP, 1 / _GRID_STEP):
            at = max(peak * factor, least) if factor > 1 else peak * factor
            while least <= at <= _LARGEST_TRIED:
                costs[at] = self.cost(at)
                # An exactly fitted count loses this much, while the others may still have to gain.
                loss = abs(
                    math.log((1 + at * self.largest_count) / (1 + peak * self.largest_count))
                )
                if costs[at] > min(costs.values()) + _HOPELESS + n_exact * loss / 2:
                    break
                at *= factor
        if peak:
            costs[0.0] = self.cost(0.0)
        return min(costs, key=costs.__getitem__)


def _excess_variance(y: Floats, mean: Floats) -> tuple[Floats, Floats]:
    """The first is twice the score at a dispersion of 0. Their ratio is the moment estimate."""
    return (y - mean) ** 2 - y, mean * mean


def _derivatives(dispersion: float, x: Floats, data: Data) -> Floats:
    of_means = _weighted_means(partial(negative_binomial.mean_derivatives, dispersion), x, data)
    of_counts = negative_binomial.count_derivatives(dispersion, data)
    return of_means + of_counts * (data.share / data.total_weight)


def _weighted_means(terms: Terms, x: Floats, data: Data) -> Floats:
    """Of two functions of each row's count and its fitted mean."""
    (z,), _ = data.predict(x, 1)

    @np.errstate(all="ignore")
    def sums(start: int) -> list[float]:
        rows: slice | Array = slice(start, start + _BLOCK_ROWS)
        if data.weight is not None:
            rows = start + np.flatnonzero(data.weight[rows])
        means = np.exp(z[rows] if data.offset is None else z[rows] + data.offset[rows])
        found = terms(data.y[rows], means)
        return [(t if data.weight is None else t * data.weight[rows]).sum() for t in found]

    blocks = each(sums, range(0, data.n_rows, _BLOCK_ROWS), data.n_threads)
    return np.sum(blocks, axis=0) * (data.share / data.total_weight)
