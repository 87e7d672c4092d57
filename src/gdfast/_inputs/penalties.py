"""The user's `l1`, `l2`, `bounds` and `standardize`, from any of their forms to one per column."""

import math
from collections.abc import Mapping
from operator import length_hint
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._inputs import arrays, containers
from gdfast._inputs.box import as_ends, as_pair
from gdfast._inputs.encoding import Encoding, as_key
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats


class PerColumn(NamedTuple):
    """A number for each column of the user's X: one for all, an array, or a dict by name."""

    argument: str
    given: "float | Floats | dict[Any, float]"
    default: float = 0.0  # It stands for the columns that a dict does not name.

    @property
    def values(self) -> Floats:
        """All that were given, in no particular order."""
        is_dict = isinstance(self.given, dict)
        return np.array([*self.given.values()] if is_dict else self.given, float, ndmin=1)  # type: ignore[union-attr]

    def by_variable(self, names: list[Any]) -> "float | Floats":
        if isinstance(self.given, dict):
            for name in self.given.keys() - names:
                raise ValueError(
                    f"{self.argument} names the column {name!r}, but X has only {names!r:.200}."
                )
            return np.array([self.given.get(name, self.default) for name in names], float)
        if isinstance(self.given, np.ndarray) and len(self.given) != len(names):
            raise ValueError(
                f"{self.argument} has {len(self.given)} values, but X has {len(names)} columns. "
                "Pass one number, one for each column, or a dict by name."
            )
        return self.given


class PenaltyRequest(NamedTuple):
    """These arguments as far as they can be checked before X is read."""

    l1: PerColumn
    l2: PerColumn
    lower: PerColumn
    upper: PerColumn
    standardize: bool

    @classmethod
    def read(cls, l1: Any, l2: Any, bounds: Any, standardize: Any) -> "PenaltyRequest":
        strengths = _read_strengths("l1", l1), _read_strengths("l2", l2)
        return cls(*strengths, *_read_bounds(bounds), _checks.flag("standardize", standardize))

    @property
    def is_bounded(self) -> bool:
        return bool(np.isfinite(self.lower.values).any() or np.isfinite(self.upper.values).any())

    @property
    def is_uniform(self) -> bool:
        """Whether it is two plain strengths, and so does not depend on X."""
        are_numbers = isinstance(self.l1.given, float) and isinstance(self.l2.given, float)
        return are_numbers and not (self.is_bounded or self.standardize)

    def outline(self) -> Penalty:
        """A penalty with the same terms and the largest strengths, for checking other options."""
        l1, l2 = (float(strengths.values.max(initial=0)) for strengths in (self.l1, self.l2))
        return Penalty(l1, l2, (np.zeros(1), np.ones(1)) if self.is_bounded else None)

    def constraints(self, names: list[Any]) -> tuple[Array, Array]:
        """For each of these columns of a frame: whether it is penalised, and whether bounded."""
        l1, l2, lower, upper = (np.full(len(names), part.by_variable(names)) for part in self[:4])
        return (l1 > 0) | (l2 > 0), np.isfinite(lower) | np.isfinite(upper)

    def for_columns(self, n_cols: int, encoding: Encoding | None) -> tuple[Penalty, "Array | None"]:
        """The penalty on the encoded columns, and which of them are to be standardised."""
        names: list[Any] = list(range(n_cols))
        widths, is_numeric = np.ones(n_cols, np.intp), np.ones(n_cols, bool)
        if encoding:
            names = [variable.name for variable in encoding.variables]
            widths = np.array([variable.width for variable in encoding.variables], np.intp)
            is_numeric = np.repeat([v.levels is None for v in encoding.variables], widths)
        l1, l2, lower, upper = (part.by_variable(names) for part in self[:4])
        for j in np.flatnonzero(np.full(len(names), lower) > upper):
            raise ValueError(f"bounds cross for column {names[j]!r}: its lower exceeds its upper.")
        l1, l2 = (np.repeat(s, widths) if np.ndim(s) else s for s in (l1, l2))
        lower, upper = (np.repeat(np.full(len(names), end), widths) for end in (lower, upper))
        penalty = Penalty(l1, l2, (lower, upper) if self.is_bounded and n_cols else None)
        is_scaled = self.standardize and (penalty.has_lasso or penalty.has_ridge)
        return penalty, is_numeric if is_scaled else None


def _read_numbers(argument: str, given: Any, default: float) -> PerColumn:
    index = containers.index_of(given)
    if index is not None and not np.array_equal(index, np.arange(len(index))):
        given = given.to_dict()  # A pandas Series with labels is matched by name.
    if isinstance(given, Mapping):
        values = {as_key(k): _one_number(f"{argument}[{k!r}]", v) for k, v in given.items()}
        return PerColumn(argument, values, default)
    if isinstance(given, str) or not np.ndim(given):
        return PerColumn(argument, _one_number(argument, given), default)
    array = np.array(arrays.as_real(argument, given), float)
    if array.ndim != 1:
        raise ValueError(f"{argument} must have one value per column, not the shape {array.shape}.")
    return PerColumn(argument, array, default)


def _one_number(name: str, value: Any) -> float:
    is_infinite = isinstance(value, (float, np.floating)) and math.isinf(value)
    return float(value) if is_infinite else _checks.real(name, value, low=-math.inf)


def _read_strengths(argument: str, given: Any) -> PerColumn:
    if not isinstance(given, Mapping) and not np.ndim(given):
        return PerColumn(argument, _checks.real(argument, given))
    strengths = _read_numbers(argument, given, 0.0)
    values = strengths.values
    for value in values[~(np.isfinite(values) & (values >= 0))][:1]:
        raise ValueError(f"{argument} must be at least 0 and finite, but it holds {value:g}")
    return strengths


def _read_bounds(bounds: Any) -> tuple[PerColumn, PerColumn]:
    """None, at either end, stands for no bound."""
    if isinstance(bounds, Mapping):
        pairs = {name: as_pair(f"bounds[{name!r}]", pair) for name, pair in bounds.items()}
        ends: Any = ({name: pair[side] for name, pair in pairs.items()} for side in range(2))
    elif bounds is None:
        ends = -math.inf, math.inf
    else:
        # X has not been read yet. If these are pairs, their number is checked against it later.
        ends = as_ends(bounds, max(length_hint(bounds), 1), expects_pairs=True)
        if hasattr(bounds, "lb"):  # SciPy keeps a single number as an array of one.
            ends = (np.squeeze(end)[()] for end in ends)
    lower, upper = map(_read_numbers, ("bounds",) * 2, ends, (-math.inf, math.inf))
    if not ((lower.values < math.inf).all() and (upper.values > -math.inf).all()):
        raise ValueError("bounds must leave some finite value, and must not be NaN.")
    if (
        isinstance(lower.given, float)
        and isinstance(upper.given, float)
        and lower.given > upper.given
    ):
        raise ValueError(
            f"bounds cross: the lower, {lower.given:g}, exceeds the upper, {upper.given:g}."
        )
    return lower, upper
