"""Best times, and how to write them."""

import time

PAUSE = 0.3  # seconds: idle BLAS and OpenMP threads keep spinning for about this long


def show(seconds):
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"


def best_time(call, before=None, budget=0.2):
    """The least of at least three calls after a pause, and the last result.

    `before` runs ahead of each call, and is not timed.
    """
    time.sleep(PAUSE)
    times, deadline = [], time.perf_counter() + budget
    while len(times) < (3 if sum(times) < 3 else 1) or time.perf_counter() < deadline:
        if before:
            before()
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result
