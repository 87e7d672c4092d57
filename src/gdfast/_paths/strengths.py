"""The strengths of a path, and the fit that it tends to as they grow."""

import math
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._design.moments import Gram, Moments
from gdfast._inputs import arrays
from gdfast._linear.problem import Problem
from gdfast._linear.quantile import slopes_at_zero
from gdfast._linear.solve import solve
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._types import Floats

# The weakest lasso, as a share of the strongest. With few rows per column, a weaker one only fits
# the noise, and slowly.
_LASSO_RANGE, _WIDE_LASSO_RANGE = 1e-3, 1e-2
_MANY_COLUMNS, _FEW_ROWS_PER_COLUMN = 1000, 10  # With many columns, more rows count as few.
_LEFT_OVER = 0.1  # Before any fit, a model is taken to leave this share of the null model's loss.
_STRONGEST_RIDGE = 10  # It is this times the Hessian's trace, and leaves 0.1 degrees of freedom.
_WEAKEST_RIDGE = 1e-3  # This share of a column's curvature shrinks it by as little.
# The strongest lasso is raised by a share, so that no coefficient leaves zero there by rounding. It
# is larger where the fit that sets that strength is not known exactly.
_ROUNDING, _SOLVER_ERROR = 1e-12, 1e-7
_AT_A_KINK = 1e-4  # There, a whole range of coefficients is optimal at that strength.


class Strongest(NamedTuple):
    """The user's parameters under an infinite strength, and whether those data are separated."""

    parameters: Floats
    is_separated: bool = False
    error: float = _ROUNDING


def read_strengths(strengths: Any) -> "int | Floats":
    """A count, or the values."""
    if isinstance(strengths, (Real, str)) or strengths is None:
        if isinstance(strengths, float):
            raise TypeError(f"strengths must be a count or a list. For one, pass [{strengths}].")
        return _checks.whole("strengths", strengths, low=1)
    values = np.array(arrays.as_real("strengths", strengths), float)
    if values.ndim != 1 or not len(values):
        raise ValueError(f"strengths must be a count or a list, not of the shape {values.shape}.")
    for value in values[~(np.isfinite(values) & (values >= 0))][:1]:
        raise ValueError(f"strengths must be at least 0 and finite, but one is {value:g}")
    return values


def fit_strongest(problem: Problem, penalty: Penalty) -> Strongest:
    """Each penalised coefficient is as near to zero as its bounds allow. The others are fitted."""
    table = problem.null_parameters().reshape(-1, problem.width)
    is_unpenalised = np.broadcast_to(penalty.is_unpenalised, problem.width - 1)
    lower, upper = penalty.bounds or np.full((2, problem.width - 1), [[-np.inf], [np.inf]])
    nearest = np.clip(0, lower, upper)
    columns = np.flatnonzero(is_unpenalised | (nearest != 0))
    is_rough = problem.data.has_offset or problem.family.is_robust or problem.family.is_custom
    if not (len(columns) or is_rough):
        return Strongest(table.ravel())
    lower, upper = (np.where(is_unpenalised, end, nearest)[columns] for end in (lower, upper))
    held = Penalty(bounds=(lower, upper)) if np.isfinite([lower, upper]).any() else NO_PENALTY
    solution = solve(problem.of_columns(columns), held)
    table[:, np.r_[0, 1 + columns]] = solution.run.x.reshape(len(table), -1)
    is_separated = solution.separation is not None or solution.is_undecided
    return Strongest(table.ravel(), is_separated, _SOLVER_ERROR)


def choose_strengths(
    problem: Problem, penalty: Penalty, moments: Moments, strongest: Strongest, count: int
) -> Floats:
    """Evenly spaced on a log scale, from a fit that is all zeros, or nearly so under a ridge."""
    if penalty.has_lasso:
        high, low = _lasso_range(problem, penalty, moments, strongest)
    else:
        high, low = _ridge_range(problem, penalty, moments)
    if not 0 < low <= high < np.inf:  # No column can explain anything, so any strength will do.
        high, low = 1.0, _LASSO_RANGE
    return np.geomspace(high, low, count)


