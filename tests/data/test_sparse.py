"""Sparse matrices give the dense answer, without ever being dense."""

import tracemalloc

import numpy as np
import pytest
from glm import LOSSES, flat, options_for, simulate
from helpers import choose_route, exact_solution, parameters
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast
from gdfast import GD, SGD, Adam


def gappy(loss, n=300, d=7):
    """Column 0 has no gaps, and some rows have little else."""
    X, y = simulate(loss, n, d)
    X[:, 1:] *= np.random.default_rng(3).random((n, d - 1)) < 0.3
    return X, y


def wide_indices(X):
    A = sparse.csr_array(X)
    A.indices, A.indptr = A.indices.astype(np.int64), A.indptr.astype(np.int64)
    return A


def untidy(kind):
    """Each entry in two halves, in falling order, and read-only."""

    def make(X):
        A = kind(X)
        order = np.concatenate([np.tile(np.arange(b - 1, a - 1, -1), 2)
                                for a, b in zip(A.indptr, A.indptr[1:], strict=False)])  # fmt: skip
        A = kind((A.data[order] / 2, A.indices[order], 2 * A.indptr), A.shape)
        for array in (A.data, A.indices, A.indptr):
            array.flags.writeable = False
        return A

    return make


FORMS = {
    **{
        name: getattr(sparse, name)
        for name in ("csr_array", "csr_matrix", "csc_array", "coo_array")
    },
    **{
        name: getattr(sparse, name)
        for name in ("csc_matrix", "lil_matrix", "dok_array", "bsr_array")
    },
    "int64 indices": wide_indices,
    "untidy rows": untidy(sparse.csr_array),
    "untidy columns": untidy(sparse.csc_array),
}


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?"])
@pytest.mark.parametrize("form", FORMS)
def test_any_form(form, dtype):
    X, y = gappy("squared")
    X = (2 * np.round(4 * X)).astype(dtype)
    A, dense = FORMS[form](X), gdfast.fit(X, y)
    before = A.toarray()
    model = gdfast.fit(A, y)
    assert_allclose(flat(model), flat(dense), atol=1e-13)
    assert_allclose(model.predict(A), dense.predict(X), atol=1e-13)
    assert_array_equal(A.toarray(), before)


RULES = [
    GD(0.05, momentum=0.5),
    SGD(0.01),
    SGD(0.01, shuffle=False, reduction="sum"),
    SGD(0.02, batch_size=7),
    SGD(0.002, batch_size=16, reduction="sum"),
    SGD(0.01, batch_size=4, momentum=0.6, nesterov=True),
    SGD(0.01, average=True),
    gdfast.Newton(line_search=False),
]


@pytest.mark.parametrize("form", ["csr_array", "int64 indices"])
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
@pytest.mark.parametrize(
    ("method", "l1"),
    [(m, l1) for m in RULES for l1 in (0, 0.01)] + [(Adam(0.01, batch_size=8), 0)],
    ids=repr,
)
def test_the_same_iterates(method, l1, loss, form):
    X, y = gappy(loss)
    options = options_for(loss, 300) | {"tol": 0, "max_iter": 3, "record_path": True, "l1": l1}
    runs = [gdfast.fit(A, y, loss=loss, method=method, **options) for A in (X, FORMS[form](X))]
    assert_allclose(runs[1].history.path, runs[0].history.path, atol=1e-10)


@pytest.mark.parametrize("l2", [0.9, 1, 1.5])
def test_a_ridge_that_wipes_out_the_coefficients_each_step(l2):
    X, y = gappy("logistic")
    options = {"loss": "logistic", "method": SGD(0.1), "l2": 10 * l2, "tol": 0, "max_iter": 2}
    assert_allclose(
        flat(gdfast.fit(sparse.csr_array(X), y, **options)),
        flat(gdfast.fit(X, y, **options)),
        atol=1e-15,
    )


