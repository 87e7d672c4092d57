"""Strengths per column, `standardize` and `bounds`."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from glm import flat
from penalised import EVERY_LOSS, assert_optimal_within, spreads, table, targets
from scipy.optimize import Bounds, lsq_linear, nnls
from sklearn.linear_model import ElasticNet, Lasso

import gdfast
from gdfast import GD, SGD, fit, reference
from gdfast._linear import newton_step

INF = np.inf
SOME = np.array([0.3, 0, 2.0, 0, 0.05, 1.0])
BOX = np.array([0, -INF, -0.001, 0.002, -INF, 0]), np.array([INF, 0, 0.001, 0.5, INF, 0])
PENALTIES = [
    {"l1": SOME},
    {"l2": SOME},
    {"l1": SOME, "l2": SOME[::-1]},
    {"bounds": BOX},
    {"bounds": (0, INF), "l1": 0.02},
    {"bounds": BOX, "l2": SOME, "l1": 0.01},
]


def frame(n=300, seed=0):
    X, y = table(n=n, d=3, seed=seed)
    rng = np.random.default_rng(seed)
    shop, day = rng.choice(list("abcd"), n), rng.choice(["mon", "tue", "wed"], n)
    data = pd.DataFrame(X, columns=["u", "v", "w"]).assign(shop=shop, day=day)
    return data, y + (shop == "b") - 0.5 * (day == "wed")


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_optimality_conditions_hold(loss, penalty, form):
    X, y = table(loss)
    weight = np.random.default_rng(1).uniform(0, 2, len(y))
    model = fit(form(X), y, loss=loss, sample_weight=weight, **penalty)
    assert model.converged
    assert_optimal_within(model, X, y, loss, sample_weight=weight, **penalty)


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("method", ["gd", "sgd"])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_descent_reaches_the_same_optimum(loss, method, penalty, form):
    X, y = table(loss)
    best = fit(X, y, loss=loss, **penalty)
    model = fit(form(X), y, loss=loss, method=method, tol=1e-9, max_iter=20_000, **penalty)
    assert model.converged
    assert model.objective == pytest.approx(best.objective, rel=2e-9)
    lower, upper = penalty.get("bounds", (-INF, INF))
    assert ((lower <= model.coef) & (model.coef <= upper)).all()
    assert ((model.coef == lower) == (best.coef == lower)).all()


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    "method",
    [
        GD(0.1),
        GD(0.1, momentum=0.5),
        GD(0.1, momentum=0.5, nesterov=True),
        SGD(0.01, shuffle=False),
        SGD(0.05, batch_size=7, momentum=0.5, shuffle=False),
    ],
    ids=str,
)
def test_a_given_rate_takes_the_textbooks_projected_steps(method, penalty, form):
    X, y = table()
    X = (X - X.mean(axis=0)) / X.std(axis=0) * (np.arange(X.size).reshape(X.shape) % 5 > 0)
    plain = reference.LinearModel(X, y, **penalty)
    if isinstance(method, GD):
        expected = reference.descend(plain, method, 6)
    else:
        expected = reference.sweep(plain, method, [np.arange(len(y))] * 6)
    model = fit(form(X), y, method=method, tol=0, max_iter=6, record_path=True, **penalty)
    np.testing.assert_allclose(model.history.path, expected, atol=1e-12)


@pytest.mark.parametrize(("n", "d"), [(200, 30), (40, 30), (30, 400), (5000, 300)])
def test_non_negative_least_squares_matches_scipy(n, d):
    X, y = table(n=n, d=d)
    coef, residual = nnls(X - X.mean(axis=0), y - y.mean(), maxiter=10_000)
    model = fit(X, y, bounds=(0, None))
    assert model.converged
    assert model.coef.min() == 0
    assert model.objective == pytest.approx(residual**2 / 2 / n, rel=1e-11, abs=1e-20)
    if n > d:
        np.testing.assert_allclose(model.coef, coef, rtol=1e-8)


@pytest.mark.parametrize("seed", range(20))
def test_a_coefficient_at_a_bound_is_exactly_there(seed):
    X, y = table(d=12, seed=seed)
    lower = np.random.default_rng(seed).normal(size=12) * 0.3 / X.std(axis=0)
    upper = lower + 0.3 / X.std(axis=0)
    found = lsq_linear(X - X.mean(axis=0), y - y.mean(), (lower, upper), method="bvls", tol=1e-14)
    model = fit(X, y, bounds=(lower, upper))
    np.testing.assert_allclose(model.coef, found.x, rtol=1e-9)
    assert ((model.coef == upper) * 1 - (model.coef == lower) == found.active_mask).all()


@pytest.mark.parametrize("covariance", ["classical", "HC1"])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_errors_take_a_coefficient_at_its_bound_as_given(loss, covariance):
    X, y = table(loss)
    limit = 0.1 / X[:, 0].std()
    model = fit(X, y, loss=loss, bounds={0: (None, limit)}, covariance=covariance)
    A, cov_type = sm.add_constant(X[:, 1:]), covariance.replace("classical", "nonrobust")
    if loss == "squared":
        errors = sm.OLS(y - limit * X[:, 0], A).fit(cov_type=cov_type).bse
    else:
        glm = sm.GLM(y, A, sm.families.Poisson(), offset=limit * X[:, 0])
        errors = glm.fit(cov_type=cov_type, tol=1e-13).bse
        errors *= np.sqrt(120 / 114) if covariance == "HC1" else 1  # Its GLM gives HC0.
    assert model.coef[0] == limit
    assert np.isnan(model.stderr[0])
    np.testing.assert_allclose(np.r_[model.intercept_stderr, model.stderr[1:]], errors, rtol=1e-7)
    assert "1 of the estimates are at one" in model.summary()


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("penalty", [{"l1": 0.03}, {"l2": 0.3}], ids=str)
def test_standardize_is_a_fit_on_scaled_columns(loss, fit_intercept, penalty):
    X, y = table(loss)
    weight = np.random.default_rng(1).uniform(0, 2, len(y))
    options = dict(loss=loss, sample_weight=weight, fit_intercept=fit_intercept, **penalty)
    scaled = fit(X / spreads(X, weight), y, **options)
    model = fit(X, y, standardize=True, **options)
    np.testing.assert_allclose(model.coef * spreads(X, weight), scaled.coef, atol=1e-7)
    assert model.objective == pytest.approx(scaled.objective, rel=1e-11)
    assert model.deviance == pytest.approx(scaled.deviance, rel=1e-7)


def test_standardize_leaves_levels_and_constant_columns_alone():
    data, y = frame()
    dummies = pd.get_dummies(data).to_numpy(float)
    dummies[:, :3] /= dummies[:, :3].std(axis=0)
    peer = ElasticNet(0.03, l1_ratio=1 / 3, tol=1e-14, max_iter=10**6).fit(dummies, y)
    data = data.assign(one=7.0, none=0.0)
    model = fit(data, y, l1=0.01, l2=0.02, standardize=True)
    np.testing.assert_allclose(model.predict(data), peer.predict(dummies), atol=1e-8)
    assert not model.coef[-2:].any()


def test_one_factor_can_be_shrunk_and_the_rest_left_alone():
    data, y = frame()
    model = fit(data, y, l2={"shop": 0.1})
    assert model.feature_names[3:] == (*(f"shop[{s}]" for s in "abcd"), "day[tue]", "day[wed]")
    A = np.c_[np.ones(len(y)), pd.get_dummies(data).drop(columns="day_mon").to_numpy(float)]
    ridge = np.diag([0, 0, 0, 0, 0.1, 0.1, 0.1, 0.1, 0, 0])
    expected = np.linalg.solve(A.T @ A / len(y) + ridge, A.T @ y / len(y))
    np.testing.assert_allclose(flat(model), expected, rtol=1e-8)
    for same in ([0, 0, 0, 0.1, 0], pd.Series({"shop": 0.1, "u": 0})):
        assert (fit(data, y, l2=same).coef == model.coef).all()
    assert "l2=0.1 on 4 of 9 columns" in model.summary()
    with pytest.warns(UserWarning, match="get zero"):
        model.predict(data.assign(shop="new"))
    with pytest.raises(ValueError, match="did not see"):
        model.predict(data.assign(day="new"))


@pytest.mark.parametrize("options", [{"bounds": (0, None)}, {"bounds": (-0.2, 0.2), "l1": 1e-3}])
@pytest.mark.filterwarnings("ignore:The data do not determine")
def test_bounded_levels_do_not_depend_on_their_spelling(options):
    data, y = frame()
    renamed = data.replace({"shop": {"a": "z"}, "day": {"mon": "x"}})
    first, second = fit(data, y, **options), fit(renamed, y, **options)
    np.testing.assert_allclose(first.predict(data), second.predict(renamed), atol=1e-9)
    np.testing.assert_allclose(np.sort(first.coef), np.sort(second.coef), atol=1e-9)


@pytest.mark.parametrize(("n", "d"), [(100, 8), (20, 60)])
def test_a_partial_ridge_on_dependent_columns(n, d):
    X, y = table(n=n, d=d)
    X[:, 1], X[:, 5] = 2 * X[:, 0], X[:, 2] + X[:, 4]
    l2 = np.r_[0, 0, 0, np.full(d - 3, 0.5)]
    model = fit(X, y, l2=l2)
    A = np.r_[(X - X.mean(axis=0)) / np.sqrt(n), np.diag(np.sqrt(l2))]
    expected, *_ = np.linalg.lstsq(A, np.r_[(y - y.mean()) / np.sqrt(n), np.zeros(d)], rcond=1e-12)
    np.testing.assert_allclose(model.coef, expected, atol=1e-9)
    assert model.details.undetermined == (1, 2)


@pytest.mark.parametrize("method", ["auto", "gd"])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize(
    ("options", "is_separated"),
    [
        ({"l2": {0: 1.0}}, True),
        ({"l1": {0: 0.1}}, True),
        ({"l2": {3: 1e-3}}, False),
        ({"l1": {3: 1e-3}}, False),
        ({"bounds": {3: (-4, 4)}}, False),
        ({"bounds": {3: (None, 1)}}, True),
        ({"bounds": {3: (-3, None)}}, False),
        ({"bounds": {3: (None, 0)}, "l2": {0: 1.0}}, True),
    ],
    ids=str,
)
def test_separation_needs_a_direction_that_is_left_free(loss, method, options, is_separated):
    X, y = table(loss, d=4)
    X[:, 3] = (y == 0) & (np.arange(len(y)) % 3 == 0)
    if loss == "multinomial" and "bounds" in options:  # The classes can all shift away from one.
        is_separated = None in options["bounds"][3]
    if is_separated:
        with pytest.warns(gdfast.ConvergenceWarning, match="separated: column 3 "):
            assert fit(X, y, loss=loss, method=method, **options).status == "separated"
    else:
        assert fit(X, y, loss=loss, method=method, **options).converged


@pytest.mark.parametrize("options", [*PENALTIES, {"l1": 0.05, "standardize": True}], ids=str)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_chunks_dask_and_groups_agree_with_fit(loss, options):
    X, y = table(loss, n=200)
    expected = fit(X, y, loss=loss, **options).coef
    chunks = gdfast.fit_chunks(lambda: [(X[:70], y[:70]), (X[70:], y[70:])], loss=loss, **options)
    lazy = fit(da.from_array(X, (90, 6)), da.from_array(y, 90), loss=loss, **options)
    both = np.r_[X, 3 * X], np.r_[y, y], np.repeat([0, 1], 200)
    groups = gdfast.fit_groups(*both, loss=loss, **options)
    for coef in (chunks.coef, lazy.coef, groups.coef[0]):
        np.testing.assert_allclose(coef * X.std(axis=0), expected * X.std(axis=0), atol=1e-8)
    np.testing.assert_allclose(groups.coef[1], fit(3 * X, y, loss=loss, **options).coef, atol=1e-8)


def test_a_saved_model_keeps_its_strengths_and_bounds(tmp_path):
    data, y = frame()
    model = fit(data, y, l1={"shop": 0.01}, l2=0.1, bounds={"u": (0, None)}, standardize=True)
    model.save(tmp_path / "model")
    loaded = gdfast.load(tmp_path / "model")
    assert loaded.summary() == model.summary()
    assert (loaded.predict(data) == model.predict(data)).all()


def words(loss, n=1500, d=3000, seed=0):
    rng = np.random.default_rng(seed)
    X = sp.random_array((n, d), density=0.004, rng=rng, format="csr")
    X = sp.hstack([X, 2000 + rng.normal(size=(n, 1))], format="csr")
    z = X @ (rng.normal(size=d + 1) * (rng.random(d + 1) < 0.5))
    return X, targets(loss, z - z.mean(), rng)


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("squared", {"l1": 1e-4}),
        ("squared", {"l2": 1e-3, "bounds": (0, 1)}),
        ("logistic", {"l1": 1e-5, "l2": 1e-5}),
        ("poisson", {"l1": 1e-4, "l2": 1e-4}),
        ("multinomial", {"l1": 1e-4}),
        (gdfast.Huber(1.0), {"l1": 5e-5, "l2": 1e-4}),
    ],
    ids=str,
)
def test_many_non_zeros_take_coordinate_descent(monkeypatch, loss, options):
    calls, compress = [], newton_step.compress_columns
    monkeypatch.setattr(newton_step, "compress_columns", lambda x: calls.append(1) or compress(x))
    X, y = words(loss)
    model = fit(X, y, loss=loss, **options)
    assert model.converged
    assert calls
    assert np.count_nonzero(model.coef) > 1000
    assert_optimal_within(model, X.toarray(), y, loss, **options)


def test_a_wide_dense_ridge_within_bounds():
    X, y = table(n=40, d=3000)
    model = fit(X, y, l2=50.0, bounds=(0, None))
    assert model.converged
    assert np.count_nonzero(model.coef) > 1000
    assert_optimal_within(model, X, y, "squared", l2=50.0, bounds=(0, INF))


def test_a_positive_lasso_matches_scikit_learn():
    X, y = table(d=20)
    peer = Lasso(0.05, positive=True, tol=1e-14, max_iter=10**6).fit(X, y)
    np.testing.assert_allclose(fit(X, y, l1=0.05, bounds=(0, None)).coef, peer.coef_, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"l1": [0.1, -1, 0, 0, 0]}, ValueError, "l1 must be at least 0"),
        ({"l2": {"u": -1}}, ValueError, "l2 must be at least 0"),
        ({"l2": {"u": "much"}}, TypeError, r"l2\['u'\] must be a real number"),
        ({"l2": [1, np.nan, 1, 1, 1]}, ValueError, "l2 must be at least 0 and finite"),
        ({"l1": [1, 2]}, ValueError, "l1 has 2 values, but X has 5 columns"),
        ({"l1": np.ones((5, 2))}, ValueError, "one value per column"),
        ({"l1": {"shops": 1}}, ValueError, "l1 names the column 'shops'"),
        ({"bounds": {"x": (0, 1)}}, ValueError, "bounds names the column 'x'"),
        ({"bounds": (1, 0)}, ValueError, "bounds cross"),
        ({"bounds": {"v": (1, 0)}}, ValueError, "bounds cross for column 'v'"),
        ({"bounds": (INF, INF)}, ValueError, "some finite value"),
        ({"bounds": (np.nan, 1)}, ValueError, "bounds must be"),
        ({"bounds": 0}, TypeError, "must be a pair"),
        ({"bounds": [(0, 1)] * 7}, ValueError, "bounds has 7 values"),
        ({"bounds": [[0, 1], [2, 3]]}, ValueError, "ambiguous"),
        ({"bounds": (0, 1), "method": "lbfgs"}, ValueError, "LBFGS cannot serve bounds"),
        ({"standardize": "yes"}, TypeError, "standardize must be True or False"),
    ],
    ids=str,
)
def test_bad_penalties(options, error, message):
    with pytest.raises(error, match=message):
        fit(*frame(), **options)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([(0, 1), (0, 1)], [1, 0]),
        ([(0, None), (0, None)], [2, 0]),
        ([(None, 1), (-5, 0), (0, 1)], [1, -3, 1]),
        ([(0, 1)], [1]),
        (([0, 0], [1, 1]), [1, 0]),
        ((np.array([0, 1]), np.array([2.5, 3])), [2, 1]),
        ((pd.Series([0, 1]), pd.Series([2.5, 3])), [2, 1]),
        (Bounds(0, 1), [1, 0]),
        (Bounds([0, 1], [2.5, 3]), [2, 1]),
    ],
    ids=lambda value: " ".join(str(value).split())[:30],
)
def test_bounds_in_the_forms_of_scipy(bounds, expected):
    X = np.r_[np.eye(len(expected)), -np.eye(len(expected))]
    model = gdfast.fit(X, X @ [2, -3, 4][: len(expected)], bounds=bounds)
    np.testing.assert_allclose(model.coef, expected, atol=1e-12)
