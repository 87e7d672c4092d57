"""SciPy's sparse arrays and matrices, checked and read without importing SciPy."""

from typing import Any

import numpy as np

from gdfast._data.compressed import check_indices
from gdfast._data.tables import Sparse
from gdfast._types import Array

_PLAIN: Any = ("C_CONTIGUOUS", "ALIGNED")


def as_sparse(X: Any) -> Sparse:
    """CSR with sorted, distinct indices is read in place. Any other matrix is converted once."""
    if X.dtype.kind not in "fiub":
        raise TypeError(f"X holds {X.dtype} values. Pass real numbers.")
    if X.format == "csc":
        _checked(X, *X.shape[::-1])  # SciPy's conversion trusts the indices
    elif X.format == "coo" and X.nnz:
        for indices, limit in zip((X.row, X.col), X.shape, strict=True):
            _require_within(indices, limit)
    is_boolean = X.dtype.kind == "b"
    if X.dtype not in (np.float32, np.float64):
        X = _with_values(X, X.data.astype(float)) if X.format == "csr" else X.astype(float)
    X = X.tocsr()
    columns, starts, is_canonical = _checked(X, *X.shape)
    if not is_canonical:
        X = _with_values(X, X.data.copy()).copy()
        X.has_canonical_format = X.has_sorted_indices = False
        X.sum_duplicates()
        columns, starts, _ = _checked(X, *X.shape)
    values = X.data[: len(columns)]
    if is_boolean:  # True given twice is True, as in SciPy's own `toarray`.
        values = np.minimum(values, 1)
    return Sparse(np.require(values, None, _PLAIN), columns, starts, X.shape)


def _with_values(X: Any, values: Array) -> Any:
    """A CSR matrix with the indices of X. SciPy's own `astype` would sort the user's in place."""
    return type(X)((values, X.indices, X.indptr), shape=X.shape, copy=False)


def _checked(X: Any, lines: int, limit: int) -> tuple[Array, Array, bool]:
    """The indices, the start of each row (or CSC column), and whether they rise within each."""
    starts = np.require(X.indptr, np.int64, _PLAIN)
    if (
        starts.shape != (lines + 1,)
        or starts[0] != 0
        or starts[-1] > min(len(X.indices), len(X.data))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("X.indptr must rise from 0 to the number of entries. Rebuild the matrix.")
    kind = np.int32 if X.indices.dtype == np.int32 else np.int64
    indices = np.require(X.indices[: starts[-1]], kind, _PLAIN)
    is_within, is_canonical = check_indices(indices, starts, limit)
    if not is_within:
        _require_within(indices, limit)
    return indices, starts, is_canonical


def _require_within(indices: Array, limit: int) -> None:
    is_outside = (indices < 0) | (indices >= limit)
    if is_outside.any():
        k = int(is_outside.argmax())
        raise ValueError(
            f"X has the index {indices[k]} in entry {k}, out of range for its size of {limit}. "
            "Rebuild the matrix."
        )
