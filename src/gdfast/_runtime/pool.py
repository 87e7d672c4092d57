"""Worker threads, started on first use. They sleep when idle, so they never fight with BLAS."""

import contextlib
import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from gdfast._runtime.resources import default_threads

if TYPE_CHECKING:
    from concurrent.futures import Executor

# The executor starts a thread only when none is idle, so this is a ceiling and not a count.
_MAX_WORKERS = 63


@cache
def _executor() -> "Executor":
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_WORKERS, thread_name_prefix="gdfast")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_executor.cache_clear)  # a child inherits no threads


def count_threads(asked: int) -> int:
    """The threads to use, the caller included, when the user asked for so many (0: any)."""
    return min(asked or default_threads(), _MAX_WORKERS + 1)


def offer(work: Callable[[], None], workers: int) -> None:
    """Have workers call `work`. The caller must be able to finish without them."""
    with contextlib.suppress(RuntimeError):  # no new threads, or the interpreter is closing
        for _ in range(workers):
            _executor().submit(work)
