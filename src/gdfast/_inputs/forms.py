"""From X in any container to a `Table`, for a fit or for a prediction."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.tables import Table
from gdfast._inputs import arrays, frames, missing, series, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.containers import form_of, index_of, is_a, is_frame, is_sparse, unwrap
from gdfast._inputs.contents import Contents, Factor
from gdfast._inputs.encoding import Coding, Encoding
from gdfast._inputs.sparse import as_sparse
from gdfast._types import Array

_FEW_ROWS = 5000  # Copying so few rows is faster than reading a frame column by column.
_FLOAT64 = np.dtype(np.float64)


def read_plain(X: Any) -> "tuple[Array, Encoding | None] | None":
    """The values of a float64 matrix or frame, if that takes next to no time."""
    if type(X) is np.ndarray:
        return (X, None) if X.ndim == 2 and X.dtype is _FLOAT64 else None
    return _read_float_frame(X)


def _read_float_frame(X: Any) -> "tuple[Array, Encoding] | None":
    """A shortcut for a pandas or polars frame of float64 that is small, or needs no copy.

    Reading its columns one by one could take longer than the fit. Anything else gives None.
    """
    if not (is_a(X, "pandas", "DataFrame") or is_a(X, "polars", "DataFrame")):
        return None
    names, types = [v if type(v) is list else v.tolist() for v in (X.columns, X.dtypes)]
    if not (names and len(X)) or types.count(types[0]) < len(types):
        return None
    if types[0] is not _FLOAT64 and not is_a(types[0], "polars", "Float64"):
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


def open_table(
    X: Any,
    categorical: tuple[Any, ...],
    sample_weight: Any,
    read_column: frames.ReadColumn | None = None,
) -> "Table | Contents":
    """The numbers of an array or a sparse matrix, or the columns of a frame, not yet encoded."""
    dropped = weightless.find(sample_weight)
    if type(X) is not np.ndarray:
        X = _native(X)
        X = X.to_frame() if form_of(X) == "series" and _is_column(X) else X
        if form_of(X) == "frame":
            return frames.read_frame(X, categorical, dropped, read_column)
    if categorical:
        raise TypeError("categorical or absorb names the columns of a data frame, but X is none.")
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
        raise TypeError("X is a dict, which only predict takes. Pass a data frame or an array.")
    return unwrap(X)


class Unencoded(NamedTuple):
    """An X that encodes itself, once the settings of the fit are known. Formulas give one."""

    encode: Callable[[Coding], tuple[Table, Encoding]]
    table: Any


def as_table(
    X: Any,
    coding: Coding,
    y: Any = None,
    sample_weight: Any = None,
    offset: Any = None,
    groups: Any = None,
    n_threads: Any = 1,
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
    if isinstance(X, Unencoded):
        return *X.encode(coding), []
    require_aligned(X, y=y, groups=groups, sample_weight=sample_weight, offset=offset)
    if not (is_matrix or coding.categorical) and (plain := _read_float_frame(X)):
        values, encoding = plain
        return weightless.clear(values, weightless.find(sample_weight)), encoding, []
    contents = open_table(X, coding.categorical, sample_weight)
    if not isinstance(contents, Contents):
        return contents, None, []
    weight = arrays.read_weights(sample_weight, contents.shape[0])
    encoding = contents.find_encoding(coding, weight if weight is None or weight.any() else None)
    table, factors = contents.encode_any(encoding, arrays.thread_count(n_threads))
    return table, encoding, factors


class NewRows(NamedTuple):
    """Rows to predict, as the model encodes them.

    `dropped` marks any that lack a value, whose entries in `table` and `offset` mean nothing.
    """

    table: Table
    factors: list[Factor]
    dropped: "Array | None" = None
    offset: Any = None


def table_for(X: Any, d: int, encoding: Encoding | None, drops: bool = False) -> NewRows:
    """The rows to predict. A missing value is refused, unless it `drops` such rows.

    A 1-D X is many rows for a model of one feature, and else one row.
    """
    is_matrix = type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind == "f"
    if is_matrix and encoding is None and not drops and X.shape[1] == d:
        return NewRows(X, [])
    is_dict = type(X) is not np.ndarray and isinstance(X, Mapping) and not is_sparse(X)
    form = "other" if type(X) is np.ndarray or is_dict else form_of(X := _native(X))
    if is_dict and encoding is None:
        raise TypeError("X is a dict, but the model was fitted on an array, which has no names.")
    if encoding and is_dict:
        rows = _columns_for(*frames.named_columns(X, set(encoding.inputs)), encoding, drops)
    elif form == "frame":
        rows = _frame_for(X, encoding, drops)
    elif form == "series" and encoding and (len(encoding.inputs) == 1 or _has_index(X)):
        rows = _series_for(X, encoding, drops)
    elif encoding and encoding.formula:
        raise TypeError(
            f"The model has a formula, which reads the columns {list(encoding.inputs)!r:.200} by "
            "name. Pass a data frame or a dict."
        )
    elif encoding and encoding.has_factors:
        name = next(variable.name for variable in encoding.variables if variable.levels)
        raise TypeError(
            f"The model takes {name!r} as levels, and in an array their codes cannot be told from "
            "dummies. Pass a data frame like the one that it was fitted on."
        )
    else:
        rows = _matrix_for(X, d, form == "sparse", drops)
    if rows.table.shape[1:] != (d,):
        cure = " Pass a data frame like the one that it was fitted on." if encoding else ""
        raise ValueError(
            f"X must have the model's {d} columns, but its shape is {np.shape(X)}.{cure}"
        )
    return rows


def _matrix_for(X: Any, d: int, is_compressed: bool, drops: bool) -> NewRows:
    dropped = missing.in_table(X) if drops and not is_compressed else None
    matrix = X if is_compressed else arrays.as_real("X", X, dropped)
    if len(matrix.shape) < 2:
        matrix = matrix.reshape((-1, 1) if d == 1 else (1, -1))
        dropped = dropped if d == 1 or dropped is None else np.array([dropped.any()])
    if len(matrix.shape) != 2:
        return NewRows(matrix, [])
    if is_compressed:
        matrix, dropped = as_sparse(matrix), missing.in_table(matrix) if drops else None
    return NewRows(matrix if dropped is None else weightless.clear(matrix, dropped), [], dropped)


def _frame_for(X: Any, encoding: Encoding | None, drops: bool) -> NewRows:
    is_numeric = not (encoding and (encoding.formula or encoding.has_factors))
    if is_numeric and (plain := _read_float_frame(X)):
        values, found = plain
        if encoding in (None, found):
            return (
                _matrix_for(values, values.shape[1], False, True) if drops else NewRows(values, [])
            )
    if encoding:
        return _columns_for(*frames.named_columns(X, set(encoding.inputs)), encoding, drops)
    dropped = missing.in_table(X) if drops else None
    return NewRows(frames.read_frame(X, (), dropped).as_numbers(), [], dropped)


def _series_for(X: Any, encoding: Encoding, drops: bool) -> NewRows:
    """A series is one row of a pandas frame, or else the model's only column, whatever its name."""
    names = encoding.inputs
    if len(names) != 1 or (len(X) == 1 and _has_index(X) and names[0] in X.index):
        return _frame_for(X.to_frame().T, encoding, drops)
    return _columns_for({names[0]: X}, len(X), encoding, drops)


def _columns_for(columns: dict[Any, Any], n_rows: int, encoding: Encoding, drops: bool) -> NewRows:
    if encoding.formula:
        return NewRows(*encoding.formula.encode(columns, n_rows, encoding, drops))
    dropped = missing.in_columns(columns, n_rows, (), encoding.variables) if drops else None
    contents = frames.read_columns_as(columns, n_rows, encoding, dropped)
    return NewRows(*contents.encode_any(encoding), dropped)


def _has_index(X: Any) -> bool:
    return index_of(X) is not None


def as_one_row(X: Any) -> Any:
    """An X that comes with a single target is one row, even if it has one dimension."""
    X = _native(X)
    if is_frame(X):
        return X
    if _has_index(X) and all(type(name) is str for name in X.index):
        return X.to_frame().T
    X = X if is_sparse(X) else arrays.as_array("X", X)
    return X.reshape((1, -1)) if len(X.shape) < 2 else X
