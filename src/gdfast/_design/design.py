"""`Design`: the rows of a fit, and what is known of their columns."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gdfast._data.chunked import ChunkedData
from gdfast._data.data import Data
from gdfast._data.rounding import EXACT_LEVEL, SINGLE_LEVEL
from gdfast._data.tables import whole_factors
from gdfast._data.units import Units, guess_units, units_for
from gdfast._design.blocks import exact_extent
from gdfast._design.decompose import ColumnBasis
from gdfast._design.geometry import FactoredGram, Geometry, ridge_geometry
from gdfast._design.moments import Gram, Moments
from gdfast._design.row_space import RowSpace
from gdfast._design.rows import ScaledRows
from gdfast._design.sampling import LEAST_SAMPLED_ROWS, sample_rows
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._runtime.resources import require_memory
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Floats

FLOAT32_COLUMNS = 40  # With fewer, reading X costs more than multiplying it.
_FLOAT32_ROWS = 16  # With fewer for each column, the matrix is seldom well enough conditioned.
_MEMORY_CHECK_FROM = 1 << 24  # With fewer entries, the check costs more than it could save.
_WORKING_COPIES = 6  # of the Hessian, or of the rows when those are fewer

T = TypeVar("T")
M = TypeVar("M", bound=Moments)


class Design:
    """Whatever takes a pass over the rows is found on demand and kept, for any loss and penalty.

    The units take no column's spread to be below `least_spread`. A sample of rows has the factors
    of the design that it is `like`.
    """

    def __init__(
        self,
        data: Data,
        fit_intercept: bool,
        least_spread: float = 0.0,
        like: "Design | None" = None,
    ) -> None:
        self.data, self.fit_intercept, self.least_spread = data, fit_intercept, least_spread
        factors = whole_factors(data.X) if like is None else like.factors
        self.factors: tuple[range, ...] = factors
        # Each full set of dummies sums to one, as does the intercept or else the first set.
        self.greatest_rank = data.n_cols - (len(factors) - (not fit_intercept) if factors else 0)
        self.may_have_sample = data.n_weighted >= LEAST_SAMPLED_ROWS or not data.is_in_memory
        self.needs_float64_gram = False  # If so, one in float32 would only be a further pass.
        self._units: Units | None = None
        self._found: dict[Any, Any] = {}
        self._factored: dict[bool, FactoredGram] = {}

    def _once(self, key: Any, find: Callable[..., T], *arguments: Any) -> T:
        if key not in self._found:
            self._found[key] = find(*arguments)
        return self._found[key]

    def rows(self, units: Units | None = None) -> ScaledRows:
        return ScaledRows(self.data, self.fit_intercept, units)

    def sample(self, find_rare: "Callable[[Floats], Array] | None" = None) -> "Design | None":
        """The design of a sample that stands for the rows, if there are enough for one."""
        return self._once(("sample", find_rare), self._draw_sample, find_rare)

    def _draw_sample(self, find_rare: "Callable[[Floats], Array] | None") -> "Design | None":
        rows = sample_rows(self.data, find_rare)
        return None if rows is None else Design(rows, self.fit_intercept, like=self)

    def moments(self) -> Moments:
        moments = self._once("moments", self._measure, Moments)
        if not moments.finite:
            raise NonFiniteStart
        return moments

    def gram(self, single: bool = False) -> Gram:
        """With `single`, its products are in float32. It may not be finite."""
        return self._once(("gram", single), self._measure, Gram, single)

    def sum_gram_with(self, measure: Callable[[ScaledRows], Gram]) -> Gram:
        """Have the caller's pass find the Gram matrix, so that it can find more on the way."""
        return self._once(("gram", False), self._measure, measure)

    def _measure(self, measure: Callable[..., M], *arguments: Any) -> M:
        """Take moments in units that make them accurate. This is the one place that checks units.

        Units are guessed from a few rows, since the moments of all the rows are needed anyway and
        show whether the guess was good. If it was not, they are taken again.
        """
        data, least = self.data, self.least_spread
        if self._units is None and isinstance(data, ChunkedData):
            self._units = data.totals.extent.units(self.fit_intercept, least)
        self._units = units = self._units or guess_units(data, self.fit_intercept, least)
        moments = measure(self.rows(units), *arguments)
        if not (moments.is_well_centred or data.is_sparse):  # The exact extent takes dense rows.
            self._units = self._exact_units()
        elif moments.finite and not moments.is_well_scaled:
            spread = np.sqrt(moments.mean_square) / units.scale
            y_spread = np.sqrt(2 * moments.baseline) / units.y_factor
            self._units = units_for(units.centre, spread, units.y_centre, y_spread, least)
        return moments if self._units is units else measure(self.rows(self._units), *arguments)

    def _exact_units(self) -> Units:
        with np.errstate(all="ignore"):
            extent = self._once("extent", exact_extent, self.data)
            return extent.units(self.fit_intercept, self.least_spread)

    def standard_units(
        self,
        penalty: Penalty,
        curvature: float,
        moments: Moments | None = None,
        keeps_gaps: bool = False,
    ) -> Units:
        """Those in which a loss of this curvature, with the ridge, has an even Hessian diagonal.

        They serve the methods that have no Hessian to make up for poor units. `keeps_gaps` leaves
        sparse columns uncentred, so that a step touches only a row's own entries.
        """
        data, moments = self.data, moments or self.moments()
        units, means, norms = moments.rows.units, moments.mean, moments.uncentred_norm
        if keeps_gaps and data.is_sparse:
            means = np.where(np.isin(np.arange(len(means)), data.full_columns), means, 0)
        spread = np.sqrt(np.maximum(moments.mean_square - means**2, 0))
        # Scaling up a column that is constant but for rounding would fit the rounding.
        spread = np.where(self._is_constant(spread, norms), norms, spread)
        spread = np.hypot(spread / units.scale, np.sqrt(penalty.l2 / curvature))
        if self.is_mostly_ridge(penalty):
            roots = np.broadcast_to(np.sqrt(penalty.l2), spread.shape)
            is_shrunk = roots > 0
            spread[is_shrunk] = roots[is_shrunk] * (spread[is_shrunk] / roots[is_shrunk]).max()
        return units_for(
            units.centre + means / units.scale,
            spread,
            units.y_centre + moments.y_mean / units.y_factor,
            np.sqrt(2 * moments.baseline) / units.y_factor,
            penalty.least_spread,
        )

    def with_intercept(self) -> "Design":
        return self if self.fit_intercept else self._once("intercept", Design, self.data, True)

    def spreads(self, moments: Moments | None = None) -> Floats:
        """Each column's standard deviation. A constant one gets its size, and zeros get 1."""
        if not self.fit_intercept:  # Its moments have no means.
            return self.with_intercept().spreads()
        moments = moments or self.moments()
        norms, scale = moments.uncentred_norm, moments.rows.units.scale
        spread = np.sqrt(np.maximum(moments.mean_square - moments.mean**2, 0))
        return np.where(
            norms > 0, np.where(self._is_constant(spread, norms), norms, spread) / scale, 1
        )

    def is_mostly_ridge(self, penalty: Penalty) -> bool:
        """Whether most directions have only the ridge's curvature, which scaling makes uneven."""
        is_wide = not self.data.is_sparse and self.data.n_weighted < self.data.n_cols
        return is_wide and penalty.has_ridge and penalty.is_smooth

    def _is_constant(self, spread: Floats, norms: Floats) -> Array:
        """Which columns vary by no more than their rounding. Only doubtful ones cost a pass."""
        is_constant = spread <= EXACT_LEVEL * norms
        if (is_constant | (spread > SINGLE_LEVEL * norms)).all():
            return is_constant
        return spread <= self._once("rounding", self.data.rounding) * norms

    def float32_pays(self, least_columns: int = FLOAT32_COLUMNS) -> bool:
        data, d = self.data, self.data.n_cols
        return d >= least_columns and data.n_weighted >= _FLOAT32_ROWS * d and not data.is_sparse

    def geometry(self, ridge: Penalty = NO_PENALTY, allow_float32: bool = False) -> Geometry:
        """The rank, and the inverse Hessian of least squares, by the cheapest sound route."""
        data, geometry = self.data, None
        n, d = data.n_weighted, data.n_cols
        is_wide = n - self.fit_intercept < d
        if (entries := (n if is_wide else d) * d) > _MEMORY_CHECK_FROM:
            require_memory(
                _WORKING_COPIES * entries,
                f"The Hessian of X, with {d:,} columns,",
                "Use method='auto' with no covariance, which needs none.",
            )
        if not is_wide:
            allow_float32 = allow_float32 and not self.needs_float64_gram
            if allow_float32 and data.is_in_memory and self.float32_pays():
                geometry = self.gram_geometry(ridge, True)
            geometry = geometry or self.gram_geometry(ridge, False)
        geometry = geometry or self._decompose(ridge, is_wide)
        if not self.least_spread and ridge.overflows_in(geometry.moments.rows.units):
            # The ridge on a column of 1e-100 or so would overflow in that column's own units.
            limited = Design(data, self.fit_intercept, ridge.least_spread)
            return limited.geometry(ridge, allow_float32)
        return geometry

    def gram_geometry(self, ridge: Penalty, single: bool) -> Geometry | None:
        """None if a Gram matrix of this precision cannot settle it."""
        if single not in self._factored:
            self._factored[single] = FactoredGram(self.gram(single)).settle()
        return self._factored[single].geometry(ridge, self.greatest_rank, self.factors)

    def _decompose(self, ridge: Penalty, is_wide: bool) -> Geometry:
        with np.errstate(all="ignore"):
            if is_wide:
                moments = self.moments()
                scale = ridge.norm_scale(moments.rows.units)
                space = self._once(("rows", scale.tobytes()), RowSpace, moments, scale)
                if geometry := space.geometry(ridge):
                    return geometry
            moments = self._once("exact", lambda: Moments(self.rows(self._exact_units())))
            geometry = self._once("basis", ColumnBasis, moments).geometry(ridge)
        is_restricted = geometry.project is not None and not is_wide
        if ridge.has_ridge and is_restricted and self.data.coarsest_rounding() > SINGLE_LEVEL:
            # A direction that is lost to float16 is still long enough to move the ridge's optimum.
            gram = self._once("exact gram", Gram, moments.rows, False)
            return (
                ridge_geometry(gram, ridge, geometry.rank, geometry.dependent_columns) or geometry
            )
        return geometry
