"""A buffer in which rows wait until there are enough of them to process together."""

from abc import ABC, abstractmethod
from typing import Any

from gdfast._data.data import Data
from gdfast._streams.scan import put_row
from gdfast._streams.store import DenseStore, PieceStore, Store

_MOST_DENSE_ENTRIES = 1 << 20  # Beyond 8 MB, rows wait in their own layout, which may be sparse.


class Queue(ABC):
    """Keeps copies of rows until it has `capacity` of them, and then calls `absorb`."""

    needs_whole_blocks = False  # If so, `absorb` gets only multiples of `capacity` rows.

    def __init__(self, n_cols: int, capacity: int) -> None:
        self.capacity, self.n_waiting = capacity, 0
        is_narrow = capacity * n_cols <= _MOST_DENSE_ENTRIES
        self.store: Store = DenseStore(capacity, n_cols) if is_narrow else PieceStore()

    @abstractmethod
    def absorb(self, parts: list[Data]) -> None:
        """Process all these rows, or raise an error and change nothing."""

    def add_row(self, X: Any, y: float) -> bool:
        """The fast path for one finite float64 row. Otherwise, add nothing and return False."""
        store = self.store
        if type(store) is not DenseStore or not put_row(store.buffer, self.n_waiting, X, y):
            return False
        if store.extras:
            store.reset_extras(self.n_waiting)
        if self.n_waiting + 1 < self.capacity:
            self.n_waiting += 1
        else:
            # A `Data` caches facts about its rows, so only the one-row case reuses the buffer's.
            self.absorb([store.buffer if self.capacity == 1 else store.first(self.capacity)])
            self.n_waiting = 0
        return True

    def add(self, data: Data) -> None:
        """Add rows of positive weight. If `absorb` raises an error, the queue is unchanged."""
        n, capacity = data.n_rows, self.capacity
        if self.n_waiting + n < capacity:
            self.store.write(data, self.n_waiting)
            self.n_waiting += n
            return
        # The head fills up the buffer, the tail stays in it, and the rows between are not copied.
        head = capacity - self.n_waiting if self.n_waiting else 0
        rest = n - head
        tail = rest % capacity if rest < capacity or self.needs_whole_blocks else 0
        parts = []
        if head:
            self.store.write(data.slice(0, head), self.n_waiting)
            parts.append(self.store.first(capacity))
        if rest > tail:
            parts.append(data if rest - tail == n else data.slice(head, n - tail))
        self.absorb(parts)
        if tail:
            self.store.write(data.slice(n - tail, n), 0)
        self.n_waiting = tail
