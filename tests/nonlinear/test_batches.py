"""Stochastic steps on a user's function, and `record_path="steps"`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse

import gdfast
from gdfast import GD, SGD, Adam, ConvergenceWarning, minimize, reference, schedules

RNG = np.random.default_rng(0)
N = 23
X = RNG.standard_normal((N, 2))
Y = X @ [2, -1] + 0.5 + 0.3 * RNG.standard_normal(N)
A = np.c_[np.ones(N), X]
RULES = [
    SGD(0.05),
    SGD(0.05, 5, shuffle=False),
    SGD(0.02, 4, momentum=0.9),
    SGD(0.02, 4, momentum=0.9, nesterov=True),
    SGD(0.1, 4, momentum=0.5, dampened=True),
    SGD(0.01, 5, reduction="sum"),
    SGD(0.05, 3, average=True),
    SGD(schedules.Step(0.1, every=2), 100),
    SGD(schedules.ReduceOnPlateau(0.3), 2),
    Adam(0.1, batch_size=6),
]


def loss(x, rows):
    return np.mean((A[rows] @ x - Y[rows]) ** 2) / 2


def gradient(x, rows):
    return (A[rows] @ x - Y[rows]) @ A[rows] / len(rows)


def run(method, **options):
    return minimize(loss, np.zeros(3), **{"grad": gradient} | options, n_rows=N, method=method)


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.5, 1.0)])
@pytest.mark.parametrize("method", RULES, ids=repr)
def test_epochs_match_the_reference(method, bounds):
    seen = []

    def watched(x, rows):
        seen.append(rows)
        return gradient(x, rows)

    result = run(method, grad=watched, bounds=bounds, tol=0, max_iter=4, record_path=True)
    orders = np.concatenate(seen).reshape(9, N)[1::2]  # all the rows are evaluated between epochs
    assert_array_equal(np.sort(orders), np.tile(np.arange(N), (4, 1)))
    assert method.shuffle == (orders[0] != orders[1]).any()
    model = reference.Function(3, loss, gradient, n_rows=N, bounds=bounds)
    path = reference.sweep(model, method, orders)
    assert_allclose(result.history.path, path, atol=1e-12)
    assert_allclose(result.history.loss, [loss(x, np.arange(N)) for x in path])


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sparse.csr_array])
@pytest.mark.parametrize("method", RULES, ids=repr)
def test_fit_takes_and_keeps_the_same_steps(method, form):
    options = {"tol": 0, "max_iter": 3, "seed": 5}
    steps = run(method, record_path="steps", **options).history
    fitted = gdfast.fit(form(X), Y, method=method, record_path="steps", **options).history
    per_epoch = -(-N // method.batch_size)
    assert (steps.path.shape, steps.loss.shape) == ((1 + 3 * per_epoch, 3), (4,))
    assert_allclose(fitted.path, steps.path, atol=1e-12)
    assert_array_equal(
        steps.path[::per_epoch], run(method, record_path=True, **options).history.path
    )


def test_steps_are_the_textbook_updates(tmp_path):
    path = [np.zeros(3)]
    for row in [*range(N)] * 2:
        path.append(path[-1] - 0.05 * (A[row] @ path[-1] - Y[row]) * A[row])
    method = SGD(0.05, shuffle=False)
    model = gdfast.fit(X, Y, method=method, tol=0, max_iter=2, record_path="steps")
    assert_allclose(model.history.path, path, atol=1e-13)
    model.save(tmp_path / "model")
    assert_array_equal(gdfast.load(tmp_path / "model").history.path, model.history.path)


@pytest.mark.parametrize("method", [SGD(batch_size=4), SGD("backtracking", 4), GD(0.1)], ids=repr)
def test_keeping_the_steps_changes_no_iterate(method):
    options = {"method": method, "tol": 0, "max_iter": 5}
    plain = gdfast.fit(X * 3 + 1, Y, record_path=True, **options).history.path
    steps = gdfast.fit(X * 3 + 1, Y, record_path="steps", **options).history.path
    assert_allclose(steps[:: 1 if isinstance(method, GD) else 6], plain, atol=1e-12)


def test_the_steps_are_drawn():
    pytest.importorskip("plotly")
    options = {"method": SGD(0.05, 2), "tol": 0, "max_iter": 2, "record_path": "steps"}
    model = gdfast.fit(X[:, 0], Y, **options)
    assert_allclose(gdfast.plot.path((X[:, 0], Y), model).data[1].x, model.history.path[:, 0])


@pytest.mark.parametrize("grad", [gradient, None])
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (-0.5, 1.0)])
@pytest.mark.parametrize("method", ["auto", "sgd", SGD(batch_size=5), Adam("auto", 5)], ids=repr)
def test_automatic_rates_reach_the_minimum_of_all_the_rows(method, bounds, grad):
    result = run(method, bounds=bounds, grad=grad)
    assert result.converged
    assert_allclose(result.x, optimize.lsq_linear(A, Y, bounds, tol=1e-14).x, atol=3e-4)


def test_a_constant_rate_is_not_converged_by_its_batches():
    with pytest.warns(ConvergenceWarning, match="let the learning rate decay"):
        assert run(SGD(0.1), max_iter=50).status == "max_iter"
    with pytest.warns(ConvergenceWarning, match="lower learning rate"):
        assert np.isfinite(run(SGD(5.0, average=True)).x).all()


def test_seeds_repeat_and_rows_may_be_changed():
    def spoiling(x, rows, scale):
        value, slope = loss(x, rows), gradient(x, rows)
        rows[:] = 0
        return scale * value, scale * slope

    options = {"tol": 0, "max_iter": 3}
    first, other = (run(SGD(0.05, 4), seed=seed, **options).x for seed in (1, 2))
    options |= {"grad": True, "args": (1,), "n_rows": N, "method": SGD(0.05, 4), "seed": 1}
    assert_array_equal(minimize(spoiling, np.zeros(3), **options).x, first)
    assert (first != other).all()


def test_a_summed_full_batch_and_a_progress_bar(capsys):
    options = {"tol": 0, "max_iter": 5}
    summed = run(GD(0.01, reduction="sum"), progress=True, **options)
    assert_allclose(summed.x, run(GD(0.01 * N), **options).x)
    assert "5/5" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"n_rows": 0}, "n_rows must be at least 1"),
        ({"n_rows": 10**15}, "GB of memory"),
        ({"record_path": "all"}, "True, False or 'steps'"),
        ({"record_path": "steps", "n_rows": 10**6, "max_iter": 10**6}, "Lower max_iter"),
    ],
)
def test_bad_arguments(change, words):
    with pytest.raises(ValueError, match=words):
        minimize(loss, np.zeros(3), **{"n_rows": N, "method": SGD(0.1)} | change)
