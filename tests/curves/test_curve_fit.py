"""`curve_fit`: SciPy's conventions, names, tables, figures, and many curves at once."""

import functools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from helpers import any_outcome
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

from gdfast import ConvergenceWarning, curve_fit

X = np.linspace(-5, 5, 40)
START = [3, 0, 1, 0.5]
SIGMA = np.linspace(0.05, 0.2, 40)
COVARIANCE = np.outer(SIGMA, SIGMA) * 0.6 ** np.abs(np.subtract.outer(range(40), range(40)))


def peak(x, height, centre, width, floor=0.0):
    return height * np.exp(-0.5 * ((x - centre) / width) ** 2) + floor


def peak_jacobian(x, height, centre, width, floor=0.0):
    z, bell = (x - centre) / width, peak(x, 1, centre, width)
    return np.c_[bell, height * bell * z / width, height * bell * z * z / width, x**0]


def peaks(count):
    rng = np.random.default_rng(0)
    truth = rng.uniform([2, -1, 0.6, 0], [6, 1, 1.6, 1], (count, 4))
    return peak(X, *truth.T[:, :, None]) + 0.1 * rng.standard_normal((count, 40))


Y = peaks(1)[0]


def by_scipy(model, x, y, start, **options):
    return optimize.curve_fit(model, x, y, start, ftol=1e-14, xtol=1e-14, **options)


def assert_agrees(fit, params, cov):
    errors = np.sqrt(np.diag(cov))
    assert fit.converged
    assert np.abs((fit.params - params) / errors).max() < 1e-4
    assert np.abs((fit.cov - cov) / np.outer(errors, errors)).max() < 1e-4
    assert_allclose(fit.stderr, errors, rtol=1e-4)


@pytest.mark.parametrize("jac", [None, peak_jacobian])
@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("sigma", [None, 0.3, SIGMA, COVARIANCE], ids=lambda s: str(np.shape(s)))
def test_sigma_follows_scipy(sigma, absolute, jac):
    options = {"sigma": sigma, "absolute_sigma": absolute, "jac": jac}
    fit = curve_fit(peak, X, Y, START, **options)
    assert_agrees(fit, *by_scipy(peak, X, Y, START, sigma=sigma, absolute_sigma=absolute))
    r = Y - peak(X, *fit.params)
    cov = sigma if np.ndim(sigma) == 2 else np.eye(40) * (1 if sigma is None else sigma) ** 2
    assert_allclose(fit.residuals, r)
    assert fit.reduced_chi_square == pytest.approx(r @ np.linalg.solve(cov, r) / 36)
    many = curve_fit(peak, X, [Y, Y + 1], START, **options)
    assert_agrees(many[0], fit.params, fit.cov)


def test_an_infinite_sigma_leaves_a_point_out():
    y, sigma = np.r_[np.nan, Y[1:]], np.r_[np.inf, SIGMA[1:]]
    fit = curve_fit(peak, np.r_[np.nan, X[1:]], y, START, sigma=sigma)
    assert "points: 39" in fit.summary()
    assert_agrees(fit, *by_scipy(peak, X[1:], Y[1:], START, sigma=SIGMA[1:]))
    assert fit.degrees_of_freedom == 35


class Peak:
    def __call__(self, x, height, centre, width, floor):
        return peak(x, height, centre, width, floor)


NAMES = ("height", "centre", "width", "floor")


@pytest.mark.parametrize(
    ("model", "start", "names"),
    [
        (peak, dict(zip(NAMES[::-1], START[::-1], strict=True)), NAMES),
        (peak, pd.Series(START[::-1], NAMES[::-1]), NAMES),
        (Peak(), START, NAMES),
        (Peak().__call__, START, NAMES),
        (functools.wraps(peak)(lambda *values: peak(*values)), START, NAMES),
        (lambda x, height, *rest: peak(x, height, *rest), START, ("height", "p1", "p2", "p3")),
        (lambda x, *p: peak(x, *p), dict(zip("abcd", START, strict=True)), tuple("abcd")),
        (lambda x, **p: peak(x, **p), dict(zip(NAMES, START, strict=True)), NAMES),
        (
            lambda x, a, b, c, k=1, *, d: k * peak(x, a, b, c, d),
            {"d": 0.5, "a": 3, "b": 0, "c": 1},
            tuple("abcd"),
        ),
    ],
)
def test_names_come_from_the_signature(model, start, names):
    fit = curve_fit(model, X, Y, start)
    assert fit.names == names
    assert_array_equal(fit.params, curve_fit(peak, X, Y, START).params)
    assert_array_equal(fit.predict(X), peak(X, *fit.params))


