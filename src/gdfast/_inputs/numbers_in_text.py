"""Numbers, measurements and dates that are stored as text, and are no levels."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any

from gdfast._inputs.text import MOSTLY, as_categories, refuse_dates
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
_MEASURES = re.compile(  # These never make a name of a number. A single letter can, as in "5G".
    r"(?:[kmμ]g|mcg|lbs?|oz|[kcm]m|ft|[mcd]l|°[cf]|mph|kwh?|usd|eur|gbp)(?:/.+|²)?|m²"
)
# A whole number, or a band of them such as "3+", "<5", "4-6" or "7 or more".
_CODE = re.compile(r"(?:[<>≤≥]=? ?)?\d+(?: ?\+| ?[-\u2013] ?\d+| or \w+)?")
_DIGITS = re.compile(r"[-+\u2212\d.,'\s]+")
_MISSING_MARKS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_CODES = 20  # so few distinct whole numbers, each in five rows or more on average, are codes
_KINDS = 10  # So few numbers with a word, such as "2 door", are names in a table of any length.
_UNITS = 3  # A measurement comes in a few units. With more, they are part of a name, as in "12C".


def check_numbers_and_dates(
    name: Any, levels: list[str], counts: Indices, place: Callable[[str], str]
) -> None:
    if not any(map(_LEADING_DIGIT.match, levels)):
        return
    is_mark = [level.strip().lower() in _MISSING_MARKS for level in levels]
    most = MOSTLY * max(counts.sum() - counts[is_mark].sum(), 1)
    is_date = [_DATE.fullmatch(level) is not None for level in levels]
    if counts[is_date].sum() >= most:
        refuse_dates(name, f"dates as text, such as {levels[is_date.index(True)]!r}")
    number = _number_as_text(levels, counts, most)
    if number is not None:
        raise ValueError(
            f"Column {name!r} holds numbers stored as text, such as {number!r}{place(number)}. "
            "Convert it to numbers, minding units, decimal commas and marks for missing values. "
            f"{as_categories(name)}"
        )


def _number_as_text(levels: list[str], counts: Indices, most: float) -> str | None:
    """An example, if `most` of the rows hold numbers, bare or with a unit, that are no codes."""
    is_number = [_NUMBER.fullmatch(level) is not None for level in levels]
    n_codes, n_bare = min(_CODES, counts.sum() / 5), counts[is_number].sum()
    if n_bare >= most:
        if len(levels) <= n_codes and all(map(_CODE.fullmatch, levels)):
            return None
        odd = [k for k, level in enumerate(levels) if not _is_plain_number(level)]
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
    are_few = len(quantities) + sum(is_number) <= max(_KINDS, n_codes)
    return (
        None if are_few and not _MEASURES.fullmatch(next(iter(common))) else levels[quantities[0]]
    )


def _is_plain_number(text: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", text) is not None
