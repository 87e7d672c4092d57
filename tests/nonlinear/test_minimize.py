"""`minimize`: what it solves, and what it says when it cannot."""

from itertools import pairwise

import numpy as np
import pytest
from helpers import any_outcome
from hypothesis import given
from hypothesis import strategies as st
from mgh import PROBLEMS, is_solved, sum_of_squares
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der, rosen_hess

import gdfast
from gdfast import BFGS, GD, LBFGS, Adam, ConvergenceWarning, Newton, minimize, reference, schedules

SEARCHED = ["newton", "bfgs", "lbfgs"]
START = np.array([-1.2, 1.0])


def warned(*args, **options):
    with pytest.warns(ConvergenceWarning) as caught:
        result = minimize(*args, **options)
    assert [(str(w.message), w.filename) for w in caught] == [(result.message, __file__)]
    assert not result.converged
    assert np.isfinite([result.fun, *np.ravel(result.x)]).all()
    return result


def test_nist(nist):
    solved = unreported = 0
    for case in nist.nonlinear_sets():
        fun, grad = sum_of_squares(case.residual)
        for start in case.starts:
            with any_outcome():
                result = minimize(fun, start, grad=grad)
            # Eckerle4 is the same curve when its first two parameters both change sign.
            is_mirrored = case.name == "Eckerle4" and result.x[0] < 0
            found = result.x * [-1, -1, 1] if is_mirrored else result.x
            is_right = nist.correct_digits(found, case.params) >= 4
            solved, unreported = solved + is_right, unreported + (is_right and not result.converged)
            if result.converged and not is_right:
                assert np.abs(grad(result.x) * result.x).max() <= 1e-10 * max(fun(start), 1)
    assert solved >= 50
    assert unreported <= 2


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize("name", PROBLEMS)
def test_standard_problems(name, method, has_gradient):
    residual, start, minima = PROBLEMS[name]
    fun, grad = sum_of_squares(residual)
    result = minimize(fun, start, grad=grad if has_gradient else None, method=method)
    assert result.converged
    assert is_solved(result.fun, minima)
    assert result.fun == fun(result.x)


@pytest.mark.parametrize("factor", [1e-100, 1e-8, 1e8, 1e100])
@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize("method", [*SEARCHED, "gd"])
def test_the_scale_of_the_function_does_not_matter(method, has_gradient, factor):
    grad = (lambda x: factor * rosen_der(x)) if has_gradient else None
    result = minimize(lambda x: factor * (rosen(x) + 1), START, grad=grad, method=method)
    assert result.converged
    assert_allclose(result.x, 1, rtol=1e-7)


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize("start", [[0, 0], [1, 1], [1e-12, 1e-12], None])
@pytest.mark.parametrize("units", [[1e-9, 1e-9], [1e-7, 1e5], [1e8, 1e8], [1, 1]])
def test_the_scale_of_the_variables_does_not_matter(units, start, has_gradient):
    H, target = np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([3.0, -2.0])
    result = minimize(
        lambda x: 1 + (x / units - target) @ H @ (x / units - target) / 2,
        units if start is None else start,
        grad=(lambda x: H @ (x / units - target) / units) if has_gradient else None,
    )
    assert result.converged
    assert_allclose(result.x / units, target, rtol=1e-6)


@pytest.mark.parametrize(
    ("fun", "atol"),
    [
        (lambda x: rosen(x) + 1e9, 1e-2),
        (lambda x: np.float32(rosen(x) + 1), 1e-2),
        (lambda x: rosen(x.astype(np.float32)) + 1, 1e-2),
        (lambda x: round(rosen(x), 9), 1e-3),
    ],
)
def test_differences_suit_the_precision_of_the_function(fun, atol):
    result = minimize(fun, START)
    assert result.converged
    assert_allclose(result.x, 1, atol=atol)


@pytest.mark.parametrize("rate", [0.05, 0.2, 0.5, 0.8])
@pytest.mark.parametrize("momentum", [0, 0.5, 0.9])
def test_bowl_matches_the_reference(rate, momentum):
    bowl, start = reference.Function(2, lambda x: x @ x, lambda x: 2 * x), np.array([3.0, -4.0])
    path = reference.descend(bowl, GD(rate, momentum), 30, start)
    options = {"tol": 0, "max_iter": 30, "record_path": True}
    result = minimize(bowl.fun, start, grad=bowl.grad, method=GD(rate, momentum), **options)
    assert_allclose(result.history.path, path, atol=1e-13)
    x, f = gdfast.gradient_descent(30, -1, start, bowl.fun, bowl.grad, rate, momentum)
    assert_allclose(x, path, atol=1e-13)
    assert_allclose(f, np.sum(path**2, axis=1, keepdims=True), atol=1e-12)


