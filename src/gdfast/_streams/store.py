"""Room for copies of rows. Writing at a place leaves the rows before it as they are."""

from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import join
from gdfast._types import Floats

_DEFAULTS = {"weight": 1.0, "offset": 0.0}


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
    """Arrays of a fixed size. Those for weights and offsets are made once a row needs them."""

    def __init__(self, n_rows: int, n_cols: int) -> None:
        self.room = Data(np.zeros((n_rows, n_cols)), np.zeros(n_rows))
        self.extras: dict[str, Floats] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Loaded arrays may be read-only, or shared with another copy.
        self.room = Data(np.array(state["room"].X, order="C"), np.array(state["room"].y))
        self.extras = {name: np.array(values) for name, values in state["extras"].items()}

    def write(self, data: Data, start: int) -> None:
        rows, room = slice(start, start + data.n_rows), self.room
        room.X[rows], room.y[rows] = data.X[:], data.y  # type: ignore[index]
        for name, default in _DEFAULTS.items():
            values = getattr(data, name)
            if values is not None and name not in self.extras:
                self.extras[name] = np.full(room.n_rows, default)
            if name in self.extras:
                self.extras[name][rows] = default if values is None else values

    def reset_extras(self, row: int) -> None:
        for name, values in self.extras.items():
            values[row] = _DEFAULTS[name]

    def first(self, n: int) -> Data:
        """The first n rows, not copied. Their form depends on them alone, not on older ones."""
        extras = {
            name: values[:n]
            for name, values in self.extras.items()
            if (values[:n] != _DEFAULTS[name]).any()
        }
        return Data(self.room.X[:n], self.room.y[:n], **extras)  # type: ignore[arg-type]


Store = PieceStore | DenseStore
