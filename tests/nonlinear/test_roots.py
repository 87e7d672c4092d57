"""`find_root`: the roots that it finds, and those that it must not claim."""

import mgh
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from gdfast import ConvergenceWarning, find_root, reference

ROOTS = {
    "square": (lambda x: x * x - 2, lambda x: 2 * x, 1, np.sqrt(2)),
    "flat start": (lambda x: (x * x - 4) * (x >= 0) - 4 * (x < 0), lambda x: 2 * x, 0, 2),
    "overshoots": (np.arctan, lambda x: 1 / (1 + x * x), 30, 0),
    "leaves the domain": (lambda x: np.log(x) - 1, lambda x: 1 / x, 30, np.e),
    "steep": (lambda x: np.cbrt(x - 1), lambda x: np.cbrt(x - 1) ** -2 / 3, 3, 1),
    "tiny": (
        lambda x: np.expm1(1e12 * x) - 1,
        lambda x: 1e12 * np.exp(1e12 * x),
        0,
        np.log(2) / 1e12,
    ),
    "huge": (lambda x: np.sqrt(x) - 1e10, lambda x: 0.5 / np.sqrt(x), 1, 1e20),
    "far": (lambda x: np.exp(x) - 2, np.exp, -30, np.log(2)),
    "double": (lambda x: (x - 1) ** 2, lambda x: 2 * (x - 1), 3, 1),
    "triple": (lambda x: (x - 1) ** 3, lambda x: 3 * (x - 1) ** 2, 3, 1),
    "double at zero": (np.square, lambda x: 2 * x, 3, 0),
    "already there": (np.sin, np.cos, 0, 0),
}


@pytest.mark.parametrize("factor", [1, 1e-30, -1e30])
@pytest.mark.parametrize("has_derivative", [True, False])
@pytest.mark.parametrize("name", ROOTS)
def test_one_equation(name, has_derivative, factor):
    fun, jac, start, root = ROOTS[name]
    slope = (lambda x: factor * jac(x)) if has_derivative else None
    result = find_root(lambda x: factor * fun(x), start, jac=slope)
    assert result.converged
    assert result.x == pytest.approx(root, rel=1e-13, abs=0 if root else 1e-13)
    assert result.fun == factor * fun(np.float64(result.x))


@pytest.mark.parametrize(
    ("fun", "root", "error"),
    [
        (lambda x: x * x - 2.2 * x + 1.21, 1.1, 1e-7),
        (lambda x: np.float32(x) ** 2 - np.float32(2), np.sqrt(2), 1e-6),
        (lambda x: (x + 1e8) - 1e8 - 0.1, 0.1, 1e-7),
    ],
)
def test_rounding_in_the_function(fun, root, error):
    result = find_root(fun, 3.0)
    assert result.converged
    assert result.x == pytest.approx(root, abs=error)


@pytest.mark.parametrize("has_derivative", [True, False])
@pytest.mark.parametrize(
    ("fun", "jac", "start"),
    [
        (lambda x: x**4 - x**2 + 2, lambda x: 4 * x**3 - 2 * x, 5e-4),
        (lambda x: x * x + 1, lambda x: 2 * x, 0),
        (lambda x: x * x + 1e-20, lambda x: 2 * x, 1),
        (lambda x: abs(x) + 1e-9, np.sign, 1),
        (lambda x: np.exp(-x), lambda x: -np.exp(-x), 0),
        (lambda x: np.exp(-x), lambda x: -np.exp(-x), 1000),
        (lambda x: np.exp(-x * x), lambda x: -2 * x * np.exp(-x * x), 0.01),
        (lambda x: 1 / x, lambda x: -(x**-2), 1),
        (lambda x: 1 / np.cos(x), lambda x: np.tan(x) / np.cos(x), np.pi / 2),
        (lambda x: x + np.copysign(1, x), lambda x: 1, 3),
        (lambda x: 1, lambda x: 0, 3),
    ],
)
def test_no_root_is_claimed_where_there_is_none(fun, jac, start, has_derivative):
    with pytest.warns(ConvergenceWarning) as caught:
        result = find_root(fun, start, jac=jac if has_derivative else None)
    assert len(caught) == 1
    assert not result.converged
    assert np.isfinite([result.x, result.fun]).all()


