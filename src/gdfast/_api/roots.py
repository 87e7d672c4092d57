"""`find_root`: one equation, or a square system."""

import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast import _checks
from gdfast._api import functions
from gdfast._fitting import arguments
from gdfast._inputs import arrays
from gdfast._nonlinear import roots
from gdfast._nonlinear.callbacks import Callback, ErrorTrap
from gdfast._nonlinear.roots import Equations, Failure
from gdfast._results import messages
from gdfast._results.messages import CONVERGED, iterations, short
from gdfast._results.runs import ConvergenceWarning, Result, Status
from gdfast._runtime.float_errors import quiet_trials
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor
from gdfast._types import Floats, State
from gdfast.methods import Newton

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_DEFAULTS = Control(1e-8, 500)
_METHODS = {True: Newton(), False: Newton(line_search=False)}
_MATRICES = 12  # the Jacobian, its factors, and those of the damped steps
_BEYOND_CHANCE = 1e-14  # of the first residual: no random function comes this near to zero
_JITTER = 1e-9  # of the first residual: threads that add in another order differ by less
_REPEATS = 8  # a function that draws one of a few batches may repeat a value by chance
_FAR_OUT = 1e6  # times the size of the start
_LONGEST_CYCLE = 20
_SAME = 1e-6  # slopes by differences repeat to within this share
_FAILURES = {
    Failure.LOCAL_MINIMUM: "no step makes it smaller, so there is no root here. Start elsewhere",
    Failure.POLE_OR_JUMP: "the function has a pole or a jump here, not a root. Look elsewhere",
    Failure.UNDERFLOWED: "it is zero further on too, which may be underflow and not a root. "
    "Start elsewhere",
    Failure.ASYMPTOTE: "as far as can be seen it fades into rounding along one direction, so there "
    "may be no root here, or none at all. Start elsewhere",
    Failure.UNDEFINED: "the function is NaN inside the bracket. Narrow it to where it is defined",
    Failure.NO_SLOPE: "the derivative is zero, singular or not finite, so there is no Newton step. "
    "Use line_search=True, or start elsewhere",
}


def find_root(
    fun: Callable[..., Any],
    x0: "ArrayLike | None" = None,
    *,
    jac: Callable[..., Any] | None = None,
    bracket: "ArrayLike | None" = None,
    line_search: bool = True,
    args: tuple[Any, ...] = (),
    tol: float | None = None,
    max_iter: int | None = None,
    record_path: bool = False,
    callback: Callable[[State], object] | None = None,
) -> Result:
    """Solve `fun(x) = 0` by Newton's iteration `x -= solve(J, fun(x))`, damped where it must be.

    Parameters
    ----------
    fun
        `fun(x, *args)` returns `x.size` numbers. NaN or infinity shortens the step.
    x0 : scalar or array of any shape
        It may be left out when there is a `bracket`.
    jac
        `jac(x, *args)` returns the derivative, or the square matrix with a row per equation.
        Without it, differences are used.
    bracket : pair of numbers
        For one equation: two points where `fun` has opposite signs. No step leaves them, and a
        continuous function always converges.
    line_search
        False takes every step whole, as the textbook rule does, even if that cycles or diverges.
    tol
        The run has converged when the step is within `tol` (default 1e-8) of each variable's scale
        and the residual is rounding, or when a sign change pins the root to `tol ** 2` of its size.
        A tiny unknown is solved to its own relative accuracy, if the equations allow that. A pole
        or a jump is never taken for a root. 0 turns the test off.
    max_iter
        The default is 500.
    record_path, callback
        As for `minimize`. The loss is the norm of the residuals.

    Warns
    -----
    ConvergenceWarning
        When no root was found.

    Examples
    --------
    >>> round(find_root(lambda x: x * x - 2, 1.0).x, 14)
    1.4142135623731
    """
    ends = None if bracket is None else _as_bracket(bracket)
    if x0 is None and ends is None:
        raise TypeError("find_root needs x0, a bracket, or both.")
    line_search = _checks.flag("line_search", line_search)
    if ends and not line_search:
        raise ValueError("Whole Newton steps cannot keep to a bracket. Leave out one or the other.")
    start, shape = functions.as_point("x0", ends[0] if x0 is None and ends else x0)
    n = len(start)
    if not math.isfinite(start.sum() if shape else start.item()):
        arrays.require_finite("x0", start)
    if n > 1000:
        require_memory(
            _MATRICES * n * n, f"The Jacobian of {n:,} equations", "Solve fewer at once."
        )
    values = functions.wrap("fun", fun, args, shape, False, n)
    slopes = None if jac is None else functions.wrap("jac", jac, args, shape, False, n * n)
    system = Equations(values, slopes)
    control = arguments.read_control(_DEFAULTS, tol, max_iter, None, record_path, callback)
    if control is not _DEFAULTS:
        control = functions.showing_points(control, shape)
    criterion = roots.RootCriterion(control.tol)
    run = Monitor(system, criterion, control)
    with quiet_trials(), ErrorTrap(values, slopes):
        if ends:
            roots.solve_in_bracket(system, criterion, run, *_sign_change(system, ends, start))
        else:
            _start_search(system, start)
            roots.DampedNewton(system, criterion, run, line_search).run()
        status, history = messages.STATUSES[run.outcome], functions.history_of(run, shape)
        message = None if status is CONVERGED else messages.describe_request(status, run, control)
        if message is None:
            if spread := _randomness(values, system, run, history.loss.item(0)):
                status, message = Status.stalled, functions.describe_randomness(spread, run.n_iter)
            elif status is CONVERGED:
                message = _describe_root(run)
            else:
                failure = criterion.failure
                if failure is Failure.NO_SLOPE and _is_far_out(run.x, start):
                    status = Status.diverged  # The slope has only faded, as that of arctan does.
                message = _describe_failure(status, run, failure, n == 1 and not ends, line_search)
            if status is not CONVERGED:
                warnings.warn(message, ConvergenceWarning, stacklevel=2)
    residuals = functions.shaped(system.current_residuals(), shape)
    jacobian = functions.shaped(system.current_jacobian(), (n, n) if shape else ())
    head = (status, message, run.n_iter, _METHODS[line_search], history)
    x = functions.shaped(run.x, shape)
    return Result(*head, x, residuals, jacobian, values.n_calls, None, None, None, "root")


