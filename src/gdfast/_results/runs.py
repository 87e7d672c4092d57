"""What runs return."""

from dataclasses import dataclass, fields, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gdfast._types import Floats, History
from gdfast.methods import Method

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class ConvergenceWarning(UserWarning):
    """A run ended in a way that was not asked for. The text gives the cause and the cure."""


class Status(StrEnum):
    """Why a run ended. Each member equals its name as a string."""

    converged = "converged"
    max_iter = "max_iter"
    small_decrease = "small_decrease"
    stalled = "stalled"
    diverged = "diverged"
    separated = "separated"
    stopped = "stopped"


@dataclass(frozen=True)
class UnsavedSchedule:
    """Takes the place of the user's own learning-rate function in a saved or pickled result."""

    name: str

    @classmethod
    def of(cls, function: object) -> "UnsavedSchedule":
        return cls(getattr(function, "__qualname__", type(function).__name__))

    def __call__(self, iteration: int) -> float:
        raise ValueError(f"The schedule {self.name} was not stored with the result. Pass it again.")


@dataclass(slots=True, eq=False, repr=False)
class Run:
    """What every result has. `method` is what ran, with the settings that `"auto"` ended on."""

    status: Status
    message: str
    n_iter: int
    method: Method
    history: History

    @property
    def converged(self) -> bool:
        return self.status is Status.converged

    def plot(self, **options: Any) -> "Figure":
        """The objective by iteration: short for `gdfast.plot.convergence(self, **options)`."""
        from gdfast.plot import convergence

        return convergence(self, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        rate = getattr(self.method, "learning_rate", None)
        if "<" in getattr(rate, "__qualname__", ""):  # a lambda or a local function cannot pickle
            values["method"] = replace(values["method"], learning_rate=UnsavedSchedule.of(rate))
        return type(self), tuple(values.values())

    def _describe(self, **own: object) -> str:
        shown = {"status": self.status, "n_iter": self.n_iter, "method": self.method, **own}
        with np.printoptions(precision=6, threshold=12, linewidth=80):
            lines = [f"{name:>11}: {value}" for name, value in shown.items()]
        body = "\n".join(line.replace("\n", "\n" + " " * 13) for line in lines)
        return f"{type(self).__name__}\n{body}\n{'message':>11}: {self.message}"


@dataclass(slots=True, eq=False, repr=False)
class Result(Run):
    """Where `minimize`, `maximize`, `least_squares` or `find_root` ended.

    Attributes
    ----------
    x : float or ndarray, shaped like x0
    fun : float or ndarray
        The value at x. For a root or a sum of squares, the residuals.
    grad : float or ndarray
        The gradient at x, shaped like it. For residuals, their derivative or Jacobian.
    n_eval : int
        The calls of `fun`, including those for differences.
    hess, cov : ndarray of shape (x.size, x.size), or None
        With `covariance=True`: the Hessian of `fun` at x, and the covariance of x.
        `least_squares` always gives `cov` and `stderr`.
    stderr : float or ndarray shaped like x, or None
        It is 0 for a fixed variable. It is NaN for one that is at a bound or that the data do not
        determine, and for all if the run did not converge.
    goal : {"minimum", "maximum", "least_squares", "root"}
        What the run sought. For the last two, `history.loss` is the norm of the residuals.
    bounds : pair of ndarrays of shape (x.size,), or None
        The lower and the upper bounds of the run.
    n_rows : int or None
        As it was given to `minimize`.
    """

    x: Any
    fun: Any
    grad: Any
    n_eval: int
    hess: Any = None
    cov: Any = None
    stderr: Any = None
    goal: Literal["minimum", "maximum", "least_squares", "root"] = "minimum"
    bounds: "tuple[Floats, Floats] | None" = None
    n_rows: int | None = None

    def __repr__(self) -> str:
        errors = {} if self.stderr is None else {"stderr": self.stderr}
        return self._describe(n_eval=self.n_eval, fun=self.fun, x=self.x, **errors)
