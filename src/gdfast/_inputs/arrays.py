"""Converting the user's arguments to NumPy arrays, with errors that say which value is wrong.

`dropped` is a mask of the rows of zero weight, or None. Those rows may hold missing values.
"""

import math
from collections.abc import Sequence
from numbers import Complex, Number, Real
from typing import Any, NoReturn

import numpy as np

from gdfast import _checks
from gdfast._data.data import Data
from gdfast._data.tables import Sparse, Table, row_slices
from gdfast._inputs import series
from gdfast._inputs.containers import form_of, is_a, only_column, unwrap
from gdfast._inputs.encoding import Encoding
from gdfast._types import Array, Floats

_FLOAT64 = np.dtype(np.float64)
_NOT_REAL = {
    "c": "complex numbers. Pass the real and imaginary parts as separate columns",
    "U": "text. Convert it to numbers, or one-hot encode it",
    "M": "dates. Convert them to numbers, such as days since a start",
    "m": "durations. Convert them to numbers, such as seconds",
}
_NOT_REAL["S"] = _NOT_REAL["T"] = _NOT_REAL["U"]


def _describe_index(index: tuple[Any, ...]) -> str:
    if len(index) > 2:
        return f"index {tuple(map(int, index))}"
    return ", ".join(f"{axis} {i}" for axis, i in zip(("row", "column"), index, strict=False))


def as_real(name: str, value: Any, dropped: "Array | None" = None) -> Array:
    """An array of real numbers, in the type and layout that they came in."""
    if type(value) is not np.ndarray:
        value = as_array(name, value, dropped)
    kind = value.dtype.kind
    if kind in "fiub":
        return value
    if kind == "O":
        return _from_objects(name, value, dropped)
    raise TypeError(
        f"{name} holds {_NOT_REAL.get(kind, f'{value.dtype} values. Pass real numbers')}."
    )


def as_array(name: str, value: Any, dropped: "Array | None" = None) -> Array:
    """An array of any type. Masked entries are refused, except in the dropped rows."""
    if type(value) is np.ndarray:
        return value
    form = form_of(value := unwrap(value))
    if form == "series":
        return series.to_numpy(value)
    if form == "frame" and (column := only_column(value)) is not None:
        return series.to_numpy(column)[:, None]
    if form == "sparse":
        raise TypeError(f"{name} is a sparse matrix, which only X may be. Pass {name}.toarray().")
    if form == "lazy":
        raise TypeError(f"{name} is a lazy frame. Pass {name}.collect().")
    try:
        array, mask = with_mask(value)
    except ValueError as error:
        raise ValueError(f"{name} is not rectangular. Give every row the same length.") from error
    if mask is None or not mask.any():
        return array
    is_kept = mask & ~_in_rows(dropped, mask)
    if is_kept.any():
        where = _describe_index(np.unravel_index(is_kept.argmax(), mask.shape))
        raise ValueError(f"{name} has a masked entry at {where}. Drop or fill the masked entries.")
    return np.where(mask, np.zeros((), array.dtype), array)


def with_mask(value: Any) -> "tuple[Array, Array | None]":
    """The values, and the mask that NumPy's conversion would lose."""
    if not isinstance(value, (list, tuple)):
        is_masked = is_a(value, "numpy.ma", "MaskedArray")
        return np.asarray(value), np.ma.getmask(value) if is_masked else None
    kinds = set(map(type, value))
    if any(issubclass(kind, np.ndarray) and kind is not np.ndarray for kind in kinds):
        rows = [np.ma.getdata(row) for row in value]
        return np.array(rows), np.array([np.ma.getmaskarray(row) for row in value])
    array = np.asarray(value)
    if array.dtype.kind in "US":  # NumPy turns any NaN or number in a list of text into text.
        objects = np.array(value, object)
        text = str if array.dtype.kind == "U" else bytes
        if not all(issubclass(kind, text) for kind in set(map(type, objects.flat))):
            return objects, None
    return array, None


def _in_rows(dropped: "Array | None", values: Array) -> Array:
    """A mask of the entries in the dropped rows. A mismatch of lengths is reported elsewhere."""
    if dropped is None or values.shape[:1] != dropped.shape:
        return np.zeros(values.shape, bool)
    return np.broadcast_to(dropped.reshape(-1, *[1] * (values.ndim - 1)), values.shape)


def zero_dropped(name: str, value: Any, dropped: "Array | None") -> Array:
    """The values as an array, with zeros in the dropped rows, whatever those held."""
    values = as_array(name, value, dropped)
    if dropped is None:
        return values
    values = values.copy()
    values[_in_rows(dropped, values)] = np.zeros((), values.dtype)
    return values


def is_real_type(kind: type) -> bool:
    is_decimal = issubclass(kind, Number) and not issubclass(kind, Complex)
    return is_decimal or issubclass(kind, Real | np.bool_)


def is_numeric(values: Array) -> bool:
    if values.dtype.kind != "O":
        return values.dtype.kind in "biufc"
    # The first value rules out a column of text without a pass over it.
    return all(all(map(is_real_type, set(map(type, v)))) for v in (values.flat[:1], values.flat))


