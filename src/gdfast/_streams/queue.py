"""Rows wait here until their learner has enough of them."""

from typing import Any, Protocol

import numpy as np

from gdfast._objectives.data import Data
from gdfast._objectives.merging import join
from gdfast._objectives.tables import Sparse
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._streams.one_row import put_row

_LARGEST = 1e152  # a row that is taken now must not overflow when its turn comes
_MOST_DENSE_ENTRIES = 1 << 20


class Learner(Protocol):
    """It takes a multiple of its capacity, or if it `takes_any_number`, no less than that."""

    capacity: int
    takes_any_number: bool

    def absorb(self, parts: list[Data]) -> None: ...


def make_queue(learner: Learner, n_cols: int) -> "Queue":
    if learner.capacity * n_cols > _MOST_DENSE_ENTRIES:
        return Queue(learner)
    return DenseQueue(learner, n_cols)


class Queue:
    """It holds copies of the rows as they came. If the learner raises, they still wait."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.capacity, self.count = learner, learner.capacity, 0
        self.pieces: dict[int, Data] = {}

    def add_row(self, X: Any, y: float) -> bool:
        """The short way for one finite row of float64. False, with nothing changed, if none."""
        return False

    def add(self, data: Data) -> None:
        """Every row must have some weight."""
        n, capacity = data.n_rows, self.capacity
        head = min(capacity - self.count, n) if self.count else 0
        rest = n - head
        tail = 0 if rest >= capacity and self.learner.takes_any_number else rest % capacity
        first, last = (data.slice(a, b) if a < b else None for a, b in ((0, head), (n - tail, n)))
        if not all(_is_moderate(part) for part in (first, last) if part):
            raise NonFiniteStart
        parts, count = [], self.count
        if first:
            self._write(first, count)
            count += head
        if count == capacity:
            parts, count = [self._first(capacity)], 0
        if head < n - tail:
            parts.append(data if n - tail - head == n else data.slice(head, n - tail))
        if parts:
            self.learner.absorb(parts)
        if last:
            self._write(last, 0)
        self.count = count + tail

    def waiting(self) -> Data | None:
        return self._first(self.count) if self.count else None

    def _write(self, data: Data, start: int) -> None:
        if not start:
            self.pieces = {}
        self.pieces[start] = join([data])

    def _first(self, n: int) -> Data:
        return join([piece for start, piece in self.pieces.items() if start < n])


class DenseQueue(Queue):
    """For narrow rows: arrays of a fixed size, with the short way in."""

    def __init__(self, learner: Learner, n_cols: int) -> None:
        super().__init__(learner)
        self.X, self.y = np.zeros((self.capacity, n_cols)), np.zeros(self.capacity)
        self.weight, self.offset = np.ones(self.capacity), np.zeros(self.capacity)
        self.is_plain = True  # no row has had a weight or an offset
        self.room = Data(self.X, self.y)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "room"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Loaded arrays may be read-only, or shared with another copy.
        copies = {name: np.array(state[name], order="C") for name in ("X", "y", "weight", "offset")}
        vars(self).update(state | copies)
        self.room = Data(self.X, self.y)

    def add_row(self, X: Any, y: float) -> bool:
        if not put_row(self.room, self.count, X, y):
            return False
        if not self.is_plain:
            self.weight[self.count], self.offset[self.count] = 1, 0
        if self.count + 1 < self.capacity:
            self.count += 1
        else:
            is_quick = self.is_plain and self.capacity == 1  # larger blocks get marked by their use
            self.learner.absorb([self.room if is_quick else self._first(self.capacity)])
            self.count = 0
        return True

    def _write(self, data: Data, start: int) -> None:
        rows = slice(start, start + data.n_rows)
        self.X[rows], self.y[rows] = data.X[:], data.y
        self.weight[rows] = 1 if data.weight is None else data.weight
        self.offset[rows] = 0 if data.offset is None else data.offset
        self.is_plain &= data.weight is None and data.offset is None

    def _first(self, n: int) -> Data:
        if self.is_plain:
            return Data(self.X[:n], self.y[:n])
        offset = self.offset[:n] if self.offset[:n].any() else None
        return Data(self.X[:n], self.y[:n], self.weight[:n], 0, offset)


def _is_moderate(data: Data) -> bool:
    values = data.X.values if isinstance(data.X, Sparse) else data.X[:]
    return all(float(np.abs(part).max(initial=0)) <= _LARGEST for part in (values, data.y))
