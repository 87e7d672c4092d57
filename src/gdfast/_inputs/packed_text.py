"""From a column of text in any container to codes in a `TextTable`, a piece at a time."""

from typing import Any

import numpy as np

from gdfast._inputs.containers import is_a
from gdfast._inputs.text_table import TextTable, pack_characters, pack_objects
from gdfast._types import Array

_PIECE_ROWS = 1 << 15  # The text of so many stays in the cache until it is numbered.


def add_texts(table: TextTable, column: Any) -> "Array | None":
    """Each row's code, or None unless every row holds text.

    The column is a list or a NumPy vector, or comes from `series.as_text`.
    """
    if isinstance(column, np.ndarray) and not (column.dtype.kind in "OSTU" and column.itemsize):
        return None
    codes = np.empty(len(column), np.int64)
    for start in range(0, len(column), _PIECE_ROWS):
        rows = slice(start, start + _PIECE_ROWS)
        if (packed := _pack(column[rows])) is None:
            return None
        table.add(*packed, codes[rows])
    return codes


def texts_like(table: TextTable, codes: Array, column: Any) -> Array:
    """These texts in the type that NumPy would give the column."""
    if isinstance(column, (list, tuple)):
        return table.texts(codes).astype(str)
    dtype = column.dtype if isinstance(column, np.ndarray) else np.dtype(object)
    if dtype.kind not in "SU":
        return table.texts(codes).astype(dtype, copy=False)
    found = np.zeros(len(codes), dtype.newbyteorder("="))
    table.characters(codes, _as_characters(found))
    return found.astype(dtype, copy=False)


def _as_characters(values: Array) -> Array:
    return values[:, None].view(np.uint8 if values.dtype.kind == "S" else np.uint32)


def _pack(piece: Any) -> "tuple[Array, Array] | None":
    if isinstance(piece, (list, tuple)):
        return pack_objects(list(piece))
    if not isinstance(piece, np.ndarray):
        return _pack_polars(piece) if is_a(piece, "polars", "Series") else _pack_arrow(piece)
    if piece.dtype.kind in "OT":
        return pack_objects(piece.tolist())
    native = np.require(piece, piece.dtype.newbyteorder("="), ["C", "A"])
    return pack_characters(_as_characters(native))


def _pack_arrow(piece: Any) -> "tuple[Array, Array] | None":
    import pyarrow as pa

    if piece.null_count:
        return None
    piece = piece.cast(pa.large_string())
    array = piece.chunk(0) if piece.num_chunks == 1 else piece.combine_chunks()
    _, offsets, data = array.buffers()
    own = np.frombuffer(offsets, np.int64, array.offset + len(array) + 1)[array.offset :]
    return np.frombuffer(data or b"", np.uint8), own


def _pack_polars(piece: Any) -> "tuple[Array, Array] | None":
    if piece.null_count():
        return None
    offsets = np.zeros(len(piece) + 1, np.int64)
    np.cumsum(piece.str.len_bytes().to_numpy(), dtype=np.int64, out=offsets[1:])
    return np.frombuffer(piece.str.join("").cast(bytes).item(), np.uint8), offsets
