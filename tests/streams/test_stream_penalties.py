"""Penalties per column, bounds and standardisation in a stream."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from glm import simulate
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import gdfast
from gdfast import SGD, Adam, OnlineModel

L1, L2 = np.array([0, 0.05, 0, 0.01]), np.array([0.3, 0, 0, 0.1])
BOUNDS = np.array([-np.inf, -0.1, 0.3, -1]), np.array([0.1, np.inf, 0.7, 1])


def streamed(X, y, step=37, **options):
    model = OnlineModel(**options)
    for start in range(0, len(y), step):
        model.update(X[start : start + step], y[start : start + step])
        model = pickle.loads(pickle.dumps(model))
    return model


def test_bounded_least_squares():
    X, y = simulate("squared")
    peer = optimize.lsq_linear(X, y, BOUNDS, "bvls")
    model = streamed(X, y, bounds=BOUNDS, fit_intercept=False).result()
    assert_allclose(model.coef, peer.x, atol=1e-12)
    assert_array_equal(model.details.penalty.is_at_bound(model.coef), peer.active_mask != 0)


@pytest.mark.parametrize("fit_intercept", [True, False])
def test_standardised_least_squares_follows_the_rows(fit_intercept):
    X, y = simulate("squared")
    X = np.c_[X * [1, 1e4, 1e-4, 1] + [0, 0, 0, 50], np.full(200, 0.1)]
    model = OnlineModel(l2=0.5, standardize=True, fit_intercept=fit_intercept)
    for n in (100, 200):
        model.update(X[n - 100 : n], y[n - 100 : n])
        A = X[:n] - fit_intercept * X[:n].mean(axis=0)
        ridge = 0.5 * np.diag(np.r_[X[:n, :4].var(axis=0), 0.01])
        expected = np.linalg.solve(A.T @ A / n + ridge, A.T @ y[:n] / n)
        assert_allclose(model.result().coef, expected, rtol=1e-8, atol=1e-12)


def test_a_standardised_frame():
    X, y = simulate("squared")
    X = pd.DataFrame({"a": 100 * X[:, 0], "b": X[:, 1], "f": X[:, 2] > 0})
    X = X.assign(g=list("uvwx") * 50, h=list("pqrst") * 40)
    options = {"l1": {"a": 0.1, "g": 0.01}, "standardize": True, "bounds": {"b": (0, 0.1)}}
    model, whole = streamed(X, y, **options).result(), gdfast.fit(X, y, **options)
    assert model.feature_names == whole.feature_names
    assert_allclose(model.coef, whole.coef, atol=1e-10)


@pytest.mark.parametrize("options", [{"loss": "poisson"}, {"method": SGD(0.1)}], ids=str)
def test_other_streams_refuse_to_standardise(options):
    with pytest.raises(ValueError, match="known only after the last"):
        OnlineModel(l2=1, standardize=True, **options)


def test_a_first_batch_that_does_not_suit_the_penalty_changes_nothing():
    X, y = simulate("squared")
    model = OnlineModel(l2=L2)
    with pytest.raises(ValueError, match="l2 has 4 values, but X has 3"):
        model.update(X[:, :3], y)
    assert_allclose(model.update(X, y).result().coef, gdfast.fit(X, y, l2=L2).coef)


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "huber"])
def test_a_short_stream_of_another_loss_is_fit(loss):
    X, y = simulate(loss)
    options = {"loss": loss, "l1": L1, "l2": L2, "bounds": BOUNDS}
    model = streamed(X, y, classes=[0, 1, 2] if loss == "multinomial" else None, **options)
    assert_allclose(model.result().coef, gdfast.fit(X, y, **options).coef, atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [{"l2": L2}, {"l1": L1, "bounds": BOUNDS}, {"bounds": (5, 6), "fit_intercept": False}],
    ids=["ridge", "bounds", "all held"],
)
def test_a_sampled_stream_and_its_predictions(options):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60_000, 4))
    y = 1 * (rng.logistic(size=len(X)) < X @ [1, -1, 0.5, 0])
    model = streamed(X[:-2], y[:-2], 20_000, loss="logistic", **options)
    for i in (-2, -1):
        model.predict(X[:9])
        model.update(X[i], y[i])
    whole, result = gdfast.fit(X, y, loss="logistic", **options), model.result()
    assert_allclose(model.predict(X[:9]), result.predict(X[:9]), atol=1e-6)
    assert_allclose(result.coef, whole.coef, atol=0.01)
    assert result.objective == pytest.approx(whole.objective, rel=0.05)


@pytest.mark.parametrize("layout", [np.array, sparse.csr_array])
@pytest.mark.parametrize("l1", [0 * L1, L1], ids=["ridge", "both"])
def test_projected_steps_follow_the_textbook(layout, l1):
    X, y = simulate("squared")
    X, coef, intercept = X * (abs(X) > 0.5), np.clip(0, *BOUNDS), 0
    for x, target in zip(X, y, strict=True):
        slope = x @ coef + intercept - target
        coef, intercept = coef - 0.01 * (slope * x + L2 * coef), intercept - 0.01 * slope
        coef = np.clip(np.sign(coef) * np.maximum(abs(coef) - 0.01 * l1, 0), *BOUNDS)
    model = streamed(layout(X), y, method=SGD(0.01), l1=l1, l2=L2, bounds=BOUNDS).result()
    assert_allclose(model.coef, coef, atol=1e-12)
    loss = np.mean((X @ coef + intercept - y) ** 2) / 2
    assert model.objective == pytest.approx(loss + l1 @ abs(coef) + L2 @ coef**2 / 2)
    assert_array_equal(model.details.bounds, BOUNDS)


@pytest.mark.parametrize("method", [SGD(0.01, 500), SGD(0.01, average=True)], ids=str)
def test_bounds_hold_before_any_step_and_in_an_average(method):
    model = streamed(*simulate("squared"), method=method, bounds=(30.1, 40))
    assert (model.result().coef >= 30.1).all()


def test_adam_takes_a_ridge_per_column_but_no_bounds():
    X, y = simulate("squared")
    method = Adam(0.01, batch_size=200)
    model = streamed(np.tile(X, (9, 1)), np.tile(y, 9), 200, method=method, l2=50 * L2)
    whole = gdfast.fit(X, y, method=method, l2=50 * L2, tol=0, max_iter=9)
    assert_allclose(model.result().coef, whole.coef)
    with pytest.raises(ValueError, match="Adam cannot serve bounds"):
        OnlineModel(method=method, bounds=(0, 1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_dependence_among_the_unpenalised_columns(loss, dtype):
    X, y = simulate(loss)
    X = pd.DataFrame(X.astype(dtype), columns=list("abcd")).eval("e = a + b")
    with pytest.warns(UserWarning, match="do not determine"):
        model = streamed(X, y, loss=loss, l2={"c": 1}).result()
    assert model.details.undetermined == (1, 2, 5)
    with warnings.catch_warnings(action="error"):
        assert not streamed(X, y, loss=loss, l2={"a": 1}).result().details.undetermined


def test_only_a_free_column_separates():
    X, _ = simulate("logistic")
    for options in ({"l2": [0, 1, 1, 1]}, {"l2": [1, 0, 0, 0]}, {"bounds": (-5, 5)}):
        model = streamed(X, X[:, 0] > 0, loss="logistic", **options).result()
        assert ("separated" in model.message) == (options == {"l2": [0, 1, 1, 1]})
