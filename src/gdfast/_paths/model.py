"""`PathModel`: the rows of one path, with the penalty that they call for."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from gdfast._design.geometry import FactoredGram
from gdfast._design.moments import Gram, Moments
from gdfast._design.rows import ScaledRows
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
from gdfast._types import Floats

_LANES = 6  # A shared pass for so many models takes little longer than a pass for one.
_LEAST_LANE = 10  # Each lane starts cold, so it must have some points to pay for that.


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
        self, coef: Floats, intercept: Floats, penalty: Penalty, encoding: Encoding | None
    ) -> Floats:
        """As `fit` does, at every point. It changes `coef` in place, and returns the intercepts."""
        if not self.options.settles_ties:
            return intercept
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
        self.settings.tally.add(len(strengths), points.objective[-1])
        return points

    def traces(
        self, points: Points, start: "Floats | None", shared: ScaledRows | None, lanes: int = 1
    ) -> Iterable[Trace]:
        """With several `lanes`, each follows its own stretch of the strengths."""
        start = self.strongest.parameters if start is None else start
        if row_span_pays(self.problem, self.penalty) and points.strengths[-1] > 0:
            yield self._trace_in_row_span(points)
            return
        for places in np.array_split(np.arange(len(points.strengths)), lanes):
            follower = Follower(self.problem, self.penalty, self.strongest, self.settings, shared)
            yield follower.trace(points, range(places[0], places[-1] + 1), start)

    def _trace_in_row_span(self, points: Points) -> Trace:
        span = RowSpan(self.problem, self.penalty)
        own, start = Points(points.strengths, span.problem.size), span.problem.null_parameters()
        follower = Follower(span.problem, Penalty(l2=1.0), self.strongest, self.settings)
        yield from follower.trace(own, range(len(points.strengths)), start)
        points.parameters, points.objective = span.expand(own.parameters), own.objective
        points.failures = own.failures

    def solve(self, strengths: Floats, start: "Floats | None" = None) -> Points:
        """At falling strengths, from the user's parameters `start`."""
        if points := self.solve_by_gram(strengths, start):
            return points
        points, lanes = Points(strengths, self.problem.size), len(strengths) // _LEAST_LANE
        shared = self.shared_rows() if lanes >= _LANES else None
        run_together(self.traces(points, start, shared, _LANES if shared else 1), shared)
        return points
