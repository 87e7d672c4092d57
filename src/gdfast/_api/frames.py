"""Data frames from pandas, polars and PyArrow, read through narwhals."""

from collections import Counter
from numbers import Number
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np

from gdfast._api import arrays
from gdfast._api.encoding import Encoding, Variable, as_key
from gdfast._api.text import check_text, refuse_dates
from gdfast._linear.blocks import row_slices
from gdfast._objectives.tables import Columns, Sparse, Table
from gdfast._types import Array, Floats, Indices

_DENSE_DUMMIES = 48  # beyond so many, and more than there are numeric columns, rows are compressed
_FEW_ROWS = 5000  # copying so few takes less time than asking for each column


class _Categories(NamedTuple):
    levels: list[Any]
    codes: Indices


def read(X: Any, drop_first: bool, weight: "Floats | None") -> tuple[Table, Encoding]:
    """For a fit. Levels are those of the rows with some weight."""
    frame = _open(X)
    schema = frame.schema
    if len(frame) <= _FEW_ROWS and all(dtype == nw.Float64 for dtype in schema.values()):
        return frame.to_numpy(), Encoding(tuple(Variable(as_key(name)) for name in schema), False)
    variables, contents = [], []
    for name, dtype in schema.items():
        content, levels = _content(frame.get_column(name), name, dtype, is_fit=True), None
        if isinstance(content, _Categories):
            used = content.codes if weight is None else content.codes[weight > 0]
            is_used = np.bincount(used, minlength=len(content.levels)) > 0
            levels = tuple(
                level for level, keep in zip(content.levels, is_used, strict=True) if keep
            )
            if not is_used.all():
                content = _Categories(list(levels), (np.cumsum(is_used) - 1).clip(0)[content.codes])
        variables.append(Variable(as_key(name), levels))
        contents.append(content)
    return _table(contents, drop_first, len(frame)), Encoding(tuple(variables), drop_first)


def read_as(X: Any, encoding: Encoding) -> Table:
    """For predictions: the fit's columns, matched by name, with the fit's levels."""
    frame = _open(X)
    schema = {as_key(name): (name, dtype) for name, dtype in frame.schema.items()}
    missing = [variable.name for variable in encoding.variables if variable.name not in schema]
    if missing:
        raise ValueError(
            f"X lacks the column {', '.join(map(repr, missing[:10]))}, which the model was fitted "
            "with. Add it, or rename the column that holds it."
        )
    contents: list[Array | _Categories] = []
    for key, levels in encoding.variables:
        name, dtype = schema[key]
        content = _content(frame.get_column(name), name, dtype, is_fit=False)
        if levels is not None:
            content = _in_levels(name, content, levels)
        elif isinstance(content, _Categories):
            if not all(isinstance(level, Number) for level in content.levels):
                raise TypeError(
                    f"Column {name!r} held numbers in the fit, but now holds "
                    f"{content.levels[0]!r}. Convert it to numbers."
                )
            content = np.array(content.levels, float)[content.codes]
        contents.append(content)
    return _table(contents, encoding.drops_first, len(frame))


def read_numbers(X: Any) -> Table:
    """For a model that was fitted on an array: the columns in their order."""
    table, encoding = read(X, False, None)
    for name, levels in encoding.variables:
        if levels is not None:
            raise TypeError(
                f"Column {name!r} holds categories, but the model was fitted on an array. Encode "
                "it in the same way, or fit on a data frame."
            )
    return table


def _open(X: Any) -> Any:
    names = X.column_names if hasattr(X, "column_names") else None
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


def _content(column: Any, name: Any, dtype: Any, is_fit: bool) -> "Array | _Categories":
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
    if dtype not in (nw.Categorical, nw.Enum):
        if not all(isinstance(level, str) for level in levels):
            return _from_objects(name, levels)[codes]
        if is_fit:
            check_text(name, levels, codes)
    levels = list(map(as_key, levels))
    if is_ordered:
        return _Categories(levels, codes)
    order = sorted(range(len(levels)), key=levels.__getitem__)
    return _Categories([levels[k] for k in order], np.argsort(order)[codes])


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


def _in_levels(name: Any, content: "Array | _Categories", levels: tuple[Any, ...]) -> _Categories:
    if not isinstance(content, _Categories):
        values, codes = np.unique(content, return_inverse=True)
        content = _Categories(values.tolist(), codes)
    places = {level: k for k, level in enumerate(levels)}
    codes = np.array([places.get(level, -1) for level in content.levels], np.intp)[content.codes]
    if len(codes) and codes.min() < 0:
        row = int(codes.argmin())
        raise ValueError(
            f"Column {name!r} has the level {content.levels[content.codes[row]]!r} at row {row}, "
            f"which the fit did not see. Map it to a known level, such as {levels[0]!r}, or refit."
        )
    return _Categories(list(levels), codes)


def _table(contents: "list[Array | _Categories]", drop_first: bool, n: int) -> Table:
    widths = [len(c.levels) - drop_first if isinstance(c, _Categories) else 1 for c in contents]
    d = sum(widths)
    if not (n and d):
        return np.empty((n, max(d, 0)))
    if d - len(contents) > max(_DENSE_DUMMIES, len(contents)):
        return _compressed(contents, widths, drop_first, n)
    columns = []
    for content in contents:
        if isinstance(content, _Categories):
            columns += [content.codes == k for k in range(drop_first, len(content.levels))]
        else:
            columns.append(content)
    return Columns(columns, (n, d))


def _compressed(
    contents: "list[Array | _Categories]", widths: list[int], drop_first: bool, n: int
) -> Sparse:
    """One entry per variable in each row. A dropped level leaves a zero in the next column."""
    contents = [content for content, width in zip(contents, widths, strict=True) if width]
    firsts = np.cumsum([0, *filter(None, widths)])
    values, columns = np.empty((n, len(contents))), np.empty((n, len(contents)), np.int32)
    columns[:] = firsts[:-1]
    for rows in row_slices(values):
        for k, content in enumerate(contents):
            if isinstance(content, _Categories):
                codes = content.codes[rows].astype(np.int32) - drop_first
                values[rows, k] = codes >= 0
                columns[rows, k] += codes.clip(0)
            else:
                values[rows, k] = content[rows]
    starts = np.arange(n + 1, dtype=np.int64) * len(contents)
    return Sparse(values.ravel(), columns.ravel(), starts, (n, int(firsts[-1])))
