"""Times contestants in groups, and prints each group's ratio: the peer's time over gdfast's."""

import os
import time
import warnings
from collections import defaultdict
from functools import partial

import pytest
from peers import ACCURACY, by_gdfast, peer_call, value
from timing import PAUSE, show

PATIENCE = 3  # seconds for one call that still misses, until some peer has set a time to beat
TIMES = defaultdict(dict)
TARGETS = {}
NOTES = []


@pytest.fixture
def race(benchmark):
    """race(work, contestant, call, targets) times the call and returns its result.

    `targets` maps a label to the least ratio wanted and the peers that it is held against. No
    peers means all that no other label names, and a ratio of None means that it is only reported.
    """

    def run(work, contestant, call, targets):
        time.sleep(PAUSE)
        call()
        benchmark.group, benchmark.name = work, contestant
        result = benchmark(call)
        if benchmark.stats:
            TIMES[work][contestant], TARGETS[work] = benchmark.stats.stats.min, targets
        return result

    return run


@pytest.fixture
def enter():
    """enter(work, contestant, seconds, targets) records a time that another process measured."""

    def record(work, contestant, seconds, targets):
        TIMES[work][contestant], TARGETS[work] = seconds, targets

    return record


@pytest.fixture
def compete(race):
    """Race gdfast or a peer to the optimum of a linear model. A target may be a bare ratio."""

    def run(work, name, case, best, targets, patience=PATIENCE):
        is_ours = name == "gdfast"
        patience = min([patience, *(t for peer, t in TIMES[work].items() if peer != "gdfast")])
        call = partial(by_gdfast, case) if is_ours else peer_call(name, case, best, patience)
        if call is None:
            pytest.skip(f"{name} does not reach the optimum of {work}, or is far from the fastest")
        targets = targets if isinstance(targets, dict) else {"all": (targets, ())}
        with warnings.catch_warnings(action="ignore"):
            answer = race(work, name, call, targets)
        assert value(case, *answer) <= best * (1 + (1e-12 if is_ours else 10 * ACCURACY))

    return run


@pytest.fixture
def note():
    """Add a line under the table."""
    return NOTES.append


def table_rows():
    for work, times in TIMES.items():
        named = {peer for _, peers in TARGETS[work].values() for peer in peers} | {"gdfast"}
        for target, peers in TARGETS[work].values():
            rivals = [name for name in times if (name in peers if peers else name not in named)]
            if rivals and "gdfast" in times:
                best = min(rivals, key=times.get)
                ratio = times[best] / times["gdfast"]
                verdict = "" if target is None else f"{target:.3g}x" + " SHORT" * (ratio < target)
                yield work, show(times["gdfast"]), best, show(times[best]), f"{ratio:.2f}x", verdict


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios (best times)")
    for row in [("Work", "gdfast", "Peer", "Peer's time", "Ratio", "Target"), ("---",) * 6]:
        terminalreporter.line(f"| {' | '.join(row)} |")
    for row in table_rows():
        terminalreporter.line(f"| {' | '.join(row)} |")
    for line in NOTES:
        terminalreporter.line(line)
    if "OPENBLAS_CORETYPE" in os.environ:
        terminalreporter.line("OPENBLAS_CORETYPE is set, which may slow the peers. Unset it.")
