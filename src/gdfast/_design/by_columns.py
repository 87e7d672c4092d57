"""A copy of the rows in compressed columns, for coordinate descent."""

from typing import NamedTuple

import numpy as np

from gdfast._data.compressed import rescale_columns
from gdfast._data.tables import Sparse
from gdfast._design.rows import ScaledRows
from gdfast._types import Array, Floats


class CompressedColumns(NamedTuple):
    """Column j has `values[k]` in `rows[k]`, for k from `starts[j]` to `starts[j + 1]`.

    The values are in a solver's units, except that a column with gaps is not centred. `shifts` has
    what centring would have taken from each column.
    """

    starts: Array
    rows: Array
    values: Floats
    shifts: Floats


def compress_columns(scaled: ScaledRows) -> CompressedColumns:
    from scipy.sparse import csc_array, csr_array

    X, centre, scale = scaled.data.X, scaled.units.centre, scaled.units.scale
    if isinstance(X, Sparse):
        index = X.columns.dtype if X.starts[-1] < 2**31 else np.int64
        matrix = csr_array((X.values, X.columns, X.starts.astype(index)), X.shape).tocsc()
    else:
        matrix = csc_array(np.asarray(X[:], np.float64))
    starts, values = matrix.indptr.astype(np.int64), matrix.data.astype(np.float64, copy=False)
    is_full = np.diff(starts) == X.shape[0]
    rescale_columns(values, starts, centre * is_full, scale)
    rows = matrix.indices.astype(np.int32, copy=False)
    return CompressedColumns(starts, rows, values, np.where(is_full, 0, centre * scale))
