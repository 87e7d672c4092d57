"""Test data, and answers that do not come from gdfast."""

import os
import subprocess
import sys
import warnings
from contextlib import contextmanager

import mpmath as mp
import numpy as np

import gdfast
from gdfast._data.data import Data
from gdfast._design.rows import ScaledRows
from gdfast._linear.epochs import Epochs
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import NO_PENALTY


def choose_route(monkeypatch, has_hessian):
    """Make "auto" factor Hessians, or keep to conjugate gradients however long they take."""
    monkeypatch.setattr(Problem, "prefers_hessian", lambda *_: has_hessian)
    monkeypatch.setattr("gdfast._linear.likelihood.affordable_products", lambda _: np.inf)


def regression(n=60, d=4, seed=0, noise=0.3):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    return X, X @ rng.standard_normal(d) + 1 + noise * rng.standard_normal(n)


def objective(X, y, coef, intercept, l2=0.0, weight=None):
    """In the platform's widest float."""
    X, coef = np.asarray(X, np.longdouble), np.asarray(coef, np.longdouble)
    squares = (X @ coef + intercept - y) ** 2
    return float(np.average(squares, weights=weight) / 2 + l2 / 2 * coef @ coef)


def exact_solution(X, y, l2=0.0, weight=None, fit_intercept=True, digits=120):
    """The intercept, the coefficients of smallest norm and the objective, in many digits."""
    with mp.workdps(digits):
        n, d = X.shape
        w = [mp.mpf(float(v)) for v in (np.ones(n) if weight is None else weight)]
        total = mp.fsum(w)
        columns = [[mp.mpf(float(v)) for v in column] for column in (*X.T, y)]
        means = [mp.fdot(w, c) / total if fit_intercept else 0 for c in columns]
        roots = [mp.sqrt(v / total) for v in w]
        *A, t = [
            [r * (v - m) for r, v in zip(roots, c, strict=True)]
            for c, m in zip(columns, means, strict=True)
        ]
        H = mp.matrix([[mp.fdot(a, b) for b in A] for a in A])
        # A vanishing ridge picks the smallest norm among the minimisers.
        H += (l2 + mp.mpf(10) ** (-digits // 2)) * mp.eye(d)
        coef = list(mp.lu_solve(H, mp.matrix([mp.fdot(a, t) for a in A])))
        residuals = [mp.fdot(row, coef) - v for *row, v in zip(*A, t, strict=True)]
        value = (mp.fdot(residuals, residuals) + l2 * mp.fdot(coef, coef)) / 2
        intercept = means[-1] - mp.fdot(means[:-1], coef)
        return float(intercept), np.array([float(v) for v in coef]), float(value)


def lstsq(X, y):
    """The intercept, then the coefficients."""
    return np.linalg.lstsq(np.column_stack([np.ones(len(X)), X]), y, rcond=None)[0]


def parameters(model):
    return np.r_[model.intercept, model.coef]


def compiled_orders(rows, seed, epochs):
    """The orders in which a shuffled run with this seed visits these rows."""
    data = Data(np.zeros((rows.max() + 1, 1)), np.zeros(rows.max() + 1))
    order = rows.astype(np.int64)
    source = Epochs(
        RowObjective(ScaledRows(data, True), NO_PENALTY), data, order, 1, True, False, seed
    )
    return [source.next_order() for _ in range(epochs)]


@contextmanager
def any_outcome():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gdfast.ConvergenceWarning)
        yield


def python(*arguments, check=True, **environment):
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result
