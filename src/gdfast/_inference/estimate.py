"""`Estimate`: the information of a fit, from which each kind of covariance follows."""

from abc import ABC, abstractmethod
from typing import NamedTuple, TypeAlias

import numpy as np

from gdfast._data.medians import row_shares
from gdfast._design.geometry import EPSILON
from gdfast._design.rows import ScaledRows
from gdfast._inference.clusters import Clustering
from gdfast._losses.family import RowTerms
from gdfast._types import Array, Floats

_EXACT_FIT = 2 * EPSILON  # Residuals below this share of a prediction's terms are its rounding.

# The result of `row_terms`, if the rows are in memory and it is known already.
Terms: TypeAlias = RowTerms | None


class NoErrors(Exception):
    """No standard error exists, for the reason in the message."""


class Residuals(NamedTuple):
    """Means over the rows: of the squared slope, of that over the curvature, and of the latter.

    `pearson` has the expected curvature in place of the observed one.
    """

    squares: float
    standardised: float
    curvature: float
    pearson: float

    @classmethod
    def of(cls, rows: ScaledRows, terms: RowTerms, expected: Floats) -> "Residuals":
        slopes, curvatures = terms.slopes[0], terms.curvatures[0]
        if (data := rows.data).weight is None:
            squares = float(np.einsum("i,i", slopes, slopes)) * data.total_weight / data.share
        else:
            squares = _sum_of_ratios(slopes, row_shares(data))
        standardised = squares
        if not rows.family.is_quadratic:
            standardised = _sum_of_ratios(slopes, curvatures)
        pearson = squares if rows.family.has_unit_information else standardised
        if not (rows.family.has_unit_information or rows.family.is_canonical):
            pearson = _sum_of_ratios(slopes, expected[0])
        return cls(squares, standardised, float(curvatures.sum()), pearson)


def expected_curvatures(rows: ScaledRows, x: Floats, terms: RowTerms) -> Floats:
    """Those at the parameters x, where the observed ones are in `terms`."""
    if rows.family.has_unit_information:
        return row_shares(rows.data)[None]
    return terms.curvatures if rows.family.is_canonical else rows.information(x)


def _sum_of_ratios(roots: Floats, divisors: Floats) -> float:
    """That of the roots' squares. Rows with a divisor of zero have roots of zero."""
    return float(np.einsum("i,i", roots, roots / np.maximum(divisors, np.finfo(float).tiny)))


class Estimate(ABC):
    """Its matrices cover the parameters that are `shown`, for each output in turn.

    They are in the units of `rows`, except that the intercept is that of uncentred columns. `rank`
    counts one output's free parameters. The `flat` ones can move without changing the loss.
    """

    rows: ScaledRows
    x: Floats
    shown: Array
    residuals: Residuals
    norms: Floats  # The root mean square of each column, before centring.
    rank: int
    undetermined: tuple[int, ...]
    flat: tuple[int, ...] = ()

    @abstractmethod
    def inverse(self) -> Floats:
        """The inverse of the mean information of the rows."""

    @abstractmethod
    def robust(self, power: float, counts_rows: bool) -> tuple[Floats, Array]:
        """The sandwich, and a mark for each parameter that rests on a row of leverage one."""

    @abstractmethod
    def clustered(self, clustering: Clustering, counts_rows: bool) -> tuple[Floats, Array]:
        """The same from the summed gradients of clusters."""

    @abstractmethod
    def rank_of_hidden(self) -> int:
        """That of the parameters that are not shown, were they alone."""

    def uncentred(self, directions: Floats) -> Floats:
        """The changes of the shown parameters along each of these rows of all the parameters."""
        units = self.rows.units
        table = directions.reshape(len(directions), self.rows.outputs, self.rows.width)
        effects = table[:, :, self.shown]
        if self.shown[0]:
            effects[:, :, 0] -= np.einsum("ijk,k", table[:, :, 1:], units.centre * units.scale)
        return effects.reshape(len(directions), effects.shape[1] * effects.shape[2])

    def is_exact(self) -> bool:
        """Whether the residuals are only the rounding of the predictions."""
        rows, curvature = self.rows, self.residuals.curvature
        intercept = self.x[0] + rows.units.y_centre * rows.units.y_factor
        terms = abs(intercept) + (np.abs(self.x[1 : rows.width]) * self.norms).sum()
        terms += not rows.family.has_identity_link  # The inverse link rounds too.
        rounding = (curvature * _EXACT_FIT * terms) ** 2
        return rows.outputs == 1 and bool(self.residuals.squares <= rounding)
