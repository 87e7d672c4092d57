"""The same rows with fewer columns."""

from functools import partial

from gdfast._data.data import Data
from gdfast._data.tables import take_columns
from gdfast._types import Floats, Indices


def with_columns(data: Data, columns: Indices, fixed: "Floats | None" = None) -> Data:
    """A copy of these columns. The predictions of the `fixed` parameters join the offset."""
    narrow = data.derive(partial(_of_part, columns, fixed))
    assert narrow is not None
    return narrow


def _of_part(columns: Indices, fixed: "Floats | None", data: Data) -> Data:
    offset = data.offset
    if fixed is not None:
        (z,), _ = data.predict(fixed, 1)
        offset = z if offset is None else offset + z
    narrow = Data(take_columns(data.X, columns), data.y, data.weight, data.n_threads, offset)
    narrow.weight_unit = data.weight_unit
    return narrow
