"""Standardised units, for the methods that have no Hessian to make up for poor ones."""

import numpy as np

from gdfast._data.data import Data
from gdfast._data.rounding import EXACT_LEVEL, SINGLE_LEVEL
from gdfast._design.blocks import use_exact_units
from gdfast._design.moments import Moments
from gdfast._linear.objective import RowObjective
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Floats


def use_measured_units(objective: RowObjective, moments: Moments) -> None:
    centre, scale, y_centre, y_factor = moments.objective.units
    spread = np.sqrt(moments.columns[1][1:]) / scale
    objective.use_units(centre, spread, y_centre, np.sqrt(2 * moments.baseline) / y_factor)


def measure(user: RowObjective) -> Moments:
    """The moments of the columns, from one pass unless a sample of the rows misleads."""
    columns = RowObjective(user.data, user.l2, user.fit_intercept)
    columns.use_sample_units()
    moments = Moments(columns)
    means, squares, _ = moments.columns
    if moments.finite and (
        user.data.is_sparse or (means[1:] ** 2 <= (1 - 1e-6) * squares[1:]).all()
    ):
        return moments
    if user.data.is_sparse:
        raise NonFiniteStart
    with np.errstate(all="ignore"):
        return use_exact_units(columns)


def standardised(
    user: RowObjective, moments: Moments, curvature: float, keeps_gaps: bool = False
) -> RowObjective:
    """The objective in units where its Hessian has about this curvature all along its diagonal.

    `keeps_gaps` leaves sparse columns uncentred, so that a step touches only a row's own entries.
    """
    centre, scale, y_centre, y_factor = moments.objective.units
    means, squares, norms = (values[1:] for values in moments.columns)
    if keeps_gaps and user.data.is_sparse:
        means = np.where(np.isin(np.arange(len(means)), user.data.full_columns), means, 0)
    spread = np.sqrt(np.maximum(squares - means**2, 0))
    # Scaling up a column that is constant but for rounding would fit the rounding.
    spread = np.where(_is_constant(user.data, spread, norms), norms, spread)
    spread = np.hypot(spread / scale, np.sqrt(user.l2 / curvature))
    if user.l2 and not user.l1 and not user.data.is_sparse and user.data.n_weighted < len(spread):
        spread[:] = spread.max()  # most directions then have only the ridge, so keep that even
    objective = user.like()
    objective.use_units(
        centre + means / scale,
        spread,
        y_centre + moments.y_mean / y_factor,
        np.sqrt(2 * moments.baseline) / y_factor,
    )
    return objective


def _is_constant(data: Data, spread: Floats, norms: Floats) -> Array:
    """Which columns vary by no more than their rounding."""
    is_constant = spread <= EXACT_LEVEL * norms
    if (is_constant | (spread > SINGLE_LEVEL * norms)).all():
        return is_constant
    return spread <= data.rounding() * norms
