"""Losses other than least squares on a stream: Newton's method on a sample of the rows."""

import math

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._linear.pilot import CollapsedScale, with_threshold
from gdfast._linear.problem import Problem
from gdfast._linear.solve import solve
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._solvers.control import QUIET
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.columns import in_standard_units
from gdfast._streams.sample import Sample, SampleFit
from gdfast._types import Floats

TOL = 1e-8  # The error of sampling is larger, so a finer fit to a sample would gain nothing.
_DRIFT = 0.05  # In random order, the last fit is nearer than this to the new optimum.


class Refits:
    """Keeps the sample, and fits it each time that it is full, to see which rows matter."""

    takes_any_number = True

    def __init__(
        self, n_cols: int, family: Family, penalty: Penalty, fit_intercept: bool, capacity: int
    ) -> None:
        self.family, self.penalty, self.fit_intercept = family, penalty, fit_intercept
        self.capacity = capacity
        self.sample = Sample(family.outputs)
        self.parameters: Floats | None = None  # Those of the last fit, where the next one starts.
        self.n_iter = 0
        self.is_sorted = False  # The rows have shown that their order is far from random.

    def absorb(self, parts: list[Data]) -> None:
        """All of them, or after an error none."""
        parameters, n_iter, is_sorted = self.parameters, self.n_iter, self.is_sorted

        def fit(data: Data) -> SampleFit:
            nonlocal parameters, n_iter, is_sorted
            design = Design(data, self.fit_intercept)
            try:
                family = self.family_for(design)
            except CollapsedScale as collapsed:  # Later rows may still give the residuals a scale.
                family = self.family.replace(delta=collapsed.delta)
            problem = Problem(design, family)
            objective = problem.objective(self.penalty)
            run = solve(problem, self.penalty, None, QUIET._replace(tol=TOL), parameters).run
            if not run.is_representable():
                raise NonFiniteStart
            before = run.value if parameters is None else objective.at(parameters).value
            is_sorted |= not (before <= (1 + _DRIFT) * run.value and np.ptp(data.y))
            parameters, n_iter = run.x, n_iter + run.n_iter
            # If rows can separate, a small optimum means that few bear the loss, not little noise.
            optimum = run.value if family.can_separate else math.inf
            return SampleFit(in_standard_units(objective), run.x, optimum, is_sorted)

        self.sample = self.sample.extended(parts, fit)
        self.parameters, self.n_iter, self.is_sorted = parameters, n_iter, is_sorted

    def family_for(self, design: Design) -> Family:
        """A bare Huber loss takes its threshold afresh for each fit."""
        return with_threshold(Problem(design, self.family), self.penalty, allows_few=True)
