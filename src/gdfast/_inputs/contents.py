"""A data frame's columns as plain arrays, and the X that an encoding makes of them."""

from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs.encoding import Encoding, Variable
from gdfast._inputs.text import check_text
from gdfast._linear.blocks import row_slices
from gdfast._objectives.tables import Columns, Sparse, Table
from gdfast._types import Array, Floats, Indices

_DENSE_DUMMIES = 48  # beyond so many, and more than there are numeric columns, rows are compressed


class Categories(NamedTuple):
    """`is_text` unless the column has a categorical type, which declares its levels."""

    levels: list[Any]
    codes: Indices
    is_text: bool = False

    def sizes(self, weight: "Floats | None" = None) -> Indices:
        """The rows of each level, or those of them with some weight."""
        codes = self.codes if weight is None else self.codes[weight > 0]
        return np.bincount(codes, minlength=len(self.levels))

    def place(self, level: int) -> str:
        return f" at row {int((self.codes == level).argmax())}"


class Contents(NamedTuple):
    columns: "dict[Any, Array | Categories]"
    shape: tuple[int, int]

    def take(self, rows: "Indices | slice") -> "Contents":
        columns = {
            name: c._replace(codes=c.codes[rows]) if isinstance(c, Categories) else c[rows]
            for name, c in self.columns.items()
        }
        n = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
        return Contents(columns, (n, self.shape[1]))

    def find_encoding(
        self, drop_first: bool, weight: "Floats | None", keeps_declared: bool = False
    ) -> Encoding:
        """Levels are those of the rows with some weight, or all that a type declares."""
        variables = []
        for name, content in self.columns.items():
            levels = None
            if isinstance(content, Categories):
                counts = content.sizes()
                if content.is_text:
                    check_text(name, content.levels, counts, content.place)
                counts = counts if weight is None else content.sizes(weight)
                counts += keeps_declared and not content.is_text
                levels = tuple(content.levels[k] for k in np.flatnonzero(counts).tolist())
            variables.append(Variable(name, levels))
        return Encoding(tuple(variables), drop_first)

    def encode(self, encoding: Encoding, weight: "Floats | None" = None) -> Table:
        """Columns are matched by name. A row of zero weight may have any level."""
        require_columns(self.columns, encoding)
        contents: list[Array | Categories] = []
        for name, levels in encoding.variables:
            content = self.columns[name]
            if levels is not None:
                content = _in_levels(name, content, levels, weight)
            elif isinstance(content, Categories):
                content = _as_numbers(name, content)
            contents.append(content)
        return _table(contents, encoding.drops_first, self.shape[0])

    def as_numbers(self) -> Table:
        """For a model that was fitted on an array: the columns in their order."""
        for name, content in self.columns.items():
            if isinstance(content, Categories):
                raise TypeError(
                    f"Column {name!r} holds categories, but the model was fitted on an array. "
                    "Encode it in the same way, or fit on a data frame."
                )
        return _table(list(self.columns.values()), False, self.shape[0])


def require_columns(present: "dict[Any, Any]", encoding: Encoding) -> None:
    missing = [variable.name for variable in encoding.variables if variable.name not in present]
    if missing:
        raise ValueError(
            f"X lacks the column {', '.join(map(repr, missing[:10]))}, which the model was fitted "
            "with. Add it, or rename the column that holds it."
        )


def is_compressed(n_variables: int, n_columns: int) -> bool:
    return n_columns - n_variables > max(_DENSE_DUMMIES, n_variables)


def _as_numbers(name: Any, content: Categories) -> Floats:
    if not all(isinstance(level, Number) for level in content.levels):
        raise TypeError(
            f"Column {name!r} held numbers in the fit, but now holds {content.levels[0]!r}. "
            "Convert it to numbers."
        )
    return np.array(content.levels, float)[content.codes]


class UnseenLevel(ValueError):
    """The cure depends on who asks, so the `finding` is there by itself too."""

    finding = ""


def _in_levels(
    name: Any, content: "Array | Categories", levels: tuple[Any, ...], weight: "Floats | None"
) -> Categories:
    if not isinstance(content, Categories):
        values, codes = np.unique(content, return_inverse=True)
        content = Categories(values.tolist(), codes)
    if tuple(content.levels) == levels:
        return content
    places = {level: k for k, level in enumerate(levels)}
    codes = np.array([places.get(level, -1) for level in content.levels], np.intp)[content.codes]
    if weight is not None:
        codes[weight == 0] = 0
    if len(codes) and codes.min() < 0:
        row = int(codes.argmin())
        finding = (
            f"Column {name!r} has the level {content.levels[content.codes[row]]!r} at row {row}"
        )
        error = UnseenLevel(
            f"{finding}, which the fit did not see. Map it to a known level, such as "
            f"{levels[0]!r}, or refit."
        )
        error.finding = finding
        raise error
    return Categories(list(levels), codes)


def _table(contents: "list[Array | Categories]", drop_first: bool, n: int) -> Table:
    widths = [len(c.levels) - drop_first if isinstance(c, Categories) else 1 for c in contents]
    d = sum(widths)
    if not (n and d):
        return np.empty((n, max(d, 0)))
    if is_compressed(len(contents), d):
        return _compressed(contents, widths, drop_first, n)
    columns = []
    for content in contents:
        if isinstance(content, Categories):
            columns += [content.codes == k for k in range(drop_first, len(content.levels))]
        else:
            columns.append(content)
    return Columns(columns, (n, d))


def _compressed(
    contents: "list[Array | Categories]", widths: list[int], drop_first: bool, n: int
) -> Sparse:
    """One entry per variable in each row. A dropped level leaves a zero in the next column."""
    contents = [content for content, width in zip(contents, widths, strict=True) if width]
    firsts = np.cumsum([0, *filter(None, widths)])
    values, columns = np.empty((n, len(contents))), np.empty((n, len(contents)), np.int32)
    columns[:] = firsts[:-1]
    for rows in row_slices(values):
        for k, content in enumerate(contents):
            if isinstance(content, Categories):
                codes = content.codes[rows].astype(np.int32) - drop_first
                values[rows, k] = codes >= 0
                columns[rows, k] += codes.clip(0)
            else:
                values[rows, k] = content[rows]
    starts = np.arange(n + 1, dtype=np.int64) * len(contents)
    return Sparse(values.ravel(), columns.ravel(), starts, (n, int(firsts[-1])))
