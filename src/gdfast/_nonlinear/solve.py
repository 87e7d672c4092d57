"""Set up and run the minimisation of a user's function."""

from typing import NamedTuple

from gdfast._nonlinear.criteria import DescentCriterion, Guide, StepCriterion, Textbook
from gdfast._nonlinear.examiner import Examiner
from gdfast._nonlinear.function import Function
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import Control, make_pace, make_quasi_newton, make_rule, settled
from gdfast._solvers.descent import descend
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor, Outcome
from gdfast._solvers.newton import newton
from gdfast._solvers.steppers import Stepper
from gdfast._types import Floats
from gdfast.methods import BFGS, GD, LBFGS, Adam, Method, Newton

DENSE_UP_TO = 200  # variables; a Hessian by differences then costs about as much as a whole run
_MATRICES = 4  # the Hessian, its factor and that factor's inverse, and the user's own
_OWN_UNITS_UP_TO = 20  # a few variables tend to have units of their own, and many tend to be alike


class Ending(NamedTuple):
    monitor: Monitor
    criterion: StepCriterion
    examiner: Examiner
    method: Method
    has_fixed_steps: bool


def solve(
    function: Function,
    method: GD | Adam | Newton | BFGS | LBFGS,
    start: Floats,
    has_hessian: bool,
    control: Control,
) -> Ending:
    n = function.size
    is_textbook = isinstance(method, Newton) and not method.line_search
    is_dense = n <= DENSE_UP_TO or is_textbook or (has_hessian and isinstance(method, Newton))
    if is_dense and n > DENSE_UP_TO:
        require_memory(_MATRICES * n * n, f"A Hessian of {n:,} variables", "Use method='lbfgs'.")
    examiner = Examiner(function, is_dense)
    criterion: StepCriterion
    if isinstance(method, (GD, Adam)):
        criterion = DescentCriterion(examiner, control.tol)
        monitor, is_auto = control.monitor(function, criterion), method.learning_rate == "auto"
        rule = make_rule(method, n, accelerate=is_auto)
        pace = make_pace(method, 0.0 if is_auto and isinstance(method, GD) else 1.0, False)
        descend(function, Stepper(rule), pace, monitor, start)
        is_fixed = not isinstance(method.learning_rate, str)
        return Ending(monitor, criterion, examiner, settled(method, rule, pace), is_fixed)
    criterion = StepCriterion(examiner, control.tol)
    monitor = control.monitor(function, criterion)
    if is_textbook:
        newton(function, Textbook(criterion), None, monitor, start)
        return Ending(monitor, criterion, examiner, method, True)
    quasi = None
    if not isinstance(method, Newton):
        quasi = make_quasi_newton(method, n, start if n <= _OWN_UNITS_UP_TO else None)
    # A Hessian costs 2n gradients, so at this interval it adds less than half to a long run.
    guide, search = Guide(criterion, quasi, 30 + 5 * n), LineSearch(function)
    newton(function, guide, search, monitor, start)
    if search.met_minus_infinity and monitor.outcome == Outcome.STALLED:
        monitor.outcome = Outcome.DIVERGED
    return Ending(monitor, criterion, examiner, method, False)