def test_defaults_fixed_parameters_and_bounds():
    start = {"height": 3, "centre": 0, "width": 1}
    assert_agrees(curve_fit(peak, X, Y, start), *by_scipy(peak, X, Y, START[:3]))
    fit = curve_fit(peak, X, Y, start, bounds={"floor": (0.1, 0.1), "width": (0.8, None)})
    params, cov = by_scipy(lambda x, a, b: peak(x, a, b, 0.8, 0.1), X, Y, START[:2])
    assert_allclose(fit.params, [*params, 0.8, 0.1], rtol=1e-5)
    errors = np.sqrt(np.diag(cov) * 38 / 37)  # The width was estimated too.
    assert_allclose(fit.stderr, [*errors, np.nan, 0], rtol=1e-4)
    assert "Fixed by equal bounds: floor" in fit.summary()
    assert "At a bound: width." in fit.message
    assert "width=0.8 (at a bound)" in repr(fit)
    assert "At a bound, and so with no error: width" in fit.summary()


@pytest.mark.parametrize(
    "convert",
    [
        list,
        tuple,
        pd.Series,
        lambda v: v.repeat(2)[::2],
        lambda v: v[:, None],
        lambda v: v.astype(">f8"),
    ],
)
def test_containers_change_nothing(convert):
    fit = curve_fit(peak, convert(X), convert(Y), START, sigma=convert(SIGMA))
    assert_array_equal(fit.params, curve_fit(peak, X, Y, START, sigma=SIGMA).params)
    assert fit.residuals.shape == (40,)


def test_other_forms_of_x():
    expected = np.linalg.lstsq(np.c_[X, X**2], Y, rcond=None)[0]
    for x, model in [
        ((X, X**2), lambda x, a, b: a * x[0] + b * x[1]),
        (pd.DataFrame({"u": X, "v": X**2}), lambda x, a, b: a * x["u"] + b * x["v"]),
        (None, lambda x, a, b: a * X + b * X**2),
    ]:
        assert_allclose(curve_fit(model, x, Y, [1, 1]).params, expected, rtol=1e-5)
        many = curve_fit(model, x, [Y, 2 * Y], [1, 1])
        assert_allclose(many.params, [expected, 2 * expected], rtol=1e-5)
        assert many[1].plot().layout.xaxis.title.text == "fitted value"
    constant = curve_fit(lambda x, level: level, range(40), Y, 0)
    assert_allclose([*constant.params, *constant.stderr], [Y.mean(), stats.sem(Y)], rtol=1e-5)
    assert constant.predict([1, 2]).shape == (2,)


def test_band_and_summary_of_a_line():
    A, new, critical = np.c_[X**0, X], np.array([-7.0, 0, 2]), stats.t.ppf([0.05, 0.95], 38)
    params, (squares,) = np.linalg.lstsq(A, Y, rcond=None)[:2]
    cov, B = squares / 38 * np.linalg.inv(A.T @ A), np.c_[new**0, new]
    errors = np.sqrt(cov.diagonal())
    fit = curve_fit(lambda x, a, b: a + b * x, X, Y, [0, 0])
    band = (B @ params)[:, None] + np.outer(np.sqrt(np.diag(B @ cov @ B.T)), critical)
    assert_allclose(fit.predict_interval(new, 0.9), band.T, rtol=1e-5)
    lines = fit.summary(0.9).splitlines()
    table = np.array([line.split()[1:] for line in lines[5:7]], float)
    assert_allclose(
        table, np.c_[params, errors, params[:, None] + np.outer(errors, critical)], rtol=1e-4
    )
    assert f"reduced chi-square: {squares / 38:.6g}" in lines[1]
    with pytest.warns(UserWarning, match="cannot tell b and c apart"):
        spare = curve_fit(lambda x, a, b, c: a + b * c * x, X, Y, [0, 1, 1])
    assert_allclose(spare.stderr, [errors[0], np.nan, np.nan], rtol=1e-5)
    assert_allclose(spare.predict_interval(new, 0.9), band.T, rtol=1e-5)
    assert spare.summary().splitlines()[6].split() == ["b", "-", "-", "-", "-"]


