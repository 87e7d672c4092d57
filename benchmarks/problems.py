"""Synthetic data for the benchmarks, and optima that do not come from gdfast."""

from functools import lru_cache

import numpy as np
from scipy import linalg, signal


def columns(n, d, standardised, rng):
    """Gaussian columns with neighbours correlated 0.7, and the same as users would get them."""
    noise = rng.standard_normal((n, d))
    noise[:, 0] /= np.sqrt(1 - 0.7**2)
    Z = np.ascontiguousarray(signal.lfilter([np.sqrt(1 - 0.7**2)], [1, -0.7], noise, axis=1))
    shift, scale = rng.uniform(0, 3, d), 10 ** rng.uniform(-1, 2, d)
    return Z, Z if standardised else (Z + shift) * scale


@lru_cache(maxsize=1)
def regression(n, d, standardised=False):
    rng = np.random.default_rng([n, d])
    Z, X = columns(n, d, standardised, rng)
    return X, Z @ rng.standard_normal(d) / np.sqrt(d) + 1 + 0.5 * rng.standard_normal(n)


def squared_objective(X, y, coef, intercept):
    return np.mean((X @ coef + intercept - y) ** 2) / 2


def squared_optimum(X, y):
    spread = X.std(axis=0)
    A = (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)
    return squared_objective(A, y, linalg.lstsq(A, y - y.mean(), cond=1e-11)[0], y.mean())


def likelihood(loss, n, d, kind, classes=10):
    """`kind` is "raw", "standardised", or one of the ways in which data misleads a sample."""
    rng = np.random.default_rng([n, d])
    Z, X = columns(n, d, kind == "standardised", rng)
    if kind == "heavy tails":
        stretch = 1 / np.sqrt(rng.chisquare(2, (n, d)) / 2)
        Z, X = Z * stretch, Z * stretch * X.std(axis=0)
    elif kind == "dummies":
        Z = X = np.eye(d + 1)[rng.integers(d + 1, size=n), 1:]
    elif kind == "collinear":
        X[:, 0], X[:, 3] = X[:, 1] + X[:, 2], 2 * X[:, 4]
    elif kind == "integers":
        X = np.round(5 * Z + 20)
    effects = rng.standard_normal((d, classes)) / np.sqrt(d)
    if loss == "multinomial":
        return X, (Z @ effects + rng.gumbel(size=(n, classes))).argmax(axis=1)
    z = Z @ effects[:, 0]
    if loss == "squared":
        y = z + 1 + 0.5 * rng.standard_normal(n)
        return (X[np.argsort(y)], np.sort(y)) if kind == "sorted rows" else (X, y)
    if loss == "gamma":
        return X, rng.gamma(2, np.exp(0.5 * z) / 2)
    if loss == "poisson":
        return X, 1.0 * rng.poisson(np.exp(0.5 * z + 0.5))
    score = z + rng.logistic(size=n)
    y = 1.0 * (score > (np.quantile(score, 0.999) if kind == "0.1% positives" else -0.3))
    if kind == "a rare dummy":
        X[:, 0] = 0
        X[rng.choice(n, 5), 0] = 1
    order = np.argsort(y) if kind == "sorted rows" else slice(None)
    return X[order], y[order]
