"""Dependent columns and wide data: the rank, and the coefficients of smallest norm."""

import numpy as np
import pytest
from helpers import exact_solution, objective, parameters, regression
from numpy.testing import assert_allclose

import gdfast


def whole_numbers(n, d, seed=0):
    """Sums of these columns are exact, so the exact solution sees the dependence too."""
    X, y = regression(n, d, seed)
    return np.round(64 * X) / 64, y


def assert_smallest_norm(X, y, rank, columns=None, rtol=1e-8, **options):
    intercept, coef, value = exact_solution(
        X,
        y,
        options.get("l2", 0),
        options.get("sample_weight"),
        options.get("fit_intercept", True),
        digits=200,
    )
    model = gdfast.fit(X, y, **options)
    assert (model.status, model.rank) == ("converged", rank)
    assert columns is None or model.dependent_columns == columns
    assert model.objective == pytest.approx(value, rel=1e-10, abs=1e-20)
    sizes = np.abs(X).max(axis=0)
    assert_allclose(model.coef * sizes, coef * sizes, rtol=rtol, atol=1e-10)
    assert model.intercept == pytest.approx(intercept, rel=rtol, abs=1e-9)


@pytest.mark.parametrize("init", [None, "random"])
@pytest.mark.parametrize("l2", [0, 1e-14, 0.1])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_copies_sums_and_empty_columns(fit_intercept, l2, init):
    X, y = whole_numbers(50, 4)
    X = np.column_stack([X, 3 * X[:, 0], X[:, 1] - X[:, 0], np.zeros(50)])
    assert_smallest_norm(X, y, 4, (0, 1, 4, 5, 6), l2=l2, fit_intercept=fit_intercept, init=init)


def test_constant_column_belongs_to_the_intercept():
    X, y = whole_numbers(50, 2)
    X = np.column_stack([np.full(50, 0.1), X])
    assert_smallest_norm(X, y, 2, (0,))
    assert_smallest_norm(X, y, 3, (), fit_intercept=False)


def test_column_that_varies_only_in_rows_of_zero_weight():
    X, y = whole_numbers(50, 3)
    weight = (np.arange(50) % 3 > 0) * 0.7
    X[weight > 0, 1] = 0.3
    assert_smallest_norm(X, y, 2, (1,), sample_weight=weight)


@pytest.mark.parametrize("exponents", [(30, -30, 30, 0), (-40, 0, 0, 20), (0, 40, -40, -20)])
def test_smallest_norm_is_in_the_users_units(exponents):
    X, y = whole_numbers(40, 2)
    X = X[:, [0, 1, 0, 0]] * 2.0 ** np.array(exponents)
    assert_smallest_norm(X, y, 2, (0, 2, 3))


@pytest.mark.parametrize(("n", "levels"), [(200, 5), (3000, 60)])
def test_full_one_hot(n, levels):
    rng = np.random.default_rng(0)
    group = rng.integers(levels, size=n)
    y = np.sqrt(group) + rng.standard_normal(n)
    means = np.bincount(group, y) / np.bincount(group)
    model = gdfast.fit(np.eye(levels)[group], y)
    assert (model.rank, model.dependent_columns) == (levels - 1, tuple(range(levels)))
    assert_allclose(parameters(model), [means.mean(), *means - means.mean()], atol=1e-12)


def test_rounded_sum_of_timestamps_is_dependent():
    X, y = regression(500, 3)
    X[:, :2] = 1.7e9 + 1000 * X[:, :2]
    best = exact_solution(X, y)[2]
    model = gdfast.fit(np.column_stack([X, X[:, 0] + X[:, 1]]), y)
    assert (model.rank, model.dependent_columns) == (3, (0, 1, 3))
    assert model.objective == pytest.approx(best, rel=1e-9)
    assert model.coef[3] == pytest.approx(model.coef[0] + model.coef[1], rel=1e-6)


@pytest.mark.parametrize("n", [30, 100_000])
@pytest.mark.parametrize(("difference", "rank"), [(1e-6, 2), (1e-11, 2), (1e-15, 1)])
def test_the_cut_does_not_depend_on_the_rows(n, difference, rank):
    X, y = regression(n, 2)
    model = gdfast.fit(np.column_stack([X[:, 0], X[:, 0] + difference * X[:, 1]]), y)
    assert (model.status, model.rank) == ("converged", rank)


def test_copy_of_a_column_in_an_ill_conditioned_design():
    x = np.linspace(3, 9, 80)
    X = x[:, None] ** np.array([1, 2, 3, 4, 5, 6, 7, 8, 9, 3])
    assert_smallest_norm(X, np.cos(3 * x), 9, (2, 9), rtol=1e-5)


@pytest.mark.parametrize("ratio", [1e4, 1e8, 1e11, 1e12])
def test_the_objective_never_pays_for_the_smallest_norm(ratio):
    X, y = regression(300, 2, noise=1e-6)
    X[:, 0] *= ratio
    best = exact_solution(X, y)[2]
    X = np.column_stack([X, X.sum(axis=1)])
    model = gdfast.fit(X, y)
    assert (model.status, model.rank) == ("converged", 2)
    assert objective(X, y, model.coef, model.intercept) <= best * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_an_exact_fit_of_smooth_spectra_keeps_the_smallest_norm(seed):
    rng = np.random.default_rng(seed)
    peaks = np.exp(-(np.subtract.outer(np.linspace(0, 1, 6), np.linspace(0, 1, 30)) ** 2) * 10)
    X, y = rng.random((20, 6)) @ peaks + 1e-5 * rng.standard_normal((20, 30)), rng.random(20)
    coef = exact_solution(X, y, digits=200)[1]
    assert_allclose(gdfast.fit(X, y).coef, coef, rtol=0, atol=1e-7 * np.abs(coef).max())


@pytest.mark.parametrize("l2", [0, 1e-12, 0.5])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("kind", ["plain", "scaled", "repeated rows", "one row", "square"])
def test_more_columns_than_rows(kind, fit_intercept, l2):
    X, y = whole_numbers({"one row": 1, "square": 14}.get(kind, 6), 14)
    rank = len(X) - fit_intercept
    if kind == "scaled":
        X *= 2.0 ** np.arange(-26, 30, 4)
    if kind == "repeated rows":
        X, y = np.vstack([X, X[:2]]), np.r_[y, 0, 1]
    weight = np.linspace(1, 2, len(y))
    assert_smallest_norm(X, y, rank, l2=l2, fit_intercept=fit_intercept, sample_weight=weight)


def test_very_wide_data_needs_no_square_hessian():
    X, y = regression(8, 200_000)
    model = gdfast.fit(X, y)
    assert (model.status, model.rank) == ("converged", 7)
    assert_allclose(model.coef, np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ y, atol=1e-12)
