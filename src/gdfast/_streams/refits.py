"""Losses other than least squares on a stream: Newton's method on a sample of the rows."""

import math

from gdfast._data.data import Data
from gdfast._linear.likelihood import QUIET
from gdfast._linear.objective import RowObjective
from gdfast._linear.pilot import CollapsedScale, huber_threshold
from gdfast._linear.solve import solve
from gdfast._linear.starts import null_model
from gdfast._linear.units import measure, standardised
from gdfast._losses.family import SQUARED, Loss
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.sample import Sample
from gdfast._types import Floats
from gdfast.methods import Newton

TOL = 1e-8  # The error of sampling is larger, so a finer fit to a sample would gain nothing.
_LEAST_CURVATURE = 1e-100  # The units divide the ridge by it, and one class alone has next to none.
# Under these a small optimum means that few rows bear the loss. Under others it means little noise.
_DISCRETE_LOSSES = "logistic", "multinomial", "poisson"


class Refits:
    """Keeps the sample, and fits it each time that it is full, to see which rows matter."""

    takes_any_number = True

    def __init__(
        self, n_cols: int, loss: Loss, l2: float, l1: float, fit_intercept: bool, capacity: int
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.capacity = capacity
        self.sample = Sample(loss.outputs * (n_cols + 1))
        self.parameters: Floats | None = None  # Those of the last fit, where the next one starts.
        self.n_iter = 0

    def absorb(self, parts: list[Data]) -> None:
        """All of them, or after an error none."""
        parameters, n_iter = self.parameters, self.n_iter

        def fit(data: Data) -> tuple[RowObjective, Floats, float]:
            nonlocal parameters, n_iter
            try:
                loss = self.loss_for(data)
            except CollapsedScale as collapsed:  # Later rows may still give the residuals a scale.
                loss = self.loss._replace(delta=collapsed.delta)
            user = self._objective(data, loss)
            run = solve(user, Newton(), True, parameters, 0, QUIET._replace(tol=TOL)).run
            if not run.is_representable():
                raise NonFiniteStart
            parameters, n_iter = run.x, n_iter + run.n_iter
            optimum = run.value if loss.name in _DISCRETE_LOSSES else math.inf
            return in_standard_units(user), run.x, optimum

        self.sample = self.sample.extended(parts, fit)
        self.parameters, self.n_iter = parameters, n_iter

    def loss_for(self, data: Data) -> Loss:
        """A bare Huber loss takes its threshold afresh for each fit."""
        if self.loss.name != "huber" or self.loss.delta:
            return self.loss
        delta = huber_threshold(self._objective(data, SQUARED), allows_few=True)
        return self.loss._replace(delta=delta)

    def _objective(self, data: Data, loss: Loss) -> RowObjective:
        return RowObjective(data, self.l2, self.fit_intercept, loss, self.l1)


def in_standard_units(user: RowObjective) -> RowObjective:
    """Of the columns only, since the mean and the spread of y may be those of a few outliers."""
    curvature = max(null_model(user).curvature, _LEAST_CURVATURE)
    rows = standardised(user, measure(user), curvature)
    centre, scale, _, _ = rows.units
    rows.use_units(centre, 1 / scale, 0, 1)
    return rows
