"""The automatic strengths reach every column, and given ones that fall short are warned of."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from penalised import table, targets

from gdfast import fit_cv, fit_path


def far_apart(loss, noise=1.0):
    """Column 0 is in huge units, and the last is nearly constant."""
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(400, 4))
    y = targets(loss, (Z[:, :3] @ [1, 1, 1] + 1) / noise, rng)
    return Z * [1e8, 1, 1e-3, 1] + [0, 0, 0, 1e5], y


@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "huber"])
@pytest.mark.parametrize("options", [{"standardize": False}, {"fit_intercept": False}], ids=str)
@pytest.mark.parametrize("mix", [{}, {"l2": 1}], ids=str)
def test_columns_of_unlike_scale_all_get_their_chance(loss, options, mix):
    X, y = far_apart(loss)
    plain = fit_cv(X, y, loss=loss, cv=3, strengths=30, **mix)
    other = fit_cv(X, y, loss=plain.loss, cv=3, strengths=30, **mix | options)
    assert other.cv.mean.min() < 1.03 * plain.cv.mean.min()
    weakest = fit_path(X, y, loss=plain.loss, strengths=30, **mix | options)[-1]
    np.testing.assert_allclose(weakest.coef[:3], plain.cv.path.coef[-1, :3], rtol=0.15)


def test_a_plateau_does_not_stop_the_grid():
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(300, 2))
    y = Z @ [1e3, 1] + 0.1 * rng.normal(size=300)
    model = fit_cv(Z * [1e6, 1], y, standardize=False)
    assert model.coef[1] == pytest.approx(1, abs=0.05)


def test_the_grid_is_the_same_in_any_container():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 80, 400)
    y = np.sin(shop) + rng.normal(size=400)
    dummies, frame = np.eye(80)[shop], pd.DataFrame({"shop": pd.Categorical(shop)})
    dense, sparse, levels = (
        fit_path(X, y, strengths=3, standardize=False).strengths
        for X in (dummies, sp.csr_array(dummies), frame)
    )
    np.testing.assert_allclose([sparse, levels], [dense, dense], rtol=1e-9)
    assert dense[-1] <= 1.001e-3 * dense[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strengths": [0.2, 0.3]}, "weakest of the given strengths, 0.2, .* Add weaker"),
        ({"strengths": [1e-3, 1e-2]}, "strongest of the given strengths, 0.01, .* Add stronger"),
    ],
)
def test_scores_that_still_fall_at_an_end_of_a_given_grid(options, message):
    with pytest.warns(UserWarning, match=message):
        fit_cv(*table(n=300, d=60), **options)


@pytest.mark.parametrize("strengths", [[0.3], [0.3, 0.3], [1, 0], [1, 0.05, 1e-4], [50, 100]])
def test_no_other_grid_is_warned_of(strengths):
    with warnings.catch_warnings(action="error"):
        assert fit_cv(*table(d=20), strengths=strengths).cv.best in strengths
