"""The check of `alignment.py` for Dask: do the indexes allow rows to be paired by position?

A single block cannot decide it. Its labels 0, 1, 2 may be the row numbers of one file, which mean
nothing, or real labels that are out of order. So the blocks' summaries are merged and then checked.
"""

import math
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np


class IndexSummary(NamedTuple):
    """A summary of one argument's index over some consecutive rows.

    `counts_up` if each label is one more than the last, or is a new start from zero. `low` and
    `high` bound the labels that are numbers. `differs_from` names the arguments with other labels.
    """

    differs_from: frozenset[str]
    counts_up: bool = False
    first: float = 0
    last: float = 0
    low: float = math.inf
    high: float = -math.inf

    @classmethod
    def of(cls, index: Any, others: dict[str, Any]) -> "IndexSummary":
        differs_from = frozenset(name for name, other in others.items() if not index.equals(other))
        if index.dtype.kind not in "iuf":
            return cls(differs_from)
        values = index.to_numpy(float, na_value=np.nan)
        counts_up = bool(np.all((np.diff(values) == 1) | (values[1:] == 0)))
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        return cls(differs_from, counts_up, values[0], values[-1], low, high)

    def merge(self, later: "IndexSummary") -> "IndexSummary":
        return IndexSummary(
            self.differs_from | later.differs_from,
            self.counts_up and later.counts_up and later.first in (0, self.last + 1),
            self.first,
            later.last,
            min(self.low, later.low),
            max(self.high, later.high),
        )

    @property
    def is_default(self) -> bool:
        """Whether the index only numbers the rows, of the whole or of each file."""
        return self.counts_up and self.first == 0

    def contradicts(self, reference: "IndexSummary") -> bool:
        """A default index does not conflict with another, or with labels that it does not share."""
        if self.is_default and reference.is_default:
            return False
        overlaps = self.low <= reference.high and reference.low <= self.high
        return overlaps or not (self.is_default or reference.is_default)


def summarise(block: dict[str, Any]) -> dict[str, IndexSummary]:
    """Summarise the index of each argument in a block that has one, and has some rows."""
    indexes = {name: v.index for name, v in block.items() if hasattr(v, "iloc") and len(v)}
    return {name: IndexSummary.of(index, indexes) for name, index in indexes.items()}


def merge(
    earlier: dict[str, IndexSummary], later: dict[str, IndexSummary]
) -> dict[str, IndexSummary]:
    both = {name: labels.merge(later[name]) for name, labels in earlier.items() if name in later}
    return earlier | later | both


def require_paired(labels: dict[str, IndexSummary]) -> None:
    """Refuse indexes that contradict each other, given their summaries over all the rows."""
    for first, name in combinations(labels, 2):
        if first in labels[name].differs_from and labels[name].contradicts(labels[first]):
            raise ValueError(
                f"The index of {name} is not that of {first}, in the same order. Take both as "
                f"columns of one Dask frame, or pass {name}.values to pair the rows by position."
            )


def by_position(block: dict[str, Any]) -> dict[str, Any]:
    """The arguments under one index, so that no later check compares their labels again."""
    indexed = {name: values for name, values in block.items() if hasattr(values, "iloc")}
    names = list(indexed)
    return block | {name: indexed[name].set_axis(indexed[names[0]].index) for name in names[1:]}
