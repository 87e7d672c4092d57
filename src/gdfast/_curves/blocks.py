"""Fit many curves, with one call of the model for a block of them if the model allows that."""

from collections.abc import Callable
from contextlib import suppress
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
_ALL = slice(0, None)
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
    max_eval: int  # for each curve, or 0 for no limit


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


def new_search(residuals: Residuals, box: Box | None, control: Control, max_eval: int) -> Search:
    lower, upper = box or (None, None)
    residuals.max_eval = max_eval
    return Search(residuals, lower, upper, control)


def fit_curves(task: Task, absolute: bool) -> tuple[Solutions, Search]:
    """The solutions, and a search. If there is one curve, its monitor has the history."""
    count, m = task.curves.y.shape
    solutions = Solutions(count, task.starts.shape[1], absolute)
    if count == 1:
        return solutions, _fit_part(task, _ALL, solutions, None)
    if _PER_CALL // m >= _LEAST_SEARCHES:
        with suppress(_NotBroadcasting):
            return solutions, _fit_parts(task, solutions, _BlockModel(task.model, m))
    return solutions, _fit_parts(task, solutions, None)


def _fit_parts(task: Task, solutions: Solutions, block: _BlockModel | None) -> Search:
    count, m = task.curves.y.shape
    per_part = _PER_PART // m or 1
    for first in range(0, count, per_part):
        last = _fit_part(task, slice(first, first + per_part), solutions, block)
        last.release()
    return last


def _fit_part(task: Task, rows: slice, solutions: Solutions, block: _BlockModel | None) -> Search:
    model, jac, curves, starts, box, control, max_eval = task
    x, y, weights = curves.part(rows)
    jacobian = jac and partial(_jacobian, task, x, weights)
    arguments = model, jacobian, x, y, weights, starts.shape[1], read_values
    if block is None:
        searches = [new_search(CurveResiduals(*arguments), box, control, max_eval)]
    else:
        residuals, m = BlockResiduals(*arguments), y.shape[1]
        residuals.use(partial(block, x), _PER_CALL // m)
        together = min(max(_PER_ROUND // m, _LEAST_SEARCHES), len(y))
        searches = [new_search(residuals, box, control, max_eval) for _ in range(together)]
    starts = starts[rows] if len(starts) > 1 else starts
    search.solve(searches, starts, len(y), examine, solutions, rows.start)
    for ended in searches[1:]:
        ended.release()
    return searches[0]


def _jacobian(
    task: Task, x: list[Any], weights: "Floats | None", curve: int, point: Floats
) -> Floats:
    assert task.jac is not None
    columns = read_jacobian(task.jac(x[curve % len(x)], *point), task.curves.y.shape[1], len(point))
    return columns if weights is None else columns * weights[curve % len(weights)]
