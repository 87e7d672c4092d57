"""Users' own functions, against SciPy."""

import math

import numpy as np
import pytest
from scipy import optimize

import gdfast

START = np.array([-1.2, 1.0])


def rosenbrock(x):
    a, b = x.tolist()
    return (1 - a) ** 2 + 100 * (b - a * a) ** 2


def rosenbrock_gradient(x):
    a, b = x.tolist()
    return np.array([2 * (a - 1) - 400 * a * (b - a * a), 200 * (b - a * a)])


def compiled_rosenbrock():
    @pytest.importorskip("numba").cfunc(
        "float64(intc, CPointer(float64), CPointer(float64), voidptr)"
    )
    def both(n, x, out, data):
        valley = x[1] - x[0] ** 2
        out[0], out[1] = 2 * (x[0] - 1) - 400 * x[0] * valley, 200 * valley
        return (x[0] - 1) ** 2 + 100 * valley**2

    return both


def loosest(method, fun, jac, start, accuracy):
    """SciPy's call with the loosest tolerance that is accurate enough."""
    for tol in 10.0 ** -np.arange(round(-math.log10(accuracy)) - 2, 14):
        options = {"gtol": tol} | ({"ftol": 0} if method == "L-BFGS-B" else {})

        def call(options=options):
            return optimize.minimize(fun, start, jac=jac, method=method, options=options)

        if np.abs(call().x - 1).max() <= accuracy:
            return call
    return pytest.skip(f"{method} does not reach {accuracy}")


@pytest.mark.parametrize("name", ["gdfast", "L-BFGS-B", "BFGS"])
@pytest.mark.parametrize(("callbacks", "target"), [("Python", 4), ("compiled", 30)])
def test_rosenbrock(race, callbacks, target, name):
    fun, grad = rosenbrock, rosenbrock_gradient
    if name != "gdfast":  # SciPy takes no compiled callbacks here
        call = loosest(name, fun, grad, START, 1e-6)
    else:
        fun, grad = (fun, grad) if callbacks == "Python" else (compiled_rosenbrock(), True)

        def call():
            return gdfast.minimize(fun, START, grad=grad)

    result = race(f"Rosenbrock, {callbacks} callbacks", name, call, {"all": (target, ())})
    assert result.x == pytest.approx(1, abs=1e-6)


def extended_rosenbrock(x):
    a, valley, gradient = x[::2], x[1::2] - x[::2] ** 2, np.empty_like(x)
    gradient[::2], gradient[1::2] = 2 * (a - 1) - 400 * a * valley, 200 * valley
    return np.sum((a - 1) ** 2 + 100 * valley**2), gradient


def chain(x):
    """Springs of varied stiffness, with each variable tied to the next."""
    stretch, pull = np.diff(x), np.linspace(0.1, 3, len(x)) * (x - 1)
    gradient = pull + (x - 1) ** 2 * (x - 1)
    gradient[1:] += 10 * stretch
    gradient[:-1] -= 10 * stretch
    return np.sum(pull * (x - 1) / 2 + ((x - 1) ** 2) ** 2 / 4) + 5 * np.sum(stretch**2), gradient


@pytest.mark.parametrize("name", ["gdfast", "L-BFGS-B"])
@pytest.mark.parametrize("fun", [extended_rosenbrock, chain])
def test_many_variables(race, fun, name):
    start = np.tile(START, 50_000) + 0.1 * np.random.default_rng(0).standard_normal(100_000)

    def call():
        return gdfast.minimize(fun, start, grad=True, method="lbfgs")

    call = call if name == "gdfast" else loosest(name, fun, True, start, 1e-8)
    work = f"L-BFGS, 100,000 variables, {fun.__name__.replace('_r', ' R')}"
    assert np.abs(race(work, name, call, {"all": (2, ())}).x - 1).max() <= 1e-8


def kepler(x):
    return x - 0.9 * math.sin(x) - 1


ROOT_FINDERS = {
    "gdfast": lambda: gdfast.find_root(kepler, 1.0).x,
    "scipy newton": lambda: optimize.newton(kepler, 1.0),
    "scipy fsolve": lambda: optimize.fsolve(lambda x: kepler(x[0]), 1.0)[0],
}


@pytest.mark.parametrize("name", ROOT_FINDERS)
def test_root(race, name):
    root = race("one root, no derivative", name, ROOT_FINDERS[name], {"all": (None, ())})
    assert abs(kepler(root)) < 1e-10
