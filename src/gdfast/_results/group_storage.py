"""Saved `GroupFits`, in the same kind of archive as a `Fit`. See docs/saving.md."""

import os
from typing import Any

import numpy as np

from gdfast._inputs.keys import as_records
from gdfast._inputs.levels import as_levels
from gdfast._losses import read_loss
from gdfast._results import archives
from gdfast._results.group_fits import GroupFits
from gdfast._results.messages import STATUSES
from gdfast._types import Array

FORMAT = "gdfast.GroupFits"
_ARRAYS = ("coef", "intercept", "stderr", "intercept_stderr", "n_rows", "rank", "undetermined")


def save(fits: GroupFits, path: "str | os.PathLike[str]") -> None:
    keys = fits.groups.dtype.names
    statuses, numbers = np.unique(fits.status, return_inverse=True)
    document = {
        "format": FORMAT,
        "version": archives.VERSION,
        "keys": keys,
        "groups": [_describe(fits.groups[k]) for k in keys] if keys else [_describe(fits.groups)],
        "statuses": statuses.tolist(),
        "loss": archives.describe_setting(fits.loss),
        "classes": None if fits.classes is None else archives.describe_labels(fits.classes),
        "encoding": archives.describe_encoding(fits.encoding),
        "has_offset": fits.has_offset,
        "n_missing": fits.n_missing,
    }
    contents = {name: getattr(fits, name) for name in _ARRAYS} | {"status": numbers}
    contents |= {f"shares_{k}": shares for k, shares in enumerate(fits.level_shares)}
    archives.write(path, document, contents)


def _describe(labels: Array) -> dict[str, Any]:
    """Objects such as dates are stored in the form in which predictions match them."""
    if labels.dtype.kind == "O" and not isinstance(labels[0], bytes):
        labels = np.array(as_levels(labels), object)
    return archives.describe_labels(labels)


def build(document: dict[str, Any], arrays: dict[str, Any]) -> GroupFits:
    keys, classes, encoding = document["keys"], document["classes"], document["encoding"]
    labels = list(map(archives.read_labels, document["groups"]))
    encoding = None if encoding is None else archives.read_encoding(encoding)
    n_factors = sum(v.levels is not None for v in encoding.variables) if encoding else 0
    outcome_of = {str(status): outcome for outcome, status in STATUSES.items()}
    outcomes = np.array([outcome_of[status] for status in document["statuses"]], np.int8)
    fits = GroupFits(
        as_records(dict(zip(keys, labels, strict=True))) if keys else labels[0],
        arrays["coef"],
        arrays["intercept"],
        arrays["n_rows"].astype(np.int64),
        arrays["rank"].astype(np.int64) if "rank" in arrays else None,
        outcomes[arrays["status"].astype(np.intp)],
        arrays.get("stderr"),
        arrays.get("intercept_stderr"),
        archives.read_setting(document["loss"]),
        None if classes is None else archives.read_labels(classes),
        encoding,
        bool(document["has_offset"]),
        [arrays[f"shares_{k}"] for k in range(n_factors)],
        arrays["undetermined"].astype(bool),
        document["n_missing"],
    )
    _check(fits)
    return fits


def _check(fits: GroupFits) -> None:
    family, count = read_loss(fits.loss), len(fits)
    n_classes = 0 if fits.classes is None else len(fits.classes)
    models = (count, n_classes) if family.has_output_per_class else (count,)
    variables = fits.encoding.variables if fits.encoding else ()
    d = sum(variable.width for variable in variables) if fits.encoding else fits.coef.shape[-1]
    levels = [(count, len(v.levels)) for v in variables if v.levels is not None]
    expected = [
        *((values, (*models, d)) for values in (fits.coef, fits.stderr)),
        *((values, models) for values in (fits.intercept, fits.intercept_stderr)),
        *((values, (count,)) for values in (fits.n_rows, fits.rank, fits.outcomes)),
        *zip(fits.level_shares, levels, strict=True),
        (fits.undetermined, (count, d + 1)),
    ]
    if any(values is not None and values.shape != shape for values, shape in expected):
        raise ValueError("its parts do not agree in size")
