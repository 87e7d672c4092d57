"""Paths of least squares from a Gram matrix, which take no pass over the rows.

A Gram matrix squares the condition of the columns, and an objective taken from it is a difference
of large terms. Both errors are bounded here, so that the rows can be used where they matter.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._data.merging import add_each
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import evaluate_together
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.newton_step import FactoredStep
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._paths.continuation import minimise_quadratic
from gdfast._paths.follower import with_proximal_steps
from gdfast._paths.points import Points
from gdfast._types import Floats

_MOST_COLUMNS = 1500  # With more, a Gram matrix in memory costs more than the passes that it saves.
_ROUNDING = 1e-15  # A Gram matrix's entries have about this relative error.
_WORST_CONDITION = 1e8  # Up to this, one step with an exact gradient leaves only rounding.
_EIGEN_CONDITION = 1e5  # Eigenvalues are accurate only beside the greatest of them.
_ONE_STEP_CONDITION = 1e3  # Beyond this, the damping of a step would show, so a second follows.


class Accuracy(NamedTuple):
    """The errors allowed: in the coefficients, over their standard errors; and in the objective."""

    coefficients: float
    objective: float


FOR_A_FIT, FOR_A_SCORE = Accuracy(1e-9, 1e-12), Accuracy(1e-7, 1e-9)


def gram_pays(problem: Problem) -> bool:
    data = problem.data
    is_tall = data.n_weighted > problem.width and problem.prefers_hessian(NO_PENALTY)
    is_narrow = data.n_cols <= _MOST_COLUMNS or not data.is_in_memory
    return problem.family.is_quadratic and is_tall and is_narrow


def losses_on(products: Floats, table: Floats) -> tuple[Floats, Floats]:
    """The mean loss for each row of parameters, and a bound on its rounding."""
    table = np.c_[table, np.full(len(table), -1.0)]
    losses = np.einsum("ij,ij->i", table @ products, table) / 2
    return np.maximum(losses, 0), _ROUNDING * np.square(table) @ products.diagonal()


class GramPath:
    """`condition` is that of the Gram matrix's independent columns. x is in its units."""

    def __init__(self, gram: Gram, condition: float, penalty: Penalty, strengths: Floats) -> None:
        self.gram, self.condition, self.products = gram, condition, gram.products
        self.penalty, self.strengths = penalty, strengths
        self.unit = with_proximal_steps(penalty, gram.rows.width - 1)
        hessians = DenseHessians(RowObjective(gram.rows, self.unit), False)
        hessians.seed(gram, [1.0])
        self.step = FactoredStep(hessians, False, 0.0)
        self.table = np.zeros((len(strengths), gram.rows.width))

    def solve(self, start: Floats) -> bool:
        """From the user's parameters. False if the matrix is too ill-conditioned for any answer."""
        if not (self._solve_ridges() or self._solve_in_turn(start)):
            return False
        self.losses, self.rounding = losses_on(self.products, self.table)
        return True

    def _solve_ridges(self) -> bool:
        """Solve at all the strengths by one eigendecomposition, if that is accurate."""
        if not self.penalty.is_smooth or self.penalty.has_free_columns:
            return False
        means, y_mean = self.products[0, 1:-1], self.products[0, -1]
        scale = self.penalty.ridge_in(self.gram.rows.units)[1:] ** -0.5
        H = (self.products[1:-1, 1:-1] - np.outer(means, means)) * scale * scale[:, None]
        if not (H.size and np.isfinite(H).all()):
            return False
        values, axes = np.linalg.eigh(H)
        least, greatest = values[[0, -1]] + self.strengths[-1]
        if not (self.strengths[-1] > 0 and greatest < _EIGEN_CONDITION * least):
            return False
        self.condition = max(self.condition, greatest / least)
        along_axes = (self.products[1:-1, -1] - means * y_mean) * scale @ axes
        coef = along_axes / np.add.outer(self.strengths, values) @ axes.T * scale
        self.table = np.c_[y_mean - coef @ means, coef]
        return self.condition < _WORST_CONDITION

    def _solve_in_turn(self, start: Floats) -> bool:
        extended = np.r_[self.gram.rows.units.coordinates_of(start), -1]
        x, slopes = extended[:-1], self.products[:-1]
        for k, strength in enumerate(self.strengths.tolist()):
            penalty = self.unit.times(strength)
            self._step(penalty, x, slopes @ extended)
            if not (strength and self.condition < _WORST_CONDITION):
                return False
            if self.condition > _ONE_STEP_CONDITION:
                self._step(penalty, x, slopes @ extended)
            self.table[k] = x
        return True

    def _step(self, penalty: Penalty, x: Floats, gradient: Floats) -> None:
        minimise_quadratic(self.step, penalty, x, gradient, self.gram.baseline)
        # On dependent columns any of a lasso's optima will do, but a ridge has only one.
        if not (pivot := self.step.least_pivot) or not self.penalty.has_lasso:
            self.condition = max(self.condition, 1 / pivot if pivot else np.inf)

    def is_within(self, accuracy: Accuracy, n_rows: int) -> bool:
        """A standard error has the length sqrt(2 * loss / n) in the Hessian's norm."""
        squared_errors = _ROUNDING * self.rounding * self.condition
        are_settled = squared_errors <= accuracy.coefficients**2 * 2 * self.losses / n_rows
        return bool(are_settled.all() and (self.rounding <= accuracy.objective * self.losses).all())

    def refine(self) -> None:
        """Take one more step at every point, with gradients from one pass over the rows."""
        losses, gradients = self.gram.rows.gather(partial(_evaluate, self.table), add_each)
        for k, strength in enumerate(self.strengths.tolist()):
            before = self.table[k].copy()
            self._step(self.unit.times(strength), self.table[k], gradients[k])
            change = self.table[k] - before
            losses[k] += change @ (gradients[k] + self.products[:-1, :-1] @ change / 2)
        self.losses = np.maximum(losses, 0)

    def points(self) -> Points:
        units, points = self.gram.rows.units, Points(self.strengths, self.table.shape[1])
        points.parameters = units.user_of(self.table)
        self.penalty.snap(points.parameters[:, 1:])
        penalties = self.strengths * self.penalty.values(points.parameters[:, 1:])
        points.objective = self.losses / units.y_factor / units.y_factor + penalties
        return points

    def grad_norms(self, coef: Floats) -> Floats:
        """In the user's units, over the parameters that no bound or kink holds."""
        units, strengths = self.gram.rows.units, self.strengths[:, None]
        own = self.table @ self.products[:-1, :-1] - self.products[-1, :-1]
        slopes = (own[:, 1:] / units.scale + own[:, :1] * units.centre) / units.y_factor
        slopes += strengths * (self.penalty.l2 * coef + self.penalty.l1 * np.sign(coef))
        slopes *= (coef != 0) & ~self.penalty.is_at_bound(coef)
        return np.hypot.reduce(np.c_[own[:, 0] / units.y_factor, slopes], axis=1, initial=0)


def _evaluate(table: Floats, rows: ScaledRows) -> tuple[Floats, Floats]:
    return evaluate_together(rows, [rows] * len(table), table)