def test_the_band_survives_strongly_correlated_parameters():
    years, A = 1955 + X, np.vander(X, 4)
    squares, leverages = np.linalg.lstsq(A, Y)[1], np.sum(np.linalg.qr(A)[0] ** 2, axis=1)
    fit = curve_fit(lambda x, a, b, c, d: a + b * x + c * x**2 + d * x**3, years, Y, [1] * 4)
    lower, upper = fit.predict_interval(years)
    expected = stats.t.ppf(0.975, 36) * np.sqrt(squares / 36 * leverages)
    assert_allclose((upper - lower) / 2, expected, rtol=0.01)


@pytest.mark.parametrize("start", [[1, 1, 1], [0, 5, 0]])
@pytest.mark.parametrize(
    ("model", "is_known"),
    [
        (lambda x, a, b, c: a + b * x + c * x * x, [True, False, True, False, False]),
        (lambda x, a, b, c: a + b * x + c * (x > 5), [True, True, True, True, False]),
    ],
)
def test_there_is_no_band_where_the_data_leave_the_curve_open(model, is_known, start):
    x, y = [1, 1, 1, 2, 2, 2, 10], [1, 1.1, 0.9, 2, 2.1, 1.9, 0]
    with pytest.warns(UserWarning, match="cannot tell|does not depend"):
        fit = curve_fit(model, x, y, start, sigma=[1] * 6 + [np.inf])
    lower, upper = fit.predict_interval([1, 1.5, 2, 3, 10])
    assert np.isfinite(lower).tolist() == np.isfinite(upper).tolist() == is_known
    assert_allclose(upper[[0, 2]] - [1, 2], stats.t.ppf(0.975, 4) * 0.1 / np.sqrt(3), rtol=1e-4)


def logistic(x, top, middle, width):
    return top / (1 + np.exp((middle - x) / width))


@pytest.mark.parametrize(
    ("model", "x", "truth"),
    [
        (logistic, np.arange(1790, 1980, 10), [315, 1950, 36]),
        (peak, np.linspace(500, 600, 40), [3, 550, 10, 1]),
    ],
)
def test_a_start_at_which_parameters_have_no_effect_is_left(model, x, truth):
    y = model(x, *truth)
    with any_outcome():
        fit = curve_fit(model, x, y, np.ones(len(truth)))
    assert fit.chi_square < 0.99 * np.sum((y - y.mean()) ** 2)
    assert not fit.converged or fit.chi_square < 1e-12


@pytest.mark.parametrize("half", [0.01, 0.1, 1, 10])
@pytest.mark.parametrize("top", [1, 10, 1000])
def test_a_poor_start_does_not_leap_across_a_pole(top, half):
    x = np.array([0.02, 0.06, 0.11, 0.22, 0.56, 1.1])
    fit = curve_fit(lambda x, V, K: V * x / (K + x), x, 210 * x / (0.06 + x), [top, half])
    assert_allclose(fit.params, [210, 0.06], rtol=1e-6)


def test_a_step_between_two_points_is_said_to_run_away():
    with pytest.warns(ConvergenceWarning, match="runs away"):
        curve_fit(logistic, range(6), [0.2, -0.1, -0.3, 7, 19.5, 18.6], [30, 2, 0.5])


def test_labelled_bounds_are_matched_by_name():
    start, lower = pd.Series(START, NAMES)[::-1], pd.Series({"floor": 0.1, "width": 0.8})
    expected = curve_fit(peak, X, Y, START, bounds={"floor": (0.1, 9), "width": (0.8, 9)}).params
    upper, pairs = pd.Series(9, ["width", "floor"]), lower.map(lambda low: (low, 9))
    for bounds in (lower, upper), [lower, 9], pairs:
        assert_array_equal(curve_fit(peak, X, Y, start, bounds=bounds).params, expected)


def test_several_curves_are_selected_and_each_has_its_own_max_eval():
    many = curve_fit(peak, X + np.zeros((50, 1)), peaks(50), START, sigma=np.tile(SIGMA, (50, 1)))
    for rows in slice(3, 9), many.params[:, 0] > 4, [7, 2]:
        assert_array_equal(many[rows].stderr, many.stderr[rows])
        assert_array_equal(many[rows].residuals, many.residuals[rows])
    limit = int(np.median(many.n_eval))
    with pytest.warns(ConvergenceWarning, match="out of calls"):
        cut = curve_fit(peak, X, peaks(50), START, sigma=SIGMA, max_eval=limit)
    assert_array_equal(cut.n_eval, np.minimum(many.n_eval, limit))
    assert_array_equal(cut.converged, many.n_eval <= limit)
    assert_allclose(cut[cut.converged].params, many[cut.converged].params, atol=1e-7)