def _start_search(system: Equations, start: Floats) -> None:
    try:
        residuals = system.start_at(start)
    except functions.WrongCount as error:
        if error.count <= len(start):
            raise
        raise ValueError(
            f"{error} With more equations than unknowns there is rarely a root. "
            "gdfast.least_squares finds the x that comes nearest."
        ) from None
    if not system.has_finite_residuals():
        raise ValueError(f"fun is not finite at x0: it is {residuals}. Start where it is.")


def _is_far_out(x: Floats, start: Floats) -> bool:
    return bool(np.abs(x).max() > _FAR_OUT * max(np.abs(start).max(), 1))


def _is_cycling(run: Monitor) -> bool:
    """Whether the last residual and slope are those of an iterate shortly before."""
    history = run.history()
    sizes = np.c_[history.loss, history.grad_norm][-_LONGEST_CYCLE - 1 :]
    return bool(np.isclose(sizes[:-1], sizes[-1], rtol=_SAME, atol=0).all(axis=1).any())


def _randomness(fun: Callback, system: Equations, run: Monitor, first_norm: float) -> float:
    """How much repeated calls at the last point differ, or 0 if rounding can explain that."""
    if run.value <= _BEYOND_CHANCE * first_norm:
        return 0.0
    spread = fun.spread_at(run.x, system.current_residuals(), _REPEATS)
    return spread if spread > _JITTER * first_norm else 0.0


def _as_bracket(bracket: Any) -> list[float]:
    ends = arrays.as_real("bracket", bracket)
    if ends.shape != (2,) or not np.isfinite(ends).all():
        raise ValueError(f"bracket must be two finite numbers, not {bracket!r:.60}")
    return sorted(map(float, ends))


def _sign_change(system: Equations, ends: list[float], start: Floats) -> list[tuple[float, float]]:
    """The start and the end of the bracket with the other sign, each with its value."""
    if len(start) != 1:
        raise ValueError(f"A bracket is for one equation, but x0 has {len(start)} variables.")
    if not ends[0] <= start[0] <= ends[1]:
        raise ValueError(
            f"x0 is {start[0]:g}, outside the bracket {ends}. Move it or leave it out."
        )
    values = {
        x: system.start_at(np.array([x])).item() for x in dict.fromkeys([*ends, start.item()])
    }
    low, high, first = values[ends[0]], values[ends[1]], values[start.item()]
    if not np.sign(low) * np.sign(high) <= 0:
        raise ValueError(
            f"fun must change sign across the bracket, but it is {low:g} at {ends[0]:g} and "
            f"{high:g} at {ends[1]:g}."
        )
    if math.isnan(first):
        raise ValueError("fun is not finite at x0: it is nan. Start where it is.")
    other = ends[0] if np.sign(low) != np.sign(first) and ends[0] != start[0] else ends[1]
    if math.isinf(first) and math.isinf(values[other]):
        raise ValueError("fun is infinite at both ends of the bracket. Give an x0 between them.")
    return [(start.item(), first), (other, values[other])]


def _describe_root(run: Monitor) -> str:
    return (
        f"Converged after {iterations(run.n_iter)}: the residual is {short(run.value)}, which is "
        "rounding or lies at a sign change."
    )


def _describe_failure(
    status: Status, run: Monitor, failure: Failure, could_bracket: bool, line_search: bool
) -> str:
    after, residual = f"after {iterations(run.n_iter)}", f"the residual is {short(run.value)}"
    advice = ", or give a bracket" if could_bracket and line_search else ""
    if status is Status.stalled:
        return f"Stalled {after}: {residual}, and {_FAILURES[failure]}{advice}."
    if not line_search:
        advice = ", or use line_search=True"
    if failure is Failure.LEFT_DOMAIN:
        return f"Diverged {after}: fun is not finite after the next step. Start elsewhere{advice}."
    if status is Status.diverged:
        return f"Diverged {after}: x ran away while {residual}. Start elsewhere{advice}."
    if not line_search and _is_cycling(run):
        return f"No root found {after}: {residual}, and the steps cycle. Start elsewhere{advice}."
    return f"No root found {after}: {residual}. Raise max_iter, or start elsewhere{advice}."
