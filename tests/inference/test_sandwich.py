"""Robust errors of each kind, and what weights mean for errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from glm import flat, simulate
from numpy.testing import assert_allclose
from scipy import linalg, sparse

import gdfast
from gdfast import reference

KINDS = ["classical", "HC0", "HC1", "HC2", "HC3"]


def errors(model):
    return np.column_stack([np.atleast_1d(model.intercept_stderr), np.atleast_2d(model.stderr)])


def in_chunks(X, y, sample_weight, **options):
    parts = slice(7), slice(7, None)
    chunks = [{"X": X[k], "y": y[k], "sample_weight": sample_weight[k]} for k in parts]
    return gdfast.fit_chunks(lambda: chunks, **options)


def as_sparse(X, y, **options):
    return gdfast.fit(sparse.csr_array(X), y, **options)


@pytest.mark.parametrize("route", [gdfast.fit, in_chunks, as_sparse])
@pytest.mark.parametrize("kind", ["robust", *KINDS[1:]])
def test_weighted_least_squares(kind, route):
    X, y = simulate("squared", 30, 3)
    X, weight = X**3 + 50, np.linspace(0.5, 3, 30)
    peer = sm.WLS(y, sm.add_constant(X), weight).fit(cov_type=kind.replace("robust", "HC1"))
    model = route(X, y, sample_weight=weight, covariance=kind)
    assert_allclose(errors(model)[0], peer.bse, 1e-8)
    assert f"robust ({peer.cov_type})" in model.summary()


@pytest.mark.parametrize(("kind", "power"), [("HC2", 0.5), ("HC3", 1)])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_leverage_in_likelihoods_by_formula(loss, kind, power):
    """With a row's own Hessian h, its gradient is multiplied by a power of inv(I - h inv(H))."""
    X, y = simulate(loss, 50, 2)
    model = gdfast.fit(X, y, loss=loss, covariance=kind)
    A, x = sm.add_constant(X), flat(model)
    bread = np.linalg.pinv(50 * reference.LinearModel(X, y, loss).hessian(x), 1e-10)
    total = 0
    for row, target, mean in zip(A, y, model.predict(X), strict=True):
        if loss == "multinomial":
            slope, curvature = mean - np.eye(3)[target], np.diag(mean) - np.outer(mean, mean)
        else:
            slope, curvature = mean - target, mean * (1 - mean * (loss == "logistic"))
        rest = np.eye(len(x)) - np.kron(curvature, np.outer(row, row)) @ bread
        effect = bread @ linalg.fractional_matrix_power(rest, -power).real @ np.kron(slope, row)
        total += effect**2
    assert_allclose(errors(model).ravel(), np.sqrt(total), 1e-7)


@pytest.mark.parametrize("route", [gdfast.fit, in_chunks])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "gamma", "multinomial"])
def test_tallies_are_the_rows_written_out(loss, kind, route):
    X, y = simulate(loss, 60, 2)
    counts, options = np.arange(60) % 9, {"loss": loss, "covariance": kind}
    whole = gdfast.fit(X.repeat(counts, 0), y.repeat(counts), **options)
    tallied = route(X, y, sample_weight=counts, weight_type="frequency", **options)
    assert_allclose(errors(tallied), errors(whole), 1e-7)
    assert tallied.details.degrees_of_freedom == whole.details.degrees_of_freedom
    assert "Weights: frequency, with a total of 231." in tallied.summary()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("n_doses", [2, 5])
def test_proportions_are_their_trials(kind, n_doses):
    dose, trials = np.arange(n_doses), np.array([20, 35, 18, 40, 25])[:n_doses]
    hits, options = np.array([3, 12, 9, 30, 25])[:n_doses], {"loss": "logistic", "covariance": kind}
    outcomes = np.concatenate([np.arange(n) < k for n, k in zip(trials, hits, strict=True)])
    model = gdfast.fit(
        dose, hits / trials, sample_weight=trials, weight_type="frequency", **options
    )
    assert_allclose(
        errors(model), errors(gdfast.fit(dose.repeat(trials), outcomes, **options)), 1e-7
    )


def by_group(X, y, **options):
    return gdfast.fit_groups(X, y, np.arange(len(y)) % 2, **options)


