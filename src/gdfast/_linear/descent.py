"""Linear models by methods that use only gradients: units, steppers, and what `"auto"` chooses."""

from collections.abc import Callable

import numpy as np

from gdfast._design.decompose import analyse
from gdfast._design.geometry import Geometry
from gdfast._design.moments import Gram, Moments
from gdfast._linear import likelihood
from gdfast._linear.convergence import OptimumCriterion
from gdfast._linear.epochs import EpochStepper
from gdfast._linear.likelihood import QUIET, prefers_hessian
from gdfast._linear.objective import RowObjective
from gdfast._linear.quadratic import Quadratic
from gdfast._linear.refinement import DescentCriterion
from gdfast._linear.solution import Solution
from gdfast._linear.starts import null_model
from gdfast._linear.sweeps import anchored_stepper, is_summed, make_epochs
from gdfast._linear.units import measure, standardised
from gdfast._solvers.control import Control, make_pace, make_quasi_newton, make_rule, settled
from gdfast._solvers.descent import descend
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Criterion, Monitor, Outcome
from gdfast._solvers.newton import newton
from gdfast._solvers.objective import Objective
from gdfast._solvers.steppers import Stepper
from gdfast._types import Floats
from gdfast.methods import BFGS, GD, LBFGS, Adam, FirstOrder, Newton, QuasiNewton

_COLUMNS_PER_PASS = 16  # a Gram matrix costs about one pass for each so many columns
_ADAM_RATE = 0.1  # of a standard deviation: where "auto" starts Adam, whose steps are about this


def solve(
    user: RowObjective,
    method: FirstOrder | QuasiNewton,
    start: "Floats | None",
    seed: int,
    control: Control,
) -> Solution:
    is_auto = isinstance(method, (BFGS, LBFGS)) or method.learning_rate == "auto"
    is_quadratic = user.loss.name == "squared"
    has_hessian = is_quadratic and prefers_hessian(user)
    is_full_batch = getattr(method, "batch_size", None) is None
    wants_gram = (
        has_hessian
        and is_full_batch
        and user.size**2 < 8 * user.data.n_rows * user.data.entries_per_row + 1e4
        and control.max_iter > user.size / _COLUMNS_PER_PASS + 2
    )
    needs_geometry = has_hessian and control.tol > 0 and not user.l1
    geometry, moments = _survey(user, needs_geometry, wants_gram, is_auto)
    if is_auto and user.data.is_sparse and not is_full_batch:
        moments = measure(user)  # whose centres leave the gaps alone
    rows, curvature = user, 1.0
    if is_auto and moments:
        null = null_model(user)
        rows, curvature = (
            standardised(user, moments, null.curvature, not is_full_batch),
            null.curvature,
        )
        start = null.parameters if start is None else start
        if user.l2 or user.l1:  # no sparse step would ever visit an empty column
            start = start * np.tile(np.r_[True, moments.columns[2][1:] > 0], user.outputs)
    objective: Objective = rows
    if wants_gram and isinstance(moments, Gram):
        objective = Quadratic(rows, hessian_in_units(moments, rows))

    referee = _Referee(user)
    comparison = OptimumCriterion(objective, control.tol, referee)
    criterion: Criterion = comparison
    if geometry:
        criterion = DescentCriterion(
            objective, geometry.moments, geometry.whitener, control.tol, _null_gap(geometry)
        )
    monitor = control.monitor(objective, criterion)
    if isinstance(method, (BFGS, LBFGS)):
        direction = make_quasi_newton(method, rows.size, None)
        newton(objective, direction, LineSearch(objective), monitor, start)
    else:
        method = _descend(objective, rows, method, monitor, start, seed, curvature)
    if objective is not rows:
        monitor.confirm_value(rows)
    has_rate = is_auto and not isinstance(method, (BFGS, LBFGS))
    note = " The rate is for standardised columns." if has_rate else ""
    found = referee.solution
    if found and comparison.is_short and monitor.outcome == Outcome.SEPARATED:
        if is_auto and monitor.n_iter < control.max_iter and control.min_decrease < 0:
            comparison.step_to(monitor, found.run.x)
            note += " The last iteration is by Newton's method, to get near the infimum."
        else:
            note += f" The run ended {monitor.measures[0]:.1e} above the infimum."
    return Solution(monitor, method, None, note, found.separation if found else None)


class _Referee:
    """Finds the optimum by Newton's method, for `OptimumCriterion`."""

    def __init__(self, user: RowObjective) -> None:
        self.user = user
        self.solution: Solution | None = None

    def __call__(self, x: Floats) -> tuple[float, float, bool]:
        user = self.user
        for start in (x, None):  # a run that is going astray is no place to start from
            self.solution = likelihood.solve(user, Newton(), start, QUIET, prefers_hessian(user))
            run, is_infimum = self.solution.run, self.solution.separation is not None
            if is_infimum or run.outcome == Outcome.CONVERGED:
                return run.value, self.solution.baseline, is_infimum
        return np.nan, 0.0, False


def _descend(
    objective: Objective,
    rows: RowObjective,
    method: FirstOrder,
    monitor: Monitor,
    start: "Floats | None",
    seed: int,
    curvature: float,
) -> FirstOrder:
    is_auto = method.learning_rate == "auto"
    rule = make_rule(method, rows.size, accelerate=is_auto and isinstance(method, GD))
    rate, gain = 1.0, 1.0  # no standardised column has less curvature than 1
    if isinstance(method, GD) or method.batch_size is None:
        stepper = Stepper(rule)
        gain = rows.data.total_weight if is_summed(method) else 1.0
    elif is_auto:
        stepper, rate = anchored_stepper(rows, method, rule, seed)
    else:
        stepper = EpochStepper(rule, make_epochs(rows, method, seed, None))
    rate = (
        _ADAM_RATE * min(rate * rows.size, 1)
        if is_auto and isinstance(method, Adam)
        else rate / curvature
    )
    pace = make_pace(method, rate, rows.loss.name == "squared", gain)
    descend(objective, stepper, pace, monitor, start)
    return settled(method, rule, pace)


def _survey(
    user: RowObjective, needs_geometry: bool, wants_gram: bool, needs_moments: bool
) -> tuple[Geometry | None, Moments | None]:
    """Learn as much about the columns as the run needs, and no more."""
    objective = RowObjective(user.data, user.l2, user.fit_intercept)
    if needs_geometry:
        geometry = analyse(objective, allow_float32=not wants_gram)
        return geometry, geometry.moments
    if wants_gram and user.size < user.data.n_weighted:
        objective.use_sample_units()
        gram = Gram(objective, False)
        if gram.finite:
            return None, gram
    return None, measure(user) if needs_moments else None


def hessian_in_units(gram: Gram, objective: RowObjective) -> Floats:
    """The penalised Hessian for another objective on the same rows."""
    old_centre, old_scale, _, _ = gram.objective.units
    centre, scale, _, _ = objective.units
    with np.errstate(all="ignore"):
        ratio, shift = np.r_[1, scale / old_scale], np.r_[0, (old_centre - centre) * scale]
        H = gram.hessian * ratio * ratio[:, None]
        H += np.outer(shift, H[0])
        H += np.outer(H[:, 0], shift)
    H.flat[:: len(H) + 1] += objective.penalties
    return H


def _null_gap(geometry: Geometry) -> "Callable[[Floats], float] | None":
    project, objective = geometry.project, geometry.moments.objective
    if project is None or not objective.l2:
        return None
    return lambda x: float(objective.penalties @ (x - project(x)) ** 2) / 2
