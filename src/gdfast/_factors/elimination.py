"""The inverse of a Hessian with large factors, by block elimination.

The largest factor's block is diagonal, so it is eliminated exactly. `LevelSystem` then eliminates
the other factors from each dense column, which leaves a small matrix to factor. Its rows of the
inverse are those of a regression on what the factors leave of the dense columns (Frisch and Waugh).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._factors.layout import Layout, Products
from gdfast._factors.level_system import LevelSystem
from gdfast._linalg.whitener import DAMPING, Cholesky
from gdfast._types import Array, Floats

# Below this share of a column's square, what the others leave of it has too few digits in a Gram
# matrix. It is then measured on the rows themselves.
_SMALL_PIVOT = 1e-6
_MAGNIFIED = 1e6  # A solve's squared error can exceed its squared residual so many times.
_FINEST = 1e-13  # The tolerance of the solves for such columns.
LEAST_PART = 1e-9  # The elimination itself can leave this share of a column that is redundant.


class Source(NamedTuple):
    """A weighted Gram matrix. `by_rows(table)` sums that of the rows times a table of parameters.

    `rounding()` has the rounding of each dense column, in the layout's units.
    """

    products: Products
    by_rows: Callable[[Floats], Floats]
    n_threads: int
    rounding: Callable[[], Floats] | None = None


class Elimination:
    """`ridge` and `is_held` have an entry per coordinate of the layout. Those held stay at zero.

    If the source knows its rounding, redundant dense columns are found and join `is_held`. The
    solves start from those of a `previous` elimination, and it `is_exact` if all of them finished.
    """

    system: LevelSystem
    reduced: Floats  # The Hessian of the dense parameters, once the levels are eliminated.

    def __init__(
        self,
        layout: Layout,
        source: Source,
        ridge: Floats,
        is_held: Array,
        tolerance: float,
        previous: "Elimination | None" = None,
    ) -> None:
        self.layout, self.source, self.ridge, self.is_held = layout, source, ridge, is_held.copy()
        products, a, n = source.products, layout.n_first, layout.n_levels
        diagonal = products.diagonal + ridge[:n]
        is_free = ~is_held[:a] & (diagonal[:a] > np.finfo(float).tiny)
        self.inverse = np.divide(1, diagonal[:a], out=np.zeros(a), where=is_free)
        self.system = LevelSystem(
            diagonal[a:],
            products.mixed,
            products.pairs,
            self.inverse,
            is_held[a:n],
            source.n_threads,
            previous.system if previous else None,
        )
        self.means = self.inverse[:, None] * products.crosses[:a]
        self.right = products.crosses[a:] - products.pairs.T @ self.means
        square = products.square + np.diag(ridge[n:])
        self.sizes, self.within = square.diagonal(), square - products.crosses[:a].T @ self.means
        self.effects: Floats | None = previous.effects if previous else None
        self._reduce(tolerance)
        self.whitener = self._factor(self.reduced + np.diag(DAMPING * self.sizes))
        pivots = self.whitener.diagonal() ** -2.0
        self.least_pivot = float((pivots / self.sizes[self.kept]).min(initial=1))
        self.is_accurate = self.least_pivot > _SMALL_PIVOT
        if not self.is_accurate or len(pivots) < np.count_nonzero(self._wanted):
            self._reduce(_FINEST)
            self._factor_by_rows()
        elif _MAGNIFIED * tolerance**2 > self.least_pivot:
            self._reduce(tolerance * np.sqrt(_SMALL_PIVOT))
            self.whitener = self._factor(self.reduced)

    @property
    def _wanted(self) -> Array:
        return ~self.is_held[self.layout.n_levels :] & (self.sizes > 0)

    def _reduce(self, tolerance: float) -> None:
        """This form of the reduced matrix has only the square of the solves' error."""
        solved = self.system.solve(self.right, tolerance**2 * self.sizes, self.effects)
        self.effects, self.is_exact = solved.x, solved.is_finished
        self.reduced = self.within - self.right.T @ solved.x - solved.x.T @ solved.residual

    def _factor(self, matrix: Floats) -> Floats:
        """The triangular whitener of the dense columns that are then `kept`."""
        kept = np.flatnonzero(self._wanted)
        whitener = _whitener_of(matrix[np.ix_(kept, kept)])
        is_kept = whitener.diagonal() > 0
        self.kept = kept[is_kept]
        return whitener[np.ix_(is_kept, is_kept)]

    def _factor_by_rows(self) -> None:
        """Whiten roughly, and then again by the rows' own products in those coordinates."""
        n, rounding = self.layout.n_levels, LEAST_PART * np.sqrt(self.sizes)
        if self.source.rounding:
            rounding = np.maximum(rounding, self.source.rounding())
        else:  # The redundant columns are known, so this only keeps the factor finite.
            rounding *= 1e-4
        while True:
            self.whitener = rough = self._factor(self.reduced + np.diag(LEAST_PART * self.sizes))
            basis, noise = self.basis(), rough * rounding[self.kept]
            matrix = self.source.by_rows(self.layout.to_model(basis))
            matrix += basis.T * self.ridge @ basis + noise @ noise.T
            self.whitener = _whitener_of(matrix) @ rough
            # Each row of the whitener has a square of 1, of which this much is owed to rounding.
            shares = np.square(self.whitener * rounding[self.kept]).sum(axis=1)
            is_redundant = (shares > 0.5) | (shares == 0)
            if not (self.source.rounding and is_redundant.any()):
                return
            self.is_held[n + self.kept[is_redundant]] = True

    def basis(self, first: int = 0) -> Floats:
        """Coordinates with the identity as Hessian, and no part that the levels could fit.

        There is a column for each row of the whitener, from the `first` on.
        """
        dense = np.zeros((len(self.sizes), len(self.kept) - first))
        dense[self.kept] = self.whitener[first:].T
        return self._complete(0, 0, dense)

    def _complete(self, first: "Floats | int", others: "Floats | int", dense: Floats) -> Floats:
        """Substitute back, given what each block of levels would be with all later ones at zero."""
        assert self.effects is not None
        others = others - self.effects @ dense
        first = first - self.means @ dense
        first -= self.inverse[:, None] * (self.source.products.pairs @ others)
        return np.concatenate([first, others, dense])

    def solve(self, gradient: Floats, tolerance: float) -> tuple[Floats, bool]:
        """The inverse Hessian times one or more columns of gradients, and whether it finished."""
        assert self.effects is not None
        layout, pairs = self.layout, self.source.products.pairs
        own = layout.own_gradient(gradient.reshape(len(gradient), -1))
        own_first, right, dense = np.split(own, [layout.n_first, layout.n_levels])
        first = self.inverse[:, None] * own_first
        right = right - pairs.T @ first
        dense = dense - self.means.T @ own_first - self.effects.T @ right
        whitened = self.whitener @ dense[self.kept]
        pieces = (first, own_first), (whitened, whitened), (right * self.system.scaling, right)
        sizes = sum(np.einsum("ij,ij->j", *piece) for piece in pieces)
        solved = self.system.solve(right, tolerance**2 * np.asarray(sizes))
        dense[:], dense[self.kept] = 0, self.whitener.T @ whitened
        step = layout.to_model(self._complete(first, solved.x, dense)).reshape(gradient.shape)
        return step, solved.is_finished and self.is_exact


def _whitener_of(matrix: Floats) -> Floats:
    if not len(matrix):
        return matrix
    return np.tril(Cholesky(len(matrix)).decompose(np.ascontiguousarray(matrix)).matrix)
