"""Fit many curves, with one call of the model for a block of them if the model allows that."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._curves import search
from gdfast._curves.search import BlockResiduals, CurveResiduals, Residuals, Search, Solutions
from gdfast._inputs import arrays
from gdfast._inputs.box import Box
from gdfast._inputs.curves import Curves
from gdfast._solvers.control import Control
from gdfast._types import Floats

# Numbers of values. The model's temporary arrays stay below the 128 kB from which malloc maps new
# pages for each, and the searches that run together stay in the cache.
_PER_CALL, _PER_ROUND = 16_000, 4096
_PER_PART = 1 << 18  # of y: it is converted to float64 in parts
_LEAST_SEARCHES = 2
_CHECKED_CALLS, _CHECK_EVERY = 6, 32
_ROUNDING = 1e-12  # of a curve's largest value: vector and scalar arithmetic differ by less


class Task(NamedTuple):
    """`starts` has one row, or one per curve. `model` and `jac` take parameters by position."""

    model: Callable[..., Any]
    jac: Callable[..., Any] | None
    curves: Curves
    starts: Floats
    box: Box | None
    control: Control


class _NotBroadcasting(Exception):
    """The model's values for a block are not those that it gives curve by curve."""


class _BlockModel:
    """Calls the model with a column for each parameter, and now and then checks some rows."""

    def __init__(self, model: Callable[..., Any], size: int) -> None:
        self.model, self.size, self.n_calls = model, size, 0

    def __call__(self, x: list[Any], columns: list[Floats], curves: list[int] | None) -> Floats:
        try:
            return self._checked_values(x, columns, curves)
        except Exception as error:  # If the fault is the model's own, single calls raise it again.
            raise _NotBroadcasting from error

    def _checked_values(
        self, x: list[Any], columns: list[Floats], curves: list[int] | None
    ) -> Floats:
        count = len(columns[0])
        values = self.model(x[0] if curves is None else np.array([x[k] for k in curves]), *columns)
        is_array = type(values) is np.ndarray and values.dtype.kind == "f"
        if not is_array or values.shape != (count, self.size):
            raise _NotBroadcasting
        values = np.ascontiguousarray(values, float)
        self.n_calls += 1
        is_due = self.n_calls <= _CHECKED_CALLS or not self.n_calls % _CHECK_EVERY
        if is_due or values.item(0) != values.item(0):  # One curve's NaN may have spread to all.
            values = values.copy()  # The model may reuse its output.
            for k in (0, count // 2, count - 1):
                alone = self.model(x[curves[k] if curves else 0], *(c[k, 0] for c in columns))
                _require_same(values[k], read_values(alone, self.size))
        return values


def _require_same(row: Floats, alone: Floats) -> None:
    if not (row == alone).all():
        allowed = _ROUNDING * np.abs(alone[np.isfinite(alone)]).max(initial=0)
        if not np.allclose(row, alone, rtol=0, atol=allowed, equal_nan=True):
            raise _NotBroadcasting


def read_values(values: Any, size: int) -> Floats:
    """What a model returned, as one float64 per point. One number serves for all."""
    if values is None:
        raise TypeError("model must return the value at each x, but it returned None.")
    values = arrays.as_real("The result of model", values)
    if values.shape not in ((size,), (), (1,), (size, 1), (1, size)):
        raise ValueError(
            f"model must return one value for each of the {size:,} points of a curve, but its "
            f"result has the shape {values.shape}. A 2-D y holds one curve per row; to fit one "
            "surface, flatten both y and the model's result."
        )
    return np.ascontiguousarray(np.broadcast_to(values.ravel(), size), float)


def read_jacobian(matrix: Any, m: int, n: int) -> Floats:
    """The columns of what `jac` returned, as rows."""
    matrix = arrays.as_real("The result of jac", matrix)
    is_vector = matrix.size == m * n and 1 in (m, n)
    if not is_vector and (matrix.shape[:1] != (m,) or matrix.size != m * n):
        raise ValueError(
            f"jac must return the shape {(m, n)}, with a row per residual and a column per "
            f"unknown, but its result has the shape {matrix.shape}."
        )
    return np.ascontiguousarray(matrix.reshape(m, n).T, float)


def examine(doubtful: Search) -> None:
    from gdfast._curves import examination  # Most runs never need it.

    examination.examine(doubtful)


def start_searches(
    residuals: Residuals, box: Box | None, control: Control, count: int
) -> list[Search]:
    lower, upper = box or (None, None)
    return [Search(residuals, lower, upper, control) for _ in range(count)]


def fit_curves(task: Task, absolute: bool) -> tuple[Solutions, Search]:
    """The solutions, and a search. If there is one curve, its monitor has the history."""
    (count, m), n = task.curves.y.shape, task.starts.shape[1]
    solutions = Solutions(count, n, absolute)
    if min(count, _PER_CALL // m) >= _LEAST_SEARCHES:
        try:
            return solutions, _fit_parts(task, solutions, _BlockModel(task.model, m))
        except _NotBroadcasting:
            pass
    return solutions, _fit_parts(task, solutions, None)


def _fit_parts(task: Task, solutions: Solutions, block: _BlockModel | None) -> Search:
    (count, m), n = task.curves.y.shape, task.starts.shape[1]
    per_part, searches = _PER_PART // m or 1, list[Search]()
    for first in range(0, count, per_part):
        for ended in searches:
            ended.release()
        rows = slice(first, first + per_part)
        x, y, weights = task.curves.part(rows)
        jacobian = task.jac and partial(_jacobian, task, x, weights)
        arguments = task.model, jacobian, x, y, weights, n, read_values
        residuals, together = (BlockResiduals if block else CurveResiduals)(*arguments), 1
        if block and isinstance(residuals, BlockResiduals):
            residuals.use(partial(block, x), _PER_CALL // m)
            together = min(max(_PER_ROUND // m, _LEAST_SEARCHES), len(y))
        searches = start_searches(residuals, task.box, task.control, together)
        starts = task.starts[rows] if len(task.starts) > 1 else task.starts
        search.solve(searches, starts, len(y), examine, solutions, first)
    for ended in searches[1:]:
        ended.release()
    return searches[0]


def _jacobian(
    task: Task, x: list[Any], weights: "Floats | None", curve: int, point: Floats
) -> Floats:
    assert task.jac is not None
    columns = read_jacobian(task.jac(x[curve % len(x)], *point), task.curves.y.shape[1], len(point))
    return columns if weights is None else columns * weights[curve % len(weights)]
