"""`fit`: a linear model, by any method."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gdfast import _checks
from gdfast._api import arrays, inputs, running, targets
from gdfast._api.encoding import Encoding, label_columns
from gdfast._api.model import Details, Fit
from gdfast._api.results import ConvergenceWarning, History, State, Status
from gdfast._api.verdict import judge, name_columns
from gdfast._linear.covariance import Errors, standard_errors
from gdfast._linear.pilot import huber_threshold
from gdfast._linear.solution import Solution
from gdfast._linear.solve import solve
from gdfast._objectives.losses import SQUARED
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Floats
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, Huber, Method, Newton

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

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
    X: Any,
    y: "ArrayLike",
    *,
    loss: str | Huber = "squared",
    method: str | Method = "auto",
    l2: float = 0.0,
    l1: float = 0.0,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    fit_intercept: bool = True,
    covariance: Literal["classical", "robust"] | None = None,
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

    It minimises `sum(w * loss(y, z)) / sum(w) + l2 / 2 * |coef|^2 + l1 * |coef|_1`, where
    `z = X @ coef + intercept + offset`. The intercept is not penalised.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, d), or (n,) for one feature
        Real numbers of any type and layout. They need no scaling, and are not changed. A frame's
        text and categorical columns are one-hot encoded.
    y : array of shape (n,) or (n, 1)
        For `"logistic"`: 0 and 1, -1 and 1, booleans, two text labels, or proportions. For
        `"multinomial"`: whole numbers or text.
    loss
        `"squared"`, `"logistic"`, `"multinomial"`, `"poisson"` or `"gamma"` (both with the log
        link), each half the unit deviance; or `Huber(delta)`.
        `"huber"` takes `delta` from a pilot fit.
    method
        `GD`, `SGD`, `Adam`, `Newton`, `BFGS` or `LBFGS`, or its lower-case name. `"auto"` is
        Newton, with conjugate gradients in place of a Hessian that would cost too much.
    l2, l1
        The strengths of the ridge and lasso penalties. `l1` needs Newton, `GD` or `SGD`.
    sample_weight : array of shape (n,)
        A row of weight 2 counts as two rows, and one of weight 0 as none.
    offset : array of shape (n,)
        A known part of the prediction.
    fit_intercept
    covariance
        `"classical"` or `"robust"` (HC0) adds standard errors, for `Fit.stderr` and `Fit.summary`.
    init
        The start: `"zeros"`, `"random"` (standard normal), an earlier `Fit`, d coefficients, or the
        intercept and d coefficients (a row of them per class). None is zeros for the textbook
        rules, and gdfast's choice otherwise.
    tol
        The run has converged when its gap to the optimum, measured by the Newton decrement, is at
        most `tol * max(objective, 1e-8 * intercept-only objective)`, or is rounding. The default is
        1e-9 for `GD`, 1e-4 for `SGD` and `Adam`, and 1e-12 for the others. 0 turns the test off.
    max_iter
        The default is 500 for Newton, 1,000 for epochs, 100,000 for `GD` with the automatic rate,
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
        When the run diverges, stalls or reaches `max_iter` before `tol`, or there is no optimum.

    Examples
    --------
    >>> model = fit([1, 2, 3, 4], [3, 5, 7, 9])
    >>> model.converged, model.intercept, model.coef
    (True, 1.0, array([2.]))
    >>> model.predict([10])
    array([21.])
    """
    asked = running.choose_method(method, _METHODS)
    fit_intercept, seed = _checks.flag("fit_intercept", fit_intercept), _checks.whole("seed", seed)
    l2, l1 = _checks.real("l2", l2), _checks.real("l1", l1)
    if l1 or covariance is not None:
        _check_combination(targets.loss_name(loss), asked, l1, covariance)
    rows, encoding = inputs.as_table(
        X, fit_intercept, y=y, sample_weight=sample_weight, offset=offset
    )
    data, kind, classes = targets.prepare(loss, rows, y, sample_weight, offset, n_threads)
    shape = (kind.outputs, data.n_cols + 1) if kind.outputs > 1 else (data.n_cols + 1,)
    start = None if init is None else _start(init, shape, fit_intercept, seed, encoding)
    default_tol, default_max_iter = _defaults(asked)
    is_plain = fit_intercept and kind.outputs == 1
    present = None if is_plain else partial(_present, shape=shape, fit_intercept=fit_intercept)
    control, bar = running.make_control(
        default_tol if tol is None else tol,
        default_max_iter if max_iter is None else max_iter,
        min_decrease,
        record_path,
        callback,
        progress,
        kind.outputs * shape[-1],
        present,
    )
    try:
        if kind.name == "huber" and not kind.delta:
            loss = Huber(huber_threshold(RowObjective(data, l2, fit_intercept, SQUARED, l1)))
            kind = kind._replace(delta=loss.delta)
        user = RowObjective(data, l2, fit_intercept, kind, l1)
        solution = solve(user, asked, method == "auto", start, seed % 2**64, control)
        if bar and bar.forced:
            bar(solution.run.n_iter, solution.run.value)
    except NonFiniteStart:
        arrays.explain_non_finite(data, y, offset, encoding)
    finally:
        if bar:
            bar.close()
    if not solution.run.is_representable():
        arrays.explain_non_finite(data, y, offset, encoding)

    history = History._make(solution.run.history())
    if present and history.path is not None:
        history = history._replace(path=present(history.path))
    status, message, is_unwanted = judge(solution, history, asked, user, control, encoding)
    weight = data.total_weight * data.weight_unit
    details = Details(data.n_weighted, weight, fit_intercept, offset is not None, l2, l1)
    model = _build(solution, status, message, history, loss, classes, details, encoding, shape)
    caveat = _add_errors(model, user, covariance) if covariance else ""
    if is_unwanted:
        warnings.warn(f"{message} {caveat}".strip(), ConvergenceWarning, stacklevel=2)
    elif caveat:
        warnings.warn(caveat, UserWarning, stacklevel=2)
    return model


