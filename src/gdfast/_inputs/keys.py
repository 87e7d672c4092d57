"""Groups that are named by several keys, such as a shop and a year."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdfast._inputs import containers, frames, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.grouping import Grouping, find_groups, group_rows, read_labels
from gdfast._inputs.labels import Labels, check_text, factorise_values, number_labels
from gdfast._inputs.text_labels import find_text_labels, number_text_labels
from gdfast._types import Array, Floats

_MOST_NAMES = 5


def split_keys(name: str, value: Any) -> dict[Any, Any] | None:
    """The keys by name, or None if this is one plain set of labels.

    Several keys come as a frame, a dict, a list of columns, a list of tuples, or an array with a
    column or a field for each.
    """
    if isinstance(value, Mapping) or (containers.is_frame(value) and value.shape[1] > 1):
        if isinstance(value, Mapping):
            return dict(value) or None
        return frames.named_columns(containers.unwrap(value))[0]
    if isinstance(value, np.ndarray):
        if value.dtype.names:
            return {field: value[field] for field in value.dtype.names}
        columns = list(value.T) if value.ndim == 2 and value.shape[1] > 1 else []
    elif isinstance(value, (list, tuple)) and value and isinstance(value[0], tuple):
        columns = list(map(list, zip(*value, strict=True)))
    else:
        columns = list(value) if _is_list_of_columns(value) else []
    names = [getattr(column, "name", None) for column in columns]
    if not all(isinstance(n, str) and n for n in names) or len(set(names)) < len(names):
        names = [f"{name.removesuffix('s')}{k}" for k in range(len(columns))]
    return dict(zip(names, columns, strict=True)) or None


def _is_list_of_columns(value: Any) -> bool:
    """A list of single values in lists is one column, with a row for each."""
    if not (isinstance(value, (list, tuple)) and value):
        return False
    first = value[0]
    if isinstance(first, (list, np.ndarray)):
        return np.ndim(first) > 0 and len(first) > 1
    return containers.is_series(first) or containers.is_a(first, "pandas", "Categorical")


def group_by(X: Any, groups: Any, n_rows: int, weight: "Floats | None") -> Grouping:
    """Several keys give labels that are records, sorted by the first key and then by the next."""
    is_short = isinstance(groups, (list, tuple)) and 0 < len(groups) < n_rows
    if is_short and all(isinstance(name, str) for name in groups) and len(groups) <= _MOST_NAMES:
        raise ValueError(
            f"groups has length {len(groups)}, but X has {n_rows} rows. If those are names of "
            f"columns, pass data[{list(groups)!r}]."
        )
    keys = split_keys("groups", groups)
    if keys is None:
        return _group_by_one(groups, n_rows, weight)
    _require_aligned_keys(X, keys)
    numbered = {name: _number_key(values, n_rows, weight) for name, values in keys.items()}
    grouping = group_rows(Labels(_combine([codes for _, codes in numbered.values()])), weight)
    rows = grouping.starts if grouping.order is None else grouping.order[grouping.starts]
    fields = {name: distinct[codes[rows]] for name, (distinct, codes) in numbered.items()}
    return grouping._replace(labels=as_records(fields))


def _group_by_one(groups: Any, n_rows: int, weight: "Floats | None") -> Grouping:
    found = number_text_labels("groups", groups, n_rows, weightless.find(weight))
    if found is None:
        return group_rows(read_labels(groups, n_rows, weight), weight)
    distinct, grouping = found[0], group_rows(Labels(found[1]), weight)
    are_all_used = len(grouping.labels) == len(distinct)
    return grouping._replace(labels=distinct if are_all_used else distinct[grouping.labels])


def _number_key(key: Any, n_rows: int, weight: "Floats | None") -> tuple[Array, Array]:
    dropped = weightless.find(weight)
    if found := number_text_labels("groups", key, n_rows, dropped):
        return found
    values, declared = read_labels(key, n_rows, weight)
    distinct, codes = number_labels("groups", values, dropped)
    if declared is None:
        check_text("groups", distinct, values, dropped)
    return distinct, codes


def as_records(fields: dict[Any, Array]) -> Array:
    columns = [v.astype(object) if v.dtype.kind == "T" else v for v in fields.values()]
    return np.asarray(np.rec.fromarrays(columns, names=list(map(str, fields))))  # type: ignore[call-overload]


def places_of(X: Any, known: Array, groups: Any, n_rows: int, dropped: "Array | None") -> Array:
    """Each row's place among the `known` labels of a fit. The `dropped` rows get any place."""
    weight = None if dropped is None else 1.0 * ~dropped

    def find(distinct: Array, key: Any) -> Array:
        if (places := find_text_labels(distinct, key, n_rows, dropped)) is not None:
            return places
        return find_groups(distinct, read_labels(key, n_rows, weight), dropped)

    if known.dtype.names is None:
        return find(known, groups)
    keys, codes = match_keys(known.dtype.names, groups), []
    _require_aligned_keys(X, keys)
    for name, key in keys.items():
        found = number_text_labels(None, known[name], len(known), None)
        distinct, own = found or number_labels("groups", known[name])
        codes.append(np.r_[own, find(distinct, key)])
    own, given = np.split(_combine(codes), [len(known)])
    table = np.full(max(own.max(), given.max(initial=0)) + 1, -1)
    table[own] = np.arange(len(known))
    places = table[given] if dropped is None else np.where(dropped, 0, table[given])
    for row in np.flatnonzero(places < 0)[:1]:
        columns = (read_labels(key, n_rows, weight).values for key in keys.values())
        label = tuple(values[row : row + 1].tolist()[0] for values in columns)
        raise ValueError(
            f"groups has {label!r} at row {row}, which the fit did not see. Leave out its rows, "
            "or refit."
        )
    return places


def match_keys(names: tuple[str, ...], groups: Any) -> dict[Any, Any]:
    """A frame or a dict is matched by name, and anything else by position.

    A tuple of single values is one label, for all the rows.
    """
    keys = split_keys("groups", groups)
    if keys is None and isinstance(groups, (tuple, np.void)):
        keys = dict(enumerate(groups))  # type: ignore[arg-type]
    by_name = {str(name): values for name, values in (keys or {}).items()}
    if by_name.keys() >= set(names):
        return {name: by_name[name] for name in names}
    if len(by_name) != len(names) or isinstance(groups, Mapping) or containers.is_frame(groups):
        raise ValueError(f"groups must have the keys of the fit, which are {list(names)}.")
    return dict(zip(names, by_name.values(), strict=True))


def _require_aligned_keys(X: Any, keys: dict[Any, Any]) -> None:
    require_aligned(X, **{f"groups[{name!r}]": values for name, values in keys.items()})


def _combine(codes: list[Array]) -> Array:
    """One code for each combination, in sorted order. Renumbering keeps the products small."""
    combined = codes[0]
    for more in codes[1:]:
        combined = factorise_values(combined * (int(more.max(initial=0)) + 1) + more)[1]
    return combined