@pytest.mark.parametrize(
    "method",
    [
        GD(1e-3, 0.9, nesterov=True),
        GD(1e-3, 0.9, dampened=True),
        GD(schedules.Cosine(1e-3, 10)),
        GD("backtracking"),
        GD("backtracking", 0.5),
        Adam(0.01),
        Newton(line_search=False),
        BFGS(),
        LBFGS(),
        LBFGS(memory=2),
    ],
    ids=repr,
)
def test_every_rule_matches_the_reference(method):
    model, start = reference.Function(3, rosen, rosen_der, rosen_hess), np.array([-1.2, 1, 0.5])
    options = {"tol": 0, "max_iter": 12, "record_path": True, "hess": rosen_hess}
    history = minimize(rosen, start, grad=rosen_der, method=method, **options).history
    if isinstance(method, Newton):
        path = reference.newton(model, 12, start)
    elif isinstance(method, BFGS | LBFGS):
        path = reference.quasi_newton(model, method, history.learning_rate, start, np.abs(start))
    else:
        path = reference.descend(model, method, 12, start)
    assert_allclose(history.path, path, atol=1e-8)


@pytest.mark.parametrize("method", SEARCHED)
def test_steps_descend_and_meet_the_strong_wolfe_conditions(method):
    path = minimize(rosen, START, grad=rosen_der, method=method, record_path=True).history.path
    for before, after in pairwise(path[:-2]):
        slope = rosen_der(before) @ (after - before)
        assert slope < 0
        assert rosen(after) <= rosen(before) + 1e-4 * slope
        assert abs(rosen_der(after) @ (after - before)) <= -0.9 * slope


@pytest.mark.parametrize("line_search", [True, False])
def test_newton_doubles_the_digits(line_search):
    result = minimize(
        lambda x: np.exp(x) - 2 * x,
        1.2,
        grad=lambda x: np.exp(x) - 2,
        hess=np.exp,
        method=Newton(line_search),
        record_path=True,
    )
    errors = np.abs(result.history.path - np.log(2))
    assert errors[4] < 1e-9
    assert (errors[1:5] <= 0.6 * errors[:4] ** 2).all()


@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize("derivatives", [0, 1, 2])
@pytest.mark.parametrize("kind", ["maximum", "saddle", "ridge to a saddle", "cross"])
def test_leaves_saddles_and_maxima(kind, derivatives, method):
    A = {"maximum": -np.eye(2), "cross": np.array([[0, 1.0], [1, 0]])}.get(kind, np.diag([1, -1.0]))
    result = minimize(
        lambda x: x @ A @ x / 2 + np.sum(x**4) / 4,
        [0.7 * (kind == "ridge to a saddle"), 0],
        grad=(lambda x: A @ x + x**3) if derivatives else None,
        hess=(lambda x: A + np.diag(3 * x**2)) if derivatives == 2 else None,
        method=method,
    )
    assert result.converged
    assert_allclose(np.abs(result.x), [0, 1] if "saddle" in kind else [1, 1], atol=1e-7)


@pytest.mark.parametrize(
    ("start", "end", "kind"),
    [([0.1, -0.2], [0, 0], "a maximum"), ([0.1, 1.3], [0, 1], "a saddle"), ([0, 0], [0, 0], "max")],
)
@pytest.mark.parametrize("has_hessian", [True, False])
def test_textbook_newton_says_where_it_is(has_hessian, start, end, kind):
    result = warned(
        lambda x: np.sum((x**2 - 1) ** 2),
        start,
        grad=lambda x: 4 * x * (x**2 - 1),
        hess=(lambda x: np.diag(12 * x**2 - 4)) if has_hessian else None,
        method=Newton(line_search=False),
    )
    assert result.status == "stalled"
    assert kind in result.message
    assert "method='auto'" in result.message
    assert_allclose(result.x, end, atol=1e-7)


def test_textbook_newton_on_a_singular_hessian():
    method = Newton(line_search=False)
    result = warned(lambda x: x, 1.0, grad=lambda x: 1, hess=lambda x: 0, method=method)
    assert "singular" in result.message


def test_a_run_that_cannot_leave_a_saddle_is_not_told_to_use_its_own_method():
    result = warned(lambda x: x @ x, [0, 0], grad=lambda x: 2 * x, hess=lambda x: np.diag([2, -2]))
    assert result.message.endswith("near a saddle point. Start elsewhere.")


@pytest.mark.parametrize("method", [GD(0.1), GD(0.1, 0.5), "gd"])
def test_descent_does_not_take_a_saddle_for_a_minimum(method):
    result = warned(
        lambda x: (x[0] - 1) ** 2 - x[1] ** 2,
        [3, 0],
        grad=lambda x: [2 * x[0] - 2, -2 * x[1]],
        method=method,
    )
    assert "saddle" in result.message


