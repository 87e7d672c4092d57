"""The default fit and the gradient pass, against the libraries and bare NumPy."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pytest
from peers import DIRECT
from problems import regression, squared_optimum

import gdfast
from gdfast._linalg.whitener import Cholesky
from gdfast.reference import LinearModel

SOLVERS = ["gdfast", *DIRECT]
SIZES = {
    (1_000, 10): {"libraries": (8, ()), "bare": (1.5, ("NumPy normal equations", "SciPy gelsy"))},
    (1_000_000, 20): {"all": (4, ())},
    (200_000, 100): {"all": (3, ())},
    (50_000, 500): {"all": (2.5, ())},
}


@cache
def optimum(n, d, standardised):
    return squared_optimum(*regression(n, d, standardised))


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("columns", ["raw", "standardised"])
@pytest.mark.parametrize(("n", "d"), SIZES)
def test_fit(compete, n, d, columns, name):
    key = n, d, columns == "standardised"
    work = f"least squares, {n:,} x {d}, {columns}"
    compete(work, name, LinearModel(*regression(*key)), optimum(*key), SIZES[n, d])


@pytest.mark.parametrize("name", SOLVERS)
@pytest.mark.parametrize("data", ["digits01", "diamonds", "ames"])
def test_real_data(compete, real_data, data, name):
    X, y, _ = real_data.load(data)
    work = f"least squares, {data} ({len(X):,} x {X.shape[1]})"
    compete(work, name, LinearModel(X, y), real_data.OPTIMUM[data], 2)


@pytest.mark.parametrize("name", ["gdfast", "the plain fit"])
@pytest.mark.parametrize(("covariance", "most"), [("classical", 2), ("robust", 3)])
@pytest.mark.parametrize(("n", "d"), list(SIZES)[1:])
def test_errors(race, n, d, covariance, most, name):
    X, y = regression(n, d, False)
    call = partial(gdfast.fit, X, y, covariance=covariance if name == "gdfast" else None)
    model = race(f"{covariance} errors, {n:,} x {d}", name, call, {"all": (1 / most, ())})
    assert model.objective == pytest.approx(optimum(n, d, False), rel=1e-10)
    if name == "gdfast":  # The noise has one variance, so both kinds estimate the same errors.
        variances = 2 * model.objective / n * np.linalg.inv(np.cov(X.T)).diagonal()
        assert model.stderr == pytest.approx(np.sqrt(variances), rel=0.05)


def bare_gradient(X, y, x):
    residual = X @ x[1:]
    residual += x[0]
    residual -= y
    return residual @ residual / (2 * len(y)), np.r_[residual.sum(), residual @ X] / len(y)


@pytest.mark.parametrize("name", ["gdfast", "gdfast.reference", "bare NumPy", "reading X once"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_gradient(race, dtype, order, name):
    X, y = regression(400_000, 50)
    X, x = X.astype(dtype, order=order), np.linspace(0, 0.01, 51)
    work = f"gradient, 400,000 x 50, {dtype}, {order} order"
    targets = {"NumPy": (None, ()), "memory": (1 / 1.2, ("reading X once",))}
    if name == "reading X once":
        halves = np.split(X.ravel(order).view(np.int64), 2)
        with ThreadPoolExecutor(2) as pool:
            largest = race(work, name, lambda: max(pool.map(np.max, halves)), targets)
        assert largest == X.ravel(order).view(np.int64).max()
        return
    if name == "gdfast":
        loss, gradient, _ = race(
            work, name, lambda: gdfast.loss_and_gradient(X, y, x[1:], x[0]), targets
        )
    else:  # in the precision of X, or NumPy would convert all of it on each call
        model, start = gdfast.reference.LinearModel(X, y.astype(dtype)), x.astype(dtype)
        evaluate = partial(bare_gradient, X, model.y) if "bare" in name else model.loss_and_gradient
        loss, gradient = race(work, name, lambda: evaluate(start), targets)
    residual = X @ x[1:] + x[0] - y
    assert loss == pytest.approx(np.mean(residual**2) / 2, rel=1e-3)
    assert gradient[-50:] == pytest.approx(residual @ X / len(y), rel=1e-3)


@pytest.mark.parametrize("name", ["gdfast", "numpy.linalg.solve"])
@pytest.mark.parametrize("d", [5, 20, 50])
def test_hessian_solve(race, d, name):
    X, y = regression(1000, d)
    H, g = X.T @ X, y @ X
    calls = {
        "gdfast": lambda: Cholesky(d).decompose(H).solve(g),
        "numpy.linalg.solve": lambda: np.linalg.solve(H, g),
    }
    step = race(f"Hessian solve, d = {d}", name, calls[name], {"all": (2, ())})
    assert H @ step == pytest.approx(g, rel=1e-9)
