"""Other losses on a stream: Newton's method on the latest rows plus a quadratic for the earlier.

Once a block is fitted, its loss is replaced by its expansion about that fit. The error is of third
order in how far the fit moves afterwards, so while that may be far, some rows are held back.
"""

from typing import NamedTuple

import numpy as np

from gdfast._linear.optimality import NewtonCriterion
from gdfast._linear.pilot import huber_threshold
from gdfast._linear.starts import null_model
from gdfast._linear.steering import Factored
from gdfast._linear.sweeps import row_curvatures
from gdfast._linear.units import measure
from gdfast._objectives.data import Data
from gdfast._objectives.hessians import DenseHessians
from gdfast._objectives.losses import SQUARED, Loss
from gdfast._objectives.merging import Extent, join
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor, NonFiniteStart
from gdfast._solvers.newton import newton
from gdfast._streams.expansion import Expansion, hold_back, smoothed_hessian
from gdfast._types import Floats

_LEAST_ROWS = 4096
_ROWS_PER_PARAMETER = 40
_MOST_ENTRIES = 1 << 23
_PRIOR_ROWS = 1e-12  # a ridge worth so many rows, for directions that no row has shown yet
_FIRST_TOL, _TOL = 1e-8, 1e-5  # a last, unchecked Newton step about squares the gap
_MAX_ITER = 40  # separated rows would go on for longer, to no purpose
_SETTLED_VARIANCE = 1e-3  # of a typical linear prediction
_SETTLED_MOVE = 0.2  # of any linear prediction, over one block
_OUTLYING = 40  # times the mean squared length of a row; such rows pull the fit about for long
_HOPELESS = 3  # times the null objective


class Estimate(NamedTuple):
    parameters: Floats
    objective: float
    grad_norm: float
    n_iter: int


class Past(NamedTuple):
    """All that is left of the rows that are gone."""

    extent: Extent
    n_rows: int
    loss: Loss
    expansion: Expansion
    estimate: Estimate
    kept: Data | None

    def has_units(self, more: int) -> bool:
        """Whether the units will do. They are measured each time that the rows have doubled."""
        is_doubled = (self.n_rows + more).bit_length() > self.n_rows.bit_length()
        return not is_doubled and bool(self.extent.reach[1:].all())


class Renewal:
    takes_any_number = True

    def __init__(self, n_cols: int, loss: Loss, l2: float, l1: float, fit_intercept: bool) -> None:
        self.loss, self.l2, self.l1, self.fit_intercept = loss, l2, l1, fit_intercept
        wanted = _ROWS_PER_PARAMETER * loss.outputs * (n_cols + 1)
        self.capacity = max(min(wanted, _MOST_ENTRIES // (n_cols + 1)), _LEAST_ROWS)
        self.past: Past | None = None

    def absorb(self, parts: list[Data]) -> None:
        """All of them, or after an error none."""
        past = self.past
        for data in parts:
            start = 0
            while start < data.n_rows:  # rows that are held back are joined to a copy of the next
                is_cut = past and past.kept and data.n_rows - start >= 8 * self.capacity
                stop = start + 4 * self.capacity if is_cut else data.n_rows
                past = self.extend(
                    past, data if stop - start == data.n_rows else data.slice(start, stop)
                )
                start = stop
        self.past = past

    def extend(self, past: Past | None, data: Data) -> Past:
        loss = past.loss if past else self._first_loss(data)
        if past and past.has_units(data.n_rows):
            extent = past.extent._replace(weight=data.total_weight)
        else:
            extent = self._extent(data)
        n_rows, target = data.n_rows, (extent.centre[0], extent.reach[0])
        if past:
            extent, n_rows = past.extent.merge(extent), n_rows + past.n_rows
            target = past.expansion.units[2], 1 / past.expansion.units[3]
            data = join([past.kept, data]) if past.kept else data
        data.share = data.total_weight / extent.weight
        rows = RowObjective(data, self.l2, self.fit_intercept, loss, self.l1)
        rows.use_units(extent.centre[1:], extent.reach[1:], *target)
        null = null_model(rows)
        rows.add_ridge(_PRIOR_ROWS * null.curvature / n_rows)
        earlier = (past.expansion, past.extent.weight / extent.weight) if past else None
        if earlier:
            earlier[0].add_to(rows, earlier[1])
        estimate = _fit(rows, past.estimate if past else None, null.parameters)
        x, kept = rows.coordinates_of(estimate.parameters), None
        H = smoothed_hessian(x, rows, earlier) if loss.name == "huber" else None
        expansion = Expansion.about(x, rows, H)
        if loss.name != "huber" and not _is_settled(x, rows, expansion, past, n_rows):
            expansion, kept = hold_back(expansion, x, rows, self.capacity, n_rows)
        return Past(extent, n_rows, loss, expansion, estimate, kept)

    def _extent(self, data: Data) -> Extent:
        moments = measure(RowObjective(data, 0, self.fit_intercept))
        centre, scale, y_centre, y_factor = moments.objective.units
        means, squares, _ = moments.columns
        spread = np.sqrt(np.maximum(squares - means**2, 0))
        means[0], spread[0] = moments.y_mean, np.sqrt(2 * moments.baseline)
        centre, scale = np.concatenate([[y_centre], centre]), np.concatenate([[y_factor], scale])
        return Extent(data.total_weight, centre + means / scale, spread / scale)

    def _first_loss(self, data: Data) -> Loss:
        """A bare Huber loss takes its threshold from the first block."""
        if self.loss.name != "huber" or self.loss.delta:
            return self.loss
        squared = RowObjective(data, self.l2, self.fit_intercept, SQUARED, self.l1)
        return self.loss._replace(delta=huber_threshold(squared, allows_few=True))


def _fit(rows: RowObjective, last: Estimate | None, null: Floats) -> Estimate:
    """From the last estimate, unless the new rows are far from it."""
    steering = Factored(DenseHessians(rows, False), False, 0)
    start = np.clip(null, -20, 20) if rows.loss.name in ("logistic", "multinomial") else null
    if last:
        value, usual = rows.start_value(last.parameters), last.objective * rows.units[3] ** 2
        if value <= _HOPELESS * usual or value <= rows.start_value(start):
            start = last.parameters
    criterion = NewtonCriterion(steering, _TOL if last else _FIRST_TOL, -1, None, None, True)
    run = Monitor(rows, criterion, _MAX_ITER, -1, False, None, None)
    newton(rows, steering, LineSearch(rows), run, start, polish=True)
    if not run.is_representable():
        raise NonFiniteStart
    n_iter = run.n_iter + (last.n_iter if last else 0)
    return Estimate(run.x, run.value, run.history()[1].item(-1), n_iter)


def _is_settled(
    x: Floats, rows: RowObjective, expansion: Expansion, past: Past | None, n_rows: int
) -> bool:
    diagonal = expansion.H.diagonal()
    curvature = diagonal[:: rows.width].min() if rows.fit_intercept else diagonal.mean()
    if rows.loss.name == "poisson":  # counts may be in any units, and vary more than they should
        curvature = min(curvature, 1)
    if past is None or rows.width > _SETTLED_VARIANCE * n_rows * curvature:
        return False
    if past.kept and row_curvatures(rows).max() > _OUTLYING * rows.width:
        return False
    moves = rows.margins(x - rows.coordinates_of(past.estimate.parameters))
    return bool(np.abs(moves).max() <= _SETTLED_MOVE)
