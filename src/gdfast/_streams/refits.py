"""Losses other than least squares on a stream: Newton's method on a sample of the rows."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import present_parameters, split_parameters
from gdfast._inputs.arrays import by_output
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.targets import Prepared
from gdfast._linear.pilot import CollapsedScale, with_parameter
from gdfast._linear.problem import Problem
from gdfast._linear.solve import solve
from gdfast._losses.family import Family
from gdfast._results.model import Fit
from gdfast._results.runs import Status
from gdfast._solvers.control import QUIET
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.columns import standard_objective
from gdfast._streams.expansion import Expansion
from gdfast._streams.learner import SamplingLearner, last_entry
from gdfast._streams.sample import Sample, SampleFit
from gdfast._streams.sampling_error import estimate
from gdfast._types import Array, Floats

_TOL = 1e-8  # The sampling error is larger, so a more precise fit to a sample would gain nothing.
_DRIFT = 0.05  # In random order, the previous fit's objective is within this share of the optimum.


class Refits(SamplingLearner):
    """Fits the sample whenever it is full, to decide which rows to keep, and for each result."""

    def __init__(self, options: Options, family: Family, n_cols: int, capacity: int) -> None:
        super().__init__(options, family, n_cols, capacity)
        self.sample, self.n_iter = Sample(family.outputs), 0
        self.parameters: Floats | None = None  # of the last full sample; each fit starts there
        self.is_sorted = False  # whether the order of the rows has proved far from random
        self.expansion: Expansion | None = None  # of the last fit that was made for predictions

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"expansion": None}

    def absorb(self, parts: list[Data]) -> None:
        # These stay local until every fit has succeeded, so that an error changes nothing.
        parameters, n_iter, is_sorted = self.parameters, self.n_iter, self.is_sorted
        penalty = self.options.penalty

        def fit(data: Data) -> SampleFit:
            nonlocal parameters, n_iter, is_sorted
            design = Design(data, self.options.fit_intercept)
            try:
                family = self._family_for(design)
            except CollapsedScale as collapsed:  # Later rows may still give the residuals a scale.
                family = self.family.replace(delta=collapsed.delta)
            problem = Problem(design, family)
            run = solve(problem, penalty, None, QUIET._replace(tol=_TOL), parameters).run
            if not run.is_representable():
                raise NonFiniteStart
            objective = problem.objective(penalty)
            before = run.value if parameters is None else objective.at(parameters).value
            is_sorted |= not (before - run.value <= _DRIFT * abs(run.value) and np.ptp(data.y))
            parameters, n_iter = run.x, n_iter + run.n_iter
            # Only where rows can separate does a small optimum mean that few rows carry the loss.
            optimum = run.value if family.can_separate and run.value >= 0 else math.inf
            return SampleFit(standard_objective(problem, penalty).rows, run.x, optimum, is_sorted)

        self.extend_sample(parts, fit)
        self.parameters, self.n_iter, self.is_sorted = parameters, n_iter, is_sorted
        self.expansion = None

    def _family_for(self, design: Design) -> Family:
        """A loss with an open parameter, such as Huber's threshold, gets a new one for each fit."""
        problem = Problem(design, self.family.adapted(design.data))
        return with_parameter(problem, self.options.penalty, allows_few=True)

    def result(
        self, classes: "Array | None", encoding: Encoding | None, only_predicts: bool
    ) -> tuple[Fit, str]:
        if only_predicts and (model := self._extrapolate(encoding)):
            return model, ""
        options, start, rows = self.options, self.parameters, self.sampled_rows()
        family = self._family_for(Design(rows.data, options.fit_intercept)).for_targets(rows.data)
        if start is not None:
            start = present_parameters(start, self.shape, options.fit_intercept)
        fitting = self.fit_options(init=start, tol=None if start is None else _TOL)
        model, _ = fit_rows(fitting, Prepared(rows.data, family, classes), encoding)
        x, inaccuracy = by_output(model.intercept, model.coef).ravel(), ""
        if only_predicts:
            # An expansion needs a smooth objective with a fixed threshold and a unique optimum,
            # and enough rows that a few more move that optimum only a little.
            is_smooth = options.penalty.is_smooth and not self.family.needs_pilot
            # A user's curvature may change at any rate, and the pinball loss has none.
            is_smooth = is_smooth and not (family.is_custom or family.has_kink)
            self.expansion = None
            is_unique = not (model.dependent_columns or model.details.undetermined)
            if is_smooth and model.converged and is_unique and start is not None:
                problem = self.problem(family, rows.data)
                self.expansion = Expansion(model, problem, options.penalty, x, self.n_waiting)
            return model, ""
        model.n_iter += self.n_iter
        model.message = self.message(f"{model.n_iter:,} Newton steps")
        if model.status == Status.separated:
            model.message += (
                " The sample is separated, so some coefficients have no finite optimum."
            )
        if rows.records.borrowed.any():
            found = estimate(rows, partial(self.problem, family), options.penalty, x)
            model.objective, inaccuracy = found.objective, found.warning()
        model.status = Status.max_iter
        model.history = last_entry(model.objective, model.history.grad_norm[-1])
        return model, inaccuracy

    def _extrapolate(self, encoding: Encoding | None) -> Fit | None:
        """The expansion's model, updated for the rows since, or None if a new fit is needed."""
        last, n, penalty = self.expansion, self.n_waiting, self.options.penalty
        if not (last and last.penalty is penalty and n > last.n_waiting):
            return None
        if (x := last.optimum_with(self.store.first(n).slice(last.n_waiting, n))) is None:
            return None
        model = copy.copy(last.model)
        model.coef, model.intercept = split_parameters(x, self.shape, penalty)
        model.encoding = encoding
        return model
