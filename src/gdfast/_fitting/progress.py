"""A progress bar that appears only on long runs that someone is watching."""

import sys
import time
from typing import Any

from gdfast import _checks

DELAY = 2.0  # seconds


def read_progress(progress: Any, total: int) -> "Progress | None":
    if not isinstance(progress, str):
        return Progress(total, True) if _checks.flag("progress", progress) else None
    if progress != "auto":
        raise ValueError(f"progress must be 'auto', True or False, not {progress!r}")
    return Progress(total, False)


class Progress:
    """Called with the iteration and the loss every few hundredths of a second."""

    __slots__ = ("bar", "forced", "started", "total")

    def __init__(self, total: int, forced: bool) -> None:
        self.total, self.forced, self.started = total, forced, time.monotonic()
        self.bar: Any = None

    def __call__(self, iteration: int, loss: float) -> None:
        if self.bar is None:
            if not self.forced and (time.monotonic() - self.started < DELAY or not _is_watched()):
                return
            if sys.stderr is None or getattr(sys.stderr, "closed", False):
                return
            from tqdm import tqdm

            class Bar(tqdm):  # type: ignore[type-arg]
                monitor_interval = 0  # tqdm would leave a thread of its own behind

            self.bar = Bar(desc="gdfast", total=self.total, initial=iteration, leave=self.forced)
        self.bar.total = self.total
        self.bar.set_postfix_str(f"loss={loss:.6g}", refresh=False)
        self.bar.update(iteration - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


def _is_watched() -> bool:
    """Whether errors go to a terminal or to a notebook."""
    try:
        return sys.stderr.isatty() or type(sys.stderr).__module__ == "ipykernel.iostream"
    except (AttributeError, OSError, ValueError):  # None, a stand-in for a file, or a closed file
        return False
