"""From a label for each row to the rows of each group."""

from typing import Any, NamedTuple

import numpy as np

from gdfast._groups.window import number_objects, sort_by_code
from gdfast._inputs import arrays
from gdfast._types import Array, Floats


class Grouping(NamedTuple):
    """Group g has the rows `order[starts[g]:][:sizes[g]]`. An order of None is the rows' own."""

    labels: Array
    starts: Array
    sizes: Array
    order: "Array | None"

    def members(self) -> tuple[Array, Array]:
        """All the rows, and the group of each."""
        groups = np.repeat(np.arange(len(self.sizes)), self.sizes)
        places = np.arange(len(groups)) + (self.starts - np.cumsum(self.sizes) + self.sizes)[groups]
        return places if self.order is None else self.order[places], groups


def read_labels(groups: Any, n_rows: int) -> Array:
    labels = arrays.as_array("groups", groups)
    if labels.dtype.kind == "U" and isinstance(groups, (list, tuple)):
        _checked(
            *[np.array(groups, object).ravel()] * 2
        )  # NumPy turns numbers among text into text
    labels = np.broadcast_to(labels, n_rows) if labels.ndim == 0 else labels
    return arrays.one_per_row("groups", labels, n_rows)


def group_rows(labels: Array, weight: "Floats | None") -> Grouping:
    """Sorted by label. Rows of zero weight are left out, and so are groups with no others."""
    distinct, codes, heads = number_labels(labels)
    has_zeros = weight is not None and not weight.all()
    if heads is not None:
        lengths = np.diff(heads, append=len(labels))
        if len(distinct) == len(heads) and not has_zeros:  # each group is one run of rows
            starts, sizes = np.empty_like(heads), np.empty_like(heads)
            starts[codes], sizes[codes] = heads, lengths
            return Grouping(distinct, starts, sizes, None)
        codes = np.repeat(codes, lengths)
    if has_zeros:
        codes = np.where(weight, codes, len(distinct))  # type: ignore[arg-type]
    sizes = np.bincount(codes).astype(np.int64, copy=False)
    starts = np.cumsum(sizes) - sizes
    kept = np.flatnonzero(sizes[: len(distinct)])
    return Grouping(distinct[kept], starts[kept], sizes[kept], sort_by_code(codes, starts))


def find_groups(known: Array, labels: Array) -> Array:
    """Each label's place among the sorted labels of a fit."""
    distinct, codes, heads = number_labels(labels)
    if heads is not None:
        codes = np.repeat(codes, np.diff(heads, append=len(labels)))
    places = np.zeros(len(distinct), np.intp)
    if len(distinct) and isinstance(distinct[0], str) == isinstance(known[0], str):
        places = np.searchsorted(known, distinct).clip(max=len(known) - 1)
    is_unknown = known[places].astype(object) != distinct.astype(object)
    if is_unknown.any():
        row = int(is_unknown[codes].argmax())
        raise ValueError(
            f"groups has {labels[row : row + 1].tolist()[0]!r} at row {row}, which the fit did "
            "not see. Leave out its rows, or refit."
        )
    return places[codes]


def number_labels(labels: Array) -> "tuple[Array, Array, Array | None]":
    """The sorted distinct labels, and codes: one for each row, or for each run from these heads."""
    heads = None
    if labels.dtype.kind != "O":
        is_head = np.ones(len(labels), bool)
        np.not_equal(labels[1:], labels[:-1], out=is_head[1:])
        if np.count_nonzero(is_head) <= len(labels) // 2:
            heads = np.flatnonzero(is_head).astype(np.int64, copy=False)
    distinct, codes = _number(labels if heads is None else labels[heads], labels)
    return distinct, codes.astype(np.int64, copy=False), heads


def _number(some: Array, labels: Array) -> tuple[Array, Array]:
    kind = some.dtype.kind
    if kind in "OUST":
        found, codes = number_objects(some.tolist())
        distinct = (
            np.fromiter(found, object, len(found)) if kind == "O" else np.array(found, some.dtype)
        )
        order = np.argsort(_checked(distinct, labels))
        return distinct[order], np.argsort(order)[codes]
    if (some[1:] > some[:-1]).all():
        return _checked(some.copy(), labels), np.arange(len(some))
    if kind in "iu" and int(some.max()) - int(some.min()) <= 2 * len(some):
        wide = some.astype(np.uint64 if kind == "u" else np.int64, copy=False)
        offsets = (wide - wide.min()).view(np.int64)
        is_used = np.zeros(offsets.max() + 1, bool)
        is_used[offsets] = True
        distinct = (np.flatnonzero(is_used).astype(wide.dtype) + wide.min()).astype(some.dtype)
        return distinct, offsets if is_used.all() else (np.cumsum(is_used) - 1)[offsets]
    distinct, codes = np.unique(some, return_inverse=True)
    return _checked(distinct, labels), codes


def _checked(distinct: Array, labels: Array) -> Array:
    if distinct.dtype.kind in "fmM" and np.isnan(distinct).any():
        _refuse_missing(int(np.isnan(labels).argmax()))
    if distinct.dtype.kind != "O" or all(type(label) is str for label in distinct):
        return distinct
    for row, label in enumerate(labels if any(map(_is_missing, distinct)) else ()):
        if _is_missing(label):
            _refuse_missing(row)
    if any(isinstance(label, str) for label in distinct):
        odd = next((label for label in distinct if not isinstance(label, str)), None)
        if odd is not None:
            raise TypeError(f"groups holds {odd!r} among text labels. Give them all one type.")
    return distinct


def _is_missing(label: Any) -> bool:
    is_itself = label == label  # NaN is not, and pandas' NA does not know
    return label is None or not (isinstance(is_itself, (bool, np.bool_)) and is_itself)


def _refuse_missing(row: int) -> None:
    raise ValueError(f"groups has a missing label at row {row}. Drop or fill those rows.")
