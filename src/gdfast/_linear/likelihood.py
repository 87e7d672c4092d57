"""Newton's method for every fit but plain least squares: its units, its start and its Hessians."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.units import Units
from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._linear import least_squares
from gdfast._linear.class_blocks import ClassBlocks, may_use_blocks, suits_blocks
from gdfast._linear.class_separation import ClassSeparationCheck
from gdfast._linear.convergence import NewtonCriterion
from gdfast._linear.costs import affordable_products
from gdfast._linear.eliminated_step import EliminatedStep
from gdfast._linear.factor_separation import FactorSeparationCheck
from gdfast._linear.hessians import DenseHessians, Hessians
from gdfast._linear.large_factors import FactorHessians
from gdfast._linear.newton_step import (
    ClassStep,
    FactoredStep,
    NewtonStep,
    TooManyProducts,
    TruncatedStep,
    WorkingSetStep,
)
from gdfast._linear.objective import RowObjective
from gdfast._linear.preconditioners import Block, curvature_scaling, dense_block
from gdfast._linear.problem import MOST_PARAMETERS, Problem
from gdfast._linear.separation import SeparationCheck
from gdfast._linear.solution import NEWTON, Solution
from gdfast._linear.special_hessians import factor_rows, whitened_hessians, working_set_hessians
from gdfast._losses.logistic import LOGISTIC
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import QUIET, Control
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor, NonFiniteStart, Outcome
from gdfast._solvers.newton import newton
from gdfast._types import Floats
from gdfast.methods import Newton

_HOPELESS = 9  # Newton's method is slow from a start so many null objectives above the null model.
_FLOAT32_COLUMNS = 15  # These Hessians need not be exact, so float32 pays from fewer columns.
_SAMPLE_CONTROL = QUIET._replace(max_iter=30)
_CG_NOTE = " The steps came from conjugate gradients, with no Hessian formed."
_START_NOTE = " init was far worse than the intercept alone, so it was not used."


class _Start(NamedTuple):
    """`parameters` are in the user's units. `baseline` is the size of the null model's objective.

    A negative `baseline` says that the start is the null model, whose value is not yet known.
    """

    parameters: "Floats | None"
    baseline: float = -1.0
    note: str = ""


def solve(
    problem: Problem,
    penalty: Penalty,
    method: Newton | None = None,
    control: Control = QUIET,
    start: "Floats | None" = None,
) -> Solution:
    """With no method given, it does without a Hessian where that is faster.

    How many products conjugate gradients need shows only as they run. If nobody watches their
    iterates, they stop once they have taken as long as Hessians would, and those start afresh.
    """
    with suppress(TooManyProducts):
        return _solve(problem, penalty, method, control, start)
    route = least_squares.solve if problem.family.is_quadratic else _solve
    return route(problem, penalty, NEWTON, control, start)


def _solve(
    problem: Problem,
    penalty: Penalty,
    method: Newton | None,
    control: Control,
    start: "Floats | None",
) -> Solution:
    is_direct = bool(method) or problem.prefers_hessian(penalty)
    if method is None and (found := _solve_classes(problem, penalty, is_direct, control, start)):
        return found
    method = method or NEWTON
    is_textbook = not method.line_search
    sample = problem.sample() if is_direct and not is_textbook else None
    units, geometry = _choose_units(problem, penalty, sample, is_direct)
    objective, block = problem.objective(penalty, units), None
    if start is not None:
        start = _smallest_equivalent(objective, geometry, start)

    step: NewtonStep
    first, error = None, 0.0
    if is_direct:
        is_at_null = start is None and not is_textbook
        hessians = _hessians(problem, objective, geometry, is_textbook, is_at_null)
        # The sample's fit could lie near another minimum than a given start does.
        may_restart = start is None or problem.family.is_convex
        if sample and may_restart and isinstance(hessians, DenseHessians):
            first = _start_from_sample(
                problem, objective, hessians, sample, geometry, control, start
            )
            error = 1.5 * math.sqrt(problem.size / sample.data.n_weighted) if first else 0.0
        step = FactoredStep(hessians, is_textbook, error)
    elif not penalty.is_smooth:
        step = working_set_step(objective)
    else:
        block = dense_block(objective, problem.null_model.curvature)
        products = affordable_products(problem) if control.start_is_a_hint else math.inf
        step = _truncated_step(problem, objective, block, products)
    first = first or _start_from_null(problem, objective, is_textbook, control, start)
    return _run(problem, objective, step, first, method, control, geometry, block)


def _solve_classes(
    problem: Problem, penalty: Penalty, could_factor: bool, control: Control, start: "Floats | None"
) -> Solution | None:
    """By conjugate gradients with a block for each class. None if that does not suit it."""
    if not may_use_blocks(problem, penalty, could_factor):
        return None
    units, geometry = _choose_units(problem, penalty, None, True)
    if not (geometry and suits_blocks(geometry)):
        return None
    objective, curvature = problem.objective(penalty, units), problem.null_model.curvature
    if start is not None:
        start = _smallest_equivalent(objective, geometry, start)
    fit_free = partial(fit_free_columns, problem, penalty)
    check = ClassSeparationCheck(objective.rows, penalty, None, None, _separating_vector, fit_free)
    check.columns, check.may_factor = geometry, could_factor

    def factored() -> FactoredStep:
        check.geometry = geometry  # Its tests may now rely on exact steps.
        return FactoredStep(_hessians(problem, objective, geometry, False, False), False, 0.0)

    single = float32_pays(problem) and geometry.suits_float32
    blocks = ClassBlocks(problem, objective, geometry, single, factored if could_factor else None)
    first = _start_from_null(problem, objective, False, control, start)
    step = check.step = ClassStep(objective, curvature, blocks)
    try:
        solution = _run(problem, objective, step, first, NEWTON, control, geometry, None, check)
    finally:
        del check.step  # The step refers to the check, and that cycle would keep X alive.
    return solution._replace(note=first.note) if check.geometry else solution


def solve_eliminated(
    hessians: FactorHessians, method: Newton | None, control: Control, start: "Floats | None"
) -> Solution:
    """The same for a model with large factors."""
    problem, objective = hessians.problem, hessians.objective
    if start is None and (start := hessians.start()) is not None:
        control = control._replace(start_is_a_hint=True)
        first = _start_from_null(problem, objective, False, control, start)._replace(note="")
    else:
        first = _start_from_null(problem, objective, False, control, start)
    step = EliminatedStep(objective, hessians)
    solution = _run(problem, objective, step, first, method or NEWTON, control, None, None)
    return solution._replace(factors=hessians)


def _run(
    problem: Problem,
    objective: RowObjective,
    step: NewtonStep,
    first: _Start,
    method: Newton,
    control: Control,
    geometry: Geometry | None,
    block: Block | None,
    check: SeparationCheck | None = None,
) -> Solution:
    penalty = objective.penalty
    if not (check or problem.family.is_residual):
        fit_free = partial(fit_free_columns, problem, penalty)
        kind = FactorSeparationCheck if isinstance(step, EliminatedStep) else SeparationCheck
        check = kind(objective.rows, penalty, geometry, block, _separating_vector, fit_free)
    moments = geometry.moments if geometry else None
    criterion = NewtonCriterion(step, control.tol, first.baseline, moments, check, False)
    run = Monitor(objective, criterion, control)
    search = LineSearch(objective) if method.line_search else None
    newton(objective, step, search, run, first.parameters, polish=True)
    note = (_CG_NOTE if isinstance(step, TruncatedStep) else "") + first.note
    separation, is_undecided = (check.separation, check.is_undecided) if check else (None, False)
    solution = Solution(
        run, method, geometry, note, separation, criterion.user_baseline, is_undecided
    )
    return solution._replace(doubt=check.custom.doubt) if check and check.custom else solution


def _choose_units(
    problem: Problem, penalty: Penalty, sample: Design | None, is_direct: bool
) -> tuple[Units, Geometry | None]:
    """Also the geometry, where Hessians are factored whole. The sample spares a pass if it can."""
    design, curvature = problem.design, problem.null_model.curvature
    if not (penalty.is_smooth and is_direct):
        moments = sample.moments() if sample else None
        if moments and not (moments.mean_square.all() and moments.baseline):
            moments = None  # A column that is constant in the sample would get no useful scale.
        return design.standard_units(penalty, curvature, moments), None
    ridge, geometry = penalty.ridge_per(curvature), None
    if sample:
        is_single = sample.float32_pays() and design.greatest_rank == design.data.n_cols
        geometry = sample.gram_geometry(ridge, is_single)
    # Columns that are independent in some of the rows are independent in all of them.
    is_full = geometry and geometry.rank == design.greatest_rank
    if not (geometry and is_full) or ridge.overflows_in(geometry.units):
        geometry = design.geometry(ridge, allow_float32=True)
    return geometry.units, geometry


def _hessians(
    problem: Problem,
    objective: RowObjective,
    geometry: Geometry | None,
    is_textbook: bool,
    is_at_null: bool,
) -> Hessians:
    """At the null model all rows have one curvature, so the Gram matrix gives the first Hessian."""
    outputs, size = problem.family.outputs, problem.size
    if geometry and (geometry.project or not isinstance(geometry.moments, Gram)):
        return whitened_hessians(objective, Whitened(geometry, outputs))
    if size > MOST_PARAMETERS:
        require_memory(6 * size**2, f"A Hessian of {size:,} parameters", "Use 'auto'.")
    single = not is_textbook and float32_pays(problem)
    hessians = DenseHessians(objective, single and (geometry is None or geometry.suits_float32))
    if geometry and objective.penalty.has_ridge:
        hessians.factor_rows = lambda x, value: factor_rows(
            objective, Whitened(geometry, outputs).basis, x, value
        )
    if is_at_null and geometry and isinstance(geometry.moments, Gram):
        hessians.seed(geometry.moments, list(problem.null_model.pair_curvatures))
    return hessians


def float32_pays(problem: Problem) -> bool:
    return problem.design.float32_pays(_FLOAT32_COLUMNS)


def working_set_step(objective: RowObjective) -> FactoredStep:
    """Steps under l1 or bounds, with a Hessian for only some of the columns, or with none."""
    hessians = working_set_hessians(objective)
    if objective.rows.data.is_in_memory:
        return WorkingSetStep(hessians)
    return FactoredStep(hessians, False, 0.0)


def _truncated_step(
    problem: Problem, objective: RowObjective, block: Block | None, products: float
) -> NewtonStep:
    """Steps without a Hessian. Their preconditioner follows the curvature of a likelihood."""
    is_fixed = problem.family.is_residual or problem.design.is_mostly_ridge(objective.penalty)
    scaling = None if is_fixed else partial(curvature_scaling, objective, block)
    return TruncatedStep(objective, problem.null_model.curvature, scaling, block, products)


def _start_from_null(
    problem: Problem,
    objective: RowObjective,
    is_textbook: bool,
    control: Control,
    start: "Floats | None",
) -> _Start:
    """The null model, unless a start was given that is not too much worse."""
    null = problem.null_parameters()
    if start is None and not is_textbook and objective.penalty.bounds is None:
        return _Start(null)
    baseline = objective.null_value(null)
    size = abs(baseline) if math.isfinite(baseline) else -1.0  # A user's loss may be negative.
    if start is None and not is_textbook:
        return _Start(null, size)
    if start is None or is_textbook or size < 0:
        return _Start(start, size)
    value = objective.start_value(start)
    if not value - baseline <= _HOPELESS * size and not _excludes_zero(objective.penalty, value):
        return _Start(null, size, _START_NOTE)
    return _Start(null if control.start_is_a_hint and value > baseline else start, size)


def _excludes_zero(penalty: Penalty, value: float) -> bool:
    """Whether the null model is out of bounds, so that a start of this value may well be better."""
    bounds = penalty.bounds
    return bounds is not None and value < np.inf and bool(np.any((bounds[0] > 0) | (bounds[1] < 0)))


def _start_from_sample(
    problem: Problem,
    objective: RowObjective,
    hessians: DenseHessians,
    sample: Design,
    geometry: Geometry | None,
    control: Control,
    start: "Floats | None",
) -> _Start | None:
    """Fit the sample roughly, and lend `hessians` its last Hessian. None if that fit is no use."""
    null, n, size = problem.null_model, sample.data.n_weighted, problem.size
    rows = ScaledRows(sample.data, problem.fit_intercept, objective.rows.units, problem.family)
    # A ridge worth four rows keeps the coefficient of a rare column from growing without end.
    part = RowObjective(rows, objective.penalty, 4 * null.curvature / n)
    own = _hessians(Problem(sample, problem.family), part, geometry, False, True)
    assert isinstance(own, DenseHessians)
    # Sampling leaves a relative gap of about size / n, so a fiftieth of that is near enough.
    step = FactoredStep(own, False, 0)
    criterion = NewtonCriterion(step, 0.02 * size / n, -1, None, None, True)
    run = Monitor(part, criterion, _SAMPLE_CONTROL)
    try:
        newton(part, step, LineSearch(part), run, problem.null_parameters(), polish=True)
    except NonFiniteStart:
        return None
    if run.outcome != Outcome.CONVERGED:
        return None
    first = start if start is not None and _is_within_noise(part, run.x, start) else run.x
    if start is not None and first is not start and not control.start_is_a_hint:
        return None
    # Rows far outside the sample can make its fit worse than none.
    if objective.start_value(first) > 1.2 * criterion.baseline:
        return None
    hessians.borrow(own)
    return _Start(first, criterion.baseline)


def _is_within_noise(part: RowObjective, fitted: Floats, start: Floats) -> bool:
    """Whether `start` is about as near to the optimum of all the rows as the sample's fit is.

    On the sample, that optimum is above the sample's own by dispersion * chi2(p) / (2 n), for p
    parameters. On all the rows, the sample's fit is above it by as much. So a start that is further
    off than the sample's fit shows a difference of more than twice that.
    """
    best, value = part.value_at(fitted), part.value_at(start)
    dispersion = 2 * abs(best) if part.rows.family.has_dispersion else max(2 * best, 1)
    n_free = int(np.count_nonzero(fitted)) + 3  # The 3 allows for the spread of chi2 at small p.
    return value - best <= dispersion * n_free / part.rows.data.n_weighted


def _smallest_equivalent(
    objective: RowObjective, geometry: Geometry | None, start: Floats
) -> Floats:
    """The smallest parameters with the start's predictions. No step would remove the rest."""
    rows = objective.rows
    table = start.reshape(rows.outputs, -1)
    if rows.outputs > 1 and objective.penalty.is_smooth:
        table = table - sum(table) / rows.outputs
    if geometry and geometry.project:
        x = rows.units.coordinates_of(table)
        table = rows.units.user_of(np.array([geometry.project(row) for row in x]))
    return table.ravel()


def fit_free_columns(problem: Problem, penalty: Penalty) -> Solution | None:
    """The fit of the columns that the penalty leaves free, if there are any.

    The whole problem has an optimum exactly when that fit has one, since a penalty or two bounds
    keep every other coefficient finite. Of a single bound, only the side matters.
    """
    if not penalty.has_free_columns:
        return None
    columns = np.flatnonzero(penalty.is_free)
    bounds = penalty.of_columns(columns).bounds
    cone = NO_PENALTY
    if bounds and np.isfinite(bounds).any():
        lower, upper = np.where(np.isfinite(bounds), 0, bounds)
        cone = Penalty(bounds=(lower, upper))
    return solve(problem.of_columns(columns), cone)


def _separating_vector(gains: Data) -> "Floats | None":
    """A vector v with `gains.X @ v >= 0` and not all zero, if there is one.

    It exists exactly when the logistic fit with all labels 1 has no optimum.
    """
    solution = solve(Problem(Design(gains, False), LOGISTIC), NO_PENALTY, NEWTON)
    return solution.separation.change[1:] if solution.separation else None
