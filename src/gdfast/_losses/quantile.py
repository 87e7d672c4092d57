"""The pinball loss: level * r for a residual r above zero, and (level - 1) * r below."""

from functools import partial
from operator import attrgetter
from typing import Self

import numpy as np

from gdfast import losses
from gdfast._data.data import Data
from gdfast._data.medians import median
from gdfast._losses.family import NullModel
from gdfast._losses.links import IdentityLink
from gdfast._types import Floats

_EDGE = 1e-9  # `median` looks a little to each side of its level, which must leave room for that.


class Quantile(IdentityLink):
    """`parameter` is the level. The kernel terms are `delta` times the loss; see `quantile.pxi`."""

    name = "quantile"
    is_residual = has_kink = has_dispersion = True

    def with_settings(self, loss: losses.Quantile) -> Self:
        return self.replace(parameter=loss.level)

    @property
    def argument(self) -> losses.Quantile:
        return losses.Quantile(self.parameter)

    def null_model(self, data: Data, fit_intercept: bool) -> NullModel:
        """The curvature stands for the density of y at its quantile, and is only a rough guess."""
        level = min(max(self.parameter, _EDGE), 1 - _EDGE)
        intercept = median(data, attrgetter("y"), 2 * level - 1) if fit_intercept else 0.0
        y = data.summary()
        spread = median(data, partial(_distances, intercept)) or abs(y.mean - intercept) or 1
        curvature = self.delta * level * (1 - level) / spread
        return NullModel(intercept, curvature, [curvature])


def _distances(centre: float, data: Data) -> Floats:
    return np.abs(data.y - centre)


FAMILY = Quantile(delta=1.0)