def test_plot():
    fit = curve_fit(peak, X[::-1], Y[::-1], START, sigma=SIGMA[::-1])
    figure = fit.plot(labels=("<b>", "$y$"), title="<i>")
    lower, upper, data, line, residuals = figure.data
    assert_allclose([data.x, data.y, data.error_y.array], [X, Y, SIGMA])
    assert_allclose(line.y, peak(line.x, *fit.params))
    assert_allclose([lower.y, upper.y], fit.predict_interval(line.x))
    assert_allclose(residuals.y, (Y - peak(X, *fit.params)) / SIGMA)
    assert len(line.x) > 400
    assert figure.layout.xaxis.title.text == "&lt;b&gt;"
    # This model's values depend on all the x, so only the data's own will do.
    fit = curve_fit(lambda x, a, b: a * (bell := peak(x, 1, b, 1)) / bell.sum(), X, Y, [9, 0])
    assert_allclose(fit.plot().data[3].y, fit.predict(X))


def test_history_pickle_and_unpacking():
    states = []
    fit = curve_fit(peak, X, Y, START, record_path=True, callback=states.append)
    assert_array_equal(fit.history.path[[0, -1]], [START, fit.params])
    assert len(states) == fit.n_iter
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()
    with pytest.raises(TypeError, match=r"\.params and \.cov"):
        _, _ = fit
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert np.isnan(curve_fit(peak, X, Y, START, max_iter=1).stderr).all()


def test_many_curves_are_each_the_single_fit_from_few_calls():
    curves, shapes = peaks(300), []

    def counted(x, *params):
        shapes.append(np.shape(params[0]))
        return peak(x, *params)

    bounds = ([0, -0.5, 0.1, 0], [9, 0.5, 5, 2])
    many = curve_fit(counted, X, curves, START, bounds=bounds)
    assert len(shapes) < 150
    assert many.converged.all()
    assert_allclose(many.residuals, curves - peak(X, *many.params.T[:, :, None]))
    for k in range(0, 300, 23):
        one = curve_fit(peak, X, curves[k], START, bounds=bounds)
        assert_allclose(many.params[k], one.params, rtol=1e-6, atol=1e-7)
        assert_allclose(many.stderr[k], one.stderr, rtol=1e-4)
        best = by_scipy(peak, X, curves[k], START, bounds=bounds)[0]
        assert_allclose(many[k].params, best, atol=1e-5)
    assert "converged: 300" in many.summary()


@pytest.mark.parametrize(
    "model",
    [
        lambda x, a, b, c, d: peak(x, a, b, c if c > 0 else -c, d),
        lambda x, a, b, c, d: peak(x, a, b, math.sqrt(c * c), d),
        lambda x, a, b, c, d: a * (bell := peak(x, 1, b, c)) / bell.max() + d,
        lambda x, a, b, c, d: peak(x, a, b, np.mean(c), d),
        lambda x, a, b, c, d: peak(x, a, b, c, d) * (np.nan if np.any(a > 20) else 1),
        lambda x, a, b, c, d: peak(x, a, b, c, d).ravel(),
    ],
)
def test_a_model_that_does_not_broadcast_goes_curve_by_curve(model):
    curves = peaks(6) * np.c_[[1, 1, 1, 1, 1, 3.3]]
    expected = [curve_fit(model, X, y, START).params for y in curves]
    assert_allclose(curve_fit(model, X, curves, START).params, expected, rtol=1e-6, atol=1e-7)


def test_no_curve_disturbs_another_and_one_warning_sums_them_up():
    curves, sigma, starts = peaks(80), np.tile(SIGMA, (80, 1)), np.tile(START, (80, 1))
    clean = curve_fit(peak, X, curves, START, sigma=SIGMA)
    curves[3, 5], curves[9, 0], sigma[20, 1], starts[30, 2] = np.nan, np.inf, 0, np.nan
    curves[40], curves[50] = 2, X * X
    with pytest.warns(ConvergenceWarning, match="5 of 80 curves.*In 1 of 80 curves") as caught:
        many = curve_fit(peak, X, curves, starts, sigma=sigma)
    assert len(caught) == 1
    assert np.flatnonzero(many.status != "converged").tolist() == [3, 9, 20, 30, 50]
    assert np.isnan(many.params[[3, 9, 20, 30]]).all()
    assert np.isnan(many.predict(X)[3]).all()
    assert many.undetermined[40].any()
    others = np.setdiff1d(range(80), [3, 9, 20, 30, 40, 50])
    assert_allclose(many.params[others], clean.params[others], rtol=1e-6, atol=1e-7)
    assert "has NaN" in many[3].message