@pytest.mark.parametrize("has_derivative", [True, False])
@pytest.mark.parametrize(
    ("fun", "bracket", "root"),
    [
        (lambda x: x**3 - 2 * x + 2, (-5, 1), -1.7692923542386314),
        (lambda x: np.tanh(1e9 * (x - 0.3)), (1, 0), 0.3),
        (lambda x: (x - 1) ** 9, (-4, 3), 1),
        (lambda x: x**3, (-1, 2), 0),
        (lambda x: np.cbrt(x - 0.1), (-1, 2), 0.1),
        (lambda x: np.log(x) + 460, (0, 1e300), np.exp(-460)),
        (lambda x: np.arctan(x - 5), (-1e308, 1e308), 5),
        (lambda x: np.sin(x) / x - 0.5 + (x < 0), (-3, 3), 1.895494267033981),
        (lambda x: x - 2, (2, 3), 2),
        (lambda x: x - 3, (2, 3), 3),
    ],
)
def test_a_bracket_always_converges(fun, bracket, root, has_derivative):
    """The derivative is wrong on purpose: it may only slow the search."""

    def inside(x):
        assert min(bracket) <= x <= max(bracket)
        return fun(x)

    result = find_root(inside, bracket=bracket, jac=np.cos if has_derivative else None)
    assert result.converged
    assert result.x == pytest.approx(root, rel=1e-12, abs=0 if root else 1e-100)


@given(st.lists(st.floats(-5, 5), min_size=3, max_size=3), st.floats(-6, 6))
def test_cubics_in_a_bracket(roots, start):
    result = find_root(lambda x: np.prod(x - np.array(roots)), start, bracket=(-6, 6))
    assert result.converged
    assert np.abs(result.x - np.array(roots)).min() < 1e-12


@pytest.mark.parametrize(
    "fun",
    [
        np.tan,
        lambda x: 1 / (x - 1.5),
        lambda x: x - 1.3 + np.copysign(0.01, x - 1.3),
        lambda x: x - 1.3 + np.copysign(1e-8, x - 1.3),
    ],
)
def test_a_sign_change_is_not_always_a_root(fun):
    with pytest.warns(ConvergenceWarning, match="pole or a jump"):
        assert find_root(fun, bracket=(1, 2)).status == "stalled"


def test_a_gap_in_the_bracket():
    with pytest.warns(ConvergenceWarning, match="NaN inside the bracket"):
        find_root(lambda x: x * np.sqrt(x * x - 1), bracket=(-2, 3.5))


@pytest.mark.parametrize("units", [1, 1e12])
@pytest.mark.parametrize(
    "name",
    [
        "Rosenbrock",
        "Powell badly scaled",
        "Powell singular",
        "helical valley",
        "Brown almost linear",
        "boundary value",
        "integral equation",
        "Broyden tridiagonal",
        "Broyden banded",
        "trigonometric",
    ],
)
def test_systems(name, units):
    residual, start, _ = mgh.PROBLEMS[name]
    weights = np.r_[units, np.ones(len(start) - 1)]
    result = find_root(lambda x: weights * residual(x), start)
    assert result.converged
    assert_allclose(residual(result.x), 0, atol=1e-13)


def test_singular_and_inconsistent_systems():
    result = find_root(lambda x: [x[0] + x[1] - 2, 2 * (x[0] + x[1]) - 4], [5, 7])
    assert result.converged
    assert result.x.sum() == pytest.approx(2, rel=1e-14)
    with pytest.warns(ConvergenceWarning, match="no root here"):
        find_root(lambda x: [x[0] + x[1] - 2, x[0] + x[1] - 3], [5, 7])


def test_a_large_system():
    result = find_root(mgh.broyden_tridiagonal, -np.ones(450))
    assert_allclose(mgh.broyden_tridiagonal(result.x), 0, atol=1e-13)


def test_undamped_steps_match_the_reference():
    def fun(x):
        return np.array([x @ x - 4, np.exp(x[0]) - x[1]])

    def jac(x):
        return np.array([2 * x, [np.exp(x[0]), -1]])

    result = find_root(fun, [1, 2], jac=jac, tol=0, max_iter=8, record_path=True)
    assert_allclose(result.history.path, reference.newton_root(fun, jac, 8, np.array([1.0, 2])))
    assert_array_equal(result.grad, jac(result.x))
    assert_allclose(result.history.loss[:3], [np.hypot(*fun(x)) for x in result.history.path[:3]])


@pytest.mark.parametrize("has_derivative", [True, False])
def test_whole_steps_follow_the_textbook_rule(has_derivative):
    fun, jac = ROOTS["square"][:2]
    slope = jac if has_derivative else None
    result = find_root(fun, 0.1, jac=slope, line_search=False, record_path=True)
    assert result.history.path[1] == pytest.approx(10.05)
    assert_allclose(result.history.path, reference.newton_root(fun, jac, result.n_iter, 0.1))
    assert result.converged
    assert result.x == pytest.approx(np.sqrt(2), rel=1e-15)
    assert not result.method.line_search


