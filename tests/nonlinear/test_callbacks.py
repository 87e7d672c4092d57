"""How users' functions are called: shapes, buffers, errors, compiled code and the wrappers."""

import ctypes
import sys
import threading
import warnings

import numpy as np
import pytest
from helpers import any_outcome, python
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable, optimize, sparse
from scipy.optimize import rosen, rosen_der, rosen_hess
from scipy.sparse.linalg import aslinearoperator

import gdfast
from gdfast import check_gradient, gradient_descent, minimize, scipy_method

START = [-1.2, 1.0]
DOUBLES = ctypes.POINTER(ctypes.c_double)
PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, DOUBLES, DOUBLES, ctypes.c_void_p)


@pytest.mark.parametrize(
    "x0", [2, 2.5, [2], (1, 2), np.ones((2, 3), "f4").T, np.ones((1, 2, 1), int)]
)
def test_callbacks_get_the_shape_of_x0(x0):
    shape = np.shape(x0)
    target, seen = np.arange(np.size(x0)).reshape(shape) - 7.0, set()

    def fun(x, weight):
        seen.add((np.shape(x), np.asarray(x).dtype))
        return weight * np.sum((x - target) ** 2)

    result = minimize(
        fun,
        x0,
        grad=lambda x, weight: 2 * weight * (x - target),
        args=(3,),
        record_path=True,
        callback=lambda state: seen.add((np.shape(state.x), np.asarray(state.x).dtype)),
    )
    assert seen == {(shape, np.dtype(float))}
    assert np.shape(result.x) == np.shape(result.grad) == result.history.path.shape[1:] == shape
    assert_allclose(result.x, target)


def test_a_callback_may_keep_or_spoil_its_argument_and_reuse_its_output():
    kept, buffer = [], np.empty(2)

    def fun(x):
        kept.append((x, x.copy()))
        return rosen(x)

    def grad(x):
        buffer[:] = rosen_der(x)
        x[:] = np.nan
        return buffer

    result = minimize(fun, START, grad=grad)
    assert_array_equal(result.x, minimize(rosen, START, grad=rosen_der).x)
    assert result.n_eval == len(kept)
    assert_array_equal(*zip(*kept, strict=True))


@pytest.mark.parametrize(
    "form",
    [list, tuple, lambda g: g[:, None], lambda g: g.astype(">f8"), lambda g: g.repeat(2)[::2]],
)
def test_results_in_any_form(form):
    result = minimize(lambda x: (np.array([rosen(x)]), form(rosen_der(x))), START, grad=True)
    plain = minimize(lambda x: (rosen(x), rosen_der(x)), START, grad=True)
    assert_array_equal(result.x, plain.x)


@pytest.mark.parametrize("error", [KeyError("mine"), ValueError("mine"), KeyboardInterrupt()])
@pytest.mark.parametrize("which", ["fun", "grad", "hess"])
@pytest.mark.parametrize("after", [0, 3])
def test_exceptions_pass_through(which, after, error):
    functions, calls = {"fun": rosen, "grad": rosen_der, "hess": rosen_hess}, iter(range(after))

    def failing(x):
        if next(calls, None) is None:
            raise error
        return functions[which](x)

    with pytest.raises(type(error)) as caught:
        minimize(x0=START, **functions | {which: failing})
    assert caught.value is error


def test_a_function_may_itself_minimise():
    result = minimize(lambda a: minimize(lambda b: (b - a) ** 2 + (a - 3) ** 2 + 1, 0.0).fun, 0.0)
    assert result.x == pytest.approx(3, rel=1e-6)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"fun": lambda x: np.nan}, ValueError, "objective is not finite at x0"),
        ({"fun": lambda x: np.inf, "grad": lambda x: 0 * x}, ValueError, "objective is not finite"),
        ({"grad": lambda x: x * np.nan}, ValueError, "gradient is not finite at x0"),
        ({"x0": [1, np.nan]}, ValueError, "x0 has NaN"),
        ({"x0": []}, ValueError, "x0 is empty"),
        ({"x0": "1"}, TypeError, "x0 holds text"),
        ({"fun": 3}, TypeError, "fun must be a function"),
        ({"fun": lambda x: x}, ValueError, r"fun must return one number.*\(2,\)"),
        ({"fun": lambda x: None}, TypeError, "fun must return real numbers, not None"),
        ({"fun": lambda x: 1j}, TypeError, "fun must return real numbers"),
        ({"grad": lambda x: 1.0}, ValueError, "grad must return 2 numbers"),
        ({"grad": True}, TypeError, "fun must return a pair"),
        ({"hess": lambda x: x}, ValueError, "hess must return 4 numbers"),
        ({"method": "powell"}, ValueError, "method must be one of"),
        ({"method": gdfast.SGD()}, ValueError, "needs rows of data"),
        ({"method": gdfast.SGD}, TypeError, "method must be"),
        ({"method": gdfast.Adam(batch_size=2)}, ValueError, "batch_size needs rows"),
        ({"x0": np.zeros(10**6), "method": "bfgs"}, ValueError, "GB.*LBFGS"),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        minimize(**{"fun": rosen, "x0": START} | change)


