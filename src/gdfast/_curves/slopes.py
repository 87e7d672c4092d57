"""The most accurate Jacobian that differences can give, with its error and its rank."""

import math
from typing import NamedTuple

import numpy as np

from gdfast._curves.site import EPSILON, Site, length, lengths
from gdfast._types import Array, Floats

# The multiples of the step that are evaluated, and the weights of their changes in the slope.
# They are exact for polynomials of degree four. The one-sided ones serve beside a bound.
_ONE_SIDED = np.array([48.0, -36, 16, -3]) / 12
_STENCILS = (
    (np.array([-2.0, -1, 1, 2]), np.array([1.0, -8, 8, -1]) / 12),
    (np.array([1.0, 2, 3, 4]), _ONE_SIDED),
    (np.array([-1.0, -2, -3, -4]), -_ONE_SIDED),
)
_ONE_SIDED_GAIN = 6  # by which those multiply noise
# The third and fourth differences of five values, scaled to leave the size of noise as it is.
_ROUGHNESS = np.array([[-1, 2, 0, -2, 1], [1, -4, 6, -4, 1]]) / np.sqrt([[10], [70]])
_RUNG = 4  # the ratio of one step to the next
_BLIND_RUNG = 1024  # the same while a step changes nothing
_MOST_RUNGS = 30
_FURTHEST = 1e15  # times an unknown's size, which may say nothing of its units
_LEAST_FIRST = 1e-7  # of the scale: from here, several steps lead down to any kink at x
_RESOLVED = 0.05  # a slope with a larger relative error says little
_BESIDE_KINK = 1e-7  # a kink that leaves a larger relative error is as good as at x
_EXACT = 1e-13  # no smaller relative error is sought
_CLEAR_SIGNAL = 50  # times erratic noise
_LONGEST_COMBINED = 0.15  # of the scales, for a step that moves several unknowns
_MISMATCH = 1e-3  # of a column: the user's Jacobian is wrong beyond this, and beyond the error


class Slope(NamedTuple):
    """One column. Its `noise`, `roughness` and `signal` are norms of changes over the `step`."""

    step: float
    column: Floats
    signal: float
    noise: float
    roughness: float
    gain: float  # the error of `step * column`, in units of the noise
    bends_cost: bool  # unlike the kink of max(x, 0), whose square is smooth

    @property
    def error(self) -> float:
        return self.gain * (self.noise + self.roughness) / self.signal if self.signal else math.inf


class Slopes(NamedTuple):
    """`units` are steps over which the error of each column is about the noise of the residuals."""

    columns: Floats
    steps: Floats
    units: Floats
    has_kink: Array
    most_open: int  # directions that change nothing

    def null_space(self, site: Site, chosen: Array) -> tuple[Floats, float]:
        """Rows that span the moves of the chosen unknowns, in their units, that change nothing.

        It also returns the size below which an entry of those rows could be error.
        """
        changes = self.columns[chosen] * self.units[chosen, None]
        floor = EPSILON * np.abs(changes).max(axis=0, initial=0)
        changes = changes / np.maximum(np.maximum(site.noise, floor), np.finfo(float).tiny)
        values, directions = decompose(changes)[1:]
        threshold = 3 * math.sqrt(changes.shape[1]) + math.sqrt(len(changes))
        rank = max(int(np.count_nonzero(values > threshold)), len(values) - self.most_open)
        return directions[rank:], min(10 * threshold / values[rank - 1], 0.1) if rank else 0.1

    def first_wrong(self, site: Site, given: Floats) -> int | None:
        """The first column of the user's Jacobian that differences contradict."""
        errors = 100 * length(site.noise) / self.units + _MISMATCH * lengths(self.columns)
        is_wrong = (lengths(given - self.columns) > errors) & site.is_movable
        return int(is_wrong.argmax()) if is_wrong.any() else None


def decompose(columns: Floats) -> tuple[Floats, Floats, Floats]:
    """The SVD of `columns.T`, with a value and a direction for every column, however few rows."""
    n, m = columns.shape
    columns = np.nan_to_num(columns, posinf=1e300, neginf=-1e300)
    padded = np.vstack([columns.T, np.zeros((n - m, n))]) if m < n else columns.T
    left, values, directions = np.linalg.svd(padded, full_matrices=False)
    return left[:m], values, directions


def measure_slopes(site: Site) -> Slopes:
    """The site's noise is then brought into line with the new columns."""
    for _ in range(2):
        slopes, noise = _slopes(site), length(site.noise)
        site.use_columns(slopes.columns * ~slopes.has_kink[:, None])
        if noise <= 100 * length(site.noise):  # Otherwise a false column had overstated it.
            break
    if not site.is_erratic:
        return slopes
    _correct_weak_directions(site, slopes)
    if len(slopes.null_space(site, site.is_movable)[0]):
        # Such noise can hide a weak direction. One that is truly open is so from near by too.
        near = Site(site.search)
        near.measure_noise(may_be_erratic=False)
        most_open = len(measure_slopes(near).null_space(near, site.is_movable)[0])
        return slopes._replace(most_open=most_open)
    return slopes


