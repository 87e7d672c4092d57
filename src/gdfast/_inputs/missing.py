"""`missing="drop"`: finding the rows that lack a value.

Such rows get a weight of zero, which drops them from every argument at once and keeps the
positions of the others, for messages and for the folds of a cross-validation.
"""

from collections.abc import Callable, Container, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.tables import row_slices
from gdfast._inputs import arrays, containers, frames, series
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.encoding import Variable, as_key
from gdfast._inputs.keys import split_keys
from gdfast._inputs.labels import factorise_values, missing_marks
from gdfast._inputs.levels import find_missing
from gdfast._inputs.sparse import as_sparse
from gdfast._types import Array, Floats


class Dropped(NamedTuple):
    """The weights with zeros in the incomplete rows, and how many of those had any weight."""

    weight: "Floats | None"
    n_missing: int


def drop_missing(
    X: Any, categorical: Container[Any], sample_weight: Any, **row_arguments: Any
) -> Dropped:
    """Look in X, in the weights and in any other arguments that have a value per row."""
    require_aligned(X, sample_weight=sample_weight, **row_arguments)
    return drop_rows(in_table(X, categorical), sample_weight, **row_arguments)


def drop_rows(is_missing: Array, sample_weight: Any, **row_arguments: Any) -> Dropped:
    """Drop the rows that are marked, and those that lack a value in any of the arguments."""
    n = len(is_missing)
    is_missing = is_missing | in_arguments(n, sample_weight=sample_weight, **row_arguments)
    if sample_weight is None and not is_missing.any():
        return Dropped(None, 0)
    weight, is_counted = np.ones(n), is_missing
    if sample_weight is not None:
        has_none = in_arguments(n, sample_weight=sample_weight)
        given = arrays.zero_dropped("sample_weight", sample_weight, has_none)
        weight = arrays.per_row("sample_weight", given, n)
        is_counted = has_none | (is_missing & (weight != 0))
    return Dropped(np.where(is_missing, 0.0, weight), int(np.count_nonzero(is_counted)))


def require_some(dropped: Dropped) -> Dropped:
    if dropped.n_missing and not np.any(dropped.weight):
        raise ValueError(
            "Every row has a missing value, so missing='drop' leaves none. Leave out the columns "
            "that are mostly empty, or fill them."
        )
    return dropped


def in_arguments(n_rows: int, **row_arguments: Any) -> Array:
    """Which rows lack a value in any of these. An argument may hold several sets of labels."""
    is_missing = np.zeros(n_rows, bool)
    for name, value in row_arguments.items():
        keys = None if name in ("y", "sample_weight", "offset") else split_keys(name, value)
        for column in [value] * (value is not None) if keys is None else keys.values():
            found = _in_vector(name, column, missing_marks(name).__contains__)
            is_missing |= arrays.one_per_row(name, found, n_rows) if found.ndim else found
    return is_missing


def in_table(X: Any, categorical: Container[Any] = ()) -> Array:
    """Which rows of X lack a value. Blank text counts, except in the `categorical` columns."""
    X = containers.unwrap(X)
    if containers.is_frame(X):
        return in_columns(*frames.named_columns(X), categorical)
    if containers.is_series(X):
        return in_columns({as_key(getattr(X, "name", None)): X}, len(X), categorical)
    if containers.is_sparse(X):
        rows = as_sparse(X.reshape((-1, 1)) if len(X.shape) == 1 else X)
        found = np.zeros(X.shape[0], bool)
        entries = np.flatnonzero(np.isnan(rows.values))
        found[np.searchsorted(rows.starts, entries, "right") - 1] = True
        return found
    if isinstance(X, dict) or containers.form_of(X) == "lazy":
        raise TypeError("X must be an array or a data frame that is in memory.")
    found = np.atleast_1d(_in_vector("X", X, lambda _: False, by_row=True))
    return np.asarray(found.any(axis=tuple(range(1, found.ndim))))


def in_columns(
    columns: dict[Any, Any],
    n_rows: int,
    categorical: Container[Any] = (),
    variables: Iterable[Variable] = (),
) -> Array:
    """Blank text is missing, unless the column is `categorical` or a variable has that level."""
    is_missing = np.zeros(n_rows, bool)
    known = {variable.name: variable.levels for variable in variables}
    for name, column in columns.items():
        has_blank = name in categorical or (known.get(name) and known[name].has_blank)  # type: ignore[union-attr]
        is_mark = partial(_is_blank, bool(has_blank))
        found = _in_vector(f"Column {name!r}", column, is_mark)
        is_missing |= found.any(axis=tuple(range(1, found.ndim)))
    return is_missing


def _is_blank(is_level: bool, text: str) -> bool:
    return not (is_level or text)


def _in_vector(
    name: str, value: Any, is_mark: Callable[[str], bool], by_row: bool = False
) -> Array:
    """A mask with the shape of the values. `by_row` allows one entry for each row of a matrix."""
    if (column := containers.only_column(value)) is not None:
        value = column
    is_coded = containers.is_series(value) or containers.is_a(value, "pandas", "Categorical")
    if is_coded and (coded := series.factorise(value, needs_unused=False)):
        is_bad = _among_distinct(coded.values, None if coded.is_declared else is_mark)
        return np.append(is_bad, True)[coded.codes]
    if isinstance(value, (list, tuple)) or np.ma.isMaskedArray(value):
        values, mask = arrays.with_mask(value)
    else:
        values, mask = arrays.as_array(name, value), None
    if values.dtype.kind in "OUT":
        try:
            distinct, codes = factorise_values(values.ravel())
            found = _among_distinct(distinct, is_mark)[codes].reshape(values.shape)
        except TypeError:  # Nested values have no hash. Whatever reads them will say so.
            found = np.zeros(values.shape, bool)
    elif by_row and values.ndim == 2 and values.size and mask is None:
        return np.concatenate([find_missing(values[k]).any(axis=1) for k in row_slices(values)])
    else:
        found = np.asarray(find_missing(values))
    return found if mask is None else found | mask


def _among_distinct(values: Array, is_mark: Callable[[str], bool] | None) -> Array:
    is_bad = find_missing(values)
    if is_mark and values.dtype.kind in "OUT":
        is_bad |= np.array([isinstance(v, str) and is_mark(v.strip()) for v in values], bool)
    return is_bad
