"""What to do with a search that is slow, is stuck, or could not confirm its minimum.

An examination measures the noise of the residuals and finds the best Jacobian that it allows. It
then looks for a lower point, by Newton's step, along negative curvature, and along the profiles of
weakly determined unknowns. The search resumes from any that it finds. Otherwise it has converged if
the gain that the models still predict is within `tol` or the noise.
"""

import math
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gdfast._curves.profiles import weak_profiles
from gdfast._curves.quadratic import Quadratic, Step, shortened
from gdfast._curves.search import Failure, Search
from gdfast._curves.site import EPSILON, Site, length, lengths
from gdfast._curves.slopes import Slopes, decompose, measure_slopes
from gdfast._solvers.control import Control
from gdfast._types import Array, Floats

_MOST_EXAMINATIONS = 100
_WORTHWHILE = 10  # times the gain of the search's own last step
# Points that are drawn, those that a search starts from, and its iterations.
_DIPS_PER_UNKNOWN, _DIPS_TRIED, _DIP_STEPS = 15, 3, 12
_TINY = 1e-7  # of the largest size that an unknown has had
_NEW_PLACE = 0.99  # of the norm at which the search was last resumed with nothing but new steps


@dataclass
class Notes:
    """What one examination of a search leaves for the next."""

    patience: int
    count: int = 0
    is_erratic: bool = False
    retried_at: float = math.inf


class Conclusion(NamedTuple):
    """The Jacobian at a minimum. `factor @ factor.T` is a generalised inverse of J'J.

    The rows of `open_moves` are short moves that change no residual. Only the `undetermined`
    unknowns take part in them, and the `idle` ones among those have no effect even alone.
    """

    columns: Floats
    factor: Floats
    open_moves: Floats
    undetermined: Array
    idle: Array


def examine(search: Search) -> None:
    with np.errstate(all="ignore"):
        site = Site(search)
        notes = search.notes = search.notes or Notes(search.patience)
        notes.count += 1
        if notes.count == 1 and site.is_random():
            return search.conclude(Failure.RANDOM, 0, None)
        if notes.count > _MOST_EXAMINATIONS:
            return search.conclude(Failure.VALLEY, 0, None)
        if _zero_tiny_unknowns(site):
            site = Site(search)
        site.measure_noise(may_be_erratic=True)
        if site.is_erratic and not notes.is_erratic:
            notes.is_erratic, notes.retried_at = True, math.inf
        slopes = measure_slopes(site)
        search.use_steps(slopes.steps / 2, lengths(slopes.columns), length(site.noise))
        _decide(site, slopes, notes)


def _decide(site: Site, slopes: Slopes, notes: Notes) -> None:
    search, allowed = site.search, site.allowed(site.noise)
    given = search.given_columns()
    wrong = None if given is None else slopes.first_wrong(site, given)
    if given is not None and wrong is None and not site.is_erratic:
        is_usable = np.isfinite(given) & site.is_movable[:, None]
        slopes = slopes._replace(columns=np.where(is_usable, given, slopes.columns))
    model = Quadratic(site, slopes)
    step = model.gauss_newton_step()
    step_gain = step.gain
    is_stationary = step_gain <= allowed
    if not is_stationary and wrong is not None and not slopes.has_kink[wrong]:
        return search.conclude(Failure.WRONG_JACOBIAN, wrong, None)
    if not is_stationary and not search.is_slow and site.norm < _NEW_PLACE * notes.retried_at:
        notes.retried_at = site.norm  # Better differences may be all that the search needed.
        return search.resume(notes.patience)
    newton, descents = model.newton_steps()
    moves = [*shortened(newton.change, 3, 6), *shortened(step.change, 4, 10 * (not is_stationary))]
    escapes = [part for move in descents for part in shortened(move, 3, 12)]
    has_moved = _try(site, moves) or _try_all(site, escapes + [-move for move in escapes])
    step = min(step, newton, key=lambda each: each.gain)
    if has_moved and site.fall_to(search.values) > _WORTHWHILE * search.last_gain:
        return search.resume(1)  # Another step of this kind follows, unless the search speeds up.
    if has_moved or (search.is_slow and step.gain > allowed):
        notes.patience = min(2 * notes.patience, sys.maxsize)
        return search.resume(notes.patience)
    return _confirm(site, slopes, model, step, step_gain + model.hidden_gain > allowed)


