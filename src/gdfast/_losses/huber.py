"""Huber's loss: least squares for residuals up to `delta`, and linear beyond."""

from typing import Self

from gdfast import losses
from gdfast._losses.links import IdentityLink


class Huber(IdentityLink):
    name = "huber"
    is_residual = is_robust = has_dispersion = True
    missing_parameter = "delta. Pass gdfast.Huber(delta)"

    def with_settings(self, loss: losses.Huber) -> Self:
        return self.replace(delta=loss.delta)

    @property
    def argument(self) -> losses.LossArgument:
        return losses.Huber(self.delta) if self.delta else self.name

    @property
    def needs_pilot(self) -> bool:
        return not self.delta


FAMILY = Huber()
