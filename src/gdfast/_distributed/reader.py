"""Passes over a user's chunks, which must be the same rows every time."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from gdfast._data.merging import T
from gdfast._data.tables import Sparse
from gdfast._distributed.checksum import checksum
from gdfast._distributed.pass_check import Digest, PassCheck
from gdfast._inputs.batch import Batch, ReadBatch
from gdfast._runtime import pool
from gdfast._types import Floats

_KEYS = {"X", "y", "sample_weight", "offset", "clusters"}
_SAMPLE_SHARE = 1 / 8
_SAMPLE_ENTRIES = 1 << 21  # 16 MB; a warm start from so many spares most passes
_PIECE_ENTRIES = 200  # the memory that the Python objects of one piece take, counted in entries
_THREADED_ROWS = 256  # handing fewer to another thread takes longer than the work


class BernoulliSample:
    """Each row is kept with the same chance, which halves whenever the sample is too large."""

    def __init__(self, chance: float) -> None:
        self.random, self.chance, self.entries = np.random.default_rng(0), chance, 0
        self.pieces: list[tuple[Batch, Floats]] = []

    def add(self, batch: Batch) -> None:
        if self.chance:
            self._keep(batch, self.random.random(len(batch.y)))
        while self.entries > _SAMPLE_ENTRIES:
            pieces, self.pieces, self.entries, self.chance = self.pieces, [], 0, self.chance / 2
            for piece in pieces:
                self._keep(*piece)

    def _keep(self, batch: Batch, draws: Floats) -> None:
        rows = np.flatnonzero(draws < self.chance)
        if len(rows):
            piece = batch.take(rows)
            X = piece.X
            size = len(X.values) if isinstance(X, Sparse) else X.shape[0] * X.shape[1]
            self.pieces.append((piece, draws[rows]))
            self.entries += size + 2 * len(rows) + _PIECE_ENTRIES

    def batches(self) -> list[Batch]:
        return [batch for batch, _ in self.pieces]


class Reader:
    """A `MapReduce` over the user's chunks.

    The source runs in the caller's thread, as a database cursor needs, while another thread works
    on the previous chunk. That would be a race if the source refilled one buffer. So the first pass
    runs serially and watches for a refill. If it sees one, later passes copy each chunk.
    """

    def __init__(
        self,
        make_chunks: Callable[[], Iterable[Any]],
        read: ReadBatch,
        threads: int,
        samples: bool,
    ) -> None:
        if not callable(make_chunks):
            raise TypeError(
                "make_chunks must be a function that starts a new pass on each call, not a "
                f"{type(make_chunks).__name__}. For a list, pass lambda: chunks."
            )
        self.make_chunks, self.read, self.threads = make_chunks, read, threads
        self.sample = BernoulliSample(_SAMPLE_SHARE if samples else 0)
        self.refills = False
        self.check = PassCheck(
            "chunk",
            rule="make_chunks must yield the same rows each time it is called",
            cure="Seed anything random, and do not write to the data meanwhile.",
            cure_if_empty="Open the files or make the generator inside it.",
        )

    def __call__(self, work: Callable[[Any], T], merge: Callable[[T, T], T]) -> T:
        total: Any = None
        digest = Digest()
        for number, (part, found) in enumerate(self._results(work)):
            digest = digest.merge(part)
            with self.check.reading(number):
                total = merge(total, found)
        self.check.finish(digest)
        return total

    def _results(self, work: Callable[[Any], T]) -> Iterator[tuple[Digest, Any]]:
        n_rows = 0
        last: tuple[Batch, int] | None = None
        pending: Callable[[], tuple[Digest, T | None]] | None = None
        for number, chunk in enumerate(self._start()):
            with self.check.reading(number):
                batch = _as_batch(chunk, self.read)
            self._look_for_refill(last)
            is_ahead = self.threads > 1 and batch is not None and len(batch.y) >= _THREADED_ROWS
            if batch and is_ahead and self.refills and not self.check.is_first:
                batch = batch.take(np.arange(len(batch.y)))
            if batch:
                batch, n_rows = batch._replace(first_row=n_rows), n_rows + len(batch.y)
            if pending:
                yield pending()
            job, pending, last = partial(self._work_on, work, batch, number), None, None
            if is_ahead and not self.check.is_first:
                pending = pool.start(job)
                continue
            yield job()
            if batch and self.check.is_first:
                self.sample.add(batch)
                last = (batch, _spot_check(batch)) if is_ahead else None
        self._look_for_refill(last)
        if pending:
            yield pending()

    def _look_for_refill(self, last: tuple[Batch, int] | None) -> None:
        """Note whether reading the next chunk changed the last one, given with its checksum."""
        self.refills = self.refills or (last is not None and _spot_check(last[0]) != last[1])

    def _start(self) -> Iterable[Any]:
        chunks = self.make_chunks()
        if not isinstance(chunks, Iterable) or isinstance(chunks, Mapping):
            raise TypeError(
                f"make_chunks must return or yield chunks, not a {type(chunks).__name__}."
            )
        return chunks

    def _work_on(
        self, work: Callable[[Any], T], batch: Batch | None, number: int
    ) -> tuple[Digest, T | None]:
        if batch is None:
            return Digest(), None
        with self.check.reading(number):
            found = work(batch)
            return Digest(len(batch.y), checksum(batch, self.threads), batch.n_missing), found


def _spot_check(batch: Batch) -> int:
    """A checksum of some rows. A refill that it misses would still fail the checksum of all."""
    n = len(batch.y)
    if isinstance(batch.X, Sparse):  # After a refill, sparse indices may be out of range.
        return checksum(batch)
    return checksum(batch.take(np.arange(0, n, n // _THREADED_ROWS)))


def _as_batch(chunk: Any, read: ReadBatch) -> Batch | None:
    if isinstance(chunk, Mapping):
        if not {"X", "y"} <= chunk.keys() <= _KEYS:
            raise ValueError(
                f"A dict needs the keys 'X' and 'y', and may have 'sample_weight', 'offset' "
                f"and 'clusters'. This one has {list(chunk)!r:.200}."
            )
        return read(**chunk)
    if not isinstance(chunk, (tuple, list)) or len(chunk) != 2:
        size = f" of {len(chunk)}" if isinstance(chunk, (tuple, list)) else ""
        raise TypeError(
            f"A chunk must be a pair (X, y), or a dict with the keys 'X', 'y' and perhaps "
            f"'sample_weight', 'offset' and 'clusters'; not a {type(chunk).__name__}{size}."
        )
    return read(*chunk)
