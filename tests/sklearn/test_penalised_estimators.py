"""Penalties per column and bounds in the estimators, and the ones that choose their strength."""

import pickle

import numpy as np
import pandas as pd
import pytest
from glm import simulate
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import gdfast
from gdfast.sklearn import GDClassifier, GDClassifierCV, GDRegressor, GDRegressorCV

# The tests give a few strengths, with no regard to which is best.
pytestmark = pytest.mark.filterwarnings("ignore:The best score is at")


@pytest.fixture
def towns():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(list("pqrs"), 300) for name in ("idle", "town")})
    X = X.assign(noise=rng.normal(size=300), age=rng.normal(size=300))
    return X, 1 * (X["age"] + 2 * (X["town"] == "p") + rng.normal(size=300) / 2 > 0.5)


@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_a_standardised_positive_lasso(how):
    X, y = simulate("squared")
    X = X * [1, 100, 0.01, 1]
    model = getattr(GDRegressor(l1=0.05, standardize=True, bounds=(0, None)), how)(X, y)
    peer = make_pipeline(StandardScaler(), Lasso(0.05, positive=True, tol=1e-13)).fit(X, y)
    assert_allclose(model.coef_, peer[1].coef_ / X.std(axis=0), rtol=1e-7)


@pytest.mark.parametrize("how", ["fit", "partial_fit"])
def test_a_classifiers_ridge_per_column(how):
    X, y = simulate("logistic")
    l2 = np.array([0.01, 1, 0.1, 4])
    peer = LogisticRegression(C=1 / len(y), tol=1e-12, solver="newton-cg").fit(X / l2**0.5, y)
    model = getattr(GDClassifier(l2=l2), how)(X, y)
    assert_allclose(model.coef_, peer.coef_ / l2**0.5, atol=1e-7)


@pytest.mark.parametrize("form", [list, np.array, pd.Series, lambda v: dict(enumerate(v))])
def test_only_a_lasso_on_some_column_removes_the_default_ridge(form):
    X, y = simulate("logistic")
    none, some = (GDClassifier(l1=form([0, 0, l1, 0])).fit(X, y) for l1 in (0, 0.1))
    assert (none.penalty, some.penalty) == (None, "l1")
    assert_allclose(none.result_.details.l2, 1 / len(y))
    assert_allclose(some.result_.details.l2, 0)


@pytest.mark.parametrize("kind", [GDRegressor, GDClassifier])
def test_only_the_ridge_may_change_in_a_stream(kind, towns):
    X, y = towns
    l1 = np.array([0, 0.01, 0, 0])
    model = kind(l1=l1, l2={"age": 1}, bounds={"noise": (0.25, 1)}).partial_fit(X[:99], y[:99])
    model = pickle.loads(pickle.dumps(model)).set_params(l1=l1, l2={"age": 0.1, "town": 0.2})
    before = model.partial_fit(X[99:], y[99:]).coef_
    assert_allclose(before, clone(model).fit(X, y).coef_, atol=1e-7)
    for change in ({"bounds": None}, {"standardize": True}, {"l2": {"idle": 1}}, {"l2": {"?": 1}}):
        kept = model.get_params()
        with pytest.raises(ValueError, match=r"on the first call|names the column '\?'"):
            model.set_params(**change).partial_fit(X, y)
        assert_array_equal(model.set_params(**kept).coef_, before)
    l1[0] = 1
    with pytest.raises(ValueError, match=r"l1 is .* on the first call"):
        model.partial_fit(X, y)


def test_a_default_ridge_follows_the_rows_within_bounds():
    X, y = simulate("logistic")
    model = GDClassifier(bounds=(-0.2, 0.2))
    model.partial_fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    whole = gdfast.fit(X, y, loss="logistic", l2=1 / len(y), bounds=(-0.2, 0.2))
    assert_allclose(model.coef_[0], whole.coef, atol=1e-8)


@pytest.mark.parametrize("kind", [GDClassifier, GDClassifierCV])
def test_one_class_is_predicted_whatever_the_bounds(kind, towns):
    X, y = towns
    model = kind(l1={"town": 1}, standardize=True, bounds={"age": (100, None)})
    with pytest.warns(UserWarning, match="Only the class 1"):
        assert model.fit(X, y, sample_weight=y).predict(X).all()


