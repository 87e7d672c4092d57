"""`fit`: a linear model, by any method."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gdfast import _checks
from gdfast._api import arrays, running
from gdfast._api.results import ConvergenceWarning, Fit, History, State
from gdfast._api.verdict import judge
from gdfast._linear import descent, newton
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Floats
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, Method, Newton

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

LOSSES = ("squared",)
_METHODS: dict[str, Method] = {
    "auto": Newton(),
    "gd": GD(),
    "sgd": SGD(),
    "adam": Adam(),
    "newton": Newton(),
    "bfgs": BFGS(),
    "lbfgs": LBFGS(),
}


def fit(
    X: "ArrayLike",
    y: "ArrayLike",
    *,
    loss: str = "squared",
    method: str | Method = "auto",
    l2: float = 0.0,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    fit_intercept: bool = True,
    init: "ArrayLike | Fit | Literal['zeros', 'random'] | None" = None,
    tol: float | None = None,
    max_iter: int | None = None,
    min_decrease: float | None = None,
    seed: int = 0,
    record_path: bool = False,
    callback: Callable[[State], object] | None = None,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
) -> Fit:
    """Fit a linear model to raw data.

    It minimises `sum(w * loss(y, z)) / sum(w) + l2 / 2 * |coef|^2`, where
    `z = X @ coef + intercept + offset`. The intercept is not penalised.

    Parameters
    ----------
    X : array of shape (n, d), or (n,) for one feature
        Real numbers of any type and layout. They need no scaling, and are not copied or changed.
    y : array of shape (n,) or (n, 1)
    loss
        `"squared"` is `(y - z)^2 / 2`.
    method
        `GD`, `SGD`, `Adam`, `Newton`, `BFGS` or `LBFGS`, or its lower-case name. `"auto"` is
        Newton.
    l2
        The strength of the ridge penalty.
    sample_weight : array of shape (n,)
        A row of weight 2 counts as two rows, and one of weight 0 as none.
    offset : array of shape (n,)
        A known part of the prediction.
    fit_intercept
    init
        The start: `"zeros"`, `"random"` (standard normal), an earlier `Fit`, d coefficients, or the
        intercept and d coefficients. None is zeros, but an automatic rate starts at the mean of y.
    tol
        The run has converged when its gap to the optimum, measured by the Newton decrement, is at
        most `tol * max(objective, 1e-8 * intercept-only objective)`, or is rounding. The default is
        1e-9 for `GD`, 1e-4 for `SGD` and `Adam`, and 1e-12 for the others. 0 turns the test off.
    max_iter
        The default is 100 for Newton, 1,000 for epochs, 100,000 for `GD` with the automatic rate,
        and 10,000 for other full-batch steps.
    min_decrease
        Stop once an iteration changes the objective by no more than this.
    seed
        For shuffles and a random start. The same seed gives the same bits.
    record_path
        Keep every iterate in `history.path`, with the intercept first if there is one.
    callback
        Called with a `State` after each iteration. Returning True stops the run.
    progress
        `"auto"` shows a bar after two seconds, in a terminal or a notebook.
    n_threads
        The default follows CPU affinity, container quotas and `OMP_NUM_THREADS`.

    Warns
    -----
    ConvergenceWarning
        When the run diverges, stalls, or reaches `max_iter` before `tol`.

    Examples
    --------
    >>> model = fit([1, 2, 3, 4], [3, 5, 7, 9])
    >>> model.converged, model.intercept, model.coef
    (True, 1.0, array([2.]))
    >>> model.predict([10])
    array([21.])
    """
    _checks.choice("loss", loss, LOSSES)
    asked = running.choose_method(method, _METHODS)
    fit_intercept, seed = _checks.flag("fit_intercept", fit_intercept), _checks.whole("seed", seed)
    data = arrays.as_data(X, y, sample_weight, offset, n_threads)
    objective = RowObjective(data, _checks.real("l2", l2), fit_intercept)
    start = None if init is None else _start(init, data.n_cols, fit_intercept, seed)
    default_tol, default_max_iter = _defaults(asked)
    control, bar = running.make_control(
        default_tol if tol is None else tol,
        default_max_iter if max_iter is None else max_iter,
        min_decrease,
        record_path,
        callback,
        progress,
        objective.size,
        None if fit_intercept else _without_intercept,
    )
    ran: Method = asked
    try:
        if isinstance(asked, Newton):
            run, geometry, note = newton.solve(objective, start, control)
            rank, dependent = geometry.rank, geometry.dependent_columns
        else:
            run, ran = descent.solve(objective, asked, start, seed % 2**64, control)
            rank, dependent, note = None, None, ""
        if bar and bar.forced:
            bar(run.n_iter, run.value)
    except NonFiniteStart:
        arrays.explain_non_finite(data, y, offset)
    finally:
        if bar:
            bar.close()
    if not run.is_representable():
        arrays.explain_non_finite(data, y, offset)

    x, history = run.x, History._make(run.history())
    if history.path is not None and not fit_intercept:
        history = history._replace(path=_without_intercept(history.path))
    status, message, is_unwanted = judge(run, history, asked, objective, control)
    if ran is not asked:
        note = " The rate is for standardised columns."
    if is_unwanted:
        warnings.warn(message, ConvergenceWarning, stacklevel=2)
    return Fit(
        status,
        message + note,
        run.n_iter,
        ran,
        history,
        x[1:],
        x.item(0),
        run.value,
        rank,
        dependent,
        offset is not None,
    )


def _defaults(method: Method) -> tuple[float, int]:
    """The method's `tol` and `max_iter`."""
    if isinstance(method, Newton):
        return 1e-12, 100
    if isinstance(method, (BFGS, LBFGS)):
        return 1e-12, 10_000
    if isinstance(method, GD):
        return 1e-9, 100_000 if method.learning_rate == "auto" else 10_000
    return 1e-4, 10_000 if method.batch_size is None else 1_000


def _without_intercept(x: Floats) -> Floats:
    return x[..., 1:]


def _start(init: Any, d: int, fit_intercept: bool, seed: int) -> Floats:
    """The intercept and the coefficients to start from."""
    if isinstance(init, str):
        is_random = _checks.choice("init", init, ("zeros", "random")) == "random"
        x = np.random.default_rng(seed).standard_normal(d + 1) if is_random else np.zeros(d + 1)
    elif isinstance(init, Fit):
        if len(init.coef) != d:
            raise ValueError(f"init was fitted on {len(init.coef)} columns, but X has {d}.")
        x = np.r_[init.intercept, init.coef]
    else:
        given = np.atleast_1d(arrays.as_real("init", init))
        if given.shape != (d,) and (given.shape != (d + 1,) or not fit_intercept):
            longer = f", or {d + 1} with the intercept first" if fit_intercept else ""
            raise ValueError(f"init must have {d} values{longer}, but its shape is {given.shape}.")
        arrays.require_finite("init", given)
        x = np.r_[np.zeros(d + 1 - len(given)), given].astype(np.float64)
    x[0] *= fit_intercept
    return x
