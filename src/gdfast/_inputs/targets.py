"""From the user's loss and targets to what the kernels take: checked, and with labels encoded."""

from typing import Any, NoReturn

import numpy as np

from gdfast import _checks
from gdfast._inputs import arrays
from gdfast._objectives.data import Data
from gdfast._objectives.losses import NAMES, SQUARED, Loss
from gdfast._objectives.tables import Table
from gdfast._types import Array, Floats
from gdfast.methods import Huber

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
    name = loss_name(loss)
    if name in ("squared", "huber"):
        data = arrays.as_data(X, y, sample_weight, offset, n_threads)
        delta = float(loss.delta) if isinstance(loss, Huber) else 0.0
        return data, SQUARED if name == "squared" else Loss(name, delta=delta), None
    if name == "multinomial" and offset is not None:
        raise ValueError("offset has no meaning for loss='multinomial'. Leave it out.")
    labels = arrays.as_array("y", y)
    if classes is not None or has_labels(name, labels):
        labels = arrays.one_per_row("y", labels, X.shape[0])
        if sample_weight is not None:
            sample_weight = arrays.per_row("sample_weight", sample_weight, X.shape[0])
        check_labels(labels, name)
        if classes is None:
            classes = _find_classes(labels, sample_weight, name, is_whole)
            y = _number(labels, classes)
        else:
            y = number_known(labels, classes, sample_weight)
    data = arrays.as_data(
        X, labels if classes is None else y, sample_weight, offset, n_threads, True
    )
    if name == "multinomial":
        assert classes is not None
        return data, Loss(name, len(classes)), classes
    low, high, mean, fractional = data.summary()
    if mean - mean:  # NaN
        arrays.require_finite("y", data.y)
    if name == "logistic":
        if low == -1 and classes is None:
            _refuse_where(data, np.abs(data.y) != 1, "labels must be -1 or 1 if any is -1")
            data = data.with_targets((data.y + 1) / 2)
            low, high, fractional, classes = 0, (high + 1) / 2, 0, np.array([-1, 1], labels.dtype)
        return data, _logistic(data, low, high, fractional, is_whole), _binary(labels, classes)
    if name == "poisson" and low < 0:
        _refuse_where(data, data.y < 0, "loss='poisson' needs y >= 0")
    if name == "gamma" and low <= 0:
        _refuse_where(data, data.y <= 0, "loss='gamma' needs y > 0")
    return data, Loss(name), None


def has_labels(name: str, labels: Array) -> bool:
    """Whether the targets mean nothing until the classes are known."""
    return name == "multinomial" or (name == "logistic" and not is_numeric(labels))


def is_numeric(labels: Array) -> bool:
    if labels.dtype.kind == "O":
        return not any(isinstance(label, (str, bytes)) for label in labels.flat)
    return labels.dtype.kind not in "UST"


def _binary(labels: Array, classes: "Array | None") -> Array:
    if classes is not None:
        return classes
    return _ZERO_ONE.astype(labels.dtype if labels.dtype.kind in "biuf" else np.int64)


def _refuse_where(data: Data, is_bad: Array, rule: str) -> None:
    is_bad = is_bad if data.weight is None else is_bad & (data.weight > 0)
    if is_bad.any():
        row = int(is_bad.argmax())
        raise ValueError(f"y is {data.y[row]:g} at row {row}, but {rule}.")


def refuse_one_class(label: Any) -> NoReturn:
    raise ValueError(f"y has only one class, {label!r}. A classifier needs at least two.")


def _logistic(data: Data, low: float, high: float, fractional: float, is_whole: bool) -> Loss:
    if low < 0 or high > 1:
        rule = (
            "loss='logistic' needs 0 and 1, -1 and 1, booleans, two text labels, or proportions. "
            "For other labels use loss='multinomial'"
        )
        _refuse_where(data, (data.y < 0) | (data.y > 1), rule)
    if (high == 0 or low == 1) and is_whole:
        refuse_one_class(int(high))
    if not fractional:
        return Loss("logistic")
    p = np.clip(data.y, 1e-300, 1 - 1e-16)
    entropy = np.where((data.y > 0) & (data.y < 1), p * np.log(p) + (1 - p) * np.log1p(-p), 0)
    return Loss("logistic", constant=data.with_targets(entropy).summary()[2])


def _find_classes(labels: Array, weight: "Floats | None", name: str, is_whole: bool) -> Array:
    """The sorted classes of the rows with some weight."""
    used = labels if weight is None or not (weight > 0).any() else labels[weight > 0]
    if labels.dtype.kind in "iu" and len(used) and 0 <= used.min() <= used.max() < 1024:
        classes = np.flatnonzero(np.bincount(used.astype(np.intp))).astype(labels.dtype)
    elif labels.dtype.kind == "O":  # sorting every row would compare Python objects
        classes = np.array(sorted(set(used)), object)
    else:
        classes = np.unique(used)
    if len(classes) == 1 and is_whole:
        refuse_one_class(classes.tolist()[0])
    if name == "logistic" and len(classes) > 2:
        row = int(np.sort(np.unique(labels, return_index=True)[1])[2])
        raise ValueError(
            f"y has a third class, {labels.tolist()[row]!r}, at row {row}. Use loss='multinomial'."
        )
    return classes


def _number(labels: Array, classes: Array) -> Floats:
    """Each row's place among the classes."""
    return np.minimum(np.searchsorted(classes, labels), len(classes) - 1).astype(float)


def number_known(labels: Array, classes: Array, weight: "Floats | None") -> Floats:
    numbers, is_unknown = np.zeros(len(labels)), np.ones(len(labels), bool)
    if is_numeric(labels) == is_numeric(classes):
        numbers = _number(labels, classes)
        is_unknown = classes[numbers.astype(np.intp)] != labels
    if weight is not None:
        is_unknown &= weight > 0
    if is_unknown.any():
        row = int(is_unknown.argmax())
        raise ValueError(
            f"y is {labels[row : row + 1].tolist()[0]!r} at row {row}, which is not among the "
            f"classes {classes.tolist()!r:.200}. A stream needs them all in classes=."
        )
    return numbers


def check_labels(labels: Array, name: str) -> None:
    kind = labels.dtype.kind
    if kind == "O" and not is_numeric(labels):
        for row, label in enumerate(labels):
            if not isinstance(label, (str, bytes)):
                raise ValueError(
                    f"y is {label!r} at row {row}, among text labels. Drop or fill missing labels."
                )
    elif kind not in "biuUST":
        values = arrays.as_real("y", labels)
        arrays.require_finite("y", values)
        if (values % 1).any():
            row = int((values % 1 != 0).argmax())
            raise ValueError(
                f"y is {values[row]:g} at row {row}, but loss={name!r} needs class labels: whole "
                "numbers or text."
            )
