"""What a result of `fit` must satisfy, whatever the problem and the method."""

import warnings
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from helpers import any_outcome
from oracle import Oracle

import gdfast

DEFAULT_TOL = {gdfast.GD: 1e-9, gdfast.SGD: 1e-4, gdfast.Adam: 1e-4}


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
    with any_outcome():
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
    n, twice = len(problem.y), np.tile(np.arange(len(problem.y)), 2)
    model = {
        name: v[twice] if isinstance(v, np.ndarray) else v for name, v in problem.model.items()
    }
    both = replace(problem, X=np.r_[problem.X[::-1], problem.X])
    with any_outcome():
        fits = gdfast.fit_groups(both.table, problem.y[twice], np.arange(2 * n) // n, **model)
    oracle = Oracle(problem.X, problem.y, **problem.model)
    found = SimpleNamespace(
        status=fits.status[1], converged=fits.converged[1], coef=fits.coef[1],
        intercept=fits.intercept[1], method=gdfast.Newton(), message="", stderr=None,
        objective=oracle.value(oracle.parameters(fits.coef[1], fits.intercept[1])),
        history=[np.zeros(1)],
    )  # fmt: skip
    check_result(replace(problem, solver={"method": "auto"}), found)
    return found


def check_result(problem, model, objective_error=1e-12):
    """For a `Fit` of this problem from any entry point."""
    check_finite(model)
    oracle = Oracle(problem.X, problem.y, **problem.model)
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
    elif reaches_infimum(problem.solver["method"]):
        gap = value - oracle.optimum(x)
        allowed = max(1e-8, 1e-12 * oracle.baseline) + value_rounding
        assert gap <= allowed, f"separated at {gap / allowed:.3g} times the promised distance"
    error = abs(model.objective - value)
    # Newton's method only predicts the gain of its last step, which is within tol.
    share = max(tol, objective_error) if isinstance(model.method, gdfast.Newton) else 1e-12
    assert error <= share * size + value_rounding, f"the objective is off by {error / size:.2g}"


def reaches_infimum(method):
    """A fixed rate keeps the iterates of its rule, however far from the infimum they end."""
    return method != "adam" and getattr(method, "learning_rate", "auto") == "auto"


def check_finite(model):
    assert np.isfinite(np.r_[model.objective, model.coef.ravel(), model.intercept]).all(), (
        "not finite"
    )
    assert not np.isnan(np.concatenate(model.history[:3])).any(), "NaN in the history"
    assert "nan" not in model.message.split(), model.message
    if model.stderr is not None and not model.details.caveat:
        errors = np.r_[model.stderr.ravel(), model.intercept_stderr]
        assert not np.isnan(errors).any(), "NaN in the standard errors"
