"""Saved models: a zip archive of one JSON document and some .npy arrays. See docs/saving.md."""

import dataclasses
import json
import os
import zipfile
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._losses import read_loss
from gdfast._results import archives, group_storage
from gdfast._results.archives import VERSION
from gdfast._results.estimates import shown_parameters
from gdfast._results.group_fits import GroupFits
from gdfast._results.model import Details, Fit
from gdfast._results.path import CrossValidation
from gdfast._results.path import Path as PenaltyPath
from gdfast._results.runs import Status
from gdfast._types import History

FORMAT = "gdfast.Fit"
_ARRAYS = ("coef", "intercept", "stderr", "intercept_stderr", "contrast_stderr")
_PATH_ARRAYS = ("strengths", "coef", "intercept", "objective", "grad_norm")


def save(model: Fit, path: "str | os.PathLike[str]") -> None:
    details, penalty_arrays = _split_details(model.details)
    document = {
        "format": FORMAT,
        "version": VERSION,
        "status": str(model.status),
        "message": model.message,
        "n_iter": model.n_iter,
        "method": archives.describe_setting(model.method),
        "loss": archives.describe_setting(model.loss),
        "objective": model.objective,
        "rank": model.rank,
        "dependent_columns": model.dependent_columns,
        "classes": None if model.classes is None else archives.describe_labels(model.classes),
        "details": details,
        "cv": model.cv and {"rule": model.cv.rule, "failures": model.cv.path.failures},
        "encoding": archives.describe_encoding(model.encoding),
    }
    if model.encoding and model.encoding.formula:
        from gdfast._results.formula_storage import describe_formula

        document["formula"] = describe_formula(model.encoding.formula)
    contents = {name: getattr(model, name) for name in _ARRAYS} | model.history._asdict()
    contents["correlation"] = model._correlation
    contents |= penalty_arrays | (_arrays_of_cv(model.cv) if model.cv else {})
    archives.write(path, document, contents)