def test_whole_steps_on_a_system():
    def jac(x):
        return np.array([[-20 * x[0], 10], [-1, 0]])

    options = {"jac": jac, "line_search": False, "record_path": True}
    result = find_root(mgh.rosenbrock, [-1.2, 1], tol=0, max_iter=6, **options)
    assert_allclose(result.history.path, reference.newton_root(mgh.rosenbrock, jac, 6, [-1.2, 1]))
    assert result.history.loss[1] > result.history.loss[0]


@pytest.mark.parametrize(
    ("fun", "start", "root"),
    [
        (lambda x: np.float32(x) ** 2 - np.float32(2), 3.0, np.sqrt(2)),
        (lambda x: (x + 1e8) - 1e8 - 0.1, 3.0, 0.1),
        (lambda x: (x - 1) ** 2, 3.0, 1),
        (np.square, 3.0, 0),
        (np.sin, 0.5, 0),
    ],
)
def test_whole_steps_end_at_noisy_and_multiple_roots(fun, start, root):
    result = find_root(fun, start, line_search=False)
    assert result.converged
    assert result.x == pytest.approx(root, abs=1e-6)


@pytest.mark.parametrize(
    ("fun", "jac", "start", "status"),
    [
        (lambda x: x**3 - 2 * x + 2, lambda x: 3 * x * x - 2, 0, "max_iter"),  # 0, 1, 0, 1, ...
        (np.cbrt, lambda x: np.cbrt(x) ** -2 / 3, 1, "diverged"),
        (np.log, np.reciprocal, 3, "diverged"),
        (lambda x: x * x - 2, lambda x: 2 * x, 0, "stalled"),
        (lambda x: np.exp(-x), lambda x: -np.exp(-x), 700, "stalled"),
    ],
)
def test_whole_steps_fail_as_the_textbook_says(fun, jac, start, status):
    with pytest.warns(ConvergenceWarning, match="line_search=True"):
        result = find_root(fun, start, jac=jac, line_search=False)
    assert result.status == status
    assert np.isfinite([result.x, result.fun]).all()


def test_faults(faults):
    case = faults["R1"]()
    with pytest.warns(ConvergenceWarning):
        assert not find_root(case["f"], case["x0"], jac=case["fprime"]).converged
    for name in ("R3", "R5"):
        case = faults[name]()
        start = np.copy(case["x0"])
        assert_allclose(find_root(case["f"], start, jac=case["fprime"]).x, case["root"], rtol=1e-14)
        assert_array_equal(start, case["x0"])


def test_shapes_args_and_callback():
    target = np.array([[4.0, 1], [1, 9]])
    result = find_root(lambda M, A: M @ M - A, 2 * np.eye(2), args=(target,))
    assert_allclose(result.x @ result.x, target)
    assert (result.fun.shape, result.grad.shape) == ((2, 2), (4, 4))
    assert find_root(np.arctan, 9.0, callback=lambda state: True).status == "stopped"


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, TypeError, "needs x0, a bracket"),
        ({"x0": -1}, ValueError, "fun is not finite at x0"),
        ({"x0": np.inf}, ValueError, "x0 has infinity"),
        ({"bracket": (2, 3)}, ValueError, "must change sign"),
        ({"bracket": (-1, 3)}, ValueError, "must change sign.*nan"),
        ({"bracket": (0.5, np.inf)}, ValueError, "two finite numbers"),
        ({"bracket": (0.5, 2), "x0": 3}, ValueError, "outside the bracket"),
        ({"bracket": (0.5, 2), "x0": [1, 1]}, ValueError, "bracket is for one equation"),
        ({"bracket": (0.5, 2), "line_search": False}, ValueError, "cannot keep to a bracket"),
        ({"x0": 1, "fun": lambda x: [x, x - 1]}, ValueError, "one number.*least_squares"),
        ({"x0": [1, 2], "fun": np.sum}, ValueError, "fun must return 2 numbers"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        find_root(**{"fun": np.log} | arguments)


def test_whole_steps_name_a_cycle_and_a_runaway():
    with pytest.warns(ConvergenceWarning, match="the steps cycle"):
        assert find_root(lambda x: x**3 - 2 * x + 2, 0.0, line_search=False).status == "max_iter"
    with pytest.warns(ConvergenceWarning, match="ran away"):
        assert find_root(np.arctan, 1.5, line_search=False).status == "diverged"
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        find_root(np.arctan, 1.5, line_search=False, max_iter=7)
