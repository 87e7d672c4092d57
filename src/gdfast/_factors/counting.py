"""Levels whose rows can be set aside, found by counting.

A level that fits its rows exactly, whatever the other coefficients are, tells nothing about those.
Without its rows, a level of another factor may become such a level too, so the count is repeated.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse
from gdfast._factors.sums import count_kinds
from gdfast._types import Array

# A row has no weight, is of one of two kinds that a level can fit exactly, or is of neither.
ABSENT, LOW, HIGH, OTHER = range(4)


class Removed(NamedTuple):
    """For each level: the round that removed it, from 1, or 0; and whether its rows are `HIGH`.

    `offsets` numbers the levels of each factor, as in `sums.pyx`.
    """

    offsets: Array
    rounds: Array
    is_high: Array
    counts: Array  # The rows that each level has left.

    def is_row_removed(self, data: Data) -> Array:
        codes, is_removed = level_codes(data), self.rounds > 0
        found = np.zeros(data.n_rows, bool)
        for f in np.flatnonzero(self.offsets >= 0):
            found |= is_removed[self.offsets[f] :].take(codes[f])
        return found

    def remaining(self, data: Data) -> Data | None:
        """The same rows, with no weight in those of the removed levels."""
        if not self.rounds.any():
            return data
        return data.derive(lambda part: without_rows(part, self.is_row_removed(part)))


def level_codes(data: Data) -> Array:
    assert isinstance(data.X, Sparse)
    assert data.X.levels
    return data.X.levels.codes


def without_rows(data: Data, is_removed: Array) -> Data | None:
    weight = np.where(is_removed, 0.0, 1.0 if data.weight is None else data.weight)
    part = Data(data.X, data.y, weight, data.n_threads, data.offset)
    part.weight_unit = data.weight_unit
    return part if part.n_weighted else None


def remove_levels(
    data: Data,
    factors: Sequence[int],
    kinds_of: Callable[[Data], Array],
    most_rows: float,
    most_rounds: float,
) -> Removed:
    """Those with at most `most_rows` rows, which are all `LOW` or all `HIGH` by `kinds_of`."""
    assert data.structure
    sizes = [data.structure.factors[f].n_levels for f in factors]
    offsets = np.full(len(data.structure.factors), -1, np.int64)
    offsets[list(factors)] = np.cumsum([0, *sizes])[:-1]
    rounds, is_high, number = np.zeros(sum(sizes), np.intp), np.zeros(sum(sizes), bool), 0
    while True:
        counts = data.gather(partial(_count, offsets, kinds_of, (rounds > 0).view(np.int8)))
        totals = counts[:, LOW] + counts[:, HIGH] + counts[:, OTHER]
        is_new = np.maximum(counts[:, LOW], counts[:, HIGH]) == totals
        is_new &= (totals > 0) & (totals <= most_rows)
        if number == most_rounds or not is_new.any():
            return Removed(offsets, rounds, is_high, totals)
        number += 1
        rounds[is_new], is_high[is_new] = number, counts[is_new, HIGH] > 0


def _count(
    offsets: Array, kinds_of: Callable[[Data], Array], is_removed: Array, data: Data
) -> Array:
    kinds = kinds_of(data).astype(np.uint8)
    if data.weight is not None:
        kinds *= data.weight > 0
    return count_kinds(level_codes(data), offsets, kinds, is_removed)
