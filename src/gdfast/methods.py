"""The settings of each method."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from gdfast import _checks
from gdfast.losses import Huber as Huber  # Older pickles look for it here.
from gdfast.schedules import ReduceOnPlateau

LearningRate: TypeAlias = (
    float | Literal["auto", "backtracking"] | Callable[[int], float] | ReduceOnPlateau
)


def _check_rate(rate: LearningRate) -> None:
    if isinstance(rate, str):
        if rate not in ("auto", "backtracking"):
            raise ValueError(
                "learning_rate must be a positive number, a schedule, 'auto' or 'backtracking', "
                f"not {rate!r}"
            )
    elif not callable(rate) and not isinstance(rate, ReduceOnPlateau):
        _checks.real("learning_rate", rate, above=True)


def _check_descent(method: "GD | SGD") -> None:
    _check_rate(method.learning_rate)
    if method.momentum is not None:
        _checks.real("momentum", method.momentum, below=1)
    _checks.flag("dampened", method.dampened)
    _checks.flag("nesterov", method.nesterov)
    _checks.choice("reduction", method.reduction, ("mean", "sum"))


@dataclass(frozen=True)
class GD:
    """Batch gradient descent: `v = momentum * v + rate * g`, then `x -= v`.

    Parameters
    ----------
    learning_rate
        A number or a schedule gives the textbook rule, in your units. `"backtracking"` also works
        in your units, and halves the rate until the objective falls enough. `"auto"` standardises
        the columns and chooses the rate and the momentum; its objective never rises.
    momentum
        From 0 up to, but not including, 1. None is 0, or is chosen by `"auto"`.
    dampened
        Multiply the gradient's share of the velocity by `1 - momentum`.
    nesterov
        Step by `momentum * v + rate * g` instead of `v`.
    reduction
        `"mean"` averages the gradient over the rows, and `"sum"` adds it up.
    """

    learning_rate: LearningRate = "auto"
    momentum: float | None = None
    dampened: bool = False
    nesterov: bool = False
    reduction: Literal["mean", "sum"] = "mean"

    def __post_init__(self) -> None:
        _check_descent(self)


@dataclass(frozen=True)
class SGD:
    """Stochastic and mini-batch descent. An iteration is one epoch over the rows.

    Parameters
    ----------
    learning_rate
        As for `GD`. `"backtracking"` repeats an epoch at half the rate if it raised the objective.
        `"auto"` also reduces the variance, so it converges with no decay of the rate.
    batch_size
        Rows per step. A short last batch is used.
    shuffle
        Reshuffle the rows before each epoch, or take them in the given order.
    average
        Return the mean of the iterates after every step. None is off.
    momentum, dampened, nesterov, reduction
        As for `GD`, applied to each batch.
    """

    learning_rate: LearningRate = "auto"
    batch_size: int = 1
    shuffle: bool = True
    average: bool | None = None
    momentum: float | None = None
    dampened: bool = False
    nesterov: bool = False
    reduction: Literal["mean", "sum"] = "mean"

    def __post_init__(self) -> None:
        _check_descent(self)
        _checks.count("batch_size", self.batch_size, low=1)
        _checks.flag("shuffle", self.shuffle)
        if self.average is not None:
            _checks.flag("average", self.average)


@dataclass(frozen=True)
class Adam:
    """Adam with bias correction (Kingma and Ba, 2015).

    Parameters
    ----------
    learning_rate
        As for `GD`.
    batch_size
        Rows per step, or None for all of them.
    beta1, beta2
        The decay of the running means of the gradient and of its square.
    epsilon
        Added to the root of the second mean before dividing by it.
    shuffle
        With a `batch_size`, reshuffle the rows before each epoch.
    """

    learning_rate: LearningRate = 1e-3
    batch_size: int | None = None
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8
    shuffle: bool = True

    def __post_init__(self) -> None:
        _check_rate(self.learning_rate)
        if self.batch_size is not None:
            _checks.count("batch_size", self.batch_size, low=1)
        _checks.real("beta1", self.beta1, below=1)
        _checks.real("beta2", self.beta2, below=1)
        _checks.real("epsilon", self.epsilon, above=True)
        _checks.flag("shuffle", self.shuffle)


@dataclass(frozen=True)
class Newton:
    """Newton's method: `x -= solve(H, g)`.

    Parameters
    ----------
    line_search
        Shorten a step that does not lower the objective enough; False is the textbook rule.
        It also repairs an indefinite Hessian, and leaves a saddle or a maximum. The textbook rule
        goes to any nearby stationary point. On least squares both do the same.
    """

    line_search: bool = True

    def __post_init__(self) -> None:
        _checks.flag("line_search", self.line_search)


@dataclass(frozen=True)
class BFGS:
    """The BFGS quasi-Newton method with a strong Wolfe line search. It keeps a d by d matrix."""


@dataclass(frozen=True)
class LBFGS:
    """Limited-memory BFGS with a strong Wolfe line search.

    Parameters
    ----------
    memory
        How many past steps it keeps. Each takes two vectors.
    """

    memory: int = 10

    def __post_init__(self) -> None:
        _checks.count("memory", self.memory, low=1)


FirstOrder: TypeAlias = GD | SGD | Adam
QuasiNewton: TypeAlias = BFGS | LBFGS
Method: TypeAlias = GD | SGD | Adam | Newton | BFGS | LBFGS
