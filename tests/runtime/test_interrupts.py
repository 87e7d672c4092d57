"""Ctrl-C in each long loop. Every call here would run for hours at least."""

import sys

import pytest
from helpers import python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="needs signals")]

# The timer is a Python thread, so a run must also release the GIL. On a busy machine the signal may
# come before the loop has begun, so it is sent later and later until the traceback shows the loop.
SCRIPT = """
import os, signal, threading, time, traceback, numpy as np, gdfast
from gdfast import GD, SGD, Adam, Newton, fit, minimize
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(300)
rng = np.random.default_rng(0)
X, y = rng.standard_normal((20_000, 20)), rng.integers(0, 2, 20_000)
forever = dict(tol=0, max_iter=10**12)
{setup}
before = fit(X, y, loss="logistic").coef

def interrupt():
    global sent
    sent = time.monotonic()
    os.kill(os.getpid(), signal.SIGINT)

for delay in (0.15, 0.3, 0.6, 1.2, 2.4, 4.8, 9.6):
    threading.Timer(delay, interrupt).start()
    try:
        {call}
        raise SystemExit("the run ended by itself")
    except KeyboardInterrupt:
        wait, trace = time.monotonic() - sent, traceback.format_exc()
    if {place!r} in trace:
        print(wait, (fit(X, y, loss="logistic").coef == before).all())
        break
else:
    raise SystemExit(trace)
"""
SPARSE = """
from scipy import sparse
def scattered(d):
    places = np.arange(len(y)).repeat(5), rng.zipf(1.1, 5 * len(y)) % d
    return sparse.csr_array((rng.standard_normal(5 * len(y)), places), (len(y), d))
"""
WINDOWS = """
def windows(n, d):
    return np.lib.stride_tricks.sliding_window_view(rng.standard_normal(n + d - 1), d)
"""
COMPILED = """
import numba
@numba.cfunc("float64(intc, CPointer(float64), CPointer(float64), voidptr)")
def fun(n, x, out, data):
    total = 0.0
    for j in range(n):
        total += (x[j] - 1) ** 4
    return total
@numba.cfunc("float64(intc, CPointer(float64), CPointer(float64), voidptr)")
def grad(n, x, out, data):
    for j in range(n):
        out[j] = 4 * (x[j] - 1) ** 3
    return 0.0
"""
NEWTON, DESCENT = "newton.iterate", "descent.iterate"
FITS = {
    "newton": ("", "fit(X, y, loss='logistic', **forever)", NEWTON),
    "least squares": ("", "fit(X, y, **forever)", NEWTON),
    "cg": (SPARSE, "fit(scattered(9000), y, l2=1e-12, **forever)", "ConjugateGradients.solve"),
    "proximal": (
        "W = rng.standard_normal((600, 1)) + 0.1 * rng.standard_normal((600, 1500))",
        "fit(W, y[:600], l1=1e-7, method='newton', **forever)",
        "ProximalStep.solve",
    ),
    "coordinate descent": (
        SPARSE,
        "fit(scattered(9000), y, l1=1e-9, **forever)",
        "CoordinateDescent.solve",
    ),
    "a path": ("", "gdfast.fit_path(X, y, loss='logistic', strengths=10**6)", "follower.py"),
    "folds": ("", "gdfast.fit_cv(X, y, loss='logistic', cv=10**4)", "follower.py"),
    "bfgs": ("", "fit(X, y, loss='logistic', method='bfgs', **forever)", NEWTON),
    "lbfgs": ("", "fit(X, y, loss='logistic', method='lbfgs', **forever)", NEWTON),
    "gd": ("", "fit(X, y, loss='logistic', method='gd', **forever)", DESCENT),
    "gd on a gram matrix": ("", "fit(X, y, method=GD(1e-6), **forever)", DESCENT),
    "sgd": ("", "fit(X, y, loss='logistic', method='sgd', **forever)", DESCENT),
    "sparse sgd": (SPARSE, "fit(scattered(9000), y, method=SGD(1e-3), **forever)", DESCENT),
    "adam": ("", "fit(X, y, method='adam', **forever)", DESCENT),
    "an epoch on two threads": (
        WINDOWS,
        "fit(windows(10**6, 500), np.ones(10**6), method=SGD(1e-4), n_threads=2, **forever)",
        "Relay.run",
    ),
    "one long epoch": (
        SPARSE,
        "fit(scattered(10**6), y, method=Adam(batch_size=1), **forever)",
        "Epochs.run",
    ),
    "one gram pass": (WINDOWS, "fit(windows(10**7, 2000), np.ones(10**7))", "Gram.__init__"),
    "chunks": (
        WINDOWS,
        "gdfast.fit_chunks(lambda: [(windows(10**5, 2000), np.ones(10**5))] * 2)",
        "Gram.__init__",
    ),
    "groups": (
        WINDOWS,
        "gdfast.fit_groups(windows(10**7, 190), np.ones(10**7), np.arange(10**7) // 1000)",
        "in claim",
    ),
    "a stream's summary": (
        WINDOWS,
        "gdfast.OnlineModel().update(windows(10**4, 4000), np.ones(10**4))",
        "add_rows",
    ),
    "a stream's steps": (
        SPARSE,
        "gdfast.OnlineModel(method=Adam(batch_size=1)).update(scattered(10**6), y)",
        "step_through",
    ),
}
MINIMISATIONS = {
    "lbfgs": ("minimize(fun, np.zeros(50), grad=grad, **forever)", NEWTON),
    "bfgs": ("minimize(fun, np.zeros(50), grad=grad, method='bfgs', **forever)", NEWTON),
    "newton": ("minimize(fun, np.zeros(50), grad=grad, method='newton', **forever)", NEWTON),
    "adam": ("minimize(fun, np.zeros(50), grad=grad, method='adam', **forever)", DESCENT),
    "one gradient": ("minimize(fun, np.zeros(10**6), **forever)", "function.differentiate"),
}


def check_interrupt(setup, call, place):
    """The run stops long before its long step could end, and leaves the next fit unharmed."""
    wait, is_same = python("-c", SCRIPT.format(setup=setup, call=call, place=place)).stdout.split()
    assert float(wait) < 10
    assert is_same == "True"


@pytest.mark.parametrize("name", FITS)
def test_fit(name):
    check_interrupt(*FITS[name])


@pytest.mark.parametrize("name", MINIMISATIONS)
def test_minimize_with_compiled_callbacks(name):
    pytest.importorskip("numba")
    check_interrupt(COMPILED, *MINIMISATIONS[name])
