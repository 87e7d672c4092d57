"""What the figures hold. `test_plot_browser.py` checks what they show."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import any_outcome, lstsq, python
from scipy import special

import gdfast
from gdfast import GD, SGD, plot

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, 50)
Y = 4 + 3 * X + RNG.standard_normal(50)
LABELS = np.where(RNG.logistic(size=50) < 3 * X - 3, "yes", "no")
COUNTS = RNG.poisson(np.exp(X)) + 1.0
START = np.array([-4.0, 1.0])
CURVATURE = np.array([2.0, 40.0])
CROSS = 4  # Plotly's number for the symbol


def valley(x):
    return CURVATURE @ x**2 / 2


def descend(rate, momentum=0.0, n=30):
    method = GD(rate, momentum)
    with any_outcome():
        return gdfast.minimize(valley, START, method=method, tol=0, max_iter=n, record_path=True)


def fitted(method, x=X, y=Y, n=20, **options):
    with any_outcome():
        return gdfast.fit(x, y, method=method, tol=0, max_iter=n, record_path=True, **options)


def heavy_ball(rate, momentum, n):
    """The valley's iterates, from powers of each coordinate's transition matrix."""
    steps = [[[1 + momentum - rate * c, -momentum], [1, 0]] for c in CURVATURE]
    return START * [np.linalg.matrix_power(steps, k)[:, 0].sum(axis=1) for k in range(n + 1)]


def points(trace):
    return np.c_[trace.x, trace.y]


def with_history(loss, path=None):
    run = descend(0.01, n=1)
    return replace(run, history=run.history._replace(loss=loss, path=path))


def test_plotly_is_imported_on_first_use():
    code = "import sys, gdfast; print('plotly' in sys.modules, gdfast.plot.path.__name__)"
    assert python("-c", code).stdout.split() == ["False", "path"]


def test_without_plotly_the_error_says_how_to_get_it():
    code = "import sys, gdfast; sys.modules['plotly'] = None; gdfast.fit([1, 2], [1, 2]).plot()"
    error = python("-c", code, check=False).stderr.splitlines()[-1]
    assert "pip install plotly" in error
    assert 'pip install ".[plot]"' in error


def test_convergence_shows_the_objective():
    (trace,) = descend(0.01).plot().data
    assert trace.name == "GD(learning_rate=0.01, momentum=0)"
    assert np.array_equal(trace.x, np.arange(31))
    assert trace.y == pytest.approx([valley(x) for x in heavy_ball(0.01, 0, 30)])


def test_convergence_shows_the_gap():
    run, best = fitted(GD(0.2)), np.mean((np.polyval(lstsq(X, Y)[::-1], X) - Y) ** 2) / 2
    for optimum in (best, gdfast.fit(X, Y)):
        figure = run.plot(optimum=optimum, log_x=True)
        assert figure.layout.xaxis.type == figure.layout.yaxis.type == "log"
        assert points(figure.data[0]) == pytest.approx(np.c_[1:22, run.history.loss - best])
    gaps = plot.convergence([run, gdfast.fit(X, Y)], gap=True).data
    assert gaps[0].y == pytest.approx(run.history.loss - best)
    assert 0 < gaps[1].y[-1] < gaps[0].y[-1]  # a log axis would drop a zero
    assert 0 < gdfast.fit(X, Y).plot(optimum=best).data[0].y[-1] < 1e-14


def test_runs_come_in_any_form():
    pair = gdfast.gradient_descent(5, 0, START, valley, lambda x: CURVATURE * x, 0.01, 0.5)
    assert points(plot.path(valley, pair, resolution=3).data[1]) == pytest.approx(
        heavy_ball(0.01, 0.5, 5)
    )
    scheduled = fitted(SGD(gdfast.schedules.Step(0.1, 5), batch_size=8))
    root = gdfast.find_root(np.cos, 1.0)
    names = [trace.name for trace in plot.convergence((pair, pair, scheduled, root)).data]
    assert names == [
        "1: gradient_descent",
        "2: gradient_descent",
        "SGD(learning_rate=Step, batch_size=8)",
        "Newton",
    ]
    assert [trace.name for trace in plot.convergence({0.5: root}).data] == ["0.5"]


@pytest.mark.parametrize("rate", [0.06, 1.0, 1e100])
def test_a_diverged_run_leaves_the_view_to_the_others(rate):
    runs = [descend(0.02, n=60), descend(rate, n=10_000)]
    figure = plot.convergence(runs)
    assert figure.data[1].name.endswith("(diverged)")
    assert 36 < 10 ** figure.layout.yaxis.range[1] < 200  # both start at 36
    assert figure.data[1].y[-1] == pytest.approx(10 ** figure.layout.yaxis.range[1])
    figure = plot.path(valley, runs, resolution=5)
    view = np.array([figure.layout.xaxis.range, figure.layout.yaxis.range])
    assert np.abs(view).max() < 5
    assert np.isclose(points(figure.data[2])[-1, :, None], view).any()
    assert figure.data[2].marker.symbol[-1] == CROSS


@pytest.mark.parametrize(
    "loss",
    [
        [3.0],
        [0.0, 0.0],
        [5.0, 0.0],
        [-1.0, -2.0, -2.5],
        [1.0, 1e308],
        [1e300, 1e-320],
        [1.0, *-np.geomspace(1, 1e308, 500)],
        [-1.0, *np.geomspace(1, 1e308, 500)],
    ],
    ids=lambda loss: f"{loss[0]:g} to {loss[-1]:g}",
)
@pytest.mark.parametrize("gap", [False, True])
def test_any_history_has_finite_axes(loss, gap):
    figure = with_history(np.array(loss)).plot(gap=gap)
    low, high = figure.layout.yaxis.range
    assert 0 < high - low < math.inf
    assert np.isfinite(points(figure.data[0])).all()
    assert figure.data[0].customdata[0, 1] == loss[0]


def test_a_million_steps_stay_light_and_keep_their_spikes():
    loss = 1 + 1 / np.arange(1, 1_000_002)
    path = np.c_[loss, 1 / loss]
    loss[[123_457, 765_431]], path[345_679] = (7.0, 0.5), (1.5, 3.0)
    run = with_history(loss, path)
    curve, trajectory = run.plot(), plot.path(valley, run, resolution=5)
    assert max(len(curve.to_json()), len(trajectory.to_json())) < 300_000
    shown = dict(points(curve.data[0]))
    assert set(range(20)) | {1_000_000} <= set(shown)
    assert (shown[123_457], shown[765_431]) == pytest.approx((7, 0.5))
    assert [1.5, 3.0] in points(trajectory.data[1]).tolist()


def test_path_draws_the_iterates_over_the_function():
    def both(x, scale):
        return scale * valley(x), scale * CURVATURE * x

    view = ((-5, 1), (-2, 3))
    figure = plot.path(both, descend(0.03, 0.5), grad=True, args=(2,), bounds=view, resolution=7)
    contours, trajectory, start, _ = figure.data
    x, y = np.meshgrid(np.linspace(-5, 1, 7), np.linspace(-2, 3, 7))
    assert contours.customdata == pytest.approx(2 * x**2 + 40 * y**2)
    assert (np.diff(contours.z.ravel()[contours.customdata.ravel().argsort()]) >= 0).all()
    assert points(trajectory) == pytest.approx(heavy_ball(0.03, 0.5, 30), abs=1e-8)
    assert trajectory.marker.size[1] > 0
    assert points(start).tolist() == [[-4, 1]]


def test_the_function_gets_the_shape_of_x0():
    def of_column(x):
        return valley(x[:, 0])

    run = gdfast.minimize(of_column, START[:, None], record_path=True)
    contours = plot.path(of_column, run, resolution=3).data[0]
    assert contours.customdata[0, 0] == pytest.approx(contours.x[0] ** 2 + 20 * contours.y[0] ** 2)
    trace = plot.grid(of_column, START[:, None], [0.01], [0], n_iter=3, resolution=3).data[1]
    assert points(trace) == pytest.approx(heavy_ball(0.01, 0, 3))


def test_the_colour_bar_reads_in_the_objective():
    contours = plot.path(lambda x: 1000 + valley(x), descend(0.03), resolution=60).data[0]
    order = contours.z.ravel().argsort()
    heights, values = contours.z.ravel()[order], contours.customdata.ravel()[order]
    marks = np.array(contours.colorbar.ticktext, float)
    assert marks - 1000 == pytest.approx(
        np.interp(contours.colorbar.tickvals, heights, values) - 1000, rel=0.15
    )


@pytest.mark.parametrize(
    ("loss", "y", "of_rows"),
    [
        ("squared", Y, lambda z: (Y - z) ** 2 / 2),
        (gdfast.Huber(0.7), Y, lambda z: special.huber(0.7, Y - z)),
        ("logistic", LABELS, lambda z: np.logaddexp(0, np.where(LABELS == "yes", -z, z))),
        ("poisson", COUNTS, lambda z: special.kl_div(COUNTS, np.exp(z))),
        ("gamma", COUNTS, lambda z: COUNTS / np.exp(z) - np.log(COUNTS) + z - 1),
    ],
    ids=["squared", "huber", "logistic", "poisson", "gamma"],
)
def test_a_fit_is_drawn_on_its_own_objective(loss, y, of_rows):
    rows = {"sample_weight": np.arange(50) % 3, "offset": np.sin(X)}
    methods = (GD(0.02), SGD(0.01, batch_size=8), SGD(0.002, average=True), "newton")
    runs = [fitted(method, y=y, loss=loss, l2=0.1, l1=0.05, **rows) for method in methods]
    figure = plot.path({"X": X, "y": y, **rows}, runs, resolution=4)
    contours = figure.data[0]
    for i, j in np.ndindex(4, 4):
        intercept, slope = contours.x[j], contours.y[i]
        terms = of_rows(intercept + slope * X + rows["offset"])
        penalty = 0.05 * slope**2 + 0.05 * abs(slope)
        expected = np.average(terms, weights=rows["sample_weight"]) + penalty
        assert contours.customdata[i, j] == pytest.approx(expected)
    for trace, run in zip(figure.data[1:5], runs, strict=True):
        assert np.array_equal(points(trace), run.history.path)


def test_two_named_columns_without_an_intercept():
    frame = pd.DataFrame({"one": np.ones(50, np.float32), "dose": X.astype(np.float32)})
    figure = plot.path((frame, Y), fitted(GD(0.2), frame, fit_intercept=False), resolution=4)
    assert (figure.layout.xaxis.title.text, figure.layout.yaxis.title.text) == ("one", "dose")
    assert points(figure.data[-1])[0] == pytest.approx(lstsq(X, Y), rel=1e-5)


def test_a_function_may_raise_outside_its_domain():
    def barrier(x):
        return x[0] - math.log(x[0]) + math.cosh(x[1])

    values = plot.surface(barrier, bounds=((-1, 1), (-1, 1)), resolution=3).data[0].z
    assert np.isnan(values[:, :2]).all()
    assert values[1, 2] == 2
    figure = plot.grid(barrier, [3, 1], rates=[0.5, 20], momenta=[0], resolution=5)
    verdicts = [note.text.split()[0] for note in figure.layout.annotations[:2]]
    assert verdicts == ["arrives", "diverges"]


def test_surface_carries_the_runs():
    figure = plot.surface(valley, [descend(0.03, 0.5), descend(1.0)], resolution=9)
    sheet, sound, wild, _, _ = figure.data
    assert sheet.z == pytest.approx(sheet.x**2 + 20 * sheet.y[:, None] ** 2)
    heights = [valley(x) for x in heavy_ball(0.03, 0.5, 30)]
    assert sound.z == pytest.approx(heights, abs=sheet.z.max() / 100)
    assert len(wild.z) == 2
    assert wild.z.max() <= 1.01 * sheet.z.max()


def test_a_run_that_never_moved_has_a_view():
    run = gdfast.minimize(valley, [0, 0], record_path=True)
    layout = plot.path(valley, run, resolution=5).layout
    assert layout.xaxis.range[0] < 0 < layout.xaxis.range[1]
    assert layout.yaxis.range[0] < 0 < layout.yaxis.range[1]


def test_grid_has_a_panel_for_each_pair():
    rates, momenta = [0.002, 0.03, 0.06], [0, 0.5]
    view = ((-5, 5), (-3, 3))
    figure = plot.grid(valley, START, rates, momenta, n_iter=40, bounds=view, resolution=5)
    for column, row in np.ndindex(3, 2):
        _, trace, _, _ = figure.select_traces(row=row + 1, col=column + 1)
        expected = heavy_ball(rates[column], momenta[row], 40)[: len(trace.x) - 1]
        assert points(trace)[:-1] == pytest.approx(expected, abs=1e-7)
    # Descent is stable below a rate of 2 * (1 + momentum) / 40.
    values = np.array([valley(x) for x in heavy_ball(0.03, 0.5, 40)])
    arrival = np.flatnonzero(values > 1e-4 * values[0])[-1] + 1
    notes = [note.text for note in figure.layout.annotations]
    assert notes[:4] == ["slow", "slow", "diverges", "slow"]
    assert notes[4] == f"oscillates, arrives at step {arrival}"
    assert notes[5].startswith("oscillates, arrives")


def test_a_run_is_judged_by_the_minimum_that_it_heads_for():
    def wells(x):
        return (x[0] ** 2 - 1) ** 2 + x[0] / 2 + x[1] ** 2

    figure = plot.grid(wells, [1.6, 1], [0.05, 0.19], [0], resolution=3)
    first, second = (list(figure.select_traces(row=1, col=k))[1] for k in (1, 2))
    assert first.x[-1] > 0 > second.x[-1]
    assert all("arrives" in note.text for note in figure.layout.annotations[:2])
    saddle = plot.grid(lambda x: x[0] ** 2 - x[1] ** 2, [2, 0.01], [0.1], [0], resolution=3)
    assert saddle.layout.annotations[0].text == "no minimum found"


def test_grid_takes_data_and_other_rules():
    method = SGD(batch_size=10, shuffle=False, nesterov=True)
    figure = plot.grid((X, Y), [1, 0], [0.05], [0.5], method=method, n_iter=8, resolution=4)
    model = gdfast.reference.LinearModel(X[:, None], Y)
    rule = replace(method, learning_rate=0.05, momentum=0.5)
    expected = gdfast.reference.sweep(model, rule, [np.arange(50)] * 8, np.array([1.0, 0]))
    assert points(figure.data[1]) == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1e-6, 0.2, 1, 1e6])
def test_default_rates_run_from_slow_to_unstable(scale):
    figure = plot.explorer(lambda x: scale * valley(x), START, momenta=[0], n_iter=5, resolution=3)
    rates = [float(step.label) for step in figure.layout.sliders[0].steps]
    limit = 2 / (40 * scale)
    assert 10 < len(rates) < 20
    assert rates[0] < limit / 10
    assert rates[-1] > 2 * limit  # unstable at any momentum


def test_line_has_a_stop_for_each_iteration():
    long, short = fitted(GD(0.2), n=5), fitted(GD(0.1), n=2, fit_intercept=False)
    figure = plot.line(X, Y, [long, short])
    assert np.array_equal(points(figure.data[0]), np.c_[X, Y])
    steps, x = figure.layout.sliders[0].steps, figure.data[1].x
    assert len(steps) == 6
    for k, step in enumerate(steps):
        first, second = step.args[0]["y"]
        assert first == pytest.approx(np.polyval(long.history.path[k, ::-1], x))
        assert second == pytest.approx(short.history.path[min(k, 2)] * x)


def test_line_draws_the_mean_of_other_losses():
    dose = pd.Series(X, name="dose")
    run = fitted("newton", dose, LABELS, loss="logistic")
    figure = plot.line(dose, LABELS, run)
    data, mean = figure.data
    assert np.array_equal(data.y, LABELS == "yes")
    assert mean.y == pytest.approx(special.expit(run.intercept + run.coef * mean.x))
    assert figure.layout.xaxis.title.text == "dose"


def test_line_stays_light_and_readable():
    x = np.random.default_rng(1).uniform(0, 2, 100_000)
    y = 1 + x
    y[777] = 9
    figure = plot.line(x, y, [fitted(GD(0.1), x, y, n=100_000), fitted(GD(5.0), x, y, n=1000)])
    assert len(figure.to_json()) < 600_000
    assert figure.data[0].y.max() == 9
    stops = [int(step.label.replace(",", "")) for step in figure.layout.sliders[0].steps]
    assert stops == sorted(set(stops))
    assert [*stops[:4], stops[-1]] == [0, 1, 2, 3, 100_000]
    assert figure.layout.yaxis.range[1] < 10
    assert np.abs(figure.data[2].y).max() < 1e4


WIDE = np.c_[X, X**2]
MISTAKES = {
    "record_path=True": lambda: plot.path(valley, gdfast.minimize(valley, START)),
    "Run it again": lambda: plot.line(X, Y, gdfast.fit(X, Y)),
    "two variables, but 'Newton' has 3": lambda: plot.path(valley, fitted("newton", WIDE)),
    "two parameters, but the fit has 3": lambda: plot.path((WIDE, Y), fitted("newton", WIDE)),
    "one feature": lambda: plot.line(WIDE, Y, fitted("newton", WIDE)),
    "x0 has the shape": lambda: plot.explorer(valley, [1, 2, 3]),
    "multinomial": lambda: plot.path((X, LABELS), fitted("gd", y=LABELS, loss="multinomial")),
    "not fitted on this surface": lambda: plot.path((X, 2 * Y), fitted(GD(0.1))),
    "share their data": lambda: plot.path((X, Y), [fitted(GD(0.1)), fitted(GD(0.1), l2=1)]),
    "has an offset": lambda: plot.line(X, Y, fitted(GD(0.1), offset=X)),
    "what fit returned": lambda: plot.line(X, Y, descend(0.01)),
    "runs is empty": lambda: plot.convergence([]),
    "A run must be": lambda: plot.convergence(np.ones(3)),
    "a run reached": lambda: descend(0.01).plot(optimum=20),
    "Pass bounds": lambda: plot.surface(valley),
    "finite and rising": lambda: plot.surface(valley, bounds=((1, 0), (0, 1))),
    "not finite anywhere": lambda: plot.surface(lambda x: np.nan, bounds=((0, 1), (0, 1))),
    "must return one number": lambda: plot.surface(lambda x: x, bounds=((0, 1), (0, 1))),
    "labels must be two": lambda: plot.path(valley, descend(0.01), labels="ab", resolution=2),
    "problem must be": lambda: plot.path(X, fitted(GD(0.1))),
    "must have X and y": lambda: plot.surface({"X": X, "y": Y, "weights": X}),
    "are for a function": lambda: plot.surface((X, Y), args=(1,)),
    "rates must be": lambda: plot.grid(valley, START, rates=[]),
    "momentum must be": lambda: plot.grid(valley, START, momenta=[1]),
    "method must be": lambda: plot.grid(valley, START, method="newton"),
    "takes no step": lambda: plot.explorer(valley, [0, 0]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_explained(words):
    with pytest.raises((TypeError, ValueError), match=words):
        MISTAKES[words]()


def test_a_path_takes_its_levels_from_the_fit():
    X, y = pd.DataFrame({"dose": [12, 16] * 4}), np.arange(8.0)
    model = gdfast.fit(X, y, categorical="dose", record_path=True)
    assert gdfast.plot.path((X, y), model).layout.yaxis.title.text == "dose[16]"
