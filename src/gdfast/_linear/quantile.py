"""The exact optimum of the pinball loss.

With few rows for each column, all the rows go to the exact solver in `_quantiles`. With many, the
usual Newton passes first fit a smoothed loss, and only a band of rows around that fit is copied. A
pass over all the rows then confirms the band's optimum, or finds the rows to add.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.units import exact_units
from gdfast._design.geometry import Geometry
from gdfast._linear.large_factors import factors_to_eliminate
from gdfast._linear.problem import Problem
from gdfast._linear.rounds import Rounds
from gdfast._linear.solution import NEWTON, Solution
from gdfast._losses.huber import FAMILY as HUBER
from gdfast._losses.penalty import Penalty
from gdfast._quantiles.band import Band, Kept, Survey
from gdfast._quantiles.exact import Independent, Optimum, Task, find_optimum
from gdfast._quantiles.outline import Outline, typical_residual
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import QUIET, Control
from gdfast._solvers.monitor import Monitor
from gdfast._types import Floats
from gdfast.methods import Method

# The zone of the smoothed loss is meant to hold sqrt(rows * parameters) rows, and at least so many
# for each parameter, so that its Hessian has full rank and changes slowly.
_ZONE_PER_PARAMETER = 12
_LEAST_ZONES = 6  # With fewer rows than so many zones hold, a band would save too little.
_FEW_ENTRIES = 1 << 15  # Smaller data take less time than it would to find a band.
_CROWDED = 3  # A zone with this many times the rows that were meant is narrowed, or else sampled.
_UNEXPLAINED = 0.6  # The first zone is for errors with this share of the spread of y.
_MOST_NARROWINGS = 4
_NARROWEST = 1e-13  # In a zone below this share of the spread, rounding would disturb the slopes.
_WIDENING = 4  # If too many rows stray, the band gets this many times the rows.
_MOST_TRIED = 8  # So it does after so many solves, each of which adds a prediction to every pass.
_STRONGEST = 1e100  # No loss outweighs a penalty of this strength.
_COPIES = 4  # of the rows that are solved exactly
_PER_ROW = 30  # The exact solver also keeps so many numbers for each of them.

SmoothSolver = Callable[..., Solution]


class _Round(NamedTuple):
    """The user's parameters, and their gap to the optimum if it is known."""

    x: Floats
    gap: float = math.nan
    allowed: float = 0.0
    is_last: bool = False


def solve(
    solve_smooth: SmoothSolver,
    problem: Problem,
    penalty: Penalty,
    method: Method | None = None,
    control: Control = QUIET,
    start: "Floats | None" = None,
) -> Solution:
    """The start only shortens the way. It has no part in choosing among equal optima."""
    objective, method = problem.objective(penalty), method or NEWTON
    record = Rounds(objective)
    run = Monitor(objective, record, control)
    with np.errstate(all="ignore"):
        search = Search(problem, penalty, control.tol or QUIET.tol, solve_smooth)
        if not record.add(run, *_Round(search.null if start is None else start)):
            baseline = run.value if start is None else objective.null_value(search.null)
            for found in search.rounds(start):
                if record.add(run, *found):
                    return Solution(run, method, search.geometry, baseline=baseline)
    return Solution(run, method)


def slopes_at_zero(solve_smooth: SmoothSolver, problem: Problem, penalty: Penalty) -> Floats:
    """A subgradient of the loss that holds each column with an l1 penalty at zero.

    The rows at the kink have a range of slopes, so it must come from the duals of an optimum.
    """
    with np.errstate(all="ignore"):
        search = Search(problem, penalty.times(_STRONGEST), QUIET.tol, solve_smooth)
        next(found for found in search.rounds(None) if found.is_last)
    return search.task.gradient(search.optimum.duals) if search.spread else 0 * search.null


