"""Sums over the rows of a fold. They copy a few megabytes of X at a time, and never all of it."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.data import Data
from gdfast._data.merging import add_each
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._design.shared_passes import evaluate_together
from gdfast._losses.family import Family
from gdfast._paths.folds import Folds
from gdfast._runtime import pool
from gdfast._types import Array, Floats, Indices

_BLOCK_ENTRIES = 1 << 18
_MODELS_AT_ONCE = 24  # Each has a gradient in every thread's sums.

Selection = Callable[[int, int], Indices]


def _select(selection: Selection, data: Data) -> Indices:
    """The selected rows of this part that have some weight."""
    rows = selection(data.first_row, data.first_row + data.n_rows)
    return rows if data.weight is None else rows[data.weight[rows] > 0]


def _blocks(data: Data, rows: Indices, least_rows: int = 1) -> Iterator[tuple[Data, float]]:
    """Copies of these rows, each with its weight in the user's units."""
    step = max(int(_BLOCK_ENTRIES / (data.entries_per_row + 1)), least_rows)
    for start in range(0, len(rows), step):
        block = data.take(rows[start : start + step], n_threads=1)
        yield block, block.total_weight * block.weight_unit


class FoldGrams:
    """One pass sums the products of [1, X, y] within each fold. `measure` takes that pass."""

    def __init__(self, folds: Folds) -> None:
        self.folds = folds
        self.selections: list[Selection] = [partial(folds.test_rows, k) for k in range(folds.count)]
        if not folds.is_partition:
            self.selections += [partial(folds.training_rows, k) for k in range(folds.count)]
            self.selections.append(_all_rows)

    def measure(self, rows: ScaledRows) -> Gram:
        """It returns the Gram matrix of all the rows."""
        self.sums, self.weights = rows.gather(partial(_products, self.selections), add_each)
        parts = slice(None) if self.folds.is_partition else slice(-1, None)
        self.rows = rows
        return Gram(rows, False, self.sums[parts].sum(axis=0) / self.weights[parts].sum())

    def test_products(self, fold: int) -> Floats:
        return self.sums[fold] / self.weights[fold]

    def training_gram(self, fold: int) -> Gram:
        """The other folds are added up, since subtracting this one could cancel digits."""
        parts: Array = np.array([self.folds.count + fold])
        if self.folds.is_partition:
            parts = np.delete(np.arange(self.folds.count), fold)
        return Gram(self.rows, False, self.sums[parts].sum(axis=0) / self.weights[parts].sum())


def _all_rows(start: int, stop: int) -> Indices:
    return np.arange(stop - start)


def _products(selections: list[Selection], rows: ScaledRows) -> tuple[Floats, Floats]:
    data, in_units = rows.data, rows.blueprint()
    chosen = [_select(selection, data) for selection in selections]
    sums, weights = np.zeros((len(chosen), rows.width + 1, rows.width + 1)), np.zeros(len(chosen))

    def add(k: int) -> None:
        with np.errstate(all="ignore"):  # The design takes the pass again if a sum overflows.
            for block, weight in _blocks(data, chosen[k], 4 * rows.width):
                sums[k] += Gram(in_units(block), False).products * weight
                weights[k] += weight

    pool.share(lambda: add, len(chosen), pool.count_threads(data.n_threads))
    return sums, weights


def training_data(data: Data, folds: Folds, fold: int, n_threads: int) -> Data | None:
    """The same X, in which only the training rows have weight."""
    return data.derive(partial(_reweighted, partial(folds.training_rows, fold), n_threads))


def _reweighted(selection: Selection, n_threads: int, data: Data) -> Data | None:
    weight = np.bincount(_select(selection, data), minlength=data.n_rows).astype(np.float64)
    if not weight.any():
        return None
    if data.weight is not None:
        weight *= data.weight
    part = Data(data.X, data.y, weight, n_threads, data.offset)
    part.weight_unit = data.weight_unit
    return part


def held_out_losses(
    data: Data, folds: Folds, fold: int, family: Family, table: Floats, numbers: "Array | None"
) -> Floats:
    """The mean loss on the fold's test rows, for each row of the user's parameters.

    `numbers` has the model's number for each class, or -1 for one that it lacks. The rows of such
    a class have no finite loss at any strength, so they are left out.
    """
    work = partial(_summed_losses, partial(folds.test_rows, fold), family, table, numbers)
    sums, weight = data.gather(work, add_each)
    if not weight and numbers is None:
        raise ValueError(f"The test rows of fold {fold} all have a weight of zero.")
    return sums / (weight or 1)


def _summed_losses(
    selection: Selection, family: Family, table: Floats, numbers: "Array | None", data: Data
) -> tuple[Floats, float]:
    rows = _select(selection, data)
    if numbers is not None:
        rows = rows[numbers[data.y[rows].astype(np.intp)] >= 0]
    by_output = table.reshape(len(table), family.outputs, -1)
    columns = np.flatnonzero(by_output[..., 1:].any(axis=(0, 1)))
    if is_narrowed := 2 * len(columns) < data.n_cols:
        table = by_output[..., np.r_[0, 1 + columns]].reshape(len(table), -1)
    sums, total = np.zeros(len(table)), 0.0
    for block, weight in _blocks(data, rows, 64):
        block = with_columns(block, columns) if is_narrowed else block
        if numbers is not None:
            block = block.with_targets(numbers[block.y.astype(np.intp)].astype(np.float64))
        own = family.replace(constant=0.0).for_targets(block)
        sums += weight * (_losses(ScaledRows(block, True, None, own), table) + own.constant)
        total += weight
    return sums, total


def _losses(rows: ScaledRows, table: Floats) -> Floats:
    table = np.ascontiguousarray(table)
    if rows.outputs > 1 or rows.family.is_custom:
        return np.array([rows.loss_and_gradient(x)[0] for x in table])
    parts = np.array_split(table, -(-len(table) // _MODELS_AT_ONCE))
    return np.concatenate([evaluate_together(rows, [rows] * len(part), part)[0] for part in parts])
