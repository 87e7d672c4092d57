"""Dask arrays and frames. Each pass is one graph, and Dask's scheduler does the rest."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple
from uuid import uuid4

import dask
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from gdfast._data.merging import T
from gdfast._distributed.checksum import checksum
from gdfast._distributed.pass_check import Digest, PassCheck
from gdfast._distributed.passes import read_by_passes
from gdfast._fitting.options import Options
from gdfast._fitting.source import Source
from gdfast._inputs import row_labels
from gdfast._inputs.batch import ReadBatch
from gdfast._inputs.lazy import align_blocks, is_in_memory, is_ragged

_FAN_IN = 16  # partial sums per merging task
_CURE = (
    "Call persist() on the frame or the arrays first, or seed anything random. After a shuffle, "
    "take X and y as columns of one frame."
)


def read_from_workers(
    options: Options,
    X: Any,
    y: Any,
    sample_weight: Any,
    offset: Any,
    n_threads: Any,
    clusters: Any = None,
) -> Source:
    vectors = {"y": y, "sample_weight": sample_weight, "offset": offset}
    if clusters is not None:
        if isinstance(clusters, (list, tuple)) and len(clusters) == 1:
            (clusters,) = clusters
        if isinstance(clusters, str) or (
            isinstance(clusters, (list, tuple)) and len(clusters) == 2
        ):
            raise ValueError("On Dask input, clusters must be one set of labels, with one per row.")
        vectors["clusters"] = clusters
    map_reduce = _Blocks(X, vectors, options.read_batch)
    if n_threads is None and len(map_reduce.references) > 1:
        n_threads = 1  # Dask already runs a block on each core
    return read_by_passes(options, map_reduce, n_threads)


class _Part(NamedTuple):
    """What a pass found in some consecutive blocks. Only the first pass looks at the labels."""

    digest: Digest
    labels: dict[str, row_labels.IndexSummary]
    found: Any
    sizes: tuple[int, ...]


class _Blocks:
    """A `MapReduce` over Dask blocks. The tree of merges is fixed, so the result is repeatable.

    X and its vectors nearly always have the same blocks, so the rows are counted and rechunked
    only if the first pass finds otherwise.
    """

    def __init__(self, X: Any, vectors: dict[str, Any], read: ReadBatch) -> None:
        self.X, self.vectors, self.read = X, vectors, read
        rule = "Dask must compute the same rows each time"
        self.check = PassCheck("block", rule, cure=_CURE, cure_if_empty=_CURE)
        self._align(counts=False)

    def _align(self, counts: bool) -> None:
        blocks = align_blocks(self.X, self.vectors, counts)
        self.blocks = dask.delayed(blocks)
        self.may_change = not is_in_memory(blocks, self.blocks.dask)
        self.first_rows = [0] * len(blocks)  # The first pass finds them.
        self.references = [
            {name: TaskRef(v.key) if isinstance(v, Delayed) else v for name, v in block.items()}
            for block in blocks
        ]

    def __call__(self, work: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        total = self._compute(work, merge)
        if total is None and self.check.is_first:
            self._align(counts=True)
            total = self._compute(work, merge)
        if total is None:
            self.check.refuse("blocks of other sizes than those counted or declared before")
        row_labels.require_paired(total.labels)
        self.check.finish(total.digest)
        self.first_rows = list(accumulate(total.sizes, initial=0))
        return total.found

    def _compute(self, work: Callable[[Any], T], merge: Callable[[T, T], T]) -> _Part | None:
        """Run one pass. The result is None if some block of a vector differs in size from X's."""
        name = f"gdfast-{uuid4().hex}"
        on_block = partial(_work_on, work, self.check, self.may_change, self.read)
        level = [
            Task((name, 0, number), on_block, number, self.first_rows[number], **block)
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
    work: Callable[[Any], T],
    check: PassCheck,
    may_change: bool,
    read: ReadBatch,
    number: int,
    first_row: int,
    **block: Any,
) -> _Part | None:
    if is_ragged(block):
        return None
    with check.reading(number):
        batch = read(**row_labels.by_position(block))
        found = work(batch and batch._replace(first_row=first_row))
        digest = Digest()
        if batch:
            digest = Digest(len(batch.y), checksum(batch) if may_change else 0, batch.n_missing)
    labels = row_labels.summarise(block) if check.is_first else {}
    return _Part(digest, labels, found, (digest.n_rows,))


def _merge_all(merge: Callable[[T, T], T], *parts: _Part | None) -> _Part | None:
    if any(part is None for part in parts):
        return None
    digests, labels, found, sizes = zip(*parts, strict=True)
    return _Part(
        reduce(Digest.merge, digests),
        reduce(row_labels.merge, labels),
        reduce(merge, found),
        sum(sizes, ()),
    )
