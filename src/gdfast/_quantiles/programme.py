"""Minimises a sum of pinball losses, a ridge and a linear term, and proves the result optimal.

Mehrotra's interior-point method runs until it shows which residuals end at zero. The optimum is
then found by setting those to zero, and the others' duals to the ends of their ranges (Mehrotra and
Ye, 1993). Ties need no care, since nothing counts how many residuals are zero. Where several points
are optimal, the result lies among them and not at a corner.

A point is optimal if there are duals within their ranges that balance each column, and that lie at
the proper end wherever a residual is not zero. The gap measures how far that fails.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gdfast._quantiles.interior import Iterate
from gdfast._quantiles.systems import Factoring, Solver
from gdfast._types import Array, Floats, Indices

ROUNDING = 2.0**-49  # A residual may be off by this share of the terms that it is summed from.
_BALANCED = 1e-14  # The same for a column's sum of duals.
# A step leaves at least this share of its way to the boundary, and more while progress is slow.
_LEAST_MARGIN, _LARGEST_MARGIN = 1e-4, 0.1
_LEAST_START = 0.01  # The first mu is about the mean loss, but no less than this.
_LEAST_BARRIER = 0.25  # of the mean weight
_MOST_STEPS = 200  # Few runs take more than 40.
_MOST_CORRECTIONS, _MOST_EXCHANGES = 8, 3
_CONTRACTION = 1e-2  # Corrections go on while each has at most this share of the last one's energy.
_NEARLY_WHOLE = 0.8  # After so long a step towards mu = 0, the signs of the residuals are a guide.
_MOST_IDLE = 25  # So many steps may fail to lower mu, or follow once it is rounding.
_SETTLED = 1e-7  # Below this mu, a second factorisation is likely to finish the run.
_OVER_RIDGE = 1e5  # There, a correction leaves the inverse of this. More would cost accuracy.
_UNBOUNDED = 1e30  # A point this many times further off than any target is on an endless slope.

AllowedGap: TypeAlias = Callable[[Floats, Floats], float]  # It takes x and its residuals.


class Point(NamedTuple):
    """`is_zero` marks the terms that x fits exactly. The duals are per unit of weight.

    `excess` is the part of the gap that their imbalance causes, or NaN if x is not optimal.
    """

    x: Floats
    duals: Floats
    is_zero: Array
    excess: float


class Terms:
    """A term for each row of A, and then one for each entry of `columns`, which reads that alone.

    With residuals r, a term costs `weight * max(level * r, (level - 1) * r)`. An l1 penalty is a
    term of level 1/2. A bound is one of level 0 or 1, with a weight that nothing can outweigh.
    """

    def __init__(self, A: Any, columns: Indices, levels: Floats, weights: Floats) -> None:
        self.A, self.columns, self.levels, self.weights = A, columns, levels, weights
        self.n_rows, self.width = A.shape
        self.transposed = A.T

    def times(self, x: Floats) -> Floats:
        return np.concatenate([self.A @ x, x[self.columns]]) if len(self.columns) else self.A @ x

    def by_column(self, values: Floats) -> Floats:
        """The sums of the values of the terms that are not rows."""
        return np.asarray(np.bincount(self.columns, values[self.n_rows :], self.width), float)

    def sums(self, values: Floats) -> Floats:
        if not len(self.columns):
            return self.transposed @ values
        return self.transposed @ values[: self.n_rows] + self.by_column(values)

    @cached_property
    def sizes(self) -> "Terms":
        return Terms(abs(self.A), self.columns, self.levels, self.weights)

    @cached_property
    def barriers(self) -> Floats:
        """The weights of the terms' logarithmic barriers, which shape the way to the optimum.

        A term with a much lighter barrier than the others would block the steps.
        """
        mean = self.weights[: self.n_rows].mean()
        barriers = np.maximum(self.weights, _LEAST_BARRIER * mean)
        barriers[self.n_rows :] = mean
        return barriers

    def is_inside(self, duals: Floats) -> Array:
        """A term whose dual is at neither end of its range has no residual at any optimum."""
        return (duals < self.levels) & (duals > self.levels - 1)

    def total(self, values: Floats) -> float:
        """Their weighted sum. A dot product would wake BLAS threads, which then fight SciPy's."""
        return float(np.einsum("i,i", self.weights, values))

    def gap(self, residuals: Floats, rounding: Floats, duals: Floats) -> float:
        """By how much the objective exceeds the lower bound that balanced duals give."""
        beyond = residuals - residuals.clip(-rounding, rounding)
        return self.total(beyond * (self.levels - (beyond < 0) - duals))


