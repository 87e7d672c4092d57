"""Every pass over chunks or Dask blocks must get the same rows. This tests that they do."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

from gdfast._inputs.contents import UnseenLevel


class Digest(NamedTuple):
    """The count and the checksum of some rows. Neither depends on their order or chunking."""

    n_rows: int = 0
    checksum: int = 0
    n_missing: int = 0

    def merge(self, other: "Digest") -> "Digest":
        checksum = (self.checksum + other.checksum) % 2**64
        return Digest(self.n_rows + other.n_rows, checksum, self.n_missing + other.n_missing)


@dataclass
class PassCheck:
    """Counts the passes over a source, and compares the rows of each with those of the first.

    The texts go into its messages: what a `part` of the source is called, the `rule` that the
    source broke, and the cures for changed rows and for no rows at all.
    """

    part: str
    rule: str
    cure: str
    cure_if_empty: str
    n_finished: int = 0
    first: Digest | None = None

    @property
    def is_first(self) -> bool:
        return self.first is None

    @contextmanager
    def reading(self, number: int) -> Iterator[None]:
        """Name the part in an input error. After the first pass, the source must have changed."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if type(error) not in (TypeError, ValueError, UnseenLevel):
                raise
            if self.is_first:
                raise type(error)(f"In {self.part} {number}: {error}") from error
            raise ValueError(
                f"{self.part.capitalize()} {number} changed between passes, but {self.rule}. "
                f"Now: {error}"
            ) from error

    def finish(self, digest: Digest) -> None:
        """End a pass that got these rows."""
        if self.first is None:
            self.first = digest
        elif digest.n_rows == self.first.n_rows:
            if digest.checksum != self.first.checksum:
                self.refuse("other values than the first")
        elif digest.n_rows:
            self.refuse(f"{digest.n_rows:,} rows, and the first {self.first.n_rows:,}")
        else:
            raise ValueError(
                f"The source is exhausted: pass {self.n_finished + 1} got no rows, but "
                f"{self.rule}. {self.cure_if_empty}"
            )
        self.n_finished += 1

    def refuse(self, change: str) -> NoReturn:
        raise ValueError(
            f"The source changed between passes: pass {self.n_finished + 1} got {change}, but "
            f"{self.rule}. {self.cure}"
        )
