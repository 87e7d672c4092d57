"""The inverse Hessian of a least-squares problem and its rank, by the cheapest sound route.

A Gram matrix can confirm full rank, and can propose dependencies for the rows to confirm. What it
cannot settle goes to the QR and singular value decompositions of `decompose.py`.
"""

from collections.abc import Callable
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from gdfast._data.rounding import EXACT_LEVEL
from gdfast._design.dependence import Dependence
from gdfast._design.moments import Gram, Moments
from gdfast._linalg.whitener import Cholesky, Whitener
from gdfast._linear.objective import RowObjective
from gdfast._types import Floats

EPSILON = 2.0**-52
_HUGE = 2.0**400  # it lifts any value that is not zero into view, and its square is finite
_PROBES = 3  # each gains at least five digits, by the limit on a trusted condition


class Geometry(NamedTuple):
    """With dependent columns, the whitener's steps keep the coefficients' norm smallest.

    `project` then maps any parameters to those of smallest norm, and `basic` makes a whitener that
    leaves the dependent columns out instead.
    """

    moments: Moments
    whitener: Whitener
    rank: int
    dependent_columns: tuple[int, ...] = ()
    project: "Callable[[Floats], Floats] | None" = None
    basic: Callable[[], Whitener] | None = None

    @property
    def is_well_conditioned(self) -> bool:
        """Whether float32 products would serve."""
        return self.whitener.condition < 1e3


def from_gram(
    objective: RowObjective, single: bool, factors: tuple[range, ...] = ()
) -> Geometry | None:
    """`factors` are the columns of any full sets of dummies."""
    gram = Gram(objective, single)
    factor = gram.factor(False)
    if factor is None or not gram.clears(factor):
        return None
    rank = objective.size - factor.n_skipped - objective.fit_intercept
    if objective.l2 and factors and rank == greatest_rank(objective, factors):
        # The dummies account for every lost direction, so the rows need not confirm them.
        is_full = rank == objective.size - 1
        return with_ridge(gram, rank, () if is_full else tuple(chain(*factors)))
    dependence = None
    if rank < objective.size - 1:
        dependence = _confirm_dependence(gram, factor)
        if dependence is None:
            return None
    columns = dependence.columns if dependence else ()
    if objective.l2:
        return with_ridge(gram, rank, columns)
    if dependence is None:
        return Geometry(gram, factor, rank)
    whitener: Whitener = factor
    if len(dependence.tied):
        W = dependence.project(factor.matrix)
        whitener = Whitener(W, factor.condition, factor.contraction)
    return Geometry(gram, whitener, rank, columns, dependence.project, lambda: factor)


def greatest_rank(objective: RowObjective, factors: tuple[range, ...]) -> int:
    """Each full set of dummies repeats the constant, which the intercept or the first set holds."""
    return objective.width - 1 - max(len(factors) - (not objective.fit_intercept), 0)


def with_ridge(gram: Gram, rank: int, dependent_columns: tuple[int, ...]) -> Geometry | None:
    """Steps in every direction, if the ridge is strong enough to settle the lost ones."""
    ridge = gram.factor(True)
    if ridge is None or ridge.n_skipped > (not gram.objective.fit_intercept):
        return None
    return Geometry(gram, ridge, rank, dependent_columns)


def _confirm_dependence(gram: Gram, factor: Cholesky) -> Dependence | None:
    """Check on the rows that each skipped column is a combination of the others."""
    objective = gram.objective
    _, squares, norms = gram.columns
    is_basic = np.ones(objective.size, bool)
    is_basic[factor.skipped] = False
    basis, free = np.flatnonzero(is_basic), np.flatnonzero(~is_basic[1:]) + 1
    table, noise = np.zeros((len(basis), len(free))), np.zeros(len(free))
    is_empty = squares[free] == 0
    if gram.single and not is_empty.all():
        return None
    if is_empty.any():  # one probe for all: these weights do not let two columns cancel
        vector = np.zeros(objective.size)
        vector[free[is_empty]] = _HUGE * np.sqrt(free[is_empty] + np.pi)
        if objective.probe(vector)[0] != 0:
            return None
    rounding = cache(objective.data.rounding)  # an exact dependency does not need its pass
    for k in np.flatnonzero(~is_empty):
        vector = factor.null_vector(free[k])
        for _ in range(_PROBES):
            value, gradient = objective.probe(vector)
            step = factor.solve(gradient)
            vector -= step
            miss, terms = (2 * value) ** 0.5, (vector * norms)[1:]
            if miss <= EXACT_LEVEL * np.linalg.norm(terms):
                break
            is_refined = gradient @ step < value  # more steps could not shrink the miss by much
            if is_refined and miss <= np.linalg.norm(terms * rounding()):
                break
        else:
            return None
        left = max(2 * value - float(gradient @ step), 0) ** 0.5
        table[:, k], noise[k] = -vector[basis], left + EPSILON * (np.abs(vector) @ squares**0.5)
    whitener = factor.matrix[np.ix_(basis, basis)]
    return Dependence(basis, free, table, objective.units[1], whitener, noise)
