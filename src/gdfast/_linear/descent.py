"""Linear models by methods that use only gradients: units, steppers, and what `"auto"` chooses."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._design.moments import Gram, Moments
from gdfast._design.rows import ScaledRows
from gdfast._linear import likelihood
from gdfast._linear.convergence import OptimumCriterion
from gdfast._linear.custom_check import UNBOUNDED
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._linear.quadratic import Quadratic
from gdfast._linear.refinement import FirstOrderCriterion
from gdfast._linear.solution import Solution
from gdfast._linear.sweeps import is_summed, make_epochs, variance_reduced_epochs
from gdfast._losses.penalty import Penalty
from gdfast._solvers.control import (
    Control,
    make_epoch_stepper,
    make_quasi_newton,
    make_rule,
    make_step_size,
    with_final_settings,
)
from gdfast._solvers.descent import descend
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Criterion, Monitor, Outcome
from gdfast._solvers.newton import newton
from gdfast._solvers.steppers import Stepper
from gdfast._types import Floats
from gdfast.methods import BFGS, GD, LBFGS, Adam, FirstOrder, QuasiNewton

_COLUMNS_PER_PASS = 16  # A Gram matrix costs about one pass for each so many columns.
_ADAM_RATE = 0.1  # Adam's steps are about its rate, so "auto" starts at a tenth of a deviation.


def solve(
    problem: Problem,
    penalty: Penalty,
    method: FirstOrder | QuasiNewton,
    control: Control,
    start: "Floats | None",
    find_optimum: Callable[..., Solution] = likelihood.solve,
) -> Solution:
    """A given rate works in the user's units, and any other method in standardised ones."""
    design, data = problem.design, problem.data
    is_auto = isinstance(method, (BFGS, LBFGS)) or method.learning_rate == "auto"
    is_full_batch = getattr(method, "batch_size", None) is None
    has_hessian = problem.family.is_quadratic and problem.prefers_hessian(penalty)
    wants_gram = has_hessian and is_full_batch and _gram_pays(problem, control.max_iter)
    geometry = gram = None
    if has_hessian and control.tol > 0 and penalty.is_smooth:
        geometry = design.geometry(penalty, allow_float32=not wants_gram)
    if wants_gram:
        gram = _known_gram(design, geometry)
    units, curvature = None, 1.0
    if is_auto:
        moments: Moments | None = geometry.moments if geometry else gram
        if moments is None or (data.is_sparse and not is_full_batch):
            moments = design.moments()  # These do not centre a sparse column that has gaps.
        curvature = problem.null_model.curvature
        units = design.standard_units(penalty, curvature, moments, not is_full_batch)
        start = problem.null_parameters() if start is None else start
        if not penalty.is_zero:  # Sparse steps never touch an empty column, so it starts at zero.
            start = start * np.tile(np.r_[True, moments.uncentred_norm > 0], problem.family.outputs)
    rows = problem.rows(units)
    objective = _quadratic(rows, penalty, gram) if gram else RowObjective(rows, penalty)

    optimum = _Optimum(partial(find_optimum, problem, penalty), problem.family.is_convex)
    comparison = OptimumCriterion(objective, control.tol, optimum, problem.family.is_convex)
    criterion = _gap_criterion(objective, geometry, penalty, control) if geometry else comparison
    monitor, note = Monitor(objective, criterion, control), ""
    if isinstance(method, (BFGS, LBFGS)):
        direction = make_quasi_newton(method, problem.size, None)
        newton(objective, direction, LineSearch(objective), monitor, start)
    else:
        method = _descend(objective, method, monitor, start, control, curvature)
        note = " The rate is for standardised columns." if is_auto else ""
    if isinstance(objective, Quadratic):
        monitor.replace_value(objective.exact_value_at(monitor.x))
    found = optimum.solution
    if found and comparison.is_short and monitor.outcome == Outcome.SEPARATED:
        if is_auto and monitor.n_iter < control.max_iter and control.min_decrease < 0:
            comparison.step_to(monitor, found.run.x)
            note += " The last iteration is by Newton's method, to get near the infimum."
        else:
            gap, _ = monitor.measures
            note += f" The run ended {gap:.1e} above the infimum."
    solution = Solution(monitor, method, None, note, found.separation if found else None)
    # Newton's doubt is of the point where it ended, which this run need not have reached.
    if found and found.doubt and monitor.outcome in (Outcome.STALLED, Outcome.MAX_ITER):
        is_there = monitor.value - found.run.value <= control.tol * abs(found.run.value)
        if is_there or found.doubt == UNBOUNDED:
            return solution._replace(doubt=found.doubt)
    return solution


