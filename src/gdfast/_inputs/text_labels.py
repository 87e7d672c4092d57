"""Many rows of text labels, which are numbered, sorted and checked in compiled code.

Each function gives None for any other labels, and for those that may have a fault. The general
route in `labels.py` then reads them, and words the error.
"""

from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays, containers, series, text
from gdfast._inputs.labels import missing_marks
from gdfast._inputs.packed_text import add_texts, texts_like
from gdfast._inputs.text_table import TextTable
from gdfast._types import Array

_FEW_ROWS = 1000  # The general route is as quick for so few.
_KNOWN_PER_ROW = 64  # A bisection takes as long as putting so many known labels into a table.


class _Texts(NamedTuple):
    """The label of each row that is kept is in `column`, or in `column[codes]`."""

    column: Any
    codes: "Array | None"
    is_declared: bool

    def add_to(self, table: TextTable) -> "Array | None":
        found = add_texts(table, self.column)
        return found if found is None or self.codes is None else found[self.codes]


def number_text_labels(
    name: str | None, labels: Any, n_rows: int, dropped: "Array | None"
) -> "tuple[Array, Array] | None":
    """As `number_labels` and then `check_text`. With no `name`, the labels are not checked.

    Those of a categorical type may include some that no row has.
    """
    if (texts := _read(labels, n_rows, dropped)) is None:
        return None
    table = TextTable()
    codes = texts.add_to(table)
    if codes is None or (name and not texts.is_declared and _is_doubtful(name, table)):
        return None
    order = table.sorted_codes()
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    codes = ranks.take(codes, out=codes, mode="clip")  # No other mode works in place.
    return texts_like(table, order, texts.column), _for_all_rows(codes, dropped, len(order))


def find_text_labels(
    known: Array, labels: Any, n_rows: int, dropped: "Array | None"
) -> "Array | None":
    """Each row's place among the distinct `known` labels. The `dropped` rows get 0."""
    if len(known) > _KNOWN_PER_ROW * n_rows or not isinstance(known[0], (str, bytes)):
        return None
    texts = _read(labels, n_rows, dropped)
    if texts is None or _are_bytes(texts.column) != _are_bytes(known):
        return None
    table = TextTable()
    if add_texts(table, known) is None or len(table) < len(known):
        return None
    places = texts.add_to(table)
    if places is None or places.max(initial=0) >= len(known):
        return None
    return _for_all_rows(places, dropped, 0)


def _read(labels: Any, n_rows: int, dropped: "Array | None") -> _Texts | None:
    if n_rows <= _FEW_ROWS:
        return None
    if (column := containers.only_column(labels)) is not None:
        labels = column
    is_list = isinstance(labels, (list, tuple)) and labels and type(labels[0]) is str
    if is_list and dropped is None:
        return _Texts(labels, None, False) if len(labels) == n_rows else None
    if is_list or containers.is_a(labels, "pandas", "Index"):
        is_plain = is_list or not containers.is_a(labels, "pandas", "CategoricalIndex")
        labels = arrays.as_array("groups", labels, dropped) if is_plain else labels.array
    if type(labels) is np.ndarray:
        if labels.shape != (n_rows,) or labels.dtype.kind not in "OSTU":
            return None
        return _Texts(labels if dropped is None else labels[~dropped], None, False)
    is_column = containers.is_series(labels) or containers.is_a(labels, "pandas", "Categorical")
    return _read_column(labels, dropped) if is_column and len(labels) == n_rows else None


def _read_column(labels: Any, dropped: "Array | None") -> _Texts | None:
    if (column := series.as_text(labels)) is not None:
        if dropped is not None:
            is_array = isinstance(column, np.ndarray)
            column = column[~dropped] if is_array else column.filter(~dropped)
        return _Texts(column, None, False)
    if (coded := series.factorise(labels, text=False)) is None:
        return None
    codes = coded.codes if dropped is None else coded.codes[~dropped]
    return _Texts(coded.values, codes, True) if codes.min(initial=0) >= 0 else None


def _are_bytes(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind == "S"


def _for_all_rows(codes: Array, dropped: "Array | None", filler: int) -> Array:
    if dropped is None:
        return codes
    found = np.full(len(dropped), filler, np.int64)
    found[~dropped] = codes
    return found


def _is_doubtful(name: str, table: TextTable) -> bool:
    """Whether some label marks a missing value, or two may be spellings of the same one."""
    marks, own = missing_marks(name), TextTable()
    add_texts(own, np.array(list(marks), object))
    hashes, of_marks = (t.spelling_hashes(text.fold, text.stands_alone) for t in (table, own))
    like_marks = table.texts(np.flatnonzero(np.isin(hashes, of_marks)).astype(np.int64))
    hashes.sort()
    return not marks.isdisjoint(map(str.strip, like_marks)) or (hashes[1:] == hashes[:-1]).any()
