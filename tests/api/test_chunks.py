"""`fit_chunks` gives what `fit` gives on all the rows, or says why it cannot."""

import sqlite3
import threading
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from glm import LOSSES, assert_optimal, flat, options_for, simulate
from helpers import any_outcome, exact_solution, objective, regression
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import gdfast
from gdfast._distributed import reader


class Chunks:
    """Cuts its arguments into chunks, and counts the passes."""

    def __init__(self, size, **rows):
        self.size, self.rows, self.passes = size, rows, 0

    def __call__(self):
        self.passes += 1
        for start in range(0, len(self.rows["y"]), self.size):
            yield {name: part[start : start + self.size] for name, part in self.rows.items()}


def both(size, X, y, **options):
    rows = {name: options.pop(name) for name in ("sample_weight", "offset") if name in options}
    chunked = gdfast.fit_chunks(Chunks(size, X=X, y=y, **rows), **options)
    return chunked, gdfast.fit(X, y, **rows, **options)


def assert_same(chunked, whole, rtol=1e-7):
    assert (chunked.status, chunked.rank) == (whole.status, whole.rank)
    assert chunked.dependent_columns == whole.dependent_columns
    assert chunked.feature_names == whole.feature_names
    assert chunked.details[:4] == pytest.approx(whole.details[:4])
    assert chunked.objective == pytest.approx(whole.objective, rel=1e-10)
    assert_array_equal(chunked.classes, whole.classes)
    assert_allclose(flat(chunked), flat(whole), rtol, rtol * np.abs(flat(whole)).max())


@pytest.mark.parametrize("size", [1, 37, 500, 5000])
@pytest.mark.parametrize("loss", ["squared", *LOSSES], ids=str)
def test_every_loss(loss, size):
    X, y = simulate(loss, 60 if size == 1 else 1500)
    options = options_for(loss, len(y))
    chunked, whole = both(size, X * [1, 1e3, 1e-2, 1] + 5, y, loss=loss, **options)
    assert_optimal(X * [1, 1e3, 1e-2, 1] + 5, y, chunked, loss, **options)
    assert_same(chunked, whole)


@pytest.mark.parametrize("method", ["newton", "bfgs", "lbfgs", "gd", gdfast.GD(0.3)], ids=str)
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_full_batch_methods(loss, method):
    X, y = simulate(loss, 400)
    model = gdfast.fit_chunks(Chunks(150, X=X, y=y), loss=loss, method=method)
    assert_optimal(X, y, model, loss, tol=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"l1": 0.02}, {"fit_intercept": False}, {"l1": 0.01, "l2": 0.1}, {"init": "random"}],
    ids=str,
)
@pytest.mark.parametrize("loss", ["squared", "logistic", "multinomial"])
def test_options(loss, options):
    assert_same(*both(90, *simulate(loss, 400, 6), loss=loss, **options))


@pytest.mark.parametrize("covariance", ["classical", "robust"])
@pytest.mark.parametrize("loss", ["squared", "logistic", "poisson", "gamma", "multinomial"])
def test_standard_errors(loss, covariance):
    X, y = simulate(loss, 500)
    chunked, whole = both(120, X, y, loss=loss, covariance=covariance, **options_for(loss, 500))
    assert_allclose(chunked.stderr, whole.stderr, 1e-7)
    assert_allclose(chunked.intercept_stderr, whole.intercept_stderr, 1e-7)


@pytest.mark.parametrize("weight", [None, np.arange(3001) % 4])
def test_huber_threshold(weight):
    X, y = simulate("huber", 3001)
    rows = {} if weight is None else {"sample_weight": weight}
    chunked, whole = both(700, X, y, loss="huber", **rows)
    assert chunked.loss.delta == pytest.approx(whole.loss.delta, rel=1e-5)


