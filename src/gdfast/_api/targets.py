"""From the user's loss and targets to what the kernels take: checked, and with labels encoded."""

from typing import Any, NoReturn

import numpy as np

from gdfast import _checks
from gdfast._api import arrays
from gdfast._objectives.data import Data
from gdfast._objectives.losses import NAMES, SQUARED, Loss
from gdfast._objectives.tables import Table
from gdfast._types import Array, Floats
from gdfast.methods import Huber

_ZERO_ONE = np.array([0, 1])


def loss_name(loss: Any) -> str:
    return "huber" if isinstance(loss, Huber) else _checks.choice("loss", loss, NAMES)


def prepare(
    loss: Any, X: Table, y: Any, sample_weight: Any, offset: Any, n_threads: Any, outputs: int = 0
) -> "tuple[Data, Loss, Array | None]":
    """The rows, the loss and the classes. A bare Huber loss has a delta of zero.

    `outputs` is for evaluating given coefficients, when the rows need not show every class.
    """
    name = loss_name(loss)
    if name in ("squared", "huber"):
        data = arrays.as_data(X, y, sample_weight, offset, n_threads)
        delta = float(loss.delta) if isinstance(loss, Huber) else 0.0
        return data, SQUARED if name == "squared" else Loss(name, delta=delta), None
    if name == "multinomial" and offset is not None:
        raise ValueError("offset has no meaning for loss='multinomial'. Leave it out.")
    labels, classes = arrays.as_array("y", y), None
    if name == "multinomial" or (name == "logistic" and not _is_numeric(labels)):
        labels = arrays.one_per_row("y", labels, X.shape[0])
        used = (
            None
            if sample_weight is None
            else arrays.per_row("sample_weight", sample_weight, X.shape[0])
        )
        y, classes = _encode(labels, used, name, outputs)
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
        return data, _logistic(data, low, high, fractional, outputs), _binary(labels, classes)
    if name == "poisson" and low < 0:
        _refuse_where(data, data.y < 0, "loss='poisson' needs y >= 0")
    if name == "gamma" and low <= 0:
        _refuse_where(data, data.y <= 0, "loss='gamma' needs y > 0")
    return data, Loss(name), None


def _is_numeric(labels: Array) -> bool:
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


def _logistic(data: Data, low: float, high: float, fractional: float, outputs: int) -> Loss:
    if low < 0 or high > 1:
        rule = (
            "loss='logistic' needs 0 and 1, -1 and 1, booleans, two text labels, or proportions. "
            "For other labels use loss='multinomial'"
        )
        _refuse_where(data, (data.y < 0) | (data.y > 1), rule)
    if (high == 0 or low == 1) and not outputs:
        refuse_one_class(int(high))
    if not fractional:
        return Loss("logistic")
    p = np.clip(data.y, 1e-300, 1 - 1e-16)
    entropy = np.where((data.y > 0) & (data.y < 1), p * np.log(p) + (1 - p) * np.log1p(-p), 0)
    return Loss("logistic", constant=data.with_targets(entropy).summary()[2])


def _encode(
    labels: Array, weight: "Floats | None", name: str, outputs: int
) -> tuple[Floats, Array]:
    """Each row's class as a number, and the sorted classes of the rows with some weight."""
    _check_labels(labels, name)
    used = labels if weight is None or not (weight > 0).any() else labels[weight > 0]
    is_small = labels.dtype.kind in "iu" and len(used) and 0 <= used.min() <= used.max() < 1024
    if is_small and outputs > used.max():
        classes = np.arange(outputs)
    elif is_small:
        classes = np.flatnonzero(np.bincount(used.astype(np.intp))).astype(labels.dtype)
    else:
        classes = np.unique(used)
    if len(classes) == 1:
        refuse_one_class(classes.tolist()[0])
    if name == "logistic" and len(classes) > 2:
        row = int(np.sort(np.unique(labels, return_index=True)[1])[2])
        raise ValueError(
            f"y has a third class, {labels.tolist()[row]!r}, at row {row}. Use loss='multinomial'."
        )
    return np.minimum(np.searchsorted(classes, labels), len(classes) - 1).astype(float), classes


def _check_labels(labels: Array, name: str) -> None:
    kind = labels.dtype.kind
    if kind == "O" and not _is_numeric(labels):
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
