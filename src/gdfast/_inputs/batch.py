"""One batch of a larger data set: checked for shape, but not yet encoded."""

from typing import Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays, forms, targets
from gdfast._inputs.contents import Categories, Contents
from gdfast._inputs.encoding import Encoding
from gdfast._objectives.data import Data
from gdfast._objectives.fingerprint import Fingerprint
from gdfast._objectives.losses import Loss
from gdfast._objectives.tables import Sparse, Table, slice_rows, take_rows
from gdfast._runtime import pool
from gdfast._types import Array, Floats, Indices

_TASK_ENTRIES, _TASK_ROWS = 1 << 19, 16384
_FLOATS = (np.dtype(np.float64), np.dtype(np.float32))


class Batch(NamedTuple):
    X: "Array | Sparse | Contents"
    y: Array
    weight: "Floats | None"
    offset: "Floats | None"

    @classmethod
    def read(cls, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> "Batch | None":
        """None if it has no rows."""
        X = forms.series_as_frame(X)
        if forms.is_frame(X):
            from gdfast._inputs import frames

            forms.require_aligned(X, y=y, sample_weight=sample_weight, offset=offset)
            X = frames.take_apart(X)
        else:
            X, _ = forms.as_table(X, False, y=y, sample_weight=sample_weight, offset=offset)
        n = X.shape[0]
        y = arrays.one_per_row("y", arrays.as_array("y", y), n)
        if not n:
            return None
        if sample_weight is not None:
            sample_weight = arrays.per_row("sample_weight", sample_weight, n)
            arrays.check_weights(sample_weight)
        if offset is not None:
            offset = arrays.per_row("offset", offset, n)
            arrays.require_finite("offset", offset)
        return cls(X, y, sample_weight, offset)

    @property
    def has_weight(self) -> bool:
        return self.weight is None or bool(self.weight.any())

    def table(self, encoding: Encoding | None) -> Table:
        if isinstance(self.X, Contents):
            assert encoding is not None
            return self.X.encode(encoding, self.weight)
        return self.X

    def prepare(
        self, loss: Any, X: Table, classes: "Array | None", n_threads: Any
    ) -> "tuple[Data, Loss, Array | None]":
        """With X from `table`. Some row must have weight."""
        return targets.prepare(loss, X, self.y, self.weight, self.offset, n_threads, False, classes)

    def require_finite(self, X: Table, names: "tuple[str, ...] | None", n_threads: Any) -> None:
        if not Data(X, n_threads=arrays.thread_count(n_threads)).is_finite():
            arrays.require_finite("X", X, names)
        if self.y.dtype.kind == "f":
            arrays.require_finite("y", self.y)

    def take(self, rows: "Indices | slice") -> "Batch":
        """A copy of these rows, or a view of a slice with both its ends."""
        X: Any = self.X
        if isinstance(X, Contents):
            X = X.take(rows)
        else:
            X = (
                slice_rows(X, rows.start, rows.stop)
                if isinstance(rows, slice)
                else take_rows(X, rows)
            )
        weight, offset = (None if v is None else v[rows] for v in (self.weight, self.offset))
        return Batch(X, self.y[rows], weight, offset)

    def checksum(self, threads: int = 1) -> int:
        """It is good within one process, since it takes Python's hashes of text."""
        n, sums = len(self.y), []
        step = max(_TASK_ENTRIES // (self.X.shape[1] + 1), _TASK_ROWS)
        if n <= step:
            return self._checksum()

        def add(task: int) -> None:
            sums.append(self.take(slice(task * step, min((task + 1) * step, n)))._checksum())

        pool.share(lambda: add, -(-n // step), threads)
        return sum(sums) % 2**64

    def _checksum(self) -> int:
        X, total = self.X, Fingerprint(len(self.y))
        if isinstance(X, Contents):
            for name, column in X.columns.items():
                total.add_column(_as_floats(column), hash(name))
        elif isinstance(X, Sparse):
            total.add_sparse(X.values, X.columns, X.starts)
        elif X.shape[1] and abs(X.strides[0]) >= abs(X.strides[1]):
            total.add_rows(_as_floats(X))
        else:
            for j, column in enumerate(X.T):
                total.add_column(_as_floats(column), j)
        for k, vector in enumerate((self.y, self.weight, self.offset)):
            if vector is not None:
                total.add_column(_as_floats(vector), -1 - k)
        return total.total()


def _as_floats(values: "Array | Categories") -> Array:
    if isinstance(values, Categories):
        return _hashes(values.levels)[values.codes]
    if values.dtype.kind not in "fiub":
        return _hashes(values.tolist())
    return values if values.dtype in _FLOATS and values.flags.aligned else values.astype(float)


def _hashes(values: list[Any]) -> Floats:
    return np.fromiter(map(hash, values), np.int64, len(values)).astype(float)
