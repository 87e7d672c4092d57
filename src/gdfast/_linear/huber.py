"""Huber fits whose accuracy does not depend on the size of the outliers.

A huge outlier would set the solver's units and its start, and would make up nearly all of the
objective, by which the gap to the optimum is judged. So such a fit takes three steps:

1. Newton fits that the user does not see find an interval that holds all the predictions.
2. The user's method runs on the targets clipped to that interval, which has the same optimum (see
   `clipping.py`). `tol` is scaled by the share of the objective that outliers do not cause.
3. The constant that clipping took away is added to every value that is reported.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.medians import median, row_shares
from gdfast._linear import likelihood
from gdfast._linear.clipping import (
    Bulk,
    Interval,
    clip_targets,
    clipped_distance,
    predictions,
    residual_sizes,
    share_below,
    target_range,
    weighted_rows,
)
from gdfast._linear.problem import Problem
from gdfast._linear.solution import NEWTON, Solution
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._solvers.control import QUIET, Control
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._types import Floats
from gdfast.methods import BFGS, LBFGS, Method, Newton

# A typical residual is the median absolute one, and a spread is the targets' median distance from
# their median. Neither counts as less than delta.
DOMINANT = 100  # Outliers dominate the objective if the mean residual is this many typical ones.
# A target this many spreads from the median makes a fit clip at once. Newton's method copes with
# all but the largest outliers, so it first tries the targets as they are. Others would be slow.
_FAR, FAR_FOR_NEWTON = 30, 1e10
_FIRST_REACH = 1e3  # The first interval extends this many spreads to each side of the median.
# For steps that overshoot, the interval extends past the predictions by this many times their
# range. A given learning rate overshoots more, and loses no accuracy to a wide interval.
_ROOM, _ROOM_AT_A_GIVEN_RATE = 4, 100
_TOO_WIDE = 1e4  # An interval this many times wider than needed would cost accuracy.
_COUNTED = 3  # In scaling `tol`, the part of a residual beyond this many typical ones is left out.
_ROUNDING = 1e-15  # A prediction is rounded by about this share of itself.
_WIDE = 1e6  # The rounding of predictions that are this many deltas apart would show in the fit.
# This is ample: the factor of widening is squared each time, so that ten rounds span all of
# float64, and each narrowing divides the width by `_TOO_WIDE` or more.
_MOST_ROUNDS = 20

Solver = Callable[[Problem, Control], Solution]


def solve(
    problem: Problem,
    penalty: Penalty,
    solver: Solver,
    method: Method,
    control: Control,
    start: "Floats | None",
) -> Solution:
    """Run `solver`, on clipped targets if need be. It already holds `method` and `start`."""
    solution = _solve_clipped(problem, penalty, solver, method, control, start)
    is_finished = solution.run.outcome in (Outcome.CONVERGED, Outcome.STALLED)
    may_refine = is_finished and penalty.is_zero and not _has_given_rate(method)
    if may_refine and target_range(problem.data).width > _WIDE * problem.family.delta:
        _refine(problem, solution.run)
    return solution


def _refine(problem: Problem, run: Monitor) -> None:
    """Correct a fit with huge predictions by fits to its residuals.

    An outlier that has a column to itself, such as the only row of a level, is fitted exactly by a
    huge coefficient. With centred columns, its rounding spoils all the other coefficients. In the
    user's units it enters no other row's residual, so a fit to the residuals finds their errors.
    A penalty does not let a coefficient grow that far.
    """
    data, delta, change = problem.data, problem.family.delta, run.x
    for _ in range(_MOST_ROUNDS):
        moves = data.gather(partial(_prediction_range, change), Interval.union)
        is_converged = run.outcome == Outcome.CONVERGED
        if max(map(abs, moves)) <= _WIDE * delta and (is_converged or not change.any()):
            break
        rest, constant = _derived(problem, partial(_with_residuals, run.x)), 0.0
        if not is_converged:
            # A run stalls when the rounding of huge residuals hides its last gains. Clipping them
            # changes nothing for a small correction, and a large one gets another round.
            interval = Interval(0, 0).widened(_ROOM * _WIDE * delta)
            constant = delta * rest.data.gather(partial(clipped_distance, interval))
            rest = _clipped(rest, interval)
        correction = _solve_clipped(rest, NO_PENALTY, _solve_unpenalised, NEWTON, QUIET, None).run
        change, run.value = correction.x, correction.value + constant
        run.x = run.x + change
        run.outcome, run.measures = correction.outcome, correction.measures


def _with_residuals(x: Floats, data: Data) -> Data:
    """The rows with their residuals as targets. One within the rounding of y counts as zero."""
    residuals = data.y - predictions(x, data)
    residuals[np.abs(residuals) <= _ROUNDING * np.abs(data.y)] = 0
    return data.with_targets(residuals)


def _solve_clipped(
    problem: Problem,
    penalty: Penalty,
    solver: Solver,
    method: Method,
    control: Control,
    start: "Floats | None",
) -> Solution:
    """Take the three steps above, unless the outliers are too small to matter."""
    data, delta = problem.data, problem.family.delta
    has_given_rate = _has_given_rate(method)
    if has_given_rate and not control.tol:  # It uses gradients alone, where slopes are bounded.
        return solver(problem, control)
    extent = target_range(data)
    if not _FAR * delta < extent.width < np.inf:
        return solver(problem, control)
    far = FAR_FOR_NEWTON if isinstance(method, Newton) and not has_given_rate else _FAR
    bulk = Bulk.of(data) if extent.width > far * delta else None
    if bulk is None or bulk.reaching(far * max(bulk.spread, delta)).contains(extent):
        # Try the targets as they are. That run may be discarded, so a callback must not see it.
        has_callback = control.callback is not None and control.tol > 0
        trial = likelihood.solve(problem, penalty) if has_callback else solver(problem, control)
        if not (control.tol and _is_dominated(problem, penalty, trial.run)):
            return solver(problem, control) if has_callback else trial

    optimum = _find_optimum(problem, penalty, bulk or Bulk.of(data), extent)
    interval = _interval_for_run(problem, optimum, start, has_given_rate)
    clipped = _clipped(problem, interval)
    tol = _tolerance(clipped, penalty, optimum, control.tol, isinstance(method, Newton))
    constant = delta * data.gather(partial(clipped_distance, interval))
    solution = solver(clipped, control._replace(tol=tol, value_shift=constant))
    run = solution.run
    (gap, allowed), asked = run.measures, control.tol * run.value
    run.value += constant
    if run.outcome == Outcome.STALLED and allowed < gap <= asked:
        # Rounding stopped the run short of the finer tolerance, but within the user's.
        run.outcome, run.measures = Outcome.CONVERGED, (gap, asked)
    if run.outcome == Outcome.CONVERGED and data.gather(
        partial(_count_near_clipped, run.x, interval, delta)
    ):
        run.outcome = Outcome.STALLED  # Only the clipped targets are known to have this optimum.
    return solution


def may_be_dominated(problem: Problem) -> bool:
    """Whether the targets lie so far apart that outliers could make up most of a robust loss."""
    family = problem.family
    return family.is_robust and not target_range(problem.data).width <= DOMINANT * family.delta


def with_outliers_clipped(problem: Problem, x: Floats) -> Problem:
    """A problem with the same slopes and curvatures near the parameters x, and no huge targets."""
    if not problem.family.is_robust:
        return problem
    extent, delta = target_range(problem.data), problem.family.delta
    if extent.width <= _TOO_WIDE * delta:
        return problem
    reached = problem.data.gather(partial(_prediction_range, x), Interval.union)
    interval = _Optimum(x, reached, delta).interval(_FIRST_REACH)
    return problem if interval.contains(extent) else _clipped(problem, interval)


def _has_given_rate(method: Method) -> bool:
    """Whether the method takes the textbook's steps, from zeros and with no line search."""
    if isinstance(method, Newton):
        return not method.line_search
    return not isinstance(method, (BFGS, LBFGS)) and method.learning_rate != "auto"


