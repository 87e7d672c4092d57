"""The design's promises, on seeded random problems."""

import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from helpers import any_outcome, exact_solution, objective, parameters, regression
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gdfast
from gdfast import GD, SGD, Adam

METHODS = [
    "auto",
    "gd",
    "sgd",
    "bfgs",
    "lbfgs",
    Adam(0.01),
    GD(0.01),
    GD("backtracking"),
    SGD(1e-3, batch_size=3),
]
seeds, methods = st.integers(0, 2**32), st.sampled_from(METHODS)


@st.composite
def problems(draw):
    """Small designs with awkward units, copied columns, weights and penalties."""
    n, d, seed = draw(st.integers(1, 40)), draw(st.integers(1, 7)), draw(seeds)
    X, y = regression(n, d, seed, noise=draw(st.sampled_from([0, 1e-5, 1])))
    rng = np.random.default_rng(seed)
    if draw(st.booleans()):
        X[:, -1] = X[:, 0]
    X += draw(st.sampled_from([0, 3, 1000]))
    X *= 2.0 ** (rng.integers(-4, 5, d) * draw(st.sampled_from([0, 1, 5])))
    weight = None
    if draw(st.booleans()):
        weight = rng.integers(0, 4, n) + (np.arange(n) == 0)
    options = {"l2": draw(st.sampled_from([0, 0, 1e-6, 1])), "fit_intercept": draw(st.booleans())}
    return X, y, options | {"sample_weight": weight}


def check_converged_is_true(problem, method, tol):
    X, y, options = problem
    l2, weight, has_intercept = options["l2"], options["sample_weight"], options["fit_intercept"]
    with any_outcome():
        model = gdfast.fit(X, y, method=method, tol=tol, max_iter=300, **options)
    assert np.isfinite([model.objective, *parameters(model)]).all()
    assert model.converged or method != "auto"
    if model.converged:
        best = exact_solution(X, y, l2, weight, has_intercept)[2]
        centre = np.average(y, weights=weight) if has_intercept else 0
        baseline = np.average((y - centre) ** 2, weights=weight) / 2
        value = objective(X, y, model.coef, model.intercept, l2, weight)
        rounding = 1e-15 * (np.abs(X).max(axis=0) @ np.abs(model.coef) + abs(model.intercept))
        slack = rounding**2 + 1e-3 * rounding * np.sqrt(value)
        assert value - best <= tol * max(value, 1e-8 * baseline) + slack


@given(problems())
def test_the_default_fit_converges(problem):
    check_converged_is_true(problem, "auto", 1e-12)


@given(problems(), methods, st.sampled_from([1e-2, 1e-6, 1e-10]))
def test_converged_is_true(problem, method, tol):
    check_converged_is_true(problem, method, tol)


@given(seeds, st.lists(st.integers(-300, 300), min_size=4, max_size=4), st.integers(0, 10**6))
def test_units_do_not_change_the_fitted_values(seed, exponents, shift):
    X, y = regression(seed=seed)
    moved = (X + shift) * 3.0 ** np.array(exponents)
    assert_allclose(gdfast.fit(moved, y).predict(moved), gdfast.fit(X, y).predict(X), atol=1e-7)


@given(seeds, st.sampled_from(["auto", GD(0.05, momentum=0.5), GD(5e-4, reduction="sum"), Adam()]))
def test_weights_are_repeated_rows(seed, method):
    X, y = regression(seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, len(y))
    options = {"method": method, "l2": 0.2, "tol": 0, "max_iter": 20}
    weighted = gdfast.fit(X, y, sample_weight=counts, **options)
    repeated = gdfast.fit(X.repeat(counts, axis=0), y.repeat(counts), **options)
    assert_allclose(parameters(weighted), parameters(repeated), atol=1e-11)


@given(seeds, methods, st.sampled_from([-99, 1e150]))
def test_zero_weights_are_deleted_rows(seed, method, junk):
    X, y = regression(seed=seed)
    keep = np.random.default_rng(seed).random(len(y)) < 0.5
    X[~keep], y[~keep] = junk, junk
    options = {"method": method, "l2": 0.1, "tol": 0, "max_iter": 3}
    weighted = gdfast.fit(X, y, sample_weight=keep, **options)
    assert_allclose(parameters(weighted), parameters(gdfast.fit(X[keep], y[keep], **options)))


@given(seeds, st.floats(-1e6, 1e6))
def test_the_intercept_is_not_penalised(seed, shift):
    X, y = regression(seed=seed)
    expected = parameters(gdfast.fit(X, y, l2=1.0)) + np.eye(5)[0] * shift
    assert_allclose(parameters(gdfast.fit(X, y + shift, l2=1.0)), expected, atol=1e-8)
    assert_allclose(parameters(gdfast.fit(X, y, l2=1.0, offset=-shift)), expected, atol=1e-8)


@given(seeds)
def test_the_gradient_matches_differences(seed):
    X, y = regression(seed=seed)
    rng = np.random.default_rng(seed)
    x, weight = rng.standard_normal(5), rng.random(len(y))
    loss, d_coef, d_intercept = gdfast.loss_and_gradient(
        X, y, x[1:], x[0], l2=0.3, sample_weight=weight
    )

    def f(x):
        return objective(X, y, x[1:], x[0], 0.3, weight)

    assert loss == pytest.approx(f(x), rel=1e-13)
    assert_allclose([d_intercept, *d_coef], [(f(x + e) - f(x - e)) / 2 for e in np.eye(5)])


@given(problems(), methods)
def test_inputs_are_neither_changed_nor_kept(problem, method):
    X, y, options = problem
    copies = X.copy(), y.copy()
    with any_outcome():
        model = gdfast.fit(*copies, method=method, max_iter=3, **options)
    assert_array_equal(copies[0], X)
    assert_array_equal(copies[1], y)
    watched = [weakref.ref(copy) for copy in copies]
    del copies
    gc.collect(0)
    assert [ref() for ref in watched] == [None, None]
    assert model.n_iter <= 3


@pytest.mark.parametrize("method", ["auto", "gd", SGD(1e-3, shuffle=False), SGD(shuffle=False)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.int32])
def test_x_is_not_copied(dtype, order, method):
    X, y = regression(50_000, 60)
    X = X.astype(dtype, order=order)
    tracemalloc.start()
    with any_outcome():
        gdfast.fit(X, y, method=method, max_iter=8).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * X.nbytes + 4 * y.nbytes
