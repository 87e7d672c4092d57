"""`covariance=True`, `maximize` and `max_eval`."""

import pickle

import numpy as np
import pytest
from helpers import any_outcome
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import rosen, rosen_der
from scipy.special import expit

from gdfast import GD, SGD, ConvergenceWarning, maximize, minimize

RNG = np.random.default_rng(0)
SAMPLE = RNG.normal(3, 2, 400)
TIMES = np.linspace(0, 1, 30)
LINE = 1 + 2 * TIMES + 0.1 * RNG.standard_normal(30)


def normal(p, data=SAMPLE):
    return len(data) * np.log(p[1]) + np.sum((data - p[0]) ** 2) / (2 * p[1] ** 2)


@pytest.mark.parametrize("constant", [0, 1e6])
@pytest.mark.parametrize("unit", [1e-6, 1, 1e5])
@pytest.mark.parametrize("mean", [0, 3])
def test_a_normal_sample_has_the_textbook_errors(mean, unit, constant):
    data = (SAMPLE - SAMPLE.mean() + mean) * unit
    result = minimize(lambda p: normal(p, data) + constant, [unit, unit], covariance=True)
    assert_allclose(result.stderr, data.std() / np.sqrt([400, 800]), rtol=1e-5)
    assert_allclose(result.hess @ result.cov, np.eye(2), atol=1e-9)
    assert "stderr" in repr(result)
    assert_array_equal(pickle.loads(pickle.dumps(result)).cov, result.cov)


@pytest.mark.parametrize("derivatives", [0, 1, 2])
def test_strongly_correlated_parameters(derivatives):
    rng = np.random.default_rng(1)
    X = np.c_[np.ones(500), rng.uniform(2000, 2020, 500), rng.normal(5e4, 1e4, 500)]
    y = rng.random(500) < expit(0.1 * (X[:, 1] - 2010))

    def hess(b):
        return X.T * (expit(X @ b) * expit(-X @ b)) @ X

    given = dict([("grad", lambda b: (expit(X @ b) - y) @ X), ("hess", hess)][:derivatives])
    result = minimize(
        lambda b: np.sum(np.logaddexp(0, X @ b) - y * (X @ b)), [0, 0, 0], covariance=True, **given
    )
    assert_allclose(result.cov, np.linalg.inv(hess(result.x)), rtol=1e-4)
    assert_allclose(result.hess, hess(result.x), rtol=1e-5)


@pytest.mark.parametrize(
    "slope", [lambda p: p[1] + p[2], lambda p: p[1] * p[2], lambda p: p[1] * np.exp(p[2])]
)
def test_parameters_that_the_data_cannot_tell_apart_get_no_error(slope):
    def fun(p):
        return np.sum((p[0] + slope(p) * TIMES - LINE) ** 2) / 0.02

    with pytest.warns(UserWarning, match=r"determine x\[1\], x\[2\], x\[3\], so"):
        result = minimize(fun, [0.5, 1, 1.5, 1], covariance=True)
    X = np.c_[np.ones(30), TIMES]
    assert result.converged
    assert result.stderr[0] == pytest.approx(0.1 * np.linalg.inv(X.T @ X)[0, 0] ** 0.5, rel=1e-4)
    assert np.isnan(result.stderr[1:]).all()


@pytest.mark.parametrize("least", [2.5, None])
def test_a_parameter_at_a_bound_is_taken_as_known(least):
    def fun(p):
        assert p[1] >= 2.5
        return normal(p)

    bounds = ([None, 2.5], [None, None if least else 2.5])
    result = minimize(fun, [0, 4], bounds=bounds, covariance=True)
    assert_allclose(result.stderr, [2.5 / 20, np.nan if least else 0], rtol=1e-5)


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7])
def test_a_parameter_beside_a_bound_keeps_its_error(gap):
    upper = SAMPLE.mean() + gap

    def fun(p):
        assert p[0] <= upper
        return normal(p)

    result = minimize(fun, [0, 4], bounds=([0, 0], [upper, 9]), covariance=True)
    assert_allclose(result.stderr, SAMPLE.std() / np.sqrt([400, 800]), rtol=1e-5)


