"""`PathModel`: the rows of one path, with the penalty that they call for."""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from gdfast._data.data import Data
from gdfast._design.geometry import FactoredGram
from gdfast._design.moments import Gram, Moments
from gdfast._design.rows import ScaledRows
from gdfast._fitting.duplicates import share_among_duplicates
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import settle_ties
from gdfast._inputs.encoding import Encoding
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._paths.follower import Follower, Settings, Trace, can_share_passes, run_together
from gdfast._paths.gram_path import FOR_A_FIT, GramPath, gram_pays
from gdfast._paths.points import Points
from gdfast._paths.row_span import RowSpan, row_span_pays
from gdfast._paths.strengths import Strongest, fit_strongest
from gdfast._runtime import pool
from gdfast._types import Floats

_LANES = 6  # A shared pass for so many models takes little longer than a pass for one.
_LEAST_LANE = 10  # Each lane starts cold, so it must have some points to pay for that.
_LEAST_SPLIT = 1 << 18  # A path over fewer sparse entries is too quick to split between threads.
_FIRST_PART = 0.62  # Weaker strengths cost more, so the first thread takes this share of them.

Job: TypeAlias = Callable[[], None]


class PathModel:
    def __init__(self, problem: Problem, options: Options, settings: Settings) -> None:
        self.problem, self.options, self.settings = problem, options, settings

    @cached_property
    def factored(self) -> FactoredGram | None:
        """The Gram matrix, if it is the quicker route and its rank is certain."""
        design = self.problem.design
        # Whole factors are dependent by design. Under a ridge, that is confirmed with no pass.
        ridge = Penalty(l2=1.0) if design.factors else NO_PENALTY
        if not (gram_pays(self.problem) and design.gram_geometry(ridge, False)):
            return None
        return FactoredGram(design.gram()).settle()

    @cached_property
    def moments(self) -> Moments:
        return self.factored.gram if self.factored else self.problem.design.moments()

    @cached_property
    def penalty(self) -> Penalty:
        """At a strength of 1."""
        return self.options.penalty_for(self.problem.design, self.moments)

    @cached_property
    def strongest(self) -> Strongest:
        return fit_strongest(self.problem, self.penalty)

    def settle_ties(
        self,
        coef: Floats,
        intercept: Floats,
        penalty: Penalty,
        moments: Moments,
        encoding: Encoding | None,
    ) -> Floats:
        """As `fit` does, at every point. It changes `coef` in place, and returns the intercepts."""
        if not self.options.settles_ties:
            return intercept
        intercept = share_among_duplicates(coef, intercept, penalty, moments, self.problem.family)
        encoding = encoding if self.options.fit_intercept else None
        shares = [np.array([v.shares]) for v in encoding.variables if v.levels] if encoding else []
        return settle_ties(coef, intercept, encoding, penalty, shares)

    def shared_rows(self) -> ScaledRows | None:
        """The rows for passes that serve several paths, if that is quicker."""
        if not can_share_passes(self.problem, self.penalty):
            return None
        return self.problem.rows(self.problem.design.standard_units(NO_PENALTY, 1.0, self.moments))

    def solve_by_gram(self, strengths: Floats, start: "Floats | None") -> Points | None:
        if not self.factored:
            return None
        gram: Gram = self.factored.gram
        path = GramPath(gram, self.factored.factor.condition, self.penalty, strengths)
        if not path.solve(self.strongest.parameters if start is None else start):
            return None
        if not path.is_within(FOR_A_FIT, self.problem.data.n_weighted):
            path.refine()
        points = path.points()
        points.grad_norm = path.grad_norms(points.parameters[:, 1:])
        self.settings.tally.add(len(strengths), points.objective[-1])
        return points

    def trace(
        self,
        points: Points,
        start: "Floats | None",
        shared: ScaledRows | None = None,
        places: range | None = None,
    ) -> Trace:
        """Fill in these places of the points, or all, from the user's parameters `start`."""
        if row_span_pays(self.problem, self.penalty) and points.strengths[-1] > 0:
            return self._trace_in_row_span(points)
        problem, data = self.problem, self.problem.data
        if places and shared is None:  # It runs beside other threads, so it needs its own passes.
            problem = problem.with_data(Data(data.X, data.y, data.weight, 1, data.offset))
        follower = Follower(problem, self.penalty, self.strongest, self.settings, shared)
        start = self.strongest.parameters if start is None else start
        return follower.trace(points, places or range(len(points.strengths)), start)

    def _trace_in_row_span(self, points: Points) -> Trace:
        span = RowSpan(self.problem, self.penalty)
        own, start = Points(points.strengths, span.problem.size), span.problem.null_parameters()
        follower = Follower(span.problem, Penalty(l2=1.0), self.strongest, self.settings)
        yield from follower.trace(own, range(len(points.strengths)), start)
        points.parameters, points.objective = span.expand(own.parameters), own.objective
        points.grad_norm, points.failures = own.grad_norm, own.failures

    def jobs(self, points: Points, start: "Floats | None") -> list[Job]:
        """The work of a path, for as many threads as can share it.

        A stretch of the path can start cold, so several can run side by side: in shared passes, or,
        where passes are too short to split, in a thread each. That depends on the data alone.
        """
        data, count = self.problem.data, len(points.strengths)
        if count >= _LANES * _LEAST_LANE and (shared := self.shared_rows()):
            lanes = pairwise(np.linspace(0, count, _LANES + 1).astype(int))
            traces = [self.trace(points, start, shared, range(*ends)) for ends in lanes]
            return [partial(run_together, traces, shared)]
        is_large = data.is_in_memory and data.n_rows * data.entries_per_row >= _LEAST_SPLIT
        parts: list[range | None] = [None]
        if data.is_sparse and is_large and self.penalty.has_lasso and count >= 2 * _LEAST_LANE:
            middle = int(_FIRST_PART * count)
            parts = [range(middle, count), range(middle)]
        return [partial(run_together, [self.trace(points, start, None, p)], None) for p in parts]

    def run(self, jobs: list[Job], is_threaded: bool = True) -> None:
        threads = pool.count_threads(self.problem.data.n_threads) if is_threaded else 1
        try:
            pool.share(lambda: lambda k: jobs[k](), len(jobs), threads)
        except BaseException:
            self.settings.tally.is_cancelled = True
            raise

    def solve(self, strengths: Floats) -> Points:
        """At falling strengths."""
        if not (points := self.solve_by_gram(strengths, None)):
            points = Points(strengths, self.problem.size)
            self.run(self.jobs(points, None))
        return points
