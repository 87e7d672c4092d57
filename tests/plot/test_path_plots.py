"""The figures of paths and of cross-validation, and bounds and penalties in the other figures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import lasso_path

import gdfast
from gdfast import plot

RNG = np.random.default_rng(0)
Z = RNG.normal(size=(120, 4))
Z = (Z - Z.mean(axis=0)) / Z.std(axis=0)
UNITS = np.array([1, 1e4, 1e-4, 1])
X, Y = Z * UNITS, Z @ [1, 3, -2, 0] + RNG.normal(size=120)


def traces(figure):
    return {trace.name: trace for trace in figure.data}


def test_standardised_coefficients_by_size():
    strengths = [0.1, 1, 0.5]
    figure = gdfast.fit_path(X, Y, strengths=strengths).plot()
    expected = lasso_path(Z, Y - Y.mean(), alphas=strengths, tol=1e-13)[1][:, ::-1]
    assert list(traces(figure))[:3] == ["coef[1]", "coef[2]", "coef[0]"]
    for j in range(3):
        trace = traces(figure)[f"coef[{j}]"]
        assert_array_equal(trace.x, sorted(strengths))
        assert_allclose(trace.y, expected[j], atol=1e-8)
        assert_allclose(trace.customdata[:, 1] * UNITS[j], expected[j], atol=1e-8)
    assert figure.layout.xaxis.type == "log"


def test_raw_coefficients_do_not_hide_each_other():
    path = gdfast.fit_path(X, Y, l1=[1, 1, 1, 0], strengths=10)
    figure = path.plot()
    peaks, axis = [np.abs(trace.y).max() for trace in figure.data], figure.layout.yaxis
    assert len(peaks) == 4
    assert min(peaks) > max(peaks) / 15
    unit = float(axis.ticktext[-1]) / np.sinh(axis.tickvals[-1])
    assert_allclose(unit * np.sinh(traces(figure)["coef[2]"].y), path.coef[::-1, 2])


def test_a_wide_path_stays_small():
    wide = sparse.random_array((200, 100_000), density=1e-3, rng=0, format="csr")
    path = gdfast.fit_path(wide, RNG.normal(size=200), l2=1, strengths=[10, 1])
    figure, n_used = path.plot(), len(np.unique(wide.indices))
    shown = [trace.name for trace in figure.data if trace.showlegend]
    assert shown[10:] == [f"100 of {n_used - 10:,} more"]
    assert len(figure.to_json()) < 100_000


def test_classes_get_panels_and_text_stays_text():
    frame = pd.DataFrame(X, columns=["<b>a</b>", "$b$", "%{x}", "d" * 99])
    labels = np.array(["<i>", "mid", "top"])[np.digitize(Y, [-2, 2])]
    path = gdfast.fit_path(frame, labels, loss="multinomial", l2=1, strengths=[1, 0.1])
    figure = path.plot(title="<u>")
    assert len(figure.data) == 12
    assert [note.text for note in figure.layout.annotations[:3]] == ["&lt;i&gt;", "mid", "top"]
    text = "".join(trace.name + trace.hovertemplate for trace in figure.data)
    assert not any(markup in text for markup in ("<b>", "$", "%{x}"))
    top = traces(path.plot(classes=["top"], raw=True))["&#36;b&#36;"]
    assert_allclose(top.customdata[:, 1], path.coef[::-1, 2, 1])
    with pytest.raises(ValueError, match="classes must list"):
        path.plot(classes=["low"])


def test_scores_and_the_choice():
    cv = gdfast.fit_cv(X, Y, cv=4, strengths=[0, 0.01, 0.1, 1, 9], rule="1se").cv
    figure = cv.plot()
    mean, counts = figure.data[:2]
    assert_allclose(mean.x, [0.001, 0.01, 0.1, 1, 9])
    assert_allclose(mean.y, cv.scores.mean(axis=0))
    assert_allclose(mean.error_y.array, cv.scores.std(axis=0, ddof=1) / 2)
    assert (counts.y[0], counts.y[-1]) == (4, 0)
    assert (figure.layout.xaxis.tickvals[0], figure.layout.xaxis.ticktext[0]) == (0.001, "0")
    assert figure.layout.shapes[0].x0 == plot.coefficient_path(cv).layout.shapes[0].x0 == cv.best


def test_a_ridge_has_no_panel_of_counts():
    figure = gdfast.fit_cv(X, Y, cv=2, l2=1, strengths=3).cv.plot()
    assert "not zero" not in traces(figure)
    assert figure.layout.xaxis.title.text == "strength of the penalty"


@pytest.mark.parametrize("strength", [0, 99])
def test_one_strength_and_one_fold(strength):
    cv = gdfast.fit_cv(X, Y, cv=[(range(80), range(80, 120))], strengths=[strength]).cv
    assert traces(cv.plot())["one fold"].error_y.array is None
    for figure in (cv.plot(), cv.path.plot(), cv.path.plot(raw=True)):
        assert "markers" in figure.data[0].mode
        assert figure.layout.xaxis.ticktext == (str(strength),)


def test_points_that_did_not_converge_are_marked():
    with pytest.warns(gdfast.ConvergenceWarning):
        cv = gdfast.fit_cv(X, Z[:, 0] > 0, loss="logistic", cv=2, strengths=[0.1, 0.01, 0]).cv
    for figure in (cv.plot(), cv.path.plot()):
        assert set(traces(figure)["did not converge"].x) == {0.001}
    line = figure.data[0]
    assert line.y[0] == pytest.approx(1.5 * line.y[1])
    assert line.customdata[0, 1] == cv.path.coef[2, 0] > line.y[0]


def test_a_level_is_scaled_by_the_spread_of_its_dummy():
    frame = pd.DataFrame({"x": X[:, 1], "size": np.where(Y > 6, "rare", "usual")})
    path = gdfast.fit_path(frame, Y, l2=1, strengths=[0.1])
    drawn = traces(path.plot())["size[rare]"].y
    assert_allclose(drawn, path.coef[:, 1] * np.std(Y > 6))


@pytest.mark.parametrize("draw", [plot.scores, plot.coefficient_path])
def test_other_results_are_refused(draw):
    with pytest.raises(TypeError, match="not Fit"):
        draw(gdfast.fit(X, Y))


@pytest.mark.parametrize("is_repeated", [False, True])
def test_a_surface_has_the_penalty_and_the_bounds_of_its_run(is_repeated):
    x, options = 3 * Z[:, 1], {"standardize": True, "bounds": (None, 0.5)}
    run = gdfast.fit(x, Y, method="gd", l1=[0.1], l2=0.2, record_path=True, **options)
    data = {"X": x, "y": Y} | (options if is_repeated else {})
    figure = plot.path(data, run, bounds=((-1, 1), (-1, 1)), resolution=5)
    assert_array_equal(np.isnan(np.array(figure.data[0].z, float)).all(axis=1), [0, 0, 0, 0, 1])
    plot.grid(data | options | {"l2": 0.2}, [0, 0], [0.01], [0], resolution=5)
    plot.line(x, Y, run)


def test_a_surface_of_a_bounded_or_penalised_factor():
    frame = pd.DataFrame({"side": np.where(Y > 0, "up", "down")})
    for options in ({"l2": {"side": 0.1}}, {"bounds": {"side": (-1, 1)}}):
        run = gdfast.fit(frame, Y, method="gd", fit_intercept=False, record_path=True, **options)
        assert plot.path((frame, Y), run, resolution=5).layout.xaxis.title.text == "side[down]"
