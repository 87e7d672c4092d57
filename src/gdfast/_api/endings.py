"""How a run of `minimize` or `maximize` ended: its status, and the message that explains it."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gdfast._api import functions
from gdfast._api.check import compare_gradients
from gdfast._nonlinear.function import Function
from gdfast._nonlinear.minimum import Reason
from gdfast._nonlinear.solve import DENSE_UP_TO, FinishedRun, is_stochastic
from gdfast._results import messages
from gdfast._results.messages import iterations, short
from gdfast._results.runs import Status
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import OutOfCalls
from gdfast._types import Floats, History
from gdfast.methods import GD, SGD, Adam, Method

_BLOWN_UP = 1e6  # a rise of this many times the first value, or the first change, is divergence
# A function that adds in threads may round differently at each call, by up to these shares.
_DOUBLE_JITTER = 1e-13  # of the value
_SINGLE_JITTER = 1e-6  # of the value or the run's decrease, whichever is less, for float32 sums
_SQUARED_JITTER = 1e-20  # of the decrease, for a value that is a sum of squared rounding errors
_NAMES_SHOWN = 8


class _Goal(NamedTuple):
    """The sign of the user's function, and the words that go with it."""

    sign: int
    best: str
    worst: str
    better: str
    improves: str


_LOWEST = _Goal(1, "minimum", "maximum", "lower", "lowers")
_HIGHEST = _Goal(-1, "maximum", "minimum", "higher", "raises")


def judge(
    function: Function,
    finished: FinishedRun,
    history: History,
    shape: tuple[int, ...],
    control: Control,
) -> tuple[Status, str, bool]:
    """The status, its message, and whether the user did not ask for that ending."""
    monitor, goal = finished.monitor, _HIGHEST if function.fun.is_negated else _LOWEST
    status = messages.STATUSES[monitor.outcome]
    # At a regular minimum the values have agreed with the gradients, so they are not random.
    if status is messages.CONVERGED and finished.criterion.is_regular:
        return status, _describe_success(finished, goal), False
    if status is Status.max_iter and _is_blowing_up(history.loss, finished.method):
        status = Status.diverged
    elif monitor.is_out_of_calls:
        return _out_of_calls(function, finished, control)
    if (message := messages.describe_request(status, monitor, control)) is not None:
        return status, message, False
    try:
        if status is not Status.diverged and (spread := _randomness(function, finished, history)):
            return Status.stalled, functions.describe_randomness(spread, monitor.n_iter), True
    except OutOfCalls:
        if status is Status.converged:
            return _out_of_calls(function, finished, control)
    if status is Status.converged:
        return status, _describe_success(finished, goal), False
    if status is Status.diverged:
        return status, _describe_divergence(finished, history, goal), True
    opening = "Stalled" if status is Status.stalled else "Not converged"
    cause = _wrong_gradient(status, function, finished, history, shape, goal)
    cause = cause or _describe_cause(status, finished, goal)
    return status, f"{opening} after {iterations(monitor.n_iter)}{cause}", True


def _out_of_calls(
    function: Function, finished: FinishedRun, control: Control
) -> tuple[Status, str, bool]:
    done, limit = iterations(finished.monitor.n_iter), f"max_eval={function.fun.max_calls:,}"
    if not control.tol:
        return Status.max_iter, f"Ran {done}, up to {limit}; with tol=0, nothing is tested.", False
    message = f"Not converged after {done}: the calls of fun reached {limit}. Raise max_eval."
    return Status.max_iter, message, True


def _is_blowing_up(loss: Floats, method: Method) -> bool:
    if not isinstance(method, (GD, SGD)) or len(loss) < 3:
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


def _describe_success(finished: FinishedRun, goal: _Goal) -> str:
    size, tol = finished.monitor.measures
    opening = f"Converged after {iterations(finished.monitor.n_iter)}"
    if size > tol:
        return f"{opening}: rounding hides any further gain, and no point around is {goal.better}."
    return f"{opening}: the last Newton step was {short(size)} of a variable's scale{_limit(tol)}"


@lru_cache  # Formatting a float takes a twentieth of a small solve's time.
def _limit(tol: float) -> str:
    return f", and tol is {tol:g}."


