"""Problems for `minimize` and `find_root` whose answers are known by construction.

Each is a simple shape in u = mixing @ (x / units - centre), with its answer, if any, at u = 0.
The `check_hard` functions draw from `hard_functions.py` instead.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from hard_functions import MINIMISATIONS, SHRINKING_KINDS, SYSTEMS
from random_fits import pick
from scipy.special import expit

import gdfast

EPSILON = 2.0**-52
TOL = 1e-8
# Each term's value and its first two derivatives. Those with a minimum are zero there.
BOWLS = {
    "quadratic": (lambda u: u * u / 2, lambda u: u, np.ones_like),
    "quartic": (lambda u: u**4 + u * u, lambda u: 4 * u**3 + 2 * u, lambda u: 12 * u * u + 2),
    "hyperbola": (
        lambda u: u * u / (1 + np.hypot(1, u)),
        lambda u: u / np.hypot(1, u),
        lambda u: np.hypot(1, u) ** -3,
    ),
    "exponential": (lambda u: np.expm1(u) - u, np.expm1, np.exp),
    "barrier": (
        lambda u: u - 8 * np.log1p(u / 8),
        lambda u: u / (8 + u),
        lambda u: 8 / (8 + u) ** 2,
    ),
    "well": (
        lambda u: np.log1p(u * u),
        lambda u: 2 * u / (1 + u * u),
        lambda u: 2 * (1 - u * u) / (1 + u * u) ** 2,
    ),
}
KINKS = {"kink": (np.abs, np.sign, np.zeros_like)}
SLOPES = {
    "softplus": (lambda u: np.logaddexp(0, u), expit, lambda u: expit(u) * expit(-u)),
    "naive softplus": (lambda u: np.log(1 + np.exp(u)), expit, lambda u: expit(u) * expit(-u)),
    "decay": (np.exp, np.exp, np.exp),
    "line": (lambda u: u, np.ones_like, np.zeros_like),
    "cap": (lambda u: -u * u / 2, lambda u: -u, lambda u: -np.ones_like(u)),
}
# Each equation's residual and its derivative.
CROSSINGS = {
    "linear": (lambda u: u, np.ones_like),
    "cubic": (lambda u: u**3 + u, lambda u: 3 * u * u + 1),
    "sinh": (np.sinh, np.cosh),
    "arctan": (np.arctan, lambda u: 1 / (1 + u * u)),
    "expm1": (np.expm1, np.exp),
}
MISSES = {
    "parabola": (lambda u: u * u + 0.01, lambda u: 2 * u),
    "decay": (np.exp, np.exp),
    "pole": (lambda u: 1 / u, lambda u: -1 / (u * u)),
    "jump": (lambda u: u + np.where(u < 0, -1, 1), np.ones_like),
}


@dataclass
class Shape:
    name: str
    mixing: np.ndarray
    units: np.ndarray
    centre: np.ndarray
    x0: np.ndarray
    height: float
    floor: float

    def __str__(self):
        return (
            f"{self.name} in {len(self.x0)} variables, units {self.units.min():.0e}.."
            f"{self.units.max():.0e}, height {self.height:.0e}, floor {self.floor}"
        )

    def u(self, x):
        return self.mixing @ (x / self.units - self.centre)

    def distance(self, result):
        """From the answer, over each variable's scale as docs/statuses.md defines it."""
        largest = np.abs(result.history.path).max(axis=0)
        scale = np.maximum(np.abs(result.x), np.minimum(largest, 1))
        return (np.abs(result.x - self.centre * self.units) / scale).max()


def draw_shape(rng, names):
    n = pick(rng, [1, 1, 2, 3, 5, 12])
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    mixing = pick(rng, [np.eye(n), rotation, 10 ** rng.uniform(-2, 0, (n, 1)) * rotation])
    reach = pick(rng, [0, 0, 8, 40])
    units = 2.0 ** rng.integers(-reach, reach + 1, pick(rng, [1, n])) * np.ones(n)
    centre = rng.standard_normal(n) * pick(rng, [0, 1, 1, 100])
    x0 = (centre + rng.uniform(-2, 2, n)) * units
    height = 2.0 ** pick(rng, [0, 0, rng.integers(-40, 41), rng.integers(-498, 499)])
    return Shape(pick(rng, names), mixing, units, centre, x0, height, pick(rng, [0, 0, 1, -50]))


