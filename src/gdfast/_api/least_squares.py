"""`least_squares`: the least sum of squares of a user's residuals."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast import _checks
from gdfast._api import functions
from gdfast._curves import blocks, search
from gdfast._curves.search import FunctionResiduals, Solutions
from gdfast._fitting import arguments
from gdfast._inputs import arrays
from gdfast._inputs.box import labels_of, read_box
from gdfast._results import endings
from gdfast._results.messages import STATUSES
from gdfast._results.runs import ConvergenceWarning, Result, Status
from gdfast._runtime.float_errors import quiet_trials
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import Control
from gdfast._types import Floats, State
from gdfast.methods import Newton

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

DEFAULTS = Control(1e-12, 1000)
_LARGE = 1 << 22  # entries of a Jacobian, from which the memory is checked


@dataclass(frozen=True, repr=False)
class LevenbergMarquardt(Newton):
    """The `method` in a result: Newton's steps on the linearised residuals, damped."""

    def __repr__(self) -> str:
        return "LevenbergMarquardt()"


_METHOD = LevenbergMarquardt()


def least_squares(
    residuals: Callable[..., Any],
    x0: "ArrayLike",
    *,
    jac: Callable[..., Any] | None = None,
    bounds: Any = None,
    args: tuple[Any, ...] = (),
    tol: float | None = None,
    max_iter: int | None = None,
    max_eval: int | None = None,
    record_path: bool = False,
    callback: Callable[[State], object] | None = None,
) -> Result:
    """Minimise `sum(residuals(x) ** 2)` by the method of Levenberg and Marquardt.

    The result's `fun` holds the residuals and its `grad` their Jacobian. Its `cov` and `stderr`
    take the residuals as independent errors of one variance, which is estimated from them.

    Parameters
    ----------
    residuals
        `residuals(x, *args)` returns m numbers. NaN or infinity shortens the step.
    x0 : scalar or array of any shape
    jac
        `jac(x, *args)` returns the matrix of shape (m, x.size). Without it, differences are used.
    bounds
        `(lower, upper)`, each a number or one per unknown, with None for no bound. Equal bounds fix
        an unknown. `x0` is moved into the box, and no function is called outside it.
    tol
        The run has converged when further steps could remove no more than `tol` (default 1e-12) of
        the sum of squares, or no more than its noise, and the point is no saddle and on no plateau.
        0 turns the test off.
    max_iter
        The default is 1000.
    max_eval
        The most calls of `residuals`. A run that uses them up has the status `max_iter`.
    record_path, callback
        As for `minimize`. The loss is the norm of the residuals.

    Warns
    -----
    ConvergenceWarning
        When no minimum was found.

    Examples
    --------
    >>> result = least_squares(lambda x: [x[0] - 1, x[1] - 2, x[0] * x[1] - 2.5], [0, 0])
    >>> result.x.round(4), result.stderr.round(2)
    (array([1.1601, 2.0889]), array([0.12, 0.18]))
    """
    start, shape = functions.as_point("x0", x0)
    if not math.isfinite(start.sum()):
        arrays.require_finite("x0", start)
    n, box, args = len(start), read_box(bounds, shape, labels_of(x0)), functions.as_args(args)
    max_eval = read_max_eval(max_eval)
    start = box.clip(start) if box else start
    for name, function in (("residuals", residuals), ("jac", residuals if jac is None else jac)):
        if not callable(function):
            raise TypeError(f"{name} must be a function, not {function!r:.60}")
    control = arguments.read_control(DEFAULTS, tol, max_iter, None, record_path, callback)
    control = arguments.showing_iterates(control, n, partial(functions.shaped, shape=shape))
    with quiet_trials():
        first, own_shape = _first_residuals(residuals(start.copy().reshape(shape)[()], *args))
        require_room(m := len(first), n)
        fun = functions.wrap("residuals", residuals, args, shape, False, m)
        jacobian = jac and partial(_jacobian, jac, args, shape, m)
        run = blocks.new_search(FunctionResiduals(fun, jacobian, first), box, control, max_eval)
        solutions = Solutions(1, n, False)
        search.solve([run], start[None], 1, blocks.examine, solutions, 0)
    counts, roles, history = (
        solutions.counts[0],
        solutions.roles[0],
        functions.history_of(run.monitor, shape),
    )
    run.release()
    is_plain = run.notes is None and box is None and not counts.item(endings.FAILURE)
    names = [] if is_plain else _names(shape)  # Making them would slow a small fit.
    message = endings.describe(counts, solutions.norms.item(), roles, names, control.tol)
    status = STATUSES[counts.item(endings.OUTCOME)]
    if control.tol and status not in (Status.converged, Status.stopped):
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    cov = endings.masked_covariance(solutions.factor[0], roles)
    return Result(
        *(status, message, counts.item(endings.N_ITER), _METHOD, history),
        x=functions.shaped(run.x, shape),
        fun=functions.shaped(run.values, own_shape),
        grad=run.columns.T,
        n_eval=counts.item(endings.N_EVAL),
        cov=cov,
        stderr=functions.shaped(np.sqrt(cov.diagonal()), shape),
        goal="least_squares",
        bounds=box,
    )


def read_max_eval(max_eval: Any) -> int:
    return 0 if max_eval is None else _checks.count("max_eval", max_eval, low=1)


def require_room(m: int, n: int) -> None:
    """A search holds two Jacobians and four square matrices, and its examination as many again."""
    if (m + n) * n > _LARGE:
        what = f"A Jacobian of {m:,} residuals and {n:,} unknowns"
        require_memory(6 * (m + 2 * n) * n, what, "Use minimize, which needs only the gradient.")


def _names(shape: tuple[int, ...]) -> list[str]:
    return [f"x[{', '.join(map(str, index))}]" if shape else "x" for index in np.ndindex(shape)]


def _first_residuals(result: Any) -> tuple[Floats, tuple[int, ...]]:
    if result is None:
        raise TypeError("residuals must return real numbers, not None")
    values = arrays.as_real("The result of residuals", result)
    if not values.size:
        raise ValueError("residuals returned no numbers.")
    flat = values.astype(float, order="C").ravel()
    if not (is_finite := np.isfinite(flat)).all():
        first = is_finite.argmin()
        raise ValueError(
            f"residuals is not finite at x0: entry {first} is {flat[first]}. Start where it is."
        )
    return flat, values.shape


def _jacobian(
    jac: Callable[..., Any],
    args: tuple[Any, ...],
    shape: tuple[int, ...],
    m: int,
    _: int,
    x: Floats,
) -> Floats:
    return blocks.read_jacobian(functions.as_dense(jac(x.reshape(shape)[()], *args)), m, len(x))
