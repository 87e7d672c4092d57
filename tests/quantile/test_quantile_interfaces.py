"""The pinball loss through each way of fitting."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from quantile_oracle import linear_programme, pinball

import gdfast
from gdfast import GD, SGD, Adam, Quantile, reference

LOSS = Quantile(0.8)


def simulate(n=400, d=4):
    rng = np.random.default_rng(0)
    X = np.round(8 * rng.standard_normal((n, d)))
    return X, X[:, :2].sum(axis=1) / 8 + rng.standard_t(4, n)


def assert_same(model, expected, tolerance=1e-10):
    assert model.converged
    np.testing.assert_allclose(model.coef, expected.coef, atol=tolerance)
    assert model.objective == pytest.approx(expected.objective, rel=1e-12)


@pytest.mark.parametrize("level", [0, 1, 90, -0.5, np.nan])
def test_a_level_outside_the_range_is_refused(level):
    with pytest.raises(ValueError, match="level must"):
        Quantile(level)


@pytest.mark.parametrize("n", [400, 30_000])
@pytest.mark.parametrize("name", ["X", "y"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_named(n, name, value):
    rows = dict(zip("Xy", simulate(n), strict=True))
    rows[name][0] = value
    with pytest.raises(ValueError, match=f"^{name}"):
        gdfast.fit(**rows, loss=LOSS)


@pytest.mark.parametrize("n", [400, 30_000])
def test_every_form_of_the_rows_gives_the_same_fit(n):
    X, y = simulate(n)
    expected = gdfast.fit(X, y, loss=LOSS)
    forms = [X.astype("f4"), X.astype("i1"), X.astype(">f2"), np.asfortranarray(X), sp.csc_array(X)]
    for form in [*forms, pd.DataFrame(X), np.repeat(X, 2, axis=1)[:, ::2]]:
        assert_same(gdfast.fit(form, y, loss=LOSS), expected)
    assert_same(gdfast.fit(X, y + X[:, 0] ** 2, loss=LOSS, offset=X[:, 0] ** 2), expected)
    assert_same(gdfast.fit(X, y, loss=LOSS, init=np.full(4, 1e6), method="newton"), expected)
    order = np.argsort(y)
    chunks = [(X[rows], y[rows]) for rows in np.array_split(order, 7)]
    assert_same(gdfast.fit_chunks(lambda: chunks, loss=LOSS), expected)
    assert np.array_equal(gdfast.fit(X, y, loss=LOSS, n_threads=1).coef, expected.coef)


@pytest.mark.parametrize("n", [400, 12_000])
def test_dask(n):
    da = pytest.importorskip("dask.array")
    X, y = simulate(n)
    options = {"loss": LOSS, "covariance": "robust"}
    model, expected = (gdfast.fit(A, y, **options) for A in (da.from_array(X, (n // 2, 4)), X))
    assert_same(model, expected)
    np.testing.assert_allclose(model.stderr, expected.stderr, rtol=1e-9)


def test_groups():
    X, y = simulate()
    labels = np.arange(len(y)) % 5
    fits = gdfast.fit_groups(X, y, labels, loss=LOSS, covariance="robust")
    for k in range(5):
        own = labels == k
        assert fits.converged[k]
        np.testing.assert_allclose(fits.coef[k], linear_programme(X[own], y[own], 0.8)[1][1:])
        alone = gdfast.fit(X[own], y[own], loss=LOSS, covariance="robust")
        np.testing.assert_allclose(fits.stderr[k], alone.stderr)


@pytest.mark.parametrize("has_ties", [False, True])
def test_a_lasso_path_starts_at_zero_and_has_the_optima(has_ties):
    X, y = simulate()
    y = np.round(y) if has_ties else y
    path = gdfast.fit_path(X, y, loss=LOSS, strengths=8, standardize=False)
    assert path.converged.all()
    assert not path.coef[0].any()
    best = [linear_programme(X, y, 0.8, l1=strength)[0] for strength in path.strengths]
    np.testing.assert_allclose(path.objective, best, rtol=1e-11)
    weaker = path.strengths[0] * (0.7 if has_ties else 0.999)
    assert gdfast.fit(X, y, loss=LOSS, l1=weaker).coef.any()


def test_a_lasso_path_without_an_intercept_starts_at_the_steepest_slope():
    X, y = simulate()
    path = gdfast.fit_path(X, y + 5, loss=LOSS, fit_intercept=False, strengths=2, standardize=False)
    steepest = np.abs((0.8 - (y + 5 < 0)) @ X).max() / len(y)
    assert path.strengths[0] == pytest.approx(steepest, rel=1e-3)
    assert not path.coef[0].any()


@pytest.mark.parametrize("penalty", ["l1", "l2"])
def test_cross_validation_scores_the_pinball_loss(penalty):
    X, y = simulate()
    train, test = np.arange(250), np.arange(250, 400)
    options = {"loss": LOSS, "strengths": 6, "standardize": False, penalty: 1.0}
    model = gdfast.fit_cv(X, y, cv=[(train, test), (test, train)], **options)
    fits = [gdfast.fit(X[train], y[train], loss=LOSS, **{penalty: s}) for s in model.cv.strengths]
    scores = [pinball(0.8, y[test] - fit.predict(X[test])).mean() for fit in fits]
    np.testing.assert_allclose(model.cv.scores[0], scores, rtol=1e-6)
    assert min(scores) < 0.8 * scores[0]


def test_the_rounds_are_the_iterations():
    X, y = simulate(30_000)
    seen = []
    model = gdfast.fit(X, y, loss=LOSS, record_path=True, callback=lambda s: seen.append(s.loss))
    assert seen == model.history.loss[1:].tolist()
    assert model.history.path.shape == (3, 5)
    with pytest.warns(gdfast.ConvergenceWarning, match="max_iter"):
        smooth = gdfast.fit(X, y, loss=LOSS, max_iter=1)
    assert model.objective < smooth.objective < 1.001 * model.objective
    assert gdfast.fit(X, y, loss=LOSS, callback=lambda _: True).status == "stopped"
    untested = gdfast.fit(X, y, loss=LOSS, tol=0, max_iter=4)
    assert (untested.status, untested.n_iter) == ("max_iter", 4)
    assert untested.objective == model.objective


@pytest.mark.parametrize("method", [GD(1e-3), SGD(1e-3, shuffle=False), Adam(1e-2)], ids=str)
def test_a_given_rate_steps_along_the_subgradients_of_the_reference(method):
    X, y = simulate()
    model = gdfast.fit(X, y, loss=LOSS, method=method, tol=0, max_iter=5, record_path=True)
    twin = reference.LinearModel(X, y, LOSS)
    if isinstance(method, SGD):
        expected = reference.sweep(twin, method, [np.arange(len(y))] * 5)
    else:
        expected = reference.descend(twin, method, 5)
    np.testing.assert_allclose(model.history.path, expected, atol=1e-12)


def test_subgradient_steps_converge_only_near_the_exact_optimum():
    X, y = simulate()
    best, _ = linear_programme(X, y, 0.8)
    model = gdfast.fit(X, y, loss=LOSS, method=GD(0.01), tol=1e-3)
    assert model.converged
    assert best <= model.objective <= best * (1 + 1e-3)
    with pytest.warns(gdfast.ConvergenceWarning, match="gap to the optimum") as caught:
        gdfast.fit(X, y, loss=LOSS, method=GD(0.5), max_iter=50)
    assert "learning_rate='auto'" not in str(caught[0].message)


@pytest.mark.parametrize("method", ["gd", "sgd", "bfgs", "lbfgs", gdfast.Newton(line_search=False)])
def test_methods_that_need_a_smooth_loss_are_refused_before_the_rows_are_read(method):
    with pytest.raises(ValueError, match="needs a smooth loss"):
        gdfast.fit(None, None, loss=LOSS, method=method)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_a_stream_is_near_the_optimum(is_sorted, unit):
    X, y = simulate(120_000)
    order = np.argsort(y) if is_sorted else slice(None)
    X, y, online = X[order], unit * y[order], gdfast.OnlineModel(LOSS)
    for rows in np.array_split(np.arange(len(y)), 30):
        online.update(X[rows], y[rows])
    model, best = online.result(), gdfast.fit(X, y, loss=LOSS).objective
    value = pinball(0.8, y - online.predict(X)).mean()
    assert value <= best * (1 + (1e-2 if is_sorted else 1e-3))
    assert model.objective == pytest.approx(value, rel=0.05)


def test_a_stream_of_subgradient_steps():
    X, y = simulate()
    method = SGD(1e-3, shuffle=False)
    online = gdfast.OnlineModel(LOSS, method=method)
    online.update(X, y)
    epoch = gdfast.fit(X, y, loss=LOSS, method=method, tol=0, max_iter=1)
    np.testing.assert_allclose(online.result().coef, epoch.coef, atol=1e-12)


def test_estimators_match_scikit_learn():
    from sklearn.base import clone
    from sklearn.linear_model import QuantileRegressor

    from gdfast.sklearn import GDRegressor, GDRegressorCV

    X, y = simulate()
    expected = QuantileRegressor(quantile=0.8, alpha=0.1).fit(X, y)
    estimator = clone(GDRegressor(LOSS, l1=0.1)).fit(X, y)
    np.testing.assert_allclose(estimator.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_allclose(GDRegressor(LOSS, l1=0.1).partial_fit(X, y).coef_, estimator.coef_)
    chosen = GDRegressorCV(LOSS, cv=3, strengths=5).fit(X, y)
    assert np.mean(y <= chosen.predict(X)) == pytest.approx(0.8, abs=0.02)


def test_a_saved_model_keeps_its_level_and_its_errors(tmp_path):
    X, y = simulate()
    model = gdfast.fit(X, y, loss=LOSS, covariance="robust")
    model.save(tmp_path / "model")
    for copy in (gdfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.loss == LOSS
        assert copy.summary() == model.summary()
        np.testing.assert_array_equal(copy.predict_interval(X), model.predict_interval(X))


def test_loss_and_gradient():
    X, y = simulate()
    residuals = y - X.sum(axis=1) / 9
    value, slopes, _ = gdfast.loss_and_gradient(X, y, np.full(4, 1 / 9), loss=LOSS)
    assert value == pytest.approx(pinball(0.8, residuals).mean())
    np.testing.assert_allclose(slopes, ((residuals < 0) - 0.8) @ X / len(y))