@pytest.mark.parametrize(
    ("method", "options", "tol"),
    [
        ("auto", {"covariance": "robust"}, 1e-12),
        ("auto", {"l1": 0.01}, 1e-12),
        ("no Hessian", {}, 1e-12),
        ("no Hessian", {"l1": 0.01}, 1e-12),
        ("lbfgs", {"fit_intercept": False}, 1e-12),
        ("gd", {}, 1e-9),
        ("sgd", {"init": "random"}, 1e-4),
        ("sgd", {"l1": 0.01}, 1e-4),
        (SGD(batch_size=8), {}, 1e-4),
        (SGD(batch_size=8, momentum=0.5), {}, 1e-4),
    ],
    ids=str,
)
@pytest.mark.parametrize("loss", [*LOSSES, "squared"], ids=str)
def test_the_same_optimum(monkeypatch, loss, method, options, tol):
    X, y = gappy(loss)
    X, options = (X + np.eye(7)[0] * 5) * np.logspace(2, -2, 7), options_for(loss, 300) | options
    X[:, 3] = 0
    dense = gdfast.fit(X, y, loss=loss, **options)
    if method == "no Hessian":
        method = "auto"
        choose_route(monkeypatch, has_hessian=False)
    model = gdfast.fit(sparse.csr_array(X), y, loss=loss, method=method, **options)
    assert model.converged
    assert model.objective == pytest.approx(dense.objective, rel=tol)
    assert model.stderr is None or np.allclose(model.stderr, dense.stderr, rtol=1e-7, atol=0)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_many_rows_and_threads(loss):
    X, y = gappy(loss, 60_000)
    runs = [gdfast.fit(sparse.csr_array(X), y, loss=loss, n_threads=k) for k in (1, 2)]
    assert_array_equal(flat(runs[0]), flat(runs[1]))
    assert_allclose(flat(runs[0]), flat(gdfast.fit(X, y, loss=loss)), atol=1e-9)


def test_timestamps_dependent_dummies_and_separation():
    X, y = gappy("squared", 60, 3)
    X = np.c_[1.7e9 + X[:, 0], X[:, 1:], np.eye(3)[np.arange(60) % 3]]
    intercept, coef, _ = exact_solution(X, y)
    model = gdfast.fit(sparse.csr_array(X), y)
    assert (model.rank, model.dependent_columns) == (5, (3, 4, 5))
    assert_allclose(parameters(model), [intercept, *coef], rtol=1e-11)
    with pytest.warns(gdfast.ConvergenceWarning, match="separated"):
        gdfast.fit(sparse.csr_array(X), (y > 0) * X[:, 3], loss="poisson")


@pytest.mark.parametrize(
    "options", [{}, {"l1": 5e-4}, {"method": "sgd"}, {"method": SGD(0.1), "tol": 0, "max_iter": 2}]
)
def test_nothing_is_densified(options):
    rng = np.random.default_rng(0)
    columns = (300_000 * rng.random((20_000, 5)) ** 6).astype(int)
    X = sparse.coo_array(
        (np.ones(100_000), (np.arange(100_000) // 5, columns.ravel())), (20_000, 300_000)
    )
    y = rng.logistic(size=20_000) < X @ rng.standard_normal(300_000)
    tracemalloc.start()
    model = gdfast.fit(X, y, loss="logistic", l2=1e-3, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert model.converged or "tol" in options
    assert model.objective < 0.69
    assert peak < 300e6  # the dense matrix would take 48 GB


@pytest.mark.parametrize("name", ["L5", "S3", "S6", "S8"])
@pytest.mark.parametrize("method", ["auto", "sgd"])
def test_faults(faults, name, method):
    case = faults[name]()
    X = sparse.csr_array(case["X"])
    X.data, X.indices, X.indptr, _ = case["csr"]
    options = {"l2": case["l2"], "sample_weight": case["w"], "method": method, "tol": 1e-12}
    assert_allclose(
        flat(gdfast.fit(X, case["y"], **options)), [case["intercept"], *case["coef"]], 1e-6
    )


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "place", "value", "message"),
    [
        ("indices", 5, 10**6, "index 1000000 in entry 5, out of range"),
        ("indices", 0, -1, "index -1 in entry 0"),
        ("indptr", 2, 10**6, "indptr must rise"),
        ("indptr", -1, 10**6, "indptr must rise"),
        ("data", 0, np.nan, "X has NaN at row 0, column 0"),
    ],
)
def test_damaged_matrices(kind, part, place, value, message):
    X, y = gappy("logistic")
    A = kind(X)
    getattr(A, part)[place] = value
    for call in (lambda: gdfast.fit(A, y, loss="logistic"), lambda: gdfast.fit(X, y).predict(A)):
        with pytest.raises(ValueError, match=message):
            call()


def test_a_matrix_with_no_entries():
    model = gdfast.fit(sparse.csr_array((4, 3)), [1, 2, 3, 6])
    assert (model.intercept, model.rank) == (3, 0)
