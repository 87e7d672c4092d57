"""The parameter that a loss leaves open, and chiefly Huber's threshold, from a pilot fit."""

import math
from functools import partial
from typing import cast

import numpy as np

from gdfast._data.data import Data
from gdfast._data.medians import median
from gdfast._linear.clipping import (
    Bulk,
    predictions,
    residual_sizes,
    share_below,
    target_range,
    weighted_rows,
)
from gdfast._linear.problem import Problem, with_offset_in_targets
from gdfast._linear.solve import solve
from gdfast._losses.family import Family
from gdfast._losses.huber import FAMILY as HUBER
from gdfast._losses.penalty import Penalty
from gdfast._losses.squared import SQUARED
from gdfast._solvers.control import QUIET
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._types import Array, Floats

# With normal errors, a threshold of 1.345 standard deviations keeps 95% efficiency (Huber, 1981).
# Their median size is 0.6745 standard deviations, so this is the threshold in median residuals.
_EFFICIENT = 1.345 / 0.6744897501960817
# Outliers have inflated the median residual of least squares if it exceeds so many spreads of y, or
# if Huber's loss cuts it below this share.
_INFLATED, _UNINFLATED = 1.5, 0.9
_NEARLY_ABSOLUTE = 0.15  # A threshold of so many median residuals gives nearly the median's fit.
_SETTLED = 0.5  # While that threshold is above the noise, each round shrinks the residuals by more.
_ROUNDING = 1e-14  # A residual below this share of a prediction's terms is zero.
_COLLAPSED = 1e-12  # The pilot fits resolve no residual below this share of the spread of y.
_UNRESOLVED = 1e-7  # A pilot fit that stalls below this share has met rounding, and not noise.
_MOST_ROWS_EACH = 10_000  # With more for each parameter, the rows need not be counted.
_SCRAMBLE = 0x2545F4914F6CDD1D  # An odd factor, which keeps different numbers different.
_CONTROL = QUIET._replace(tol=1e-6)


class CollapsedScale(ValueError):
    """Most residuals are zero. With the tiny threshold `delta`, a fit passes through those rows."""

    def __init__(self, delta: float) -> None:
        super().__init__(
            "loss='huber' takes its threshold from the median residual, but more than half of the "
            "rows can be fitted exactly, as when most of y has one value, so that median is zero. "
            "Pass loss=gdfast.Huber(delta), where delta is the largest residual, in the units of "
            "y, that should still count in full."
        )
        self.delta = delta


def with_parameter(problem: Problem, penalty: Penalty, allows_few: bool = False) -> Family:
    """The problem's family, with any open parameter from a pilot fit."""
    if not problem.family.needs_pilot:
        return problem.family
    if not problem.family.is_robust:
        from gdfast._linear.dispersion import with_dispersion

        return with_dispersion(problem, penalty)
    return problem.family.replace(delta=_find_threshold(problem, penalty, allows_few))


def robust_parameters(problem: Problem, penalty: Penalty) -> Floats:
    """Those of a rough Huber fit of y less any offset, whatever the problem's own loss."""
    pilot = Problem(problem.design, HUBER)
    if problem.data.has_offset:
        pilot = pilot.with_data(cast("Data", problem.data.derive(with_offset_in_targets)))
    try:
        delta = _find_threshold(pilot, penalty, True)
    except CollapsedScale as collapse:
        delta = collapse.delta
    return _fit(pilot, penalty, delta, None).x


