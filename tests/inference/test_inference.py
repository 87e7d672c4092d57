"""Standard errors and summaries, against statsmodels, SciPy and NIST."""

import numpy as np
import pytest
import statsmodels.api as sm
from glm import flat, options_for, simulate
from numpy.testing import assert_allclose
from scipy import stats

import gdfast
from gdfast._results.estimates import critical_value

FAMILIES = {
    "squared": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
}
KINDS = {"classical": "nonrobust", "HC0": "HC0"}


def errors(model):
    return np.column_stack([np.atleast_1d(model.intercept_stderr), np.atleast_2d(model.stderr)])


def statsmodels_fit(X, y, loss, kind, weight=None, offset=None):
    A = np.c_[np.ones(len(X)), X]
    model = sm.GLM(y, A, FAMILIES[loss], var_weights=weight, offset=offset)
    return model.fit(tol=1e-13, tol_criterion="params", maxiter=50, cov_type=KINDS[kind])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("loss", FAMILIES)
def test_against_statsmodels(loss, is_weighted, kind):
    X, y = simulate(loss)
    X, options = (X + 3) * [0.01, 1, 10, 1000], options_for(loss, 200) if is_weighted else {}
    weight, offset = (
        options.get("sample_weight", np.ones(200)),
        options.get("offset", np.zeros(200)),
    )
    used = weight > 0
    peer = statsmodels_fit(X[used], y[used], loss, kind, weight[used], offset[used])
    model = gdfast.fit(X, y, loss=loss, covariance=kind, sample_weight=weight, offset=offset)
    assert_allclose(flat(model), peer.params, rtol=1e-7)
    assert_allclose(errors(model)[0], peer.bse, rtol=1e-7)
    assert model.deviance == pytest.approx(peer.deviance, rel=1e-10)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["diamonds", "credit", "insurance"])
def test_real_data(real_data, name, kind):
    X, y, loss = real_data.load(name)
    peer = statsmodels_fit(X, y, loss, kind, **real_data.extras(name))
    model = gdfast.fit(X, y, loss=loss, covariance=kind, **real_data.extras(name))
    assert_allclose(flat(model), peer.params, rtol=1e-6)
    assert_allclose(errors(model)[0], peer.bse, rtol=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_multinomial(kind):
    """statsmodels measures each class against the first, which centring the classes undoes."""
    X, y = simulate("multinomial", 500, 2)
    peer = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-13, cov_type=KINDS[kind])
    centring = np.kron((np.eye(3) - 1 / 3)[:, 1:], np.eye(3))
    model = gdfast.fit(X, y, loss="multinomial", covariance=kind)
    assert_allclose(flat(model), centring @ peer.params.T.ravel(), rtol=1e-7)
    expected = np.sqrt(np.diag(centring @ peer.cov_params() @ centring.T))
    assert_allclose(errors(model).ravel(), expected, rtol=1e-7)


def test_proportions_with_weights_are_binomial_counts():
    X, _ = simulate("logistic", 30)
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 20, 30)
    hits = rng.binomial(trials, 1 / (1 + np.exp(-X[:, 0])))
    peer = statsmodels_fit(X, np.c_[hits, trials - hits], "logistic", "classical")
    model = gdfast.fit(
        X, hits / trials, loss="logistic", sample_weight=trials, covariance="classical"
    )
    assert_allclose([flat(model), errors(model)[0]], [peer.params, peer.bse], rtol=1e-7)
    assert model.deviance == pytest.approx(peer.deviance, rel=1e-10)


def test_huber_ridge_and_no_intercept_by_formula():
    X, y = simulate("huber")
    model = gdfast.fit(X, y, loss=gdfast.Huber(0.5), l2=0.1, fit_intercept=False, covariance="HC0")
    residual = X @ model.coef - y
    inside, scores = X[np.abs(residual) <= 0.5], X * np.clip(residual, -0.5, 0.5)[:, None]
    bread = np.linalg.inv(inside.T @ inside + 200 * 0.1 * np.eye(4))
    assert_allclose(model.stderr, np.sqrt(np.diag(bread @ scores.T @ scores @ bread)), rtol=1e-10)
    assert "intercept" not in model.summary()


def test_nist(nist):
    for case in nist.linear_sets():
        model = gdfast.fit(case.X, case.y, fit_intercept=case.has_intercept, covariance="classical")
        found = errors(model)[0, 0 if case.has_intercept else 1 :]
        assert nist.correct_digits(found, case.stderr) >= (6 if case.name == "Filip" else 7), (
            case.name
        )