def _solve_unpenalised(problem: Problem, control: Control) -> Solution:
    return likelihood.solve(problem, NO_PENALTY, control=control)


def _is_dominated(problem: Problem, penalty: Penalty, run: Monitor) -> bool:
    """Whether the mean residual at the end of the run is `DOMINANT` times the typical one."""
    delta = problem.family.delta
    # Far beyond the threshold, the loss over delta is about the absolute residual.
    size = (run.value - penalty.value(run.x[1:])) / delta / DOMINANT
    return size > delta and problem.data.gather(partial(share_below, run.x, size)) > 0.5


class _Optimum(NamedTuple):
    """The parameters, the range of their predictions, and their typical residual."""

    x: Floats
    predictions: Interval
    residual: float

    def interval(self, room: float) -> Interval:
        return self.predictions.widened(room * max(self.predictions.width, self.residual))


def _find_optimum(problem: Problem, penalty: Penalty, bulk: Bulk, extent: Interval) -> _Optimum:
    """Fit the clipped targets, and adjust the interval until it is neither too narrow nor wide."""
    data, delta = problem.data, problem.family.delta
    interval = bulk.reaching(_FIRST_REACH * max(bulk.spread, delta))
    growth = _FIRST_REACH
    for _ in range(_MOST_ROUNDS):
        # Start afresh: in a far wider interval, steps from the last fit would be lost in rounding.
        x = likelihood.solve(_clipped(problem, interval), penalty).run.x
        reached = data.gather(partial(_prediction_range, x), Interval.union)
        # Clipping has changed the optimum if a prediction comes within delta of a clipped target.
        # The margin also allows for the fit's own error, which grows with the interval.
        margin = 2 * delta + interval.width / _TOO_WIDE
        if data.gather(partial(_count_near_clipped, x, interval, margin)):
            interval = interval.widened(growth * interval.width)
            growth *= growth
            continue
        optimum = _Optimum(x, reached, max(median(data, partial(residual_sizes, x)), delta))
        needed = optimum.interval(_ROOM)
        if interval.within(extent).width <= _TOO_WIDE * needed.width:
            return optimum
        interval, growth = needed, _FIRST_REACH
    return _Optimum(x, extent, delta)  # This interval leaves every target as it is.


