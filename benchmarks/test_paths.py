"""Lasso paths, cross-validation, lassos with many non-zeros, and non-negative least squares."""

import tracemalloc
import warnings
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
from path_peers import run_peer, write_problem
from peers import ACCURACY, accurate_call, optimum, value
from scipy.special import expit
from sklearn.linear_model import Lasso, LassoCV, lasso_path
from timing import best_time

import gdfast
from gdfast import reference

WIDE_TOL = 1e-10  # On wide data no peer reaches the usual accuracy in time.
WORK = {  # loss, rows, columns: the least share of the strongest penalty, the targets and the peers
    ("squared", 200_000, 100): (1e-3, 3, 30, ["scikit-learn", "glmnet"]),
    ("squared", 500, 20_000): (1e-2, 2, 5, ["adelie", "glmnet"]),
    ("logistic", 100_000, 100): (1e-3, 6, 10, ["adelie", "glmnet"]),
    ("logistic", 500, 20_000): (1e-2, 2, 5, ["adelie", "glmnet"]),
    ("logistic", 50_000, 20_000): (1e-2, 3, 5, ["adelie", "glmnet"]),
}
TOLERANCES = {}  # The loosest at which each peer's path was accurate.


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    loss: str
    strengths: np.ndarray
    folds: np.ndarray

    def objectives(self, table):
        z = self.X @ table[:, 1:].T + table[:, 0]
        losses = [reference.loss_terms(self.loss, self.y, column)[0].mean() for column in z.T]
        return losses + self.strengths * np.abs(table[:, 1:]).sum(axis=1)

    def confirm(self, path):
        """The optimal objectives, once NumPy has checked the path's optimality conditions."""
        z = self.X @ path.coef.T + path.intercept
        slopes = (z if self.loss == "squared" else expit(z)) - self.y[:, None]
        pull = -(self.X.T @ slopes).T / len(self.y) / self.strengths[:, None]
        assert np.abs(np.where(path.coef, pull, 0) - np.sign(path.coef)).max() < 1e-5
        assert np.abs(pull).max() < 1 + 1e-5
        return self.objectives(np.c_[path.intercept, path.coef])

    @property
    def options(self):
        return {"loss": self.loss, "strengths": self.strengths, "standardize": False}

    @property
    def pairs(self):
        return [tuple(map(np.flatnonzero, (self.folds != k, self.folds == k))) for k in range(10)]


@pytest.fixture(scope="module", params=WORK, ids=lambda key: "-".join(map(str, key)))
def work(request, workloads, tmp_path_factory):
    loss, n, d = key = request.param
    is_text = n * d > 1e8
    X, y = workloads.text(n, d) if is_text else workloads.dense(n, d, loss, active=20)
    strongest = np.abs(X.T @ (y - y.mean())).max() / n
    strengths = np.geomspace(strongest, strongest * WORK[key][0], 100)
    case = Case(X, y, loss, strengths, np.random.default_rng(0).permutation(n) % 10)
    write_problem(folder := tmp_path_factory.mktemp("path"), X, y, strengths, case.folds)
    best = case.confirm(gdfast.fit_path(X, y, **case.options))
    return key, f"{loss}, {'text, ' * is_text}{n:,} x {d:,}", case, best, folder


def by_scikit_learn(case, tol, task):
    if task == "cv":
        peer = LassoCV(alphas=case.strengths, cv=case.pairs, tol=tol, max_iter=10**5)
        return best_time(lambda: peer.fit(case.X, case.y))[0], None

    def solve():
        means, mean = case.X.mean(axis=0), case.y.mean()
        _, coef, _ = lasso_path(case.X - means, case.y - mean, alphas=case.strengths, tol=tol)
        return np.c_[mean - means @ coef, coef.T]

    return best_time(solve)


