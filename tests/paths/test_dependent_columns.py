"""The lasso on duplicate and dependent columns, as text and tables of levels have."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from penalised import EVERY_LOSS, assert_optimal_within, mean_loss, spreads, table, targets
from sklearn.preprocessing import normalize

import gdfast
from gdfast import fit, fit_cv, fit_path
from gdfast._data.data import Data
from gdfast._design.design import Design
from gdfast._fitting.duplicates import share_among_duplicates
from gdfast._losses.logistic import LOGISTIC
from gdfast._losses.penalty import Penalty


def text(loss, n, d, seed=0):
    """Short documents, most of whose words are so rare that they occur in only one."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(1, d + 1)
    words = rng.choice(d, (n, 6), p=chances / chances.sum())
    X = sp.csr_array((np.ones(words.size), (np.arange(n).repeat(6), words.ravel())))
    X = normalize(X[:, np.unique(words)])
    return X, targets(loss, X @ rng.normal(size=X.shape[1]), rng)


@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize(
    ("loss", "n"), [("squared", 150), ("squared", 1500), ("logistic", 900), ("multinomial", 250)]
)
def test_a_lasso_on_rare_words_reaches_its_optimum(loss, n, standardize):
    X, y = text(loss, n, 6 * n)
    path = fit_path(X, y, loss=loss, strengths=12, standardize=standardize)
    assert path.converged.all()
    dense, strength = X.toarray(), path.strengths[-1]
    model = fit(X, y, loss=loss, l1=strength, standardize=standardize)
    assert model.converged
    assert model.objective == pytest.approx(path.objective[-1], rel=1e-11)
    for found in (model, path[-1]):
        l1 = strength * spreads(dense) if standardize else strength
        assert_optimal_within(found, dense, y, loss, l1=l1)


@pytest.mark.parametrize("gap", [0, 1e-9, 1e-6, 1e-4])
@pytest.mark.parametrize("l1", [1e-2, 1e-7])
def test_sums_of_columns_are_exchanged_for_their_parts(gap, l1):
    rng = np.random.default_rng(0)
    parts = rng.normal(size=(200, 20))
    X = np.c_[parts, parts @ rng.integers(-1, 2, (20, 40)) + gap * rng.normal(size=(200, 40))]
    y = parts.sum(axis=1) + rng.normal(size=200)
    model = fit(X, y, l1=l1)
    assert model.converged
    assert_optimal_within(model, X, y, "squared", tolerance=1e-11, l1=l1)
    assert gap or np.count_nonzero(model.coef) < 30


def with_duplicates(loss):
    """Columns 6 and 7 are column 0 in other units, and the rest are unlike."""
    X, y = table(loss, 200)
    return np.c_[X, 5 - 3 * X[:, 0], X[:, 0]], y


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_duplicates_share_their_effect_equally(loss, form):
    X, y = with_duplicates(loss)
    alone = fit(X[:, :6], y, loss=loss, l1=0.01, standardize=True)
    path = fit_path(form(X), y, loss=loss, strengths=[0.1, 0.01])
    for model in (fit(form(X), y, loss=loss, l1=0.01, standardize=True), path[1]):
        expected = np.multiply.outer(alone.coef[..., 0] / 3, [1, -1 / 3, 1])
        error = model.coef[..., [0, 6, 7]] - expected
        error -= error[0] if loss == "multinomial" else 0  # What all classes share has no effect.
        assert np.abs(error).max() < 1e-6 * np.abs(expected).max()
        np.testing.assert_allclose(model.predict(X), alone.predict(X[:, :6]), atol=1e-7)
        assert model.objective == pytest.approx(alone.objective, rel=1e-11)


@pytest.mark.parametrize("n", [200, 30_000])
def test_the_shares_are_those_that_an_elastic_net_tends_to(n):
    X, y = table(n=n)
    X, weight = np.c_[X, -X[:, 0], 2 * X[:, 1]], np.arange(n) % 3
    X[weight == 0, 6] = 7
    expected = fit(X, y, l1=0.01, l2=1e-6, sample_weight=weight).coef
    chunks = [{"X": X[k::2], "y": y[k::2], "sample_weight": weight[k::2]} for k in range(2)]
    for model in (
        fit(X, y, l1=0.01, sample_weight=weight),
        gdfast.fit_chunks(lambda: chunks, l1=0.01),
    ):
        np.testing.assert_allclose(model.coef, expected, atol=1e-5)


def test_sharing_respects_bounds_and_a_missing_intercept():
    X, y = with_duplicates("squared")
    for options in ({"bounds": {7: (None, 0)}}, {"fit_intercept": False}):
        model = fit(X, y, l1=0.01, standardize=True, **options)
        upper = np.r_[[np.inf] * 7, 0 if "bounds" in options else np.inf]
        assert (model.coef <= upper).all()
        residuals = y - model.predict(X)
        value = np.mean(residuals**2) / 2 + 0.01 * np.abs(model.coef) @ spreads(X)
        assert model.objective == pytest.approx(value, rel=1e-11)
    assert model.coef[0] == pytest.approx(model.coef[7])


@pytest.mark.parametrize("gap", [1e-5, 1e-6, 1e-7, 1e-8])
def test_columns_that_are_only_nearly_equal_share_nothing(gap):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 1)) + gap * rng.normal(size=(300, 4))
    options = {"standardize": True, "l1": 0.1}
    for model in (fit(X, X[:, 0], **options), fit_path(X, X[:, 0], strengths=[1], **options)[0]):
        assert_optimal_within(model, X, X[:, 0], "squared", 1e-11, l1=0.1 * spreads(X))


def test_columns_that_share_only_a_huge_outlier_are_no_duplicates():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = targets("logistic", 2 * X[:, 0], rng)
    X[y.argmax()] = 1e14
    moments = Design(Data(X, y), True).moments()
    coef, penalty = np.array([2.0, 0.0]), Penalty(0.01)
    share_among_duplicates(coef, 0.0, penalty, moments, LOGISTIC)
    assert coef.tolist() == [2, 0]


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_no_score_depends_on_the_order_of_levels_that_coincide_in_a_fold(loss):
    rng = np.random.default_rng(1)
    town = rng.integers(0, 20, 200)
    road = np.r_[19 - town[:150], rng.integers(0, 20, 50)]
    X = pd.DataFrame({"town": pd.Categorical(town), "road": pd.Categorical(road)})
    y = targets(loss, 3 * (town % 5 == 0), rng)
    options = {"loss": loss, "cv": [(np.arange(150), np.arange(150, 200))], "strengths": [0.0043]}
    expected = mean_loss(fit(X[:150], y[:150], loss=loss, l1=0.0043), X[150:], y[150:])
    for frame in (X, X[["road", "town"]]):
        assert fit_cv(frame, y, **options).cv.scores.item() == pytest.approx(expected, rel=1e-7)
