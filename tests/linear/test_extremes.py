"""Units, penalties and shapes at the edge of what is supported, each with its right answer."""

import numpy as np
import oracle
import pytest
from checks import check_fit
from helpers import any_outcome, exact_solution, regression
from numpy.testing import assert_allclose
from random_fits import draw
from random_functions import check_minimize

import gdfast
from gdfast import Huber


@pytest.mark.parametrize("unit", [1e-100, 1e-18, 1e18])
@pytest.mark.parametrize(("n", "l1"), [(200, 0), (30_000, 0), (30_000, 1e-12)])
def test_a_rare_column_in_extreme_units(n, l1, unit):
    """The rows from which the first units are taken show nothing of it."""
    x, y = np.zeros(n), 1.0 + np.arange(n) % 2
    x[[1, 2]], y[[1, 2]] = unit, [30, 50]
    model = gdfast.fit(x, y, loss="gamma", l1=l1 * unit)
    assert_allclose(model.predict([0, unit]), [1.5, 40], rtol=1e-6)


def test_a_rare_target_in_tiny_units():
    x, y = np.arange(200) % 2, np.zeros(200)
    y[1:6:2] = 1e-40
    model = gdfast.fit(x, y, loss=Huber(1e-41))
    assert_allclose(model.predict([1]), 3e-41 / 97, rtol=1e-7)


@pytest.mark.parametrize("unit", [1e-100, 1e-12, 1e12, 1e100])
def test_separated_counts_of_any_size(unit):
    x, y = np.array([0, 0, 0, 1, 1]), np.array([1, 2, 6, 0, 0]) * unit
    with pytest.warns(gdfast.ConvergenceWarning, match="separated"):
        model = gdfast.fit(x, y, loss="poisson")
    assert_allclose(model.predict([0, 1]) / unit, [3, 0], atol=1e-7)


def test_a_ridge_on_wide_columns_of_very_different_sizes():
    X, y = regression(3, 4)
    X *= [1e9, 1e-8, 1e50, 1e78]
    model = gdfast.fit(X, y, l2=1e99, fit_intercept=False)
    expected = exact_solution(X, y, 1e99, fit_intercept=False, digits=400)[2]
    assert model.objective == pytest.approx(expected, rel=1e-12)


def test_a_lasso_on_timestamps_without_an_intercept():
    """The columns are parallel to nine digits, and so a Hessian shows nothing between them."""
    X, y = regression(50, 3)
    X += 1e9
    model = gdfast.fit(X, y, l1=1e-12, fit_intercept=False)
    assert_allclose(model.coef, exact_solution(X, y, fit_intercept=False)[1], rtol=1e-5)


def test_a_faint_penalty_on_separated_data():
    X = regression(20, 2)[0]
    model = gdfast.fit(X, X[:, 0] > 0, loss="logistic", l1=1e-280)
    assert model.converged
    assert model.objective < 1e-20
    assert model.predict_class(X).tolist() == (X[:, 0] > 0).tolist()


@pytest.mark.skipif(not oracle.IS_AVAILABLE, reason="needs a wider long double")
@pytest.mark.parametrize(
    ("seed", "status"),
    [
        pytest.param(485, "converged", id="an offset inflates the baseline"),
        pytest.param(506, "converged", id="a faint penalty on partly separated data"),
        pytest.param(6038, "converged", id="the last step would raise the objective"),
        pytest.param(1977, "converged", id="a ridge overflows in the columns' units"),
        pytest.param(671, "diverged", id="textbook steps overflow in the user's units"),
        pytest.param(6744, "converged", id="the textbook start is far worse than the baseline"),
        pytest.param(2333, "converged", id="sweeps undo the solves of a wide lasso"),
        pytest.param(7932, "converged", id="sweeps undo the solves of a small lasso"),
        pytest.param(1645, "converged", id="a lasso on classes and parallel columns"),
        pytest.param(9796, "converged", id="a lasso too faint to hold the classes"),
        pytest.param(12536, "separated", id="a column is empty in the rows that are held"),
        pytest.param(15837, "separated", id="huge coefficients on rows with no curvature"),
    ],
)
def test_a_drawn_problem(seed, status):
    assert check_fit(draw(seed)).status == status


