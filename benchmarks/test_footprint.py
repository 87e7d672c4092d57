"""Import time, peak memory, and how time grows with the rows."""

import subprocess
import sys

import numpy as np
import pytest

import gdfast

MEASURE = """
import numpy as np, gdfast
def kilobytes(field):
    return int(open("/proc/self/status").read().split(field)[1].split()[0])
rng = np.random.default_rng(0)
X = rng.standard_normal(({n}, {d}) if {order!r} == "C" else ({d}, {n}), dtype={dtype!r})
X, y = X if {order!r} == "C" else X.T, rng.standard_normal({n})
gdfast.fit(X[:20000, :9], y[:20000])  # the threads and the code are not the fit's memory
open("/proc/self/clear_refs", "w").write("5")
before = kilobytes("VmRSS:")
assert gdfast.fit(X, y).converged
print(1024 * (kilobytes("VmHWM:") - before), X.nbytes)
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)


@pytest.mark.parametrize("name", ["gdfast", "numpy"])
def test_import(race, name):
    targets = {"NumPy": (1 / 1.3, ())}
    assert not race(
        "import, in a new process", name, lambda: python(f"import {name}"), targets
    ).stderr


@pytest.mark.parametrize("name", ["gdfast", "numpy"])
def test_import_and_first_fit(race, name):
    """Most of gdfast is imported on first use, so this has the time that the import defers."""
    fit = "fit([1, 2, 3], [1, 2, 4])" if name == "gdfast" else "polyfit([1, 2, 3], [1, 2, 4], 1)"
    code = f"import {name}; {name}.{fit}"
    assert not race("import and a first fit", name, lambda: python(code), {"": (None, ())}).stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize(("dtype", "order"), [("float64", "C"), ("float32", "F")])
@pytest.mark.parametrize(("n", "d"), [(1_000_000, 20), (200_000, 100), (50_000, 500)])
def test_memory(note, n, d, dtype, order):
    output = python(MEASURE.format(n=n, d=d, dtype=dtype, order=order)).stdout
    extra, size = map(int, output.split())
    note(
        f"extra memory, {n:,} x {d}, {dtype}, {order} order: "
        f"{extra / 1e6:.1f} MB, {extra / size:.1%} of X"
    )
    assert extra <= 0.1 * size + 8 * (2 * n + 4 * d * d)


@pytest.mark.parametrize("name", ["gdfast", "ten times the rows"])
def test_growth(race, name):
    rng = np.random.default_rng(0)
    X = rng.random((1_000_000 if name == "gdfast" else 10_000_000, 20))
    y = X[:, 0] + rng.standard_normal(len(X))
    model = race("growth from 1,000,000 x 20", name, lambda: gdfast.fit(X, y), {"": (None, ())})
    assert model.coef == pytest.approx(np.eye(20)[0], abs=0.02)