def test_a_likelihood_in_powers_of_the_year_converges_without_a_gradient():
    t = np.linspace(-6, 6, 144)
    y = 280 + 32 * t + t * t + 44 * np.random.default_rng(0).standard_normal(144)
    X, squares = np.vander(1955 + t, 3, increasing=True), np.linalg.lstsq(np.vander(t, 3), y)[1]
    starts = [[300 + 3e-10 * k, 0, 0, 1] for k in range(60)]
    with any_outcome():
        runs = [minimize(lambda p: normal([X @ p[:3], p[3]], y), start) for start in starts]
    found = [run.fun for run in runs if run.converged]
    # The value is so noisy that rounding decides each run. Four in five converge, and the rest
    # stall beside the minimum. If falls that turn up were not followed, two in five would converge.
    assert len(found) >= 36
    assert_allclose(found, 72 * np.log(squares[0] / 144) + 72, rtol=0, atol=1e-6)


def test_a_mean_loss_has_the_errors_of_its_sum():
    def fun(p, rows):
        return normal(p, SAMPLE[rows]) / len(rows)

    result = minimize(fun, [0, 1], n_rows=400, covariance=True)
    assert_allclose(result.stderr, SAMPLE.std() / np.sqrt([400, 800]), rtol=1e-5)
    assert minimize(normal, [0, 1]).cov is None


def test_a_run_that_fails_has_no_errors():
    with pytest.warns(ConvergenceWarning):
        assert np.isnan(minimize(np.exp, 0.0, covariance=True).stderr)
    with pytest.warns(ConvergenceWarning, match="no standard errors, because the run has not"):
        assert np.isnan(minimize(normal, [0, 1], covariance=True, max_iter=1).stderr).all()


@pytest.mark.parametrize("method", ["auto", "newton", GD(1e-3)])
def test_maximize_mirrors_minimize(method):
    seen = []
    options = {"method": method, "bounds": (0.1, [2.5, 9]), "covariance": True}
    low = minimize(normal, [1, 1], **options)
    high = maximize(lambda p: -normal(p), [1, 1], callback=lambda s: seen.append(s.loss), **options)
    assert high.converged
    assert_array_equal(np.r_[high.x, high.stderr], np.r_[low.x, low.stderr])
    assert_array_equal(np.r_[high.fun, high.grad, *high.hess], -np.r_[low.fun, low.grad, *low.hess])
    assert_array_equal(high.history.loss, -low.history.loss)
    assert_array_equal(seen, high.history.loss[1:])


def test_maximize_speaks_of_the_function_as_it_was_given():
    assert maximize(lambda x: (-rosen(x), -rosen_der(x)), [0, 0], grad=True).converged
    with pytest.warns(ConvergenceWarning, match=r"from 1.0e\+0 to \d.* no maximum") as caught:
        maximize(np.square, 1.0)
    assert caught[0].filename == __file__
    with pytest.warns(ConvergenceWarning, match="gradient is 2, but differences give -2"):
        maximize(lambda x: -x * x, 1.0, grad=lambda x: 2 * x)
    with pytest.raises(ValueError, match="it is -inf"):
        maximize(np.log, 0.0)
    with pytest.raises(TypeError, match="maxiter"):
        maximize(np.sin, 0.0, maxiter=3)


@pytest.mark.parametrize("grad", [None, rosen_der])
@pytest.mark.parametrize("method", ["auto", "newton", "gd"])
def test_max_eval_is_never_passed(method, grad):
    options = {"grad": grad, "method": method, "bounds": (-2, [0.5, 2]), "record_path": True}
    whole = minimize(rosen, [-1.2, 1], **options)
    for limit in {1, 2, 5, 17, whole.n_eval // 2, *range(whole.n_eval - 6, whole.n_eval + 1)}:
        calls = []
        with any_outcome():
            result = minimize(
                lambda x, calls=calls: calls.append(1) or rosen(x),
                [-1.2, 1],
                max_eval=limit,
                **options,
            )
        assert result.n_eval == len(calls) == limit
        assert result.fun == rosen(result.x) == result.history.loss[-1]
        assert_array_equal(result.history.path, whole.history.path[: result.n_iter + 1])
        assert result.converged == (limit == whole.n_eval)
        assert result.converged or (result.status == "max_iter" and "max_eval" in result.message)


def test_max_eval_covers_epochs_and_errors():
    def fun(x, rows):
        return np.mean((x - SAMPLE[rows]) ** 2), 2 * np.mean(x - SAMPLE[rows])

    options = {"grad": True, "n_rows": 400, "method": SGD(0.1, 100), "tol": 0}
    assert minimize(fun, 0.0, max_eval=14, **options).n_iter == 2
    limit = minimize(normal, [0, 1]).n_eval + 3
    with pytest.warns(UserWarning, match="too few calls"):
        assert minimize(normal, [0, 1], covariance=True, max_eval=limit).n_eval == limit
    with pytest.raises(ValueError, match="max_eval must be at least 1"):
        minimize(normal, [0, 1], max_eval=0)
