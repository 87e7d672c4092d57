"""Rows of zero weight, which may hold anything. They stay in X, but must not affect the fit.

The kernels multiply each row by its weight, and zero times NaN is NaN. So any NaN, infinite or huge
value in those rows is replaced by zero, in a copy.
"""

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse
from gdfast._inputs import arrays
from gdfast._types import Array

_LARGEST = 1e100  # A larger value is as harmful as infinity, since its square may overflow.
_PROBE = sys.float_info.max / _LARGEST  # As a coefficient, it makes any larger value overflow.
_FEW = 1000  # Counting so few weights is faster than finding their least.


def find(sample_weight: Any) -> "Array | None":
    """Which rows have zero weight, or None if none has. Bad weights are refused elsewhere."""
    if sample_weight is None:
        return None
    weight = arrays.as_real("sample_weight", sample_weight)
    is_full = weight.min() > 0 if weight.size > _FEW else np.count_nonzero(weight) == weight.size
    return None if is_full else np.equal(weight, 0).reshape(-1)


def of_rows(dropped: "Array | None", n_rows: int) -> "Array | None":
    """Check the mask from `find` against the number of rows, or repeat it for a single weight."""
    if dropped is None:
        return None
    if len(dropped) == 1:
        return np.broadcast_to(dropped, n_rows)
    return arrays.one_per_row("sample_weight", dropped, n_rows)


def clear(X: "Array | Sparse", dropped: "Array | None") -> "Array | Sparse":
    """X itself, unless a dropped row holds a value that is not finite."""
    values = X.values if isinstance(X, Sparse) else X
    if dropped is None or values.dtype.kind != "f" or not values.size:
        return X
    dropped = of_rows(dropped, X.shape[0])
    _, is_finite = Data(X, n_threads=1).predict(np.full(X.shape[1] + 1, _PROBE), 1)
    if is_finite:
        return X
    if isinstance(X, Sparse):
        return replace(X, values=clear_values(values, np.repeat(dropped, np.diff(X.starts))))  # type: ignore[arg-type]
    return clear_values(X, dropped)


def clear_values(values: Array, dropped: "Array | None") -> Array:
    """The same for a column or a matrix, by looking at the dropped rows alone."""
    if dropped is None or values.dtype.kind != "f":
        return values
    rows = values[dropped]
    is_usable = np.abs(rows) <= min(_LARGEST, float(np.finfo(values.dtype).max))
    if is_usable.all():
        return values
    values = values.copy(order="K")
    values[dropped] = np.where(is_usable, rows, 0)
    return values
