"""From the user's loss and targets to what the kernels take: checked, and with labels encoded."""

from typing import Any, NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Table, TargetSummary
from gdfast._inputs import arrays, weightless
from gdfast._inputs.classes import find_classes, number_known, refuse_one_class, refuse_third_class
from gdfast._inputs.labels import Labels, is_numeric
from gdfast._inputs.levels import as_levels
from gdfast._losses.family import Family
from gdfast._types import Array, Floats

_ZERO_ONE = np.array([0, 1])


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
    """`classes` are found unless they are given. Only part of a fit's rows may have just one."""
    dropped = None
    if sample_weight is not None:
        dropped = weightless.of_rows(weightless.find(sample_weight), X.shape[0])
        offset = None if offset is None else arrays.blank("offset", offset, dropped)
    if family.has_classes:
        if family.has_output_per_class and offset is not None:
            raise ValueError(f"offset has no meaning for loss={family.name!r}. Leave it out.")
        rows = _Rows(X, sample_weight, offset, n_threads, dropped)
        return rows.classify(family, Labels.read("y", y, dropped), is_whole, classes)
    y = y.values if type(y) is Labels else y
    y = y if dropped is None else arrays.blank("y", y, dropped)
    data = arrays.as_data(X, y, sample_weight, offset, n_threads, not family.is_residual)
    if not family.is_residual and _summarise(data).low < family.least_target:
        is_bad = data.y < family.least_target
        row = int((is_bad if data.weight is None else is_bad & (data.weight > 0)).argmax())
        raise ValueError(
            f"y is {data.y[row]:g} at row {row}, but loss={family.name!r} needs "
            f"{family.target_rule}."
        )
    return Prepared(data, family.for_targets(data))


class _Rows:
    """All of a classifier's rows but their targets."""

    def __init__(
        self, X: Table, sample_weight: Any, offset: Any, n_threads: Any, dropped: "Array | None"
    ) -> None:
        self.X, self.dropped, self.rest = X, dropped, (sample_weight, offset, n_threads)

    def with_targets(self, y: "Array | Floats") -> Data:
        return arrays.as_data(self.X, y, *self.rest, True)

    def classify(
        self, family: Family, y: Labels, is_whole: bool, classes: "Array | None"
    ) -> Prepared:
        values = arrays.one_per_row("y", y.values, self.X.shape[0])
        if self.dropped is not None:
            values = arrays.blank("y", values, self.dropped)
        if classes is not None:
            weight = None if self.dropped is None else 1.0 - self.dropped
            data = self.with_targets(number_known(values, classes, weight))
        else:
            if family.has_proportions and y.declared is None and is_numeric(values):
                data = self.with_targets(values)
                summary = _summarise(data)
                if summary.low >= 0 and summary.high <= 1:
                    if is_whole and (summary.high == 0 or summary.low == 1):
                        refuse_one_class(int(summary.high))
                    dtype = values.dtype if values.dtype.kind != "O" else np.int64
                    return Prepared(data, family.for_targets(data), _ZERO_ONE.astype(dtype))
            data, classes = self._number(family, Labels(values, y.declared), is_whole)
        return Prepared(data, family.with_classes(len(classes)), classes)

    def _number(self, family: Family, y: Labels, is_whole: bool) -> tuple[Data, Array]:
        classes, codes = find_classes("y", y, family, self.dropped)
        data = self.with_targets(codes)
        if len(classes) == 1 and is_whole:
            refuse_one_class(as_levels(classes)[0])
        if not family.has_output_per_class and len(classes) > 2:
            kept = np.arange(len(codes)) if self.dropped is None else np.flatnonzero(~self.dropped)
            refuse_third_class(y, classes, codes, kept)
        return data, classes


def _summarise(data: Data) -> TargetSummary:
    summary = data.summary()
    if summary.mean - summary.mean:  # The mean is not finite.
        arrays.require_finite("y", data.y)
    return summary


def read_classes(classes: Any, family: Family) -> Array:
    """The `classes` argument: checked, and sorted unless it has a categorical type."""
    is_set = isinstance(classes, (set, frozenset))
    values, declared = Labels.read("classes", list(classes) if is_set else classes)
    found, _ = find_classes("classes", Labels(values.ravel(), declared), family)
    return found