def _correct_weak_directions(site: Site, slopes: Slopes) -> None:
    """Where columns nearly cancel, what is left of them is mostly their noise.

    That would make standard errors too small. So each such combination is differenced directly,
    over a step that is long enough for it.
    """
    room = np.minimum(site.upper - site.x, site.x - site.lower) / 2
    reach = np.minimum(room, _LONGEST_COMBINED * site.scales)
    chosen, (multiples, weights) = reach >= slopes.steps, _STENCILS[0]
    steps, wanted = slopes.steps[chosen], _CLEAR_SIGNAL * length(site.noise)
    _, values, directions = decompose(slopes.columns[chosen] * steps[:, None])
    for value, direction in zip(values[1:], directions[1:], strict=True):
        stretch = min(wanted / value, (reach[chosen] / np.abs(direction * steps)).min())
        move = np.zeros(len(site.x))
        move[chosen] = stretch * direction * steps
        if stretch > 1:
            change = weights @ (site.explore(site.x + np.outer(multiples, move)) - site.r)
            error = np.nan_to_num(change - move @ slopes.columns, posinf=0, neginf=0)
            slopes.columns[chosen] += np.outer(direction / steps, error / stretch)


def _slopes(site: Site) -> Slopes:
    n, steps = len(site.x), 1e-3 * site.scales
    slopes = Slopes(np.zeros((n, len(site.r))), steps, steps.copy(), np.zeros(n, bool), n)
    effects = lengths(site.search.columns) * site.lengths
    firsts = site.lengths * np.fmin(np.cbrt(length(site.noise) / effects), 0.03)
    if site.is_erratic:
        firsts = site.scales * np.cbrt(length(site.noise) / (length(site.terms) or math.inf)) / 4
    for j in np.flatnonzero(site.is_movable).tolist():
        best, has_kink = _best_slope(site, j, max(firsts[j], _LEAST_FIRST * site.scales[j]))
        if best.error < _RESOLVED or (best.signal and (has_kink or site.is_erratic)):
            # Beyond the noise, the error is of higher order than the roughness.
            excess = best.roughness / best.signal * best.roughness / best.noise
            slopes.columns[j], slopes.steps[j] = best.column, best.step
            slopes.units[j] = best.step / best.gain / max(excess, 1)
        slopes.has_kink[j] = has_kink
    return slopes


def _best_slope(site: Site, j: int, first: float) -> tuple[Slope, bool]:
    """Shorten the step while the residuals bend within it, and lengthen it while noise dominates.

    It also returns whether the sum of squares has a kink, a jump or an edge of its domain here.
    """
    x = site.x.item(j)
    # Below its own scale, erratic noise is smooth, and has slopes that say nothing of the trend.
    shortest = first / _RUNG**2 if site.is_erratic else max(2 * math.ulp(x), 1e-300)
    longest = min(
        max(site.upper[j] - x, x - site.lower[j]) / 4,
        site.scales[j] / 4 if site.is_erratic else max(site.scales[j] * _FURTHEST, 1),
    )
    step = 2.0 ** math.floor(math.log2(max(min(first, longest), shortest)))
    tried, has_kink = [_slope(site, j, step)], False
    best = tried[0]
    while len(tried) < _MOST_RUNGS and tried[-1].step >= _RUNG * shortest:
        last = tried[-1]
        is_smooth = last.roughness <= 3 * last.noise or (site.is_erratic and last.error < _RESOLVED)
        if is_smooth or 2 * best.error < min(last.error, _RESOLVED):
            break
        tried.append(slope := _slope(site, j, last.step / _RUNG))
        best = min(best, slope, key=lambda each: each.error)
        # The roughness of a smooth function falls with the cube of the step.
        if slope.roughness > 100 * slope.noise and not site.is_erratic:
            has_kink = slope.bends_cost and slope.roughness > last.roughness / _RUNG**1.5
    last = tried[0]
    for _ in range(_MOST_RUNGS):
        step = last.step * (_RUNG if last.signal else _BLIND_RUNG)
        if step > longest or not last.roughness <= 10 * last.noise or last.error < _EXACT:
            break
        last = _slope(site, j, step)
        best = min(best, last, key=lambda each: each.error)
    is_undefined = all(slope.roughness == math.inf for slope in tried)
    return best, is_undefined or (has_kink and best.error > _BESIDE_KINK)


def _slope(site: Site, j: int, step: float) -> Slope:
    """By the first stencil that lies in the box and in the domain.

    A long one does not cross zero, unless a bound leaves it no other way.
    """
    x, lower, upper = site.x.item(j), site.lower.item(j), site.upper.item(j)
    if step > site.scales[j] / 4 and x and 4 * step <= (upper - x if x > 0 else x - lower):
        lower, upper = (max(lower, 0), upper) if x > 0 else (lower, min(upper, 0))
    for multiples, weights in _STENCILS:
        points = np.tile(site.x, (4, 1))
        points[:, j] += step * multiples
        if not lower <= min(points[::3, j]) <= max(points[::3, j]) <= upper:
            continue
        changes = site.explore(points) - site.r
        if not math.isfinite(size := length(changes.ravel())):
            continue
        is_central = multiples[1] < 0 < multiples[2]
        third, fourth = np.delete(_ROUGHNESS, 2 * is_central, axis=1) @ changes
        rough = max(third, fourth, key=length)
        noise = length(site.noise[changes.any(axis=0)]) + EPSILON * size
        bends_cost = abs(site.r @ rough) > 1e-6 * site.norm * length(rough)
        bends_cost |= 0 < site.norm < length(rough)
        gain = 1 if is_central else _ONE_SIDED_GAIN
        signal = size / length(multiples)
        return Slope(step, weights @ changes / step, signal, noise, length(rough), gain, bends_cost)
    return Slope(step, np.zeros(len(site.r)), 0.0, 0.0, math.inf, 1.0, False)