class _Optimum:
    """Finds the optimum with an exact solver, for `OptimumCriterion`."""

    def __init__(self, solver: Callable[..., Solution], is_convex: bool) -> None:
        self.solver, self.is_convex = solver, is_convex
        self.solution: Solution | None = None

    def __call__(self, x: Floats) -> tuple[float, float, bool]:
        # The iterate of a diverging run may be too poor a start. But unless the loss is convex, a
        # minimum that is found from elsewhere says nothing of this run.
        for start in (x, None) if self.is_convex else (x,):
            self.solution = self.solver(start=start)
            run, is_infimum = self.solution.run, self.solution.separation is not None
            if is_infimum or run.outcome == Outcome.CONVERGED:
                return run.value, self.solution.baseline, is_infimum
            if self.solution.doubt == UNBOUNDED:
                return -np.inf, 0.0, False
        return np.nan, 0.0, False


def _descend(
    objective: RowObjective,
    method: FirstOrder,
    monitor: Monitor,
    start: "Floats | None",
    control: Control,
    curvature: float,
) -> FirstOrder:
    """It returns the method with the settings that the run ended on."""
    is_auto, rows = method.learning_rate == "auto", objective.rows
    rule = make_rule(method, rows.size, accelerate=is_auto and isinstance(method, GD))
    rate, gain = 1.0, 1.0  # No standardised column has less curvature than 1.
    if isinstance(method, GD) or method.batch_size is None:
        stepper = Stepper(rule)
        gain = rows.data.total_weight if is_summed(method) else 1.0
    elif is_auto:
        epochs, rate = variance_reduced_epochs(objective, method, control.seed)
        stepper = make_epoch_stepper(method, rule, epochs, rows.size, monitor, control)
    else:
        epochs = make_epochs(objective, method, control.seed, None)
        stepper = make_epoch_stepper(method, rule, epochs, rows.size, monitor, control)
    is_auto_adam = is_auto and isinstance(method, Adam)
    rate = _ADAM_RATE * min(rate * rows.size, 1) if is_auto_adam else rate / curvature
    step_size = make_step_size(method, rate, rows.family.is_quadratic, gain)
    descend(objective, stepper, step_size, monitor, start)
    return with_final_settings(method, rule, step_size)


def _gram_pays(problem: Problem, max_iter: int) -> bool:
    """Whether a step on the Gram matrix is cheaper than a pass, with enough steps to repay it."""
    entries = problem.data.n_rows * problem.data.entries_per_row
    return problem.size**2 < 8 * entries + 1e4 and max_iter > problem.size / _COLUMNS_PER_PASS + 2


def _known_gram(design: Design, geometry: Geometry | None) -> Gram | None:
    if geometry:
        return geometry.moments if isinstance(geometry.moments, Gram) else None
    is_tall = design.data.n_cols + 1 < design.data.n_weighted
    return design.gram() if is_tall and design.gram().finite else None


def _quadratic(rows: ScaledRows, penalty: Penalty, gram: Gram) -> Quadratic:
    """Its Hessian comes from a Gram matrix of the same rows in other units."""
    old, new = gram.rows.units, rows.units
    with np.errstate(all="ignore"):
        ratio = np.r_[1, new.scale / old.scale]
        shift = np.r_[0, (old.centre - new.centre) * new.scale]
        H = gram.hessian * ratio * ratio[:, None]
        H += np.outer(shift, H[0])
        H += np.outer(H[:, 0], shift)
    H.flat[:: len(H) + 1] += penalty.ridge_in(new)
    return Quadratic(rows, penalty, H)


def _gap_criterion(
    source: RowObjective, geometry: Geometry, penalty: Penalty, control: Control
) -> Criterion:
    moments, project = geometry.moments, geometry.project
    null_gap: Callable[[Floats], float] | None = None
    if project and penalty.has_ridge:
        ridge = penalty.ridge_in(geometry.units)

        def null_gap(x: Floats) -> float:
            return float(ridge @ (x - project(x)) ** 2) / 2

    objective = RowObjective(moments.rows, penalty)
    return FirstOrderCriterion(source, objective, moments, geometry.whitener, control.tol, null_gap)
