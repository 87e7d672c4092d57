"""Room for copies of rows. Writing at a place leaves the rows before it as they are."""

from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import join


class PieceStore:
    """For sparse or very wide rows, which it holds in the pieces that they came in."""

    def __init__(self) -> None:
        self.pieces: dict[int, Data] = {}

    def write(self, data: Data, start: int) -> None:
        while self.pieces and next(reversed(self.pieces)) >= start:
            self.pieces.popitem()
        self.pieces[start] = join([data])

    def first(self, n: int) -> Data:
        return join([piece for start, piece in self.pieces.items() if start < n])


class DenseStore:
    """Arrays of a fixed size. `room` describes them to compiled code."""

    def __init__(self, n_rows: int, n_cols: int) -> None:
        self.X, self.y = np.zeros((n_rows, n_cols)), np.zeros(n_rows)
        self.weight, self.offset = np.ones(n_rows), np.zeros(n_rows)
        self.is_plain = True  # No row has had a weight or an offset.
        self.room = Data(self.X, self.y)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "room"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Loaded arrays may be read-only, or shared with another copy.
        copies = {name: np.array(state[name], order="C") for name in ("X", "y", "weight", "offset")}
        vars(self).update(state | copies)
        self.room = Data(self.X, self.y)

    def write(self, data: Data, start: int) -> None:
        rows = slice(start, start + data.n_rows)
        self.X[rows], self.y[rows] = data.X[:], data.y
        self.is_plain &= data.weight is None and data.offset is None
        if not self.is_plain:
            self.weight[rows] = 1 if data.weight is None else data.weight
            self.offset[rows] = 0 if data.offset is None else data.offset

    def first(self, n: int) -> Data:
        """Without a copy. Its form depends on these rows alone, not on any written over."""
        if self.is_plain:
            return Data(self.X[:n], self.y[:n])
        weight = self.weight[:n] if (self.weight[:n] != 1).any() else None
        offset = self.offset[:n] if self.offset[:n].any() else None
        return Data(self.X[:n], self.y[:n], weight, 0, offset)


Store = PieceStore | DenseStore
