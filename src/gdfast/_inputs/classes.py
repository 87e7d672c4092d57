"""The classes of a classifier: which they are, their order, and each row's number among them."""

import datetime
from typing import Any, NamedTuple, NoReturn

import numpy as np

from gdfast._inputs import arrays, labels
from gdfast._inputs.labels import Labels, describe, find_labels, is_numeric, number_labels
from gdfast._inputs.levels import as_levels, common_order, find_levels
from gdfast._losses.family import Family
from gdfast._types import Array, Floats

LOGISTIC_RULE = "loss='logistic' needs two labels, or proportions from 0 to 1"


def find_classes(
    name: str, y: Labels, family: Family, dropped: "Array | None" = None
) -> tuple[Array, Floats]:
    """The classes of the rows that are not dropped, and each row's number among them."""
    if y.declared is None and (y.values.dtype.kind in "fc" or _holds_numbers(y.values)):
        _check_numbers(name, y.values, family)
    distinct, codes = number_labels(name, y.values, dropped)
    classes = _dates_as_numpy(distinct)
    if dropped is not None:
        codes[dropped] = 0
    if y.declared is None:
        labels.check_text(name, distinct, y.values, dropped)
    elif len(classes):
        places = find_labels(y.declared, classes)
        classes = _dates_as_numpy(y.declared[np.sort(places)])
        codes = np.argsort(np.argsort(places))[codes]
    return classes, codes.astype(float)


def _holds_numbers(values: Array) -> bool:
    return values.dtype.kind == "O" and is_numeric(values[:1]) and is_numeric(values)


def _check_numbers(name: str, values: Array, family: Family) -> None:
    values = arrays.as_real(name, values)
    arrays.require_finite(name, values)
    if not family.has_proportions and (is_fraction := values != np.floor(values)).any():
        row = int(is_fraction.argmax())
        raise ValueError(
            f"{name} is {values[row]:g} at row {row}, but loss={family.name!r} needs class "
            "labels: whole numbers, text, dates or a categorical type."
        )


def _dates_as_numpy(classes: Array) -> Array:
    """So that the classes do not depend on which library held the dates."""
    is_date = len(classes) and isinstance(classes[0], datetime.date)
    if is_date and getattr(classes[0], "tzinfo", None) is None:  # NumPy's have no zone.
        return np.array(as_levels(classes), "datetime64")
    return classes


def in_declared_order(classes: Array, declared: "Array | None") -> Array:
    """The order of a categorical type, if it declares all these classes."""
    if declared is None:
        return classes
    places = find_labels(declared, classes)
    return classes if (places < 0).any() else classes[np.argsort(places)]


def number_known(values: Array, classes: Array, weight: "Floats | None") -> Floats:
    """Each row's place among these classes, which may be in any order."""
    is_one_number = len(values) == 1 and {values.dtype.kind, classes.dtype.kind} <= set("fiub")
    if is_one_number and weight is None and values.item() in (known := classes.tolist()):
        return np.array([float(known.index(values.item()))])  # Sorting would cost a row the most.
    dropped = None if weight is None or weight.all() else weight == 0
    distinct, codes = number_labels("y", values, dropped)
    places = [*find_labels(classes, distinct).tolist(), 0]
    numbers: Floats = np.array(places, float)[codes]
    if -1 in places:
        row = int(numbers.argmin())
        raise ValueError(
            f"y is {describe(values, row)} at row {row}, which is not among the classes "
            f"{as_levels(classes)!r:.200}. A stream needs them all in classes=."
        )
    return numbers


def refuse_one_class(label: Any) -> NoReturn:
    raise ValueError(f"y has only one class, {label!r}. A classifier needs at least two.")


