"""Faults that users have met in other libraries, with independently computed answers."""

import numpy as np
import pytest
from helpers import objective, parameters
from numpy.testing import assert_allclose

import gdfast

LEAST_SQUARES = ["L1", "L2", "L4", "L5", "L8", "S1", "S2", "S3", "S4", "S6", "S8", "G12", "G14"]


def fit(case, **options):
    return gdfast.fit(case["X"], case["y"], l2=case["l2"], sample_weight=case["w"], **options)


@pytest.mark.parametrize("name", LEAST_SQUARES)
def test_least_squares(faults, name):
    case = faults[name]()
    X, y, l2, weight = case["X"], case["y"], case["l2"], case["w"]
    model, expected = fit(case), np.r_[case["intercept"], case["coef"]]
    assert_allclose(parameters(model), expected, rtol=1e-10, atol=1e-14)
    assert_allclose(parameters(fit(case, init=model)), expected, rtol=1e-10, atol=1e-14)
    best = objective(X, y, case["coef"], case["intercept"], l2, weight)
    for method, tol in (("gd", 1e-9), ("sgd", 1e-4)):
        model = fit(case, method=method)
        assert model.converged
        gap = objective(X, y, model.coef, model.intercept, l2, weight) - best
        assert gap <= tol * max(best, 1e-8 * np.var(y) / 2)


def test_negative_weight(faults):
    with pytest.raises(ValueError, match="sample_weight is negative at row 4"):
        fit(faults["L9"]())
