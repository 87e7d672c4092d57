"""The forms that X takes besides an array: separate columns, and compressed rows.

Indexing either by rows gives a dense array, for work that goes a small block at a time. Their
`whole_factors` are the ranges of columns that hold a full set of dummies, and so sum to one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._data.compressed import entries_in_rows, keep_columns
from gdfast._types import Array, Floats, Indices

_BLOCK_ENTRIES = 1 << 15  # a block and its temporaries stay in the L2 cache


@dataclass(frozen=True, eq=False)
class Columns:
    """One vector per column, each of its own type, as a data frame holds them."""

    columns: list[Array]
    shape: tuple[int, int]
    whole_factors: tuple[range, ...] = ()

    def __getitem__(self, rows: "slice | Indices") -> Array:
        is_single = all(column.dtype == np.float32 for column in self.columns)
        return np.array([column[rows] for column in self.columns], "f4" if is_single else "f8").T


class FactorColumns(NamedTuple):
    """The dummies of a factor. If it `drops_first`, its first level has none."""

    columns: range
    drops_first: bool
    is_absorbed: bool

    @property
    def n_levels(self) -> int:
        return len(self.columns) + self.drops_first

    def parameters(self) -> Indices:
        """Each level's place among the intercept and the coefficients, or -1."""
        places = np.arange(1 + self.columns.start - self.drops_first, 1 + self.columns.stop)
        places[: self.drops_first] = -1
        return places


class Structure(NamedTuple):
    """The factors among compressed columns, and the columns that have a number in every row."""

    factors: tuple[FactorColumns, ...]
    numeric: tuple[int, ...]

    def shown_parameters(self, width: int) -> Array:
        """A mark for each that is not absorbed. The intercept is absorbed with any factor."""
        shown = np.ones(width, bool)
        for columns, _, is_absorbed in self.factors:
            if is_absorbed:
                shown[0] = shown[1 + columns.start : 1 + columns.stop] = False
        return shown


class LevelCodes(NamedTuple):
    """`codes` has each row's level for each factor. `pairs` keeps what has been found of them.

    `full` has the columns with an entry in every row.
    """

    structure: Structure
    codes: Array
    full: Indices
    pairs: dict[Any, Any]


@dataclass(frozen=True, eq=False)
class Sparse:
    """Row i has `values[k]` in rising `columns[k]`, for k from `starts[i]` to `starts[i + 1]`."""

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, int]
    whole_factors: tuple[range, ...] = ()
    levels: LevelCodes | None = None  # The rows of a frame have them.

    def __getitem__(self, rows: "slice | Indices") -> Floats:
        part = self.take(
            np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        )
        dense = np.zeros(part.shape)
        dense[np.repeat(np.arange(len(dense)), np.diff(part.starts)), part.columns] = part.values
        return dense

    def take(self, rows: Indices) -> "Sparse":
        """`rows` must lie from 0 to the number of rows."""
        entries, starts = entries_in_rows(self.starts, np.ascontiguousarray(rows, np.int64))
        shape = len(rows), self.shape[1]
        return Sparse(self.values.take(entries), self.columns.take(entries), starts, shape)


Table: TypeAlias = "Array | Columns | Sparse"


class TargetSummary(NamedTuple):
    """The targets of the rows of positive weight. `fractional` is the mean of y * (1 - y)."""

    low: float
    high: float
    mean: float
    fractional: float


def whole_factors(X: "Table | None") -> tuple[range, ...]:
    return X.whole_factors if isinstance(X, (Columns, Sparse)) else ()


def take_rows(X: Table, rows: "Indices | slice") -> Table:
    """A copy of these rows, or a view if `rows` is a slice with a start and a stop."""
    if isinstance(X, np.ndarray):
        return X[rows] if isinstance(rows, slice) or not X.flags.c_contiguous else X.take(rows, 0)
    if not isinstance(rows, slice):
        return X.take(rows) if isinstance(X, Sparse) else X[rows]
    shape = (rows.stop - rows.start, X.shape[1])
    if isinstance(X, Columns):
        return Columns([column[rows] for column in X.columns], shape)
    starts = X.starts[rows.start : rows.stop + 1]
    entries = slice(starts[0], starts[-1])
    return Sparse(X.values[entries], X.columns[entries], starts - starts[0], shape)


def stack(tables: list[Table]) -> Table:
    sparse = [X for X in tables if isinstance(X, Sparse)]
    if len(sparse) < len(tables):
        return np.concatenate([X[:] for X in tables])
    lengths = np.concatenate([np.diff(X.starts) for X in sparse])
    return Sparse(
        np.concatenate([X.values for X in sparse]),
        np.concatenate([X.columns for X in sparse]),
        np.r_[0, np.cumsum(lengths)],
        (len(lengths), sparse[0].shape[1]),
    )


def take_columns(X: Table, columns: Indices) -> Table:
    """`columns` must rise."""
    shape = (X.shape[0], len(columns))
    if isinstance(X, Columns):
        return Columns([X.columns[j] for j in columns], shape) if len(columns) else np.empty(shape)
    if not isinstance(X, Sparse):
        return X.take(columns, axis=1) if X.flags.c_contiguous else X[:, columns]
    numbers = np.full(X.shape[1], -1, np.int32)
    numbers[columns] = np.arange(len(columns))
    return Sparse(*keep_columns(X.values, X.columns, X.starts, numbers), shape)


def row_slices(X: Table, at_least: int = 1) -> Iterator[slice]:
    step = max(_BLOCK_ENTRIES // max(X.shape[-1] if len(X.shape) > 1 else 1, 1), at_least)
    return (slice(start, start + step) for start in range(0, X.shape[0], step))


def row_major(X: "Array | Columns") -> Array:
    """A C-ordered copy, made in blocks that fit the cache and let Ctrl-C through."""
    copy = np.empty(X.shape, X[:1].dtype)
    for rows in row_slices(X, 64):
        copy[rows] = X[rows]
    return copy
