"""Dask arrays and frames as delayed blocks, with the same rows of each vector beside them."""

from collections import Counter
from itertools import pairwise
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.task_spec import DataNode

from gdfast._inputs import arrays, containers


def known_sizes(values: Any) -> tuple[int, ...] | None:
    is_known = isinstance(values, da.Array) and not np.isnan(values.shape[0])
    return values.chunks[0] if is_known else None


def is_partitioned(values: Any) -> bool:
    """Whether it is a Dask frame or Series."""
    return containers.is_dask(values) and hasattr(values, "divisions")


def _as_blocks(arguments: dict[str, Any]) -> dict[str, list[Any]]:
    """Split each argument that is a Dask collection into delayed blocks of whole rows.

    If Dask optimised the arguments separately, each would get its own copy of any shuffle, and so
    its own order of the rows. Its optimiser also joins small files, differently for each
    `read_parquet`. So it is turned off. Frames with matching partitions are only simplified, and
    as one expression, which is enough to read just the columns in use.
    """
    lazy = {name: values for name, values in arguments.items() if containers.is_dask(values)}
    first, *rest = lazy.values()
    if all(is_partitioned(v) and v.npartitions == first.npartitions for v in lazy.values()):
        options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
        together = _simplified(first.map_partitions(_as_tuple, *rest, **options))
        blocks = together.to_delayed(optimize_graph=False)
        return {name: [block[k] for block in blocks] for k, name in enumerate(lazy)}
    for name, values in lazy.items():
        if isinstance(values, da.Array) and values.ndim == 2:
            lazy[name] = values.rechunk({1: -1})
    return {name: np.ravel(v.to_delayed(optimize_graph=False)).tolist() for name, v in lazy.items()}


def _simplified(frame: Any) -> Any:
    """Leave out unused columns, unless Dask would repeat a step, such as a shuffle, to do so."""
    simple = frame.simplify()
    before, after = (
        Counter(type(step).__name__ for step in f.expr.walk()) for f in (frame, simple)
    )
    del before["Projection"]  # Selections of columns are the steps that it should add.
    return frame if any(after[step] > count for step, count in before.items()) else simple


def _as_tuple(*parts: Any) -> tuple[Any, ...]:
    return parts


def align_blocks(X: Any, vectors: dict[str, Any], counts: bool) -> list[dict[str, Any]]:
    """For each block of X: that block and the same rows of each vector, all delayed.

    Counting the rows in blocks of unknown size takes a pass. Without `counts`, a vector with as
    many blocks as X is assumed to have their sizes, and the caller must test that with `is_ragged`.
    """
    if not hasattr(X, "to_delayed") or not 1 <= getattr(X, "ndim", 0) <= 2:
        raise TypeError(f"X must be a Dask frame, or a Dask array of one or two dimensions: {X}")
    vectors = {name: read_vector(name, values) for name, values in vectors.items()}
    arguments = {"X": X} | vectors
    blocks = _as_blocks(arguments)
    _require_one_shuffle(arguments, blocks)
    n_blocks = len(blocks["X"])
    sizes = {name: known_sizes(arguments[name]) for name in blocks}
    to_rechunk = []
    for name, values in vectors.items():
        if is_scalar(values):
            blocks[name] = [values] * n_blocks
        elif name not in blocks:
            blocks[name], sizes[name] = [values], (len(values),)
            to_rechunk.append(name)
        elif sizes[name] and sizes["X"]:
            if sizes[name] != sizes["X"]:
                to_rechunk.append(name)
        elif counts or len(blocks[name]) != n_blocks:
            to_rechunk.append(name)
    unknown = [name for name in ("X", *to_rechunk) if to_rechunk and not sizes[name]]
    (counted,) = dask.compute({name: [b.shape[0] for b in blocks[name]] for name in unknown})
    for name in to_rechunk:
        old, new = (sizes[key] or tuple(counted[key]) for key in (name, "X"))
        blocks[name] = _rechunk(name, blocks[name], old, new)
    return [{name: blocks[name][k] for name in arguments} for k in range(n_blocks)]


def _require_one_shuffle(arguments: dict[str, Any], blocks: dict[str, list[Any]]) -> None:
    """Refuse arguments whose rows a pending shuffle may put in different orders.

    Each array that is made from a shuffled frame gets its own copy of the shuffle, with its own
    order. No later check would notice: an array has no index, and on one thread each copy repeats
    its order, so the checksums of the passes agree. Values in memory cannot follow a shuffle.
    """

    def shuffles(name: str) -> set[str]:
        steps = {key[0] for key in blocks[name][0].dask if isinstance(key, tuple)}
        return {step for step in steps if str(step).startswith("diskshuffle")}

    of_X = shuffles("X")
    for name, values in arguments.items() if of_X else ():
        if is_scalar(values):
            continue
        if name not in blocks:
            raise ValueError(
                f"X comes from a shuffle, whose order of the rows is not fixed, but {name} is in "
                "memory. Pass them as columns of one Dask frame to gdfast.fit, or call persist() "
                f"on the frame before you take X and {name} from it."
            )
        if not (is_partitioned(arguments["X"]) and is_partitioned(arguments[name])):
            own = shuffles(name)
            if own - of_X and of_X - own:
                raise ValueError(
                    f"X and {name} each come from a shuffle of their own, so their rows may be in "
                    "different orders. Pass them as columns of one Dask frame, or call persist() "
                    "on the frame before you make arrays of it."
                )


def read_vector(name: str, values: Any) -> Any:
    """A vector argument in a form that can be sliced. A series keeps any categorical type."""
    if containers.is_dask(values):
        return values if getattr(values, "ndim", 0) else read_vector(name, values.compute())
    values = containers.unwrap(values)
    if values is None or containers.is_series(values) or hasattr(values, "iloc"):
        return values
    is_array = isinstance(values, np.ndarray) or containers.is_a(values, "pandas", "Categorical")
    return values if is_array else arrays.as_array(name, values)


def is_scalar(values: Any) -> bool:
    return values is None or getattr(values, "ndim", 1) == 0


def is_in_memory(blocks: list[dict[str, Any]], graph: Any) -> bool:
    """Whether the graph holds the values of all the blocks, so that no pass computes them anew.

    Blocks that are persisted on a cluster do not count: a lost worker's are computed again.
    """
    keys = (v.key for block in blocks for v in block.values() if isinstance(v, Delayed))
    nodes = map(graph.get, keys)
    values = (node.value if isinstance(node, DataNode) else node for node in nodes)
    return all(type(v) is np.ndarray or hasattr(type(v), "iloc") for v in values)


def is_ragged(block: dict[str, Any]) -> bool:
    """Whether the arguments in a computed block have different numbers of rows."""
    vectors = (values for values in block.values() if not is_scalar(values))
    return len({v.shape[0] if hasattr(v, "shape") else len(v) for v in vectors}) > 1


def _rechunk(name: str, blocks: list[Any], old: tuple[int, ...], new: tuple[int, ...]) -> list[Any]:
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
    filled = [piece for piece in pieces if len(piece)]  # The type of an empty piece may be wrong.
    if not hasattr(pieces[0], "iloc"):
        return np.concatenate(filled)
    import pandas

    return pandas.concat(filled)
