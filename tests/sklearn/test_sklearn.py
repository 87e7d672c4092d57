"""The scikit-learn estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from glm import simulate
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, datasets
from sklearn.base import clone
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils.estimator_checks import parametrize_with_checks

import gdfast
from gdfast.sklearn import GDClassifier, GDRegressor


@parametrize_with_checks([GDRegressor(), GDRegressor("poisson", l2=0.01), GDClassifier()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 3}])
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_the_default_is_logistic_regression(loss, class_weight):
    X, y = simulate(loss)
    y, weight = np.array(list("abc"))[y.astype(int)], np.linspace(0.5, 3, 200)
    peer = LogisticRegression(tol=1e-12, solver="newton-cg", class_weight=class_weight)
    peer.fit(X, y, sample_weight=weight)
    model = GDClassifier(class_weight=class_weight).fit(X, y, sample_weight=weight)
    for name in ("coef_", "intercept_"):
        assert_allclose(getattr(model, name), getattr(peer, name), atol=1e-7)
    for name in ("predict_proba", "predict_log_proba", "decision_function"):
        assert_allclose(getattr(model, name)(X), getattr(peer, name)(X), atol=1e-7)
    assert_array_equal(model.predict(X), peer.predict(X))


def test_pipelines_and_searches():
    X, y = simulate("logistic")
    pipeline = make_pipeline(PolynomialFeatures(2), GDClassifier())
    search = GridSearchCV(pipeline, {"gdclassifier__l2": [0.03, 100]}, n_jobs=2).fit(X, y)
    assert search.best_params_ == {"gdclassifier__l2": 0.03}
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.where(y, "up", "down")})
    assert cross_val_score(GDRegressor(), frame, X[:, 0] + 5 * y).min() > 0.999


def test_warm_start():
    X, y = simulate("squared")
    model = GDRegressor(method="gd", warm_start=True).fit(X, y)
    assert model.n_iter_ > 0
    assert model.fit(X, y).n_iter_ == 0
    assert model.set_params(warm_start=False).fit(X, y).n_iter_ > 0


def test_a_class_with_no_weight_is_never_predicted():
    X, y = simulate("multinomial")
    model = GDClassifier().fit(X, y, sample_weight=y != 1)
    assert model.coef_.shape == (3, 4)
    assert not model.predict_proba(X)[:, 1].any()
    assert set(model.predict(X)) == {0, 2}


def test_where_it_differs_from_fit():
    with pytest.raises(ValueError, match="2D array"):
        gdfast.sklearn.GDRegressor().fit([1, 2, 3], [1, 2, 3])
    X, y = pd.DataFrame({"x": [1, 2, 4]}), pd.Series([8, 4, 2])[::-1]
    assert_allclose(GDRegressor().fit(X, y).coef_, [2])  # A default index pairs by position.
    with pytest.raises(ValueError, match="index of y"):
        GDRegressor().fit(X.set_axis([1, 0, 2]), y)


def test_masks_and_nullable_labels_are_not_lost():
    X, y = simulate("logistic")
    with pytest.raises(ValueError, match="X has a masked entry"):
        GDRegressor().fit(np.ma.masked_greater(X, 1), y)
    with pytest.raises(ValueError, match="y has a masked entry"):
        GDRegressor().fit(X, np.ma.masked_equal(y, 1))
    assert GDClassifier().fit(X, pd.Series(y > 0, dtype="boolean")).predict(X).dtype == bool


def test_partial_fit_of_a_regressor():
    X, y = datasets.load_diabetes(return_X_y=True, scaled=False)
    model = GDRegressor(l2=0.5)
    for start in range(0, len(y), 50):
        model.partial_fit(X[start : start + 50], y[start : start + 50])
    peer = Ridge(alpha=0.5 * len(y)).fit(X, y)
    assert_allclose(model.coef_, peer.coef_, 1e-9)
    assert_allclose(model.predict(X), peer.predict(X), 1e-10)
    with pytest.warns(UserWarning, match="starts a new stream"):
        model.fit(X, y).partial_fit(X[:50], y[:50])
    assert model.result_.details.n_rows == 50


@pytest.mark.parametrize("n_classes", [2, 3])
def test_partial_fit_of_a_classifier(n_classes):
    X, y = datasets.load_iris(return_X_y=True)  # sorted, so most batches hold one class
    y = np.array(["a", "b", "c"])[y % n_classes]
    model = GDClassifier(class_weight={"a": 2})
    with pytest.raises(ValueError, match="classes="):
        model.partial_fit(X, y)
    for start in range(0, len(y), 10):
        model.partial_fit(X[start : start + 10], y[start : start + 10], classes=np.unique(y))
    peer = LogisticRegression(class_weight={"a": 2}, solver="newton-cholesky", tol=1e-12).fit(X, y)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("n_classes", [3, 4])
def test_the_other_classes_are_fitted_as_if_a_weightless_one_were_absent(n_classes, class_weight):
    X, y = simulate("multinomial")
    y = np.array(list("abcd"))[np.where(X[:, 0] > 1, n_classes - 1, y)]
    kept = y != "b"
    peer = LogisticRegression(tol=1e-12, solver="newton-cg", class_weight=class_weight)
    peer.fit(X[kept], y[kept])
    model = GDClassifier(class_weight=class_weight).fit(X, y, sample_weight=kept)
    assert_allclose(model.predict_proba(X), np.insert(peer.predict_proba(X), 1, 0, 1), atol=1e-7)
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X), atol=1e-12)
    assert_allclose(X @ model.coef_.T + model.intercept_, model.decision_function(X), atol=1e-12)
    assert_array_equal(model.predict(X), peer.predict(X))


@pytest.mark.filterwarnings("ignore:Only the class")
@pytest.mark.parametrize("n_classes", [2, 3])
def test_bagging_with_a_class_that_some_samples_lack(n_classes):
    X = np.random.default_rng(0).normal(size=(80, 2))
    y = np.r_[n_classes - 1, np.arange(79) % (n_classes - 1)]
    peer = LogisticRegression(tol=1e-12, solver="newton-cg")
    ours = BaggingClassifier(GDClassifier(), 12, random_state=0).fit(X, y)
    expected = np.zeros((80, n_classes))
    for rows in ours.estimators_samples_:
        present = np.unique(y[rows])
        expected[:, present] += (
            peer.fit(X[rows], y[rows]).predict_proba(X) if present[1:].size else 1
        )
    assert any(0 not in rows for rows in ours.estimators_samples_)
    assert_allclose(ours.predict_proba(X), expected / 12, atol=1e-6)


@pytest.mark.parametrize("how", ["fit", "partial_fit"])
@pytest.mark.parametrize("labels", [[5, 2], ["z", "x", "y"], [1.0, 2.0, 3.0]], ids=str)
def test_the_result_has_the_users_labels(tmp_path, labels, how):
    X, y = simulate("multinomial")
    y = np.array(labels)[y % len(labels)]
    model = getattr(GDClassifier(), how)(X, y, **({} if how == "fit" else {"classes": labels}))
    model.result_.save(tmp_path / "model")
    expected = LogisticRegression(tol=1e-12, solver="newton-cg").fit(X, y).predict(X)
    assert_array_equal(gdfast.load(tmp_path / "model").predict_class(X), expected)


@pytest.mark.parametrize("options", [{"l1": 0.01}, {"covariance": "robust"}], ids=str)
def test_the_default_ridge_gives_way(options):
    X, y = simulate("logistic")
    plain = gdfast.fit(X, y, loss="logistic", **options)
    assert_allclose(GDClassifier(**options).fit(X, y).coef_[0], plain.coef)
    assert GDClassifier(l2=0.5, **options).fit(X, y).result_.details.l2 == 0.5


def test_a_warm_start_from_another_problem_is_not_used():
    X, y = simulate("multinomial")
    model = GDClassifier(warm_start=True).fit(X, y)
    frame = pd.DataFrame({"x": X[:, 0], "kind": np.array(list("uvw"))[np.arange(200) % 3]})
    for rows, labels in ((X, y % 2), (X[:, :2], y % 2), (frame, y % 2), (X, y)):
        cold = GDClassifier().fit(rows, labels)
        assert_allclose(model.fit(rows, labels).coef_, cold.coef_, atol=1e-7)


def test_scores_with_an_offset():
    X, y = simulate("poisson")
    offset = np.log(y + 1) / 2
    model = GDRegressor("poisson").fit(X, y, offset=offset)
    expected = r2_score(y, np.exp(X @ model.coef_ + model.intercept_ + offset))
    assert model.score(X, y, offset=offset) == pytest.approx(expected)
    with config_context(enable_metadata_routing=True):
        model = model.set_fit_request(offset=True).set_score_request(offset=True)
        every_row = [(np.arange(200), np.arange(200))]
        scores = cross_val_score(model, X, y, cv=every_row, params={"offset": offset})
    assert scores == pytest.approx([expected])


@pytest.mark.parametrize(
    "change", [{"method": gdfast.SGD(1e-9)}, {"l1": 0.1}, {"fit_intercept": False}], ids=str
)
@pytest.mark.parametrize("kind", [GDRegressor, GDClassifier])
def test_a_stream_refuses_changed_settings(kind, change):
    X, y = simulate("logistic")
    model = pickle.loads(pickle.dumps(kind(method=gdfast.SGD(0.01)).partial_fit(X, y)))
    before = model.partial_fit(X, y).coef_
    with pytest.raises(ValueError, match=f"{next(iter(change))} is .* on the first call"):
        model.set_params(**change).partial_fit(X, y)
    assert_array_equal(model.coef_, before)


@pytest.mark.parametrize("kind", [GDRegressor, GDClassifier])
def test_a_failed_refit_keeps_the_model(kind):
    X, y = simulate("logistic")
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = kind().fit(frame, y)
    before = model.predict(frame)
    with pytest.raises(ValueError, match="NaN"):
        model.fit(X[:, :2] * np.nan, y + 3)
    assert (model.n_features_in_, list(model.feature_names_in_)) == (4, list("abcd"))
    assert_array_equal(model.predict(frame), before)


@pytest.mark.parametrize("model", [GDRegressor(), GDRegressor(l1=0.01), GDClassifier()], ids=str)
def test_selectors_keep_the_right_columns_of_a_frame(model):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({name: rng.choice(list("pqrs"), 300) for name in ("idle", "town")})
    X = X.assign(noise=rng.normal(size=300), age=rng.normal(size=300))
    y = 1 * (X["age"] + 2 * (X["town"] == "p") + rng.normal(size=300) / 2 > 0.5)
    selector = SelectFromModel(clone(model), threshold=-np.inf, max_features=2).fit(X, y)
    assert list(selector.get_feature_names_out()) == ["town", "age"]
    assert selector.estimator_.coef_.size == len(selector.estimator_.result_.feature_names)


@pytest.mark.parametrize("dtype", ["str", "category"])
def test_a_level_that_a_fold_lacks_spoils_no_score(dtype):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": rng.normal(size=90), "make": ["rare"] + ["common", "usual"] * 44 + ["odd"]}
    )
    y = 2 * X["x"] + rng.normal(size=90) / 10
    search = GridSearchCV(GDRegressor(), {"l2": [50, 1, 0]})
    with pytest.warns(UserWarning, match="level '(rare|odd)'.*did not see"):
        search.fit(X.astype({"make": dtype}), y)
    assert search.best_params_ == {"l2": 0}
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()


@pytest.mark.parametrize("stray", ["", "N/A", "Yes", None, np.nan])
def test_the_classifier_checks_text_labels_as_fit_does(stray):
    X, y = simulate("logistic")
    text = np.array(["no", "yes"], object)[y.astype(int)]
    clean, text[7] = GDClassifier().fit(np.delete(X, 7, 0), np.delete(text, 7)), stray
    with pytest.raises(ValueError, match=r"missing|look alike"):
        GDClassifier().fit(X, text)
    if isinstance(stray, str):
        declared = pd.Categorical(text, ["yes", "no", stray])
        assert GDClassifier().fit(X, declared).classes_.tolist() == sorted([stray, "no", "yes"])
    else:
        model = GDClassifier().fit(X, text, sample_weight=np.arange(200) != 7)
        assert_allclose(model.predict_proba(X), clean.predict_proba(X), atol=1e-8)


def test_a_selector_keeps_what_a_lasso_uses():
    X, y = simulate("squared")
    X = X * [100, 1, 1, 1e-3]
    kept = SelectFromModel(GDRegressor(l1=0.01)).fit(X, y).get_support()
    assert kept.tolist() == (Lasso(0.01).fit(X, y).coef_ != 0).tolist() == [True] * 3 + [False]
