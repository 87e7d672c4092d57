"""Worker threads, started on first use. They sleep when idle, so BLAS keeps its cores."""

import contextlib
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from gdfast._runtime.resources import default_threads

if TYPE_CHECKING:
    from concurrent.futures import Executor

_T = TypeVar("_T")
_Item = TypeVar("_Item")

# The executor starts a thread only when none is idle, so this is a ceiling and not a count.
_MAX_WORKERS = 63
_SIGNAL_INTERVAL = 0.04  # seconds between two checks for Ctrl-C
_PART_ROWS = 25_000  # A loop over fewer rows ends before another thread has woken.
_importers: list[int] = []  # the process of each thread that is now importing the executor


@cache
def _executor() -> "Executor":
    # In a child that was forked during the import, the import lock is held for ever. The callers
    # catch this error and work without threads.
    if set(_importers) - {os.getpid()}:
        raise RuntimeError("a fork cut the import short, and its lock will never be released")
    _importers.append(os.getpid())
    from concurrent.futures import ThreadPoolExecutor

    _importers.pop()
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


def start(work: Callable[[], _T]) -> Callable[[], _T]:
    """Run `work` on a worker. The function that is returned waits for its result."""
    try:
        future = _executor().submit(work)
    except RuntimeError:  # as in `offer`
        return work

    def result() -> _T:
        while not future.done():
            with contextlib.suppress(TimeoutError):  # Ctrl-C may have gone to another thread
                future.exception(_SIGNAL_INTERVAL)
        return future.result()

    return result


def share(make_worker: Callable[[], Callable[[int], None]], n_tasks: int, threads: int) -> None:
    """Each thread makes a worker, and calls it with the number of each task that it claims.

    The caller takes part, so Ctrl-C is handled between two of its tasks.
    """
    tasks = list(reversed(range(n_tasks)))

    def claim() -> None:
        try:
            work = make_worker()
            while True:
                try:
                    task = tasks.pop()
                except IndexError:
                    return
                work(task)
        finally:
            tasks.clear()  # after an error, the others stop too

    helpers = [start(claim) for _ in range(min(threads, n_tasks) - 1)]
    claim()
    for wait in helpers:
        wait()


def each(work: Callable[[_Item], _T], items: Sequence[_Item], asked: int) -> list[_T]:
    """The results of `work` for the items, in order, on the threads that the user asked for."""
    found: dict[int, _T] = {}

    def worker(task: int) -> None:
        found[task] = work(items[task])

    share(lambda: worker, len(items), count_threads(asked) if len(items) > 1 else 1)
    return [found[task] for task in range(len(items))]


def row_parts(n_rows: int, most: int) -> list[slice]:
    """Slices that are each worth a thread. They depend on the rows alone, so no bit changes."""
    count = min(max(n_rows // _PART_ROWS, 1), most)
    return [slice(k * n_rows // count, (k + 1) * n_rows // count) for k in range(count)]
