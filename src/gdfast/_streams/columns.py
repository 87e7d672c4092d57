"""Linear algebra on a stream's rows, in any layout: leverages, and the calibration of weights."""

import numpy as np

from gdfast._data.data import Data
from gdfast._data.units import Units
from gdfast._design.design import Design
from gdfast._design.rows import ScaledRows
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.objective import RowObjective
from gdfast._losses.penalty import NO_PENALTY
from gdfast._streams.scan import N_PROBES
from gdfast._types import Floats

_LEAST_CURVATURE = 1e-100  # The units divide the ridge by it, and one class alone has next to none.
_RIDGE = 1e-12  # This share of a Gram matrix's diagonal is well above its rounding.
_MOST_CHANGE = 0.5  # One step of calibration changes no weight by a larger share.


class Columns:
    """The matrix A = [1, X] of some rows, with X centred and scaled as in an objective."""

    def __init__(self, data: Data, units: Units) -> None:
        self.X, self.n_rows, self.width = data.X, data.n_rows, data.n_cols + 1
        self.units, self.centre, self.scale = units.with_target(0, 1), units.centre, units.scale

    def times(self, vector: Floats) -> Floats:
        """A @ vector."""
        return self._objective(np.zeros(self.n_rows)).rows.margins(vector)[0]

    def total(self, values: Floats) -> Floats:
        """values @ A, which is a gradient of least squares at zero."""
        size = np.abs(values).max() or 1.0  # Tiny slopes times a tiny column would underflow.
        return (
            -self.n_rows * size * self._objective(values / size).at(np.zeros(self.width)).gradient
        )

    def factor_gram(self, weight: Floats) -> Cholesky:
        """Of A' diag(weight) A, with a faint ridge for the directions that no row shows."""
        rows = self._objective(weight, weight)
        gram, _ = DenseHessians(rows, False).matrix_at(np.zeros(self.width))
        gram += np.diag(_RIDGE * np.maximum(gram.diagonal(), 1))
        return Cholesky(self.width).decompose(gram * rows.rows.data.total_weight)

    def _objective(self, y: Floats, weight: "Floats | None" = None) -> RowObjective:
        return RowObjective(ScaledRows(Data(self.X, y, weight), True, self.units), NO_PENALTY)


def leverage_probes(columns: Columns, weight: Floats) -> Floats:
    """A matrix P such that the squared length of [1, x] @ P is in proportion to x's leverage."""
    whitener = columns.factor_gram(weight).matrix
    mixture = np.eye(len(whitener), N_PROBES)
    if len(whitener) > N_PROBES:
        mixture = np.random.default_rng(0).standard_normal(mixture.shape)
    probes = whitener.T @ mixture
    probes[1:] *= columns.scale[:, None]
    probes[0] -= columns.centre @ probes[1:]
    return probes


def calibrate(columns: Columns, slopes: Floats, missing: Floats) -> Floats:
    """Factors near 1 for the rows' weights that add `missing` to their gradient, slopes @ A.

    This is the linear calibration of survey sampling: the least change, in the sum of squares. With
    several classes it meets each in turn, and goes round twice because they disturb each other.
    """
    factor = np.ones(columns.n_rows)
    wanted = [columns.total(plane) + more for plane, more in zip(slopes, missing, strict=True)]
    for plane, total in list(zip(slopes, wanted, strict=True)) * min(len(slopes), 2):
        size = np.abs(plane).max()
        if not (size > 0 and np.isfinite(total).all()):
            continue
        terms = plane / size * factor
        multipliers = columns.factor_gram(terms * terms).solve(total / size - columns.total(terms))
        change = terms * columns.times(multipliers)
        factor *= 1 + np.clip(np.nan_to_num(change), -_MOST_CHANGE, _MOST_CHANGE)
    return factor


def in_standard_units(objective: RowObjective) -> RowObjective:
    """Of the columns only, since the mean and the spread of y may be those of a few outliers."""
    rows, penalty = objective.rows, objective.penalty
    curvature = rows.family.null_model(rows.data, rows.fit_intercept).curvature
    design = Design(rows.data, rows.fit_intercept)
    units = design.standard_units(penalty, max(curvature, _LEAST_CURVATURE)).with_target(0, 1)
    return RowObjective(rows.blueprint(units)(rows.data), penalty)
