"""The values of `loss=` that are more than a name."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NoReturn, TypeAlias

from gdfast import _checks
from gdfast._types import Floats


class LossSettings:
    """A built-in loss with its parameters. `family` names its module in `_losses`."""

    family: ClassVar[str]


@dataclass(frozen=True)
class Huber(LossSettings):
    """Huber's loss, for `loss=`: `r^2 / 2` up to `|r| = delta`, and linear beyond it.

    `delta` is in the units of y. The bare name `"huber"` chooses it from the data.
    """

    family: ClassVar[str] = "huber"
    delta: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "delta", _checks.real("delta", self.delta, above=True))


@dataclass(frozen=True)
class Quantile(LossSettings):
    """The pinball loss, for `loss=`: `level * r` for `r > 0`, and `(level - 1) * r` below.

    The fit predicts the quantile of y at this level, which lies strictly between 0 and 1. A level
    of 0.5 gives the median, by least absolute errors.
    """

    family: ClassVar[str] = "quantile"
    level: float

    def __post_init__(self) -> None:
        level = _checks.real("level", self.level, low=-float("inf"))
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.9 does for 90%, not {level!r}")
        object.__setattr__(self, "level", level)


@dataclass(frozen=True)
class Tweedie(LossSettings):
    """The Tweedie loss with the log link, for `loss=`: amounts of which many may be zero.

    The variance is in proportion to `mean ** power`. The power lies from 1, which gives the Poisson
    loss, to 2, which gives the gamma loss and allows no zeros.
    """

    family: ClassVar[str] = "tweedie"
    power: float

    def __post_init__(self) -> None:
        power = _checks.real("power", self.power, low=-float("inf"))
        if not 1 <= power <= 2:
            raise ValueError(f"power must lie from 1 to 2, not {power!r}")
        object.__setattr__(self, "power", power)


@dataclass(frozen=True, repr=False)
class NegativeBinomial(LossSettings):
    """The negative binomial loss with the log link, for `loss=`: overdispersed counts.

    Parameters
    ----------
    dispersion
        The variance is `mean + dispersion * mean ** 2`, so 0 gives the Poisson loss. None estimates
        it by maximum likelihood, and `Fit.loss` then has the estimate.
    stderr
        In `Fit.loss`, the standard error of that estimate, or NaN if it is 0. A fit ignores it.
    """

    family: ClassVar[str] = "negative_binomial"
    dispersion: float | None = None
    stderr: float | None = field(default=None, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.dispersion is not None:
            dispersion = _checks.real("dispersion", self.dispersion, below=1e30)
            object.__setattr__(self, "dispersion", dispersion)

    def __repr__(self) -> str:
        error = "" if self.stderr is None else f", stderr={self.stderr:.6g}"
        return f"NegativeBinomial(dispersion={self.dispersion!r}{error})"


class Loss(ABC):
    """A loss of your own, for `loss=`. Subclass it with a value and two derivatives, in NumPy.

    Each method gets the targets `y` and the linear predictions `z` of a block of rows, as read-only
    float64 vectors, and returns a value for each row. The slope must be continuous.

    >>> import numpy as np
    >>> import gdfast
    >>> class LogCosh(gdfast.Loss):
    ...     def value(self, y, z):
    ...         return np.logaddexp(z - y, y - z) - np.log(2)
    ...
    ...     def slope(self, y, z):
    ...         return np.tanh(z - y)
    ...
    ...     def curvature(self, y, z):
    ...         return 1 - np.tanh(z - y) ** 2
    >>> gdfast.fit([1, 2, 3], [3, 5, 7], loss=LogCosh()).coef.round(6)
    array([2.])
    """

    @abstractmethod
    def value(self, y: Floats, z: Floats) -> Floats:
        """Each row's loss. It may be negative, and is NaN or infinite where it is not defined."""

    @abstractmethod
    def slope(self, y: Floats, z: Floats) -> Floats:
        """Its derivative in z."""

    @abstractmethod
    def curvature(self, y: Floats, z: Floats) -> Floats:
        """Its second derivative in z."""

    def mean(self, z: Floats) -> Floats:
        """What `predict` gives: the inverse of your link. It is z unless you override it."""
        return z

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


@dataclass(frozen=True)
class UnsavedLoss(Loss):
    """What a file keeps of a user's loss: its name, and whether it had a `mean` of its own."""

    name: str
    has_mean: bool

    @classmethod
    def of(cls, loss: Loss) -> "UnsavedLoss":
        if isinstance(loss, UnsavedLoss):
            return loss
        return cls(type(loss).__name__, type(loss).mean is not Loss.mean)

    def value(self, y: Floats, z: Floats) -> NoReturn:
        raise ValueError(
            f"A file keeps no code, so this model has only the name of its loss. Set model.loss to "
            f"your {self.name} again, or use predict_linear."
        )

    slope = curvature = value

    def mean(self, z: Floats) -> Floats:
        return self.value(z, z) if self.has_mean else z


LossArgument: TypeAlias = str | LossSettings | Loss
