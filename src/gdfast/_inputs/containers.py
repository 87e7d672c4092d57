"""Recognising the user's containers: frames, series, sparse matrices and Dask collections.

Only the type is examined. `hasattr` would mislead, since a pandas frame has an attribute for each
of its columns. NumPy's arrays and Python's own types are recognised without importing anything.
"""

import sys
from collections import Counter
from typing import Any, Literal

import numpy as np

Form = Literal["frame", "series", "narwhals", "lazy", "dask", "sparse", "other"]
_FORMS: dict[type, Form] = {}


def form_of(value: Any) -> Form:
    form = _FORMS.get(type(value))
    if form is None:
        form = _FORMS[type(value)] = _classify(value)
    return form


def _classify(value: Any) -> Form:
    if isinstance(value, (np.ndarray, np.generic)) or type(value).__module__ == "builtins":
        return "other"
    if is_a(value, "scipy.sparse", "sparray") or is_a(value, "scipy.sparse", "spmatrix"):
        return "sparse"
    if is_a(value, "dask.base", "DaskMethodsMixin"):
        return "dask"
    import narwhals as nw

    if isinstance(value, (nw.DataFrame, nw.Series)):
        return "narwhals"
    if nw.dependencies.is_into_dataframe(value) or is_a(value, "pyarrow", "RecordBatch"):
        return "frame"
    if nw.dependencies.is_into_series(value) or is_a(value, "pyarrow", "Array"):
        return "series"
    is_lazy = isinstance(nw.from_native(value, pass_through=True), nw.LazyFrame)
    return "lazy" if is_lazy else "other"


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance(value, module.name)`, which is False if the module has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def unwrap(value: Any) -> Any:
    """The native frame or series inside a narwhals wrapper. Anything else is returned as it is."""
    return value.to_native() if form_of(value) == "narwhals" else value


def is_frame(value: Any) -> bool:
    return form_of(unwrap(value)) == "frame"


def is_series(value: Any) -> bool:
    return form_of(unwrap(value)) == "series"


def is_dask(value: Any) -> bool:
    return form_of(value) == "dask"


def is_sparse(value: Any) -> bool:
    return form_of(value) == "sparse"


def index_of(value: Any) -> Any:
    """The row labels of a frame or series like those of pandas, or None."""
    value = unwrap(value)
    if form_of(value) not in ("frame", "series"):
        return None
    is_unlabelled = type(value).__module__.startswith(("polars.", "pyarrow."))
    return None if is_unlabelled else getattr(value, "index", None)


def column_names(X: Any) -> list[Any]:
    """Those of a pandas, polars or PyArrow frame. In all of them, `X[name]` is then a column."""
    names = X.column_names if type(X).__module__.startswith("pyarrow.") else X.columns
    names = names if type(names) is list else names.tolist()
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"X has the column {name!r} more than once. Rename or drop the copy.")
    return names


def only_column(value: Any) -> Any:
    """The series in a frame of one column, or None for anything else."""
    if not (is_frame(value) and value.shape[1] == 1):
        return None
    frame = unwrap(value)
    return frame[column_names(frame)[0]]