def time_peer(name, work, task):
    """At the loosest tolerance for which its path of all the rows is accurate."""
    key, _, case, best, folder = work
    solve = partial(run_peer, name, folder, case.loss)
    solve = partial(by_scikit_learn, case) if name == "scikit-learn" else solve
    if key[1] == 500:
        return solve(WIDE_TOL, task)[0]
    for tol in 10.0 ** -np.arange(3 if name == "scikit-learn" else 7, 15):
        if (name, key) in TOLERANCES:
            break
        seconds, table = solve(tol, "path")
        if len(table) == len(best) and (case.objectives(table) <= best * (1 + ACCURACY)).all():
            TOLERANCES[name, key] = tol, seconds
    tol, seconds = TOLERANCES.get((name, key)) or pytest.skip(f"{name} is never accurate")
    return seconds if task == "path" else solve(tol, task)[0]


@pytest.mark.parametrize("place", range(3))
def test_path(race, enter, work, place):
    key, name, case, best, _ = work
    label, targets = f"path, {name}", {"all": (WORK[key][1], ())}
    if place:
        peer = WORK[key][3][place - 1]
        enter(label, peer, time_peer(peer, work, "path"), targets)
    else:
        path = race(label, "gdfast", lambda: gdfast.fit_path(*case[:2], **case.options), targets)
        np.testing.assert_allclose(path.objective, best, rtol=1e-11)


@pytest.mark.parametrize("is_ours", [True, False])
def test_cross_validation(enter, work, is_ours):
    key, name, case, *_ = work
    label, targets = f"cross-validation, {name}", {"all": (WORK[key][2], ())}
    if not is_ours:
        peer = "scikit-learn" if "scikit-learn" in WORK[key][3] else "glmnet"
        return enter(label, peer, time_peer(peer, work, "cv"), targets)
    pairs = case.pairs
    seconds, model = best_time(lambda: gdfast.fit_cv(*case[:2], cv=pairs, **case.options))
    enter(label, "gdfast", seconds, targets)
    train, test = pairs[3]
    own = gdfast.fit(case.X[train], case.y[train], loss=case.loss, l1=case.strengths[70])
    losses, _, _ = reference.loss_terms(case.loss, case.y[test], own.predict_linear(case.X[test]))
    assert model.cv.scores[3, 70] == pytest.approx(losses.mean(), rel=1e-7)


@cache
def text_lasso(workloads, loss):
    X, y = workloads.text(50_000, 100_000)
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
    case = reference.LinearModel(X, y, loss, l1=5.4e-5)
    return case, optimum(case)


@pytest.mark.parametrize(
    ("loss", "name"),
    [
        ("squared", "gdfast"),
        ("squared", "Lasso"),
        ("logistic", "gdfast"),
        ("logistic", "liblinear"),
    ],
)
def test_many_non_zeros(compete, note, workloads, loss, name):
    case, best = text_lasso(workloads, loss)
    compete(f"{loss} lasso, text, 50,000 x 100,000", name, case, best, 3, patience=20)
    if name == "gdfast":
        tracemalloc.start()
        model = gdfast.fit(case.X, case.y, loss=loss, l1=case.l1)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        ratio = peak / (case.X.data.nbytes + case.X.indices.nbytes)
        count = np.count_nonzero(model.coef)
        note(f"{loss} text lasso: {count:,} non-zeros, in {ratio:.2f} times the matrix's memory")


@pytest.mark.parametrize("name", ["gdfast", "Lasso(positive=True)"])
def test_non_negative_least_squares(race, workloads, name):
    X, y = workloads.dense(200_000, 100)
    case, call = reference.LinearModel(X, y), partial(gdfast.fit, X, y, bounds=(0, None))
    model = call()
    best, gradient = case.loss_and_gradient(np.r_[model.intercept, model.coef])
    assert np.abs(np.minimum(gradient[1:], model.coef)).max() < 1e-10

    def by_peer(tol):
        peer = Lasso(1e-12, positive=True, precompute=True, tol=tol).fit(X, y)
        return peer.coef_, peer.intercept_

    def is_accurate(found):
        return value(case, *found) <= best * (1 + ACCURACY)

    if name != "gdfast":
        call = accurate_call(by_peer, is_accurate, True, 3)
    with warnings.catch_warnings(action="ignore"):
        race("non-negative least squares, 200,000 x 100", name, call, {"all": (4, ())})
