"""The l1 penalty, judged by the optimality conditions."""

import numpy as np
import pytest
from glm import LOSSES, flat, options_for, simulate
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet

import gdfast
from gdfast import reference


def violation(X, y, model, **options):
    """The shortest subgradient, over l1."""
    plain = reference.LinearModel(X, y, **options)
    x, bound = flat(model), plain.l1 * plain.is_penalised
    value, gradient = plain.loss_and_gradient(x)
    assert model.objective == pytest.approx(value, rel=1e-11)
    excess = np.where(
        x == 0, np.maximum(np.abs(gradient) - bound, 0), gradient + bound * np.sign(x)
    )
    return np.abs(excess).max() / plain.l1


@pytest.mark.parametrize("shape", [(300, 12), (40_000, 8), (2_000, 45), (60, 400)])
@pytest.mark.parametrize("has_options", [False, True])
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
def test_proximal_newton(loss, has_options, shape):
    X, y = simulate(loss, *shape)
    X = (X + 0.5 * X[:, :1] + 1) * np.logspace(-2, 1, shape[1])
    options = (options_for(loss, len(y)) if has_options else {}) | {"loss": loss, "l1": 0.02}
    model = gdfast.fit(X, y, **options)
    assert (model.status, model.rank) == ("converged", None)
    assert 0 < np.count_nonzero(model.coef) < model.coef.size
    assert violation(X, y, model, **options) < 1e-6


@pytest.mark.parametrize(
    ("method", "tol"),
    [("gd", 1e-9), ("sgd", 1e-4), (gdfast.GD(0.05, 0.5), 1e-9), (gdfast.GD("backtracking"), 1e-9)],
)
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
def test_proximal_descent_finds_the_same_zeros(loss, method, tol):
    X, y = simulate(loss, 300, 3)
    X = np.c_[X, 0.1 * np.random.default_rng(1).standard_normal((300, 3))]
    best = gdfast.fit(X, y, loss=loss, l1=0.03)
    model = gdfast.fit(X, y, loss=loss, l1=0.03, method=method)
    assert model.converged
    assert model.objective <= best.objective * (1 + tol)
    assert (model.coef[..., 3:] == 0).all()


def test_agrees_with_scikit_learn():
    X, y = simulate("squared", 200, 20)
    peer = ElasticNet(alpha=0.1, l1_ratio=0.7, tol=1e-14).fit(X, y)
    assert_allclose(flat(gdfast.fit(X, y, l1=0.07, l2=0.03)), [peer.intercept_, *peer.coef_], 1e-9)


@pytest.mark.parametrize("l1", [1e-8, 1e-4, 1e-1])
@pytest.mark.parametrize("kind", ["copies", "dummies", "powers", "wide", "constant"])
def test_awkward_columns(kind, l1):
    X, y = simulate("squared", 80, 150 if kind == "wide" else 4)
    extra = {
        "copies": X[:, :4] * [1, 1, 2, -1],
        "dummies": np.eye(4)[X[:, :4].argmax(axis=1)],
        "powers": (2 + np.tanh(X[:, :1])) ** np.arange(1, 6),
        "constant": np.ones((80, 2)) * [0, 5],
    }
    X = np.c_[X, extra.get(kind, X[:, :0])]
    model = gdfast.fit(X, y, l1=l1)
    assert model.converged
    assert violation(X, y, model, l1=l1) * l1 < 1e-12 * np.abs(X).max()


def test_a_large_penalty_leaves_the_intercept():
    X, y = simulate("logistic")
    model = gdfast.fit(X, y, loss="logistic", l1=10, init="random")
    assert not model.coef.any()
    assert model.predict(X[0]) == pytest.approx(y.mean())
    assert model.history.grad_norm[-1] < 1e-5


@pytest.mark.parametrize("method", ["adam", "bfgs", "lbfgs"])
def test_methods_that_cannot_serve_it_say_so_first(method):
    with pytest.raises(ValueError, match="cannot serve an l1 penalty"):
        gdfast.fit(None, None, l1=0.1, method=method)
