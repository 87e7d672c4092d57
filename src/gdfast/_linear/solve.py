"""Send a linear model to the route that its loss, its method and its size call for."""

from functools import partial

from gdfast._linear import (
    descent,
    huber,
    least_squares,
    likelihood,
    quantile,
    separated_levels,
    separated_rows,
)
from gdfast._linear.large_factors import FactorHessians, factors_to_eliminate
from gdfast._linear.problem import Problem
from gdfast._linear.solution import Solution
from gdfast._losses.penalty import Penalty
from gdfast._solvers.control import QUIET, Control
from gdfast._solvers.monitor import NonFiniteStart, Outcome
from gdfast._types import Floats
from gdfast.methods import Method, Newton


def solve(
    problem: Problem,
    penalty: Penalty,
    method: Method | None = None,
    control: Control = QUIET,
    start: "Floats | None" = None,
) -> Solution:
    """`start` is in the user's units.

    With no method it is Newton's, by conjugate gradients where a Hessian would cost too much.
    """
    if problem.family.has_kink:
        exact = partial(quantile.solve, solve)
        if method is None or isinstance(method, Newton):
            return exact(problem, penalty, method, control, start)
        return descent.solve(problem, penalty, method, control, start, exact)
    if problem.family.is_robust:
        solver = partial(_solve, penalty, method, start)
        return huber.solve(problem, penalty, solver, method or Newton(), control, start)
    if not problem.family.is_custom:
        return _solve(penalty, method, start, problem, control)
    is_textbook = isinstance(method, Newton) and not method.line_search
    has_rate = getattr(method, "learning_rate", "auto") != "auto"
    if start is None and not (problem.family.is_convex or is_textbook or has_rate):
        start = _robust_start(problem, penalty)
    try:
        return _solve(penalty, method, start, problem, control)
    except NonFiniteStart:
        problem.family.explain_overflow(problem.data, problem.null_parameters()[0])
        raise


def _robust_start(problem: Problem, penalty: Penalty) -> "Floats | None":
    """A Huber fit of y, if a loss that is not convex is lower there than at the best constant.

    From a constant, the rows that the columns would explain look like outliers to such a loss.
    """
    from gdfast._linear.pilot import robust_parameters  # That module calls `solve`.

    if not problem.family.has_identity_link:
        return None
    start, objective = robust_parameters(problem, penalty), problem.objective(penalty)
    is_better = objective.start_value(start) <= objective.null_value(problem.null_parameters())
    return start if is_better else None


def _solve(
    penalty: Penalty,
    method: Method | None,
    start: "Floats | None",
    problem: Problem,
    control: Control,
) -> Solution:
    if not (method is None or isinstance(method, Newton)):
        return descent.solve(problem, penalty, method, control, start)
    family = problem.family  # For a user's loss, no margin is known to be as good as infinite.
    if not family.can_separate or family.outputs > 1 or family.is_custom:
        return _solve_by_newton(problem, penalty, method, control, start)
    if problem.data.is_sparse and problem.data.structure and control.start_is_a_hint:
        solver = partial(_solve_and_refit, method=method, control=control, start=start)
        return separated_levels.solve(problem, penalty, solver)
    return _solve_and_refit(problem, penalty, method, control, start)


def _solve_and_refit(
    problem: Problem,
    penalty: Penalty,
    method: Newton | None,
    control: Control,
    start: "Floats | None",
) -> Solution:
    """A textbook run keeps its own iterates, and so does one whose iterates the user sees."""
    solution = _solve_by_newton(problem, penalty, method, control, start)
    if solution.run.outcome != Outcome.SEPARATED or (method and not method.line_search):
        return solution
    if control.record_path or control.callback:
        return solution
    solver = partial(_solve_and_refit, method=method, control=QUIET._replace(tol=control.tol))
    return separated_rows.refit(problem, penalty, solution, solver)


def _solve_by_newton(
    problem: Problem,
    penalty: Penalty,
    method: Newton | None,
    control: Control,
    start: "Floats | None",
) -> Solution:
    may_eliminate = problem.data.is_sparse and (method is None or method.line_search)
    if may_eliminate and (chosen := factors_to_eliminate(problem, penalty)):
        hessians = FactorHessians(problem, penalty, chosen)
        return likelihood.solve_eliminated(hessians, method, control, start)
    is_linear_system = problem.family.is_quadratic and penalty.is_smooth
    if is_linear_system and (method or problem.prefers_hessian(penalty)):
        return least_squares.solve(problem, penalty, method, control, start)
    return likelihood.solve(problem, penalty, method, control, start)
