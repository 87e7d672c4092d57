"""From the arguments of `minimize` to a checked task, and from its run to a result."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._api import endings, functions
from gdfast._fitting import arguments
from gdfast._fitting.progress import Progress, read_progress
from gdfast._inputs import arrays
from gdfast._inputs.box import Box, labels_of, read_box
from gdfast._nonlinear.callbacks import CompiledCallback
from gdfast._nonlinear.covariance import find_covariance
from gdfast._nonlinear.function import Function
from gdfast._nonlinear.solve import DENSE_UP_TO, FinishedRun, is_stochastic, solve
from gdfast._results import messages
from gdfast._results.runs import ConvergenceWarning, Result
from gdfast._runtime.float_errors import quiet_trials
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import OutOfCalls
from gdfast._types import Floats
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, Method, Newton

_METHODS: dict[str, Method] = {
    "auto": LBFGS(),
    "gd": GD(),
    "sgd": SGD(),
    "adam": Adam(),
    "newton": Newton(),
    "bfgs": BFGS(),
    "lbfgs": LBFGS(),
}
_NEWTON_UP_TO = 2000  # variables; beyond it one factorisation outlasts a whole run of L-BFGS
_COVARIANCE_MATRICES = 12  # the Hessian, its axes and their products, and the result
_NEWTON_CONTROL = Control(1e-8, 10_000)
_DESCENT_CONTROL = Control(1e-8, 100_000)
_EPOCH_CONTROL = Control(1e-4, 1_000)


# Slots are read faster than the fields of a named tuple, which small solves notice.
@dataclass(slots=True)
class Request:
    """The options of `minimize` as they were given."""

    grad: Any = None
    hess: Any = None
    args: Any = ()
    bounds: Any = None
    n_rows: Any = None
    method: Any = "auto"
    covariance: Any = False
    tol: Any = None
    max_iter: Any = None
    max_eval: Any = None
    min_decrease: Any = None
    seed: Any = 0
    record_path: Any = False
    callback: Any = None
    progress: Any = "auto"


@dataclass(slots=True)
class Task:
    """The same, checked. To maximise, the function `is_negated` for as long as the run lasts."""

    function: Function
    start: Floats
    shape: tuple[int, ...]
    method: Method
    control: Control
    box: Box | None
    bar: Progress | None
    wants_covariance: bool
    is_negated: bool


def prepare(fun: Any, x0: Any, request: Request, is_negated: bool = False) -> Task:
    start, shape = functions.as_point("x0", x0)
    if isinstance(request.method, str) and request.method == "auto":
        method = _automatic(len(start), request.hess is not None)
    else:
        method = arguments.choose_method(request.method, _METHODS)
    function = functions.as_function(fun, request.grad, request.hess, request.args, shape)
    if request.n_rows is not None:
        _give_rows(function, request.n_rows)
    elif is_stochastic(method):
        raise ValueError(
            f"{type(method).__name__} with a batch_size needs rows of data. Pass n_rows, and let "
            "fun(x, rows) return the mean loss of those rows."
        )
    box = None
    if request.bounds is not None:
        box = read_box(request.bounds, shape, labels_of(x0), expects_pairs=True)
    if box is not None:
        if np.count_nonzero(np.isfinite(start)) < len(start):  # the box would hide an infinity
            arrays.require_finite("x0", start)
        function.set_bounds(*box)
        start = box.clip(start)
    if request.max_eval is not None:
        function.fun.max_calls = _checks.count("max_eval", request.max_eval, low=1)
    if wants_covariance := _checks.flag("covariance", request.covariance):
        what = f"The covariance of {len(start):,} variables"
        require_memory(_COVARIANCE_MATRICES * len(start) ** 2, what, "Leave out covariance.")
    control, bar = _read_control(request, method, shape)
    if is_negated:
        function.negate(True)
        control = _showing_own_sign(control)
    return Task(function, start, shape, method, control, box, bar, wants_covariance, is_negated)


@lru_cache
def _automatic(size: int, has_hessian: bool) -> Method:
    """L-BFGS learns the scale of each variable as it goes, so it is more robust than BFGS."""
    if has_hessian and size <= _NEWTON_UP_TO:
        return Newton()
    return LBFGS(memory=min(3 * size, 30) if size <= DENSE_UP_TO else 10)


def _give_rows(function: Function, n_rows: Any) -> None:
    count = _checks.count("n_rows", n_rows, low=1)
    if any(isinstance(f, CompiledCallback) for f in (function.fun, function.grad, function.hess)):
        raise TypeError("n_rows cannot pass rows to a compiled function. Use a Python function.")
    require_memory(3 * count, f"n_rows={count:,}", "Pass the number of rows of your data.")
    function.use_rows(np.arange(count))


def _read_control(
    request: Request, method: Method, shape: tuple[int, ...]
) -> tuple[Control, Progress | None]:
    control = _DESCENT_CONTROL if isinstance(method, (GD, Adam)) else _NEWTON_CONTROL
    if is_stochastic(method):
        control = _EPOCH_CONTROL
    stopping = (request.tol, request.max_iter, request.min_decrease)
    rules = arguments.read_control(control, *stopping, request.record_path, request.callback)
    if rules is not control:
        rules = functions.showing_points(rules, shape)
    bar = read_progress(request.progress, rules.max_iter)
    return Control(*rules[:5], bar, _checks.whole("seed", request.seed) % 2**64), bar


def _showing_own_sign(control: Control) -> Control:
    callback, bar = control.callback, control.progress
    if callback is not None:
        control = control._replace(
            callback=lambda state: callback(state._replace(loss=-state.loss))
        )
    if bar is not None:
        control = control._replace(progress=lambda iteration, loss: bar(iteration, -loss))
    return control


def run(task: Task, wants_hessian: bool) -> tuple[Result, FinishedRun]:
    """Minimise, and warn the user on a failure. It may raise `NonFiniteStart`."""
    function, shape, control, bar = task.function, task.shape, task.control, task.bar
    with quiet_trials(), functions.trapped(function):
        try:
            finished = solve(function, task.method, task.start, control, wants_hessian)
            monitor = finished.monitor
            if bar and bar.forced and control.progress:
                control.progress(monitor.n_iter, monitor.value)
        finally:
            if bar:
                bar.close()
        history = functions.history_of(monitor, shape)
        status, message, is_unwanted = endings.judge(function, finished, history, shape, control)
        x, gradient = functions.shaped(monitor.x, shape), functions.shaped(monitor.gradient, shape)
        result = Result(
            status, message, monitor.n_iter, finished.method, history, x, monitor.value, gradient, 0
        )
        caveat = _add_covariance(result, task, finished) if task.wants_covariance else ""
    result.n_eval, result.bounds, rows = function.fun.n_calls, task.box, function.fun.rows
    if rows is not None:
        result.n_rows = len(rows)
    if task.is_negated:
        result.goal, result.fun, result.grad = "maximum", -result.fun, -result.grad
        result.history = history._replace(loss=-history.loss)
        result.hess = None if result.hess is None else -result.hess
    if caveat:
        result.message += f" {caveat}"
    if is_unwanted or caveat:
        messages.warn_caller(
            ConvergenceWarning(result.message) if is_unwanted else UserWarning(caveat)
        )
    return result, finished


def _add_covariance(result: Result, task: Task, finished: FinishedRun) -> str:
    """Fill in `hess`, `cov` and `stderr`, and return what the user must know about them."""
    function, box, x = task.function, task.box, finished.monitor.x
    hess, cov = np.full((2, len(x), len(x)), np.nan)
    lower, upper = box or np.outer([-1, 1], np.full(len(x), np.inf))
    model = finished.criterion.model
    caveat = "There are no standard errors, because the run has not converged."
    try:
        if result.converged:
            with np.errstate(all="ignore"):
                hess = model.hessian_at(x, model.is_dense)
                hess, cov, undetermined = find_covariance(function, x, hess, lower, upper)
            caveat = endings.describe_undetermined(undetermined, task.shape)
    except OutOfCalls:
        caveat = "There are no standard errors, because max_eval left too few calls for them."
    if function.fun.rows is not None:
        cov /= len(function.fun.rows)
    result.hess, result.cov = hess, cov
    result.stderr = functions.shaped(np.sqrt(np.diag(cov)), task.shape)
    return caveat


def non_finite_start(function: Function, start: Floats) -> ValueError:
    arrays.require_finite("x0", start)
    function.fun.max_calls = 0
    function.negate(False)
    with quiet_trials():
        value, gradient, _ = function.at(start)
    if not math.isfinite(value):
        return ValueError(f"The objective is not finite at x0: it is {value}. Start where it is.")
    return ValueError(f"The gradient is not finite at x0: it is {gradient}. Start where it is.")
