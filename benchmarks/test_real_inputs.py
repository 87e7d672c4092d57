"""Sparse matrices, data frames and single rows."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from peers import value
from problems import regression
from scipy import sparse
from sklearn.linear_model import SGDClassifier, SGDRegressor

import gdfast
from gdfast.reference import LinearModel


@cache
def sparse_problem():
    """200,000 x 50,000, with 50 draws per row from columns whose counts fall as 1 / rank."""
    n, d, rng = 200_000, 50_000, np.random.default_rng(0)
    columns = (10 * (d / 10 + 1) ** rng.random(50 * n) - 10).astype(np.int32)
    starts = np.arange(n + 1, dtype=np.int32) * 50
    X = sparse.csr_array((rng.uniform(0.5, 1.5, 50 * n), columns, starts), (n, d))
    X.sum_duplicates()
    case = LinearModel(
        X, 1.0 * (rng.logistic(size=n) < X @ rng.normal(0, 0.3, d)), "logistic", 1 / n
    )
    model = gdfast.fit(X, case.y, loss="logistic", l2=case.l2)
    best, gradient = case.loss_and_gradient(np.r_[model.intercept, model.coef])
    assert gradient @ gradient / case.l2 < 1e-12  # the ridge bounds the gap by this
    return case, best


@pytest.mark.parametrize("name", ["gdfast", "newton-cg", "lbfgs", "liblinear"])
def test_sparse_logistic(compete, name):
    compete("sparse logistic, 200,000 x 50,000", name, *sparse_problem(), 5, patience=15)


@pytest.mark.parametrize("name", ["gdfast", "SGDClassifier"])
@pytest.mark.parametrize("epochs", [1, 5])
def test_sparse_epochs(race, epochs, name):
    case, _ = sparse_problem()

    def by_gdfast():
        options = {"loss": "logistic", "l2": case.l2, "tol": 0, "max_iter": epochs}
        model = gdfast.fit(case.X, case.y, method=gdfast.SGD(0.005), **options)
        return model.coef, model.intercept

    def by_peer():
        options = {"learning_rate": "constant", "eta0": 0.005, "tol": None, "max_iter": epochs}
        model = SGDClassifier("log_loss", alpha=case.l2, **options).fit(case.X, case.y)
        return model.coef_, model.intercept_

    work = f"{epochs} sparse SGD epoch{'s' * (epochs > 1)}, 200,000 x 50,000"
    answer = race(work, name, by_gdfast if name == "gdfast" else by_peer, {"all": (3, ())})
    assert value(case, *answer) == pytest.approx(value(case, *by_gdfast()), rel=0.03)


@cache
def claims():
    n, rng = 1_000_000, np.random.default_rng(0)
    table = pd.DataFrame({f"x{j}": rng.normal(j, 1 + j, n) for j in range(10)})
    z = 0.02 * table.to_numpy().sum(axis=1) - 1
    for levels in (10, 100, 1000):
        codes = rng.integers(levels, size=n)
        table[f"c{levels}"] = pd.Categorical.from_codes(codes, [f"l{k}" for k in range(levels)])
        z += rng.normal(0, 0.3, levels)[codes]
    return table, rng.poisson(np.exp(z))


@pytest.mark.parametrize("name", ["gdfast", "glum"])
def test_poisson_with_categories(race, name):
    table, y = claims()
    best = gdfast.fit(table, y, loss="poisson")

    def call():
        if name == "gdfast":
            return gdfast.fit(table, y, loss="poisson")
        glum = pytest.importorskip("glum").GeneralizedLinearRegressor
        return glum(alpha=0, family="poisson", drop_first=True, gradient_tol=1e-4).fit(table, y)

    model = race("Poisson, 1,000,000 rows, 1,110 levels", name, call, {"all": (2, ())})
    mean = model.predict(table)
    loss = np.mean(y * np.log(np.maximum(y, 1) / mean) - y + mean)
    assert loss == pytest.approx(best.objective, rel=1e-8)


@pytest.mark.parametrize("name", ["gdfast", "the same array"])
@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_numeric_frames(race, library, name):
    X, y = regression(1_000_000, 20)
    make = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}[library]
    rows = make({f"x{j}": X[:, j].copy() for j in range(20)}) if name == "gdfast" else X
    work = f"least squares, 1,000,000 x 20, {library} frame"
    model = race(work, name, lambda: gdfast.fit(rows, y), {"array": (1 / 1.5, ())})
    assert model.coef == pytest.approx(gdfast.fit(X, y).coef, rel=1e-10)


@pytest.mark.parametrize("name", ["gdfast", "SGDRegressor"])
def test_predict_one_row(race, name):
    X, y = regression(1000, 20, True)
    model, row = gdfast.fit(X, y) if name == "gdfast" else SGDRegressor().fit(X, y), X[:1]
    found = race("predict one row", name, lambda: model.predict(row), {"all": (20, ())})
    assert found == pytest.approx(gdfast.fit(X, y).predict(X)[:1], abs=0.2)
