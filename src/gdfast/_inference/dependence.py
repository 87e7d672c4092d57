"""Which parameters of a fit the data do not determine."""

from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._data.units import Units
from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._design.null_vectors import random_flat_vector
from gdfast._factors.design import Rank
from gdfast._linear.clipping import residual_sizes
from gdfast._linear.large_factors import FactorHessians, factors_to_eliminate
from gdfast._linear.problem import Problem
from gdfast._linear.separation import Separation
from gdfast._losses.penalty import NO_PENALTY
from gdfast._losses.squared import SQUARED
from gdfast._types import Floats, Indices

CANCELLED = 1e-9  # A sum below this share of its terms is taken to be zero.
_FLAT = 1e-14  # Along standardised columns, conjugate gradients cannot resolve less curvature.
LEAST_PART = 1e-5  # An entry of a direction counts as zero below this share of the largest one.


def undetermined_parameters(geometry: Geometry) -> tuple[int, ...]:
    """Their positions, with 0 for the intercept and 1 for the first column."""
    positions = tuple(j + 1 for j in geometry.dependent_columns)
    moments, project = geometry.moments, geometry.project
    if not (project and moments.rows.fit_intercept):
        return positions
    if not moments.uncentred_norm.take(geometry.dependent_columns).any():
        return positions  # Columns of zeros do not repeat the intercept.
    x = np.sin(1.0 + np.arange(moments.rows.width))  # Any vector with no pattern will do.
    is_free = _moves_intercept(geometry.units, x - project(x), CANCELLED)
    return (0, *positions) if is_free else positions


def find_rank(design: Design) -> Rank:
    """For a fit that factored no Hessian, and so has no geometry."""
    problem = Problem(design, SQUARED)
    if chosen := factors_to_eliminate(problem, NO_PENALTY):
        return FactorHessians(problem, NO_PENALTY, chosen).rank[0]
    if problem.prefers_hessian(NO_PENALTY):
        geometry = design.geometry(allow_float32=True)
        return Rank(geometry.rank + design.fit_intercept, True, undetermined_parameters(geometry))
    undetermined = _search_without_hessian(design)
    return Rank(problem.width - (not design.fit_intercept), False, undetermined)


def _search_without_hessian(design: Design) -> tuple[int, ...]:
    rows = design.rows(design.standard_units(NO_PENALTY, 1.0))
    if (null := random_flat_vector(rows)) is None:
        return ()
    half_curvature, _ = rows.gram_times(null)
    if 2 * half_curvature > _FLAT * (null @ null):
        return ()
    null[np.abs(null) <= LEAST_PART * np.abs(null).max()] = 0
    positions = tuple((np.flatnonzero(null[1:]) + 1).tolist())
    is_free = rows.fit_intercept and _moves_intercept(rows.units, null, LEAST_PART)
    return (0, *positions) if is_free else positions


def undetermined_among(problem: Problem, columns: Indices) -> tuple[int, ...]:
    """The same if all but these columns have known coefficients."""
    if not len(columns):
        return ()
    found = find_rank(problem.of_columns(columns).design).undetermined
    return tuple(np.r_[0, 1 + columns][list(found)].tolist())


def flat_parameters(problem: Problem, x: Floats) -> tuple[int, ...]:
    """Those that can move from Huber's optimum x at no cost, as the loss is linear beyond delta."""
    inside = problem.data.derive(partial(_within_threshold, x, problem.family.delta))
    if inside is None:
        return tuple(range(not problem.fit_intercept, problem.width))
    return find_rank(Design(inside, problem.fit_intercept)).undetermined


def _within_threshold(x: Floats, delta: float, data: Data) -> Data | None:
    """The same rows with no targets, and with no weight where the loss is linear."""
    is_inside = residual_sizes(x, data) < delta * (1 - CANCELLED)
    weight = np.asarray(is_inside & (data.weight is None or data.weight > 0), np.float64)
    return Data(data.X, np.zeros(data.n_rows), weight, data.n_threads) if weight.any() else None


def separated_parameters(separation: Separation, coef: Floats) -> tuple[int, ...]:
    """The positions of those that move along the direction of separation."""
    direction, change = (
        v.reshape(-1, coef.shape[-1] + 1) for v in (separation.direction, separation.change)
    )
    if len(direction) > 1:  # What all the classes share changes no probability.
        direction, change = direction - direction[0], change - change[0]
    parts = np.abs(direction).max(axis=0)
    largest = parts.max()
    parts[0] = np.abs(change[:, 0]).max()
    return tuple(np.flatnonzero(parts > LEAST_PART * largest).tolist())


def _moves_intercept(units: Units, direction: Floats, share: float) -> bool:
    """Whether the intercept in the user's units changes along a direction in these units."""
    terms = direction[1:] * units.centre * units.scale
    return bool(abs(direction[0] - terms.sum()) > LEAST_PART + share * np.abs(terms).sum())
