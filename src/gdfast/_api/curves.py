"""`curve_fit`: a model of the user's own, fitted to one curve or to many."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast import _checks
from gdfast._api.least_squares import DEFAULTS, read_max_eval, require_room
from gdfast._curves.blocks import Task, fit_curves, read_jacobian, read_values
from gdfast._curves.search import Failure
from gdfast._fitting import arguments
from gdfast._inputs import arrays, signatures
from gdfast._inputs.box import read_box, with_labels_as_names
from gdfast._inputs.curves import Curves, read_curves, whitener_of
from gdfast._results import endings
from gdfast._results.curve_fit import CurveFit, Details
from gdfast._results.runs import ConvergenceWarning, Status
from gdfast._runtime.float_errors import quiet_trials
from gdfast._solvers.control import Control
from gdfast._types import Array, Floats, State

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_WEIGHTINGS = (("none", "absolute"), ("relative", "absolute"))  # by `sigma` and `absolute_sigma`


def curve_fit(
    model: Callable[..., Any],
    x: Any,
    y: "ArrayLike",
    p0: Any,
    *,
    sigma: "ArrayLike | None" = None,
    absolute_sigma: bool = False,
    bounds: Any = None,
    jac: Callable[..., Any] | None = None,
    tol: float | None = None,
    max_iter: int | None = None,
    max_eval: int | None = None,
    record_path: bool = False,
    callback: Callable[[State], object] | None = None,
) -> CurveFit:
    """Minimise `sum(((model(x, *params) - y) / sigma) ** 2)`, as `least_squares` does.

    Parameters
    ----------
    model
        `model(x, a, b, ...)` returns the m values of the curve. Its signature gives the names.
    x
        Lists and arrays of numbers reach the model as float64, and anything else as it is. Many
        curves share it, unless it has the shape of `y` and holds a row for each.
    y : array of shape (m,), or (curves, m)
        Each row is fitted on its own. If the model broadcasts, one call serves a block of curves,
        with a column of shape (block, 1) for each parameter.
    p0 : sequence or dict
        The start. Many curves share it, or have a row each. Parameters that have a default and are
        left out keep it.
    sigma : scalar, or array of shape (m,), (curves, m) or (m, m)
        The standard deviations of `y`, or the covariance of its points.
    absolute_sigma
        True takes `sigma` at its word. False scales it so that the reduced chi-square would be 1.
    bounds
        `(lower, upper)`, or `{name: (lower, upper)}`, with None for no bound. Equal bounds fix a
        parameter.
    jac
        `jac(x, a, b, ...)` returns the derivatives of one curve, with the shape (m, parameters).
    tol, max_iter, max_eval
        As for `least_squares`. The limits are for each curve.
    record_path, callback
        As for `least_squares`, and only for one curve.

    Warns
    -----
    ConvergenceWarning
        When a curve did not converge. One warning sums up all the curves.
    UserWarning
        When the data leave some parameters open.

    Examples
    --------
    >>> def decay(t, amount, rate):
    ...     return amount * np.exp(-rate * t)
    >>> curve_fit(decay, [0, 1, 2, 3], [8.1, 3.9, 2.1, 0.9], {"amount": 1, "rate": 1})
    CurveFit(amount=8.08327 +/- 0.12, rate=0.707404 +/- 0.022, status=converged)
    """
    curves, is_many, covariance = read_curves(x, y, sigma)
    absolute = _checks.flag("absolute_sigma", absolute_sigma)
    control = arguments.read_control(DEFAULTS, tol, max_iter, None, record_path, callback)
    if is_many and (control.record_path or callback is not None):
        raise ValueError("record_path and callback follow one curve. Pass one row of y.")
    names, task = _read_task(model, jac, curves, p0, bounds, control, read_max_eval(max_eval))
    with quiet_trials():
        if is_many and _has_own_x(task):
            task = task._replace(curves=(curves := curves._replace(own_x=True)))
        model = task.model
        if covariance is not None:
            task = _whitened(task, whitener_of(covariance))
            curves = curves._replace(sigma=np.sqrt(covariance.diagonal())[None])
        solutions, run = fit_curves(task, absolute)
    counts, weighting = solutions.counts, _WEIGHTINGS[sigma is not None][absolute]
    found = solutions.factor, solutions.norms, counts, solutions.roles, solutions.open_moves
    details = Details(model, curves, task.box, weighting, control.tol, *found)
    if counts.item(endings.FAILURE):
        _require_start(task, curves, counts[:, endings.FAILURE], is_many)
    if is_many:
        result = CurveFit(names, solutions.x, None, details)
    else:
        result = CurveFit(names, solutions.x[0], run.monitor.history(), details)
    run.release()
    if is_many or run.notes is not None or counts.item(endings.OUTCOME) != endings.CONVERGED:
        _warn(result)
    return result


def _read_task(
    model: Any, jac: Any, curves: Curves, p0: Any, bounds: Any, control: Control, max_eval: int
) -> tuple[tuple[str, ...], Task]:
    (count, m), signature = curves.y.shape, signatures.signature_of(model)
    bounds = None if bounds is None else with_labels_as_names(bounds)
    names, starts, is_by_name = signatures.read_starts(signature, p0, bounds, count)
    if jac is not None and not callable(jac):
        raise TypeError(f"jac must be a function, not {jac!r:.60}")
    if is_by_name:
        model, jac = signatures.by_name(model, names), jac and signatures.ByName(jac, names)
    require_room(m, n := len(names))
    if control is not DEFAULTS:
        control = arguments.showing_iterates(control, n, np.asarray)
    box = read_box(bounds, (n,), names)
    return names, Task(model, jac, curves, starts, box, control, max_eval)


def _first_start(task: Task) -> Floats:
    start = task.starts[np.isfinite(task.starts).all(axis=1).argmax()]
    return task.box.clip(start) if task.box else start


def _has_own_x(task: Task) -> bool:
    """An x of y's shape has a row per curve, unless the model makes one curve of all its rows."""
    x, y = task.curves[:2]
    if type(x) is not np.ndarray or x.shape != y.shape:
        return False
    try:
        return np.shape(task.model(x[0].copy(), *_first_start(task))) == y.shape[1:]
    except (IndexError, ValueError):  # The model unpacks or indexes the rows.
        return False


