"""Labels in any form, and targets outside a loss's domain."""

import numpy as np
import pandas as pd
import pytest
from glm import flat, simulate
from numpy.testing import assert_allclose, assert_array_equal

import gdfast

X, y = simulate("logistic", 80)
BINARY = [[0, 1], [0.0, 1.0], [-1, 1], [False, True], ["no", "yes"], [b"a", b"b"]]


@pytest.mark.parametrize(
    "wrap", [np.array, list, pd.Series, lambda v: np.array(v, object)[:, None]]
)
@pytest.mark.parametrize("classes", BINARY, ids=str)
def test_two_classes(classes, wrap):
    plain, labels = gdfast.fit(X, y, loss="logistic"), [classes[int(k)] for k in y]
    model = gdfast.fit(X, wrap(labels), loss="logistic")
    assert_array_equal(flat(model), flat(plain))
    assert model.classes.tolist() == classes
    assert model.predict_class(X).tolist() == [classes[int(p > 0.5)] for p in plain.predict(X)]
    assert_allclose(model.predict(X), 1 / (1 + np.exp(-X @ model.coef - model.intercept)))


@pytest.mark.parametrize("classes", [[0, 1, 2], [-5, 3, 10**12], [2.0, 4.0, 9.0], ["a", "b", "é"]])
@pytest.mark.parametrize("wrap", [np.array, lambda v: pd.Series(v, dtype="category")])
def test_many_classes(classes, wrap):
    A, codes = simulate("multinomial")
    plain = gdfast.fit(A, codes, loss="multinomial")
    model = gdfast.fit(A, wrap([classes[k] for k in codes]), loss="multinomial")
    assert_array_equal(model.coef, plain.coef)
    assert (model.coef.shape, model.intercept.shape, model.predict(A).shape) == (
        (3, 4),
        (3,),
        (200, 3),
    )
    assert model.predict_class(A).tolist() == [classes[k] for k in plain.predict(A).argmax(axis=1)]


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "gamma"])
def test_rows_of_zero_weight_may_hold_anything_finite(loss):
    A, target = simulate(loss)
    weight = np.arange(200) >= 10
    model = gdfast.fit(A, np.where(weight, target, -99), loss=loss, sample_weight=weight)
    assert_allclose(flat(model), flat(gdfast.fit(A[10:], target[10:], loss=loss)), rtol=1e-8)


def changed(values, row, value):
    values = np.array(values, object if isinstance(values[0], str) else float)
    values[row] = value
    return values


TEXT = ["ab"[int(k)] for k in y]


@pytest.mark.parametrize(
    ("loss", "change", "message"),
    [
        ("logistic", {"y": changed(y, 7, 2)}, "y is 2 at row 7, but loss='logistic' needs"),
        ("logistic", {"y": changed(y, 7, -0.1)}, "y is -0.1 at row 7"),
        ("logistic", {"y": changed(2 * y - 1, 7, 0)}, "y is 0 at row 7"),
        ("logistic", {"y": changed(y, 7, np.nan)}, "y has NaN at row 7"),
        ("logistic", {"y": changed(TEXT, 70, "c")}, "third class, 'c', at row 70"),
        ("logistic", {"y": changed(TEXT, 7, None)}, "y is None at row 7"),
        ("logistic", {"y": np.ones(80), "l2": 0.1}, "only one class"),
        ("logistic", {"y": -np.ones(80)}, "only one class"),
        ("logistic", {"y": ["a"] * 80}, "only one class, 'a'"),
        ("logistic", {"sample_weight": y}, "only one class"),
        ("logistic", {"offset": changed(y, 7, np.inf)}, "offset has infinity at row 7"),
        ("poisson", {"offset": changed(0 * y, int(y.argmin()), -np.inf)}, "offset has infinity"),
        ("poisson", {"y": changed(y, 7, -1)}, "y is -1 at row 7, but loss='poisson' needs y >= 0"),
        ("poisson", {"y": changed(y, 7, np.inf)}, "y has infinity at row 7"),
        ("gamma", {"y": changed(y + 1, 7, 0)}, "y is 0 at row 7, but loss='gamma' needs y > 0"),
        ("multinomial", {"y": changed(y, 7, 0.5)}, "y is 0.5 at row 7.*class labels"),
        ("multinomial", {"y": changed(y, 7, np.nan)}, "y has NaN at row 7"),
        ("multinomial", {"y": np.zeros(80, int)}, "only one class"),
        ("multinomial", {"y": TEXT[1:]}, "y has length 79"),
        ("multinomial", {"offset": y}, "offset has no meaning"),
    ],
)
@pytest.mark.parametrize("method", ["auto", gdfast.SGD(0.1)])
def test_refusals(loss, change, message, method):
    with pytest.raises(ValueError, match=message):
        gdfast.fit(**{"X": X, "y": y, "loss": loss, "method": method} | change)


@pytest.mark.parametrize("options", [{}, {"l1": 0.1}, {"method": "gd"}, {"method": gdfast.GD(0.1)}])
@pytest.mark.parametrize("n", [80, 40_000])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson", "huber"])
def test_non_finite_columns(loss, bad, n, options):
    A, target = simulate(loss, n)
    A[n - 3, 2] = bad
    with pytest.raises(ValueError, match=f"at row {n - 3}, column 2"):
        gdfast.fit(A, target, loss=loss, **options)


def test_predictions_need_what_the_fit_had():
    model = gdfast.fit(X, y, loss="poisson", offset=X[:, 0])
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)
    assert_allclose(model.predict(X, offset=1), np.e * np.exp(X @ model.coef + model.intercept))
    with pytest.raises(TypeError, match="no classes"):
        model.predict_class(X, offset=1)
