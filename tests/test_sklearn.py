"""The scikit-learn estimators."""

import numpy as np
import pandas as pd
import pytest
from glm import simulate
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, Ridge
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
    with pytest.raises(ValueError, match="index of y"):
        GDRegressor().fit(pd.DataFrame({"x": [1, 2, 4]}), pd.Series([1, 2, 3])[::-1])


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
