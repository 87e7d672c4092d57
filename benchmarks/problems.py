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
