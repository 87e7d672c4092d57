"""How the columns of a data frame became the columns of X."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gdfast._types import Array, Floats

if TYPE_CHECKING:
    from gdfast._inputs.formulas.terms import Formula


class Levels(tuple[Any, ...]):
    """A factor's levels. They keep their lookup tables, so predicting a row does not scan them."""

    alike: dict[Any, list[int]] | None = None  # `find_levels` fills it in when it needs it.

    @cached_property
    def places(self) -> dict[Any, int]:
        return {level: k for k, level in enumerate(self)}

    @cached_property
    def has_blank(self) -> bool:
        return any(type(level) is str and not level.strip() for level in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels, (tuple(self),)


class Shares(tuple[float, ...]):
    """Each level's share of the training weight."""

    @cached_property
    def row(self) -> Floats:
        """As an array of shape (1, levels)."""
        return np.array([self])

    def __reduce__(self) -> tuple[Any, ...]:
        return Shares, (tuple(self),)


class Variable(NamedTuple):
    """A frame's column or a formula's term. `levels` is None for numbers.

    `shares` has each level's share of the training weight, or None if that is not known. `unused`
    are the levels that the column's type declared, but that got no column because no row had them.
    `labels` names the columns of an interaction or a spline. Only then can numbers have several.
    """

    name: Any
    levels: Levels | None = None
    shares: Shares | None = None
    unused: tuple[Any, ...] = ()
    drops_first: bool = False
    is_penalised: bool = False
    labels: tuple[str, ...] | None = None
    is_absorbed: bool = False

    @classmethod
    def factor(
        cls, name: Any, levels: list[Any], weights: Floats, is_declared: bool, keeps_unused: bool
    ) -> "Variable":
        """Levels of zero weight are left out, unless they are declared and it `keeps_unused`."""
        is_kept = (weights > 0) | (is_declared and keeps_unused)
        kept = Levels(compress(levels, is_kept.tolist()))
        unused = tuple(levels[k] for k in np.flatnonzero(~is_kept & is_declared).tolist())
        return cls(name, kept, unused=unused).with_weights(weights[is_kept])

    def with_weights(self, weights: Floats) -> "Variable":
        return self._replace(shares=Shares((weights / (weights.sum() or 1)).tolist()))

    @property
    def width(self) -> int:
        """The number of its columns in X."""
        if self.levels is not None:
            return len(self.levels) - self.drops_first
        return 1 if self.labels is None else len(self.labels)

    @property
    def column_names(self) -> tuple[str, ...]:
        return self.labels or tuple(map(self.column_name, range(self.width)))

    def column_name(self, place: int) -> str:
        if self.labels is not None:
            return self.labels[place]
        if self.levels is None:
            return str(self.name)
        return f"{self.name}[{self.levels[place + self.drops_first]}]"


class Encoding(NamedTuple):
    variables: tuple[Variable, ...]
    formula: "Formula | None" = None

    @classmethod
    def of_numbers(cls, names: Iterable[Any]) -> "Encoding":
        return cls(tuple(map(Variable, names)))

    @property
    def feature_names(self) -> tuple[str, ...]:
        return tuple(name for variable in self.variables for name in variable.column_names)

    @property
    def inputs(self) -> tuple[Any, ...]:
        """The names of the columns that it reads from the user's table."""
        return self.formula.inputs if self.formula else tuple(v.name for v in self.variables)

    def columns_of(self, name: Any) -> slice | None:
        """The columns of X for a frame's column or a formula's term, if there is one so named."""
        return next((span for variable, span in self.spans() if variable.name == name), None)

    def named(self, text: str) -> Variable | None:
        """The variable that a user means, unless it is absorbed.

        A formula's term may be spaced otherwise, or go by its column if no other term is of that
        column alone.
        """
        found = [v for v in self.variables if str(v.name) == text]
        if self.formula and not found:
            found = [v for v in self.variables if _unspaced(v.name) == _unspaced(text)]
            parts = self.formula.parts
            found = found or [
                v
                for v, term in zip(self.variables, self.formula.terms, strict=True)
                if len(term.parts) == 1 and parts[term.parts[0]].expression.inputs == (text,)
            ]
        return found[0] if len(found) == 1 and not found[0].is_absorbed else None

    @property
    def has_factors(self) -> bool:
        return any(map(attrgetter("levels"), self.variables))

    @property
    def whole_factors(self) -> tuple[range, ...]:
        """The columns of each factor that keeps all its levels."""
        whole = (span for v, span in self.spans() if v.levels and not v.drops_first)
        return tuple(range(span.start, span.stop) for span in whole)

    def spans(self) -> Iterator[tuple[Variable, slice]]:
        """Each variable with its columns of X."""
        start = 0
        for variable in self.variables:
            yield variable, slice(start, start + variable.width)
            start += variable.width


def _unspaced(name: str) -> str:
    return name.replace(" ", "").replace('"', "'")


class Coding(NamedTuple):
    """The settings of a fit that decide how a frame is encoded.

    `categorical` names the columns to take as levels, whatever they hold. If the penalty differs
    among the columns, `constraints(names)` says which are penalised, and which are bounded.
    """

    fit_intercept: bool = True
    is_penalised: bool = False
    categorical: tuple[Any, ...] = ()
    constraints: "Callable[[list[Any]], tuple[Array, Array]] | None" = None
    absorbed: tuple[Any, ...] = ()

    def absorb(self, variables: Iterable[Variable]) -> tuple[Variable, ...]:
        """Mark the factors that are to be left out of errors and tables."""
        marked = tuple(variables)
        factors = [variable.name for variable in marked if variable.levels is not None]
        for name in set(self.absorbed).difference(factors):
            raise ValueError(f"absorb names {name!r}, but the factors are {factors!r:.200}.")
        return tuple(v._replace(is_absorbed=True) if v.name in self.absorbed else v for v in marked)

    def apply(self, variables: Iterable[Variable]) -> Encoding:
        """Decide which factors drop their first level.

        A penalty or a bound would hold the other levels near a dropped one, and so make the fit
        depend on which level comes first. Otherwise a full set of dummies repeats the constant, so
        only one set is kept whole, and only if there is no intercept.
        """
        coded, has_constant = list(variables), self.fit_intercept
        found = self.constraints and self.constraints([variable.name for variable in coded])
        # An absorbed factor is the first to supply the constant, which is then absorbed too.
        for j, variable in sorted(enumerate(coded), key=lambda v: v[1].name not in self.absorbed):
            if variable.levels is not None:
                is_penalised = bool(found[0][j]) if found else self.is_penalised
                is_free = not (is_penalised or (found and found[1][j]))
                drops_first = has_constant and is_free and bool(variable.levels)
                coded[j] = variable._replace(drops_first=drops_first, is_penalised=is_penalised)
                has_constant |= is_free
        return Encoding(self.absorb(coded) if self.absorbed else tuple(coded))


def read_categorical(categorical: Any) -> tuple[Any, ...]:
    """The user's `categorical` argument: None, one name, or several."""
    if categorical is None:
        return ()
    is_several = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    return tuple(map(as_key, categorical if is_several else [categorical]))


def as_key(value: Any) -> Any:
    """A name or a level as text or a number, which any frame library and any file can hold."""
    value = value.item() if isinstance(value, (np.number, np.bool_, np.str_)) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def label_columns(columns: tuple[int, ...], encoding: Encoding | None) -> tuple[Any, ...]:
    """The names of these columns of X, or their positions if X was an array."""
    if encoding is None or not columns:
        return columns
    variables, spans = zip(*encoding.spans(), strict=True)
    stops = [span.stop for span in spans]
    owners = np.searchsorted(stops, columns, "right").tolist()
    return tuple(
        variables[k].column_name(j - spans[k].start) for j, k in zip(columns, owners, strict=True)
    )
