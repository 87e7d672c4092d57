"""Text columns that are not really categories, and would give a wrong model if taken for them."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

from gdfast._types import Indices

_NUMBER = re.compile(r"\s*[-+(\u2212]?[$€£]?\s*[.,]?\d[\d\s.,']*(e[-+]?\d+)?\s*[%€$£)-]?\s*", re.I)
_DATE = re.compile(
    r"\s*(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ](\d\d|\d{4}))"
    r"([ T]\d.*)?\s*"
)
_MISSING_MARKS = {"?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "null", "none", "missing"}
_MOSTLY = 0.8  # of the rows
_CODES = 20  # so few distinct whole numbers, each in five rows or more on average, are codes
_ROWS_TO_TELL = 10
_AS_CATEGORY = "If they are categories, give the column a categorical type."


def check_text(name: Any, levels: list[str], counts: Indices, place: Callable[[int], str]) -> None:
    """`counts` has the rows of each level, and `place(k)` says where level k first stands."""
    n = int(counts.sum())

    def share(pattern: re.Pattern[str]) -> tuple[float, list[bool]]:
        matches = [pattern.fullmatch(level) is not None for level in levels]
        return counts[matches].sum() / max(n - counts[is_mark].sum(), 1), matches

    is_mark = [level.strip().lower() in _MISSING_MARKS for level in levels]
    seen: dict[str, str] = {}
    for k, level in enumerate(levels):
        if not level.strip():
            raise ValueError(
                f"Column {name!r} has a missing value (blank text){place(k)}. Drop "
                "those rows, or fill them with a level such as 'unknown'."
            )
    dates, is_date = share(_DATE)
    if dates >= _MOSTLY:
        refuse_dates(name, f"dates as text, such as {levels[is_date.index(True)]!r}")
    numbers, is_number = share(_NUMBER)
    are_codes = len(levels) <= min(_CODES, n / 5) and all(map(str.isalnum, levels))
    if numbers >= _MOSTLY and not (are_codes and all(is_number)):
        odd = [k for k, level in enumerate(levels) if not _is_plain_number(level)]
        k = min(odd or [0], key=lambda k: (is_number[k], levels[k]))
        raise ValueError(
            f"Column {name!r} holds numbers stored as text, such as {levels[k]!r}"
            f"{place(k)}. Convert it to numbers, minding decimal commas and marks for missing "
            f"values. {_AS_CATEGORY}"
        )
    check_identifier(name, len(levels), n)
    for level in levels:
        twin = seen.setdefault(unicodedata.normalize("NFKC", level).strip(), level)
        if twin != level:
            raise ValueError(
                f"Column {name!r} has both {twin!a} and {level!a}, which look alike. Strip the "
                f"spaces, or normalise the Unicode. {_AS_CATEGORY}"
            )


def check_identifier(name: Any, n_levels: int, n: int) -> None:
    if n >= _ROWS_TO_TELL and n_levels >= _MOSTLY * n:
        raise ValueError(
            f"Column {name!r} looks like an identifier: it has {n_levels:,} different values in "
            f"{n:,} rows. Drop it. {_AS_CATEGORY}"
        )


def _is_plain_number(text: str) -> bool:
    return re.fullmatch(r"-?\d+(\.\d+)?", text) is not None


def refuse_dates(name: Any, what: str) -> None:
    raise TypeError(
        f"Column {name!r} holds {what}. Convert it to a number, such as days since a start, or to "
        "categories, such as the month; or drop it."
    )
