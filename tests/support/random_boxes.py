"""Seeded problems for `minimize` in a box. Each call checks that its point is inside."""

import numpy as np
from hard_functions import SHRINKING_KINDS, curved_valley, degenerate_bowl, fading_beside_bowls
from random_fits import pick
from random_functions import EPSILON, quietly
from scipy import optimize

import gdfast

METHODS = [*["auto"] * 4, "newton", "bfgs", "lbfgs", "gd", gdfast.Newton(False)]


def inside(function, lower, upper):
    def checked(x, *args):
        assert np.count_nonzero((lower <= x) & (x <= upper)) == x.size, f"called outside, at {x}"
        return function(x, *args)

    return checked


def solve(rng, functions, start, lower, upper, methods=METHODS):
    """Minimise in odd units, and return the result, its x in plain units, the noise and a label."""
    n = len(start)
    reach = pick(rng, [0, 0, 8, 30]) if n < 20 else 0
    units = 2.0 ** rng.integers(-reach, reach + 1, n)
    height, floor = 2.0 ** pick(rng, [0, rng.integers(-40, 41)]), pick(rng, [0, 0, 1, -50, 1e4])
    fun, grad, *hess = functions
    scaled = {
        "fun": lambda x: height * (fun(x / units) + floor),
        "grad": lambda x: height * grad(x / units) / units,
        "hess": lambda x: height * hess[0](x / units) / units / units[:, None],
    }
    box = lower * units, upper * units
    names = [*scaled][: rng.integers(1, len(functions) + 1) if n < 20 else 2]
    method = pick(rng, methods if n < 20 else [m for m in methods if isinstance(m, str)])
    given = {name: inside(scaled[name], *box) for name in names}
    result = quietly(
        lambda **options: gdfast.minimize(x0=start * units, **options),
        bounds=box,
        method=method,
        max_iter=1000,
        **given,
    )
    about = f"{n} variables, units 2^{reach}, floor {floor}, {names}, {method}: {result.message}"
    assert "gradient is wrong" not in result.message, about
    x = result.x / units
    with np.errstate(over="ignore"):  # A run may end far out on an asymptote.
        assert result.fun == scaled["fun"](result.x), about
        return result, x, 1600 * EPSILON * (abs(floor) + abs(fun(x))) + 1e-13, (method, about)


def peer(fun, grad, start, lower, upper):
    """L-BFGS-B, run until it can gain no more."""
    options = {"ftol": 0, "gtol": 0, "maxiter": 2000}
    bounds = optimize.Bounds(lower, upper)
    with np.errstate(all="ignore"):
        return optimize.minimize(fun, start, jac=grad, bounds=bounds, options=options)


def check_convex_box(seed):
    """The answer is planted: each variable is free, pressed to a bound, just at one, or fixed."""
    rng = np.random.default_rng(seed)
    n = pick(rng, [1, 2, 2, 3, 3, 5, 5, 8, 12, 12, 30, 220])
    A = np.linalg.qr(rng.standard_normal((n, n)))[0] * 10 ** rng.uniform(
        pick(rng, [0, -1, -2]), 0, n
    )
    best = rng.standard_normal(n) * pick(rng, [1, 1, 10]) * (rng.random(n) < pick(rng, [1, 0.5]))
    role = rng.choice(5, n, p=[0.3, 0.35, 0.2, 0.05, 0.1])
    is_pressed, side = role == 1, rng.choice([-1, 1], n)
    near = np.choose(role, [rng.uniform(0.1, 2, n), 0, 0, 0, 10 ** rng.uniform(-12, -3, n)])
    far = np.where(role == 3, 0, rng.choice([1e-4, 1, 1, 3, np.inf, np.inf], n))
    lower, upper = best - np.where(side > 0, near, far), best + np.where(side > 0, far, near)
    slope = np.where(is_pressed | (role == 3), side * 10 ** rng.uniform(-4, 1, n), 0)
    quartic = pick(rng, [0, 1])

    def fun(x):
        u = (x - best) @ A
        return slope @ (x - best) + np.sum(u * u / 2 + quartic * u**4 / 4)

    def grad(x):
        u = (x - best) @ A
        return slope + A @ (u + quartic * u**3)

    def hess(x):
        return A * (1 + 3 * quartic * ((x - best) @ A) ** 2) @ A.T

    start = best + rng.uniform(-3, 3, n)
    result, x, noise, (method, about) = solve(rng, (fun, grad, hess), start, lower, upper)
    assert result.converged or method != "auto", f"gave up on {about}"
    if result.converged:
        assert fun(x) <= noise, f"converged with a gap of {fun(x):.1e} on {about}"
        assert not peer(fun, grad, start, lower, upper).fun < fun(x) - noise, about
    return result


