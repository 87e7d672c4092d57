"""The rank of the columns and the inverse Hessian of least squares, from a Gram matrix.

A Gram matrix can confirm full rank, and can propose dependencies for the rows to confirm. What it
cannot settle goes to the QR and singular value decompositions of `decompose.py`.
"""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np

from gdfast._data.units import Units
from gdfast._design.dependence import Dependence
from gdfast._design.moments import Gram, Moments
from gdfast._design.rank import GramRank
from gdfast._linalg.whitener import Whitener
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

EPSILON = 2.0**-52
_FLOAT32_CONDITION = 1e3  # Up to this, a Hessian of float32 products keeps four digits.


class Geometry(NamedTuple):
    """The `whitener` holds the inverse of the Gram matrix, plus any ridge, in the moments' units.

    With dependent columns it is a pseudo-inverse, whose steps lead to the coefficients of smallest
    norm. `project` then maps any parameters to those of smallest norm with the same predictions,
    and `basic` makes a whitener that holds the redundant columns' coefficients at zero instead.
    """

    moments: Moments
    whitener: Whitener
    rank: int
    dependent_columns: tuple[int, ...] = ()
    project: "Callable[[Floats], Floats] | None" = None
    basic: Callable[[], Whitener] | None = None

    @property
    def units(self) -> Units:
        return self.moments.rows.units

    @property
    def has_plain_gram(self) -> bool:
        """Whether the moments are a Gram matrix in float64, of independent columns."""
        is_double = isinstance(self.moments, Gram) and not self.moments.single
        return is_double and not self.dependent_columns

    @property
    def suits_float32(self) -> bool:
        return self.whitener.condition < _FLOAT32_CONDITION


class FactoredGram(GramRank):
    """It gives the geometry for any ridge. Null vectors take passes, so they are found once."""

    dependence: Dependence | None = None

    def geometry(
        self, ridge: Penalty, greatest_rank: int, factors: tuple[range, ...]
    ) -> Geometry | None:
        """None if rounding could change the rank. `factors` are any full sets of dummies."""
        if not self.is_settled:
            return None
        gram, factor, rank = self.gram, self.factor, self.rank
        if rank == gram.rows.width - 1:
            if ridge.has_ridge:
                return ridge_geometry(gram, ridge, rank, ())
            return Geometry(gram, factor, rank)
        if ridge.has_ridge and rank == greatest_rank:
            # The dummies explain all the missing rank, so no pass is needed to confirm it.
            return ridge_geometry(gram, ridge, rank, tuple(chain(*factors)))
        self.dependence = dependence = self.dependence or self._find_dependence()
        if dependence is None:
            return None
        if ridge.has_ridge:
            return ridge_geometry(gram, ridge, rank, dependence.columns)
        whitener: Whitener = factor
        if len(dependence.tied):
            W = dependence.project(factor.matrix)
            whitener = Whitener(W, factor.condition, factor.contraction)
        return Geometry(
            gram, whitener, rank, dependence.columns, dependence.project, lambda: factor
        )

    def _find_dependence(self) -> Dependence | None:
        if (found := self.null_vectors()) is None:
            return None
        vectors, noise = found
        W = self.factor.matrix
        is_basic = W.diagonal() != 0
        basis, free = np.flatnonzero(is_basic), np.flatnonzero(~is_basic[1:]) + 1
        table, scale = -vectors.T[basis], self.gram.rows.units.scale
        return Dependence(basis, free, table, scale, W[np.ix_(basis, basis)], noise)


def ridge_geometry(
    gram: Gram, ridge: Penalty, rank: int, dependent_columns: tuple[int, ...]
) -> Geometry | None:
    """From the Gram matrix plus the ridge, or None if that sum is too badly conditioned."""
    factor = gram.factor(ridge.ridge_in(gram.rows.units))
    return Geometry(gram, factor, rank, dependent_columns) if factor else None