@pytest.fixture(scope="module")
def compiled():
    numba = pytest.importorskip("numba")

    @numba.cfunc("float64(intc, CPointer(float64), CPointer(float64), voidptr)")
    def both(n, x, out, data):
        valley = x[1] - x[0] ** 2
        out[0], out[1] = 2 * (x[0] - 1) - 400 * x[0] * valley, 200 * valley
        return (x[0] - 1) ** 2 + 100 * valley**2

    return both


@pytest.mark.parametrize("grad", [True, None, "separate"])
@pytest.mark.parametrize("kind", ["cfunc", "ctypes", "LowLevelCallable"])
def test_compiled_callbacks(compiled, kind, grad):
    kinds = {"cfunc": compiled, "ctypes": compiled.ctypes}
    fun = kinds.get(kind) or LowLevelCallable(compiled.ctypes)
    result = minimize(fun, START, grad=fun if grad == "separate" else grad)
    assert result.converged
    assert_allclose(result.x, 1, rtol=1e-7)


def test_user_data_and_a_compiled_hessian():
    @PROTOTYPE
    def fun(n, x, out, data):
        x[0] -= ctypes.cast(data, DOUBLES)[0]
        return x[0] ** 2

    @PROTOTYPE
    def hess(n, x, out, data):
        out[0] = 2
        return 0

    centre = ctypes.c_double(4.5)
    with_data = LowLevelCallable(fun, ctypes.cast(ctypes.pointer(centre), ctypes.c_void_p))
    assert minimize(with_data, 0.0, hess=hess).x == pytest.approx(4.5)


def test_a_compiled_solve_does_not_hold_the_gil():
    """The function waits, outside Python, for a flag that only another Python thread can set."""
    numba = pytest.importorskip("numba")
    flags = np.zeros(2)

    @numba.cfunc("float64(intc, CPointer(float64), CPointer(float64), voidptr)")
    def fun(n, x, out, data):
        shared = numba.carray(data, 2, np.float64)
        shared[0] = 1
        out[0] = 1.0
        return x[0] if shared[1] == 0 else np.inf

    def answer():
        while not flags[0]:
            pass
        flags[1] = 1

    thread = threading.Thread(target=answer)
    thread.start()
    waiting = LowLevelCallable(fun.ctypes, ctypes.c_void_p(flags.ctypes.data))
    with pytest.warns(gdfast.ConvergenceWarning):
        result = minimize(waiting, 0.0, grad=True, method=gdfast.GD(1.0), tol=0, max_iter=3 * 10**7)
    thread.join()
    assert result.n_iter < 3 * 10**7


def test_a_wrong_signature_is_refused(compiled):
    import numba

    wrong = numba.cfunc("float64(float64)")(lambda x: x)
    for fun in (wrong, wrong.ctypes, LowLevelCallable(wrong.ctypes)):
        with pytest.raises(TypeError, match=r"signature double \(int, double \*, double \*, void"):
            minimize(fun, START)
    with pytest.raises(TypeError, match="args cannot reach a compiled fun"):
        minimize(compiled, START, args=(1,))
    with pytest.raises(ValueError, match="null pointer"):
        minimize(PROTOTYPE(), START)


@pytest.mark.parametrize("size", [4, 8])
def test_long_stands_for_int_only_where_they_have_one_size(monkeypatch, size):
    prototype = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_long, DOUBLES, DOUBLES, ctypes.c_void_p)
    fun = LowLevelCallable(prototype(lambda n, x, out, data: (x[0] - 2) ** 2))
    monkeypatch.setattr(ctypes, "c_long", ctypes.c_int32 if size == 4 else ctypes.c_int64)
    if size == 4:
        assert minimize(fun, 0.0).x == pytest.approx(2)
    else:
        with pytest.raises(TypeError, match="must have the signature"):
            minimize(fun, 0.0)


