"""Storage for copies of rows. Writing at a position leaves the earlier rows unchanged."""

from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.merging import join
from gdfast._types import Floats

_DEFAULTS = {"weight": 1.0, "offset": 0.0}


class PieceStore:
    """Holds sparse or very wide rows in the pieces that they arrived in."""

    def __init__(self) -> None:
        self.pieces: dict[int, Data] = {}

    def write(self, data: Data, start: int) -> None:
        while self.pieces and next(reversed(self.pieces)) >= start:
            self.pieces.popitem()
        self.pieces[start] = join([data])

    def first(self, n: int) -> Data:
        return join([piece for start, piece in self.pieces.items() if start < n])


class DenseStore:
    """Arrays of a fixed size. The `extras`, weights and offsets, are allocated on first use."""

    def __init__(self, n_rows: int, n_cols: int) -> None:
        self.buffer = Data(np.zeros((n_rows, n_cols)), np.zeros(n_rows))
        self.extras: dict[str, Floats] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays may be read-only or memory-mapped, so they are copied.
        self.buffer = Data(np.array(state["buffer"].X, order="C"), np.array(state["buffer"].y))
        self.extras = {name: np.array(values) for name, values in state["extras"].items()}

    def write(self, data: Data, start: int) -> None:
        rows, buffer = slice(start, start + data.n_rows), self.buffer
        buffer.X[rows], buffer.y[rows] = data.X[:], data.y  # type: ignore[index]
        for name, default in _DEFAULTS.items():
            values = getattr(data, name)
            if values is not None and name not in self.extras:
                self.extras[name] = np.full(buffer.n_rows, default)
            if name in self.extras:
                self.extras[name][rows] = default if values is None else values

    def reset_extras(self, row: int) -> None:
        for name, values in self.extras.items():
            values[row] = _DEFAULTS[name]

    def first(self, n: int) -> Data:
        """A view of the first n rows, with weights and offsets only if these rows need them."""
        extras = {
            name: values[:n]
            for name, values in self.extras.items()
            if (values[:n] != _DEFAULTS[name]).any()
        }
        return Data(self.buffer.X[:n], self.buffer.y[:n], **extras)  # type: ignore[arg-type]


Store = PieceStore | DenseStore
