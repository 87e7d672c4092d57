"""A fit by passes over batches, which come from the user's chunks or from Dask."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gdfast._data.chunked import ChunkedData, MapReduce
from gdfast._data.data import Data
from gdfast._data.merging import join, or_either
from gdfast._distributed.first_pass import FirstPass
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._inputs import arrays, targets
from gdfast._inputs.batch import Batch
from gdfast._inputs.encoding import Encoding
from gdfast._losses.family import Family
from gdfast._results.model import Fit
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array


def fit_by_passes(
    options: Options,
    map_reduce: MapReduce,
    n_threads: Any,
    sample: Callable[[], list[Batch]] = list,
) -> tuple[Fit, Warning | None]:
    """`map_reduce` makes a pass over the batches. `sample` gives any rows kept from the first."""
    _check_options(options, n_threads)
    found = map_reduce(
        partial(FirstPass.of, options.family, n_threads), partial(or_either, FirstPass.merge)
    )
    if found is None:
        raise ValueError("There are no rows to fit, or none with a positive sample_weight.")
    totals, family, encoding = found.finish(options.coding)
    labels = None if found.class_weights is None else found.classes
    read = partial(_read, options.family, encoding, labels, n_threads)
    kept = list(filter(None, map(read, sample())))
    data = ChunkedData(map_reduce, read, totals, join(kept) if kept else None, found.class_weights)
    try:
        return fit_rows(
            options, targets.Prepared(data, family, found.classes), encoding, found.has_offset
        )
    except NonFiniteStart:  # The first pass found every value finite.
        arrays.refuse_overflow()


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
    return batch.prepare(family, batch.table(encoding), labels, n_threads).data
