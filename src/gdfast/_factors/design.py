"""`FactorDesign`: the rows of a model with large factors, with its rank and its Hessians."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import add_each
from gdfast._data.rounding import EXACT_LEVEL
from gdfast._data.tables import Sparse
from gdfast._data.units import Units, exact_units
from gdfast._design.design import Design
from gdfast._design.rows import ScaledRows
from gdfast._factors.elimination import Elimination, Source
from gdfast._factors.layout import Layout, Products
from gdfast._factors.level_system import in_tiles
from gdfast._factors.redundancy import hold_redundant_levels
from gdfast._factors.sums import add_projections
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats

FINE = 1e-9  # The tolerance of solves whose result is not corrected by a later step.
_BLOCK_ENTRIES = 1 << 17
_LEAST_PART = 1e-6  # An entry of a null vector counts as zero below this share of a typical one.

Weights = Callable[[ScaledRows], Floats]  # It gives each row's weight in a part of the rows.


class Rank(NamedTuple):
    """`n_free` includes the intercept. If it is not `is_certain`, it may be too large.

    `undetermined` has the places of the parameters that take part in a dependency.
    """

    n_free: int
    is_certain: bool
    undetermined: tuple[int, ...]


def units_for_factors(design: Design, penalty: Penalty, curvature: float) -> Units:
    """Standard units for the numbers. Dummies stay as they are, so that the Hessian is sparse."""
    structure, standard = design.data.structure, design.standard_units(penalty, curvature)
    assert structure
    centre, scale = np.zeros(design.data.n_cols), standard.scale
    centre[list(structure.numeric)] = standard.centre[list(structure.numeric)]
    for factor in structure.factors:
        scale[factor.columns.start : factor.columns.stop] = 1
    return exact_units(centre, scale, standard.y_centre, standard.y_factor)


class FactorDesign:
    """`rows` are in `units_for_factors`. A `ridge` has a strength for each of their parameters.

    A parameter that `is_known` is held at its value, as a redundant one is.
    """

    def __init__(
        self, design: Design, rows: ScaledRows, layout: Layout, is_known: "Array | None"
    ) -> None:
        self.design, self.rows, self.layout = design, rows, layout
        self.is_known = np.zeros(rows.width, bool) if is_known is None else is_known

    def source(self, weights: Weights) -> Source:
        rows = self.rows
        products = Products(*rows.gather(partial(_products, self.layout, weights), add_each))
        return Source(products, partial(self._by_rows, weights), rows.data.n_threads)

    def _by_rows(self, weights: Weights, table: Floats) -> Floats:
        return self.rows.gather(lambda part: products_along(part, weights(part), table))

    @cached_property
    def _plain(self) -> Source:
        """For the rows' own weights. Whole weights are summed exactly before they are scaled."""
        source, total = self.source(_own_weights), self.rows.data.total_weight
        total *= self.rows.data.weight_unit
        source.products.multiply(1 / total)
        return source._replace(
            by_rows=lambda table: source.by_rows(table) / total,
            rounding=self._rounding,
        )

    def norms(self) -> Floats:
        """The root mean square of each column, before centring."""
        moments = self.design.moments()
        return moments.uncentred_norm / moments.rows.units.scale * self.rows.units.scale

    def _rounding(self) -> Floats:
        data = self.design.data
        levels = EXACT_LEVEL if data.coarsest_rounding() <= EXACT_LEVEL else data.rounding()
        return np.r_[0, levels * self.norms()][self.layout.dense]

    def least_squares(self, ridge: Floats) -> Elimination:
        """That of the Gram matrix plus the ridge. It holds what is redundant."""
        own = self.layout.own(ridge)
        is_held = self.layout.own(self.is_known) | (self.layout.parameters < 0)
        self.is_certain = hold_redundant_levels(self.layout, self._plain.products, own, is_held)
        found = Elimination(self.layout, self._plain, own, is_held, FINE)
        found.is_held[self.layout.n_levels :] = True
        found.is_held[self.layout.n_levels + found.kept] = False
        return found

    def weighted(
        self, weights: Weights, ridge: Floats, like: Elimination, tolerance: float
    ) -> Elimination:
        """That for other weights, which holds the same coordinates as the one that it is `like`."""
        own = self.layout.own(ridge)
        return Elimination(self.layout, self.source(weights), own, like.is_held, tolerance, like)

    def rank(self, last: Elimination, ridge: Floats) -> Rank:
        """From the `last` result of `least_squares`. A ridge makes its columns independent."""
        rows, count = self.rows, int(np.count_nonzero(~last.is_held))
        n, parameters = self.layout.n_levels, self.layout.parameters
        is_empty = np.zeros(len(parameters), bool)
        is_empty[:n] = last.source.products.diagonal + last.ridge[:n] == 0
        is_redundant = last.is_held & (parameters >= 0) & (self.layout.own(self.is_known) == 0)
        if self.is_certain and (parameters[is_empty] > 0).all() and is_empty[is_redundant].all():
            return Rank(count, True, tuple(sorted(parameters[is_redundant].tolist())))
        # What a solve cannot recover of random parameters is a null vector with all the patterns.
        null = np.random.default_rng(0).uniform(1, 2, rows.width)
        null[0], null[self.is_known] = null[0] * rows.fit_intercept, 0
        for _ in range(1 if last.is_accurate and self.is_certain else 2):
            null -= last.solve(rows.gram_times(null)[1] + ridge * null, FINE / 100)[0]
        null[np.abs(null) < _LEAST_PART] = 0
        terms = null[1:] * rows.units.centre * rows.units.scale
        null[0] -= terms.sum()
        null[0] *= abs(null[0]) > _LEAST_PART + 1e-9 * np.abs(terms).sum()
        undetermined = tuple(np.flatnonzero(null).tolist())
        return Rank(count, self.is_certain or not undetermined, undetermined)


def _own_weights(rows: ScaledRows) -> Floats:
    data = rows.data
    if data.weight is None:
        return np.broadcast_to(1.0, data.n_rows)
    return data.weight * data.weight_unit


def _products(layout: Layout, weights: Weights, rows: ScaledRows) -> Products:
    return layout.products(rows, weights(rows))


def scaled_table(rows: ScaledRows, table: Floats) -> Floats:
    """Columns of parameters in the rows' units, and then zeros, as `add_projections` takes them."""
    return in_tiles(table * np.r_[1, rows.units.scale][:, None])


def products_along(rows: ScaledRows, weights: Floats, table: Floats) -> Floats:
    """The weighted Gram matrix of the predictions of each column of parameters in the table."""
    data: Data = rows.data
    assert isinstance(data.X, Sparse)
    table, width = scaled_table(rows, table), table.shape[1]
    total, step = np.zeros((width, width)), max(_BLOCK_ENTRIES // max(width, 1), 256)
    centre, roots = rows.units.centre, np.sqrt(weights)
    for start in range(0, data.n_rows if width else 0, step):
        stop = min(start + step, data.n_rows)
        block = np.zeros((stop - start, table.shape[1]))
        add_projections(data.X, start, stop, centre, table, roots, None, block)
        total += (block.T @ block)[:width, :width]
    return total
