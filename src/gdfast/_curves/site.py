"""The point under examination: its residuals, their noise, and which other points are lower."""

import math
from functools import cached_property

import numpy as np

from gdfast._curves.search import Search
from gdfast._types import Floats

EPSILON = float(np.finfo(float).eps)
# How `math` and checks of arguments say that a point is outside the domain.
REFUSALS = (ArithmeticError, ValueError)
_LARGEST = 1e300  # of the terms, which must stay finite
_UNDERFLOW = 1e-280  # below this, differences of residuals and their rounding lose their digits
_GOLDEN = 0.6180339887498949  # its multiples spread most evenly
_NOISE_MARGIN = 4  # standard deviations
_SHORT_TABLE = 9  # values, which give three sixth differences
_LONG_TABLE = 21  # one kink or jump spoils less than half of its sixth differences
_MEDIAN_OF_NORMAL = 0.6745  # of its absolute value
_FINE_SPACING = 1e-6  # of the length over which the residuals bend
_LEAST_SPACING = 1e-9  # of an unknown, so that its own rounding does not shape the table
# Of an unknown's scale. An adaptive solver changes its steps several times over these distances.
_WIDE_SPACINGS = (1e-2, 1e-3, 1e-4)
_JITTER = 1e-9  # of the residuals and data: threads that add in another order differ by less


def length(values: Floats) -> float:
    """The Euclidean norm, also where the squares overflow or underflow."""
    squares = float(values @ values)
    if 1e-280 < squares < 1e300 or math.isnan(squares):
        return math.sqrt(squares)
    largest = float(np.abs(values).max(initial=0))
    return largest * length(values / largest) if 0 < largest < math.inf else largest


def lengths(rows: Floats) -> Floats:
    return np.array([length(row) for row in rows])


