"""From the user's loss and targets to what the kernels take: checked, and with labels encoded."""

from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._data.data import Data
from gdfast._data.tables import Table
from gdfast._inputs import arrays, weightless
from gdfast._inputs.classes import (
    find_classes,
    number_known,
    refuse_one_class,
    refuse_third_class,
)
from gdfast._inputs.labels import Labels, is_numeric
from gdfast._inputs.levels import as_levels
from gdfast._losses.family import NAMES, SQUARED, Loss
from gdfast._types import Array, Floats
from gdfast.methods import Huber

__all__ = [
    "is_numeric",
    "loss_name",
    "number_known",
    "prepare",
    "read_classes",
    "refuse_one_class",
]

_ZERO_ONE = np.array([0, 1])


def loss_name(loss: Any) -> str:
    return "huber" if isinstance(loss, Huber) else _checks.choice("loss", loss, NAMES)


def prepare(
    loss: Any,
    X: Table,
    y: Any,
    sample_weight: Any,
    offset: Any,
    n_threads: Any,
    is_whole: bool = True,
    classes: "Array | None" = None,
) -> "tuple[Data, Loss, Array | None]":
    """The rows, the loss and the classes. A bare Huber loss has a delta of zero.

    Unless the rows are the whole of a fit, they may show only one class. `classes` are found if
    they are not given.
    """
    name, dropped = loss_name(loss), None
    if sample_weight is not None:
        dropped = weightless.of_rows(weightless.find(sample_weight), X.shape[0])
        offset = None if offset is None else arrays.blank("offset", offset, dropped)
    if name in ("logistic", "multinomial"):
        if name == "multinomial" and offset is not None:
            raise ValueError("offset has no meaning for loss='multinomial'. Leave it out.")
        rows = _Rows(X, sample_weight, offset, n_threads, dropped)
        return rows.classify(name, Labels.read("y", y, dropped), is_whole, classes)
    y = y.values if type(y) is Labels else y
    y = y if dropped is None else arrays.blank("y", y, dropped)
    if name in ("squared", "huber"):
        data = arrays.as_data(X, y, sample_weight, offset, n_threads)
        delta = float(loss.delta) if isinstance(loss, Huber) else 0.0
        return data, SQUARED if name == "squared" else Loss(name, delta=delta), None
    data = arrays.as_data(X, y, sample_weight, offset, n_threads, True)
    low = _summarise(data)[0]
    if name == "poisson" and low < 0:
        _refuse_where(data, data.y < 0, "loss='poisson' needs y >= 0")
    if name == "gamma" and low <= 0:
        _refuse_where(data, data.y <= 0, "loss='gamma' needs y > 0")
    return data, Loss(name), None


class _Rows:
    """All of a classifier's rows but their targets."""

    def __init__(
        self, X: Table, sample_weight: Any, offset: Any, n_threads: Any, dropped: "Array | None"
    ) -> None:
        self.X, self.dropped, self.rest = X, dropped, (sample_weight, offset, n_threads)

    def with_targets(self, y: "Array | Floats") -> Data:
        return arrays.as_data(self.X, y, *self.rest, True)

    def classify(
        self, name: str, y: Labels, is_whole: bool, classes: "Array | None"
    ) -> tuple[Data, Loss, Array]:
        values = arrays.one_per_row("y", y.values, self.X.shape[0])
        if self.dropped is not None:
            values = arrays.blank("y", values, self.dropped)
        if classes is not None:
            weight = None if self.dropped is None else 1.0 - self.dropped
            data = self.with_targets(number_known(values, classes, weight))
        else:
            if name == "logistic" and y.declared is None and is_numeric(values):
                data = self.with_targets(values)
                low, high, _, _ = _summarise(data)
                if low >= 0 and high <= 1:
                    kind = values.dtype if values.dtype.kind != "O" else np.int64
                    return data, _logistic(data, is_whole), _ZERO_ONE.astype(kind)
            data, classes = self._number(name, Labels(values, y.declared), is_whole)
        return data, Loss(name, len(classes) if name == "multinomial" else 1), classes

    def _number(self, name: str, y: Labels, is_whole: bool) -> tuple[Data, Array]:
        classes, codes = find_classes("y", y, name, self.dropped)
        data = self.with_targets(codes)
        if len(classes) == 1 and is_whole:
            refuse_one_class(as_levels(classes)[0])
        if name == "logistic" and len(classes) > 2:
            kept = np.arange(len(codes)) if self.dropped is None else np.flatnonzero(~self.dropped)
            refuse_third_class(y, classes, codes, kept)
        return data, classes


def _summarise(data: Data) -> tuple[float, float, float, float]:
    summary = data.summary()
    if summary[2] - summary[2]:  # The mean is not finite.
        arrays.require_finite("y", data.y)
    return summary


def _refuse_where(data: Data, is_bad: Array, rule: str) -> None:
    is_bad = is_bad if data.weight is None else is_bad & (data.weight > 0)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(f"y is {data.y[row]:g} at row {row}, but {rule}.")


def _logistic(data: Data, is_whole: bool) -> Loss:
    """For targets from 0 to 1."""
    low, high, _, fractional = data.summary()
    if (high == 0 or low == 1) and is_whole:
        refuse_one_class(int(high))
    if not fractional:
        return Loss("logistic")
    p = np.clip(data.y, 1e-300, 1 - 1e-16)
    entropy = np.where((data.y > 0) & (data.y < 1), p * np.log(p) + (1 - p) * np.log1p(-p), 0)
    return Loss("logistic", constant=data.with_targets(entropy).summary()[2])


def read_classes(classes: Any, loss: str) -> Array:
    """The `classes` argument: checked, and sorted unless it has a categorical type."""
    is_set = isinstance(classes, (set, frozenset))
    values, declared = Labels.read("classes", list(classes) if is_set else classes)
    return find_classes("classes", Labels(values.ravel(), declared), loss)[0]
