"""The cells of the sweep.

Each makes gdfast's call, a test of its answer, and its peers. A peer is a function from a time
limit to its fastest accurate call, or to None.
"""

from dataclasses import replace
from functools import partial

import dask
import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
from peers import ACCURACY, accurate_call, by_gdfast, optimum, peer_call, settings, value
from problems import likelihood
from scipy import optimize, sparse
from sklearn import linear_model

import gdfast
from gdfast.reference import LinearModel
from gdfast.sklearn import GDClassifier, GDRegressor

FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "Fortran order": np.asfortranarray,
    "every other row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "integers": lambda X: X.astype(np.int64),
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "CSR": sparse.csr_array,
}


def make_case(loss, n, d, kind="raw"):
    """The problem in float64, and as the contestants get it."""
    X, y = likelihood("squared" if loss == "lasso" else loss, n, d, kind.replace("CSR", "dummies"))
    X = X.astype(np.float32).astype(float) if kind == "float32" else X
    l1, loss = 0.01 * (loss == "lasso"), loss.replace("lasso", "squared")
    case = LinearModel(X, y, loss, l2=1 / n if n < d or loss != "squared" else 0.0, l1=l1)
    rng = np.random.default_rng(0)
    if kind == "weights":
        case = replace(case, sample_weight=rng.uniform(0.1, 3, n))
    if kind == "offsets":
        case = replace(case, offset=rng.uniform(-0.5, 0.5, n))
    return case, replace(case, X=FORMS.get(kind, np.asarray)(X))


def peer_names(case, given, kind="raw"):
    if case.X.size > 1e7 and case.X.shape[1] != 33:  # the others are far behind on smaller sizes
        return (
            ["NumPy normal equations", "intelex"] if case.loss == "squared" else ["newton-cholesky"]
        )
    if case.l1:
        return ["Lasso", "skglm", "glum"]
    if case.loss != "squared" and len(case.y) > 100_000 and kind not in ("dummies", "CSR"):
        return ["newton-cholesky", "glum"]  # L-BFGS does not converge on the smaller raw ones
    if case.loss != "squared":
        others = {"logistic": ["intelex", "glum"], "multinomial": ["intelex"]}
        return ["newton-cholesky", "lbfgs", *others.get(case.loss, ["glum"])]
    if sparse.issparse(given.X):
        return ["glum", "LinearRegression"]
    names = ["NumPy normal equations", "intelex", "Ridge cholesky", "SciPy gelsy", "glum"]
    return names if len(case.y) > case.X.shape[1] else names[::2][:2]


def converting(name, case, best, given, patience):
    """A peer that float32 keeps from the optimum may convert it, on its own time."""
    call = peer_call(name, case, best, patience)
    return call and (lambda: (given.X.astype(float), call())[1])


def linear(loss, n, d, kind="raw", solve=by_gdfast, only=None):
    case, given = make_case(loss, n, d, kind)
    best, names = optimum(case), only or peer_names(case, given, kind)
    peers = {name: partial(peer_call, name, case, best, given=given) for name in names}
    if kind == "float32":
        peers |= {
            f"{name}, in float64": partial(converting, name, case, best, given) for name in names
        }
    return partial(solve, given), lambda found: value(case, *found) <= best * (1 + 1e-9), peers


def by_estimator(case):
    model = GDRegressor() if case.loss == "squared" else GDClassifier()
    return model.fit(case.X, case.y).coef_, model.intercept_


def pieces(case, size):
    return [(case.X[k : k + size], case.y[k : k + size]) for k in range(0, len(case.y), size)]