def _split_details(details: Details) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields for the document, and those that have a value per column."""
    fields = details._asdict()
    names = [name for name in ("l1", "l2", "bounds", "spreads") if np.ndim(fields[name])]
    return fields, {name: fields.pop(name) for name in names}


def _arrays_of_cv(cv: CrossValidation) -> dict[str, Any]:
    unit = cv.path.template.details
    found = {name: getattr(cv.path, name) for name in _PATH_ARRAYS}
    found |= {"scores": cv.scores, "l1": unit.l1, "l2": unit.l2}
    return {f"cv_{name}": values for name, values in found.items()}


def load(path: "str | os.PathLike[str]") -> Fit | GroupFits:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(archive.read("model.json"))
                if document["format"] not in (FORMAT, group_storage.FORMAT):
                    raise ValueError(f"its format is {document['format']!r}")
                if document["version"] <= VERSION:
                    arrays = archives.read_arrays(archive)
                    if document["format"] == FORMAT:
                        return _build(_upgraded(document), arrays)
                    return group_storage.build(document, arrays)
        except Exception as error:  # The parsers of damaged bytes raise errors of any type.
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved gdfast model: {error}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {document['version']}, and this gdfast reads up to "
        f"version {VERSION}. Upgrade gdfast."
    )


def _upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """The document as the present version would have it."""
    if _checks.whole("its version", document["version"], low=1) == VERSION:
        return document
    details, encoding = document["details"], document["encoding"]
    if details["covariance"] == "robust":
        details["covariance"] = "HC0"
    if details["covariance"] and details["total_weight"] != details["n_rows"]:
        details["weight_type"] = "precision"
    dependent = document["dependent_columns"] or []
    if encoding is not None:
        drops_first = encoding["drops_first"]
        document["encoding"] = [
            {"name": name, "levels": levels, "drops_first": bool(levels and drops_first)}
            for name, levels in encoding["variables"]
        ]
        places = {
            name: j
            for j, name in enumerate(archives.read_encoding(document["encoding"]).feature_names)
        }
        dependent = [places[name] for name in dependent]
    if not details["l2"]:
        details["undetermined"] = [j + 1 for j in dependent]
    return document


def _build(document: dict[str, Any], arrays: dict[str, Any]) -> Fit:
    classes, encoding, dependent = map(document.get, ("classes", "encoding", "dependent_columns"))
    per_column: dict[str, Any] = {k: arrays[k] for k in ("l1", "l2", "spreads") if k in arrays}
    if "bounds" in arrays:
        per_column["bounds"] = tuple(arrays["bounds"])
    details = Details(**archives.with_tuples(document["details"]), **per_column)
    errors = [
        arrays[name] if details.covariance else None for name in ("stderr", "intercept_stderr")
    ]
    model = Fit(
        Status(document["status"]),
        document["message"],
        _checks.whole("its n_iter", document["n_iter"]),
        archives.read_setting(document["method"]),
        History(arrays["loss"], arrays["grad_norm"], arrays["learning_rate"], arrays.get("path")),
        archives.read_setting(document["loss"]),
        arrays["coef"],
        _plain(arrays["intercept"]),
        float(document["objective"]),
        document["rank"],
        None if dependent is None else tuple(dependent),
        None if classes is None else archives.read_labels(classes),
        details,
        None if encoding is None else archives.read_encoding(encoding),
        errors[0],
        _plain(errors[1]),
        arrays.get("contrast_stderr"),
        _correlation=arrays.get("correlation"),
    )
    if model.encoding and "formula" in document:
        from gdfast._results.formula_storage import with_formula

        model.encoding = with_formula(model.encoding, document["formula"])
    if document.get("cv"):
        model.cv = _build_cv(model, document["cv"], arrays)
    _check(model)
    return model


def _build_cv(model: Fit, described: dict[str, Any], arrays: dict[str, Any]) -> CrossValidation:
    unit = model.details._replace(l1=_plain(arrays["cv_l1"]), l2=_plain(arrays["cv_l2"]))
    failures = {int(k): (Status(s), text) for k, (s, text) in described["failures"].items()}
    points = {name: arrays[f"cv_{name}"] for name in _PATH_ARRAYS}
    template = dataclasses.replace(model, details=unit)
    path = PenaltyPath(**points, failures=failures, template=template)
    return CrossValidation(path, arrays["cv_scores"], described["rule"])


def _check(model: Fit) -> None:
    """Refuse a model that no fit could have made, since it would predict nonsense."""
    family, shape = read_loss(model.loss), model.coef.shape
    if not (np.isfinite(model.coef).all() and np.isfinite(model.intercept).all()):
        raise ValueError("its coefficients are not all finite")
    n_classes = 0 if model.classes is None else len(model.classes)
    outputs = (n_classes,) if family.has_output_per_class else ()
    d = len(model.encoding.feature_names) if model.encoding else shape[-1]
    expected: list[tuple[Any, tuple[int, ...]]] = [
        (model.coef, (*outputs, d)),
        (model.intercept, outputs),
        (model.stderr, shape),
        (model.intercept_stderr, outputs),
        (model.contrast_stderr, (*outputs, *outputs, d + 1)),
    ]
    details = model.details
    per_column: list[Any] = [details.l1, details.l2, details.spreads, *(details.bounds or ())]
    if model._correlation is not None:
        expected += [
            (model._correlation, (len(shown_parameters(model)) * (sum(outputs) or 1),) * 2)
        ]
    expected += [(values, (d,)) for values in per_column if np.ndim(values)]
    if model.cv:
        path, count = model.cv.path, len(model.cv.strengths)
        expected += [(path.coef, (count, *shape)), (path.intercept, (count, *outputs))]
        expected += [(v, (count,)) for v in (path.objective, path.grad_norm, model.cv.scores[0])]
    if n_classes != (sum(outputs) if outputs else 2 * family.has_classes) or any(
        values is not None and np.shape(values) != wanted for values, wanted in expected
    ):
        raise ValueError("its parts do not agree in size")


def _plain(array: Any) -> Any:
    return array.item() if array is not None and not array.ndim else array
