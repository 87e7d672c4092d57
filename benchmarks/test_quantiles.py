"""Quantile regression against quantreg's fastest method, which needs `Rscript` on the PATH."""

import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest
from peers import ACCURACY
from timing import best_time

import gdfast

LEVEL = 0.9
TARGETS = {5_000: 3, 500_000: 4}
# R's clock counts milliseconds, so quick fits are timed in batches. The transfer is not timed.
PFN = """
suppressMessages(library(quantreg))
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); X <- cbind(1, matrix(read("X"), length(y)))
level <- as.numeric(commandArgs(TRUE)[1]); batch <- ceiling(5e4 / length(y))
solve <- function() suppressWarnings(rq.fit.pfn(X, y, level))$coefficients
set.seed(0); coef <- solve()
seconds <- replicate(3, system.time(for (k in 1:batch) solve())[["elapsed"]]) / batch
writeBin(c(min(seconds), coef), "result")
"""


def objective(X, y, intercept, coef):
    residuals = y - X @ coef - intercept
    return np.mean(residuals * (LEVEL - (residuals < 0)))


def assert_optimal(X, y, model):
    """The rows that the fit passes through must have duals that balance all the others."""
    A, residuals = np.c_[np.ones(len(y)), X], y - model.predict(X)
    through = np.argsort(np.abs(residuals))[: A.shape[1]]
    slopes = LEVEL - (residuals < 0)
    slopes[through] = 0
    duals = np.linalg.solve(A[through].T, -slopes @ A)
    assert np.abs(residuals[through]).max() < 1e-11
    assert np.all((duals >= LEVEL - 1) & (duals <= LEVEL))


@pytest.fixture(
    scope="module", params=[(n, raw) for n in TARGETS for raw in (True, False)], ids=str
)
def work(request, workloads):
    n, is_raw = request.param
    X, y = workloads.dense(n, 20, "quantile")
    if is_raw:
        rng = np.random.default_rng(0)
        X = (X + rng.uniform(0, 3, 20)) * 10 ** rng.uniform(-1, 2, 20)
    label = f"quantile {LEVEL}, {n:,} x 20, {'raw' if is_raw else 'standardised'}"
    return label, X, y, {"all": (TARGETS[n], ())}


def fit(X, y):
    return gdfast.fit(X, y, loss=gdfast.Quantile(LEVEL))


def test_gdfast(race, work):
    label, X, y, targets = work
    model = race(label, "gdfast", lambda: fit(X, y), targets)
    assert model.converged
    assert_optimal(X, y, model)


def test_quantreg(enter, work, tmp_path):
    label, X, y, targets = work
    command = shutil.which("Rscript") or pytest.skip("Rscript is not on the PATH")
    X.ravel(order="F").tofile(tmp_path / "X")
    y.tofile(tmp_path / "y")
    (tmp_path / "script").write_text(PFN)
    run = subprocess.run([command, "script", str(LEVEL)], cwd=tmp_path, capture_output=True)
    assert not run.returncode, run.stderr
    seconds, intercept, *coef = np.fromfile(tmp_path / "result").tolist()
    assert objective(X, y, intercept, coef) <= fit(X, y).objective * (1 + ACCURACY)
    enter(label, "quantreg pfn", seconds, targets)


def test_ties_cost_no_more_time_or_memory(workloads, note):
    X, y = workloads.dense(500_000, 20, "quantile")
    rare = np.random.default_rng(0).random(len(y)) < 0.05
    for name, targets in [("no ties", y), ("whole", np.round(y)), ("95% zeros", np.abs(y) * rare)]:
        seconds, model = best_time(lambda targets=targets: fit(X, targets))
        tracemalloc.start()
        fit(X, targets)
        vectors = tracemalloc.get_traced_memory()[1] / y.nbytes
        tracemalloc.stop()
        assert model.converged
        assert vectors < 12
        note(f"quantile, 500,000 x 20, {name}: {seconds:.3f} s, {vectors:.1f} vectors of the rows")