def chance_strength(problem: Problem, penalty: Penalty, moments: Moments, loss: float) -> float:
    """Below this strength, noise alone would bring any penalised column into a fit of this loss.

    A column in small units, or a rare level, has to wait until then, long after the others. The
    slopes of the rows have a variance of about twice the loss times their curvature.
    """
    spreads, l1 = _spreads(problem, moments), np.broadcast_to(penalty.l1, problem.width - 1)
    is_used = (l1 > 0) & (spreads > 0)
    variance = 2 * loss * problem.null_model.curvature
    if problem.family.is_robust:  # No slope exceeds delta.
        variance = min(2 * loss, problem.family.delta**2)
    if problem.family.has_kink:
        variance = problem.family.parameter * (1 - problem.family.parameter)
    least = float((spreads[is_used] / l1[is_used]).min(initial=np.inf))
    return least * math.sqrt(variance / problem.data.n_weighted) if variance > 0 else np.inf


def _spreads(problem: Problem, moments: Moments) -> Floats:
    """About the means, even with no intercept, since another column may stand in for one.

    A column that is constant but for rounding gets 0.
    """
    design = problem.design.with_intercept()
    moments = moments if problem.fit_intercept else design.moments()
    spreads = design.spreads(moments)  # These give a constant column its size.
    return spreads * (moments.variance > (spreads * moments.rows.units.scale / 2) ** 2)


def _lasso_range(
    problem: Problem, penalty: Penalty, moments: Moments, strongest: Strongest
) -> tuple[float, float]:
    rows, data = problem.rows(moments.rows.units), problem.data
    x = rows.units.coordinates_of(strongest.parameters)
    if problem.family.is_quadratic and isinstance(moments, Gram):  # This spares a pass.
        slopes = moments.products @ np.r_[x, -1]
        loss, gradient = slopes @ np.r_[x, -1] / 2, slopes[:-1]
    else:
        loss, gradient = rows.loss_and_gradient(x)
    if problem.family.has_kink:
        gradient = slopes_at_zero(solve, problem, penalty) * (1 + _AT_A_KINK)
        gradient *= np.r_[1, rows.units.scale] * rows.units.y_factor
    table = gradient.reshape(-1, problem.width)
    pull = penalty.pull(rows.units, np.zeros(table.shape), table)
    high = (1 + strongest.error) * float(pull.max(where=np.greater(penalty.l1, 0), initial=0))
    per_column = _FEW_ROWS_PER_COLUMN if data.n_cols > _MANY_COLUMNS else 1
    is_wide = data.n_weighted < data.n_cols * per_column
    loss = (loss + problem.family.constant) / rows.units.y_factor / rows.units.y_factor
    if problem.family.is_residual and not problem.fit_intercept:
        centred = problem.design.with_intercept().moments()
        factor = centred.rows.units.y_factor
        loss = min(loss, centred.baseline / factor / factor)
    chance = chance_strength(problem, penalty, moments, _LEFT_OVER * loss)
    return high, min(high * (_WIDE_LASSO_RANGE if is_wide else _LASSO_RANGE), chance)


def _ridge_range(problem: Problem, penalty: Penalty, moments: Moments) -> tuple[float, float]:
    variances = moments.variance / moments.rows.units.scale**2
    l2 = np.broadcast_to(penalty.l2, variances.shape)
    is_used = (l2 > 0) & (variances > 0)
    # At these strengths, the ridge equals each column's own curvature.
    matching = problem.null_model.curvature * variances[is_used] / l2[is_used]
    total = float(matching.sum())
    if not problem.fit_intercept:  # What tells a column from the others may be its spread alone.
        shares = _spreads(problem, moments)[is_used] ** 2 / variances[is_used]
        matching *= np.where(shares > 0, shares, 1)
    # With more columns than rows, the trace is shared among only as many directions as rows.
    least = matching.min(initial=np.inf) * max(len(matching) / problem.data.n_weighted, 1)
    return _STRONGEST_RIDGE * total, _WEAKEST_RIDGE * float(least)
