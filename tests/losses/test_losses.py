"""Each loss: its values at any margin, and its iterates against the reference."""

import mpmath as mp
import numpy as np
import pytest
from glm import LOSSES, flat, options_for, simulate
from iterates import FORMS, expected_path
from numpy.testing import assert_allclose

import gdfast
from gdfast import GD, SGD, Adam, Huber, Newton, reference


def exact_terms(loss, y, z):
    """Half the unit deviance, and its derivative."""
    y, z = mp.mpf(y), mp.mpf(z)
    if loss == "logistic":
        value = y * mp.log1p(mp.exp(-z)) + (1 - y) * mp.log1p(mp.exp(z))
        return value, (1 - y) / (1 + mp.exp(-z)) - y / (1 + mp.exp(z))
    mean = mp.exp(z)
    if loss == "poisson":
        return (y * mp.log(y / mean) if y else 0) - y + mean, mean - y
    return y / mean - mp.log(y / mean) - 1, 1 - y / mean


def terms(loss, y, z):
    value, _, slope = gdfast.loss_and_gradient([[0.0]], [y], [0.0], z, loss=loss)
    return value, slope


@pytest.mark.parametrize(("loss", "y"), [("logistic", 0), ("logistic", 1), ("poisson", 0)])
def test_exp_and_log1p_to_a_few_ulp(loss, y):
    sizes = np.r_[0, np.geomspace(1e-20, 700, 400), np.random.default_rng(0).uniform(0, 40, 400)]
    with mp.workdps(40):
        for z in (*sizes, *-sizes):
            expected = [float(term) for term in exact_terms(loss, y, z)]
            assert_allclose(terms(loss, y, z), expected, rtol=1e-15)


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("y", [1e-150, 1e-3, 0.7, 1, 1.42, 12345, 1e12, 1e150])
@pytest.mark.parametrize("miss", [-300, -3, -1e-3, 1e-3, 0.4, 300])
def test_deviances_do_not_cancel(loss, y, miss):
    """The only error is that of rounding log(y), which is as large as that of z itself."""
    z = np.log(y) + miss
    with mp.workdps(60):
        expected = [float(term) for term in exact_terms(loss, y, z)]
    rtol = 2e-15 * (1 + abs(np.log(y)) + abs(miss)) / min(abs(miss), 1)
    assert_allclose(terms(loss, y, z), expected, rtol=rtol)


def test_extreme_margins():
    assert terms("logistic", 1, 1e300) == (0, 0)
    assert terms("logistic", 1, -1e300) == (1e300, -1)
    assert terms("poisson", 2, -1e6) == pytest.approx((2e6 + 2 * np.log(2) - 2, -2))
    assert terms("gamma", 1, 1e6) == (1e6 - 1, 1)
    assert terms(Huber(2), 0, 1e200) == (2e200, 2)
    for scores, value, slope in [([-800, -801, -900], np.log1p(np.exp(-1)), -1 / (1 + np.e)),
                                 ([50, 0, -1e300], np.exp(-50), -np.exp(-50)),
                                 ([-1e5, 1e5, 0], 2e5, -1)]:  # fmt: skip
        found = gdfast.loss_and_gradient([[0]], [0], np.zeros((3, 1)), scores, loss="multinomial")
        assert (found[0], found[2][0]) == pytest.approx((value, slope), rel=1e-14, abs=0)


@pytest.mark.parametrize("loss", LOSSES, ids=str)
def test_reference_derivatives_match_differences(loss):
    X, y = simulate(loss, 40, 2)
    y = 0.2 + 0.7 * y if loss == "logistic" else y
    options = options_for(loss, 40)
    model = reference.LinearModel(X, y, loss, **options)
    x, steps = np.linspace(-0.5, 0.7, model.size), 1e-6 * np.eye(model.size)
    changes = [np.hstack(model.loss_and_gradient(x + e)) - np.hstack(model.loss_and_gradient(x - e))
               for e in steps]  # fmt: skip
    value, gradient = model.loss_and_gradient(x)
    assert_allclose(np.array(changes) / 2e-6, np.c_[gradient, model.hessian(x)], atol=1e-8)
    table = x.reshape(model.shape)
    found = gdfast.loss_and_gradient(X, y, table[..., 1:], table[..., 0], loss=loss, **options)
    assert found[0] == pytest.approx(value, rel=1e-13)
    assert_allclose(np.c_[np.atleast_1d(found[2]), np.atleast_2d(found[1])].ravel(), gradient)


SMOOTH = [Adam(0.05), Adam(0.01, batch_size=7), GD("backtracking"), Newton(line_search=False)]
PROXIMAL = [
    GD(0.05),
    GD(0.05, momentum=0.8),
    GD(0.2, momentum=0.8, nesterov=True, dampened=True),
    GD(5e-4, momentum=0.5, nesterov=True, reduction="sum"),
    SGD(0.005),
    SGD(0.002, momentum=0.5, shuffle=False, average=True),
    SGD(0.001, batch_size=10, momentum=0.7, nesterov=True, reduction="sum"),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
@pytest.mark.parametrize(
    ("method", "l1"), [(m, 0) for m in SMOOTH + PROXIMAL] + [(m, 0.05) for m in PROXIMAL], ids=repr
)
def test_iterates_match(method, l1, loss, form):
    X, y = simulate(loss, 150, 9, strength=0.5)
    X, options = FORMS[form](X), options_for(loss, 150) | {"loss": loss, "l1": l1}
    model = reference.LinearModel(X.astype(float), y, **options)
    run = gdfast.fit(X, y, method=method, tol=0, max_iter=5, record_path=True, **options)
    path = expected_path(model, method, 5)
    assert_allclose(run.history.path, path.reshape(-1, *model.shape), atol=1e-10)
    assert_allclose(run.history.loss, [model.loss_and_gradient(x)[0] for x in path], rtol=1e-10)
    assert loss == "multinomial" or (flat(run) == run.history.path[-1]).all()
