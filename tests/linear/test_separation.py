"""Likelihoods with no maximum are told from those that have one."""

import re

import numpy as np
import pandas as pd
import pytest
from glm import flat, optimum, simulate
from helpers import any_outcome, choose_route
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import SparseOracle
from scipy import sparse
from scipy.optimize import linprog

import gdfast
from gdfast import reference
from gdfast._linear import separation_search


def separated(X, y, loss="logistic", **options):
    with pytest.warns(gdfast.ConvergenceWarning, match="No finite optimum.*l2") as caught:
        model = gdfast.fit(X, y, loss=loss, **options)
    assert len(caught) == 1
    assert model.status == "separated"
    assert np.isfinite(flat(model)).all()
    return model


@pytest.mark.parametrize("method", ["auto", "lbfgs", "gd", "sgd", gdfast.Newton(False)], ids=str)
def test_complete(method):
    X, y = simulate("logistic")
    y = X[:, 2] > 0.3
    model = separated(X, y, method=method)
    assert "column 2 can" in model.message
    assert model.objective < 1e-8
    assert (model.predict_class(X) == y).all()
    assert gdfast.fit(X, y, loss="logistic", l2=1e-4).converged


def test_a_given_rate_keeps_its_iterates():
    X, _ = simulate("logistic")
    options = {"method": gdfast.GD(0.1), "max_iter": 50}
    model = separated(X, X[:, 0] > 0, **options)
    assert (model.coef == gdfast.fit(X, X[:, 0] > 0, loss="logistic", tol=0, **options).coef).all()


@pytest.mark.parametrize("n", [200, 50_000])
@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("method", ["auto", "sgd"])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_a_level_with_one_outcome(loss, method, tol, n):
    X, y = simulate(loss, n)
    y[:5] = 0
    infimum = optimum(reference.LinearModel(X[5:], y[5:], loss))[1] * (n - 5) / n
    model = separated(np.c_[X, np.arange(n) < 5], y, loss, method=method, tol=tol)
    assert "column 4 can" in model.message
    assert model.objective == pytest.approx(infimum, abs=1e-8)


def test_the_reference_level_and_dependent_dummies():
    group = np.arange(90) % 3
    y = (group > 0) * (1 + np.arange(90) % 4)
    assert "columns" in separated(np.eye(3)[group, 1:], y, "poisson").message
    assert separated(np.eye(3)[group], y, "poisson").rank == 2


def test_ties_on_the_boundary():
    x, y = np.array([-2, -1, 0, 0, 0, 1, 2]), [0, 0, 0, 1, 1, 1, 1]
    assert separated(1e3 * x + 7, y).objective == pytest.approx(np.log(27 / 4) / 7, abs=1e-8)


def test_counts_that_are_all_zero():
    for l2 in (0, 1):
        model = separated(simulate("poisson")[0], np.zeros(200), "poisson", l2=l2)
        assert "every count is zero" in model.message
        assert model.objective < 1e-8


@pytest.mark.parametrize("X", [[[0.2, 3.3], [0.4, 3.3], [3.0, 3.3]], [[1.0, 0.0], [2.0, 1.0]]])
def test_zero_counts_whose_means_underflow(X):
    separated(X, np.zeros(len(X)), "poisson", fit_intercept=False)


def test_rows_of_zero_weight_do_not_prevent_it():
    separated([1, 2, 3, 4, 5], [0, 0, 1, 1, 0], sample_weight=[1, 1, 1, 1, 0])


def test_without_a_hessian(monkeypatch):
    choose_route(monkeypatch, has_hessian=False)
    assert separated(*simulate("logistic", 30, 50)).objective < 1e-8
    X, y = simulate("poisson")
    assert "column 4 can" in separated(np.c_[X, y == 0], y, "poisson").message


@pytest.mark.parametrize("name", ["breast_cancer", "penguins"])
def test_real_data(real_data, name):
    assert separated(*real_data.load(name)).objective < 1e-8


def test_fault(faults):
    case = faults["G4"]()
    assert separated(case["X"], case["y"]).coef @ case["direction"] > 0


@pytest.mark.parametrize("has_hessian", [True, False])
@pytest.mark.parametrize("overlap", [1e-2, 1e-5, 1e-8])
def test_the_least_overlap_has_an_optimum(monkeypatch, overlap, has_hessian):
    choose_route(monkeypatch, has_hessian)
    x = np.r_[np.linspace(-5, -1, 20), overlap, -overlap, np.linspace(1, 5, 20)]
    assert gdfast.fit(x, np.arange(42) > 20, loss="logistic").converged


