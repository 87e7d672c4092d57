"""Least squares by Newton's method: one Hessian, then refinement with exact gradients."""

import numpy as np

from gdfast._design.decompose import analyse
from gdfast._design.geometry import Geometry
from gdfast._linalg.whitener import Whitener
from gdfast._linear.objective import RowObjective
from gdfast._linear.refinement import FixedHessian, Refinement
from gdfast._linear.solution import Solution
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._solvers.newton import newton
from gdfast._types import Floats
from gdfast.methods import Newton

_CANCELLATION = 100  # terms this much larger than the target deserve a second opinion
_SAME_OBJECTIVE = 1e-10  # a smaller relative rise is not worth giving up the smallest norm


def solve(
    objective: RowObjective, method: Newton, start: "Floats | None", control: Control
) -> Solution:
    geometry = analyse(objective, allow_float32=True)
    shift = None
    if start is None:
        geometry.moments.spare_first_pass()
    elif geometry.project:
        x = objective.coordinates_of(start)
        shift = geometry.project(x) - x
    run = _refine(geometry, geometry.whitener, start, shift, control)
    if geometry.basic and _is_in_doubt(geometry, run):
        basic = _refine(geometry, geometry.basic(), None, None, control)
        if basic.outcome == Outcome.CONVERGED and (
            run.outcome != Outcome.CONVERGED or run.value > basic.value * (1 + _SAME_OBJECTIVE)
        ):
            note = (
                " The coefficients of smallest norm would lose accuracy in these units, so some "
                "dependent columns get zero instead."
            )
            return Solution(basic, method, geometry, note)
    return Solution(run, method, geometry)


def _refine(
    geometry: Geometry,
    whitener: Whitener,
    start: "Floats | None",
    shift: "Floats | None",
    control: Control,
) -> Monitor:
    objective = geometry.moments.objective
    criterion = Refinement(geometry.moments, whitener, control.tol)
    monitor = control.monitor(objective, criterion)
    newton(objective, FixedHessian(whitener, shift), None, monitor, start, polish=True)
    return monitor


def _is_in_doubt(geometry: Geometry, run: Monitor) -> bool:
    """Whether sharing out the coefficients may have magnified the rounding in a dependency."""
    if run.outcome != Outcome.CONVERGED:
        return run.outcome in (Outcome.STALLED, Outcome.DIVERGED)
    moments, columns = geometry.moments, np.array(geometry.dependent_columns) + 1
    x = moments.objective.coordinates_of(run.x)[columns]
    terms = np.abs(x) @ np.sqrt(moments.columns[1][columns])
    return bool(terms > _CANCELLATION * np.sqrt(2 * moments.baseline))
