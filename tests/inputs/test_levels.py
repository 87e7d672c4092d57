"""No prediction depends on a level's name, and a level that is new gets what the manual says."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge

import gdfast
from gdfast.sklearn import GDClassifier

N = 240
RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "town": RNG.choice(list("abcd"), N, p=[0.1, 0.2, 0.3, 0.4]),
        "size": RNG.normal(size=N),
        "roof": RNG.choice(["flat", "steep"], N),
    }
)
Y = X["size"] + X["town"].map({"a": 3, "b": -2, "c": 1, "d": -1}) + RNG.normal(size=N)
Y = (Y + (X["roof"] == "flat")).to_numpy()
NEW = X[:3].assign(town=["new", "b", "new"])
TARGETS = {"squared": Y, "logistic": Y > 0, "multinomial": np.digitize(Y, [-1, 1])}
TARGETS["poisson"] = RNG.poisson(np.exp(Y / 3))


def by_stream(X, y, **options):
    typed = X.astype({"town": "category", "roof": "category"})
    online = gdfast.OnlineModel(**options)
    for start in range(0, N, 70):
        online.update(typed[start : start + 70], y[start : start + 70])
    return online.result()


ROUTES = {
    "fit": gdfast.fit,
    "chunks": lambda X, y, **o: gdfast.fit_chunks(lambda: [(X[:5], y[:5]), (X[5:], y[5:])], **o),
    "dask": lambda X, y, **o: gdfast.fit(dd.from_pandas(X, npartitions=2), y, **o),
    "stream": by_stream,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("penalty", "peer"),
    [
        ({"l2": 0.2}, Ridge(0.2 * N)),
        ({"l1": 0.05, "l2": 0.05}, ElasticNet(0.1, l1_ratio=0.5, tol=1e-13)),
    ],
    ids=["ridge", "elastic net"],
)
def test_a_penalised_factor_keeps_every_level(route, penalty, peer):
    dummies = pd.get_dummies(X, dtype=float)
    model, peer = ROUTES[route](X, Y, **penalty), peer.fit(dummies, Y)
    names = [name.replace("[", "_").rstrip("]") for name in model.feature_names]
    assert_allclose(model.coef, pd.Series(peer.coef_, dummies.columns)[names], atol=1e-8)
    assert gdfast.loss_and_gradient(X, Y, model.coef, model.intercept)[0] == pytest.approx(
        np.mean((peer.predict(dummies) - Y) ** 2) / 2
    )


@pytest.mark.parametrize("penalty", [{}, {"l2": 0.1}, {"l1": 0.01}], ids=str)
@pytest.mark.parametrize("loss", TARGETS)
def test_renaming_a_level_changes_no_prediction(loss, penalty):
    y = TARGETS[loss] if penalty or loss != "multinomial" else np.arange(N) % 3
    y = y if penalty or loss != "logistic" else np.arange(N) % 2
    renamed, rows = {"a": "z", "flat": "tiled"}, pd.concat([X, NEW])
    one = gdfast.fit(X, y, loss=loss, **penalty).predict(rows, unseen="mean")
    two = gdfast.fit(X.replace(renamed), y, loss=loss, **penalty)
    assert_allclose(two.predict(rows.replace(renamed), unseen="mean"), one, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("columns", [["town"], ["town", "roof"], ["town", "roof", "copy"]], ids=len)
def test_the_rank_of_whole_factors(columns, fit_intercept, loss):
    table = X.assign(copy=X["roof"])[["size", *columns]]
    dummies, options = (
        pd.get_dummies(table, dtype=float),
        {"l2": 0.1, "fit_intercept": fit_intercept},
    )
    model = gdfast.fit(table, TARGETS[loss], loss=loss, **options)
    plain = gdfast.fit(dummies.to_numpy(), TARGETS[loss], loss=loss, **options)
    assert model.rank == np.linalg.matrix_rank(dummies - fit_intercept * dummies.mean())
    assert model.dependent_columns == tuple(model.feature_names[j] for j in plain.dependent_columns)
    assert_allclose(model.coef, plain.coef, atol=1e-9)


def test_the_default_classifier_does_not_mind_names():
    one, two = (GDClassifier().fit(T, Y > 0).predict_proba(T) for T in (X, X.replace({"a": "z"})))
    assert_allclose(one, two, atol=1e-8)


def test_without_an_intercept_only_the_first_factor_is_whole():
    model = gdfast.fit(X, Y, fit_intercept=False, covariance="classical")
    assert model.feature_names == (*(f"town[{k}]" for k in "abcd"), "size", "roof[steep]")
    assert np.isfinite(model.stderr).all()
    assert_allclose(model.predict(X), gdfast.fit(X, Y).predict(X))


@pytest.mark.parametrize("route", ROUTES)
def test_a_new_level_without_a_penalty(route):
    model = ROUTES[route](X, Y)
    with pytest.raises(ValueError, match=r"level 'new' at row 0.*unseen='mean'"):
        model.predict(NEW)
    expected = sum(model.predict(NEW.assign(town=town)) for town in X["town"]) / N
    expected[1] = model.predict(NEW[1:2])[0]
    with warnings.catch_warnings(action="error"):
        assert_allclose(model.predict(NEW, unseen="mean"), expected)


def test_the_mean_effect_follows_the_weights():
    counts = np.where(X["town"] == "a", 7, 1)
    written_out = gdfast.fit(X.loc[X.index.repeat(counts)], Y.repeat(counts))
    weighted = gdfast.fit(X, Y, sample_weight=counts)
    assert_allclose(weighted.predict(NEW, unseen="mean"), written_out.predict(NEW, unseen="mean"))


@pytest.mark.parametrize("route", ROUTES)
def test_a_new_level_under_a_penalty(route):
    model, dummies = ROUTES[route](X, Y, l2=0.1), pd.get_dummies(pd.concat([X, NEW]), dtype=float)
    expected = Ridge(0.1 * N).fit(dummies[:N], Y).predict(dummies[N:])
    with pytest.warns(UserWarning, match="level 'new' at row 0.*2 of 3 rows, get zero") as caught:
        assert_allclose(model.predict(NEW), expected)
    assert [warning.filename for warning in caught] == [__file__]
    with pytest.raises(ValueError, match="level 'new'"):
        model.predict(NEW, unseen="error")
    with pytest.raises(ValueError, match="unseen must be one of"):
        model.predict(NEW, unseen="zero")


@pytest.mark.parametrize("route", ["fit", "chunks", "stream"])
def test_a_declared_level_without_rows(route):
    typed = X.astype({"town": pd.CategoricalDtype([*"abcd", "new"])})
    with warnings.catch_warnings(action="error"):
        found = ROUTES[route](typed, Y, l2=0.1).predict(NEW)
    assert_allclose(found, gdfast.fit(X, Y, l2=0.1).predict(NEW, unseen="mean"))
    with warnings.catch_warnings(action="ignore"):
        plain = ROUTES[route](typed, Y)
    with pytest.raises(ValueError, match="level 'new'"):
        plain.predict(NEW)
    assert_allclose(plain.predict(NEW, unseen="mean"), gdfast.fit(X, Y).predict(NEW, unseen="mean"))


@pytest.mark.parametrize("penalty", [{}, {"l2": 0.1}, {"l1": 0.02}], ids=str)
@pytest.mark.parametrize("lacking", ["a", "c"])
def test_a_group_predicts_as_its_own_fit_does(lacking, penalty):
    shop = np.where(X["town"] == lacking, 0, np.arange(N) % 2)
    fits = gdfast.fit_groups(X, Y, shop, **penalty)
    alone, rows = gdfast.fit(X[shop == 1], Y[shop == 1], **penalty), pd.concat([X, NEW])
    assert_allclose(fits.predict(rows, 1, unseen="mean"), alone.predict(rows, unseen="mean"), 1e-6)
    expect, kind = (pytest.warns, UserWarning) if penalty else (pytest.raises, ValueError)
    with expect(kind, match=f"level '{lacking}'.*its group did not see"):
        fits.predict(X, 1)
