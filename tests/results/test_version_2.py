"""Files of format version 2, which every later release must open whole."""

from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Lasso

import gdfast

K = np.arange(60)
ROWS = pd.DataFrame({"area": 40.0 + K * 7 % 31, "town": ["alder", "birch", "cedar"] * 20})
ROWS["street"], ROWS["sales"] = K // 6, K * 5 % 7 + K % 3 + K * 7 % 31 // 8


def load(name):
    return gdfast.load(Path(__file__).parent / "data" / f"version2_{name}.gdfast")


def test_a_formula_with_clustered_errors():
    model = load("formula")
    peer = smf.ols("sales ~ town * np.log(area)", ROWS).fit(
        cov_type="cluster", cov_kwds={"groups": ROWS["street"]}, use_t=True
    )
    assert_allclose(model.predict(ROWS), peer.fittedvalues, 1e-10)
    assert_allclose(model.cov, peer.cov_params(), 1e-7)
    half_width = stats.t(10 - 1).ppf(0.975) * peer.get_prediction().se_mean  # for ten clusters
    assert_allclose(model.predict_interval(ROWS)[:, 1], peer.fittedvalues + half_width, 1e-7)
    assert_allclose(model.aic, peer.aic)


def test_an_absorbed_factor():
    model = load("absorbed")
    peer = smf.poisson("sales ~ area + C(street)", ROWS).fit(disp=0, tol=1e-13)
    assert_allclose(model.predict(ROWS), peer.predict(), 1e-7)
    assert list(model.to_frame().index) == ["area"]
    assert_allclose(model.stderr[0], peer.bse["area"], 1e-7)


def test_a_cross_validated_lasso():
    model, X = load("cross_validated"), np.c_[ROWS["area"], K % 3]
    for k, strength in enumerate([1, 0.1, 0.01]):
        peer = Lasso(strength, tol=1e-14)
        assert_allclose(model.cv.path.coef[k], peer.fit(X, ROWS["sales"]).coef_, 1e-9)
        peer.fit(X[K % 2 == 1], ROWS["sales"][1::2])
        errors = peer.predict(X[::2]) - ROWS["sales"][::2]
        assert_allclose(model.cv.scores[0, k], np.mean(errors**2) / 2)
    assert_allclose(model.coef, Lasso(model.cv.best, tol=1e-14).fit(X, ROWS["sales"]).coef_, 1e-9)


def test_groups():
    fits = load("groups")
    assert fits.groups.tolist() == ["alder", "birch", "cedar"]
    for k, (town, rows) in enumerate(ROWS.groupby("town")):
        peer = smf.ols("sales ~ area", rows).fit()
        assert_allclose(fits.predict(rows[["area"]], [town] * 20), peer.fittedvalues)
        assert_allclose(fits.stderr[k], peer.bse["area"])
