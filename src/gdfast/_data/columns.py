"""The same rows with fewer columns."""

from functools import partial

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse, take_columns
from gdfast._types import Floats, Indices


def with_columns(data: Data, columns: Indices, fixed: "Floats | None" = None) -> Data:
    """A copy of these columns. The predictions of the `fixed` parameters join the offset."""
    narrow = data.derive(partial(_of_part, columns, fixed))
    assert narrow is not None
    return narrow


def compact_copy(data: Data, columns: Indices) -> "tuple[Data, Indices | slice]":
    """These columns of rows in memory, for many passes; and which of the rows it has.

    Sparse rows are sorted by their number of entries. With few in each, a pass is otherwise slowed
    severalfold, as the processor cannot predict where each row ends.
    """
    if not isinstance(X := data.X, Sparse):
        return with_columns(data, columns), slice(None)
    narrow = take_columns(X, columns)
    assert isinstance(narrow, Sparse)
    rows = np.argsort(np.diff(narrow.starts).clip(max=255).astype(np.uint8), kind="stable")
    rows = rows if data.weight is None else rows[data.weight[rows] > 0]
    return Data(narrow, data.y, data.weight, data.n_threads, data.offset).take(rows), rows


def _of_part(columns: Indices, fixed: "Floats | None", data: Data) -> Data:
    offset = data.offset
    if fixed is not None:
        (z,), _ = data.predict(fixed, 1)
        offset = z if offset is None else offset + z
    narrow = Data(take_columns(data.X, columns), data.y, data.weight, data.n_threads, offset)
    narrow.weight_unit = data.weight_unit
    return narrow
