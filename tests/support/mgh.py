"""Test problems of More, Garbow and Hillstrom (ACM TOMS 7, 1981) that need no table of data.

Each is a vector of residuals, a start, and the known local minima of the sum of their squares.
"""

import numpy as np
from numpy import arange, cos, exp, pi, sin, sqrt


def sum_of_squares(residual):
    """The objective, and its exact gradient by complex steps."""

    def fun(x):
        return float(np.sum(residual(x) ** 2))

    def grad(x):
        steps = 1e-30 * np.where(x == 0, 1, np.abs(x))
        columns = [np.imag(residual(x + 1j * e)) for e in np.diag(steps)]
        return 2 * np.array(columns) @ residual(x) / steps

    return fun, grad


def stack(*parts):
    return np.concatenate([np.atleast_1d(part) for part in parts])


def neighbours(x):
    return stack(0, x[:-1]), stack(x[1:], 0)


def rosenbrock(x):
    return stack(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2])


def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return stack(a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2)


def freudenstein_roth(x):
    a, b = x
    return stack(-13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b)


def helical_valley(x):
    angle = np.arctan(x[1] / x[0]) / (2 * pi) + 0.5 * (x[0].real < 0)
    return stack(10 * (x[2] - 10 * angle), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2])


def gulf(x):
    t = arange(1, 100) / 100
    distance = 25 + (-50 * np.log(t)) ** (2 / 3) - x[1]
    return exp(-((distance * np.sign(distance.real)) ** x[2]) / x[0]) - t


def box(x):
    t = arange(1, 11) / 10
    return exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))


def wood(x):
    a, b, c, d = x
    coupling = stack(sqrt(10) * (b + d - 2), (b - d) / sqrt(10))
    return stack(10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c, coupling)


def brown_dennis(x):
    t = arange(1, 21) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def biggs(x):
    t = arange(1, 14) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y


def watson(x):
    powers = (arange(1, 30) / 29)[:, None] ** arange(len(x))
    slope = powers[:, :-1] @ (arange(1, len(x)) * x[1:])
    return stack(slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1)


def penalty_2(x):
    i, e = arange(2, len(x) + 1), exp(x / 10)
    pairs = e[1:] + e[:-1] - exp(i / 10) - exp((i - 1) / 10)
    small = sqrt(1e-5) * stack(pairs, e[1:] - exp(-0.1))
    return stack(x[0] - 0.2, small, arange(len(x), 0, -1) @ x**2 - 1)


def variably_dimensioned(x):
    total = arange(1, len(x) + 1) @ (x - 1)
    return stack(x - 1, total, total**2)


def trigonometric(x):
    return len(x) - cos(x).sum() + arange(1, len(x) + 1) * (1 - cos(x)) - sin(x)


T = arange(1, 11) / 11


def boundary_value(x):
    return 2 * x - sum(neighbours(x)) + (x + T + 1) ** 3 / (2 * 11**2)


def integral_equation(x):
    return x + (np.minimum.outer(T, T) - np.outer(T, T)) @ (x + T + 1) ** 3 / 22


def broyden_tridiagonal(x):
    before, after = neighbours(x)
    return (3 - 2 * x) * x - before - 2 * after + 1


def broyden_banded(x):
    band = np.tri(len(x), k=1) - np.tri(len(x), k=-6) - np.eye(len(x))
    return x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))


def rank_one_with_zeros(x):
    return stack(0, arange(1, 19), 0) * (arange(2, len(x)) @ x[1:-1]) - 1


def chebyquad(x):
    means = np.polynomial.chebyshev.chebvander(2 * x - 1, len(x)).mean(axis=0)[1:]
    return means + [0 if i % 2 else 1 / (i * i - 1) for i in range(1, len(x) + 1)]


ONES, TEN = np.ones(10), arange(1, 11)
PROBLEMS = {
    "Rosenbrock": (rosenbrock, [-1.2, 1], [0]),
    "Freudenstein and Roth": (freudenstein_roth, [0.5, -2], [0, 48.9842]),
    "Powell badly scaled": (
        lambda x: stack(1e4 * x.prod() - 1, exp(-x).sum() - 1.0001),
        [0, 1],
        [0],
    ),
    "Brown badly scaled": (lambda x: stack(x - [1e6, 2e-6], x.prod() - 2), [1, 1], [0]),
    "Beale": (lambda x: [1.5, 2.25, 2.625] - x[0] * (1 - x[1] ** TEN[:3]), [1, 1], [0]),
    "Jennrich and Sampson": (
        lambda x: 2 + 2 * TEN - exp(TEN * x[0]) - exp(TEN * x[1]),
        [0.3, 0.4],
        [124.362],
    ),
    "helical valley": (helical_valley, [-1, 0, 0], [0]),
    "Gulf": (gulf, [5, 2.5, 0.15], [0]),
    "Box": (box, [0, 10, 20], [0]),
    "Powell singular": (powell_singular, [3, -1, 0, 1], [0]),
    "Wood": (wood, [-3, -1, -3, -1], [0]),
    "Brown and Dennis": (brown_dennis, [25, 5, -5, -1], [85822.2]),
    "Biggs": (biggs, [1, 2, 1, 1, 1, 1], [0, 5.65565e-3]),
    "Watson": (watson, np.zeros(9), [1.39976e-6]),
    "extended Rosenbrock": (rosenbrock, [-1.2, 1] * 5, [0]),
    "extended Powell": (powell_singular, [3, -1, 0, 1] * 3, [0]),
    "penalty I": (lambda x: stack(sqrt(1e-5) * (x - 1), x @ x - 0.25), TEN, [7.08765e-5]),
    "penalty II": (penalty_2, ONES / 2, [2.93660e-4]),
    "variably dimensioned": (variably_dimensioned, 1 - TEN / 10, [0]),
    "trigonometric": (trigonometric, ONES / 10, [0, 2.79506e-5]),
    "Brown almost linear": (
        lambda x: stack((x + x.sum() - 11)[:-1], x.prod() - 1),
        ONES / 2,
        [0, 1],
    ),
    "boundary value": (boundary_value, T * (T - 1), [0]),
    "integral equation": (integral_equation, T * (T - 1), [0]),
    "Broyden tridiagonal": (broyden_tridiagonal, -ONES, [0]),
    "Broyden banded": (broyden_banded, -ONES, [0]),
    "linear, full rank": (lambda x: stack(x, 0 * x) - x.sum() / 10 - 1, ONES, [10]),
    "linear, rank 1": (lambda x: arange(1, 21) * (TEN @ x) - 1, ONES, [380 / 82]),
    "linear, rank 1 with zeros": (rank_one_with_zeros, ONES, [454 / 74]),
    "Chebyquad": (chebyquad, arange(1, 9) / 9, [3.51687e-3]),
}


def is_solved(value, minima):
    return any(abs(value - minimum) <= 1e-5 * minimum + 1e-10 for minimum in minima)
