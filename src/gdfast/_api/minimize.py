"""`minimize`: any smooth function."""

import math
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from gdfast._api import functions
from gdfast._api.check import compare_gradients
from gdfast._fitting import arguments
from gdfast._inputs import arrays
from gdfast._nonlinear.function import Function
from gdfast._nonlinear.minimum import Reason
from gdfast._nonlinear.solve import DENSE_UP_TO, FinishedRun, solve
from gdfast._results import messages
from gdfast._results.messages import iterations, short
from gdfast._results.runs import ConvergenceWarning, Result, Status
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Floats, History, State
from gdfast.methods import BFGS, GD, LBFGS, Adam, Method, Newton

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_METHODS: dict[str, Method] = {
    "auto": LBFGS(),
    "gd": GD(),
    "adam": Adam(),
    "newton": Newton(),
    "bfgs": BFGS(),
    "lbfgs": LBFGS(),
}
_NEWTON_UP_TO = 2000  # variables; beyond it one factorisation outlasts a whole run of L-BFGS
_BLOWN_UP = 1e6  # a rise of this many times the first value, or the first change, is divergence
# A function that adds in threads may round differently at each call, by up to these shares.
_DOUBLE_JITTER = 1e-13  # of the value
_SINGLE_JITTER = 1e-6  # of the value or the run's decrease, whichever is less, for float32 sums
_SQUARED_JITTER = 1e-20  # of the decrease, for a value that is a sum of squared rounding errors


def minimize(
    fun: Callable[..., Any],
    x0: "ArrayLike",
    *,
    grad: Callable[..., Any] | bool | None = None,
    hess: Callable[..., Any] | None = None,
    args: tuple[Any, ...] = (),
    method: str | GD | Adam | Newton | BFGS | LBFGS = "auto",
    tol: float | None = None,
    max_iter: int | None = None,
    min_decrease: float | None = None,
    record_path: bool = False,
    callback: Callable[[State], object] | None = None,
) -> Result:
    """Find a local minimum of a smooth function.

    Parameters
    ----------
    fun
        `fun(x, *args)` returns a number. Outside its domain it may return NaN or infinity, which
        shortens the step. It gets a fresh `x` each time, in the shape of `x0`. The same `x` must
        give the same value.
    x0 : scalar or array of any shape
    grad
        `grad(x, *args)` returns `x.size` numbers. True means that `fun` returns the value and the
        gradient. Without it, central differences are used.
    hess
        `hess(x, *args)` returns an `x.size` by `x.size` matrix. Without it, a Hessian is made from
        differences of the gradient when one is needed.
    method
        `GD`, `Adam`, `Newton`, `BFGS` or `LBFGS`, or its lower-case name. `"auto"` is Newton with
        `hess` and up to 2,000 variables. Otherwise it is L-BFGS, with a memory of three steps
        per variable, at most 30, and of 10 beyond 200 variables.
    tol
        The run has converged when the Newton step is within `tol` (default 1e-8) of each variable's
        scale, or rounding allows no better; no negative curvature is found; and the function's
        values rule out an endless valley or slope. 0 turns the test off.
    max_iter
        The default is 100,000 for `GD` and `Adam`, and 10,000 for the others.
    min_decrease, record_path, callback
        As for `fit`. Each row of the path has the shape of `x0`.

    Notes
    -----
    `fun`, `grad` and `hess` may be compiled: a `numba.cfunc`, a ctypes function pointer or a
    `scipy.LowLevelCallable`, with the signature `double (int n, double *x, double *out, void *)`.
    `fun` returns the value, and with `grad=True` also fills `out`. `grad` and `hess` fill `out`.

    Warns
    -----
    ConvergenceWarning
        When the run diverges, stalls, or reaches `max_iter` before `tol`.

    Examples
    --------
    >>> result = minimize(lambda x: (x[0] - 1) ** 2 + 10 * (x[1] - x[0] ** 2) ** 2, [-1, 2])
    >>> result.converged, result.x.round(6)
    (True, array([1., 1.]))
    """
    options = (tol, max_iter, min_decrease, record_path, callback)
    task = prepare(fun, x0, grad, hess, args, method, options)
    try:
        return run(task)[0]
    except NonFiniteStart:
        raise non_finite_start(task.function, task.start) from None


class Task(NamedTuple):
    """The arguments of `minimize`, checked."""

    function: Function
    start: Floats
    shape: tuple[int, ...]
    method: GD | Adam | Newton | BFGS | LBFGS
    control: Control


def prepare(fun: Any, x0: Any, grad: Any, hess: Any, args: Any, method: Any, options: Any) -> Task:
    """Check the arguments of `minimize`. `options` are those from `tol` to `callback`."""
    start, shape = functions.as_point("x0", x0)
    asked: Any = arguments.choose_method(method, _METHODS)
    if isinstance(method, str) and method == "auto":
        asked = _automatic(len(start), hess is not None)
    if isinstance(asked, Adam) and asked.batch_size is not None:
        raise ValueError("batch_size needs rows of data. Leave it as None for minimize.")
    function = functions.as_function(fun, grad, hess, args, shape)
    default_max_iter = 100_000 if isinstance(asked, (GD, Adam)) else 10_000
    control = functions.make_control(shape, default_max_iter, *options)
    return Task(function, start, shape, asked, control)


