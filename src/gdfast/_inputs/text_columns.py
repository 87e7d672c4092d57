"""Text columns that hold numbers, dates or identifiers, and would make a wrong model as levels."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from gdfast._inputs.text import categorical_advice, check_spellings, refuse_dates
from gdfast._types import Indices

_NUMBER = re.compile(
    r"\s*[-+(\u2212]?[$€£¥₹]?\s*[.,]?\d[\d\s.,']*(e[-+]?\d+)?\s*[%€$£)-]?\s*", re.I
)
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d|\d{4}))"
    r"([ T]\d.*)?\s*"
)
# A number with a unit after it or a currency before it. Ordinals and ranges are no quantities.
_AMOUNT = r"[-+\u2212]?[$€£¥₹]?[.,]?\d(?:[\d.,']|\s\d{3})*+"
_UNIT = r"(?!(?:st|nd|rd|th|to)\b)(?:[^\W\d]|[°%/\"])(?:[^\W\d]|[°%/.^]|[23]$| (?=[^\W\d])){0,15}+"
_CURRENCY = r"(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|[A-Z]{1,2}\$|kr\.?|Rs\.?)"
_QUANTITY = re.compile(rf"(?:{_AMOUNT}\s*{_UNIT}\s*)++|{_CURRENCY}\s*{_AMOUNT}")
_LEADING_DIGIT = re.compile(rf"\s*{_CURRENCY}?\W*\d")  # Every number and date has one.
_MEASURES = re.compile(  # Units that always mean a measurement, unlike the G of "5G".
    r"(?:[kmμ]g|mcg|lbs?|oz|[kcm]m|ft|[mcd]l|°[cf]|mph|kwh?|usd|eur|gbp)(?:/.+|²)?|m²"
)
# A whole number, or a band of them such as "3+", "<5", "4-6" or "7 or more".
_CODE = re.compile(r"(?:[<>≤≥]=? ?)?\d+(?: ?\+| ?[-\u2013] ?\d+| or \w+)?")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_DIGITS = re.compile(r"[-+\u2212\d.,'\s]+")
_MISSING_MARKS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_CODES = 20  # So few whole numbers, each in five rows or more on average, are taken as codes.
_NAMES = 10  # So few numbers with a word, such as "2 door", are taken as levels.
_UNITS = 3  # A measurement comes in a few units. With more, they are part of a name, as in "12C".
_MOSTLY = 0.8  # A column is refused if this share of its rows looks like something else.
_FEWEST_ROWS = 10  # Fewer rows than this may all differ by chance.


def check_text_column(
    name: Any, levels: list[str], counts: Indices, place: Callable[[str], str]
) -> None:
    """`counts` has the number of rows of each level, and `place(level)` names its first row."""
    levels, counts = [levels[k] for k in np.flatnonzero(counts).tolist()], counts[counts > 0]
    for level in levels:
        if not level.strip():
            raise ValueError(
                f"Column {name!r} has a missing value (blank text){place(level)}. Drop those "
                f"rows, or fill them with a level such as 'unknown'. {categorical_advice(name)}"
            )
    if any(map(_LEADING_DIGIT.match, levels)):
        _check_numbers_and_dates(name, levels, counts, place)
    check_identifier(name, len(levels), int(counts.sum()))
    check_spellings(f"Column {name!r}", levels, categorical_advice(name))


def check_identifier(name: Any, n_levels: int, n: int) -> None:
    if n >= _FEWEST_ROWS and n_levels >= _MOSTLY * n:
        raise ValueError(
            f"Column {name!r} looks like an identifier: it has {n_levels:,} different values in "
            f"{n:,} rows. Drop it. {categorical_advice(name)}"
        )


def _check_numbers_and_dates(
    name: Any, levels: list[str], counts: Indices, place: Callable[[str], str]
) -> None:
    is_mark = [level.strip().lower() in _MISSING_MARKS for level in levels]
    most = _MOSTLY * max(counts.sum() - counts[is_mark].sum(), 1)
    is_date = [_DATE.fullmatch(level) is not None for level in levels]
    if counts[is_date].sum() >= most:
        refuse_dates(name, f"dates as text, such as {levels[is_date.index(True)]!r}")
    number = _number_as_text(levels, counts, most)
    if number is not None:
        raise ValueError(
            f"Column {name!r} holds numbers stored as text, such as {number!r}{place(number)}. "
            "Convert it to numbers, minding units, decimal commas and marks for missing values. "
            f"{categorical_advice(name)}"
        )


def _number_as_text(levels: list[str], counts: Indices, most: float) -> str | None:
    """An example if at least `most` rows hold numbers, bare or with a unit, that are not codes."""
    is_number = [_NUMBER.fullmatch(level) is not None for level in levels]
    n_codes, n_bare = min(_CODES, counts.sum() / 5), counts[is_number].sum()
    if n_bare >= most:
        if len(levels) <= n_codes and all(map(_CODE.fullmatch, levels)):
            return None
        odd = [k for k, level in enumerate(levels) if not _PLAIN_NUMBER.fullmatch(level)]
        return levels[min(odd or [0], key=lambda k: (is_number[k], levels[k]))]
    quantities = [
        k
        for k, level in enumerate(levels)
        if not is_number[k] and _QUANTITY.fullmatch(level.strip())
    ]
    units: Counter[str] = Counter()
    for k in quantities:
        units[_DIGITS.sub("", levels[k]).casefold()] += counts[k]
    common = dict(units.most_common(_UNITS))
    if not common or n_bare + sum(common.values()) < most:
        return None
    are_few = len(quantities) + sum(is_number) <= max(_NAMES, n_codes)
    is_measure = _MEASURES.fullmatch(next(iter(common)))
    return None if are_few and not is_measure else levels[quantities[0]]
