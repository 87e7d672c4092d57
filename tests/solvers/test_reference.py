"""Compiled iterates against `gdfast.reference`, and the reference against arithmetic by hand."""

import numpy as np
import pytest
from helpers import compiled_orders, regression
from iterates import FORMS, expected_path
from numpy.testing import assert_allclose

import gdfast
from gdfast import GD, SGD, Adam, Newton, reference, schedules

BATCH = [
    GD(0.05),
    GD(0.05, momentum=0.8),
    GD(0.2, momentum=0.8, dampened=True),
    GD(0.05, momentum=0.8, nesterov=True),
    GD(0.2, momentum=0.8, nesterov=True, dampened=True),
    GD(5e-4, momentum=0.5, reduction="sum"),
    GD(schedules.Step(0.1, 3), momentum=0.5),
    GD(schedules.Exponential(0.1, 0.2)),
    GD(schedules.InverseTime(0.1, 0.5)),
    GD(schedules.Cosine(0.1, 6, 0.01)),
    GD(schedules.ReduceOnPlateau(0.1, patience=1, threshold=0.2)),
    GD(lambda iteration: 0.1 / (1 + iteration % 3)),
    GD("backtracking"),
    GD("backtracking", momentum=0.9),
    GD("backtracking", reduction="sum"),
    Adam(0.05),
    Adam(0.05, beta1=0.5, beta2=0.9, epsilon=1e-2),
    Adam("backtracking"),
]
STOCHASTIC = [
    SGD(0.01),
    SGD(0.01, shuffle=False),
    SGD(0.01, average=True),
    SGD(0.003, momentum=0.7),
    SGD(0.003, momentum=0.7, nesterov=True),
    SGD(0.01, momentum=0.7, dampened=True, shuffle=False),
    SGD(0.005, reduction="sum"),
    SGD(0.02, batch_size=3),
    SGD(0.02, batch_size=16, shuffle=False),
    SGD(0.02, batch_size=1000),
    SGD(0.002, batch_size=10, reduction="sum", momentum=0.5),
    SGD(0.02, batch_size=10, momentum=0.8, nesterov=True, average=True),
    SGD(schedules.InverseTime(0.01), batch_size=2),
    SGD(schedules.ReduceOnPlateau(0.01, patience=1, threshold=0.5)),
    Adam(0.01, batch_size=1),
    Adam(0.02, batch_size=9, shuffle=False),
]


def options_for(kind, n):
    rng = np.random.default_rng(1)
    if kind == "plain":
        return {}
    weight = rng.uniform(0.2, 3, n) * (rng.random(n) > 0.2)
    options = {"l2": 0.1, "sample_weight": weight, "offset": rng.standard_normal(n)}
    return options | {"fit_intercept": kind == "all options"}


@pytest.mark.parametrize("kind", ["plain", "all options", "no intercept"])
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "method",
    [*BATCH, *STOCHASTIC, Newton(line_search=False)],
    ids=lambda m: repr(m).split(" at 0x")[0],
)
def test_iterates_match(method, form, kind):
    X, y = regression(75, 11)
    X, options = FORMS[form](X), options_for(kind, len(y))
    model = reference.LinearModel(X.astype(float), y, **options)
    run = gdfast.fit(X, y, method=method, tol=0, max_iter=8, record_path=True, seed=3, **options)
    path = expected_path(model, method, 8, seed=3)
    assert_allclose(run.history.path, path[:, 0 if model.fit_intercept else 1 :], atol=1e-11)
    losses, gradients = zip(*map(model.loss_and_gradient, path), strict=True)
    assert_allclose(run.history.loss, losses, rtol=1e-11)
    assert_allclose(run.history.grad_norm, np.linalg.norm(gradients, axis=1), atol=1e-11)
    assert (run.status, run.n_iter, run.method) == ("max_iter", 8, method)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("d", [1, 2, 3, 7, 8, 9, 16, 31, 32, 33, 47, 70, 130])
@pytest.mark.parametrize("n", [1, 7, 300])
def test_every_remainder_of_a_register(n, d, form):
    X, y = regression(n, d)
    X, start = FORMS[form](X), np.linspace(-1, 1, d + 1)
    model = reference.LinearModel(X.astype(float), y)
    for method in (GD(0.1 / d), SGD(0.1 / d), SGD(0.1 / d, batch_size=12, momentum=0.5)):
        run = gdfast.fit(X, y, method=method, tol=0, max_iter=12, record_path=True, init=start)
        assert_allclose(run.history.path, expected_path(model, method, 12, start), atol=1e-11)
    loss, d_coef, d_intercept = gdfast.loss_and_gradient(X, y, start[1:], start[0])
    expected_loss, gradient = model.loss_and_gradient(start)
    assert_allclose([loss, d_intercept, *d_coef], [expected_loss, *gradient], atol=1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("n", "d"), [(30_011, 5), (5_003, 45), (2_501, 150)])
def test_threaded_passes(n, d, form):
    X, y = regression(n, d)
    X, options = FORMS[form](X + 1), options_for("all options", n)
    model = reference.LinearModel(X.astype(float), y, **options)
    run = gdfast.fit(X, y, **options)
    assert_allclose([run.intercept, *run.coef], reference.newton(model, 2)[-1], atol=1e-11)
    assert_allclose(run.predict(X, offset=0), model.X @ run.coef + run.intercept, atol=1e-11)


def test_cached_gram_keeps_the_loss_accurate_down_to_an_exact_fit():
    X, y = regression(noise=0)
    run = gdfast.fit(X + 1, y, method=GD(0.1, momentum=0.8), tol=0, max_iter=160, record_path=True)
    losses = [reference.LinearModel(X + 1, y).loss_and_gradient(x)[0] for x in run.history.path]
    assert losses[-1] < 1e-14
    assert_allclose(run.history.loss, losses, rtol=1e-6)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (GD(0.1), [0, 0.2, 0.38]),
        (GD(0.1, momentum=0.5), [0, 0.2, 0.48]),
        (GD(0.1, momentum=0.5, dampened=True), [0, 0.1, 0.245]),
        (GD(0.1, momentum=0.5, nesterov=True), [0, 0.3, 0.605]),
        (GD(0.1, reduction="sum"), [0, 0.4, 0.72]),
        (Adam(0.1, beta1=0.5, beta2=0.5), [0, 0.1, 0.1 + 0.1 * (1.45 / 0.75) / 3.74**0.5]),
    ],
)
def test_reference_by_hand(method, expected):
    """The objective is (x - 2)^2 / 2 + 1/2."""
    model = reference.LinearModel(np.ones((2, 1)), np.array([1.0, 3.0]), fit_intercept=False)
    assert_allclose(reference.descend(model, method, 2)[:, 1], expected, atol=1e-8)


def test_one_row_descent_is_scikit_learns():
    from sklearn.linear_model import SGDRegressor

    X, y = regression()
    peer = SGDRegressor(
        alpha=0.1, learning_rate="constant", eta0=0.01, shuffle=False, max_iter=3, tol=None
    ).fit(X, y)
    run = gdfast.fit(X, y, method=SGD(0.01, shuffle=False), l2=0.1, tol=0, max_iter=3)
    assert_allclose([run.intercept, *run.coef], [*peer.intercept_, *peer.coef_], rtol=1e-10)


def test_shuffles_are_uniform_and_fresh():
    orders = np.array(compiled_orders(np.arange(4), seed=5, epochs=12_000))
    kinds, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(kinds, axis=1) == np.arange(4)).all()
    assert len(counts) == 24
    assert ((counts - 500) ** 2 / 500).sum() < 50  # chi-square with 23 degrees, p = 0.001
