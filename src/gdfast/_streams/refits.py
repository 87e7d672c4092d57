"""Losses other than least squares on a stream: Newton's method on a sample of the rows."""

import math

import numpy as np

from gdfast._data.data import Data
from gdfast._linear.likelihood import QUIET
from gdfast._linear.objective import RowObjective
from gdfast._linear.pilot import CollapsedScale, huber_threshold
from gdfast._linear.solve import solve
from gdfast._losses.family import SQUARED, Loss
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.columns import in_standard_units
from gdfast._streams.sample import Sample, SampleFit
from gdfast._types import Floats
from gdfast.methods import Newton

TOL = 1e-8  # The error of sampling is larger, so a finer fit to a sample would gain nothing.
# Under these a small optimum means that few rows bear the loss. Under others it means little noise.
_DISCRETE_LOSSES = "logistic", "multinomial", "poisson"
_DRIFT = 0.05  # In random order, the last fit is nearer than this to the new optimum.


class Refits:
    """Keeps the sample, and fits it each time that it is full, to see which rows matter."""

    takes_any_number = True

    def __init__(
        self, n_cols: int, loss: Loss, l2: float, l1: float, fit_intercept: bool, capacity: int
    ) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        self.capacity = capacity
        self.sample = Sample(loss.outputs)
        self.parameters: Floats | None = None  # Those of the last fit, where the next one starts.
        self.n_iter = 0
        self.is_sorted = False  # The rows have shown that their order is far from random.

    def absorb(self, parts: list[Data]) -> None:
        """All of them, or after an error none."""
        parameters, n_iter, is_sorted = self.parameters, self.n_iter, self.is_sorted

        def fit(data: Data) -> SampleFit:
            nonlocal parameters, n_iter, is_sorted
            try:
                loss = self.loss_for(data)
            except CollapsedScale as collapsed:  # Later rows may still give the residuals a scale.
                loss = self.loss._replace(delta=collapsed.delta)
            user = self._objective(data, loss)
            run = solve(user, Newton(), True, parameters, 0, QUIET._replace(tol=TOL)).run
            if not run.is_representable():
                raise NonFiniteStart
            before = run.value if parameters is None else user.at(parameters)[0]
            is_sorted |= not (before <= (1 + _DRIFT) * run.value and np.ptp(data.y))
            parameters, n_iter = run.x, n_iter + run.n_iter
            optimum = run.value if loss.name in _DISCRETE_LOSSES else math.inf
            return SampleFit(in_standard_units(user), run.x, optimum, is_sorted)

        self.sample = self.sample.extended(parts, fit)
        self.parameters, self.n_iter, self.is_sorted = parameters, n_iter, is_sorted

    def loss_for(self, data: Data) -> Loss:
        """A bare Huber loss takes its threshold afresh for each fit."""
        if self.loss.name != "huber" or self.loss.delta:
            return self.loss
        delta = huber_threshold(self._objective(data, SQUARED), allows_few=True)
        return self.loss._replace(delta=delta)

    def _objective(self, data: Data, loss: Loss) -> RowObjective:
        return RowObjective(data, self.l2, self.fit_intercept, loss, self.l1)
