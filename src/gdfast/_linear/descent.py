"""Least squares by methods that use only gradients: units, steppers, and what `"auto"` chooses."""

from collections.abc import Callable

import numpy as np

from gdfast._linear.blocks import row_major, row_slices, use_exact_units
from gdfast._linear.criteria import DescentCriterion
from gdfast._linear.decompose import analyse
from gdfast._linear.geometry import Geometry, rank_cut
from gdfast._objectives.base import Objective
from gdfast._objectives.data import Data
from gdfast._objectives.epochs import Epochs
from gdfast._objectives.gram import Gram, Moments
from gdfast._objectives.quadratic import Quadratic
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.control import Control, make_pace, make_quasi_newton, make_rule, settled
from gdfast._solvers.descent import descend
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor
from gdfast._solvers.newton import newton
from gdfast._solvers.steppers import AnchoredStepper, EpochStepper, Stepper, UpdateRule
from gdfast._types import Floats
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, FirstOrder, QuasiNewton

_COLUMNS_PER_PASS = 16  # a Gram matrix costs about one pass for each so many columns
_HEAVY_ROW = 2  # a row with more than this times the mean curvature is split into lighter visits
_ADAM_RATE = 0.1  # of a standard deviation: where "auto" starts Adam, whose steps are about this


def solve(
    user: RowObjective,
    method: FirstOrder | QuasiNewton,
    start: "Floats | None",
    seed: int,
    control: Control,
) -> tuple[Monitor, FirstOrder | QuasiNewton]:
    """The finished run, and the method with the settings that it ended on."""
    is_auto = isinstance(method, (BFGS, LBFGS)) or method.learning_rate == "auto"
    is_full_batch = getattr(method, "batch_size", None) is None
    wants_gram = is_full_batch and control.max_iter > user.size / _COLUMNS_PER_PASS + 2
    geometry, moments = _survey(user, control.tol > 0, wants_gram, is_auto)
    rows = user
    if is_auto and moments:
        rows = _standardised(moments)
        if start is None:
            start = np.zeros(user.size)
            start[0] = rows.units[2]
    objective: Objective = rows
    if wants_gram and isinstance(moments, Gram):
        objective = Quadratic(rows, hessian_in_units(moments, rows))
    criterion = geometry and DescentCriterion(
        objective, geometry.moments, geometry.whitener, control.tol, _null_gap(geometry)
    )
    monitor = control.monitor(objective, criterion)
    if isinstance(method, (BFGS, LBFGS)):
        direction = make_quasi_newton(method, rows.size, None)
        newton(objective, direction, LineSearch(objective), monitor, start)
    else:
        method = _descend(objective, rows, method, monitor, start, seed)
    if objective is not rows:
        monitor.confirm_value(rows)
    return monitor, method


def _descend(
    objective: Objective,
    rows: RowObjective,
    method: FirstOrder,
    monitor: Monitor,
    start: "Floats | None",
    seed: int,
) -> FirstOrder:
    is_auto = method.learning_rate == "auto"
    rule = make_rule(method, rows.size, accelerate=is_auto and isinstance(method, GD))
    rate, gain = 1.0, 1.0  # no standardised column has less curvature than 1
    if isinstance(method, GD) or method.batch_size is None:
        stepper = Stepper(rule)
        gain = rows.data.total_weight if _is_summed(method) else 1.0
    elif is_auto:
        stepper, rate = _anchored_stepper(rows, method, rule, seed)
    else:
        stepper = EpochStepper(rule, _epochs(rows, method, seed, None))
    if is_auto and isinstance(method, Adam):
        rate = _ADAM_RATE * min(rate * rows.size, 1)
    pace = make_pace(method, rate, True, gain)
    descend(objective, stepper, pace, monitor, start)
    return settled(method, rule, pace)


def _is_summed(method: FirstOrder) -> bool:
    if isinstance(method, Adam) or method.learning_rate == "auto":
        return False
    return method.reduction == "sum"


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
    with np.errstate(all="ignore"):
        return None, use_exact_units(objective) if needs_moments else None


def _standardised(moments: Moments) -> RowObjective:
    """The same objective in units where its Hessian has a diagonal of ones."""
    source = moments.objective
    centre, scale, y_centre, y_factor = source.units
    means, squares, norms = (values[1:] for values in moments.columns)
    spread = np.sqrt(np.maximum(squares - means**2, 0))
    # Scaling up a column that is constant but for rounding would fit the rounding.
    spread = np.where(spread > rank_cut(source.data) * norms, spread, norms)
    objective = RowObjective(source.data, source.l2, source.fit_intercept)
    objective.use_units(
        centre + means / scale,
        np.hypot(spread / scale, np.sqrt(source.l2)),
        y_centre + moments.y_mean / y_factor,
        np.sqrt(2 * moments.baseline) / y_factor,
    )
    return objective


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


def _epochs(rows: RowObjective, method: SGD | Adam, seed: int, visits: "Floats | None") -> Epochs:
    """Sweeps in which row i comes `visits[i]` times, each with that share of its weight."""
    data = rows.data
    X, weight, order = data.X, data.weight, None
    if method.shuffle and data.n_cols > 1 and abs(X.strides[1]) > abs(X.strides[0]):
        X = row_major(X)
    if visits is not None:
        order = np.repeat(np.arange(data.n_rows, dtype=np.int64), visits.astype(np.intp))
        weight = (1 if weight is None else weight) / np.maximum(visits, 1)
    elif weight is not None and data.n_weighted < data.n_rows:
        order = np.flatnonzero(weight).astype(np.int64, copy=False)
    batch_size = int(min(method.batch_size or data.n_rows, 2 * data.n_rows))
    return Epochs(
        rows, Data(X, data.y, weight), order, batch_size, method.shuffle, _is_summed(method), seed
    )


def row_curvatures(rows: RowObjective) -> Floats:
    """The largest eigenvalue of each row's share of the Hessian, on the scale of their mean."""
    data = rows.data
    centre, scale, _, _ = rows.units
    result = np.empty(data.n_rows)
    with np.errstate(all="ignore"):
        for part in row_slices(data.X):
            block = (data.X[part] - centre) * scale
            result[part] = np.einsum("ij,ij->i", block, block) + rows.fit_intercept
        if data.weight is not None:
            weight = data.weight / data.total_weight * data.n_weighted
            result = np.where(weight > 0, result * weight, 0)
    return result


def _anchored_stepper(
    rows: RowObjective, method: SGD | Adam, rule: UpdateRule, seed: int
) -> tuple[Stepper, float]:
    """Variance-reduced epochs with momentum between them, and a stable rate for their steps."""
    data, curvatures = rows.data, row_curvatures(rows)
    limit = max(_HEAVY_ROW * curvatures.sum() / data.n_weighted, 1)
    visits, steepest = None, curvatures.max()
    if steepest > 2 * limit:  # otherwise one rare row would set the rate for all
        visits = np.ceil(curvatures / limit)
        steepest = limit * visits.sum() / data.n_weighted
    rate = 1 / (1 + steepest / min(method.batch_size or 1, data.n_weighted))
    if isinstance(method, SGD) and not method.dampened:
        rate *= 1 - (method.momentum or 0)
    outer = UpdateRule(rows.size, None if isinstance(method, SGD) else 0.0)
    return AnchoredStepper(outer, rule, _epochs(rows, method, seed, visits)), rate
