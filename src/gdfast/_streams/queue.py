"""Rows wait here until their learner has enough of them."""

from typing import Any, Protocol

from gdfast._data.data import Data
from gdfast._data.merging import join
from gdfast._streams.one_row import put_row
from gdfast._streams.store import DenseStore, PieceStore, Store

_MOST_DENSE_ENTRIES = 1 << 20  # Beyond 8 MB, rows that may be sparse wait in their own form.


class Learner(Protocol):
    """It takes a multiple of its capacity, or if it `takes_any_number`, no less than that."""

    capacity: int
    takes_any_number: bool

    def absorb(self, parts: list[Data]) -> None: ...


class Queue:
    """It holds copies of the rows. If the learner raises, the queue is as it was before."""

    def __init__(self, learner: Learner, n_cols: int) -> None:
        self.learner, self.capacity, self.count = learner, learner.capacity, 0
        is_narrow = self.capacity * n_cols <= _MOST_DENSE_ENTRIES
        self.store: Store = DenseStore(self.capacity, n_cols) if is_narrow else PieceStore()

    def add_row(self, X: Any, y: float) -> bool:
        """The short way for one finite row of float64. False, with nothing changed, if none."""
        store = self.store
        if type(store) is not DenseStore or not put_row(store.room, self.count, X, y):
            return False
        if store.extras:
            store.reset_extras(self.count)
        if self.count + 1 < self.capacity:
            self.count += 1
        else:
            is_quick = self.capacity == 1  # Larger blocks get marked by use.
            self.learner.absorb([store.room if is_quick else store.first(self.capacity)])
            self.count = 0
        return True

    def add(self, data: Data) -> None:
        """Every row must have some weight."""
        n, capacity = data.n_rows, self.capacity
        if self.count + n < capacity:
            self.store.write(data, self.count)
            self.count += n
            return
        head = capacity - self.count if self.count else 0
        rest = n - head
        tail = 0 if rest >= capacity and self.learner.takes_any_number else rest % capacity
        parts = []
        if head:
            self.store.write(data.slice(0, head), self.count)
            parts.append(self.store.first(capacity))
        if rest > tail:
            parts.append(data if rest - tail == n else data.slice(head, n - tail))
        self.learner.absorb(parts)
        if tail:
            self.store.write(data.slice(n - tail, n), 0)
        self.count = tail

    def after(self, earlier: Data | None) -> Data | None:
        """These rows and then the ones that wait, if there are any."""
        if not self.count:
            return earlier
        waiting = self.store.first(self.count)
        return join([earlier, waiting]) if earlier else waiting
