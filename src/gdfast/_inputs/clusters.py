"""The `clusters` argument: one or two labels for each row."""

from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays, weightless
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.keys import split_keys
from gdfast._inputs.labels import Labels, check_text, number_labels
from gdfast._types import Array, Floats


class ClusterLabels(NamedTuple):
    """Each row's place among the `distinct` labels. Rows of zero weight have any place."""

    distinct: Array
    codes: Array


def read_clusters(
    X: Any, clusters: Any, n_rows: int, weight: "Floats | None", most: int = 2
) -> tuple[ClusterLabels, ...]:
    sets = (
        clusters if isinstance(clusters, (list, tuple)) and len(clusters) < n_rows else [clusters]
    )
    if any(isinstance(labels, str) for labels in sets[:2]) and len(sets) <= 2:
        raise TypeError(
            f"clusters must be a label for each row, such as data[{sets[0]!r}]. Only fit_formula "
            "takes the names of columns."
        )
    keys = split_keys("clusters", clusters)
    sets = [clusters] if keys is None else list(keys.values())
    if len(sets) > most:
        where = "" if most > 1 else " on chunks and Dask input"
        raise ValueError(
            f"clusters has {len(sets)} sets of labels, and the limit{where} is {most}."
        )
    require_aligned(X, **{f"clusters{f'[{k}]' * bool(keys)}": v for k, v in enumerate(sets)})
    return tuple(_number(labels, n_rows, weightless.find(weight)) for labels in sets)


def _number(given: Any, n_rows: int, dropped: "Array | None") -> ClusterLabels:
    values, declared = Labels.read("clusters", given, dropped)
    values = arrays.one_per_row("clusters", values, n_rows)
    distinct, codes = number_labels("clusters", values, dropped)
    if declared is None:
        check_text("clusters", distinct, values, dropped)
    return ClusterLabels(distinct, codes if dropped is None else np.where(dropped, 0, codes))
