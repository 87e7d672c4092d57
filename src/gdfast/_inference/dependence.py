"""Which parameters of a fit the data do not determine."""

from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._design.decompose import analyse
from gdfast._design.geometry import Geometry
from gdfast._design.null_vectors import random_flat_vector
from gdfast._linear.clipping import residual_sizes
from gdfast._linear.likelihood import prefers_hessian
from gdfast._linear.objective import RowObjective
from gdfast._linear.separation import Separation
from gdfast._linear.units import measure, standardised
from gdfast._types import Floats

_ROUNDING = 1e-9  # A smaller share of the terms of a sum is what cancellation leaves.
_FLAT = 1e-14  # Along standardised columns, conjugate gradients cannot resolve less curvature.
_NAMED = 1e-5  # The least part in a null vector for which a column counts, beside the largest.


def undetermined_parameters(geometry: Geometry) -> tuple[int, ...]:
    """Their positions, with 0 for the intercept and 1 for the first column."""
    positions = tuple(j + 1 for j in geometry.dependent_columns)
    objective, project = geometry.moments.objective, geometry.project
    if not (project and objective.fit_intercept):
        return positions
    if not geometry.moments.columns[2].take(positions).any():  # Columns of zeros repeat nothing.
        return positions
    x = np.sin(1.0 + np.arange(objective.size))
    return (0, *positions) if _moves_intercept(objective, x - project(x), _ROUNDING) else positions


def find_undetermined_parameters(objective: RowObjective) -> tuple[int, ...]:
    """The same for a fit that factored no Hessian, and so has no geometry."""
    columns = RowObjective(objective.data, 0, objective.fit_intercept)
    if prefers_hessian(columns):
        return undetermined_parameters(analyse(columns, allow_float32=True))
    columns = standardised(columns, measure(columns), 1.0)
    null = random_flat_vector(columns)
    if null is None or 2 * columns.probe(null)[0] > _FLAT * (null @ null):
        return ()
    null[np.abs(null) <= _NAMED * np.abs(null).max()] = 0
    positions = tuple((np.flatnonzero(null[1:]) + 1).tolist())
    is_free = columns.fit_intercept and _moves_intercept(columns, null, _NAMED)
    return (0, *positions) if is_free else positions


def flat_parameters(objective: RowObjective, x: Floats) -> tuple[int, ...]:
    """Those that can move from Huber's optimum x at no cost, since its tails have no curvature."""
    inside = objective.data.derive(partial(_within_threshold, x, objective.loss.delta))
    if inside is None:
        return tuple(range(not objective.fit_intercept, objective.width))
    return find_undetermined_parameters(RowObjective(inside, 0, objective.fit_intercept))


def _within_threshold(x: Floats, delta: float, data: Data) -> Data | None:
    """The same rows with no targets, and with no weight where the loss is linear."""
    is_inside = residual_sizes(x, data) < delta * (1 - _ROUNDING)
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
    return tuple(np.flatnonzero(parts > _NAMED * largest).tolist())


def _moves_intercept(objective: RowObjective, direction: Floats, share: float) -> bool:
    """Whether the intercept in the user's units changes along a direction in the objective's."""
    centre, scale, _, _ = objective.units
    terms = direction[1:] * centre * scale
    return bool(abs(direction[0] - terms.sum()) > _NAMED + share * np.abs(terms).sum())
