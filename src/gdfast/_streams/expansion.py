"""Update a fit for a few more rows, at a cost that does not grow with the rows already fitted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdfast._data.data import Data
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._results.model import Fit
from gdfast._streams.columns import standard_objective
from gdfast._types import Floats

# The most that a step may change a linear prediction. Its error is about the square of that.
_SHORT_STEP = 1e-3


@dataclass
class Expansion:
    """The second-order expansion of a smooth objective at its unique optimum, `parameters`."""

    model: Fit
    problem: Problem
    penalty: Penalty
    parameters: Floats
    n_waiting: int  # how many of the queue's rows the problem includes

    @cached_property
    def _standardised(self) -> tuple[RowObjective, Floats, Floats]:
        objective = standard_objective(self.problem, self.penalty)
        x = objective.rows.units.coordinates_of(self.parameters)
        return objective, x, DenseHessians(objective, False).matrix_at(x)[0]

    def optimum_with(self, more: Data) -> "Floats | None":
        """The optimum with these rows added, by one Newton step, or None if that step is long."""
        fitted, x, hessian = self._standardised
        share = more.total_weight / fitted.rows.data.total_weight
        added = RowObjective(fitted.rows.blueprint()(more), fitted.penalty)
        with np.errstate(all="ignore"):
            hessian = hessian + share * DenseHessians(added, False).matrix_at(x)[0]
            step = Cholesky(len(x)).decompose(hessian).solve(-share * added.at(x).gradient)
        is_short = np.isfinite(hessian).all() and abs(added.rows.margins(step)).max() <= _SHORT_STEP
        return self.parameters + added.rows.units.user_of(step) if is_short else None
