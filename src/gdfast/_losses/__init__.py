"""The losses. Each has a `Family` in the module of its name, and kernel terms beside it."""

from functools import lru_cache
from importlib import import_module
from typing import Any

from gdfast import _checks
from gdfast._kernels.dispatch import LOSS_KINDS
from gdfast._losses.family import Family
from gdfast.methods import Huber


def read_loss(loss: Any) -> Family:
    """The family for a user's `loss` argument, or an error that lists the choices."""
    return family_of(loss if isinstance(loss, Huber) else _checks.choice("loss", loss, LOSS_KINDS))


@lru_cache
def family_of(loss: str | Huber) -> Family:
    """The same for a loss that has been checked."""
    if isinstance(loss, Huber):
        return family_of("huber").replace(delta=float(loss.delta))
    return import_module(f"gdfast._losses.{loss}").FAMILY
