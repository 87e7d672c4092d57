"""Seeded least-squares problems in boxes, and a judge of their answers that uses only SciPy."""

from typing import NamedTuple

import mgh
import numpy as np
from scipy import optimize

T = np.linspace(0.1, 4, 40)
# Each model is analytic in its parameters, so that complex steps give its exact Jacobian.
MODELS = {
    "decay": (lambda p: p[0] * np.exp(-p[1] * T) + p[2], [3, 1.2, 0.5]),
    "two decays": (lambda p: p[0] * np.exp(-p[1] * T) + p[2] * np.exp(-p[3] * T), [3, 4, 1, 0.4]),
    "peak": (lambda p: p[0] * np.exp(-(((T - p[1]) / p[2]) ** 2)) + p[3], [2, 2, 0.6, 0.3]),
    "logistic": (lambda p: p[0] / (1 + np.exp(-p[1] * (T - p[2]))), [5, 3, 2]),
    "saturation": (lambda p: p[0] * T / (p[1] + T), [4, 0.8]),
    "power": (lambda p: p[0] * T ** p[1] + p[2], [2, 0.7, 1]),
    "wave": (lambda p: p[0] * np.exp(-p[1] * T) * np.cos(p[2] * T + p[3]), [2, 0.4, 3, 0.5]),
    "polynomial": (lambda p: np.vander(T, 6) @ p, [0.1, -0.5, 0.3, 2, -1, 1]),
}


class Problem(NamedTuple):
    name: str
    residuals: object
    start: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    units: np.ndarray

    def jacobian(self, x):
        steps = np.diag(1e-40 * self.units)
        return np.column_stack([self.residuals(x + 1j * h).imag / h.sum() for h in steps])

    def inside_only(self, x):
        assert (self.lower <= x).all()
        assert (x <= self.upper).all()
        return self.residuals(x)


def draw(seed):
    rng = np.random.default_rng(seed)
    if rng.random() < 0.35:
        name = rng.choice(list(mgh.PROBLEMS))
        plain, start, _ = mgh.PROBLEMS[name]
        start = np.array(start, float) + rng.choice([0, 0.1]) * rng.standard_normal(len(start))
    else:
        name = rng.choice(list(MODELS))
        model, typical = MODELS[name]
        truth = typical * np.exp(0.2 * rng.standard_normal(len(typical)))
        y = model(truth) + rng.choice([0, 1e-8, 1e-3, 0.05, 0.5]) * rng.standard_normal(len(T))
        start = truth * np.exp(rng.choice([0.01, 0.3, 1]) * rng.standard_normal(len(truth)))

        def plain(p):
            return model(p) - y

    n = len(start)
    lower, upper = np.full(n, -np.inf), np.full(n, np.inf)
    if rng.random() < 0.75:
        with np.errstate(all="ignore"):
            best = optimize.least_squares(plain, start, method="lm", max_nfev=60 * n).x
        lower, upper = _box_about(best, rng)
    units = 10.0 ** (rng.choice([0, 8]) * rng.uniform(-1, 1, n))
    size = 10.0 ** rng.choice([0, 0, -30, -6, 6, 30])
    start = np.clip(start, lower, upper) * units
    return Problem(
        name, lambda x: size * plain(x / units), start, lower * units, upper * units, units
    )


def _box_about(best, rng):
    """Bounds that are absent, loose, active, exactly at the minimum, narrow, or equal."""
    lower, upper = np.full(len(best), -np.inf), np.full(len(best), np.inf)
    for j, x in enumerate(best):
        gap = rng.uniform(0.05, 0.5) * (abs(x) + 0.1)
        kinds = [
            (-np.inf, np.inf),
            (-gap, gap),
            (gap, np.inf),
            (0, np.inf),
            (-1e-7, 1e-6),
            (gap, gap),
        ]
        ends = np.array(kinds[rng.choice(6, p=[0.25, 0.25, 0.2, 0.2, 0.05, 0.05])], float)
        lower[j], upper[j] = x + np.sort(ends * rng.choice([-1, 1]))
    return lower, upper


def excess(problem, x):
    """The share of the sum of squares, beyond rounding, that SciPy removes from just beside x."""
    free, r = problem.lower < problem.upper, problem.residuals(x)
    size = np.linalg.norm(np.abs(problem.jacobian(x)) @ np.maximum(np.abs(x), 1e-3 * problem.units))
    norm, units = np.linalg.norm(r), problem.units[free]
    if not free.any() or norm <= 1e-13 * size:
        return 0.0

    def full(u):
        point = x.copy()
        point[free] = u * units
        return point

    bounds = problem.lower[free] / units, problem.upper[free] / units
    nudge = 1 + 1e-7 * np.random.default_rng(0).standard_normal(free.sum())
    with np.errstate(all="ignore"):
        polished = optimize.least_squares(
            lambda u: problem.residuals(full(u)) / norm,
            np.clip(x[free] / units * nudge, *bounds),
            lambda u: problem.jacobian(full(u))[:, free] * units / norm,
            bounds,
            ftol=1e-15,
            xtol=1e-15,
            gtol=None,
            max_nfev=25,
        )
    return 1 - 2 * polished.cost - 1e-14 * size / norm
