"""From checked options and rows to a `Fit`. Every way of fitting a linear model ends here."""

from functools import partial

import numpy as np

from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._design.matches import matching_columns
from gdfast._fitting import caveats
from gdfast._fitting.arguments import showing_iterates
from gdfast._fitting.duplicates import share_among_duplicates
from gdfast._fitting.errors import add_errors
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import (
    present_parameters,
    read_start,
    settle_ties,
    split_parameters,
)
from gdfast._fitting.status import describe_outcome
from gdfast._inference.covariance import require_affordable
from gdfast._inference.informative import count_separated
from gdfast._inference.weights import find_weight_type
from gdfast._inputs.encoding import Encoding, label_columns
from gdfast._inputs.targets import Prepared
from gdfast._linear.large_factors import FactorHessians, factors_to_eliminate
from gdfast._linear.pilot import with_parameter
from gdfast._linear.problem import Problem
from gdfast._linear.solution import Solution
from gdfast._linear.solve import solve
from gdfast._losses.penalty import Penalty
from gdfast._results.model import Details, Fit
from gdfast._results.runs import ConvergenceWarning, Status
from gdfast._solvers.monitor import NonFiniteStart
from gdfast.methods import FirstOrder


def fit_rows(
    options: Options, rows: Prepared, encoding: Encoding | None = None, has_offset: bool = False
) -> tuple[Fit, Warning | None]:
    """The model, and what to warn of. `NonFiniteStart` is left for the caller to explain."""
    data, family, classes = rows
    penalty, fit_intercept = options.penalty, options.fit_intercept
    weight_type = options.weight_type or find_weight_type(data, family, options.covariance)
    family = family.adapted(data)
    problem = Problem(Design(data, fit_intercept), family)
    if options.request or options.is_standardised is not None:
        options.read_columns(data.n_cols, encoding)
        penalty = options.penalty_for(problem.design)
    if options.covariance:
        require_affordable(problem, options.covariance)
        problem.design.needs_float64_gram = True
    shape = (family.outputs, problem.width) if family.outputs > 1 else (problem.width,)
    start, control, bar = None, options.control, options.bar
    if options.init is not None:
        start = read_start(options.init, shape, fit_intercept, control.seed, encoding)
    if control.record_path or control.callback is not None:
        present = partial(present_parameters, shape=shape, fit_intercept=fit_intercept)
        control = showing_iterates(control, problem.size, present)

    try:
        if family.needs_pilot:
            problem = Problem(problem.design, with_parameter(problem, penalty))
        method = None if options.is_automatic else options.method
        solution = solve(problem, penalty, method, control, start)
        run, geometry = solution.run, solution.geometry
        if bar and bar.forced:
            bar(run.n_iter, run.value)
    finally:
        if bar:
            bar.close()
    if not run.is_representable():
        raise NonFiniteStart

    history = run.history()
    if history.path is not None:
        history = history._replace(path=present(history.path))
    status, message, is_unwanted = describe_outcome(
        solution, history, options.method, problem, penalty, control, encoding
    )
    coef, intercept = split_parameters(run.x, shape, penalty)
    weight = data.total_weight * data.weight_unit
    null_loss, constant = _quick_statistics(problem, geometry)
    model = Fit(
        status,
        message + solution.note,
        run.n_iter,
        solution.method,
        history,
        problem.family.argument,
        coef,
        intercept,
        run.value,
        geometry.rank if geometry else None,
        label_columns(geometry.dependent_columns, encoding) if geometry else None,
        classes,
        Details(
            data.n_weighted,
            weight,
            fit_intercept,
            has_offset,
            penalty.l2,
            penalty.l1,
            weight_type,
            null_loss if fit_intercept else None,
            constant,
        ),
        encoding,
    )
    if remark := problem.family.remark:
        model.message, model.details = (
            f"{model.message} {remark}",
            model.details._replace(remark=remark),
        )
    _complete(model, options, problem, penalty, solution)
    caveat = model.details.caveat
    if is_unwanted:
        return model, ConvergenceWarning(f"{message} {caveat}".strip())
    return model, UserWarning(caveat) if caveat else None


def _quick_statistics(
    problem: Problem, geometry: Geometry | None
) -> tuple[float | None, float | None]:
    """Those of the family. Least squares has them in its moments, which spares a look at y."""
    data, family = problem.data, problem.family
    is_plain = family.is_quadratic and data.is_in_memory and data.weight is None
    if is_plain and geometry and geometry.moments.rows.data is data:
        return geometry.moments.user_baseline, 0.0
    return family.quick_statistics(data, lambda: problem.null_model)


def _share_among_duplicates(model: Fit, problem: Problem, penalty: Penalty) -> None:
    """Where the solver has used a sample's moments, they are tried first, to spare a pass."""
    sample = problem.sample() if problem.prefers_hessian(penalty) else None
    if sample and not matching_columns(sample.moments(), penalty, np.atleast_2d(model.coef)):
        return
    intercept = share_among_duplicates(
        model.coef, model.intercept, penalty, problem.design.moments(), problem.family
    )
    model.intercept = intercept if model.coef.ndim > 1 else float(intercept)


def _complete(
    model: Fit, options: Options, problem: Problem, penalty: Penalty, solution: Solution
) -> None:
    """Choose among equal optima, mark what the data leave open, and add any errors."""
    encoding = model.encoding
    if penalty.bounds or options.is_standardised is not None:
        is_scaled = options.is_standardised is not None
        model.details = model.details._replace(bounds=penalty.bounds, standardize=is_scaled)
    has_levels = encoding is not None and encoding.has_factors and model.converged
    if options.request and options.request.standardize:
        model.details = model.details._replace(spreads=options.spreads_of(problem.design))
    if penalty.has_lasso and model.converged and options.settles_ties:
        _share_among_duplicates(model, problem, penalty)
    if (has_levels or model.coef.ndim > 1) and model.converged and options.settles_ties:
        before = penalty.value(model.coef)
        factors = encoding if options.fit_intercept else None
        model.intercept = settle_ties(model.coef, model.intercept, factors, penalty)
        # A run that stopped at a loose tol may not have had the least penalty for its fit.
        model.objective -= before - penalty.value(model.coef)
    if penalty.is_zero:
        caveats.add_dependence(model, problem, solution)
        # First-order methods stop too early to show which residuals lie within the threshold.
        if has_levels and problem.family.is_robust and not isinstance(options.method, FirstOrder):
            caveats.add_flat_levels(model, problem)
    elif problem.data.is_sparse and (chosen := factors_to_eliminate(problem, penalty)):
        known = None if solution.rest else solution.factors
        caveats.add_dependence_under_ridge(model, known or FactorHessians(problem, penalty, chosen))
    elif not (penalty.is_uniform and (penalty.has_lasso or penalty.has_ridge)):
        caveats.add_dependence_of_some(model, problem, penalty, solution.geometry)
    if solution.separation and model.status is Status.separated:
        count = count_separated(problem, solution)
        caveats.add_separation(model, solution.separation, count)
        caveats.add_open_parameters(model, problem, penalty, solution)
    if options.covariance:
        add_errors(model, problem, penalty, options.covariance, solution)
