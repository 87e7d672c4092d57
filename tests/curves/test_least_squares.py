"""`least_squares`: the minima that it finds, their errors, and those that it must not claim."""

import math
import os
import pickle

import mgh
import numpy as np
import pytest
import random_curves
from helpers import any_outcome
from numpy import exp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize
from scipy.integrate import solve_ivp

from gdfast import ConvergenceWarning, least_squares
from gdfast._linalg.damped import bounded_step

T = np.linspace(0, 1, 20)
RNG = np.random.default_rng(0)
NOISE = 0.01 * RNG.standard_normal(20)


def growth(p):
    return p[0] * exp(p[1] * T) - exp(T) - NOISE


def growth_jacobian(p):
    return np.c_[exp(p[1] * T), p[0] * T * exp(p[1] * T)]


def errors_at(jacobian, residuals):
    m, n = jacobian.shape
    return np.sqrt(
        np.diag(np.linalg.inv(jacobian.T @ jacobian)) * (residuals @ residuals) / (m - n)
    )


BEST = optimize.least_squares(growth, [1, 1], growth_jacobian, ftol=1e-15, xtol=1e-15, gtol=1e-15)
ERRORS = errors_at(BEST.jac, BEST.fun)


def test_nist(nist):
    for case in nist.nonlinear_sets():
        for start in case.starts:
            result = least_squares(case.residual, start)
            assert result.converged, case.name
            assert nist.correct_digits(result.x, case.params) >= 4, case.name
            # The residuals of Lanczos1 are rounding, and so are its errors after two digits.
            wanted = 2 if case.name == "Lanczos1" else 4
            assert nist.correct_digits(result.stderr, case.stderr) >= wanted, case.name


@pytest.mark.parametrize("name", mgh.PROBLEMS)
def test_more_garbow_hillstrom(name):
    residuals, start, minima = mgh.PROBLEMS[name]
    result = least_squares(residuals, start)
    assert result.converged
    assert mgh.is_solved(result.fun @ result.fun, minima)


def check_random_problems(seeds, share_converged=0.98):
    n_converged = 0
    for seed in seeds:
        problem = random_curves.draw(seed)
        jac = None if seed % 3 else problem.jacobian
        with any_outcome():
            bounds = problem.lower, problem.upper
            result = least_squares(problem.inside_only, problem.start, jac=jac, bounds=bounds)
        assert_array_equal(result.fun, problem.residuals(result.x))
        assert not result.converged or random_curves.excess(problem, result.x) < 1e-9, seed
        n_converged += result.converged
    assert n_converged >= share_converged * len(seeds)


def test_random_problems_in_boxes():
    check_random_problems(range(150))


@pytest.mark.parametrize("seed", [8828, 9273])
def test_a_valley_in_which_ever_larger_terms_cancel_has_no_minimum(seed):
    """Two exponentials merge in the first, and a peak widens into a parabola in the second."""
    problem = random_curves.draw(seed)
    bounds = problem.lower, problem.upper
    with pytest.warns(ConvergenceWarning, match="runs away|valley|max_iter"):
        least_squares(problem.inside_only, problem.start, bounds=bounds)


def test_a_peak_that_misses_the_points_is_no_minimum():
    check_random_problems([13965, 14278, 17193], share_converged=0)


def test_the_error_of_differences_hides_no_gain_in_an_ill_conditioned_fit():
    check_random_problems([1439])


def test_a_bound_just_beside_zero_hides_no_slope():
    result = least_squares(lambda x: [x - 1, x - 3], -1, bounds=(-1e-20, None))
    assert result.x == pytest.approx(2)
    check_random_problems([19743, 23957])


@pytest.mark.slow
def test_more_random_problems_in_boxes():
    check_random_problems(range(1000, 1000 + int(os.environ.get("GDFAST_TEST_PROBLEMS", 800))))


@pytest.mark.parametrize("seed", range(20))
def test_the_step_in_a_box_is_that_of_an_active_set_solver(seed):
    rng = np.random.default_rng(seed)
    n, damping = rng.integers(1, 25), rng.choice([0, 0.1])
    A = rng.standard_normal((30, n)) + 3 * rng.standard_normal((30, 1))
    r, (lower, upper) = 5 * rng.standard_normal(30), [[-1], [1]] * rng.choice([0.01, 0.5], (2, n))
    lower[::3] = 0
    stacked = np.r_[A, np.sqrt(damping) * np.eye(n)], np.r_[-r, np.zeros(n)]
    expected = optimize.lsq_linear(*stacked, (lower, upper), "bvls", tol=1e-14).x
    assert_allclose(bounded_step(A.T.copy(), r, lower, upper, damping), expected, atol=1e-10)