def can_separate(X, y, loss):
    """By linear programming: some direction favours a row's outcome, and hurts none."""
    A = np.c_[np.ones(len(X)), X]
    level = A[:0]
    if loss == "logistic":
        gains = A * (2 * y - 1)[:, None]
    elif loss == "poisson":
        gains, level = -A[y == 0], A[y > 0]
    else:
        own = np.eye(y.max() + 1)
        gains = np.array([np.kron(own[k] - e, a) for a, k in zip(A, y, strict=True) for e in own])
        level = gains[:0]
    best = linprog(-gains.sum(axis=0), -gains, 0 * gains[:, 0], level, 0 * level[:, 0], (-1, 1))
    return best.fun < -1e-7


@settings(max_examples=300)
@given(
    st.sampled_from(["logistic", "poisson", "multinomial"]),
    st.integers(0, 2**32),
    st.booleans(),
    st.booleans(),
)
def test_agrees_with_linear_programming(loss, seed, is_discrete, has_hessian):
    rng = np.random.default_rng(seed)
    X, y = simulate(loss, rng.integers(8, 50), rng.integers(1, 6), seed, rng.choice([1, 3]))
    X = 1.0 * (X > 0.7) if is_discrete else X
    y = (
        y * (rng.random(len(y)) < 0.3)
        if loss == "poisson"
        else np.unique(y, return_inverse=True)[1]
    )
    if y.any():
        with any_outcome(), pytest.MonkeyPatch.context() as patch:
            choose_route(patch, has_hessian)
            model = gdfast.fit(X * 10 ** rng.uniform(-3, 3, X.shape[1]), y, loss=loss)
        assert model.status == ("separated" if can_separate(X, y, loss) else "converged")


ONE_OUTCOME_GROUPS = {
    "small": (40, 3, 1.0),
    "too large for the compiled loop": (2_000, 160, 1.0),
    "too many columns for the compiled loop": (30, 210, 1.0),
    "too badly conditioned for the compiled loop": (40, 3, 1e-6),
}


@pytest.mark.parametrize("penalty", [{}, {"l2": 0.1}, {"l1": 0.01}], ids=str)
@pytest.mark.parametrize("shape", ONE_OUTCOME_GROUPS)
@pytest.mark.parametrize(
    ("loss", "outcome"), [("logistic", 0), ("logistic", 1), ("poisson", 0), ("multinomial", 1)]
)
def test_a_group_with_one_outcome_is_separated(loss, outcome, shape, penalty):
    n, d, spread = ONE_OUTCOME_GROUPS[shape]
    X = np.random.default_rng(0).standard_normal((n + 4, d))
    X[:, 1] = X[:, 0] + spread * X[:, 1]
    X[n:] = 0
    y, groups = np.r_[np.full(n, outcome), 0, 1, 0, 1], np.arange(n + 4) // n
    with pytest.warns(gdfast.ConvergenceWarning, match="no finite optimum"):
        fits = gdfast.fit_groups(X, y, groups, loss=loss, **penalty)
    assert fits.status.tolist() == ["separated", "converged"]
    assert not fits.coef[0].any()
    means = fits.predict(X[:n], 0)
    assert np.abs((means[:, 1] if loss == "multinomial" else means) - outcome).max() < 1e-12
    if "l1" not in penalty:
        assert fits.rank[0] == min(n - 1, d)


def test_a_group_with_one_outcome_has_an_optimum_without_an_intercept():
    X = np.random.default_rng(0).standard_normal((60, 210))
    y, groups = np.r_[np.ones(30), np.arange(30) % 2], np.arange(60) // 30
    fits = gdfast.fit_groups(X, y, groups, loss="logistic", l2=0.1, fit_intercept=False)
    assert fits.converged.all()


