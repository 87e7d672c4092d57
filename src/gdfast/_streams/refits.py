"""Losses other than least squares on a stream: Newton's method on a sample of the rows."""

from typing import NamedTuple

from gdfast._linear.likelihood import QUIET
from gdfast._linear.pilot import CollapsedScale, huber_threshold
from gdfast._linear.solve import solve
from gdfast._linear.starts import null_model
from gdfast._linear.units import measure, standardised
from gdfast._objectives.data import Data
from gdfast._objectives.losses import SQUARED, Loss
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.sample import Sample
from gdfast._types import Floats
from gdfast.methods import Newton

_CONTROL = QUIET._replace(tol=1e-8)  # A last, unchecked Newton step about squares the gap.
_LEAST_CURVATURE = 1e-100  # The units divide the ridge by it, and one class alone has next to none.


class Estimate(NamedTuple):
    parameters: Floats
    objective: float
    grad_norm: float
    n_iter: int
    delta: float = 0.0  # The threshold of a Huber loss.


class Refits:
    """Fits its sample each time that it is full, and when it is asked for an estimate."""

    takes_any_number = True

    def __init__(
        self, n_cols: int, loss: Loss, l2: float, l1: float, fit_intercept: bool, capacity: int
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.capacity = capacity
        self.sample = Sample(loss.outputs * (n_cols + 1))
        self.last: Estimate | None = None

    def absorb(self, parts: list[Data]) -> None:
        """All of them, or after an error none."""
        last = self.last

        def fit(data: Data) -> tuple[RowObjective, Floats]:
            nonlocal last
            try:
                loss = self._loss_for(data)
            except CollapsedScale as collapsed:  # Later rows may still give the residuals a scale.
                loss = self.loss._replace(delta=collapsed.delta)
            user = self._objective(data, loss)
            last = _fit(user, last)
            return _in_standard_units(user), last.parameters

        self.sample = self.sample.extended(parts, fit)
        self.last = last

    def estimate(self, waiting: Data | None) -> Estimate:
        data = self.sample.rows(waiting)
        return _fit(self._objective(data, self._loss_for(data)), self.last)

    def _objective(self, data: Data, loss: Loss) -> RowObjective:
        return RowObjective(data, self.l2, self.fit_intercept, loss, self.l1)

    def _loss_for(self, data: Data) -> Loss:
        """A bare Huber loss takes its threshold afresh for each fit."""
        if self.loss.name != "huber" or self.loss.delta:
            return self.loss
        delta = huber_threshold(self._objective(data, SQUARED), allows_few=True)
        return self.loss._replace(delta=delta)


def _fit(user: RowObjective, last: Estimate | None) -> Estimate:
    run = solve(user, Newton(), True, last.parameters if last else None, 0, _CONTROL).run
    if not run.is_representable():
        raise NonFiniteStart
    n_iter = run.n_iter + (last.n_iter if last else 0)
    return Estimate(run.x, run.value, run.history()[1].item(-1), n_iter, user.loss.delta)


def _in_standard_units(user: RowObjective) -> RowObjective:
    """Of the columns only, since the mean and the spread of y may be those of a few outliers."""
    curvature = max(null_model(user).curvature, _LEAST_CURVATURE)
    rows = standardised(user, measure(user), curvature)
    centre, scale, _, _ = rows.units
    rows.use_units(centre, 1 / scale, 0, 1)
    return rows
