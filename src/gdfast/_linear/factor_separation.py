"""The check for separation in a model with large factors."""

from gdfast._design.design import Design
from gdfast._factors.design import FINE
from gdfast._linear.gains import Iterate
from gdfast._linear.large_factors import FactorHessians, factors_to_eliminate
from gdfast._linear.problem import Problem
from gdfast._linear.separation import SeparationCheck
from gdfast._linear.separation_search import search_direction
from gdfast._losses.penalty import NO_PENALTY
from gdfast._losses.squared import SQUARED
from gdfast._types import Floats

_VANISHED = 1e-5  # What is left of a guess below this share of it is the error of the solves.


class FactorSeparationCheck(SeparationCheck):
    """It projects onto the null space of the held rows by elimination, before it would search."""

    def _search(self, at: Iterate, step: Floats) -> "Floats | None":
        rows, held = self.rows, self._held_rows(at)
        if held is not None:
            problem = Problem(Design(held, rows.fit_intercept), SQUARED)
            factors = FactorHessians(problem, NO_PENALTY, factors_to_eliminate(problem, NO_PENALTY))
            if not factors.rank[0].undetermined:
                return None
            own = factors.objective.rows
            for guess in (step, at.x):
                null = own.units.coordinates_of(rows.units.user_of(guess))
                for _ in range(2):
                    null -= factors.plain.solve(own.gram_times(null)[1], FINE)[0]
                direction = rows.units.coordinates_of(own.units.user_of(null))
                is_left = abs(direction).max() > _VANISHED * abs(guess).max()
                if is_left and self._is_proof(at, direction):
                    return direction
        # The search takes every column to be standardised, which dummies here are not.
        units = Design(rows.data, rows.fit_intercept).standard_units(NO_PENALTY, 1.0)
        standard = rows.blueprint(units)(rows.data)
        start = at._replace(x=standard.units.coordinates_of(rows.units.user_of(at.x)))
        found = search_direction(standard, start, None, None)
        return None if found is None else rows.units.coordinates_of(standard.units.user_of(found))
