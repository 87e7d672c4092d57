"""An objective of one or two variables: the user's function, or a fit with its data."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._api import functions
from gdfast._api.fit import fit
from gdfast._api.minimize import minimize
from gdfast._design.rows import ScaledRows
from gdfast._inputs import forms, targets
from gdfast._inputs.encoding import Coding, read_categorical
from gdfast._inputs.penalties import PenaltyRequest
from gdfast._linear.objective import RowObjective
from gdfast._losses import family_of
from gdfast._nonlinear.roots import Equations
from gdfast._results.model import Fit
from gdfast._results.runs import ConvergenceWarning, Result, Run
from gdfast._runtime.float_errors import quiet_trials
from gdfast._types import Floats
from gdfast.plot._polyline import Box
from gdfast.plot._runs import PlottedRun

FunctionOrData: TypeAlias = Callable[..., Any] | tuple[Any, Any] | Mapping[str, Any]

# What the `math` module raises where NumPy returns NaN or infinity.
OUTSIDE_DOMAIN = (ArithmeticError, ValueError)
_ROWS = ("X", "y", "sample_weight", "offset")
_FIT_ARGUMENTS = (
    *_ROWS,
    "loss",
    "l2",
    "l1",
    "standardize",
    "bounds",
    "fit_intercept",
    "categorical",
)
_AGREEMENT = 1e-4  # A relative tolerance that is well above the rounding of float32 data.
_COUNTS = {1: "one", 2: "two"}


class PlottedObjective(NamedTuple):
    """`solver(start, **options)` minimises `value`. Only a fit has a known `optimum`.

    The `goal` is that of the runs, and the function is never called outside their `bounds`.
    """

    value: Callable[[Floats], float]
    solver: Callable[..., Run]
    labels: tuple[str, ...]
    is_fit: bool = False
    optimum: "Floats | None" = None
    goal: str = "minimum"
    bounds: Box | None = None

    @property
    def size(self) -> int:
        return len(self.labels)

    @property
    def domain(self) -> Box:
        return self.bounds or Box(np.full(self.size, -np.inf), np.full(self.size, np.inf))

    @property
    def sign(self) -> int:
        return -1 if self.goal == "maximum" else 1

    @property
    def is_norm(self) -> bool:
        """Whether `value` is the norm of some residuals. One equation keeps its sign."""
        return self.goal == "least_squares" or (self.goal == "root" and self.size > 1)

    @property
    def name(self) -> str:
        return "residual" if self.is_norm else "objective"

    def cost(self, point: Floats) -> float:
        """A smooth function that is lowest where the runs seek to be."""
        value = self.value_or_nan(point)
        return value * value if self.is_norm else self.sign * value

    def ticks(self, view: Box, count: int) -> Floats:
        """Evenly spaced rows of coordinates across the view. The nearest lie on any bounds."""
        ticks = np.linspace(view.low, view.high, count)
        for bound in self.bounds or ():
            for axis in np.flatnonzero((view.low < bound) & (bound < view.high)):
                ticks[np.abs(ticks[:, axis] - bound[axis]).argmin(), axis] = bound[axis]
        return ticks

    def solve(self, start: Floats, **options: Any) -> Run:
        return quietly(self.solver, start, **options)

    def value_or_nan(self, point: Floats) -> float:
        if self.bounds and not self.bounds.holds(point[None])[0]:
            return np.nan
        try:
            with quiet_trials():
                return self.value(point)
        except OUTSIDE_DOMAIN:
            return np.nan

    def on_mesh(self, points: Floats, box: Box) -> Floats:
        """The values, or NaN, at points in the box whose coordinates are on the last axis."""
        values = np.array([self.value_or_nan(point) for point in points.reshape(-1, self.size)])
        if not np.isfinite(values).any():
            with quiet_trials():
                self.value(box.low.clip(*self.domain))  # If it raises, its error says more.
            limits = [box.limits(k) for k in range(self.size)]
            raise ValueError(
                f"The objective is not finite anywhere in {limits}. Pass other bounds."
            )
        return np.where(np.isinf(values), np.nan, values).reshape(points.shape[:-1])


def quietly(solver: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A figure shows how each run ended, so a warning about that would be noise."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solver(*arguments, **options)


def as_objective(
    problem: Any, grad: Any, args: Any, runs: list[PlottedRun], shape: tuple[int, ...] = (2,)
) -> PlottedObjective:
    """The `runs` supply what the `problem` leaves out: a fit's settings, or the shape of x.

    The figure is for as many variables as the default `shape` has.
    """
    size = math.prod(shape)
    # The exact type is tested, because a scipy.LowLevelCallable is a subclass of tuple.
    if is_data := isinstance(problem, Mapping) or type(problem) in (tuple, list):
        if grad or functions.as_args(args):
            raise TypeError("grad and args are for a function. Leave them out for data.")
        objective = _of_fit(_with_settings_of(runs, _as_arguments(problem)), size)
    elif isinstance(problem, Run | np.ndarray):
        raise TypeError(
            "problem must be a function, (X, y), or a dict of the arguments of fit, not "
            f"{type(problem).__name__}."
        )
    else:
        _require_size(runs, size)
        objective = _of_function(problem, grad, args, runs, shape)
    if is_data:
        _require_size(runs, size)
        for run in runs:
            _require_same_objective(objective, run)
    return objective


def _require_size(runs: list[PlottedRun], size: int) -> None:
    for run in runs:
        if (count := run.iterates.shape[1]) != size:
            cure = {1: " Use curve.", 2: " Use path."}.get(count, "")
            raise ValueError(
                f"This figure is for {_COUNTS[size]} variable{'s' * (size > 1)}, but "
                f"{run.label!r} has {count}.{cure}"
            )


def _of_function(
    fun: Any, grad: Any, args: Any, runs: list[PlottedRun], shape: tuple[int, ...]
) -> PlottedObjective:
    size = math.prod(shape)
    goal, first = runs[0].goal if runs else "minimum", runs[0].result if runs else None
    if isinstance(first, Result):
        shape = np.shape(first.x)
        if first.n_rows is not None and _needs_rows(fun, args):
            args = (np.arange(first.n_rows), *functions.as_args(args))
    elif runs and size == 1:
        shape = _shape_of_one_variable(fun, args, runs[0].iterates[0])
    labels = ("x",) if size == 1 else ("x[0]", "x[1]")

    def solver(start: Floats, **options: Any) -> Run:
        return minimize(fun, start.reshape(shape), grad=grad, args=args, **options)

    objective = partial(PlottedObjective, solver=solver, labels=labels, bounds=_bounds_of(runs))
    if size == 1 and goal == "root" and not grad:
        # A compiled equation writes its value to `out`, where a compiled objective returns it.
        equation = Equations(functions.wrap("fun", fun, args, shape, False, 1), None)
        return objective(lambda point: equation.start_at(point).item(), goal=goal)
    if goal in ("root", "least_squares") and not grad:
        return objective(partial(_norm, fun, functions.as_args(args), shape), goal=goal)
    # Only values are read, so a constant gradient spares the calls of finite differences.
    constant = True if grad is True else lambda *_: (0.0,) * size
    function = functions.as_function(fun, constant, None, args, shape)
    return objective(lambda point: function.at(point).value, goal=goal)


def _norm(fun: Any, args: tuple[Any, ...], shape: tuple[int, ...], point: Floats) -> float:
    return float(np.linalg.norm(np.ravel(fun(point.copy().reshape(shape)[()], *args))))


def _needs_rows(fun: Any, args: Any) -> bool:
    """False for a function of x alone, such as the loss of all the rows."""
    try:
        inspect.signature(fun).bind(None, *functions.as_args(args))
    except TypeError:
        return True
    return False


def _bounds_of(runs: list[PlottedRun]) -> Box | None:
    """The least box that holds the bounds of all the runs, if each has some."""
    boxes = [run.result.bounds for run in runs if isinstance(run.result, Result)]
    if not runs or len(boxes) < len(runs) or None in boxes:
        return None
    ends = np.array(boxes)
    return Box(ends[:, 0].min(axis=0), ends[:, 1].max(axis=0))


def _shape_of_one_variable(fun: Any, args: Any, start: Floats) -> tuple[int, ...]:
    """The pair from `gradient_descent` does not say whether x0 was a number or an array."""
    try:
        fun(start.item(), *functions.as_args(args))
    except (TypeError, AttributeError):
        return (1,)
    return ()


def _of_fit(arguments: dict[str, Any], size: int) -> PlottedObjective:
    best = quietly(fit, **arguments)
    require_one_output(best)
    has_intercept, penalty = best.details.fit_intercept, best.details.penalty
    names = best.feature_names or [f"coef[{j}]" for j in range(len(best.coef))]
    labels = ("intercept",) * has_intercept + tuple(names)
    if len(labels) != size == 1:
        raise ValueError(
            f"This figure is for one parameter, but the fit has {len(labels)}. Use one column "
            "with fit_intercept=False."
        )
    if len(labels) != size:
        raise ValueError(
            f"This figure is for two parameters, but the fit has {len(labels)}. Use one "
            "column with an intercept, or two with fit_intercept=False."
        )
    arguments["loss"] = best.loss  # It includes any threshold that the fit chose.
    X, y, weight, offset = map(arguments.get, _ROWS)
    categorical = read_categorical(arguments.get("categorical"))
    strengths = arguments.get("l1", 0.0), arguments.get("l2", 0.0)
    request = PenaltyRequest.read(*strengths, arguments.get("bounds"), False)
    coding = Coding(has_intercept, not penalty.is_zero, categorical, request.constraints)
    table, _, _ = forms.as_table(X, coding, sample_weight=weight)
    data, family, _ = targets.prepare(family_of(best.loss), table, y, weight, offset, None)
    objective = RowObjective(ScaledRows(data, has_intercept, None, family), penalty)

    def value(point: Floats) -> float:
        x = point if has_intercept else np.array([0, *point])
        if penalty.bounds and (x[1:].clip(*penalty.bounds) != x[1:]).any():
            return math.nan  # The surface is left empty outside the bounds.
        return objective.at(x).value

    return PlottedObjective(
        value,
        lambda start, **options: fit(**arguments, init=start, **options),
        labels,
        is_fit=True,
        optimum=np.r_[best.intercept, best.coef][-size:] if best.converged else None,
    )


def _require_same_objective(objective: PlottedObjective, run: PlottedRun) -> None:
    """A path drawn over the objective of other data, or of another loss, would mislead."""
    slack = _AGREEMENT**2 * max(run.loss[0], objective.value(np.zeros(objective.size)))
    least = int(run.loss.argmin())
    points = {0: run.iterates[0]}
    if not run.has_steps:
        points[least] = run.iterates[least]
    elif isinstance(model := run.result, Fit) and not run.is_diverging:
        points[len(run.loss) - 1] = np.r_[model.intercept, model.coef][-objective.size :]
    for row, point in points.items():
        here, recorded = objective.value(point), run.loss[row]
        if not math.isclose(here, recorded, rel_tol=_AGREEMENT, abs_tol=slack):
            raise ValueError(
                f"{run.label!r} was not fitted on this surface: its objective at iteration "
                f"{row} is {recorded:.6g}, and the surface has {here:.6g} there. The runs must "
                "share their data, loss, penalties and bounds. Pass any sample_weight or offset "
                "in a dict with X and y."
            )


def require_one_output(model: Fit) -> None:
    if model.coef.ndim > 1:
        raise ValueError(
            "A multinomial fit has parameters for each class, too many to draw. For two classes, "
            "use loss='logistic'."
        )


def _as_arguments(data: Any) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        if len(data) != 2:
            raise ValueError(f"The data must be the pair (X, y), not {len(data)} items.")
        return {"X": data[0], "y": data[1]}
    if not {"X", "y"} <= set(data) <= set(_FIT_ARGUMENTS):
        raise ValueError(
            f"The dict must have X and y, and may have {', '.join(_FIT_ARGUMENTS[2:])}; but its "
            f"keys are {list(data)}."
        )
    return dict(data)


def _with_settings_of(runs: list[PlottedRun], arguments: dict[str, Any]) -> dict[str, Any]:
    """The first fit among the runs supplies the settings that the `arguments` leave out."""
    model = next((run.result for run in runs if isinstance(run.result, Fit)), None)
    if model is None:
        return arguments
    details, spans = model.details, list(model.encoding.spans()) if model.encoding else []

    def by_variable(values: Any) -> Any:
        """A fit keeps a value for each level of a factor, but takes one for the whole factor."""
        if not (spans and np.ndim(values)):
            return values
        return [values[span][0] if variable.width else 0.0 for variable, span in spans]

    if details.standardize and not arguments.keys() & {"l1", "l2"}:
        arguments = arguments | {"standardize": False}  # Its strengths include the spreads.
    return {
        "loss": model.loss,
        "l1": by_variable(details.l1),
        "l2": by_variable(details.l2),
        "bounds": details.bounds and tuple(map(by_variable, details.bounds)),
        "fit_intercept": details.fit_intercept,
        "categorical": [variable.name for variable, _ in spans if variable.levels],
    } | arguments
