"""Every interface beside its fastest peer, on shapes and forms that no target names.

    python benchmarks/sweep.py [WORD ...]

It prints a table of the cells whose names hold any of the words, or of all. Cells under another
setting of the machine run in a process of their own.
"""

import json
import os
import subprocess
import sys
import time
import warnings
from contextlib import contextmanager

import numpy as np
from sweep_cells import cells
from timing import best_time, show

SETTINGS = {
    "one thread": {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    "AVX2": {"GDFAST_CPU_LEVEL": "x86-64-v3", "OPENBLAS_CORETYPE": "Haswell"},
}
SQUARE = np.ones((400, 400))


@contextmanager
def surroundings(name):
    """What runs before each timed call, while any busy process goes on."""
    if "busy process" not in name:
        yield (lambda: SQUARE @ SQUARE) if "matrix product" in name else None
        return
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield None
        finally:
            process.kill()


def measure(name, make):
    """gdfast's time, and the fastest accurate peer's name and time."""
    ours, is_right, peers = make()
    assert is_right(ours()), f"wrong answer: {name}"
    with surroundings(name) as before:
        seconds, fastest = best_time(ours, before)[0], (np.inf, "none is accurate")
        for peer, find_call in peers.items():
            call = find_call(min(fastest[0], 10))
            started = time.perf_counter()
            if call and (call(), time.perf_counter() - started)[1] < 2 * fastest[0] + 0.01:
                fastest = min(fastest, (best_time(call, before)[0], peer))
    return seconds, *fastest


def measure_apart(name, setting):
    command, environment = [sys.executable, __file__, "--one", name], os.environ | SETTINGS[setting]
    return json.loads(subprocess.check_output(command, env=environment))


def main(words):
    warnings.simplefilter("ignore")
    if words[:1] == ["--one"]:
        print(json.dumps(measure(words[1], dict(cells())[words[1]])))
        return
    print("| Work | gdfast | Peer | Peer's time | Ratio |\n| --- | --- | --- | --- | --- |")
    ratios = []
    for name, make in cells():
        if not words or any(word in name for word in words):
            setting = next((setting for setting in SETTINGS if setting in name), None)
            ours, theirs, peer = measure_apart(name, setting) if setting else measure(name, make)
            ratios.append(theirs / ours)
            rival = (
                f"{peer} | {show(theirs)} | {ratios[-1]:.2f}x" if theirs < np.inf else f"{peer} | |"
            )
            print(f"| {name} | {show(ours)} | {rival} |", flush=True)
    ratios = np.array(ratios)[np.isfinite(ratios)]
    print(
        f"\nOf {len(ratios)} cells with a peer, {sum(ratios >= 2)} are at 2x or more and "
        f"{sum(ratios < 1)} are slower. The median is {np.median(ratios):.1f}x."
    )


if __name__ == "__main__":
    main(sys.argv[1:])
