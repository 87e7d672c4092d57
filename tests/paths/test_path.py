"""`fit_path`: each point is the `fit` at that penalty."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from penalised import EVERY_LOSS, assert_optimal_within, spreads, table, targets
from sklearn.linear_model import lasso_path

import gdfast
from gdfast import fit, fit_path
from gdfast._paths import follower
from gdfast._paths import model as path_model

MIXES = [(1.0, 0.0), (0.0, 1.0), (0.5, 0.5)]


def assert_points_are_fits(path, X, y, l1=1.0, l2=0.0, every=1, **options):
    assert path.converged.all()
    options = {"standardize": True} | options
    for k in range(len(path) - 1, -1, -every):
        strength, point = path.strengths[k], path[k]
        model = fit(X, y, l1=strength * np.array(l1), l2=strength * np.array(l2), **options)
        offset = options.get("offset")
        z = model.predict_linear(X, offset=offset)
        np.testing.assert_allclose(
            point.predict_linear(X, offset=offset), z, atol=1e-7 * z.std() + 1e-9
        )
        np.testing.assert_allclose(point.coef, model.coef, rtol=1e-5, atol=1e-7)
        assert point.objective == pytest.approx(model.objective, rel=1e-11, abs=0)
        assert point.deviance == pytest.approx(model.deviance, rel=1e-6)


@pytest.mark.parametrize(("l1", "l2"), MIXES)
@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
@pytest.mark.parametrize(("n", "d"), [(150, 8), (40, 90)])
@pytest.mark.parametrize("standardize", [True, False])
def test_each_point_equals_fit(loss, l1, l2, n, d, standardize):
    X, y = table(loss, n, d)
    rng = np.random.default_rng(2)
    options = {"loss": loss, "standardize": standardize, "sample_weight": rng.uniform(0, 2, n)}
    if loss != "multinomial" and standardize:
        options["offset"] = rng.normal(0, 0.3, n)
    path = fit_path(X, y, l1=l1, l2=l2, strengths=25, **options)
    assert_points_are_fits(path, X, y, l1, l2, every=3, **options)


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
@pytest.mark.parametrize("form", [np.asfortranarray, sp.csr_array, pd.DataFrame, np.float32])
def test_wide_data_is_solved_on_few_columns_and_checked_on_all(monkeypatch, loss, form):
    monkeypatch.setattr(follower, "_LEAST_SPARE", 2)  # Many columns are then missed at first.
    X, y = table(loss, 60, 1201, active=20)
    X = X.astype(np.float32).astype(float) * (np.random.default_rng(0).random(X.shape) < 0.7)
    path = fit_path(form(X), y, loss=loss, strengths=30)
    assert path.converged.all()
    for strength, model in zip(path.strengths, path, strict=True):
        assert_optimal_within(model, X, y, loss, l1=strength * spreads(X))


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, pd.DataFrame, np.float32])
def test_shared_passes_give_the_same_path(monkeypatch, loss, form):
    X, y = table(loss, 1003, 21)
    alone = fit_path(form(X), y, loss=loss)
    monkeypatch.setattr(follower, "_SHARED_ENTRIES", 1)
    shared = fit_path(form(X), y, loss=loss)
    np.testing.assert_allclose(shared.coef * X.std(axis=0), alone.coef * X.std(axis=0), atol=1e-8)
    np.testing.assert_allclose(shared.objective, alone.objective, rtol=1e-12)


def test_it_matches_scikit_learns_lasso_path():
    X, y = table(d=15)
    alphas, coef, _ = lasso_path(X - X.mean(axis=0), y - y.mean(), tol=1e-14, max_iter=10**6)
    path = fit_path(X, y, standardize=False, strengths=alphas)
    assert fit_path(X, y, standardize=False).strengths[0] == pytest.approx(alphas[0], rel=1e-10)
    np.testing.assert_allclose(path.coef, coef.T, atol=1e-10)


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"bounds": (0, None)}], ids=str)
def test_a_lasso_starts_at_the_least_strength_that_gives_zeros(loss, options):
    X, y = table(loss)
    path = fit_path(X, y, loss=loss, strengths=5, **options)
    assert not path.coef[0].any()
    assert fit(
        X, y, loss=loss, l1=path.strengths[0] * 0.999, standardize=True, **options
    ).coef.any()
    assert_points_are_fits(path, X, y, loss=loss, **options)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_ridge_runs_from_nearly_nothing_to_nearly_no_penalty(standardize):
    X, y = table()
    path, free = fit_path(X, y, l2=1, standardize=standardize), fit(X, y)
    assert path[0].predict(X).std() < 0.1 * free.predict(X).std()
    assert np.std(path[-1].predict(X) - free.predict(X)) < 0.01 * free.predict(X).std()


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=str)
def test_columns_that_are_not_penalised_are_fitted_from_the_start(loss):
    X, y = table(loss)
    l1, bounds = [0, 1, 1, 0, 2, 1], {1: (-0.002, None), 2: (0.001, 1)}
    path = fit_path(X, y, loss=loss, l1=l1, bounds=bounds, strengths=8)
    assert path.coef[0][..., [0, 3]].all()
    assert not path.coef[0][..., [1, 4, 5]].any()
    assert_points_are_fits(path, X, y, l1, loss=loss, bounds=bounds)


@pytest.mark.parametrize(("l1", "l2"), MIXES)
@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
@pytest.mark.parametrize("n_levels", [4, 80])
def test_frames_with_levels(loss, l1, l2, n_levels):
    rng = np.random.default_rng(0)
    shop, age = rng.integers(n_levels, size=400), rng.normal(40, 10, 400)
    X = pd.DataFrame({"shop": pd.Categorical(shop), "age": age, "day": rng.choice(["a", "b"], 400)})
    y = targets(loss, np.sin(shop) + (age - 40) / 10, rng)
    path = fit_path(X, y, loss=loss, l1=l1, l2=l2, strengths=12)
    assert path.feature_names == fit(X, y, loss=loss, l2=1).feature_names
    if loss != "multinomial" or l2:
        assert_points_are_fits(path, X, y, l1, l2, loss=loss)
    else:  # Levels and classes can then shift together, so only the probabilities are unique.
        for strength, point in zip(path.strengths, path, strict=True):
            model = fit(X, y, loss=loss, l1=strength, standardize=True)
            np.testing.assert_allclose(point.predict(X), model.predict(X), atol=1e-8)
            assert point.objective == pytest.approx(model.objective, rel=1e-11)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_given_strengths_keep_their_order_and_may_be_zero(loss):
    X, y = table(loss)
    strengths = [0.01, 1e9, 0, 0.1, 0.01]
    path = fit_path(X, y, loss=loss, strengths=strengths)
    assert path.strengths.tolist() == strengths
    assert_points_are_fits(path, X, y, loss=loss)


@pytest.mark.parametrize(("l1", "l2"), MIXES)
@pytest.mark.parametrize("kind", ["exact", "parallel", "very parallel", "repeated", "far"])
def test_least_squares_turns_to_the_rows_where_a_gram_matrix_is_too_coarse(kind, l1, l2):
    X, y = table(n=300)
    if kind == "exact":
        y = X @ np.arange(6.0) + 1e-6 * y
    X[:, 1] = {
        "parallel": X[:, 0] + 1e-3 * X[:, 1] / X[:, 1].std() * X[:, 0].std(),
        "very parallel": X[:, 0] + 1e-6 * X[:, 1] / X[:, 1].std() * X[:, 0].std(),
        "repeated": X[:, 0],
        "far": X[:, 1] + 1e7,
    }.get(kind, X[:, 1])
    strengths = np.geomspace(1, 1e-9, 10)
    path = fit_path(X, y, l1=l1, l2=l2, strengths=strengths)
    for s, point in zip(strengths, path, strict=True):
        model = fit(X, y, l1=s * l1, l2=s * l2, standardize=True)
        assert point.converged
        assert point.objective == pytest.approx(model.objective, rel=1e-10, abs=0)
        np.testing.assert_allclose(point.predict(X), model.predict(X), atol=1e-7)
        if not l1:
            np.testing.assert_allclose(point.coef, model.coef, rtol=1e-6, atol=1e-9)


def test_chunks_and_dask_take_no_more_passes_than_one_fit():
    X, y = table(n=3000)
    passes = []

    def make_chunks():
        passes.append(1)
        return [(X[k : k + 700], y[k : k + 700]) for k in range(0, len(y), 700)]

    gdfast.fit_chunks(make_chunks)
    of_a_fit, expected = len(passes), fit_path(X, y)
    for path in (
        fit_path(make_chunks),
        fit_path(da.from_array(X, (800, 6)), da.from_array(y, 800)),
    ):
        np.testing.assert_allclose(path.coef, expected.coef, atol=1e-11)
    assert len(passes) <= 2 * of_a_fit
    with pytest.raises(ValueError, match="Pass the rows in memory"):
        fit_path(make_chunks, loss="poisson")


def test_separation_by_a_free_column_is_reported():
    X, y = table("logistic")
    X[:, 5] = (y == 0) & (np.arange(len(y)) % 3 == 0)
    with pytest.warns(gdfast.ConvergenceWarning, match="4 of 4 strengths.*column 5"):
        path = fit_path(X, y, loss="logistic", l1={0: 1, 1: 1}, strengths=4)
    assert not path.converged.any()
    assert path[2].status == "separated"


def test_a_run_that_is_cut_short_says_so():
    X, y = table("logistic")
    with pytest.warns(gdfast.ConvergenceWarning, match="did not converge"):
        path = fit_path(X, y, loss="logistic", strengths=3, max_iter=1)
    assert path[-1].status == "max_iter"


def test_the_bare_huber_loss_has_one_threshold_for_the_whole_path():
    X, y = table()
    path = fit_path(X, y, loss="huber", strengths=5)
    assert path[0].loss == path[-1].loss == fit(X, y, loss="huber").loss
    assert_points_are_fits(path, X, y, loss=path[0].loss)


@pytest.mark.parametrize("options", [{}, {"l2": 1}])
@pytest.mark.parametrize("X", [np.ones((9, 2)), np.arange(18.0).reshape(9, 2) ** 2])
def test_nothing_to_explain(X, options):
    path = fit_path(X, np.full(9, 4.0), **options)
    assert path.converged.all()
    np.testing.assert_allclose(path.coef, 0, atol=1e-14)
    np.testing.assert_allclose(path.intercept, 4)


@pytest.mark.parametrize("l2", [0, 0.0, {1: 0}, np.zeros(6)], ids=str)
def test_no_ridge_alone_means_the_lasso(l2):
    X, y = table()
    np.testing.assert_allclose(fit_path(X, y, l2=l2).coef, fit_path(X, y).coef, atol=1e-12)


def test_a_slice_is_a_shorter_path():
    with pytest.warns(gdfast.ConvergenceWarning):
        path = fit_path(*table("logistic"), loss="logistic", strengths=[9, 8, 0.01], max_iter=1)
    part = path[::-2]
    assert part.strengths.tolist() == [0.01, 9]
    assert part.converged.tolist() == [False, True]
    assert part[0].summary() == path[np.int64(2)].summary()
    for key in (0.1, [0, 1], np.arange(2), "a"):
        with pytest.raises(TypeError, match="a position or a slice"):
            path[key]
    with pytest.raises(IndexError, match="none of the path's 3"):
        path[3:]


def test_a_point_is_an_ordinary_fit(tmp_path):
    X, y = table("logistic")
    path = pickle.loads(pickle.dumps(fit_path(X, np.where(y, "yes", "no"), loss="logistic")))
    path[50].save(tmp_path / "model")
    assert set(gdfast.load(tmp_path / "model").predict_class(X)) == {"yes", "no"}
    assert "100 strengths" in repr(path)
    with pytest.raises(IndexError):
        path[100]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"strengths": [1, -1]}, ValueError, "strengths must be at least 0"),
        ({"strengths": [np.nan]}, ValueError, "strengths must be at least 0 and finite"),
        ({"strengths": 0}, ValueError, "strengths must be at least 1"),
        ({"strengths": 0.1}, TypeError, r"pass \[0.1\]"),
        ({"strengths": []}, ValueError, "a count or a list"),
        ({"strengths": 10**12}, ValueError, "Use fewer strengths"),
        ({"l1": 0}, ValueError, "all zero"),
        ({"l1": -1}, ValueError, "l1 must be at least 0"),
        ({"tol": 0}, ValueError, "tol must be above 0"),
        ({"y": None}, TypeError, "y is missing"),
        ({"X": np.full((120, 2), np.nan)}, ValueError, "X has NaN"),
    ],
    ids=str,
)
def test_bad_arguments(options, error, message):
    X, y = table()
    with pytest.raises(error, match=message):
        fit_path(**{"X": X, "y": y} | options)


@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_a_sparse_path_in_two_parts_with_few_and_with_many_columns_in_use(monkeypatch, loss):
    monkeypatch.setattr(path_model, "_LEAST_SPLIT", 1)
    rng = np.random.default_rng(0)
    X = sp.random_array((1500, 3000), density=0.004, rng=rng, format="csr")
    y, weight = targets(loss, X @ rng.normal(size=3000), rng), rng.integers(0, 9, 1500)
    options = {"loss": loss, "l1": 1, "l2": 0.1, "strengths": 20, "sample_weight": weight}
    path, alone = (fit_path(X, y, n_threads=count, **options) for count in (2, 1))
    assert path.converged.all()
    assert (path.coef == alone.coef).all()
    assert np.count_nonzero(path.coef[-1]) > 1000
    dense = X.toarray()
    scale = spreads(dense, weight)
    for k in (1, 11, 12, 19):
        l1 = path.strengths[k] * scale
        penalty = {"l1": l1, "l2": 0.1 * l1 * scale}
        assert_optimal_within(path[k], dense, y, loss, sample_weight=weight, **penalty)