@pytest.mark.parametrize("method", [*SEARCHED, "gd", GD("backtracking")])
@pytest.mark.parametrize(
    "fun",
    [
        lambda x: x[0] + 2 * x[1],
        lambda x: -x @ x,
        lambda x: x[0] ** 2 - x[1] ** 2,
        lambda x: x[0] ** 3 + x[1] ** 2,
        lambda x: -np.exp(x[0]) + x[1] ** 2,
    ],
)
def test_unbounded(fun, method):
    assert warned(fun, [-1.0, 0.5], method=method).status == "diverged"


@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize(
    ("fun", "grad"),
    [
        (lambda x: -np.log(x[0]) + x[1] ** 2, lambda x: [-1 / x[0], 2 * x[1]]),
        (lambda x: np.log(x[0]) + x[1] ** 2, lambda x: [1 / x[0], 2 * x[1]]),
        (lambda x: -x[0] + x[1] ** 2, lambda x: [-1, 2 * x[1]]),
    ],
)
def test_slowly_unbounded(fun, grad, method):
    assert warned(fun, [1.0, 1.0], grad=grad, method=method).status == "diverged"


def test_a_rate_that_is_too_large():
    for max_iter in (40, 10_000):
        result = warned(np.square, 1.0, grad=lambda x: 2 * x, method=GD(1.5), max_iter=max_iter)
        assert result.status == "diverged"
        assert "lower learning rate" in result.message


@pytest.mark.parametrize("method", SEARCHED)
def test_a_plateau_is_no_minimum(method):
    result = warned(lambda x: 1 + np.exp(-x), 0.0, grad=lambda x: -np.exp(-x), method=method)
    assert result.status == "stalled"
    assert "flat" in result.message


def test_an_endless_valley_is_no_minimum(nist):
    """Rounding decides whether the bell finds the peak, or widens for ever into a constant."""
    case = next(case for case in nist.nonlinear_sets() if case.name == "Eckerle4")
    fun, grad = sum_of_squares(case.residual)
    for start in case.starts[0] * np.random.default_rng(0).normal(1, 1e-14, (20, 3)):
        with any_outcome():
            result = minimize(fun, start, grad=grad)
        assert result.converged == (result.fun < 1.000001 * fun(case.params))


@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize(
    ("fun", "start"),
    [
        (lambda x: np.sum(x**4), [1, -2]),
        (lambda x: (x[0] * x[1] - 2) ** 2, [3, 5]),
        (lambda x: (x[0] - 1) ** 2, [3, 5]),
        (lambda x: np.sum(np.maximum(x, 0) ** 2), [3, 5]),
        (lambda x: 0.0, [3, 5]),
    ],
)
def test_degenerate_minima(fun, start, method):
    result = minimize(fun, start, method=method)
    assert result.converged
    assert result.fun < 1e-15


@pytest.mark.parametrize("method", [*SEARCHED, "gd"])
@pytest.mark.parametrize(
    "error", [lambda g: -g, lambda g: g + 1, lambda g: 0 * g, lambda g: g - 0.01, lambda g: g + 1e3]
)
def test_a_wrong_gradient_is_named(error, method):
    def grad(x):
        g = 2 * (x - [1, 2, 3])
        g[1] = error(g[1])
        return g

    result = warned(lambda x: np.sum((x - [1, 2, 3]) ** 2), [5, 5, 5], grad=grad, method=method)
    assert result.status == "stalled" or method == "gd"  # descent may creep on to max_iter
    assert "gradient is wrong. Component 1 " in result.message


def test_a_wrong_hessian_only_slows_newton():
    result = minimize(
        lambda x: x @ x, [1, 2], grad=lambda x: 2 * x, hess=lambda x: [[9, 1], [1, 3]]
    )
    assert result.converged
    assert_allclose(result.x, 0, atol=1e-7)


def test_a_kink_or_an_edge_stalls():
    result = warned(lambda x: x if x >= 1 else np.inf, 3.0, grad=lambda x: 1.0)
    assert result.status == "stalled"
    assert result.x == pytest.approx(1)


@pytest.mark.parametrize("method", [*SEARCHED, "gd", GD("backtracking")])
@pytest.mark.parametrize("derivatives", [0, 1, 2])
@pytest.mark.parametrize("name", ["M2", "M5"])
def test_faults(faults, name, derivatives, method):
    case = faults[name]()
    start = case["x0"].copy()
    given = dict([("grad", case["grad"]), ("hess", case["hess"])][:derivatives])
    result = minimize(case["f"], start, method=method, **given)
    assert result.converged
    assert_allclose(result.x, case["x"], rtol=1e-7)
    assert_array_equal(start, case["x0"])


