"""Shuffled epochs that two threads share. Small blocks give small data many handovers."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from glm import flat, simulate
from helpers import python, regression
from iterates import expected_path
from numpy.testing import assert_allclose

import gdfast
from gdfast import SGD, Adam, reference, schedules
from gdfast._linear import sweeps
from gdfast._runtime import pool

METHODS = [
    SGD(0.004),
    SGD(0.004, average=True),
    SGD(0.002, momentum=0.6, nesterov=True),
    SGD(0.002, batch_size=5, reduction="sum"),
    SGD(schedules.InverseTime(0.004)),
    SGD(schedules.InverseTime(0.01), batch_size=7),
    SGD(0.01, batch_size=30),
    Adam(0.003, batch_size=1),
]


class Squares(gdfast.Loss):
    def value(self, y, z):
        return (z - y) ** 2 / 2

    def slope(self, y, z):
        return z - y

    def curvature(self, y, z):
        return np.ones_like(z)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(sweeps, "_RELAY_BYTES", 0)
    monkeypatch.setattr(sweeps, "_MOST_BLOCK_ROWS", 24)


def run(X, y, method, n_iter=3, **options):
    return gdfast.fit(X, y, method=method, tol=0, max_iter=n_iter, record_path=True, **options)


def bits(model):
    history = model.history
    return history.path.tobytes(), history.loss.tobytes(), history.grad_norm.tobytes()


def assert_textbook(X, y, method, **options):
    model = reference.LinearModel(X.astype(float), y, **options)
    found, path = run(X, y, method, n_threads=2, **options), expected_path(model, method, 3)
    assert_allclose(found.history.path, path[:, 0 if model.fit_intercept else 1 :], atol=1e-11)
    losses, gradients = zip(*map(model.loss_and_gradient, path), strict=True)
    assert_allclose(found.history.loss, losses, rtol=1e-11)
    if "l1" not in options:
        assert_allclose(found.history.grad_norm, np.linalg.norm(gradients, axis=1), atol=1e-11)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("loss", ["squared", "logistic", gdfast.Huber(0.5)], ids=str)
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_iterates_and_history_are_the_references(method, loss):
    X, y = simulate(loss, 203, 11)
    weight, offset = np.random.default_rng(1).uniform(0.2, 2, (2, len(y)))
    assert_textbook(X, y, method, loss=loss)
    assert_textbook(X, y, method, loss=loss, l2=0.3, sample_weight=weight, offset=offset)
    assert_textbook(X.astype(np.float32), y, method, loss=loss, fit_intercept=False)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("penalty", [{"l1": 0.05}, {"l2": np.arange(6) / 10}], ids=["l1", "l2"])
def test_penalties_that_need_a_step_per_row(penalty):
    assert_textbook(*regression(203, 6), SGD(0.004), **penalty)


@pytest.mark.parametrize(("n", "d"), [(1, 3), (3, 1), (257, 2), (514, 17), (1031, 64), (70, 601)])
def test_every_remainder_of_a_block(monkeypatch, n, d):
    monkeypatch.setattr(sweeps, "_RELAY_BYTES", 0)
    assert_textbook(*regression(n, d), SGD(0.1 / d))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_same_bits_for_any_thread_count(method):
    """Several fits at once outnumber the cores, so that threads are held up within their turns."""
    X, y = regression(40_003, 9)
    with ThreadPoolExecutor(4) as fits:
        found = fits.map(lambda k: bits(run(X, y, method, n_threads=k)), [2, 2, 3, 7, None, 2])
    assert set(found) == {bits(run(X, y, method, n_threads=1))}


@pytest.mark.parametrize("rate", [0.001, schedules.InverseTime(0.001)], ids=repr)
def test_large_data_ask_for_a_helper_but_do_not_need_it(monkeypatch, rate):
    X, y = regression(30_000, 40)
    expected, offers = bits(run(X, y, SGD(rate), n_threads=2)), []
    monkeypatch.setattr(pool, "offer", lambda work, _: offers.append(work))
    assert bits(run(X, y, SGD(rate), n_threads=2)) == expected
    helpers = [work for work in offers if "Relay" in repr(work)]
    assert len(helpers) == 3
    for work in helpers:  # One that arrives after the fit finds nothing to do.
        work()


@pytest.mark.usefixtures("small_blocks")
def test_bad_values_and_divergence_are_reported():
    X, y = regression(500, 5)
    with pytest.warns(gdfast.ConvergenceWarning):
        assert run(X, y, SGD(10.0), n_threads=2).status == "diverged"
    X[321, 2] = np.nan
    with pytest.raises(ValueError, match="321"):
        run(X, y, SGD(0.01), n_threads=2)


@pytest.mark.usefixtures("small_blocks")
def test_a_loss_in_python_takes_the_same_steps():
    X, y = regression(203, 5)
    expected = expected_path(reference.LinearModel(X, y), SGD(0.01), 3)[-1]
    assert_allclose(flat(run(X, y, SGD(0.01), loss=Squares(), n_threads=2)), expected, atol=1e-11)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_two_threads_on_one_core():
    code = """
import os, numpy as np, gdfast
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
X = np.random.default_rng(0).standard_normal((150_000, 8))
options = dict(method=gdfast.SGD(1e-5), tol=0, max_iter=5)
print(len({gdfast.fit(X, X[:, 0], n_threads=k, **options).coef.tobytes() for k in (1, 2)}))
"""
    assert python("-c", code).stdout.strip() == "1"
