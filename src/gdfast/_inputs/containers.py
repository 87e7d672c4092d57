"""Which kind of container a value is, told by its type.

Attributes cannot tell, since a pandas frame has one for each column. NumPy's arrays and Python's
own types are recognised without importing anything.
"""

import sys
from enum import Enum, auto
from typing import Any

import numpy as np


class Form(Enum):
    FRAME = auto()
    SERIES = auto()
    NARWHALS = auto()
    LAZY = auto()
    DASK = auto()
    SPARSE = auto()
    OTHER = auto()


_FORMS: dict[type, Form] = {}


def form_of(value: Any) -> Form:
    form = _FORMS.get(type(value))
    if form is None:
        form = _FORMS[type(value)] = _classify(value)
    return form


def _classify(value: Any) -> Form:
    if isinstance(value, (np.ndarray, np.generic)) or type(value).__module__ == "builtins":
        return Form.OTHER
    if is_a(value, "scipy.sparse", "sparray") or is_a(value, "scipy.sparse", "spmatrix"):
        return Form.SPARSE
    if is_a(value, "dask.base", "DaskMethodsMixin"):
        return Form.DASK
    import narwhals as nw

    if isinstance(value, (nw.DataFrame, nw.Series)):
        return Form.NARWHALS
    if nw.dependencies.is_into_dataframe(value) or is_a(value, "pyarrow", "RecordBatch"):
        return Form.FRAME
    if nw.dependencies.is_into_series(value) or is_a(value, "pyarrow", "Array"):
        return Form.SERIES
    is_lazy = isinstance(nw.from_native(value, pass_through=True), nw.LazyFrame)
    return Form.LAZY if is_lazy else Form.OTHER


def is_a(value: Any, module: str, name: str) -> bool:
    """Like `isinstance`. No value can be of a type whose module has not been imported."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def unwrap(value: Any) -> Any:
    """The frame or series inside one of narwhals'. Anything else is returned as it is."""
    return value.to_native() if form_of(value) is Form.NARWHALS else value


def is_frame(value: Any) -> bool:
    return form_of(unwrap(value)) is Form.FRAME


def is_series(value: Any) -> bool:
    return form_of(unwrap(value)) is Form.SERIES


def is_dask(value: Any) -> bool:
    return form_of(value) is Form.DASK


def is_sparse(value: Any) -> bool:
    return form_of(value) is Form.SPARSE


def index_of(value: Any) -> Any:
    """The row labels of a frame or series like those of pandas, or None."""
    value = unwrap(value)
    if form_of(value) not in (Form.FRAME, Form.SERIES):
        return None
    is_unlabelled = type(value).__module__.startswith(("polars.", "pyarrow."))
    return None if is_unlabelled else getattr(value, "index", None)
