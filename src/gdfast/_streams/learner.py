"""The base classes of the learners, which turn a stream's rows into a model."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import join
from gdfast._design.design import Design
from gdfast._fitting.options import Options
from gdfast._inputs.encoding import Encoding
from gdfast._linear.problem import Problem
from gdfast._losses.family import Family
from gdfast._results.model import Fit
from gdfast._streams.queue import Queue
from gdfast._streams.sample import Sample, SampleFit
from gdfast._streams.sampling_error import Records, SampledRows
from gdfast._types import Array, History


class Learner(Queue):
    """`options` is shared with the `OnlineModel`, which may change its ridge between updates."""

    def __init__(self, options: Options, family: Family, n_cols: int, capacity: int) -> None:
        super().__init__(n_cols, capacity)
        self.options, self.family = options, family
        self.shape = (family.outputs, -1) if family.outputs > 1 else (-1,)  # of the parameters

    @abstractmethod
    def result(
        self, classes: "Array | None", encoding: Encoding | None, only_predicts: bool
    ) -> tuple[Fit, str]:
        """The model so far, and a warning about its sampling error, which is usually empty.

        With `only_predicts`, only the fields that predictions read need to be correct.
        """

    def fit_options(self, **settings: Any) -> Options:
        """The options of a batch fit of the same model, with these settings for its solver."""
        loss, fit_intercept = self.family.argument, self.options.fit_intercept
        options = Options(loss=loss, l2=0.0, l1=0.0, fit_intercept=fit_intercept, **settings)
        options.penalty = self.options.penalty
        options.is_standardised = self.options.is_standardised
        return options


class SamplingLearner(Learner):
    """A learner that keeps a weighted sample of the rows. Its queue feeds that sample."""

    sample: Sample
    _calibrated: SampledRows | None = None  # a cache of `sample.rows()`

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_calibrated": None}

    def extend_sample(self, parts: list[Data], fit: Callable[[Data], SampleFit]) -> None:
        self.sample, self._calibrated = self.sample.extended(parts, fit), None

    def sampled_rows(self) -> SampledRows:
        """The sample, followed by the rows in the queue. There must be at least one row."""
        if self.sample.n_seen and not self._calibrated:
            self._calibrated = self.sample.rows()
        if self._calibrated and not self.n_waiting:
            return self._calibrated
        data = self.store.first(self.n_waiting)
        records = Records.blank(self.sample.n_kept + self.n_waiting, self.sample.n_outputs)
        if self._calibrated:
            data = join([self._calibrated.data, data])
            records.write(self._calibrated.records, 0)
        return SampledRows(data, records)

    def problem(self, family: Family, data: Data) -> Problem:
        """The loss's constant is taken from these same rows, as it may nearly cancel the rest."""
        family = family.replace(constant=0.0).for_targets(data)
        return Problem(Design(data, self.options.fit_intercept), family)

    def message(self, steps: str) -> str:
        return (
            f"One pass over {self.sample.n_seen + self.n_waiting:,} rows: {steps}. Convergence "
            "cannot be tested without the rows, and the objective is estimated from a sample of "
            "them."
        )


def last_entry(value: float, grad_norm: float) -> History:
    """A stream's history has only the current objective and gradient norm."""
    return History(np.array([value]), np.array([grad_norm]), np.empty(0), None)
