"""The losses. Each has a `Family` in the module of its name, and kernel terms beside it."""

from functools import lru_cache
from importlib import import_module
from typing import Any

from gdfast._losses.family import Family
from gdfast.losses import Loss, LossArgument, LossSettings

NAMES = (
    "squared", "huber", "logistic", "probit", "poisson", "negative_binomial", "gamma", "multinomial"
)  # fmt: skip


def read_loss(loss: Any) -> Family:
    """The family for a user's `loss` argument, or an error that lists the choices."""
    if isinstance(loss, str) and loss in NAMES:
        return _built_in(loss)
    if isinstance(loss, type) and issubclass(loss, LossSettings | Loss):
        name = loss.__name__
        raise ValueError(f"loss is the class {name}. Call it to make a loss, as in {name}(...).")
    if not isinstance(loss, LossSettings | Loss):
        kinds = (f"gdfast.{kind.__name__}(...)" for kind in LossSettings.__subclasses__())
        raise ValueError(
            f"loss must be one of {', '.join([*map(repr, NAMES), *kinds])}, or an instance of a "
            f"subclass of gdfast.Loss; not {loss!r}"
        )
    return family_of(loss)


def family_of(loss: LossArgument) -> Family:
    """The same for a loss that has been checked."""
    if isinstance(loss, (str, LossSettings)):
        return _built_in(loss)
    return _built_in("custom").with_settings(loss)  # It may be mutable, so it is not cached.


@lru_cache
def _built_in(loss: str | LossSettings) -> Family:
    if isinstance(loss, LossSettings):
        return _built_in(loss.family).with_settings(loss)
    return import_module(f"gdfast._losses.{loss}").FAMILY
