"""The multinomial loss, with a prediction per class: log(sum(exp(z))) - z[y]."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import row_slices
from gdfast._losses.family import Family, NullModel
from gdfast._types import Floats

_LEAST_SHARE = 1e-300  # It gives a class with no rows a finite intercept.


class _Pairs:
    """The product of each two shares. They are not stored, as many classes have too many pairs."""

    def __init__(self, shares: list[float]) -> None:
        self.shares = shares

    def __iter__(self) -> Iterator[float]:
        return (share * other for k, share in enumerate(self.shares) for other in self.shares[:k])


class Multinomial(Family):
    name = "multinomial"
    has_classes = has_output_per_class = has_ratios = True
    separable_outcomes = "the class of some or all rows"

    def mean(self, z: Floats) -> Floats:
        for rows in row_slices(z, 4096):  # A block stays in the cache for all three operations.
            part = z[rows]
            part -= part.max(axis=1, keepdims=True)
            part /= np.exp(part, out=part).sum(axis=1, keepdims=True)
        return z

    def link(self, mean: float) -> float:
        """Of one class's probability, up to a constant that all the classes share."""
        return math.log(max(mean, _LEAST_SHARE))

    def mean_and_jacobian(self, z: Floats) -> tuple[Floats, Floats]:
        means = self.mean(z.T).T
        return means, means[:, None] * (np.eye(len(z))[:, :, None] - means)

    def quick_statistics(
        self, data: Data, null_model: Callable[[], NullModel]
    ) -> tuple[float | None, float | None]:
        shares = data.class_shares(self.outputs)
        return float(-shares @ np.log(np.maximum(shares, _LEAST_SHARE))), 0.0

    def null_model(self, data: Data, fit_intercept: bool) -> NullModel:
        shares = np.full(self.outputs, 1 / self.outputs)
        if fit_intercept:
            shares = np.maximum(data.class_shares(self.outputs), _LEAST_SHARE)
        intercepts = np.log(shares) - np.log(shares).mean()
        curvature = float(shares[1:] @ np.cumsum(shares[:-1]))
        return NullModel(intercepts * fit_intercept, curvature, _Pairs(shares.tolist()))


FAMILY = MULTINOMIAL = Multinomial()
