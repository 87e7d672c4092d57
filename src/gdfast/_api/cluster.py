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
from gdfast._inputs.batch import Batch
from gdfast._inputs.lazy import by_position, known_sizes, line_up
from gdfast._objectives.merging import T

_FAN_IN = 16  # partial sums per merging task


def fit_on_workers(
    plan: Plan, X: Any, y: Any, sample_weight: Any, offset: Any, n_threads: Any
) -> tuple[Fit, Warning | None]:
    blocks = line_up(X, y=y, sample_weight=sample_weight, offset=offset)
    if n_threads is None and len(blocks) > 1:
        n_threads = 1  # Dask already runs a block on each core
    return fit_by_passes(plan, _Blocks(blocks, plan.coding.categorical), n_threads)


def predict_on_workers(predict: Callable[..., Any], X: Any, offset: Any, one_row: Any) -> Any:
    """A lazy array of `predict` on each block. `one_row` has the type and shape of a result."""
    blocks = line_up(X, offset=offset)
    sizes = known_sizes(X) or [np.nan] * len(blocks)
    parts = [
        da.from_delayed(
            dask.delayed(predict)(block, offset=shift), (size, *one_row.shape), one_row.dtype
        )
        for (block, shift), size in zip(blocks, sizes, strict=True)
    ]
    return da.concatenate(parts, allow_unknown_chunksizes=True)


class _Blocks:
    """A `Fold` over batches. Its tree of merges is fixed, so no schedule changes a bit."""

    def __init__(self, blocks: list[tuple[Any, ...]], categorical: tuple[Any, ...]) -> None:
        self.blocks, self.categorical = dask.delayed(blocks), categorical
        self.references = [
            [TaskRef(part.key) if isinstance(part, Delayed) else part for part in block]
            for block in blocks
        ]

    def __call__(self, work: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        name = f"gdfast-{uuid4().hex}"
        level = [
            Task((name, 0, number), _work_on, work, self.categorical, number, *block)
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


def _work_on(
    work: Callable[[Any], T], categorical: tuple[Any, ...], number: int, X: Any, *vectors: Any
) -> T:
    try:
        paired = (by_position(X, values) for values in vectors)
        return work(Batch.read(X, *paired, categorical=categorical))
    except (TypeError, ValueError) as error:
        if type(error) not in (TypeError, ValueError):
            raise
        raise type(error)(f"In block {number}: {error}") from error


def _merge_all(merge: Callable[[T, T], T], *parts: T) -> T:
    return reduce(merge, parts)
