"""One run for each learning rate and momentum, and a few words on how each went."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._api import functions
from gdfast._inputs import arrays
from gdfast._results.runs import State
from gdfast._types import Floats
from gdfast.methods import GD, SGD
from gdfast.plot._convergence import lowest
from gdfast.plot._landscape import OUTSIDE_DOMAIN, Landscape, Problem, as_landscape
from gdfast.plot._terrain import Bounds, Terrain, survey
from gdfast.plot._tracks import Track, as_track

_ARRIVED = 1e-4  # of the first gap: the rest is under a pixel or two of the path
_RUNGS = (1, 1.5, 2, 3, 5, 7)  # round rates, about evenly spaced on a log scale
_BELOW, _ABOVE = 30, 12  # times a safe rate: from a crawl to divergence at any momentum
_PILOT_STEPS = 100
_SWING = 0.05  # of a path's extent along an axis: a shorter move back does not show
_SWINGS = 2  # out and back is an overshoot, and more is an oscillation


class Trial(NamedTuple):
    """`optimum` is the objective at the minimum that the run is heading for, if one was found."""

    track: Track
    optimum: float | None

    @property
    def shares(self) -> Floats:
        """The gap at each iteration, over the first."""
        loss = self.track.loss
        least = lowest([self.track]) if self.optimum is None else self.optimum
        with np.errstate(over="ignore"):
            return np.abs((loss - least) / (loss[0] - least or 1.0))

    @property
    def verdict(self) -> str:
        if self.track.runs_away:
            return "diverges"
        if self.optimum is None:
            return "no minimum found"
        far = np.flatnonzero(self.shares > _ARRIVED)
        arrival = int(far[-1]) + 1 if len(far) else 0
        oscillates = max(map(_count_swings, self.track.iterates.T)) > _SWINGS
        if arrival < len(self.track.loss):
            return f"{'oscillates, ' * oscillates}arrives at step {arrival}"
        return "oscillates" if oscillates else "slow"


class Sweep(NamedTuple):
    """`trials` has all the momenta for the first rate, and so on."""

    rates: list[float]
    momenta: list[float]
    trials: list[Trial]

    @property
    def tracks(self) -> list[Track]:
        return [trial.track for trial in self.trials]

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
    return Sweep(rates, momenta, [Trial(track, _optimum(landscape, track)) for track in tracks])


def _optimum(landscape: Landscape, track: Track) -> float | None:
    """Each run is finished on its own, because runs may head for different minima."""
    with suppress(*OUTSIDE_DOMAIN):
        best = landscape.solve(track.iterates[0 if track.runs_away else -1])
        if best.converged:
            return float(best.history.loss[-1])
    return None


def ladder(landscape: Landscape, start: Floats) -> list[float]:
    """Round rates around the one that a backtracking search settles on."""
    pilot = _descend(landscape, start, GD("backtracking"), _PILOT_STEPS, tol=None).run
    found = np.empty(0) if pilot is None else pilot.history.learning_rate
    found = found[found > 0]
    if not len(found):
        raise ValueError("Descent takes no step from x0 to find rates by. Move x0, or pass rates.")
    # The search doubles its rate, from 1, until that fails, and the rates before then say nothing.
    safe = float(found[np.diff(found, prepend=0.5) <= 0].min(initial=found[-1]))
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
