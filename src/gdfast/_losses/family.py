"""The losses, as the compiled objective needs to know them."""

from typing import NamedTuple

NAMES = ("squared", "huber", "logistic", "poisson", "gamma", "multinomial")  # as in `LossKind`


class Loss(NamedTuple):
    """`outputs` counts the classes of a multinomial loss, and `constant` is added to the mean."""

    name: str
    outputs: int = 1
    delta: float = 0.0
    constant: float = 0.0

    @property
    def is_residual(self) -> bool:
        """Whether it depends on y - z alone, so that y may be centred and scaled."""
        return self.name in ("squared", "huber")


SQUARED = Loss("squared")
