"""Fits of every loss reach the optimum, by every route."""

import numpy as np
import pytest
from glm import LOSSES, assert_optimal, flat, optimum, options_for, simulate
from helpers import any_outcome, choose_route
from hypothesis import given
from hypothesis import strategies as st
from iterates import FORMS
from numpy.testing import assert_allclose, assert_array_equal

import gdfast
from gdfast import SGD, Huber, reference

TOLS = {"auto": 1e-12, "bfgs": 1e-12, "lbfgs": 1e-12, "gd": 1e-9, "sgd": 1e-4}


@pytest.mark.parametrize("method", [*TOLS, SGD(batch_size=16), gdfast.Adam("auto")], ids=str)
@pytest.mark.parametrize("kind", ["plain", "options", "no intercept"])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_every_method_on_raw_columns(loss, kind, method):
    X, y = simulate(loss, 300)
    X = (X + 1) * [1e-3, 1, 30, 1e4]
    options = {} if kind == "plain" else options_for(loss, 300)
    options["fit_intercept"] = kind != "no intercept"
    model = gdfast.fit(X, y, loss=loss, method=method, **options)
    assert_optimal(X, y, model, loss, TOLS.get(method, 1e-4), **options)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "d"), [(40_000, 6), (3_000, 45)])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_large_data_in_any_form(loss, n, d, form):
    X, y = simulate(loss, n, d)
    X, options = FORMS[form](X), options_for(loss, n)
    model = gdfast.fit(X, y, loss=loss, **options)
    assert_optimal(X, y, model, loss, **options)
    assert_array_equal(flat(model), flat(gdfast.fit(X, y, loss=loss, n_threads=1, **options)))


@pytest.mark.parametrize("l2", [0, 1e-5])
@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@pytest.mark.parametrize(
    "kind", ["sorted", "rare", "heavy tails", "rare dummy", "periodic", "zero weights", "outlier"]
)
def test_data_that_misleads_a_sample(kind, loss, l2):
    n, rng, options = 60_000, np.random.default_rng(5), {"l2": l2}
    X, y = simulate(loss, n, 5)
    if kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "rare":
        y = y * (rng.random(n) < 0.002)
    elif kind == "heavy tails":
        X[:, :2] /= np.abs(rng.standard_normal((n, 2)))
    elif kind == "rare dummy":
        X[:, 0], y[[11, 5000, 20_000, 33_333, 59_000]] = 0, [0, 1, 1, 0, 1]
        X[[11, 5000, 20_000, 33_333, 59_000], 0] = 1
    elif kind == "periodic":
        X[:, 0] = np.arange(n) % 32 == 20
    elif kind == "zero weights":
        options["sample_weight"] = 1.0 * (np.arange(n) > 58_000)
    else:
        X[np.flatnonzero(y == 0)[7], 0] = -1e9 * np.sign(np.cov(X[:, 0], y)[0, 1])
    assert_optimal(X, y, gdfast.fit(X, y, loss=loss, **options), loss, **options)


@pytest.mark.parametrize("size", [1e6, 1e12])
@pytest.mark.parametrize("l2", [0, 1e-3])
def test_one_extreme_row_does_not_fake_convergence(l2, size):
    """Its curvature holds the coefficient still, long after its loss has vanished."""
    X, y = simulate("logistic", 100, 1, strength=20)
    expected = gdfast.fit(X, y, loss="logistic", l2=l2 * 1.01)
    X, y = np.r_[X, [size * np.sign(expected.coef)]], np.r_[y, 1]
    model = gdfast.fit(X, y, loss="logistic", l2=l2)
    assert model.converged
    assert_allclose(flat(model), flat(expected), rtol=1e-6)


