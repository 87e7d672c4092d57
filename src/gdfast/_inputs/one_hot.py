"""From the numbers and the codes of a table's columns to X, with a dummy for each level."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.compressed import fill_rows
from gdfast._data.tables import Columns, FactorColumns, LevelCodes, Sparse, Structure, Table
from gdfast._inputs.encoding import Encoding
from gdfast._runtime import pool
from gdfast._types import Array, Indices

_DENSE_DUMMIES = 48  # X is sparse if dummies add more columns than this, and double its width.


class Entry(NamedTuple):
    """One value in each row of X: `values`, or 1. `codes` choose its place among the `columns`.

    The first code has no column if it `skips_first`, and a code of -1 never has one.
    """

    columns: range
    codes: "Indices | None"
    values: "Array | None"
    skips_first: bool = False


def is_compressed(n_entries: int, n_columns: int, encoding: Encoding) -> bool:
    """Absorbed factors always are, since only compressed rows keep their codes."""
    has_many = n_columns - n_entries > max(_DENSE_DUMMIES, n_entries)
    return has_many or any(v.is_absorbed and v.width for v in encoding.variables)


def structure_of(encoding: Encoding, numeric: Iterable[int]) -> Structure:
    factors = (
        FactorColumns(range(span.start, span.stop), variable.drops_first, variable.is_absorbed)
        for variable, span in encoding.spans()
        if variable.levels and variable.width
    )
    return Structure(tuple(factors), tuple(numeric))


def assemble(entries: list[Entry], encoding: Encoding, n: int, n_threads: int = 1) -> Table:
    d = sum(len(entry.columns) for entry in entries)
    if not (n and d):
        return np.empty((n, d))
    if is_compressed(len(entries), d, encoding):
        return _compress([entry for entry in entries if entry.columns], encoding, (n, d), n_threads)
    columns: list[Any] = [None] * d
    for places, codes, values, skips_first in entries:
        for k, j in enumerate(places, skips_first):
            if codes is None:
                columns[j] = values
            else:
                columns[j] = codes == k if values is None else np.where(codes == k, values, 0)
    return Columns(columns, (n, d), encoding.whole_factors)


def _compress(
    entries: list[Entry], encoding: Encoding, shape: tuple[int, int], n_threads: int
) -> Sparse:
    """Every row stores each entry. A code with no column stores a zero in the first one."""
    structure = structure_of(encoding, (e.columns.start for e in entries if e.codes is None))
    table = np.empty((len(structure.factors), shape[0]), np.int32)
    slots, factors = [], zip(table, structure.factors, strict=True)
    codes: Array | None
    for places, codes, values, skips_first in entries:
        if values is not None:
            values = np.ascontiguousarray(values, np.float64)
            codes = None if codes is None else codes.astype(np.int32)
        elif codes is not None:
            # In the table, a reference level has the code 0, however it came.
            own, factor = next(factors)
            own[:] = codes
            if factor.drops_first and not skips_first:
                own += 1
            codes, skips_first = own, factor.drops_first
        slots.append((values, codes, places.start, places.step, skips_first))
    stored = np.empty((shape[0], len(slots)))
    columns = np.empty(stored.shape, np.int32)
    pool.each(partial(fill_rows, slots, stored, columns), pool.row_parts(shape[0], 8), n_threads)
    starts = np.arange(0, stored.size + 1, len(slots), dtype=np.int64)
    full = np.array([entry.columns[0] for entry in entries if len(entry.columns) == 1], np.intp)
    levels = LevelCodes(structure, np.maximum(table, 0, out=table), full, {})
    return Sparse(stored.ravel(), columns.ravel(), starts, shape, encoding.whole_factors, levels)