def _clipped(problem: Problem, interval: Interval) -> Problem:
    return _derived(problem, partial(clip_targets, interval))


def _derived(problem: Problem, change: Callable[[Data], Data]) -> Problem:
    data = problem.data.derive(change)
    assert data is not None
    return problem.with_data(data)


def _prediction_range(x: Floats, data: Data) -> Interval:
    return Interval.around(weighted_rows(data, predictions(x, data)))


def _count_near_clipped(x: Floats, interval: Interval, margin: float, data: Data) -> int:
    """Count the clipped rows that are predicted within `margin` of their new target, or past it."""
    y, z = data.y, predictions(x, data)
    low, high = interval.widened(-margin)
    is_near = (y > interval.high) & (z > high) | (y < interval.low) & (z < low)
    return int(np.count_nonzero(weighted_rows(data, is_near)))


def _interval_for_run(
    problem: Problem, optimum: _Optimum, start: "Floats | None", has_given_rate: bool
) -> Interval:
    """An interval that also holds the start's predictions, so clipping leaves the history true."""
    if start is None and problem.fit_intercept and not has_given_rate:
        return optimum.interval(_ROOM)  # The start is the mean of the clipped targets.
    first = np.zeros(problem.size) if start is None else start
    with np.errstate(all="ignore"):
        starts = problem.data.gather(partial(_prediction_range, first), Interval.union)
    if not has_given_rate:
        limit = optimum.interval(_TOO_WIDE)
        starts = Interval(*np.clip(starts, *limit).tolist())
    spanned = optimum._replace(predictions=optimum.predictions.union(starts))
    return spanned.interval(_ROOM_AT_A_GIVEN_RATE if has_given_rate else _ROOM)


def _tolerance(
    clipped: Problem, penalty: Penalty, optimum: _Optimum, tol: float, is_newton: bool
) -> float:
    """`tol` times the share of the clipped objective that outliers do not cause."""
    x, delta, penalised = optimum.x, clipped.family.delta, penalty.value(optimum.x[1:])
    counted = clipped.data.gather(partial(_mean_loss, x, delta, _COUNTED * optimum.residual))
    whole = clipped.data.gather(partial(_mean_loss, x, delta, np.inf))
    if not whole > counted:
        return tol
    # Methods other than Newton's measure their gap as a difference of two values, so they cannot
    # resolve less than the effect of rounding in the predictions.
    noise = 0.0 if is_newton else _ROUNDING * delta * max(map(abs, optimum.predictions))
    return min(max(tol * (counted + penalised), noise) / (whole + penalised), tol)


def _mean_loss(x: Floats, delta: float, largest: float, data: Data) -> float:
    """These rows' share of the mean loss, with no residual taken as larger than `largest`."""
    sizes = np.minimum(weighted_rows(data, residual_sizes(x, data)), largest)
    slopes = np.minimum(sizes, delta)
    return float(np.sum(weighted_rows(data, row_shares(data)) * slopes * (sizes - slopes / 2)))