@pytest.mark.parametrize("route", [gdfast.fit, in_chunks, by_group])
def test_whole_weights_must_say_what_they_are_where_it_matters(route):
    X, y = simulate("poisson")
    counts = 1.0 + np.arange(200) % 3
    for loss, kind in (("squared", "classical"), ("poisson", "robust")):
        with pytest.raises(ValueError, match=r"weight_type='frequency'.*weight_type='precision'"):
            route(X, y, sample_weight=counts, loss=loss, covariance=kind)
    assert route(X, y, sample_weight=counts, loss="poisson", covariance="classical").stderr.all()
    assert route(X, y, sample_weight=counts % 2, covariance="robust").stderr.all()
    stated = route(X, y, sample_weight=counts, weight_type="precision", covariance="robust")
    assert_allclose(
        stated.stderr, route(X, y, sample_weight=counts / 2, covariance="robust").stderr
    )
    with pytest.raises(ValueError, match="weight_type must be one of"):
        route(X, y, sample_weight=counts, weight_type="analytic")


@pytest.mark.parametrize("n_sites", [5, 70])
@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize("method", ["auto", "sgd"])
def test_a_coefficient_that_rests_on_one_row_has_no_robust_error(method, kind, n_sites):
    rng = np.random.default_rng(0)
    sites = [f"s{k % n_sites:02}" for k in range(300)]
    X, y = pd.DataFrame({"x": rng.normal(size=301), "site": [*sites, "z"]}), rng.normal(size=301)
    with pytest.warns(UserWarning, match=r"column 'site\[z\]' are NaN.*leverage one"):
        model = gdfast.fit(X, y, method=method, covariance=kind)
    assert np.isnan(errors(model)[0]).tolist() == [False] * (n_sites + 1) + [True]
    if method == "auto" and kind != "HC1":
        A = sm.add_constant(pd.get_dummies(X[:-1], drop_first=True, dtype=float))
        assert_allclose(errors(model)[0, :-1], sm.OLS(y[:-1], A).fit(cov_type=kind).bse, 1e-8)


@pytest.mark.parametrize("code", [9999999, 999999999])
@pytest.mark.parametrize("n_sites", [2, 500, "groups"])
def test_hc3_gives_no_error_that_leaves_out_a_far_outlier(n_sites, code):
    """Leaving that row out would move every coefficient, by an amount that rounding hides."""
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, 2000))
    X, y = pd.DataFrame({"a": a, "b": (a + b) / 10}), a + b + noise
    X.loc[0, "b"] = code
    fit, arguments = gdfast.fit_groups, (X[:50], y[:50], np.zeros(50, int))
    if n_sites != "groups":
        fit, arguments = gdfast.fit, (X.assign(site=pd.Categorical(np.arange(2000) % n_sites)), y)
    with pytest.warns(UserWarning, match="leverage one"):
        model = fit(*arguments, covariance="HC3")
    assert np.isnan(model.stderr[..., :2]).all()


def test_a_level_outside_hubers_threshold_spoils_only_itself():
    X, y = simulate("squared", 62, 1)
    table = pd.DataFrame({"x": X[:, 0], "site": ["a", "b"] * 30 + ["c"] * 2})
    table.loc[61, "x"], y[60:] = table.loc[60, "x"], [-20, 20]
    options = {"loss": gdfast.Huber(1), "covariance": "HC0"}
    with pytest.warns(UserWarning, match=r"column 'site\[c\]' are NaN.*within delta"):
        model = gdfast.fit(table, y, **options)
    without = gdfast.fit(table[:60], y[:60], **options)
    assert_allclose(errors(model)[0], [*errors(without)[0], np.nan], 1e-7)
    with pytest.warns(UserWarning, match=r"coefficients of column 'site\[c\]'.*within delta"):
        plain = gdfast.fit(table, y, loss=gdfast.Huber(1))
    assert model.details.undetermined == plain.details.undetermined == (3,)


def test_a_reference_level_of_one_row_leaves_only_the_slope_an_error():
    X, y = simulate("poisson", 61, 1)
    table = pd.DataFrame({"x": X[:, 0], "site": ["a"] + ["b", "c"] * 30})
    with pytest.warns(UserWarning, match="leverage one"):
        model = gdfast.fit(table, y + 1, loss="poisson", covariance="robust")
    assert np.isnan(errors(model)[0]).tolist() == [True, False, True, True]