def _from_objects(name: str, values: Array, dropped: "Array | None") -> Floats:
    if dropped is not None:
        values, is_dropped = values.copy(), _in_rows(dropped, values)
        values[is_dropped] = [v if is_real_type(type(v)) else 0 for v in values[is_dropped]]
    if not is_numeric(values):
        index, value = next((i, v) for i, v in np.ndenumerate(values) if not is_real_type(type(v)))
        where = f" at {_describe_index(index)}" if index else ""
        raise TypeError(
            f"{name} holds {value!r:.60}{where}, which is not a real number. "
            "Convert text to numbers, and drop or fill missing values."
        )
    try:
        return values.astype(np.float64)
    except OverflowError as error:
        raise ValueError(f"{name} holds a number too large for float64. Rescale it.") from error


def one_per_row(name: str, vector: Array, size: int, per: str = "row") -> Array:
    if vector.ndim != 1:
        if vector.ndim > 2 or vector.shape[1:] not in ((), (1,)):
            raise ValueError(
                f"{name} must be a vector with one value per {per} of X, but its shape is "
                f"{vector.shape}."
            )
        vector = vector.reshape(-1)
    if len(vector) != size:
        raise ValueError(
            f"{name} has length {len(vector)}, but X has {size} {per}s. Give one value per {per}."
        )
    return vector


def as_vector(name: str, value: Any, size: int, per: str = "row") -> Floats:
    """A contiguous float64 vector, with one value per row or column of X."""
    if type(value) is not np.ndarray or value.dtype is not _FLOAT64 or value.shape != (size,):
        value = one_per_row(name, as_real(name, value), size, per)
    flags = value.flags
    if value.dtype is _FLOAT64 and flags.c_contiguous and flags.aligned:
        return value
    with np.errstate(over="ignore"):  # The first pass over the rows reports any infinity.
        return value.astype(np.float64, order="C")


def per_row(name: str, value: Any, n_rows: int) -> Floats:
    """Like `as_vector`, but one number serves for all the rows."""
    value = as_real(name, value)
    return as_vector(name, np.broadcast_to(value, n_rows) if value.ndim == 0 else value, n_rows)


def require_finite(name: str, values: Table, names: "Sequence[str] | None" = None) -> None:
    """Name the first NaN or infinity. That takes a pass, so X is checked only if a fit fails."""
    index = _first_non_finite(values)
    if index is None:
        return
    is_nan = np.isnan(values[np.array(index[:1])][(0, *index[1:])])
    if names is None:
        what = "NaN" if is_nan else "infinity"
        raise ValueError(
            f"{name} has {what} at {_describe_index(index)}. Drop or fill such values."
        )
    what = "a missing value (NaN)" if is_nan else "infinity"
    raise ValueError(f"Column {names[index[1]]!r} has {what} at row {index[0]}. Drop or fill it.")


def _first_non_finite(values: Table) -> tuple[int, ...] | None:
    if isinstance(values, Sparse):
        entry = _first_non_finite(values.values)
        if entry is None:
            return None
        return int(np.searchsorted(values.starts, entry[0], "right")) - 1, values.columns[entry[0]]
    for rows in row_slices(values):
        is_finite = np.isfinite(values[rows])
        if not is_finite.all():
            row, *rest = np.unravel_index(is_finite.argmin(), is_finite.shape)
            return (int(row) + rows.start, *map(int, rest))
    return None


def by_output(intercept: Any, coef: Floats) -> Floats:
    """A row per output, with its intercept first."""
    return np.column_stack([np.atleast_1d(intercept), np.atleast_2d(coef)])


def thread_count(n_threads: Any) -> int:
    """The checked `n_threads` argument, with 0 for the default."""
    return 0 if n_threads is None else _checks.count("n_threads", n_threads, low=1)


def read_weights(sample_weight: Any, n_rows: int) -> "Floats | None":
    if sample_weight is None:
        return None
    weight = per_row("sample_weight", sample_weight, n_rows)
    check_weights(weight)
    return weight


def check_weights(weight: Floats) -> None:
    if weight.min() >= 0 and weight.max() < math.inf:
        return
    require_finite("sample_weight", weight)
    row = int((weight < 0).argmax())
    raise ValueError(
        f"sample_weight is negative at row {row} ({weight[row]:g}). Weights must be at least 0."
    )


def explain_non_finite(data: Data, y: Any, offset: Any, encoding: Encoding | None) -> NoReturn:
    """Raise the error for a pass whose sums were not finite."""
    require_finite("X", data.X, encoding.feature_names if encoding else None)
    dropped = None if data.weight is None else data.weight == 0
    if not np.isfinite(data.y).all():
        require_finite("y", as_vector("y", zero_dropped("y", y, dropped), data.n_rows))
    if offset is not None:
        require_finite(
            "offset", per_row("offset", zero_dropped("offset", offset, dropped), data.n_rows)
        )
    refuse_overflow()


def refuse_overflow() -> NoReturn:
    raise ValueError(
        "The objective or a coefficient overflows float64. Rescale X and y to magnitudes between "
        "1e-150 and 1e150, and check any offset or coefficients that you pass."
    ) from None