@pytest.mark.parametrize("name", ["credit", "insurance"])
@pytest.mark.parametrize("method", TOLS)
def test_real_data(real_data, name, method):
    X, y, loss = real_data.load(name)
    model = gdfast.fit(X, y, loss=loss, method=method, **real_data.extras(name))
    assert model.converged
    assert model.objective == pytest.approx(real_data.OPTIMUM[name], rel=2 * TOLS[method])


@pytest.mark.parametrize("method", ["auto", "lbfgs", "gd"])
@pytest.mark.parametrize("name", ["G1", "G3", "G6", "G9"])
def test_faults(faults, name, method):
    case = faults[name]()
    model = gdfast.fit(case["X"], case["y"], loss=case["family"], l2=case["l2"], method=method)
    assert model.converged
    assert_allclose(
        flat(model), [case["intercept"], *case["coef"]], 1e-9 if method == "auto" else 1e-3
    )


def test_fault_very_negative_scores(faults):
    case = faults["S7"]()
    model = gdfast.fit([0, 0, 0], [0, 1, 2], loss="multinomial")
    model.intercept = case["scores"]
    assert_allclose(model.predict([0]), [case["proba"]], rtol=1e-12)


@pytest.mark.parametrize("scale", [1e-100, 1e-6, 1e9, 1e100])
@pytest.mark.parametrize("loss", ["poisson", "gamma", "huber"])
def test_the_scale_of_the_target(loss, scale):
    X, y = simulate("gamma")
    plain, scaled = gdfast.fit(X, y, loss=loss), gdfast.fit(X, y * scale, loss=loss)
    assert scaled.converged
    assert_allclose(scaled.predict(X), plain.predict(X) * scale, rtol=1e-7)


@pytest.mark.parametrize("init", [None, "random"])
@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_dependent_columns_share_their_coefficient(loss, init):
    X, y = simulate(loss, d=2)
    plain = gdfast.fit(X, y, loss=loss)
    model = gdfast.fit(np.c_[X, 2 * X[:, 0], np.ones(200)], y, loss=loss, init=init)
    assert (model.status, model.rank, model.dependent_columns) == ("converged", 2, (0, 2, 3))
    assert_allclose(model.coef, plain.coef @ [[0.2, 0, 0.4, 0], [0, 1, 0, 0]], atol=1e-8)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_badly_conditioned_columns(loss):
    X, y = simulate(loss, 500, 1)
    x = np.tanh(X[:, 0])
    plain = gdfast.fit(np.polynomial.legendre.legvander(x, 6)[:, 1:], y, loss=loss)
    model = gdfast.fit((x[:, None] + 5) ** np.arange(1, 7), y, loss=loss)
    assert (model.status, model.rank) == ("converged", 6)
    assert model.objective == pytest.approx(plain.objective, rel=1e-8)


@pytest.mark.parametrize("shape", [(400, 30), (40, 60)])
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
def test_with_and_without_a_hessian(monkeypatch, loss, shape):
    X, y = simulate(loss, *shape)
    X, options = (X + 2) * np.logspace(-1, 2, shape[1]), options_for(loss, shape[0])
    direct = gdfast.fit(X, y, loss=loss, **options)
    choose_route(monkeypatch, has_hessian=False)
    monkeypatch.setattr("gdfast._linear.likelihood.may_use_blocks", lambda *_: False)
    model = gdfast.fit(X, y, loss=loss, **options)
    assert "conjugate gradients" in model.message
    assert (model.rank, direct.rank is None) == (None, False)
    assert_optimal(X, y, direct, loss, **options)
    assert_optimal(X, y, model, loss, **options)


@pytest.mark.parametrize("shape", [(400, 30), (40, 60)])
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
def test_hessians_take_over_from_slow_conjugate_gradients(monkeypatch, loss, shape):
    X, y = simulate(loss, *shape)
    options = options_for(loss, shape[0])
    choose_route(monkeypatch, has_hessian=False)
    monkeypatch.setattr("gdfast._linear.likelihood.may_use_blocks", lambda *_: False)
    monkeypatch.setattr("gdfast._linear.likelihood.affordable_products", lambda _: 3)
    model = gdfast.fit(X, y, loss=loss, **options)
    assert model.rank == min(np.count_nonzero(options["sample_weight"]) - 1, shape[1])
    assert_optimal(X, y, model, loss, **options)
    # A run that is watched keeps its iterates.
    assert "conjugate gradients" in gdfast.fit(X, y, loss=loss, max_iter=500, **options).message


