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
    blocks = lazy.line_up(X, {"offset": offset}, counts=True)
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
    """The result always comes from `X.map_partitions`.

    Only then does Dask know that it has the rows of X. It would match any other Series to X by
    the index, which mixes up the rows that share a label.
    """
    on_partition = partial(_on_partition, predict, empty)
    options = {"meta": empty.set_axis(X._meta.index), "enforce_metadata": False, "token": "predict"}
    is_alike = lazy.is_scalar(offset) or _has_partitions_of(X, offset)
    if not is_alike:
        _require_paired(X, offset)
    # Dask takes the columns that a step returns for those that it needs. Without this step it would
    # run a read or a shuffle twice, for X and for any other user of some of the columns.
    X = X.map_partitions(_unchanged, meta=X._meta, enforce_metadata=False)
    if is_alike:
        return X.map_partitions(on_partition, offset, **options)
    # Dask may yet join partitions, so each must find its own place among the rows.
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
    blocks = lazy.line_up(X, {"offset": offset}, counts=True)
    if lazy.is_partitioned(offset) or hasattr(offset, "iloc"):
        labels = dask.compute(*map(dask.delayed(row_labels.summarise), blocks))
        row_labels.require_paired(reduce(row_labels.merge, labels))


def _whole(offset: Any) -> Any:
    """All its values, as one lazy object that every partition can be given."""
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
