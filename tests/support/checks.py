"""What a result of `fit` must satisfy, whatever the problem and the method."""

import faulthandler
import os
import warnings
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from oracle import EPSILON

import gdfast

DEFAULT_TOL = {gdfast.GD: 1e-9, gdfast.SGD: 1e-4, gdfast.Adam: 1e-4}
TAMED = 1000  # typical residuals; no outlier may loosen the tolerance more than one of this size

COUNT = int(os.environ.get("GDFAST_TEST_PROBLEMS", "200"))
HANG = 600  # seconds for one problem; the usual one takes a hundredth of a second


def survey(name, check, count):
    outcomes, failures = Counter(), {}
    try:
        for seed in range(count):
            faulthandler.dump_traceback_later(HANG, exit=True, file=2)
            try:
                outcomes[str(check(seed).status)] += 1
            except Exception as error:
                failures[seed] = f"{type(error).__name__}: {error}"
    finally:
        faulthandler.cancel_dump_traceback_later()
    print(f"\n{name}: {count} problems, {dict(outcomes.most_common())}, {len(failures)} failed")
    assert not failures, "\n".join(f"seed {seed}: {text}" for seed, text in failures.items())
    assert outcomes["converged"] > count / 2


def check_fit(problem):
    """Fit the problem, assert every promise about the result, and return it."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = problem.fit()
    caught = [w for w in caught if w.category is not UserWarning or not model.details.caveat]
    expected = [] if model.converged else [gdfast.ConvergenceWarning]
    assert [w.category for w in caught] == expected, f"warned: {[str(w.message) for w in caught]}"
    check_result(problem, model)
    return model


def check_chunks(problem):
    chunks, settings = problem.chunks()
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = gdfast.fit_chunks(lambda: chunks, **settings)
    check_result(replace(problem, solver={"method": "auto"}), model)
    return model


def check_stream(problem):
    chunks, settings = problem.chunks()
    online = gdfast.OnlineModel(**settings)
    for chunk in chunks:
        online.update(**chunk)
    check_result(
        replace(problem, solver={"method": "auto"}), online.result(), 1e-9
    )  # from a summary
    return online.result()


def check_groups(problem):
    """The problem is the second group, after one that has its rows paired up otherwise."""
    n = len(problem.y)
    twice = problem.take(np.r_[:n, :n])
    table = problem.take(np.r_[np.arange(n)[::-1], :n]).table
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fits = gdfast.fit_groups(table, twice.y, np.arange(2 * n) // n, **twice.model)
    oracle = problem.oracle()
    found = SimpleNamespace(
        status=fits.status[1], converged=fits.converged[1], coef=fits.coef[1],
        intercept=fits.intercept[1], method=gdfast.Newton(), message="", stderr=None,
        objective=oracle.value(oracle.parameters(fits.coef[1], fits.intercept[1])),
        history=[np.zeros(1)], feature_names=fits.feature_names,
    )  # fmt: skip
    check_result(replace(problem, solver={"method": "auto"}), found)
    return found


def check_result(problem, model, objective_error=1e-12):
    """For a `Fit` of this problem from any entry point."""
    check_finite(model)
    if hasattr(problem, "feature_names"):
        assert list(model.feature_names) == problem.feature_names
    oracle = problem.oracle()
    if model.status == "separated":
        assert oracle.is_separated, "separated, but an optimum exists"
    elif model.converged:
        assert not oracle.is_separated, "converged, but no optimum exists"
    else:
        assert problem.solver["method"] != "auto", f"gave up: {model.message}"
        return
    x = oracle.parameters(model.coef, model.intercept)
    value, (gap_rounding, value_rounding) = (
        oracle.value(x),
        oracle.rounding(model.coef, model.intercept),
    )
    size = max(value, 1e-8 * oracle.baseline)
    tol = problem.solver.get("tol", DEFAULT_TOL.get(type(model.method), 1e-12))
    if model.converged:
        allowed = tol * size + gap_rounding
        gap = value - oracle.optimum(x)
        assert gap <= allowed, f"converged with a gap of {gap / allowed:.3g} times the promise"
        if problem.kind.endswith("outliers") and isinstance(model.method, gdfast.Newton):
            check_without_outliers(problem, model, tol)
    elif reaches_infimum(problem.solver, model):
        gap = value - oracle.optimum(x)
        allowed = max(1e-8, 1e-12 * oracle.baseline) + value_rounding
        assert gap <= allowed, f"separated at {gap / allowed:.3g} times the promised distance"
    error = abs(model.objective - value)
    if problem.kind.endswith("outliers"):  # centring spreads the rounding of a followed outlier
        value_rounding += EPSILON * oracle.delta * np.abs(oracle.A @ x.T).max()
    # Newton's method only predicts the gain of its last step, which is within tol.
    share = max(tol, objective_error) if isinstance(model.method, gdfast.Newton) else 1e-12
    assert error <= share * size + value_rounding, f"the objective is off by {error / size:.2g}"


def check_without_outliers(problem, model, tol):
    """Outliers can make up all of Huber's loss, and so hide any error in the other rows.

    Moving them nearer to their predictions changes no slope, so the fit must still be the optimum.
    """
    oracle = problem.oracle()
    x = oracle.parameters(model.coef, model.intercept)
    z = oracle.A @ x.T + oracle.offset
    sizes = np.abs(oracle.y - z)
    reach = TAMED * max(np.quantile(sizes, 0.75), oracle.delta)
    oracle.y = np.clip(oracle.y, z - reach, z + reach)
    value = oracle.value(x)
    allowed = tol * (value + oracle.delta * reach) + oracle.rounding(model.coef, model.intercept)[0]
    gap = value - oracle.optimum(x)
    assert gap <= allowed, f"outliers hid a gap of {gap / allowed:.3g} times the promise"


def reaches_infimum(solver, model):
    """A fixed rate, or a run that max_iter ends, keeps its iterates however far off they are."""
    method = solver["method"]
    is_automatic = method != "adam" and getattr(method, "learning_rate", "auto") == "auto"
    return is_automatic and ("max_iter" not in solver or model.n_iter < solver["max_iter"])


def check_finite(model):
    assert np.isfinite(np.r_[model.objective, model.coef.ravel(), model.intercept]).all(), (
        "not finite"
    )
    assert not np.isnan(np.concatenate(model.history[:3])).any(), "NaN in the history"
    assert "nan" not in model.message.split(), model.message
    if model.stderr is not None and not model.details.caveat:
        errors = np.r_[model.stderr.ravel(), model.intercept_stderr]
        assert not np.isnan(errors).any(), "NaN in the standard errors"
