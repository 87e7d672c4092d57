"""`minimize` in a box. The seeded surveys are in test_function_properties.py."""

import numpy as np
import pytest
from helpers import any_outcome
from numpy.testing import assert_allclose, assert_array_equal
from random_boxes import inside
from scipy import optimize
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.special import xlogy

from gdfast import GD, Adam, ConvergenceWarning, Newton, minimize, reference, scipy_method

SEARCHED = ["auto", "newton", "bfgs"]
LOWER, UPPER = np.array([-2, -1.0]), np.array([0.5, 2.0])


def solve(fun, start, lower, upper, grad=None, hess=None, **options):
    given = {"grad": grad, "hess": hess}
    given = {name: inside(f, lower, upper) for name, f in given.items() if f}
    return minimize(inside(fun, lower, upper), start, bounds=(lower, upper), **given, **options)


@pytest.mark.parametrize("derivatives", [0, 1, 2])
@pytest.mark.parametrize("start", [[-1.2, 1], [5, -5]])
@pytest.mark.parametrize(
    "method", [*SEARCHED, "gd", GD(1e-3, 0.9), Adam(0.01), Newton(line_search=False)], ids=repr
)
def test_every_method_ends_exactly_on_the_bound(method, start, derivatives):
    result = solve(
        rosen, start, LOWER, UPPER, *[rosen_der, rosen_hess][:derivatives], method=method
    )
    assert result.converged
    assert result.x[0] == 0.5
    assert result.x[1] == pytest.approx(0.25, abs=1e-7)
    assert_allclose(result.grad, [-1, 0], atol=1e-5)
    assert result.history.grad_norm[-1] < 1e-5


@pytest.mark.parametrize(
    "method",
    [GD(1e-3), GD(1e-3, 0.9), GD(1e-3, 0.9, nesterov=True), GD("backtracking"), Adam(0.2)],
    ids=repr,
)
def test_textbook_rules_are_projected_as_in_the_reference(method):
    lower, upper, start = np.array([-1.1, 0.9]), np.array([-1.05, 1.05]), np.array([-1.2, 1])
    options = {"method": method, "tol": 0, "max_iter": 15, "record_path": True}
    path = solve(rosen, start, lower, upper, rosen_der, **options).history.path
    model = reference.Function(2, rosen, rosen_der, bounds=(lower, upper))
    assert_allclose(path, reference.descend(model, method, 15, start), atol=1e-12)
    assert ((path[1:] == lower) | (path[1:] == upper)).any()


@pytest.mark.parametrize("method", ["auto", "bfgs", "newton"])
@pytest.mark.parametrize("n", [5, 60, 250])
def test_non_negative_least_squares(n, method):
    rng = np.random.default_rng(n)
    A, b = rng.standard_normal((2 * n, n)) + 0.3, rng.standard_normal(2 * n) + 1
    fun, grad = lambda x: np.sum((A @ x - b) ** 2) / 2, lambda x: (A @ x - b) @ A
    result, best = solve(fun, np.ones(n), 0, np.inf, grad, method=method), optimize.nnls(A, b)[0]
    assert result.converged
    assert_array_equal(result.x == 0, best == 0)
    assert_allclose(result.x, best, atol=1e-7)


@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize("constant", [0, 7])
@pytest.mark.parametrize(
    ("fun", "least"),
    [
        (lambda x: x[0] * x[1], 0),  # indefinite, yet no direction into the box goes down
        (lambda x: x[0] ** 3 + x[1] ** 4, 0),
        (lambda x: -x[0] * x[1], -1),
        (lambda x: x @ x - 3 * x[0] * x[1], -1),
        (lambda x: 5 * x[0] * x[1] - x[2] ** 2 / 100, -0.01),
        (lambda x: x[0] ** 2 - x[1] ** 3, -1),
        (lambda x: -x.prod(), -1),
        (lambda x: np.cos(2 * np.pi * (x[0] + 1) - np.pi * x[0]), -1),  # its slope is rounding
    ],
)
def test_a_corner_with_no_slope_is_left_only_if_it_is_no_minimum(fun, least, constant, method):
    result = solve(lambda x: fun(x) + constant, np.zeros(3), 0, 1, method=method)
    assert result.converged
    assert result.fun == pytest.approx(least + constant, abs=1e-12)


