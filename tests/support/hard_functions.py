"""Random problems on which derivatives alone mislead, with answers known by construction.

Each kind draws a `Case`. `random_functions.py` runs it and judges the result.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from random_fits import pick
from scipy.special import expit, ndtr


@dataclass
class Case:
    """`fun` takes complex numbers too, unless `grad` is given. With no minimum, `least` is None."""

    fun: Callable
    start: np.ndarray
    least: float | None = None
    grad: Callable | None = None

    def gradient(self, u):
        if self.grad is not None:
            return self.grad(u)
        return np.array([np.imag(self.fun(u + 1e-40j * e)) * 1e40 for e in np.eye(len(u))])


def rotation(rng, n):
    return pick(rng, [np.eye(n), np.linalg.qr(rng.standard_normal((n, n)))[0]])


FADING = [
    np.exp,
    lambda u: np.log(1 + np.exp(u)),
    lambda u: 1 / (1 + np.exp(-u)),
    lambda u: np.exp(-u * u),
    lambda u: 1 / (1 + u * u),
    lambda u: (
        1 / (np.sqrt(1 + u * u) - u) * (u.real < 0) + (np.sqrt(1 + u * u) + u) * (u.real >= 0)
    ),
]


def fading_beside_bowls(rng):
    n = pick(rng, [1, 2, 3, 6])
    A, fade, count = rotation(rng, n), pick(rng, FADING), rng.integers(1, min(n, 2) + 1)
    centre = rng.standard_normal(n)

    def fun(x):
        u = A @ (x - centre)
        return np.sum(fade(u[:count])) + np.sum(u[count:] ** 2)

    return Case(fun, rng.uniform(-2, 2, n))


def curved_valley(rng):
    c, t = rng.uniform(0.5, 2), np.linspace(0.1, 1, 10)
    valleys = [
        lambda u: (u[0] * u[1] - c) ** 2 + u[1] ** 2,
        lambda u: np.exp(u[0]) + (u[1] - c * np.sin(u[0] / 4)) ** 2,
        lambda u: np.exp(u[0]) + (u[1] - c * u[0] ** 2 / 10) ** 2,
        # Curves that level off, fitted to data that do not.
        lambda u: np.sum((u[0] * t / (u[1] ** 2 + t) - c * t - t * t / 10) ** 2),
        lambda u: np.sum((u[0] * (1 - np.exp(-np.exp(u[1]) * t)) - c * t - t * t / 10) ** 2),
    ]
    return Case(pick(rng, valleys), rng.uniform(0.5, 2, 2))


def steep_wall(rng):
    steepness, width, centre = 10 ** rng.uniform(0, 2), 10 ** rng.uniform(0, 2), rng.uniform(-3, 3)

    def fun(u):
        v = steepness * (u[0] - u[1])
        return ((u[0] - centre) / width) ** 2 + (np.exp(v) - v - 1) / steepness

    return Case(fun, np.array([0, rng.uniform(0, 1)]), 0.0)


def degenerate_bowl(rng):
    """Some directions are quartic or flatter, flat on one side, or have no effect."""
    n = pick(rng, [1, 2, 3, 5])
    A, centre, count = rotation(rng, n), rng.standard_normal(n), rng.integers(1, min(n, 2) + 1)
    term = pick(
        rng, [lambda u: u**4, lambda u: u**6, lambda u: u * u * (u.real > 0), np.zeros_like]
    )

    def fun(x):
        u = A @ (x - centre)
        return np.sum(term(u[:count])) + np.sum(u[count:] ** 2)

    return Case(fun, rng.uniform(-2, 2, n), 0.0)


def redundant_fit(rng):
    """A straight line through noisy data, with more parameters than it needs."""
    t = np.linspace(0, 1, 12)
    y = 1 + 2 * t + pick(rng, [0, 0.1]) * rng.standard_normal(12)
    models = [
        lambda p: p[0] * p[1] * t + p[2] + p[3],
        lambda p: p[0] * np.exp(p[1]) * t + p[2] / p[3],
        lambda p: (p[0] + p[1]) * t + p[2] + (1 - t) * p[3],
        lambda p: p[0] * (p[1] * t + p[2]) + p[3],
    ]
    model, line = pick(rng, models), np.polyval(np.polyfit(t, y, 1), t)
    least = np.sum((line - y) ** 2)
    return Case(lambda p: np.sum((model(p) - y) ** 2), rng.uniform(0.5, 2, 4), least)


def large_saddle(rng):
    """The start lies on a ridge that leads to a saddle, which one double well among bowls makes."""
    n = rng.integers(201, 400)
    weights, centre = 10 ** rng.uniform(0, pick(rng, [0, 1, 2]), n), rng.standard_normal(n)
    is_well = np.arange(n) == rng.integers(n)
    return Case(
        lambda u: weights @ np.where(is_well, (u * u - 1) ** 2 / 4, (u - centre) ** 2),
        np.where(is_well, 0, centre + pick(rng, [0, 1]) * rng.standard_normal(n)),
        0.0,
        lambda u: weights * np.where(is_well, u * (u * u - 1), 2 * (u - centre)),
    )


def large_fading_slope(rng):
    n = rng.integers(201, 400)
    weights, centre = 10 ** rng.uniform(0, 1, n), rng.standard_normal(n)
    fades = np.arange(n) < pick(rng, [1, 5, n])
    return Case(
        lambda u: weights @ np.where(fades, np.exp(u), (u - centre) ** 2),
        rng.standard_normal(n),
        None,
        lambda u: weights * np.where(fades, np.exp(u), 2 * (u - centre)),
    )


def tiny_factor(rng):
    """A factor must shrink by many powers of ten, as in growth over raw years or Arrhenius' law.

    The errors are orthogonal to the curve's derivatives, so the true parameters fit best.
    """
    t = 1 + np.linspace(-1, 0, 12) * rng.uniform(0.1, 0.3)
    t, rate = pick(rng, [t, 1 / t, 1 + np.log(t)]), rng.uniform(10, 35)
    curve = np.exp(rate * (t - t.max()))
    slopes, errors = np.c_[curve, curve * t], pick(rng, [0, 0.02]) * rng.standard_normal(12)
    errors -= slopes @ np.linalg.lstsq(slopes, errors)[0]
    start = np.array([10 ** rng.uniform(-2, 1), rate * rng.uniform(0.5, 2.5)])
    return Case(
        lambda p: np.sum((p[0] * np.exp(p[1] * t) - curve - errors) ** 2), start, errors @ errors
    )


def tiny_minimiser(rng):
    """A variance or a concentration lies far below its start, beside a variable of usual size."""
    tiny, centre = 10 ** rng.uniform(-30, -9), rng.uniform(-3, 3)
    terms = [
        lambda v: np.log(v) + 1 / v - 1,
        lambda v: np.log(v) ** 2,
        lambda v: (v - 1) ** 2,
        lambda v: v * np.log(v) - v + 1,
        lambda v: np.log(1 + (v - 1) ** 2),
    ]
    term = pick(rng, terms)
    return Case(lambda p: term(p[0] / tiny) + (p[1] - centre) ** 2, rng.uniform(0.5, 2, 2), 0.0)


SHRINKING_KINDS = [tiny_factor, tiny_minimiser]
SMALL_KINDS = [fading_beside_bowls, curved_valley, steep_wall, degenerate_bowl, redundant_fit]
MINIMISATIONS = [*SMALL_KINDS * 3, large_saddle, large_fading_slope]


def rootless_system(rng):
    """Two equations ask different things of one combination of the unknowns.

    Like the next kind, it returns the equations, a start, and the root or None.
    """
    n = pick(rng, [2, 2, 3, 5])
    A = pick(rng, [rng.standard_normal((n, n)), np.tri(n)[::-1]])
    shape, gap = pick(rng, [np.expm1, np.sinh, np.arctan, lambda u: u**3 + u]), rng.uniform(0.1, 2)

    def equations(x):
        u = A @ x
        return np.r_[u[0] - gap, shape(u[0]), u[2:] - 1]

    return equations, rng.uniform(-3, 3, n), None


def tiny_unknown(rng):
    """As in a chemical equilibrium, one unknown is far smaller than its start and the other."""
    large, tiny = 10 ** rng.uniform(-3, 1), 10 ** rng.uniform(-40, -10)
    laws = [
        lambda x: x[0] * x[1] - large * tiny,  # this one has the mirror root too, at -(tiny, large)
        lambda x: x[1] * abs(x[1]) - x[0] * tiny**2 / large,
        lambda x: x[1] + x[1] ** 3 / tiny**2 - 2 * tiny * x[0] / large,
        lambda x: np.log(x[1] / tiny) + x[0] - large,
    ]
    law = pick(rng, laws)

    def equations(x):
        return np.array([law(x), x[0] - x[1] - (large - tiny)])

    return equations, rng.uniform(0.5, 2, 2), np.array([large, tiny])


def separated_scores(rng):
    """The score equations of a logistic fit whose classes overlap only at one value of x."""
    x = np.r_[-rng.uniform(0.5, 3, 3), 0, 0, 0, rng.uniform(0.5, 3, 3)]
    y = np.r_[0, 0, 0, 0, rng.integers(2), 1, 1, 1, 1]
    X = np.c_[np.ones(9), x + pick(rng, [0, 3, rng.uniform(-5, 5)])]
    mean = pick(rng, [expit, ndtr, lambda u: (1 + np.tanh(u)) / 2])
    return lambda b: (y - mean(X @ b)) @ X, np.zeros(2), None


def fading_residual(rng):
    """One residual only tends to zero, and every equation may hold some of it."""
    n = pick(rng, [1, 2, 3, 5])
    A, B, centre = rotation(rng, n), rotation(rng, n), rng.standard_normal(n)
    fade = pick(rng, [np.exp, expit, lambda u: 1 + np.tanh(u), lambda u: np.exp(-u * u), ndtr])

    def equations(x):
        u = A @ (x - centre)
        return B @ np.r_[fade(u[0]), u[1:]]

    return equations, centre + rng.uniform(-1, 1, n), None


SYSTEMS = [rootless_system, *[tiny_unknown] * 3, separated_scores, fading_residual]