def test_badly_conditioned_and_dependent():
    t = np.linspace(1, 2, 300)
    X = np.column_stack([t**k for k in range(1, 8)] + [1.7e9 + np.arange(300.0) % 17, 2 * t])
    y = np.sin(7 * t) + np.cos(1e3 * t)
    model = gdfast.fit_chunks(Chunks(64, X=X, y=y))
    assert (model.status, model.rank, model.dependent_columns) == ("converged", 8, (0, 8))
    assert model.objective == pytest.approx(exact_solution(X, y)[2], rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"l2": 0.1}, {"l1": 0.05}], ids=str)
def test_more_columns_than_rows(options):
    chunked, whole = both(7, *regression(30, 250), **options)
    assert chunked.converged
    assert_allclose(chunked.coef, whole.coef, atol=1e-8)


@pytest.mark.parametrize("l1", [0, 0.002])
def test_wide_sparse(l1):
    rng = np.random.default_rng(0)
    X = sparse.random_array((900, 4000), density=0.005, format="csr", rng=rng)
    y = 1.0 * (rng.logistic(size=900) < X @ rng.standard_normal(4000))
    assert_same(*both(300, X, y, loss="logistic", l2=1e-3, l1=l1), rtol=1e-6)


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_separation(loss):
    X, y = simulate(loss, 600)
    X[:, 2] = (np.arange(600) > 560) & (y == 0)
    with pytest.warns(gdfast.ConvergenceWarning, match="column 2 can predict"):
        model = gdfast.fit_chunks(Chunks(100, X=X, y=y), loss=loss)
    with any_outcome():
        assert model.objective == pytest.approx(gdfast.fit(X, y, loss=loss).objective, abs=1e-8)
    assert model.status == "separated"


def test_mixed_forms():
    X, y = regression(400, 3)
    X = np.round(8 * X).clip(0)
    forms = [np.asfortranarray, sparse.csr_array, lambda A: A.astype(">i4"), np.ndarray.tolist]
    chunks = [(form(X[k::4]), y[k::4]) for k, form in enumerate(forms)] + [(X[:0], y[:0])]
    model = gdfast.fit_chunks(lambda: chunks)
    assert_allclose(model.coef, exact_solution(X, y)[1], 1e-11)


