"""Each column is judged by the rounding that its own values carry, whatever holds them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gdfast
from gdfast._data.chunked import ChunkedData


def in_chunks(X, y, **options):
    cuts = [slice(0, 3), slice(3, 110), slice(110, None)]
    return gdfast.fit_chunks(lambda: [(X[rows], y[rows]) for rows in cuts], **options)


def as_group(X, y, is_sorted):
    """The rows are one of two groups."""
    groups = np.repeat([0, 1], len(y)) if is_sorted else np.tile([0, 1], len(y))
    rows = np.tile(np.arange(len(y)), 2) if is_sorted else np.repeat(np.arange(len(y)), 2)
    return gdfast.fit_groups(X[rows], y[rows], groups)


def in_a_stream(X, y, size):
    model = gdfast.OnlineModel()
    for start in range(0, len(y), size):
        model.update(X[start : start + size], y[start : start + size])
    return model.result()


ROUTES = {
    "stream": lambda X, y: in_a_stream(X, y, 70),
    "stream of widened rows": lambda X, y: in_a_stream(X.astype(float), y, 1),
    "array": gdfast.fit,
    "widened": lambda X, y, **options: gdfast.fit(X.astype(float), y, **options),
    "columns": lambda X, y, **options: gdfast.fit(np.asfortranarray(X), y, **options),
    "sparse": lambda X, y, **options: gdfast.fit(sparse.csr_array(X.astype("f4")), y, **options),
    "chunks": in_chunks,
    "dask": lambda X, y, **options: gdfast.fit(
        da.from_array(X, (70, -1)), da.from_array(y, 70), **options
    ),
}


def rounded_total(dtype, n=200):
    """Two parts, their rounded total and a dummy; a target; and the fit to the exact total."""
    rng = np.random.default_rng(3)
    parts = rng.normal(size=(n, 2)).astype(dtype)
    X = np.column_stack([parts, parts[:, 0] + parts[:, 1], np.arange(n) % 3 == 0])
    y = 2.0 * parts[:, 1] - X[:, 3] + rng.normal(size=n)
    exact = X.astype(float)
    exact[:, 2] = exact[:, 0] + exact[:, 1]
    return X, y, np.linalg.pinv(exact - exact.mean(axis=0), 1e-10) @ y


def exact_parabola(start=2030, step=1.0):
    """Three values and their squares, which float32 holds exactly; a target; and its cell means."""
    rng = np.random.default_rng(4)
    cell = rng.integers(3, size=240)
    t = start + step * cell
    X = np.column_stack([t, t * t])
    assert (X.astype(np.float32) == X).all()
    y = np.array([0.0, 3.0, 1.0])[cell] + rng.normal(size=240)
    return X.astype(np.float32), y, (np.bincount(cell, y) / np.bincount(cell))[cell]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("dtype", "atol"), [("f4", 1e-6), ("f2", 2e-3)])
def test_a_rounded_total_is_dependent(dtype, atol, route):
    X, y, coef = rounded_total(dtype)
    model = ROUTES[route](X, y)
    assert (model.status, model.rank, model.dependent_columns) == ("converged", 3, (0, 1, 2))
    assert_allclose(model.coef, coef, atol=atol)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("start", "step"), [(2030, 1), (4000, 1), (2030.5, 1), (1000, 0.25)])
def test_exact_float32_columns_keep_every_direction(start, step, route):
    X, y, means = exact_parabola(start, step)
    model = ROUTES[route](X, y)
    assert (model.status, model.rank) == ("converged", 2)
    assert_allclose(model.predict(X), means, atol=1e-6)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_groups_judge_their_own_columns(is_sorted):
    for dtype, atol in [("f4", 1e-6), ("f2", 2e-3)]:
        X, y, coef = rounded_total(dtype)
        fits = as_group(X, y, is_sorted)
        assert fits.rank.tolist() == [3, 3]
        assert_allclose(fits.coef, [coef, coef], atol=atol)
    X, y, means = exact_parabola()
    fits = as_group(X, y, is_sorted)
    assert fits.rank.tolist() == [2, 2]
    assert_allclose(fits.predict(X, np.zeros(len(y), int)), means, atol=1e-6)


@pytest.mark.filterwarnings("ignore:.*(dependent|determine)")
@pytest.mark.parametrize("fit", [gdfast.fit, in_chunks])
@pytest.mark.parametrize("other", ["integers", "float64", "few levels", "many levels"])
def test_other_columns_of_a_frame_hide_no_dependency(other, fit):
    X, y, _ = rounded_total("f4", 400)
    rows = np.arange(len(y))
    column = {
        "integers": rows % 7,
        "float64": np.sin(rows),
        "few levels": pd.Categorical(rows % 4),
        "many levels": pd.Categorical(rows % 80),
    }[other]
    frame = pd.DataFrame({"rent": X[:, 0], "food": X[:, 1], "spent": X[:, 2], "other": column})
    model, plain = fit(frame, y), gdfast.fit(frame.drop(columns="spent"), y)
    assert (model.rank, model.dependent_columns) == (plain.rank, ("rent", "food", "spent"))
    assert_allclose(model.predict(frame), plain.predict(frame.drop(columns="spent")), atol=1e-5)
    assert np.abs(model.coef[:3]).max() < 3


def test_one_fit_loses_a_rounded_direction_and_keeps_a_smaller_exact_one():
    X, y, _ = rounded_total("f4", 240)
    parabola, more, _ = exact_parabola(4000)
    model = gdfast.fit(np.column_stack([X, parabola]), y + more)
    assert (model.rank, model.dependent_columns) == (5, (0, 1, 2))


def test_a_rounded_column_does_not_blur_a_small_float64_difference():
    rng = np.random.default_rng(5)
    a, gap, rounded = rng.normal(size=(3, 100))
    model = gdfast.fit(np.column_stack([a, a + 1e-9 * gap, rounded.astype("f4")]), gap)
    assert model.rank == 3
    assert model.coef[1] == pytest.approx(1e9, rel=1e-5)


@pytest.mark.parametrize(("start", "step"), [(20_000 * 86_400, 86_400), (2_460_000.5, 1)])
def test_dates_that_happen_to_fit_float32_are_exact(start, step):
    day = np.arange(60) % 5
    t = start + step * day.astype(float)
    assert (t.astype(np.float32) == t).all()
    model = gdfast.fit(np.column_stack([t, t + (day == 2) * 1e-3]), day == 2)
    assert model.rank == 2


def test_whole_numbers_too_large_for_float32_are_rounded():
    rng = np.random.default_rng(6)
    X = (1.7e9 + 1e5 * rng.normal(size=(200, 2))).astype(np.float32)
    assert gdfast.fit(np.column_stack([X, X[:, 0] + X[:, 1]]), rng.normal(size=200)).rank == 2


def test_rows_of_zero_weight_say_nothing_of_the_rounding():
    X, y, _ = rounded_total("f4")
    X = X.astype(float)
    X[0] = np.pi
    assert gdfast.fit(X, y, sample_weight=np.arange(len(y)) > 0).rank == 3


@pytest.mark.parametrize("n", [200, 30_000])  # the second starts from a sample
def test_likelihood_fits_judge_rounding_alike(n):
    X, y, _ = rounded_total("f4", n)
    model = gdfast.fit(X.astype(float), y > 0, loss="logistic")
    plain = gdfast.fit(X[:, [0, 1, 3]], y > 0, loss="logistic")
    assert (model.status, model.rank) == ("converged", 3)
    assert model.objective == pytest.approx(plain.objective, rel=1e-7)


def test_wide_rows_that_differ_by_one_exact_unit_are_independent():
    X = np.full((3, 6), 2**24 - 9, np.float32) + np.eye(3, 6, dtype=np.float32)
    model = gdfast.fit(X, [1, 5, 2])
    assert model.rank == 2
    assert_allclose(model.predict(X), [1, 5, 2], atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_a_ridge_has_its_own_optimum_beside_a_rounded_total(dtype):
    X, y, _ = rounded_total(dtype)
    A = X.astype(float) - X.astype(float).mean(axis=0)
    coef = np.linalg.solve(A.T @ A / len(y) + 1e-3 * np.eye(4), A.T @ y / len(y))
    model = gdfast.fit(X, y, l2=1e-3)
    assert model.rank == 3
    assert_allclose(model.coef, coef, rtol=1e-9)


def test_standard_errors_follow_the_rank():
    X, y, _ = rounded_total("f4")
    with pytest.warns(UserWarning, match="NaN"):
        model = gdfast.fit(X.astype(float), y, covariance="classical")
    assert np.isnan(model.stderr).tolist() == [True, True, True, False]
    X, y, means = exact_parabola()
    counts = np.unique(X[:, 0], return_counts=True)[1]
    variance = np.sum((y - means) ** 2) / (len(y) - 3) * np.sum([0.25, 1, 0.25] / counts)
    assert gdfast.fit(X, y, covariance="classical").stderr[1] == pytest.approx(variance**0.5)


def test_only_a_doubtful_rank_takes_a_pass_for_the_rounding(monkeypatch):
    calls, rounding = [], ChunkedData.rounding
    monkeypatch.setattr(ChunkedData, "rounding", lambda data: calls.append(1) or rounding(data))
    X, y, _ = rounded_total("f4")
    years = np.column_stack([X[:, :2], 2000 + X[:, 3]])
    dummies = np.eye(3, dtype="f4")[np.arange(len(y)) % 3]
    assert (in_chunks(years, y).rank, in_chunks(dummies, y).rank, calls) == (3, 2, [])
    assert in_chunks(X, y).rank == 3
    assert calls