def many_small_levels(loss, seed, is_complete=False):
    """Too many levels for a Hessian, and a column that predicts many rows almost perfectly.

    If `is_complete`, each level has every outcome on rows that are alike, so an optimum exists.
    """
    rng = np.random.default_rng(seed)
    n_outcomes, n_levels = (4, 220) if loss == "multinomial" else (2, 900)
    level = np.tile(np.arange(n_levels), n_outcomes + 2)
    x = rng.standard_normal(len(level))
    z = rng.choice([2, 6]) * x
    y = np.searchsorted(np.arange(n_outcomes - 1), z + rng.logistic(size=len(z)))
    y = rng.poisson(np.exp(np.minimum(z, 3))) if loss == "poisson" else y
    if is_complete:
        first = np.arange(n_outcomes * n_levels)
        x[first], y[first] = x[level[first]] / 100, first // n_levels
    dummies = sparse.csr_array((np.ones(len(level)), (np.arange(len(level)), level)))
    return sparse.hstack([x[:, None], dummies[:, 1:]], "csr"), y


@pytest.mark.parametrize(
    ("loss", "seed"),
    [(loss, seed) for loss in ("logistic", "poisson") for seed in range(3)]
    + [("multinomial", seed) for seed in range(25)],
)
def test_levels_that_lack_an_outcome_are_separated_without_a_hessian(loss, seed):
    model = separated(*many_small_levels(loss, seed), loss)
    assert "conjugate gradients" in model.message


@pytest.mark.parametrize("tol", [None, 1e-3])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_one_level_among_many_decides_the_status_without_a_hessian(loss, tol):
    X, y = many_small_levels(loss, 1, is_complete=True)
    assert gdfast.fit(X, y, loss=loss, tol=tol).converged
    y[X[:, [7]].toarray().ravel() > 0] = 0
    assert "column 7 can" in separated(X, y, loss, tol=tol).message


@pytest.mark.parametrize("loss", ["poisson", "multinomial"])
def test_chunks_reach_the_infimum_without_a_hessian(loss):
    X, y = many_small_levels(loss, 0)
    with pytest.warns(gdfast.ConvergenceWarning, match="No finite optimum"):
        model = gdfast.fit_chunks(lambda: [(X[:500], y[:500]), (X[500:], y[500:])], loss=loss)
    assert "conjugate gradients" in model.message
    truth = SparseOracle(X.toarray(), y, loss)
    infimum = truth.optimum(truth.parameters(model.coef, model.intercept))
    assert model.objective == pytest.approx(infimum, abs=1e-8)


def test_a_search_that_cannot_tell_is_not_converged(monkeypatch):
    monkeypatch.setattr(separation_search, "_MAX_STEPS", 1)
    with pytest.warns(gdfast.ConvergenceWarning, match="whether an optimum exists"):
        model = gdfast.fit(*many_small_levels("multinomial", 0), loss="multinomial")
    assert model.status == "stalled"


@pytest.mark.parametrize("max_iter", [3, 20])
@pytest.mark.parametrize("method", ["gd", "sgd", "bfgs", "lbfgs", gdfast.Adam("auto")], ids=str)
def test_a_separated_run_keeps_its_path_its_callback_and_its_limit(method, max_iter):
    X, _ = simulate("logistic")
    y, seen = X[:, 0] > 0, []
    options = {"method": method, "max_iter": max_iter, "record_path": True}
    model = separated(X, y, callback=seen.append, **options)
    plain = gdfast.fit(X, y, loss="logistic", tol=0, **options)
    assert model.n_iter == len(seen) == max_iter
    assert (model.history.path == plain.history.path).all()
    assert (flat(model) == model.history.path[-1]).all()
    assert model.method == plain.method
    assert "above the infimum" in model.message


