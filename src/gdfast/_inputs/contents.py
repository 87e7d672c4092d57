"""A data frame's columns as plain arrays, and the X that an encoding makes of them."""

from collections.abc import Callable, Container, Iterable
from functools import partial
from numbers import Number
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.tables import Table
from gdfast._inputs.encoding import Coding, Encoding, Variable
from gdfast._inputs.labels import factorise_values
from gdfast._inputs.levels import as_levels, find_levels
from gdfast._inputs.one_hot import Entry, assemble
from gdfast._types import Array, Floats, Indices


class SharedLevels(list[Any]):
    """Levels that many chunks share. The list may grow, but does not change otherwise."""

    def __init__(self, levels: Iterable[Any] = ()) -> None:
        super().__init__(levels)
        self._found: dict[int, tuple[Any, Array]] = {}

    def map(self, function: Callable[[list[Any]], Array], key: Any) -> Array:
        """`function(self)`, which is found once for each level and for this very `key`."""
        if id(key) not in self._found:
            self._found[id(key)] = key, function(self[:])
        _, values = self._found[id(key)]
        if len(values) < len(self):
            values = np.concatenate([values, function(self[len(values) :])])
            self._found[id(key)] = key, values
        return values


class Categories(NamedTuple):
    """A column of levels, with each row's index among them.

    `is_declared` means that it has a categorical type. `is_text` means that it counts as levels
    only because it holds text, which is then checked for numbers, dates and identifiers. Missing
    values, which only rows of zero weight may have, are a last level of None.
    """

    levels: list[Any]
    codes: Indices
    is_text: bool = False
    is_declared: bool = False

    @property
    def present(self) -> list[Any]:
        """The levels that are not missing."""
        return self.levels[:-1] if self.levels[-1:] == [None] else self.levels

    def sizes(self, weight: "Array | None" = None) -> Array:
        """The number of rows of each level that is `present`, or their weight."""
        return np.bincount(self.codes, weight, len(self.levels))[: len(self.present)]

    def counts(self, weight: "Floats | None") -> Array:
        """The number of rows of positive weight, for each level that is `present`."""
        return self.sizes(None if weight is None else weight > 0).astype(np.intp, copy=False)

    def place(self, level: Any) -> str:
        return f" at row {int((self.codes == self.levels.index(level)).argmax())}"


class Factor(NamedTuple):
    """A column as it was `given`, with `codes` among the fit's levels, or -1 for a new level.

    In a formula's interaction, each level has a column for each of the columns of `slopes`.
    """

    variable: Variable
    columns: slice
    given: Categories
    codes: Indices
    slopes: "Array | None" = None

    def describe(self, row: int) -> str:
        level = self.given.levels[self.given.codes[row]]
        return f"Column {self.variable.name!r} has the level {level!r} at row {row}"


class UnseenLevel(ValueError):
    """The message names the level and its row. The caller adds the advice."""


class Contents(NamedTuple):
    """The columns of a frame by name, before any is expanded into dummies."""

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
        self, coding: Coding, weight: "Floats | None", keeps_declared: bool = False
    ) -> Encoding:
        """Keep the levels of rows of positive weight, and any others if it `keeps_declared`."""
        variables = []
        for name, content in self.columns.items():
            if not isinstance(content, Categories):
                variables.append(Variable(name))
                continue
            levels, counts = content.present, content.counts(weight)
            if content.is_text:
                # Its patterns take milliseconds to compile, which `import gdfast` should not pay.
                from gdfast._inputs.text_columns import check_text_column

                check_text_column(name, levels, counts, content.place)
            weights = counts if weight is None else content.sizes(weight / weight.max())
            variables.append(
                Variable.factor(name, levels, weights, content.is_declared, keeps_declared)
            )
        return coding.apply(variables)

    def encode(self, encoding: Encoding, weight: "Floats | None" = None) -> Table:
        """X for a fit. An unknown level is refused, except in a row of zero weight."""
        table, factors = self.encode_any(encoding)
        for factor in factors:
            is_unseen = factor.codes < 0 if weight is None else (factor.codes < 0) & (weight > 0)
            if is_unseen.any():
                raise UnseenLevel(factor.describe(int(is_unseen.argmax())))
        return table

    def encode_any(self, encoding: Encoding, n_threads: int = 1) -> tuple[Table, list[Factor]]:
        """X and its factors. Columns are matched by name, and an unknown level has no dummy set."""
        require_columns(encoding.inputs, self.columns)
        entries, factors = [], []
        for variable, span in encoding.spans():
            content, columns = self.columns[variable.name], range(span.start, span.stop)
            if variable.levels is None:
                if isinstance(content, Categories):
                    content = levels_as_numbers(variable.name, content)
                entries.append(Entry(columns, None, content))
            else:
                factors.append(Factor(variable, span, *match_levels(content, variable.levels)))
                entries.append(Entry(columns, factors[-1].codes, None, variable.drops_first))
        return assemble(entries, encoding, self.shape[0], n_threads), factors

    def as_numbers(self) -> Table:
        """For a model that was fitted on an array: the columns in their order."""
        for name, content in self.columns.items():
            if isinstance(content, Categories):
                raise TypeError(
                    f"Column {name!r} holds categories, but the model was fitted on an array. "
                    "Encode it in the same way, or fit on a data frame."
                )
        return self.encode(Encoding.of_numbers(self.columns))


class LevelWeights:
    """The weight of each level of an encoding, summed over the batches of a stream."""

    def __init__(self, encoding: Encoding | None) -> None:
        self.first = encoding
        variables = encoding.variables if encoding else ()
        self.tables = {v.name: np.zeros(len(v.levels)) for v in variables if v.levels is not None}

    def add(self, X: "Table | Contents", weight: "Floats | None") -> None:
        if not (self.first and isinstance(X, Contents)):
            return
        for variable in self.first.variables:
            if variable.levels is not None:
                _, codes = match_levels(X.columns[variable.name], variable.levels)
                # Only rows of zero weight have a code of -1.
                self.tables[variable.name] += np.bincount(
                    codes.clip(0), weight, len(variable.levels)
                )

    def encoding(self) -> Encoding | None:
        """The first encoding, with the shares of all the rows so far."""
        if self.first is None:
            return None
        return Encoding(
            tuple(
                v if v.levels is None else v.with_weights(self.tables[v.name])
                for v in self.first.variables
            )
        )


def require_columns(names: Iterable[Any], columns: Container[Any]) -> None:
    if missing := [name for name in names if name not in columns]:
        raise ValueError(
            f"X lacks the column {', '.join(map(repr, missing[:10]))}, which the model was "
            "fitted with. Add it, or rename the column that holds it."
        )


def levels_as_numbers(name: Any, content: Categories) -> Floats:
    for level in content.present:
        if not isinstance(level, Number):
            raise TypeError(
                f"Column {name!r} held numbers in the fit, but now holds {level!r}. "
                "Convert it to numbers."
            )
    return np.array([level or 0 for level in content.levels], float)[content.codes]


def match_levels(
    content: "Array | Categories", levels: tuple[Any, ...]
) -> tuple[Categories, Indices]:
    """The column as levels, and each row's index among the fit's `levels`, or -1."""
    if not isinstance(content, Categories):
        values, codes = factorise_values(content)
        content = Categories(as_levels(values), codes)
    if isinstance(content.levels, SharedLevels):
        return content, content.levels.map(partial(find_levels, levels), levels).take(content.codes)
    if tuple(content.levels) == levels:
        return content, content.codes
    return content, find_levels(levels, content.levels)[content.codes]
