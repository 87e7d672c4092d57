import numpy as np
import pandas as pd
import pytest

import gdfast
from gdfast import plot


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"<b>x": rng.normal(size=300), "g": rng.choice(list("abc"), 300)})
    return gdfast.fit(X, rng.poisson(2, 300), loss="poisson", covariance="robust")


@pytest.mark.parametrize("exp", [False, True])
def test_the_points_and_bars_are_those_of_the_table(model, exp):
    figure = plot.coefficients(model, level=0.8, exp=exp)
    (trace,), table = figure.data, model.to_frame(0.8, exp=exp).drop("intercept")
    np.testing.assert_allclose(trace.x, table["estimate"])
    np.testing.assert_allclose(trace.x + trace.error_x.array, table["upper"])
    np.testing.assert_allclose(trace.x - trace.error_x.arrayminus, table["lower"])
    assert figure.layout.yaxis.ticktext == ("&lt;b&gt;x", "g[b]", "g[c]")
    assert figure.layout.xaxis.type == ("log" if exp else "linear")


def test_rows_can_be_chosen_and_effects_drawn(model):
    assert plot.coefficients(model, ["g", "intercept"]).layout.yaxis.ticktext == (
        "g[b]",
        "g[c]",
        "intercept",
    )
    np.testing.assert_allclose(
        plot.coefficients(model.effects("g")).data[0].x, model.effects("g").estimate
    )
    with pytest.raises(ValueError, match="no estimate 'h'"):
        plot.coefficients(model, "h")
