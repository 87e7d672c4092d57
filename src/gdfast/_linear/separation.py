"""Whether the likelihood has no maximum, because some direction only ever improves it.

Along such a direction the rows that are already predicted perfectly improve or stay, and no other
row's prediction changes. So it lies in the null space of those other rows, which is usually empty.
If not, what is left is a smaller problem of the same kind.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._linear.blocks import row_slices
from gdfast._linear.decompose import analyse
from gdfast._linear.geometry import Geometry
from gdfast._linear.information import Whitened
from gdfast._objectives.data import Data
from gdfast._objectives.merging import greatest
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats

_TAME = 0.1  # a step that moves no prediction by more is within reach of the quadratic model
_PERFECT = 1e-8  # a row's share of the slope; a separated run has brought its rows far below this
_NULL = 1e-11  # the share of a direction's variance that may lie in the other rows
_ROUNDING = 1e-7  # of the largest change along a direction
_NAMED = 1e-5  # the least part in a direction for which a column is named


class Separation(NamedTuple):
    """`direction` is in the objective's units. `columns` take part in it, the weightiest first."""

    direction: Floats
    columns: tuple[int, ...]


class _Iterate(NamedTuple):
    """Parameters, and the slope below which a row is predicted perfectly there."""

    x: Floats
    perfect: float


class _Census(NamedTuple):
    """What the rows say of an iterate and its step."""

    largest_move: float
    least_gain: float = -np.inf  # at the iterate, if every gain could grow for ever
    n_perfect: int = 0

    def merge(self, other: "_Census") -> "_Census":
        return _Census(
            max(self.largest_move, other.largest_move),
            min(self.least_gain, other.least_gain),
            self.n_perfect + other.n_perfect,
        )


class Inspector:
    """Looks at the rows for `NewtonCriterion`, and keeps the `separation` that it finds.

    Without a `geometry` it can only try the iterate and the step as directions. `separate(A)` is a
    direction v for which A.X @ v is at least zero and not all zero, or None.
    """

    def __init__(
        self,
        rows: RowObjective,
        geometry: Geometry | None,
        separate: "Callable[[Data], Floats | None]",
    ) -> None:
        self.rows, self.geometry, self.separate = rows, geometry, separate
        self.separation: Separation | None = None
        self.n_cleared = -1

    def __call__(self, x: Floats, step: Floats, is_near: bool, unit: float) -> Outcome:
        rows, at = self.rows, _Iterate(x, _PERFECT * unit)
        may_separate = is_near and rows.loss.name != "gamma"
        is_free = may_separate and not (rows.l2 or rows.l1)
        census = rows.gather(partial(_census, at if is_free else None, step), _Census.merge)
        direction = self._find_direction(at, step, census) if is_free else None
        # A penalty leaves only the intercept free, which takes counts that are all zero.
        if may_separate and not is_free and rows.fit_intercept and rows.loss.name == "poisson":
            direction = None if rows.data.summary()[1] else -np.eye(1, rows.size)[0]
        if direction is not None:
            self.separation = Separation(direction, self._name_columns(direction))
            return Outcome.SEPARATED
        return Outcome.CONVERGED if census.largest_move <= _TAME else Outcome.RUNNING

    def _find_direction(self, at: _Iterate, step: Floats, census: _Census) -> "Floats | None":
        if census.least_gain > 0:
            return at.x
        if self.geometry is None:
            return step if self._is_proof(at, step) else None
        if census.n_perfect in (0, self.n_cleared):
            return None
        self.n_cleared = census.n_perfect
        null = self._null_space(self.geometry, at)
        if not len(null):
            return None
        for guess in np.linalg.lstsq(null.T, np.c_[at.x, step], rcond=None)[0].T @ null:
            if self._is_proof(at, guess):
                return guess
        rows_of = self.rows.blueprint()
        largest = self.rows.gather(
            lambda part: np.abs(_perfect_gains(part, at, null)).max(initial=0), max
        )

        def as_successes(part: Data) -> Data | None:
            gains = _perfect_gains(rows_of(part), at, null)
            gains[np.abs(gains) <= _ROUNDING * largest] = 0
            gains = gains[gains.any(axis=1)]
            return Data(gains, np.ones(len(gains))) if len(gains) else None

        successes = self.rows.data.derive(as_successes)
        found = self.separate(successes) if successes else None
        return None if found is None else found @ null

    def _is_proof(self, at: _Iterate, direction: Floats) -> bool:
        def extremes(part: RowObjective) -> Floats:
            gains, (perfect, held) = _gains(part, direction), _sides(part, at)
            sets = gains[perfect], -gains[perfect], np.abs(gains[held])
            return np.array([values.max(initial=0) for values in sets])

        gain, loss, tilt = self.rows.gather(extremes, greatest)
        return bool(gain > 0 and max(loss, tilt) <= _ROUNDING * gain)

    def _null_space(self, geometry: Geometry, at: _Iterate) -> Floats:
        """The directions, one per row, that change some prediction but none of the held gains."""
        rows, rows_of = self.rows, self.rows.blueprint()
        whole = Whitened(geometry, rows.outputs)

        def held_rows(part: Data) -> Data | None:
            weight = np.asarray(_sides(rows_of(part), at)[1].any(axis=0), np.float64)
            zeros = np.zeros(part.n_rows)
            return Data(part.X, zeros, weight, part.n_threads) if weight.any() else None

        # These rows get units of their own, or an extreme row elsewhere would make them look alike.
        others = rows.data.derive(held_rows)
        if others is None:
            return whole.basis
        own = analyse(RowObjective(others, 0, rows.fit_intercept), allow_float32=False)
        source, target = own.moments.objective, RowObjective(others, 0, rows.fit_intercept)
        target.use_units(rows.units[0], 1 / rows.units[1], 0, 1)

        def converted(vectors: Floats) -> Floats:
            found = [
                target.coordinates_of(source.user_of(v)) for v in vectors.reshape(-1, rows.width)
            ]
            return np.reshape(found, vectors.shape)

        null: Array = np.empty((0, rows.size))
        if own.project and own.rank < geometry.rank:
            axes = np.eye(rows.width)[list(np.add(own.dependent_columns, 1))]
            idle = converted(np.array([axis - own.project(axis) for axis in axes]))
            # A column that is empty in these rows has no unit there, so count steps in the others.
            idle *= (target.units[1] / source.units[1])[list(own.dependent_columns), None]
            if geometry.project:  # leave out what changes no prediction at all
                idle = np.array([geometry.project(vector) for vector in idle])
            idle = np.linalg.svd(idle, full_matrices=False)[2][: geometry.rank - own.rank]
            null = np.kron(whole.contrasts.T, idle)
        if rows.outputs > 1:  # a row may also hold some pairs of classes and not others
            whitened = Whitened(own, rows.outputs)
            products = rows.gather(partial(_held_products, whitened, at)) / others.total_weight
            values, vectors = np.linalg.eigh(products)
            null = np.vstack([null, converted(vectors[:, values <= _NULL].T @ whitened.basis)])
        return null

    def _name_columns(self, direction: Floats) -> tuple[int, ...]:
        rows = self.rows
        parts = np.abs(direction.reshape(rows.outputs, -1)).max(axis=0)
        order = np.argsort(-parts[1:], kind="stable")
        named = order[parts[1 + order] > _NAMED * parts.max()]
        if rows.loss.name == "logistic" and rows.fit_intercept and not rows.data.is_sparse:
            # One column that splits the classes cleanly drags all the others along.
            high, negated_low = rows.data.gather(_class_ranges, greatest)
            alone = (high[0] < -negated_low[1]) | (high[1] < -negated_low[0])
            named = named if not alone.any() else np.flatnonzero(alone)
        return tuple(named.tolist())


