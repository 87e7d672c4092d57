"""`loss_and_gradient`: one fused pass over the rows."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast import _checks
from gdfast._design.rows import ScaledRows
from gdfast._inputs import arrays, forms, targets, weightless
from gdfast._inputs.encoding import Coding, read_categorical
from gdfast._inputs.labels import Labels, describe
from gdfast._linear.objective import RowObjective
from gdfast._losses import read_loss
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats
from gdfast.losses import LossArgument

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def loss_and_gradient(
    X: Any,
    y: "ArrayLike",
    coef: "ArrayLike",
    intercept: "ArrayLike" = 0.0,
    *,
    loss: LossArgument = "squared",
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
    family = read_loss(loss)
    family.require_parameter()
    table, per_class = arrays.as_real("coef", coef), family.has_output_per_class
    for fit_intercept, is_penalised in ((True, False), (True, True), (False, False)):
        coding = Coding(fit_intercept, is_penalised, read_categorical(categorical))
        rows, encoding, factors = forms.as_table(
            X, coding, y=y, sample_weight=sample_weight, offset=offset
        )
        if not factors or rows.shape[1:] == (table.shape[-1:] if per_class else (table.size,)):
            break
    labels = Labels.read("y", y, weightless.find(sample_weight))
    classes = _all_classes(labels, family, table)
    data, family, classes = targets.prepare(
        family, rows, labels, sample_weight, offset, n_threads, False, classes
    )
    if not per_class and classes is not None and len(classes) == 1:
        _require_failures(classes)
    x = np.empty((family.outputs, data.n_cols + 1))
    if not per_class:
        table = arrays.as_vector("coef", table, data.n_cols, "column")
    elif table.shape != x[:, 1:].shape:
        raise ValueError(f"coef must have the shape {x[:, 1:].shape}, not {table.shape}.")
    constants = arrays.as_real("intercept", intercept)
    if constants.shape not in ((), (family.outputs,)):
        raise ValueError(f"intercept must have {family.outputs} value(s), not {constants.shape}.")
    x[:, 0], x[:, 1:] = constants, table
    penalty = Penalty(l2=_checks.real("l2", l2))
    objective = RowObjective(ScaledRows(data, True, None, family), penalty)
    value, gradient, is_finite = objective.at(x.ravel())
    if not is_finite:
        arrays.require_finite("coef", table)
        arrays.require_finite("intercept", x[:, 0])
        arrays.explain_non_finite(data, y, offset, encoding)
    if per_class:
        return value, gradient.reshape(x.shape)[:, 1:], gradient[:: x.shape[1]]
    return value, gradient[1:], gradient.item(0)


def _all_classes(labels: Labels, family: Family, coef: Array) -> "Array | None":
    """The classes that `coef` is for, where the labels' type tells more than these rows do."""
    values, declared = labels
    if not family.has_classes:
        return None
    count = 2 if not family.has_output_per_class else len(coef) if coef.ndim == 2 else 0
    if declared is not None:
        return declared if len(declared) == count else None
    if family.has_output_per_class and values.dtype.kind in "iu" and values.size:
        return np.arange(count) if 0 <= values.min() <= values.max() < count else None
    return None


def _require_failures(only_class: Array) -> None:
    """A lone label could be either outcome, unless it is the -1 of -1 and 1."""
    if only_class.tolist() != [-1]:
        raise ValueError(
            f"y has only one class, {describe(only_class, 0)}, which could be either outcome. Pass "
            "0 and 1, or give y a categorical type with both classes."
        )
