"""Which rows each fold of a cross-validation is fitted on, and which it is scored on."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._data.data import Data
from gdfast._inputs import arrays
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.grouping import group_rows, read_labels
from gdfast._losses.family import Family
from gdfast._types import Array, Indices

_SHUFFLED_ROWS = 1 << 16  # Rows are shuffled in runs of this length, so chunks need no index.


class Folds(ABC):
    """Each method gives places among the rows from `start` to `stop`, counted from `start`."""

    count: int
    is_partition = False  # Each row is scored in one fold, and fitted in all the others.

    @abstractmethod
    def test_rows(self, fold: int, start: int, stop: int) -> Indices: ...

    @abstractmethod
    def training_rows(self, fold: int, start: int, stop: int) -> Indices: ...


class Partition(Folds):
    """`labels` has each row's fold. Without them the folds are drawn from the `seed`."""

    is_partition = True

    def __init__(self, count: int, n_rows: int, labels: "Array | None", seed: int = 0) -> None:
        self.count, self.n_rows, self.labels, self.seed = count, n_rows, labels, seed
        self._last: tuple[int, int, Array] = 0, 0, np.empty(0, np.intp)

    def _labels(self, start: int, stop: int) -> Array:
        if self.labels is not None:
            return self.labels[start:stop]
        if (last := self._last)[:2] == (start, stop):
            return last[2]
        run = self.count * -(-_SHUFFLED_ROWS // self.count)
        parts = [
            np.random.default_rng([self.seed, first]).permutation(min(run, self.n_rows - first))
            for first in range(start - start % run, stop, run)
        ]
        labels = np.concatenate(parts)[start % run :][: stop - start].astype(np.int32) % self.count
        self._last = start, stop, labels
        return labels

    def test_rows(self, fold: int, start: int, stop: int) -> Indices:
        return np.flatnonzero(self._labels(start, stop) == fold)

    def training_rows(self, fold: int, start: int, stop: int) -> Indices:
        return np.flatnonzero(self._labels(start, stop) != fold)


class Splits(Folds):
    """Any pairs of training and test rows, each sorted. A row may be repeated in either."""

    def __init__(self, pairs: "list[tuple[Indices | None, Indices]]") -> None:
        """Training rows of None are all but the test rows."""
        self.count, self.pairs = len(pairs), pairs

    def test_rows(self, fold: int, start: int, stop: int) -> Indices:
        return _between(self.pairs[fold][1], start, stop)

    def training_rows(self, fold: int, start: int, stop: int) -> Indices:
        training = self.pairs[fold][0]
        if training is None:
            return np.delete(np.arange(stop - start), self.test_rows(fold, start, stop))
        return _between(training, start, stop)


def _between(rows: Indices, start: int, stop: int) -> Indices:
    return rows[slice(*np.searchsorted(rows, [start, stop]))] - start


class FoldNumbers(NamedTuple):
    """A splitter with a fold for each row. As in scikit-learn, -1 is in no test set."""

    numbers: Array

    def split(self, X: Array, *_: Any) -> Iterator[tuple[Array, Array]]:
        numbers = arrays.one_per_row("cv", self.numbers, len(X))
        return ((numbers != k, numbers == k) for k in np.unique(numbers[numbers != -1]))


def check_cv(cv: Any, groups: Any, X: Any) -> Any:
    """What can be checked before the rows are read."""
    if np.isscalar(groups):
        raise TypeError(f"groups must hold a label for each row, not {groups!r}. Pass that column.")
    if isinstance(cv, Real):
        return _checks.whole("cv", cv, low=2)
    if isinstance(cv, type) and hasattr(cv, "split"):
        raise TypeError(f"cv is the class {cv.__name__}. Pass a splitter, as in {cv.__name__}().")
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            "cv must be a number of folds, a scikit-learn splitter, pairs of training and test "
            f"indexes, or a fold number for each row; not {cv!r}"
        )
    if not (isinstance(cv, Collection) and np.isscalar(next(iter(cv), None))):
        return cv
    require_aligned(X, cv=cv)
    numbers = np.asarray(cv)
    if numbers.dtype.kind not in "iuf" or not (np.rint(numbers) == numbers).all():
        raise TypeError(
            "As a fold for each row, cv must hold whole numbers. To keep rows with the same label "
            "together, pass the labels as groups."
        )
    return FoldNumbers(numbers)


