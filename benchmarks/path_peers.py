"""Lasso paths by glmnet and adelie, which run and are timed in processes of their own.

glmnet needs `Rscript` on the PATH. adelie needs NumPy 1, so GDFAST_ADELIE_PYTHON must name the
Python of another environment. Neither time includes the transfer of the data.
"""

import os
import shutil
import subprocess

import numpy as np
import pytest
import scipy.sparse as sp

GLMNET = """
suppressMessages({library(glmnet); library(Matrix)})
arguments <- commandArgs(TRUE)
read <- function(name) readBin(name, "double", file.size(name) / 8)
y <- read("y"); strengths <- read("strengths"); shape <- read("shape")
X <- if (file.exists("rows")) {
  sparseMatrix(read("rows") + 1, read("columns") + 1, x = read("X"), dims = shape)
} else matrix(read("X"), shape[1])
options <- list(X, y, family = if (arguments[1] == "squared") "gaussian" else "binomial",
                lambda = strengths, standardize = FALSE, thresh = as.numeric(arguments[2]))
if (arguments[3] == "cv") options$foldid <- read("folds") + 1
solve <- function(options) do.call(if (arguments[3] == "cv") cv.glmnet else glmnet, options)
invisible(glmnet(X, y, nlambda = 2, lambda.min.ratio = 0.9))
seconds <- system.time(model <- solve(options))[["elapsed"]]
if (arguments[3] == "cv") model <- model$glmnet.fit
writeBin(c(seconds, as.vector(as.matrix(coef(model)))), "result")
"""
ADELIE = """
import sys, time
import adelie, numpy as np, scipy.sparse as sp
loss, tol, _ = sys.argv[1:]
y, strengths, shape = np.fromfile("y"), np.fromfile("strengths"), np.fromfile("shape").astype(int)
try:
    places = np.fromfile("rows").astype(int), np.fromfile("columns").astype(int)
    X = sp.csc_matrix((np.fromfile("X"), places), shape)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    X = adelie.matrix.sparse(X)
except FileNotFoundError:
    X = np.fromfile("X").reshape(shape, order="F")
glm = adelie.glm.gaussian(y) if loss == "squared" else adelie.glm.binomial(y)
options = dict(tol=float(tol), irls_tol=float(tol), early_exit=False, progress_bar=False)
adelie.grpnet(X, glm, lmda_path=strengths[:2], **options)
started = time.perf_counter()
state = adelie.grpnet(X, glm, lmda_path=strengths, **options)
seconds = time.perf_counter() - started
np.r_[seconds, np.c_[state.intercepts, state.betas.toarray()].ravel()].tofile("result")
"""


def write_problem(folder, X, y, strengths, folds):
    parts = {"y": y, "strengths": strengths, "shape": X.shape, "folds": folds}
    if sp.issparse(X):
        entries = X.tocoo()
        parts |= {"X": entries.data, "rows": entries.row, "columns": entries.col}
    else:
        parts["X"] = X.ravel(order="F")
    for name, values in parts.items():
        np.asarray(values, float).tofile(folder / name)


def run_peer(name, folder, loss, tol, task):
    """The seconds that it took, and a row of the intercept and the coefficients per strength."""
    if name == "glmnet":
        command, script = shutil.which("Rscript"), GLMNET
    else:
        command, script = os.environ.get("GDFAST_ADELIE_PYTHON"), ADELIE
    if not command:
        pytest.skip(f"{name} is not set up; see benchmarks/path_peers.py")
    (folder / "script").write_text(script)
    run = subprocess.run(
        [command, "script", loss, str(tol), task], cwd=folder, capture_output=True, text=True
    )
    assert not run.returncode, run.stderr
    result = np.fromfile(folder / "result")
    return float(result[0]), result[1:].reshape(-1, int(np.fromfile(folder / "shape")[1]) + 1)
