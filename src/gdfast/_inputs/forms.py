"""X in any form, and the arguments that must line up with its rows."""

from typing import Any

import numpy as np

from gdfast._inputs import arrays
from gdfast._inputs.contents import Contents, Factor
from gdfast._inputs.encoding import Coding, Encoding
from gdfast._inputs.sparse import as_sparse
from gdfast._objectives.tables import Table
from gdfast._types import Array

_FEW_ROWS = 5000
_FLOAT64 = np.dtype(np.float64)


def is_frame(X: Any) -> bool:
    return hasattr(type(X), "columns")


def is_dask(X: Any) -> bool:
    return hasattr(type(X), "__dask_graph__")


def plain_numbers(X: Any) -> "tuple[Array, list[Any]] | None":
    """The values and names of a pandas or polars frame of float64, if it is small or one block.

    Asking for each column could take longer than the fit.
    """
    if type(X).__name__ != "DataFrame" or is_dask(X) or not X.shape[0]:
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
    if not hasattr(X, "iloc"):
        return False
    head = X.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.to_numpy())


def open_table(X: Any, categorical: tuple[Any, ...], **row_arguments: Any) -> "Table | Contents":
    """The numbers of an array or a sparse matrix, or the columns of a frame."""
    if type(X) is not np.ndarray:
        require_aligned(X, **row_arguments)
        X = series_as_frame(X)
        if is_frame(X):
            from gdfast._inputs import frames

            return frames.take_apart(X, categorical)
    if categorical:
        raise TypeError("categorical names the columns of a data frame, but X is none.")
    return as_sparse(X) if hasattr(X, "tocsr") else arrays.as_matrix(X)


def as_table(
    X: Any, coding: Coding, **row_arguments: Any
) -> tuple[Table, Encoding | None, list[Factor]]:
    """The rows of a fit; and for a frame, how its columns were encoded, and its factors."""
    if type(X) is not np.ndarray and not coding.categorical and (plain := plain_numbers(X)):
        require_aligned(X, **row_arguments)
        return plain[0], Encoding.of_numbers(plain[1]), []
    contents = open_table(X, coding.categorical, **row_arguments)
    if not isinstance(contents, Contents):
        return contents, None, []
    weight = row_arguments.get("sample_weight")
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
    if encoding and len(encoding.variables) == 1 and hasattr(type(X), "to_frame"):
        name = encoding.variables[0].name
        is_row = name in getattr(X, "index", ()) and len(X) == 1
        X = X if is_row else X.to_frame(name)
    plain = plain_numbers(X)
    if plain and (encoding is None or encoding == Encoding.of_numbers(plain[1])):
        table: Table = plain[0]
    elif is_frame(X):
        from gdfast._inputs import frames

        if encoding:
            table, factors = frames.take_apart_as(X, encoding).encode_any(encoding)
        else:
            table = frames.take_apart(X, ()).as_numbers()
    elif type(X) is dict:
        raise TypeError("X is a dict. Pass a data frame or an array.")
    elif hasattr(X, "tocsr"):
        table = as_sparse(X.reshape((1, -1)) if len(X.shape) == 1 and d > 1 else X)
    elif encoding and hasattr(X, "to_frame") and hasattr(X, "index"):  # one row of a pandas frame
        return table_for(X.to_frame().T, d, encoding)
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


def series_as_frame(X: Any) -> Any:
    return X.to_frame() if hasattr(type(X), "to_frame") and getattr(X, "name", None) else X


def require_aligned(X: Any, **row_arguments: Any) -> None:
    """Rows pair up by position, so pandas labels that say otherwise are an error.

    A default index says nothing against one with different labels altogether.
    """
    index = getattr(X, "index", None)
    for name, value in row_arguments.items():
        other = getattr(value, "index", None)
        if not (hasattr(index, "equals") and hasattr(other, "equals")):
            continue
        assert index is not None
        assert other is not None
        if len(index) != len(other) or index.equals(other):
            continue
        is_default = any(
            np.array_equal(labels, np.arange(len(labels))) for labels in (index, other)
        )
        if not is_default or index.isin(other).any():
            raise ValueError(
                f"The index of {name} is not that of X, in the same order. Pass "
                f"{name}.loc[X.index] to pair the rows by label, or {name}.to_numpy() to pair them "
                "by position."
            )
