"""`Stream`: checks, encodes and counts the rows of an `OnlineModel`, and feeds its learner."""

from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse, Table
from gdfast._fitting.options import Options
from gdfast._inputs.arrays import is_numeric
from gdfast._inputs.batch import Batch
from gdfast._inputs.classes import in_declared_order
from gdfast._inputs.contents import Contents, LevelWeights, UnseenLevel
from gdfast._results.model import Fit
from gdfast._results.runs import Status
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.least_squares import LeastSquares
from gdfast._streams.methods import make_learner
from gdfast._streams.scan import is_moderate
from gdfast._streams.textbook import TextbookRule
from gdfast._types import Array

_LARGEST_OFFSET = 300  # The square of its exponential is still finite.
_SCALARS = {float, int, bool, str, np.float64, np.int64, np.int32, np.bool_, np.str_}


class Stream:
    """The `first` batch fixes the columns and the order of the classes, but is not added.

    A classifier with no `classes` takes targets from 0 to 1.
    """

    def __init__(self, options: Options, classes: "Array | None", first: Batch) -> None:
        family = options.family
        if classes is None and family.has_classes and first.declared is not None:
            classes = np.array([0, 1])
        if classes is not None:
            classes = in_declared_order(classes, first.declared)
            family = family.with_classes(len(classes))
        self.family, self.classes, self.encoding = family, classes, None
        self.n_cols = first.X.shape[1]
        if isinstance(first.X, Contents):
            weight = first.weight if first.has_weight else None
            self.encoding = first.X.find_encoding(options.coding, weight, keeps_declared=True)
            self.n_cols = len(self.encoding.feature_names)
        options.read_columns(self.n_cols, self.encoding)
        self.level_weights = LevelWeights(self.encoding)
        self.learner = make_learner(options, family, self.n_cols, isinstance(first.X, Sparse))
        self.n_rows, self.total_weight, self.has_offset = 0, 0.0, False
        self.divergence = ""  # Once the steps have diverged, this is the message that says so.
        labels = [0, 1] if classes is None else classes.tolist()
        self.codes = {label: float(k) for k, label in enumerate(labels) if family.has_classes}

    def add_arrays(self, X: Any, y: Any) -> bool:
        """The fast path for valid float64 arrays. Otherwise, add nothing and return False."""
        if self.divergence or self.level_weights.tables or self.family.is_custom:
            return False
        try:
            if type(y) is not np.ndarray:
                return self._add_row(X, y)
            if y.size == 1 and y.ndim < 3:
                return self._add_row(X, y.item())
            return self._add_rows(X, y)
        except (NonFiniteStart, OverflowError):  # `add_batch` will find the cause and report it.
            return False

    def _add_row(self, X: Any, y: Any) -> bool:
        if type(y) not in _SCALARS:
            return False
        if self.codes:
            y = self.codes.get(y)
        elif isinstance(y, str) or y < self.family.least_target:
            return False
        if y is None or not self.learner.add_row(X, y):
            return False
        self.n_rows, self.total_weight = self.n_rows + 1, self.total_weight + 1
        return True

    def _add_rows(self, X: Any, y: Array) -> bool:
        is_plain = type(X) is np.ndarray and X.dtype == y.dtype == float and self.classes is None
        if not (is_plain and y.size and X.shape == (*y.shape, self.n_cols)):
            return False
        data = Data(X, y if y.flags.c_contiguous and y.flags.aligned else y.copy())
        if not self.family.is_residual:
            targets = data.summary()
            if targets.low < self.family.least_target or (self.codes and targets.high > 1):
                return False
        self._add(data)
        return True

    def _add(self, data: Data) -> None:
        # Least squares checks each row as it uses it. The other learners may use a row much later.
        if not (type(self.learner) is LeastSquares or is_moderate(data)):
            raise NonFiniteStart
        self.learner.add(data)
        self.n_rows += data.n_rows
        self.total_weight += data.total_weight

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
            if not (isinstance(self.learner, TextbookRule) and is_moderate(data)):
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
        try:
            if isinstance(batch.X, Contents) and self.encoding is None:  # a frame after arrays
                batch = batch._replace(X=batch.X.as_numbers())  # type: ignore[arg-type]
            X = batch.table(self.encoding)
        except UnseenLevel as error:
            raise ValueError(
                f"{error}, which the first batch lacked. Give the column a categorical "
                "type with all its levels, from the first batch on."
            ) from None
        if X.shape[1] != self.n_cols:
            raise ValueError(f"X has {X.shape[1]} columns, but earlier rows have {self.n_cols}.")
        return X

    def _rows(self, batch: Batch, X: Table) -> Data:
        """The checked rows of positive weight, with their weights as the user gave them."""
        if self.family.has_classes and self.classes is None:
            batch = batch._replace(declared=None)  # A later batch's type must not renumber them.
            is_plain = is_numeric(batch.y) and not ((batch.y < 0) | (batch.y > 1)).any()
            if not is_plain:
                raise ValueError("y has labels other than 0 and 1. Name them all in classes=.")
        data, _, _ = batch.prepare(self.family, X, self.classes, None)
        if data.offset is not None and np.abs(data.offset).max() > _LARGEST_OFFSET:
            row = int(np.abs(data.offset).argmax())
            raise ValueError(
                f"offset is {data.offset[row]:g} at row {row}, and its exponential could overflow. "
                "For an exposure, pass its logarithm."
            )
        if data.weight_unit != 1:
            data = Data(data.X, data.y, batch.weight, 0, data.offset)
        if not self.total_weight + data.total_weight < np.inf:
            raise ValueError("The sum of sample_weight overflows float64. Rescale it.")
        if data.n_weighted < data.n_rows:
            data = data.take(np.flatnonzero(data.weight))  # type: ignore[arg-type]
        return data

    def result(self, only_predicts: bool) -> tuple[Fit, str]:
        """What `Learner.result` returns, with the stream's counts and any divergence."""
        classes = np.array([0, 1]) if self.codes and self.classes is None else self.classes
        encoding = self.level_weights.encoding()
        model, inaccuracy = self.learner.result(classes, encoding, only_predicts)
        model.details = model.details._replace(
            n_rows=self.n_rows, total_weight=self.total_weight, has_offset=self.has_offset
        )
        if self.divergence:
            model.status, model.message = Status.diverged, self.divergence
        if inaccuracy:
            model.message += f" {inaccuracy}"
        return model, inaccuracy