def test_a_separated_run_that_meets_its_tol_takes_a_last_step_to_the_infimum():
    X, y = simulate("poisson")
    X, seen = np.c_[X, (y == 0) & (np.arange(200) < 30)], []
    options = {"method": "gd", "record_path": True}
    model = separated(X, y, "poisson", tol=1e-3, callback=seen.append, **options)
    plain = gdfast.fit(X, y, loss="poisson", tol=0, max_iter=model.n_iter - 1, **options)
    assert (model.history.path[:-1] == plain.history.path).all()
    assert len(seen) == model.n_iter
    assert "last iteration is by Newton's method" in model.message
    assert model.objective == pytest.approx(separated(X, y, "poisson").objective, abs=1e-8)


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
@pytest.mark.parametrize(
    "guilty",
    [
        {"town": "a"},
        {"town": "c"},
        {"town": "abc"},
        {"size": "l"},
        {"town": "ad", "size": "l"},
        {"town": "a", "size": "m"},
    ],
    ids=str,
)
def test_the_message_names_the_guilty_levels_only(guilty, loss, fit_intercept):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": rng.uniform(1990, 2020, 400)})
    X["town"], X["size"] = rng.choice(list("abcde"), 400), rng.choice(list("lms"), 400)
    y = rng.integers(2 if loss == "logistic" else 3, size=400)
    for name, levels in guilty.items():
        y[X[name].isin(list(levels))] = 0
    expected = {f"{name}[{level}]" for name, levels in guilty.items() for level in levels}
    options = {"loss": loss, "fit_intercept": fit_intercept}
    with any_outcome():
        parts = gdfast.fit_chunks(lambda: [(X[:150], y[:150]), (X[150:], y[150:])], **options)
    for model in (separated(X, y, **options), separated(X, y, method="lbfgs", **options), parts):
        assert set(re.findall(r"'(year|\w+\[\w\])'", model.message)) == expected


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "multinomial"])
def test_raw_powers_of_a_year_hide_nothing_without_a_hessian(loss, monkeypatch):
    """They span what the powers of the centred year do, which are well conditioned."""
    monkeypatch.setattr("gdfast._linear.problem._SPARSE_WORK", 0)  # No Hessian then seems to pay.
    X, y = many_small_levels(loss, 0, is_complete=True)
    year = np.resize(np.random.default_rng(0).integers(1990, 2021, X.shape[1]), len(y)) * 1.0
    year[-X.shape[1] * 2 :] = np.random.default_rng(1).integers(1990, 2021, X.shape[1] * 2)
    raw, centred = (
        sparse.hstack([X, np.vander(t, 5)[:, :-1]], "csr") for t in (year, (year - 2005) / 15)
    )
    model, expected = gdfast.fit(raw, y, loss=loss), gdfast.fit(centred, y, loss=loss)
    assert "conjugate gradients" in model.message
    assert model.objective == pytest.approx(expected.objective, rel=1e-9)
    if loss != "squared":
        y[X[:, [7]].toarray().ravel() > 0] = 0
        assert "column 7 can" in separated(raw, y, loss).message


@pytest.mark.parametrize("method", ["auto", "newton"])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_column_of_very_uneven_sizes_separates_further_rows(form, method):
    X, y = np.zeros((30, 2)), np.r_[0, 0, 0, np.arange(27) % 3]
    X[0, 0], X[1, 0], X[2, 1] = 1e6, 1, 1
    with pytest.warns(gdfast.ConvergenceWarning):
        model = gdfast.fit(form(X), y, loss="poisson", method=method, covariance="classical")
    # The other 27 counts have a mean of 1. Each 0 loses 1, and each 2 loses 2 log 2 - 1.
    infimum = 9 * 2 * np.log(2) / 30
    assert model.objective == pytest.approx(infimum, abs=1e-8)
    assert gdfast.loss_and_gradient(X, y, model.coef, model.intercept, loss="poisson")[
        0
    ] == pytest.approx(infimum, abs=1e-8)
    assert (model.details.undetermined, model.details.n_separated) == ((1, 2), 3)
    assert model.intercept_stderr == pytest.approx(27**-0.5)


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("method", ["auto", "lbfgs"])
def test_a_column_that_only_separated_rows_have_is_undetermined(loss, method):
    """By symmetry the second coefficient stays at zero, although any value fits as well."""
    X, y = np.zeros((32, 2)), np.r_[1, 1, np.arange(30) % (2 if loss == "logistic" else 3)]
    X[:2] = [[1, 1], [1, -1]]
    with pytest.warns(gdfast.ConvergenceWarning):
        model = gdfast.fit(X, y, loss=loss, method=method)
    assert model.details.undetermined == (1, 2)


@pytest.mark.parametrize("seed", range(20))
def test_a_robust_error_that_rounding_hides_is_not_shown(seed):
    """The dummy's two rows lie seven standard deviations out, on opposite sides."""
    rng = np.random.default_rng(seed)
    X, offset = np.c_[rng.normal(size=200), 3 + (np.arange(200) < 2)], np.r_[7.0, -7, np.zeros(198)]
    X[:2, 0] = 0
    y = X[:, 0] + offset + rng.normal(size=200) > 0
    with pytest.warns(UserWarning, match="all but perfectly"):
        model = gdfast.fit(X, y, loss="probit", offset=offset, covariance="robust")
    assert model.converged
    assert np.isnan(model.stderr[1])
    assert 0.05 < model.stderr[0] < 0.3
