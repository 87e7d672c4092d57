"""From a method's settings to the parts of a compiled run."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gdfast import _checks
from gdfast._runtime.resources import require_memory
from gdfast._solvers import quasi_newton
from gdfast._solvers.descent import BacktrackingStepSize, ScheduledStepSize, StepSize
from gdfast._solvers.epochs import EpochStepper, Passes, VarianceReducedStepper
from gdfast._solvers.monitor import Monitor
from gdfast._solvers.steppers import Stepper, UpdateRule
from gdfast._types import Floats, RecordPath, State
from gdfast.methods import BFGS, GD, SGD, Adam, FirstOrder, QuasiNewton
from gdfast.schedules import ReduceOnPlateau

_PATH_COPIES = 2  # A path is held in a growing buffer, and again in the array that is returned.


class Control(NamedTuple):
    """When a run stops, and what it reports on the way. `Monitor` unpacks the fields in order.

    A negative `min_decrease` is off, and `progress` gets the iteration and the loss. If the
    `start_is_a_hint`, only the answer matters, so a solver may use a better start of its own.
    `value_shift` is added to the values that the history, the callback and `progress` show.
    """

    tol: float
    max_iter: int
    min_decrease: float = -1.0
    record_path: RecordPath = False
    callback: Callable[[State], object] | None = None
    progress: Callable[[int, float], None] | None = None
    seed: int = 0
    start_is_a_hint: bool = False
    value_shift: float = 0.0


# The control of the fits that gdfast runs for its own purposes.
QUIET = Control(1e-12, 500, start_is_a_hint=True)


def make_rule(method: FirstOrder, size: int, accelerate: bool) -> UpdateRule:
    """With `accelerate`, a momentum of None rises from step to step as in Nesterov's method."""
    if isinstance(method, Adam):
        return UpdateRule(size, method.beta1, beta2=method.beta2, epsilon=method.epsilon)
    if accelerate and method.momentum is None:
        return UpdateRule(size, None)
    average = isinstance(method, SGD) and bool(method.average)
    return UpdateRule(size, method.momentum or 0.0, method.dampened, method.nesterov, average)


def make_epoch_stepper(
    method: SGD | Adam,
    rule: UpdateRule,
    epochs: Passes,
    size: int,
    monitor: Monitor,
    control: Control,
) -> Stepper:
    """The automatic rate has variance-reduced epochs, and under `SGD` momentum between them."""
    if control.record_path == "steps":
        require_path_memory(control, epochs.n_steps * size)
        epochs.keep_steps()
        monitor.steps_per_iteration = epochs.n_steps
    if method.learning_rate != "auto":
        return EpochStepper(rule, epochs)
    outer = UpdateRule(size, None if isinstance(method, SGD) else 0.0)
    return VarianceReducedStepper(outer, rule, epochs)


def require_path_memory(control: Control, values_per_iteration: int) -> None:
    require_memory(
        _PATH_COPIES * (control.max_iter + 1.0) * values_per_iteration,
        f"record_path={control.record_path!r} with max_iter={control.max_iter:,}",
        "Lower max_iter, or keep what you need from a callback.",
    )


def with_final_settings(method: FirstOrder, rule: UpdateRule, step_size: StepSize) -> FirstOrder:
    """The method with the settings that `"auto"` ended on."""
    if method.learning_rate != "auto":
        return method
    if isinstance(method, GD) and method.momentum is None:
        method = replace(method, momentum=rule.momentum, nesterov=True, dampened=False)
    return replace(method, learning_rate=step_size.rate or "auto")  # 0 if no step was tried


def make_quasi_newton(
    method: QuasiNewton, size: int, scale: "Floats | None"
) -> quasi_newton.QuasiNewton:
    rows = size if isinstance(method, BFGS) else 2 * int(method.memory)
    if rows * size > 1 << 24:
        require_memory(rows * size, f"{method} on {size:,} variables", "Use LBFGS(memory=10).")
    if isinstance(method, BFGS):
        return quasi_newton.Dense(size, scale)
    return quasi_newton.Limited(size, scale, int(method.memory))


def make_step_size(
    method: FirstOrder, first_rate: float, is_quadratic: bool, gain: float = 1.0
) -> StepSize:
    """`first_rate` is where a searched rate starts, and `gain` multiplies every gradient."""
    rate = method.learning_rate
    if isinstance(rate, str):
        # On a quadratic, a rate of 1 / curvature achieves half of the fall that the slope predicts.
        sufficient = 0.5 if isinstance(method, GD) else 0.0
        if rate == "auto":
            return BacktrackingStepSize(first_rate, sufficient, 1.0, not is_quadratic, gain)
        return BacktrackingStepSize(first_rate, sufficient, 2.0, False, gain)
    if isinstance(rate, ReduceOnPlateau):
        return ScheduledStepSize(rate.start(), gain)
    if not callable(rate):
        return StepSize(rate, gain)
    return ScheduledStepSize(partial(rate_at, rate), gain)


def rate_at(schedule: Callable[[int], float], iteration: int, loss: float = 0.0) -> float:
    value = schedule(iteration)
    if type(value) is float and 0 <= value < 1e308:
        return value
    return _checks.real(f"learning_rate({iteration})", value)
