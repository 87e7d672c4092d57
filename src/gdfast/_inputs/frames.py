"""Reading the columns of a pandas, polars or PyArrow frame as numbers or as levels."""

import datetime
from collections.abc import Callable, Container, Mapping
from typing import Any, NoReturn, TypeAlias

import numpy as np

from gdfast._inputs import arrays, series, weightless
from gdfast._inputs.codes import number_objects
from gdfast._inputs.containers import column_names, is_a, is_series
from gdfast._inputs.contents import Categories, Contents
from gdfast._inputs.encoding import Encoding, Variable, as_key
from gdfast._inputs.labels import factorise_values
from gdfast._inputs.levels import as_levels, find_missing, sort_key, unify
from gdfast._inputs.series import Coded
from gdfast._inputs.text import categorical_advice, refuse_dates
from gdfast._types import Array, Floats

_TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)

ReadColumn: TypeAlias = Callable[[Any, Any, bool, "Array | None"], "Array | Categories"]


def read_frame(
    X: Any,
    categorical: tuple[Any, ...],
    dropped: "Array | None" = None,
    read: ReadColumn | None = None,
) -> Contents:
    """All the columns, for a fit. Those named in `categorical` are taken as levels.

    The rows that are `dropped` may have missing values. `read` takes the place of `read_column`.
    """
    given, n_rows, read = column_names(X), len(X), read or read_column
    skipped = _index_columns(X, given)
    names = {as_key(n): n for n in given if n not in skipped or n in categorical}
    for key in categorical:
        if key not in list(names):
            raise ValueError(
                f"categorical or absorb names {key!r}, which is no column of X. Its columns are "
                f"{list(names)!r:.300}."
            )
    if not n_rows:  # The types of an empty frame may be wrong.
        return Contents({key: np.empty(0) for key in names}, (0, len(names)))
    dropped = weightless.of_rows(dropped, n_rows)
    columns = {key: read(X[name], key, key in categorical, dropped) for key, name in names.items()}
    return Contents(columns, (n_rows, len(columns)))


def named_columns(X: Any, wanted: "Container[Any] | None" = None) -> tuple[dict[Any, Any], int]:
    """The `wanted` columns of a frame or a dict, as they are, and the number of rows.

    A dict's single values serve for every row, so a dict of those alone is one row.
    """
    if not isinstance(X, Mapping):
        given = column_names(X)
        names = {as_key(name): name for name in given}
        wanted = names.keys() - _index_columns(X, given) if wanted is None else wanted
        return {key: X[name] for key, name in names.items() if key in wanted}, len(X)
    found = {
        key: value if is_series(value) else arrays.as_array(f"Column {key!r}", value)
        for name, value in X.items()
        for key in [as_key(name)]
        if wanted is None or key in wanted
    }
    lengths = {key: len(value) for key, value in found.items() if getattr(value, "ndim", 1)}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The columns of X differ in length: {lengths!r:.200}.")
    n = max(lengths.values(), default=1)
    return {k: v if k in lengths else v.reshape(1).repeat(n) for k, v in found.items()}, n


def read_columns_as(
    columns: dict[Any, Any], n_rows: int, encoding: Encoding, dropped: "Array | None"
) -> Contents:
    """The columns that a fitted model uses, for a prediction."""
    contents = {
        variable.name: read_column_as(columns[variable.name], variable, dropped)
        for variable in encoding.variables
        if variable.name in columns
    }
    return Contents(contents, (n_rows, len(contents)))


def read_column_as(
    column: Any, variable: Variable, dropped: "Array | None"
) -> "Array | Categories":
    """Each value is matched to the model's levels later, so 1 and "1" stay apart here."""
    is_factor = variable.levels is not None
    return read_column(column, variable.name, is_factor, dropped, unifies=False)


def _index_columns(X: Any, names: list[Any]) -> list[Any]:
    """A table made from a pandas frame, or read from its files, may carry the index as columns."""
    metadata = X.schema.pandas_metadata if type(X).__module__.startswith("pyarrow.") else None
    recorded = (metadata or {}).get("index_columns", [])
    return [n for n in names if str(n).startswith("__index_level_") or n in recorded]


def read_column(
    column: Any, name: Any, is_named: bool, dropped: "Array | None", unifies: bool = True
) -> "Array | Categories":
    """Text and categorical types give levels, and so does any column that `is_named` as such."""
    if not is_named and (numbers := series.plain_numbers(column)) is not None:
        return weightless.clear_values(numbers, dropped)
    coded = series.factorise(column, needs_unused=unifies)
    if coded is None:
        values = series.to_numpy(column)
        if values.ndim == 1 and not is_named:
            if values.dtype.kind in "mM":
                refuse_dates(name, "dates or times")
            if arrays.is_numeric(values):  # The first pass over the rows finds any NaN.
                return weightless.clear_values(arrays.as_real(f"Column {name!r}", values), dropped)
        try:
            coded = Coded(*factorise_values(series.whole_numbers(column, values)))
        except TypeError as error:  # Lists and dicts have no hash.
            raise TypeError(
                f"Column {name!r} holds nested values. Expand it into columns, or drop it."
            ) from error
    coded = _mark_missing(coded)
    is_absent = coded.codes < 0
    is_refused = is_absent if dropped is None else is_absent & ~dropped
    if is_refused.any():
        refuse_missing(name, int(is_refused.argmax()))
    is_text = not (is_named or coded.is_declared)
    if is_text and not all(issubclass(kind, str) for kind in set(map(type, coded.values))):
        return weightless.clear_values(
            _objects_as_numbers(name, coded.values)[coded.codes], dropped
        )
    levels, codes = as_levels(coded.values), coded.codes
    if coded.values.dtype.kind not in "iu":  # Whole numbers are distinct and in order already.
        levels, codes = _sort_levels(unify(name, levels, is_named) if unifies else levels, coded)
    if is_absent.any():
        levels, codes = [*levels, None], np.where(is_absent, len(levels), codes.astype(np.intp))
    return Categories(levels, codes, is_text, coded.is_declared)


def refuse_missing(name: Any, row: int) -> NoReturn:
    raise ValueError(
        f"Column {name!r} has a missing value at row {row}. Drop or fill those rows, or fit with "
        "missing='drop'."
    )


def _mark_missing(coded: Coded) -> Coded:
    """Give the code -1 to NaN, None and the like, where they are among the values."""
    is_absent = find_missing(coded.values)
    if not is_absent.any():
        return coded
    places = np.append(np.where(is_absent, -1, np.cumsum(~is_absent) - 1), -1)
    return coded._replace(values=coded.values[~is_absent], codes=places[coded.codes])


def _sort_levels(levels: list[Any], coded: Coded) -> tuple[list[Any], Array]:
    """The distinct levels, sorted unless the type has an order, and each row's new code."""
    distinct, places = number_objects(levels)
    if not coded.is_ordered:
        keys = list(map(sort_key, distinct)) if len(set(map(type, distinct))) > 1 else distinct
        order = sorted(range(len(keys)), key=keys.__getitem__)
        ranks = np.empty(len(order), np.intp)
        ranks[order] = np.arange(len(order))
        distinct, places = list(map(distinct.__getitem__, order)), ranks[places]
    return (levels, coded.codes) if distinct == levels else (distinct, places[coded.codes])


def _objects_as_numbers(name: Any, values: Array) -> Floats:
    """Convert the distinct values of an object column, and append a zero for the code -1."""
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
            f"{categorical_advice(name)}"
        )
    return np.append(arrays.as_real(f"Column {name!r}", values), 0.0)