def test_fault_start_on_a_maximum(faults):
    case = faults["M3"]()
    result = minimize(case["f"], case["x0"], grad=case["grad"], hess=case["hess"])
    assert_allclose(np.abs(result.x), case["x"])


@pytest.mark.parametrize("method", [*SEARCHED, "gd"])
def test_fault_budget_ends_inside_a_line_search(faults, method):
    case = faults["M8"]()
    for budget in case["budgets"]:
        with any_outcome():
            result = minimize(
                case["f"], case["x0"], grad=case["grad"], method=method, max_iter=budget
            )
        assert result.n_iter <= budget
        assert result.fun == case["f"](result.x) <= case["f"](case["x0"])
        assert not result.converged or np.allclose(result.x, case["x"], rtol=1e-7)


@pytest.mark.parametrize("outside", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("method", [*SEARCHED, "gd"])
def test_non_finite_trials_shorten_the_step(method, outside):
    result = minimize(lambda x: 1e4 * x - np.log(x) if x > 0 else outside, 50.0, method=method)
    assert result.x == pytest.approx(1e-4, abs=1e-9)


@pytest.mark.parametrize("method", ["auto", "newton", "gd"])
def test_many_variables(method):
    weights, target = np.linspace(1, 50, 3000), np.sin(np.arange(3000))

    def both(x):
        return weights @ np.cosh(x - target), weights * np.sinh(x - target)

    result = minimize(both, np.zeros(3000), grad=True, method=method)
    assert result.converged
    assert_allclose(result.x, target, atol=1e-7)
    assert method != "auto" or result.method == LBFGS()


def test_auto_follows_the_derivatives():
    assert minimize(rosen, START).method == LBFGS(memory=6)
    assert minimize(rosen, START, hess=rosen_hess).method == Newton()


@given(st.integers(0, 2**32), st.integers(1, 12), st.sampled_from([*SEARCHED, "gd", "adam"]))
def test_converged_is_true_on_random_convex_functions(seed, n, method):
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((n + 2, n)) * 10 ** rng.uniform(-2, 2, n)
    target = rng.uniform(1, 3, n)
    with any_outcome():
        result = minimize(
            lambda x: (np.sum(np.hypot(1, r := A @ (x - target))), r / np.hypot(1, r) @ A),
            rng.standard_normal(n),
            grad=True,
            method=method,
            max_iter=2000,
        )
    assert result.converged or method in ("gd", "adam")
    assert not result.converged or np.allclose(result.x, target, rtol=1e-7, atol=0)


def test_stopping_options():
    options = {"grad": rosen_der, "record_path": True}
    assert warned(rosen, START, max_iter=3, **options).status == "max_iter"
    assert minimize(rosen, START, min_decrease=1e-2, **options).status == "small_decrease"
    stopped = minimize(rosen, START, callback=lambda state: state.iteration == 4, **options)
    assert (stopped.status, stopped.history.path.shape) == ("stopped", (5, 2))
    assert_array_equal(stopped.grad, rosen_der(stopped.x))
    for method in [*SEARCHED, "gd", Newton(line_search=False)]:
        assert minimize(rosen, START, method=method, tol=0, max_iter=150, **options).n_iter == 150
    loose = minimize(rosen, START, tol=1e-2, **options)
    assert loose.n_iter < minimize(rosen, START, **options).n_iter
    assert "n_eval" in repr(loose)


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize("seed", range(4))
def test_an_endless_trough(seed, method, has_gradient):
    rng = np.random.default_rng(seed)
    B, b = rng.standard_normal((2, 3)), rng.standard_normal(3) * 1000.0**-seed
    grad = (lambda x: B @ x @ B - b) if has_gradient else None
    result = warned(lambda x: np.sum((B @ x) ** 2) / 2 - b @ x, [1, 0, 0], grad=grad, method=method)
    assert result.status == "diverged" or seed > 1  # a slight slope may only stall


@pytest.mark.parametrize("method", SEARCHED)
@pytest.mark.parametrize("size", [1e-4, 1e-6, 1e-9])
def test_differences_follow_a_variable_that_shrinks(size, method):
    data = np.random.default_rng(0).normal(size, size / 10, 500)

    def fun(p):
        return 500 * np.log(p[1]) + np.sum((data - p[0]) ** 2) / (2 * p[1] ** 2)

    result = minimize(fun, [0, 1], method=method)
    assert result.converged
    assert_allclose(result.x, [data.mean(), data.std()], rtol=1e-6)


@pytest.mark.parametrize(
    ("fun", "grad", "start"),
    [
        (lambda x: 1 - np.exp(-((x - 8) ** 2)), None, 0.0),
        (lambda x: (x - 1e18) ** 2, None, 1.0),
        (np.exp, np.exp, 0.0),
    ],
)
def test_underflow_is_no_minimum(fun, grad, start):
    assert "flat" in warned(fun, start, grad=grad).message
