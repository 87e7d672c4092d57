"""A sample of the rows, on which a fit finds its start and its first Hessian."""

from collections.abc import Callable

import numpy as np

from gdfast._data.chunked import ChunkedData
from gdfast._data.data import Data
from gdfast._data.tables import take_rows
from gdfast._types import Array, Floats, Indices

_SAMPLE_SHARE = 1 / 32
_LARGEST_SHARE = 1 / 12  # The sample is a copy, and a fit may take a tenth of the memory of X.
_ROWS_PER_COLUMN = 100  # With so many, the sample's Hessian is within about 15% of the whole one.
_LEAST_ROWS_PER_COLUMN = 10  # With fewer that have weight, it is no guide at all.
_LEAST_ROWS = 2048
LEAST_SAMPLED_ROWS = _LEAST_ROWS / _LARGEST_SHARE
_RUN = 8  # So many neighbouring rows are taken together, since they share cache lines.
_GOLDEN_RATIO = 0.6180339887498949


def sample_rows(data: Data, find_rare: "Callable[[Floats], Array] | None") -> Data | None:
    """Rows from all over the data, weighted to stand for it. None if it is too small to pay.

    The rows whose targets `find_rare` marks fill up to a third of the sample.
    """
    sample = data.sample if isinstance(data, ChunkedData) else _draw(data, find_rare)
    least = _LEAST_ROWS_PER_COLUMN * (data.n_cols + 1)
    return sample if sample and sample.n_weighted > least else None


def _draw(data: Data, find_rare: "Callable[[Floats], Array] | None") -> Data | None:
    size = max(int(data.n_rows * _SAMPLE_SHARE), _ROWS_PER_COLUMN * (data.n_cols + 1), _LEAST_ROWS)
    if size > data.n_weighted * _LARGEST_SHARE:
        return None
    rows = _spread(data.n_rows // _RUN, size // _RUN)[:, None] * _RUN + np.arange(_RUN)
    rows, weight = rows.ravel(), None
    if find_rare:
        is_rare = find_rare(data.y)
        rare, common = np.flatnonzero(is_rare), rows[~is_rare[rows]]
        taken = rare[_spread(len(rare), min(len(rare), size // 3))]
        if not (len(taken) and len(common)):
            return None
        rows = np.r_[common, taken]
        shares = (data.n_rows - len(rare)) / len(common), len(rare) / len(taken)
        weight = np.repeat(shares, [len(common), len(taken)])
    if data.weight is not None:
        weight = data.weight[rows] * (1 if weight is None else weight)
    offset = None if data.offset is None else data.offset[rows]
    return Data(take_rows(data.X, rows), data.y[rows], weight, data.n_threads, offset)


def _spread(n: int, count: int) -> Indices:
    """One of n places from each of `count` equal stretches.

    Multiples of the golden ratio choose the place, so no period in the data can match them.
    """
    k = np.arange(count)
    return ((k + k * _GOLDEN_RATIO % 1) * (n / max(count, 1))).astype(np.intp)
