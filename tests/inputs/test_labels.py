"""Labels in any form, and targets outside a loss's domain."""

import datetime

import dask.array as da
import dask.dataframe as dd
import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from glm import flat, simulate
from numpy.testing import assert_allclose, assert_array_equal

import gdfast

X, y = simulate("logistic", 80)
DAYS = [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1)]
BINARY = [[0, 1], [0.0, 1.0], [-1, 1], [False, True], ["no", "yes"], [b"a", b"b"], DAYS]
BINARY += [[1, 2], [2, 4], [0, 2], [-1, 0], [0.5, 1.5], [2**60, 2**60 + 1]]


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
        ("logistic", {"y": changed(TEXT, 7, None)}, "y has a missing label at row 7"),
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


def in_chunks(labels, size=10, rows=X, **options):
    starts = range(0, len(rows), size)
    return gdfast.fit_chunks(
        lambda: ((rows[k : k + size], labels[k : k + size]) for k in starts), **options
    )


@pytest.mark.parametrize("classes", BINARY, ids=str)
def test_two_classes_on_every_route(classes):
    plain, order = gdfast.fit(X, y, loss="logistic"), np.argsort(-y)
    rows, labels = X[order], np.array(classes)[y[order].astype(int)]
    stream = gdfast.OnlineModel("logistic", classes=classes[::-1])
    for k in range(0, 80, 10):
        stream.update(rows[k : k + 10], labels[k : k + 10])
    for model in (
        in_chunks(labels, 10, rows, loss="logistic"),
        gdfast.fit(da.from_array(rows, (20, -1)), labels, loss="logistic"),
        gdfast.fit_groups(rows, labels, np.zeros(80), loss="logistic"),
        stream.result(),
    ):
        assert model.classes.tolist() == classes
        assert_allclose(model.coef.ravel(), plain.coef, 1e-5)
    value = gdfast.loss_and_gradient(rows, labels, plain.coef, plain.intercept, loss="logistic")[0]
    assert value == pytest.approx(plain.objective)


def test_two_proportions_are_not_labels():
    model = gdfast.fit([0, 0, 1, 1], [0.25, 0.25, 0.75, 0.75], loss="logistic")
    assert_allclose(model.predict([0, 1]), [0.25, 0.75])


def test_a_stray_code_among_two_labels_is_pointed_at():
    with pytest.raises(ValueError, match=r"y is 9 at row 70.*3 different values.*drop any stray"):
        gdfast.fit(X, changed(y + 1, 70, 9), loss="logistic")


def test_a_lone_label_has_no_loss_unless_its_type_has_both():
    with pytest.raises(ValueError, match="only one class, 2, which could be either"):
        gdfast.loss_and_gradient([1.0], [2], [3.0], loss="logistic")
    labels = pd.Categorical([2], [1, 2])
    value = gdfast.loss_and_gradient([1.0], labels, [3.0], loss="logistic")[0]
    assert value == pytest.approx(np.log1p(np.exp(-3)))


CATEGORICAL = {
    "pandas": lambda v, order: pd.Series(pd.Categorical(v, order)),
    "bare": lambda v, order: pd.Categorical(v, order, ordered=True),
    "index": pd.CategoricalIndex,
    "frame": lambda v, order: pd.DataFrame({"y": pd.Categorical(v, order)}),
    "polars": lambda v, order: pl.Series(v, dtype=pl.Enum(order)),
    "narwhals": lambda v, o: nw.from_native(pl.Series(v, dtype=pl.Enum(o)), series_only=True),
    "arrow": lambda v, order: pa.array(pd.Categorical(v, order)),
    "chunked": lambda v, order: pa.chunked_array(
        [pa.array(pd.Categorical(part, order)) for part in (v[:33], v[33:])]
    ),
    "arrow in pandas": lambda v, order: pd.Series(
        pd.arrays.ArrowExtensionArray(pa.array(pd.Categorical(v, order)))
    ),
}


