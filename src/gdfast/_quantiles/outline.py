"""Where the columns and the targets lie, by medians of a few rows, which no outlier can move."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse, take_rows
from gdfast._quantiles.exact import COUNTED, residuals_at, typical_size
from gdfast._types import Floats, Indices

_CENTRE_ROWS, _TARGET_ROWS = 15, 1024
_GOLDEN_RATIO = 0.6180339887498949


class Outline(NamedTuple):
    """`intercept` is near the quantile of y, and `spread` is y's about its median, or 0.

    Without an intercept, all are taken about zero. A sparse column with gaps also has no `centre`.
    """

    centre: Floats
    intercept: float
    spread: float

    @classmethod
    def of(cls, data: Data, level: float, fit_intercept: bool) -> "Outline":
        centre, y = data.gather(partial(_of_part, fit_intercept), _merge)
        y.sort()
        middle, intercept = y[[len(y) // 2, int(level * (len(y) - 1))]] * fit_intercept
        spread = typical_size(y - middle)
        reach = COUNTED * spread  # An extreme quantile of so few targets may well be an outlier.
        return cls(centre, float(min(max(intercept, middle - reach), middle + reach)), spread)


def scattered(count: int) -> Floats:
    """Evenly spread numbers from 0 to 1, in an order that no period in the data can match."""
    multiples = np.arange(count) * _GOLDEN_RATIO
    return multiples - np.floor(multiples)


def _some(n: int, count: int) -> Indices:
    if n <= count:
        return np.arange(n)
    return ((np.arange(count) + scattered(count)) * (n / count)).astype(np.intp)


def _of_part(fit_intercept: bool, data: Data) -> tuple[Floats, Floats]:
    rows, centre = _some(data.n_weighted, _TARGET_ROWS), np.zeros(data.n_cols)
    if data.weight is not None:
        rows = np.flatnonzero(data.weight)[rows]
    columns = data.full_columns if isinstance(data.X, Sparse) else slice(None)
    if fit_intercept:
        table = take_rows(data.X, rows[_some(len(rows), _CENTRE_ROWS)])[:][:, columns]
        centre[columns] = np.sort(table, axis=0)[len(table) // 2]
    return centre, data.y[rows]


def _merge(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    y = np.concatenate([first[1], second[1]])
    return first[0] * (second[0] != 0), y[_some(len(y), _TARGET_ROWS)]


def typical_residual(x: Floats, data: Data) -> float:
    residuals = residuals_at(x, data)
    return typical_size(residuals if data.weight is None else residuals[data.weight > 0])