def test_a_large_saddle_at_a_corner_is_left():
    M = np.outer(np.linspace(1, 2, 120), np.linspace(1, 3, 100))

    def fun(w):
        error = np.outer(w[:120], w[120:]) - M
        return np.sum(error**2) / 2, np.r_[error @ w[120:], w[:120] @ error]

    assert minimize(fun, np.zeros(220), grad=True, bounds=(0, None)).fun < 1e-10


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize(
    ("fun", "grad", "start", "best"),
    [
        (np.sqrt, lambda x: 0.5 / np.sqrt(x), 0.7, 0),
        (lambda x: xlogy(x, x), lambda x: np.log(x) + 1, 0, np.exp(-1)),
        (lambda x: 1e4 * x - np.log(x), lambda x: 1e4 - 1 / x, 0.7, 1e-4),
        (lambda x: np.log(x) + 1e-20 / x, lambda x: (1 - 1e-20 / x) / x, 1, 1e-20),
        (lambda x: (x * 1e20 - 1) ** 2, lambda x: 2e20 * (x * 1e20 - 1), 1, 1e-20),
        (lambda x: -x, lambda x: -1, 0, 1),
    ],
)
def test_functions_that_are_singular_or_tiny_at_a_bound(fun, grad, start, best, has_gradient):
    result = solve(fun, start, 0, 1, grad if has_gradient else None)
    assert result.converged
    assert result.x == pytest.approx(best, rel=1e-6, abs=0)


@pytest.mark.parametrize("grad", [None, np.exp])
def test_a_fading_slope_has_a_minimum_only_if_a_bound_ends_it(grad):
    assert solve(lambda x: np.exp(x) + 50, 0.0, -100, 1, grad).converged
    with pytest.warns(ConvergenceWarning):
        solve(lambda x: np.exp(x) + 50, 0.0, -np.inf, 1, grad)
    with pytest.warns(ConvergenceWarning, match="no minimum"):
        solve(lambda x: -x * x, 1.0, 0, np.inf)


@pytest.mark.parametrize("method", [*SEARCHED, "gd"])
@pytest.mark.parametrize("grad", [None, rosen_der])
@pytest.mark.parametrize("width", [0, 2e-16, 1e-13, 1e-9])
def test_close_bounds_fix_a_variable(width, grad, method):
    lower, upper = np.array([0.7, -np.inf]), np.array([0.7 + width, np.inf])
    result = solve(rosen, [0, 0], lower, upper, grad, method=method)
    assert result.converged
    assert_allclose(result.x, [0.7, 0.49], rtol=1e-7)
    assert solve(rosen, [0, 0], 0.7, 0.7, grad, method=method).converged


def test_a_wrong_gradient_at_a_bound_is_named():
    with pytest.warns(ConvergenceWarning, match="gradient is wrong. Component 1"):
        solve(lambda x: 100 * x[0] - x[1], [0, 0], 0, 1, lambda x: [100, 1])


def test_shapes_and_bad_starts():
    target = np.array([[-1, 0.5], [2, 3]])
    result = minimize(lambda x: np.sum((x - target) ** 2), np.zeros((2, 2)), bounds=(0, [2.5, 1]))
    assert_allclose(result.x, [[0, 0.5], [2, 1]])
    with pytest.raises(ValueError, match="x0"):
        minimize(rosen, [np.inf, 0], bounds=(0, 1))


@pytest.mark.parametrize(
    "bounds", [[(-2, 0.5), (-1, 2)], ((None, 0.5), (0, None)), optimize.Bounds(LOWER, UPPER)]
)
def test_scipy_method_reads_bounds_as_scipy_does(bounds):
    result = optimize.minimize(rosen, [-1.2, 1], bounds=bounds, method=scipy_method)
    assert result.success
    assert_allclose(result.x, [0.5, 0.25], rtol=1e-7)
    assert_allclose(result.hess_inv, [[0, 0], [0, 1 / 200]], rtol=1e-5)
    with any_outcome():
        options = {"bounds": bounds, "options": {"maxfun": 20}}
        short = optimize.minimize(rosen, [-1.2, 1], method=scipy_method, **options)
    assert (short.nfev, short.status) == (20, 1)