def chunked(loss, n, d):
    """The peers cannot take chunks, so they first join them."""
    case, _ = make_case(loss, n, d)
    chunks, best = pieces(case, n // 12), optimum(case)

    def solve():
        model = gdfast.fit_chunks(lambda: chunks, loss=loss, l2=case.l2)
        return model.coef, model.intercept

    def joining(name, patience):
        call = peer_call(name, case, best, patience)
        return call and (
            lambda: ([np.concatenate(p) for p in zip(*chunks, strict=True)], call())[1]
        )

    peers = {f"{name}, once joined": partial(joining, name) for name in peer_names(case, case)}
    return solve, lambda found: value(case, *found) <= best * (1 + 1e-9), peers


def on_dask(n, d):
    case, _ = make_case("squared", n, d)
    best = optimum(case)
    X, y = dask.persist(da.from_array(case.X, (n // 8, d)), da.from_array(case.y, n // 8))

    def solve():
        model = gdfast.fit(X, y)
        return model.coef, model.intercept

    def normal_equations():
        G, b, means, y_mean = dask.compute(X.T @ X / n, y @ X / n, X.mean(axis=0), y.mean())
        coef = np.linalg.solve(G - np.outer(means, means), b - means * y_mean)
        return coef, y_mean - means @ coef

    def is_right(found):
        return value(case, *found) <= best * (1 + ACCURACY)

    peer = partial(accurate_call, normal_equations, is_right, False)
    return solve, is_right, {"Dask normal equations": peer}


def stream(loss, n, d, size, method):
    """The peer has standardised columns and a tuned rate, and need only come within a tenth."""
    case, _ = make_case(loss, n, d, "standardised")
    batches, best = pieces(case, size), optimum(case)

    def solve():
        if method == "partial_fit":
            model = GDRegressor() if loss == "squared" else GDClassifier()
            return [model.partial_fit(*batch) for batch in batches][-1].coef_, model.intercept_
        model = gdfast.OnlineModel(loss, gdfast.SGD(0.002) if method == "SGD" else "auto")
        result = [model.update(*batch) for batch in batches][-1].result()
        return result.coef, result.intercept

    def by_peer():
        options = {"penalty": None, "learning_rate": "constant", "eta0": 0.002, "shuffle": False}
        model, more = linear_model.SGDRegressor(**options), {}
        if loss == "logistic":
            model, more = linear_model.SGDClassifier("log_loss", **options), {"classes": [0, 1]}
        return [model.partial_fit(*batch, **more) for batch in batches][-1].coef_, model.intercept_

    def is_near(found):
        return value(case, *found) <= 1.1 * best

    return solve, is_near, {"partial_fit": partial(accurate_call, by_peer, is_near, False)}


def groups(n_groups, rows, d, kind="raw"):
    X, y = likelihood("squared", n_groups * rows, d, kind)
    labels = np.arange(len(y)) // rows
    A, t = np.c_[X, np.ones(len(X))].reshape(n_groups, rows, -1), y.reshape(n_groups, rows, 1)
    A[..., :d] -= A[..., :d].mean(axis=1, keepdims=True)
    expected = (np.linalg.pinv(A[-50:], 1e-12) @ t[-50:])[:, :d, 0]

    def batched(is_deficient):
        B = X.reshape(n_groups, rows, d)
        B = B - (np.ones(rows) / rows @ B)[:, None]
        BT = B.transpose(0, 2, 1)
        return (np.linalg.pinv(B, 1e-12) @ t if is_deficient else np.linalg.solve(BT @ B, BT @ t))[
            ..., 0
        ]

    def is_right(coef):
        return np.allclose(coef[-50:], expected, 1e-6, 1e-7 * np.abs(expected).max())

    peers = {
        name: partial(accurate_call, partial(batched, is_deficient), is_right, False)
        for is_deficient, name in enumerate(["batched NumPy", "batched pinv"])
    }
    return lambda: gdfast.fit_groups(X, y, labels).coef, is_right, peers


def prediction(loss, n, d, kind="raw"):
    """The peer is scikit-learn's model with the same coefficients."""
    case, given = make_case(loss, max(n, 500), d, kind)
    model, X = gdfast.fit(given.X, case.y, **settings(case)), given.X[:n]
    if loss == "squared":
        peer = linear_model.LinearRegression().fit(given.X[:500], case.y[:500])
        peer.coef_, peer.intercept_, by_peer = model.coef, model.intercept, peer.predict
    else:
        peer = linear_model.LogisticRegression(max_iter=1).fit(given.X[:500], case.y[:500])
        peer.coef_, peer.intercept_ = np.atleast_2d(model.coef), np.atleast_1d(model.intercept)
        by_peer = peer.predict_proba
    expected = by_peer(X)[:, 1] if loss == "logistic" else by_peer(X)
    peers = {"scikit-learn": lambda _: partial(by_peer, X)}
    return partial(model.predict, X), partial(np.allclose, expected), peers


def function(d, has_gradient):
    """A quartic bowl with a tilted, stretched floor. All must find it to gdfast's default 1e-8."""
    rng = np.random.default_rng(d)
    A, best = rng.standard_normal((2 * d, d)) * np.logspace(0, 1, d), rng.uniform(1, 2, d)
    H = A.T @ A / d

    def both(x):
        error = x - best
        pull = H @ error
        return 1 + error @ pull / 2 + np.sum(error**4), pull + 4 * error**3

    fun = both if has_gradient else lambda x: both(x)[0]

    def by_scipy(method, jac, tol):
        options = {"gtol": tol} | ({"ftol": 0, "maxfun": 10**6} if method == "L-BFGS-B" else {})
        return optimize.minimize(fun, np.zeros(d), jac=jac, method=method, options=options).x

    def is_right(x):
        return np.abs(x / best - 1).max() <= 1e-8

    peers = {
        method + (f", {jac}" if jac is not True else ""): partial(
            accurate_call, partial(by_scipy, method, jac), is_right, True
        )
        for method in ("BFGS", "L-BFGS-B")
        for jac in ([True] if has_gradient else ["2-point", "3-point"])
    }
    return lambda: gdfast.minimize(fun, np.zeros(d), grad=has_gradient or None).x, is_right, peers


def cells():
    for name, make, *arguments in _table():
        yield name.replace("squared", "least squares"), partial(make, *arguments)


def _table():
    shapes = [(50, 1), (50, 7), (3000, 2), (3000, 33), (100_000, 1), (100_000, 3), (100_000, 7)]
    shapes += [(100_000, 33), (30_000, 130), (8000, 2000), (10_000_000, 3), (300, 2000)]
    kinds = [*FORMS, "weights", "dummies", "collinear", "heavy tails", "sorted rows"]
    for loss in ("squared", "logistic"):
        for n, d in shapes:
            yield f"{loss}, {n:,} x {d:,}", linear, loss, n, d
        for kind in kinds:
            yield f"{loss}, 150,000 x 33, {kind}", linear, loss, 150_000, 33, kind
        for kind in ("pandas", "polars"):
            yield f"{loss}, 500 x 7, {kind}", linear, loss, 500, 7, kind
        for setting in ("one thread", "AVX2", "after a matrix product", "beside a busy process"):
            yield f"{loss}, 150,000 x 33, {setting}", linear, loss, 150_000, 33
        libraries = ["Ridge cholesky", "intelex", "glum"] if loss == "squared" else None
        for n, d in ((500, 7), (150_000, 33)):
            name = f"{loss}, {n:,} x {d}, scikit-learn class"
            yield name, linear, loss, n, d, "raw", by_estimator, libraries
        yield f"{loss}, 1,200,000 x 33, fit_chunks", chunked, loss, 1_200_000, 33
        for n, size, method in (
            (3000, 1, "auto"), (3000, 1, "partial_fit"), (100_000, 100, "auto"),
            (100_000, 100, "SGD"), (600_000, 20_000, "auto"), (600_000, 20_000, "SGD"),
        ):  # fmt: skip
            name = f"{loss}, stream of {n:,} x 7 in {size:,}s, {method}"
            yield name, stream, loss, n, 7, size, method
    for loss in ("poisson", "gamma", "multinomial", "lasso"):
        for n, d in ((300, 3), (60_000, 33)):
            yield f"{loss}, {n:,} x {d}", linear, loss, n, d
    yield "poisson, 60,000 x 33, offsets", linear, "poisson", 60_000, 33, "offsets"
    yield "lasso, 300 x 2,000", linear, "lasso", 300, 2000, "standardised"
    yield "squared, 2,400,000 x 33, Dask", on_dask, 2_400_000, 33
    for shape in ((200_000, 8, 1), (20_000, 60, 7), (300, 2000, 33), (20_000, 4, 7)):
        yield "{:,} groups of {:,} x {}".format(*shape), groups, *shape
    yield "20,000 groups of 60 x 7, collinear", groups, 20_000, 60, 7, "collinear"
    for loss in ("squared", "logistic", "multinomial"):
        for n, kind in ((50, "raw"), (50, "pandas"), (500_000, "raw")):
            yield f"predict, {loss}, {n:,} x 33, {kind}", prediction, loss, n, 33, kind
    for d, has_gradient in ((1, True), (7, True), (33, True), (130, True), (3, False), (33, False)):
        name = f"minimize, {d} variables, {'with' if has_gradient else 'no'} gradient"
        yield name, function, d, has_gradient