@pytest.mark.parametrize(
    ("residuals", "start", "units", "accuracy"),
    [
        (growth, [2, 2], 1, 1e-4),
        (growth, [1e-12, 1e-12], 1, 1e-4),
        (growth, [0, 0], 1, 1e-4),
        (lambda p: 1e200 * growth(p), [2, 2], 1, 1e-4),
        (lambda p: 1e20 * growth(p / [1e20, 1]), [1, 1], [1e20, 1], 1e-4),
        (lambda p: growth(p * [1e20, 1]), [1, 1], [1e-20, 1], 1e-4),
        (lambda p: (1e9 + growth(p)) - 1e9, [2, 2], 1, 0.05),
        (lambda p: growth(p.astype(np.float32)).astype(np.float32), [2, 2], 1, 0.1),
        (lambda p: np.round(growth(p), 5), [2, 2], 1, 0.3),
        (lambda p: growth(p) + np.sqrt(1.3 - p[1]) * 0, [0.1, 0], 1, 1e-4),
    ],
)
def test_units_starts_rounding_and_nan_change_nothing(residuals, start, units, accuracy):
    """The accuracy is in standard errors."""
    result = least_squares(residuals, start)
    assert result.converged
    assert np.abs((result.x / units - BEST.x) / ERRORS).max() < accuracy
    assert_allclose(result.stderr / units, ERRORS, rtol=max(accuracy / 10, 1e-4))


def test_a_large_offset_in_an_unknown():
    seconds = np.linspace(-50, 50, 20)

    def pulse(p, origin):
        return p[0] * exp(-0.5 * ((origin + seconds - p[1]) / p[2]) ** 2)

    y = pulse([3, 4, 9], 0) + NOISE
    plain = optimize.least_squares(lambda p: pulse(p, 0) - y, [2, 0, 12], ftol=1e-14)
    result = least_squares(lambda p: pulse(p, 1.7e9) - y, [2, 1.7e9, 12])
    assert_allclose(result.x - [0, 1.7e9, 0], plain.x, rtol=1e-4)
    assert_allclose(result.stderr, errors_at(plain.jac, plain.fun), rtol=1e-3)


@pytest.mark.parametrize(
    ("residuals", "start", "bounds", "least"),
    [
        (lambda x: [x[0] - 1, x[1], 2 * x[1] ** 2 - 1], [5, 0], None, 7 / 16),  # a saddle ahead
        (lambda x: [x, 2 * x * x - 1], 0, None, 7 / 16),  # a maximum
        (lambda x: [x, 2 * x * x - 1], 0, (0, 1), 7 / 16),  # the same, at a bound
        (lambda x: [x, 2 * x * x - 1], 0, (-1, 0), 7 / 16),
        (lambda x: x**3 + 1, 0, None, 0),
        (np.abs, 1, None, 0),
        (np.sqrt, 1, None, 0),
        (lambda x: x.prod() - 2, [0, 0, 0], None, 0),
        (lambda x: x * x, 1, None, 0),
        (lambda x: (x - 1) ** 3, 3, None, 0),
        (lambda x: x * x + 1, 3, None, 1),
        (lambda x: [max(x[0], 0), x[1] - 1, x[1] + 1], [2, 3], None, 2),
        (lambda x: np.maximum(x - [1, 2], 0), [2, 3], None, 0),
        (lambda x: x @ x - 1, [3, 0.1], None, 0),
        (lambda x: np.sqrt(x) + 1, 3, (0, None), 1),
        (lambda x: np.log(x) + 46, 1, None, 0),
        (lambda p: p[0] * (1 - exp(-p[1] * T)) - 2 * (1 - exp(-3 * T)), [1, 1e5], None, 0),
        (
            lambda p: p[0] * exp(-((T - p[1]) ** 2) * p[2]) - exp(-((T - 0.5) ** 2) * 9),
            [1, 30, 9],
            None,
            0,
        ),
        (lambda p: [math.log(p[0]) + math.log(p[1]) - k for k in (1, 3)], [1, 1], None, 2),
        (lambda p: [0 * math.exp(p[0]) + p[1] - k for k in (1, 3)], [1, 1], None, 2),
        (lambda x: [exp(-x), 1], 0, (0, 1e4), 1),  # it fades all the way to a bound
        (lambda x: [1, 2], [1], None, 5),
        (lambda x: x - 3, [1, 2], (2, 2), 2),
    ],
)
def test_singular_points_and_plateaus_lead_to_the_minimum(residuals, start, bounds, least):
    result = least_squares(residuals, start, bounds=bounds)
    assert result.converged
    assert np.sum(np.square(result.fun)) == pytest.approx(least, rel=1e-10, abs=1e-24)


