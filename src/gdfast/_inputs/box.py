"""The user's `bounds` on a vector of unknowns, from any of their forms to two flat arrays."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays
from gdfast._inputs.containers import is_a
from gdfast._types import Floats


class Box(NamedTuple):
    """One lower and one upper bound per unknown. An infinite one is none, and equal ones fix it."""

    lower: Floats
    upper: Floats

    def clip(self, x: Floats) -> Floats:
        """The nearest point of the box."""
        return np.minimum(np.maximum(x, self.lower), self.upper)


def read_box(
    bounds: Any,
    shape: tuple[int, ...],
    names: Sequence[str] | None = None,
    *,
    expects_pairs: bool = False,
) -> Box | None:
    """The box for unknowns of this shape, or None if it bounds nothing.

    `bounds` is `(lower, upper)`, a `scipy.optimize.Bounds`, SciPy's one pair per unknown, or, with
    `names`, a dict of pairs. `expects_pairs` says that a list of two tuples for two unknowns is two
    pairs, as it is to SciPy's `minimize`. Labelled Series are matched with the `names`.
    """
    if bounds is None:
        return None
    size = math.prod(shape)
    if _is_two_arrays(bounds):
        ends = bounds
    elif names is not None and isinstance(named := with_labels_as_names(bounds), Mapping):
        ends = _by_name(named, names)
    else:
        ends = as_ends(bounds, size, expects_pairs)
    lower, upper = _spread("lower", ends[0], shape), _spread("upper", ends[1], shape)
    if np.count_nonzero(lower < upper) < size:
        _require_room(lower, upper, names)
    is_bounded = np.count_nonzero(np.isfinite(lower)) or np.count_nonzero(np.isfinite(upper))
    return Box(lower, upper) if is_bounded else None


def labels_of(values: Any) -> list[str] | None:
    """The index of a pandas Series, if it is made of distinct names."""
    if type(values) is np.ndarray or not is_a(values, "pandas", "Series"):
        return None
    labels = list(values.index)
    return labels if values.index.is_unique and all(isinstance(k, str) for k in labels) else None


def with_labels_as_names(bounds: Any) -> Any:
    """A dict of pairs in place of a labelled Series of them, or of two that hold their ends."""
    if not isinstance(bounds, (tuple, list)):
        return bounds.to_dict() if labels_of(bounds) else bounds
    if len(bounds) != 2 or not (labels := labels_of(bounds[0]) or labels_of(bounds[1])):
        return bounds
    ends = []
    for end in bounds:
        if not labels_of(end) and np.ndim(end):
            raise TypeError(
                "One end of bounds is labelled and the other is not. Pass two Series, or a dict "
                "{name: (lower, upper)}."
            )
        ends.append(end.to_dict() if labels_of(end) else dict.fromkeys(labels, end))
    return {name: (ends[0].get(name), ends[1].get(name)) for name in ends[0] | ends[1]}


def as_ends(bounds: Any, size: int, expects_pairs: bool) -> tuple[Any, Any]:
    """The lower and the upper bounds of so many unknowns, from any form but a dict."""
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        return bounds.lb, bounds.ub
    if _is_pairs(bounds, size) and (size != 2 or _means_pairs(bounds, expects_pairs)):
        return _transposed(bounds)
    return as_pair("bounds", bounds)


def as_pair(name: str, pair: Any) -> tuple[Any, Any]:
    """The two ends, with an infinity for each None."""
    if not _has_length(pair, 2):
        raise TypeError(
            f"{name} must be a pair (lower, upper), with None for no bound, not {pair!r:.100}"
        )
    lower, upper = pair
    return _filled(lower, -math.inf), _filled(upper, math.inf)


def _filled(end: Any, missing: float) -> Any:
    if isinstance(end, np.ndarray) and end.dtype == object:
        end = end.tolist()
    if isinstance(end, (list, tuple)):
        return [_filled(value, missing) for value in end]
    return missing if end is None else end


def _has_length(value: Any, length: int) -> bool:
    if isinstance(value, (list, tuple)):
        return len(value) == length
    is_sized = hasattr(value, "__len__") and getattr(value, "ndim", 1) > 0
    return is_sized and not isinstance(value, (str, bytes, Mapping, set)) and len(value) == length


def _is_two_arrays(bounds: Any) -> bool:
    """Whether it is plainly `(lower, upper)`, which spares a small problem the other tests."""
    if type(bounds) is not tuple or len(bounds) != 2:
        return False
    lower, upper = bounds
    return type(lower) is type(upper) is np.ndarray and lower.dtype.kind == upper.dtype.kind == "f"


def _is_pairs(bounds: Any, size: int) -> bool:
    """Whether it has the form of one pair of numbers per unknown."""
    return _has_length(bounds, size) and all(_has_length(pair, 2) for pair in bounds)


def _transposed(pairs: Any) -> tuple[Any, Any]:
    lower, upper = zip(*pairs, strict=True)
    return _filled(lower, -math.inf), _filled(upper, math.inf)


def _by_name(bounds: Mapping[Any, Any], names: Sequence[str]) -> tuple[Any, Any]:
    for name in bounds:
        if name not in names:
            raise ValueError(f"bounds names {name!r}, but the parameters are {list(names)!r:.200}.")
    return _transposed(as_pair(f"bounds[{n!r}]", bounds.get(n, (None, None))) for n in names)


def _means_pairs(bounds: Any, expects_pairs: bool) -> bool:
    """Tell the two readings of two rows of two numbers apart, or refuse them.

    The customary containers decide, unless that reading leaves no unknown free. Otherwise a reading
    is taken only if the other one crosses or leaves no unknown free.
    """
    if not isinstance(bounds, np.ndarray) and all(hasattr(row, "shape") for row in bounds):
        return False
    readings = as_pair("bounds", bounds), _transposed(bounds)
    if np.shape(readings[0][0]) != (2,):
        return False
    plain, pairs = ([arrays.as_real("bounds", end).tolist() for end in ends] for ends in readings)
    are_alike = pairs[0][0] == pairs[0][1] and pairs[1][0] == pairs[1][1]
    is_valid = [low[0] <= high[0] and low[1] <= high[1] for low, high in (plain, pairs)]
    is_free = [low != high for low, high in (plain, pairs)]
    kinds = type(bounds), *map(type, bounds)
    if kinds == (tuple, list, list) or (expects_pairs and kinds == (list, tuple, tuple)):
        customary = kinds[0] is list
        if is_free[customary] or not (is_valid[not customary] and is_free[not customary]):
            return customary
    elif expects_pairs and are_alike and is_valid[1]:
        return True  # Two like rows, as in ((0, None), (0, None)), would otherwise fix an unknown.
    elif plain == pairs or not (all(is_valid) and all(is_free)):
        return is_valid[1] and (is_free[1] or not is_valid[0])
    raise ValueError(
        f"bounds={bounds!r} is ambiguous for two unknowns. If it is (lower, upper), pass "
        f"scipy.optimize.Bounds({plain[0]}, {plain[1]}) or two arrays. If it is one pair per "
        f"unknown, pass scipy.optimize.Bounds({pairs[0]}, {pairs[1]})."
    )


def _spread(side: str, end: Any, shape: tuple[int, ...]) -> Floats:
    """One bound per unknown, in a new flat array."""
    given, bound = arrays.as_real("bounds", end), np.empty(math.prod(shape))
    try:
        (bound if given.shape == bound.shape else bound.reshape(shape or 1))[...] = given
    except ValueError:
        raise ValueError(
            f"The {side} bounds have the shape {given.shape}, but the unknowns have {shape}. Pass "
            "(lower, upper), each one number or one per unknown."
        ) from None
    return bound


def _require_room(lower: Floats, upper: Floats, names: Sequence[str] | None) -> None:
    for j in np.flatnonzero(~(lower <= upper) | (lower == math.inf) | (upper == -math.inf))[:1]:
        name = f"unknown {j}" if names is None else repr(names[j])
        if lower[j] > upper[j]:
            raise ValueError(
                f"bounds cross for {name}: the lower, {lower[j]:g}, exceeds the upper, "
                f"{upper[j]:g}."
            )
        raise ValueError(
            f"bounds must leave some finite value, and must not be NaN, but those of {name} are "
            f"({lower[j]:g}, {upper[j]:g})."
        )