def _check_combination(loss: str, method: Method, l1: float, covariance: Any) -> None:
    if l1 and isinstance(method, (Adam, BFGS, LBFGS)):
        raise ValueError(
            f"{type(method).__name__} cannot serve an l1 penalty. Use 'auto', 'gd' or 'sgd'."
        )
    if covariance is None:
        return
    _checks.choice("covariance", covariance, ("classical", "robust"))
    if l1:
        raise ValueError(
            "Standard errors are not valid under an l1 penalty, which selects the columns and "
            "shrinks them. Leave out covariance or l1."
        )
    if loss == "huber" and covariance == "classical":
        raise ValueError("Huber's loss is no likelihood, so it needs covariance='robust'.")


def _build(
    solution: Solution,
    status: Status,
    message: str,
    history: History,
    loss: str | Huber,
    classes: "Array | None",
    details: Details,
    encoding: Encoding | None,
    shape: tuple[int, ...],
) -> Fit:
    run, geometry, x = solution.run, solution.geometry, solution.run.x
    if len(shape) == 1:
        coef, intercept = x[1:], x.item(0)
    else:  # adding the same to every class changes nothing, unless a penalty sees it
        x = x.reshape(shape)
        coef = x[:, 1:] - (0 if details.l1 or details.l2 else x[:, 1:].mean(axis=0))
        intercept = x[:, 0] - x[:, 0].mean()
    return Fit(
        status,
        message + solution.note,
        run.n_iter,
        solution.method,
        history,
        loss,
        coef,
        intercept,
        run.value,
        geometry.rank if geometry else None,
        label_columns(geometry.dependent_columns, encoding) if geometry else None,
        classes,
        details,
        encoding,
    )


def _add_errors(model: Fit, user: RowObjective, kind: str) -> str:
    """Fill in the standard errors, and say which do not exist."""
    x = arrays.by_output(model.intercept, model.coef)
    if model.status in ("separated", "diverged"):
        errors = Errors(x * np.nan, 0, (), "there is no optimum for them to describe")
    else:
        mean_loss = model.deviance / 2 / model.details.total_weight
        errors = standard_errors(user, x.ravel(), mean_loss, kind)
    caveat = f"The standard errors are NaN, because {errors.problem}." if errors.problem else ""
    if errors.dependent_columns:
        columns = name_columns(errors.dependent_columns, model.encoding)
        caveat = (
            f"The standard errors of {columns} are NaN: the columns are dependent, so the data do "
            "not determine their coefficients. Drop some of them."
        )
    values = errors.values if user.outputs > 1 else errors.values[0]
    model.stderr, model.intercept_stderr = values[..., 1:], values[..., 0][()]
    model.details = model.details._replace(
        covariance=kind, degrees_of_freedom=errors.degrees_of_freedom, caveat=caveat
    )
    return caveat


def _defaults(method: Method) -> tuple[float, int]:
    """The method's `tol` and `max_iter`."""
    if isinstance(method, Newton):
        return 1e-12, 500
    if isinstance(method, (BFGS, LBFGS)):
        return 1e-12, 10_000
    if isinstance(method, GD):
        return 1e-9, 100_000 if method.learning_rate == "auto" else 10_000
    return 1e-4, 10_000 if method.batch_size is None else 1_000


def _present(x: Floats, shape: tuple[int, ...], fit_intercept: bool) -> Floats:
    """Parameters, or rows of them, as the user sees them."""
    return x.reshape(*x.shape[:-1], *shape)[..., 0 if fit_intercept else 1 :]


def _start(
    init: Any, shape: tuple[int, ...], fit_intercept: bool, seed: int, encoding: Encoding | None
) -> Floats:
    """Each output's intercept and coefficients to start from."""
    x, plain = np.zeros(shape), (*shape[:-1], shape[-1] - 1)
    if isinstance(init, str):
        if _checks.choice("init", init, ("zeros", "random")) == "random":
            x = np.random.default_rng(seed).standard_normal(shape)
    elif (
        isinstance(init, Fit) and encoding and init.encoding and init.coef.shape[:-1] == shape[:-1]
    ):
        known = dict(zip(init.encoding.feature_names, init.coef.T, strict=True))
        x[..., 0] = init.intercept
        for j, name in enumerate(encoding.feature_names):
            x[..., 1 + j] = known.get(name, 0)
    elif isinstance(init, Fit):
        if init.coef.shape != plain:
            raise ValueError(f"init has coef of shape {init.coef.shape}, but this fit has {plain}.")
        x[..., 0], x[..., 1:] = init.intercept, init.coef
    else:
        given = np.atleast_1d(arrays.as_real("init", init))
        if given.shape != plain and (given.shape != shape or not fit_intercept):
            longer = f", or {shape} with the intercept first" if fit_intercept else ""
            raise ValueError(f"init must have the shape {plain}{longer}, not {given.shape}.")
        arrays.require_finite("init", given)
        x[..., shape[-1] - given.shape[-1] :] = given
    x[..., 0] *= fit_intercept
    return x.ravel()
