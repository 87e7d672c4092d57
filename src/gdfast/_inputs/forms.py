"""From X in any container to a `Table`, for a fit or for a prediction."""

from functools import lru_cache
from typing import Any

import numpy as np

from gdfast._data.tables import Table
from gdfast._inputs import arrays, frames, series, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.containers import form_of, index_of, is_a, is_frame, is_sparse, unwrap
from gdfast._inputs.contents import Contents, Factor
from gdfast._inputs.encoding import Coding, Encoding
from gdfast._inputs.sparse import as_sparse
from gdfast._types import Array

_FEW_ROWS = 5000  # Copying so few rows is faster than reading a frame column by column.
_FLOAT64 = np.dtype(np.float64)


def _read_float_frame(X: Any) -> "tuple[Array, Encoding] | None":
    """A shortcut for a pandas or polars frame of float64 that is small, or needs no copy.

    Reading its columns one by one could take longer than the fit. Anything else gives None.
    """
    if not (is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame")):
        return None
    names, types = [v if type(v) is list else v.tolist() for v in (X.columns, X.dtypes)]
    if not (names and len(X)) or types.count(types[0]) < len(types):
        return None
    if types[0] is not _FLOAT64 and str(types[0]) != "Float64":
        return None
    encoding = _numeric_encoding(*names)
    if encoding is None or (len(X) > _FEW_ROWS and not _is_one_block(X)):
        return None
    values = X.to_numpy()
    return (values, encoding) if values.dtype == _FLOAT64 else None


@lru_cache(maxsize=8, typed=True)
def _numeric_encoding(*names: Any) -> Encoding | None:
    """None if a name repeats, needs converting, or may be that of a saved pandas index."""
    are_plain = all(type(n) is int or (type(n) is str and n[:2] != "__") for n in names)
    return Encoding.of_numbers(names) if are_plain and len(set(names)) == len(names) else None


def _is_one_block(X: Any) -> bool:
    """Whether pandas stores all the values in one array, so that `to_numpy` makes no copy."""
    if not is_a(X, "pandas", "DataFrame"):
        return False
    head = X.iloc[:2]
    return np.may_share_memory(head.to_numpy(), head.to_numpy())


def open_table(X: Any, categorical: tuple[Any, ...], sample_weight: Any) -> "Table | Contents":
    """The numbers of an array or a sparse matrix, or the columns of a frame, not yet encoded."""
    dropped = weightless.find(sample_weight)
    if type(X) is not np.ndarray:
        X = _native(X)
        X = X.to_frame() if form_of(X) == "series" and _is_column(X) else X
        if form_of(X) == "frame":
            return frames.read_frame(X, categorical, dropped)
    if categorical:
        raise TypeError("categorical names the columns of a data frame, but X is none.")
    X = X if is_sparse(X) else arrays.as_real("X", X, dropped)
    X = X.reshape((-1, 1)) if len(X.shape) == 1 else X
    if len(X.shape) != 2:
        raise ValueError(f"X must have one or two dimensions, but its shape is {X.shape}.")
    return weightless.clear(X if type(X) is np.ndarray else as_sparse(X), dropped)


def _is_column(X: Any) -> bool:
    """Whether a series has a name or a categorical type, which an array would lose."""
    if type(X).__module__.startswith("pyarrow"):  # An Arrow array has no name and no `to_frame`.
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
    X: Any,
    coding: Coding,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
) -> tuple[Table, Encoding | None, list[Factor]]:
    """The rows of a fit; and for a frame, how its columns were encoded, and its factors.

    The other arguments are checked for pandas indexes that disagree with that of X or each other.
    """
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype is _FLOAT64
    if is_matrix and offset is groups is None and not coding.categorical:
        if sample_weight is None:
            return X, None, []
        if type(sample_weight) is np.ndarray:  # With X, that leaves no two indexes to compare.
            return weightless.clear(X, weightless.find(sample_weight)), None, []
    require_aligned(X, y=y, groups=groups, sample_weight=sample_weight, offset=offset)
    if not (is_matrix or coding.categorical) and (plain := _read_float_frame(X)):
        values, encoding = plain
        return weightless.clear(values, weightless.find(sample_weight)), encoding, []
    contents = open_table(X, coding.categorical, sample_weight)
    if not isinstance(contents, Contents):
        return contents, None, []
    weight = arrays.read_weights(sample_weight, contents.shape[0])
    encoding = contents.find_encoding(coding, weight if weight is None or weight.any() else None)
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
    else:
        matrix = X if form == "sparse" else arrays.as_real("X", X)
        if len(matrix.shape) < 2:
            matrix = matrix.reshape((-1, 1) if d == 1 else (1, -1))
        table = as_sparse(matrix) if form == "sparse" and len(matrix.shape) == 2 else matrix
    if table.shape[1:] != (d,):
        cure = " Pass a data frame like the one that it was fitted on." if encoding else ""
        raise ValueError(
            f"X must have the model's {d} columns, but its shape is {np.shape(X)}.{cure}"
        )
    return table, factors


def _frame_for(X: Any, encoding: Encoding | None) -> tuple[Table, list[Factor]]:
    if plain := _read_float_frame(X):
        values, found = plain
        if encoding in (None, found):
            return values, []
    if encoding:
        return frames.read_frame_as(X, encoding).encode_any(encoding)
    return frames.read_frame(X, ()).as_numbers(), []


def _series_for(X: Any, encoding: Encoding) -> tuple[Table, list[Factor]]:
    """A series is one row of a pandas frame, or else the model's only column, whatever its name."""
    first, *others = encoding.variables
    if others or (len(X) == 1 and _has_index(X) and first.name in X.index):
        return _frame_for(X.to_frame().T, encoding)
    return Contents({first.name: frames.read_column_as(X, first)}, (len(X), 1)).encode_any(encoding)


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
