"""The strengths of a path, and the fit that it tends to as they grow."""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._design.moments import Gram, Moments
from gdfast._inputs import arrays
from gdfast._linear.problem import Problem
from gdfast._linear.solve import solve
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._types import Floats

# The weakest lasso, as a share of the strongest. With few rows per column, a weaker one only fits
# the noise, and slowly.
_LASSO_RANGE, _WIDE_LASSO_RANGE = 1e-3, 1e-2
_SPARSE_ROWS_PER_COLUMN = 10  # Sparse rows say less of each column, so more of them count as few.
_STRONGEST_RIDGE = 10  # It is this times the Hessian's trace, and leaves 0.1 degrees of freedom.
_WEAKEST_RIDGE = 1e-3  # This share of a column's curvature shrinks it by as little.
# The strongest lasso is raised by a share, so that no coefficient leaves zero there by rounding. It
# is larger where the fit that sets that strength is not known exactly.
_ROUNDING, _SOLVER_ERROR = 1e-12, 1e-7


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
    if not (len(columns) or problem.data.has_offset or problem.family.is_robust):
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


def _lasso_range(
    problem: Problem, penalty: Penalty, moments: Moments, strongest: Strongest
) -> tuple[float, float]:
    rows, data = problem.rows(moments.rows.units), problem.data
    x = rows.units.coordinates_of(strongest.parameters)
    if problem.family.is_quadratic and isinstance(moments, Gram):  # This spares a pass.
        gradient = moments.products[:-1] @ np.r_[x, -1]
    else:
        _, gradient = rows.loss_and_gradient(x)
    table = gradient.reshape(-1, problem.width)
    pull = penalty.pull(rows.units, np.zeros(table.shape), table)
    high = (1 + strongest.error) * float(pull.max(where=np.greater(penalty.l1, 0), initial=0))
    is_wide = data.n_weighted < data.n_cols * (_SPARSE_ROWS_PER_COLUMN if data.is_sparse else 1)
    return high, high * (_WIDE_LASSO_RANGE if is_wide else _LASSO_RANGE)


def _ridge_range(problem: Problem, penalty: Penalty, moments: Moments) -> tuple[float, float]:
    variances = (moments.mean_square - moments.mean**2) / moments.rows.units.scale**2
    l2 = np.broadcast_to(penalty.l2, variances.shape)
    is_used = (l2 > 0) & (variances > 0)
    # At these strengths, the ridge equals each column's own curvature.
    matching = problem.null_model.curvature * variances[is_used] / l2[is_used]
    # With more columns than rows, the trace is shared among only as many directions as rows.
    least = matching.min(initial=np.inf) * max(len(matching) / problem.data.n_weighted, 1)
    return _STRONGEST_RIDGE * float(matching.sum()), _WEAKEST_RIDGE * float(least)
