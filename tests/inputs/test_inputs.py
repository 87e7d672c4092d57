"""Ordinary input in any form gives the same answer, and bad input names its cause."""

import decimal
import fractions

import numpy as np
import pandas as pd
import pytest
from helpers import parameters, regression
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast
from gdfast import GD, SGD, Adam, schedules

X, y = regression(70, 9)
X = np.round(np.abs(8 * X))
METHODS = ["auto", "gd", "sgd", GD(1e-4), SGD(1e-4), SGD(1e-4, batch_size=5, shuffle=False)]


def unaligned(array):
    copy = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def as_field(array):
    records = np.zeros(array.shape, [("pad", "u1"), ("value", "f8")])
    records["value"] = array
    return records["value"]


FORMS = {
    **{code: lambda a, code=code: a.astype(code) for code in "bBhHiIlLefgO"},
    **{code: lambda a, code=code: a.astype(code) for code in (">f8", ">f4", ">f2", ">i2", ">u8")},
    "int8 F": lambda a: a.astype(np.int8, order="F"),
    "list": np.ndarray.tolist,
    "decimal": np.vectorize(decimal.Decimal, otypes="O"),
    "fraction": np.vectorize(fractions.Fraction, otypes="O"),
    "unaligned": unaligned,
    "read-only": read_only,
    "record field": as_field,
    "every other row": lambda a: np.repeat(a, 2, axis=0)[::2],
    "every other row F": lambda a: np.asfortranarray(np.repeat(a, 2, axis=0))[::2],
    "first columns": lambda a: np.concatenate([a, a * np.nan], axis=-1)[..., : a.shape[-1]],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "reversed rows": lambda a: a[::-1].copy()[::-1],
    "nothing masked": np.ma.masked_invalid,
    "pandas": lambda a: pd.DataFrame(a).astype("Int64"),
}


def run(X, y, method, **options):
    budget = {} if method == "auto" else {"tol": 0, "max_iter": 4}
    return gdfast.fit(X, y, method=method, **budget, **options)


@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.parametrize("form", FORMS)
def test_any_form(form, method):
    target, weight, offset = np.round(np.abs(5 * y)), X[:, 0], X[:, 1]
    clean = run(X, target, method, sample_weight=weight, offset=offset)
    A, target, weight, shift = map(FORMS[form], (X, target, weight, offset))
    model = run(A, target, method, sample_weight=weight, offset=shift)
    assert_allclose(parameters(model), parameters(clean), rtol=1e-10)
    assert_allclose(model.predict(A, offset=shift), X @ clean.coef + clean.intercept + offset)
    assert model.coef.dtype == np.float64


def test_booleans_memory_maps_and_broadcasts(tmp_path):
    expected = gdfast.fit((X > 5) * 1.0, (y > 0) * 1.0).coef
    assert_allclose(gdfast.fit(X > 5, y > 0).coef, expected)
    np.save(tmp_path / "X.npy", X > 5)
    assert_allclose(gdfast.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y > 0).coef, expected)
    assert gdfast.fit(np.broadcast_to(X[:, :1], X.shape), y).rank == 1


def test_negative_and_tiny_float16():
    x = np.array([-6e-8, 6e-5, -2.5, 0, 65504], np.float16)
    assert_array_equal(gdfast.fit([0, 1], [0, 1]).predict(x), x.astype(float))


def test_shapes():
    line = gdfast.fit(X[:, 0], y[:, None])
    assert_allclose([*line.coef, line.intercept], np.polyfit(X[:, 0], y, 1))
    assert line.predict([1, 2, 3]).shape == (3,)
    assert line.predict(2.5).shape == (1,)
    model = gdfast.fit(X, y)
    assert_allclose(model.predict(X[0]), model.predict(X)[:1])
    assert model.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("scale", [1e-320, 1e-200, 1e200, 1e307])
@pytest.mark.parametrize("method", METHODS, ids=repr)
def test_only_the_ratios_of_weights_matter(method, scale):
    weight = 1.0 + np.arange(70) % 2
    expected = parameters(run(X, y, method, sample_weight=weight))
    assert_allclose(parameters(run(X, y, method, sample_weight=weight * scale)), expected)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.parametrize("shape", [(70, 9), (5, 9), (40_000, 9)])
@pytest.mark.parametrize("form", ["d", "f", ">f2", "every other row F"])
def test_non_finite_entry_is_located(form, shape, method, bad):
    A, target = regression(*shape)
    A[-2, 7] = bad
    word = "NaN" if np.isnan(bad) else "infinity"
    with pytest.raises(ValueError, match=f"X has {word} at row {len(A) - 2}, column 7"):
        run(FORMS.get(form, np.asarray)(A), target, method)


