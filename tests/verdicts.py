"""What a result of `fit` must satisfy, whatever the problem and the method."""

import warnings

import numpy as np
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
    check_result(
        problem,
        model,
    )
    return model


def check_result(problem, model):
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
    share = max(tol, 1e-12) if isinstance(model.method, gdfast.Newton) else 1e-12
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