class Programme(NamedTuple):
    """The objective is the terms' cost at `targets - A x`, plus `ridge @ x^2 / 2 + linear @ x`.

    `rounding` is that of the targets, and `linear_size` the size of what `linear` was summed from.
    The `coarseness` of a column is its rounding in the user's data, over that of its own entries.
    """

    terms: Terms
    factoring: Factoring
    targets: Floats
    rounding: Floats
    ridge: Floats
    linear: Floats
    linear_size: Floats
    coarseness: Floats

    def solve(self, allowed_gap: AllowedGap, first: float = 1, softness: float = 0) -> Point:
        """The first mu is `first` times the usual one. `Iterate` explains the `softness`."""
        terms, x, residuals = self.terms, np.zeros(self.terms.width), self.targets
        state, pull = self._start(first, softness)
        limit, has_ridge, best, least = _UNBOUNDED * state.mu, self.ridge.any(), x, np.inf
        least_mu, rounding, n_idle = np.inf, float(self.rounding[: terms.n_rows].min()), 0
        proved = None
        for _ in range(_MOST_STEPS):
            solver, slope = self.factor(state.curvatures), self.linear + self.ridge * x
            step = solver(terms.sums(state.aim(residuals, 0)) - slope)
            shares = state.follow(terms.times(step), 1)
            if (is_near := state.mu <= rounding) or min(shares) > _NEARLY_WHOLE:
                for candidate in self._candidates(solver, state, x, residuals, is_near):
                    if point := self.confirm(*candidate, allowed_gap):
                        # A zero of a lasso should be exact, and not just too small for the gap.
                        is_loose = terms.is_inside(point.duals) & ~point.is_zero
                        if is_near or not is_loose[terms.n_rows :].any():
                            return point
                        proved = point
            left = min(state.mu_after(*shares) / state.mu, 1) ** 3
            step = solver(
                terms.sums(state.aim(residuals, mu := left * state.mu)) + mu * pull - slope
            )
            reach = 1 - min(max(left, _LEAST_MARGIN), _LARGEST_MARGIN)
            primal, dual = state.follow(terms.times(step), reach)
            if has_ridge:  # Unequal shares would upset the balance of the columns.
                primal = dual = min(primal, dual)
            n_idle, least_mu = (
                n_idle + (not rounding < state.mu < least_mu),
                min(least_mu, state.mu),
            )
            if n_idle > _MOST_IDLE or not np.abs(step).max(initial=0) < limit:
                break
            state.advance(primal, dual)
            x = x + primal * step
            residuals = self.targets - terms.times(x)
            losses = residuals * (terms.levels - (residuals < 0))
            if (value := terms.total(losses) + (self.linear + self.ridge * x / 2) @ x) < least:
                best, least = x, value
        return proved or Point(best, state.duals, np.zeros(len(residuals), bool), np.nan)

    def factor(self, curvatures: Floats) -> Solver:
        terms = self.terms
        return self.factoring(curvatures[: terms.n_rows], self.ridge + terms.by_column(curvatures))

    def _start(self, first: float, softness: float) -> tuple[Iterate, Floats]:
        """The first iterate, and for each unit of mu a pull towards the bounds.

        Where a bound alone acts on some direction, the steps would otherwise move away from it
        without end (Wächter and Biegler, 2006).
        """
        terms, n, weights = self.terms, self.terms.n_rows, self.terms.weights
        losses = self.targets[:n] * (terms.levels[:n] - (self.targets[:n] < 0))
        mu = first * max(2 * float(weights[:n] @ losses / weights[:n].sum()), _LEAST_START)
        barriers = terms.barriers
        pulls = np.minimum(barriers, weights) * (1 - 2 * terms.levels)
        pull = terms.by_column(pulls / (10 * mu + np.abs(self.targets)))
        return Iterate(self.targets, terms.levels, weights, barriers / weights, mu, softness), pull

    def _candidates(
        self, solver: Solver, state: Iterate, x: Floats, residuals: Floats, is_near: bool
    ) -> Iterator[tuple[Floats, Floats]]:
        """Points and duals, of which one is optimal if the residuals' signs have been foreseen.

        The step's own matrix serves if the terms that end at zero have by far the larger
        curvatures. Among many terms, some are always in between, so a matrix of the former alone is
        tried next. A residual within rounding of zero, but not zero, can keep the signs from
        settling. An iterate that `is_near` enough is therefore tried as it is, with balanced duals.
        """
        terms, sides = self.terms, state.sides()
        is_zero, stiffness = sides == 0, state.curvatures / terms.weights
        duals = np.where(is_zero, state.duals, terms.levels - (sides < 0))
        yield self._corrected(solver, x, duals, residuals, stiffness * is_zero)
        if is_near:
            yield self._corrected(solver, x, state.duals, 0 * residuals, stiffness)
        if state.mu < _SETTLED:
            yield from self._by_zeros_alone(x, duals, residuals, is_zero)

    def _by_zeros_alone(
        self, x: Floats, duals: Floats, residuals: Floats, is_zero: Array
    ) -> Iterator[tuple[Floats, Floats]]:
        """After each try, the terms whose duals or residuals went too far change places."""
        terms, ridges = self.terms, self.ridge[self.ridge > 0]
        curvature = _OVER_RIDGE * float(np.median(ridges)) if len(ridges) else 1.0
        for _ in range(_MOST_EXCHANGES):
            solver, stiffness = self.factor(curvature * is_zero), curvature / terms.weights
            x, duals = self._corrected(solver, x, duals, residuals, stiffness * is_zero)
            yield x, duals
            residuals, before = self.targets - terms.times(x), is_zero
            is_above = (duals == terms.levels) & (is_zero | (residuals > -self.rounding))
            is_below = (duals == terms.levels - 1) & (is_zero | (residuals < self.rounding))
            if np.array_equal(is_zero := ~(is_above | is_below), before):
                return

    def _corrected(
        self, solver: Solver, x: Floats, duals: Floats, errors: Floats, stiffness: Floats
    ) -> tuple[Floats, Floats]:
        """Remove the errors of the terms that have a stiffness, and balance the duals by theirs.

        This is the method of multipliers. Any curvature that the solver has for the other terms
        slows it, and chooses among equal optima.
        """
        terms, last = self.terms, np.inf
        for _ in range(_MOST_CORRECTIONS):
            pulls = terms.weights * (duals + stiffness * errors)
            imbalance = terms.sums(pulls) - self.linear - self.ridge * x
            step = solver(imbalance)
            x, errors = x + step, errors - terms.times(step)
            duals = duals + stiffness * errors
            if not (energy := float(step @ imbalance)) < _CONTRACTION * last:
                break
            last = energy
        return x, duals.clip(terms.levels - 1, terms.levels)

    def confirm(self, x: Floats, duals: Floats, allowed_gap: AllowedGap) -> Point | None:
        terms = self.terms
        if (excess := self._cost_of_imbalance(x, duals)) < np.inf:
            left = self.targets - terms.times(x)
            rounding = self.rounding + ROUNDING / 2 * terms.sizes.times(np.abs(x))
            if excess + terms.gap(left, rounding, duals) <= allowed_gap(x, left):
                return Point(x, duals, np.abs(left) <= rounding, excess)
        return None

    def _cost_of_imbalance(self, x: Floats, duals: Floats) -> float:
        """What columns that are out of balance add to the gap. Only a ridge keeps that finite."""
        terms, slope = self.terms, self.ridge * x
        imbalance = terms.sums(terms.weights * duals) - self.linear - slope
        # A dual near zero is as uncertain as one at the nearer end of its range.
        sizes = terms.weights * (np.abs(duals) + np.minimum(terms.levels, 1 - terms.levels))
        size = self.coarseness * (terms.sizes.sums(sizes) + self.linear_size) + np.abs(slope)
        is_off = ~(np.abs(imbalance) <= _BALANCED * size)
        return float(np.sum(imbalance[is_off] / self.ridge[is_off] * imbalance[is_off]) / 2)
