"""Panels with large factors, beside fixest and pyfixest. fixest needs `Rscript` on the PATH."""

import shutil
import subprocess
import time
import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gdfast

FORMULA = "y ~ x0 + x1 + x2 + x3 + x4 | worker + firm + year"
FIXEST = f"""
suppressMessages(library(fixest)); setFixest_notes(FALSE); setFixest_nthreads(0)
arguments <- commandArgs(TRUE)
names <- c("x0", "x1", "x2", "x3", "x4", "worker", "firm", "year", "y")
table <- as.data.frame(matrix(readBin("table", "double", file.size("table") / 8), ncol = 9))
names(table) <- names
for (name in names[6:8]) table[[name]] <- as.integer(table[[name]])
fit <- if (arguments[1] == "squared") feols else fepois
invisible(fit({FORMULA}, table[1:5000, ], cluster = ~firm))
seconds <- system.time(model <- fit({FORMULA}, table, cluster = ~firm))[["elapsed"]]
writeBin(c(seconds, coef(model), se(model)), "result")
"""
PANELS = {
    "squared, moves=0.2": ("squared", 0.2),
    "squared, moves=0.03": ("squared", 0.03),
    "Poisson, moves=0.2": ("poisson", 0.2),
}


def by_gdfast(table, loss):
    with warnings.catch_warnings(action="ignore"):
        X, absorbed = table.drop(columns="y"), ["worker", "firm", "year"]
        model = gdfast.fit(X, table["y"], loss=loss, absorb=absorbed, clusters=table["firm"])
    return np.r_[model.coef[:5], model.stderr[:5]]


def by_fixest(table, loss, folder):
    if not shutil.which("Rscript"):
        pytest.skip("fixest needs Rscript")
    table.to_numpy(float).T.tofile(folder / "table")
    (folder / "script").write_text(FIXEST)
    subprocess.run(["Rscript", "script", loss], cwd=folder, check=True, capture_output=True)
    seconds, *found = np.fromfile(folder / "result")
    return float(seconds), found


def by_pyfixest(table):
    pyfixest = pytest.importorskip("pyfixest")
    options = {"vcov": {"CRV1": "firm"}, "demeaner": pyfixest.LsmrDemeaner()}
    pyfixest.feols(FORMULA, table[:5000], **options)
    started = time.perf_counter()
    model = pyfixest.feols(FORMULA, table, **options)
    return time.perf_counter() - started, np.r_[model.coef(), model.se()]


@pytest.mark.parametrize("name", PANELS)
def test_panel(race, enter, workloads, tmp_path, name):
    (loss, moves), work, targets = PANELS[name], f"1,000,000-row panel, {name}", {"all": (5, ())}
    table = workloads.panel(100_000, 10_000, moves=moves, loss=loss)
    ours = race(work, "gdfast", lambda: by_gdfast(table, loss), targets)
    # With few moves, fixest takes many times as long and misses the fifth digit.
    peer = "pyfixest, LSMR" if moves < 0.1 else "fixest"
    seconds, theirs = by_pyfixest(table) if moves < 0.1 else by_fixest(table, loss, tmp_path)
    np.testing.assert_allclose(ours, theirs, 1e-4, 1e-7)
    enter(work, peer, seconds, targets)


@pytest.mark.parametrize("name", ["gdfast", "a tenth of the rows and levels"])
def test_growth(race, workloads, name):
    size = 10 if name == "gdfast" else 1
    table = workloads.panel(40_000 * size, 4000 * size)
    found = race(
        "a panel of 4,000,000 rows",
        name,
        lambda: by_gdfast(table, "squared"),
        {"all": (1 / 12, ())},
    )
    assert (np.abs(found[:5] - [0.5, -0.3, 0.2, 0, 0.1]) < 5 * found[5:]).all()


@cache
def crossed(n, *sizes):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(n, 5)), columns=[f"x{j}" for j in range(5)])
    y = table.sum(axis=1) + rng.normal(size=n)
    return table.assign(**{f"f{k}": pd.Categorical(rng.integers(k, size=n)) for k in sizes}), y


@pytest.mark.parametrize("name", ["gdfast", "one dense inverse"])
def test_errors_of_every_level(race, name):
    X, y = crossed(200_000, 2000, 1000)
    work, targets = "robust errors, 2,000 + 1,000 levels", {"all": (1 / 3, ())}
    if name == "gdfast":
        model = race(work, name, lambda: gdfast.fit(X, y, covariance="robust"), targets)
        np.testing.assert_allclose(model.stderr[:5], len(y) ** -0.5, 0.03)
    else:
        matrix = np.eye(3004) + 1
        assert race(work, name, lambda: np.linalg.inv(matrix), targets)[0, 0] == pytest.approx(
            3004 / 3005
        )


@pytest.mark.parametrize("name", ["gdfast", "fit"])
@pytest.mark.parametrize("kind", ["categorical", "text", "integer"])
def test_chunks_with_many_levels(race, kind, name):
    X, y = crossed(1_000_000, 10_000)
    if kind != "categorical":
        X["f10000"] = X["f10000"].astype(str if kind == "text" else int)
    chunks = [(X[k : k + 10_000], y[k : k + 10_000]) for k in range(0, len(y), 10_000)]
    call = (
        (lambda: gdfast.fit_chunks(lambda: chunks, categorical="f10000"))
        if name == "gdfast"
        else lambda: gdfast.fit(X, y, categorical="f10000")
    )
    model = race(f"fit_chunks, 100 chunks, 10,000 {kind} levels", name, call, {"all": (1 / 5, ())})
    np.testing.assert_allclose(model.coef[:5], 1, atol=0.005)
