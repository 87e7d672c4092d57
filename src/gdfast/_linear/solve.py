"""Send a linear model to the solver that its method and its size call for."""

from functools import partial

from gdfast._linear import descent, huber, least_squares, likelihood
from gdfast._linear.objective import RowObjective
from gdfast._linear.solution import Solution
from gdfast._solvers.control import Control
from gdfast._types import Floats
from gdfast.methods import Method, Newton


def solve(
    user: RowObjective,
    method: Method,
    is_automatic: bool,
    start: "Floats | None",
    seed: int,
    control: Control,
) -> Solution:
    """Only an automatic choice of Newton's method may do without a Hessian."""
    if user.loss.name == "huber":
        solver = partial(_solve, method, is_automatic, start, seed)
        return huber.solve(user, solver, method, start, control)
    return _solve(method, is_automatic, start, seed, user, control)


def _solve(
    method: Method,
    is_automatic: bool,
    start: "Floats | None",
    seed: int,
    user: RowObjective,
    control: Control,
) -> Solution:
    if not isinstance(method, Newton):
        return descent.solve(user, method, start, seed, control)
    is_direct = not is_automatic or likelihood.prefers_hessian(user)
    if is_direct and user.loss.name == "squared" and not user.l1:
        return least_squares.solve(user, method, start, control)
    return likelihood.solve(user, method, start, control, is_direct)