def towns(n=900):
    rng = np.random.default_rng(3)
    town = np.array(["d", "c", "b", "a"])[np.arange(n) * 4 // n]  # each first appears late
    table = pd.DataFrame({"area": rng.uniform(30, 90, n), "town": town, "rooms": rng.poisson(3, n)})
    return table, table["area"].to_numpy() / 50 + (town == "b") + rng.standard_normal(n)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_levels_and_classes_that_come_late(library):
    table, y = towns()
    labels = np.where(np.arange(900) < 500, "x", "w").astype(object)
    labels[y > 1.5] = "z"
    for target, options in ((y, {}), (labels, {"loss": "multinomial", "l2": 0.01})):
        chunked, whole = both(100, library(table), target, **options)
        levels = "abcd" if options else "bcd"
        assert chunked.feature_names == ("area", *(f"town[{k}]" for k in levels), "rooms")
        assert_same(chunked, whole)
        assert_allclose(chunked.predict(table), whole.predict(table), 1e-6)


WORDS = ["é", "東京", "🙂", "a\0b", "long " * 500, *(f"firm {k}" for k in range(25))][::-1]
NUMBERS = [2**63 - 1, -(2**63), 0, *range(300, 273, -1)]
LEVELS = {
    "text": (WORDS, pa.array, None),
    "named text": (["", "\0", " ", *WORDS[3:]], pa.array, ["firm"]),
    "integers": (NUMBERS, pa.array, ["firm"]),
    "short integers": (range(15, -15, -1), lambda v: pa.array(v, pa.int8()), ["firm"]),
    "declared": (WORDS, lambda v: pa.array(v).dictionary_encode(), None),
}


def as_polars(table):
    """A dictionary becomes an Enum."""
    frame, column = pl.from_arrow(table), table["firm"].chunk(0)
    if isinstance(column, pa.DictionaryArray):
        return frame.cast({"firm": pl.Enum(column.dictionary.to_pylist())})
    return frame


@pytest.mark.parametrize("library", [pa.Table.to_pandas, as_polars, pa.table])
@pytest.mark.parametrize("kind", LEVELS)
def test_every_kind_of_level(kind, library):
    """New levels come in every chunk. With no other column, each gets the mean of its rows."""
    (levels, column, categorical), rng = LEVELS[kind], np.random.default_rng(0)
    codes, y = np.arange(3000) // 100 // rng.integers(1, 3, 3000), rng.standard_normal(3000)
    table = library(pa.table({"firm": column([levels[k] for k in codes])}))
    model = gdfast.fit_chunks(
        Chunks(300, X=table, y=y), categorical=categorical, fit_intercept=False, n_threads=2
    )
    order = list(levels) if kind == "declared" else sorted(levels)
    assert model.feature_names == tuple(f"firm[{level}]" for level in order)
    assert_allclose(model.coef, [y[codes == levels.index(level)].mean() for level in order])


@pytest.mark.parametrize(
    "forms",
    [
        [lambda v: pd.Categorical(v, [3, 1, 2]), lambda v: pd.Categorical(v, [2, 3, 1])],
        [np.int8, np.uint64, np.float32, np.int64],
        [np.int64, lambda v: v.astype(str)],
    ],
)
def test_chunks_that_hold_their_levels_differently(forms):
    firm, y = np.arange(120) // 3 % 3 + 1, np.random.default_rng(0).standard_normal(120)
    chunks = [
        (pd.DataFrame({"firm": forms[k // 10 % len(forms)](firm[k : k + 10])}), y[k : k + 10])
        for k in range(0, 120, 10)
    ]
    model = gdfast.fit_chunks(lambda: chunks, categorical="firm", fit_intercept=False)
    assert_allclose(model.coef, [y[firm == level].mean() for level in (1, 2, 3)])


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("levels", [["b", "a"], [7, 5]])
def test_a_missing_level_in_one_chunk(levels, library):
    firm, y = levels * 20, np.arange(40.0)
    firm[25] = None
    chunks = [(library({"firm": firm[k : k + 10]}), y[k : k + 10]) for k in range(0, 40, 10)]
    with pytest.raises(ValueError, match="missing value at row 5"):
        gdfast.fit_chunks(lambda: chunks, categorical="firm")
    model = gdfast.fit_chunks(lambda: chunks, categorical="firm", missing="drop")
    assert model.intercept == pytest.approx(np.delete(y[1::2], 12).mean())
    assert model.intercept + model.coef[0] == pytest.approx(y[::2].mean())


def test_frames_in_any_shape():
    table, y = towns()
    table["code"] = [f"c{k}" for k in np.arange(900) % 70]  # a small chunk looks like identifiers
    table["size"] = pd.Categorical(np.where(y > 1, "small", "big"), ["small", "none", "big"])
    weight = 1.0 * (table["town"] != "d").to_numpy()
    chunks = [
        {"X": table[k : k + 30], "y": y[k : k + 30], "sample_weight": weight[k : k + 30]}
        for k in range(0, 900, 30)
    ]
    chunks[-1]["X"] = chunks[-1]["X"].iloc[:, ::-1].astype({"rooms": float})
    assert_same(gdfast.fit_chunks(lambda: chunks), gdfast.fit(table, y, sample_weight=weight))


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], ["no", "yes"], [False, True], [0.2, 0.9]])
def test_sorted_logistic_targets(labels):
    X, y = simulate("logistic", 400)
    order = np.argsort(-y)
    assert_same(*both(50, X[order], np.array(labels)[y[order].astype(int)], loss="logistic"))


def test_few_passes():
    X, y = simulate("logistic", 200_000, 10)
    order = np.argsort(y)
    for loss, most in (("squared", 3), ("logistic", 6)):
        source = Chunks(30_000, X=X[order], y=y[order])
        assert gdfast.fit_chunks(source, loss=loss).converged
        assert source.passes <= most


def test_same_bits_for_any_threads():
    source = Chunks(20_000, **dict(zip("Xy", simulate("poisson", 60_000), strict=True)))
    one, two = (gdfast.fit_chunks(source, loss="poisson", n_threads=n) for n in (1, 2))
    assert_array_equal(one.coef, two.coef)


def test_reads_ahead_in_the_callers_thread(monkeypatch):
    X, y = regression(2000, 1)
    database = sqlite3.connect(":memory:")  # it refuses any other thread
    database.execute("create table t (x, y)")
    database.executemany("insert into t values (?, ?)", np.c_[X, y].tolist())
    moved_on, overlaps = threading.Semaphore(0), []
    checksum = reader.checksum

    def waiting_checksum(batch, threads=1):
        if threading.current_thread() is not threading.main_thread():
            overlaps.append(moved_on.acquire(timeout=20))
        return checksum(batch)

    def make_chunks(passes=[]):  # noqa: B006
        passes.append(cursor := database.execute("select * from t"))
        while rows := cursor.fetchmany(500):
            yield np.array(rows).T.tolist()
            if len(passes) > 1:
                moved_on.release()

    monkeypatch.setattr(reader, "checksum", waiting_checksum)
    model = gdfast.fit_chunks(make_chunks, n_threads=2)
    assert_allclose(model.coef, exact_solution(X, y)[1], 1e-12)
    assert len(overlaps) >= 8
    assert all(overlaps)


@pytest.mark.parametrize("pieces", [1, 3])
def test_a_source_that_refills_one_buffer(pieces):
    X, y = simulate("logistic", 240_000, 8)
    buffer = np.empty((60_000, 8))

    def make_chunks():
        for start in range(0, len(y), 60_000):
            buffer[:] = X[start : start + 60_000]
            targets = np.split(y[start : start + 60_000], pieces)
            yield from zip(np.split(buffer, pieces), targets, strict=True)

    model = gdfast.fit_chunks(make_chunks, loss="logistic", n_threads=2)
    assert_same(model, gdfast.fit(X, y, loss="logistic"))


def test_order_and_cuts_may_change():
    (X, y), rng = regression(500), np.random.default_rng(0)

    def make_chunks():
        for rows in np.array_split(rng.permutation(500), rng.integers(2, 6)):
            yield X[rows], y[rows]

    assert_allclose(gdfast.fit_chunks(make_chunks).coef, exact_solution(X, y)[1], 1e-12)


def test_exhausted_source():
    once = Chunks(20, **dict(zip("Xy", regression(), strict=True)))()
    with pytest.raises(ValueError, match="exhausted: pass 2 got no rows"):
        gdfast.fit_chunks(lambda: once)
    with pytest.raises(TypeError, match=r"must be a function.*not a generator"):
        gdfast.fit_chunks(once)


CHANGES = {
    "a row fewer": lambda c: {name: part[:-1] for name, part in c.items()},
    "one bit of X": lambda c: c | {"X": c["X"].assign(area=np.nextafter(c["X"]["area"], 99))},
    "a level": lambda c: c | {"X": c["X"].replace({"a": "b"})},
    "a new level": lambda c: c | {"X": c["X"].replace({"a": "new"})},
    "a column": lambda c: c | {"X": c["X"].drop(columns="rooms")},
    "the pairing": lambda c: c | {"y": c["y"][::-1]},
    "a weight": lambda c: c | {"sample_weight": 2},
    "a NaN": lambda c: c | {"y": c["y"] * np.nan},
}


@pytest.mark.parametrize("first_change", [2, 3])
@pytest.mark.parametrize("change", CHANGES)
def test_changing_source(change, first_change):
    source = Chunks(300, **dict(zip("Xy", towns(), strict=True)))

    def make_chunks():
        *chunks, last = source()
        return [*chunks, CHANGES[change](last) if source.passes >= first_change else last]

    with pytest.raises(ValueError, match="changed between passes"):
        gdfast.fit_chunks(make_chunks)


@pytest.mark.parametrize("form", [np.array, np.asfortranarray, sparse.csr_array, np.float32])
@pytest.mark.parametrize("change", [lambda A: A[:, ::-1], np.negative, lambda A: A[:, :1]])
def test_changing_arrays(form, change):
    (X, y), calls = regression(300), []

    def make_chunks():
        calls.append(None)
        yield form(X if len(calls) == 1 else change(X)), y

    with pytest.raises(ValueError, match="changed between passes"):
        gdfast.fit_chunks(make_chunks)


ONES, FRAME = np.ones((2, 2)), pd.DataFrame({"a": [1.0, 2.0]})


@pytest.mark.parametrize(
    ("chunks", "options", "message"),
    [
        ([], {}, "no rows"),
        ([{"X": ONES, "y": [1, 2], "sample_weight": 0}], {}, "none with a positive"),
        ([(ONES, [1, 2]), ([[1, 2], [3, np.nan]], [1, 2])], {}, "chunk 1: X has NaN at row 1, col"),
        ([(ONES, [1, np.inf])], {}, "chunk 0: y has infinity at row 1"),
        ([(ONES, [1, 2]), (ONES[:, :1], [1, 2])], {}, "chunk 1: X has 1 columns, but earlier"),
        ([(ONES, [1, 2, 3])], {}, "y has length 3"),
        ([(ONES, [1, 2], [1, 1])], {}, "a pair .* not a tuple of 3"),
        ([{"X": ONES, "y": [1, 2], "weights": 1}], {}, "This one has .*'weights'"),
        ([{"X": ONES, "y": [1, 2], "sample_weight": [1, -1]}], {}, "negative at row 1"),
        ([(FRAME, [1, 2]), (ONES[:, :1], [1, 2])], {}, "a data frame for some rows"),
        ([(FRAME, [1, 2]), (FRAME.assign(b=1), [1, 2])], {}, "'b' is there for some rows"),
        ([(FRAME, [1, 2]), (FRAME.assign(a="x"), [1, 2])], {}, "'a' holds numbers in some"),
        ([(FRAME.assign(a=["1,5", "2,5"]), [1, 2])], {}, "numbers stored as text"),
        ([(ONES, [1, 1]), (ONES, [1, 1])], {"loss": "logistic"}, "only one class, 1"),
        ([(ONES, ["a", "a"])], {"loss": "multinomial"}, "only one class, 'a'"),
        ([(ONES, [-1, 1]), (ONES, [0, 1])], {"loss": "logistic"}, "values .-1, 0, 1., but"),
        ([(ONES, [0.2, 0.7]), (ONES, [2, 2])], {"loss": "logistic"}, "two labels, or prop"),
        ([(ONES, ["a", "b"]), (ONES, ["c", "c"])], {"loss": "logistic"}, "multinomial"),
        ([(ONES, ["a", "b"]), (ONES, [0, 1])], {"loss": "multinomial"}, "numbers in some rows"),
        ([(ONES, [1, 2]), (ONES, [1, -2])], {"loss": "poisson"}, "chunk 1: y is -2 at row 1"),
        ([(ONES, [1, 2])], {"method": "sgd"}, "OnlineModel"),
    ],
)
def test_bad_input(chunks, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gdfast.fit_chunks(lambda: chunks, **options)


def test_the_sources_own_error_passes_through():
    def make_chunks():
        yield regression(1000)
        raise ValueError("the disk is gone")

    with pytest.raises(ValueError, match=r"^the disk is gone$"):
        gdfast.fit_chunks(make_chunks)


@pytest.mark.parametrize("name", ["diamonds", "ames", "credit", "insurance"])
def test_real_data(real_data, name):
    X, y, loss = real_data.load(name)
    with warnings.catch_warnings(action="error"):
        model = gdfast.fit_chunks(
            Chunks(len(y) // 9, X=X, y=y, **real_data.extras(name)), loss=loss
        )
    assert model.objective == pytest.approx(real_data.OPTIMUM[name], rel=1e-10)
    if loss == "squared":
        assert objective(X, y, model.coef, model.intercept) == pytest.approx(model.objective, 1e-10)
