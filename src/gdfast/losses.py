"""The values of `loss=` that are more than a name."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

from gdfast import _checks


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


LossArgument: TypeAlias = str | LossSettings