def _gains(rows: RowObjective, direction: Floats) -> Floats:
    """How much the direction favours each row's own outcome, over each other one."""
    z, y = rows.margins(direction), rows.data.y
    if rows.outputs > 1:
        return z[y.astype(np.intp), np.arange(len(y))] - z
    return np.where(y == 1, z, -z) if rows.loss.name == "logistic" else -z


def _roles(rows: RowObjective) -> tuple[Array, Array]:
    """Which gains count at all, and which of them could grow for ever."""
    data = rows.data
    counts = np.ones((1, data.n_rows), bool) if data.weight is None else data.weight[None] > 0
    if rows.outputs > 1:
        counts = counts & (np.arange(rows.outputs)[:, None] != data.y)
        return counts, counts
    return counts, counts & ((data.y == 0) | ((data.y == 1) & (rows.loss.name == "logistic")))


def _sides(rows: RowObjective, at: _Iterate) -> tuple[Array, Array]:
    """Which gains are already perfect, and which others must be held."""
    counts, is_open = _roles(rows)
    perfect = is_open & (np.abs(rows.row_terms(at.x)[0]) <= at.perfect)
    return perfect, counts & ~perfect


def _census(at: _Iterate | None, step: Floats, rows: RowObjective) -> _Census:
    moves, weight = np.abs(rows.margins(step)), rows.data.weight
    largest = (moves if weight is None else moves[:, weight > 0]).max()
    if at is None:
        return _Census(largest)
    counts, is_open = _roles(rows)
    least = _gains(rows, at.x)[counts].min() if is_open[counts].all() else -np.inf
    return _Census(largest, least, int(_sides(rows, at)[0].sum()))


def _perfect_gains(rows: RowObjective, at: _Iterate, directions: Floats) -> Floats:
    perfect = _sides(rows, at)[0]
    return np.array([_gains(rows, direction)[perfect] for direction in directions]).T


def _held_products(whitened: Whitened, at: _Iterate, rows: RowObjective) -> Floats:
    held, y = np.asarray(_sides(rows, at)[1], np.float64), rows.data.y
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
