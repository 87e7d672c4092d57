"""The data of `curve_fit`: `x`, one or many curves `y`, and their errors `sigma`."""

from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.containers import is_series
from gdfast._types import Array, Floats

_FLOAT64 = np.dtype(np.float64)


class Curves(NamedTuple):
    """`y` has a row per curve. `sigma` has one row or one per curve, and so has `x` if `own_x`.

    With a `whitener`, the model is fitted to `y @ whitener`.
    """

    x: Any
    y: Array
    sigma: "Array | None"
    own_x: bool = False
    whitener: "Floats | None" = None

    def part(self, rows: slice) -> "tuple[list[Any], Floats, Floats | None]":
        """Some curves in float64: a list of `x` for the model to keep, `y`, and the weights."""
        x = self.x[rows] if self.own_x else self.x
        if type(x) is np.ndarray:
            x = x.copy()
        weights = None
        if self.sigma is not None:
            sigma = self.sigma[rows] if len(self.sigma) > 1 else self.sigma
            weights = np.divide(1, np.where(sigma > 0, sigma, np.nan), dtype=float, order="C")
        y = np.ascontiguousarray(self.y[rows], _FLOAT64)
        if weights is not None and not weights.all():
            y = np.where(weights == 0, 0, y)  # A point that is left out may be missing.
        if self.whitener is not None:
            y = y @ self.whitener
        return list(x) if self.own_x else [x], y, weights


def read_x(x: Any) -> Any:
    """Numbers become a float64 array, as in SciPy. Anything else is for the model to read."""
    if type(x) is np.ndarray and x.dtype is _FLOAT64:
        return x
    if not (isinstance(x, (np.ndarray, list, tuple, range)) or is_series(x)):
        return x
    if isinstance(x, (list, tuple)) and len({getattr(part, "shape", ()) for part in x}) > 1:
        return x
    array = arrays.as_array("x", x)
    is_real = array.dtype.kind != "c" and arrays.is_numeric(array)
    return array.astype(float) if is_real else x


def read_curves(x: Any, y: Any, sigma: Any) -> "tuple[Curves, bool, Floats | None]":
    """The data, whether they are many curves, and the covariance of the points if one was given."""
    values = arrays.as_real("y", y)
    if values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"y must be one curve, or a 2-D array with a curve per row, but its shape is "
            f"{values.shape}."
        )
    is_many = values.ndim == 2 and values.shape[1] > 1  # A column is one curve.
    if not is_many:
        require_aligned(x, y=y, sigma=sigma)
        values = values.reshape(1, -1).copy()  # The result keeps it.
    if sigma is None:
        return Curves(read_x(x), values, None), is_many, None
    errors, (count, m) = arrays.as_real("sigma", sigma), values.shape
    if errors.shape == (m, m) and not (is_many and count == m) and m > 1:
        return Curves(read_x(x), values, None), is_many, errors.astype(float)
    if errors.shape == (m, 1) and not is_many:
        errors = errors.T
    if errors.shape not in ((), (1,), (m,), (1, m), (count, m), (count, 1)):
        raise ValueError(
            f"sigma must be one number, one per point of y, or the points' covariance of shape "
            f"{(m, m)}, but its shape is {errors.shape}."
        )
    errors = np.atleast_2d(errors)
    if len(errors) == 1 and not errors.min() > 0:
        point = int((errors > 0).argmin())
        raise ValueError(
            f"sigma must be above 0, but it is {errors.item(point):g} at point {point}. An "
            "infinite sigma leaves a point out."
        )
    return Curves(read_x(x), values, np.broadcast_to(errors, (len(errors), m))), is_many, None


def whitener_of(covariance: Floats) -> Floats:
    """The W for which `residuals @ W` are independent, with a variance of 1."""
    arrays.require_finite("sigma", covariance)
    try:
        if np.abs(covariance - covariance.T).max() <= 1e-8 * np.abs(covariance).max():
            return np.linalg.inv(np.linalg.cholesky(covariance)).T
    except np.linalg.LinAlgError:
        pass
    raise ValueError(
        "A square sigma is the covariance of the points, and must be symmetric and positive "
        "definite. For independent errors, pass their standard deviations as a vector."
    )