def _confirm(site: Site, slopes: Slopes, model: Quadratic, step: Step, is_in_doubt: bool) -> None:
    """No model leads lower, so the profiles decide. A point that `is_in_doubt` always gets one."""
    search, allowed = site.search, site.allowed(site.noise)
    at_least = max(len(model.values) - model.rank, is_in_doubt)
    is_stuck, has_kink = step.gain > allowed, slopes.has_kink[model.is_free].any()
    for profile in weak_profiles(site, slopes, model.is_free, at_least):
        profile.follow_sides()
        # A smooth function withholds a predicted gain where its slope is fading away.
        has_faded = is_stuck and profile.is_faint and not has_kink
        is_plateau = profile.lowest.height >= 0 and (profile.is_plateau() or has_faded)
        if profile.lowest.height < 0:
            search.move(profile.lowest.x, profile.lowest.values)
            return search.resume(search.notes.patience)
        if is_plateau:
            return search.conclude(Failure.PLATEAU, profile.j, None)
    if is_stuck or (has_kink and allowed < 1):
        return search.conclude(Failure.NO_DESCENT, 0, None)
    if site.is_erratic:
        _seek_dip(site, model, step)
    else:
        _take_last_step(site, step)
    return search.conclude(Failure.NONE, 0, _conclusion(site, slopes))


def _try(site: Site, moves: Iterable[Floats]) -> bool:
    """Move the search by the first of these that leads lower."""
    for move in moves:
        x = np.clip(site.x + move, site.lower, site.upper)
        if site.is_lower(values := site.values_at(x)):
            site.search.move(x, values)
            return True
    return False


def _try_all(site: Site, moves: list[Floats]) -> bool:
    """Move the search by the best of these, if it leads lower."""
    falls = [site.fall_to(site.values_at(site.x + move)) for move in moves]
    return any(fall > 0 for fall in falls) and _try(site, [moves[np.nanargmax(falls)]])


def _zero_tiny_unknowns(site: Site) -> bool:
    """Steps only approach a multiple root at zero, and would never come within its rounding."""
    x = np.where(np.abs(site.x) < _TINY * site.search.sizes, 0, site.x)
    x = np.clip(x, site.lower, site.upper)
    if (x != site.x).any() and length(values := site.values_at(x)) <= site.norm / 2:
        site.search.move(x, values)
        return True
    return False


def _take_last_step(site: Site, step: Step) -> None:
    """Derivatives still improve a point where rounding hides the change of the sum of squares."""
    if step.gain > 0:
        x = np.clip(site.x + step.change, site.lower, site.upper)
        values = site.values_at(x)
        if length(values) <= site.norm + EPSILON * length(site.terms):
            site.search.move(x, values)


def _seek_dip(site: Site, model: Quadratic, step: Step) -> None:
    """Erratic noise leaves many small minima about the smooth one. Settle in a low one."""
    moves = step.change + model.scatter(site.shared_noise, _DIPS_PER_UNKNOWN * len(site.x))
    points = np.clip(site.x + moves, site.lower, site.upper)
    order = np.argsort([length(site.values_at(point)) for point in points])
    for start in (site.x, *points[order[:_DIPS_TRIED]]):
        x, values = site.search.search_from(start, Control(site.tol, _DIP_STEPS), -1, False)
        if length(values) < length(site.search.values):
            site.search.move(x, values)


def _conclusion(site: Site, slopes: Slopes) -> Conclusion:
    x = site.search.x
    is_inside = (site.lower < x) & (x < site.upper)
    null, error = slopes.null_space(site, is_inside)
    units = slopes.units[is_inside, None]
    changes = slopes.columns[is_inside] * units
    values, directions = decompose(changes - null.T @ (null @ changes))[1:]
    rank = len(changes) - len(null)
    factor, open_moves = np.zeros((len(x), len(x))), np.zeros((len(null), len(x)))
    factor[is_inside, :rank] = directions[:rank].T / values[:rank] * units
    open_moves[:, is_inside] = null * units.T * (lengths(null.T) > error)
    is_open = open_moves.any(axis=0)
    is_idle = is_open & ~slopes.columns.any(axis=1)
    return Conclusion(slopes.columns, factor, open_moves, *map(np.flatnonzero, (is_open, is_idle)))