def test_dependent_columns_alone_lose_their_errors():
    X, y = simulate("poisson")
    plain = gdfast.fit(X, y, loss="poisson", covariance="classical")
    with pytest.warns(UserWarning, match="columns 1 and 4 are NaN.*dependent"):
        model = gdfast.fit(np.c_[X, 3 * X[:, 1]], y, loss="poisson", covariance="classical")
    assert_allclose(errors(model)[0], np.r_[errors(plain)[0], 1] * [1, 1, np.nan, 1, 1, np.nan])
    assert "dependent" in model.summary()
    with pytest.warns(UserWarning, match="dependent"):
        model = gdfast.fit(np.c_[X, y > 1, y <= 1], y, covariance="robust")
    assert np.isnan(errors(model)[0]).tolist() == [True] + [False] * 4 + [True] * 2


def test_where_there_are_no_errors():
    X, y = simulate("logistic")
    with pytest.warns(
        gdfast.ConvergenceWarning, match="separated.*standard errors are NaN"
    ) as caught:
        model = gdfast.fit(X, X[:, 0] > 0, loss="logistic", covariance="classical")
    assert len(caught) == 1
    assert np.isnan(errors(model)).all()
    with pytest.warns(UserWarning, match="no rows are left"):
        gdfast.fit([1, 2], [1, 3], covariance="classical").summary()
    with pytest.raises(ValueError, match="not valid under an l1 penalty"):
        gdfast.fit(X, y, l1=0.1, covariance="robust")
    with pytest.raises(ValueError, match="needs covariance='robust'"):
        gdfast.fit(X, y, loss="huber", covariance="classical")
    with pytest.raises(ValueError, match="covariance must be one of"):
        gdfast.fit(X, y, covariance="HC9")
    assert "fit with covariance=" in gdfast.fit(X, y).summary()


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_summary_table(loss):
    X, y = simulate(loss, 12, 2)
    A = sm.add_constant(X)
    peer = sm.OLS(y, A).fit() if loss == "squared" else statsmodels_fit(X, y, loss, "classical")
    summary = gdfast.fit(X, y, loss=loss, covariance="classical").summary(level=0.9)
    rows = [line.split() for line in summary.splitlines()[-3:]]
    assert [row[0] for row in rows] == ["intercept", "x0", "x1"]
    expected = np.c_[peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int(0.1)]
    assert_allclose(np.array([row[1:] for row in rows], float), expected, rtol=5e-3)
    assert ("P>|t|" if loss == "squared" else "P>|z|") in repr(summary)
    assert "deviance" in summary
    assert "rank: 2 of 2" in summary


def test_labels_stay_text_in_a_notebook():
    X, y = simulate("multinomial")
    model = gdfast.fit(X, np.array(["<b>", "a&b", "c"])[y], loss="multinomial", covariance="robust")
    page = model.summary(reference="c")._repr_html_()
    assert "&lt;b&gt;: x3" in page
    assert "<b>" not in page


@pytest.mark.parametrize("degrees", [1, 2, 7, 100, 10**5, 10**7, None])
def test_tails(degrees):
    law = stats.norm() if degrees is None else stats.t(degrees)
    for t in (0, 1e-9, 0.3, 1.5, 1.8, 2.5, 8, 30):
        one = gdfast.Estimates(("a",), np.array([-t]), np.ones(1), 0.95, degrees)
        assert one.p_value[0] == pytest.approx(2 * law.sf(t), rel=1e-6, abs=0)
    assert critical_value(0.95, degrees) == pytest.approx(law.isf(0.025), rel=1e-7)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["poisson", "multinomial"])
def test_a_ridge_on_more_columns_than_rows(loss, fit_intercept):
    X, y = simulate(loss, 9, 12)
    X = X * np.logspace(-1, 1, 12) + 2
    options = {"l2": 0.3, "fit_intercept": fit_intercept}
    model = gdfast.fit(X, y, loss=loss, covariance="classical", **options)
    H = gdfast.reference.LinearModel(X, y, loss, **options).hessian(flat(model))
    outputs = len(H) // 13
    centring = np.kron(np.eye(outputs) - (outputs > 1) / outputs, np.eye(13))
    variances = (centring @ np.linalg.pinv(H, 1e-12) @ centring).diagonal() / 9
    variances[H.diagonal() == 0] = 0  # an intercept that is not fitted
    found = np.c_[np.atleast_1d(model.intercept_stderr), np.atleast_2d(model.stderr)]
    assert_allclose(found.ravel(), np.sqrt(variances), 1e-7, 1e-12)
