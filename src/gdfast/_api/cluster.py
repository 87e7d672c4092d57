"""Dask arrays and frames. Each pass is one graph, and Dask's scheduler does the rest."""

from collections.abc import Callable
from functools import reduce
from typing import Any
from uuid import uuid4

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from gdfast._api.model import Fit
from gdfast._api.passes import fit_by_passes
from gdfast._api.plan import Plan
from gdfast._inputs import arrays, forms
from gdfast._inputs.batch import Batch
from gdfast._objectives.merging import T

_FAN_IN = 16  # partial sums per merging task


def fit_on_workers(
    plan: Plan, X: Any, y: Any, sample_weight: Any, offset: Any, n_threads: Any
) -> tuple[Fit, Warning | None]:
    blocks = _line_up(X, y=y, sample_weight=sample_weight, offset=offset)
    if n_threads is None and len(blocks) > 1:
        n_threads = 1  # Dask already runs a block on each core
    return fit_by_passes(plan, _Blocks(blocks), n_threads)


def predict_on_workers(predict: Callable[..., Any], X: Any, offset: Any, one_row: Any) -> Any:
    """A lazy array of `predict` on each block. `one_row` has the type and shape of a result."""
    blocks = _line_up(X, offset=offset)
    sizes = _known_sizes(X) or [np.nan] * len(blocks)
    parts = [
        da.from_delayed(
            dask.delayed(predict)(block, offset=shift), (size, *one_row.shape), one_row.dtype
        )
        for (block, shift), size in zip(blocks, sizes, strict=True)
    ]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


class _Blocks:
    """A `Fold` over batches. Its tree of merges is fixed, so no schedule changes a bit."""

    def __init__(self, blocks: list[tuple[Any, ...]]) -> None:
        self.blocks = dask.delayed(blocks)
        self.references = [
            [TaskRef(part.key) if isinstance(part, Delayed) else part for part in block]
            for block in blocks
        ]

    def __call__(self, work: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        name = f"gdfast-{uuid4().hex}"
        level = [
            Task((name, 0, number), _work_on, work, number, *block)
            for number, block in enumerate(self.references)
        ]
        tasks = list(level)
        while len(level) > 1:
            groups = [level[k : k + _FAN_IN] for k in range(0, len(level), _FAN_IN)]
            level = [
                Task((name, len(tasks), k), _merge_all, merge, *(task.ref() for task in group))
                for k, group in enumerate(groups)
            ]
            tasks += level
        layer = {task.key: task for task in tasks}
        graph = HighLevelGraph.from_collections(name, layer, [self.blocks])
        return Delayed(level[0].key, graph, layer=name).compute()


def _work_on(work: Callable[[Any], T], number: int, *block: Any) -> T:
    try:
        return work(Batch.read(*block))
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"In block {number}: {error}") from error


def _merge_all(merge: Callable[[T, T], T], *parts: T) -> T:
    return reduce(merge, parts)


def _whole_rows(X: Any) -> Any:
    return X.rechunk({1: -1}) if isinstance(X, da.Array) and X.ndim == 2 else X


def _known_sizes(values: Any) -> tuple[int, ...] | None:
    is_known = isinstance(values, da.Array) and not np.isnan(values.shape[0])
    return values.chunks[0] if is_known else None


def _blocks(values: Any) -> list[Any]:
    return np.ravel(_whole_rows(values).to_delayed()).tolist()


def _line_up(X: Any, **vectors: Any) -> list[tuple[Any, ...]]:
    """For each block of X: that block and the same rows of each vector, all delayed."""
    if not hasattr(X, "to_delayed") or not 1 <= getattr(X, "ndim", 0) <= 2:
        raise TypeError(f"X must be a Dask frame, or a Dask array of one or two dimensions: {X}")
    columns, sizes = [_blocks(X)], _known_sizes(X)
    for name, values in vectors.items():
        if not forms.is_dask(values) and np.ndim(values) == 0:
            columns.append([values] * len(columns[0]))
            continue
        if forms.is_dask(values) and not _known_sizes(values):
            blocks = _blocks(values)
            if len(blocks) == len(columns[0]) and not sizes:  # each pair is checked when it is read
                columns.append(blocks)
                continue
            values = _join(name, blocks, _count_rows(blocks))
        sizes = sizes or _count_rows(columns[0])
        columns.append(_blocks(_cut(name, values, sizes)))
    return list(zip(*columns, strict=True))


def _count_rows(blocks: list[Any]) -> tuple[int, ...]:
    """It takes a pass."""
    return tuple(dask.compute(*(block.shape[0] for block in blocks)))


def _join(name: str, blocks: list[Any], sizes: tuple[int, ...]) -> Any:
    """The type that it declares is only a stand-in: each block keeps its own."""
    vectors = [dask.delayed(_as_vector)(name, block) for block in blocks]
    return da.concatenate(
        [da.from_delayed(v, (size,), float) for v, size in zip(vectors, sizes, strict=True)]
    )


def _as_vector(name: str, block: Any) -> Any:
    return arrays.one_per_row(name, arrays.as_array(name, block), len(block))


def _cut(name: str, values: Any, sizes: tuple[int, ...]) -> Any:
    if forms.is_dask(values):
        return da.rechunk(arrays.one_per_row(name, values, sum(sizes)), (sizes,))
    vector = arrays.one_per_row(name, arrays.as_array(name, values), sum(sizes))
    return da.from_array(vector, (sizes,), name=False)
