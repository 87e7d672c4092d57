"""Huber's loss: least squares for residuals up to `delta`, and linear beyond."""

from gdfast import methods
from gdfast._losses.links import IdentityLink


class Huber(IdentityLink):
    name = "huber"
    is_residual = is_robust = has_dispersion = True

    @property
    def argument(self) -> str | methods.Huber:
        return methods.Huber(self.delta) if self.delta else self.name


FAMILY = Huber()
