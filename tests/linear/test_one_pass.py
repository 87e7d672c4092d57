"""Least squares on large data, which may stop after its Gram matrix."""

import numpy as np
import pytest
import statsmodels.api as sm
from helpers import exact_solution

import gdfast


@pytest.mark.parametrize("noise", [1, 0.1, 1e-2, 1e-5])
@pytest.mark.parametrize("closeness", [1, 1e-2, 1e-4])
@pytest.mark.parametrize("l2", [0, 0.1])
def test_repeated_rows_keep_the_promised_digits(noise, closeness, l2):
    """Their rounding errors add up. The optimum is that of one copy, which is known exactly."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(64, 1)) + closeness * rng.normal(size=(64, 6)) + 3
    y = X @ [1, 0, -1, 2, 0, 0.5] + noise * rng.normal(size=64)
    intercept, coef, value = exact_solution(X, y, l2)
    model = gdfast.fit(np.tile(X, (2000, 1)), np.tile(y, 2000), l2=l2)
    assert model.converged
    assert np.r_[model.intercept, model.coef] == pytest.approx(np.r_[intercept, coef], 1e-10, 0)
    assert model.objective == pytest.approx(value, 1e-12, 0)


def test_a_target_far_from_zero_keeps_its_objective():
    x = np.arange(16.0)
    y = 2.0**32 + x + np.tile([1, -1, -1, 1], 4) / 1024
    model = gdfast.fit(np.tile(x, 3000), np.tile(y, 3000))
    assert model.objective == pytest.approx(2.0**-21, 1e-12, 0)


@pytest.mark.filterwarnings("ignore:The robust errors of column 3 are NaN")
@pytest.mark.parametrize("has_clusters", [False, True])
def test_a_row_of_leverage_one_is_found_among_many(has_clusters):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=(50_000, 3)), np.arange(50_000) == 7]
    y, clusters = X[:, 0] + rng.normal(size=len(X)), rng.integers(300, size=len(X))
    model = gdfast.fit(X, y, **({"clusters": clusters} if has_clusters else {"covariance": "HC1"}))
    kind = {"cov_type": "cluster", "cov_kwds": {"groups": clusters}}
    peer = sm.OLS(y, sm.add_constant(X)).fit(**(kind if has_clusters else {"cov_type": "HC1"}))
    assert model.stderr[:3] == pytest.approx(peer.bse[1:4], 1e-9)
    assert np.isnan(model.stderr[3])
