"""Formulas and predictions on tables with many levels."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gdfast


@cache
def table(n_levels, n_rows):
    rng = np.random.default_rng(0)
    names = [f"level {k}" for k in range(n_levels)]
    firm = pd.Categorical.from_codes(np.arange(n_rows) % n_levels, names)
    x, y = rng.normal(size=(2, n_rows))
    return pd.DataFrame({"firm": firm, "x": x, "year": rng.integers(10, size=n_rows), "y": y})


@pytest.mark.parametrize("form", ["dict", "pandas frame", "polars frame"])
@pytest.mark.parametrize("name", ["gdfast", "10 levels"])
def test_one_row(race, form, name):
    rows = table(100_000 if name == "gdfast" else 10, 200_000)
    model = gdfast.fit(rows[["firm", "x"]], rows["y"], l2=0.01)
    row = rows.iloc[7].to_dict() if form == "dict" else rows[7:8]
    if form == "polars frame":
        row = pl.from_pandas(row).cast({"firm": pl.Enum(list(rows["firm"].cat.categories))})
    work = f"predict on a {form} of one row, 100,000 levels"
    answer = race(work, name, lambda: model.predict(row), {"all": (0.5, ())})
    assert answer == pytest.approx(model.intercept + model.coef[7] + model.coef[-1] * rows["x"][7])


@pytest.mark.parametrize("name", ["gdfast", "a tenth of the rows and levels"])
def test_interactions(race, name):
    rows = table(100_000, 1_000_000) if name == "gdfast" else table(10_000, 100_000)

    def call():
        return gdfast.fit_formula("y ~ firm * x + firm:C(year)", rows, l2=0.01)

    model = race("a formula with interactions of 100,000 levels", name, call, {"all": (1 / 12, ())})
    assert (rows["y"] - model.predict(rows)).mean() == pytest.approx(0, abs=1e-6)
