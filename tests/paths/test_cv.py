"""`fit_cv`: its scores are those of a plain loop over `fit`."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from penalised import EVERY_LOSS, mean_loss, table, targets
from sklearn.linear_model import LassoCV, LogisticRegressionCV
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    ShuffleSplit,
    TimeSeriesSplit,
)

import gdfast
from gdfast import fit, fit_cv
from gdfast._data.data import Data
from gdfast._losses import read_loss
from gdfast._paths import follower
from gdfast._paths.folds import read_folds

# Most tests give a few strengths, with no regard to which is best.
pytestmark = pytest.mark.filterwarnings("ignore:The best score is at")

FOLDS = KFold(4, shuffle=True, random_state=0)


def rows_of(values, rows):
    return (
        None if values is None else values.iloc[rows] if hasattr(values, "iloc") else values[rows]
    )


def by_a_loop(X, y, pairs, strengths, l1=1.0, l2=0.0, sample_weight=None, offset=None, **options):
    def times(mix, s):
        return {k: s * v for k, v in mix.items()} if isinstance(mix, dict) else s * mix

    def score(train, test, s):
        X_in, y_in, weight, shift = (rows_of(v, train) for v in (X, y, sample_weight, offset))
        penalty = {"l1": times(l1, s), "l2": times(l2, s), "standardize": True}
        model = fit(X_in, y_in, sample_weight=weight, offset=shift, **penalty | options)
        return mean_loss(model, *(rows_of(v, test) for v in (X, y, sample_weight, offset)))

    return np.array([[score(train, test, s) for s in strengths] for train, test in pairs])


def assert_scores(X, y, cv=FOLDS, strengths=8, **options):
    model = fit_cv(X, y, cv=cv, strengths=strengths, **options)
    pairs = cv.split(y) if hasattr(cv, "split") else cv
    expected = by_a_loop(X, y, pairs, model.cv.strengths[:12], **options)
    np.testing.assert_allclose(model.cv.scores[:, :12], expected, rtol=1e-7)
    return model


def labels_of(cv, y, loss="squared", groups=None, weight=None, seed=0):
    data = Data(np.zeros((len(y), 1)), np.asarray(y, float), weight)
    folds, labels = (
        read_folds(cv, groups, data, read_loss(loss), len(y), seed),
        np.zeros(len(y), int),
    )
    for k in range(cv):
        labels[folds.test_rows(k, 0, len(y))] = k
    return labels


@pytest.mark.parametrize(("l1", "l2"), [(1.0, 0.0), (0.0, 1.0), (0.5, 0.5)])
@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
@pytest.mark.parametrize(("n", "d"), [(150, 8), (60, 90)])
def test_the_scores_are_those_of_a_loop(loss, l1, l2, n, d):
    X, y = table(loss, n, d)
    rng = np.random.default_rng(2)
    weight = rng.uniform(0, 2, n) * (rng.random(n) < 0.95)
    offset = None if loss == "multinomial" else rng.normal(0, 0.3, n)
    model = assert_scores(X, y, loss=loss, l1=l1, l2=l2, sample_weight=weight, offset=offset)
    s, rows = model.cv.best, {"sample_weight": weight, "offset": offset}
    refitted = fit(X, y, loss=loss, l1=s * l1, l2=s * l2, standardize=True, **rows)
    np.testing.assert_allclose(model.coef, refitted.coef, atol=1e-7)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "options",
    [
        {"cv": TimeSeriesSplit(3)},
        {"cv": ShuffleSplit(3, train_size=0.5, test_size=0.2, random_state=0)},
        {"cv": [(np.arange(200) // 2, np.arange(100, 150))]},
        {"fit_intercept": False},
        {"standardize": False},
        {"bounds": (0, None)},
        {"l1": {0: 1.0, 4: 2.0}},
    ],
    ids=lambda options: str(options)[:30],
)
def test_other_folds_and_options(loss, options):
    assert_scores(*table(loss, 150), loss=loss, **options)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_leave_one_out(loss):
    assert_scores(*table(loss, 30, 3), cv=LeaveOneOut(), strengths=[0.1, 0.01], loss=loss)


@pytest.mark.parametrize("shares", [False, True])
@pytest.mark.parametrize("loss", ["squared", "poisson"])
@pytest.mark.parametrize("where", ["X", "y", "nowhere"])
def test_an_outlier_in_one_fold_does_not_touch_that_folds_fit(monkeypatch, loss, where, shares):
    monkeypatch.setattr(follower, "_SHARED_ENTRIES", 1 if shares else np.inf)
    X, y = table(loss, 200)
    X[7, 1] += 1e10 * (where == "X")
    y[7] += 1e6 * (where == "y")
    pairs = [(train, test[test != 7]) for train, test in FOLDS.split(y)]
    assert_scores(X, y, cv=pairs, strengths=[0.3, 0.03, 0.003], loss=loss)


def test_proportions_are_scored_by_their_deviance():
    X, y = table("logistic")
    share = (2 * y + np.roll(y, 1)) / 3
    model = fit_cv(X, share, loss="logistic", cv=FOLDS, strengths=[0.01])
    for (train, test), score in zip(FOLDS.split(y), model.cv.scores[:, 0], strict=True):
        own = fit(X[train], share[train], loss="logistic", l1=0.01, standardize=True)
        terms = gdfast.reference.loss_terms("logistic", share[test], own.predict_linear(X[test]))
        assert score == pytest.approx(terms[0].mean(), rel=1e-7)


def test_it_matches_lasso_cv():
    X, y = table(d=25)
    peer = LassoCV(cv=FOLDS, tol=1e-14, max_iter=10**6).fit(X, y)
    model = fit_cv(X, y, cv=FOLDS, standardize=False, strengths=peer.alphas_)
    np.testing.assert_allclose(2 * model.cv.scores, peer.mse_path_.T, rtol=1e-9)
    assert model.cv.best == peer.alpha_
    np.testing.assert_allclose(model.coef, peer.coef_, atol=1e-10)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_it_matches_logistic_regression_cv():
    X, y = table("logistic", 200)
    Cs = np.geomspace(1e-4, 10, 8)
    settings = {"scoring": "neg_log_loss", "solver": "newton-cholesky", "tol": 1e-12}
    peer = LogisticRegressionCV(Cs=Cs, cv=FOLDS, **settings).fit(X, y)
    scores = peer.scores_[1.0] if isinstance(peer.scores_, dict) else peer.scores_[:, 0]
    # Its C multiplies the sum over the 150 training rows, and not their mean.
    model = fit_cv(X, y, loss="logistic", l2=1, cv=FOLDS, standardize=False, strengths=1 / 150 / Cs)
    np.testing.assert_allclose(model.cv.scores, -scores, rtol=1e-8)
    assert Cs[model.cv.best_index] == np.ravel(peer.C_)[0]


def shops(loss, n_levels, seed=0):
    rng = np.random.default_rng(seed)
    shop, age = rng.integers(1, n_levels, size=300), rng.normal(40, 10, 300)
    shop[:2] = 0, n_levels  # The first level and the last have one row each.
    X = pd.DataFrame({"shop": [f"shop {'abcdefghi'[k // 10]}{'abcdefghij'[k % 10]}" for k in shop]})
    return X.assign(age=age), targets(loss, np.sin(shop) + (age - 40) / 10, rng)


@pytest.mark.parametrize("mix", [{}, {"l1": 0.0, "l2": 1.0}], ids=str)
@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
@pytest.mark.parametrize("n_levels", [5, 70])
def test_a_penalised_level_that_a_fold_lacks_gets_zero(loss, n_levels, mix):
    assert_scores(*shops(loss, n_levels), loss=loss, **mix)


@pytest.mark.parametrize("loss", ["squared", "gamma"])
@pytest.mark.parametrize("mix", [{"l1": {"age": 1.0}}, {"l1": 0.0, "l2": {"age": 1.0}}], ids=str)
def test_a_free_level_that_a_fold_lacks_gets_the_mean_effect(loss, mix):
    with pytest.warns(UserWarning, match="lack a level of 'shop'"):
        assert_scores(*shops(loss, 5), loss=loss, **mix)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_class_that_a_fold_lacks_gives_no_nan(loss):
    X, y = table("multinomial")
    y = np.r_[9, y[1:] * (loss == "multinomial")]
    with pytest.warns(UserWarning, match="1 of 4 folds lack a class"):
        model = fit_cv(X, y, loss=loss, cv=FOLDS, strengths=[0.1, 0.01])
    assert np.isfinite(model.cv.scores).all()
    assert model.classes[-1] == 9
    if loss == "multinomial":
        pairs = [(train, test[test > 0]) for train, test in FOLDS.split(y)]
        expected = by_a_loop(X, y, pairs, [0.1, 0.01], loss=loss)
        np.testing.assert_allclose(model.cv.scores, expected, rtol=1e-7)


def test_counted_folds_are_seeded_shuffled_and_even():
    y = np.zeros(200_003)
    labels = labels_of(7, y)
    assert np.ptp(np.bincount(labels)) <= 1
    assert (labels == labels_of(7, y)).all()
    assert 0.13 < np.mean(labels == labels_of(7, y, seed=1)) < 0.16
    assert 0.13 < np.mean(labels[1:] == labels[:-1]) < 0.16


def test_counted_folds_are_stratified_among_the_rows_with_weight():
    y, weight = np.repeat([0, 1, 2], [7, 50, 143]), np.arange(200.0) % 4
    labels = labels_of(5, y, "multinomial", weight=weight)[weight > 0]
    assert np.ptp(pd.crosstab(labels, y[weight > 0]).to_numpy(), axis=0).max() <= 1
    assert np.ptp(np.bincount(labels)) <= 1


def test_groups_stay_together():
    X, y = table(n=200)
    groups = np.random.default_rng(0).choice(list("abcdefghijklmnop"), 200)
    labels = labels_of(4, y, groups=groups)
    assert pd.Series(labels).groupby(groups).nunique().max() == 1
    assert np.ptp(np.bincount(labels)) < 10
    pairs = [(np.flatnonzero(labels != k), np.flatnonzero(labels == k)) for k in range(4)]
    assert (fit_cv(X, y, cv=4, groups=groups).cv.scores == fit_cv(X, y, cv=pairs).cv.scores).all()
    assert fit_cv(X, y, cv=GroupKFold(3), groups=groups).cv.scores.shape[0] == 3
    with pytest.raises(ValueError, match="splits a group"):
        fit_cv(X, y, cv=pairs[:1] + list(FOLDS.split(y)), groups=groups)


@pytest.mark.parametrize("form", [np.asarray, list, pd.Series])
def test_a_fold_number_for_each_row(form):
    X, y = table()
    for numbers in (np.arange(120) % 3 + 1, np.arange(120.0) % 4 - 1):
        found, expected = (fit_cv(X, y, cv=cv) for cv in (form(numbers), PredefinedSplit(numbers)))
        assert (found.cv.scores == expected.cv.scores).all()


def test_folds_that_do_not_converge_are_named_with_their_cause():
    with pytest.warns(gdfast.ConvergenceWarning) as caught:
        fit_cv(*table("logistic"), loss="logistic", cv=3, strengths=[9, 0.02, 1e-5], max_iter=1)
    message = next(str(w.message) for w in caught if "folds" in str(w.message))
    assert "at the strengths 0.02, 1e-05. In fold 0, at 0.02:" in message
    assert "max_iter" in message


def test_huber_steps_that_stagnate_get_a_new_hessian():
    rng = np.random.default_rng(1)
    X = pd.DataFrame({k: pd.Categorical(rng.geometric(0.45, 1500)) for k in range(30)})
    y = X[0].cat.codes + rng.standard_t(2, 1500)
    assert fit(X, y, loss=gdfast.Huber(0.2), l1=2e-5, max_iter=100).converged


def test_the_one_standard_error_rule():
    model = fit_cv(*table(d=30), rule="1se")
    cv = model.cv
    least = cv.scores.mean(axis=0).argmin()
    np.testing.assert_allclose(cv.stderr, cv.scores.std(axis=0, ddof=1) / np.sqrt(10))
    assert cv.best == cv.strengths[cv.mean <= cv.mean[least] + cv.stderr[least]].max()
    assert cv.best > cv.strengths[least]
    assert (model.coef == cv.path.coef[cv.best_index]).all()


@pytest.mark.parametrize("mix", [{}, {"l1": 0.0, "l2": 1.0}], ids=str)
@pytest.mark.parametrize(("n", "d"), [(100, 10), (60, 70)])
def test_the_grid_grows_past_a_best_strength_at_its_weak_end(n, d, mix):
    X, noise = table(n=n, d=d, active=3)
    y = X[:, :3] @ (1 / X[:, :3].std(axis=0)) + 1e-4 * noise
    cv = fit_cv(X, y, cv=FOLDS, strengths=20, **mix).cv
    assert len(cv.strengths) == len(cv.path) > 20
    assert np.ptp(np.diff(np.log(cv.strengths))) < 1e-12
    assert cv.best_index < len(cv.strengths) - 1 or cv.mean[-2] - cv.mean[-1] < 1e-6 * cv.mean[0]
    expected = by_a_loop(X, y, FOLDS.split(y), cv.strengths[-2:], **mix)
    np.testing.assert_allclose(cv.scores[:, -2:], expected, rtol=1e-5)
    assert len(fit_cv(X, y, cv=FOLDS, strengths=cv.strengths[:20], **mix).cv.strengths) == 20


def test_the_grid_grows_past_its_strong_end_for_pure_noise():
    rng = np.random.default_rng(3)
    X, y = rng.normal(size=(80, 20)), rng.normal(size=80)
    y -= fit(X, y).predict(X)  # What any training rows show is then reversed in the others.
    y += 0.01 * X[:, 0]
    cv = fit_cv(X, y, l2=1, cv=FOLDS).cv
    assert cv.strengths[0] > 5 * gdfast.fit_path(X, y, l2=1).strengths[0]
    assert (np.diff(cv.strengths) < 0).all()


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_rescaling_a_column_changes_no_prediction(loss):
    X, y = table(loss)
    other = X * [1e6, 1, 1e-7, -3, 1, 1]
    first, second = fit_cv(X, y, loss=loss), fit_cv(other, y, loss=loss)
    np.testing.assert_allclose(first.predict(X), second.predict(other), atol=1e-8)


@pytest.mark.parametrize(("n", "d", "form"), [(30_000, 40, np.asarray), (80, 900, sp.csr_array)])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_threads_change_no_bit(loss, n, d, form):
    X, y = table(loss, n, d)
    one, two = (fit_cv(form(X), y, loss=loss, cv=4, strengths=12, n_threads=k) for k in (1, 3))
    assert (one.cv.scores == two.cv.scores).all()
    assert (one.cv.path.coef == two.cv.path.coef).all()


@pytest.mark.parametrize("cv", [5, TimeSeriesSplit(3)], ids=str)
@pytest.mark.parametrize("is_frame", [False, True])
def test_chunks_and_dask_get_the_same_folds_in_the_passes_of_one_fit(cv, is_frame):
    X, y = shops("squared", 6) if is_frame else table(n=300)
    passes = []

    def make_chunks():
        passes.append(1)
        return [(X[k : k + 70], y[k : k + 70]) for k in range(0, len(y), 70)]

    gdfast.fit_chunks(make_chunks, l1=0.01)
    of_a_fit, expected = len(passes), fit_cv(X, y, cv=cv)
    lazy = da.from_array(X, (80, 6)) if not is_frame else None, da.from_array(y, 80)
    if is_frame:
        both = dd.from_pandas(X.assign(y=y), npartitions=4)
        lazy = both[["shop", "age"]], both["y"]
    for model in (fit_cv(make_chunks, cv=cv), fit_cv(*lazy, cv=cv)):
        np.testing.assert_allclose(model.cv.scores, expected.cv.scores, rtol=1e-9)
        np.testing.assert_allclose(model.coef, expected.coef, atol=1e-9)
    assert len(passes) <= 2 * of_a_fit


@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_the_model_saves_with_its_scores_and_path(tmp_path, loss):
    X, y = shops(loss, 5)
    model = fit_cv(X, y, loss=loss, strengths=10, cv=3, rule="1se")
    model.save(tmp_path / "model")
    for copy in (gdfast.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert (copy.predict(X) == model.predict(X)).all()
        assert copy.summary() == model.summary()
        assert repr(copy.cv) == repr(model.cv)
        assert copy.cv.path[3].summary() == model.cv.path[3].summary()


def test_the_progress_bar_counts_every_point(capsys):
    fit_cv(*table("logistic"), loss="logistic", cv=3, strengths=[1, 0.1], progress=True)
    assert "8/8" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"cv": 1}, ValueError, "cv must be at least 2"),
        ({"cv": 2.5}, TypeError, "cv must be an integer"),
        ({"cv": "loo"}, TypeError, "cv must be a number of folds"),
        ({"cv": 121}, ValueError, "121 folds, but there are only 120 rows"),
        ({"groups": np.arange(120) % 3}, ValueError, "10 folds, but there are only 3 groups"),
        ({"groups": [1, 2]}, ValueError, "groups"),
        ({"cv": []}, ValueError, "no folds"),
        ({"cv": [([0, 1], [1, 2])]}, ValueError, "in both its training and its test set"),
        ({"cv": [([0, 1], [120])]}, ValueError, "positions from 0 to 119"),
        ({"cv": [([0, 1], [])]}, ValueError, "empty"),
        ({"cv": [[0, 1, 2]]}, TypeError, "must be a pair"),
        ({"cv": [0, 1, 0]}, ValueError, "cv has length 3, but X has 120 rows"),
        ({"cv": ["a", "b"] * 60}, TypeError, "pass the labels as groups"),
        ({"cv": [0, np.nan] * 60}, TypeError, "whole numbers"),
        ({"cv": KFold}, TypeError, "cv is the class KFold"),
        ({"groups": "city"}, TypeError, "a label for each row, not 'city'"),
        ({"cv": [([0, 1], [2])], "rule": "1se"}, ValueError, "two folds or more"),
        ({"rule": "best"}, ValueError, "rule must be one of"),
        ({"cv": KFold(3), "sample_weight": np.arange(120) > 50}, ValueError, "weight of zero"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        fit_cv(*table(), **options)
