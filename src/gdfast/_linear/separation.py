"""Whether the likelihood has no maximum, because some direction only ever improves it.

`gains.py` defines a row's gain, and which gains are perfect or held. A direction of separation
changes no held gain, lowers no perfect one, and raises at least one. So it lies in the null space
of the held rows, which is usually empty. If not, the perfect rows within that null space pose a
smaller problem of the same kind.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import NamedTuple, Protocol

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import greatest
from gdfast._data.tables import row_slices
from gdfast._design.design import Design
from gdfast._design.geometry import Geometry
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._linear.custom_check import CustomCheck
from gdfast._linear.gains import Iterate, gains, open_gains, split_gains
from gdfast._linear.preconditioners import Block
from gdfast._linear.separation_search import Undecided, search_direction
from gdfast._losses.penalty import Penalty
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats

_SHORT_MOVE = 0.1  # The quadratic model holds for a step that moves no prediction by more spans.
PERFECT = 1e-8  # A separated run has brought its rows' weighted slopes far below this.
_NULL = 1e-11  # A null direction may have this share of its variance in the held rows.
ROUNDING = 1e-7  # A gain below this share of the largest one counts as zero.
_RESIDUAL_MARGIN = 10  # Correlated columns let a slope of so many residuals hide in the residual.
_LEAST_VISIBLE = 1e-6  # A slope below this share of a perfect one is lost in the gradient.
_NAMED = 1e-5  # A column is named if it has at least this share of a direction.


class Separation(NamedTuple):
    """`direction` is in the objective's units, and `change` is the same in the user's.

    `columns` take part in it, those with the largest parts first. If counting found it, `levels`
    has those of each factor, by its first column.
    """

    direction: Floats
    change: Floats
    columns: tuple[int, ...]
    levels: dict[int, Array] | None = None


class FreeFit(Protocol):
    @property
    def separation(self) -> Separation | None: ...
    @property
    def is_undecided(self) -> bool: ...


class _RowReport(NamedTuple):
    """What the rows say of an iterate and its step."""

    largest_move: float
    least_gain: float = -np.inf  # It is that at the iterate, and known if all gains are open.
    n_perfect: int = 0
    least_slope: float = np.inf  # It is that of the open gains.

    def merge(self, other: "_RowReport") -> "_RowReport":
        return _RowReport(
            max(self.largest_move, other.largest_move),
            min(self.least_gain, other.least_gain),
            self.n_perfect + other.n_perfect,
            min(self.least_slope, other.least_slope),
        )


class SeparationCheck:
    """Looks at the rows for `NewtonCriterion`, and keeps the `separation` that it finds.

    With a `geometry` it finds the null space outright. `separate(A)` is then a direction v for
    which A.X @ v is at least zero and not all zero, or None. Without one it runs a search, helped
    by any dense `block`, which may leave it `is_undecided`. Under a penalty, the answer comes from
    `fit_free`, which fits only the columns that are left free.
    """

    def __init__(
        self,
        rows: ScaledRows,
        penalty: Penalty,
        geometry: Geometry | None,
        block: Block | None,
        separate: "Callable[[Data], Floats | None]",
        fit_free: "Callable[[], FreeFit | None]",
    ) -> None:
        self.rows, self.geometry, self.block, self.separate = rows, geometry, block, separate
        self.separation: Separation | None = None
        self.penalty, self.fit_free = penalty, fit_free
        self.is_possible = rows.family.can_separate and (penalty.is_zero or _is_cone(penalty))
        self.n_searched, self.is_undecided = -1, False
        self.custom = CustomCheck(rows, penalty) if rows.family.is_custom else None

    def __call__(
        self, x: Floats, step: Floats, is_near: bool, unit: float, residual: float
    ) -> Outcome:
        """SEPARATED, CONVERGED if the step from x shows an optimum, STALLED or RUNNING.

        A direction is reported only once the value `is_near` its infimum, on the scale of `unit`.
        `residual` is the length of that part of the gradient which the step leaves unsolved.
        """
        rows, at = self.rows, Iterate(x, PERFECT * unit)
        look = partial(_report, at if self.is_possible else None, step)
        report = rows.gather(look, _RowReport.merge)
        is_short = report.largest_move <= _SHORT_MOVE * rows.family.curvature_span
        # A short step rules out separation only for rows that are too steep for it to have missed.
        sees_every_row = self._sees_every_direction() or report.least_slope > max(
            _RESIDUAL_MARGIN * residual, _LEAST_VISIBLE * at.perfect
        )
        direction = None
        try:
            if is_near and not self.is_possible:
                direction = self._free_direction
            elif is_near and not (self.geometry is None and is_short and sees_every_row):
                direction = self._find_direction(at, step, report)
                sees_every_row = sees_every_row or residual <= at.perfect
            elif self.geometry and is_short and not sees_every_row:
                # Separated rows that have overshot no longer move, while the others still do.
                direction, self.n_searched = self._find_direction(at, step, report), -1
        except Undecided:
            self.is_undecided = True
            return Outcome.STALLED
        if direction is not None and not is_near:
            return Outcome.RUNNING
        if direction is not None:
            change = rows.units.user_of(direction)
            self.separation = Separation(direction, change, self._name_columns(direction))
            return Outcome.SEPARATED
        is_certain = sees_every_row or self.geometry is not None
        if self.penalty.has_free_columns and not self.is_possible and rows.family.can_separate:
            is_certain = is_near
        outcome = Outcome.CONVERGED if is_short and is_certain else Outcome.RUNNING
        return self.custom(outcome, x, step, is_near) if self.custom else outcome

    def _sees_every_direction(self) -> bool:
        """Whether an inexact step is known to have missed no direction, however flat its rows."""
        return False

    @cached_property
    def _free_direction(self) -> "Floats | None":
        """With only the intercept free, it takes targets all at one limit to leave no optimum."""
        rows, family = self.rows, self.rows.family
        if rows.fit_intercept and family.can_separate:
            targets = rows.data.summary()
            if side := (targets.low == family.upper_limit) - (targets.high == family.lower_limit):
                return side * np.eye(1, rows.size)[0]
        found = self.fit_free() if rows.family.can_separate else None
        if found and found.is_undecided:
            raise Undecided
        if not (found and found.separation):
            return None
        change = np.zeros((rows.outputs, rows.width))
        change[:, np.r_[True, self.penalty.is_free]] = found.separation.change.reshape(
            len(change), -1
        )
        return rows.units.coordinates_of(change).ravel()

    def _find_direction(self, at: Iterate, step: Floats, report: _RowReport) -> "Floats | None":
        if report.least_gain > 0:  # Every row is on its own side, so x itself separates them.
            return at.x
        if report.n_perfect in (0, self.n_searched):  # No row has become perfect since last time.
            return None
        self.n_searched = report.n_perfect
        if self.geometry is None:
            return self._search(at, step)
        return self._within_null_space(self.geometry, at, step)

    def _within_null_space(self, geometry: Geometry, at: Iterate, step: Floats) -> "Floats | None":
        null = self._null_space(geometry, at)
        if not len(null):
            return None
        # The iterate and the step have mostly followed any such direction, so they are tried first.
        coordinates, *_ = np.linalg.lstsq(null.T, np.c_[at.x, step], rcond=None)
        for guess in coordinates.T @ null:
            if self._is_proof(at, guess):
                return guess
        rows_of = self.rows.blueprint()
        largest = self.rows.gather(
            lambda part: np.abs(_perfect_gains(part, at, null)).max(initial=0), max
        )

        def as_successes(part: Data) -> Data | None:
            table = _perfect_gains(rows_of(part), at, null)
            table[np.abs(table) <= ROUNDING * largest] = 0
            table = table[table.any(axis=1)]
            return Data(table, np.ones(len(table))) if len(table) else None

        successes = self.rows.data.derive(as_successes)
        found = self.separate(successes) if successes else None
        return None if found is None else found @ null

    def _search(self, at: Iterate, step: Floats) -> "Floats | None":
        return search_direction(self.rows, at, self.block, self.penalty.bounds)

    def _held_rows(self, at: Iterate) -> Data | None:
        rows_of = self.rows.blueprint()

        def held_rows(part: Data) -> Data | None:
            weight = np.asarray(split_gains(rows_of(part), at).held.any(axis=0), np.float64)
            zeros = np.zeros(part.n_rows)
            return Data(part.X, zeros, weight, part.n_threads) if weight.any() else None

        return self.rows.data.derive(held_rows)

    def _is_proof(self, at: Iterate, direction: Floats) -> bool:
        def extremes(part: ScaledRows) -> Floats:
            found, (perfect, held) = gains(part, direction), split_gains(part, at)
            sets = found[perfect], -found[perfect], np.abs(found[held])
            return np.array([values.max(initial=0) for values in sets])

        gain, loss, held_change = self.rows.gather(extremes, greatest)
        return bool(gain > 0 and max(loss, held_change) <= ROUNDING * gain)

    def _null_space(self, geometry: Geometry, at: Iterate) -> Floats:
        """The directions, one per row, that change some prediction but none of the held gains."""
        rows, whole = self.rows, Whitened(geometry, self.rows.outputs)
        # These rows get units of their own, or an extreme row elsewhere would make them look alike.
        others = self._held_rows(at)
        if others is None:
            return whole.basis
        own = Design(others, rows.fit_intercept).geometry()

        def converted(vectors: Floats) -> Floats:
            return rows.units.coordinates_of(own.units.user_of(vectors))

        null: Array = np.empty((0, rows.size))
        if own.project and own.rank < geometry.rank:
            axes = np.eye(rows.width)[list(np.add(own.dependent_columns, 1))]
            unseen = converted(np.array([axis - own.project(axis) for axis in axes]))
            # A column that is empty in these rows has an arbitrary unit there. Rescaling each
            # vector to a unit step of its column in all the rows keeps them comparable in size.
            unseen *= (rows.units.scale / own.units.scale)[list(own.dependent_columns), None]
            if geometry.project:  # What changes no prediction at all is left out.
                unseen = np.array([geometry.project(vector) for vector in unseen])
            *_, V = np.linalg.svd(unseen, full_matrices=False)
            null = np.kron(whole.contrasts.T, V[: geometry.rank - own.rank])
        if rows.outputs > 1:  # A row may also hold its gains over some classes and not others.
            whitened = Whitened(own, rows.outputs)
            products = rows.gather(partial(_held_products, whitened, at)) / others.total_weight
            values, vectors = np.linalg.eigh(products)
            null = np.vstack([null, converted(vectors[:, values <= _NULL].T @ whitened.basis)])
        return null

    def _name_columns(self, direction: Floats) -> tuple[int, ...]:
        rows = self.rows
        table = direction.reshape(rows.outputs, -1)
        parts = np.ptp(table, axis=0) if rows.outputs > 1 else np.abs(table[0])
        order = np.argsort(-parts[1:], kind="stable")
        named = order[parts[1 + order] > _NAMED * parts.max()]
        if rows.family.has_proportions and rows.fit_intercept and not rows.data.is_sparse:
            # If one column splits the classes cleanly, the direction involves all the others too.
            high, negated_low = rows.data.gather(_class_ranges, greatest)
            alone = (high[0] < -negated_low[1]) | (high[1] < -negated_low[0])
            alone &= self.penalty.is_unconstrained
            named = named if not alone.any() else np.flatnonzero(alone)
        return tuple(named.tolist())


def _is_cone(penalty: Penalty) -> bool:
    """Whether there is no penalty, and the bounds only fix the signs of some coefficients."""
    if penalty.bounds is None or penalty.has_lasso or penalty.has_ridge:
        return False
    return bool(penalty.is_free.all() and np.isin(np.abs(penalty.bounds), (0, np.inf)).all())


def _report(at: Iterate | None, step: Floats, rows: ScaledRows) -> _RowReport:
    moves, weight = np.abs(rows.margins(step)), rows.data.weight
    largest = (moves if weight is None else moves[:, weight > 0]).max()
    if at is None:
        return _RowReport(largest)
    exists, is_open = open_gains(rows)
    least = gains(rows, at.x)[exists].min() if is_open[exists].all() else -np.inf
    slopes = np.abs(rows.row_terms(at.x).slopes)[is_open]
    return _RowReport(largest, least, int((slopes <= at.perfect).sum()), slopes.min(initial=np.inf))


def _perfect_gains(rows: ScaledRows, at: Iterate, directions: Floats) -> Floats:
    perfect = split_gains(rows, at).perfect
    return np.array([gains(rows, direction)[perfect] for direction in directions]).T


def _held_products(whitened: Whitened, at: Iterate, rows: ScaledRows) -> Floats:
    held, y = np.asarray(split_gains(rows, at).held, np.float64), rows.data.y
    return whitened.over_pairs(rows.data, lambda a, b: (y == a) * held[b] + (y == b) * held[a])


def _class_ranges(data: Data) -> Floats:
    """For each of two classes, each column's greatest value; then the same for minus the column."""
    found = np.full((2, 2, data.n_cols), -np.inf)
    for part in row_slices(data.X):
        used = True if data.weight is None else data.weight[part] > 0
        for k, side in enumerate((data.y[part] < 1, data.y[part] > 0)):
            block = data.X[part][side & used].astype(np.float64)
            ends = block.max(axis=0, initial=-np.inf), -block.min(axis=0, initial=np.inf)
            found[:, k] = np.maximum(found[:, k], ends)
    return found
