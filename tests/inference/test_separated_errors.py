"""Separation, flat levels and missing intercepts spoil only the errors that they touch."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import gdfast


@pytest.mark.parametrize("empty", [0, 7])
@pytest.mark.parametrize("kind", ["classical", "HC0"])
@pytest.mark.parametrize("n_shops", [12, 60])
def test_a_level_of_zero_counts_leaves_the_other_errors(n_shops, kind, empty):
    rng = np.random.default_rng(0)
    shop, x = np.repeat(np.arange(n_shops), 6), rng.normal(size=6 * n_shops)
    y, kept = np.where(shop == empty, 0, rng.poisson(np.exp(1 + 0.4 * x))), shop != empty
    A = sm.add_constant(np.c_[x[kept], shop[kept, None] == np.unique(shop[kept])[1:]])
    covariance = "nonrobust" if kind == "classical" else kind
    expected = sm.GLM(y[kept], A, sm.families.Poisson()).fit(cov_type=covariance, tol=1e-13)
    X = pd.DataFrame({"x": x, "shop": pd.Categorical(shop)})
    with pytest.warns(gdfast.ConvergenceWarning, match=rf"'shop\[{empty}\]'"):
        model = gdfast.fit(X, y, loss="poisson", covariance=kind)
    errors = model.to_frame()["stderr"]
    assert errors["x"] == pytest.approx(expected.bse[1], rel=1e-6)
    if empty:
        np.testing.assert_allclose(errors.dropna(), expected.bse, 1e-6)
    else:  # Every other level is measured against that one.
        assert errors.drop("x").isna().all()
    assert "predicted perfectly: 6." in model.summary()
    assert "dependent" not in model.summary()


def test_a_level_of_one_class_among_several():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=400), "g": rng.choice(list("abcd"), 400)})
    y = np.where(X["g"] == "d", 1, rng.integers(3, size=400))
    with pytest.warns(gdfast.ConvergenceWarning):
        table = gdfast.fit(X, y, loss="multinomial", covariance="classical").to_frame()
    kept = X["g"] != "d"
    A = sm.add_constant(pd.get_dummies(X[kept], drop_first=True, dtype=float))
    expected = sm.MNLogit(y[kept], A).fit(disp=0, tol=1e-12)
    assert list(table.index[table["stderr"].isna()]) == ["1: g[d]", "2: g[d]"]
    np.testing.assert_allclose(table["stderr"].dropna(), expected.bse.to_numpy().T.ravel(), 1e-6)


def test_huber_errors_survive_small_levels():
    rng = np.random.default_rng(8)
    X = pd.DataFrame({"x": rng.normal(size=160), "unit": pd.Categorical(np.arange(160) // 4)})
    y = 2 * X["x"] + rng.standard_t(2, size=160)
    with pytest.warns(UserWarning, match="are NaN"):
        model = gdfast.fit(X, y, loss="huber", covariance="robust")
    assert 0.05 < model.stderr[0] < 0.4


def test_two_factors_without_an_intercept_have_errors():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.choice(list("pqr"), 60), "b": rng.choice(list("uv"), 60)})
    y = rng.normal(size=60)
    model = gdfast.fit(X, y, fit_intercept=False, covariance="classical")
    expected = sm.OLS(y, pd.get_dummies(X, dtype=float).drop(columns="b_u")).fit()
    np.testing.assert_allclose(model.cov, expected.cov_params(), atol=1e-12)