def _whitened(task: Task, whitener: Floats) -> Task:
    """The same fit, for combinations of the points whose errors are independent."""
    model = partial(_whitened_values, task.model, whitener)
    jac = task.jac and partial(_whitened_jacobian, task.jac, whitener)
    return task._replace(model=model, jac=jac, curves=task.curves._replace(whitener=whitener))


def _whitened_values(model: Callable[..., Any], whitener: Floats, x: Any, *params: Any) -> Floats:
    values = model(x, *params)
    return (values if np.ndim(params[0]) else read_values(values, len(whitener))) @ whitener


def _whitened_jacobian(jac: Callable[..., Any], whitener: Floats, x: Any, *params: Any) -> Floats:
    return (read_jacobian(jac(x, *params), len(whitener), len(params)) @ whitener).T


def _require_start(task: Task, curves: Curves, failures: Array, is_many: bool) -> None:
    """It is an error if the model cannot start on any curve, or if the only curve has gaps."""
    if not is_many and failures[0] == Failure.MISSING_DATA:
        y = curves.y[0] if curves.sigma is None else np.where(curves.sigma < np.inf, curves.y, 0)[0]
        arrays.require_finite("y", y)
        raise ValueError("y / sigma overflows float64. Rescale them.")
    if (failures == Failure.UNDEFINED_START).all() and not (is_many and len(task.starts) > 1):
        if type(curves.x) is np.ndarray and curves.x.dtype.kind == "f" and curves.x.ndim:
            arrays.require_finite("x", curves.x)
        raise ValueError(
            f"model is not finite at the start, {_first_start(task).tolist()}. Start where it is."
        )


def _warn(result: CurveFit) -> None:
    has_failed = not np.all(result.converged) and result.details.tol
    if has_failed and result.status is not Status.stopped:
        warnings.warn(result.message, ConvergenceWarning, stacklevel=3)
    elif result.undetermined.any():
        warnings.warn(result.message, UserWarning, stacklevel=3)
