"""Many rows of text labels give the groups that Python's own `sorted` and `dict` give."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import gdfast
from gdfast._inputs import keys, packed_text


def in_chunks(values, kind):
    """Two chunks, of which the first starts inside its buffer."""
    return pa.chunked_array(
        [pa.array(["x", *values[:700]], kind)[1:], pa.array(values[700:], kind)]
    )


TEXT = {
    "list": list,
    "tuple": tuple,
    "objects": lambda v: np.array(v, object),
    "NumPy": np.array,
    "big-endian, strided": lambda v: np.repeat(v, 2).astype(np.array(v).dtype.newbyteorder())[::2],
    "pandas objects": lambda v: pd.Series(v, dtype=object),
    "pandas strings": lambda v: pd.Series(v, dtype="string[python]"),
    "pandas in Arrow": lambda v: pd.Series(v, dtype="string[pyarrow]"),
    "pandas index": pd.Index,
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"shop": v}),
    "Arrow": lambda v: in_chunks(v, pa.string()),
    "Arrow views": lambda v: in_chunks(v, pa.string_view()),
}
if hasattr(np.dtypes, "StringDType"):
    TEXT["NumPy strings"] = lambda v: np.array(v, np.dtypes.StringDType())
DECLARED = {
    "pandas categorical": lambda v: pd.Categorical.from_codes(*declare(v)),
    "polars enum": lambda v: pl.Series(v, dtype=pl.Enum(declare(v)[1])),
    "Arrow dictionary": lambda v: pa.array(v).dictionary_encode(),
}
FORMS = TEXT | DECLARED
HOLD_NULLS = [name for name in FORMS if "NumPy" not in name and "endian" not in name]
ODD = ["é", "Zürich", "東京", "東京都", "🙂", "🙃", "a\0b", "\0c", "\x7fd", "ÿ", "\uffff", "\u07ff"]
LONG = ["long " * 40 + ending for ending in ["", *map(str, range(40))]]
NAMES = [*ODD, *LONG, *("z" * k for k in range(1, 40)), *(f"shop {k}" for k in range(400))]


def declare(values):
    """Codes and levels, with one that is unused and in no sorted order."""
    places = {name: k for k, name in enumerate({"unused": 0} | dict.fromkeys(filter(None, values)))}
    return [places.get(value, -1) for value in values], list(places)


def draw(names, n=1500):
    """Each label, in no order, with a target that is the same for all its rows."""
    places = np.random.default_rng(0).permutation(n) % len(names)
    return np.zeros(n), 1.0 * places, [names[k] for k in places]


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    """The table then grows several times, even for these few rows."""
    monkeypatch.setattr(packed_text, "_PIECE_ROWS", 190)


@pytest.mark.parametrize("form", FORMS)
def test_every_container(form, monkeypatch):
    monkeypatch.delattr(keys, "read_labels")  # The general route must not be needed.
    X, y, labels = draw(NAMES)
    fits = gdfast.fit_groups(X, y, FORMS[form](labels))
    assert fits.groups.tolist() == sorted(NAMES)
    assert_allclose(fits.intercept, list(map(NAMES.index, sorted(NAMES))))
    for other in (form, "polars", "NumPy"):
        assert_allclose(fits.predict(X, FORMS[other](labels[::-1])), y[::-1])


@pytest.mark.parametrize("form", FORMS)
def test_the_type_of_the_labels_does_not_depend_on_their_number(form):
    few, many = (
        gdfast.fit_groups(X, y, FORMS[form](labels)) for X, y, labels in (draw(ODD, 800), draw(ODD))
    )
    assert few.groups.dtype == many.groups.dtype
    X, y, labels = draw(ODD, 800)
    for other in (form, "list", "polars"):
        assert_allclose(many.predict(X, FORMS[other](labels)), y)


@pytest.mark.parametrize("form", ["list", "NumPy", "pandas strings", "polars", "Arrow"])
def test_very_long_labels(form):
    X, y, labels = draw(["b", "a"])
    labels[:2], y[:2] = ["é" * 5000 + "2", "é" * 5000 + "1"], [3, 2]
    fits = gdfast.fit_groups(X, y, FORMS[form](labels))
    assert fits.groups.tolist() == sorted(set(labels))
    assert_allclose(fits.predict(X, FORMS[form](labels)), y)


def test_bytes_and_lone_surrogates():
    for names in ([b"\xff", b"\x80a", b"a\0b", b"z"], ["\ud800", "\ue000", "\ud7ff", "😀"]):
        X, y, labels = draw(names)
        for form in (np.array, list):
            fits = gdfast.fit_groups(X, y, form(labels))
            assert fits.groups.tolist() == sorted(names)
            assert_allclose(fits.predict(X, form(labels)), y)


def test_a_categorical_type_keeps_every_spelling_apart():
    names = ["", "\0", "a", "a\0", "a\0\0", "A", "N/A", *(f"a{chr(0) * k}" for k in range(3, 40))]
    X, y, labels = draw(names)
    fits = gdfast.fit_groups(X, y, pa.array(labels).dictionary_encode())
    assert fits.groups.tolist() == sorted(names)
    assert_allclose(fits.predict(X, pl.Series(labels)), y)


@pytest.mark.parametrize("form", HOLD_NULLS)
def test_missing_labels(form):
    X, y, labels = draw(NAMES)
    labels[1234] = None
    with pytest.raises(ValueError, match="missing label at row 1234"):
        gdfast.fit_groups(X, y, FORMS[form](labels))
    fits = gdfast.fit_groups(X, y, FORMS[form](labels), missing="drop")
    assert (fits.groups.tolist(), fits.n_rows.sum()) == (sorted(NAMES), 1499)
    y[1234] = np.nan
    assert_allclose(fits.predict(X, FORMS[form](labels)), y)


@pytest.mark.parametrize("form", FORMS)
def test_a_group_of_no_weight_is_left_out(form):
    X, y, labels = draw(NAMES)
    fits = gdfast.fit_groups(X, y, FORMS[form](labels), sample_weight=1.0 * (y > 0))
    assert fits.groups.tolist() == sorted(NAMES[1:])
    with pytest.raises(ValueError, match=f"'é' at row {labels.index('é')}, which the fit did not"):
        fits.predict(X, FORMS[form](labels))


@pytest.mark.parametrize("form", ["list", "NumPy", "pandas in Arrow", "polars", "Arrow"])
@pytest.mark.parametrize("mark", ["", " ", "N/A", " nan\t"])
def test_text_that_marks_a_missing_label(form, mark):
    X, y, labels = draw(NAMES)
    labels[1234] = mark
    with pytest.raises(ValueError, match="missing label at row 1234"):
        gdfast.fit_groups(X, y, FORMS[form](labels))


@pytest.mark.parametrize(
    "pair",
    [
        ("Oslo", "oslo"),
        ("New York", "New\xa0York "),
        ("ça", "c\u0327a"),
        ("Straße", "STRASSE"),
        ("가", "\u1100\u1161"),
        ("fin", "\ufb01n"),
        ("17", "17.0"),
        ("red", "\x1b[31mred"),
        ("q", "q\0"),
        ("q", "\U0001d410"),
    ],
)
def test_two_spellings_are_refused(pair):
    X, y, labels = draw([*NAMES, *pair])
    with pytest.raises(ValueError, match="look alike"):
        gdfast.fit_groups(X, y, pl.Series(labels))


def test_text_among_several_keys():
    X, y, labels = draw(ODD)
    years = np.arange(len(y)) % 2
    table = pl.DataFrame({"shop": labels, "year": years})
    fits = gdfast.fit_groups(X, y + 100 * years, table)
    assert fits.groups.tolist() == sorted(set(table.rows()))
    assert_allclose(fits.predict(X, table), y + 100 * years)
