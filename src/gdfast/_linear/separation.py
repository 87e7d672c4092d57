"""Whether the likelihood has no maximum, because some direction only ever improves it.

Along such a direction the rows that are already predicted perfectly improve or stay, and no other
row's prediction changes. So it lies in the null space of those other rows, which is usually empty.
If not, what is left is a smaller problem of the same kind.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._linear.blocks import row_slices
from gdfast._linear.decompose import analyse
from gdfast._linear.geometry import Geometry
from gdfast._linear.information import Whitened
from gdfast._objectives.data import Data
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


class Inspector:
    """Looks at the rows for `NewtonCriterion`, and keeps the `separation` that it finds.

    Without a `geometry` it can only try the iterate and the step as directions. `separate(A)` is a
    direction v for which A @ v is at least zero and not all zero, or None.
    """

    def __init__(
        self,
        rows: RowObjective,
        geometry: Geometry | None,
        separate: "Callable[[Floats], Floats | None]",
    ) -> None:
        self.rows, self.geometry, self.separate = rows, geometry, separate
        self.separation: Separation | None = None
        self.n_cleared = -1

    def __call__(self, x: Floats, step: Floats, is_near: bool) -> Outcome:
        rows, weight = self.rows, self.rows.data.weight
        moves = np.abs(rows.margins(step))
        is_tame = (moves if weight is None else moves[:, weight > 0]).max() <= _TAME
        if is_near and rows.loss.name != "gamma":
            direction = self._find_direction(x, step)
            if direction is not None:
                self.separation = Separation(direction, self._name_columns(direction))
                return Outcome.SEPARATED
        return Outcome.CONVERGED if is_tame else Outcome.RUNNING

    def _gains(self, direction: Floats) -> Floats:
        """How much the direction favours each row's own outcome, over each other one."""
        z, y = self.rows.margins(direction), self.rows.data.y
        if self.rows.outputs > 1:
            return z[y.astype(np.intp), np.arange(len(y))] - z
        return np.where(y == 1, z, -z) if self.rows.loss.name == "logistic" else -z

    def _roles(self) -> tuple[Array, Array]:
        """Which gains count at all, and which of them could grow for ever."""
        data, name = self.rows.data, self.rows.loss.name
        counts = np.ones((1, data.n_rows), bool) if data.weight is None else data.weight[None] > 0
        if self.rows.outputs > 1:
            counts = counts & (np.arange(self.rows.outputs)[:, None] != data.y)
            return counts, counts
        return counts, counts & ((data.y == 0) | ((data.y == 1) & (name == "logistic")))

    def _find_direction(self, x: Floats, step: Floats) -> "Floats | None":
        rows, (counts, is_open) = self.rows, self._roles()
        if rows.l2 or rows.l1:  # only the intercept is free, which takes counts that are all zero
            is_empty = rows.fit_intercept and rows.loss.name == "poisson" and is_open[counts].all()
            return -np.eye(1, rows.size)[0] if is_empty else None
        perfect = is_open & (np.abs(rows.row_terms(x)[0]) <= _PERFECT)
        held = counts & ~perfect

        def is_proof(direction: Floats) -> bool:
            gains = self._gains(direction)
            slack = _ROUNDING * gains[perfect].max(initial=0)
            is_level = np.abs(gains[held]).max(initial=0) <= slack
            return bool(slack > 0 and is_level and gains[perfect].min() >= -slack)

        if is_open[counts].all() and self._gains(x)[counts].min() > 0:
            return x
        if self.geometry is None:
            return step if is_proof(step) else None
        if perfect.sum() == self.n_cleared or not perfect.any():
            return None
        self.n_cleared = perfect.sum()
        null = self._null_space(self.geometry, held)
        if not len(null):
            return None
        for guess in np.linalg.lstsq(null.T, np.c_[x, step], rcond=None)[0].T @ null:
            if is_proof(guess):
                return guess
        gains = np.array([self._gains(vector)[perfect] for vector in null]).T
        gains[np.abs(gains) <= _ROUNDING * np.abs(gains).max()] = 0
        found = self.separate(gains[gains.any(axis=1)])
        return None if found is None else found @ null

    def _null_space(self, geometry: Geometry, held: Array) -> Floats:
        """The directions, one per row, that change some prediction but none of these gains."""
        rows, data = self.rows, self.rows.data
        whole = Whitened(geometry, rows.outputs)
        weight = np.asarray(held.any(axis=0), np.float64)
        if not weight.any():
            return whole.basis
        # These rows get units of their own, or an extreme row elsewhere would make them look alike.
        others = Data(data.X, np.zeros(data.n_rows), weight, data.n_threads)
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
            if geometry.project:  # leave out what changes no prediction at all
                idle = np.array([geometry.project(vector) for vector in idle])
            idle = np.linalg.svd(idle, full_matrices=False)[2][: geometry.rank - own.rank]
            null = np.kron(whole.contrasts.T, idle)
        if rows.outputs > 1:  # a row may also hold some pairs of classes and not others
            whitened, shares = Whitened(own, rows.outputs), held / weight.sum()
            products = whitened.over_pairs(
                others, lambda a, b: (data.y == a) * shares[b] + (data.y == b) * shares[a]
            )
            values, vectors = np.linalg.eigh(products)
            null = np.vstack([null, converted(vectors[:, values <= _NULL].T @ whitened.basis)])
        return null

    def _name_columns(self, direction: Floats) -> tuple[int, ...]:
        parts = np.abs(direction.reshape(self.rows.outputs, -1)).max(axis=0)
        order = np.argsort(-parts[1:], kind="stable")
        named = order[parts[1 + order] > _NAMED * parts.max()]
        if (
            self.rows.loss.name == "logistic"
            and self.rows.fit_intercept
            and not self.rows.data.is_sparse
        ):
            # One column that splits the classes cleanly drags all the others along.
            alone = self._splitting_columns()
            named = named if not alone.any() else np.flatnonzero(alone)
        return tuple(named.tolist())

    def _splitting_columns(self) -> Array:
        data = self.rows.data
        low, high = np.full((2, data.n_cols), np.inf), np.full((2, data.n_cols), -np.inf)
        for part in row_slices(data.X):
            used = True if data.weight is None else data.weight[part] > 0
            for k, side in enumerate((data.y[part] < 1, data.y[part] > 0)):
                block = data.X[part][side & used].astype(np.float64)
                low[k] = np.minimum(low[k], block.min(axis=0, initial=np.inf))
                high[k] = np.maximum(high[k], block.max(axis=0, initial=-np.inf))
        return (high[0] < low[1]) | (high[1] < low[0])
