"""The covariance of a likelihood's parameters: the inverse Hessian, where the values confirm it.

A Hessian by differences along the variables is too rough to invert when they are strongly
correlated. So it only supplies the axes of its ellipsoid. The curvature is then measured again
along those, with steps that all raise the function equally, until the result is well conditioned.
An axis along which the function does not rise as a parabola is not determined by the data.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gdfast._nonlinear.function import Function
from gdfast._types import Array, Floats

_RISE = 1e6  # times the noise: a step's second difference, which is then known to six digits
_LEAST_RISE = 1e3  # times the noise, for a function whose noise would make the steps too long
_SHORTEST = 1e-10  # of a variable's size, so that its rounding does not spoil a step
_LONGEST = 100  # times a variable's scale, or 1: with no rise this far out, an axis is flat
_SHORTER = 0.6  # the share of a step that shows whether the rise is quadratic
_MISFIT = 0.05  # of the curvature, between those two steps
_WELL_CONDITIONED = 0.1  # the least eigenvalue, when the diagonal is 1
_INVOLVED = 1e-3  # of a flat axis's largest entry: a variable with less takes no part in it
_CLEARANCE = 4  # steps, between the centre of the differences and a bound
_PASSES = 5  # each can mend a factor of a million in the condition
_RESIZINGS = 12


class Covariance(NamedTuple):
    """`cov` is 0 for fixed variables, and NaN for those at a bound or `undetermined`."""

    hess: Floats
    cov: Floats
    undetermined: list[int]


def find_covariance(
    function: Function, x: Floats, H: Floats, lower: Floats, upper: Floats
) -> Covariance:
    """`H` is a first Hessian at x, which lies between the bounds."""
    value, is_inside = function.value_of(x), (lower < x) & (x < upper)
    curvatures = np.nan_to_num(np.abs(np.diag(H)), posinf=0)
    noise = function.noise_at(x, value)
    rise = min(_RISE * noise, max(math.sqrt(noise), _LEAST_RISE * noise))
    rise = max(rise, _SHORTEST**2 * float((curvatures * x * x)[is_inside].sum())) or 1.0
    limits = _LONGEST * np.maximum(function.variable_scales, 1)
    steps = np.minimum(np.sqrt(rise / curvatures), limits)
    # Beside a bound the steps lack room, so their centre moves inward. It moves by a few steps,
    # which are far too short for the curvature to change.
    clearance = np.minimum(_CLEARANCE * steps * (steps < limits), (upper - lower) / 2) * is_inside
    centre = np.clip(x, lower + clearance, upper - clearance)
    value = value if (centre == x).all() else function.value_of(centre)
    room = np.minimum(centre - lower, upper - centre)
    is_free = is_inside & ((room > steps) | (curvatures == 0))
    bowl = _Bowl(function, centre, value, rise, np.minimum(limits, room / 2))
    block = np.ix_(is_free, is_free)
    axes = np.diag(steps)[is_free]
    first = np.nan_to_num(H[block] * steps[is_free] * steps[is_free, None], posinf=0, neginf=0)
    axes, measured, flat = bowl.refine(axes, first, H if function.hess is not None else None)

    cov = axes.T @ np.linalg.solve(measured, axes)
    cov, hess = (cov + cov.T) / 2, H.copy()
    if function.hess is None and not flat:
        inverse = np.linalg.inv(axes[:, is_free] / steps[is_free]) / steps[is_free, None]
        refined = inverse @ measured @ inverse.T
        hess[block] = (refined + refined.T) / 2
    is_open = _involved(flat, steps) | (is_inside & ~is_free)
    has_none = is_open | (~is_inside & (lower < upper))
    cov[has_none] = cov[:, has_none] = np.nan
    return Covariance(hess, cov, np.flatnonzero(is_open).tolist())


def _involved(flat: list[Floats], steps: Floats) -> Array:
    shares = np.abs(np.reshape(flat, (-1, len(steps)))) / steps
    return np.any(shares > _INVOLVED * shares.max(axis=1, keepdims=True), axis=0)


class _Bowl(NamedTuple):
    """The function around x. A step should have the second difference `rise`, within `limits`."""

    function: Function
    x: Floats
    value: float
    rise: float
    limits: Floats

    def refine(
        self, axes: Floats, measured: Floats, given: "Floats | None"
    ) -> tuple[Floats, Floats, list[Floats]]:
        """The determined axes as rows, the Hessian in their terms, and the flat axes."""
        flat: list[Floats] = []
        for count in range(_PASSES):
            sizes, turns = np.linalg.eigh(measured / self.rise)
            axes = turns.T @ axes / np.sqrt(np.maximum(np.abs(sizes), 1 / _RISE**2))[:, None]
            fitted = [self.fit_length(axis) for axis in axes]
            flat += [axis for axis, bend in fitted if not bend]
            axes = np.reshape([axis for axis, bend in fitted if bend], (-1, len(self.x)))
            bends = np.array([bend for _, bend in fitted if bend])
            measured = self.measure(axes, bends, given)
            sizes = np.linalg.eigvalsh(measured / np.sqrt(bends) / np.sqrt(bends)[:, None])
            if (sizes > _WELL_CONDITIONED).all() or (given is not None and count and sizes[0] > 0):
                return axes, measured, flat
        return axes[:0], measured[:0, :0], [*flat, *axes]

    def bend(self, step: Floats) -> float:
        """The second difference, which for a parabola is step @ H @ step."""
        ahead, behind = self.function.value_of(self.x + step), self.function.value_of(self.x - step)
        return (ahead - self.value) + (behind - self.value)

    def fit_length(self, step: Floats) -> tuple[Floats, float]:
        """A step along this axis and its second difference, which is 0 if it is no parabola."""
        factor, moves = 1.0, step != 0
        for count in range(_RESIZINGS):
            longest = float((self.limits[moves] / np.abs(step[moves])).min())
            step = step * min(factor, longest)
            bend = self.bend(step)
            share = abs(bend) / self.rise
            if 0.1 < share < 10 or (share < 1 and factor >= longest):
                break
            # The lower power settles on a quartic too, where the square root would swing.
            power = -0.25 if count else -0.5
            factor = max(share, 1 / _RISE) ** power if share < math.inf else 0.01
        is_visible = _LEAST_RISE / _RISE * self.rise < bend < math.inf
        if is_visible and abs(self.bend(_SHORTER * step) / _SHORTER**2 - bend) < _MISFIT * bend:
            return step, bend
        return step, 0.0

    def measure(self, axes: Floats, bends: Floats, given: "Floats | None") -> Floats:
        """axes @ H @ axes.T, from the best derivatives that there are."""
        measured = np.diag(bends)
        if given is not None:
            measured = axes @ np.nan_to_num(given) @ axes.T
        elif self.function.has_gradient:
            gradient = self.function.gradient_of
            for i, step in enumerate(axes):
                measured[i] = axes @ (gradient(self.x + step) - gradient(self.x - step)) / 2
        else:
            for i, j in combinations(range(len(axes)), 2):
                both = self.bend(axes[i] + axes[j])
                measured[i, j] = measured[j, i] = (both - bends[i] - bends[j]) / 2
        return np.nan_to_num(measured + measured.T) / 2