class Site:
    """`noise` is the standard deviation of each residual's error, once `measure_noise` has run."""

    def __init__(self, search: Search) -> None:
        self.search, self.x, self.r, self.tol = search, search.x, search.values, search.tol
        self.lower, self.upper = search.bounds
        self.norm, self.is_movable = length(self.r), self.lower < self.upper
        self.unit = self.norm or 1.0
        self.data_terms = np.abs(self.r) + np.abs(search.data)
        self.noise = self.measured_noise = np.zeros(len(self.r))
        self.shared_noise = 0.0  # that of `r @ residuals / unit`, where the rows err together
        self.is_erratic, self.underflow = False, 0.0
        if 0 < self.norm < _UNDERFLOW:  # That counts as noise, unless they were always so small.
            self.underflow = min(_UNDERFLOW, EPSILON * search.monitor.history().loss.item(0))
        self.use_columns(search.columns)

    def use_columns(self, columns: Floats) -> None:
        """Take this Jacobian for the sizes of the terms, whose rounding is the least noise."""
        self.slope_sizes = np.abs(columns)
        self.terms = np.minimum(self.data_terms + np.abs(self.x) @ self.slope_sizes, _LARGEST)
        reach = np.fmin(length(self.terms) / lengths(columns), self.search.sizes)
        self.scales = np.maximum(np.abs(self.x), np.where(reach > 0, reach, self.search.sizes))
        self.lengths = np.minimum(self.search.lengths, self.scales)  # over which residuals bend
        # Three differences are a poor estimate for one row, so all share the mean excess too.
        excess = length(self.measured_noise) / (length(self.terms) or math.inf)
        rounding = max(EPSILON, excess) * self.terms + self.underflow
        self.noise = np.maximum(self.measured_noise, rounding)

    def values_at(self, point: Floats) -> Floats:
        return self.search.values_at(point[None])[0]

    def explore(self, points: Floats) -> Floats:
        """The residuals at points far from x, or NaN if the function refuses to go there."""
        try:
            return self.search.values_at(points)
        except REFUSALS:
            return np.full((len(points), len(self.r)), np.nan)

    def is_random(self) -> bool:
        repeats = self.search.values_at(np.tile(self.x, (3, 1)))
        allowed = _JITTER * length(self.data_terms) + 100 * EPSILON * length(self.terms)
        return not np.abs(repeats - self.r).max() <= allowed

    def fall_to(self, values: Floats) -> float:
        """The share of the sum of squares that is gone. Rows that are unchanged add no rounding."""
        return float((self.r - values) / self.unit @ ((self.r + values) / self.unit))

    def allowed(self, noise: Floats) -> float:
        """The share of the sum of squares that `tol` and this noise leave open."""
        noise = _NOISE_MARGIN * noise / self.unit
        spread = max(length(self.r / self.unit * noise), _NOISE_MARGIN * self.shared_noise)
        return self.tol * bool(self.norm) + 2 * spread + float(noise @ noise)

    def is_lower(self, values: Floats) -> bool:
        return self.certain_fall_to(values, self.x) > 0

    def certain_fall_to(self, values: Floats, x: Floats) -> float:
        """The share that is gone at x, beyond `tol` and the noise. That grows with the terms."""
        growth = np.maximum(np.abs(x) - np.abs(self.x), 0) @ self.slope_sizes
        noise = self.noise + EPSILON * np.minimum(growth, _LARGEST)
        return self.fall_to(values) - self.allowed(noise * (values != self.r))

    def measure_noise(self, may_be_erratic: bool) -> None:
        """Rounding shows over the shortest distances. An adaptive solver's error does not.

        That error is smooth from near by, but changes erratically with the solver's steps.
        """
        self.measured_noise = self._fine_noise()
        rounding = max(length(self.measured_noise), length(self.noise))
        for share in _WIDE_SPACINGS if may_be_erratic else ():
            table = self._table(share * self.scales, _LONG_TABLE)
            noise = _typical_difference(table, 6)
            if not length(noise) > 1000 * (rounding + EPSILON * length(table[-1])):
                break
            # Differences of noise alternate in sign, and those of a smooth function do not. A table
            # with no trend has only skipped over the features of a smooth function.
            signs = np.sign(np.nan_to_num(_differences(table, 6)))
            agreement = (signs[1:] * signs[:-1]).mean(axis=0) @ (noise / length(noise)) ** 2
            if agreement < 0 and length(noise) < length(_typical_difference(table, 1)) / 2:
                self.measured_noise, self.is_erratic = noise, True
                along_r = (table @ (self.r / self.unit))[:, None]
                self.shared_noise = _typical_difference(along_r, 6).item() / self.unit
                break
        self.use_columns(self.search.columns)

    @cached_property
    def direction(self) -> Floats:
        """Irregular, so that no symmetry of the function cancels the effect of a move."""
        fractions = (0.3 + _GOLDEN * np.arange(1, len(self.x) + 1)) % 1
        return np.where(fractions < 0.5, fractions - 1, fractions) * self.is_movable

    def _table(self, spacing: Floats, count: int = _SHORT_TABLE) -> Floats:
        """The residuals along a line into the box. It leaves out x, where there may be a kink."""
        above, below = (self.upper - self.x) / count, (self.x - self.lower) / count
        step = np.minimum(spacing, np.maximum(above, below)) * self.direction
        step = np.where((-below <= step) & (step <= above), step, -step)
        return self.explore(self.x + np.outer(np.arange(1, count + 1), step))

    def _fine_noise(self) -> Floats:
        spacing = np.maximum(_FINE_SPACING * self.lengths, _LEAST_SPACING * np.abs(self.x))
        table, is_widened = self._table(spacing), False
        while _is_coarse(table) and (30 * spacing < 1e-2 * self.search.sizes).all():
            spacing, is_widened = 30 * spacing, True
            table = self._table(spacing)
        noise = _noise_in(table) * (not _is_coarse(table))
        if not is_widened and length(noise) > 100 * length(self.noise):
            # A function that bends within the spacing looks like noise, but not from nearer by.
            table = self._table(spacing / 1000)
            if not _is_coarse(table) and length(finer := _noise_in(table)) < length(noise) / 100:
                return finer
        return noise


def _is_coarse(table: Floats) -> bool:
    """Whether the residuals that change at all mostly repeat, as coarsely rounded ones do."""
    changes = np.diff(table, axis=0) != 0
    return not changes.any() or bool(changes[:, changes.any(axis=0)].mean() < 0.5)


def _differences(table: Floats, order: int) -> Floats:
    """They cancel a smooth function, and leave noise its size (More and Wild, 2011)."""
    return np.diff(table, order, axis=0) / math.sqrt(math.comb(2 * order, order))


def _noise_in(table: Floats) -> Floats:
    """For each residual. One that is not finite gets zero."""
    noise = np.hypot.reduce(_differences(table, 6)) / math.sqrt(len(table) - 6)
    return np.where(np.isfinite(noise), noise, 0)


def _typical_difference(table: Floats, order: int) -> Floats:
    """By the median, which is blind to a single kink or jump: those are not noise."""
    size = np.median(np.abs(_differences(table, order)), axis=0) / _MEDIAN_OF_NORMAL
    return np.where(np.isfinite(size), size, 0)
