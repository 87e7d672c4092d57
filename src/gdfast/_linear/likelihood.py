"""Newton's method for every fit but plain least squares: its route, its start and its Hessians."""

import math
from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import whole_factors
from gdfast._design.decompose import analyse, is_float32_worthwhile
from gdfast._design.geometry import Geometry, from_gram, greatest_rank
from gdfast._design.moments import Gram
from gdfast._design.whitened import Whitened
from gdfast._linear.convergence import NewtonCriterion, has_stray_units
from gdfast._linear.hessians import DenseHessians, Hessians
from gdfast._linear.newton_step import FactoredStep, TruncatedStep
from gdfast._linear.objective import RowObjective
from gdfast._linear.preconditioners import Block, curvature_scaling, dense_block
from gdfast._linear.separation import Inspector
from gdfast._linear.solution import Solution
from gdfast._linear.special_hessians import (
    factor_rows,
    whitened_hessians,
    working_set_hessians,
)
from gdfast._linear.starts import NullModel, null_model, sample_of
from gdfast._linear.units import measure, standardised, use_measured_units
from gdfast._losses.family import Loss
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import Control
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor, NonFiniteStart, Outcome
from gdfast._solvers.newton import newton
from gdfast._types import Floats
from gdfast.methods import Newton

QUIET = Control(1e-12, 500, -1.0, False, None, None)
_DEFAULT = Newton()
# A fit needs about three Hessians, or some hundreds of products with one. They cost the same near
# this many parameters.
_MOST_PARAMETERS = 3000
_FEW_PARAMETERS = 200
_HOPELESS = 10  # times the null objective; exponential losses are slow to leave such a start
_WIDE_ENTRIES = 1 << 24  # with fewer rows than columns, the direct route copies X
_SMALL_WORK = 1e7  # a millisecond of products, which is too little to save by iterating
_FLOAT32_FROM = 15  # columns; these Hessians only steer, so float32 costs no extra pass
_CG_NOTE = " The steps came from conjugate gradients, with no Hessian formed."


def prefers_hessian(user: RowObjective) -> bool:
    """Whether to factor Hessians, by their cost against that of passes over the rows."""
    n, p = user.data.n_weighted, user.size
    if p <= _FEW_PARAMETERS:
        return True
    if n < user.width and not user.l1 and (n * user.outputs) ** 2 * p <= _SMALL_WORK:
        return True
    if user.data.is_sparse:  # passes are cheap, so the factorisation decides
        return p <= min(n, _MOST_PARAMETERS) and p**3 <= 3e4 * n * user.data.entries_per_row
    if n < user.width:  # the Hessian is formed within the span of the rows
        size = n * user.outputs
        return not user.l1 and size * p <= _WIDE_ENTRIES and size <= _MOST_PARAMETERS
    if user.loss.name == "squared" and not user.l1:
        return p <= 2 * _MOST_PARAMETERS
    return p * (1 + 4 * p / (3 * n * user.outputs)) <= _MOST_PARAMETERS and not (user.l1 and p > n)


def solve(
    user: RowObjective, method: Newton, start: "Floats | None", control: Control, is_direct: bool
) -> Solution:
    null, is_textbook = null_model(user), not method.line_search
    sample = geometry = None
    hessians: Hessians | None
    if is_direct:
        sample = None if start is not None or is_textbook else sample_of(user, null)
        rows, geometry = _survey(user, sample, null)
        hessians = _hessians(rows, geometry, null, is_textbook, start is None)
    else:
        rows = standardised(user, measure(user), null.curvature)
        hessians = working_set_hessians(rows) if user.l1 else None

    first, baseline, error = None if is_textbook else null.parameters, -1.0, 0.0
    note = "" if hessians else _CG_NOTE
    if start is not None or is_textbook:
        baseline = rows.at(rows.coordinates_of(null.parameters))[0]
    if start is not None:
        start = _without_idle_parts(rows, geometry, start)
        if is_textbook or rows.start_value(start) <= _HOPELESS * baseline:
            first = start
        else:
            note += " init was far worse than the intercept alone, so it was not used."
    elif sample and isinstance(hessians, DenseHessians):
        warm = _warm_start(hessians, rows, sample, geometry, null)
        if warm:
            (first, baseline), error = warm, 1.5 * math.sqrt(rows.size / sample.n_weighted)

    block = None if hessians else dense_block(rows, null.curvature)
    newton_step = (
        FactoredStep(hessians, is_textbook, error) if hessians else _truncated(rows, null, block)
    )
    inspector = None if user.loss.is_residual else Inspector(rows, geometry, block, _separate)
    moments = geometry.moments if geometry else None
    criterion = NewtonCriterion(newton_step, control.tol, baseline, moments, inspector, False)
    run = control.monitor(rows, criterion)
    newton(rows, newton_step, None if is_textbook else LineSearch(rows), run, first, polish=True)
    separation = inspector.separation if inspector else None
    is_undecided = bool(inspector and inspector.is_undecided)
    return Solution(run, method, geometry, note, separation, criterion.user_baseline, is_undecided)


