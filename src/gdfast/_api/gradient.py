"""`loss_and_gradient`: one fused pass over the rows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast import _checks
from gdfast._inputs import arrays, forms, targets, weightless
from gdfast._inputs.encoding import Coding, read_categorical
from gdfast._inputs.labels import Labels, describe
from gdfast._linear.objective import RowObjective
from gdfast._types import Array, Floats
from gdfast.methods import Huber

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def loss_and_gradient(
    X: Any,
    y: "ArrayLike",
    coef: "ArrayLike",
    intercept: "ArrayLike" = 0.0,
    *,
    loss: str | Huber = "squared",
    l2: float = 0.0,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    categorical: Any = None,
    n_threads: int | None = None,
) -> tuple[float, Floats, Any]:
    """The objective of `fit`, and its derivatives in `coef` and in `intercept`, shaped like them.

    The other arguments are those of `fit`. For the multinomial loss `coef` has a row per class, in
    the order of `Fit.classes`; integer labels from 0, and the classes of a categorical type, need
    not all occur. For a frame, the length of `coef` says which of the levels have one, as in a fit
    with or without a penalty or an intercept.

    >>> loss_and_gradient([[1.0], [2.0]], [1.0, 2.0], coef=[0.0])
    (1.25, array([-2.5]), -1.5)
    """
    if isinstance(loss, str) and loss == "huber":
        raise ValueError("There is no pilot fit here to choose delta. Pass gdfast.Huber(delta).")
    table, has_classes = arrays.as_real("coef", coef), targets.loss_name(loss) == "multinomial"
    for fit_intercept, is_penalised in ((True, False), (True, True), (False, False)):
        coding = Coding(fit_intercept, is_penalised, read_categorical(categorical))
        rows, encoding, factors = forms.as_table(
            X, coding, y=y, sample_weight=sample_weight, offset=offset
        )
        if not factors or rows.shape[1:] == (table.shape[-1:] if has_classes else (table.size,)):
            break
    labels = Labels.read("y", y, weightless.find(sample_weight))
    classes = _all_classes(labels, targets.loss_name(loss), table)
    data, kind, classes = targets.prepare(
        loss, rows, labels, sample_weight, offset, n_threads, False, classes
    )
    if kind.name == "logistic" and classes is not None and len(classes) == 1:
        _require_failures(classes)
    x = np.empty((kind.outputs, data.n_cols + 1))
    if not has_classes:
        table = arrays.as_vector("coef", table, data.n_cols, "column")
    elif table.shape != x[:, 1:].shape:
        raise ValueError(f"coef must have the shape {x[:, 1:].shape}, not {table.shape}.")
    constants = arrays.as_real("intercept", intercept)
    if constants.shape not in ((), (kind.outputs,)):
        raise ValueError(f"intercept must have {kind.outputs} value(s), not {constants.shape}.")
    x[:, 0], x[:, 1:] = constants, table
    value, gradient, is_finite = RowObjective(data, _checks.real("l2", l2), True, kind).at(
        x.ravel()
    )
    if not is_finite:
        arrays.require_finite("coef", table)
        arrays.require_finite("intercept", x[:, 0])
        arrays.explain_non_finite(data, y, offset, encoding)
    if has_classes:
        return value, gradient.reshape(x.shape)[:, 1:], gradient[:: x.shape[1]]
    return value, gradient[1:], gradient.item(0)


def _all_classes(labels: Labels, loss: str, coef: Array) -> "Array | None":
    """The classes that `coef` is for, where the labels' type tells more than these rows do."""
    values, declared = labels
    count = 2 if loss == "logistic" else len(coef) if coef.ndim == 2 else 0
    if declared is not None:
        return declared if len(declared) == count else None
    if loss == "multinomial" and values.dtype.kind in "iu" and values.size:
        return np.arange(count) if 0 <= values.min() <= values.max() < count else None
    return None


def _require_failures(only_class: Array) -> None:
    """A lone label could be either outcome, unless it is the -1 of -1 and 1."""
    if only_class.tolist() != [-1]:
        raise ValueError(
            f"y has only one class, {describe(only_class, 0)}, which could be either outcome. Pass "
            "0 and 1, or give y a categorical type with both classes."
        )
