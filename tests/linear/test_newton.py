"""The default fit against exact answers."""

import numpy as np
import pytest
from helpers import exact_solution, lstsq, parameters, regression
from numpy.testing import assert_allclose

import gdfast

ATTAINABLE = {
    "Norris": 14.1,
    "Pontius": 13.5,
    "NoInt1": 14.7,
    "NoInt2": 15,
    "Filip": 7.6,
    "Longley": 14.6,
    "Wampler1": 15,
    "Wampler2": 13.2,
    "Wampler3": 15,
    "Wampler4": 15,
    "Wampler5": 15,
}


@pytest.mark.parametrize("copies", [1, 500])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("name", ATTAINABLE)
def test_nist(nist, name, order, copies):
    case = nist.load_linear(name)
    X, y = np.tile(case.X, (copies, 1)).copy(order), np.tile(case.y, copies)
    model = gdfast.fit(X, y, fit_intercept=case.has_intercept)
    assert model.converged
    assert model.rank == X.shape[1]
    estimate = parameters(model)[0 if case.has_intercept else 1 :]
    # Repeated rows repeat their rounding errors, where the choice of precision expects new ones.
    wanted = ATTAINABLE[name] - 1 if copies == 1 else min(ATTAINABLE[name] - 1, 12)
    assert nist.correct_digits(estimate, case.coef) >= wanted


@pytest.mark.parametrize(("name", "rank"), [("digits01", 51), ("diamonds", 23), ("ames", 270)])
def test_real_data(real_data, name, rank):
    X, y, _ = real_data.load(name)
    model = gdfast.fit(X, y)
    assert (model.status, model.rank) == ("converged", rank)
    assert model.objective == pytest.approx(real_data.OPTIMUM[name], rel=1e-12)
    assert np.mean((model.predict(X) - y) ** 2) / 2 == pytest.approx(model.objective, rel=1e-10)


@pytest.mark.parametrize("l2", [0, 1e-9, 1e-2])
@pytest.mark.parametrize("degree", [3, 6, 9, 11])
def test_polynomials_with_weights(degree, l2):
    rng = np.random.default_rng(degree)
    x, weight = rng.uniform(2, 5, 200), rng.uniform(0, 2, 200)
    X, y = x[:, None] ** np.arange(1, degree + 1), np.sin(x) + 0.01 * rng.standard_normal(200)
    intercept, coef, _ = exact_solution(X, y, l2, weight)
    model = gdfast.fit(X, y, l2=l2, sample_weight=weight)
    assert model.converged
    assert_allclose(parameters(model), [intercept, *coef], rtol=1e-9)


@pytest.mark.parametrize("n", [40, 4000])
def test_timestamps_and_a_distant_target(n):
    X, y = regression(n, 3)
    X[:, 0], y = 1.7e9 + X[:, 0], y + 1e10
    intercept, coef, value = exact_solution(X, y)
    model = gdfast.fit(X, y)
    assert_allclose(parameters(model), [intercept, *coef], rtol=1e-13)
    assert model.objective == pytest.approx(value, rel=1e-12)


@pytest.mark.parametrize("y_scale", [1e-150, 1, 1e150])
@pytest.mark.parametrize("x_scale", [1e-150, 1e-20, 1e20, 1e150])
@pytest.mark.parametrize("n", [50, 3000])
def test_extreme_magnitudes(n, x_scale, y_scale):
    X, y = regression(n, 45 if n > 50 else 3)
    X[:, 1] = np.arange(n) == 17  # it looks constant in a sample of the rows
    model = gdfast.fit(X * x_scale, y * y_scale)
    assert model.converged
    assert_allclose([model.intercept, *model.coef * x_scale], lstsq(X, y) * y_scale, rtol=1e-9)


@pytest.mark.parametrize("correlation", [0, 0.99, 0.99999, 1 - 1e-9])
def test_float32_hessian_only_steers(correlation):
    X, y = regression(4000, 60)
    X[:, 1] = correlation * X[:, 0] + np.sqrt(1 - correlation**2) * X[:, 1]
    assert_allclose(parameters(gdfast.fit(X, y)), lstsq(X, y), rtol=1e-9, atol=1e-13)


def test_weights_that_hide_most_rows():
    X, y = regression(2000, 3)
    weight = np.full(2000, 1e-30)
    weight[1001:1010] = 1
    X[1001:1010] += 1e7
    intercept, coef, _ = exact_solution(X, y, weight=weight)
    model = gdfast.fit(X, y, sample_weight=weight)
    assert_allclose(parameters(model), [intercept, *coef], rtol=1e-10)


def test_penalty_that_dwarfs_a_column():
    X, y = regression()
    X *= [1e-120, 1e-8, 1, 1e30]
    intercept, coef, _ = exact_solution(X, y, l2=1.0, digits=400)
    assert_allclose(parameters(gdfast.fit(X, y, l2=1.0)), [intercept, *coef], rtol=1e-12)


@pytest.mark.parametrize("value", [0.0, 0.1, -3e12])
@pytest.mark.parametrize("method", ["auto", "gd", "sgd"])
def test_constant_target(method, value):
    model = gdfast.fit(regression()[0], np.full(60, value), method=method)
    assert model.converged
    assert_allclose(parameters(model), [value, 0, 0, 0, 0], rtol=1e-15, atol=1e-15 * abs(value))


@pytest.mark.parametrize("method", ["auto", "gd", "sgd"])
def test_no_columns(method):
    model = gdfast.fit(np.empty((4, 0)), [1, 2, 3, 6], method=method)
    assert (model.converged, model.coef.shape, model.intercept) == (True, (0,), 3)
    assert_allclose(model.predict(np.empty((2, 0))), 3)


def test_textbook_newton_needs_one_step_from_anywhere():
    X, y = regression()
    method = gdfast.Newton(line_search=False)
    model = gdfast.fit(X, y, method=method, init="random", record_path=True)
    assert (model.converged, model.n_iter) == (True, 1)
    assert_allclose(model.history.path[1], lstsq(X, y), rtol=1e-12)
    assert (model.history.path[-1] == parameters(model)).all()
