"""One column of pandas, polars or PyArrow, as NumPy values or as codes."""

import math
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs.codes import number_objects
from gdfast._inputs.containers import is_a, unwrap
from gdfast._types import Array, Indices

_FEW_LEVELS = 256  # Reading so few levels costs less than finding which are used.


class Coded(NamedTuple):
    """A column's distinct values, and each row's index among them, or -1 if it is missing.

    `is_declared` means that the values come from a categorical type, so some may be unused. Every
    such type also defines their order, except polars' `Categorical`.
    """

    values: Array
    codes: Indices
    is_declared: bool = False
    is_ordered: bool = False


def to_numpy(column: Any) -> Array:
    """The values, with no copy if possible. A null becomes NaN, NaT, None or pandas' NA."""
    if isinstance(column, np.ndarray):
        return column
    if (numbers := plain_numbers(column)) is not None:
        return numbers
    column = _normalise(column)
    if _is_arrow(column) and is_a(column.type, "pyarrow", "DictionaryType"):
        column = column.cast(column.type.value_type)  # Otherwise Arrow gives each null a value.
    elif is_a(column, "polars", "Series") and str(column.dtype) in ("Int128", "UInt128"):
        column = column.cast(float)
    return np.asarray(column.to_numpy())


def plain_numbers(column: Any) -> "Array | None":
    """The values of a pandas column that has a real type of NumPy's, which need no other test."""
    dtype = column.dtype if is_a(column, "pandas", "Series") else None
    return column.values if isinstance(dtype, np.dtype) and dtype.kind in "fiub" else None


def plain_integers(column: Any) -> "Array | None":
    """The values of a column that has an integer type and no nulls, if int64 holds them."""
    dtype = column.type if _is_arrow(column) else column.dtype
    values = to_numpy(column) if str(dtype).lower().startswith(("int", "uint")) else None
    return values if values is not None and np.can_cast(values.dtype, np.int64) else None


def as_text(column: Any) -> Any:
    """A column of strings or objects, as Arrow, polars or NumPy has it. None for any other type."""
    column = _normalise(column)
    if _is_arrow(column):
        return column if str(column.type) in ("string", "large_string") else None
    if is_a(column, "polars", "Series"):
        return column if is_a(column.dtype, "polars", "String") else None
    if is_a(column.dtype, "pandas", "StringDtype") and column.dtype.storage != "python":
        return column.array.__arrow_array__()
    is_objects = is_a(column.dtype, "pandas", "StringDtype") or column.dtype == object
    return to_numpy(column) if is_objects else None


def declared_codes(column: Any) -> "tuple[Any, Array] | None":
    """The library's own list of a categorical column's levels, and the rows' places in it.

    It is None for any other column, and where a value is missing.
    """
    column = _normalise(column)
    if _is_arrow(column):
        is_whole = column.num_chunks == 1 and not column.null_count
        if is_whole and is_a(column.type, "pyarrow", "DictionaryType"):
            return column.chunk(0).dictionary, column.chunk(0).indices.to_numpy()
    elif is_a(column, "polars", "Series"):
        if is_a(dtype := column.dtype, "polars", "Enum") and not column.null_count():
            return dtype.categories, column.to_physical().to_numpy()
    elif is_a(column.dtype, "pandas", "CategoricalDtype"):
        codes = _values_of(column).codes
        return (column.dtype.categories, codes) if codes.min(initial=0) >= 0 else None
    return None


def factorise(column: Any, *, text: bool = True, needs_unused: bool = True) -> Coded | None:
    """The library's own codes for a categorical column, or with `text` a string one; else None.

    Unless it `needs_unused` levels and their order, a short column may give only those in use.
    """
    column = _normalise(column)
    most = math.inf if needs_unused else max(len(column), _FEW_LEVELS)
    if _is_arrow(column):
        return _factorise_arrow(column, text, most)
    if is_a(column, "polars", "Series"):
        return _factorise_polars(column, text, most)
    if is_a(column.dtype, "pandas", "CategoricalDtype"):
        levels, codes = column.dtype.categories, _values_of(column).codes
        if len(levels) > most:
            used = np.unique(codes[codes >= 0])
            levels, codes = levels.take(used), np.where(codes < 0, -1, used.searchsorted(codes))
        return Coded(to_numpy(levels), codes, True, True)
    if text and is_a(column.dtype, "pandas", "StringDtype"):
        codes, values = column.factorize()
        return Coded(values.to_numpy(), codes)
    return None


