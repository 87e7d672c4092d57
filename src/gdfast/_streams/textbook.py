"""SGD or Adam with a given rate, on the rows in the order of their arrival."""

from functools import partial
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import split_parameters
from gdfast._inputs.encoding import Encoding
from gdfast._losses.family import Family
from gdfast._results.model import Details, Fit
from gdfast._results.runs import Status
from gdfast._streams.learner import SamplingLearner, last_entry
from gdfast._streams.queue import Queue
from gdfast._streams.sample import Sample, SampleFit
from gdfast._streams.sampling_error import estimate
from gdfast._streams.scan import put_row
from gdfast._streams.steps import Steps
from gdfast._streams.store import DenseStore
from gdfast._types import Array


class _Batches(Queue):
    """Cuts the stream into the batches of the steps."""

    needs_whole_blocks = True

    def __init__(self, steps: Steps, n_cols: int) -> None:
        super().__init__(n_cols, steps.batch_size)
        self.steps = steps

    def absorb(self, parts: list[Data]) -> None:
        self.steps.absorb(parts)


class TextbookRule(SamplingLearner):
    """Each row goes to the steps and to the sample, which serves only to estimate the objective."""

    def __init__(self, options: Options, family: Family, n_cols: int, capacity: int) -> None:
        super().__init__(options, family, n_cols, capacity)
        self.steps, self.sample = Steps(options, family, n_cols), Sample(n_outputs=0)
        self.batches = _Batches(self.steps, n_cols)

    def add_row(self, X: Any, y: float) -> bool:
        if not self.batches.add_row(X, y):
            return False
        # Calling `Queue.add_row` on two classes in turn would defeat Python's attribute caches.
        store, position = self.store, self.n_waiting
        if type(store) is DenseStore and position + 1 < self.capacity:
            put_row(store.buffer, position, X, y)
            if store.extras:
                store.reset_extras(position)
            self.n_waiting += 1
        else:
            super().add(Data(X.reshape(1, -1), np.array([y], float)))
        return True

    def add(self, data: Data) -> None:
        self.batches.add(data)
        super().add(data)

    def absorb(self, parts: list[Data]) -> None:
        rows = partial(ScaledRows, fit_intercept=self.options.fit_intercept, family=self.family)
        self.extend_sample(parts, lambda data: SampleFit(rows(data), self.steps.parameters))

    def result(
        self, classes: "Array | None", encoding: Encoding | None, only_predicts: bool
    ) -> tuple[Fit, str]:
        options, penalty, x = self.options, self.options.penalty, self.steps.parameters
        value, grad_norm, inaccuracy = np.nan, np.nan, ""
        # If the very first steps diverged, there are no rows to evaluate.
        if not only_predicts and (self.sample.n_seen or self.n_waiting):
            rows, problem_on = self.sampled_rows(), partial(self.problem, self.family)
            with np.errstate(all="ignore"):
                gradient = problem_on(rows.data).objective(penalty).at(x).gradient
                grad_norm = float(np.linalg.norm(gradient))
                found = estimate(rows, problem_on, penalty, x)
            value, inaccuracy = found.objective, found.warning()
            value = value if self.family.is_custom else max(value, 0)
        n_steps, n_waiting = self.steps.n_steps, self.batches.n_waiting
        waiting = f", and {n_waiting} rows wait for their batch" if n_waiting else ""
        message = self.message(f"{n_steps:,} steps{waiting}")
        run = Status.max_iter, message, n_steps, options.method, last_entry(value, grad_norm)
        coef, intercept = split_parameters(x, self.shape, penalty)
        if penalty.bounds:  # An average of iterates may be outside them by its rounding.
            coef = coef.clip(*penalty.bounds)
            penalty.snap(np.atleast_2d(coef))
        # The stream fills in the counts.
        details = Details(
            0, 0.0, options.fit_intercept, False, penalty.l2, penalty.l1, bounds=penalty.bounds
        )
        loss = self.family.argument
        model = Fit(*run, loss, coef, intercept, value, None, None, classes, details, encoding)
        return model, inaccuracy
