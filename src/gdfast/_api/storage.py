"""Saved models: a zip archive of one JSON document and some .npy arrays. See docs/saving.md."""

import dataclasses
import json
import os
import secrets
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from gdfast import methods, schedules
from gdfast._api.model import Details, Fit
from gdfast._api.results import History, Status, UnsavedSchedule
from gdfast._inputs.encoding import Encoding, Variable, as_key

FORMAT, VERSION = "gdfast.Fit", 2
_ARRAYS = ("coef", "intercept", "stderr", "intercept_stderr")
_SETTINGS = {
    **{name: getattr(methods, name) for name in ("GD", "SGD", "Adam", "Newton", "BFGS", "LBFGS")},
    **{name: getattr(schedules, name) for name in schedules.__all__},
    "Huber": methods.Huber,
    "UnsavedSchedule": UnsavedSchedule,
}
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


def save(model: Fit, path: "str | os.PathLike[str]") -> None:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "status": str(model.status),
        "message": model.message,
        "n_iter": model.n_iter,
        "method": _describe(model.method),
        "loss": _describe(model.loss),
        "objective": model.objective,
        "rank": model.rank,
        "dependent_columns": model.dependent_columns,
        "classes": None if model.classes is None else _describe_labels(model.classes),
        "details": model.details._asdict(),
        "encoding": model.encoding and [v._asdict() for v in model.encoding.variables],
    }
    contents = {name: getattr(model, name) for name in _ARRAYS} | model.history._asdict()
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".gdfast-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, indent=1))
                for name, values in contents.items():
                    if values is not None:
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, np.asarray(values, "<f8"))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def load(path: "str | os.PathLike[str]") -> Fit:
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(archive.read("model.json"))
                if document["format"] != FORMAT:
                    raise ValueError(f"its format is {document['format']!r}")
                if document["version"] <= VERSION:
                    return _build(_upgraded(document), _read_arrays(archive))
        except (*_DAMAGE, OSError, MemoryError) as error:
            raise ValueError(
                f"{os.fspath(path)} is damaged, or is not a saved gdfast model: {error}"
            ) from error
    raise ValueError(
        f"{os.fspath(path)} has format version {document['version']}, and this gdfast reads up to "
        f"version {VERSION}. Upgrade gdfast."
    )


def _describe(setting: Any) -> Any:
    if type(setting) in _SETTINGS.values():
        fields = {f.name: _describe(getattr(setting, f.name)) for f in dataclasses.fields(setting)}
        return {"type": type(setting).__name__, **fields}
    if callable(setting):
        return _describe(UnsavedSchedule.of(setting))
    return setting if setting is None or isinstance(setting, str) else np.asarray(setting).item()


def _describe_labels(classes: Any) -> dict[str, Any]:
    values, is_bytes = classes.tolist(), isinstance(classes[0], bytes)
    values = [value.decode("latin-1") if is_bytes else as_key(value) for value in values]
    dtype = classes.dtype.str if classes.dtype.kind in "biufUS" else "O"
    return {"dtype": dtype, "bytes": is_bytes, "values": values}


def _setting(described: Any) -> Any:
    if not isinstance(described, dict):
        return described
    fields = {name: _setting(value) for name, value in described.items() if name != "type"}
    return _SETTINGS[described["type"]](**fields)


def _read_arrays(archive: zipfile.ZipFile) -> dict[str, Any]:
    found = {}
    for name in archive.namelist():
        with archive.open(name) as member:
            if name.endswith(".npy"):
                found[name[:-4]] = np.lib.format.read_array(member, allow_pickle=False).astype(
                    float
                )
            member.read()  # to the end, where the checksum is tested
    return found


def _upgraded(document: dict[str, Any]) -> dict[str, Any]:
    """The document as the present version would have it."""
    if document["version"] == 1 and (encoding := document["encoding"]) is not None:
        document["encoding"] = [
            {
                "name": name,
                "levels": levels,
                "drops_first": bool(levels and encoding["drops_first"]),
            }
            for name, levels in encoding["variables"]
        ]
    return document


def _build(document: dict[str, Any], arrays: dict[str, Any]) -> Fit:
    classes, encoding = document["classes"], document["encoding"]
    if classes is not None:
        values = [v.encode("latin-1") if classes["bytes"] else v for v in classes["values"]]
        classes = np.array(values, classes["dtype"])
    if encoding is not None:
        encoding = Encoding(tuple(Variable(**_with_tuples(fields)) for fields in encoding))
    coef, details, dependent = (
        arrays["coef"],
        Details(**document["details"]),
        document["dependent_columns"],
    )
    if arrays["intercept"].shape != coef.shape[:-1] or (
        encoding and len(encoding.feature_names) != coef.shape[-1]
    ):
        raise ValueError("its parts do not agree in size")
    errors = [arrays[name] if details.covariance else None for name in _ARRAYS[2:]]
    return Fit(
        Status(document["status"]),
        document["message"],
        document["n_iter"],
        _setting(document["method"]),
        History(arrays["loss"], arrays["grad_norm"], arrays["learning_rate"], arrays.get("path")),
        _setting(document["loss"]),
        coef,
        _plain(arrays["intercept"]),
        document["objective"],
        document["rank"],
        None if dependent is None else tuple(dependent),
        classes,
        details,
        encoding,
        errors[0],
        _plain(errors[1]),
    )


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}


def _plain(array: Any) -> Any:
    return array.item() if array is not None and not array.ndim else array
