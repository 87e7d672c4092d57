"""Preconditioners for many classes, and the choice between them and whole Hessians.

The Hessian of K classes has K^2 / 2 blocks to sum, but its K diagonal blocks are usually most of
it. Each is a Gram matrix of the rows near its class. Those rows differ from class to class mainly
in their number and their mean, so one pooled covariance serves all the classes at first. Where the
solves stay long, each class gets its own block, and in the end the whole Hessian takes over.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from gdfast._data.merging import add_each
from gdfast._design.geometry import Geometry
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._linalg.whitener import DAMPING, Cholesky, Product, Whitener
from gdfast._linear.costs import HESSIANS_PER_FIT, Costs
from gdfast._linear.newton_step import BlockInverse, FactoredStep
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

_FEW_PARAMETERS = 50  # So small a Hessian always wins, and a small fit saves the comparison.
_USUAL_PRODUCTS = 30  # Whole Hessians are quicker if one takes as long as so many products.
_POOLED_PER_FIT = 4  # A fit sums the pooled covariance about so often.
_MOST_PRODUCTS = 100  # A preconditioner that takes as long as so many would seldom pay.
_LONG_SOLVE = 12  # A preconditioner that suits the rows needs fewer products in every solve.
_STALE = 0.5  # Blocks are worth summing again once the predictions have moved so far.
_FLOAT32_ROUNDING = 1e-6  # This share of a block's diagonal outweighs its rounding.


def may_use_blocks(problem: Problem, penalty: Penalty, could_factor: bool) -> bool:
    """Whether these preconditioners promise to be quicker than the other ways to solve it."""
    if problem.family.outputs == 1 or not penalty.is_smooth:
        return False
    if problem.data.n_weighted <= problem.width or problem.width == 1:
        return False
    if could_factor and problem.size <= _FEW_PARAMETERS:
        return False
    costs = Costs.of(problem)
    if could_factor and costs.whole <= _USUAL_PRODUCTS + _POOLED_PER_FIT * costs.pooled:
        return False
    # A pooled covariance knows too little of sparse columns, which belong to a few classes each.
    return (costs.separate if problem.data.is_sparse else costs.pooled) <= _MOST_PRODUCTS


def suits_blocks(geometry: Geometry | None) -> bool:
    """Columns that are too nearly dependent for a Gram matrix are so for its blocks too."""
    return geometry is not None and isinstance(geometry.moments, Gram) and geometry.rank > 0


class ClassBlocks:
    """Advises a `ClassStep`. `factored` makes the step that takes over, if there may be one."""

    def __init__(
        self,
        problem: Problem,
        objective: RowObjective,
        geometry: Geometry,
        single: bool,
        factored: Callable[[], FactoredStep] | None,
    ) -> None:
        self.rows, self.geometry, self.single = objective.rows, geometry, single
        self.ridge = objective.penalty.ridge_in(self.rows.units)[1:]
        self.costs, self.factored, self.may_factor = Costs.of(problem), factored, bool(factored)
        # This is about the least share of the mean curvature that a well-determined direction has.
        self.flattest = 1 / (self.rows.outputs * max(geometry.whitener.condition, 1))
        self.basis: Floats | None = None
        if geometry.project:  # Steps within this basis keep the coefficients' norm smallest.
            W = geometry.whitener.matrix[:, 1:]
            self.basis = np.ascontiguousarray(W[W.any(axis=1)])
        self.inverse: BlockInverse | None = None
        self.is_pooled, self.most_steps = True, 0
        self.products = self.products_since = 0  # The second counts from the last blocks.
        self.distance = 0.0

    def advise(
        self, x: Floats, n_products: int, move: float, is_stuck: bool
    ) -> BlockInverse | FactoredStep:
        """For the solve at x, given the length of the last solve and the `move` of its step."""
        costs = self.costs
        self.products += n_products
        self.products_since += n_products
        self.distance += move
        allowed = HESSIANS_PER_FIT * costs.whole if self.factored else np.inf
        if self.factored and (is_stuck or self.products >= allowed):
            return self.factored()
        is_slow = n_products >= _LONG_SOLVE and self.products >= costs.separate
        is_due = self.inverse is None or (self.is_pooled and is_slow)
        self.is_pooled = self.is_pooled and not is_slow
        cost = costs.pooled if self.is_pooled else costs.separate
        if is_due or (self.distance >= _STALE and self.products_since >= cost):
            self.inverse = self._inverse_at(x)
            self.products_since, self.distance = 0, 0
        if self.is_pooled:
            allowed = min(allowed, costs.separate)
        self.most_steps = int(min(max(allowed - self.products, 2 * _LONG_SOLVE), 1e6))
        assert self.inverse is not None
        return self.inverse

    def _inverse_at(self, x: Floats) -> BlockInverse:
        work = partial(_sum_blocks, x, self.is_pooled, self.single)
        sums, squares = self.rows.gather(work, add_each)
        # A class that has lost all its curvature must still get a finite step.
        totals = sums[:, 0] + DAMPING * sums[:, 0].mean() + 1e-300
        means = sums / totals[:, None] * self.rows.fit_intercept
        rounding = (_FLOAT32_ROUNDING if self.single else DAMPING) * squares.diagonal(0, 1, 2)
        blocks, centres, weighted = squares[:, 1:, 1:], means[:, 1:], sums[:, 1:]
        if self.is_pooled:
            covariance = (blocks[0] - np.einsum("ki,kj->ij", centres, weighted)) / totals.sum()
            whiteners, gains = self._scaled(covariance, rounding[0, 1:] / totals.sum(), totals)
        else:
            blocks -= centres[:, :, None] * weighted[:, None, :]
            rounding += DAMPING * self.flattest * rounding.mean(axis=0)
            whiteners = list(map(self._whitener, blocks, self.ridge + rounding[:, 1:]))
            gains = np.ones(len(totals))
        means[:, 0] = self.rows.fit_intercept / totals
        return BlockInverse(means, whiteners, gains)

    def _scaled(
        self, covariance: Floats, rounding: Floats, totals: Floats
    ) -> tuple[list[Whitener], Floats]:
        """For each total times the covariance, plus the ridge.

        Classes whose totals are within a factor of four share a whitener, as if their ridges were
        in proportion to the totals.
        """
        powers = np.round(np.log2(totals / totals.mean()) / 2) * self.ridge.any()
        distinct, places = np.unique(powers, return_inverse=True)
        levels = totals.mean() * 4**distinct
        found = [self._whitener(covariance, rounding + self.ridge / level) for level in levels]
        return [found[place] for place in places.tolist()], 1 / totals

    def _whitener(self, block: Floats, shift: Floats) -> Whitener:
        block = block.copy()
        block.flat[:: len(block) + 1] += shift
        if self.basis is None:
            return Cholesky(len(block)).decompose(block)
        factor = Cholesky(len(self.basis)).decompose(self.basis @ block @ self.basis.T)
        return Product(factor, Whitener(self.basis, 1, 0))

    def random_gradient(self) -> Floats:
        """It has a standard normal component along every direction that changes a probability."""
        rows, geometry = self.rows, self.geometry
        table = np.random.default_rng(0).standard_normal((rows.outputs, rows.width))
        if geometry.project:
            assert isinstance(geometry.moments, Gram)
            _, axes = np.linalg.eigh(geometry.moments.hessian)
            axes = axes[:, rows.width - geometry.rank - rows.fit_intercept :]
            table = table @ axes @ axes.T
        table[:, 0] *= rows.fit_intercept
        return np.ravel(table - table.mean(axis=0))


def _sum_blocks(x: Floats, pooled: bool, single: bool, rows: ScaledRows) -> tuple[Floats, Floats]:
    return rows.class_blocks(x, pooled, single)
