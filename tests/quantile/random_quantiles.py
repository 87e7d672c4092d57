"""Seeded quantile problems, most of them awkward in several ways at once."""

from typing import NamedTuple

import numpy as np

LEVELS = [0.5, 0.5, 0.25, 0.9, 0.1, 0.99, 1 / 3, 1e-3, 1 - 1e-6]
COLUMNS = ["normal", "integers", "dummies", "heavy tails", "close", "mixed"]
TARGETS = ["normal", "cauchy", "counts", "zeros", "rounded", "exact", "constant"]


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    level: float
    options: dict
    label: str


def draw_columns(rng, kind, n, d):
    if kind == "integers":
        return rng.integers(0, rng.integers(2, 5), (n, d)).astype(float)
    if kind == "dummies":
        return np.eye(d + 1)[rng.integers(d + rng.integers(2), size=n), :d]
    if kind == "mixed":
        parts = draw_columns(rng, "dummies", n, d // 2 + 1), rng.standard_normal((n, d))
        return np.hstack(parts)[:, :d]
    X = rng.standard_t(1, (n, d)) if kind == "heavy tails" else rng.standard_normal((n, d))
    return X[:, :1] + 10 ** rng.uniform(-6, -1) * X if kind == "close" else X


def draw_targets(rng, kind, X):
    n, d = X.shape
    z = X @ rng.integers(-2, 3, d) + 1
    if kind == "counts":
        return rng.poisson(np.exp(np.tanh(z / 3))).astype(float)
    if kind == "zeros":
        return rng.lognormal(size=n) * (rng.random(n) < rng.choice([0.05, 0.3, 0.6]))
    if kind == "rounded":
        return np.round(z / 10 + rng.standard_normal(n) / 5, 1)
    if kind == "constant":
        return np.full(n, rng.choice([0.0, 3.7]))
    if kind == "exact":
        return z + rng.standard_normal(n) * (rng.random(n) < rng.choice([0, 0.2]))
    return z + (rng.standard_t(1, n) if kind == "cauchy" else rng.standard_normal(n))


def draw_penalty(rng, scale, unit):
    """For columns of this scale and targets in this unit."""
    d, options = len(scale), {}
    for name, factor in [("l1", scale), ("l2", scale**2 / unit)]:
        if rng.random() < 0.25:
            strength = 10 ** rng.uniform(-6, 0.5)
            is_even = rng.random() < 0.5
            each = strength * factor * (rng.random(d) < 0.8)
            options[name] = strength * float(np.median(factor)) if is_even else each
    if rng.random() < 0.2:
        lower = rng.choice([-np.inf, -1, 0, 0, 0.5], d)
        upper = np.maximum(lower, 0) + rng.choice([np.inf, np.inf, 0, 1], d)
        options["bounds"] = lower * unit / scale, upper * unit / scale
    return options


def draw_case(seed, rows=None):
    rng = np.random.default_rng(seed)
    n = rows or int(rng.choice([1, 2, 3, 5, 8, 12, 20, 40, 100, 200]))
    d = int(rng.choice([1, 2, 3, 5, 8, 15] if rows else [1, 1, 2, 3, 5, 8, 15, 30]))
    traits = [str(rng.choice(COLUMNS)), str(rng.choice(TARGETS))]

    def has(trait, chance):
        if is_drawn := rng.random() < chance:
            traits.append(trait)
        return is_drawn

    X = draw_columns(rng, traits[0], n, d)
    if d > 2 and has("dependent", 0.15):
        X[:, 0] = X[:, 1] + rng.integers(2) * X[:, 2]
    if has("rare column", 0.1):
        X[:, -1] = np.arange(n) < rng.integers(4)
    y, options = draw_targets(rng, traits[1], X), {}
    if has("copies", 0.2):
        chosen = rng.integers(max(n // 3, 1), size=n)
        X, y = X[chosen], y[chosen]
    if has("outliers", 0.2):
        y += (rng.random(n) < min(0.1, 20 / n)) * rng.choice([-1e12, 1e12, 1e6], n)
    if has("far row", 0.05):
        X[rng.integers(n), rng.integers(d)] = rng.choice([1e6, 1e12])
    scale, unit = np.ones(d), 1.0
    if has("raw", 0.4):
        scale, unit = 10 ** rng.uniform(-6, 6, d), 10 ** rng.uniform(-6, 6)
        X, y = (X + rng.choice([0, 0, 3, 1e4], d)) * scale, (y + rng.choice([0, 1e3])) * unit
    if has("weights", 0.3):
        weight = rng.integers(4, size=n) if rng.random() < 0.6 else 10 ** rng.uniform(-4, 4, n)
        options["sample_weight"] = weight + (np.arange(n) == 0.0)
    if has("offset", 0.1):
        options["offset"] = rng.integers(3, size=n) * unit
    if has("no intercept", 0.15):
        options["fit_intercept"] = False
    options |= draw_penalty(rng, scale, unit)
    level = float(rng.choice(LEVELS))
    if has("huge penalty", 0.05):
        name, strength = str(rng.choice(["l1", "l2"])), 10 ** rng.uniform(3, 40)
        options[name] = strength * (rng.random(d) < 0.6)
    label = f"seed {seed}, {n} x {d}, level {level:g}: {', '.join(traits)}; {', '.join(options)}"
    return Case(X, y, level, options, label)
