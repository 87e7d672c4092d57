"""The status and the message of a fit."""

from numbers import Real

import numpy as np

from gdfast._fitting.separation_message import describe_separation, list_columns
from gdfast._inputs.encoding import Encoding, label_columns
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._linear.solution import Solution
from gdfast._linear.stability import stable_rate
from gdfast._losses.penalty import Penalty
from gdfast._results.messages import CONVERGED, STATUSES, describe_request, iterations, short
from gdfast._results.runs import Status
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor
from gdfast._types import History
from gdfast.methods import GD, SGD, Method, Newton

_BLOWN_UP = 1e6  # A working run's noise never takes its loss this many times above the start's.
_UNDECIDED = (
    "Stalled: some rows are predicted almost perfectly, and the columns are too nearly dependent "
    "to tell without a Hessian whether an optimum exists. Add a penalty such as l2=1e-4, or use "
    "method='newton'."
)


def describe_outcome(
    solution: Solution,
    history: History,
    method: Method,
    problem: Problem,
    penalty: Penalty,
    control: Control,
    encoding: Encoding | None,
) -> tuple[Status, str, bool]:
    """The status, the message, and whether to warn."""
    run, status = solution.run, STATUSES[solution.run.outcome]
    if status is CONVERGED:
        return status, describe_convergence(run), False
    if solution.separation and status is Status.separated:
        return status, describe_separation(solution.separation, problem.rows(), encoding), True
    if solution.doubt and status in (Status.stalled, Status.max_iter):
        return Status.stalled, solution.doubt, True
    if solution.is_undecided:
        return status, _UNDECIDED, True
    objective = problem.objective(penalty)
    if status is Status.max_iter and _is_diverging(history, method, objective):
        status = Status.diverged
    message = describe_request(status, run, control)
    if message:
        return status, message, False
    if status is Status.diverged:
        message = (
            f"Diverged: the objective went from {short(history.loss[0])} to {short(run.value)} in "
            f"{iterations(run.n_iter)}. {_cure_divergence(method, objective)}"
        )
    elif jump := problem.family.find_jump(problem.data):
        ending = "Stalled" if status is Status.stalled else "Not converged"
        message = f"{ending} after {iterations(run.n_iter)}: {jump}"
    elif status is Status.stalled and problem.family.has_kink:
        message = (
            f"Stalled after {iterations(run.n_iter)}: rounding keeps the duals from proving that "
            "the fit is optimal. Drop nearly dependent columns, or strengthen the penalty."
        )
    elif status is Status.stalled:
        message = (
            f"Stalled after {iterations(run.n_iter)}: rounding leaves no step that lowers the "
            f"objective, and {_gap(run)}. Raise tol{_faster(method, problem)}."
        )
    else:
        message = (
            f"Not converged after {iterations(run.n_iter)}: {_gap(run)}. "
            f"Raise max_iter{_faster(method, problem)}."
        )
    return status, message, True


def describe_convergence(run: Monitor) -> str:
    return f"Converged after {iterations(run.n_iter)}: {_gap(run)}."


def name_columns(columns: tuple[int, ...], encoding: Encoding | None) -> str:
    return list_columns(label_columns(columns, encoding))


def _gap(run: Monitor) -> str:
    measured, allowed = run.measures
    if measured != measured:
        return "Newton's method could not confirm an optimum to compare with"
    if measured <= allowed and STATUSES[run.outcome] is not CONVERGED:
        gap = short(measured)
        return f"the gap to the optimum seems to be {gap}, but the steps do not confirm it"
    return f"the gap to the optimum is {short(measured)}, and tol allows {short(allowed)}"


def _faster(method: Method, problem: Problem) -> str:
    if isinstance(method, Newton):
        return ""
    if getattr(method, "learning_rate", "auto") == "auto" or problem.family.has_kink:
        return ", or use method='auto'"
    return ", or use learning_rate='auto' or method='auto'"


def _is_diverging(history: History, method: Method, objective: RowObjective) -> bool:
    """Whether a run that reached max_iter was on its way to overflow."""
    loss = history.loss
    if (
        not isinstance(method, (GD, SGD))
        or len(loss) < 2
        or loss[-1] - loss.min() <= 1e-9 * abs(loss[-1])
    ):
        return False
    if (
        isinstance(method, GD)
        and isinstance(method.learning_rate, Real)
        and objective.rows.family.is_quadratic
    ):
        return bool(method.learning_rate > stable_rate(objective, method))
    if loss[-1] <= _BLOWN_UP * abs(loss[0]):
        return False
    return bool(loss[-1] > _BLOWN_UP * abs(objective.at(np.zeros(objective.size)).value))


def _cure_divergence(method: Method, objective: RowObjective) -> str:
    if not isinstance(method, (GD, SGD)):
        return "Use method='auto', whose steps never raise the objective."
    if objective.rows.family.has_kink:
        return "Use a lower learning rate, or method='auto'."
    if not objective.rows.family.is_quadratic:
        return "Use a lower learning rate, or learning_rate='auto'."
    rate = short(stable_rate(objective, method))
    if isinstance(method, GD):
        limit = f"The largest stable learning rate on this data is {rate}"
    else:
        limit = f"A learning rate of {rate} or less is stable on this data"
    return f"{limit}. Use a lower rate, or learning_rate='auto'."
