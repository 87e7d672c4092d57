"""Variables far below their start are not zero, and residuals that only fade are no root."""

import numpy as np
import pytest
from hard_functions import tiny_factor
from helpers import any_outcome
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

from gdfast import ConvergenceWarning, find_root, minimize

METHODS = ["auto", "bfgs", "newton"]
TURN = np.array([[0.8, -0.6], [0.6, 0.8]])


def exponential_fit(t, factor, rate):
    """The sum of squares of `a * exp(b * t)`, least at (factor, rate), and its gradient."""
    curve = factor * np.exp(rate * t)
    slopes, errors = np.c_[curve, curve * t / t.max()], curve.max() * np.cos(np.arange(len(t))) / 50
    y = curve + errors - slopes @ np.linalg.lstsq(slopes, errors)[0]

    def gradient(p):
        growth = np.exp(p[1] * t)
        return 2 * (p[0] * growth - y) @ np.c_[growth, p[0] * t * growth]

    return lambda p: np.sum((p[0] * np.exp(p[1] * t) - y) ** 2), gradient


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("rate", [0, 0.03, 0.05])
def test_growth_over_raw_years_is_fitted_from_a_factor_of_one(rate, has_gradient):
    fun, grad = exponential_fit(np.arange(1800.0, 2001, 10), 2e-10, 0.014)
    result = minimize(fun, [1, rate], grad=grad if has_gradient else None)
    assert_allclose(result.x, [2e-10, 0.014], rtol=1e-5)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("variance", [1e-10, 1e-25])
def test_a_tiny_variance_has_its_own_relative_accuracy(variance, method):
    result = minimize(
        lambda p: np.log(p[0]) + variance / p[0] + (p[1] - 3) ** 2, [1, 1], method=method
    )
    assert_allclose(result.x, [variance, 3], rtol=1e-5)


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("constant", [0, 1, 5])
def test_a_bowl_beside_zero_is_told_from_one_at_zero(constant, method, has_gradient):
    result = minimize(
        lambda x: (x / 1e-30) ** 2 - 2 * x / 1e-30 + constant,
        1.0,
        grad=(lambda x: 2 * (x / 1e-30 - 1) / 1e-30) if has_gradient else None,
        method=method,
    )
    assert_allclose(result.x, 1e-30, rtol=1e-6)


@pytest.mark.parametrize("method", ["auto", "newton", "gd"])
@pytest.mark.parametrize("n_tiny", [1, 5])
def test_a_large_problem_with_tiny_variables_converges_only_at_the_minimum(n_tiny, method):
    best = np.where(np.arange(500) < n_tiny, 1e-20, 1)
    with any_outcome():
        result = minimize(
            lambda x: np.sum((x / best - 1) ** 2) + 1,
            np.full(500, 2.0),
            grad=lambda x: 2 * (x / best - 1) / best,
            method=method,
            max_iter=200,
        )
    assert not result.converged or result.fun == pytest.approx(1)


@pytest.mark.parametrize(
    "bowl",
    [
        (np.square, lambda x: 2 * x),
        (lambda x: np.sin(x + np.pi) ** 2, lambda x: np.sin(2 * (x + np.pi))),
        (lambda x: (x + 0.1 + 0.2 - 0.3) ** 2, lambda x: 2 * (x + 0.1 + 0.2 - 0.3)),
        (lambda x: np.exp(x) - 1 - x, lambda x: np.exp(x) - 1),
    ],
)
def test_a_minimum_at_zero_is_not_pursued_into_rounding(bowl):
    value, slope = bowl
    result = minimize(lambda x: value(x).sum(), [0.5, -0.3, 0.2], grad=slope, method="newton")
    assert result.converged
    assert result.n_iter <= 10
    assert_allclose(result.x, 0, atol=1e-8)


@pytest.mark.parametrize("mean", [expit, ndtr])
@pytest.mark.parametrize("tie", [0, 3, 40])
def test_the_scores_of_quasi_separated_classes_have_no_root(tie, mean):
    X, y = np.c_[np.ones(6), tie + np.array([-2, -1, 0, 0, 1, 2])], np.repeat([0, 1], 3)
    with pytest.warns(ConvergenceWarning):
        find_root(lambda b: (y - mean(X @ b)) @ X, [0, 0], max_iter=100)


def beside_a_crossing(shape, mixing):
    """Two equations: `shape` along one oblique direction, and a simple root along the other."""

    def equations(x):
        u = TURN @ (x - [1, 2])
        return mixing @ [shape(u[0]), np.sinh(u[1])]

    return equations


