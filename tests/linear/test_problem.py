"""A problem is solved under many penalties, and a warm start costs no more than a cold one."""

from collections import Counter
from unittest.mock import Mock

import numpy as np
import pytest
from glm import LOSSES, assert_optimal, flat, simulate
from helpers import choose_route
from scipy import sparse

import gdfast
from gdfast import reference
from gdfast._design import design
from gdfast._design.design import Design
from gdfast._inputs import forms, targets
from gdfast._inputs.encoding import Coding
from gdfast._linear.problem import Problem
from gdfast._linear.solve import solve
from gdfast._losses import read_loss
from gdfast._losses.penalty import Penalty
from gdfast._solvers.control import QUIET
from gdfast._solvers.monitor import Outcome

ALL_LOSSES = ["squared", *LOSSES]


def problem_of(X, y, loss):
    table = forms.as_table(X, Coding(True, True, ()))[0]
    rows = targets.prepare(read_loss(loss), table, y, None, None, None)
    return Problem(Design(rows.data, True), rows.family)


def shaped(shape, loss):
    X, y = simulate(loss, *{"wide": (20, 45), "sampled": (30_000, 4)}.get(shape, (300, 6)))
    if shape == "dependent":
        X[:, 5] = X[:, 0] - 2 * X[:, 1]
    if shape == "ill-conditioned":
        X[:, 5] = X[:, 0] + 1e-7 * X[:, 5]
    return X * np.geomspace(0.1, 10, X.shape[1]) + 2, y


def worst_violation(X, y, loss, l1, l2, x):
    """Of the optimality conditions, by the reference's gradient of the loss."""
    gradient = reference.LinearModel(X, y, loss).loss_and_gradient(x)[1].reshape(-1, X.shape[1] + 1)
    coef = x.reshape(gradient.shape)[:, 1:]
    slope = gradient[:, 1:] + l2 * coef
    excess = np.where(coef == 0, np.maximum(abs(slope) - l1, 0), slope + l1 * np.sign(coef))
    return max(abs(excess).max(), abs(gradient[:, 0]).max())


@pytest.fixture
def measurements(monkeypatch):
    """How often each kind of knowledge of the columns has been computed."""
    counts = Counter()

    def counted(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: counts.update([name]) or function(*given))

    for name in ("Gram", "Moments", "ColumnBasis", "exact_extent", "guess_units", "sample_rows"):
        counted(design, name)
    return counts


@pytest.mark.parametrize("shape", ["tall", "wide", "dependent", "ill-conditioned", "sampled"])
@pytest.mark.parametrize("loss", ALL_LOSSES)
def test_later_solves_measure_nothing_again(measurements, loss, shape):
    X, y = shaped(shape, loss)
    problem, x = problem_of(X, y, loss), None
    for strength in (0.3, 0.1, 0.01):
        for l1, l2 in ((0.0, strength), (strength, 0.0)):
            run = solve(problem, Penalty(l1, l2), start=x).run
            x = run.x
            assert run.outcome == Outcome.CONVERGED
            assert worst_violation(X, y, loss, l1, l2, x) < 1e-6
        if strength == 0.3:
            first = measurements.copy()
    assert first
    assert measurements == first


def test_errors_reuse_the_gram_matrix_of_the_fit(measurements):
    gdfast.fit(*simulate("poisson"), loss="poisson", covariance="classical")
    assert measurements["Gram"] == 1


@pytest.mark.parametrize("shape", ["tall", "wide", "dependent", "ill-conditioned", "sampled"])
@pytest.mark.parametrize("mix", [(0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("loss", ALL_LOSSES)
def test_each_column_may_have_its_own_strength(loss, mix, shape):
    X, y = shaped(shape, loss)
    strengths = 10 ** np.random.default_rng(3).uniform(-3, -1, (2, X.shape[1]))
    l1, l2 = (values if is_used else 0.0 for values, is_used in zip(strengths, mix, strict=True))
    run = solve(problem_of(X, y, loss), Penalty(l1, l2)).run
    assert run.outcome == Outcome.CONVERGED
    assert worst_violation(X, y, loss, l1, l2, run.x) < 1e-6


@pytest.mark.parametrize("method", [gdfast.GD(), gdfast.SGD(), None])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_every_route_takes_a_strength_per_column(monkeypatch, form, method):
    choose_route(monkeypatch, has_hessian=False)
    X, y = shaped("tall", "logistic")
    l1, l2 = 10 ** np.random.default_rng(4).uniform(-3, -1, (2, X.shape[1]))
    control = QUIET._replace(tol=1e-11, max_iter=20_000)
    run = solve(problem_of(form(X), y, "logistic"), Penalty(l1, l2), method, control).run
    assert run.outcome == Outcome.CONVERGED
    assert worst_violation(X, y, "logistic", l1, l2, run.x) < 1e-4


def test_a_faint_uneven_ridge_shares_a_repeated_column_by_its_strengths():
    X, y = simulate("squared", 50, 2)
    slope = np.linalg.lstsq(np.c_[np.ones(50), X], y, rcond=None)[0][2]
    penalty = Penalty(0.0, np.array([1e-18, 1e-18, 3e-18]))
    run = solve(problem_of(X[:, [0, 1, 1]], y, "squared"), penalty).run
    assert run.x[2:] == pytest.approx([0.75 * slope, 0.25 * slope], rel=1e-9)


@pytest.mark.parametrize("size", [1e-30, 1e30])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_units_are_corrected_for_a_column_that_the_first_look_misses(form, size):
    X, y = simulate("squared", 1000, 3)
    X[:, 2] = size * (np.arange(1000) == 7)
    for moments in (Design.moments, Design.gram):
        found = moments(problem_of(form(X), y, "squared").design)
        assert found.mean_square[2] == pytest.approx(1)


@pytest.mark.parametrize("ratio", [1, 1.2, 30])
@pytest.mark.parametrize("penalty", ["l1", "l2"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson"])
def test_a_warm_start_takes_no_more_passes_than_a_cold_one(loss, penalty, ratio):
    X, y = simulate(loss, 60_000, 8)
    earlier, passes = gdfast.fit(X, y, loss=loss, **{penalty: 0.01 * ratio}), Counter()

    def fit(init):
        def chunks():
            passes[init is None] += 1
            return [(X[k : k + 20_000], y[k : k + 20_000]) for k in range(0, len(y), 20_000)]

        return gdfast.fit_chunks(chunks, loss=loss, init=init, **{penalty: 0.01})

    warm, cold = fit(earlier), fit(None)
    assert passes[False] <= passes[True]
    assert flat(warm) == pytest.approx(flat(cold), abs=1e-7)


@pytest.mark.parametrize(
    "watching",
    [
        {"record_path": True},
        {"max_iter": 50},
        {"method": "newton"},
        {"callback": Mock(return_value=None)},
    ],
)
@pytest.mark.parametrize("n", [200, 30_000])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_run_that_is_watched_starts_from_init(loss, n, watching):
    X, y = simulate(loss, n)
    start = np.linspace(-0.3, 0.3, 5)
    model = gdfast.fit(X, y, loss=loss, init=start, **watching)
    expected = reference.LinearModel(X, y, loss).loss_and_gradient(start)[0]
    assert model.history.loss[0] == pytest.approx(expected, rel=1e-12)
    assert_optimal(X, y, model, loss)


def test_auto_reaches_the_optimum_from_an_init_that_would_overflow():
    model = gdfast.fit([1, 2, 3, 4], [3, 5, 7, 9], init=[1e300])
    assert model.converged
    np.testing.assert_allclose([model.intercept, *model.coef], [1, 2], rtol=1e-14)