def test_an_exception_in_a_numba_function_is_raised():
    numba, hook = pytest.importorskip("numba"), sys.unraisablehook

    @numba.cfunc("float64(intc, CPointer(float64), CPointer(float64), voidptr)")
    def fun(n, x, out, data):
        if x[0] < 5:
            raise ValueError("too small")
        return x[0] ** 2

    with pytest.raises(ValueError, match="too small"):
        minimize(fun, 10.0)
    assert sys.unraisablehook is hook


@pytest.mark.parametrize(
    "call",
    [
        lambda bad: minimize(bad, 1.0),
        lambda bad: minimize(np.square, 1.0, grad=bad),
        lambda bad: minimize(np.square, 1.0, hess=LowLevelCallable(bad)),
        lambda bad: minimize(lambda x: minimize(bad, x).fun, 1.0),
        lambda bad: gdfast.find_root(bad, 1.0),
        lambda bad: check_gradient(np.square, bad, 1.0),
        lambda bad: gradient_descent(5, 0, 1.0, np.square, bad),
    ],
)
def test_an_exception_in_a_ctypes_function_is_raised(call):
    with pytest.raises(ZeroDivisionError):
        call(PROTOTYPE(lambda n, x, out, data: 1 / 0))


def test_an_unrelated_unraisable_error_reaches_its_own_hook(monkeypatch):
    class Broken:
        def __del__(self):
            raise KeyError

    @PROTOTYPE
    def fun(n, x, out, data):
        Broken()
        return (x[0] - 1) ** 2

    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_type))
    result = minimize(fun, 3.0)
    assert seen == [KeyError] * result.n_eval


def test_check_gradient():
    x = np.array([[1e-6, 2.0], [3e5, 0.0]])
    scale = np.array([[1e-6, 1], [1e5, 1]])

    def fun(x):
        return np.sum(np.sin(x / scale))

    check = check_gradient(fun, lambda x: np.cos(x / scale) / scale, x)
    assert check
    assert_allclose(check.estimated, check.given, rtol=1e-7)
    check = check_gradient(fun, lambda x: np.cos(x / scale) / scale * [[1, 1], [1.001, 1]], x)
    assert (check.ok, check.wrong) == (False, ((1, 0),))
    assert "Component (1, 0)" in check.message
    assert check_gradient(lambda x: (rosen(x), rosen_der(x)), True, [1, 1])
    assert not check_gradient(np.sin, lambda x: np.nan, 1.0)


def test_scipy_method():
    seen = []
    result = optimize.minimize(
        lambda x, a: (a * rosen(x), a * rosen_der(x)),
        START,
        args=(2,),
        jac=True,
        method=scipy_method,
        tol=1e-10,
        callback=seen.append,
        options={"method": "lbfgs", "maxiter": 500},
    )
    assert isinstance(result, optimize.OptimizeResult)
    assert (result.success, result.status, result.nit) == (True, 0, len(seen))
    assert_allclose([result.x, seen[-1]], 1, rtol=1e-9)
    assert optimize.minimize(
        rosen, START, jac=rosen_der, hess=rosen_hess, method=scipy_method
    ).success


def test_scipy_method_stops_and_refuses():
    def stop(intermediate_result):
        if intermediate_result.fun < 1:
            raise StopIteration

    assert optimize.minimize(rosen, START, method=scipy_method, callback=stop).status == 99
    with pytest.raises(ValueError, match="cannot handle constraints"):
        optimize.minimize(rosen, START, method=scipy_method, constraints={"type": "eq", "fun": sum})
    with pytest.warns(optimize.OptimizeWarning, match="gtol"):
        optimize.minimize(rosen, START, method=scipy_method, options={"gtol": 1})


def test_scipy_method_fails_on_a_start_outside_the_domain():
    def fun(x):
        return 2 * x[0] - np.log(x[0]) if x[0] > 0 else np.inf

    result = optimize.minimize(fun, [-1.0], method=scipy_method)
    assert (result.success, result.fun, result.x, result.nit) == (False, np.inf, -1, 0)
    options = {"method": scipy_method}
    best = optimize.basinhopping(fun, [1.0], 15, stepsize=3, rng=1, minimizer_kwargs=options)
    assert best.minimization_failures
    assert best.x == pytest.approx(0.5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, aslinearoperator])
