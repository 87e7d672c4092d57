"""Every way in which a fit ends, and what it records on the way."""

import io
import pickle
import re
import sys

import numpy as np
import pytest
from helpers import lstsq, parameters, regression
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits

import gdfast
from gdfast import GD, SGD, Adam, ConvergenceWarning, schedules
from gdfast._fitting import progress
from gdfast._results.messages import short

X, y = regression()
METHODS = [
    "auto",
    "gd",
    "sgd",
    "adam",
    "lbfgs",
    GD(0.1),
    GD("backtracking"),
    SGD(0.01, batch_size=4),
]


def warned(*args, **options):
    with pytest.warns(ConvergenceWarning) as caught:
        model = gdfast.fit(*args, **options)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert model.message.startswith(str(caught[0].message))
    assert not model.converged
    assert np.isfinite([model.objective, *parameters(model)]).all()
    return model


def test_divergence_on_the_digits_names_the_stable_rate():
    model = warned(*load_digits(n_class=2, return_X_y=True), method=GD(0.02), record_path=True)
    assert model.status == "diverged"
    assert "7.0e-4" in model.message
    assert_array_equal(model.history.path[-1], parameters(model))
    assert np.isfinite(model.history.loss).all()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"momentum": 0.5},
        {"momentum": 0.5, "dampened": True},
        {"momentum": 0.5, "nesterov": True},
        {"momentum": 0.5, "nesterov": True, "dampened": True},
        {"reduction": "sum"},
    ],
)
def test_the_named_rate_is_the_edge_of_stability(settings):
    options = {"l2": 0.3, "sample_weight": np.linspace(1, 3, len(y)), "max_iter": 1000}
    message = warned(X + 1, y, method=GD(50, **settings), **options).message
    limit = float(re.search(r"is (\S+e[-+]\d+)\.", message)[1])
    assert gdfast.fit(X + 1, y, method=GD(0.94 * limit, **settings), **options).converged
    assert warned(X + 1, y, method=GD(1.06 * limit, **settings), **options).status == "diverged"


@pytest.mark.parametrize("tol", [0, None])
@pytest.mark.parametrize("max_iter", [3, 1000])
@pytest.mark.parametrize("method", [SGD(0.01), SGD(0.01, batch_size=7, momentum=0.5)])
def test_stochastic_divergence_is_never_silent(method, max_iter, tol):
    model = warned(100 * X, y, method=method, max_iter=max_iter, tol=tol)
    assert model.status == "diverged"
    rate = float(re.search(r"rate of (\S+) or less", model.message)[1])
    method = SGD(rate, method.batch_size, momentum=method.momentum)
    calm = gdfast.fit(100 * X, y, method=method, tol=0, max_iter=50)
    assert calm.objective < calm.history.loss[0]


def test_a_schedule_may_start_unstable():
    method = GD(lambda iteration: 10 if iteration < 10 else 0.5)
    model = gdfast.fit(X, y, method=method)
    assert model.history.loss.max() > 1e12
    assert model.converged


@pytest.mark.parametrize("method", METHODS[1:])
def test_max_iter(method):
    model = warned(X * [1, 2, 1, 1] + X[:, :1], y, method=method, max_iter=2, tol=1e-12)
    assert (model.status, model.n_iter) == ("max_iter", 2)
    assert "Raise max_iter" in model.message


def test_small_steps_are_not_convergence():
    assert warned(X * [1, 1, 1, 1e-6], y, method=GD(0.5)).status == "max_iter"


def test_stalling_is_reported():
    model = warned(X * [1, 1, 1, 1e-20], y, method=GD("backtracking"), init=[0, 0, 0, 1])
    assert model.status == "stalled"


@pytest.mark.parametrize("max_iter", [0, 1, 300])
@pytest.mark.parametrize("method", METHODS)
def test_zero_tol_runs_exactly_max_iter(method, max_iter):
    model = gdfast.fit(X, y, method=method, tol=0, max_iter=max_iter, record_path=True)
    assert (model.status, model.n_iter) == ("max_iter", max_iter)
    loss, grad_norm, rates, path = model.history
    assert (len(loss), len(grad_norm), len(rates)) == (max_iter + 1, max_iter + 1, max_iter)
    assert path.shape == (max_iter + 1, 5)
    assert loss[-1] == model.objective


def test_min_decrease():
    model = gdfast.fit(X, y, method=GD(0.05), min_decrease=1e-3)
    changes = np.abs(np.diff(model.history.loss))
    assert model.status == "small_decrease"
    assert changes[-1] <= 1e-3 < changes[:-1].min()


