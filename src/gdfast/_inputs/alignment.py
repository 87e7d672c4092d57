"""Rows are paired by position, so pandas indexes that would pair them otherwise are refused."""

from itertools import combinations
from typing import Any

import numpy as np

from gdfast._inputs.containers import index_of


def require_aligned(X: Any, **row_arguments: Any) -> None:
    """Compare the index of every argument that has one with that of every other."""
    indexes = [] if type(X) is np.ndarray or (index := index_of(X)) is None else [("X", index)]
    for name, value in row_arguments.items():
        if value is None or type(value) is np.ndarray:
            continue
        if (index := index_of(value)) is not None:
            indexes.append((name, index))
    if len(indexes) < 2:
        return
    for (first, index), (second, other) in combinations(indexes, 2):
        if len(index) == len(other) and not index.equals(other):
            _compare(first, index, second, other)


def _compare(first: str, index: Any, second: str, other: Any) -> None:
    """Refuse two unequal indexes, unless one is the default and they have no label in common."""
    unlabelled = first if _is_default(index) else second if _is_default(other) else None
    is_shared = index.to_flat_index().isin(other.to_flat_index())
    if unlabelled and not is_shared.any():
        return
    can_reorder = bool(is_shared.all() and index.is_unique)
    if unlabelled:
        labelled = second if unlabelled == first else first
        cure = (
            f"{unlabelled} has the default index. If it lost its labels but not its order, as in "
            f"reset_index or a transformer, pass {second}.to_numpy() to pair the rows by position."
        )
        if can_reorder:
            cure += f" If only {labelled} was reordered, pass {labelled}.sort_index()."
    else:
        by_label = f"{second}.loc[{first}.index] to pair the rows by label, or " * can_reorder
        cure = f"Pass {by_label}{second}.to_numpy() to pair the rows by position."
    raise ValueError(f"The index of {second} is not that of {first}, in the same order. {cure}")


def _is_default(index: Any) -> bool:
    return index.dtype.kind in "iuf" and np.array_equal(index, np.arange(len(index)))
