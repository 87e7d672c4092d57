"""How the columns of a data frame became the columns of X."""

from typing import Any, NamedTuple

import numpy as np


class Variable(NamedTuple):
    """A frame's column. `levels` is None for numbers."""

    name: Any
    levels: tuple[Any, ...] | None = None


class Encoding(NamedTuple):
    variables: tuple[Variable, ...]
    drops_first: bool

    @property
    def feature_names(self) -> tuple[str, ...]:
        names = []
        for name, levels in self.variables:
            if levels is None:
                names.append(str(name))
            else:
                names += [f"{name}[{level}]" for level in levels[self.drops_first :]]
        return tuple(names)


def as_key(value: Any) -> Any:
    """A name or a level as text or a number, which any frame library and any file can hold."""
    value = value.item() if isinstance(value, (np.number, np.bool_, np.str_)) else value
    return value if type(value) in (str, int, float, bool) else str(value)


def label_columns(columns: tuple[int, ...], encoding: Encoding | None) -> tuple[Any, ...]:
    """Their names, if they have any."""
    if encoding is None or not columns:
        return columns
    names = encoding.feature_names
    return tuple(names[j] for j in columns)