class Search:
    """After its `rounds`, it holds the last `task` and its `optimum`."""

    geometry: Geometry | None = None
    task: Task
    optimum: Optimum

    def __init__(
        self, problem: Problem, penalty: Penalty, tol: float, solve_smooth: SmoothSolver
    ) -> None:
        self.problem, self.data, self.penalty, self.tol = problem, problem.data, penalty, tol
        self.level, self.solve_smooth = problem.family.parameter, solve_smooth
        self.centre, intercept, self.spread = Outline.of(
            self.data, self.level, problem.fit_intercept
        )
        self.null = np.zeros(problem.size)
        self.null[0] = intercept
        if penalty.bounds:
            self.null[1:] = np.clip(0, *penalty.bounds)
        if not self.spread:  # Those few targets were all equal.
            self.spread = self.data.gather(partial(typical_residual, self.null), max)

    def rounds(self, start: "Floats | None") -> Iterator[_Round]:
        n, size = self.data.n_weighted, self.problem.size
        if not self.spread:  # The null model has no loss, and the least penalty.
            self._basis()
            yield _Round(self.null, 0.0, 0.0, True)
        zone = int(max(math.sqrt(n * size), _ZONE_PER_PARAMETER * size))
        if n > _LEAST_ZONES * zone and n * size > _FEW_ENTRIES:
            band, survey = self._smooth(zone, start)
            yield _Round(start := band.x)
            count = zone + (survey.n_inside if survey.n_inside <= _CROWDED * zone else zone)
            while 2 * count < n:
                if len(survey.distances) <= count:
                    survey = band.survey(self.data, count + 1)
                limit = float(np.partition(survey.distances, count)[count])
                yield from self._solve_band(band._replace(limit=limit), count)
                count *= _WIDENING
        self._require_memory(n)
        x, _, gap, allowed = self._solve(Kept.whole(self.data), self.null, start)
        yield _Round(x, gap, allowed, True)

    def _smooth(self, zone: int, start: "Floats | None") -> tuple[Band, Survey]:
        """The optimum of a loss whose zone holds about so many rows, unless most are tied."""
        problem, n = self.problem, self.data.n_weighted
        density = max(self.level * (1 - self.level), zone / n)
        width, before = _UNEXPLAINED * self.spread * zone / n / density, math.inf
        for _ in range(_MOST_NARROWINGS):
            tilted = HUBER.replace(delta=width / 2, parameter=2 * self.level - 1)
            smooth = Problem(problem.design, tilted)
            # What is left of the gradient should be less than the band's rows can easily balance.
            control = QUIET._replace(tol=0.1 * problem.size / n * width / self.spread, max_iter=60)
            solution = self.solve_smooth(smooth, self.penalty.times(width), None, control, start)
            if self.penalty.is_zero and solution.geometry:
                self.geometry = solution.geometry
            start = solution.run.x
            band = Band(start, self.level, width, self.spread).measured_on(self.data)
            survey = band.survey(self.data, (_CROWDED + 1) * zone + 1)
            if not _CROWDED * zone < survey.n_inside < before / 2:
                break
            before = survey.n_inside
            width *= zone / before * min(math.sqrt(12) * survey.deviation, 1)
            if width < _NARROWEST * self.spread:
                break
        return band, survey

    def _solve_band(self, band: Band, count: int) -> Iterator[_Round]:
        """It ends with the optimum, or when the band needs far more than these `count` rows."""
        self._require_memory(count)
        for _ in range(_MOST_TRIED):
            kept = band.keep(self.data, self.centre, self.problem.fit_intercept)
            if not any(map(len, kept.targets)):
                return
            x, _, gap, allowed = self._solve(kept, band.x, band.x)
            n_strays, excess = band.strays(self.data, x)
            if gap + excess <= allowed:
                yield _Round(x, gap + excess, allowed, True)
            if not 0 < n_strays <= count:
                return
            band = band._replace(tried=(*band.tried, x))

    def _require_memory(self, n_rows: int) -> None:
        doubles = n_rows * (_COPIES * self.data.entries_per_row + _PER_ROW)
        if doubles > 1 << 24:
            what = f"An exact quantile fit, which holds {n_rows:,} of these rows,"
            require_memory(doubles, what, "Use fewer columns, or SGD with a learning_rate.")

    def _solve(self, kept: Kept, start: Floats, likely: "Floats | None") -> Optimum:
        self.task = Task(
            kept.joined(self.data.n_threads),
            self.penalty,
            self.level,
            self.problem.fit_intercept,
            self.centre,
            self.spread,
            self.tol,
            self._means,
            kept.linear,
            kept.other_loss,
            self._basis(),
            bool(self.geometry and self.geometry.dependent_columns),
            self._independent(),
        )
        self.optimum = find_optimum(self.task, start, start if likely is None else likely)
        return self.optimum

    def _independent(self) -> Independent | None:
        geometry = self.geometry
        if not (self.data.is_sparse and geometry and geometry.project and geometry.basic):
            return None
        # These units leave out the mean of y, which an outlier could make large enough to round x.
        units = exact_units(geometry.units.centre, geometry.units.scale, 0, 1)
        project = geometry.project
        return Independent(
            np.any(geometry.basic().matrix, axis=0),
            lambda x: units.user_of(project(units.coordinates_of(x))),
        )

    def _means(self) -> Floats:
        moments = self.problem.design.with_intercept().moments()
        return moments.rows.units.centre + moments.mean / moments.rows.units.scale

    def _basis(self) -> "Floats | None":
        """That of `Task`. It finds the `geometry`, where that is affordable."""
        problem = self.problem
        is_wide = self.data.n_weighted < problem.size and not self.data.is_sparse
        is_affordable = is_wide or problem.prefers_hessian(self.penalty)
        if (
            self.penalty.is_zero
            and is_affordable
            and not factors_to_eliminate(problem, self.penalty)
        ):
            self.geometry = self.geometry or problem.design.geometry()
        if not self.geometry:
            return None
        units, W = self.geometry.units, self.geometry.whitener.matrix
        basis = W[W.any(axis=1)] * np.r_[1, units.scale]
        basis[:, 0] += basis[:, 1:] @ (self.centre - units.centre)
        return basis
