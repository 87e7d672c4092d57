"""Weighted Gram matrices, in coordinates where the ordinary Gram matrix is the identity.

In those coordinates, correlated columns do no harm to the condition and dependent ones are gone.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Table, row_slices
from gdfast._design.geometry import Geometry
from gdfast._design.moments import Gram
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats

_GRAM_CONDITION = 1e5  # Up to this, whitening a finished Gram matrix keeps ten digits.
_SPARSE_CONDITION = 1e8  # Seven digits must do, as whitening sparse rows would make them dense.


class Whitened:
    """`basis` has a row of parameters for each whitened coordinate.

    With an output per class, the coordinates are `contrasts`, which sum to zero over the classes.
    This object is sent to workers, so it keeps no rows unless they are few and in memory.
    """

    def __init__(self, geometry: Geometry, outputs: int) -> None:
        W = geometry.whitener.matrix
        columns, self.W = geometry.moments.rows, W[W.any(axis=1)]
        self.columns_of, self.units = columns.blueprint(), columns.units
        limit = _SPARSE_CONDITION if columns.data.is_sparse else _GRAM_CONDITION
        self.by_gram = isinstance(geometry.moments, Gram) and geometry.whitener.condition < limit
        self.contrasts, self.basis = np.ones((1, 1)), self.W
        if outputs > 1:
            self.contrasts = np.linalg.qr(np.eye(outputs) - 1 / outputs)[0][:, :-1]
            self.basis = np.kron(self.contrasts.T, self.W).astype(np.float64)
        self.few_rows: tuple[Table, Floats] | None = None
        if columns.data.is_in_memory and columns.data.n_rows <= columns.width:
            self.few_rows = columns.data.X, self._whiten(columns.data.X[:])

    def _whiten(self, X: Array) -> Floats:
        centre, scale = self.units.centre, self.units.scale
        with np.errstate(all="ignore"):  # A row of zero weight may overflow.
            return (X - centre) * scale @ self.W[:, 1:].T + self.W[:, 0]

    def products(self, data: Data, weight: Floats) -> Floats:
        """sum(weight * a a'), over the whitened rows a. No weight may be negative."""
        if not (largest := weight.max()):
            return np.zeros((len(self.W), len(self.W)))
        if self.by_gram:
            weighted = Data(data.X, data.y, weight / largest, data.n_threads)
            return (
                self.W
                @ Gram(self.columns_of(weighted), False).hessian
                @ self.W.T
                * (largest * weighted.total_weight)
            )
        if self.few_rows and self.few_rows[0] is data.X:
            _, whitened = self.few_rows
            block = whitened[weight > 0] * np.sqrt(weight[weight > 0])[:, None]
            return block.T @ block
        total = np.zeros((len(self.W), len(self.W)))
        for part in row_slices(data.X, 256):
            used = weight[part] > 0
            block = self._whiten(data.X[part][used])
            block *= np.sqrt(weight[part][used])[:, None]
            total += block.T @ block
        return total

    def over_pairs(self, data: Data, weight_of: Callable[[int, int], Floats]) -> Floats:
        """The sum over pairs of classes of kron(d d', products), where d is their difference.

        Every matrix whose rows and columns sum to zero over the classes has this form.
        """
        classes, size = len(self.contrasts), len(self.basis)
        blocks = np.zeros((classes, classes, len(self.W), len(self.W)))
        for a, b in combinations(range(classes), 2):
            weight = weight_of(a, b)
            block = self.products(data, np.maximum(weight, 0))
            block -= self.products(data, np.maximum(-weight, 0))
            blocks[a, b] = blocks[b, a] = -block
            blocks[a, a] += block
            blocks[b, b] += block
        for _ in range(2):
            blocks = np.tensordot(blocks, self.contrasts, (0, 0))
        return blocks.transpose(2, 0, 3, 1).reshape(size, size)

    def hessian(self, data: Data, curvatures: Floats) -> Floats:
        """The Hessian of the loss, from the curvatures of `ScaledRows.row_terms`."""
        if len(curvatures) == 1:
            if (own := curvatures[0]).min() >= 0:
                return self.products(data, own)
            return self.products(data, np.maximum(own, 0)) - self.products(
                data, np.maximum(-own, 0)
            )
        return self.over_pairs(data, lambda a, b: curvatures[a] * curvatures[b])

    def ridge(self, penalty: Penalty) -> "Floats | float":
        """What the penalty adds to the Hessian."""
        if not penalty.has_ridge:
            return 0.0
        root = self.basis * np.sqrt(penalty.ridge_in(self.units, len(self.contrasts)))
        return root @ root.T
