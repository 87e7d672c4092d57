"""Set up and run the minimisation of a user's function."""

from typing import NamedTuple

from gdfast._nonlinear import minimum
from gdfast._nonlinear.function import Function
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import (
    Control,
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
from gdfast.methods import BFGS, GD, LBFGS, Adam, Method, Newton

DENSE_UP_TO = 200  # variables; a Hessian by differences then costs about as much as a whole run
_MATRICES = 4  # the Hessian, its factor and that factor's inverse, and the user's own
# A few variables tend to have different units, which x0 shows. Many tend to share their units.
_SCALE_FROM_START_UP_TO = 20


class FinishedRun(NamedTuple):
    monitor: Monitor
    criterion: minimum.MinimumCriterion
    method: Method
    has_fixed_steps: bool


def solve(
    function: Function, method: GD | Adam | Newton | BFGS | LBFGS, start: Floats, control: Control
) -> FinishedRun:
    n, has_hessian = function.size, function.hess is not None
    is_plain = isinstance(method, Newton) and not method.line_search
    is_dense = n <= DENSE_UP_TO or is_plain or (has_hessian and isinstance(method, Newton))
    if is_dense and n > DENSE_UP_TO:
        require_memory(_MATRICES * n * n, f"A Hessian of {n:,} variables", "Use method='lbfgs'.")
    criterion: minimum.MinimumCriterion
    if isinstance(method, (GD, Adam)):
        criterion = minimum.DescentCriterion(function, is_dense, control.tol)
        monitor, is_auto = Monitor(function, criterion, control), method.learning_rate == "auto"
        rule = make_rule(method, n, accelerate=is_auto)
        first_rate = 0.0 if is_auto and isinstance(method, GD) else 1.0
        step_size = make_step_size(method, first_rate, is_quadratic=False)
        descend(function, Stepper(rule), step_size, monitor, start)
        is_fixed = not isinstance(method.learning_rate, str)
        final = with_final_settings(method, rule, step_size)
        return FinishedRun(monitor, criterion, final, is_fixed)
    criterion = minimum.MinimumCriterion(function, is_dense, control.tol)
    monitor = Monitor(function, criterion, control)
    if is_plain:
        newton(function, minimum.PlainNewton(criterion), None, monitor, start)
        return FinishedRun(monitor, criterion, method, True)
    quasi = None
    if not isinstance(method, Newton):
        quasi = make_quasi_newton(method, n, start if n <= _SCALE_FROM_START_UP_TO else None)
    search = LineSearch(function)
    newton(function, minimum.SafeguardedNewton(criterion, quasi), search, monitor, start)
    if search.met_minus_infinity and monitor.outcome == Outcome.STALLED:
        monitor.outcome = Outcome.DIVERGED
    return FinishedRun(monitor, criterion, method, False)
