"""A fixed number of first-order steps at a given rate."""

import numpy as np
import pytest
from problems import regression, squared_objective
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDRegressor

import gdfast
from gdfast import GD, SGD, reference

EPOCHS = 5


def numba_sgd():
    @pytest.importorskip("numba").njit(fastmath=True)
    def epoch(X, y, order, coef, intercept, rate):
        for i in order:
            z = intercept
            for j in range(X.shape[1]):
                z += X[i, j] * coef[j]
            step = rate * (z - y[i])
            for j in range(X.shape[1]):
                coef[j] -= step * X[i, j]
            intercept -= step
        return intercept

    def solve(X, y, rate):
        rng, coef, intercept = np.random.default_rng(0), np.zeros(X.shape[1]), 0.0
        for _ in range(EPOCHS):
            intercept = epoch(X, y, rng.permutation(len(y)), coef, intercept, rate)
        return coef, intercept

    return solve


def sklearn_sgd(X, y, rate):
    model = SGDRegressor(
        penalty=None, learning_rate="constant", eta0=rate, max_iter=EPOCHS, tol=None, random_state=0
    ).fit(X, y)
    return model.coef_, model.intercept_[0]


def run(X, y, method, n_iter):
    model = gdfast.fit(X, y, method=method, max_iter=n_iter, tol=0)
    return model.coef, model.intercept


def run_reference(X, y, method, n_iter):
    model, rng = reference.LinearModel(X, y), np.random.default_rng(0)
    if isinstance(method, GD):
        x = reference.descend(model, method, n_iter)[-1]
    else:
        x = reference.sweep(model, method, (rng.permutation(len(y)) for _ in range(n_iter)))[-1]
    return x[1:], x[0]


def safe_rate(X):
    return 0.02 / (1 + np.mean(X[:1000] ** 2) * X.shape[1])


def assert_same_progress(X, y, answer, method, n_iter):
    """Contestants shuffle differently, so their losses agree only to the noise of the steps."""
    expected = squared_objective(X, y, *run(X, y, method, n_iter))
    assert expected < np.mean(y**2) / 2
    assert squared_objective(X, y, *answer) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ["gdfast", "SGDRegressor", "Numba loop"])
@pytest.mark.parametrize("columns", ["raw", "standardised"])
@pytest.mark.parametrize(
    ("n", "d", "target", "numba_target"),
    [(1_000_000, 20, 10, 2), (200_000, 100, 6, 2), (50_000, 500, 4, None)],
)
def test_epochs(race, n, d, target, numba_target, columns, name):
    X, y = regression(n, d, columns == "standardised")
    rate = safe_rate(X)
    if name == "gdfast":
        solve = lambda X, y, rate: run(X, y, SGD(rate), EPOCHS)  # noqa: E731
    else:
        solve = sklearn_sgd if name == "SGDRegressor" else numba_sgd()
    targets = {"scikit-learn": (target, ()), "Numba": (numba_target, ("Numba loop",))}
    work = f"5 shuffled SGD epochs, {n:,} x {d}, {columns}"
    answer = race(work, name, lambda: solve(X, y, rate), targets)
    assert_same_progress(X, y, answer, SGD(rate), EPOCHS)


@pytest.mark.parametrize("solve", [run, run_reference])
@pytest.mark.parametrize(
    ("work", "n", "d", "settings", "n_iter", "target"),
    [
        ("one SGD epoch", 20_000, 20, {}, 1, 50),
        ("5 epochs of 32-row momentum", 200_000, 100, {"batch_size": 32, "momentum": 0.9}, 5, 5),
    ],
)
def test_against_reference(race, work, n, d, settings, n_iter, target, solve):
    X, y = regression(n, d)
    method, name = SGD(safe_rate(X), **settings), "gdfast" if solve is run else "gdfast.reference"
    answer = race(
        f"{work}, {n:,} x {d}", name, lambda: solve(X, y, method, n_iter), {"all": (target, ())}
    )
    assert_same_progress(X, y, answer, method, n_iter)


def numpy_on_gram(X, y, method, n_iter):
    A = np.column_stack([np.ones(len(y)), X]) * np.sqrt(method.learning_rate / len(y))
    H, b = A.T @ A, y @ A * np.sqrt(method.learning_rate / len(y))
    x, velocity = np.zeros((2, len(b)))
    for _ in range(n_iter):
        velocity = method.momentum * velocity + H @ x - b
        x -= velocity
    return x[1:], x[0]


MOMENTUM = {"gdfast": run, "gdfast.reference": run_reference, "NumPy on the Gram": numpy_on_gram}


@pytest.mark.parametrize("name", MOMENTUM)
def test_momentum(race, name):
    X, y = load_digits(n_class=2, return_X_y=True)
    X, y, method = np.ascontiguousarray(X), y.astype(float), GD(3e-4, momentum=0.9)
    targets = {"reference": (10, ()), "same algorithm": (None, ("NumPy on the Gram",))}
    work = "1,000 momentum steps, 0/1 digits"
    coef, _ = race(work, name, lambda: MOMENTUM[name](X, y, method, 1000), targets)
    assert coef == pytest.approx(run_reference(X, y, method, 1000)[0], abs=1e-10)
