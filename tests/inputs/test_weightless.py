"""A row of zero weight is dropped, whatever it holds."""

import tracemalloc

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from glm import flat, simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast

N = 120
KEPT = np.arange(N) % 7 != 0
WEIGHT = KEPT * (1.0 + np.arange(N) % 3)


def spoiled(values, bad):
    values = np.array(values, float)
    values[~KEPT] = bad
    return values


def in_chunks(size, rows):
    return [{name: v[k : k + size] for name, v in rows.items()} for k in range(0, N, size)]


@pytest.mark.parametrize("bad", [np.nan, -np.inf, 1e308])
@pytest.mark.parametrize("loss", ["squared", "huber", "logistic", "poisson", "multinomial"])
def test_every_interface(loss, bad):
    X, y = simulate(loss, N, 3)
    rows = {"X": X + np.array([0, 1e6, 0]), "y": y, "offset": np.sin(np.arange(N))}
    rows = {name: v for name, v in rows.items() if (name, loss) != ("offset", "multinomial")}
    clean = {name: v[KEPT] for name, v in rows.items()} | {"sample_weight": WEIGHT[KEPT]}
    rows = {name: spoiled(v, bad) for name, v in rows.items()} | {"sample_weight": WEIGHT}
    right, sizes = gdfast.fit(**clean, loss=loss), iter([1, *range(20, 999)])
    options = {"loss": right.loss}
    for model in (
        gdfast.fit(**rows, loss=loss),
        gdfast.fit(**rows | {"X": sparse.csr_array(rows["X"])}, **options),
        gdfast.fit(**rows | {"X": pd.DataFrame(rows["X"])}, **options),
        gdfast.fit(**rows | {"X": da.from_array(rows["X"], (50, 3))}, **options),
        gdfast.fit_chunks(lambda: in_chunks(next(sizes), rows), **options),
        gdfast.fit_groups(**rows, groups=spoiled(np.zeros(N), bad), **options),
        gdfast.OnlineModel(**options, classes=right.classes).update(**rows).result(),
    ):
        assert_allclose(model.coef.ravel(), right.coef.ravel(), 1e-5)
    value = gdfast.loss_and_gradient(**rows, coef=right.coef, intercept=right.intercept, **options)
    assert value[0] == pytest.approx(right.objective)
    assert_array_equal(rows["X"][~KEPT], bad)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
def test_nulls_in_a_frame(library):
    rng = np.random.default_rng(0)
    columns = {
        "real": rng.normal(size=N),
        "count": rng.poisson(3, N),
        "flag": rng.random(N) < 0.5,
        "text": rng.choice(["a", "b", "c"], N),
        "dose": rng.choice([0.5, 2.0], N),
    }
    y, options = rng.normal(size=N), {"categorical": "dose"}
    clean = pd.DataFrame(columns)[KEPT]
    right = gdfast.fit(clean, y[KEPT], sample_weight=WEIGHT[KEPT], **options)
    gaps = {name: np.where(KEPT, v.astype(object), None).tolist() for name, v in columns.items()}
    gaps["text"][7], gaps["text"][14] = "", "A"
    rows = {"X": library(gaps), "y": np.where(KEPT, y, None), "sample_weight": WEIGHT}
    sizes = iter([2, *range(20, 999)])
    for model in (
        gdfast.fit(**rows, **options),
        gdfast.fit_chunks(lambda: in_chunks(next(sizes), rows), **options),
        gdfast.OnlineModel(**options).update(**rows).result(),
    ):
        assert model.feature_names == right.feature_names
        assert_allclose(flat(model), flat(right))


def test_masks_objects_and_categorical_types():
    X, y = simulate("squared", N, 2)
    right = gdfast.fit(X[KEPT], y[KEPT], sample_weight=WEIGHT[KEPT])
    masked = np.ma.masked_invalid(spoiled(X, np.nan))
    for rows in (masked, list(masked), masked.tolist(), np.float32(masked.filled(np.inf))):
        model = gdfast.fit(rows, np.ma.array(y, mask=~KEPT), sample_weight=WEIGHT)
        assert_allclose(flat(model), flat(right), 1e-5)
    frame = pd.DataFrame({"c": pd.Categorical(np.where(KEPT, np.sign(X[:, 0]), None))})
    stream = gdfast.OnlineModel().update(frame, y, WEIGHT)
    assert stream.result().feature_names == ("c[1.0]",)


@pytest.mark.parametrize("name", ["X", "y", "offset"])
def test_an_error_points_at_a_row_with_weight(name):
    rows = {key: spoiled(np.arange(N), np.nan) for key in ("X", "y", "offset")}
    rows[name][30] = np.inf
    with pytest.raises(ValueError, match=f"{name} has infinity at row 30"):
        gdfast.fit(**rows, sample_weight=WEIGHT)


def test_finite_rows_of_zero_weight_cause_no_copy():
    X, y = simulate("squared", 40_000, 30)
    gdfast.fit(X, y, sample_weight=np.arange(40_000) % 2)  # A first call allocates more.
    tracemalloc.start()
    gdfast.fit(X, y, sample_weight=np.arange(40_000) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
