"""One run for each learning rate and momentum, and a few words on how each went."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._api import arrays, functions
from gdfast._api.results import State
from gdfast._types import Floats
from gdfast.methods import GD, SGD
from gdfast.plot._convergence import lowest
from gdfast.plot._landscape import OUTSIDE_DOMAIN, Landscape, Problem, as_landscape
from gdfast.plot._terrain import Bounds, Terrain, survey
from gdfast.plot._tracks import Track, as_track

_ARRIVED = 1e-4  # of the first gap: the rest is under a pixel or two of the path
_RUNGS = (1, 1.5, 2, 3, 5, 7)  # round rates, about evenly spaced on a log scale
_BELOW, _ABOVE = 30, 10  # times a safe rate: from a crawl to divergence at any momentum
_PILOT_STEPS = 100
_SWING = 0.05  # of a path's extent along an axis: a shorter move back does not show
_SWINGS = 2  # out and back is an overshoot, and more is an oscillation


class Sweep(NamedTuple):
    """`tracks` has all the momenta for the first rate, and so on. `least` is the optimum."""

    rates: list[float]
    momenta: list[float]
    tracks: list[Track]
    least: float

    def shares(self, track: Track) -> Floats:
        """The gap at each iteration, over the first."""
        with np.errstate(over="ignore"):
            return (track.loss - self.least) / (track.loss[0] - self.least or 1.0)

    def verdict(self, track: Track) -> str:
        if track.runs_away:
            return "diverges"
        far = np.flatnonzero(self.shares(track) > _ARRIVED)
        arrival = int(far[-1]) + 1 if len(far) else 0
        oscillates = max(map(_count_swings, track.iterates.T)) > _SWINGS
        if arrival < len(track.loss):
            return f"{'oscillates, ' * oscillates}arrives at step {arrival}"
        return "oscillates" if oscillates else "slow"

    def terrain(self, landscape: Landscape, bounds: Bounds | None, resolution: int) -> Terrain:
        """The view holds what lies below the start, so that one wild run does not set it."""
        tame = []
        for track in self.tracks:
            rows = slice(None) if track.runs_away else track.loss <= track.loss[0]
            tame.append(track._replace(loss=track.loss[rows], path=track.iterates[rows]))
        return survey(landscape, tame, bounds, resolution, square=True)


def prepare(problem: Problem, x0: Any, grad: Any, args: Any) -> tuple[Landscape, Floats]:
    start, shape = functions.as_point("x0", x0)
    if len(start) != 2:
        raise ValueError(f"This figure is for two variables, but x0 has the shape {shape}.")
    return as_landscape(problem, grad, args, [], shape), start


def sweep(
    landscape: Landscape, start: Floats, rates: Any, momenta: Any, method: Any, n_iter: int
) -> Sweep:
    if not isinstance(method, GD | SGD):
        raise TypeError(f"method must be gdfast.GD() or gdfast.SGD(), not {method!r}")
    n_iter = _checks.count("n_iter", n_iter, low=1)
    rates, momenta = _as_numbers("rates", rates), _as_numbers("momenta", momenta)
    methods = [replace(method, learning_rate=r, momentum=m) for r in rates for m in momenta]
    tracks = [_descend(landscape, start, each, n_iter) for each in methods]
    least = lowest(tracks)
    with suppress(*OUTSIDE_DOMAIN):
        best = landscape.solve(start)
        if best.converged:
            least = min(least, float(best.history.loss[-1]))
    return Sweep(rates, momenta, tracks, least)


def ladder(landscape: Landscape, start: Floats) -> list[float]:
    """Round rates around the one that a backtracking search settles on."""
    pilot = _descend(landscape, start, GD("backtracking"), _PILOT_STEPS, tol=None).run
    found = np.empty(0) if pilot is None else pilot.history.learning_rate
    found = found[found > 0]
    if not len(found):
        raise ValueError("Descent takes no step from x0 to find rates by. Move x0, or pass rates.")
    # The search doubles its rate until that fails, and the rates before then say nothing.
    safe = float(found[1:][np.diff(found) <= 0].min(initial=found[-1]))
    power = math.floor(math.log10(safe))
    rates = [float(f"{rung}e{k}") for k in range(power - 2, power + 2) for rung in _RUNGS]
    return [rate for rate in rates if safe / _BELOW <= rate <= safe * _ABOVE]


def _count_swings(values: Floats) -> int:
    turns = np.flatnonzero(np.diff(np.sign(np.diff(values)))) + 1
    swings = np.abs(np.diff(values[np.r_[0, turns, -1]]))
    return int((swings > _SWING * np.ptp(values)).sum())


def _as_numbers(name: str, values: Any) -> list[float]:
    numbers = np.atleast_1d(arrays.as_real(name, values))
    if numbers.ndim > 1 or not numbers.size:
        raise ValueError(f"{name} must be a list of one or more numbers, not {values!r:.60}")
    return list(dict.fromkeys(map(float, numbers)))


def _descend(
    landscape: Landscape, start: Floats, method: GD | SGD, n_iter: int, tol: float | None = 0
) -> Track:
    """A run that makes the function raise has left its domain, and ends where it last was in it."""
    options, done = {"method": method, "tol": tol, "record_path": True}, 0

    def count(state: State) -> None:
        nonlocal done
        done = state.iteration

    try:
        return as_track(landscape.solve(start, max_iter=n_iter, callback=count, **options))
    except OUTSIDE_DOMAIN:
        return as_track(landscape.solve(start, max_iter=done, **options))._replace(diverged=True)
