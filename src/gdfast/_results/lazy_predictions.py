"""Predictions for Dask arrays and frames, which are lazy in their turn."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from gdfast._inputs import lazy, row_labels
from gdfast._types import Array

Predict = Callable[..., Array]


def predict_on_workers(
    predict: Predict, X: Any, offset: Any, one_row: Array, classes: "Array | None"
) -> Any:
    """`predict` on each block. `one_row` has the type and shape of the result for one row."""
    offset = lazy.read_vector("offset", offset)
    if lazy.is_partitioned(X):
        return _for_frame(predict, X, offset, _empty_result(one_row, classes))
    blocks = lazy.align_blocks(X, {"offset": offset}, counts=True)
    sizes = lazy.known_sizes(X) or [np.nan] * len(blocks)
    parts = [
        da.from_delayed(dask.delayed(predict)(**block), (size, *one_row.shape), one_row.dtype)
        for block, size in zip(blocks, sizes, strict=True)
    ]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


def _empty_result(one_row: Array, classes: "Array | None") -> Any:
    import pandas

    row = one_row[None]
    return (pandas.DataFrame(row, columns=classes) if one_row.ndim else pandas.Series(row)).iloc[:0]


def _for_frame(predict: Predict, X: Any, offset: Any, empty: Any) -> Any:
    """Build the result with `X.map_partitions`, so that Dask knows that it has the rows of X.

    Dask would join any other Series to X by the index, which mixes up rows that share a label.
    """
    on_partition = partial(_on_partition, predict, empty)
    options = {"meta": empty.set_axis(X._meta.index), "enforce_metadata": False, "token": "predict"}
    is_alike = lazy.is_scalar(offset) or _has_partitions_of(X, offset)
    if not is_alike:
        _require_paired(X, offset)
    # Dask assumes that a step needs only the columns that it returns. This step returns them all.
    # Without it, a read or a shuffle would run twice: for X, and for another user of some columns.
    X = X.map_partitions(_unchanged, meta=X._meta, enforce_metadata=False)
    if is_alike:
        return X.map_partitions(on_partition, offset, **options)
    # Dask may still join partitions, so each finds its part of the offset from a row counter.
    ends = X.map_partitions(_ones, meta=(None, np.int64)).cumsum()
    return X.map_partitions(partial(_with_rows_of, on_partition), ends, _whole(offset), **options)


def _has_partitions_of(X: Any, offset: Any) -> bool:
    """Whether both come from the same reads, and have the same divisions."""

    def sources(frame: Any) -> set[str]:
        return {tokenize(step) for step in frame.expr.walk() if not step.dependencies()}

    is_alike = lazy.is_partitioned(offset) and offset.divisions == X.divisions
    return is_alike and sources(offset) == sources(X)


def _require_paired(X: Any, offset: Any) -> None:
    """Compare their lengths and their labels, which takes a pass or two."""
    blocks = lazy.align_blocks(X, {"offset": offset}, counts=True)
    if lazy.is_partitioned(offset) or hasattr(offset, "iloc"):
        labels = dask.compute(*map(dask.delayed(row_labels.summarise), blocks))
        row_labels.require_paired(reduce(row_labels.merge, labels))


def _whole(offset: Any) -> Any:
    """The whole offset, as one lazy object that every partition can be given."""
    if lazy.is_partitioned(offset):  # A reduction shares any shuffle with X.
        return offset.reduction(_as_frame, aggregate=np.asarray, combine=_unchanged, meta=0.0)
    return dask.delayed(np.asarray)(offset)


def _unchanged(partition: Any) -> Any:
    return partition


def _as_frame(values: Any) -> Any:
    import pandas

    return pandas.DataFrame(values)


def _ones(X: Any) -> Any:
    import pandas

    return pandas.Series(1, X.index, np.int64)


def _with_rows_of(on_partition: Callable[..., Any], X: Any, ends: Any, offset: Array) -> Any:
    return on_partition(X, offset[ends.to_numpy(np.int64) - 1])


def _on_partition(predict: Predict, empty: Any, X: Any, offset: Any) -> Any:
    """The predictions in the form of `empty`, under the index of X."""
    if not len(X):  # The types of an empty partition may be wrong.
        return empty.set_axis(X.index)
    values = predict(X, offset=offset)
    if empty.ndim == 2:
        return type(empty)(values, X.index, empty.columns)
    return type(empty)(values, X.index, empty.dtype)
