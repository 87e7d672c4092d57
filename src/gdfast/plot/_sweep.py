"""One run for each learning rate and momentum, and a few words on how each went."""

import math
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._api import functions
from gdfast._inputs import arrays
from gdfast._types import Floats, State
from gdfast.methods import GD, SGD
from gdfast.plot._convergence import lowest
from gdfast.plot._mesh import Bounds, Mesh
from gdfast.plot._objective import OUTSIDE_DOMAIN, FunctionOrData, PlottedObjective, as_objective
from gdfast.plot._runs import PlottedRun, read_run
from gdfast.plot._style import line_style

_ARRIVED = 1e-4  # Below this share of the first gap, the rest of a path is a pixel or two long.
_MANTISSAS = (1, 1.5, 2, 3, 5, 7)  # of round rates that are about evenly spaced on a log scale
_BELOW, _ABOVE = 30, 12  # A safe rate over 30 is too slow, and times 12 diverges at any momentum.
_PILOT_STEPS = 100
_SWING = 0.02  # A reversal shorter than this share of the view, or of the way, does not show.
_SWINGS = 2  # Two swings are one overshoot, and more are an oscillation.
_RISE = 0.01  # A gap that grows by this share of the first has visibly passed the minimum.
_SLOW = 50  # A run is slow if it would take more steps than this to arrive.


class Trial(NamedTuple):
    """`gaps` has the gap to the run's minimum at each iteration, relative to the first."""

    run: PlottedRun
    rate: float
    momentum: float
    gaps: Floats
    outcome: str

    @property
    def style(self) -> dict[str, Any]:
        return line_style(0 if self.run.is_diverging else 1)


class Sweep:
    """`trials` has all the momenta for the first rate, then those for the second, and so on."""

    def __init__(
        self,
        objective: PlottedObjective,
        start: Floats,
        rates: Any,
        momenta: Any,
        method: Any,
        n_iter: int,
        bounds: Bounds | None,
        resolution: int,
    ) -> None:
        method = GD() if method is None else method
        if not isinstance(method, GD | SGD):
            raise TypeError(f"method must be gdfast.GD() or gdfast.SGD(), not {method!r}")
        n_iter, self.objective = _checks.count("n_iter", n_iter, low=1), objective
        self.rates, self.momenta = _as_numbers("rates", rates), _as_numbers("momenta", momenta)
        pairs = list(product(self.rates, self.momenta))
        methods = [replace(method, learning_rate=r, momentum=m) for r, m in pairs]
        self.runs = [_descend(objective, start, each, n_iter) for each in methods]
        self.mesh = self._mesh(bounds, resolution)
        self.trials = [
            Trial(run, *pair, *_assess(objective, run, self.mesh.box.span))
            for run, pair in zip(self.runs, pairs, strict=True)
        ]

    def _mesh(self, bounds: Bounds | None, resolution: int) -> Mesh:
        """The view ignores iterates above the start, so that one wild run does not set it."""
        shown = []
        for run in self.runs:
            rows = slice(None) if run.is_diverging else run.loss <= run.loss[0]
            shown.append(run._replace(loss=run.loss[rows], path=run.iterates[rows]))
        return Mesh(self.objective, shown, bounds, resolution, square=True)


def prepare(
    problem: FunctionOrData, x0: Any, grad: Any, args: Any
) -> tuple[PlottedObjective, Floats]:
    start, shape = functions.as_point("x0", x0)
    if len(start) != 2:
        raise ValueError(f"This figure is for two variables, but x0 has the shape {shape}.")
    return as_objective(problem, grad, args, [], shape), start


def _assess(objective: PlottedObjective, run: PlottedRun, span: Floats) -> tuple[Floats, str]:
    """The relative gaps and the outcome. Each run is solved to its end, as minima may differ."""
    least, target = lowest([run]), None
    with suppress(*OUTSIDE_DOMAIN):
        best = objective.solve(run.iterates[0 if run.is_diverging else -1], record_path=True)
        if best.converged:
            least, target = float(best.history.loss[-1]), read_run(best).iterates[-1]
    with np.errstate(over="ignore"):
        gaps = np.abs((run.loss - least) / (run.loss[0] - least or 1.0))
    if run.is_diverging or target is None:
        return gaps, "diverges" if run.is_diverging else "no minimum found"
    arrival = np.flatnonzero(gaps > _ARRIVED).max(initial=-1) + 1
    oscillates = max(map(_count_swings, run.iterates.T, span)) > _SWINGS
    if arrival < len(gaps):
        return gaps, f"{'oscillates, ' * oscillates}arrives at step {arrival}"
    if oscillates:
        return gaps, "oscillates"
    if (gaps - np.minimum.accumulate(gaps)).max() > _RISE or _has_passed(run.iterates, target):
        return gaps, "overshoots"
    # The gap is taken to keep shrinking by its last ratio.
    ratio = min(gaps[-1] / gaps[-2:][0], 1) if gaps[-2:][0] else 1
    is_slow = len(gaps) > _SLOW or gaps[-1] * ratio ** (_SLOW + 1 - len(gaps)) > _ARRIVED
    return gaps, "slow" if is_slow else "on its way"


def _has_passed(points: Floats, minimum: Floats) -> bool:
    """Whether a path visibly goes beyond the minimum, as seen from its start."""
    way = minimum - points[0]
    return bool(((points - minimum) @ way).max() > _SWING * (way @ way))


def default_rates(objective: PlottedObjective, start: Floats) -> list[float]:
    """Round rates around the one that a backtracking search settles on."""
    pilot = _descend(objective, start, GD("backtracking"), _PILOT_STEPS, tol=None).result
    found = np.empty(0) if pilot is None else pilot.history.learning_rate
    found = found[found > 0]
    if not len(found):
        raise ValueError("Descent takes no step from x0 to find rates by. Move x0, or pass rates.")
    # The search starts at 1 and doubles its rate until a step fails, so skip those first rates.
    safe = float(found[np.diff(found, prepend=0.5) <= 0].min(initial=found[-1]))
    power = math.floor(math.log10(safe))
    rates = [float(f"{m}e{k}") for k in range(power - 2, power + 2) for m in _MANTISSAS]
    return [rate for rate in rates if safe / _BELOW <= rate <= safe * _ABOVE]


def _count_swings(values: Floats, span: float) -> int:
    turns = np.flatnonzero(np.diff(np.sign(np.diff(values)))) + 1
    swings = np.abs(np.diff(values[np.r_[0, turns, -1]]))
    return int((swings > _SWING * span).sum())


def _as_numbers(name: str, values: Any) -> list[float]:
    numbers = np.atleast_1d(arrays.as_real(name, values))
    if numbers.ndim > 1 or not numbers.size:
        raise ValueError(f"{name} must be a list of one or more numbers, not {values!r:.60}")
    return list(dict.fromkeys(map(float, numbers)))


def _descend(
    objective: PlottedObjective, start: Floats, method: GD | SGD, n_iter: int, tol: float | None = 0
) -> PlottedRun:
    """If the function raises outside its domain, repeat the run up to its last good iterate."""
    options, done = {"method": method, "tol": tol, "record_path": True}, 0

    def count(state: State) -> None:
        nonlocal done
        done = state.iteration

    try:
        return read_run(objective.solve(start, max_iter=n_iter, callback=count, **options))
    except OUTSIDE_DOMAIN:
        return read_run(objective.solve(start, max_iter=done, **options))._replace(diverged=True)
