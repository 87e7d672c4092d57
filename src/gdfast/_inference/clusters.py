"""The sums of the rows' gradients within clusters, for errors that allow for their correlation."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import or_
from typing import Any, TypeAlias

import numpy as np

from gdfast._data.data import Data
from gdfast._data.tables import Sparse, row_slices
from gdfast._design.rows import ScaledRows
from gdfast._factors.counting import level_codes
from gdfast._factors.sums import add_rows, find_owners
from gdfast._inputs.labels import factorise_values
from gdfast._inputs.levels import as_levels, unify
from gdfast._losses.family import RowTerms
from gdfast._runtime.resources import require_memory
from gdfast._types import Array, Floats

_BLOCK_ENTRIES = 1 << 18
_SEVERAL = -2  # `find_owners` marks a level so if it has rows in several clusters, and -1 for none.

# From a part of the rows, its slopes, its clusters and their count, to a row of sums per cluster.
Summing: TypeAlias = Callable[[ScaledRows, Floats, Array, int], Any]
Numbers: TypeAlias = dict[Any, int] | None


class Clustering:
    """`counts` has the number of clusters with some weight, for each set of labels.

    The rows that are scored may have more weight than these, where their slopes are zero.
    """

    def __init__(self, data: Data) -> None:
        self.data, self.numbers = data, None
        if data.is_in_memory:
            self.sizes = [len(labels.distinct) for labels in data.clusters]
        else:
            labels = sorted(data.gather(_labels, or_), key=repr)
            unify("clusters", labels, False)  # It refuses 1 in one chunk and "1" in another.
            self.numbers, self.sizes = {label: k for k, label in enumerate(labels)}, [len(labels)]
        self.counts = tuple(
            int(np.count_nonzero(data.gather(partial(_is_present, self.numbers, way, size), or_)))
            for way, size in enumerate(self.sizes)
        )

    def scores(
        self, rows: ScaledRows, x: Floats, terms: RowTerms | None, summing: Summing | None = None
    ) -> Iterator[tuple[int, Any]]:
        """The clusters' sums for each set of labels, with the sign of its part of the covariance.

        Two sets both count the rows that share both labels, so those are taken away once (Cameron,
        Gelbach and Miller, 2011).
        """
        if summing is None and not rows.data.is_sparse:
            require_memory(float(max(self.sizes)) * rows.size, "Their sums", "Use fewer clusters.")
        summing = summing or _raw_scores
        for way, size in enumerate(self.sizes):
            yield 1, rows.gather(partial(_scores, self.numbers, way, size, x, terms, summing))
        if len(self.sizes) == 2:
            first, second = (labels.codes for labels in self.data.clusters)
            distinct, codes = factorise_values(first * self.sizes[1] + second)
            yield -1, summing(rows, (terms or rows.row_terms(x)).slopes, codes, len(distinct))

    def contains(self, factor: int) -> bool:
        """Whether each level of this factor lies within one cluster, of either set of labels."""
        return any(
            _SEVERAL not in self.data.gather(partial(_owners, self.numbers, way, factor), _merge)
            for way in range(len(self.sizes))
        )


def _labels(data: Data) -> set[Any]:
    return set(as_levels(data.clusters[0].distinct))


def _codes(numbers: Numbers, way: int, data: Data) -> Array:
    distinct, codes = data.clusters[way]
    if numbers is None:
        return codes
    return np.array([numbers[label] for label in as_levels(distinct)], np.int64)[codes]


def _is_present(numbers: Numbers, way: int, size: int, data: Data) -> Array:
    codes, is_present = _codes(numbers, way, data), np.zeros(size, bool)
    is_present[codes if data.weight is None else codes[data.weight > 0]] = True
    return is_present


def _owners(numbers: Numbers, way: int, factor: int, data: Data) -> Array:
    assert data.structure
    n_levels = data.structure.factors[factor].n_levels
    return find_owners(level_codes(data)[factor], n_levels, _codes(numbers, way, data), data.weight)


def _merge(first: Array, second: Array) -> Array:
    is_alone = (first == -1) | (second == -1)
    return np.where(is_alone, first + second + 1, np.where(first == second, first, _SEVERAL))


def _scores(
    numbers: Numbers,
    way: int,
    size: int,
    x: Floats,
    terms: RowTerms | None,
    summing: Summing,
    rows: ScaledRows,
) -> Any:
    slopes = (terms or rows.row_terms(x)).slopes
    return summing(rows, slopes, _codes(numbers, way, rows.data), size)


def _raw_scores(rows: ScaledRows, slopes: Floats, codes: Array, count: int) -> Any:
    """Dense rows are centred, and sparse ones are not. Neither is scaled."""
    X = rows.data.X
    if isinstance(X, Sparse):
        from scipy.sparse import csr_array, hstack

        places, matrix = (
            (codes, np.arange(len(codes))),
            csr_array((X.values, X.columns, X.starts), X.shape),
        )
        ones = csr_array(np.ones((len(codes), 1)))
        sums = (csr_array((own, places), (count, len(codes))) for own in slopes)
        return hstack([each @ part for each in sums for part in (ones, matrix)], "csr")
    scores, centre = np.zeros((count, rows.outputs, rows.width)), rows.units.centre
    for part in row_slices(X, 256):
        block = np.ascontiguousarray(X[part] - centre, np.float64)
        add_rows(block, slopes[:, part], codes[part], scores)
    return scores.reshape(count, -1)


def score_blocks(scores: Any, rows: ScaledRows) -> Iterator[Floats]:
    """The default sums in the rows' units, as dense arrays of some clusters at a time."""
    step, units = max(_BLOCK_ENTRIES // rows.size, 256), rows.units
    for start in range(0, scores.shape[0], step):
        block = scores[start : start + step]
        is_dense = isinstance(block, np.ndarray)
        table = (block.copy() if is_dense else block.toarray()).reshape(-1, rows.width)
        if not is_dense:
            table[:, 1:] -= table[:, :1] * units.centre
        table[:, 1:] *= units.scale
        yield table.reshape(-1, rows.size)
