"""The compiled routes for groups of few columns, and for those that are partly separated."""

import warnings

import numpy as np
import pytest
from glm import flat
from helpers import exact_solution
from numpy.testing import assert_allclose

import gdfast
from gdfast._groups import routes
from gdfast.reference import LinearModel


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("d", range(1, 8))
def test_least_squares_of_every_width(d, fit_intercept, order):
    """The groups range from independent columns to nearly equal ones."""
    rng = np.random.default_rng(d)
    groups = np.repeat(np.arange(12), [d + 1, 20, 64, 65] * 3)
    Z = rng.standard_normal((len(groups), d + 1))
    X = (Z[:, :1] + Z[:, 1:] * 0.5 ** groups[:, None] + 3 * fit_intercept) * np.logspace(-3, 3, d)
    y = Z.sum(axis=1) + 50
    fits = gdfast.fit_groups(np.asarray(X, order=order), y, groups, fit_intercept=fit_intercept)
    assert (fits.converged.all(), set(fits.rank), fits.undetermined.any()) == (True, {d}, False)
    for k in range(12):
        A, b = X[groups == k], y[groups == k]
        intercept, coef, _ = exact_solution(A, b, fit_intercept=fit_intercept)
        scale = np.abs(A).max(axis=0)
        assert_allclose(fits.coef[k] * scale, coef * scale, 0, 1e-10 * np.abs(coef * scale).max())
        assert fits.intercept[k] == pytest.approx(intercept, 1e-9)


def rare_dummies(loss, n_groups):
    """Groups of 60 rows, with two dummies of three rows. Many have only one outcome under one."""
    rng, place = np.random.default_rng(0), np.arange(60 * n_groups) % 60
    Z = rng.standard_normal((len(place), 2))
    X = np.c_[Z * [1, 100] + [0, 300], place < 3, (place >= 2) & (place < 5)]
    z = 0.4 * Z[:, 0] - 0.5
    y = rng.poisson(np.exp(z)) if loss == "poisson" else rng.logistic(size=len(z)) < z
    return X, 1.0 * y, np.arange(len(place)) // 60


def vary(variant, loss, X, y):
    rng = np.random.default_rng(1)
    if variant == "reference level":  # The intercept then takes part in the separation.
        X[:, 2] = 1 - X[:, 2]
    elif variant == "dependent":
        X = np.c_[X, 2 * X[:, 0]]
    elif variant == "far row":  # It is predicted perfectly, but is not separated.
        X[30::60, 0], y[30::60] = -200, 0
    elif variant == "weights":
        return X, {"sample_weight": rng.uniform(0.2, 3, len(y))}
    elif variant == "offset":  # It alone predicts the rows of the first dummy.
        certain = -6.5 if loss == "probit" else -25  # Either gives a mean of about 1e-11.
        return X, {"offset": X[:, 2] * np.where(y > 0, np.log(y + 0.1) + 3, certain)}
    return X, {"fit_intercept": variant != "no intercept"}


VARIANTS = ["plain", "reference level", "dependent", "far row", "weights", "offset", "no intercept"]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize(
    ("loss", "covariance"), [("logistic", "HC1"), ("probit", "classical"), ("poisson", "HC3")]
)
def test_partly_separated_groups_are_as_in_fit(loss, covariance, variant):
    X, y, groups = rare_dummies(loss, 12)
    X, options = vary(variant, loss, X, y)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fits = gdfast.fit_groups(X, y, groups, loss=loss, covariance=covariance, **options)
        for k in range(12):
            rows = groups == k
            own = {name: v[rows] if np.ndim(v) else v for name, v in options.items()}
            one = gdfast.fit(X[rows], y[rows], loss=loss, covariance=covariance, **own)
            assert (fits.status[k], fits.rank[k]) == (one.status, one.rank)
            assert tuple(np.flatnonzero(fits.undetermined[k])) == one.details.undetermined
            found, is_known = np.r_[fits.intercept[k], fits.coef[k]], ~fits.undetermined[k]
            value, _ = LinearModel(X[rows], y[rows], loss, **own).loss_and_gradient(found)
            assert value == pytest.approx(one.objective, abs=1e-8)
            assert_allclose(found[is_known], flat(one)[is_known], 1e-5, 1e-7)
            assert_allclose(fits.stderr[k], one.stderr, 1e-5)
            assert_allclose(fits.intercept_stderr[k], one.intercept_stderr, 1e-5)
    assert set(fits.status) == {"converged", "separated"}


@pytest.mark.parametrize("second_count", [0, 2])
def test_a_separated_row_does_not_hide_the_small_values_of_a_column(second_count):
    """The first row is separated by the last column. In the other column it dwarfs the next two."""
    X, y = np.zeros((30, 2)), np.r_[0, 0, second_count, np.arange(27) % 3]
    X[0], X[1:3, 0] = [-1e3 if second_count else 1e3, 1], 1
    with pytest.warns(gdfast.ConvergenceWarning, match="no finite optimum"):
        fits = gdfast.fit_groups(X, y, np.zeros(30), loss="poisson")
    means = np.r_[0, [second_count / 2] * 2, [1] * 27]
    assert_allclose(fits.predict(X, 0), means, atol=1e-6)
    assert fits.undetermined[0, :2].tolist() == [False, not second_count]


def test_a_dummy_with_one_outcome_is_settled_without_fit(monkeypatch):
    monkeypatch.delattr(routes, "_solve_alone")
    X, y, groups = rare_dummies("logistic", 100)
    with pytest.warns(gdfast.ConvergenceWarning, match="no finite optimum"):
        fits = gdfast.fit_groups(X[:, :3], y, groups, loss="logistic")
    is_separated = np.ptp(y.reshape(100, 60)[:, :3], axis=1) == 0
    assert fits.status.tolist() == np.where(is_separated, "separated", "converged").tolist()
    assert fits.undetermined.tolist() == [[False, False, False, flag] for flag in is_separated]
