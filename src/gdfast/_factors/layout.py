"""`Layout`: which factors of a model are eliminated, and the coordinates that this takes.

Those coordinates are the levels of the largest factor, the levels of the other eliminated ones, and
then the dense parameters, which are all the rest. Every level has a coordinate, a reference too.
One factor's levels stand in for the intercept if they can. Otherwise the intercept would differ
from a sum of dummies by only the reference's few rows, and the system would be nearly singular.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.tables import Sparse, Structure
from gdfast._design.rows import ScaledRows
from gdfast._factors.sums import add_products, add_to_pairs, pair_levels
from gdfast._runtime import pool
from gdfast._types import Array, Floats

_LEAST_LEVELS = 3  # The single dummy of a smaller factor is stored like a number.
_FEW_LEVELS = 32  # So few are cheaper as dense columns than as unknowns of an iterative solve.
_FEW_DENSE = 64  # Up to so many dense columns, a third factor is one of them.
_THREADED_ROWS = 50_000


class Products(NamedTuple):
    """The blocks of a weighted Gram matrix. Those of several parts of the rows add up.

    `diagonal` and `crosses` have a row per level. `pairs` has the products of the largest factor's
    levels with the others, and `mixed` those of the others with each other, above the diagonal.
    """

    diagonal: Floats
    crosses: Floats
    square: Floats
    pairs: Any
    mixed: Any

    def multiply(self, factor: float) -> None:
        for block in self:
            block *= factor


def choose_factors(structure: Structure, candidates: Sequence[int], n_cols: int) -> list[int]:
    """Those to eliminate, the largest first. The rank of two needs no linear algebra."""
    ranked = sorted(candidates, key=lambda f: -structure.factors[f].n_levels)
    chosen: list[int] = []
    for f in ranked:
        size = structure.factors[f].n_levels
        if size < (_FEW_LEVELS if chosen else _LEAST_LEVELS):
            break
        if len(chosen) >= 2 and n_cols <= _FEW_DENSE:
            break
        chosen.append(f)
        n_cols -= len(structure.factors[f].columns)
    return chosen


class Layout:
    """`chosen` are places among the structure's factors. Absorbed dense parameters come first.

    `parameters` has each coordinate's place among the model's parameters, or -1 for a reference
    level that stays at zero. The model's units must leave dummies as they are.
    """

    def __init__(
        self,
        structure: Structure,
        chosen: list[int],
        rows: ScaledRows,
        is_penalised: Array,
    ) -> None:
        self.chosen, self.width = tuple(chosen), rows.width
        factors = [structure.factors[f] for f in chosen]
        ends = np.cumsum([0] + [factor.n_levels for factor in factors]).tolist()
        self.spans = [slice(*ends[k : k + 2]) for k in range(len(factors))]
        self.n_first, self.n_levels = ends[1], ends[-1]
        self.offsets = np.full(len(structure.factors), -1, np.int64)
        self.offsets[chosen] = ends[:-1]
        levels = np.concatenate([factor.parameters() for factor in factors])
        self.host: slice | None = None
        for factor, span in zip(factors, self.spans, strict=True):
            is_free = factor.drops_first and not is_penalised[levels[span][1:]].any()
            if self.host is None and is_free and rows.fit_intercept:
                self.host, levels[span.start] = span, 0
        is_dense = np.ones(rows.width, bool)
        is_dense[levels[levels >= 0]] = False
        is_dense[0] &= rows.fit_intercept
        self.has_constant, dense = bool(is_dense[0]), np.flatnonzero(is_dense)
        is_late = (dense > 0) & structure.shown_parameters(rows.width)[dense]
        dense = dense[np.argsort(is_late, kind="stable")]
        self.dense, self.parameters = dense, np.r_[levels, dense]
        self.places = np.full(rows.width, -1, np.int32)
        self.places[dense] = np.arange(len(dense))
        self.centre = np.r_[0, rows.units.centre][dense]
        self.scale = np.r_[1, rows.units.scale][dense]

    def own(self, values: Floats) -> Floats:
        """For each coordinate, the value of its parameter, or zero if it has none."""
        return np.concatenate([values, np.zeros_like(values[:1])])[self.parameters]

    def own_gradient(self, gradient: Floats) -> Floats:
        found = self.own(gradient)
        if self.host:
            found[self.host.start] -= found[self.host][1:].sum(axis=0)
        return found

    def to_model(self, x: Floats) -> Floats:
        """The model's parameters for these coordinates, which may have a second axis."""
        found = np.zeros((self.width + 1, *x.shape[1:]))
        found[self.parameters] = x
        if self.host:
            first = self.parameters[self.host.start + 1]
            found[first : first + self.host.stop - self.host.start - 1] -= found[0]
        return found[:-1]

    def products(self, rows: ScaledRows, weights: Floats) -> Products:
        X, p = rows.data.X, len(self.dense)
        assert isinstance(X, Sparse)
        assert X.levels
        codes, diagonal = X.levels.codes, np.zeros(self.n_levels)
        crosses, square = np.zeros((self.n_levels, p)), np.zeros((p, p))
        given = X, weights, self.places[1:], self.centre, self.scale, self.has_constant, codes
        first = np.where(self.offsets == 0, 0, -1)
        others = np.where(self.offsets > 0, self.offsets, -1)
        pairs: list[Any] = []

        def add(task: int) -> None:
            if task:
                add_products(*given, others, diagonal, crosses, square)
            else:
                add_products(*given, first, diagonal, crosses, None)
                pairs.extend(self._pairs(X, weights))

        if len(weights) < _THREADED_ROWS:
            add_products(*given, self.offsets, diagonal, crosses, square)
            pairs.extend(self._pairs(X, weights))
        else:
            pool.each(add, range(2), rows.data.n_threads)
        return Products(diagonal, crosses, square + square.T - np.diag(square.diagonal()), *pairs)

    def _pairs(self, X: Sparse, weights: Floats) -> tuple[Any, Any]:
        from scipy.sparse import csr_array, vstack

        assert X.levels
        n_others, known, blocks = self.n_levels - self.n_first, X.levels.pairs, []
        for k, span in enumerate(self.spans):
            shape, key = (span.stop - span.start, n_others), (self.chosen, k)
            if span.stop == self.n_levels:
                blocks.append(csr_array(shape))
                continue
            if key not in known:
                later = np.where(self.offsets >= span.stop, self.offsets - self.n_first, -1)
                known[key] = pair_levels(X.levels.codes, self.chosen[k], shape[0], later, n_others)
            starts, columns, places = known[key]
            sums = add_to_pairs(places, weights, len(columns))
            blocks.append(csr_array((sums, columns.copy(), starts.copy()), shape))
        mixed = vstack(blocks[1:], "csr") if len(blocks) > 2 else csr_array((n_others, n_others))
        return blocks[0], mixed