@pytest.mark.parametrize("form", CATEGORICAL)
@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
def test_a_categorical_target_keeps_its_order(loss, form):
    rows, codes = simulate(loss, 80)
    rows, codes = rows[np.argsort(-codes)], -np.sort(-codes).astype(int)
    plain = gdfast.fit(rows, codes, loss=loss, l2=0.01)
    names = ["low", "mid", "high"] if loss == "multinomial" else ["control", "case"]
    labels = CATEGORICAL[form]([names[k] for k in codes], ["unused", *names])
    for model in (
        gdfast.fit(rows, labels, loss=loss, l2=0.01),
        in_chunks(labels, 20, rows, loss=loss, l2=0.01),
        gdfast.fit_groups(rows, labels, np.zeros(80), loss=loss, l2=0.01),
    ):
        assert model.classes.tolist() == names
        assert_allclose(model.coef.ravel(), plain.coef.ravel(), 1e-6)
    value = gdfast.loss_and_gradient(rows, labels, plain.coef, plain.intercept, loss=loss, l2=0.01)
    assert value[0] == pytest.approx(plain.objective)


def test_categorical_numbers_keep_their_order_in_dask():
    table = pd.DataFrame({"x": X[:, 0], "y": pd.Categorical(y.astype(int), [1, 0])})
    plain = gdfast.fit(X[:, 0], 1 - y, loss="logistic")
    for frame in (table, dd.from_pandas(table, npartitions=3)):
        model = gdfast.fit(frame[["x"]], frame["y"], loss="logistic")
        assert model.classes.tolist() == [1, 0]
        assert_allclose(model.coef, plain.coef)


def test_chunks_that_disagree_on_the_order_are_sorted():
    orders = (["b", "a"], ["a", "b"])
    chunks = [(X[k::2], pd.Categorical(TEXT[k::2], orders[k])) for k in (0, 1)]
    model = gdfast.fit_chunks(lambda: chunks, loss="logistic")
    assert_allclose(model.coef, gdfast.fit(X, y, loss="logistic").coef)


def with_gap(gap, labels=TEXT):
    return [*labels[:7], gap, *labels[8:]]


DATES = [DAYS[int(k)] for k in y]
MISSING = {
    **{f"list of {gap!r}": with_gap(gap) for gap in (None, np.nan, pd.NA, "", " ", "nan", "<NA>")},
    **{name: make(with_gap(None), ["a", "b"]) for name, make in CATEGORICAL.items()},
    "text array": np.array(with_gap(np.nan)),
    "bytes": np.array(with_gap(""), "S"),
    "masked": np.ma.array(TEXT, mask=np.arange(80) == 7),
    "pandas text": pd.Series(with_gap(None), dtype="string"),
    "polars text": pl.Series(with_gap(None)),
    "polars categorical": pl.Series(with_gap(None), dtype=pl.Categorical),
    "arrow table": pa.table({"y": pa.array(with_gap(None)).dictionary_encode()}),
    "null in a dictionary": pa.array(with_gap(None)).dictionary_encode("encode"),
    "dictionary of numbers": pa.chunked_array(
        [pa.array(with_gap(None, y.astype(int))).dictionary_encode()]
    ),
    "booleans": pd.Series(with_gap(None, y > 0), dtype="boolean"),
    "integers": pl.Series(with_gap(None, y.astype(int).tolist())),
    "dates": np.array(with_gap(None, DATES), "M8[ns]"),
    "date objects": with_gap(pd.NaT, DATES),
}


@pytest.mark.parametrize("form", MISSING)
def test_missing_labels_are_refused_unless_their_rows_have_no_weight(form):
    labels, weight = MISSING[form], np.arange(80) != 7
    plain = gdfast.fit(X[weight], y[weight], loss="logistic")
    for loss in ("logistic", "multinomial"):
        with pytest.raises(ValueError, match="at row 7"):
            gdfast.fit(X, labels, loss=loss)
        with pytest.raises(ValueError, match="at row 7"):
            gdfast.fit_chunks(lambda: [(X, labels)], loss=loss)
    with pytest.raises(ValueError, match="at row 7"):
        gdfast.fit_groups(X, X[:, 0], labels)
    rows = {"X": X, "y": labels, "sample_weight": weight}
    for model in (
        gdfast.fit(**rows, loss="logistic"),
        gdfast.fit_chunks(lambda: [rows], loss="logistic"),
    ):
        assert_allclose(model.coef, plain.coef * (1 if model.classes[0] < model.classes[1] else -1))
    if form != "masked":
        assert gdfast.fit_groups(X, X[:, 0], labels, sample_weight=weight).n_rows.sum() == 79


