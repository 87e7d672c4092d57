"""What a fit of a user's loss must also rule out: a saddle, and a fall that never ends."""

from functools import partial

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.data import Data
from gdfast._data.merging import add_each
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._linear.gains import open_gains
from gdfast._losses.penalty import Penalty
from gdfast._solvers.monitor import Outcome
from gdfast._types import Floats, Indices

_LONG_MOVE = 0.01  # of the loss's scale
_PATIENCE = 8  # After so many long moves that gain nothing, the run is following an asymptote.
_MOST_PARAMETERS = 3000  # The eigenvalues of a larger Hessian would take minutes.
_FLAT = 1e-12  # A direction with this share of the largest curvature has none.
_LEVEL = 1e-6  # The concave rows must leave this share of the curvature in every direction.
_ENDLESS = (
    "Stalled: the objective has levelled off, but some predictions keep moving, so the loss may "
    "have no minimum on these rows. A penalty such as l2=1e-4 holds all but the intercept."
)
_SADDLE = (
    "Stalled: the gradient is zero, but the objective does not curve upwards in every direction, "
    "so this may be a saddle. Start elsewhere with init, or add l2."
)
_TOO_LARGE = (
    "Stalled: the gradient is zero, but the loss is concave in some rows, and with over "
    f"{_MOST_PARAMETERS:,} parameters in use a minimum cannot be told from a saddle."
)


class CustomCheck:
    """It has the last word after a `SeparationCheck`. `doubt` says why it ended a run."""

    def __init__(self, rows: ScaledRows, penalty: Penalty) -> None:
        self.rows, self.penalty, self.n_long, self.doubt = rows, penalty, 0, ""

    def __call__(self, outcome: Outcome, x: Floats, step: Floats, is_near: bool) -> Outcome:
        family = self.rows.family
        may_fall = self.penalty.has_free_columns or not family.has_best_constant
        is_long = is_near and outcome != Outcome.CONVERGED and may_fall
        is_long = is_long and self.rows.gather(partial(_largest_move, step), max) > _LONG_MOVE
        self.n_long, self.doubt = self.n_long + 1 if is_long else 0, ""
        if self.n_long > _PATIENCE:
            self.doubt = _ENDLESS
        elif outcome == Outcome.CONVERGED and not family.is_convex:
            self.doubt = self._doubt_of_minimum(x)
        return Outcome.STALLED if self.doubt else outcome

    def _doubt_of_minimum(self, x: Floats) -> str:
        rows, penalty = self.rows, self.penalty
        coef = rows.units.user_of(x)[1:]
        if penalty.bounds:
            penalty.snap(coef[None])
        is_held = penalty.is_at_bound(coef) | ((coef == 0) & np.greater(penalty.l1, 0))
        free = np.flatnonzero(np.r_[rows.fit_intercept, ~is_held])
        if not (len(free) and rows.gather(partial(_count_concave, x))):
            return ""
        if len(free) > _MOST_PARAMETERS:
            return _TOO_LARGE
        columns = free[free > 0] - 1
        convex, concave = rows.gather(partial(_hessians, x, columns), add_each)
        own = slice(not rows.fit_intercept, None)
        convex, concave = convex[own, own], concave[own, own]
        total = convex + concave + np.diag(penalty.ridge_in(rows.units)[free])
        scale = np.where(total.diagonal() > 0, total.diagonal(), 1) ** -0.5
        sizes, axes = np.linalg.eigh(total * scale * scale[:, None])
        is_kept = sizes > _FLAT * sizes[-1]
        whitener = axes[:, is_kept] / np.sqrt(sizes[is_kept]) * scale[:, None]
        # The Hessian is the total less twice the concave part.
        share = np.linalg.eigvalsh(whitener.T @ concave @ whitener).max(initial=0)
        return "" if 1 - 2 * share > _LEVEL else _SADDLE


def _largest_move(step: Floats, rows: ScaledRows) -> float:
    """In scales of the loss. Rows at a limit are left out, as the `SeparationCheck` judges them."""
    exists, is_open = open_gains(rows)
    largest = np.abs(rows.margins(step)).max(initial=0, where=exists & ~is_open)
    return float(largest) / rows.family.parameter


def _count_concave(x: Floats, rows: ScaledRows) -> int:
    return int(np.count_nonzero(_curvatures(x, rows) < 0))


def _curvatures(x: Floats, rows: ScaledRows) -> Floats:
    """The true ones, without the damping of a run."""
    plain = ScaledRows(rows.data, rows.fit_intercept, rows.units, rows.family)
    return plain.row_terms(x).curvatures[0]


def _hessians(x: Floats, columns: Indices, rows: ScaledRows) -> tuple[Floats, Floats]:
    """That of the convex rows and minus that of the concave ones, for the intercept and columns."""
    curvatures, units = _curvatures(x, rows), rows.units.of_columns(columns)
    data = rows.data if len(columns) == rows.data.n_cols else with_columns(rows.data, columns)

    def products(weight: Floats) -> Floats:
        if not weight.any():
            return np.zeros((len(columns) + 1,) * 2)
        weighted = Data(data.X, data.y, weight / weight.max(), data.n_threads)
        return Gram(ScaledRows(weighted, rows.fit_intercept, units), False).hessian * weight.sum()

    return products(np.maximum(curvatures, 0)), products(np.maximum(-curvatures, 0))
