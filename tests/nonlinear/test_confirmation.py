"""What `minimize` and `find_root` call converged, where derivatives alone would mislead them."""

import mgh
import numpy as np
import pytest
from helpers import any_outcome
from numpy.testing import assert_allclose
from scipy.special import expit

from gdfast import GD, ConvergenceWarning, check_gradient, find_root, minimize

TIMES = np.linspace(0, 1, 20)


@pytest.mark.parametrize("seed", range(4))
def test_differences_solve_an_ill_conditioned_problem_from_any_start(seed):
    fun, _ = mgh.sum_of_squares(mgh.watson)
    result = minimize(fun, np.random.default_rng(seed).normal(0, 1e-3, 9), method="bfgs")
    assert result.converged
    assert result.fun == pytest.approx(1.39976e-6, rel=1e-5)


def saturation(p):
    return p[0] * (1 - np.exp(-p[1] * TIMES)) - 2 * (1 - np.exp(-3 * TIMES))


@pytest.mark.parametrize(
    ("residual", "start", "has_gradient"),
    [
        (saturation, [0, 0], False),
        (saturation, [-1, -1], True),
        (saturation, [-3, -0.5], False),
        (mgh.PROBLEMS["Beale"][0], [-1, 2], False),
        (mgh.PROBLEMS["Beale"][0], [-4, 4], False),
        (mgh.PROBLEMS["Beale"][0], [-2, 3], True),
    ],
)
def test_a_run_down_a_valley_converges_only_at_the_minimum(residual, start, has_gradient):
    fun, grad = mgh.sum_of_squares(residual)
    with any_outcome():
        result = minimize(fun, start, grad=grad if has_gradient else None, max_iter=3000)
    assert result.converged == (result.fun < 1e-12)


@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
@pytest.mark.parametrize("constant", [0, 50, -1e3, 1e9])
@pytest.mark.parametrize("slope", [(np.exp, np.exp), (lambda u: np.logaddexp(0, u), expit)])
def test_a_fading_slope_is_no_minimum(slope, constant, unit, has_gradient):
    value, derivative = slope
    with pytest.warns(ConvergenceWarning):
        result = minimize(
            lambda x: value(x[0] / unit) + (x[1] - 1) ** 2 + constant,
            [0.0 if unit == 1 else unit, 0],
            grad=(lambda x: [derivative(x[0] / unit) / unit, 2 * x[1] - 2])
            if has_gradient
            else None,
        )
    assert "gradient is wrong" not in result.message


@pytest.mark.parametrize("steepness", [5, 20, 200])
def test_a_minimum_beside_a_steep_wall_is_converged(steepness):
    result = minimize(
        lambda x: (x[0] / 100 - 0.03) ** 2 + x[1] - x[0] + np.exp(steepness * (x[0] - x[1])), [0, 0]
    )
    assert result.converged
    assert_allclose(result.x, [3, 3 + np.log(steepness) / steepness], rtol=1e-4)


@pytest.mark.parametrize("constant", [0, 1, -1e6])
@pytest.mark.parametrize(
    "residual",
    [
        lambda p: (p - 1) ** 2,
        lambda p: p[0] * p[1] * TIMES + p[2] - 1 - 2 * TIMES,
        lambda p: p[0] * np.exp(p[1] - p[2] * TIMES) - 2 * np.exp(-TIMES),
        lambda p: np.array([p @ p - 4]),
        lambda p: (p - 0.25) * (p.real > 0.25),
    ],
)
def test_a_degenerate_minimum_is_converged_whatever_is_added(residual, constant):
    fun, grad = mgh.sum_of_squares(residual)
    result = minimize(lambda p: fun(p) + constant, [2, 0.5, 1.5], grad=grad)
    assert result.converged
    assert fun(result.x) <= 1e-14 * max(abs(constant), 1)


def test_confirming_a_plain_minimum_takes_few_calls():
    """One gradient per variable, and two probes."""
    result = minimize(lambda x: (x @ x + 1, 2 * x), np.zeros(30), grad=True)
    assert (result.converged, result.n_eval) == (True, 1 + 30 + 2)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(
    "term",
    [
        (lambda u: u * abs(u), lambda u: 2 * abs(u)),
        (lambda u: u**3, lambda u: 3 * u * u),
        (lambda u: -1e-5 * u * u, lambda u: -2e-5 * u),
        (lambda u: -1e-4 * u * u, lambda u: 2e-4 * u),
    ],
    ids=["one-sided", "cubic", "slight saddle", "wrong sign"],
)
def test_an_estimated_hessian_hides_no_way_down(term, seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 9)
    A, centre = np.linalg.qr(rng.standard_normal((n, n)))[0], rng.standard_normal(n)

    def fun(x):
        u = A @ (x - centre)
        return term[0](u[0]) + u[1:] @ u[1:], np.r_[term[1](u[0]), 2 * u[1:]] @ A

    start = centre + rng.integers(2) * np.r_[0, rng.standard_normal(n - 1)] @ A
    with any_outcome():
        assert not minimize(fun, start, grad=True, max_iter=100).converged


