"""What an `OnlineModel` holds once it knows its columns: a learner, its queue and its counts."""

import copy
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse, Table
from gdfast._design.design import Design
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import split_parameters
from gdfast._inputs import arrays, targets
from gdfast._inputs.batch import Batch
from gdfast._inputs.classes import in_declared_order
from gdfast._inputs.contents import Contents, LevelWeights, UnseenLevel
from gdfast._inputs.encoding import Encoding
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._linear.sweeps import is_summed
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._results.model import Details, Fit
from gdfast._results.runs import History, Status
from gdfast._solvers.control import make_rule, rate_at
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.expansion import Expansion
from gdfast._streams.queue import Queue
from gdfast._streams.refits import TOL, Refits
from gdfast._streams.sample import Sample, block_size
from gdfast._streams.sampling_error import SampledRows, blank_records, estimate
from gdfast._streams.scan import is_moderate
from gdfast._streams.score import Scorer
from gdfast._streams.steps import Steps
from gdfast._streams.summary import Summary
from gdfast._types import Array
from gdfast.methods import SGD, Adam, Newton
from gdfast.schedules import ReduceOnPlateau

_MOST_PARAMETERS = 4096  # a square matrix of this size takes 134 MB
_LARGEST_OFFSET = 300
_SCALARS = {float, int, bool, str, np.float64, np.int64, np.int32, np.bool_, np.str_}


def check_plan(plan: Options) -> None:
    method, rate = plan.method, getattr(plan.method, "learning_rate", "auto")
    if isinstance(method, (Newton, SGD)) and rate == "auto":
        return _refuse_idle_settings(method, plan.family)
    is_stochastic = isinstance(method, (SGD, Adam)) and method.batch_size is not None
    if not is_stochastic or isinstance(rate, (str, ReduceOnPlateau)):
        raise ValueError(
            f"{method} needs all the rows for each step or for its rate. A stream takes 'auto', "
            "SGD(learning_rate=...) or Adam(batch_size=...), with a number or a schedule."
        )
    if plan.family.needs_threshold:
        raise ValueError("There is no pilot fit here to choose delta. Pass gdfast.Huber(delta).")


def _refuse_idle_settings(method: Newton | SGD, family: Family) -> None:
    """With no rate given, a stream takes no stochastic steps and no unchecked ones."""
    if isinstance(method, Newton):
        if not method.line_search and not family.is_quadratic:
            raise ValueError(
                "Newton(line_search=False) needs all the rows for each step. Use method='auto' "
                "in a stream, or gdfast.fit_chunks."
            )
        return
    settings = [
        f"{field.name}={value!r}"
        for field in fields(method)
        if (value := getattr(method, field.name)) and value != field.default
    ]
    if settings:
        raise ValueError(
            f"With learning_rate='auto' a stream takes no stochastic steps, so it cannot serve "
            f"{', '.join(settings)}. Give SGD a learning_rate, or use method='auto'."
        )


class _Anchor(NamedTuple):
    """The last fit that was made for predictions, and the rows that it had."""

    model: Fit
    expansion: Expansion
    sample: Sample
    n_waiting: int