def refuse_third_class(y: Labels, classes: Array, codes: Floats, kept: Array) -> NoReturn:
    """Point at the rarest label, as the likeliest mistake. `kept` has the rows with some weight."""
    numbers = codes[kept].astype(np.intp)
    counts, is_number = np.bincount(numbers)[numbers], y.declared is None and is_numeric(classes)
    if is_number and len(classes) > 3:  # They may be proportions, but for a few.
        counts[(y.values[kept] >= 0) & (y.values[kept] <= 1)] = len(codes)
    row = int(kept[counts.argmin()])
    if not is_number:
        raise ValueError(
            f"y has a third class, {describe(y.values, row)}, at row {row}. Correct or drop its "
            "rows if it is a mistake. For three classes or more, use loss='multinomial'."
        )
    raise ValueError(
        f"y is {float(y.values[row]):g} at row {row}, but {LOGISTIC_RULE}, and y has "
        f"{len(classes):,} different values. {_cure_for_numbers(classes)}"
    )


def _cure_for_numbers(values: "Array | None") -> str:
    are_whole = values is not None and not (values.astype(float) % 1).any()
    return (
        "Correct or drop any stray values. Divide percentages by 100, and counts of successes by "
        "their trials, which are then the sample_weight."
        + " For three classes or more, use loss='multinomial'."
        * are_whole
    )


class ClassWeights(NamedTuple):
    """The classes of some chunks, with their weights.

    Logistic targets from 0 to 1 are proportions, unless another chunk shows them to be labels, as
    a chunk of twos does for one of ones. Until then they are not `are_labels`, and their `classes`
    are None if they have more than two values. `order` is that of the categorical types, while the
    chunks agree on one.
    """

    classes: "Array | None"
    weights: Floats
    are_labels: bool
    is_declared: bool = False
    order: list[Any] | None = None

    def merge(self, other: "ClassWeights", family: Family) -> "ClassWeights":
        classes, weights = self._merge_classes(other)
        if self.is_declared and other.is_declared:
            order = common_order(self.order, other.order)
        else:
            order = self.order or other.order
        are_labels = self.are_labels or other.are_labels
        is_declared = self.is_declared or other.is_declared
        if classes is not None and not is_declared:
            labels.check_text("y", classes)
        if not family.has_output_per_class and (classes is None or len(classes) > 2):
            if are_labels:
                _refuse_classes(classes)
            classes = None
        return ClassWeights(classes, weights, are_labels, is_declared, order)

    def _merge_classes(self, other: "ClassWeights") -> "tuple[Array | None, Floats]":
        if self.classes is None or other.classes is None:
            return None, self.weights
        first, second = _kind_of(self.classes), _kind_of(other.classes)
        if first != second:
            first, second = sorted((first, second))
            raise TypeError(f"y holds {first} in some rows and {second} in others. Use one type.")
        places = find_labels(self.classes, other.classes)
        is_new = places < 0
        places[is_new] = len(self.classes) + np.arange(is_new.sum())
        classes = np.concatenate([self.classes, other.classes[is_new]])
        weights = np.append(self.weights, np.zeros(is_new.sum()))
        return classes, weights + np.bincount(places, other.weights, len(classes))

    def in_order(self) -> tuple[Array, Floats]:
        """The classes and their weights, once all the chunks are in."""
        assert self.classes is not None
        places = find_levels(self.order or [], as_levels(self.classes))
        order = np.argsort(self.classes if (places < 0).any() else places)
        return self.classes[order], self.weights[order]


def _kind_of(classes: Array) -> str:
    if is_numeric(classes):
        return "numbers"
    if isinstance(classes[0], (str, bytes)):
        return "text" if isinstance(classes[0], str) else "bytes"
    return "dates" if classes.dtype.kind == "M" else "other labels"


def _refuse_classes(classes: "Array | None") -> NoReturn:
    if classes is None or is_numeric(classes):
        shown = "many values" if classes is None else f"the values {np.sort(classes).tolist()}"
        raise ValueError(f"y has {shown}, but {LOGISTIC_RULE}. {_cure_for_numbers(classes)}")
    raise ValueError(
        f"y has the classes {as_levels(classes)}, but {LOGISTIC_RULE}. For three classes or more, "
        "use loss='multinomial'."
    )