@pytest.mark.parametrize("twin", ["yes ", "Yes", "y\u200bes"])
def test_labels_that_look_alike_are_refused_unless_categorical(twin):
    labels = ["no", "yes"] * 20 + ["no", twin] * 20
    for fit in (
        lambda labels: gdfast.fit(X, labels, loss="multinomial").classes,
        lambda labels: in_chunks(labels, loss="multinomial").classes,
        lambda labels: gdfast.fit_groups(X, y, labels).groups,
    ):
        with pytest.raises(ValueError, match=r"look alike.*a categorical type"):
            fit(labels)
        assert len(fit(pd.Categorical(labels))) == 3
    with pytest.raises(ValueError, match="classes has both"):
        gdfast.OnlineModel("multinomial", classes=labels)


@pytest.mark.parametrize(
    "names", [["1.5", "2.5"], ["2024-01-01", "2024-01-02"], ["5 kg", "none"], ["Aa", "aa"]], ids=str
)
def test_honest_labels_are_not_refused(names):
    labels = [names[int(k)] for k in y]
    assert gdfast.fit(X, labels, loss="logistic").classes.tolist() == names
    assert gdfast.fit_groups(X, X[:, 0], labels).groups.tolist() == names
    assert len(gdfast.fit_groups(X, y, [f"{k:05}" for k in range(80)])) == 80


DATE_FORMS = {
    "objects": list,
    "ns": lambda days: np.array(days, "M8[ns]"),
    "pandas": lambda days: pd.Series(np.array(days, "M8[us]")),
    "zoned": lambda days: pd.Series(np.array(days, "M8[s]")).dt.tz_localize("UTC"),
    "polars": pl.Series,
    "arrow": pa.array,
}


@pytest.mark.parametrize("form", DATE_FORMS)
def test_dates_name_the_same_groups_in_any_form(form):
    x, target = X[:, 0], X[:, 0] * np.where(y, 3, -2)
    fits = gdfast.fit_groups(x, target, DATE_FORMS[form](DATES))
    for other in DATE_FORMS.values():
        assert_allclose(fits.predict(x, other(DATES)), target, atol=1e-12)
    for day in (DAYS[1], pd.Timestamp(DAYS[1]), np.datetime64(DAYS[1], "ms")):
        assert_allclose(fits.predict([1.0], day), [3])
    with pytest.raises(ValueError, match="'2024-02-01T00:00:01' at row 0, which the fit did not"):
        fits.predict([1.0], np.datetime64("2024-02-01T00:00:01", "ns"))


def test_groups_are_aligned_with_y_beside_an_array_and_may_be_masked_without_weight():
    with pytest.raises(ValueError, match="index of groups is not that of y"):
        gdfast.fit_groups(X, pd.Series(y), pd.Series(TEXT)[::-1])
    fits = gdfast.fit_groups(X, y, MISSING["masked"], sample_weight=np.arange(80) != 7)
    assert fits.n_rows.sum() == 79


@pytest.mark.parametrize("first", ["plain", "typed"])
@pytest.mark.parametrize("kind", [int, bool])
def test_a_stream_of_zeros_and_ones_reads_labels_and_not_codes(kind, first):
    rows, labels = X[np.argsort(-y)], np.sort(y)[::-1].astype(kind)
    stream = gdfast.OnlineModel("logistic")
    for k in range(0, len(y), 10):
        part = labels[k : k + 10]
        part = part if first == "plain" and not k else pa.array(part).dictionary_encode()
        stream.update(rows[k : k + 10], part)
    assert_allclose(stream.predict(X), gdfast.fit(X, y, loss="logistic").predict(X), 1e-6)
    reversed_type = pd.Categorical(y.astype(kind), np.array([1, 0], kind))
    model = gdfast.OnlineModel("logistic").update(X, reversed_type).result()
    assert model.classes.tolist() == [1, 0]
    assert_allclose(model.coef, gdfast.fit(X, 1 - y, loss="logistic").coef, 1e-6)


def test_classes_keep_their_time_zone():
    days = pd.Series(pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(y, "D"))
    predicted = gdfast.fit(X, days, loss="logistic").predict_class(X)
    assert (predicted == days).tolist() == (
        gdfast.fit(X, y, loss="logistic").predict_class(X) == y
    ).tolist()
