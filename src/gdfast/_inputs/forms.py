"""X in any form, and the arguments that must line up with its rows."""

from typing import Any

import numpy as np

from gdfast._data.tables import Table
from gdfast._inputs import arrays, series, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.containers import (
    form_of,
    index_of,
    is_a,
    is_dask,
    is_frame,
    is_series,
    is_sparse,
    unwrap,
)
from gdfast._inputs.contents import Contents, Factor
from gdfast._inputs.encoding import Coding, Encoding
from gdfast._inputs.sparse import as_sparse
from gdfast._types import Array

__all__ = [
    "as_one_row",
    "as_table",
    "is_dask",
    "is_frame",
    "is_sparse",
    "open_table",
    "require_aligned",
    "table_for",
]

_FEW_ROWS = 5000
_FLOAT64 = np.dtype(np.float64)


def plain_numbers(X: Any) -> "tuple[Array, list[Any]] | None":
    """The values and names of a pandas or polars frame of float64, if it is small or one block.

    Asking for each column could take longer than the fit.
    """
    if not (is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame")) or not X.shape[0]:
        return None
    names, types = (v if type(v) is list else v.tolist() for v in (X.columns, X.dtypes))
    if not names or types.count(types[0]) < len(types) or len(set(names)) < len(names):
        return None
    if types[0] is not _FLOAT64 and str(types[0]) != "Float64":
        return None
    if not all(type(name) is int or (type(name) is str and name[:2] != "__") for name in names):
        return None
    if X.shape[0] > _FEW_ROWS and not _is_one_block(X):
        return None
    values = X.to_numpy()
    return (values, names) if values.dtype == _FLOAT64 else None


def _is_one_block(X: Any) -> bool:
    """Whether pandas can show all the values with no copy."""
    if not is_a(X, "pandas", "DataFrame"):
        return False
    head = X.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.to_numpy())


def open_table(X: Any, categorical: tuple[Any, ...], sample_weight: Any) -> "Table | Contents":
    """The numbers of an array or a sparse matrix, or the columns of a frame."""
    dropped = weightless.find(sample_weight)
    if type(X) is not np.ndarray:
        X = _native(X)
        X = X.to_frame() if is_series(X) and _is_column(X) else X
        if is_frame(X):
            from gdfast._inputs import frames

            return frames.take_apart(X, categorical, dropped)
    if categorical:
        raise TypeError("categorical names the columns of a data frame, but X is none.")
    table = as_sparse(X) if is_sparse(X) else arrays.as_matrix(X, dropped)
    return table if dropped is None else weightless.clear(table, dropped)


def _is_column(X: Any) -> bool:
    """Whether a series has what an array lacks: a name, or a categorical type."""
    if type(X).__module__.startswith("pyarrow"):  # It belongs to no table, and has no name.
        return False
    return bool(X.name) or series.factorise(X, text=False) is not None


def _native(X: Any) -> Any:
    if form_of(X) == "lazy":
        raise TypeError("X is a lazy frame. Pass X.collect().")
    if is_a(X, "dask.dataframe", "DataFrame"):
        raise TypeError("X is a Dask frame, which only fit and predict take. Pass X.compute().")
    if type(X) is dict:
        raise TypeError("X is a dict. Pass a data frame or an array.")
    return unwrap(X)


def as_table(
    X: Any, coding: Coding, **row_arguments: Any
) -> tuple[Table, Encoding | None, list[Factor]]:
    """The rows of a fit; and for a frame, how its columns were encoded, and its factors."""
    require_aligned(X, **row_arguments)
    weight = row_arguments.get("sample_weight")
    if type(X) is not np.ndarray and not coding.categorical and (plain := plain_numbers(X)):
        return (
            weightless.clear(plain[0], weightless.find(weight)),
            Encoding.of_numbers(plain[1]),
            [],
        )
    contents = open_table(X, coding.categorical, weight)
    if not isinstance(contents, Contents):
        return contents, None, []
    if weight is not None:
        weight = arrays.per_row("sample_weight", weight, contents.shape[0])
        arrays.check_weights(weight)
    encoding = contents.find_encoding(coding, weight if np.any(weight) else None)
    table, factors = contents.encode_any(encoding)
    return table, encoding, factors


def table_for(X: Any, d: int, encoding: Encoding | None) -> tuple[Table, list[Factor]]:
    """The rows to predict, and their factors.

    A 1-D X is many rows for a model of one feature, and else one row.
    """
    factors: list[Factor] = []
    form = "other" if type(X) is np.ndarray else form_of(X := _native(X))
    if form == "frame":
        table, factors = _frame_for(X, encoding)
    elif form == "series" and encoding and (len(encoding.variables) == 1 or _has_index(X)):
        table, factors = _series_for(X, encoding)
    elif encoding and encoding.has_factors:
        name = next(variable.name for variable in encoding.variables if variable.levels)
        raise TypeError(
            f"The model takes {name!r} as levels, and in an array their codes cannot be told from "
            "dummies. Pass a data frame like the one that it was fitted on."
        )
    elif form == "sparse":
        table = as_sparse(X.reshape((1, -1)) if len(X.shape) == 1 and d > 1 else X)
    else:
        table = arrays.as_real("X", X)
        if table.ndim < 2:
            table = table.reshape((-1, 1) if d == 1 else (1, -1))
    if table.shape[1:] != (d,):
        cure = " Pass a data frame like the one that it was fitted on." if encoding else ""
        raise ValueError(
            f"X must have the model's {d} columns, but its shape is {np.shape(X)}.{cure}"
        )
    return table, factors


def _frame_for(X: Any, encoding: Encoding | None) -> tuple[Table, list[Factor]]:
    plain = plain_numbers(X)
    if plain and (encoding is None or encoding == Encoding.of_numbers(plain[1])):
        return plain[0], []
    from gdfast._inputs import frames

    if encoding:
        return frames.take_apart_as(X, encoding).encode_any(encoding)
    return frames.take_apart(X, ()).as_numbers(), []


def _series_for(X: Any, encoding: Encoding) -> tuple[Table, list[Factor]]:
    """A series is one row of a pandas frame, or the model's only column."""
    first, *others = encoding.variables
    if others or (len(X) == 1 and _has_index(X) and first.name in X.index):
        return _frame_for(X.to_frame().T, encoding)
    from gdfast._inputs import frames

    return frames.column_as(X, first).encode_any(encoding)


def _has_index(X: Any) -> bool:
    return index_of(X) is not None


def as_one_row(X: Any) -> Any:
    """An X that comes with a single target is one row, even if it has one dimension."""
    X = _native(X)
    if is_frame(X):
        return X
    if _has_index(X) and all(type(name) is str for name in X.index):
        return X.to_frame().T
    X = X if is_sparse(X) else arrays.as_real("X", X)
    return X.reshape((1, -1)) if len(X.shape) < 2 else X