def test_each_row_is_solved_to_its_own_rounding():
    result = least_squares(lambda x: [x[0] - 1e12, x[1] ** 2 - 2e-8], [1, 1])
    assert_allclose(np.abs(result.x), [1e12, np.sqrt(2e-8)], rtol=1e-10)
    result = least_squares(lambda x: [1e12 * (x.sum() - 1), x[0] - 2, x[1] - 3], [0, 0])
    assert_allclose(result.x, [0, 1], atol=1e-3)


@pytest.mark.parametrize(
    ("residuals", "start", "cause"),
    [
        (lambda x: exp(-x), 0, "x runs away"),
        (lambda x: 1 - np.tanh(x), 0, "x runs away"),
        (lambda x: [exp(x[0]), x[1] - 1, x[1] + 1], [0, 3], r"x\[0\] runs away"),
        (lambda x: [exp(x[0]) + 1, x[1] - 1], [0, 3], r"x\[0\] runs away"),
        # This valley leads to the kink at p[1] = 0, and rounding decides how near a run comes.
        (lambda p: p[0] * (1 - exp(-abs(p[1]) * T)) - T - T * T, [1, 1], "runs away|valley|kink"),
        (lambda p: 1 / (1 + exp(-p[0] - p[1] * T)) - (T > 0.5), [0, 1], "Stalled"),
        (lambda x: 1 / x, 1, "runs away|valley"),
        (lambda x: [x[0] * x[1] - 1, x[1]], [1, 1], "Raise max_iter|valley"),
        (lambda x: [10 * abs(x[1] - x[0] ** 2) + 1, x[0] - 1], [-1.2, 1], "kink"),
        (lambda x: x - 3 if x < 2 else 1e10, 0, "jump"),
        (lambda x: np.sqrt(x) + 1, 3, "give that as bounds"),
        (lambda p: growth(p) + RNG.normal(0, 0.01, 20), [2, 2], "random"),
    ],
)
def test_no_minimum_is_claimed_where_there_is_none(residuals, start, cause):
    with pytest.warns(ConvergenceWarning, match=cause) as caught:
        result = least_squares(residuals, start)
    assert len(caught) == 1
    assert not result.converged
    assert np.isfinite(np.r_[result.x, result.fun]).all()
    assert np.isnan(result.stderr).all()


def test_jacobians_right_wrong_and_undefined():
    result = least_squares(growth, [2, 2], jac=growth_jacobian)
    assert_allclose([result.x, result.stderr], [BEST.x, ERRORS], rtol=1e-5)
    assert result.n_eval <= result.n_iter + 6
    with pytest.warns(ConvergenceWarning, match=r"jac for x\[1\] disagrees"):
        least_squares(growth, [2, 2], jac=lambda p: growth_jacobian(p) * np.c_[T**0, T])
    result = least_squares(growth, [2, 2], jac=lambda p: growth_jacobian(p) * (T / T)[:, None])
    assert_allclose(result.x, BEST.x, rtol=1e-6)


def test_spare_unknowns_are_named_and_spoil_no_other_error():
    result = least_squares(lambda p: growth([p[0] * exp(p[1]), p[2]]), [1, 2, 3, 4])
    assert result.converged
    assert "x[0], x[1] and x[3]" in result.message
    assert_allclose(result.stderr, [np.nan, np.nan, ERRORS[1], np.nan], rtol=1e-5)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))]
)
def test_lotka_volterra_at_default_tolerances(seed):
    times, truth, rng = (
        np.linspace(0, 15, 40),
        np.r_[1.1, 0.4, 0.4, 0.1],
        np.random.default_rng(seed),
    )

    def simulate(p, **tolerances):
        def change(t, z):
            return p[0] * z[0] - p[1] * z[0] * z[1], p[3] * z[0] * z[1] - p[2] * z[1]

        return solve_ivp(change, (0, 15), [10, 5], t_eval=times, **tolerances).y.ravel()

    tight = {"rtol": 1e-9, "atol": 1e-9, "method": "DOP853"}
    y = simulate(truth, **tight) + 0.3 * rng.standard_normal(80)
    start = truth * exp(0.1 * rng.standard_normal(4))
    result = least_squares(lambda p: simulate(p) - y, start)
    peer = optimize.least_squares(lambda p: simulate(p) - y, start, max_nfev=60)
    exact = optimize.least_squares(lambda p: simulate(p, **tight) - y, truth, diff_step=1e-5)
    errors = errors_at(exact.jac, exact.fun)
    assert result.converged
    assert result.fun @ result.fun <= 1.02 * 2 * peer.cost  # the size of the solver's own noise
    assert np.abs((result.x - exact.x) / errors).max() < 2  # The solver biases it by about 1.
    assert_allclose(result.stderr, errors, rtol=0.3)


