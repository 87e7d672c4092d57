"""The message of a separated fit, which names the columns and the levels that are to blame."""

from typing import Any

import numpy as np

from gdfast._design.rows import ScaledRows
from gdfast._inputs.encoding import Encoding
from gdfast._linear.gains import largest_gain, untouched_sums
from gdfast._linear.separation import Separation
from gdfast._types import Array, Floats

_MOST_NAMED = 12
_NEGLIGIBLE = 1e-5  # of the largest change that the direction makes to a row


def list_columns(labels: tuple[Any, ...]) -> str:
    if len(labels) == 1:
        return f"column {labels[0]!r}"
    shown, rest = labels[:_MOST_NAMED], len(labels) - _MOST_NAMED
    names = [*map(repr, shown), *([f"{rest} more"] if rest > 0 else [])]
    return f"columns {', '.join(names[:-1])} and {names[-1]}"


def describe_separation(separation: Separation, rows: ScaledRows, encoding: Encoding | None) -> str:
    if not separation.columns:
        return (
            "No finite optimum exists: every count is zero, so the intercept would fall for ever. "
            "l2 does not act on it; check y."
        )
    labels, has_levels = _blamed(separation, rows, encoding)
    what = rows.family.separable_outcomes
    cure = (
        "merge those levels with others or drop their rows" if has_levels else "drop those columns"
    )
    return (
        f"No finite optimum exists, because the data are separated: {list_columns(labels)} can "
        f"predict {what} perfectly, so the likelihood rises as the coefficients grow for ever. "
        f"Their sizes here mean nothing. Add a penalty such as l2=1e-4, or {cure}."
    )


def _blamed(
    separation: Separation, rows: ScaledRows, encoding: Encoding | None
) -> tuple[tuple[Any, ...], bool]:
    """The labels to name, and whether they are all levels. Reference levels come first."""
    if encoding is None:
        return separation.columns, False
    if separation.levels:
        factors = {span.start: v for v, span in encoding.spans() if v.levels and v.width}
        found = (
            (factors[start], k) for start, own in separation.levels.items() for k in own.tolist()
        )
        return tuple(f"{v.name}[{(v.levels or ())[k]}]" for v, k in found), True
    names = encoding.feature_names
    named = [names[j] for j in separation.columns]
    if not encoding.has_factors:
        return tuple(named), False
    negligible = _NEGLIGIBLE * largest_gain(rows, separation.change)
    untouched = untouched_sums(rows, separation.change, negligible)
    table = separation.change.reshape(rows.outputs, -1)
    is_named = np.isin(np.arange(len(names)), separation.columns)
    references, levels, numeric = [], [], set[str]()
    for variable, span in encoding.spans():
        if variable.levels is None:
            numeric.update(names[span])
        elif is_named[span].any():
            effects, counts = table[:, 1:][:, span], untouched[1:][span]
            if variable.drops_first:
                effects = np.insert(effects, 0, 0, axis=1)
                counts = np.insert(counts, 0, untouched[0] - counts.sum())
            is_separated = _separated_levels(effects, counts, negligible)
            if variable.drops_first and is_separated[0]:
                references.append(f"{variable.name}[{variable.levels[0]}]")
            separated = np.flatnonzero(is_separated[variable.drops_first :])
            levels += [names[span.start + k] for k in separated]
    columns = [name for name in named if name in numeric]
    return tuple(columns + references + levels or named), not columns


def _separated_levels(effects: Floats, counts: Floats, negligible: float) -> Array:
    """For each level of a factor, whether the direction moves it against the soundest one.

    The effects are relative to the reference level, so a separated reference seems to move all the
    others. The soundest level has the highest count of rows that the direction leaves alone.
    """
    if counts.max() < 0.5:  # no row is left alone, so no level is sounder than another
        return np.ones(len(counts), bool)
    moves = effects - effects[:, [counts.argmax()]]
    return np.asarray((np.ptp(moves, axis=0) if len(moves) > 1 else np.abs(moves[0])) > negligible)
