"""The system for the other factors' levels, once those of the largest have been eliminated.

With two factors it is the Laplacian of a graph, in which two firms are linked by the workers that
they share. Conjugate gradients are quick if that graph is well connected. If it is not, it has few
links or only local ones, and then its sparse factorisation is cheap.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdfast._factors.sums import TILE, subtract_through_levels
from gdfast._linalg.whitener import DAMPING
from gdfast._runtime import pool
from gdfast._types import Array, Floats

_QUICK_STEPS = 40  # A well connected graph takes fewer, and is spared the analysis of its factor.
_MOST_STEPS = 20_000
_LATER_SOLVES = 10  # A factor serves about so many times the work that showed the need for it.
_MOST_PRODUCTS = 30  # Forming the matrix may cost as much as so many products with it.
_THREADED_WORK = 200_000


def in_tiles(table: Floats) -> Floats:
    """A copy with columns of zeros that fill its last tile."""
    padded = np.zeros((len(table), -(-table.shape[1] // TILE) * TILE))
    padded[:, : table.shape[1]] = table
    return padded


class Solved(NamedTuple):
    x: Floats
    residual: Floats
    is_finished: bool


class LevelSystem:
    """The matrix `diag(diagonal) + mixed + mixed.T - pairs.T @ diag(inverse) @ pairs`.

    Unknowns that are held stay at zero. A system that `is_hard` was factored, or will be at once.
    A `previous` system with the same links has found that already, and what a factor would cost.
    """

    def __init__(
        self,
        diagonal: Floats,
        mixed: Any,
        pairs: Any,
        inverse: Floats,
        is_held: Array,
        n_threads: int,
        previous: "LevelSystem | None" = None,
    ) -> None:
        lengths = np.diff(pairs.indptr)
        self.pivots = diagonal * (1 + DAMPING)
        self.is_free = ~is_held & (diagonal > 0)
        self.mixed = mixed + mixed.T if mixed.nnz else None
        self.n_threads, self.factor = n_threads, None
        self.is_hard: bool = bool(previous and previous.is_hard)
        self.factor_work: float | None = previous.factor_work if previous else None
        # Rows of equal length follow each other, so that the processor can predict their ends.
        order = np.argsort(lengths.clip(max=255).astype(np.uint8), kind="stable")
        self.links = links = pairs[order]
        links.data *= np.repeat(np.sqrt(inverse[order]), lengths[order])
        self.arrays = links.indptr.astype(np.int64), links.indices.astype(np.int32), links.data
        own = self.pivots - np.bincount(links.indices, links.data**2, len(diagonal))
        own = np.maximum(own, DAMPING * diagonal)
        self.scaling = np.divide(1, own, out=np.zeros(len(own)), where=self.is_free)[:, None]

    def times(self, x: Floats) -> Floats:
        product = self.pivots[:, None] * x
        if self.mixed is not None:
            product += self.mixed @ x
        subtract_through_levels(*self.arrays, x, product)
        return product

    @cached_property
    def matrix(self) -> Any:
        """Of the free unknowns only."""
        from scipy.sparse import diags_array

        matrix = diags_array(self.pivots, format="csr") - self.links.T.tocsr() @ self.links
        matrix = (matrix if self.mixed is None else matrix + self.mixed).tocsr()
        return matrix[self.is_free][:, self.is_free]

    def _find_factor_work(self) -> float:
        """A bound on the operations of a factor, from the band that a good order leaves."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        if np.square(np.diff(self.arrays[0]), dtype=float).sum() > _MOST_PRODUCTS * self.links.nnz:
            return np.inf
        order = reverse_cuthill_mckee(self.matrix, symmetric_mode=True)
        banded = self.matrix[order][:, order]
        widths = np.arange(len(order)) - np.minimum.reduceat(banded.indices, banded.indptr[:-1])
        return float(np.square(widths, dtype=float).sum())

    def solve(self, right: Floats, goals: Floats, start: "Floats | None" = None) -> Solved:
        """A column of `right` is solved once its residual's scaled square is below its goal."""
        x = np.zeros(right.shape) if start is None else start * self.is_free[:, None]
        if not (self.is_free.any() and right.size):
            return Solved(x, right, True)
        limit, taken = _QUICK_STEPS, 0
        while True:
            if self.is_hard and self.factor is None:
                self._factor()
            solved = self._iterate_in_tiles(right, goals, x, limit - taken)
            if solved.is_finished or limit >= _MOST_STEPS:
                return solved
            work = limit * 2 * self.links.nnz * right.shape[1]
            if self.factor_work is None:
                self.factor_work = self._find_factor_work()
            self.is_hard = self.is_hard or self.factor_work < _LATER_SOLVES * work
            x, taken, limit = solved.x, limit, min(4 * limit, _MOST_STEPS)

    def _factor(self) -> None:
        from scipy.sparse.linalg import splu

        options = {"SymmetricMode": True}
        self.factor = splu(self.matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options=options)

    def _precondition(self, residual: Floats) -> Floats:
        if self.factor is None:
            return residual * self.scaling
        found = np.zeros(residual.shape)
        found[self.is_free] = self.factor.solve(residual[self.is_free])
        return found

    def _iterate_in_tiles(self, right: Floats, goals: Floats, x: Floats, steps: int) -> Solved:
        """Each tile of columns is a task. They depend on the data alone, so no bit changes."""
        width = right.shape[1]
        if width == 1:
            return self._iterate(right, goals, x, steps)

        def work(start: int) -> Solved:
            own = [in_tiles(a[:, start : start + TILE]) for a in (right, goals[None], x)]
            return self._iterate(own[0], own[1][0], own[2], steps)

        is_threaded = not self.factor and width * self.links.nnz >= _THREADED_WORK
        found = pool.each(work, range(0, width, TILE), self.n_threads if is_threaded else 1)
        x, residual = (np.hstack([tile[k] for tile in found])[:, :width] for k in (0, 1))
        return Solved(x, residual, all(tile.is_finished for tile in found))

    def _iterate(self, right: Floats, goals: Floats, x: Floats, steps: int) -> Solved:
        """Conjugate gradients for each column, which share their products with the matrix."""
        residual = right - self.times(x) if x.any() else right.copy()
        direction = self._precondition(residual)
        squares = np.einsum("ij,ij->j", residual, direction)
        for _ in range(steps):
            if not (is_open := squares > goals).any():
                break
            image = self.times(direction)
            curvatures = np.einsum("ij,ij->j", direction, image)
            is_open &= curvatures > 0
            lengths = np.divide(squares, curvatures, out=np.zeros(len(squares)), where=is_open)
            x += lengths * direction
            residual -= np.multiply(image, lengths, out=image)
            scaled = self._precondition(residual)
            before, squares = squares, np.einsum("ij,ij->j", residual, scaled)
            direction *= np.divide(squares, before, out=np.zeros(len(squares)), where=is_open)
            direction += scaled
        return Solved(x, residual, not (squares > goals).any())