def _describe_divergence(finished: FinishedRun, history: History, goal: _Goal) -> str:
    first, last = history.loss[0], finished.monitor.value
    if not finished.monitor.n_iter:
        return (
            "Diverged in the first iteration: its steps led to where the objective is not finite, "
            "so x is still the start. Use a lower learning rate, or method='auto'."
        )
    opening = (
        f"Diverged after {iterations(finished.monitor.n_iter)}: the objective went from "
        f"{short(goal.sign * first)} to {short(goal.sign * last)}"
    )
    if last < first and not finished.has_fixed_steps:
        return f"{opening}, and seems to have no {goal.best}. Check its sign."
    return (
        f"{opening}. Unless it has no {goal.best}, the steps are too long. Use a lower learning "
        "rate, or method='auto'."
    )


def _wrong_gradient(
    status: Status,
    function: Function,
    finished: FinishedRun,
    history: History,
    shape: tuple[int, ...],
    goal: _Goal,
) -> str:
    """The end of the message if differences contradict a given gradient, and otherwise nothing."""
    run = finished.monitor
    # On a plateau the values are all rounding, and across a kink differences mean nothing.
    if not function.has_gradient or finished.criterion.reason in (Reason.PLATEAU, Reason.KINK):
        return ""
    if status is not Status.stalled and function.size > DENSE_UP_TO:
        return ""
    resolution = _DOUBLE_JITTER * max(history.loss[0] - run.value, 0)
    function.negate(False)  # so that the message shows the user's own numbers
    try:
        given = goal.sign * run.gradient
        check = compare_gradients(function, run.x, given, shape, False, resolution)
    except OutOfCalls:
        return ""
    finally:
        function.negate(goal is _HIGHEST)
    return "" if check.ok else f", because the gradient is wrong. {check.message}"


def _describe_cause(status: Status, finished: FinishedRun, goal: _Goal) -> str:
    """The end of the message of a run that stalled, or ran out of iterations."""
    reason, method, (size, tol) = (
        finished.criterion.reason,
        finished.method,
        finished.monitor.measures,
    )
    step = f"the next step is {size:.1e} of a variable's scale"
    if reason == Reason.KINK:
        return (
            f" at a kink, where derivatives cannot tell whether it is a {goal.best}. Rewrite the "
            "objective in variables that make it smooth."
        )
    if reason == Reason.NEGATIVE_CURVATURE:
        where = f"a {goal.worst}" if finished.criterion.model.is_maximum() else "a saddle point"
        can_leave = not (finished.has_fixed_steps or isinstance(method, (GD, SGD, Adam)))
        cure = "" if can_leave else ", or use method='auto' to leave it"
        return f" near {where}. Start elsewhere{cure}."
    if status is Status.max_iter:
        cure = ", or use method='auto'" if isinstance(method, (GD, SGD, Adam)) else ""
        if is_stochastic(method) and finished.has_fixed_steps:
            cure = f", let the learning rate decay so that the batches' noise settles{cure}"
        return f": {step}, and tol is {tol:g}. Raise max_iter{cure}."
    causes = {
        Reason.PLATEAU: f"the objective is flat to rounding, with no {goal.best} near. Start "
        "elsewhere. If there may be none at all, add bounds or a penalty",
        Reason.VALLEY: f"the objective is nearly flat here, yet {goal.better} further on, along a "
        f"{'valley' if goal is _LOWEST else 'ridge'} that may have no end. Add bounds or a "
        "penalty, or start elsewhere",
        Reason.SINGULAR: "the Hessian is singular. Use Newton() with its line search",
        Reason.LOWER_NEIGHBOUR: f"a point nearby is {goal.better} than the derivatives allow. "
        "Check them",
    }
    if reason not in causes and not math.isfinite(size):
        return (
            f": the derivatives are not finite here. The objective may have no {goal.best}, as "
            "when a variance can shrink to zero. Start elsewhere, or exclude this point by bounds."
        )
    otherwise = (
        f"no step {goal.improves} the objective, although {step}. The objective may have a kink or "
        "an edge here; if so, rewrite it in variables that make it smooth"
    )
    return f": {causes.get(reason, otherwise)}."


def describe_undetermined(places: list[int], shape: tuple[int, ...]) -> str:
    if not places:
        return ""
    indices = (", ".join(map(str, np.unravel_index(j, shape))) for j in places[:_NAMES_SHOWN])
    names = ", ".join(f"x[{index}]" if shape else "x" for index in indices)
    if len(places) > _NAMES_SHOWN:
        names += f" and {len(places) - _NAMES_SHOWN} more"
    return f"The curvature here does not determine {names}, so each has no standard error."