def check_nonconvex_box(seed):
    """An indefinite polynomial, often from a corner with no slope. No point nearby may be lower."""
    rng = np.random.default_rng(seed)
    n = pick(rng, [1, 2, 2, 3, 4, 6, 9])
    A = np.triu(rng.standard_normal((n, n)) * (rng.random((n, n)) < pick(rng, [0.4, 1])))
    A = A + A.T + pick(rng, [0, 1]) * np.eye(n)
    A = np.abs(A) - 2 * np.abs(A) * (A < -1) if rng.random() < 0.3 else A
    slope, cubic = rng.standard_normal((2, n)) * (rng.random((2, n)) < pick(rng, [0, 0.3, 1]))
    corner = rng.standard_normal(n) * pick(rng, [0, 1])
    lower, upper = corner + rng.choice([0, 0, -1], n), corner + rng.uniform(0.5, 2, n)
    quartic = pick(rng, [0, 1])

    def fun(x):
        u = x - corner
        return slope @ u + u @ A @ u / 2 + cubic @ u**3 / 3 + quartic * np.sum(u**4) / 4

    def grad(x):
        u = x - corner
        return slope + A @ u + cubic * u * u + quartic * u**3

    def hess(x):
        return A + np.diag(2 * cubic * (x - corner) + 3 * quartic * (x - corner) ** 2)

    start = pick(rng, [corner, rng.uniform(lower, upper)])
    result, x, noise, (method, about) = solve(rng, (fun, grad, hess), start, lower, upper)
    assert result.converged or method != "auto", f"gave up on {about}"
    around = np.maximum(lower, x - 1e-3), np.minimum(upper, x + 1e-3)
    for _ in range(3 * result.converged):
        fall = fun(x) - peer(fun, grad, rng.uniform(*around), *around).fun
        assert fall <= noise, f"converged {fall:.1e} above a point nearby on {about}"
    return result


def check_hard_box(seed):
    """Bounds that leave the answer inside, or the way to infinity open, change no status."""
    rng = np.random.default_rng(seed)
    kind = pick(rng, [*SHRINKING_KINDS, degenerate_bowl, fading_beside_bowls, curved_valley])
    case = kind(rng)
    n = len(case.start)
    lower, upper = np.full(n, 0.0 if kind in SHRINKING_KINDS else -30), np.full(n, 100.0)
    if kind in SHRINKING_KINDS:
        lower[1] = -30
    if case.least is None:  # the only bound is on a variable of its own, which sits at it
        lower, upper = np.r_[np.full(n, -np.inf), 0], np.full(n + 1, np.inf)
    slope, extra = pick(rng, [0, 1]), len(lower) - n
    functions = (
        lambda x: case.fun(x[:n]) + sum(slope * v + v * v for v in x[n:].tolist()),
        lambda x: np.concatenate([case.gradient(x[:n]), slope + 2 * x[n:]]),
    )
    start, methods = np.r_[case.start, np.ones(extra)], ["auto", "auto", "bfgs", "newton"]
    result, x, noise, (_, about) = solve(rng, functions, start, lower, upper, methods)
    if case.least is None:
        assert not result.converged, f"converged with no minimum on {kind.__name__}, {about}"
    elif result.converged:
        gap = case.fun(x) - case.least
        assert gap <= noise, f"converged with a gap of {gap:.1e} on {kind.__name__}, {about}"
    return result
