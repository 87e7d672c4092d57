"""From the user's targets, weights and offsets to the `Data` that the kernels take."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Table, TargetSummary
from gdfast._inputs import arrays, weightless
from gdfast._inputs.classes import find_classes, number_known, refuse_one_class, refuse_third_class
from gdfast._inputs.labels import Labels, read_targets
from gdfast._inputs.levels import as_levels
from gdfast._losses.family import Family
from gdfast._types import Array

_ZERO_ONE = np.array([0, 1])
_SAFE_WEIGHT = 1e100  # Above it or below its inverse, products with a weight could leave float64.


class Prepared(NamedTuple):
    """Rows as the kernels take them, with their family and a classifier's classes."""

    data: Data
    family: Family
    classes: "Array | None" = None


def prepare(
    family: Family,
    X: Table,
    y: Any,
    sample_weight: Any,
    offset: Any,
    n_threads: Any,
    is_whole: bool = True,
    classes: "Array | None" = None,
) -> Prepared:
    """Check the arguments against X and the loss, and number a classifier's labels.

    The `classes` are found unless they are given. A single class is refused if these rows are the
    whole of a fit, and allowed if they are one batch of it.
    """
    dropped = None
    if sample_weight is not None:
        dropped = weightless.of_rows(weightless.find(sample_weight), X.shape[0])
        offset = None if offset is None else arrays.zero_dropped("offset", offset, dropped)
    if family.has_classes:
        if family.has_output_per_class and offset is not None:
            raise ValueError(f"offset has no meaning for loss={family.name!r}. Leave it out.")
        labels = read_targets(y, X.shape[0], dropped)
        with_targets = partial(_as_data, family, X, sample_weight, offset, n_threads)
        if classes is None:
            return _with_found_classes(family, labels, with_targets, dropped, is_whole)
        data = with_targets(number_known(labels.values, classes, dropped))
        return Prepared(data, family.with_classes(len(classes)), classes)
    y = y.values if type(y) is Labels else y
    y = y if dropped is None else arrays.zero_dropped("y", y, dropped)
    data = _as_data(family, X, sample_weight, offset, n_threads, y)
    if not family.is_residual and _summarise(data).low < family.least_target:
        is_bad = data.y < family.least_target
        row = int((is_bad if data.weight is None else is_bad & (data.weight > 0)).argmax())
        raise ValueError(
            f"y is {data.y[row]:g} at row {row}, but loss={family.argument!r} needs "
            f"{family.target_rule}."
        )
    return Prepared(data, family.for_targets(data))


def _with_found_classes(
    family: Family,
    y: Labels,
    with_targets: Callable[[Array], Data],
    dropped: "Array | None",
    is_whole: bool,
) -> Prepared:
    """Numbers from 0 to 1 stay as they are if the loss takes proportions. Others are labels."""
    if family.has_proportions and y.declared is None and arrays.is_numeric(y.values):
        data = with_targets(y.values)
        summary = _summarise(data)
        if summary.low >= 0 and summary.high <= 1:
            if is_whole and (summary.high == 0 or summary.low == 1):
                refuse_one_class(int(summary.high))
            dtype = y.values.dtype if y.values.dtype.kind != "O" else np.int64
            return Prepared(data, family.for_targets(data), _ZERO_ONE.astype(dtype))
    classes, codes = find_classes("y", y, family, dropped)
    data = with_targets(codes)
    if len(classes) == 1 and is_whole:
        refuse_one_class(as_levels(classes)[0])
    if not family.has_output_per_class and len(classes) > 2:
        refuse_third_class(y, classes, codes, dropped)
    return Prepared(data, family.with_classes(len(classes)), classes)


def _as_data(
    family: Family, X: Table, sample_weight: Any, offset: Any, n_threads: Any, y: Any
) -> Data:
    """If the loss depends only on the residual, the offset is subtracted from y."""
    n = X.shape[0]
    if not n:
        raise ValueError("X has no rows. Pass at least one.")
    y = arrays.as_vector("y", y, n)
    offset = None if offset is None else arrays.per_row("offset", offset, n)
    if offset is not None and family.is_residual:
        with np.errstate(all="ignore"):
            y, offset = y - offset, None
    weight = None if sample_weight is None else arrays.per_row("sample_weight", sample_weight, n)
    data = Data(X, y, weight, arrays.thread_count(n_threads), offset)
    if weight is None or 1 / _SAFE_WEIGHT < data.total_weight < _SAFE_WEIGHT:
        return data
    arrays.check_weights(weight)
    if not weight.any():
        raise ValueError("sample_weight is zero in every row. Give some row a positive weight.")
    exponent = math.frexp(weight.max())[1]  # Only ratios matter, and a power of two keeps them.
    data = Data(X, y, np.ldexp(weight, -exponent), data.n_threads, offset)
    data.weight_unit = 2.0 * math.ldexp(1, exponent - 1)
    return data


def _summarise(data: Data) -> TargetSummary:
    summary = data.summary()
    if not math.isfinite(summary.mean):
        arrays.require_finite("y", data.y)
    return summary


def read_classes(classes: Any, family: Family) -> Array:
    """The `classes` argument: checked, and sorted unless it has a categorical type."""
    is_set = isinstance(classes, (set, frozenset))
    values, declared = Labels.read("classes", list(classes) if is_set else classes)
    found, _ = find_classes("classes", Labels(values.ravel(), declared), family)
    return found
