"""The losses. Each has a `Family` in the module of its name, and kernel terms beside it."""

from functools import lru_cache
from importlib import import_module
from typing import Any

from gdfast._losses.family import Family
from gdfast.losses import LossArgument, LossSettings

NAMES = ("squared", "huber", "logistic", "probit", "poisson", "gamma", "multinomial")


def read_loss(loss: Any) -> Family:
    """The family for a user's `loss` argument, or an error that lists the choices."""
    if not ((isinstance(loss, str) and loss in NAMES) or isinstance(loss, LossSettings)):
        kinds = ", ".join(f"gdfast.{kind.__name__}(...)" for kind in LossSettings.__subclasses__())
        raise ValueError(
            f"loss must be one of {', '.join(map(repr, NAMES))}, {kinds}; not {loss!r}"
        )
    return family_of(loss)


@lru_cache
def family_of(loss: LossArgument) -> Family:
    """The same for a loss that has been checked."""
    if isinstance(loss, LossSettings):
        return family_of(loss.family).with_settings(loss)
    return import_module(f"gdfast._losses.{loss}").FAMILY
