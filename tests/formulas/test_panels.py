"""Formulas with factors after the bar, and marginal effects through their terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from gdfast import fit_formula


@pytest.fixture(scope="module")
def trade():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.indices((12, 12, 4)).reshape(3, -1).T, columns=["o", "d", "t"])
    table = table.sample(frac=0.9, random_state=0).reset_index(drop=True)
    n = len(table)
    table["x"], table["k"] = rng.normal(size=n), rng.integers(5, size=n)
    table["pair"], table["treated"] = 12 * table.o + table.d, 1 * (table.o < 5)
    table["ot"], table["dt"] = 4 * table.o + table.t, 4 * table.d + table.t
    table["y"] = table.x + np.sin(table.pair) + rng.normal(size=n)
    table["years"] = rng.uniform(1, 3, n)
    table["count"] = rng.poisson(table.years * np.exp(0.2 * table.k))
    return table


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
@pytest.mark.parametrize("after", ["o:t + d:t + o:d", "o:d + o:t + d:t", "d:o + t:d + t:o"])
def test_absorbed_interactions_are_plain_factors(trade, after):
    model = fit_formula(f"y ~ x | {after}", trade, clusters="pair")
    peer = smf.ols("y ~ x + C(ot) + C(dt) + C(pair)", trade[trade.duplicated("pair", False)])
    groups = trade.pair[trade.duplicated("pair", False)]
    with np.errstate(all="ignore"):
        peer = peer.fit(cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False})
    n, count = len(groups), groups.nunique()
    # fixest counts the slope, a constant, and the other levels of factors that cross clusters.
    correction = (n - 1) / (n - 2 - 2 * 47) * count / (count - 1)
    assert model.coef[0] == pytest.approx(peer.params["x"])
    assert model.stderr[0] == pytest.approx(peer.bse["x"] * correction**0.5)


@pytest.mark.filterwarnings("ignore:The standard errors of column .treated.")
@pytest.mark.parametrize("operator", [":", "*"])
def test_an_event_study_has_its_reference_period(trade, operator):
    model = fit_formula(f"y ~ C(t, Treatment(1)){operator}treated | o + t", trade, clusters="o")
    marks = " + ".join(f"I(treated * (t == {t}))" for t in (0, 2, 3))
    peer = smf.ols(f"y ~ C(o) + C(t) + {marks}", trade).fit()
    assert model.to_frame()["estimate"].to_numpy()[-3:] == pytest.approx(peer.params[-3:])


@pytest.mark.filterwarnings("ignore:The two-way errors of the intercept")
def test_a_plus_joins_two_sets_of_clusters(trade):
    joined, listed = (fit_formula("y ~ x", trade, clusters=c) for c in ("o + d", ["o", "d"]))
    assert joined.stderr == listed.stderr
    with pytest.raises(ValueError, match=r"clusters names 'o\*d', which is no column"):
        fit_formula("y ~ x", trade, clusters="o*d")
    with pytest.raises(ValueError, match="3 sets of labels"):
        fit_formula("y ~ x", trade, clusters=["o", "d", "t"])


@pytest.mark.parametrize("term", ["k + I(k >= 2)", "I(k > 2.5)", "floor(k / 2)", "sqrt(k)"])
def test_a_term_without_a_derivative_has_no_effect(trade, term):
    with pytest.raises(ValueError, match="changes in steps or has an infinite slope"):
        fit_formula(f"y ~ {term}", trade, covariance="robust").effects("k")


@pytest.mark.parametrize("term", ["bs(k, df=3)", "bs(k, df=3, extrapolation='clip')", "poly(k, 3)"])
def test_the_effect_of_a_spline_holds_at_its_ends(trade, term):
    effect = fit_formula(f"y ~ {term}", trade, covariance="classical").effects("k")
    peer = smf.ols("y ~ k + I(k**2) + I(k**3)", trade).fit()
    expected = peer.t_test([0, 1, 2 * trade.k.mean(), 3 * (trade.k**2).mean()])
    assert effect.estimate == pytest.approx(expected.effect, rel=1e-6)
    assert effect.stderr == pytest.approx(expected.sd.ravel(), rel=1e-6)


def test_an_effect_passes_through_the_offset(trade):
    options = {"loss": "poisson", "offset": "log(years)", "covariance": "classical"}
    model = fit_formula("count ~ years + k", trade, **options)
    means = model.predict(trade)
    through = np.mean(means * (model.coef[0] + 1 / trade.years))
    assert model.effects("years").estimate == pytest.approx([through])
    held = model.effects("years", trade, offset=np.log(trade.years))
    assert held.estimate == pytest.approx([means.mean() * model.coef[0]])


def test_a_term_goes_by_its_spelling_or_its_column(trade):
    model = fit_formula("y ~ bs(x,df=4) + C(t, Treatment(1))", trade, covariance="robust")
    assert model.test("bs(x,df=4)").statistic == model.test("bs(x, df=4)").statistic
    assert model.test("t").degrees_of_freedom[0] == 3