class Stream:
    def __init__(self, plan: Options, classes: "Array | None", first: Batch) -> None:
        if classes is None and plan.family.has_proportions and first.declared is not None:
            classes = np.array([0, 1])
        if classes is not None:
            classes = in_declared_order(classes, first.declared)
        self.plan, self.classes, self.encoding = plan, classes, None
        self.n_cols = first.X.shape[1]
        if isinstance(first.X, Contents):
            weight = first.weight if first.has_weight else None
            self.encoding = first.X.find_encoding(plan.coding, weight, keeps_declared=True)
            self.n_cols = len(self.encoding.feature_names)
        self.level_weights = LevelWeights(self.encoding)
        self.kind = plan.family if classes is None else plan.family.with_classes(len(classes))
        block = block_size(self.n_cols, isinstance(first.X, Sparse))
        self.learner = _make_learner(plan, self.kind, self.n_cols, block)
        self.queue = Queue(self.learner, self.n_cols)
        self.scorer = None
        if isinstance(self.learner, Steps):
            self.scorer = Scorer(self.n_cols, self.learner, block)
        self.n_rows, self.weight, self.has_offset = 0, 0.0, False
        self.divergence, self.has_warned = "", False
        self.calibrated: tuple[Sample, SampledRows] | None = (
            None  # It serves until the sample changes.
        )
        self.anchor: _Anchor | None = None
        self.least_target, self.codes = self.kind.least_target, {}
        if self.kind.has_classes:
            labels = [0, 1] if classes is None else classes.tolist()
            self.codes = {label: float(code) for code, label in enumerate(labels)}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"calibrated": None, "anchor": None}

    def use_penalty(self, penalty: Penalty) -> None:
        if not isinstance(self.learner, Summary):
            self.learner.penalty, self.anchor = penalty, None

    def add_plain(self, X: Any, y: Any) -> bool:
        """The short way for arrays of float64. False, with nothing changed, for anything else."""
        if self.divergence or self.level_weights.tables:
            return False
        try:
            if type(y) is not np.ndarray:
                return self._add_row(X, y)
            if y.size == 1 and y.ndim < 3:
                return self._add_row(X, y.item())
            return self._add_rows(X, y)
        except (NonFiniteStart, OverflowError):  # The long way says why.
            return False

    def _add_row(self, X: Any, y: Any) -> bool:
        if type(y) not in _SCALARS:
            return False
        if self.codes:
            y = self.codes.get(y)
        elif isinstance(y, str) or y < self.least_target:
            return False
        if y is None or not self.queue.add_row(X, y):
            return False
        self.n_rows, self.weight = self.n_rows + 1, self.weight + 1
        if self.scorer and not self.scorer.queue.add_row(X, y):
            self.scorer.queue.add(Data(X.reshape(1, -1), np.array([y], float)))
        return True

    def _add_rows(self, X: Any, y: Array) -> bool:
        is_plain = type(X) is np.ndarray and X.dtype == y.dtype == float and self.classes is None
        if not (is_plain and y.size and X.shape == (*y.shape, self.n_cols)):
            return False
        data = Data(X, y if y.flags.c_contiguous and y.flags.aligned else y.copy())
        if not self.kind.is_residual:
            low, high, _, _ = data.summary()
            if low < self.least_target or (self.codes and high > 1):
                return False
        self._add(data)
        return True

    def _add(self, data: Data) -> None:
        # The summary takes each row at once and checks it. Other rows may be used much later.
        if not (isinstance(self.learner, Summary) or is_moderate(data)):
            raise NonFiniteStart
        self.queue.add(data)
        self.n_rows, self.weight = self.n_rows + data.n_rows, self.weight + data.total_weight
        if self.scorer:
            self.scorer.queue.add(data)

    def add_batch(self, batch: Batch) -> None:
        X = self._table(batch)
        names = self.encoding.feature_names if self.encoding else None
        if self.divergence:
            batch.require_finite(X, names, None)
        if self.divergence or not batch.has_weight:
            return
        data = self._rows(batch, X)
        try:
            self._add(data)
        except NonFiniteStart:
            batch.require_finite(X, names, None)
            if not (isinstance(self.learner, Steps) and is_moderate(data)):
                raise
            self.divergence = (
                f"Diverged: the steps overflowed after {self.n_rows:,} rows, and the model stays "
                "as it was there. Start again with a lower learning rate, or with method='auto'."
            )
            return
        self.has_offset |= batch.offset is not None
        self.level_weights.add(batch.X, batch.weight)

    def _table(self, batch: Batch) -> Table:
        if self.level_weights.tables and not isinstance(batch.X, Contents):
            raise TypeError("Earlier rows came as a data frame with levels. Pass a frame like it.")
        is_foreign = isinstance(batch.X, Contents) and self.encoding is None
        try:
            X = batch.X.as_numbers() if is_foreign else batch.table(self.encoding)  # type: ignore[union-attr]
        except UnseenLevel as error:
            raise ValueError(
                f"{error}, which the first batch lacked. Give the column a categorical "
                "type with all its levels, from the first batch on."
            ) from None
        if X.shape[1] != self.n_cols:
            raise ValueError(f"X has {X.shape[1]} columns, but earlier rows have {self.n_cols}.")
        return X

    def _rows(self, batch: Batch, X: Table) -> Data:
        """Those with some weight, which is in the user's units."""
        if self.kind.has_proportions and self.classes is None:
            batch = batch._replace(declared=None)  # A later batch's type must not renumber them.
            is_plain = arrays.is_numeric(batch.y) and not ((batch.y < 0) | (batch.y > 1)).any()
            if not is_plain:
                raise ValueError("y has labels other than 0 and 1. Name them all in classes=.")
        data, _, _ = batch.prepare(self.plan.family, X, self.classes, None)
        if data.offset is not None and np.abs(data.offset).max() > _LARGEST_OFFSET:
            row = int(np.abs(data.offset).argmax())
            raise ValueError(
                f"offset is {data.offset[row]:g} at row {row}, and its exponential could overflow. "
                "For an exposure, pass its logarithm."
            )
        if data.weight_unit != 1:
            data = Data(data.X, data.y, batch.weight, 0, data.offset)
        if not self.weight + data.total_weight < np.inf:
            raise ValueError("The sum of sample_weight overflows float64. Rescale it.")
        if data.n_weighted < data.n_rows:
            data = data.take(np.flatnonzero(data.weight))  # type: ignore[arg-type]
        return data

    def result(self, is_for_predictions: bool = False) -> Fit:
        """Of a model that is for predictions, nothing else need be up to date."""
        learner, classes = self.learner, self.classes
        self.inaccuracy = ""
        if classes is None and self.kind.has_proportions:
            classes = np.array([0, 1])
        encoding = self.level_weights.encoding()
        if isinstance(learner, Summary):
            rows = targets.Prepared(learner.stand_ins(), self.kind)
            model, _ = fit_rows(self._options(method="newton"), rows, encoding)
        elif isinstance(learner, Refits):
            near = self._near_anchor(learner.sample, encoding) if is_for_predictions else None
            model = near or self._fit_sample(learner, classes, encoding, is_for_predictions)
        else:
            model = self._last_iterate(learner, classes, encoding, not is_for_predictions)
        model.details = model.details._replace(
            n_rows=self.n_rows, total_weight=self.weight, has_offset=self.has_offset
        )
        return model

    def _fit_sample(
        self, learner: Refits, classes: "Array | None", encoding: Encoding | None, anchors: bool
    ) -> Fit:
        plan, start = self.plan, learner.parameters
        data, records = rows = self._sampled_rows(learner.sample, self.queue)
        kind = learner.family_for(Design(data, plan.fit_intercept)).for_targets(data)
        tol = None if start is None else TOL
        if start is not None:
            start = start.reshape(self._shape)[..., 0 if plan.fit_intercept else 1 :]
        prepared = targets.Prepared(data, kind, classes)
        model, _ = fit_rows(self._options(init=start, tol=tol), prepared, encoding, self.has_offset)
        parameters = arrays.by_output(model.intercept, model.coef).ravel()
        # The rows of a short stream move its fit too far, and those of any move Huber's threshold.
        if (
            anchors
            and start is not None
            and not (self.kind.needs_threshold or plan.penalty.has_lasso)
        ):
            expansion = Expansion(self._objective(kind, data), parameters)
            anchor = _Anchor(model, expansion, learner.sample, self.queue.count)
            self.anchor = anchor if model.converged and not model.dependent_columns else None
        model.n_iter += learner.n_iter
        message = self._message(f"{model.n_iter:,} Newton steps")
        if model.status == Status.separated:
            message += " The sample is separated, so some coefficients have no finite optimum."
        if not anchors and records["borrowed"].any():
            found = estimate(rows, partial(self._objective, kind), parameters)
            model.objective, self.inaccuracy = found.objective, found.warning()
        model.status, model.message = Status.max_iter, f"{message} {self.inaccuracy}".strip()
        model.history = _last_entry(model.objective, model.history.grad_norm[-1])
        return model

    def _near_anchor(self, sample: Sample, encoding: Encoding | None) -> Fit | None:
        """The anchor's model with the rows that have come since, if they change it little."""
        anchor, count = self.anchor, self.queue.count
        if not (anchor and anchor.sample is sample and count > anchor.n_waiting):
            return None
        more = self.queue.store.first(count).slice(anchor.n_waiting, count)
        if (x := anchor.expansion.optimum_with(more)) is None:
            return None
        model = copy.copy(anchor.model)
        model.coef, model.intercept = split_parameters(x, self._shape, self.plan.penalty.has_ridge)
        model.encoding = encoding
        return model

    def _sampled_rows(self, sample: Sample, queue: Queue) -> SampledRows:
        if sample.n_seen and not (self.calibrated and self.calibrated[0] is sample):
            self.calibrated = sample, sample.rows()
        data = queue.after(self.calibrated and self.calibrated[1].data)
        assert data is not None
        records = blank_records(data.n_rows, sample.n_outputs)
        if self.calibrated:
            records[: sample.n_kept] = self.calibrated[1].records
        return SampledRows(data, records)

    def _last_iterate(
        self, learner: Steps, classes: "Array | None", encoding: Encoding | None, is_scored: bool
    ) -> Fit:
        assert self.scorer is not None
        plan, n_steps, n_waiting = self.plan, learner.n_steps, self.queue.count
        waiting = f", and {n_waiting} rows wait for their batch" if n_waiting else ""
        message = self.divergence or self._message(f"{n_steps:,} steps{waiting}")
        status = Status.diverged if self.divergence else Status.max_iter
        value = grad_norm = np.nan  # If the very first steps diverged, no row has been taken.
        if is_scored and self.n_rows:
            rows = self._sampled_rows(self.scorer.sample, self.scorer.queue)
            objective_on = partial(self._objective, self.kind)
            with np.errstate(all="ignore"):
                grad_norm = float(np.linalg.norm(objective_on(rows.data).at(learner.parameters)[1]))
                found = estimate(rows, objective_on, learner.parameters)
            value, self.inaccuracy = max(found.objective, 0), found.warning()
            message = f"{message} {self.inaccuracy}".strip()
        coef, intercept = split_parameters(
            learner.parameters, self._shape, not plan.penalty.is_zero
        )
        details = Details(
            self.n_rows,
            self.weight,
            plan.fit_intercept,
            self.has_offset,
            plan.penalty.l2,
            plan.penalty.l1,
        )
        facts = self.kind.argument, coef, intercept, value, None, None, classes, details, encoding
        return Fit(status, message, n_steps, plan.method, _last_entry(value, grad_norm), *facts)

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self.kind.outputs, -1) if self.kind.outputs > 1 else (-1,)

    def _message(self, steps: str) -> str:
        return (
            f"One pass over {self.n_rows:,} rows: {steps}. Convergence cannot be tested without "
            "the rows, and the objective is estimated from a sample of them."
        )

    def _objective(self, kind: Family, data: Data) -> RowObjective:
        """The entropy of proportions may nearly cancel the loss, so both use the same rows."""
        kind = kind.replace(constant=0.0).for_targets(data)
        return Problem(Design(data, self.plan.fit_intercept), kind).objective(self.plan.penalty)

    def _options(self, **settings: Any) -> Options:
        penalty: Any = self.plan.penalty
        return Options(
            loss=self.kind.argument,
            l2=penalty.l2,
            l1=penalty.l1,
            fit_intercept=self.plan.fit_intercept,
            **settings,
        )


def _last_entry(value: float, grad_norm: float) -> History:
    return History(np.array([value]), np.array([grad_norm]), np.empty(0), None)


def _make_learner(plan: Options, kind: Family, n_cols: int, block: int) -> Summary | Refits | Steps:
    method, size = plan.method, kind.outputs * (n_cols + 1)
    if isinstance(method, (SGD, Adam)) and method.learning_rate != "auto":
        rate: Any = method.learning_rate
        return Steps(
            n_cols,
            kind,
            plan.penalty,
            plan.fit_intercept,
            partial(make_rule, method, accelerate=False),
            partial(rate_at, rate) if callable(rate) else float(rate),
            int(method.batch_size or 1),
            is_summed(method),
        )
    if size > _MOST_PARAMETERS:
        raise ValueError(
            f"method='auto' keeps a square matrix, so it serves up to {_MOST_PARAMETERS:,} "
            f"parameters, not {size:,}. Use SGD(learning_rate=...), or gdfast.fit_chunks."
        )
    if kind.is_quadratic:
        return Summary(n_cols)
    return Refits(n_cols, kind, plan.penalty, plan.fit_intercept, block)
