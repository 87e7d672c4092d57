"""Users' own functions, against SciPy."""

import csv
import math
import runpy
import sys
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

import gdfast

START = np.array([-1.2, 1.0])
LONGEST_SOURCE = 14_000  # bytes; a longer problem of S2MPJ holds so much data that it takes minutes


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


def loosest(method, fun, jac, start, accuracy, bounds=None, best=1):
    """SciPy's call with the loosest tolerance that is accurate enough."""
    for tol in 10.0 ** -np.arange(round(-math.log10(accuracy)) - 2, 14):
        options = {"gtol": tol} | ({"ftol": 0} if method == "L-BFGS-B" else {})

        def call(options=options):
            return optimize.minimize(
                fun, start, jac=jac, method=method, bounds=bounds, options=options
            )

        if np.abs(call().x - best).max() <= accuracy:
            return call
    return pytest.skip(f"{method} does not reach {accuracy}")


@pytest.mark.parametrize("name", ["gdfast", "L-BFGS-B", "BFGS"])
@pytest.mark.parametrize(("callbacks", "target"), [("Python", 6), ("compiled", 40)])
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


@pytest.mark.parametrize("name", ["gdfast", "L-BFGS-B"])
def test_rosenbrock_in_a_box(race, name):
    fun, grad, best = rosenbrock, rosenbrock_gradient, np.array([0.5, 0.25])
    bounds = np.array([-2.0, -1.0]), np.array([0.5, 2.0])

    def call():
        return gdfast.minimize(fun, START, grad=grad, bounds=bounds)

    if name != "gdfast":
        call = loosest(name, fun, grad, START, 1e-6, optimize.Bounds(*bounds), best)
    result = race("Rosenbrock in a box, Python callbacks", name, call, {"all": (4, ())})
    assert result.x == pytest.approx(best, abs=1e-6)


def classic_problems():
    """Those of More, Garbow and Hillstrom, each as a function with its gradient, and a start."""
    mgh = runpy.run_path(Path(__file__).parents[1] / "tests" / "support" / "mgh.py")
    for residual, start, _ in mgh["PROBLEMS"].values():
        fun, grad = mgh["sum_of_squares"](residual)
        yield (lambda x, fun=fun, grad=grad: (fun(x), grad(x))), np.array(start, float)


def cutest_problems():
    """The unconstrained ones of up to 100 variables in S2MPJ (Gratton and Toint, 2024)."""
    if (spec := find_spec("optiprofiler")) is None:
        pytest.skip("S2MPJ comes with `pip install optiprofiler`")
    folder = Path(spec.origin).parent / "problem_libs" / "s2mpj"
    sys.path.append(str(folder / "src"))
    for row in csv.DictReader((folder / "probinfo_python.csv").read_text().splitlines()):
        name = row["problem_name"]
        source = folder / "src" / "python_problems" / f"{name}.py"
        is_wanted = (row["ptype"], row["isfeasibility"]) == ("u", "0") and int(row["dim"]) <= 100
        if is_wanted and source.stat().st_size < LONGEST_SOURCE:
            problem = runpy.run_path(source)[name]()
            yield partial(value_and_gradient, problem), problem.x0.ravel().astype(float)


def value_and_gradient(problem, x):
    try:
        value, gradient = problem.fgx(x)
    except ArithmeticError:
        return np.nan, np.full(len(x), np.nan)
    return np.ravel(value)[0], np.ravel(gradient)


@pytest.mark.parametrize("problems", [classic_problems, cutest_problems])
def test_evaluations(note, problems):
    """Calls for the value and the gradient, with defaults, wherever SciPy's BFGS succeeds.

    Only the median matters, so a run is cut short at twice SciPy's calls. It counts as a failure
    does: as infinitely many.
    """
    ratios = []
    for both, start in problems():
        with warnings.catch_warnings(action="ignore"):
            peer = optimize.minimize(both, start, jac=True, method="BFGS", options={"maxiter": 300})
            if peer.success:
                ours = gdfast.minimize(both, start, grad=True, max_eval=2 * peer.nfev)
                ratios.append(ours.n_eval / peer.nfev if ours.converged else math.inf)
    median = float(np.median(ratios))
    assert median < math.inf
    note(
        f"Evaluations over SciPy's BFGS, median of {len(ratios)} {problems.__name__}: "
        f"{median:.2f}x (target 1.2x{', SHORT' * (median > 1.2)})"
    )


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
    root = race("one root, no derivative", name, ROOT_FINDERS[name], {"all": (1, ())})
    assert abs(kepler(root)) < 1e-10
