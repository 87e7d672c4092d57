"""Adds to a `Fit` its standard errors, and what its data leave open."""

import numpy as np

from gdfast._design.geometry import Geometry
from gdfast._factors.design import Rank
from gdfast._fitting.status import name_columns
from gdfast._inference.dependence import (
    find_rank,
    flat_parameters,
    separated_parameters,
    undetermined_among,
    undetermined_parameters,
)
from gdfast._inputs import arrays
from gdfast._inputs.encoding import Encoding, label_columns
from gdfast._linear.large_factors import FactorHessians
from gdfast._linear.problem import Problem
from gdfast._linear.separated_rows import other_rows
from gdfast._linear.separation import Separation
from gdfast._linear.solution import Solution
from gdfast._losses.penalty import Penalty
from gdfast._results.estimates import shown_parameters
from gdfast._results.model import Fit

FLAT_LEVELS = (
    "none of their rows has a residual within delta, so a range of values fits equally well. Merge "
    "such levels, or raise delta."
)
FLAT_QUANTILES = "none of their rows lies near the fit, so a range of values fits equally well."


def add_dependence(model: Fit, problem: Problem, solution: Solution) -> None:
    """Mark the coefficients of dependent columns.

    Only a frame gets a caveat, or a search where the solver did not find the rank: its dummies are
    gdfast's own, so its user cannot see which columns they repeat.
    """
    if geometry := solution.geometry:
        undetermined = undetermined_parameters(geometry) if geometry.dependent_columns else ()
    elif model.encoding:
        rank = _rank_of_all_rows(problem, solution)
        undetermined = rank.undetermined
        add_rank(model, rank)
    else:
        return
    _mark_undetermined(model, undetermined)


def add_rank(model: Fit, rank: Rank) -> None:
    model.rank = rank.n_free - model.details.fit_intercept if rank.is_certain else None
    model.dependent_columns = label_columns(_columns(rank.undetermined), model.encoding)


def _rank_of_all_rows(problem: Problem, solution: Solution) -> Rank:
    if solution.is_full_rank:
        return Rank(problem.width - (not problem.fit_intercept), True, ())
    if solution.factors and not solution.rest:
        return solution.factors.rank[0]
    return find_rank(problem.design)


def add_dependence_under_ridge(model: Fit, factors: FactorHessians) -> None:
    rank, undetermined = factors.rank
    add_rank(model, rank)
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
    # Absorbed levels are often undetermined, as those of unconnected groups are, and do no harm.
    shown = set(shown_parameters(model).tolist())
    if model.encoding and (named := tuple(j for j in undetermined if j in shown)):
        columns = name_parameters(named, model.encoding)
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
        sentence = f"The data do not determine the coefficients of {columns}: {FLAT_LEVELS}"
        model.details = model.details._replace(
            undetermined=tuple(sorted(undetermined + flat)),
            caveat=f"{model.details.caveat} {sentence}".strip(),
        )


def add_separation(model: Fit, separation: Separation, n_rows: int = 0) -> None:
    """Mark the coefficients that would grow for ever. So many rows are predicted perfectly."""
    undetermined = {*model.details.undetermined, *separated_parameters(separation, model.coef)}
    model.details = model.details._replace(
        undetermined=tuple(sorted(undetermined)), n_separated=n_rows
    )


def add_open_parameters(model: Fit, problem: Problem, penalty: Penalty, solution: Solution) -> None:
    """Mark those that only separated rows bear on, since one direction need not move them all."""
    assert solution.separation
    rest = solution.rest.data if solution.rest else other_rows(problem, solution.separation)
    is_held = np.atleast_2d(penalty.is_at_bound(model.coef)).any(axis=0)
    columns = np.flatnonzero(penalty.is_unpenalised & ~is_held)
    if rest is None:
        found = tuple(np.r_[0, 1 + columns][int(not problem.fit_intercept) :].tolist())
    elif solution.rest and solution.factors:
        found = solution.factors.rank[1]
    else:
        others = solution.rest or problem.with_data(rest)
        is_all = len(columns) == rest.n_cols
        found = (
            find_rank(others.design).undetermined if is_all else undetermined_among(others, columns)
        )
    undetermined = tuple(sorted({*model.details.undetermined, *found}))
    model.details = model.details._replace(undetermined=undetermined)


def name_parameters(positions: tuple[int, ...], encoding: Encoding | None) -> str:
    """Numeric columns come first, since a factor's many levels would crowd them out."""
    columns = _columns(positions)
    if encoding:
        numeric = {span.start for variable, span in encoding.spans() if variable.levels is None}
        columns = tuple(sorted(columns, key=lambda j: j not in numeric))
    return name_columns(columns, encoding) if columns else "the intercept"


def _columns(positions: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(j - 1 for j in positions if j)
