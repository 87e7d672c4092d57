"""A table says what its numbers mean, and shows none that the data leave open."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from glm import simulate
from numpy.testing import assert_allclose

import gdfast


def table_of(model, **options):
    lines = model.summary(**options).split("\n\n")[1].splitlines()[2:]
    rows = [re.split(r" {2,}", line) for line in lines]
    return {row[0]: row[1:] for row in rows}


@pytest.mark.parametrize("reference", [None, "c"])
@pytest.mark.parametrize(("kind", "cov_type"), [("classical", "nonrobust"), ("HC0", "HC0")])
def test_classes_are_shown_against_a_reference(kind, cov_type, reference):
    X, y = simulate("multinomial", 400, 2)
    model = gdfast.fit(X, np.array(list("abc"))[y], loss="multinomial", covariance=kind)
    codes = (y + 1) % 3 if reference else y
    peer = sm.MNLogit(codes, sm.add_constant(X)).fit(disp=0, tol=1e-13, cov_type=cov_type)
    found = np.array(list(table_of(model, reference=reference).values()), float)[:, :4]
    expected = [v.T.ravel() for v in (peer.params, peer.bse, peer.tvalues, peer.pvalues)]
    assert_allclose(found.T, expected, 5e-3)
    assert f"against the reference class {reference or 'a'}" in model.summary(reference=reference)
    with pytest.raises(ValueError, match="reference must be one of the classes"):
        model.summary(reference="d")


def test_the_event_the_levels_and_the_penalty_are_named():
    X = pd.DataFrame({"arm": ["drug", "placebo"] * 6})
    y = ["ill", "well", "well"] * 4
    summary = gdfast.fit(X, y, loss="logistic").summary()
    assert "the event well, against ill" in summary
    assert "Reference levels: arm[drug]." in summary
    summary = gdfast.fit(X, y, loss="logistic", l2=0.25).summary()
    assert "Penalty: l2=0.25" in summary
    assert "Reference" not in summary


def panel(n_people):
    """Schooling is fixed for each person, and experience is the year less a personal constant."""
    rng = np.random.default_rng(0)
    person, year = np.divmod(np.arange(4 * n_people), 4)
    return pd.DataFrame(
        {
            "person": pd.Categorical(person),
            "year": pd.Categorical(year),
            "school": rng.integers(8, 18, n_people)[person],
            "experience": year + rng.integers(0, 9, n_people)[person],
            "union": rng.normal(size=len(year)),
        }
    ), rng.poisson(5, len(year)) + 1.0


@pytest.mark.parametrize(
    ("n_people", "options"),
    [
        (30, {}),
        (30, {"covariance": "robust"}),
        (30, {"method": "lbfgs"}),
        (30, {"loss": "poisson"}),
        (4000, {}),
        (4000, {"loss": "gamma"}),
    ],
    ids=str,
)
def test_what_a_factor_absorbs_shows_no_number(n_people, options):
    X, y = panel(n_people)
    with pytest.warns(UserWarning, match="columns 'school', 'experience', 'person") as caught:
        model = gdfast.fit(X, y, **options)
    assert len(caught) == 1
    table = table_of(model)
    assert {table[name][0] for name in ("intercept", "school", "experience", "year[1]")} == {"-"}
    assert "union" not in model.dependent_columns
    with warnings.catch_warnings(action="error"):
        sound = gdfast.fit(X.drop(columns=["school", "experience"]), y, **options)
        gdfast.fit(X, y, **options | {"l2": 0.1})
    assert float(table["union"][0]) == pytest.approx(sound.coef[-1], 1e-4)


def test_a_group_too_wide_for_a_hessian_names_what_a_factor_absorbs():
    X, y = panel(4000)
    with pytest.warns(UserWarning, match="columns 'school', 'experience'"):
        fits = gdfast.fit_groups(X, y, np.zeros(len(y), int))
    assert fits.to_frame()[["school", "union"]].isna().to_numpy().tolist() == [[True, False]]


def test_a_table_says_when_dependence_was_not_looked_for():
    X, y = simulate("squared")
    assert "not looked for" in gdfast.fit(X, y, method="lbfgs").summary()
    assert "not looked for" not in gdfast.fit(pd.DataFrame(X), y, method="lbfgs").summary()


def test_a_stream_names_what_a_factor_absorbs_once():
    stream = gdfast.OnlineModel().update(*panel(30))
    with pytest.warns(UserWarning, match="columns 'school', 'experience'") as caught:
        tables = [table_of(stream.result()) for _ in range(2)]
    assert len(caught) == 1
    assert tables[1]["school"] == ["-"]


def test_levels_that_are_not_connected_are_named():
    X = pd.DataFrame({"worker": list("aabbccdd"), "firm": list("xyxyzwzw")})
    with pytest.warns(UserWarning, match=r"worker\[c\].*same dependence"):
        gdfast.fit_chunks(lambda: [(X, np.arange(8.0) ** 2)])


@pytest.mark.parametrize(
    ("empty", "lacking"), [("b", {"shop[b]"}), ("a", {"intercept", "shop[b]", "shop[c]"})]
)
def test_separation_blanks_only_the_estimates_that_it_touches(empty, lacking):
    X, y = simulate("poisson", 60, 1)
    table = pd.DataFrame({"x": X[:, 0] + 5, "shop": list("abc") * 20})
    with pytest.warns(gdfast.ConvergenceWarning, match="separated"):
        model = gdfast.fit(table, y * (table["shop"] != empty), loss="poisson")
    assert {name for name, cells in table_of(model).items() if cells == ["-"]} == lacking


def test_a_rounded_sum_of_columns_keeps_the_intercept():
    X, y = simulate("squared", 100, 2)
    X = X.astype("f4")
    table = table_of(gdfast.fit(np.c_[X, X.sum(axis=1)], y))
    assert [cells == ["-"] for cells in table.values()] == [False, True, True, True]


def test_an_array_with_a_column_of_zeros_keeps_its_intercept():
    X, y = simulate("squared", 20, 1)
    table = table_of(gdfast.fit(np.c_[X, 0 * y], y))
    assert [cells == ["-"] for cells in table.values()] == [False, False, True]


@pytest.mark.parametrize("kind", ["classical", "robust"])
@pytest.mark.parametrize("loss", ["squared", "gamma"])
@pytest.mark.parametrize("slope", [0, 0.3])
def test_an_exact_fit_has_no_test(slope, loss, kind):
    X, _ = simulate("squared", 25, 2)
    z = 0.7 + slope * X[:, 0]
    model = gdfast.fit(X, np.exp(z) if loss == "gamma" else z, loss=loss, covariance=kind)
    assert all(cells[1:4] == ["0", "-", "-"] for cells in table_of(model).values())
    assert "fits y exactly" in model.summary()
