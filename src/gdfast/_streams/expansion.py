"""A fit with a few more rows, at a cost that does not depend on the rows already fitted."""

from functools import cached_property

import numpy as np

from gdfast._data.data import Data
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.objective import RowObjective
from gdfast._streams.columns import in_standard_units
from gdfast._types import Floats

_SHORT_STEP = 1e-3  # in linear predictions. Newton's step errs by less than the square of that.


class Expansion:
    """The second-order expansion of a smooth objective at its only optimum, `parameters`."""

    def __init__(self, user: RowObjective, parameters: Floats) -> None:
        self.user, self.parameters = user, parameters

    @cached_property
    def _fitted(self) -> tuple[RowObjective, Floats, Floats]:
        rows = in_standard_units(self.user)
        x = rows.coordinates_of(self.parameters)
        return rows, x, DenseHessians(rows, False).matrix_at(x)[0]

    def optimum_with(self, more: Data) -> "Floats | None":
        """By one Newton step, or None if these rows move it too far for that."""
        fitted, x, hessian = self._fitted
        rows, share = (
            fitted.rows.blueprint()(more),
            more.total_weight / fitted.rows.data.total_weight,
        )
        objective = RowObjective(rows, fitted.penalty)
        with np.errstate(all="ignore"):
            hessian = hessian + share * DenseHessians(objective, False).matrix_at(x)[0]
            step = Cholesky(len(x)).decompose(hessian).solve(-share * objective.at(x).gradient)
        if not (np.isfinite(hessian).all() and np.abs(rows.margins(step)).max() <= _SHORT_STEP):
            return None
        return self.parameters + rows.units.user_of(step)
