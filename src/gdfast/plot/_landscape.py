"""An objective of two variables: the user's function, or a two-parameter fit with its data."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from gdfast._api import functions
from gdfast._api.fit import fit
from gdfast._api.minimize import minimize
from gdfast._design.rows import ScaledRows
from gdfast._inputs import forms, targets
from gdfast._inputs.encoding import Coding, read_categorical
from gdfast._linear.objective import RowObjective
from gdfast._losses import family_of
from gdfast._results.model import Fit
from gdfast._results.runs import ConvergenceWarning, Result, Run
from gdfast._types import Floats
from gdfast.plot._tracks import Track

Problem: TypeAlias = Callable[..., Any] | tuple[Any, Any] | Mapping[str, Any]

# What the `math` module raises where NumPy returns NaN or infinity.
OUTSIDE_DOMAIN = (ArithmeticError, ValueError)
_FIT_ARGUMENTS = (
    "X",
    "y",
    "sample_weight",
    "offset",
    "loss",
    "l2",
    "l1",
    "fit_intercept",
    "categorical",
)
_AGREEMENT = 1e-4  # of a run's objectives: well above the rounding of float32 data


class Landscape(ABC):
    """`optimum` is known for a fit that has one."""

    labels: tuple[str, ...] = ("x[0]", "x[1]")
    optimum: "Floats | None" = None

    @abstractmethod
    def value(self, point: Floats) -> float: ...

    @abstractmethod
    def solve(self, start: Floats, **options: Any) -> Run:
        """A run of gdfast's own solver, which may end in any way without a warning."""

    def check(self, track: Track) -> None:
        count = track.iterates.shape[1]
        if count != 2:
            raise ValueError(f"This figure is for two variables, but {track.label!r} has {count}.")


class FunctionLandscape(Landscape):
    def __init__(
        self, fun: Callable[..., Any], grad: Any, args: Any, shape: tuple[int, ...]
    ) -> None:
        self.fun, self.grad, self.args, self.shape = fun, grad, args, shape
        # Only values are read, so a stand-in saves the calls that a gradient would take.
        slope = True if grad is True else lambda *_: (0.0, 0.0)
        self.function = functions.as_function(fun, slope, None, args, shape)

    def value(self, point: Floats) -> float:
        return self.function.at(point).value

    def solve(self, start: Floats, **options: Any) -> Run:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return minimize(
                self.fun, start.reshape(self.shape), grad=self.grad, args=self.args, **options
            )


class FitLandscape(Landscape):
    def __init__(self, arguments: dict[str, Any]) -> None:
        self.arguments = arguments
        best = self.solve(None)
        self.has_intercept = best.details.fit_intercept
        require_one_output(best)
        names = best.feature_names or [f"coef[{j}]" for j in range(len(best.coef))]
        self.labels = ("intercept",) * self.has_intercept + tuple(names)
        if len(self.labels) != 2:
            raise ValueError(
                f"This figure is for two parameters, but the fit has {len(self.labels)}. Use one "
                "column with an intercept, or two with fit_intercept=False."
            )
        self.best, self.arguments["loss"] = best, best.loss
        if best.converged:
            self.optimum = np.r_[best.intercept, best.coef][-2:]

    @cached_property
    def objective(self) -> RowObjective:
        X, y, weight, offset = map(self.arguments.get, _FIT_ARGUMENTS[:4])
        details, categorical = self.best.details, self.arguments.get("categorical")
        coding = Coding(
            self.has_intercept, not details.penalty.is_zero, read_categorical(categorical)
        )
        rows, _, _ = forms.as_table(X, coding, sample_weight=weight)
        data, family, _ = targets.prepare(family_of(self.best.loss), rows, y, weight, offset, None)
        return RowObjective(ScaledRows(data, self.has_intercept, None, family), details.penalty)

    def value(self, point: Floats) -> float:
        return self.objective.at(point if self.has_intercept else np.array([0, *point])).value

    def solve(self, start: "Floats | None", **options: Any) -> Fit:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return fit(**self.arguments, init=start, **options)

    def check(self, track: Track) -> None:
        """A path on the surface of other data, or of another loss, would mislead."""
        super().check(track)
        for row in (0, int(track.loss.argmin())):
            here, recorded = self.value(track.iterates[row]), track.loss[row]
            slack = _AGREEMENT**2 * max(track.loss[0], self.value(np.zeros(2)))
            if not math.isclose(here, recorded, rel_tol=_AGREEMENT, abs_tol=slack):
                raise ValueError(
                    f"{track.label!r} was not fitted on this surface: its objective at iteration "
                    f"{row} is {recorded:.6g}, and the surface has {here:.6g} there. The runs must "
                    "share their data, loss and penalties. Pass any sample_weight or offset in a "
                    "dict with X and y."
                )


def require_one_output(model: Fit) -> None:
    if model.coef.ndim > 1:
        raise ValueError(
            "A multinomial fit has parameters for each class, too many to draw. For two classes, "
            "use loss='logistic'."
        )


def as_landscape(
    problem: Problem, grad: Any, args: Any, tracks: list[Track], shape: tuple[int, ...] = (2,)
) -> Landscape:
    """The `tracks` supply what the `problem` leaves out: a fit's settings, or the shape of x."""
    landscape: Landscape
    # By exact type, because a scipy.LowLevelCallable is a kind of tuple.
    if isinstance(problem, Mapping) or type(problem) in (tuple, list):
        if grad or functions.as_args(args):
            raise TypeError("grad and args are for a function. Leave them out for data.")
        landscape = FitLandscape(_settings_of(tracks) | _as_arguments(problem))
    elif isinstance(problem, Run | np.ndarray):
        raise TypeError(
            "problem must be a function, (X, y), or a dict of the arguments of fit, not "
            f"{type(problem).__name__}."
        )
    else:
        if tracks and isinstance(tracks[0].run, Result):
            shape = np.shape(tracks[0].run.x)
        landscape = FunctionLandscape(problem, grad, args, shape)  # type: ignore[arg-type]
    for track in tracks:
        landscape.check(track)
    return landscape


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


def _settings_of(tracks: list[Track]) -> dict[str, Any]:
    for track in tracks:
        if isinstance(track.run, Fit):
            names = ("l2", "l1", "fit_intercept")
            settings = {name: getattr(track.run.details, name) for name in names}
            variables = track.run.encoding.variables if track.run.encoding else ()
            factors = [variable.name for variable in variables if variable.levels]
            return {"loss": track.run.loss, "categorical": factors, **settings}
    return {}
