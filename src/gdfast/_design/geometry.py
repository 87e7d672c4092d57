"""The rank of the columns and the inverse Hessian of least squares, from a Gram matrix.

A Gram matrix can confirm full rank, and can propose dependencies for the rows to confirm. What it
cannot settle goes to the QR and singular value decompositions of `decompose.py`.
"""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from gdfast._data.rounding import EXACT_LEVEL
from gdfast._data.units import Units
from gdfast._design.dependence import Dependence
from gdfast._design.moments import Gram, Moments
from gdfast._linalg.whitener import Cholesky, Whitener
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

EPSILON = 2.0**-52
_HUGE = 2.0**400  # Times any value but zero, it has a square that does not underflow.
_REFINEMENTS = 3  # Each gains at least five digits, by the limit on a trusted condition.
_FLOAT32_CONDITION = 1e3  # Up to this, a Hessian of float32 products keeps four digits.


class Geometry(NamedTuple):
    """The `whitener` holds the inverse of the Gram matrix, plus any ridge, in the moments' units.

    With dependent columns, its steps keep the coefficients' norm smallest. `project` then maps any
    parameters to those of smallest norm with the same predictions, and `basic` makes a whitener
    that leaves the dependent columns out instead.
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
    def suits_float32(self) -> bool:
        return self.whitener.condition < _FLOAT32_CONDITION


class FactoredGram:
    """A Gram matrix with the Cholesky factor of its independent columns."""

    def __init__(self, gram: Gram, factor: Cholesky) -> None:
        self.gram, self.factor = gram, factor
        self.rank = gram.rows.width - factor.n_skipped - gram.rows.fit_intercept
        self.dependence: Dependence | None = None

    @classmethod
    def of(cls, gram: Gram) -> "FactoredGram | None":
        """None if rounding, in the matrix or in the columns, leaves the rank in doubt."""
        factor = gram.factor()
        return cls(gram, factor) if factor and gram.clears(factor) else None

    def geometry(
        self, ridge: Penalty, greatest_rank: int, factors: tuple[range, ...]
    ) -> Geometry | None:
        """`factors` are the columns of any full sets of dummies, which limit the rank."""
        gram, factor, rank = self.gram, self.factor, self.rank
        if rank == gram.rows.width - 1:
            if ridge.has_ridge:
                return ridge_geometry(gram, ridge, rank, ())
            return Geometry(gram, factor, rank)
        if ridge.has_ridge and rank == greatest_rank:
            # The dummies account for every lost direction, so the rows need not confirm them.
            return ridge_geometry(gram, ridge, rank, tuple(chain(*factors)))
        self.dependence = dependence = self.dependence or _confirm_dependence(gram, factor)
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


def ridge_geometry(
    gram: Gram, ridge: Penalty, rank: int, dependent_columns: tuple[int, ...]
) -> Geometry | None:
    """With steps in every direction, if the ridge is strong enough to settle the lost ones."""
    factor = gram.factor(ridge.ridge_in(gram.rows.units))
    if factor is None or factor.n_skipped > (not gram.rows.fit_intercept):
        return None
    return Geometry(gram, factor, rank, dependent_columns)


def _confirm_dependence(gram: Gram, factor: Cholesky) -> Dependence | None:
    """Check on the rows that each skipped column is a combination of the others.

    The factor proposes a vector v with X v = 0. Newton steps on |X v|^2 refine it, and it is
    confirmed once X v is no larger than the rounding of its terms.
    """
    rows, norms = gram.rows, gram.uncentred_norm
    squares = np.r_[rows.fit_intercept, gram.mean_square]
    is_basic = np.ones(rows.width, bool)
    is_basic[factor.skipped] = False
    basis, free = np.flatnonzero(is_basic), np.flatnonzero(~is_basic[1:]) + 1
    table, noise = np.zeros((len(basis), len(free))), np.zeros(len(free))
    is_empty = squares[free] == 0
    if gram.single and not is_empty.all():
        return None
    if is_empty.any():
        # Their squares may only have underflowed. One pass tests them all, with irrational weights
        # so that no two can cancel.
        vector = np.zeros(rows.width)
        vector[free[is_empty]] = _HUGE * np.sqrt(free[is_empty] + np.pi)
        half_square, _ = rows.gram_times(vector)
        if half_square != 0:
            return None
    rounding = cache(rows.data.rounding)  # An exact dependency does not need its pass.
    for k in np.flatnonzero(~is_empty):
        vector = factor.null_vector(free[k])
        for _ in range(_REFINEMENTS):
            half_square, gradient = rows.gram_times(vector)
            step = factor.solve(gradient)
            vector -= step
            miss, terms = (2 * half_square) ** 0.5, vector[1:] * norms
            if miss <= EXACT_LEVEL * np.linalg.norm(terms):
                break
            is_refined = gradient @ step < half_square  # More steps could not halve the miss.
            if is_refined and miss <= np.linalg.norm(terms * rounding()):
                break
        else:
            return None
        left = max(2 * half_square - float(gradient @ step), 0) ** 0.5
        table[:, k], noise[k] = -vector[basis], left + EPSILON * (np.abs(vector) @ squares**0.5)
    whitener = factor.matrix[np.ix_(basis, basis)]
    return Dependence(basis, free, table, rows.units.scale, whitener, noise)
