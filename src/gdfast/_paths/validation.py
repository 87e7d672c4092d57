"""Cross-validation: the paths of all the folds, on a grid that grows until it holds the best."""

import math
from functools import partial
from typing import Literal

import numpy as np

from gdfast._losses.penalty import Penalty
from gdfast._paths.fold import Fold
from gdfast._paths.fold_rows import FoldGrams
from gdfast._paths.folds import Folds
from gdfast._paths.follower import run_together
from gdfast._paths.gram_path import gram_pays
from gdfast._paths.model import Job, PathModel
from gdfast._paths.points import Points
from gdfast._paths.strengths import chance_strength
from gdfast._types import Floats

_GRAM_ENTRIES = 1 << 25  # The folds' Gram matrices may take 256 MB in all.
_MODELS_PER_PASS = 12  # More would gain little, and each has its own weights.
_MOST_EXTENSIONS = 6  # Each adds a factor of ten.
_FLAT = 1e-6  # Scores that differ by this share of the least are as good as equal.


class Validation:
    """`points` is the path of all the rows, and `scores` has a row per fold."""

    points: Points
    scores: Floats

    def __init__(self, whole: PathModel, folds: Folds) -> None:
        self.whole, self.grams, problem = whole, None, whole.problem
        n_matrices = folds.count * (1 if folds.is_partition else 2)
        if gram_pays(problem) and (
            n_matrices * problem.width**2 <= _GRAM_ENTRIES or not problem.data.is_in_memory
        ):
            self.grams = FoldGrams(folds)
            problem.design.sum_gram_with(self.grams.measure)
        self.shared = whole.shared_rows()
        # Without shared passes, each fold gets a thread, and so its own passes get no more.
        # The steps of a quantile fit hold the GIL, so its folds would only hinder each other.
        is_compiled = problem.data.is_in_memory and not problem.family.has_kink
        self.is_threaded = is_compiled and self.shared is None
        n_threads = 1 if self.is_threaded else problem.data.n_threads
        self.folds = [Fold(whole, folds, k, n_threads) for k in range(folds.count)]

    def run(self, strengths: Floats, may_extend: bool) -> None:
        """If it `may_extend`, the grid grows at an end beyond which the best score may lie."""
        self.points, self.scores = self._solve(strengths, continues=False)
        if not may_extend or len(strengths) < 2:
            return
        ratio = strengths[1] / strengths[0]
        # A factor of ten is often a whole number of steps, to which rounding must not add one.
        steps = ratio ** np.arange(1, 1 + math.ceil(-1 / math.log10(ratio) - 1e-9))
        for _ in range(_MOST_EXTENSIONS):
            grid = self.points.strengths
            if self.falls_towards(-1) or self._has_waiting_columns():
                points, scores = self._solve(grid[-1] * steps, continues=True)
                self.points, self.scores = self.points.joined(points), np.c_[self.scores, scores]
            elif self.falls_towards(0):
                points, scores = self._solve(grid[0] / steps[::-1], continues=False)
                self.points, self.scores = points.joined(self.points), np.c_[scores, self.scores]
            else:
                return

    def falls_towards(self, end: Literal[0, -1]) -> bool:
        """Whether the best score is at this end of the grid, and clearly below the next."""
        mean = self.scores.mean(axis=0)[:: -1 if end else 1]
        return len(mean) > 1 and mean.argmin() == 0 and mean[1] - mean[0] > _FLAT * abs(mean[0])

    def _has_waiting_columns(self) -> bool:
        """Whether some column has had no chance yet. The scores can lie flat until it does."""
        whole, loss = self.whole, float(self.scores.mean(axis=0).min())
        is_used = self.points.parameters[-1].reshape(-1, whole.problem.width)[:, 1:].any(axis=0)
        unused = Penalty(whole.penalty.l1 * ~is_used)
        chance = chance_strength(whole.problem, unused, whole.moments, loss)
        return bool(self.points.strengths[-1] > chance)

    def _solve(self, strengths: Floats, continues: bool) -> tuple[Points, Floats]:
        """If it `continues`, the strengths follow those that have been solved."""
        whole, scores = self.whole, np.empty((len(self.folds), len(strengths)))
        start = self.points.parameters[-1] if continues else None
        whole.settings.tally.expect((1 + len(self.folds)) * len(strengths))
        left = []
        for fold in self.folds:
            found = fold.score_by_gram(self.grams, strengths, continues) if self.grams else None
            if found is None:
                left.append(fold)
            else:
                scores[fold.number] = found
        solved = whole.solve_by_gram(strengths, start)
        points = solved or Points(strengths, whole.problem.size)

        def follow(folds: list[Fold], with_whole: bool) -> None:
            own = {fold: fold.new_points(strengths) for fold in folds}
            traces = [t for fold in folds for t in fold.traces(own[fold], continues, self.shared)]
            if with_whole:
                traces.append(whole.trace(points, start, self.shared))
            run_together(traces, self.shared)
            for fold in folds:
                scores[fold.number] = fold.score(own.pop(fold))
                fold.release()

        size = _MODELS_PER_PASS - 1 if self.shared else 1
        teams = [left[k : k + size] for k in range(0, len(left), size)]
        joins = bool(self.shared and teams and not solved)  # The whole joins the first team.
        jobs: list[Job] = [partial(follow, team, joins and not k) for k, team in enumerate(teams)]
        if not (solved or joins):
            jobs += whole.jobs(points, start)
        whole.run(jobs, self.is_threaded)
        return points, scores
