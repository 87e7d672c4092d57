"""Linear algebra on a stream's rows, in any layout: leverages, and the calibration of weights."""

import numpy as np

from gdfast._data.data import Data
from gdfast._data.units import Units
from gdfast._design.rows import ScaledRows
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._streams.scan import N_PROBES
from gdfast._types import Floats

_LEAST_CURVATURE = 1e-100  # The ridge is divided by the curvature, which is near 0 for one class.
_RIDGE = 1e-12  # This share of a Gram matrix's diagonal is well above its rounding.
_MOST_CHANGE = 0.5  # One step of calibration changes no weight by a larger share.


class Columns:
    """Products with A = [1, X], where X is centred and scaled, by the least-squares kernels."""

    def __init__(self, data: Data, units: Units) -> None:
        self.X, self.n_rows, self.zeros = data.X, data.n_rows, np.zeros(data.n_cols + 1)
        self.units = units.with_target(0, 1)

    def times(self, vector: Floats) -> Floats:
        """A @ vector."""
        return self._rows(np.zeros(self.n_rows)).margins(vector)[0]

    def total(self, values: Floats) -> Floats:
        """values @ A. With `values` as targets, that is -n times the gradient at zero."""
        size = np.abs(values).max() or 1.0  # Tiny slopes times a tiny column would underflow.
        return -self.n_rows * size * self._rows(values / size).loss_and_gradient(self.zeros)[1]

    def factor_gram(self, weight: Floats) -> Cholesky:
        """Factor A' diag(weight) A, with a tiny ridge in case it is singular."""
        rows = self._rows(weight, weight)
        gram, _ = DenseHessians(RowObjective(rows, NO_PENALTY), False).matrix_at(self.zeros)
        gram += np.diag(_RIDGE * np.maximum(gram.diagonal(), 1))
        return Cholesky(len(gram)).decompose(gram * rows.data.total_weight)

    def _rows(self, y: Floats, weight: "Floats | None" = None) -> ScaledRows:
        return ScaledRows(Data(self.X, y, weight), True, self.units)


def leverage_probes(columns: Columns, weight: Floats) -> Floats:
    """A matrix P such that the squared length of [1, x] @ P is in proportion to x's leverage."""
    whitener = columns.factor_gram(weight).matrix
    mixture = np.eye(len(whitener), N_PROBES)
    if len(whitener) > N_PROBES:
        mixture = np.random.default_rng(0).standard_normal(mixture.shape)
    probes = whitener.T @ mixture
    probes[1:] *= columns.units.scale[:, None]
    probes[0] -= columns.units.centre @ probes[1:]
    return probes


def calibrate(columns: Columns, slopes: Floats, missing: Floats) -> Floats:
    """Factors near 1 for the rows' weights that add `missing` to their gradient, slopes @ A.

    This is linear calibration: the change of least sum of squares that meets the constraint. With
    several outputs it meets each one's in turn, twice over, because they disturb each other.
    """
    factor = np.ones(columns.n_rows)
    wanted = [columns.total(output) + more for output, more in zip(slopes, missing, strict=True)]
    for output, total in list(zip(slopes, wanted, strict=True)) * min(len(slopes), 2):
        size = np.abs(output).max()
        if not (size > 0 and np.isfinite(total).all()):
            continue
        terms = output / size * factor
        multipliers = columns.factor_gram(terms * terms).solve(total / size - columns.total(terms))
        change = terms * columns.times(multipliers)
        factor *= 1 + np.clip(np.nan_to_num(change), -_MOST_CHANGE, _MOST_CHANGE)
    return factor


def standard_objective(problem: Problem, penalty: Penalty) -> RowObjective:
    """Standardise the columns, but not y, whose mean and spread a few outliers may dominate."""
    curvature = max(problem.null_model.curvature, _LEAST_CURVATURE)
    units = problem.design.standard_units(penalty, curvature)
    return problem.objective(penalty, units.with_target(0, 1))
