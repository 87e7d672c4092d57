"""The settings of a linear fit, and the way from checked rows to a `Fit`."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import numpy as np

from gdfast import _checks
from gdfast._data.data import Data
from gdfast._fitting import arguments
from gdfast._fitting.caveats import add_dependence, add_errors, add_flat_levels, add_separation
from gdfast._fitting.progress import Progress
from gdfast._fitting.status import judge
from gdfast._inference.weights import find_weight_type
from gdfast._inputs import arrays, targets
from gdfast._inputs.encoding import Coding, Encoding, label_columns, read_categorical
from gdfast._linear.objective import RowObjective
from gdfast._linear.pilot import huber_threshold
from gdfast._linear.solution import Solution
from gdfast._linear.solve import solve
from gdfast._linear.ties import centre_levels
from gdfast._losses.family import SQUARED, Loss
from gdfast._results.model import Details, Fit
from gdfast._results.runs import ConvergenceWarning, History, State, Status
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Covariance, Floats, WeightType
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, FirstOrder, Huber, Method, Newton

METHODS: dict[str, Method] = {
    "auto": Newton(),
    "gd": GD(),
    "sgd": SGD(),
    "adam": Adam(),
    "newton": Newton(),
    "bfgs": BFGS(),
    "lbfgs": LBFGS(),
}


class Plan:
    """The arguments of `fit` that are not rows."""

    def __init__(
        self,
        loss: str | Huber,
        method: str | Method,
        l2: float,
        l1: float,
        fit_intercept: bool,
        covariance: str | None = None,
        init: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        min_decrease: float | None = None,
        seed: int = 0,
        record_path: bool = False,
        callback: Callable[[State], object] | None = None,
        progress: bool | str = False,
        weight_type: str | None = None,
        categorical: Any = None,
    ) -> None:
        self.loss, self.covariance, self.init = loss, covariance, init
        self.method, self.is_automatic = arguments.choose_method(method, METHODS), method == "auto"
        self.fit_intercept = _checks.flag("fit_intercept", fit_intercept)
        self.seed = _checks.whole("seed", seed)
        self.l2, self.l1 = _checks.real("l2", l2), _checks.real("l1", l1)
        self.weight_type, self.categorical = weight_type, read_categorical(categorical)
        if self.l1 or covariance is not None:
            _check_combination(targets.loss_name(loss), self.method, self.l1, covariance)
        if covariance == "robust":
            self.covariance = "HC1"
        if weight_type is not None:
            _checks.choice("weight_type", weight_type, get_args(WeightType))
        default_tol, default_max_iter = _defaults(self.method)
        self.stopping = (
            default_tol if tol is None else tol,
            default_max_iter if max_iter is None else max_iter,
            min_decrease,
            record_path,
            callback,
            progress,
        )

    @property
    def coding(self) -> Coding:
        return Coding(self.fit_intercept, bool(self.l1 or self.l2), self.categorical)

    @property
    def has_lasso_ties(self) -> bool:
        """Whether to choose among a factor's optima. A given rate keeps its rule's iterates."""
        is_textbook = getattr(self.method, "learning_rate", "auto") != "auto"
        return bool(self.l1 and not self.l2 and self.fit_intercept and not is_textbook)

    def weight_type_for(self, data: Data, kind: Loss) -> str | None:
        if self.weight_type or not self.covariance:
            return self.weight_type
        return find_weight_type(data, kind, self.covariance)

    def control(
        self, size: int = 0, present: "Callable[[Floats], Floats] | None" = None
    ) -> tuple[Control, Progress | None]:
        return arguments.make_control(*self.stopping, size, present)

    def run(
        self,
        data: Data,
        kind: Loss,
        classes: "Array | None",
        encoding: Encoding | None,
        has_offset: bool,
    ) -> tuple[Fit, Warning | None]:
        """The model, and what to warn of. `NonFiniteStart` is left for the caller to explain."""
        loss, l2, l1, fit_intercept = self.loss, self.l2, self.l1, self.fit_intercept
        shape = (kind.outputs, data.n_cols + 1) if kind.outputs > 1 else (data.n_cols + 1,)
        weight_type, start = self.weight_type_for(data, kind), None
        if self.init is not None:
            start = _start(self.init, shape, fit_intercept, self.seed, encoding)
        is_plain = fit_intercept and kind.outputs == 1
        present = None if is_plain else partial(_present, shape=shape, fit_intercept=fit_intercept)
        control, bar = self.control(kind.outputs * shape[-1], present)
        try:
            if kind.name == "huber" and not kind.delta:
                loss = Huber(huber_threshold(RowObjective(data, l2, fit_intercept, SQUARED, l1)))
                kind = kind._replace(delta=loss.delta)
            user = RowObjective(data, l2, fit_intercept, kind, l1)
            solution = solve(
                user, self.method, self.is_automatic, start, self.seed % 2**64, control
            )
            if bar and bar.forced:
                bar(solution.run.n_iter, solution.run.value)
        finally:
            if bar:
                bar.close()
        if not solution.run.is_representable():
            raise NonFiniteStart
        history = History._make(solution.run.history())
        if present and history.path is not None:
            history = history._replace(path=present(history.path))
        status, message, is_unwanted = judge(
            solution, history, self.method, user, control, encoding
        )
        weight = data.total_weight * data.weight_unit
        details = Details(data.n_weighted, weight, fit_intercept, has_offset, l2, l1, weight_type)
        model = _build(solution, status, message, history, loss, classes, details, encoding, shape)
        self._complete(model, user, solution)
        caveat = model.details.caveat
        if is_unwanted:
            return model, ConvergenceWarning(f"{message} {caveat}".strip())
        return model, UserWarning(caveat) if caveat else None

    def _complete(self, model: Fit, objective: RowObjective, solution: Solution) -> None:
        """Choose among equal optima, mark what the data leave open, and add any errors."""
        encoding = model.encoding
        has_levels = model.converged and encoding is not None and encoding.has_factors
        if encoding and has_levels and self.has_lasso_ties:
            before = np.abs(model.coef).sum()
            model.intercept = settle_lasso_ties(model.coef, model.intercept, encoding)
            # A run that stopped at a loose tol may not have had the least penalty for its fit.
            model.objective -= self.l1 * float(before - np.abs(model.coef).sum())
        add_dependence(model, objective, solution.geometry)
        # First-order methods stop too early to show which residuals lie within Huber's threshold.
        if (
            has_levels
            and objective.loss.name == "huber"
            and not isinstance(self.method, FirstOrder)
        ):
            add_flat_levels(model, objective)
        if solution.separation and model.status is Status.separated:
            add_separation(model, solution.separation)
        if self.covariance:
            add_errors(model, objective, self.covariance)


def _check_combination(loss: str, method: Method, l1: float, covariance: Any) -> None:
    if l1 and isinstance(method, (Adam, BFGS, LBFGS)):
        raise ValueError(
            f"{type(method).__name__} cannot serve an l1 penalty. Use 'auto', 'gd' or 'sgd'."
        )
    if covariance is None:
        return
    _checks.choice("covariance", covariance, get_args(Covariance))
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
    run, geometry = solution.run, solution.geometry
    coef, intercept = split_parameters(run.x, shape, bool(details.l1 or details.l2))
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


def split_parameters(x: Floats, shape: tuple[int, ...], is_penalised: bool) -> tuple[Floats, Any]:
    """The coefficients and the intercept."""
    if len(shape) == 1:
        return x[1:], x.item(0)
    return centre_classes(x.reshape(shape), is_penalised)


def centre_classes(x: Floats, is_penalised: bool) -> tuple[Floats, Floats]:
    """Adding the same to every class changes nothing, unless a penalty sees it."""
    centred = x - x.mean(axis=-2, keepdims=True)
    return (x if is_penalised else centred)[..., 1:], centred[..., 0]


def settle_lasso_ties(
    coef: Floats, intercept: Any, encoding: Encoding, shares: "list[Floats] | None" = None
) -> Any:
    """Change `coef` in place, and return the intercept. Groups have their own `shares`."""
    factors = [(variable, span) for variable, span in encoding.spans() if variable.levels]
    for k, (variable, span) in enumerate(factors):
        is_present = np.array(variable.shares) > 0
        if shares is not None:
            is_present = np.expand_dims(shares[k] > 0, tuple(range(1, coef.ndim - 1)))
        intercept = intercept + centre_levels(coef[..., span], is_present)
    if coef.ndim - (shares is not None) == 2:  # The classes' intercepts sum to zero.
        return intercept - intercept.mean(axis=-1, keepdims=True)
    return intercept if np.ndim(intercept) else float(intercept)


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
