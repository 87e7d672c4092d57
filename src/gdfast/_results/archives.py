"""What all saved files share: the archive, and settings, labels and encodings as JSON."""

import dataclasses
import io
import json
import os
import secrets
import shutil
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from gdfast import losses, methods, schedules
from gdfast._inputs.encoding import Encoding, Levels, Shares, Variable, as_key
from gdfast._results.runs import UnsavedSchedule
from gdfast._types import Array

VERSION = 2
_SETTINGS = {
    **{name: getattr(methods, name) for name in ("GD", "SGD", "Adam", "Newton", "BFGS", "LBFGS")},
    **{name: getattr(schedules, name) for name in schedules.__all__},
    **{kind.__name__: kind for kind in losses.LossSettings.__subclasses__()},
    "UnsavedLoss": losses.UnsavedLoss,
    "UnsavedSchedule": UnsavedSchedule,
}


def write(
    path: "str | os.PathLike[str]", document: dict[str, Any], contents: dict[str, Any]
) -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".gdfast-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if target.exists():  # This comes first, so that a private model is never exposed.
                shutil.copymode(target, draft)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr(zipfile.ZipInfo("model.json"), json.dumps(document, indent=1))
                for name, values in contents.items():
                    if values is not None:
                        entry = zipfile.ZipInfo(f"{name}.npy")
                        if name == "cv_coef":  # A lasso's path is mostly zeros.
                            entry.compress_type = zipfile.ZIP_DEFLATED
                        with archive.open(entry, "w", force_zip64=True) as member:
                            np.lib.format.write_array(member, np.asarray(values, "<f8"))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def read_arrays(archive: zipfile.ZipFile) -> dict[str, Any]:
    """Each member is read whole before it is parsed, since that tests its checksum."""
    return {
        name.removesuffix(".npy"): np.lib.format.read_array(
            io.BytesIO(archive.read(name)), allow_pickle=False
        ).astype(float, casting="same_kind")
        for name in archive.namelist()
        if name != "model.json"
    }


def describe_setting(setting: Any) -> Any:
    if type(setting) in _SETTINGS.values():
        fields = {
            f.name: describe_setting(getattr(setting, f.name)) for f in dataclasses.fields(setting)
        }
        return {"type": type(setting).__name__, **fields}
    if isinstance(setting, losses.Loss):
        return describe_setting(losses.UnsavedLoss.of(setting))
    if callable(setting):
        return describe_setting(UnsavedSchedule.of(setting))
    return setting if setting is None or isinstance(setting, str) else np.asarray(setting).item()


def read_setting(described: Any) -> Any:
    if not isinstance(described, dict):
        return described
    fields = {name: read_setting(value) for name, value in described.items() if name != "type"}
    return _SETTINGS[described["type"]](**fields)


def describe_labels(classes: Any) -> dict[str, Any]:
    is_time, is_bytes = classes.dtype.kind in "mM", isinstance(classes[0], bytes)
    values = (classes.astype(np.int64) if is_time else classes).tolist()
    values = [value.decode("latin-1") if is_bytes else as_key(value) for value in values]
    dtype = classes.dtype.str if classes.dtype.kind in "biufUSmM" else "O"
    return {"dtype": dtype, "bytes": is_bytes, "values": values}


def read_labels(described: dict[str, Any]) -> Array:
    values = [v.encode("latin-1") if described["bytes"] else v for v in described["values"]]
    return np.array(values, described["dtype"])


def describe_encoding(encoding: Encoding | None) -> list[dict[str, Any]] | None:
    return None if encoding is None else [v._asdict() for v in encoding.variables]


def read_encoding(variables: list[dict[str, Any]]) -> Encoding:
    return Encoding(tuple(map(read_variable, variables)))


def read_variable(fields: dict[str, Any]) -> Variable:
    variable = Variable(**with_tuples(fields))
    levels = None if variable.levels is None else Levels(variable.levels)
    shares = None if variable.shares is None else Shares(variable.shares)
    return variable._replace(levels=levels, shares=shares)


def with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in fields.items()}