@pytest.mark.parametrize("model", [peak, lambda x, a, b, c, d: peak(x, a, b, float(c), d)])
def test_a_row_of_x_for_each_curve(model):
    curves, shifts = peaks(5), np.arange(5)
    start = {"height": 3, "centre": shifts, "width": 1, "floor": 0.5}
    start = start if model is peak else dict(zip("abcd", start.values(), strict=True))
    many = curve_fit(model, X + shifts[:, None], curves, start)
    shared = curve_fit(peak, X, curves, START)
    assert_allclose(many.params - np.outer(shifts, [0, 1, 0, 0]), shared.params, atol=1e-5)
    assert_allclose(many.residuals, shared.residuals, atol=1e-5)


def test_a_start_at_the_minimum_is_confirmed_quickly():
    first = curve_fit(peak, X, Y, START)
    again = curve_fit(peak, X, Y, first.params)
    assert_agrees(again, first.params, first.cov)
    assert again.n_eval <= first.n_eval


def test_more_curves_than_are_converted_at_once():
    slopes = np.linspace(1, 2, 7000)
    curves = (slopes[:, None] * X + 0.1 * np.cos(X)).astype(np.float32)
    many = curve_fit(lambda x, a: a * x, X, curves, slopes[:, None] + 1, sigma=slopes[:, None])
    assert_allclose(many.params[:, 0], slopes, rtol=1e-6)
    assert_allclose(many.chi_square, np.sum((0.1 * np.cos(X)) ** 2) / slopes**2, rtol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": np.r_[Y[:-1], np.nan]}, ValueError, "y has NaN at row 39"),
        ({"x": np.r_[np.nan, X[1:]]}, ValueError, "x has NaN at row 0"),
        ({"x": np.r_[np.nan, X[1:]], "y": [Y, Y]}, ValueError, "x has NaN at row 0"),
        ({"y": Y[1:]}, ValueError, r"each of the 39 points.*\(40,\)"),
        ({"y": np.c_[Y, Y]}, ValueError, "one curve per row"),
        ({"y": []}, ValueError, "y must be one curve"),
        ({"x": pd.Series(X), "y": pd.Series(Y)[::-1]}, ValueError, "index of y"),
        ({"p0": [1, 2]}, ValueError, "p0 has 2 values.*'width'"),
        ({"p0": [1, 2, 3, 4, 5]}, ValueError, "p0 has 5 values"),
        ({"p0": [1, 2, np.inf]}, ValueError, "p0 has infinity"),
        ({"p0": None}, TypeError, "p0 must give a start"),
        ({"p0": {"height": 1, "center": 0, "width": 1}}, ValueError, r"no start for \['centre'\]"),
        ({"p0": {"height": 1, "centre": 0, "width": 1, "z": 0}}, ValueError, "unexpected.*'z'"),
        ({"p0": [1, X[0], 0]}, ValueError, "not finite at the start"),
        ({"bounds": {"z": (0, 1)}}, ValueError, "bounds names 'z'"),
        ({"bounds": (pd.Series({"width": 0}), [9] * 4)}, TypeError, "One end of bounds"),
        ({"p0": dict.fromkeys(NAMES[:3], 1), "bounds": {"floor": (0, 1)}}, ValueError, "default"),
        ({"p0": {"height": 1, "width": 1}, "bounds": {"centre": (X, X)}}, ValueError, "share them"),
        ({"max_eval": 0}, ValueError, "max_eval must be at least 1"),
        ({"sigma": 0}, ValueError, "sigma must be above 0"),
        ({"sigma": [1, 2]}, ValueError, "sigma must be one number"),
        ({"sigma": np.ones((40, 40))}, ValueError, "positive definite"),
        ({"model": 3}, TypeError, "model must be a function"),
        ({"model": lambda x, *p: None}, TypeError, "returned None"),
        ({"model": lambda x, *p: x * 1j}, TypeError, "complex"),
        ({"model": lambda x, *p: {}["key"], "y": [Y, Y]}, KeyError, "key"),
        ({"y": [Y, Y], "callback": print}, ValueError, "follow one curve"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        curve_fit(**{"model": peak, "x": X, "y": Y, "p0": START} | arguments)