def _truncated(rows: RowObjective, null: NullModel, block: Block | None) -> TruncatedStep:
    """Steps without a Hessian. Their preconditioner follows the curvature of a likelihood."""
    # On wide dense data most directions have only the ridge, which any scaling would make uneven.
    is_mostly_ridge = rows.l2 and not rows.data.is_sparse and rows.data.n_weighted < rows.width
    if rows.loss.is_residual or is_mostly_ridge:
        return TruncatedStep(rows, null.curvature, None, block)
    return TruncatedStep(rows, null.curvature, partial(curvature_scaling, rows, block), block)


def _survey(
    user: RowObjective, sample: Data | None, null: NullModel
) -> tuple[RowObjective, Geometry | None]:
    """The objective in units of its own, and the geometry of its columns unless there is an l1."""
    rows, ridge = user.like(), user.l2 / null.curvature
    if user.l1:
        moments = measure(user.like(sample))
        if sample and not (moments.columns[1][1:].all() and moments.baseline):
            moments = measure(user)  # what is constant in the sample has no unit there
        return standardised(user, moments, null.curvature), None
    geometry, factors = None, whole_factors(user.data.X) if user.l2 else ()
    if sample:  # columns that are independent in some rows are independent in all
        columns = RowObjective(sample, ridge, user.fit_intercept)
        columns.use_sample_units()
        geometry = from_gram(columns, is_float32_worthwhile(sample) and not factors, factors)
    if geometry is None or geometry.rank < greatest_rank(user, factors):
        geometry = analyse(RowObjective(user.data, ridge, user.fit_intercept), allow_float32=True)
    if has_stray_units(geometry.moments):
        columns = RowObjective(user.data, ridge, user.fit_intercept)
        use_measured_units(columns, geometry.moments)
        geometry = from_gram(columns, False) or geometry
    rows.use_units_of(geometry.moments.objective)
    return rows, geometry


def _hessians(
    rows: RowObjective, geometry: Geometry | None, null: NullModel, is_textbook: bool, seeds: bool
) -> Hessians:
    if geometry and (geometry.project or not isinstance(geometry.moments, Gram)):
        return whitened_hessians(rows, Whitened(geometry, rows.outputs))
    if rows.size > _MOST_PARAMETERS:
        require_memory(6 * rows.size**2, f"A Hessian of {rows.size:,} parameters", "Use 'auto'.")
    single = not is_textbook and is_float32_worthwhile(rows.data, _FLOAT32_FROM)
    hessians = DenseHessians(rows, single and (geometry is None or geometry.is_well_conditioned))
    if geometry and rows.l2:
        hessians.factor_rows = lambda x, value: factor_rows(
            rows, Whitened(geometry, rows.outputs).basis, x, value
        )
    if seeds and not is_textbook and geometry and isinstance(geometry.moments, Gram):
        hessians.seed(geometry.moments, null.factors)
    return hessians


def _warm_start(
    hessians: DenseHessians,
    rows: RowObjective,
    sample: Data,
    geometry: Geometry | None,
    null: NullModel,
) -> "tuple[Floats, float] | None":
    """Fit the sample roughly, and lend its Hessian. Returns the parameters and the baseline."""
    part = rows.like(sample)
    part.use_units_of(rows)
    # It keeps a column that the sample barely shows from running off, or from having no curvature.
    part.add_ridge(4 * null.curvature / sample.n_weighted)
    own = _hessians(part, geometry, null, False, True)
    assert isinstance(own, DenseHessians)
    newton_step, tol = FactoredStep(own, False, 0), 0.02 * rows.size / sample.n_weighted
    criterion = NewtonCriterion(newton_step, tol, -1, None, None, True)
    run = Monitor(part, criterion, 30, -1, False, None, None)
    try:
        newton(part, newton_step, LineSearch(part), run, null.parameters, polish=True)
    except NonFiniteStart:
        return None
    # Rows far outside the sample can make its fit worse than none.
    if run.outcome != Outcome.CONVERGED or rows.start_value(run.x) > 1.2 * criterion.baseline:
        return None
    hessians.borrow(own)
    return run.x, criterion.baseline


def _without_idle_parts(rows: RowObjective, geometry: Geometry | None, start: Floats) -> Floats:
    """Remove from a start what changes no prediction, and so what no step would remove."""
    table = start.reshape(rows.outputs, -1)
    if rows.outputs > 1 and not rows.l1:
        table = table - table.mean(axis=0)
    if geometry and geometry.project:
        x = rows.coordinates_of(table.ravel()).reshape(table.shape)
        return rows.user_of(np.ravel([geometry.project(row) for row in x]))
    return table.ravel()


def _separate(gains: Data) -> "Floats | None":
    """A logistic model in which every row is a success has an optimum unless there is such a v."""
    user = RowObjective(gains, 0, False, Loss("logistic"))
    solution = solve(user, _DEFAULT, None, QUIET, True)
    if solution.separation is None or solution.geometry is None:
        return None
    return solution.separation.direction[1:] * solution.geometry.moments.objective.units[1]
