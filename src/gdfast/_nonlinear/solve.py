"""Set up and run the minimisation of a user's function."""

from dataclasses import dataclass

from gdfast._nonlinear import minimum
from gdfast._nonlinear.batches import Batches
from gdfast._nonlinear.function import Function
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import (
    Control,
    make_epoch_stepper,
    make_quasi_newton,
    make_rule,
    make_step_size,
    with_final_settings,
)
from gdfast._solvers.descent import descend
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._solvers.newton import newton
from gdfast._solvers.steppers import Stepper
from gdfast._types import Floats
from gdfast.methods import GD, SGD, Adam, FirstOrder, Method, Newton

DENSE_UP_TO = 200  # variables; a Hessian by differences then costs about as much as a whole run
_MATRICES = 4  # the Hessian, its factor and that factor's inverse, and the user's own
# A few variables tend to have different units, which x0 shows. Many tend to share their units.
_SCALE_FROM_START_UP_TO = 20
_FIRST_ADAM_RATE = 0.01  # for epochs, whose many steps each move a variable by about the rate


@dataclass(slots=True)
class FinishedRun:
    monitor: Monitor
    criterion: minimum.MinimumCriterion
    method: Method
    has_fixed_steps: bool


def is_stochastic(method: Method) -> bool:
    return getattr(method, "batch_size", None) is not None


def solve(
    function: Function, method: Method, start: Floats, control: Control, wants_hessian: bool
) -> FinishedRun:
    """If the caller `wants_hessian`, a converged run leaves an accurate one in its model."""
    n, has_hessian = function.size, function.hess is not None
    is_plain = isinstance(method, Newton) and not method.line_search
    is_dense = n <= DENSE_UP_TO or is_plain or (has_hessian and isinstance(method, Newton))
    if is_dense and n > DENSE_UP_TO:
        require_memory(_MATRICES * n * n, f"A Hessian of {n:,} variables", "Use method='lbfgs'.")
    if isinstance(method, (GD, SGD, Adam)):
        return _descend(function, method, start, control, is_dense)
    criterion = minimum.MinimumCriterion(function, is_dense, control.tol)
    monitor = Monitor(function, criterion, control)
    if is_plain:
        newton(function, minimum.PlainNewton(criterion), None, monitor, start)
        return FinishedRun(monitor, criterion, method, True)
    quasi = None
    if not isinstance(method, Newton):
        quasi = make_quasi_newton(method, n, start if n <= _SCALE_FROM_START_UP_TO else None)
    search = LineSearch(function)
    newton(
        function,
        minimum.SafeguardedNewton(criterion, quasi, not wants_hessian),
        search,
        monitor,
        start,
    )
    if search.met_minus_infinity and monitor.outcome == Outcome.STALLED:
        monitor.outcome = Outcome.DIVERGED
    return FinishedRun(monitor, criterion, method, False)


def _descend(
    function: Function, method: FirstOrder, start: Floats, control: Control, is_dense: bool
) -> FinishedRun:
    n, rows, is_auto = function.size, function.fun.rows, method.learning_rate == "auto"
    criterion = minimum.DescentCriterion(function, is_dense, control.tol)
    monitor = Monitor(function, criterion, control)
    rule = make_rule(method, n, accelerate=is_auto and isinstance(method, GD))
    is_summed = not (is_auto or isinstance(method, Adam)) and method.reduction == "sum"
    first_rate, gain = 0.0 if is_auto and not isinstance(method, Adam) else 1.0, 1.0
    if isinstance(method, GD) or method.batch_size is None:
        stepper = Stepper(rule)
        gain = len(rows) if is_summed and rows is not None else 1.0
    else:
        assert rows is not None
        batch_size = int(min(method.batch_size, len(rows)))
        batches = Batches(function, batch_size, method.shuffle, is_summed, control.seed)
        stepper = make_epoch_stepper(method, rule, batches, n, monitor, control)
        first_rate = _FIRST_ADAM_RATE if is_auto and isinstance(method, Adam) else first_rate
    step_size = make_step_size(method, first_rate, is_quadratic=False, gain=gain)
    descend(function, stepper, step_size, monitor, start)
    final = with_final_settings(method, rule, step_size)
    return FinishedRun(monitor, criterion, final, not isinstance(method.learning_rate, str))
