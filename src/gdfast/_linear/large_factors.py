"""The Hessians and the start of Newton's method, for a model with large factors."""

from functools import cached_property, partial

import numpy as np

from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._factors.design import FactorDesign, Rank, units_for_factors
from gdfast._factors.elimination import Elimination
from gdfast._factors.layout import Layout, choose_factors
from gdfast._linear.gains import column_sums
from gdfast._linear.problem import MOST_PARAMETERS, Problem
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats

LEAST_PARAMETERS = 400  # With fewer, the whole Hessian is factored as quickly.
_ROUGH = 1e-5  # The dense columns' solves only precondition a step, which the next one corrects.
_FOR_A_START = 1e-4
_LEAST_TARGETS = 5  # With so many as the mean, a count of zero starts at a half.
_CROSSES_PER_ENTRY = 8  # The levels' products with the dense columns may be so many times X's size.
_FEW_CROSSES = 1 << 24


def factors_to_eliminate(problem: Problem, penalty: Penalty) -> list[int]:
    """Their places in the structure of the rows, or none if that would not pay."""
    data, structure = problem.data, problem.data.structure
    is_large = structure and problem.size > LEAST_PARAMETERS
    if not (structure and is_large and penalty.is_smooth and problem.family.outputs == 1):
        return []
    chosen = choose_factors(structure, range(len(structure.factors)), data.n_cols)
    n_levels = sum(structure.factors[f].n_levels for f in chosen)
    n_dense = problem.width - n_levels
    most = max(_FEW_CROSSES, _CROSSES_PER_ENTRY * data.n_rows * data.entries_per_row)
    return chosen if n_dense <= min(n_levels, MOST_PARAMETERS, most / (n_levels or 1)) else []


def curvatures_at(x: Floats, rows: ScaledRows) -> Floats:
    return rows.row_terms(x).curvatures[0]


class FactorHessians:
    """What `EliminatedStep` needs. See `FactorDesign` for `is_known`."""

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        chosen: list[int],
        is_known: "Array | None" = None,
    ) -> None:
        structure = problem.data.structure
        assert structure
        self.problem, curvature = problem, problem.null_model.curvature
        units = units_for_factors(problem.design, penalty, curvature)
        self.objective = problem.objective(penalty, units)
        rows, self.ridge = self.objective.rows, penalty.ridge_in(units)
        layout = Layout(structure, chosen, rows, self.ridge > 0)
        self.design = FactorDesign(problem.design, rows, layout, is_known)
        self.plain = self.design.least_squares(self.ridge / curvature)
        self.last: Elimination = self.plain

    @cached_property
    def rank(self) -> tuple[Rank, tuple[int, ...]]:
        """That of the columns, and the parameters that not even the ridge determines."""
        ridge, design = self.ridge / self.problem.null_model.curvature, self.design
        under_ridge = design.rank(self.plain, ridge)
        if not ridge.any():
            return under_ridge, under_ridge.undetermined
        plain = design.least_squares(0 * ridge)
        return design.rank(plain, 0 * ridge), under_ridge.undetermined

    def refresh(self, x: Floats) -> float:
        weights = partial(curvatures_at, x)
        self.last = self.design.weighted(weights, self.ridge, self.last, _ROUGH)
        return float(self.last.source.products.diagonal[: self.design.layout.n_first].sum())

    def solve(self, gradient: Floats, tolerance: float) -> tuple[Floats, bool]:
        return self.last.solve(gradient, tolerance)

    def start(self) -> "Floats | None":
        """The user's parameters after a step from predictions near the targets, if it helps.

        From the null model, a level far above the mean would overshoot an exponential link, and the
        line search would then cut the step of every other level too.
        """
        family, rows = self.problem.family, self.objective.rows
        mean = self.problem.data.summary().mean
        if family.near_targets(np.ones(1), mean) is None:
            return None
        known = _terms_near_targets(mean, rows) if rows.data.is_in_memory else None

        def terms(part: ScaledRows) -> tuple[Floats, Floats]:
            return known or _terms_near_targets(mean, part)

        self.last = self.design.weighted(lambda p: terms(p)[1], self.ridge, self.last, _FOR_A_START)
        gradient = rows.gather(lambda part: column_sums(part, terms(part)[0]))
        return rows.units.user_of(-self.last.solve(gradient, _FOR_A_START)[0])


def _terms_near_targets(mean: float, rows: ScaledRows) -> tuple[Floats, Floats]:
    """Each row's slope at zero parameters and its curvature, by its model near its own target."""
    data = rows.data
    # Each factor of e that a level starts too high costs a step, so the least target sets a limit.
    mean = min(mean, _LEAST_TARGETS * data.y.min(where=data.y > 0, initial=np.inf))
    z = rows.family.near_targets(data.y, mean)
    assert z is not None
    bare = Data(np.empty((data.n_rows, 0)), data.y, data.weight, data.n_threads, z)
    bare.share = data.share
    (slopes,), (curvatures,) = ScaledRows(bare, True, None, rows.family).row_terms(np.zeros(1))
    return slopes + curvatures * (-z if data.offset is None else data.offset - z), curvatures