def test_many_unknowns_with_bounds():
    rng = np.random.default_rng(0)
    A, b = rng.standard_normal((300, 100)), rng.standard_normal(300)
    result = least_squares(lambda x: A @ x - b, np.ones(100), bounds=(0, None))
    assert result.converged
    assert_allclose(result.x, optimize.nnls(A, b)[0], atol=1e-6)


def test_shapes_args_history_and_stopping():
    target = np.array([[4.0, 1], [1, 9]])
    result = least_squares(lambda M, A: M @ M - A, 2 * np.eye(2), args=(target,), record_path=True)
    assert_allclose(result.x @ result.x, target)
    assert (result.fun.shape, result.grad.shape, result.stderr.shape) == ((2, 2), (4, 4), (2, 2))
    assert result.history.path.shape == (result.n_iter + 1, 2, 2)
    assert_allclose(result.history.loss[0], np.linalg.norm(4 * np.eye(2) - target))
    assert "LevenbergMarquardt()" in repr(pickle.loads(pickle.dumps(result)))
    assert least_squares(lambda x: [x - 1, x - 3], 0).stderr == pytest.approx(1)
    assert least_squares(growth, [2, 2], callback=lambda state: True).status == "stopped"
    assert least_squares(growth, [2, 2], tol=0, max_iter=40).n_iter == 40
    with pytest.warns(ConvergenceWarning, match="after 1 iteration"):
        assert least_squares(growth, [2, 2], max_iter=1).status == "max_iter"


@pytest.mark.parametrize(
    ("residuals", "start"), [(growth, [2, 2]), (lambda p: growth([p[0] * p[1], p[2]]), [1, 2, 3])]
)
def test_max_eval_is_never_passed(residuals, start):
    needed = least_squares(residuals, start).n_eval
    assert least_squares(residuals, start, max_eval=needed).converged
    for limit in {1, 2, 5, needed // 2, 3 * needed // 4, needed - 1}:
        calls = []
        with pytest.warns(ConvergenceWarning, match="reached max_eval"):
            result = least_squares(
                lambda p, calls=calls: calls.append(1) or residuals(p), start, max_eval=limit
            )
        assert (result.status, result.n_eval, len(calls)) == ("max_iter", limit, limit)
        assert_array_equal(result.fun, residuals(result.x))
        assert result.history.loss[-1] == pytest.approx(np.linalg.norm(result.fun))
        assert np.isnan(result.stderr).all()


@pytest.mark.parametrize("slope", [1.01, 1.05, 1.09])
def test_residuals_that_fade_until_they_underflow_are_no_minimum(slope):
    with pytest.warns(ConvergenceWarning, match="Stalled"):
        least_squares(lambda p: 1 / (1 + exp(-p[0] - p[1] * T)) - (T > 0.5), [0, slope])


def test_an_unknown_that_grows_until_the_iterations_run_out_is_named():
    with pytest.warns(ConvergenceWarning, match=r"x\[1\] has grown over a thousandfold"):
        least_squares(lambda x: [x[0] - 1, 1 / x[1]], [0, 1], max_iter=30)


def test_calls_are_counted_and_may_keep_or_change_their_argument():
    seen, out, start = [], np.empty(20), np.array([2.0, 2])

    def residuals(p):
        seen.append(p)
        out[:], p[:] = growth(p), np.nan
        return out

    result = least_squares(residuals, start)
    assert_allclose(result.x, BEST.x, rtol=1e-6)
    assert (result.n_eval, start.tolist()) == (len(seen), [2, 2])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x0": [1, np.nan]}, ValueError, "x0 has NaN"),
        ({"x0": [1, 1e4]}, ValueError, "not finite at x0: entry 2 is inf"),
        ({"residuals": None}, TypeError, "residuals must be a function"),
        ({"residuals": lambda p: None}, TypeError, "must return real numbers"),
        ({"residuals": lambda p: []}, ValueError, "no numbers"),
        ({"residuals": lambda p: p * 1j}, TypeError, "complex"),
        ({"residuals": lambda p: np.ones(2 + (p[0] != 2))}, ValueError, "must return 2 numbers"),
        ({"residuals": lambda p: growth(p) if p[0] == 2 else 1 / 0}, ZeroDivisionError, "zero"),
        ({"jac": "2-point"}, TypeError, "jac must be a function"),
        ({"jac": lambda p: growth_jacobian(p).T}, ValueError, r"shape \(20, 2\)"),
        ({"bounds": (1, 0)}, ValueError, "bounds cross"),
        ({"tol": -1}, ValueError, "tol must be"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        least_squares(**{"residuals": growth, "x0": [2, 2]} | arguments)
