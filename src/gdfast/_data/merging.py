"""Ways to merge the results of two parts of the rows."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import stack
from gdfast._data.units import Units, units_for
from gdfast._types import Floats

T = TypeVar("T")
Row = TypeVar("Row", bound=tuple[Any, ...])


def join(parts: list[Data]) -> Data:
    """A copy of their rows, with the weights in the user's units."""

    def filled(values: "Floats | None", default: float, part: Data) -> Floats:
        return np.full(part.n_rows, default) if values is None else values

    weight = offset = None
    if any(part.weight is not None for part in parts):
        weight = np.concatenate([filled(p.weight, 1.0, p) * p.weight_unit for p in parts])
    if any(part.has_offset for part in parts):
        offset = np.concatenate([filled(p.offset, 0.0, p) for p in parts])
    y = np.concatenate([part.y for part in parts])
    return Data(stack([part.X for part in parts]), y, weight, parts[0].n_threads, offset)


def add_each(first: Row, second: Row) -> Row:
    return tuple(a + b for a, b in zip(first, second, strict=True))  # type: ignore[return-value]


def greatest(first: Floats, second: Floats) -> Floats:
    return np.maximum(first, second)


def or_either(merge: Callable[[T, T], T], first: T | None, second: T | None) -> T | None:
    """Merge two results, either of which may be None for a part with no rows."""
    if first is None or second is None:
        return second if first is None else first
    return merge(first, second)


def mean_of(first: Any, second: Any, weight: float, second_weight: float) -> Any:
    """Combine two weighted means, in a form that is exact if they are equal."""
    return first + (second - first) * (second_weight / (weight + second_weight))


class Extent(NamedTuple):
    """The location (`centre`) and spread (`reach`) of the target, and then of each column."""

    weight: float
    centre: Floats
    reach: Floats

    def merge(self, other: "Extent") -> "Extent":
        centre = mean_of(self.centre, other.centre, self.weight, other.weight)
        apart = np.abs(self.centre - other.centre)
        reach = np.maximum(np.maximum(self.reach, other.reach), apart / 2)
        return Extent(self.weight + other.weight, centre, reach)

    def units(self, is_centred: bool, least_spread: float) -> Units:
        centre, reach = self.centre, self.reach
        if not is_centred:
            centre, reach = np.zeros_like(centre), np.abs(centre) + reach
        return units_for(centre[1:], reach[1:], centre[0], reach[0], least_spread)
