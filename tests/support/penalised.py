"""Small problems for penalties and paths, and a test of optimality that uses only NumPy."""

import numpy as np
from glm import flat

import gdfast
from gdfast import reference

EVERY_LOSS = ["squared", "logistic", "poisson", "gamma", "multinomial", gdfast.Huber(1.0)]


def table(loss="squared", n=120, d=6, seed=0, active=3):
    """Correlated columns in units far apart, of which a few matter."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, d))
    Z[:, 1:] += 0.6 * Z[:, :-1]
    z = Z[:, :active] @ np.resize([0.8, -0.6, 0.4], active) / np.sqrt(active / 3)
    X = Z * 10 ** rng.uniform(-1, 2, d) + rng.uniform(0, 30, d)
    return X, targets(loss, z, rng)


def targets(loss, z, rng):
    if loss == "logistic":
        return 1.0 * (rng.logistic(size=len(z)) < z)
    if loss == "poisson":
        return 1.0 * rng.poisson(np.exp(z / 2))
    if loss == "gamma":
        return rng.gamma(3, np.exp(z / 2) / 3)
    if loss == "multinomial":
        return (np.outer(z, [-1, 0, 1, 0.3]) + rng.gumbel(size=(len(z), 4))).argmax(axis=1)
    return z + rng.standard_normal(len(z))


def spreads(X, weight=None):
    mean = np.average(X, axis=0, weights=weight)
    return np.sqrt(np.average((X - mean) ** 2, axis=0, weights=weight))


def assert_optimal_within(model, X, y, loss, tolerance=1e-8, **options):
    """No feasible move of one parameter has a slope, per spread of its column, that is negative."""
    plain = reference.LinearModel(X, y, loss, **options)
    x = flat(model) if model.coef.ndim > 1 else np.r_[model.intercept, model.coef]
    value, gradient = plain.loss_and_gradient(x)
    assert ((plain.lower <= x) & (x <= plain.upper)).all()
    up = np.where(x < plain.upper, gradient + np.where(x >= 0, 1, -1) * plain.lasso, 0)
    down = np.where(x > plain.lower, gradient + np.where(x > 0, 1, -1) * plain.lasso, 0)
    sizes = plain.per_parameter(np.sqrt(np.mean(X**2, axis=0)) + 1e-300, 1)
    assert max((-up / sizes).max(), (down / sizes).max()) <= tolerance
    np.testing.assert_allclose(model.objective, value, rtol=1e-11)


def mean_loss(model, X, y, weight=None, offset=None):
    z = model.predict_linear(X, offset=offset, unseen="mean")
    if model.classes is not None:
        y = np.searchsorted(model.classes, y)
    return np.average(reference.loss_terms(model.loss, y, z)[0], weights=weight)
