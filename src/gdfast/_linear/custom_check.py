"""What a fit of a user's loss must also rule out: a saddle, a plateau and an endless fall."""

from functools import partial
from typing import cast

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.data import Data
from gdfast._data.merging import add_each
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._linear.clipping import predictions
from gdfast._linear.gains import open_gains
from gdfast._linear.objective import RowObjective
from gdfast._losses.custom import Custom
from gdfast._losses.penalty import Penalty
from gdfast._solvers.monitor import Outcome
from gdfast._types import Floats, Indices

_LONG_MOVE = 0.01  # of the loss's scale
_PATIENCE = 8  # After so many long moves that gain nothing, the run is following an asymptote.
_MOST_PARAMETERS = 3000  # The eigenvalues of a larger Hessian would take minutes.
_FLAT = 1e-12  # A direction with this share of the largest curvature has none.
_LEVEL = 1e-6  # The concave rows must leave this share of the curvature in every direction.
_MOST_LEVEL = (
    0.5  # If more of the rows are on a plateau, they are no outliers: the fit missed them.
)
_STRAIGHT = 1e-3  # A row's slope changes by less than this share over the loss's scale.
_ROWS_EACH = 2  # Errors need so many curved rows for each parameter.
_FAR = 2.0 ** np.array([0, 2, 5, 10, 20, 40, 80])  # Each gap is wider than the one before.
UNBOUNDED = (
    "Stalled: the objective falls without end, so it has no minimum. Check the sign of the loss: "
    "it must be lower for a better fit, as the negative of a log likelihood is."
)
_PLATEAU = (
    "Stalled on a plateau: {} so far from the fit that the loss is flat there. Give the loss a "
    "scale that suits the residuals, or start nearer, as with init=gdfast.fit(X, y)."
)
_ENDLESS = (
    "Stalled: the objective has levelled off, but some predictions keep moving, so the loss may "
    "have no minimum on these rows. A penalty such as l2=1e-4 holds all but the intercept."
)
_SADDLE = (
    "Stalled: the gradient is zero, but the objective does not curve upwards in every direction, "
    "so this may be a saddle. Start elsewhere with init, or add l2."
)
_TOO_LARGE = (
    "Stalled: the gradient is zero, but the loss is not convex in some rows, and with over "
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
            self.doubt = self._doubt_of_minimum(x, True)
        elif is_near and not family.is_convex:  # On a plateau, rounding keeps the steps long.
            self.doubt = self._doubt_of_minimum(x, False)
        return Outcome.STALLED if self.doubt else outcome

    def falls_without_end(self, x: Floats, step: Floats) -> bool:
        """Whether the objective loses ever more along the step, however far that is followed."""
        rows, bounds = self.rows, self.penalty.bounds
        if not (move := rows.gather(partial(_largest_margin, step), max)):
            return False
        own = ScaledRows(rows.data, rows.fit_intercept, rows.units, rows.family)
        objective, fall = RowObjective(own, self.penalty), 0.0
        before = objective.value_at(rows.units.user_of(x))
        reach = max(move, rows.family.parameter, rows.gather(partial(_largest_margin, x), max))
        for length in _FAR * (reach / move):
            far = rows.units.user_of(x + length * step)
            if bounds:
                far[1:] = np.clip(far[1:], *bounds)
            if (value := objective.value_at(far)) == -np.inf:
                break
            if not before - value > fall:
                return False
            before, fall = value, before - value
        self.doubt = UNBOUNDED
        return True

    def _doubt_of_minimum(self, x: Floats, is_last: bool) -> str:
        """Until the last iterate it looks only for a plateau, as the steps may leave a saddle."""
        rows, penalty = self.rows, self.penalty
        level, n_concave = rows.gather(partial(_survey, x), add_each)
        if level > _MOST_LEVEL:
            return _PLATEAU.format(f"{level:.0%} of the rows are")
        coef = rows.units.user_of(x)[1:]
        if penalty.bounds:
            penalty.snap(coef[None])
        is_held = penalty.is_at_bound(coef) | ((coef == 0) & np.greater(penalty.l1, 0))
        free = np.flatnonzero(np.r_[rows.fit_intercept, ~is_held])
        if not (len(free) and (level or (n_concave and is_last))):
            return ""
        if len(free) > _MOST_PARAMETERS:
            return _TOO_LARGE if is_last else ""
        columns = free[free > 0] - 1
        convex, concave = rows.gather(partial(_hessians, x, columns), add_each)
        own = slice(not rows.fit_intercept, None)
        convex, concave = convex[own, own], concave[own, own]
        total = convex + concave + np.diag(penalty.ridge_in(rows.units)[free])
        scale = np.where(total.diagonal() > 0, total.diagonal(), 1) ** -0.5
        sizes, axes = np.linalg.eigh(total * scale * scale[:, None])
        is_kept = sizes > _FLAT * sizes[-1]
        if level and not is_kept.all():
            # Dependent columns leave flat directions too, but those move no prediction.
            flat = axes[:, ~is_kept] * scale[:, None]
            gram = rows.gather(partial(_gram, columns))[own, own]
            if (np.sum(flat * (gram @ flat), axis=0) > _LEVEL * (gram.diagonal() @ flat**2)).any():
                return _PLATEAU.format("all the rows that bear on some coefficient are")
        whitener = axes[:, is_kept] / np.sqrt(sizes[is_kept]) * scale[:, None]
        # The Hessian is the total less twice the concave part.
        share = np.linalg.eigvalsh(whitener.T @ concave @ whitener).max(initial=0)
        return "" if 1 - 2 * share > _LEVEL or not is_last else _SADDLE


def few_curved_rows(rows: ScaledRows, x: Floats) -> str:
    """Why there are no errors, if the loss is straight in all rows but those that the fit is on.

    Such a fit passes through a row for each parameter, so those say nothing of the Hessian.
    """
    n_straight, n = rows.gather(partial(_count_straight, x)), rows.data.n_weighted
    if n - n_straight >= min(_ROWS_EACH * len(x), n / 2):
        return ""
    return (
        f"the loss curves in only {n - n_straight:,} of the {n:,} rows, as its scale is far below "
        "the size of the residuals. Give it a larger scale, or use gdfast.Quantile"
    )


def _count_straight(x: Floats, rows: ScaledRows) -> int:
    slopes, curvatures = rows.row_terms(x)
    is_straight = np.abs(curvatures) * rows.family.parameter < _STRAIGHT * np.abs(slopes)
    return int(np.count_nonzero(is_straight))


def _largest_move(step: Floats, rows: ScaledRows) -> float:
    """In scales of the loss. Rows at a limit are left out, as the `SeparationCheck` judges them."""
    exists, is_open = open_gains(rows)
    largest = np.abs(rows.margins(step)).max(initial=0, where=exists & ~is_open)
    return float(largest) / rows.family.parameter


def _largest_margin(step: Floats, rows: ScaledRows) -> float:
    return float(np.abs(rows.margins(step)).max(initial=0, where=open_gains(rows)[0]))


def _survey(x: Floats, rows: ScaledRows) -> tuple[float, int]:
    """The share of the weight that is on a plateau, and the number of concave rows."""
    data, family = rows.data, cast("Custom", rows.family)
    is_level = family.is_on_plateau(data, predictions(rows.units.user_of(x), data))
    level = float(np.average(is_level, weights=data.weight)) * data.share if is_level.any() else 0.0
    return level, int(np.count_nonzero(_curvatures(x, rows) < 0))


def _curvatures(x: Floats, rows: ScaledRows) -> Floats:
    """The true ones, without the damping of a run."""
    plain = ScaledRows(rows.data, rows.fit_intercept, rows.units, rows.family)
    return plain.row_terms(x).curvatures[0]


def _hessians(x: Floats, columns: Indices, rows: ScaledRows) -> tuple[Floats, Floats]:
    """That of the convex rows and minus that of the concave ones, for the intercept and columns."""
    curvatures = _curvatures(x, rows)
    convex, concave = (
        _products(np.maximum(c, 0), columns, rows) for c in (curvatures, -curvatures)
    )
    return convex, concave


def _gram(columns: Indices, rows: ScaledRows) -> Floats:
    weight = rows.data.weight
    return _products(np.ones(rows.data.n_rows) if weight is None else weight, columns, rows)


def _products(weight: Floats, columns: Indices, rows: ScaledRows) -> Floats:
    if not weight.any():
        return np.zeros((len(columns) + 1,) * 2)
    data = rows.data if len(columns) == rows.data.n_cols else with_columns(rows.data, columns)
    weighted = Data(data.X, data.y, weight / weight.max(), data.n_threads)
    scaled = ScaledRows(weighted, rows.fit_intercept, rows.units.of_columns(columns))
    return Gram(scaled, False).hessian * weight.sum()
