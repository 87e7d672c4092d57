"""`categorical=` takes columns as levels whatever they hold, and matches them in any type."""

import datetime
from decimal import Decimal

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gdfast

LIBRARIES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}
CODES = np.arange(60) % 3
Y = np.array([4.0, -1.0, 9.0])[CODES] + np.random.default_rng(0).standard_normal(60)
MEANS = (np.bincount(CODES, Y) / 20)[CODES]
DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 30)]
TIMES = np.array(["2024-01-01", "2024-01-01T12:30", "2024-01-02T00:00:00.25"], "M8[ms]")
DOSES = [0.1, 1 / 3, 2.0]
SAME = {
    "whole": [np.array([1, 2, 10], kind) for kind in ("i8", "u1", "f8", "f4")] + [["1", "2", "10"]],
    "doses": [DOSES, np.float32(DOSES), np.float32(DOSES).astype(float)],
    "decimals": [[Decimal("0.10"), Decimal("1.50"), Decimal("2.00")], [0.1, 1.5, 2.0]],
    "days": [DAYS, np.array(DAYS, "M8[ns]"), np.array(DAYS, "M8[us]"), list(map(str, DAYS))],
    "times": [TIMES, TIMES.astype("M8[ns]"), TIMES.tolist()],
    "durations": [np.array([-1, 90, 10**6], "m8[s]").astype(f"m8[{u}]") for u in ("ms", "ns")],
    "postcodes": [["01234", "90210", "02139"], [1234, 90210, 2139]],
    "spellings": [["Red", "red", ""]],
}


def table(library, levels):
    values = levels[CODES] if isinstance(levels, np.ndarray) else [levels[k] for k in CODES]
    return LIBRARIES[library]({"c": values})


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("kind", SAME)
def test_levels_match_in_any_library_and_type(kind, library, tmp_path):
    for levels in SAME[kind]:
        model = gdfast.fit(table(library, levels), Y, categorical=["c"])
        assert len(model.coef) == 2
        model.save(tmp_path / "model")
        loaded = gdfast.load(tmp_path / "model")
        for other in LIBRARIES:
            for same in SAME[kind]:
                assert_allclose(loaded.predict(table(other, same)), MEANS)


@pytest.mark.parametrize(
    ("levels", "names"),
    [
        (np.float32([2, 0.1, 10]), ["0.1", "2.0", "10.0"]),
        (TIMES, ["2024-01-01", "2024-01-01T12:30", "2024-01-02T00:00:00.250"]),
        ([True, False, True], ["False", "True"]),
    ],
)
def test_levels_are_sorted_and_named_by_value(levels, names):
    for library in LIBRARIES:
        model = gdfast.fit(table(library, levels), Y, categorical="c", l2=1)
        assert model.feature_names == tuple(f"c[{name}]" for name in names)


@pytest.mark.parametrize(
    ("known", "other"),
    [([0.1, 0.2, 0.3], 0.1001), ([2**24, 1, 2], 2**24 + 1), (["1", "2", "3"], "01")],
)
def test_a_near_level_is_not_taken_for_a_known_one(known, other):
    model = gdfast.fit(table("pandas", known), Y, categorical="c")
    with pytest.raises(ValueError, match="which the fit did not see"):
        model.predict(pd.DataFrame({"c": [other]}))


@pytest.mark.parametrize("kind", ["whole", "days", "postcodes", "spellings"])
def test_every_interface(kind):
    X, options = table("pandas", SAME[kind][0]), {"categorical": ["c"]}
    chunks = [(X[k:][::3], Y[k::3]) for k in (2, 0, 1)]
    stream = gdfast.OnlineModel(**options).update(X[:30], Y[:30]).update(X[30:], Y[30:])
    with dask.config.set({"dataframe.convert-string": False}):
        lazy = gdfast.fit(dd.from_pandas(X, npartitions=3), Y, **options)
    for model in (gdfast.fit_chunks(lambda: chunks, **options), stream, lazy):
        assert_allclose(model.predict(X), MEANS)
    assert_allclose(gdfast.fit_groups(X, Y, np.zeros(60), **options).predict(X, 0), MEANS)
    assert gdfast.loss_and_gradient(X, Y, [0, 0], **options)[1].shape == (2,)


@pytest.mark.parametrize("texts", [["1", "2", "X"], ["01", "02", "X"]])
@pytest.mark.parametrize("numbers", [int, float, "category"])
def test_a_code_that_is_a_number_in_one_chunk_and_text_in_another(numbers, texts):
    X, is_early = table("pandas", texts), (np.arange(60) < 30) & (CODES < 2)
    early = X[is_early].astype(int).astype(numbers)
    chunks = [(early, Y[is_early]), (X[~is_early].astype("category"), Y[~is_early])]
    with pytest.raises(TypeError, match=r"one type.*categorical=\['c'\]"):
        gdfast.fit_chunks(lambda: chunks)
    model = gdfast.fit_chunks(lambda: chunks, categorical="c")
    assert model.feature_names == (f"c[{texts[1]}]", "c[X]")
    assert_allclose(model.predict(X), MEANS)


def test_numbers_among_text_in_one_column():
    X = pd.DataFrame({"c": [1, 2, "X", "1", "2", "X"] * 10})
    for frame in (X, X.astype("category")):
        with pytest.raises(TypeError, match=r"categorical=\['c'\]"):
            gdfast.fit(frame, Y)
        assert_allclose(gdfast.fit(frame, Y, categorical="c").predict(frame), MEANS)


@pytest.mark.parametrize(
    "values",
    [
        *(table("pandas", levels)["c"] for levels in (DAYS, TIMES, SAME["durations"][0])),
        *(levels * 20 for levels in (["1.5", "2", "3"], ["a", "A", "b"], ["", "a", "b"])),
        [b"a", b"b", b"c"] * 20,
        ["2024-01-01", "2024-01-02"] * 30,
        pd.period_range("2024-01", periods=3, freq="M")[CODES],
        [f"id{k}" for k in range(60)],
    ],
)
def test_every_refusal_names_the_cure_that_works(values):
    X = pd.DataFrame({"c": values})
    with pytest.raises((TypeError, ValueError), match=r"categorical=\['c'\]"):
        gdfast.fit(X, Y)
    assert len(gdfast.fit(X, Y, categorical=["c"]).coef) == X["c"].nunique() - 1


def test_bad_names_and_missing_values():
    X = pd.DataFrame({"c": np.where(CODES == 2, np.nan, CODES)})
    with pytest.raises(ValueError, match=r"names 'C', which is no column of X.*\['c'\]"):
        gdfast.fit(X, Y, categorical=["C"])
    with pytest.raises(TypeError, match="columns of a data frame"):
        gdfast.fit(CODES, Y, categorical=[0])
    with pytest.raises(ValueError, match="'c' has a missing value at row 2"):
        gdfast.fit(X, Y, categorical=["c"])


def test_a_model_that_knows_a_code_in_two_types_keeps_them_apart():
    """Format version 1 could hold such levels."""
    model = gdfast.fit(pd.DataFrame({"code": list("abc") * 2}), [0, 5, 9] * 2)
    (variable,) = model.encoding.variables
    model.encoding = model.encoding._replace(variables=(variable._replace(levels=(1, "1", "x")),))
    rows = pd.DataFrame({"code": pd.Categorical(["x", "1", 1])})
    assert model.predict(rows) == pytest.approx([9, 5, 0])
