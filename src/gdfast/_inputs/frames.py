"""Data frames from pandas, polars and PyArrow, read through narwhals."""

from collections import Counter
from numbers import Number
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gdfast._inputs import arrays
from gdfast._inputs.contents import Categories, Contents
from gdfast._inputs.encoding import Encoding, as_key
from gdfast._inputs.text import refuse_dates
from gdfast._types import Array, Floats, Indices


def take_apart(X: Any, categorical: tuple[Any, ...]) -> Contents:
    """All the columns. Those named in `categorical` are taken as levels."""
    frame = _open(X)
    if not len(frame):  # with no rows, the types mean nothing
        return Contents({as_key(name): np.empty(0) for name in frame.columns}, frame.shape)
    return _contents(frame, frame.schema, categorical)


def take_apart_as(X: Any, encoding: Encoding) -> Contents:
    """The columns that the encoding names."""
    frame, wanted = _open(X), {variable.name for variable in encoding.variables}
    schema = {name: dtype for name, dtype in frame.schema.items() if as_key(name) in wanted}
    return _contents(frame, schema, ())


def _contents(frame: Any, schema: Any, categorical: tuple[Any, ...]) -> Contents:
    columns = {
        as_key(name): _content(frame.get_column(name), name, dtype)
        for name, dtype in schema.items()
    }
    return Contents(columns, (len(frame), len(columns)))


def _open(X: Any) -> Any:
    names = X.column_names if hasattr(X, "column_names") else None
    if hasattr(type(X), "__dask_graph__"):
        raise TypeError("X is a Dask frame, which only fit and predict take. Pass X.compute().")
    if hasattr(X, "collect"):
        raise TypeError("X is a lazy frame. Pass X.collect().")
    repeated = [name for name, count in Counter(names or X.columns).items() if count > 1]
    if repeated:
        raise ValueError(
            f"X has the column {repeated[0]!r} more than once. Rename or drop the copy."
        )
    if type(X).__name__ == "RecordBatch":
        import pyarrow

        X = pyarrow.Table.from_batches([X])
    frame = nw.from_native(X, eager_only=True)
    # A table made from pandas, or read from its files, may carry the row labels as a column.
    labels = [name for name in frame.columns if str(name).startswith("__index_level_")]
    return frame.drop(labels) if labels else frame


def _content(column: Any, name: Any, dtype: Any) -> "Array | Categories":
    if dtype.is_temporal():
        refuse_dates(name, "dates or times")
    if dtype.is_nested() or dtype == nw.Binary:
        raise TypeError(
            f"Column {name!r} holds {dtype} values. Expand it into columns, or drop it."
        )
    if column.implementation.is_polars() and dtype in (nw.Int128, nw.UInt128):
        column, dtype = column.cast(nw.Float64), nw.Float64()
    if dtype.is_float():  # the first pass finds missing values, as NaN
        return np.asarray(column.to_numpy())
    if dtype.is_integer() or dtype == nw.Boolean or dtype.is_decimal():
        values = np.asarray(column.to_numpy())
        if values.dtype.kind not in "iub":
            _require_present(column, name)
        return arrays.as_real(f"Column {name!r}", values)
    _require_present(column, name)
    try:
        levels, codes, is_ordered = _factorise(column)
    except (TypeError, NotImplementedError) as error:
        raise TypeError(
            f"Column {name!r} holds neither numbers nor text. Convert or drop it."
        ) from error
    is_text = dtype not in (nw.Categorical, nw.Enum)
    if is_text and not all(isinstance(level, str) for level in levels):
        return _from_objects(name, levels)[codes]
    levels = list(map(as_key, levels))
    if is_ordered:
        return Categories(levels, codes)
    order = sorted(range(len(levels)), key=levels.__getitem__)
    return Categories([levels[k] for k in order], np.argsort(order)[codes], is_text)


def _require_present(column: Any, name: Any) -> None:
    if column.null_count():
        _refuse_missing(name, column.is_null().to_numpy())


def _refuse_missing(name: Any, is_missing: Array) -> None:
    row = int(is_missing.argmax())
    raise ValueError(f"Column {name!r} has a missing value at row {row}. Drop or fill those rows.")


def _factorise(column: Any) -> tuple[list[Any], Indices, bool]:
    """The distinct values, each row's place among them, and whether their order is the user's."""
    native = column.to_native()
    if column.implementation.is_polars() and column.dtype == nw.Object:
        raise TypeError("polars cannot compare objects")
    if column.implementation.is_polars():
        is_ordered = column.dtype == nw.Enum
        if not is_ordered:
            text = column.cast(nw.String)
            native = text.cast(nw.Enum(text.unique().to_list())).to_native()
        return native.dtype.categories.to_list(), native.to_physical().to_numpy(), is_ordered
    if column.implementation.is_pyarrow():
        encoded = native.dictionary_encode().combine_chunks()
        values = encoded.dictionary
        if values.null_count or len(values.unique()) < len(values):
            encoded = encoded.dictionary_decode().dictionary_encode()
            if encoded.null_count:
                _refuse_missing(column.name, encoded.is_null().to_numpy(zero_copy_only=False))
        return (
            encoded.dictionary.to_pylist(),
            encoded.indices.to_numpy(),
            encoded.type == native.type,
        )
    if hasattr(native, "cat"):
        return native.cat.categories.tolist(), native.cat.codes.to_numpy(), True
    codes, levels = native.factorize()
    return levels.tolist(), codes, False


def _from_objects(name: Any, values: list[Any]) -> Floats:
    others = [value for value in values if not isinstance(value, (Number, np.bool_))]
    if any(hasattr(value, "strftime") for value in others):
        refuse_dates(name, "dates or times")
    if others:
        raise TypeError(
            f"Column {name!r} holds {others[0]!r:.60} among values of another type. Convert it all "
            "to numbers, or all to text."
        )
    return arrays.as_real(f"Column {name!r}", np.array(values, object))
