"""A fit by passes over batches, which come from the user's chunks or from Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from gdfast._data.chunked import ChunkedData, MapReduce
from gdfast._data.data import Data
from gdfast._data.merging import join, or_either
from gdfast._distributed.first_pass import FirstPass
from gdfast._distributed.level_memory import LevelMemory
from gdfast._distributed.pass_check import PassCheck
from gdfast._distributed.reader import Reader
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._fitting.source import Source
from gdfast._inputs import arrays, targets
from gdfast._inputs.batch import Batch
from gdfast._inputs.encoding import Encoding
from gdfast._losses.family import Family
from gdfast._results.model import Fit
from gdfast._runtime.pool import count_threads
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array


class CheckedMapReduce(MapReduce, Protocol):
    check: PassCheck


def fit_source(options: Options, source: Source) -> tuple[Fit, Warning | None]:
    try:
        model, warning = fit_rows(options, source.rows, source.encoding, source.has_offset)
    except NonFiniteStart:
        source.explain()
    model.details = model.details._replace(n_missing=source.n_missing)
    return model, warning


def read_chunks(options: Options, make_chunks: Any, n_threads: Any, samples: bool) -> Source:
    threads = count_threads(arrays.thread_count(n_threads))
    read = partial(options.read_batch, read_column=LevelMemory().read_column)
    reader = Reader(make_chunks, read, threads, samples)
    return read_by_passes(options, reader, n_threads, reader.sample.batches)


def read_by_passes(
    options: Options,
    map_reduce: CheckedMapReduce,
    n_threads: Any,
    sample: Callable[[], list[Batch]] = list,
) -> Source:
    """`map_reduce` makes a pass over the batches. `sample` gives any rows kept from the first."""
    _check_options(options, n_threads)
    found = map_reduce(
        partial(FirstPass.of, options.family, n_threads), partial(or_either, FirstPass.merge)
    )
    if found is None:
        complete = " and no missing value" * options.drops_missing
        raise ValueError(
            f"There are no rows to fit, or none with a positive sample_weight{complete}."
        )
    if found.has_clusters:
        options.use_clusters()
    totals, family, encoding = found.finish(options.coding)
    labels = None if found.class_weights is None else found.classes
    read = partial(_read, options.family, encoding, labels, n_threads)
    kept = list(filter(None, map(read, sample())))
    data = ChunkedData(map_reduce, read, totals, join(kept) if kept else None, found.class_weights)
    rows, digest = targets.Prepared(data, family, found.classes), map_reduce.check.first
    assert digest is not None
    n_missing = digest.n_missing if options.drops_missing else None
    # The first pass found every value finite, so only an overflow can make a sum infinite.
    return Source(
        rows, encoding, found.has_offset, digest.n_rows, arrays.refuse_overflow, n_missing
    )


def _check_options(options: Options, n_threads: Any) -> None:
    """Refuse bad options before the first pass, which may take long."""
    arrays.thread_count(n_threads)
    if getattr(options.method, "batch_size", None) is not None:
        raise ValueError(
            f"{type(options.method).__name__} in small batches needs the rows in memory. Use "
            "method='auto' for the exact fit, or gdfast.OnlineModel for steps along a stream."
        )


def _read(
    family: Family,
    encoding: Encoding | None,
    labels: "Array | None",
    n_threads: Any,
    batch: Batch | None,
) -> Data | None:
    if batch is None or not batch.has_weight:
        return None
    data = batch.prepare(family, batch.table(encoding), labels, n_threads).data
    data.first_row, data.clusters = batch.first_row, batch.clusters
    return data
