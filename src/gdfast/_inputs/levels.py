"""Levels and labels as plain values, which are equal whichever library, type or unit held them."""

import datetime
import re
from collections.abc import Sequence
from itertools import repeat
from numbers import Complex, Number
from typing import Any

import numpy as np

from gdfast._inputs.encoding import Levels, as_key
from gdfast._inputs.text import categorical_advice
from gdfast._types import Array, Indices

_PLAIN = frozenset((str, int, float, bool))
_WHOLE = re.compile(r"\s*[-+]?\d{1,100}\s*")
_DECIMAL = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?\s*", re.I)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_LARGEST_FRACTION = 2**23  # From here on, every float32 is a whole number.


def is_missing(value: Any) -> bool:
    is_itself = value == value  # This is False for NaN and NaT, and NA for pandas' NA.
    return value is None or not (isinstance(is_itself, (bool, np.bool_)) and is_itself)


def find_missing(values: Array) -> Array:
    if values.dtype.kind not in "OT":
        return values != values
    objects = values.tolist()
    if set(map(type, objects)) == {str}:
        return np.zeros(len(objects), bool)
    return np.array([type(v) is not str and is_missing(v) for v in objects], bool)


def as_levels(values: Array) -> list[Any]:
    """The values as Python text, numbers and booleans, which a saved model can hold."""
    if values.dtype.kind in "iub":
        return values.tolist()
    is_lossy = values.dtype.kind in "mM" or (values.dtype.kind == "f" and values.itemsize < 8)
    levels = list(values) if is_lossy else values.tolist()
    return levels if set(map(type, levels)) <= _PLAIN else list(map(as_level, levels))


def as_level(value: Any) -> Any:
    if isinstance(value, (datetime.date, np.datetime64)):
        return _date_as_text(value)
    if isinstance(value, (datetime.timedelta, np.timedelta64)):
        return _duration_as_text(value)
    if isinstance(value, np.floating):  # By way of its text, float32's 0.1 becomes float64's.
        return float(value) if value.is_integer() else float(str(value))
    if isinstance(value, Number) and not isinstance(value, Complex):  # a Decimal
        number: Any = value
        return int(number) if float(number).is_integer() else float(number)
    return as_key(value)


def _date_as_text(value: Any) -> str:
    """The shortest ISO form. A time with a zone is given in UTC."""
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    moment = value if isinstance(value, np.datetime64) else np.datetime64(value.isoformat())
    return str(np.datetime_as_string(moment, unit="auto"))


def _duration_as_text(value: Any) -> str:
    """As pandas prints it."""
    if isinstance(value, np.timedelta64):
        nanoseconds = int((value - value.astype("m8[us]")) / np.timedelta64(1, "ns"))
        value = value.astype("m8[us]").item()
    else:
        nanoseconds = getattr(value, "nanoseconds", 0)
    time = (datetime.datetime.min + (value - datetime.timedelta(value.days))).time()
    rest = f"{time.isoformat('microseconds')}{nanoseconds:03}" if nanoseconds else time
    return f"{value.days} days {rest}"


def sort_key(level: Any) -> tuple[bool, Any]:
    return type(level) is str, level


def find_levels(known: Sequence[Any], given: Sequence[Any]) -> Indices:
    """The index of each given level among the known ones, or -1.

    A level with no exact match may match the same value in another type: 1 matches "01", and a
    float32 matches the float64 that it was rounded from. Of several such matches, only the level's
    own text counts, so 1 matches "1" and not "01" if both are known.
    """
    known = known if isinstance(known, Levels) else Levels(known)
    exact = known.places
    places = np.fromiter(map(exact.get, given, repeat(-1)), np.intp, len(given))
    if places.min(initial=0) >= 0:
        return places
    absent = {k: _value(given[k]) for k in np.flatnonzero(places < 0).tolist()}
    if all(value is None for value in absent.values()):
        return places
    if (alike := known.alike) is None:
        alike = {}
        for k, level in enumerate(known):
            alike.setdefault(_rounded(_value(level)), []).append(k)
        known.alike = alike
    for k, value in absent.items():
        near = alike.get(_rounded(value), []) if value is not None else []
        same = [j for j in near if _is_same(known[j], given[k])]
        if len(same) > 1:
            same = [j for j in same if known[j] == _as_text(given[k])]
        places[k] = same[0] if same else -1
    return places


def _value(level: Any) -> Any:
    """The number, boolean or date that a level stands for, or None."""
    if type(level) is not str:
        return level
    if _DECIMAL.fullmatch(level):
        return int(level) if _WHOLE.fullmatch(level) else float(level)
    if _ISO_DATE.match(level):
        try:
            return _date_as_text(datetime.datetime.fromisoformat(level))
        except ValueError:
            return None
    return {"true": True, "false": False}.get(level.lower())


def _rounded(value: Any) -> Any:
    is_fraction = type(value) is float and abs(value) < _LARGEST_FRACTION
    return float(np.float32(value)) if is_fraction else value


def _is_same(first: Any, second: Any) -> bool:
    """Whether two levels, whose values agree to single precision, stand for the same thing."""
    a, b = _value(first), _value(second)
    if type(first) is type(second) is str:  # Two texts match only as dates: "1" is not "01".
        return type(a) is str
    return a == b or any(v % 1 and v in (_rounded(v), as_level(np.float32(v))) for v in (a, b))


def _as_text(level: Any) -> str:
    return str(int(level) if type(level) is float and level.is_integer() else level)


def unify(name: Any, levels: list[Any], is_named: bool) -> list[Any]:
    """Resolve a mix of numbers and text, such as 1 and "1". The result may hold a level twice.

    If `categorical` names the column, the numbers become text. Otherwise it is an error for a value
    to occur in both forms.
    """
    if len(set(map(type, levels))) < 2:
        return levels
    texts = [level for level in levels if type(level) is str]
    numbers = [level for level in levels if type(level) is not str]
    places = find_levels(texts, numbers).tolist()
    twins = {number: texts[k] for number, k in zip(numbers, places, strict=True) if k >= 0}
    if is_named and texts:
        return [twins.get(level, _as_text(level)) for level in levels]
    for number, text in twins.items():
        raise TypeError(
            f"Column {name!r} has both the number {number!r} and the text {text!r}. Give it one "
            f"type when you read the data. {categorical_advice(name)}"
        )
    return levels


def common_order(first: list[Any] | None, second: list[Any] | None) -> list[Any] | None:
    """The longer of two orders if it contains the other, or else None."""
    if first is None or second is None:
        return None
    if first == second:
        return first
    short, long = sorted((first, second), key=len)
    rest = iter(long)
    return long if all(level in rest for level in short) else None
