"""Groups by several keys, and saved groups."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gdfast


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"shop": rng.choice(list("ba"), 400), "year": rng.choice([9, 10], 400)})
    table["x"], table["y"] = rng.normal(size=(2, 400))
    table["kind"] = rng.choice(list("uvw"), 400)
    table["day"] = pd.to_datetime(table["year"], unit="D", utc=True)
    return table.query("shop == 'a' or year == 9").reset_index(drop=True)


@pytest.mark.parametrize(
    "form",
    [
        lambda keys: keys,
        pl.from_pandas,
        lambda keys: keys.to_dict("list"),
        lambda keys: [keys["shop"], keys["year"]],
        lambda keys: list(zip(keys["shop"], keys["year"], strict=True)),
        lambda keys: keys.to_numpy(),
    ],
)
def test_several_keys(table, form):
    keys = form(table[["shop", "year"]])
    fits = gdfast.fit_groups(table["x"], table["y"], keys)
    lines = {k: np.polyfit(rows["x"], rows["y"], 1) for k, rows in table.groupby(["shop", "year"])}
    assert fits.groups.tolist() == list(lines)
    assert np.c_[fits.coef, fits.intercept] == pytest.approx(np.array([*lines.values()]))
    expected = [np.polyval(lines[row.shop, row.year], row.x) for row in table.itertuples()]
    assert fits.predict(table["x"], keys) == pytest.approx(expected)
    assert fits.predict({"x": 2}, ("a", 10)) == pytest.approx([np.polyval(lines["a", 10], 2)])
    assert fits.to_frame().iloc[:, 1].tolist() == [9, 10, 9]


def test_keys_are_checked(table):
    fits = gdfast.fit_groups(table["x"], table["y"], table[["shop", "year"]])
    assert (fits.predict(table, table) == fits.predict(table, table[["year", "shop"]])).all()
    with pytest.raises(ValueError, match=r"\('b', 10\) at row 0, which the fit did not see"):
        fits.predict([1], ("b", 10))
    with pytest.raises(ValueError, match="must have the keys"):
        fits.predict([1], "b")
    with pytest.raises(ValueError, match="index of groups"):
        gdfast.fit_groups(table["x"], table["y"], [table["shop"], table["year"][::-1]])
    table.loc[0, "shop"] = None
    fits = gdfast.fit_groups(table["x"], table["y"], table[["shop", "year"]], missing="drop")
    assert (len(fits), fits.n_missing) == (3, 1)
    assert np.isnan(fits.predict(table, table[["shop", "year"]])).sum() == 1


@pytest.mark.parametrize("keys", ["shop", "day", ["shop", "day"], ["year", "shop"]])
@pytest.mark.parametrize("loss", ["squared", "multinomial"])
def test_saving(table, keys, loss, tmp_path):
    X, y = (table[["x", "kind"]], table["y"]) if loss == "squared" else (table["x"], table["kind"])
    fits = gdfast.fit_groups(X, y, table[keys], loss=loss, covariance="classical")
    fits.save(tmp_path / "fits")
    loaded = gdfast.load(tmp_path / "fits")
    assert (loaded.predict(X, table[keys]) == fits.predict(X, table[keys])).all()
    first, second = (
        f.to_frame().drop(columns=["group", "day"], errors="ignore") for f in (fits, loaded)
    )
    pd.testing.assert_frame_equal(first, second)
    fits.coef = fits.coef[1:]
    fits.save(tmp_path / "fits")
    with pytest.raises(ValueError, match="do not agree in size"):
        gdfast.load(tmp_path / "fits")
