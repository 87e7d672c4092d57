"""Checks of scalar arguments. Each error names the argument, its value and what is wanted."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

_LARGEST_COUNT = 2**62  # more than any run can reach, and within the compiled loops' integers


def real(
    name: str, value: Any, *, low: float = 0.0, above: bool = False, below: float = math.inf
) -> float:
    """A finite number from `low` (or `above` it) and under `below`."""
    if type(value) is not float:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if isinstance(value, bool) or not isinstance(value, Real):
            raise TypeError(f"{name} must be a real number, not {value!r}")
        value = float(value)
    if not (low < value < below or (value == low and not above and math.isfinite(low))):
        wanted = f"below {below:g}" if below < math.inf else "finite"
        if math.isfinite(low):
            wanted = f"{'above' if above else 'at least'} {low:g} and {wanted}"
        raise ValueError(f"{name} must be {wanted}, not {value!r}")
    return value


def whole(name: str, value: Any, *, low: int = 0) -> int:
    """An integer from `low`. A float such as 1e6 is taken when it is whole."""
    if type(value) is not int:
        is_whole = isinstance(value, Integral) or (isinstance(value, float) and value.is_integer())
        if isinstance(value, bool) or not is_whole:
            raise TypeError(f"{name} must be an integer, not {value!r}")
        value = int(value)
    if value < low:
        raise ValueError(f"{name} must be at least {low}, not {value}")
    return value


def count(name: str, value: Any, *, low: int = 0) -> int:
    """A number of things, which may be as good as unlimited."""
    return min(whole(name, value, low=low), _LARGEST_COUNT)


def flag(name: str, value: Any) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, np.bool_ | Integral) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, not {value!r}")


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value
