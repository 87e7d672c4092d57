"""Labels of classes and of groups: read from any container, checked and numbered."""

from typing import Any, NamedTuple, NoReturn

import numpy as np

from gdfast._inputs import arrays, containers, series, text
from gdfast._inputs.arrays import is_numeric
from gdfast._inputs.codes import number_objects
from gdfast._inputs.levels import as_level, as_levels, find_levels, find_missing
from gdfast._types import Array, Indices

# How programs print a missing value. "None" and "null" are also the names of real classes.
_MISSING_TEXT = frozenset(("", "nan", "NaN", "NaT", "<NA>", "N/A", "n/a", "#N/A", "NULL"))
_FEW_LABELS = 256  # Among so few, a binary search per row is faster than an argsort of the rows.


class Labels(NamedTuple):
    """A label for each row. If they have a categorical type, `declared` has its values in order."""

    values: Array
    declared: "Array | None" = None

    @classmethod
    def read(cls, name: str, value: Any, dropped: "Array | None" = None) -> "Labels":
        if type(value) is np.ndarray:
            return cls(value)
        if isinstance(value, Labels):
            return value
        return cls(arrays.as_array(name, value, dropped), declared_labels(value))


def read_targets(y: Any, n_rows: int, dropped: "Array | None") -> Labels:
    """A vector of targets of any type, with zeros in the rows of zero weight."""
    labels = Labels.read("y", y, dropped)
    if dropped is None and labels.values.shape == (n_rows,):
        return labels
    values = arrays.one_per_row("y", labels.values, n_rows)
    return Labels(arrays.zero_dropped("y", values, dropped), labels.declared)


def declared_labels(value: Any) -> "Array | None":
    if (column := containers.only_column(value)) is not None:
        value = column
    if not containers.is_series(value):  # It may be a pandas Categorical, or an index of one.
        dtype: Any = getattr(value, "dtype", None)
        is_categorical = containers.is_a(dtype, "pandas", "CategoricalDtype")
        return series.to_numpy(dtype.categories) if is_categorical else None
    coded = series.factorise(value, text=False)
    if coded is None:
        return None
    return coded.values if coded.is_ordered else np.sort(coded.values)


def number_labels(
    name: str, values: Array, dropped: "Array | None" = None, heads: "Array | None" = None
) -> tuple[Array, Array]:
    """The sorted distinct labels, and each row's index among them.

    Given `heads`, the first rows of some runs of equal labels, only those rows get a code. Missing
    labels are refused, except in the `dropped` rows, which get the code `len(distinct)`.
    """
    some = values if dropped is None else values[~dropped]
    some = some if heads is None else some[heads]
    distinct, codes = factorise_values(some)
    if some.dtype.kind in "OUSTfmM" and find_missing(distinct).any():
        _refuse_missing(name, values, find_missing(values), dropped)
    if distinct.dtype.kind == "O":
        order = _sort_objects(name, distinct.tolist())
        distinct, codes = distinct[order].astype(some.dtype, copy=False), np.argsort(order)[codes]
    if dropped is None:
        return distinct, codes
    all_codes = np.full(len(values), len(distinct), np.int64)
    all_codes[~dropped] = codes
    return distinct, all_codes


def factorise_values(values: Array) -> tuple[Array, Array]:
    """The distinct values, and each row's index among them.

    Text and objects come as objects, in order of appearance. Anything else is sorted.
    """
    if values.dtype.kind in "OUST" or values.ndim != 1:
        found, codes = number_objects(values.tolist())
        return np.fromiter(found, object, len(found)), codes
    distinct, codes = _number_values(values)
    return distinct, codes.astype(np.int64, copy=False)


def _number_values(values: Array) -> tuple[Array, Array]:
    """`np.unique` with its inverse, which avoids the sort for common kinds of labels."""
    kind = values.dtype.kind
    if kind == "V" or len(values) <= _FEW_LABELS:
        distinct = np.unique(values)
        return distinct, distinct.searchsorted(values)
    if (values[1:] > values[:-1]).all():  # They are sorted and distinct already.
        return values.copy(), np.arange(len(values))
    low, high = values.min(), values.max()
    if low < high:  # There may be only two.
        is_high = values == high
        if np.count_nonzero(is_high) + np.count_nonzero(values == low) == len(values):
            return np.array([low, high]), is_high
    if kind in "iu" and int(high) - int(low) <= 2 * len(values):  # A lookup table is small.
        wide = values.astype(np.uint64 if kind == "u" else np.int64, copy=False)
        offsets = (wide - low).view(np.int64)
        is_used = np.zeros(int(high) - int(low) + 1, bool)
        is_used[offsets] = True
        distinct = (np.flatnonzero(is_used).astype(wide.dtype) + low).astype(values.dtype)
        return distinct, offsets if is_used.all() else (np.cumsum(is_used) - 1)[offsets]
    if len(np.unique(values[: 4 * _FEW_LABELS])) > _FEW_LABELS:
        return np.unique(values, return_inverse=True)
    distinct = np.unique(values)
    return distinct, np.searchsorted(distinct, values)


def _sort_objects(name: str, distinct: list[Any]) -> Indices:
    try:
        return np.array(sorted(range(len(distinct)), key=distinct.__getitem__), np.intp)
    except TypeError:
        others = [label for label in distinct if not isinstance(label, str)]
        kind = "text labels" if len(others) < len(distinct) else "labels of another type"
        raise TypeError(
            f"{name} holds {others[0]!r:.60} among {kind}. Give them all one type."
        ) from None


def _refuse_missing(
    name: str, values: Array, is_bad: Array, dropped: "Array | None", cure: str = ""
) -> NoReturn:
    row = int((is_bad if dropped is None else is_bad & ~dropped).argmax())
    shown = "NaT" if values.dtype.kind in "mM" else repr(values[row : row + 1].tolist()[0])
    raise ValueError(
        f"{name} has a missing label at row {row} ({shown}). Drop or fill those rows.{cure}"
    )


def missing_marks(name: str) -> frozenset[str]:
    """The texts that stand for a missing label in this argument."""
    # As a group, NA is often North America or Namibia, and a mistake harms no other group's model.
    return _MISSING_TEXT | {"NA"} if name in ("y", "classes") else _MISSING_TEXT


def check_text(
    name: str, distinct: Array, values: "Array | None" = None, dropped: "Array | None" = None
) -> None:
    """Refuse two spellings of one label, and given the rows' `values`, text such as "N/A"."""
    if not len(distinct) or not isinstance(distinct[0], (str, bytes)):
        return
    texts = distinct.tolist()
    if isinstance(texts[0], bytes):
        texts = [label.decode("latin-1") for label in texts]
    cure = f"If the labels are as you mean them, give {name} a categorical type."
    marks = missing_marks(name)
    if values is not None and not marks.isdisjoint(map(str.strip, texts)):
        is_mark = [label.strip() in marks for label in texts]
        _refuse_missing(name, values, np.isin(values, distinct[is_mark]), dropped, f" {cure}")
    text.check_spellings(name, texts, cure)


def find_labels(known: Array, distinct: Array) -> Indices:
    """The index of each distinct label among the known ones, or -1. Text matches no number."""
    if is_numeric(known[:1]) != is_numeric(distinct[:1]):
        return np.full(len(distinct), -1)
    return find_levels(as_levels(known), as_levels(distinct))


def describe(values: Array, row: int) -> str:
    """A row's label, for a message."""
    label = values[row] if values.dtype.kind in "mM" else values[row : row + 1].tolist()[0]
    return repr(label if isinstance(label, bytes) else as_level(label))
