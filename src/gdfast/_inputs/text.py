"""The check for two spellings of one level or label, and the advice that text errors share."""

import re
import unicodedata
from typing import Any, NoReturn

_GENOTYPE = re.compile(r"(?:([a-z])/?\1\s?)+", re.I)
# A terminal's colour codes, control characters, soft hyphens and marks of no width.
_INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\x00-\x1f\x7f\xad\u200b\u200e\u200f\u2060\ufeff]")


def categorical_advice(name: Any) -> str:
    """The advice for a column whose values might be meant as levels."""
    return f"If its values are levels, pass categorical=[{name!r}]."


def check_spellings(subject: str, levels: list[str], cure: str) -> None:
    """Refuse two levels that differ only in case, spaces or Unicode form, or as 1 does from 1.0."""
    spellings = list(map(_without_spaces, levels))
    folded = list(map(str.casefold, spellings))
    if len(set(folded)) == len(levels):
        return
    seen: dict[str, str] = {}
    for level, key in zip(levels, spellings if _are_genotypes(spellings) else folded, strict=True):
        twin = seen.setdefault(key, level)
        if twin != level:
            raise ValueError(
                f"{subject} has both {twin!a} and {level!a}, which look alike. Strip the spaces, "
                f"and use one case and one Unicode form. {cure}"
            )


def fold(level: str) -> str:
    """What the spellings of one level have in common."""
    return _without_spaces(level).casefold()


def stands_alone(character: str) -> bool:
    """Whether a text of only such characters can be folded one character at a time."""
    joins = unicodedata.category(character)[0] == "M" or "\u1100" <= character <= "\u11ff"
    return not joins and character != "\x1b" and unicodedata.is_normalized("NFKC", character)


def _without_spaces(level: str) -> str:
    if not (level.isascii() and level.isprintable()):
        level = _INVISIBLE.sub("", unicodedata.normalize("NFKC", level))
    level = "".join(level.split())
    return level[:-2] if level.endswith(".0") and level[:-2].isdigit() else level


def _are_genotypes(levels: list[str]) -> bool:
    """Whether case is what tells the levels apart, as in "A" and "a", or "AaBb" and "aabb"."""
    is_one_letter = len(levels[0]) == 1 and len(set(map(str.casefold, levels))) == 1
    return is_one_letter or all(map(_GENOTYPE.fullmatch, levels))


def refuse_dates(name: Any, what: str) -> NoReturn:
    raise TypeError(
        f"Column {name!r} holds {what}. Convert it to a number, such as days since a start, or "
        f"drop it. {categorical_advice(name)}"
    )