@pytest.mark.parametrize(("l2", "has_hessian"), [(1.0, False), (1e-7, True)])
def test_the_condition_decides_whether_hessians_take_over(l2, has_hessian):
    rng = np.random.default_rng(0)
    X = np.maximum(rng.standard_normal((1700, 10)) @ rng.standard_normal((10, 1500)), 0) / 30
    model = gdfast.fit(X, rng.random(1700) < 0.5, loss="logistic", l2=l2)
    assert (model.status, model.rank is not None) == ("converged", has_hessian)


@pytest.mark.parametrize(("loss", "l2"), [("squared", 0), ("squared", 0.1), ("logistic", 0.1)])
@pytest.mark.parametrize("method", ["auto", "lbfgs"])
@pytest.mark.parametrize("may_take_over", [False, True])
def test_too_wide_for_a_hessian(monkeypatch, may_take_over, method, loss, l2):
    X, y = simulate(loss, 90, 200_000)
    if not may_take_over:
        choose_route(monkeypatch, has_hessian=False)
    model = gdfast.fit(X, y, loss=loss, l2=l2, method=method)
    _, d_coef, d_intercept = gdfast.loss_and_gradient(
        X, y, model.coef, model.intercept, loss=loss, l2=l2
    )
    assert model.converged
    assert np.abs([d_intercept, *d_coef]).max() < 1e-8


@given(
    st.sampled_from(LOSSES),
    st.integers(0, 2**32),
    st.sampled_from([*TOLS, gdfast.GD(0.1), SGD(0.01)]),
    st.sampled_from([1e-8, 1e-2]),
    st.sampled_from([0.5, 4]),
)
def test_converged_is_true(loss, seed, method, l2, strength):
    X, y = simulate(loss, 60, 3, seed, strength)
    with any_outcome():
        model = gdfast.fit(X, y, loss=loss, l2=l2, method=method, max_iter=300, init="random")
    assert np.isfinite([model.objective, *flat(model)]).all()
    assert model.converged or method != "auto"
    if model.converged:
        best = optimum(reference.LinearModel(X, y, loss, l2), flat(model))[1]
        assert model.objective - best <= TOLS.get(method, 1e-4) * best + 1e-13


def test_multinomial_sums_to_zero_and_reduces_to_logistic():
    X, y = simulate("logistic")
    pair, single = (
        gdfast.fit(X, y, loss="multinomial", init="random"),
        gdfast.fit(X, y, loss="logistic"),
    )
    assert (pair.rank, pair.dependent_columns) == (4, ())
    assert_allclose(flat(pair), np.r_[-flat(single), flat(single)] / 2, rtol=1e-8)
    assert_allclose(pair.predict(X), np.c_[1 - single.predict(X), single.predict(X)], rtol=1e-8)


@pytest.mark.parametrize("delta", [1e-5, 1e-2, 1, 1e6])
def test_huber_from_absolute_to_squared_error(delta):
    X, y = simulate("huber", 400, 6)
    model = gdfast.fit(X, y, loss=Huber(delta))
    gradient = reference.LinearModel(X, y, Huber(delta)).loss_and_gradient(flat(model))[1]
    assert model.converged
    assert np.abs(gradient).max() <= 1e-9 * min(delta, 1)