def run(task: Task) -> tuple[Result, FinishedRun]:
    """Minimise, and warn the user on a failure. It may raise `NonFiniteStart`."""
    function, start, shape, method, control = task
    quiet = functions.quiet_trials() if function.holds_gil else nullcontext()
    with quiet, functions.trapped(function):
        finished = solve(function, method, start, control)
        monitor = finished.monitor
        history, status = functions.history_of(monitor, shape), messages.STATUSES[monitor.outcome]
        if status == "max_iter" and _is_blowing_up(history.loss, method):
            status = Status.diverged
        message = messages.describe_request(status, monitor, control)
        if message is None:
            if status != "diverged" and (spread := _randomness(function, finished, history)):
                status = Status.stalled
                message = functions.describe_randomness(spread, monitor.n_iter)
            elif status == "converged":
                message = _describe_success(finished)
            else:
                message = _describe_failure(status, finished, history, task)
            if status != "converged":
                warnings.warn(message, ConvergenceWarning, stacklevel=3)
    x, gradient = functions.shaped(monitor.x, shape), functions.shaped(monitor.gradient, shape)
    head = (status, message, monitor.n_iter, finished.method, history)
    return Result(*head, x, monitor.value, gradient, function.fun.n_calls), finished


@lru_cache
def _automatic(size: int, has_hessian: bool) -> Method:
    """L-BFGS learns the scale of each variable as it goes, so it is more robust than BFGS."""
    if has_hessian and size <= _NEWTON_UP_TO:
        return Newton()
    return LBFGS(memory=min(3 * size, 30) if size <= DENSE_UP_TO else 10)


def non_finite_start(function: Function, start: Floats) -> ValueError:
    arrays.require_finite("x0", start)
    with functions.quiet_trials():
        value, gradient, _ = function.at(start)
    if not math.isfinite(value):
        return ValueError(f"The objective is not finite at x0: it is {value}. Start where it is.")
    return ValueError(f"The gradient is not finite at x0: it is {gradient}. Start where it is.")


def _is_blowing_up(loss: Floats, method: Method) -> bool:
    if not isinstance(method, GD) or len(loss) < 3:
        return False
    return bool(loss[-1] - loss[0] > _BLOWN_UP * max(abs(loss[0]), abs(loss[1] - loss[0])))


def _randomness(function: Function, finished: FinishedRun, history: History) -> float:
    """How much repeated calls at the last point differ, or 0 if rounding can explain that."""
    value = finished.monitor.value
    gain = abs(history.loss.item(0) - value)
    # A function that draws one of a few batches may repeat a value by chance, so it is called
    # several times. Such a function would not have led to a short Newton step.
    repeats = 1 if finished.criterion.reason == Reason.SHORT_STEP else 8
    spread = function.fun.spread_at(finished.monitor.x, history.loss[-1:], repeats)
    jitter = _DOUBLE_JITTER * abs(value) + _SINGLE_JITTER * min(abs(value), gain)
    return spread if spread > jitter + _SQUARED_JITTER * gain else 0.0


def _describe_success(finished: FinishedRun) -> str:
    size, tol = finished.monitor.measures
    opening = f"Converged after {iterations(finished.monitor.n_iter)}"
    if size > tol:
        return f"{opening}: rounding hides any further gain, and no point around is lower."
    return (
        f"{opening}: the last Newton step was {size:.1e} of a variable's scale, and tol is {tol:g}."
    )


def _describe_failure(status: Status, finished: FinishedRun, history: History, task: Task) -> str:
    function, run, reason = task.function, finished.monitor, finished.criterion.reason
    after, (size, tol) = f"after {iterations(run.n_iter)}", run.measures
    step = f"the next step is {size:.1e} of a variable's scale"
    if status is Status.diverged:
        change = f"the objective went from {short(history.loss[0])} to {short(run.value)}"
        if run.value < history.loss[0] and not finished.has_fixed_steps:
            return f"Diverged {after}: {change}, and seems to have no minimum. Check its sign."
        return (
            f"Diverged {after}: {change}. Unless it has no minimum, the steps are too long. Use a "
            "lower learning rate, or method='auto'."
        )
    opening = "Stalled" if status is Status.stalled else "Not converged"
    if reason == Reason.KINK:
        return (
            f"{opening} {after} at a kink, where derivatives cannot tell whether it is a minimum. "
            "Rewrite the objective in variables that make it smooth."
        )
    # On a plateau the values are all rounding, and cannot judge the gradient.
    can_check = function.has_gradient and reason != Reason.PLATEAU
    if can_check and (status is Status.stalled or function.size <= DENSE_UP_TO):
        resolution = _DOUBLE_JITTER * max(history.loss[0] - run.value, 0)
        check = compare_gradients(function, run.x, run.gradient, task.shape, False, resolution)
        if not check.ok:
            return f"{opening} {after}, because the gradient is wrong. {check.message}"
    if reason == Reason.NEGATIVE_CURVATURE:
        where = "a maximum" if finished.criterion.model.is_maximum() else "a saddle point"
        return f"{opening} {after} near {where}. Start elsewhere, or use method='auto' to leave it."
    if status is Status.max_iter:
        cure = ", or use method='auto'" if isinstance(finished.method, GD | Adam) else ""
        return f"{opening} {after}: {step}, and tol is {tol:g}. Raise max_iter{cure}."
    causes = {
        Reason.PLATEAU: "the objective is flat to rounding, with no minimum near. Start elsewhere",
        Reason.VALLEY: "the objective is nearly flat here, yet lower further on, along a valley "
        "that may have no end. Start elsewhere",
        Reason.SINGULAR: "the Hessian is singular. Use Newton() with its line search",
        Reason.LOWER_NEIGHBOUR: "a point nearby is lower than the derivatives allow. Check them",
    }
    otherwise = (
        f"no step lowers the objective, although {step}. The objective may have a kink or an edge "
        "here; if so, rewrite it in variables that make it smooth"
    )
    return f"{opening} {after}: {causes.get(reason, otherwise)}."
