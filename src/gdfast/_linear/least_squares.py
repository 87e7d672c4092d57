"""Least squares by Newton's method: one Hessian, then refinement with gradients from the rows."""

import numpy as np

from gdfast._design.geometry import Geometry
from gdfast._design.moments import Moments
from gdfast._kernels.dispatch import lanes
from gdfast._linalg.whitener import Whitener
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._linear.refinement import RefinementCriterion, RefinementStep
from gdfast._linear.solution import NEWTON, Solution
from gdfast._losses.penalty import Penalty
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._solvers.newton import newton
from gdfast._types import Floats
from gdfast.methods import Newton

LARGE_ROWS = 10_000  # With fewer, a second pass takes about as long as the rest of the call.
# A float32 Gram matrix needs two more passes. It saves that only on so many registers of columns.
_FLOAT64_STRIPS = 24
_CANCELLATION = 100  # Terms this much larger than the target may have cost the fit some accuracy.
_SAME_OBJECTIVE = 1e-10  # A smaller relative rise is not worth giving up the smallest norm.
_EXACT_FIT = 1e-20  # Nor is this share of the null objective, which the default tol allows.
_BASIC_NOTE = (
    " The coefficients of smallest norm would lose accuracy in these units, so some dependent "
    "columns get zero instead."
)


def solve(
    problem: Problem,
    penalty: Penalty,
    method: Newton | None,
    control: Control,
    start: "Floats | None",
) -> Solution:
    data, method = problem.data, method or NEWTON
    is_large = data.n_weighted >= LARGE_ROWS and data.is_in_memory and not data.is_sparse
    allow_float32 = not is_large or data.n_cols > _FLOAT64_STRIPS * lanes
    geometry = problem.design.geometry(penalty, allow_float32)
    objective, shift = RowObjective(geometry.moments.rows, penalty), None
    if start is None or control.start_is_a_hint:  # One step reaches the optimum from anywhere.
        start = None
        objective.start_at_zero(geometry.moments)
    elif geometry.project:
        x = geometry.units.coordinates_of(start)
        shift = geometry.project(x) - x
    may_use_gram = is_large and start is None and geometry.has_plain_gram
    run = refine(
        objective, geometry.moments, geometry.whitener, control, start, shift, may_use_gram
    )
    baseline = geometry.moments.user_baseline
    if geometry.basic and _is_in_doubt(geometry, run):
        basic = refine(objective, geometry.moments, geometry.basic(), control)
        allowed = max(_SAME_OBJECTIVE * basic.value, _EXACT_FIT * baseline)
        if basic.outcome == Outcome.CONVERGED and (
            run.outcome != Outcome.CONVERGED or run.value > basic.value + allowed
        ):
            return Solution(basic, method, geometry, _BASIC_NOTE, baseline=baseline)
    return Solution(run, method, geometry, baseline=baseline)


def refine(
    objective: RowObjective,
    moments: Moments,
    whitener: Whitener,
    control: Control,
    start: "Floats | None" = None,
    shift: "Floats | None" = None,
    may_use_gram: bool = False,
) -> Monitor:
    step = RefinementStep(objective, moments, whitener, shift, may_use_gram)
    monitor = Monitor(objective, RefinementCriterion(step, control.tol), control)
    newton(objective, step, None, monitor, start, polish=True)
    return monitor


def _is_in_doubt(geometry: Geometry, run: Monitor) -> bool:
    """Whether sharing out the coefficients may have magnified the rounding in a dependency."""
    if run.outcome != Outcome.CONVERGED:
        return run.outcome in (Outcome.STALLED, Outcome.DIVERGED)
    moments, columns = geometry.moments, list(geometry.dependent_columns)
    coef = geometry.units.coordinates_of(run.x)[1:]
    terms = np.abs(coef[columns]) @ np.sqrt(moments.mean_square[columns])
    return bool(terms > _CANCELLATION * np.sqrt(2 * moments.baseline))
