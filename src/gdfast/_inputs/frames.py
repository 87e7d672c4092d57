"""Data frames from pandas, polars and PyArrow, read through narwhals."""

import datetime
from collections import Counter
from collections.abc import Collection
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gdfast._inputs import arrays, series, weightless
from gdfast._inputs.codes import number_objects
from gdfast._inputs.containers import is_a, unwrap
from gdfast._inputs.contents import Categories, Contents
from gdfast._inputs.encoding import Encoding, Variable, as_key
from gdfast._inputs.labels import is_numeric
from gdfast._inputs.levels import as_levels, is_missing, sort_key, unify
from gdfast._inputs.series import Coded
from gdfast._inputs.text import as_categories, refuse_dates
from gdfast._types import Array, Floats

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def take_apart(X: Any, categorical: tuple[Any, ...], dropped: "Array | None" = None) -> Contents:
    """All the columns. Those named in `categorical` are taken as levels.

    The rows that are `dropped` may have missing values.
    """
    frame, row_labels = _open(X), _row_labels(X)
    names = [name for name in frame.columns if name not in row_labels or name in categorical]
    keys = list(map(as_key, names))
    for name in categorical:
        if name not in keys:
            raise ValueError(
                f"categorical names {name!r}, which is no column of X. Its columns are "
                f"{keys!r:.300}."
            )
    if not len(frame):  # with no rows, the types mean nothing
        return Contents({key: np.empty(0) for key in keys}, (0, len(keys)))
    return _contents(frame, names, categorical, weightless.of_rows(dropped, len(frame)))


def take_apart_as(X: Any, encoding: Encoding) -> Contents:
    """The columns that the encoding names."""
    frame, variables = _open(X), {variable.name: variable for variable in encoding.variables}
    columns = {
        key: _content_as(frame.get_column(name).to_native(), variables[key])
        for name in frame.columns
        if (key := as_key(name)) in variables
    }
    return Contents(columns, (len(frame), len(columns)))


def only_column(X: Any) -> Any:
    frame = _open(unwrap(X))
    return frame.get_column(frame.columns[0]).to_native()


def column_as(column: Any, variable: Variable) -> Contents:
    """A series, whatever its name, as the only variable of a model."""
    return Contents({variable.name: _content_as(column, variable)}, (len(column), 1))


def _content_as(column: Any, variable: Variable) -> "Array | Categories":
    """Each value is matched to the model's levels later, so 1 and "1" stay apart here."""
    return _content(column, variable.name, variable.levels is not None, None, unifies=False)


def _open(X: Any) -> Any:
    if is_a(X, "pyarrow", "RecordBatch"):
        import pyarrow

        X = pyarrow.Table.from_batches([X])
    names = X.column_names if is_a(X, "pyarrow", "Table") else X.columns
    repeated = [name for name, count in Counter(names).items() if count > 1]
    if repeated:
        raise ValueError(
            f"X has the column {repeated[0]!r} more than once. Rename or drop the copy."
        )
    return nw.from_native(X, eager_only=True)


def _row_labels(X: Any) -> list[Any]:
    """A table made from pandas, or read from its files, may carry the index as columns."""
    is_arrow = is_a(X, "pyarrow", "Table") or is_a(X, "pyarrow", "RecordBatch")
    names = X.schema.names if is_arrow else X.columns
    recorded = (X.schema.pandas_metadata or {}).get("index_columns", []) if is_arrow else []
    return [name for name in names if str(name).startswith("__index_level_") or name in recorded]


def _contents(
    frame: Any, names: list[Any], categorical: Collection[Any], dropped: "Array | None" = None
) -> Contents:
    columns = {}
    for name in names:
        key, column = as_key(name), frame.get_column(name).to_native()
        columns[key] = _content(column, key, key in categorical, dropped)
    return Contents(columns, (len(frame), len(columns)))


def _content(
    column: Any, name: Any, is_named: bool, dropped: "Array | None", unifies: bool = True
) -> "Array | Categories":
    coded = series.factorise(column)
    if coded is None:
        values = series.to_numpy(column)
        if values.ndim == 1 and not is_named:
            if values.dtype.kind in "mM":
                refuse_dates(name, "dates or times")
            if is_numeric(values[:1]) and is_numeric(values):  # The first pass finds any NaN.
                return weightless.clear_values(arrays.as_real(f"Column {name!r}", values), dropped)
        coded = _factorise(name, values)
    coded = _mark_missing(coded)
    is_absent = coded.codes < 0
    is_refused = is_absent if dropped is None else is_absent & ~dropped
    if is_refused.any():
        raise ValueError(
            f"Column {name!r} has a missing value at row {int(is_refused.argmax())}. Drop or fill "
            "those rows."
        )
    is_text = not (is_named or coded.is_declared)
    if is_text and not all(issubclass(kind, str) for kind in set(map(type, coded.values))):
        return weightless.clear_values(_as_numbers(name, coded.values)[coded.codes], dropped)
    levels = as_levels(coded.values)
    levels, codes = _arrange(unify(name, levels, is_named) if unifies else levels, coded)
    if is_absent.any():
        levels, codes = [*levels, None], np.where(is_absent, len(levels), codes.astype(np.intp))
    return Categories(levels, codes, is_text, coded.is_declared)


def _factorise(name: Any, values: Array) -> Coded:
    """For a column whose library has no codes for it."""
    if values.dtype.kind != "O" and values.ndim == 1:
        return Coded(*np.unique(values, return_inverse=True))
    try:
        found, codes = number_objects(values.tolist())
    except TypeError as error:
        raise TypeError(
            f"Column {name!r} holds nested values. Expand it into columns, or drop it."
        ) from error
    return Coded(np.fromiter(found, object, len(found)), codes)


def _mark_missing(coded: Coded) -> Coded:
    """Give the code -1 to NaN, None and the like, where they are among the values."""
    values = coded.values
    if values.dtype.kind != "O":
        is_absent = values != values
    else:
        is_absent = np.array([type(v) is not str and is_missing(v) for v in values.tolist()], bool)
    if not is_absent.any():
        return coded
    places = np.append(np.where(is_absent, -1, np.cumsum(~is_absent) - 1), -1)
    return coded._replace(values=values[~is_absent], codes=places[coded.codes])


def _arrange(levels: list[Any], coded: Coded) -> tuple[list[Any], Array]:
    """Each level once, sorted unless the type has an order; and each row's place among them."""
    distinct = list(dict.fromkeys(levels))
    if not coded.is_ordered:
        distinct.sort(key=sort_key if len(set(map(type, distinct))) > 1 else None)
    if distinct == levels:
        return levels, coded.codes
    places = {level: k for k, level in enumerate(distinct)}
    return distinct, np.array([places[level] for level in levels], np.intp)[coded.codes]


def _as_numbers(name: Any, values: Array) -> Floats:
    """The distinct values of a column of objects, and a last zero for the code of a missing one."""
    others = [value for value in values if not arrays.is_real_type(type(value))]
    if any(isinstance(value, _TIMES) or is_a(value, "pandas", "Period") for value in others):
        refuse_dates(name, "dates or times")
    if others:
        odd = next((value for value in others if not isinstance(value, str)), None)
        what = f"{odd!r:.60}, which is neither a number nor text"
        if odd is None:
            what = f"{others[0]!r:.60} among values of another type"
        raise TypeError(
            f"Column {name!r} holds {what}. Convert it all to numbers or all to text, or drop it. "
            f"{as_categories(name)}"
        )
    return np.append(arrays.as_real(f"Column {name!r}", values), 0.0)
