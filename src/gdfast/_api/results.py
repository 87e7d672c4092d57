"""What runs return."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gdfast._api import arrays
from gdfast._objectives.data import Data
from gdfast._types import Floats
from gdfast.methods import Method

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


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


class History(NamedTuple):
    """`loss`, `grad_norm` and `path` have a row for the start and one for each iteration.

    `learning_rate[k]` led from row k to row k + 1. `path` is None without `record_path=True`.
    """

    loss: Floats
    grad_norm: Floats
    learning_rate: Floats
    path: "Floats | None"


class State(NamedTuple):
    """What a callback gets after each iteration. `x` is its own copy of a row of the path."""

    iteration: int
    x: Floats
    loss: float
    grad_norm: float
    learning_rate: float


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

    def _describe(self, **fields: object) -> str:
        fields = {"status": self.status, "n_iter": self.n_iter, "method": self.method, **fields}
        with np.printoptions(precision=6, threshold=12, linewidth=80):
            lines = [f"{name:>11}: {value}" for name, value in fields.items()]
        body = "\n".join(line.replace("\n", "\n" + " " * 13) for line in lines)
        return f"{type(self).__name__}\n{body}\n{'message':>11}: {self.message}"


@dataclass(slots=True, eq=False, repr=False)
class Result(Run):
    """Where `minimize` or `find_root` ended.

    Attributes
    ----------
    x : float or ndarray, shaped like x0
    fun : float or ndarray
        The value at x. For a root, the residuals.
    grad : float or ndarray
        The gradient at x, shaped like it. For a root, the derivative or the Jacobian.
    n_eval : int
        The calls of `fun`, including those for differences.
    """

    x: Any
    fun: Any
    grad: Any
    n_eval: int

    def __repr__(self) -> str:
        return self._describe(n_eval=self.n_eval, fun=self.fun, x=self.x)


@dataclass(slots=True, eq=False, repr=False)
class Fit(Run):
    """A fitted linear model, in the units of the data. It holds no reference to the data.

    Attributes
    ----------
    coef : ndarray of shape (d,)
    intercept : float
    objective : float
        The weighted mean loss plus the penalty.
    rank : int or None
        The rank of the columns, beside the intercept. Only Newton's method finds it.
    dependent_columns : tuple of int, or None
        Every column that takes part in a linear dependency, constant columns included. The data do
        not determine their coefficients, so those of smallest norm are returned.
    has_offset : bool
        Whether the model was fitted with an offset, and so needs one to predict.
    """

    coef: Floats
    intercept: float
    objective: float
    rank: int | None
    dependent_columns: tuple[int, ...] | None
    has_offset: bool

    def __repr__(self) -> str:
        return self._describe(
            objective=f"{self.objective:.12g}",
            rank=self.rank,
            intercept=f"{self.intercept:.6g}",
            coef=self.coef,
        )

    def predict(self, X: "ArrayLike", *, offset: "ArrayLike | None" = None) -> Floats:
        """The mean response, of shape (n,).

        A 1-D `X` is many rows when the model has one feature, and otherwise one row.
        """
        return self.predict_linear(X, offset=offset)

    def predict_linear(self, X: "ArrayLike", *, offset: "ArrayLike | None" = None) -> Floats:
        """`X @ coef + intercept + offset`."""
        if self.has_offset and offset is None:
            raise ValueError("This model was fitted with an offset. Pass offset= for these rows.")
        d, rows = len(self.coef), arrays.as_real("X", X)
        if rows.ndim < 2:
            rows = rows.reshape((-1, 1) if d == 1 else (1, -1))
        if rows.ndim != 2 or rows.shape[1] != d:
            raise ValueError(
                f"X must have the model's {d} columns, but its shape is {np.shape(X)}."
            )
        z, is_finite = Data(rows).predict(self.coef, self.intercept)
        if not is_finite:
            arrays.require_finite("X", rows)
        if offset is not None:
            shift = arrays.per_row("offset", offset, len(z))
            arrays.require_finite("offset", shift)
            z += shift
        return z
