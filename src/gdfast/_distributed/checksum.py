"""A checksum of a batch, which shows whether a later pass gets the same rows."""

import numpy as np

from gdfast._data.tables import Sparse
from gdfast._distributed.fingerprint import RowHashes, label_numbers, text_hash
from gdfast._inputs.batch import Batch
from gdfast._inputs.contents import Categories, Contents, SharedLevels
from gdfast._runtime import pool
from gdfast._types import Array

_TASK_ENTRIES, _TASK_ROWS = 1 << 19, 16384
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


def checksum(batch: Batch, threads: int = 1) -> int:
    """It is the same in every process, so the checksums of different workers can be added up."""
    n, sums = len(batch.y), []
    step = max(_TASK_ENTRIES // (batch.X.shape[1] + 1), _TASK_ROWS)
    if n <= step:
        return _checksum(batch)

    def add(task: int) -> None:
        sums.append(_checksum(batch.take(slice(task * step, min((task + 1) * step, n)))))

    pool.share(lambda: add, -(-n // step), threads)
    return sum(sums) % 2**64


def _checksum(batch: Batch) -> int:
    X, total = batch.X, RowHashes(len(batch.y))
    if isinstance(X, Contents):
        for name, column in X.columns.items():
            total.add_column(_as_floats(column), text_hash(str(name)))
    elif isinstance(X, Sparse):
        total.add_sparse(X.values, X.columns, X.starts)
    elif X.shape[1] and abs(X.strides[0]) >= abs(X.strides[1]):
        total.add_rows(_as_floats(X))
    else:
        for j, column in enumerate(X.T):
            total.add_column(_as_floats(column), j)
    for k, vector in enumerate((batch.y, batch.weight, batch.offset)):
        if vector is not None:
            total.add_column(_as_floats(vector), -1 - k)
    for distinct, codes in batch.clusters:
        total.add_column(
            _as_floats(distinct.view(np.int64) if distinct.dtype.kind in "mM" else distinct)[codes],
            -4,
        )
    return total.total()


def _as_floats(values: "Array | Categories") -> Array:
    if isinstance(values, Categories):
        if isinstance(values.levels, SharedLevels):
            return values.levels.map(label_numbers, label_numbers).take(values.codes)
        return label_numbers(values.levels)[values.codes]
    if values.dtype.kind not in "fiub":
        return label_numbers(values.tolist())
    return values if values.dtype in _FLOATS and values.flags.aligned else values.astype(float)
