"""Reading the chunks of one source, which mostly repeat the same levels in every pass."""

from collections import defaultdict
from typing import Any

import numpy as np

from gdfast._inputs import frames, series, weightless
from gdfast._inputs.contents import Categories, SharedLevels
from gdfast._inputs.packed_text import add_texts
from gdfast._inputs.text_table import TextTable
from gdfast._types import Array


class _SeenLevels:
    """All the texts, or all the integers, that a column has had, in order of appearance."""

    def __init__(self) -> None:
        self.table, self.levels = TextTable(), SharedLevels()

    def read_texts(self, texts: Any, is_named: bool) -> Categories | None:
        if (codes := add_texts(self.table, texts)) is None:
            return None
        self.levels += self.table.texts(
            np.arange(len(self.levels), len(self.table), dtype=np.int64)
        ).tolist()
        return Categories(self.levels, codes, is_text=not is_named)

    def read_integers(self, values: Array) -> Categories:
        """The table takes each of them for a text of eight bytes."""
        values, codes = np.ascontiguousarray(values, np.int64), np.empty(len(values), np.int64)
        offsets = np.arange(0, 8 * len(values) + 1, 8, dtype=np.int64)
        self.table.add(values.view(np.uint8), offsets, codes)
        if len(self.table) > (n_seen := len(self.levels)):
            new, is_new = np.empty(len(self.table) - n_seen, np.int64), codes >= n_seen
            new[codes[is_new] - n_seen] = values[is_new]
            self.levels += new.tolist()
        return Categories(self.levels, codes)


class LevelMemory:
    """It gives the chunks one list of levels per column, so that each level is handled once.

    The list of a categorical type is kept until a chunk declares other levels.
    """

    def __init__(self) -> None:
        self.texts: dict[Any, _SeenLevels] = defaultdict(_SeenLevels)
        self.integers: dict[Any, _SeenLevels] = defaultdict(_SeenLevels)
        self.declared: dict[Any, tuple[Any, SharedLevels]] = {}

    def read_column(
        self, column: Any, name: Any, is_named: bool, dropped: "Array | None"
    ) -> "Array | Categories":
        """As `frames.read_column`, except that the levels may be in any order, and unused."""
        if not is_named and (numbers := series.plain_numbers(column)) is not None:
            return weightless.clear_values(numbers, dropped)
        found = None
        if declared := series.declared_codes(column):
            last, levels = self.declared.get(name, (None, None))
            if levels is None or not _are_the_same(last, declared[0]):
                first = frames.read_column(column, name, is_named, dropped)
                return self._remember(name, declared[0], first)
            found = Categories(levels, declared[1], is_declared=True)
        elif (texts := series.as_text(column)) is not None:
            found = self.texts[name].read_texts(texts, is_named)
        elif is_named and (integers := series.plain_integers(column)) is not None:
            found = self.integers[name].read_integers(integers)
        return found or frames.read_column(column, name, is_named, dropped)

    def _remember(self, name: Any, declared: Any, found: "Array | Categories") -> Categories:
        assert isinstance(found, Categories)
        if len(found.present) < len(declared):  # Merged or missing levels have changed the codes.
            return found
        self.declared[name] = declared, (levels := SharedLevels(found.levels))
        return found._replace(levels=levels)


def _are_the_same(first: Any, second: Any) -> bool:
    """pandas and polars take equal numbers of different types to be equal, but levels show them."""
    if type(first) is not type(second):
        return False
    return getattr(first, "dtype", None) == getattr(second, "dtype", None) and first.equals(second)
