"""A user's `Loss`. NumPy computes its terms between two passes, and the kernels then read them."""

import copy
from collections.abc import Iterator
from typing import Self, cast

import numpy as np

from gdfast._data.data import Data
from gdfast._losses import probes
from gdfast._losses.family import Family, NullModel
from gdfast._types import Array, Floats
from gdfast.losses import Loss, UnsavedLoss

_BLOCK_ROWS = 1 << 13  # NumPy's temporary vectors then stay in the cache.
# Nothing is known of how fast the curvature changes, so only moves below this share of the loss's
# scale are taken to leave it as it was.
_TRUSTED = 1e-4
_LEAST_DAMPING = 1e-14
_NEAREST = 1e-14  # A residual below this share of the scale is rounding.
_NOT_CONVEX = "The loss is not convex, so a minimum may be only a local one."


class Custom(Family):
    """Its `parameter` is its scale: a move of this length changes most rows' slopes by half."""

    name = "custom"
    is_custom = has_dispersion = True
    parameter, curvature_span = 1.0, _TRUSTED
    is_least_at_target = False  # Its bottom is at z = y, and is curved there, with no kink.
    loss: Loss
    null = NullModel(0.0, 1.0, [1.0])

    def with_settings(self, loss: Loss) -> Self:
        return self.replace(loss=loss, has_identity_link=not UnsavedLoss.of(loss).has_mean)

    def detached(self) -> Self:
        try:
            return self.replace(loss=copy.deepcopy(self.loss))
        except (TypeError, RuntimeError, copy.Error):  # It holds a lock, a module or the like.
            return self.replace(loss=copy.copy(self.loss))

    @property
    def argument(self) -> Loss:
        return self.loss

    def for_targets(self, data: Data) -> Self:
        for start in range(0, data.n_rows, _BLOCK_ROWS):
            rows = _with_weight(data, start)
            if len(outside := probes.outside_domain(self.loss, data.y[rows])):
                row = np.arange(data.n_rows)[rows][outside[0]]
                raise ValueError(
                    f"y is {data.y[row]:g} at row {row}, where loss={self.loss!r} has no finite "
                    "value."
                )
        return self

    def adapted(self, data: Data) -> Self:
        """It also checks the derivatives."""
        found = probes.probe(self.loss, data)
        can_separate = not np.isnan([found.lower_limit, found.upper_limit]).all()
        return self.replace(
            parameter=found.scale,
            curvature_span=_TRUSTED * found.scale,
            null=NullModel(found.intercept, found.curvature, [found.curvature]),
            is_convex=found.is_convex,
            has_best_constant=found.has_best_constant,
            is_least_at_target=found.is_least_at_target,
            remark="" if found.is_convex else _NOT_CONVEX,
            lower_limit=found.lower_limit,
            upper_limit=found.upper_limit,
            separable_outcomes="the targets of some or all rows" * can_separate,
        )

    def null_model(self, data: Data, fit_intercept: bool) -> NullModel:
        """It is only near the optimum."""
        return self.null if fit_intercept else self.null._replace(intercepts=0.0)

    def mean(self, z: Floats) -> Floats:
        if self.has_identity_link:
            return z
        return probes.call(self.loss, "mean", z.ravel()).reshape(z.shape).copy()

    def link(self, mean: float) -> float:
        raise NotImplementedError("only the null models of other losses need a link")

    def mean_and_jacobian(self, z: Floats) -> tuple[Floats, Floats]:
        step = self.mean_step(z)
        return self.mean(z), ((self.mean(z + step) - self.mean(z - step)) / (2 * step))[None]

    def mean_step(self, z: Floats) -> float:
        return probes.straight_step(self.loss, z.ravel())

    def explain_overflow(self, data: Data, intercept: float) -> None:
        probes.require_finite(self.loss, data, intercept)

    def find_jump(self, data: Data) -> str:
        return probes.find_jump(
            self.loss, data, cast("float", self.null.intercepts), self.parameter
        )

    def fill_terms(self, data: Data, z: Floats, damping: float | None, terms: Floats) -> None:
        """A row of `terms` each for the values, slopes and curvatures at z, which lacks the offset.

        Steps need positive curvatures. So with a `damping`, each is at least that share of the
        slope over the scale, as in the method of Levenberg and Marquardt. If a row is nearer than
        that to the bottom of its loss, that distance counts, or the steps would keep crossing it.
        """
        if data.n_weighted < data.n_rows:
            terms[:] = 0
        for rows, y, at in _blocks(data, z):
            value, slope, curvature = probes.terms(self.loss, y, at)
            if damping is not None:
                reach: float | Floats = self.parameter
                if self.is_least_at_target:
                    reach = np.clip(np.abs(at - y), _NEAREST * reach, reach)
                least = np.abs(slope) * (max(damping, _LEAST_DAMPING) / reach)
                curvature = np.maximum(curvature, least, out=least)
            terms[0, rows], terms[1, rows], terms[2, rows] = value, slope, curvature

    def is_on_plateau(self, data: Data, z: Floats) -> Array:
        """For each row, at z without the offset."""
        found = np.zeros(data.n_rows, bool)
        for rows, y, at in _blocks(data, z):
            found[rows] = probes.is_on_plateau(self.loss, y, at)
        return found

    def slopes(self, y: Floats, z: Floats) -> Floats:
        return np.ascontiguousarray(probes.call(self.loss, "slope", y, z))


def _blocks(data: Data, z: Floats) -> Iterator[tuple["slice | Array", Floats, Floats]]:
    """Rows with weight, their targets, and their z with the offset added."""
    for start in range(0, data.n_rows, _BLOCK_ROWS):
        if len(y := data.y[rows := _with_weight(data, start)]):
            yield rows, y, z[rows] if data.offset is None else z[rows] + data.offset[rows]


def _with_weight(data: Data, start: int) -> "slice | Array":
    """The rows of the block from `start`. The user's code never sees those that were dropped."""
    block = slice(start, start + _BLOCK_ROWS)
    if data.weight is None or data.n_weighted == data.n_rows:
        return block
    return start + np.flatnonzero(data.weight[block])


FAMILY = Custom()