def whole_numbers(column: Any, values: Array) -> Array:
    """The `values` of a column. Integers that nulls turned into floats are read again, exactly."""
    if isinstance(column, np.ndarray) or values.dtype.kind != "f" or not np.isnan(values).any():
        return values
    import narwhals.stable.v2 as nw

    wrapped = nw.from_native(_normalise(column), series_only=True)
    if not wrapped.dtype.is_integer():
        return values
    return np.where(np.isnan(values), np.array(None), wrapped.fill_null(0).to_numpy())


def _is_arrow(column: Any) -> bool:
    return is_a(column, "pyarrow", "ChunkedArray")


def _values_of(column: Any) -> Any:
    """The `Categorical` inside a pandas column, which may be one already."""
    return getattr(column, "array", column)


def _normalise(column: Any) -> Any:
    """Arrow data, however it is wrapped, becomes a chunked array that Arrow's functions accept."""
    column = unwrap(column)
    if is_a(column, "polars", "Series"):
        return column
    if is_a(getattr(column, "dtype", None), "pandas", "ArrowDtype"):
        column = column.array.__arrow_array__()
    if not (_is_arrow(column) or is_a(column, "pyarrow", "Array")):
        return column
    import pyarrow as pa

    column = column if _is_arrow(column) else pa.chunked_array([column])
    if pa.types.is_run_end_encoded(column.type):
        import pyarrow.compute

        column = pyarrow.compute.run_end_decode(column)
    dtype = _normal_type(column.type)
    return column if dtype == column.type else column.cast(dtype)


def _normal_type(dtype: Any) -> Any:
    import pyarrow as pa

    if pa.types.is_dictionary(dtype):  # The chunks together may have too many values for int8.
        return pa.dictionary(pa.int32(), _normal_type(dtype.value_type))
    if pa.types.is_decimal(dtype) and dtype.bit_width < 128:
        return pa.decimal128(dtype.precision, dtype.scale)
    return pa.large_string() if str(dtype) == "string_view" else dtype


def _factorise_arrow(column: Any, text: bool, most: float) -> Coded | None:
    import pyarrow as pa

    is_declared = pa.types.is_dictionary(column.type)
    if not (is_declared or (text and column.type in (pa.string(), pa.large_string()))):
        return None
    if is_declared and any(len(chunk.dictionary) > most for chunk in column.chunks):
        column = column.cast(column.type.value_type)
    chunks = column.dictionary_encode().chunks
    if not chunks:
        return Coded(np.empty(0, object), np.empty(0, np.intp), is_declared, is_declared)
    # Each chunk may have a dictionary of its own, and one may hold a value twice, or a null.
    is_shared = all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks[1:])
    own = [chunk.dictionary for chunk in (chunks[:1] if is_shared else chunks)]
    values = pa.chunked_array(own).unique().drop_null()
    codes = [_arrow_codes(chunk, values) for chunk in chunks]
    joined = codes[0] if len(codes) == 1 else np.concatenate(codes)
    return Coded(values.to_numpy(zero_copy_only=False), joined, is_declared, is_declared)


def _arrow_codes(chunk: Any, values: Any) -> Array:
    import pyarrow.compute

    codes = chunk.indices
    if not chunk.dictionary.equals(values):
        codes = pyarrow.compute.index_in(chunk.dictionary, values).take(codes)
    return np.asarray((codes.fill_null(-1) if codes.null_count else codes).to_numpy())


def _holds_only_text(column: Any) -> bool:
    return len(column) > 0 and not column.null_count() and type(column[0]) is str


def _factorise_polars(column: Any, text: bool, most: float) -> Coded | None:
    import polars as pl

    # The type of an Enum takes time in proportion to its levels, so a few rows do without it.
    if text and most == _FEW_LEVELS and _holds_only_text(column):
        values, places = number_objects(column.to_list())
        is_declared = column.to_physical().dtype.is_integer()
        return Coded(np.fromiter(values, object, len(values)), places, is_declared)
    dtype = column.dtype
    is_ordered = isinstance(dtype, pl.Enum)
    is_declared = is_ordered or isinstance(dtype, pl.Categorical)
    if not (is_declared or (text and isinstance(dtype, pl.String))):
        return None
    if not is_ordered or len(dtype.categories) > most:
        is_ordered, column = False, column.cast(pl.String)
        column = column.cast(dtype := pl.Enum(column.unique().drop_nulls()))
    codes = column.to_physical()
    if codes.null_count():
        codes = codes.cast(pl.Int64).fill_null(-1)
    return Coded(dtype.categories.to_numpy(), codes.to_numpy(), is_declared, is_ordered)