@parametrize_with_checks([GDRegressorCV(strengths=5), GDClassifierCV(cv=3, strengths=[0.1, 0.02])])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([GDRegressorCV(), GDClassifierCV()])
def test_scikit_learns_own_checks_with_the_defaults(estimator, check):
    check(estimator)


def test_the_regressor_is_lasso_cv():
    X, y = simulate("squared")
    groups, alphas = np.arange(200) % 8, np.geomspace(1, 1e-3, 12)
    offset, folds = X[:, 0] ** 2, list(GroupKFold(4).split(X, y, groups))
    peer = LassoCV(alphas=alphas, cv=folds, tol=1e-13).fit(X, y - offset)
    model = GDRegressorCV(cv=GroupKFold(4), strengths=alphas, standardize=False)
    model.fit(X, y, groups=groups, offset=offset)
    assert model.strength_ == peer.alpha_
    assert_allclose(2 * model.cv_.scores.T, peer.mse_path_, rtol=1e-7)
    assert_allclose(model.predict(X, offset), peer.predict(X) + offset, atol=1e-8)
    assert not hasattr(model, "partial_fit")


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_the_classifier_is_a_loop_over_logistic_regression(loss):
    X, y = simulate(loss)
    y, strengths = np.array(list("abc"))[y.astype(int)], [1, 0.03, 0.001]
    weight = np.where(y == "a", 2.0, 1)

    def peer(rows, l2):
        model = LogisticRegression(C=1 / l2 / weight[rows].sum(), tol=1e-12, solver="newton-cg")
        return model.fit(X[rows], y[rows], weight[rows])

    scores = [
        [
            log_loss(y[b], peer(a, l2).predict_proba(X[b]), sample_weight=weight[b])
            for l2 in strengths
        ]
        for a, b in KFold(3).split(X)
    ]
    options = {"l2": 1, "strengths": strengths, "standardize": False, "class_weight": {"a": 2}}
    model = GDClassifierCV(cv=KFold(3), **options).fit(X, y)
    best = peer(slice(None), strengths[np.mean(scores, axis=0).argmin()])
    assert_allclose(model.cv_.scores, scores, rtol=1e-5)
    assert_allclose(model.predict_proba(X), best.predict_proba(X), atol=1e-7)
    assert_array_equal(model.cv_.path[model.cv_.best_index].predict_class(X), best.predict(X))


@pytest.mark.parametrize("kind", [GDRegressorCV, GDClassifierCV])
def test_pipelines_and_selectors_on_a_frame_with_levels(kind, towns):
    X, y = towns
    model = kind(cv=3, strengths=[0.1, 0.04])
    selector = SelectFromModel(clone(model)).set_output(transform="pandas")
    assert list(selector.fit(X, y).get_feature_names_out()) == ["town", "age"]
    assert cross_val_score(make_pipeline(selector, model), X, y, cv=2).min() > 0.45
    with pytest.raises(ValueError, match="only 2 groups"):
        model.fit(X, y, groups=(X["town"] == "p").astype("category"))
    with pytest.raises(ValueError, match="index of groups"):
        model.fit(X, y, groups=X["town"][::-1])
    assert not hasattr(model, "strength_")


@pytest.mark.parametrize(
    "model", [GDRegressorCV(cv=3, rule="1se", l2=0), GDRegressor(l1=0.2, standardize=True)], ids=str
)
def test_standardised_importances_do_not_depend_on_units(model):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 4))
    y, units = X @ [3, 1, 0, 0] + rng.normal(size=300), np.array([1e9, 1, 1e-9, 1])
    plain, selector = clone(model).fit(X, y), SelectFromModel(model).fit(X * units, y)
    assert selector.get_support().tolist() == [True, True, False, False]
    expected = np.abs(plain.coef_) * X.std(axis=0)
    assert_allclose(selector.estimator_.feature_importances_, expected, rtol=1e-7)