@pytest.mark.parametrize("method", ["auto", "bfgs", "newton"])
@pytest.mark.parametrize("floor", [0, 1, -50])
@pytest.mark.parametrize("start", [[1.0], [0.3, -2, 1.5]])
def test_an_endless_slope_is_no_minimum_without_a_gradient(start, floor, method):
    with pytest.warns(gdfast.ConvergenceWarning):
        result = gdfast.minimize(
            lambda x: np.log(1 + np.exp(x)).sum() + floor, start, method=method
        )
    assert result.status == "stalled"
    assert result.fun == pytest.approx(floor, abs=1e-10)


@pytest.mark.parametrize("seed", [59, 127, 180, 210, 517, 628])
def test_a_drawn_slope_stalls(seed):
    assert check_minimize(seed).status == "stalled"


# The values of log(1 + exp(u)) end in a staircase. With mixed variables, as for seeds 59 and 127,
# the rounding of BLAS decides whether a run ends on a stair or at its edge.
@pytest.mark.parametrize("seed", [180, 210, 517, 628])
def test_a_drawn_slope_ends_on_a_plateau(seed):
    assert "flat to rounding" in check_minimize(seed).message


@pytest.mark.parametrize("has_gradient", [False, True])
def test_a_kink_away_from_the_minimum_is_not_converged(has_gradient):
    rng, kinks = np.random.default_rng(0), 0
    for _ in range(60):
        A, start = rng.standard_normal((3, 3)), rng.standard_normal(3)
        with any_outcome():
            result = gdfast.minimize(
                lambda x, A: np.abs(A @ x).sum(),
                start,
                grad=(lambda x, A: np.sign(A @ x) @ A) if has_gradient else None,
                args=(A,),
                max_iter=100,
            )
        assert not result.converged or result.fun < 1e-7
        kinks += "at a kink" in result.message
    assert kinks


@pytest.mark.parametrize("draw", [1338, 1413, 1492])
def test_a_kink_just_beside_the_point_is_no_sharp_minimum(draw):
    *A, start = np.random.default_rng(0).standard_normal((1500, 4, 3))[draw]
    with any_outcome():
        result = gdfast.minimize(lambda x: np.abs(np.array(A) @ x).sum(), start, max_iter=100)
    assert not result.converged or result.fun < 1e-7


def test_a_narrow_bowl_is_no_kink():
    result = gdfast.minimize(
        lambda x: np.hypot(1e-7, x - 1), 3.0, grad=lambda x: (x - 1) / np.hypot(1e-7, x - 1)
    )
    assert result.x == pytest.approx(1, abs=1e-8)


def test_a_wide_bowl_around_zero_is_no_plateau():
    result = gdfast.minimize(
        lambda x: (x / 2**21) ** 2 / 2 - 50,
        2.0**21,
        grad=lambda x: x / 2**42,
        hess=lambda x: 2.0**-42,
    )
    assert (result.converged, result.x) == (True, 0)


@pytest.mark.parametrize("shape", [np.expm1, np.sinh, lambda u: u**3 + u])
def test_a_root_with_one_variable_in_tiny_units(shape):
    units, mixing = np.array([1e-12, 1]), np.array([[1, 0.5], [-0.5, 1]])
    result = gdfast.find_root(lambda x: shape(mixing @ (x / units - [2, 3])), [1, 2.5] * units)
    assert_allclose(result.x / units, [2, 3], rtol=1e-8)


def test_a_minimum_with_one_variable_in_tiny_units():
    units, mixing = np.array([1e-12, 1]), np.array([[1, 0.5], [-0.5, 1]])

    def u(x):
        return mixing @ (x / units - [2, 3])

    result = gdfast.minimize(
        lambda x: np.cosh(u(x)).sum(),
        [1, 2.5] * units,
        grad=lambda x: np.sinh(u(x)) @ mixing / units,
        method="newton",
    )
    assert_allclose(result.x / units, [2, 3], rtol=1e-8)


def test_a_function_defined_at_one_point_has_no_nan_in_its_jacobian():
    with pytest.warns(gdfast.ConvergenceWarning):
        result = gdfast.find_root(lambda x: 1.0 if x == 2 else np.nan, 2.0)
    assert (result.status, result.x, result.grad) == ("stalled", 2, 0)
