"""`missing="drop"` gives the fit of the complete rows, on every route. Also rows as dicts."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import gdfast
from gdfast.sklearn import GDClassifier, GDClassifierCV, GDRegressor

LIBRARIES = [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas]


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=90), "g": rng.choice(list("abc"), 90)})
    table["k"] = pd.array(rng.integers(1, 4, 90), "Int64")
    table["y"], table["w"], table["o"] = rng.poisson(3, 90) * 1.0, *rng.uniform(1, 2, (2, 90))
    table["label"] = rng.choice(["no", "yes"], 90)
    for row, name in enumerate(table):
        table.loc[3 * row + 1, name] = None
    table.loc[1, "g"] = "only in a dropped row"
    return table


@pytest.mark.parametrize("convert", LIBRARIES)
def test_frames(table, convert, tmp_path):
    def fit(rows, **options):
        X, others = convert(rows[["x", "g", "k"]]), convert(rows[["y", "w", "o"]])
        options |= {"sample_weight": others["w"], "offset": others["o"], "categorical": "k"}
        return gdfast.fit(X, others["y"], loss="poisson", covariance="robust", **options)

    complete = table.drop(columns="label").dropna().reset_index(drop=True)
    model, expected = fit(table, missing="drop"), fit(complete)
    assert model.feature_names == expected.feature_names == ("x", "g[b]", "g[c]", "k[2]", "k[3]")
    assert model.coef == pytest.approx(expected.coef)
    assert model.stderr == pytest.approx(expected.stderr)
    assert "missing values: 6." in model.summary()
    model.save(tmp_path / "model")
    found = gdfast.load(tmp_path / "model").predict(convert(table), offset=table["o"])
    rest = table.dropna(subset=["x", "g", "k", "o"])
    assert np.flatnonzero(np.isnan(found)).tolist() == [1, 4, 7, 16]
    assert found[rest.index] == pytest.approx(expected.predict(rest, offset=rest["o"]))


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        sparse.csr_array,
        np.ma.masked_invalid,
        pd.DataFrame,
        lambda X: np.where(np.isnan(X), None, X).tolist(),
    ],
)
def test_arrays(table, convert):
    X, complete = convert(table[["x", "w"]].to_numpy()), table[["x", "w", "y"]].dropna()
    model = gdfast.fit(X, table["y"], missing="drop")
    A = np.c_[np.ones(87), complete[["x", "w"]]]
    assert np.r_[model.intercept, model.coef] == pytest.approx(np.linalg.lstsq(A, complete["y"])[0])
    assert np.flatnonzero(np.isnan(model.predict(X))).tolist() == [1, 13]
    assert np.isnan(model.predict([1, np.nan])).tolist() == [True]


def test_every_route(table):
    import dask.dataframe as dd

    complete = table.dropna(subset=["x", "g", "y"])
    X, y, options = table[["x", "g"]], table["y"], {"missing": "drop", "l2": 0.1}
    expected = gdfast.fit(complete[["x", "g"]], complete["y"], l2=0.1)
    lazy = dd.from_pandas(table, npartitions=3)
    cuts = [slice(1, 2), slice(0, 1), slice(2, 50), slice(50, 90)]
    stream = gdfast.OnlineModel(**options)
    for rows in (slice(1, 2), slice(2, 90), slice(0, 1)):
        stream.update(X[rows], y[rows])
    path = {"strengths": [1], "standardize": False}
    for model in (
        gdfast.fit_chunks(lambda: [(X[rows], y[rows]) for rows in cuts], **options),
        gdfast.fit(lazy[["x", "g"]], lazy["y"], **options),
        gdfast.fit_path(X, y, **path, **options)[0],
        gdfast.fit_cv(X, y, cv=3, **path, **options),
        stream.result(),
        GDRegressor(**options).fit(X, y).result_,
    ):
        assert model.coef == pytest.approx(expected.coef)
        assert (model.details.n_rows, model.details.n_missing) == (87, 3)
    assert model.predict(lazy).compute().isna().sum() == 2


def test_groups(table):
    complete = table.dropna(subset=["x", "g", "y"])
    fits = gdfast.fit_groups(table[["x"]], table["y"], table["g"], missing="drop")
    assert (fits.groups.tolist(), fits.n_missing) == (list("abc"), 3)
    slopes = [np.polyfit(rows["x"], rows["y"], 1)[0] for _, rows in complete.groupby("g")]
    assert fits.coef.ravel() == pytest.approx(slopes)
    assert np.flatnonzero(np.isnan(fits.predict(table, table["g"]))).tolist() == [1, 4]


@pytest.mark.parametrize(
    "make", [GDClassifier, lambda **options: GDClassifierCV(cv=2, strengths=[0.01], **options)]
)
def test_classifiers(table, make):
    X, y, complete = table[["x", "g"]], table["label"], table.dropna(subset=["x", "g", "label"])
    model = make(missing="drop", class_weight="balanced").fit(X, y)
    expected = make(class_weight="balanced").fit(complete[["x", "g"]], complete["label"])
    assert model.coef_ == pytest.approx(expected.coef_, abs=1e-7)
    assert model.result_.details.n_missing == 3
    assert model.score(X, y) == expected.score(complete[["x", "g"]], complete["label"])
    assert np.isnan(model.predict_proba(X)[[1, 4]]).all()
    with pytest.raises(ValueError, match="Row 1 has a missing value"):
        model.predict(X)


def test_a_classifier_on_a_stream(table):
    X = table[["x"]]
    model = GDClassifier(missing="drop").partial_fit(X, table["label"], classes=["no", "yes"])
    assert (model.result_.details.n_rows, model.result_.details.n_missing) == (88, 2)


def test_single_rows_of_a_stream():
    stream = gdfast.OnlineModel(missing="drop")
    for x, y in [([np.nan], 2), ([1], 3), ([5], None), ([None], 3), ([2], 5)]:
        stream.update(x, y)
    assert stream.result().details.n_missing == 3
    assert stream.predict([3]) == pytest.approx([7])


def test_text_that_marks_a_missing_value():
    X = pd.DataFrame({"g": ["a", " ", "b", "a", "b", "a", "b"]})
    y = ["no", "no", "N/A", "yes", "no", "no", "yes"]
    model = gdfast.fit(X, y, loss="logistic", missing="drop")
    assert model.predict(X)[:3] == pytest.approx([1 / 3, np.nan, 1 / 2], nan_ok=True)
    named = gdfast.fit(X, np.arange(7), categorical="g", missing="drop")
    assert named.predict({"g": " "}) == pytest.approx([1])


def test_refusals():
    with pytest.raises(ValueError, match="missing must be one of"):
        gdfast.fit([1, 2], [1, 2], missing="omit")
    with pytest.raises(ValueError, match="Every row has a missing value"):
        gdfast.fit([1, np.nan], [np.nan, 2], missing="drop")
    with pytest.raises(ValueError, match="infinity at row 2"):
        gdfast.fit([np.nan, 1, np.inf, 3], [1, 2, 3, 4], missing="drop")
    with pytest.raises(ValueError, match="y has length 2"):
        gdfast.fit([1, 2, 3], [1, 2], missing="drop")
    with pytest.raises(ValueError, match="index of sample_weight"):
        gdfast.fit(pd.Series([1, 2]), [1, 2], sample_weight=pd.Series(1, [1, 0]), missing="drop")


@pytest.mark.parametrize("n_levels", [3, 600])
def test_one_row(n_levels):
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"g": pd.Categorical([f"g{k}" for k in range(n_levels)] * 3)})
    X["x"] = rng.normal(size=len(X))
    model = gdfast.fit(X, rng.normal(size=len(X)), l2=0.1)
    expected, size = model.predict(X)[:2], len(pickle.dumps(model.encoding))
    enum = (
        pl.from_pandas(X).cast({"g": pl.String}).cast({"g": pl.Enum(list(X["g"].cat.categories))})
    )
    for row in ({"x": X["x"][1], "g": "g1", "z": [[]]}, X[1:2], pa.table(X)[1:2], enum[1:2]):
        assert model.predict(row) == pytest.approx(expected[1:], rel=1e-12)
    assert model.predict(X[:2].to_dict("list")) == pytest.approx(expected)
    assert len(pickle.dumps(model.encoding)) == size
    with pytest.raises(ValueError, match="lacks the column 'x'"):
        model.predict({"g": "g1"})
    with pytest.raises(ValueError, match="'g' has a missing value"):
        model.predict({"g": None, "x": 1})
    with pytest.raises(ValueError, match="differ in length"):
        model.predict({"g": ["g1"] * 3, "x": [1, 2]})