@pytest.mark.parametrize("method", METHODS)
def test_callback(method):
    states = []

    def watch(state):
        states.append(state._replace(x=state.x.copy()))
        state.x[:] = np.nan
        return state.iteration == 3

    model = gdfast.fit(X, y, method=method, callback=watch, record_path=True, tol=0)
    assert (model.status, model.n_iter) == ("stopped", 3)
    assert_array_equal([state.x for state in states], model.history.path[1:])
    assert_allclose([state.loss for state in states], model.history.loss[1:], rtol=1e-12)
    assert_array_equal([state.learning_rate for state in states], model.history.learning_rate)


def test_exceptions_pass_through():
    def fail(_):
        raise KeyError("mine")

    for options in ({"callback": fail}, {"method": GD(fail)}):
        with pytest.raises(KeyError, match="mine"):
            gdfast.fit(X, y, **options)


def test_starts():
    def start(init, **options):
        options |= {"method": GD(0.1), "tol": 0, "max_iter": 1, "record_path": True}
        return gdfast.fit(X, y, init=init, **options).history.path[0]

    assert_array_equal([start(None), start("zeros")], 0)
    assert_array_equal(start([1, 2, 3, 4]), [0, 1, 2, 3, 4])
    assert_array_equal(start([9, 1, 2, 3, 4]), [9, 1, 2, 3, 4])
    assert_array_equal(start([1, 2, 3, 4], fit_intercept=False), [1, 2, 3, 4])
    assert_allclose(start(gdfast.fit(X, y)), lstsq(X, y))
    assert_array_equal(start("random"), start("random"))
    assert (start("random") != start("random", seed=1)).all()


@pytest.mark.parametrize("method", ["gd", "sgd", GD(0.1), Adam()])
def test_a_start_at_the_optimum_needs_no_step(method):
    model = gdfast.fit(X, y, method=method, init=gdfast.fit(X, y))
    assert (model.status, model.n_iter) == ("converged", 0)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (schedules.Step(0.4, every=2), [0.4, 0.4, 0.2, 0.2, 0.1]),
        (schedules.Exponential(0.4, np.log(2)), [0.4, 0.2, 0.1, 0.05, 0.025]),
        (schedules.InverseTime(0.6), [0.6, 0.3, 0.2, 0.15, 0.12]),
        (schedules.Cosine(0.5, 3, final_rate=0.1), [0.5, 0.4, 0.2, 0.1, 0.1]),
        (
            schedules.ReduceOnPlateau(1e-9, patience=2, min_rate=3e-10),
            [1e-9, 1e-9, 5e-10, 5e-10, 3e-10],
        ),
    ],
)
def test_schedules(schedule, expected):
    for _ in range(2):
        model = gdfast.fit(X, y, method=GD(schedule), tol=0, max_iter=5)
        assert_allclose(model.history.learning_rate, expected)


@pytest.mark.parametrize(
    ("setting", "delay", "terminal", "shown"),
    [
        ("auto", 0, True, True),
        ("auto", 0, False, False),
        ("auto", 1e9, True, False),
        (False, 0, True, False),
        (True, 1e9, False, True),
    ],
)
def test_progress_bar(monkeypatch, setting, delay, terminal, shown):
    import time

    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "DELAY", delay)
    options = {"tol": 0, "max_iter": 4, "callback": lambda _: time.sleep(0.03)}
    gdfast.fit(X, y, method="gd", progress=setting, **options)
    assert ("gdfast" in stream.getvalue()) == shown


def test_a_result_prints_and_pickles():
    model = gdfast.fit(X, y, method=GD(schedules.Step(0.5, 100)), record_path=True)
    assert re.search(r"status: converged\n.*coef: \[", repr(model), re.DOTALL)
    copy = pickle.loads(pickle.dumps(model))
    assert copy.converged
    assert_array_equal(copy.predict(X), model.predict(X))


def test_numbers_in_messages_have_two_rounded_digits():
    numbers = 10 ** np.random.default_rng(0).uniform(-310, 308, 5000)
    for number in [*numbers, -numbers[0], 9.94, 9.96, 1.0, 1e-5, 1e22, np.inf]:
        assert float(short(number)) == float(f"{number:.1e}")
    assert [short(x) for x in (7e-4, 0.0, -12.0)] == ["7.0e-4", "0", "-1.2e+1"]
