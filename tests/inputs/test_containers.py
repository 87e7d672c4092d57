"""Every container gives the fit of the values that it stands for."""

from decimal import Decimal

import narwhals as nw
import narwhals.stable.v1 as nw_v1
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gdfast

RNG = np.random.default_rng(0)
VALUES = RNG.integers(-400, 400, 60) / 4
Y = 2 * VALUES + 1
DECIMALS = [Decimal(value) for value in VALUES]
LABELLED = pd.DataFrame({"x": VALUES}, pd.Index(RNG.permutation(60) + 100, name="id"))
TWO_LEVELS = pd.MultiIndex.from_product([range(20), list("uvw")], names=["firm", "year"])
FRAMES = {
    **{
        f"a column called {name}": pd.DataFrame({name: np.float32(VALUES)})
        for name in ("collect", "tocsr", "column_names", "to_frame", "mask", "index", "cat")
    },
    "rows called as methods": pd.Series(VALUES, ["tocsr", "collect", *map(str, range(58))]),
    "two levels of rows": pd.DataFrame({"x": VALUES}, TWO_LEVELS),
    "two levels of columns": pd.DataFrame({("x", "mean"): VALUES}),
    "big-endian": pd.DataFrame({"x": VALUES.astype(">f8")}),
    "sparse column": pd.DataFrame({"x": pd.arrays.SparseArray(VALUES)}),
    "named index": pa.table(LABELLED),
    "named index in a batch": pa.record_batch(LABELLED),
    "two named indexes": pa.table(LABELLED.set_axis(TWO_LEVELS)),
    "decimal32": pa.table({"x": pa.array(DECIMALS, pa.decimal32(6, 2))}),
    "decimal64": pa.table({"x": pa.array(DECIMALS, pa.decimal64(12, 2))}),
    "decimal64 in pandas": pd.DataFrame({"x": DECIMALS}, dtype=pd.ArrowDtype(pa.decimal64(12, 2))),
    "polars decimal": pl.DataFrame({"x": DECIMALS}),
    "half": pa.table({"x": np.float16(VALUES)}),
    "runs": pa.table({"x": pc.run_end_encode(VALUES)}),
    "arrow array": pa.array(VALUES),
    "narwhals pandas": nw.from_native(LABELLED),
    "narwhals polars": nw_v1.from_native(pl.DataFrame({"x": VALUES})),
    "narwhals arrow": nw.from_native(pa.table(LABELLED)),
    "narwhals series": nw.from_native(pl.Series("x", VALUES), series_only=True),
}


@pytest.mark.parametrize("form", FRAMES)
def test_one_column_in_any_container(form):
    X = FRAMES[form]
    for model in (
        gdfast.fit(X, pd.Series(Y)),
        gdfast.fit_chunks(lambda: [(X, Y)]),
        gdfast.OnlineModel().update(X, Y).result(),
    ):
        assert_allclose(model.coef, [2])
        assert_allclose(model.predict(X), Y, atol=1e-9)
    if "named index" not in form and form != "narwhals arrow":
        assert_allclose(gdfast.fit(Y, X).coef, [0.5])


def test_a_named_index_in_a_file_is_a_column_only_on_request(tmp_path):
    pd.DataFrame({"x": VALUES}, TWO_LEVELS).to_parquet(tmp_path / "table")
    table = pq.read_table(tmp_path / "table")
    assert gdfast.fit(table, Y).feature_names == ("x",)
    model = gdfast.fit(table, Y, categorical="year")
    assert model.feature_names == ("x", "year[v]", "year[w]")
    assert_allclose(model.predict(table), Y, atol=1e-9)


def test_rows_with_two_levels_of_labels_must_agree():
    X = pd.DataFrame({"x": VALUES}, TWO_LEVELS)
    for rows in (X, nw.from_native(X)):
        with pytest.raises(ValueError, match=r"y.loc\[X.index\]"):
            gdfast.fit(rows, pd.Series(Y, TWO_LEVELS)[::-1])


@pytest.mark.parametrize("text", [pa.string(), pa.string_view()], ids=str)
def test_chunks_with_small_dictionaries_of_their_own(text):
    codes = pa.array(np.arange(200) % 100, pa.int8())
    names = [pa.array([f"{letter}{k:02}" for k in range(100)], text) for letter in "ba"]
    column = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, own) for own in names])
    X, y = pa.table({"c": column}), np.arange(400) % 100 + np.repeat([0, 1000], 200)
    model = gdfast.fit(X, y)
    assert len(model.coef) == 199
    assert_allclose(model.predict(X), y, atol=1e-6)
    assert len(gdfast.fit_groups(y, y, column)) == 200


def test_a_null_in_a_dictionary_of_numbers_is_missing():
    values = pa.chunked_array([pa.array([1.0, 2.0, None] * 20).dictionary_encode()])
    for name in ("X", "y", "offset", "sample_weight"):
        with pytest.raises(ValueError, match=f"{name} has NaN at row 2"):
            gdfast.fit(**{"X": VALUES, "y": Y, name: values})


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_true_given_twice_is_one(form):
    lines, places, marks = np.arange(400) % 31, np.arange(400) % 3, np.ones(400, bool)
    X = sparse.coo_array((marks, (lines, places % (1 + lines % 3))))
    if form != "coo":
        major, minor = (X.row, X.col) if form == "csr" else (X.col, X.row)
        starts, order = np.r_[0, np.cumsum(np.bincount(major))], np.argsort(major)
        X = getattr(sparse, f"{form}_array")((marks, minor[order], starts))
    y = X.toarray() @ [1.0, 2, 3]
    model = gdfast.fit(X, y, fit_intercept=False)
    assert_allclose(model.coef, [1, 2, 3])
    assert_allclose(model.predict(X), y)
    assert X.nnz == 400


def test_masked_rows_in_a_list_are_refused():
    masked = np.ma.masked_equal(np.arange(8.0).reshape(4, 2), 5)
    with pytest.raises(ValueError, match="X has a masked entry at row 2, column 1"):
        gdfast.fit(list(masked), Y[:4])
    with pytest.raises(ValueError, match="y has a masked entry at row 2"):
        gdfast.fit(Y[:4], list(masked[:, 1]))


def test_lazy_frames_are_refused_in_any_wrapping():
    lazy = pl.LazyFrame({"x": VALUES})
    for X in (lazy, nw.from_native(lazy)):
        with pytest.raises(TypeError, match=r"X.collect\(\)"):
            gdfast.fit(X, Y)
        with pytest.raises(TypeError, match=r"X.collect\(\)"):
            gdfast.fit(VALUES, Y).predict(X)
