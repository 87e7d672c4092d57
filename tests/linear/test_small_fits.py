"""Small least-squares fits take a shortcut, which must give what the general route gives."""

import dataclasses
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gdfast
from gdfast._fitting.small import fit_small

FORMS = {
    "C order": np.ascontiguousarray,
    "Fortran order": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=0)[::2],
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}


def table(seed, n=None, d=None):
    rng = np.random.default_rng(seed)
    d = d or rng.integers(1, 12)
    n = n or d + rng.integers(2, 400)
    X = (rng.normal(size=(n, d)) + rng.uniform(0, 3, d)) * 10 ** rng.uniform(-1, 2, d)
    return X, X @ rng.normal(size=d) + rng.normal(size=n)


def outcome(X, y, **options):
    """Everything that a user sees of a fit."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            model = gdfast.fit(X, y, **options)
        except ValueError as error:
            return str(error)
    fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    fields |= {"encoding": repr(model), "summary": str(model.summary())}
    return fields, [str(warning.message) for warning in caught]


def assert_same_as_the_general_route(X, y, l2=0.0):
    np.testing.assert_equal(outcome(X, y, l2=l2), outcome(X, y, l2=l2, n_threads=1))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_ordinary_tables_give_the_same_bits(form, l2):
    for seed in range(10):
        X, y = table(seed)
        assert fit_small(FORMS[form](X), y, l2) is not None
        assert_same_as_the_general_route(FORMS[form](X), y, l2)
    assert_same_as_the_general_route(*table(0, 30_000, 1), l2)


@pytest.mark.parametrize("l2", [0.0, 0.3, 1e300, -1.0, np.nan])
@pytest.mark.parametrize(
    "change",
    [
        lambda X, y: (np.c_[X, X[:, 0]], y),
        lambda X, y: (np.c_[X, X[:, 0] + 1e-7 * X[:, 1] ** 2], y),
        lambda X, y: (np.c_[X, np.ones(len(y))], y),
        lambda X, y: (np.c_[X, X.sum(axis=1).astype(np.float32)], y),
        lambda X, y: (X * 1e-200, y),
        lambda X, y: (X * 1e-200, y * 1e200),
        lambda X, y: (X + 1e9, y),
        lambda X, y: (X, np.ones(len(y))),
        lambda X, y: (X, X @ [1.0, 2, 3]),
        lambda X, y: (X, y[1:]),
        lambda X, y: (X[:4], y[:4]),
        lambda X, y: (np.where(X[70, 1] == X, np.nan, X), y),
        lambda X, y: (np.where(X[70, 1] == X, 1e150, X), y),
        lambda X, y: (X, np.where(y == y[70], np.inf, y)),
    ],
)
def test_unusual_tables_end_in_the_same_way(change, l2):
    assert_same_as_the_general_route(*change(*table(0, 200, 3)), l2)


@pytest.mark.parametrize("shape", [(30, 2), (5000, 60), (20_000, 3), (20_000, 220), (20, 50)])
@pytest.mark.parametrize("has_offset", [False, True])
def test_the_null_deviance_is_the_sum_of_squares_about_the_mean(shape, has_offset):
    X, y = table(1, *shape)
    y, offset = y + 1e6, X[:, 0] * has_offset
    with warnings.catch_warnings(action="ignore"):
        model = gdfast.fit(X, y, offset=offset if has_offset else None)
    assert model.null_deviance == pytest.approx(len(y) * np.var(y - offset), rel=1e-10)
