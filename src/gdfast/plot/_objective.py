"""An objective of two variables: the user's function, or a two-parameter fit with its data."""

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
from gdfast._results.model import Fit
from gdfast._results.runs import ConvergenceWarning, Result, Run
from gdfast._types import Floats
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


class PlaneObjective(NamedTuple):
    """`solver(start, **options)` minimises `value`. Only a fit has a known `optimum`."""

    value: Callable[[Floats], float]
    solver: Callable[..., Run]
    labels: tuple[str, ...] = ("x[0]", "x[1]")
    optimum: "Floats | None" = None

    def solve(self, start: Floats, **options: Any) -> Run:
        return _quietly(self.solver, start, **options)

    def value_or_nan(self, point: Floats) -> float:
        try:
            with functions.quiet_trials():
                return self.value(point)
        except OUTSIDE_DOMAIN:
            return np.nan


def _quietly(solver: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """A figure shows how each run ended, so a warning about that would be noise."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return solver(*arguments, **options)


def as_objective(
    problem: Any, grad: Any, args: Any, runs: list[PlottedRun], shape: tuple[int, ...] = (2,)
) -> PlaneObjective:
    """The `runs` supply what the `problem` leaves out: a fit's settings, or the shape of x."""
    # The exact type is tested, because a scipy.LowLevelCallable is a subclass of tuple.
    if is_data := isinstance(problem, Mapping) or type(problem) in (tuple, list):
        if grad or functions.as_args(args):
            raise TypeError("grad and args are for a function. Leave them out for data.")
        objective = _of_fit(_with_settings_of(runs, _as_arguments(problem)))
    elif isinstance(problem, Run | np.ndarray):
        raise TypeError(
            "problem must be a function, (X, y), or a dict of the arguments of fit, not "
            f"{type(problem).__name__}."
        )
    else:
        if runs and isinstance(runs[0].result, Result):
            shape = np.shape(runs[0].result.x)
        # Only values are read, so a constant gradient spares the calls of finite differences.
        constant = True if grad is True else lambda *_: (0.0, 0.0)
        function = functions.as_function(problem, constant, None, args, shape)
        solver = partial(minimize, problem, grad=grad, args=args)
        objective = PlaneObjective(
            lambda point: function.at(point).value,
            lambda start, **options: solver(start.reshape(shape), **options),
        )
    for run in runs:
        if (count := run.iterates.shape[1]) != 2:
            raise ValueError(f"This figure is for two variables, but {run.label!r} has {count}.")
        if is_data:
            _require_same_objective(objective, run)
    return objective


def _of_fit(arguments: dict[str, Any]) -> PlaneObjective:
    best = _quietly(fit, **arguments)
    require_one_output(best)
    has_intercept, penalty = best.details.fit_intercept, best.details.penalty
    names = best.feature_names or [f"coef[{j}]" for j in range(len(best.coef))]
    labels = ("intercept",) * has_intercept + tuple(names)
    if len(labels) != 2:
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

    return PlaneObjective(
        value,
        lambda start, **options: fit(**arguments, init=start, **options),
        labels,
        np.r_[best.intercept, best.coef][-2:] if best.converged else None,
    )


def _require_same_objective(objective: PlaneObjective, run: PlottedRun) -> None:
    """A path drawn over the objective of other data, or of another loss, would mislead."""
    slack = _AGREEMENT**2 * max(run.loss[0], objective.value(np.zeros(2)))
    for row in (0, int(run.loss.argmin())):
        here, recorded = objective.value(run.iterates[row]), run.loss[row]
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