def _find_threshold(problem: Problem, penalty: Penalty, allows_few: bool) -> float:
    """1.345 times the median absolute residual of a pilot fit, on the scale of a normal error.

    The pilot is least squares, unless outliers have distorted that. Then it is a fit of nearly
    least absolute errors, on which their size has no effect. Any threshold serves an exact fit.
    """
    data, n_parameters = problem.data, problem.data.n_cols + problem.fit_intercept
    if data.n_weighted <= n_parameters and penalty.is_zero and not allows_few:
        raise ValueError(
            "With no more rows than parameters, a pilot fit leaves no residuals to take a scale "
            "from. Pass loss=gdfast.Huber(delta)."
        )
    squares = solve(Problem(problem.design, SQUARED), penalty, control=_CONTROL)
    x, geometry = squares.run.x, squares.geometry
    rank = problem.fit_intercept + (geometry.rank if geometry else problem.design.greatest_rank)
    size, largest = _median_residual(data, x), max(map(abs, target_range(data)))
    rounding = _ROUNDING * (largest + abs(x[0]))
    bulk = Bulk.of(data)
    # The rounding of one outlier can exceed the noise of all the others.
    is_small = size <= min(rounding, _UNRESOLVED * bulk.spread or np.inf)
    if is_small and data.gather(partial(_largest_residual, x), max) <= 10 * rounding:
        return largest or 1.0
    # With few rows for each parameter, the residuals are much smaller than the errors.
    are_few = data.n_weighted <= 2 * rank
    shrinkage = 1.0
    if are_few and penalty.is_zero and data.n_weighted > rank:
        shrinkage = math.sqrt(1 - rank / data.n_weighted)
    if rounding < size <= _INFLATED * bulk.spread and (
        _median_residual(data, _fit(problem, penalty, _EFFICIENT * size, x).x) >= _UNINFLATED * size
    ):
        return _EFFICIENT * size / shrinkage
    spread = bulk.spread or data.gather(partial(_least_distance, bulk.centre), min)
    spread = spread if spread < np.inf else size  # y is constant, and there is no intercept
    if are_few and size > rounding:
        # Least absolute errors would pass through half of these few rows, whatever their noise.
        return _EFFICIENT * min(size / shrinkage, spread)
    n_distinct = _count_distinct_rows(data, x, _MOST_ROWS_EACH * rank)
    exact_share = min(rank, n_distinct - 1) / n_distinct
    return _EFFICIENT * _robust_residual(problem, penalty, Bulk(bulk.centre, spread), exact_share)


def _robust_residual(problem: Problem, penalty: Penalty, bulk: Bulk, exact_share: float) -> float:
    """The median residual of a Huber fit whose threshold is a small share of that residual.

    Such a fit passes through one row for each parameter, whatever the noise. Those rows, which are
    the `exact_share` of all, are left out of the median. A penalty may
    leave fewer within the threshold.
    """
    (centre, spread), data = bulk, problem.data
    size, x = spread, None
    while True:
        delta = _NEARLY_ABSOLUTE * size
        run = _fit(problem, penalty, delta, x)
        x, before = run.x, size
        left_out = min(exact_share, data.gather(partial(share_below, x, delta)))
        size = median(data, partial(residual_sizes, x), left_out)
        share = _UNRESOLVED if run.outcome == Outcome.STALLED else _COLLAPSED
        if size <= share * spread + _ROUNDING * (abs(centre) + abs(x[0])):
            raise CollapsedScale(delta)
        if not size < _SETTLED * before:
            return size


def _count_distinct_rows(data: Data, x: Floats, most: int) -> int:
    """A fit that passes through a row also passes through its copies, so they count as one."""
    mix = np.r_[0, x[1:] * np.random.default_rng(0).uniform(1, 2, len(x) - 1)]
    return len(data.gather(partial(_row_keys, mix, most + 1), partial(_merge_keys, most + 1)))


def _merge_keys(keep: int, first: Array, second: Array) -> Array:
    return np.union1d(first, second)[:keep]


def _row_keys(mix: Floats, keep: int, data: Data) -> Array:
    """Numbers that tell the rows apart. A prediction's last bits may depend on the row's place."""
    leading_bits = predictions(mix, data).view(np.int64) >> 20
    keys = np.sort(weighted_rows(data, leading_bits + (data.y + 0.0).view(np.int64) * _SCRAMBLE))
    return keys[np.diff(keys, prepend=~keys[:1]) != 0][:keep]


def _fit(problem: Problem, penalty: Penalty, delta: float, start: "Floats | None") -> Monitor:
    pilot = Problem(problem.design, problem.family.replace(delta=delta))
    return solve(pilot, penalty, control=_CONTROL, start=start).run


def _median_residual(data: Data, x: Floats) -> float:
    return median(data, partial(residual_sizes, x))


def _largest_residual(x: Floats, data: Data) -> float:
    return float(weighted_rows(data, residual_sizes(x, data)).max())


def _least_distance(centre: float, data: Data) -> float:
    """The distance of the nearest target that differs from the centre."""
    distances = np.abs(weighted_rows(data, data.y) - centre)
    return float(distances.min(initial=np.inf, where=distances > 0))
