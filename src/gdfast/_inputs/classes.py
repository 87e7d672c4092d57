"""The classes of a classifier: which they are, their order, and each row's number among them."""

import datetime
from typing import Any, NoReturn

import numpy as np

from gdfast._inputs import arrays, labels
from gdfast._inputs.arrays import is_numeric
from gdfast._inputs.labels import Labels, describe, find_labels, number_labels
from gdfast._inputs.levels import as_levels
from gdfast._losses.family import Family
from gdfast._types import Array, Floats

_LOGISTIC_RULE = "loss='logistic' needs two labels, or proportions from 0 to 1"
_MULTINOMIAL = "For three classes or more, use loss='multinomial'."


def find_classes(
    name: str, y: Labels, family: Family, dropped: "Array | None" = None
) -> tuple[Array, Floats]:
    """The classes of the rows that are not dropped, and each row's number among them."""
    if y.declared is None and y.values.dtype.kind in "fcO" and is_numeric(y.values):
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
    """Dates become `datetime64`, so that the classes do not depend on which library held them."""
    is_date = len(classes) and isinstance(classes[0], datetime.date)
    if is_date and getattr(classes[0], "tzinfo", None) is None:  # NumPy's have no zone.
        return np.array(as_levels(classes), "datetime64")
    return classes


def in_declared_order(classes: Array, declared: "Array | None") -> Array:
    """The classes in the order of a categorical type, if it declares them all."""
    if declared is None:
        return classes
    places = find_labels(declared, classes)
    return classes if (places < 0).any() else classes[np.argsort(places)]


def number_known(values: Array, classes: Array, dropped: "Array | None") -> Floats:
    """Each row's index among these classes, which may be in any order."""
    is_one_number = len(values) == 1 and {values.dtype.kind, classes.dtype.kind} <= set("fiub")
    if is_one_number and dropped is None and values.item() in (known := classes.tolist()):
        return np.array([float(known.index(values.item()))])  # This is a stream's single row.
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


def refuse_third_class(
    y: Labels, classes: Array, codes: Floats, dropped: "Array | None"
) -> NoReturn:
    """Name a row with the rarest label, which is the likeliest mistake."""
    kept = np.arange(len(codes)) if dropped is None else np.flatnonzero(~dropped)
    numbers = codes[kept].astype(np.intp)
    counts, is_number = np.bincount(numbers)[numbers], y.declared is None and is_numeric(classes)
    if is_number and len(classes) > 3:  # These may be proportions, so name a value outside [0, 1].
        counts[(y.values[kept] >= 0) & (y.values[kept] <= 1)] = len(codes)
    row = int(kept[counts.argmin()])
    if not is_number:
        raise ValueError(
            f"y has a third class, {describe(y.values, row)}, at row {row}. Correct or drop its "
            f"rows if it is a mistake. {_MULTINOMIAL}"
        )
    raise ValueError(
        f"y is {float(y.values[row]):g} at row {row}, but {_LOGISTIC_RULE}, and y has "
        f"{len(classes):,} different values. {_cure_for_numbers(classes)}"
    )


def refuse_many_classes(classes: "Array | None") -> NoReturn:
    """The same error for chunks, where no row can be named. None stands for many numbers."""
    if classes is None or is_numeric(classes):
        shown = "many values" if classes is None else f"the values {np.sort(classes).tolist()}"
        raise ValueError(f"y has {shown}, but {_LOGISTIC_RULE}. {_cure_for_numbers(classes)}")
    raise ValueError(
        f"y has the classes {as_levels(classes)}, but {_LOGISTIC_RULE}. {_MULTINOMIAL}"
    )


def _cure_for_numbers(values: "Array | None") -> str:
    cure = (
        "Correct or drop any stray values. Divide percentages by 100, and counts of successes by "
        "their trials, which are then the sample_weight."
    )
    return cure if values is None or (values.astype(float) % 1).any() else f"{cure} {_MULTINOMIAL}"