def read_folds(cv: Any, groups: Any, data: Data, family: Family, n_rows: int, seed: int) -> Folds:
    codes = None
    if groups is not None:
        weight = data.weight if data.is_in_memory else None
        rows, numbers = group_rows(read_labels(groups, n_rows, weight), weight).members()
        codes = np.full(n_rows, -1)  # That stays for the rows of zero weight.
        codes[rows] = numbers
    if isinstance(cv, int):
        return _draw(cv, codes, data, family, n_rows, seed)
    if hasattr(cv, "split"):
        y = data.y if data.is_in_memory else None
        given = groups if codes is None or (codes >= 0).all() else codes
        cv = cv.split(np.broadcast_to(0.0, (n_rows, 1)), y, given)
    pairs = [_read_pair(number, pair, n_rows, codes) for number, pair in enumerate(cv)]
    if not pairs:
        raise ValueError("cv gave no folds. If it is a generator, it may have been used before.")
    labels = np.full(n_rows, -1, np.int32)
    for number, (_, test) in enumerate(pairs):
        if data.is_in_memory and data.weight is not None and not data.weight[test].any():
            raise ValueError(f"The test rows of fold {number} all have a weight of zero.")
        labels[test] = number
    n_tested = sum(len(test) for training, test in pairs if training is None)
    if n_tested == n_rows and all(training is None for training, _ in pairs) and labels.min() == 0:
        return Partition(len(pairs), n_rows, labels)
    return Splits(pairs)


def _draw(
    count: int, codes: "Array | None", data: Data, family: Family, n_rows: int, seed: int
) -> Partition:
    """Deal the rows, or the groups, to the folds in turn, so that the folds come out alike."""
    n_units = data.n_weighted if codes is None else int(codes.max()) + 1
    if count > n_units:
        what = "rows" if codes is None else "groups"
        raise ValueError(f"cv asks for {count:,} folds, but there are only {n_units:,} {what}.")
    has_zeros = data.is_in_memory and data.n_weighted < n_rows
    if codes is None and not (family.has_classes or has_zeros):
        return Partition(count, n_rows, None, seed)
    is_grouped = codes is not None
    if codes is None:
        is_used = np.ones(n_rows, bool) if data.weight is None else data.weight > 0
        codes = np.where(is_used, np.cumsum(is_used) - 1, -1)
    rows = np.flatnonzero(codes >= 0)
    sizes, classes = np.bincount(codes[rows]), np.zeros(n_units)
    if family.has_classes:  # A group of mixed rows takes the class of its mean.
        classes = np.round(np.bincount(codes[rows], data.y[rows]) / sizes)
    order = np.random.default_rng(seed).permutation(n_units)
    order = order[np.lexsort((-sizes[order], classes[order]))]
    rounds, turns = np.divmod(np.arange(n_units), count)
    folds = np.empty(n_units, np.int32)
    # Groups come from the largest down, so every other round is dealt in reverse.
    folds[order] = np.where(is_grouped & (rounds % 2 == 1), count - 1 - turns, turns)
    return Partition(count, n_rows, folds[codes])


def _read_pair(
    number: int, pair: Any, n_rows: int, codes: "Array | None"
) -> "tuple[Indices | None, Indices]":
    if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
        raise TypeError(f"Fold {number} of cv must be a pair of training and test indexes.")
    training, test = (_read_rows(number, rows, n_rows) for rows in pair)
    is_tested = np.zeros(n_rows, bool)
    is_tested[test] = True
    if is_tested[training].any():
        raise ValueError(f"Fold {number} of cv has rows in both its training and its test set.")
    if codes is not None and (np.intersect1d(codes[training], codes[test]) >= 0).any():
        raise ValueError(
            f"Fold {number} of cv splits a group. Pass a number of folds, or a splitter such as "
            "GroupKFold."
        )
    return None if np.array_equal(training, np.flatnonzero(~is_tested)) else training, test


def _read_rows(number: int, rows: Any, n_rows: int) -> Indices:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if not rows.size:
        raise ValueError(f"Fold {number} of cv has an empty training or test set.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_rows:
        raise ValueError(f"Fold {number} of cv must hold positions from 0 to {n_rows - 1:,}.")
    return np.sort(rows.astype(np.intp))
