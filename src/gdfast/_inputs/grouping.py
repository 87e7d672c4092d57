"""From a label for each row to the rows of each group."""

from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays, weightless
from gdfast._inputs.codes import sort_by_code
from gdfast._inputs.labels import Labels, check_text, describe, find_labels, number_labels
from gdfast._types import Array, Floats


class Grouping(NamedTuple):
    """Group g has the rows `order[starts[g]:][:sizes[g]]`. None keeps the rows' own order."""

    labels: Array
    starts: Array
    sizes: Array
    order: "Array | None"

    @property
    def used_rows(self) -> "Array | slice":
        """An index for the rows of all the groups, in which `starts` has each group's place."""
        return slice(None) if self.order is None else self.order[: self.sizes.sum()]

    def members(self) -> tuple[Array, Array]:
        """All the rows, and the group of each."""
        groups = np.repeat(np.arange(len(self.sizes)), self.sizes)
        places = np.arange(len(groups)) + (self.starts - np.cumsum(self.sizes) + self.sizes)[groups]
        return places if self.order is None else self.order[places], groups


def read_labels(groups: Any, n_rows: int, weight: "Floats | None" = None) -> Labels:
    """A single label applies to all the rows. A row of zero weight may lack its label."""
    values, declared = Labels.read("groups", groups, weightless.find(weight))
    values = np.broadcast_to(values, n_rows) if values.ndim == 0 else values
    return Labels(arrays.one_per_row("groups", values, n_rows), declared)


def group_rows(labels: Labels, weight: "Floats | None") -> Grouping:
    """Sorted by label. Rows of zero weight are left out, and so are groups with no others."""
    values, dropped = labels.values, weightless.find(weight)
    run_starts = _find_runs(values) if dropped is None else None
    distinct, codes = number_labels("groups", values, dropped, run_starts)
    if labels.declared is None:
        check_text("groups", distinct, values, dropped)
    if run_starts is not None and len(distinct) == len(run_starts):
        # Each group is one run of consecutive rows, so they need no sorting.
        starts, sizes = np.empty_like(run_starts), np.empty_like(run_starts)
        starts[codes], sizes[codes] = run_starts, np.diff(run_starts, append=len(values))
        return Grouping(distinct, starts, sizes, None)
    codes = _of_rows(codes, run_starts, len(values))
    sizes = np.bincount(codes).astype(np.int64, copy=False)
    starts, kept = np.cumsum(sizes) - sizes, slice(len(distinct))
    return Grouping(distinct, starts[kept], sizes[kept], sort_by_code(codes, starts))


def find_groups(known: Array, labels: Labels, dropped: "Array | None" = None) -> Array:
    """Each label's place among the sorted labels of a fit. The `dropped` rows get 0."""
    run_starts = _find_runs(labels.values) if dropped is None else None
    distinct, codes = number_labels("groups", labels.values, dropped, run_starts)
    places = _search(known, distinct)
    if places is None:
        places = find_labels(known, distinct)
    places = _of_rows(np.append(places, 0)[codes], run_starts, len(labels.values))
    if (places < 0).any():
        row = int(places.argmin())
        raise ValueError(
            f"groups has {describe(labels.values, row)} at row {row}, which the fit did not see. "
            "Leave out its rows, or refit."
        )
    return places


def _find_runs(values: Array) -> "Array | None":
    """The first row of each run of equal labels, or None if runs are too short to save work."""
    if values.dtype.kind in "OT":
        return None
    is_start = np.ones(len(values), bool)
    is_start[1:] = values[1:] != values[:-1]
    if np.count_nonzero(is_start) > len(values) // 2:
        return None
    return np.flatnonzero(is_start).astype(np.int64, copy=False)


def _of_rows(codes: Array, run_starts: "Array | None", n_rows: int) -> Array:
    """A code for each row, from one for each run."""
    return codes if run_starts is None else np.repeat(codes, np.diff(run_starts, append=n_rows))


def _search(known: Array, distinct: Array) -> "Array | None":
    """The places by bisection, which is quick for a few labels. None unless it finds them all."""
    if not len(distinct):
        return np.empty(0, np.intp)
    are_text = isinstance(known[0], str) and isinstance(distinct[0], str)
    if not (are_text or known.dtype.kind == distinct.dtype.kind != "O"):
        return None
    if known.dtype.kind != distinct.dtype.kind or known.dtype.kind == "T":
        # NumPy would first convert every known text to the other type, or refuse to.
        distinct = distinct.astype(object)
        places = np.array([bisect_left(known, label) for label in distinct])
    else:
        places = np.searchsorted(known, distinct)
    places = places.clip(max=len(known) - 1)
    return places if (known[places] == distinct).all() else None