@pytest.mark.parametrize("weight", [None, np.arange(70) != 12])
@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.parametrize("name", ["X", "y", "offset"])
def test_nan_in_any_argument_and_any_row(name, method, weight):
    arguments = {"X": X.copy(), "y": y.copy(), "offset": np.zeros(70), "sample_weight": weight}
    arguments[name][13] = np.nan
    with pytest.raises(ValueError, match=f"{name} has NaN at row 13"):
        run(method=method, **arguments)
    with pytest.raises(ValueError, match=f"{name} has NaN at row 13"):
        gdfast.loss_and_gradient(coef=np.zeros(9), **arguments)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": y[:-1]}, ValueError, "y has length 69, but X has 70 rows"),
        ({"y": X}, ValueError, "y must be a vector"),
        ({"y": None}, TypeError, "y holds None"),
        ({"y": y + 1j}, TypeError, "y holds complex"),
        ({"y": y * 1e200}, ValueError, "Rescale"),
        ({"X": X[:0], "y": y[:0]}, ValueError, "X has no rows"),
        ({"X": X[None]}, ValueError, "X must have one or two dimensions"),
        ({"X": X + 0j}, TypeError, "X holds complex"),
        ({"X": X.astype(str)}, TypeError, "X holds text"),
        ({"X": X.astype(int).astype("M8[D]")}, TypeError, "X holds dates"),
        ({"X": np.array([[1, "2"]], object)}, TypeError, "X holds '2' at row 0, column 1"),
        ({"X": [[1, None]]}, TypeError, "X holds None at row 0, column 1"),
        ({"X": [[1, 10**400]]}, ValueError, "X holds a number too large"),
        ({"X": [[1, 2], [3]]}, ValueError, "X is not rectangular"),
        ({"X": np.ma.masked_equal([[1, 2]], 2)}, ValueError, "masked entry at row 0, column 1"),
        ({"y": sparse.csr_array(y[:, None])}, TypeError, "y is a sparse matrix"),
        ({"sample_weight": np.ones(3)}, ValueError, "sample_weight has length 3"),
        ({"sample_weight": 5 - np.arange(70)}, ValueError, "sample_weight is negative at row 6"),
        ({"sample_weight": 0 * y}, ValueError, "sample_weight is zero in every row"),
        ({"sample_weight": np.nan * y}, ValueError, "sample_weight has NaN at row 0"),
        ({"sample_weight": np.inf}, ValueError, "sample_weight has infinity"),
        ({"offset": [1, 2]}, ValueError, "offset has length 2"),
        ({"method": "adagrad"}, ValueError, "method must be one of 'auto', 'gd'"),
        ({"method": GD}, TypeError, r"method must be .*gdfast.GD\(\)"),
        ({"method": GD(lambda k: -1)}, ValueError, r"learning_rate\(0\) must be at least 0"),
        ({"method": GD(lambda k: None)}, TypeError, r"learning_rate\(0\) must be a real"),
        ({"loss": "hinge"}, ValueError, "loss must be one of"),
        ({"l2": -1}, ValueError, "l2 must be at least 0"),
        ({"l2": np.nan}, ValueError, "l2 must be"),
        ({"l2": "1"}, TypeError, "l2 must be a real number"),
        ({"tol": -1}, ValueError, "tol must be"),
        ({"max_iter": 2.5}, TypeError, "max_iter must be an integer"),
        ({"min_decrease": -1}, ValueError, "min_decrease must be"),
        ({"seed": -1}, ValueError, "seed must be at least 0"),
        ({"n_threads": 0}, ValueError, "n_threads must be at least 1"),
        ({"fit_intercept": "no"}, TypeError, "fit_intercept must be True or False"),
        ({"progress": "yes"}, ValueError, "progress must be"),
        ({"callback": 3}, TypeError, "callback must be a function"),
        ({"init": "ones"}, ValueError, "init must be one of"),
        ({"init": [1, 2]}, ValueError, r"init must have the shape \(9,\), or \(10,\)"),
        ({"init": np.full(9, np.nan)}, ValueError, "init has NaN"),
        ({"init": np.full(9, 1e300), "method": "newton"}, ValueError, "overflows"),
        ({"init": gdfast.fit([1, 2], [1, 2])}, ValueError, "init has coef of shape"),
        ({"record_path": True, "max_iter": 10**13}, ValueError, "record_path.*GB.*Lower max_iter"),
        (
            {"X": np.broadcast_to(1.0, (10**6, 10**6)), "y": np.ones(10**6), "method": "newton"},
            ValueError,
            "Hessian.*GB",
        ),
    ],
)
def test_bad_arguments(change, error, message):
    with pytest.raises(error, match=message):
        gdfast.fit(**{"X": X, "y": y} | change)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: GD(-0.1), "learning_rate must be above 0"),
        (lambda: GD(np.inf), "learning_rate must be"),
        (lambda: GD("fast"), "learning_rate must be"),
        (lambda: GD(momentum=1), "momentum must be at least 0 and below 1"),
        (lambda: GD(reduction="max"), "reduction must be"),
        (lambda: SGD(batch_size=0), "batch_size must be at least 1"),
        (lambda: Adam(beta2=1), "beta2 must be"),
        (lambda: Adam(epsilon=0), "epsilon must be above 0"),
        (lambda: schedules.Step(0.1, 0), "every must be at least 1"),
        (lambda: schedules.Cosine(-1, 5), "rate must be above 0"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_settings_may_be_numpy_scalars_or_unlimited():
    method = SGD(np.float32(2**-14), batch_size=np.int64(10**15), shuffle=np.True_)
    expected = gdfast.fit(X, y, method=GD(2**-14), tol=0, max_iter=10)
    model = gdfast.fit(X, y, method=method, tol=np.int8(0), max_iter=1e1, seed=2**70)
    assert_allclose(model.coef, expected.coef)
    assert gdfast.fit(X, y, max_iter=10**30, n_threads=10**6).converged


def test_bad_predictions():
    model = gdfast.fit(X, y, offset=X[:, 0])
    with pytest.raises(ValueError, match="fitted with an offset"):
        model.predict(X)
    with pytest.raises(ValueError, match="model's 9 columns"):
        model.predict(X[:, :3], offset=0)
    with pytest.raises(ValueError, match="X has NaN at row 1, column 0"):
        model.predict([X[0], X[1] * np.nan], offset=0)
    with pytest.raises(ValueError, match="coef has length 2, but X has 9 columns"):
        gdfast.loss_and_gradient(X, y, [1, 2])
