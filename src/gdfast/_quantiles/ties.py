"""Among equal optima, the one with the lowest mean prediction.

That is the limit of the fits at slightly lower levels, and for y alone the usual definition of a
quantile. It depends on no order of the rows or the levels, and on no start.
"""

from collections.abc import Callable

import numpy as np

from gdfast._quantiles.programme import AllowedGap, Point, Programme, Terms
from gdfast._types import Floats

_MOVED = 1e-7  # A solve recovers a unit change of the predictions to this, unless it is free.
# The mean prediction has these weights beside that of 1 for each constraint. The first gives more
# accurate steps, but with ill-conditioned rows it can outweigh the constraints.
_TILTS = (0.1, 1e-4)
_FINEST_GAP = 1e-16


def lowest_optimum(
    programme: Programme, point: Point, allowed_gap: AllowedGap, find_means: Callable[[], Floats]
) -> Point:
    """`point` is an optimum, and `find_means` gives the means of the columns over all the rows."""
    face = _optimal_face(programme, point)
    if _is_one_point(face):
        return point
    means = find_means()
    for tilt in _TILTS:
        tilted = face._replace(linear=tilt * means, linear_size=tilt * (1 + np.abs(means)))
        change = tilted.solve(lambda *_: _FINEST_GAP).x
        if lowest := programme.confirm(point.x + change, point.duals, allowed_gap):
            is_held = point.is_zero & programme.terms.is_inside(point.duals)
            return lowest._replace(is_zero=lowest.is_zero | is_held)
    return point


def _optimal_face(programme: Programme, point: Point) -> Programme:
    """A programme that costs nothing for exactly those changes of the point that keep it optimal.

    A residual must stay zero if its dual is inside its range, and must otherwise keep its side. A
    column with a ridge cannot move at all.
    """
    terms, held = programme.terms, np.flatnonzero(programme.ridge)
    is_above, is_below = point.duals == terms.levels, point.duals == terms.levels - 1
    levels = np.concatenate([0.5 - 0.5 * is_above + 0.5 * is_below, np.full(len(held), 0.5)])
    residuals, zeros = (programme.targets - terms.times(point.x)) * ~point.is_zero, 0.0 * held
    limits = Terms(terms.A, np.concatenate([terms.columns, held]), levels, np.ones(len(levels)))
    return programme._replace(
        terms=limits,
        targets=np.concatenate([residuals * (is_above | is_below), zeros]),
        rounding=np.concatenate([programme.rounding, zeros + programme.rounding.min()]),
        ridge=0 * programme.ridge,
    )


def _is_one_point(face: Programme) -> bool:
    """Whether the residuals that must stay zero determine all the predictions."""
    terms = face.terms
    is_held = 1.0 * (terms.levels == 0.5)
    probe = np.sin(1.0 + np.arange(terms.width))  # Any vector with no pattern will do.
    found = face.factor(is_held)(terms.sums(is_held * terms.times(probe)))
    return bool(np.abs(terms.times(found - probe)).max() <= _MOVED)
