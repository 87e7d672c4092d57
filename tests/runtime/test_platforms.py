"""Systems without Unix's calls, and programs without a proper stderr, imitated by mocks."""

import io
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

import gdfast
from gdfast._fitting import progress
from gdfast._runtime import resources


class WriteOnly:
    """Like the objects by which services send stderr to a log."""

    text = ""

    def write(self, text):
        self.text += text


def closed():
    stream = io.TextIOWrapper(io.BytesIO())
    stream.close()
    return stream


class NoTerminal(io.StringIO):
    def isatty(self):
        raise io.UnsupportedOperation("isatty")


def run_with_bar(choice):
    return gdfast.fit([1, 2, 3], [3, 6, 9], method="gd", progress=choice)


@pytest.mark.parametrize("choice", ["auto", True])
@pytest.mark.parametrize("make_stream", [WriteOnly, closed, NoTerminal, lambda: None])
def test_a_run_finishes_whatever_stderr_is(monkeypatch, make_stream, choice):
    stream = make_stream()
    monkeypatch.setattr(progress, "DELAY", 0)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        result = run_with_bar(choice)
    assert result.coef == pytest.approx(3)
    if make_stream is WriteOnly:
        assert ("gdfast" in stream.text) == (choice is True)


def test_stderr_may_close_under_the_bar(monkeypatch):
    stream = io.StringIO()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        bar = progress.Progress(10, forced=True)
        bar(1, 2.0)
        assert "gdfast" in stream.getvalue()
        stream.close()
        bar(2, 1.0)
        bar.close()


@pytest.fixture
def machine(monkeypatch):
    """Gives this process so many bytes of memory, these files, and no `os.sysconf`."""

    def imitate(memory, files):
        monkeypatch.delattr(os, "sysconf", raising=False)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=memory))
        monkeypatch.setattr(resources, "_read", lambda path: files.get(path, ""))
        monkeypatch.setattr(resources, "memory_limit", resources.memory_limit.__wrapped__)

    return imitate


VERSION_1 = {
    "/proc/self/cgroup": "5:memory:/pod/job",
    "/sys/fs/cgroup/memory/pod/memory.limit_in_bytes": "100000000",
}
VERSION_2 = {"/proc/self/cgroup": "0::/pod/job", "/sys/fs/cgroup/pod/memory.max": "100000000"}


@pytest.mark.parametrize(
    ("memory", "files"),
    [
        (1e8, {}),
        (1e12, VERSION_1),
        (1e12, VERSION_2),
        (1e8, VERSION_2 | {"/sys/fs/cgroup/pod/memory.max": "max"}),
    ],
    ids=["windows", "cgroup 1", "cgroup 2", "no container limit"],
)
def test_memory_is_guarded_without_sysconf(machine, memory, files):
    machine(memory, files)
    with pytest.raises(ValueError, match=r"this machine has 0\.1 GB"):
        gdfast.minimize(lambda x: x @ x, np.ones(5000), method="bfgs")
    assert gdfast.minimize(lambda x: x @ x, np.ones(3), record_path=True).converged


def test_fits_need_none_of_the_unix_calls():
    code = """
import concurrent.futures.thread, os, random, sys, numpy  # Python's own modules expect the calls.
for name in ("sched_getaffinity", "register_at_fork", "sysconf", "fork"):
    vars(os).pop(name, None)
import gdfast
x = numpy.linspace(0, 1, 300_000)
print(gdfast.fit(x, 2 * x, n_threads=2).coef.round(6), gdfast.build_info()["n_threads"] > 0)
print("psutil" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["[2.]", "True", "False"]