def test_scipy_method_takes_any_hessian_and_counts_gradients(form):
    calls = []
    result = optimize.minimize(
        rosen,
        START,
        jac=lambda x: calls.append(x) or rosen_der(x),
        hess=lambda x: form(rosen_hess(x)),
        method=scipy_method,
    )
    assert (result.success, result.njev) == (True, len(calls))
    assert_allclose(result.hess_inv, np.linalg.inv(rosen_hess(np.ones(2))), rtol=1e-5)


@pytest.mark.parametrize(("size", "max_iter"), [(3, 1), (3, 500), (300, 500)])
def test_scipy_method_gives_the_inverse_hessian_at_x(size, max_iter):
    weights = np.linspace(1, 5, size)
    with any_outcome():
        result = optimize.minimize(
            lambda x: (weights @ np.cosh(x - 1), weights * np.sinh(x - 1)),
            np.zeros(size),
            jac=True,
            method=scipy_method,
            options={"maxiter": max_iter},
        )
    assert_allclose(result.hess_inv @ weights, 1 / np.cosh(result.x - 1), rtol=1e-5)


def test_scipy_method_leaves_a_callbacks_annotations_alone():
    """From Python 3.14 an annotation may name something that is imported only for type checks."""
    seen, annotation = [], "Missing" if sys.version_info >= (3, 14) else "'Missing'"
    scope = {"seen": seen}
    exec(f"def watch(intermediate_result: {annotation}): seen.append(intermediate_result)", scope)
    result = optimize.minimize(rosen, START, method=scipy_method, callback=scope["watch"])
    assert seen[-1].fun == result.fun


def test_classroom_threshold_and_shapes():
    x, f = gradient_descent(10**18, 1e-3, [1, 2, 3], lambda x: x @ x, lambda x: 2 * x, 0.1, 0)
    changes = -np.diff(f[:, 0])
    assert changes[-1] <= 1e-3 < changes[-2]
    assert_allclose(x, np.outer(0.8 ** np.arange(len(f)), [1, 2, 3]))
    assert f.shape == (len(x), 1)
    x, f = gradient_descent(0, 0, 3, np.square, lambda x: 2 * x)
    assert (x.tolist(), f.tolist()) == ([[3]], [[9]])
    assert len(gradient_descent(50, 0, 0.0, np.square, lambda x: 2 * x)[0]) == 2


def test_classroom_divergence_is_silent_and_finite():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        x, f = gradient_descent(10**6, 0, [1.0], lambda x: x @ x, lambda x: 2 * x, 1.5, 0)
    assert_array_equal(x[:, 0], (-2.0) ** np.arange(512))
    assert np.isfinite(f).all()


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_in_a_compiled_solve():
    code = """
import ctypes, os, signal, threading, numba, gdfast
signal.signal(signal.SIGINT, signal.default_int_handler)
@numba.cfunc("float64(intc, CPointer(float64), CPointer(float64), voidptr)")
def fun(n, x, out, data):
    return x[0] ** 2
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    gdfast.minimize(fun, [1.0] * 1000, method=gdfast.GD(1e-9), tol=0, max_iter=10**12)
except KeyboardInterrupt:
    print("interrupted")
"""
    pytest.importorskip("numba")
    assert python("-c", code).stdout.strip() == "interrupted"


def test_large_arguments_may_be_kept_too():
    kept = []

    def fun(x):
        if len(kept) < 3:
            kept.append((x[::2], x[::2].copy()))
        x.flags.writeable = False
        return np.sum(np.cosh(x - 1)), np.sinh(x - 1)

    assert_allclose(minimize(fun, np.linspace(0, 3, 2000), grad=True).x, 1)
    assert_array_equal(*zip(*kept, strict=True))


@pytest.mark.parametrize("solver", [minimize, gdfast.find_root, gdfast.least_squares])
def test_numpys_warnings_are_silenced_and_its_errors_are_kept(solver):
    def fun(x):
        seen.append(np.geterr())
        return (x - 1) ** 2 if solver is minimize else x - 1

    for mode, inside in [("warn", "ignore"), ("raise", "raise"), ("warn", "ignore")]:
        with np.errstate(all="warn", divide=mode):
            seen, outside = [], np.geterr()
            for _ in range(2):
                assert solver(fun, 3.0).converged
                assert np.geterr() == outside
        assert all(each == dict.fromkeys(outside, "ignore") | {"divide": inside} for each in seen)
