"""Adds to a `Fit` its standard errors, and what its data leave open."""

import numpy as np

from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._fitting.status import name_columns
from gdfast._inference.covariance import Errors, errors_within_bounds
from gdfast._inference.dependence import (
    find_undetermined_parameters,
    flat_parameters,
    separated_parameters,
    undetermined_among,
    undetermined_parameters,
)
from gdfast._inputs import arrays
from gdfast._inputs.encoding import Encoding, label_columns
from gdfast._linear.problem import Problem
from gdfast._linear.separation import Separation
from gdfast._losses.penalty import Penalty
from gdfast._results.model import Fit

_FLAT_LEVELS = (
    "none of their rows has a residual within delta, so a range of values fits equally well. Merge "
    "such levels, or raise delta."
)


def add_dependence(model: Fit, design: Design, geometry: Geometry | None) -> None:
    """Mark the coefficients of dependent columns.

    Only a frame gets a caveat, or a search where the solver did not find the rank: its dummies are
    gdfast's own, so its user cannot see which columns they repeat.
    """
    if geometry:
        undetermined = undetermined_parameters(geometry) if geometry.dependent_columns else ()
    elif model.encoding:
        undetermined = find_undetermined_parameters(design)
        model.dependent_columns = label_columns(_columns(undetermined), model.encoding)
    else:
        return
    _mark_undetermined(model, undetermined)


def add_dependence_of_some(
    model: Fit, problem: Problem, penalty: Penalty, geometry: Geometry | None
) -> None:
    """The same among the columns that no penalty or bound holds in place."""
    if geometry.dependent_columns if geometry else model.encoding:
        is_held = np.atleast_2d(penalty.is_at_bound(model.coef)).any(axis=0)
        columns = np.flatnonzero(penalty.is_unpenalised & ~is_held)
        _mark_undetermined(model, undetermined_among(problem, columns))


def _mark_undetermined(model: Fit, undetermined: tuple[int, ...]) -> None:
    if not undetermined:
        return
    caveat = ""
    if model.encoding:
        columns = name_parameters(undetermined, model.encoding)
        caveat = (
            f"The data do not determine the coefficients of {columns}: the columns are dependent. "
            "Predictions hold only for rows with the same dependence. Drop some of the columns, or "
            "add l2."
        )
    model.details = model.details._replace(undetermined=undetermined, caveat=caveat)


def add_flat_levels(model: Fit, problem: Problem) -> None:
    """Mark the levels of an unpenalised Huber fit that have no residual within delta."""
    x = arrays.by_output(model.intercept, model.coef).ravel()
    undetermined = model.details.undetermined
    if flat := tuple(j for j in flat_parameters(problem, x) if j not in undetermined):
        columns = name_parameters(flat, model.encoding)
        sentence = f"The data do not determine the coefficients of {columns}: {_FLAT_LEVELS}"
        model.details = model.details._replace(
            undetermined=tuple(sorted(undetermined + flat)),
            caveat=f"{model.details.caveat} {sentence}".strip(),
        )


def add_separation(model: Fit, separation: Separation) -> None:
    """Mark the coefficients that would grow for ever."""
    undetermined = {*model.details.undetermined, *separated_parameters(separation, model.coef)}
    model.details = model.details._replace(undetermined=tuple(sorted(undetermined)))


def add_errors(model: Fit, problem: Problem, penalty: Penalty, covariance: str) -> None:
    """Fill in the standard errors, and say which do not exist."""
    details = model.details
    if model.status in ("separated", "diverged"):
        errors = Errors.lacking(problem, "there is no optimum for them to describe")
    else:
        x = arrays.by_output(model.intercept, model.coef).ravel()
        mean_loss = model.deviance / 2 / details.total_weight
        with np.errstate(all="ignore"):
            errors = errors_within_bounds(
                problem, penalty, x, mean_loss, covariance, details.weight_type == "frequency"
            )
    values = errors.values if problem.family.outputs > 1 else errors.values[0]
    model.stderr, model.intercept_stderr = values[..., 1:], values[..., 0][()]
    model.contrast_stderr = errors.contrasts
    model.details = details._replace(
        covariance=covariance,
        degrees_of_freedom=errors.degrees_of_freedom,
        undetermined=tuple(sorted({*details.undetermined, *errors.undetermined, *errors.flat})),
        caveat=_describe(errors, details.caveat, model.encoding),
    )


def _describe(errors: Errors, dependence: str, encoding: Encoding | None) -> str:
    if errors.reason:
        return f"{dependence} The standard errors are NaN, because {errors.reason}.".strip()
    sentences = []
    if errors.undetermined:
        sentences.append(
            f"The standard errors of {name_parameters(errors.undetermined, encoding)} are NaN: the "
            "columns are dependent, so the data do not determine their coefficients. Drop some of "
            "them."
        )
    if errors.flat:
        sentences.append(
            f"The standard errors of {name_parameters(errors.flat, encoding)} are NaN: "
            + _FLAT_LEVELS
        )
    if errors.unchecked:
        sentences.append(
            f"The robust errors of {name_parameters(errors.unchecked, encoding)} are NaN: they "
            "rest on a row of leverage one, such as the only row of a level, whose residual is "
            "zero whatever its noise. Merge or drop such levels."
        )
    return " ".join(sentences)


def name_parameters(positions: tuple[int, ...], encoding: Encoding | None) -> str:
    """Numeric columns come first, since a factor's many levels would crowd them out."""
    columns = _columns(positions)
    if encoding:
        numeric = {span.start for variable, span in encoding.spans() if variable.levels is None}
        columns = tuple(sorted(columns, key=lambda j: j not in numeric))
    return name_columns(columns, encoding) if columns else "the intercept"


def _columns(positions: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(j - 1 for j in positions if j)
