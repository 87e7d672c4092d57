"""Adds to a `Fit` its standard errors, and the statistics that take passes over the rows."""

from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._fitting.caveats import FLAT_LEVELS, FLAT_QUANTILES, name_parameters
from gdfast._inference.covariance import Errors, Request, standard_errors
from gdfast._inputs import arrays
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.forms import Unencoded
from gdfast._inputs.targets import Prepared
from gdfast._linear.custom_check import few_curved_rows
from gdfast._linear.problem import Problem
from gdfast._linear.solution import Solution
from gdfast._linear.solve import solve
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._results.estimates import shown_parameters
from gdfast._results.model import Fit, FittedRows
from gdfast._results.runs import Status

_LEVERAGE_ONE = (
    "they rest on a row of leverage one, such as the only row of a level or a far outlier in X, or "
    "on rows that are predicted all but perfectly. Such residuals are zero whatever the noise. "
    "Merge or drop such levels, and look for codes such as 9999999 that stand for a missing value."
)
_NARROW_LOSS = (
    " A loss whose scale is far below the residuals also leaves all the curvature to a few rows. "
    "If so, give it a larger scale."
)


def add_errors(
    model: Fit, problem: Problem, penalty: Penalty, kind: str, solution: Solution
) -> None:
    """Fill in the standard errors, and say which do not exist."""
    details, family = model.details, problem.family
    request = Request(kind, details.weight_type == "frequency")
    if model.status is not Status.separated:
        solution = solution._replace(separation=None, rest=None)
    x = arrays.by_output(model.intercept, model.coef).ravel()
    if model.status is Status.diverged:
        errors = Errors.lacking(problem, "there is no optimum for them to describe")
    elif solution.doubt and model.status is Status.stalled:
        errors = Errors.lacking(problem, "the fit is not known to be a minimum")
    elif family.is_custom and not penalty.has_ridge and (few := few_curved_rows(problem.rows(), x)):
        errors = Errors.lacking(problem, few)
    else:
        mean_loss = model.deviance / 2 / details.total_weight
        with np.errstate(all="ignore"):
            errors = standard_errors(problem, penalty, x, mean_loss, request, solution)
    undetermined = tuple(sorted({*details.undetermined, *errors.undetermined, *errors.flat}))
    separated: tuple[int, ...] = ()
    if solution.separation:
        errors = errors._replace(undetermined=(), flat=())
        separated = tuple(np.intersect1d(undetermined, shown_parameters(model)).tolist())
        for table in (errors.values, errors.contrasts):
            if table is not None:
                table[..., list(undetermined)] = np.nan
    values = errors.values if family.outputs > 1 else errors.values[0]
    model.stderr, model.intercept_stderr = values[..., 1:], values[..., 0][()]
    model.contrast_stderr, model._correlation = errors.contrasts, errors.correlation
    dependence = details.caveat if errors.reason or solution.separation else ""
    flat = FLAT_QUANTILES if family.has_kink else FLAT_LEVELS
    lone = _LEVERAGE_ONE + _NARROW_LOSS * family.is_custom
    causes = _describe(errors, separated, model.encoding, flat, lone)
    model.details = details._replace(
        covariance=kind,
        degrees_of_freedom=errors.degrees_of_freedom,
        undetermined=undetermined,
        caveat=f"{dependence} {causes}".strip(),
        dispersion=errors.dispersion,
        n_clusters=errors.n_clusters,
        n_singletons=errors.n_singletons,
    )
    _complete_statistics(model, problem, request.counts_rows)


def keep_rows(model: Fit, X: Any, offset: Any, rows: Prepared) -> None:
    """For `Fit.effects`, unless those are the same in all rows."""
    data, family = rows.data, rows.family
    if model.formula or not family.has_identity_link:
        bare = Data(np.empty((data.n_rows, 0)), data.y, data.weight, 0, data.offset)
        table = X.table if isinstance(X, Unencoded) else X
        model._fitted_rows = FittedRows(table, offset, bare, family.with_settings(model.loss))


def _complete_statistics(model: Fit, problem: Problem, counts_rows: bool) -> None:
    details, data = model.details, problem.data
    null_loss, constant = details.null_loss, details.likelihood_constant
    if null_loss is None:
        null_loss = solve(problem.of_columns(np.empty(0, np.intp)), NO_PENALTY).run.value
    if constant is None:
        deviance = model.deviance if details.dispersion else 0.0  # Else it is only rounding.
        with np.errstate(all="ignore"):
            constant = problem.family.likelihood_constant(data, counts_rows, deviance)
    model.details = details._replace(null_loss=null_loss, likelihood_constant=constant)


def _describe(
    errors: Errors, separated: tuple[int, ...], encoding: Encoding | None, flat: str, lone: str
) -> str:
    if errors.reason:
        return f"The standard errors are NaN, because {errors.reason}."
    causes = [
        (
            "standard",
            errors.undetermined,
            "the columns are dependent, so the data do not determine "
            "their coefficients. Drop some of them.",
        ),
        ("standard", separated, "there is no optimum for them to describe."),
        ("standard", errors.flat, flat),
        (
            "standard",
            errors.unsupported,
            "of the rows that bear on them, too few lie beyond the quantile for each one that the "
            "fit passes through. That happens far in a tail, with small groups, and where many "
            "targets are tied at the quantile. Take a level nearer to 0.5, or merge small groups.",
        ),
        ("robust", errors.unchecked, lone),
        (
            "two-way",
            errors.negative,
            "their variances came out negative, as they can with few "
            "clusters. Cluster by one set of labels.",
        ),
    ]
    return " ".join(
        f"The {kind} errors of {name_parameters(positions, encoding)} are NaN: {cause}"
        for kind, positions, cause in causes
        if positions
    )
