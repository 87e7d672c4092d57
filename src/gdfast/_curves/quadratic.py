"""Quadratic models of the sum of squares, and the steps that they suggest.

Gauss-Newton steps leave out the term `sum(r[i] * hessian of r[i])`. Where residuals are large, it
decides how fast a search converges, and whether a point is a minimum at all. Here sums of squares
are shares of the current one, and each unknown is in the `units` of its slope.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdfast._curves.site import Site, length, lengths
from gdfast._curves.slopes import Slopes, decompose
from gdfast._linalg.damped import bounded_step
from gdfast._types import Floats

_LARGEST = 1e300  # Residuals that have underflowed can be far smaller than their changes.
_MARGIN = 3  # times its error: a smaller slope or curvature counts as zero
_FIRMLY_HELD = 1e-5  # the least cosine between the residuals and the column of a held unknown
_MOST_DIRECTIONS = 30  # The term is measured only along the least determined directions.
_LONGEST_STRIDE = 8  # times the step of a slope: second differences need longer steps
_TRUNCATION = 1e-7  # of the largest curvature: the error that those steps leave in the others
_LEAST_CURVATURE = 1e-9  # in a Hessian that is scaled to a diagonal of about 1


class Step(NamedTuple):
    change: Floats
    gain: float


class Quadratic:
    """The model over the unknowns that the gradient does not press against a bound."""

    def __init__(self, site: Site, slopes: Slopes) -> None:
        self.site, self.slopes, r = site, slopes, site.r / site.unit
        self.noise = length(r * site.noise) / site.unit
        gradient, least = slopes.columns @ r, _FIRMLY_HELD * lengths(slopes.columns)
        least += _MARGIN * self.noise * site.unit / slopes.units
        least[slopes.has_kink] = 0  # An infinite slope, as of sqrt(x) at 0, still has a sign.
        is_held = np.where(gradient > 0, site.x == site.lower, site.x == site.upper)
        self.is_free = site.is_movable & ~(is_held & (np.abs(gradient) > least))
        self.units = slopes.units[self.is_free]
        changes = slopes.columns[self.is_free] * self.units[:, None] / site.unit
        changes = changes.clip(-_LARGEST, _LARGEST)
        null = slopes.null_space(site, self.is_free)[0]
        left, self.values, self.directions = decompose(changes - null.T @ (null @ changes))
        self.rank = min(len(changes) - len(null), int(np.count_nonzero(self.values)))
        self.values[self.rank :] = 0
        self.z = r @ left
        is_hidden = np.abs(self.z * self.values) <= _MARGIN * self.noise
        self.hidden_gain = length(self.z[is_hidden & (self.values > 0)]) ** 2
        self.z[is_hidden] = 0

    def gauss_newton_step(self) -> Step:
        return self._step(self.values[:, None] * self.directions, self.z)

    def newton_steps(self) -> tuple[Step, list[Floats]]:
        """Newton's step, with any negative curvature made positive, and moves along the latter.

        By the model, each of those moves would remove the whole sum of squares.
        """
        term = self._second_order_term()
        sizes = np.hypot(self.values, np.sqrt(np.abs(term).max(axis=0, initial=0)))
        kept = sizes > 0
        sizes, directions, values = sizes[kept], self.directions[kept], self.values[kept]
        term = term[np.ix_(kept, kept)] / sizes / sizes[:, None]
        curvatures, axes = np.linalg.eigh(np.diag((values / sizes) ** 2) + term)
        roots = np.sqrt(np.maximum(np.abs(curvatures), _LEAST_CURVATURE))
        factor = roots[:, None] * (axes.T * sizes) @ directions
        step = self._step(factor, values / sizes * self.z[kept] @ axes / roots)
        moves = (axes.T / sizes) @ directions / roots[:, None]
        return step, [self._in_full(move) for move in moves[curvatures < -_LEAST_CURVATURE][:3]]

    def scatter(self, rise: float, count: int) -> Floats:
        """Seeded random moves that each add about this share to the sum of squares."""
        draws = np.random.default_rng(0).standard_normal((count, self.rank))
        draws *= np.sqrt(rise / max(self.rank, 1)) / self.values[: self.rank]
        return np.array([self._in_full(u) for u in draws @ self.directions[: self.rank]])

    def _step(self, factor: Floats, z: Floats) -> Step:
        """The u in the box that minimises `|z + factor @ u|`."""
        site, sizes = self.site, lengths(factor)
        if not z.any():
            return Step(np.zeros(len(site.x)), 0.0)
        lower, upper = ((end - site.x)[self.is_free] / self.units for end in site.search.bounds)
        least = sizes[sizes > 0].min()
        # A slight damping picks the shortest of the steps that are equally good.
        u = bounded_step(factor.T.copy() / least, z, lower * least, upper * least, 1e-12) / least
        change = factor @ u
        return Step(self._in_full(u), float(-change @ (2 * z + change)))

    def _in_full(self, u: Floats) -> Floats:
        change = np.zeros(len(self.site.x))
        change[self.is_free] = u * self.units
        return change

    def _second_order_term(self) -> Floats:
        """By central differences along the singular directions, about a point inside the box."""
        site, n = self.site, len(self.values)
        term, weakest = np.zeros((n, n)), slice(max(n - _MOST_DIRECTIONS, 0), n)
        if not n or site.norm <= length(site.noise):
            return term
        # The best step grows from the cube root of the noise to its fourth root.
        stride = np.clip((length(site.terms) / length(site.noise)) ** (1 / 12), 1, _LONGEST_STRIDE)
        stride = min(stride, ((site.upper - site.lower)[self.is_free] / self.units).min() / 4)
        reach = self._in_full(np.full(n, 2 * stride))
        centre = np.clip(site.x, site.lower + reach, site.upper - reach)
        moves = np.array([self._in_full(stride * axis) for axis in self.directions[weakest]])
        middle, r = site.values_at(centre), site.r / site.unit

        def bends(moves: Floats) -> Floats:
            ahead, behind = (site.search.values_at(centre + s * moves) - middle for s in (1, -1))
            return (ahead + behind) @ r / site.unit

        own = bends(moves)
        block = np.diag(own)
        for k in range(1, len(moves)):
            block[k, :k] = block[:k, k] = (bends(moves[:k] + moves[k]) - own[:k] - own[k]) / 2
        block[~np.isfinite(block)] = 0
        error = 3 * _MARGIN * self.noise + _TRUNCATION * np.abs(block).max()
        term[weakest, weakest] = np.where(np.abs(block) > error, block, 0) / stride**2
        return term


def shortened(change: Floats, ratio: float, count: int) -> Iterator[Floats]:
    return (change / ratio**k for k in range(count if change.any() else 0))
