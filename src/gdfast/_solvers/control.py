"""From a method's settings to the parts of a compiled run."""

from collections.abc import Callable
from typing import NamedTuple

from gdfast import _checks
from gdfast._objectives.base import Objective
from gdfast._solvers.descent import Pace, ScheduledPace, SearchedPace
from gdfast._solvers.monitor import Criterion, Monitor
from gdfast._solvers.steppers import UpdateRule
from gdfast._types import Floats
from gdfast.methods import GD, SGD, Adam, FirstOrder
from gdfast.schedules import ReduceOnPlateau


class Control(NamedTuple):
    """When a run stops, and who watches it. A negative `min_decrease` is off."""

    tol: float
    max_iter: int
    min_decrease: float
    record_path: bool
    callback: "Callable[[int, Floats, float, float, float], object] | None"
    progress: Callable[[int, float], None] | None

    def monitor(self, objective: Objective, criterion: Criterion | None) -> Monitor:
        tol, max_iter, min_decrease, record_path, callback, progress = self
        criterion = criterion if tol else None
        return Monitor(
            objective, criterion, max_iter, min_decrease, record_path, callback, progress
        )


def make_rule(method: FirstOrder, size: int, accelerate: bool) -> UpdateRule:
    """With `accelerate`, a momentum that was left open rises as in Nesterov's method."""
    if isinstance(method, Adam):
        return UpdateRule(size, method.beta1, beta2=method.beta2, epsilon=method.epsilon)
    if accelerate and method.momentum is None:
        return UpdateRule(size, None)
    average = isinstance(method, SGD) and bool(method.average)
    return UpdateRule(size, method.momentum or 0.0, method.dampened, method.nesterov, average)


def make_pace(method: FirstOrder, first_rate: float, gain: float = 1.0) -> Pace:
    """`first_rate` is where a searched rate starts, and `gain` multiplies every gradient."""
    rate = method.learning_rate
    if isinstance(rate, str):
        # Half of the predicted gain is what a rate of 1 / curvature achieves.
        sufficient = 0.5 if isinstance(method, GD) else 0.0
        return SearchedPace(first_rate, sufficient, 1.0 if rate == "auto" else 2.0, gain)
    if isinstance(rate, ReduceOnPlateau):
        return ScheduledPace(rate.start(), gain)
    if not callable(rate):
        return Pace(rate, gain)

    def checked(iteration: int, loss: float) -> float:
        value = rate(iteration)
        if type(value) is float and 0 <= value < 1e308:
            return value
        return _checks.real(f"learning_rate({iteration})", value)

    return ScheduledPace(checked, gain)