@pytest.mark.parametrize("mixing", [np.eye(2), TURN])
@pytest.mark.parametrize(
    "tail",
    [np.exp, lambda u: 1 + np.tanh(u), lambda u: 1 - float(np.float32(expit(u))), ndtr],
)
def test_a_residual_that_fades_along_one_direction_has_no_root(tail, mixing):
    with pytest.warns(ConvergenceWarning):
        find_root(beside_a_crossing(tail, mixing), [2, 2], max_iter=100)


def test_a_leap_far_beyond_a_narrow_hill_finds_no_root():
    with pytest.warns(ConvergenceWarning, match="fades"):
        find_root(beside_a_crossing(lambda u: np.exp(-u * u), TURN), [1, 2] + TURN.T @ [0.005, 0])


def test_a_tail_is_no_root_when_the_run_starts_on_it():
    with pytest.warns(ConvergenceWarning, match="fades"):
        find_root(beside_a_crossing(np.exp, TURN), [1, 2] + TURN.T @ [-50, 0])


@pytest.mark.parametrize("mixing", [np.eye(2), TURN])
@pytest.mark.parametrize(
    "shape", [np.square, lambda u: u**3, lambda u: np.sin(u) ** 2, lambda u: max(u, 0) ** 2]
)
def test_a_multiple_root_is_converged(shape, mixing):
    equations = beside_a_crossing(shape, mixing)
    result = find_root(equations, [2, 2])
    assert result.converged
    assert_allclose(equations(result.x), 0, atol=1e-13)


@pytest.mark.parametrize(
    "curve", [lambda x: x.sum() - 1, lambda x: x[0] * x[1] - 1, lambda x: x[1] - np.exp(x[0])]
)
def test_a_curve_of_roots_is_converged(curve):
    result = find_root(lambda x: [curve(x), 2 * curve(x)], [2, 3])
    assert result.converged
    assert abs(curve(result.x)) < 1e-13


@pytest.mark.parametrize(
    "tail",
    [lambda u: 1 / (1 + u * u), lambda u: (1 + u * u) ** -2, lambda u: np.pi / 2 - np.arctan(u)],
)
def test_a_reciprocal_tail_among_mixed_equations_is_no_root(tail):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        A, B = np.linalg.qr(rng.standard_normal((2, 2, 2)))[0]

        def residuals(x, A=A, B=B):
            u = A @ x
            return B @ [tail(u[0]), np.sinh(u[1])]

        with pytest.warns(ConvergenceWarning):
            find_root(residuals, A.T @ rng.uniform(0.2, 1, 2), max_iter=150)


@pytest.mark.parametrize("curve", [np.sin, np.square])
@pytest.mark.parametrize("other", [np.positive, np.sinh])
def test_a_sharply_curved_tail_is_no_root(curve, other):
    for start in np.random.default_rng(0).uniform(0, 1, (6, 2)):
        with pytest.warns(ConvergenceWarning):
            find_root(lambda x: TURN @ [np.exp(-x[0]), other(x[1]) - curve(x[0])], start)


def test_singular_roots_far_from_the_start_converge():
    double = find_root(lambda x: [(x[0] - 900) ** 2, x[1] - x[0]], [1, 1])
    line = find_root(lambda x: [x.sum() - 1e4, 2 * (x.sum() - 1e4)], [0, 0])
    assert double.converged
    assert line.converged
    assert [*double.x, line.x.sum()] == pytest.approx([900, 900, 1e4])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("unit", [1e6, 1e9, 1e12])
def test_a_variable_that_starts_at_zero_may_have_huge_units(unit, method):
    def bowl(x):
        return (x[0] / unit - 3) ** 2 + (x[1] * 1e5 - 2) ** 2 + 1e7

    result = minimize(bowl, [0, 1e-5], method=method)
    assert_allclose(result.x, [3 * unit, 2e-5], 1e-3)


@pytest.mark.parametrize("bounds", [None, ([0, -22], [100, 100])])
@pytest.mark.parametrize("factor", [0, 1e-60])
@pytest.mark.parametrize("seed", [4, 33, 62, 438])
def test_a_factor_at_zero_is_no_minimum_when_differences_step_over_its_dip(seed, factor, bounds):
    case = tiny_factor(np.random.default_rng(seed))
    with any_outcome():
        start = [factor, case.start[1]]
        result = minimize(lambda p: case.fun(p) + 1, start, bounds=bounds, max_iter=30)
    assert not result.converged or case.fun(result.x) - case.least < 1e-9