def quietly(solve, *arguments, **options):
    """The result, which warned once unless it converged, and holds no NaN."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = solve(*arguments, record_path=True, **options)
    expected = [] if result.converged else [gdfast.ConvergenceWarning]
    assert [w.category for w in caught] == expected, f"warned: {[str(w.message) for w in caught]}"
    assert np.isfinite(result.x).all()
    assert not np.isnan(np.r_[result.fun, np.ravel(result.grad), *result.history[:3]]).any()
    return result


def check_minimize(seed):
    rng = np.random.default_rng(seed)
    s = draw_shape(rng, [*BOWLS, *BOWLS, *KINKS, *SLOPES])
    value, slope, bend = (BOWLS | KINKS | SLOPES)[s.name]
    A = s.mixing / s.units
    derivatives = {
        "grad": lambda x: s.height * (slope(s.u(x)) @ A),
        "hess": lambda x: s.height * (A.T * bend(s.u(x)) @ A),
    }
    given = dict(list(derivatives.items())[: rng.integers(3)])
    method = pick(
        rng, ["auto", "auto", "auto", "newton", "bfgs", "lbfgs", "gd", gdfast.Newton(False)]
    )
    result = quietly(
        gdfast.minimize,
        lambda x: s.height * (value(s.u(x)).sum() + s.floor),
        s.x0,
        method=method,
        max_iter=500,
        **given,
    )
    about = f"{s}, {[*given]}, {method}: {result.message}"
    assert s.name in KINKS or "gradient is wrong" not in result.message, about
    if not result.converged:
        assert s.name not in BOWLS or method != "auto", f"gave up on {about}"
        return result
    assert s.name not in SLOPES, f"converged with no minimum on {about}"
    gap, distance = value(s.u(result.x)).sum(), s.distance(result)
    # Newton's step is the distance only up to the error of the Hessian, hence the factor of two.
    # Rounding hides what lies within the noise that gdfast assumes of a function.
    # Two of the shapes are a difference of terms the size of u, and carry those terms' rounding.
    cancelled = np.abs(s.u(result.x)).sum() if s.name in ("exponential", "barrier") else 0
    noise = (16 if given else 1600) * EPSILON * (abs(s.floor) + cancelled)
    assert distance <= 2 * TOL or gap <= noise, f"{distance:.1e} away, gap {gap:.1e}, on {about}"
    return result


def check_find_root(seed):
    rng = np.random.default_rng(seed)
    s = draw_shape(rng, [*CROSSINGS, *CROSSINGS, *MISSES])
    residual, slope = (CROSSINGS | MISSES)[s.name]
    n = len(s.x0)
    sizes = s.height * 2.0 ** (rng.integers(-20, 21, n) * rng.integers(2))
    options = {}
    if rng.random() < 0.5:
        options["jac"] = lambda x: (sizes * slope(s.u(x)))[:, None] * s.mixing / s.units
    if n == 1 and s.name not in ("parabola", "decay") and rng.random() < 0.5:
        options["bracket"] = (s.centre + np.array([-1, 1]) * rng.uniform(2, 30, 2)) * s.units
    result = quietly(gdfast.find_root, lambda x: sizes * residual(s.u(x)), s.x0, **options)
    about = f"{s}, {[*options]}: {result.message}"
    assert result.converged == (s.name in CROSSINGS), about
    if result.converged:
        assert s.distance(result) <= TOL, f"{s.distance(result):.1e} away on {about}"
    return result


def check_hard_minimize(seed, kinds=MINIMISATIONS):
    rng = np.random.default_rng(seed)
    kind = pick(rng, kinds)
    case = kind(rng)
    reach = pick(rng, [0, 0, 10, 30]) if case.grad is None else 0
    units = 2.0 ** rng.integers(-reach, reach + 1, len(case.start))
    height = 2.0 ** pick(rng, [0, rng.integers(-40, 41)])
    floor = pick(rng, [0, 0, 1, 50, -50, 1e4, 1e7])
    has_gradient = case.grad is not None or rng.random() < 0.5
    method = pick(rng, ["auto", "auto", "auto", "bfgs", "newton"])
    result = quietly(
        gdfast.minimize,
        lambda x: height * (case.fun(x / units) + floor),
        case.start * units,
        grad=(lambda x: height * case.gradient(x / units) / units) if has_gradient else None,
        method=method,
        max_iter=1000,
    )
    about = (
        f"{kind.__name__} in {len(units)} variables, units 2^{reach}, floor {floor}, "
        f"gradient {has_gradient}, {method}: {result.message}"
    )
    if case.least is None:
        assert not result.converged, f"converged with no minimum on {about}"
    elif result.converged:
        gap = case.fun(result.x / units) - case.least
        noise = 1600 * EPSILON * (abs(floor) + case.least)
        assert gap <= noise + 1e-13, f"converged with a gap of {gap:.1e} on {about}"
    else:  # differences across a hinge or up a wall may stall, and say so
        is_easy = method == "auto" and has_gradient and kind not in SHRINKING_KINDS
        assert not is_easy, f"gave up on {about}"
    assert "gradient is wrong" not in result.message, about
    return result


def check_shrinking_minimize(seed):
    return check_hard_minimize(seed, SHRINKING_KINDS)


def check_hard_find_root(seed):
    rng = np.random.default_rng(seed)
    kind = pick(rng, SYSTEMS)
    equations, start, root = kind(rng)
    reach = pick(rng, [0, 0, 20])
    units, sizes = 2.0 ** rng.integers(-reach, reach + 1, (2, len(start)))
    result = quietly(
        gdfast.find_root,
        lambda x: sizes * equations(x / units),
        start * units,
        max_iter=60 if root is None else None,
    )
    about = f"{kind.__name__}, units 2^{reach}, at {result.x / units}: {result.message}"
    if root is None:
        assert not result.converged, f"converged with no root on {about}"
    else:
        assert result.converged, f"gave up on {about}"
        error = np.abs(np.sort(np.abs(result.x / units)) / np.sort(root) - 1).max()
        assert error <= TOL, f"converged with an error of {error:.1e} on {about}"
    return result
