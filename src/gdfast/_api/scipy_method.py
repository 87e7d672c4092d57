"""`scipy_method`: gdfast as a custom method of `scipy.optimize.minimize`."""

import inspect
import sys
import warnings
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from gdfast._api import functions
from gdfast._api.tasks import Request, Task, prepare, run
from gdfast._inputs.box import as_pair
from gdfast._nonlinear.function import Function
from gdfast._nonlinear.solve import FinishedRun
from gdfast._results.runs import Result, Status
from gdfast._runtime.float_errors import quiet_trials
from gdfast._solvers.monitor import NonFiniteStart, OutOfCalls
from gdfast._types import Array, Floats, State

# SciPy's own codes for its quasi-Newton methods. Any other ending is its "precision loss", 2.
_CODES = {Status.converged: 0, Status.max_iter: 1, Status.diverged: 3, Status.stopped: 99}
_OPTIONS = ("method", "tol", "max_iter", "max_eval", "min_decrease", "record_path")
_SYNONYMS = {"maxiter": "max_iter", "maxfun": "max_eval", "maxfev": "max_eval"}
_NOT_FINITE = 3  # SciPy's code for a NaN
_DIFFERENCE = 1e-5  # of the size of x, or of 1: the step of a central difference of gradients


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    jac: Callable[..., Any] | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """Run `minimize` from `scipy.optimize.minimize(..., method=gdfast.scipy_method)`.

    `options` takes `maxiter`, `maxfun`, `maxfev` and `disp`, and `minimize`'s `method`, `tol`,
    `max_iter`, `max_eval`, `min_decrease` and `record_path`. `bounds` is a `Bounds` or one pair per
    variable, as in SciPy. `hess` may return an array, a sparse matrix or a `LinearOperator`. A
    start with no finite value gives `success=False`.

    The `OptimizeResult` also has `history`. Its `hess_inv` is the inverse of the Hessian at `x`: an
    array wherever the run forms Hessians, as it does up to 200 variables, and otherwise a
    `LinearOperator` that calls your function when it is applied. Variables at a bound are taken as
    fixed, so their rows are zero.

    >>> from scipy import optimize
    >>> optimize.minimize(optimize.rosen, [-1.2, 1], method=scipy_method).x.round(6)
    array([1., 1.])
    """
    from scipy.optimize import OptimizeResult, OptimizeWarning

    if constraints:
        raise ValueError(
            "gdfast cannot handle constraints other than bounds. Remove them by a change of "
            "variables, or use one of SciPy's methods, such as 'SLSQP'."
        )
    options = {_SYNONYMS.get(name, name): value for name, value in options.items()}
    display = options.pop("disp", False)
    unused = [name for name in options if name not in _OPTIONS] + ["hessp"] * (hessp is not None)
    if unused:
        warnings.warn(f"gdfast does not use {', '.join(unused)}.", OptimizeWarning, stacklevel=3)

    given = hess if callable(hess) else None  # its other values name ways to estimate a Hessian
    used = {name: options[name] for name in _OPTIONS if name in options}
    watching = {"callback": callback and _adapt(callback), "progress": False}
    task = prepare(fun, x0, Request(jac, given, args, _as_bounds(bounds), **used, **watching))
    try:
        fields = _fields_of_run(task, *run(task, wants_hessian=True))
    except NonFiniteStart:
        fields = _fields_of_failed_start(task)
    result = OptimizeResult(fields, nfev=task.function.fun.n_calls, njev=task.function.n_gradients)
    if display:
        print(result.message)
    return result


def _as_bounds(bounds: Any) -> Any:
    """To SciPy a sequence is always one pair per variable, even for two variables."""
    if bounds is None or hasattr(bounds, "lb"):
        return bounds
    pairs = [as_pair(f"bounds[{j}]", pair) for j, pair in enumerate(bounds)]
    return SimpleNamespace(lb=[low for low, _ in pairs], ub=[high for _, high in pairs])


def _adapt(callback: Callable[..., Any]) -> Callable[[State], bool]:
    """Wrap either of SciPy's two kinds of callback as a callback of `minimize`."""
    from scipy.optimize import OptimizeResult

    wants_result = _parameters(callback) == {"intermediate_result"}

    def report(state: State) -> bool:
        try:
            if wants_result:
                callback(intermediate_result=OptimizeResult(x=state.x, fun=state.loss))
            else:
                callback(state.x)
        except StopIteration:
            return True
        return False

    return report


def _fields_of_run(task: Task, result: Result, finished: FinishedRun) -> dict[str, Any]:
    from scipy.sparse.linalg import LinearOperator

    x, model = finished.monitor.x, finished.criterion.model
    is_free = np.full(len(x), True)
    if task.box is not None:
        is_free = (task.box.lower < x) & (x < task.box.upper)
    if model.is_dense:
        hess_inv, block = np.zeros((len(x), len(x))), np.ix_(is_free, is_free)
        try:
            with quiet_trials(), functions.trapped(task.function):
                hess_inv[block] = _invert(model.hessian_at(x, result.converged)[block])
        except OutOfCalls:
            hess_inv[block] = np.nan
    else:
        task.function.fun.max_calls = 0
        solve = partial(_solve_hessian, task.function, x, is_free)
        hess_inv = LinearOperator((len(x), len(x)), solve, solve, dtype=float)
    return {
        "x": result.x,
        "fun": result.fun,
        "jac": result.grad,
        "hess_inv": hess_inv,
        "success": result.converged,
        "status": _CODES.get(result.status, 2),
        "message": result.message,
        "nit": result.n_iter,
        "history": result.history,
    }


def _fields_of_failed_start(task: Task) -> dict[str, Any]:
    """Global methods such as basin hopping try starts outside the domain, and carry on."""
    task.function.fun.max_calls = 0
    with quiet_trials():
        value = task.function.at(task.start)[0]
    return {
        "x": functions.shaped(task.start, task.shape),
        "fun": value,
        "jac": np.full(task.shape, np.nan),
        "success": False,
        "status": _NOT_FINITE,
        "message": f"The objective or its gradient is not finite at x0, where the value is "
        f"{value}.",
        "nit": 0,
    }


def _invert(hessian: Floats) -> Floats:
    """The inverse, whatever the units of the variables, or NaN if there is none."""
    sizes = np.sqrt(np.abs(np.diag(hessian)))
    units = np.outer(*[np.where(sizes > 0, sizes, 1)] * 2)
    try:
        return np.linalg.inv(hessian / units) / units
    except np.linalg.LinAlgError:
        return np.full_like(hessian, np.nan)


def _solve_hessian(function: Function, x: Floats, is_free: Array, right: Floats) -> Floats:
    """inverse(H) @ right, by MINRES on central differences of the gradient."""
    from scipy.sparse.linalg import LinearOperator, minres

    def times(v: Floats) -> Floats:
        v = v * is_free
        h = _DIFFERENCE * max(np.abs(x).max(), 1) / (np.abs(v).max() or 1)
        return is_free * (function.at(x + h * v)[1] - function.at(x - h * v)[1]) / (2 * h)

    with functions.trapped(function):
        hessian = LinearOperator((len(x), len(x)), times, dtype=float)
        return minres(hessian, np.ravel(right) * is_free, rtol=1e-10)[0]


def _parameters(function: Callable[..., Any]) -> set[str]:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # by default it evaluates annotations, which may be undefined
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    try:
        return set(inspect.signature(function, **options).parameters)
    except ValueError:  # some builtins have no signature
        return set()
