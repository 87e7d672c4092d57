"""Dask arrays and frames as delayed blocks, with the same rows of each vector beside them."""

from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from gdfast._inputs import arrays, forms


def known_sizes(values: Any) -> tuple[int, ...] | None:
    is_known = isinstance(values, da.Array) and not np.isnan(values.shape[0])
    return values.chunks[0] if is_known else None


def _as_blocks(arguments: dict[str, Any]) -> dict[str, list[Any]]:
    """Those that are Dask's, in blocks of whole rows.

    Optimised apart, each would get its own copy of a shuffle, with its own order of the rows. So
    frames are optimised as one if their partitions match, and anything else not at all.
    """
    lazy = {name: values for name, values in arguments.items() if forms.is_dask(values)}
    first, *rest = lazy.values()
    if all(hasattr(v, "divisions") and v.npartitions == first.npartitions for v in lazy.values()):
        options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
        together = first.map_partitions(_as_tuple, *rest, **options).to_delayed()
        return {name: [block[k] for block in together] for k, name in enumerate(lazy)}
    for name, values in lazy.items():
        if isinstance(values, da.Array) and values.ndim == 2:
            lazy[name] = values.rechunk({1: -1})
    return {name: np.ravel(v.to_delayed(optimize_graph=False)).tolist() for name, v in lazy.items()}


def _as_tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def line_up(X: Any, **vectors: Any) -> list[tuple[Any, ...]]:
    """For each block of X: that block and the same rows of each vector, all delayed."""
    if not hasattr(X, "to_delayed") or not 1 <= getattr(X, "ndim", 0) <= 2:
        raise TypeError(f"X must be a Dask frame, or a Dask array of one or two dimensions: {X}")
    vectors = {
        name: values.compute()
        if forms.is_dask(values) and not getattr(values, "ndim", 0)
        else values
        for name, values in vectors.items()
    }
    blocks = _as_blocks({"X": X} | vectors)
    columns, sizes = [blocks["X"]], known_sizes(X)
    for name, values in vectors.items():
        own_sizes = known_sizes(values)
        if name not in blocks and np.ndim(values) == 0:
            columns.append([values] * len(columns[0]))
        elif len(blocks.get(name, ())) == len(columns[0]) and own_sizes == known_sizes(X):
            columns.append(blocks[name])  # where no size is known, each pair is checked when read
        else:
            sizes = sizes or _count_rows(columns[0])
            if name in blocks:
                columns.append(
                    _cut(name, blocks[name], own_sizes or _count_rows(blocks[name]), sizes)
                )
            else:
                values = values if hasattr(values, "iloc") else arrays.as_array(name, values)
                columns.append(_cut(name, [values], (len(values),), sizes))
    return list(zip(*columns, strict=True))


def _count_rows(blocks: list[Any]) -> tuple[int, ...]:
    """It takes a pass."""
    return tuple(dask.compute(*(block.shape[0] for block in blocks)))


def _cut(name: str, blocks: list[Any], old: tuple[int, ...], new: tuple[int, ...]) -> list[Any]:
    """The same rows, with their labels, in blocks of the new sizes."""
    arrays.one_per_row(name, np.broadcast_to(0, sum(old)), sum(new))
    starts, cut = np.cumsum([0, *old]), []
    for start, stop in pairwise(np.cumsum([0, *new]).tolist()):
        first = min(int(np.searchsorted(starts, start, "right")) - 1, len(old) - 1)
        parts = range(first, max(int(np.searchsorted(starts, stop)), first + 1))
        slices = [slice(max(start - int(starts[k]), 0), stop - int(starts[k])) for k in parts]
        pieces = [
            dask.delayed(_slice)(blocks[k], rows)
            if isinstance(blocks[k], Delayed)
            else dask.delayed(_slice(blocks[k], rows), name=f"rows-{uuid4().hex}", traverse=False)
            for k, rows in zip(parts, slices, strict=True)
        ]
        cut.append(pieces[0] if len(pieces) == 1 else dask.delayed(_join)(*pieces))
    return cut


def _slice(values: Any, rows: slice) -> Any:
    return getattr(values, "iloc", values)[rows]


def _join(*pieces: Any) -> Any:
    if not hasattr(pieces[0], "iloc"):
        return np.concatenate(pieces)
    import pandas

    return pandas.concat(pieces)


def by_position(X: Any, values: Any) -> Any:
    """A stretch of a default index says nothing against a file's own numbering, or names."""
    if not (hasattr(X, "iloc") and hasattr(values, "iloc")):
        return values
    is_unlabelled = X.index.dtype.kind not in "iu" or np.array_equal(X.index, range(len(X)))
    return values.to_numpy() if is_unlabelled and getattr(values.index, "step", 0) == 1 else values