@pytest.mark.parametrize("method", ["auto", "bfgs", "newton"])
def test_a_large_problem_leaves_a_saddle(method):
    target = np.random.default_rng(1).standard_normal((130, 90))

    def rank_one(w):
        left, right = w[:130], w[130:]
        error = left[:, None] * right - target
        return np.sum(error**2) / 2, np.concatenate([error @ right, error.T @ left])

    result = minimize(rank_one, np.zeros(220), grad=True, method=method)
    assert result.converged
    assert result.fun == pytest.approx(np.sum(np.linalg.svdvals(target)[1:] ** 2) / 2)


def test_one_shallow_bend_among_thousands_of_bowls_is_found():
    weights = np.r_[-0.1, np.linspace(1, 10, 2999)]

    def fun(x):
        return weights @ x**2 / 2 + x[0] ** 4 / 4, weights * x + np.r_[x[0] ** 3, 0 * x[1:]]

    start = np.r_[0, np.ones(2999)]
    assert minimize(fun, start, grad=True).fun == pytest.approx(-(0.1**2) / 4)
    with pytest.warns(ConvergenceWarning, match="saddle"):
        minimize(fun, start, grad=True, method="gd")


@pytest.mark.parametrize("method", ["auto", "newton", "gd", GD(0.01)])
@pytest.mark.parametrize("n_batches", [4, 100])
def test_a_function_that_draws_batches_is_reported(n_batches, method):
    rng = np.random.default_rng(0)
    centres = rng.standard_normal((n_batches, 5))

    def batch(x):
        offset = x - centres[rng.integers(n_batches)]
        return offset @ offset, 2 * offset

    with pytest.warns(ConvergenceWarning, match="fun is random"):
        result = minimize(batch, np.full(5, 3.0), grad=True, method=method, max_iter=200)
    assert result.status == "stalled"


def test_random_functions_may_run_untested_and_rounding_may_vary():
    rng = np.random.default_rng(0)
    options = {"grad": lambda x: 2 * x, "method": GD(0.1), "tol": 0, "max_iter": 20}
    assert minimize(lambda x: x * x + rng.random(), 1.0, **options).n_iter == 20
    data = rng.standard_normal(1000)
    result = minimize(lambda x: np.sum((rng.permutation(data) - x) ** 2), 1.0)
    assert result.x == pytest.approx(data.mean(), abs=1e-6)


@pytest.mark.parametrize("start", [{"x0": 3.0}, {"bracket": (0, 3)}])
def test_a_random_equation_is_reported(start):
    rng = np.random.default_rng(0)
    with pytest.warns(ConvergenceWarning, match="fun is random"):
        find_root(lambda x: x - 1 + 0.01 * rng.standard_normal(), **start)


def test_a_gradient_that_is_all_rounding_is_not_wrong():
    A = np.random.default_rng(0).standard_normal((6, 4))
    best = np.array([1, -2, 0.5, 3])
    normal, right = A.T @ A, A.T @ (A @ best)
    assert check_gradient(
        lambda x: np.sum((A @ (x - best)) ** 2) / 2, lambda x: normal @ x - right, best
    )


@pytest.mark.parametrize("start", [[1, 1], [1e-7, 1e-7]])
@pytest.mark.parametrize("acid", [1, 1e-3])
@pytest.mark.parametrize("constant", [1e-14, 1e-20, 1e-30, 1e-100])
def test_a_trace_unknown_has_its_own_relative_accuracy(constant, acid, start):
    result = find_root(lambda c: [c[0] * c[1] - constant, c[0] - c[1] - acid], start)
    major = (acid + np.sqrt(acid**2 + 4 * constant)) / 2
    assert result.converged
    assert_allclose(result.x, [major, constant / major], rtol=1e-12)


@pytest.mark.parametrize(
    ("fun", "root"),
    [(lambda x: x**3 - 1e-90, 1e-30), (lambda x: np.log(x) + 70, np.exp(-70)), (np.square, 0)],
)
def test_a_tiny_root_is_told_from_zero(fun, root):
    assert find_root(fun, 1.0).x == pytest.approx(root, rel=1e-12, abs=0)


@pytest.mark.parametrize("start", [[4, 2], [-1, 0.5], [30, 20]])
@pytest.mark.parametrize("other", [np.expm1, np.sinh, lambda s: s - 1.001])
def test_contradictory_equations_are_not_solved_far_out(other, start):
    with pytest.warns(ConvergenceWarning):
        find_root(lambda x: [x.sum() - 1, other(x.sum())], start)


def test_a_true_root_far_out_is_converged():
    J = np.array([[1, 0], [1, -7]])
    result = find_root(lambda x: J @ x - [np.pi * 1e18, 0], [0, 0], jac=lambda x: J)
    assert_allclose(result.x, np.pi * 1e18 / np.array([1, 7]), rtol=1e-14)