@pytest.mark.parametrize("outliers", [0, 0.1])
def test_huber_chooses_delta_from_a_pilot(outliers):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((5000, 3))
    y = X @ [1, 2, 3] + 0.5 * rng.standard_normal(5000) + 1e4 * (rng.random(5000) < outliers)
    model = gdfast.fit(X, y, loss="huber")
    assert model.loss.delta == pytest.approx(1.345 * 0.5, rel=0.3 if outliers else 0.04)
    assert_allclose(model.coef, [1, 2, 3], atol=0.04)
    assert_array_equal(model.coef, gdfast.fit(X, y, loss=model.loss).coef)
    counts = rng.integers(0, 3, 5000)
    repeated = gdfast.fit(X.repeat(counts, axis=0), y.repeat(counts), loss="huber")
    weighted = gdfast.fit(X, y, loss="huber", sample_weight=counts)
    tenths = gdfast.fit(X, y, loss="huber", sample_weight=np.full(5000, 0.1))
    assert tenths.loss.delta == pytest.approx(model.loss.delta, rel=1e-7)
    assert weighted.loss.delta == pytest.approx(repeated.loss.delta, rel=1e-3)


def test_huber_on_an_exact_fit_and_with_no_residuals():
    assert gdfast.fit([1, 2, 3, 4], [2, 4, 6, 8], loss="huber").coef == pytest.approx([2])
    with pytest.raises(ValueError, match=r"Huber\(delta\)"):
        gdfast.fit(np.eye(3), [1, 2, 3], loss="huber")
    with pytest.raises(ValueError, match=r"Huber\(delta\)"):
        gdfast.loss_and_gradient([1], [1], [1], loss="huber")


@pytest.mark.parametrize("l1", [0, 1e-3])
@pytest.mark.parametrize(
    "method", ["auto", "gd", "sgd", gdfast.GD(0.1), gdfast.Newton(False)], ids=str
)
@pytest.mark.parametrize("loss", ["logistic", "multinomial", "gamma"])
def test_saturated_margins_are_not_convergence(loss, method, l1):
    X, y = simulate(loss, d=1)
    options = {"X": 1e4 * X + 1e5, "y": y, "loss": loss, "l1": l1}
    best = gdfast.fit(**options)
    start = np.linspace(1, 2, best.coef.size).reshape(best.coef.shape)
    with any_outcome():
        model = gdfast.fit(**options, method=method, init=start, max_iter=200)
    assert model.converged or method != "auto"
    assert not model.converged or model.objective == pytest.approx(best.objective, rel=1e-4)


def test_a_rare_column_that_starts_saturated():
    X, y = simulate("logistic", 20_000, 2)
    X[:, 1], y[1:5] = np.isin(np.arange(20_000), [1, 2, 3, 4]), [0, 1, 0, 1]
    assert_optimal(X, y, gdfast.fit(X, y, loss="logistic", init=[0, 2000]), "logistic")


@pytest.mark.parametrize("seed", [55, 90, 3])
@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_warm_start_that_fails_outside_its_sample(loss, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(60_000, 6))
    mean, X[:, 0] = np.exp(0.5 * X[:, 0]), np.exp(3 * X[:, 0])
    y = rng.poisson(mean) if loss == "poisson" else rng.gamma(0.5, 1 / mean)
    model = gdfast.fit(X, y, loss=loss)
    assert_optimal(X, y, model, loss)
    assert model.n_iter < 40


@pytest.mark.parametrize("has_hessian", [True, False])
def test_wide_raw_columns_under_a_ridge(monkeypatch, has_hessian):
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(60, 4000)) * np.exp(2 * rng.normal(size=4000)), rng.poisson(2, 60)
    U, singular, _ = np.linalg.svd(X, full_matrices=False)
    best = optimum(reference.LinearModel(U * singular, y, "poisson", 0.01))[1]
    if not has_hessian:
        choose_route(monkeypatch, has_hessian=False)
    model = gdfast.fit(X, y, loss="poisson", l2=0.01, max_iter=40)
    assert model.objective == pytest.approx(best, rel=1e-9)
