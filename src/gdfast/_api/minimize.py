"""`minimize` and `maximize`: any smooth function."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gdfast._api.tasks import Request, non_finite_start, prepare, run
from gdfast._results.runs import Result
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import RecordPath, State
from gdfast.methods import Method

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def minimize(
    fun: Callable[..., Any],
    x0: "ArrayLike",
    *,
    grad: Callable[..., Any] | bool | None = None,
    hess: Callable[..., Any] | None = None,
    args: tuple[Any, ...] = (),
    bounds: Any = None,
    n_rows: int | None = None,
    method: str | Method = "auto",
    covariance: bool = False,
    tol: float | None = None,
    max_iter: int | None = None,
    max_eval: int | None = None,
    min_decrease: float | None = None,
    seed: int = 0,
    record_path: RecordPath = False,
    callback: Callable[[State], object] | None = None,
    progress: bool | str = "auto",
) -> Result:
    """Find a local minimum of a smooth function.

    Parameters
    ----------
    fun
        `fun(x, *args)` returns a number. Outside its domain it may return NaN or infinity, which
        shortens the step. It gets a fresh `x` each time, in the shape of `x0`. The same `x` must
        give the same value.
    x0 : scalar or array of any shape
    grad
        `grad(x, *args)` returns `x.size` numbers. True means that `fun` returns the value and the
        gradient. Without it, central differences are used.
    hess
        `hess(x, *args)` returns an `x.size` by `x.size` matrix. Without it, a Hessian is made from
        differences of the gradient when one is needed.
    bounds
        `(lower, upper)`, each a number or one per variable, with None for no bound; or SciPy's
        `Bounds` or list of pairs. Equal bounds fix a variable. `x0` is moved into the box, and no
        function is ever called outside it.
    n_rows
        The functions then take `(x, rows, *args)`, and `fun` returns the mean loss of the rows in
        that array of indices. `SGD` and `Adam(batch_size=...)` step on batches of them. The
        history and the status are those of all the rows.
    method
        `GD`, `SGD`, `Adam`, `Newton`, `BFGS` or `LBFGS`, or its lower-case name. `"auto"` is Newton
        with `hess` and up to 2,000 variables. Otherwise it is L-BFGS, with a memory of three steps
        per variable, at most 30, and of 10 beyond 200 variables.
    covariance
        Take `fun` as a negative log-likelihood, or with `n_rows` as its mean, and fill in the
        result's `hess`, `cov` and `stderr`.
    tol
        The run has converged when the Newton step is within `tol` of each variable's scale, or
        rounding allows no better; no negative curvature is found; and the function's values rule
        out an endless valley or slope. In a box, only moves that stay inside count. The default is
        1e-8, and 1e-4 for steps on batches. 0 turns the test off.
    max_iter
        The default is 1,000 epochs for steps on batches, 100,000 for `GD` and `Adam` otherwise,
        and 10,000 for the others.
    max_eval
        The most calls of `fun`, for any purpose. A run that uses them up has the status `max_iter`.
    min_decrease, seed, record_path, callback, progress
        As for `fit`. Each row of the path has the shape of `x0`.

    Notes
    -----
    `fun`, `grad` and `hess` may be compiled: a `numba.cfunc`, a ctypes function pointer or a
    `scipy.LowLevelCallable`, with the signature `double (int n, double *x, double *out, void *)`.
    `fun` returns the value, and with `grad=True` also fills `out`. `grad` and `hess` fill `out`.

    Warns
    -----
    ConvergenceWarning
        When the run diverges, stalls, or reaches `max_iter` or `max_eval` before `tol`.

    Examples
    --------
    >>> result = minimize(lambda x: (x[0] - 1) ** 2 + 10 * (x[1] - x[0] ** 2) ** 2, [-1, 2])
    >>> result.converged, result.x.round(6)
    (True, array([1., 1.]))
    >>> minimize(lambda x: sum((x - [2, 0.5]) ** 2), [0, 0], bounds=(0, 1)).x.round(6)
    array([1. , 0.5])
    """
    problem = (grad, hess, args, bounds, n_rows, method, covariance)
    rules = (tol, max_iter, max_eval, min_decrease, seed, record_path, callback, progress)
    return _optimise(fun, x0, Request(*problem, *rules), False)


def maximize(fun: Callable[..., Any], x0: "ArrayLike", **options: Any) -> Result:
    """Find a local maximum. It takes all the options of `minimize`.

    The result, the history and the callback show `fun` and its derivatives with their own signs.
    With `covariance=True`, `fun` is a log-likelihood.

    Examples
    --------
    >>> import math
    >>> def coin(p):
    ...     return 30 * math.log(p) + 70 * math.log(1 - p)
    >>> heads = maximize(coin, 0.5, bounds=(0.01, 0.99), covariance=True)
    >>> round(heads.x, 6), round(heads.stderr, 4)
    (0.3, 0.0458)
    """
    for name in options:
        if name not in Request.__slots__:
            raise TypeError(f"maximize() got an unexpected keyword argument {name!r}")
    return _optimise(fun, x0, Request(**options), True)


def _optimise(fun: Any, x0: Any, request: Request, is_negated: bool) -> Result:
    task = prepare(fun, x0, request, is_negated)
    try:
        return run(task, task.wants_covariance)[0]
    except NonFiniteStart:
        raise non_finite_start(task.function, task.start) from None
