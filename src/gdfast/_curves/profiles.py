"""Is a point that derivatives cannot judge a minimum, or on a plateau or in a valley?

An unknown that the Jacobian hardly determines is moved both ways while the others are fitted again.
At a minimum this profile rises on both sides, or is level, or rises on one side as a power of the
distance from an edge. One that is level on one side and fades into that level from the other
belongs to a sum of squares that falls for ever, by less than rounding.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gdfast._curves.site import REFUSALS, Site, length, lengths
from gdfast._curves.slopes import Slopes, decompose
from gdfast._solvers.control import Control
from gdfast._types import Array, Floats

# Distances in units of the unknown's scale, away from zero and towards it.
_OUTWARD = (0.1, 1.0)
_INWARD = (0.1, 0.5, 0.9, 0.99, 1 - 1e-4, 1 - 1e-8, 1 - 1e-12)
# An unknown with no effect at all may be anywhere, so it goes further, and beyond zero.
_BLIND_OUTWARD, _BLIND_INWARD = (10.0,), (2.0, 11.0, 101.0, 1001.0)
_BLIND_REACH = 1e6  # outward, since a start such as 1 may say nothing of the units
_DESCENT = tuple(10.0**k for k in range(2, 13))  # outward, for as long as the profile falls
# Heights are norms of the added residuals, in units of what the tolerance and the noise leave open.
_LEVEL, _RISEN = 3, 300
# Of the gaps between three contours that are each ten times as high as the last. It is 0.1 for
# residuals that rise linearly, 0.46 for a cube, about 0.55 for exp(-1 / x), 1 for an exponential
# and 10 for a reciprocal.
_POWER_RATIO = 0.5
_LEAST_SPACING = 3  # Where noise leaves little of the rise, the contours may be this near instead.
_AT_ONCE = 1e-4  # of the first distance
_BISECTIONS = 20
_MOST_UNKNOWNS = 8
_MOST_STEPS = 100  # of a search with one unknown held


class Sample(NamedTuple):
    """The `height` is negative at a point that is lower."""

    distance: float
    x: Floats
    values: Floats
    height: float


class Profile:
    """`direction` moves unknown j away from zero by its scale, and the others to make up for it.

    By the Jacobian, that move `is_faint` if it hardly changes the residuals, and the unknown
    `is_blind` if it does not change them even alone.
    """

    def __init__(
        self, site: Site, j: int, direction: Floats, is_faint: bool, is_blind: bool
    ) -> None:
        self.site, self.j, self.direction = site, j, direction
        self.is_faint, self.is_blind = is_faint, is_blind
        self.floor = math.sqrt(site.allowed(site.noise)) * site.unit
        self.sides: list[list[Sample]] = []
        self.lowest = Sample(0.0, site.x, site.r, 0.0)

    def follow_sides(self) -> None:
        """Follow both sides, no further than it takes to see that both rise."""
        self.sides = [[self.lowest], [self.lowest]]
        outward = _OUTWARD + _BLIND_OUTWARD * self.is_blind
        inward = _INWARD + _BLIND_INWARD * self.is_blind
        if abs(self.site.x[self.j]) < self.site.scales[self.j]:
            inward = outward
        ladders = outward + _DESCENT, tuple(-distance for distance in inward)
        for count in (1, None):
            for side, ladder in zip(self.sides, ladders, strict=True):
                self._follow(side, ladder[len(side) - 1 : count])
            is_closed = all(side[-1].height > _LEVEL * self.floor for side in self.sides)
            if is_closed and self.lowest.height >= 0:
                break

    def is_plateau(self) -> bool:
        """If the move is faint, the level may also lie between two rises.

        The contours may come upon a `lowest` point that the sides have stepped over.
        """
        level, risen = sorted(self.sides, key=lambda side: max(each.height for each in side))
        top = max(each.height for each in risen)
        is_level = len(level) > 1 and all(each.height <= _LEVEL * self.floor for each in level)
        if not (is_level or self.is_faint) or top / 2 <= _LEAST_SPACING**2 * _LEVEL * self.floor:
            return False
        if self._is_level_at_bound(level[-1]) if is_level else self._rises_at_once(risen[1]):
            return False
        first = next(each.height for each in risen if each.height > 0)
        highest = min(top, max(length(self.site.terms), 10 * _RISEN * first)) / 10
        least = min(top / 2, _RISEN * self.floor)
        if self._fading(risen, max(highest, least)) >= 1:
            return True
        # A tail such as exp(-1 / x) looks like a power high up, and fades only near the level.
        return 0 < least < highest and 1 <= self._fading(risen, least) < math.inf

    def _rises_at_once(self, first: Sample) -> bool:
        """Most singular minima do, and then need no contours."""
        guess = self.site.x + _AT_ONCE * (first.x - self.site.x)
        return self._sample(_AT_ONCE * first.distance, guess).height > _LEVEL * self.floor

    def _is_level_at_bound(self, last: Sample) -> bool:
        """A sum of squares that fades all the way to a bound has its minimum there."""
        site, unit = self.site, self.direction[self.j]
        bound = (site.upper if last.distance * unit > 0 else site.lower)[self.j]
        if math.isinf(bound):
            return False
        return self._sample((bound - site.x[self.j]) / unit, last.x).height <= _LEVEL * self.floor

    def _fading(self, side: list[Sample], top: float) -> float:
        """Below 1 if three contours up to this height suit a power, and infinite at a jump."""
        spacing = 10 if top >= _RISEN * self.floor else math.sqrt(top / (_LEVEL * self.floor))
        low, middle, high = (self._contour(side, top / spacing**k) for k in (2, 1, 0))
        most = _POWER_RATIO ** math.log10(spacing) * abs(high - middle)
        return abs(middle - low) / most if most else math.inf

    def _follow(self, side: list[Sample], distances: tuple[float, ...]) -> None:
        """Go on until the profile has risen, or meets a bound or the end of the domain."""
        for distance in distances:
            last = side[-1]
            is_falling = len(side) > 1 and last.height < side[-2].height * 1.0001 <= 0
            has_turned = last.height > max(each.height for each in side[:-1] or side) < 0
            # The first rise may be one unit of rounding, which says nothing of its shape.
            first = next((each.height for each in side if each.height > 0), 0)
            if last.height > _RISEN * max(self.floor, 10 * first) or has_turned:
                return
            is_searching = self.is_blind and distance <= _BLIND_REACH
            if distance in _DESCENT and not (is_falling or is_searching):
                return
            sample = self._next_sample(distance, side)
            if sample.x[self.j] == last.x[self.j] or not math.isfinite(sample.height):
                return
            side.append(sample)

    def _next_sample(self, distance: float, side: list[Sample]) -> Sample:
        """A refit that gets stuck overstates the height, so a rise must hold from two starts.

        One is the last sample, and the other continues the way to it.
        """
        last = side[-1]
        starts = [self.site.x + distance * self.direction, last.x]
        if len(side) > 1:
            slope = (last.x - side[-2].x) / (last.distance - side[-2].distance)
            starts = [last.x, last.x + (distance - last.distance) * slope]
        sample = self._sample(distance, starts[0])
        has_risen = sample.height > max(last.height, 0) + self.floor
        if has_risen and np.delete(starts[0] != starts[1], self.j).any():
            return min(sample, self._sample(distance, starts[1]), key=lambda each: each.height)
        return sample

    def _sample(self, distance: float, guess: Floats) -> Sample:
        site, j, start = self.site, self.j, guess.copy()
        start[j] = site.x[j] + distance * self.direction[j]
        try:
            x, values = site.search.search_from(start, Control(site.tol, _MOST_STEPS), j, True)
        except REFUSALS:
            return Sample(distance, start, site.r, math.nan)
        change = length(values) - site.norm
        height = math.sqrt(abs(change)) * math.sqrt(length(values) + site.norm)
        if change < 0:
            height = -site.unit * math.sqrt(max(site.certain_fall_to(values, x), 0))
        sample = Sample((x[j] - site.x[j]) / self.direction[j], x, values, height)
        self.lowest = min(self.lowest, sample, key=lambda each: each.height)
        return sample

    def _contour(self, side: list[Sample], height: float) -> float:
        """The distance at which the profile first reaches this height."""
        below, above = next((a, b) for a, b in pairwise(side) if b.height >= height)
        distance = above.distance
        for _ in range(_BISECTIONS):
            middle = (below.distance + distance) / 2
            guess = below.x if below.distance else below.x + middle * self.direction
            sample = self._sample(middle, guess)
            if sample.height < height:
                below = sample
            else:
                distance = middle
        return distance


def weak_profiles(site: Site, slopes: Slopes, is_free: Array, at_least: int) -> list[Profile]:
    """Those along which a move by a tenth of the scales would hardly show in the residuals."""
    free = np.flatnonzero(is_free)
    changes = slopes.columns[free] * site.scales[free, None]
    values, directions = decompose(changes)[1:]
    floor = math.sqrt(site.allowed(site.noise)) * site.unit
    # Erratic noise is too large to be a guide here: it would send every unknown far away.
    faint = _RISEN * math.sqrt(site.tol) * site.norm + _LEVEL * floor * (not site.is_erratic)
    count = int(np.count_nonzero(values / 10 <= faint))
    directions = directions[len(free) - min(max(count, at_least), len(free)) :][::-1]
    profiles, is_blind = [], np.zeros(len(site.x), bool)
    is_blind[free] = lengths(changes) <= floor
    for k in range(min(len(directions), _MOST_UNKNOWNS)):
        # Elimination gives each direction an unknown of its own, which the later ones leave alone.
        pivot = np.abs(directions[k]).argmax()
        directions[k] /= directions[k, pivot]
        directions[k + 1 :] -= np.outer(directions[k + 1 :, pivot], directions[k])
        j, direction = free.item(pivot), np.zeros(len(site.x))
        direction[free] = directions[k] * site.scales[free] * math.copysign(1, site.x[j])
        if is_blind[j]:  # Factors of a product that are all zero have an effect only together.
            is_zero = is_blind & (site.x == 0) & (direction == 0)
            direction[is_zero] = (site.direction * site.scales)[is_zero]
        profiles.append(Profile(site, j, direction, k < count, is_blind.item(j)))
    return profiles
