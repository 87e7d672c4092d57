"""`curve`, and what makes the other figures fit for a slide: marks, labels, ticks and outcomes."""

import ctypes
import math
from dataclasses import replace

import numpy as np
import pytest
from helpers import any_outcome
from scipy import optimize
from test_plot import START, X, Y, descend, fitted, points, valley

import gdfast
from gdfast import GD, SGD, Newton, plot
from gdfast.schedules import Step


def square(x):
    return x * x - 2


def bowl(x):
    return x @ x


def run_of(fun, x0, method, n=10, **options):
    with any_outcome():
        return gdfast.minimize(
            fun, x0, method=method, tol=0, max_iter=n, record_path=True, **options
        )


def root_of(fun, x0=None, **options):
    with any_outcome():
        return gdfast.find_root(fun, x0, record_path=True, **options)


def named(figure, name, axis=None):
    (trace,) = [t for t in figure.data if t.name == name and getattr(t, "yaxis", None) == axis]
    return trace


def pieces(trace):
    """The parts of a line between its gaps, which all have one length."""
    table = points(trace)
    return table[~np.isnan(table[:, 0])].reshape(np.isnan(table[:, 0]).sum(), -1, 2)


def names(runs):
    return [trace.name for trace in plot.convergence(runs).data]


@pytest.mark.parametrize("options", [{}, {"tol": 0, "max_iter": 3}])
def test_tangents_lead_to_the_next_iterate(options):
    figure = plot.curve(square, root_of(square, 4.0, **options), tangents=2)
    heron = np.array([4, 9 / 4, 113 / 72])
    for k, (behind, end) in enumerate(pieces(named(figure, "tangents"))):
        assert end == pytest.approx([heron[k + 1], 0], abs=1e-6)
        assert behind[1] == pytest.approx(square(heron[k]) + 2 * heron[k] * (behind[0] - heron[k]))
    drops = pieces(named(figure, "steps"))
    assert drops[:, 1] == pytest.approx(np.c_[heron[1:], square(heron[1:])])
    assert named(figure, "Newton").text[:3] == ("", "1", "2")
    assert points(named(figure, "root"))[0] == pytest.approx([math.sqrt(2), 0])


def test_a_shortened_step_stays_on_the_true_tangent():
    run = root_of(square, 0.1)
    figure = plot.curve(square, run, bounds=(0, 11))
    assert pieces(named(figure, "tangents"))[0, 1] == pytest.approx([10.05, 0], abs=1e-6)
    stop = run.history.path[1]
    assert pieces(named(figure, "steps"))[0, 0] == pytest.approx([stop, 0.2 * (stop - 10.05)])


def test_newtons_steps_to_a_minimum_are_parabolas_and_tangents_of_the_slope():
    def fun(x):
        return x - math.log(x)  # Newton's rule is x -> 2x - x^2.

    figure = plot.curve(fun, run_of(fun, 1.8, Newton(line_search=False)), tangents=2)
    for k, (x, after) in enumerate([(1.8, 0.36), (0.36, 0.5904)]):
        at, height = pieces(named(figure, "parabolas"))[k].T
        taylor = fun(x) + (1 - 1 / x) * (at - x) + (at / x - 1) ** 2 / 2
        assert height == pytest.approx(taylor, abs=1e-5)
        assert pieces(named(figure, "tangents", "y2"))[k, 1] == pytest.approx([after, 0], abs=1e-5)
    slope = named(figure, "derivative", "y2")
    assert slope.y == pytest.approx(1 - 1 / slope.x, abs=1e-4)
    assert points(named(figure, "minimum"))[0] == pytest.approx([1, 1])


def test_descent_is_drawn_on_the_curve_in_any_form():
    def of_array(x):
        return x @ x

    def both(x, scale):
        return scale * x * x, 2 * scale * x

    x = 3 * (-0.8) ** np.arange(5)
    cases = [
        (of_array, run_of(of_array, [3.0], GD(0.9), 4), {}),
        (of_array, gdfast.gradient_descent(4, 0, [3], of_array, lambda x: 2 * x, 0.9, 0), {}),
        (np.square, gdfast.gradient_descent(4, 0, 3, np.square, lambda x: 2 * x, 0.9, 0), {}),
        (both, run_of(both, 3, GD(0.9), 4, grad=True, args=(1,)), {"grad": True, "args": (1,)}),
    ]
    for fun, run, options in cases:
        figure = plot.curve(fun, run, resolution=9, **options)
        assert points(figure.data[1]) == pytest.approx(np.c_[x, x * x])
        assert [trace.name for trace in figure.data[2:]] == ["start", "minimum"]


def test_curve_of_a_fit_with_one_parameter():
    figure = plot.curve((X, Y), fitted(GD(0.2), fit_intercept=False), resolution=5)
    graph = figure.data[0]
    assert graph.y == pytest.approx([np.mean((Y - b * X) ** 2) / 2 for b in graph.x])
    assert named(figure, "optimum").x == pytest.approx(X @ Y / (X @ X))


def test_curve_of_a_compiled_equation():
    doubles = ctypes.POINTER(ctypes.c_double)

    @ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, doubles, doubles, ctypes.c_void_p)
    def equation(n, x, out, data):
        out[0] = square(x[0])
        return 0

    graph = plot.curve(equation, root_of(equation, 3.0), resolution=5).data[0]
    assert graph.y == pytest.approx(square(graph.x))


def test_a_pole_is_no_root_and_does_not_set_the_scale():
    figure = plot.curve(math.tan, root_of(math.tan, 1.3), bounds=(-2, 5))
    assert named(figure, "root").x == pytest.approx([0, math.pi])
    assert np.isnan(figure.data[0].y).sum() == 3
    assert np.abs(figure.layout.yaxis.range).max() < 20


def test_a_runaway_newton_keeps_its_first_steps_in_view():
    def fun(x):
        return np.hypot(1, x)  # Newton's rule is x -> -x^3.

    figure = plot.curve(fun, run_of(fun, 1.1, Newton(line_search=False), 5))
    low, high = figure.layout.xaxis.range
    assert -30 < low < -(1.1**3) < 1.1**9 < high < 30


@pytest.mark.parametrize(
    ("fun", "x0"),
    [
        (lambda x: x * x + 1, 0.5),
        (lambda x: x, 0.0),
        (lambda x: np.exp(x), 0.0),
        (lambda x: np.sqrt(x) - 1e-3, 4.0),
        (lambda x: 1e-200 * (x - 1e9), 1e9 + 1),
        (lambda x: np.sign(x), 1.0),
        (lambda x: -x * x * x, 1.0),
        (lambda x: 3.0, 1.0),
    ],
)
def test_any_run_has_a_finite_view(fun, x0):
    runs = [root_of(fun, x0, max_iter=40), run_of(fun, x0, "newton"), run_of(fun, x0, GD(2), 300)]
    for chosen in (*runs, runs):
        layout = plot.curve(fun, chosen, resolution=11).layout
        for axis in (layout.xaxis, layout.yaxis):
            assert 0 < axis.range[1] - axis.range[0] < math.inf


MISTAKES = {
    "one variable, but .* has 2. Use path": lambda: plot.curve(valley, descend(0.01)),
    "two variables, but .* has 1. Use curve": lambda: plot.path(square, root_of(square, 1.0)),
    "one parameter, but the fit has 2": lambda: plot.curve((X, Y), fitted(GD(0.1))),
    r"Pass bounds=\(low, high\)": lambda: plot.curve(square),
    r"must be \(low, high\)": lambda: plot.curve(square, bounds=(1, 0)),
    "tangents must be": lambda: plot.curve(square, bounds=(0, 1), tangents=-1),
    "record_path=True": lambda: plot.curve(square, gdfast.find_root(square, 1.0)),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_explained(words):
    with pytest.raises((TypeError, ValueError), match=words):
        MISTAKES[words]()


@pytest.mark.parametrize(
    ("rate", "momentum", "n_iter", "outcome"),
    [
        (0.5, 0.9, 3, "overshoots"),  # 117, 0, 95, 77
        (0.8, 0, 1, "overshoots"),
        (0.2, 0, 3, "on its way"),
        (0.01, 0, 3, "slow"),
        (1, 0, 4, "oscillates"),
        (1.01, 0, 4, "diverges"),
    ],
)
def test_the_outcome_of_a_short_run(rate, momentum, n_iter, outcome):
    figure = plot.grid(bowl, [6, 9], [rate], [momentum], n_iter=n_iter, resolution=3)
    assert figure.layout.annotations[0].text == outcome


def test_swings_too_small_to_see_are_no_oscillation():
    view = ((-2, 2), (-1, 3))
    figure = plot.grid(optimize.rosen, [-1.2, 1], [0.001], [0], bounds=view, resolution=3)
    assert figure.layout.annotations[0].text == "slow"


def test_a_slow_run_is_shown_with_its_minimum():
    run = descend(0.003)
    for figure in (plot.path(valley, run, resolution=4), plot.surface(valley, run, resolution=4)):
        assert points(named(figure, "minimum"))[0] == pytest.approx([0, 0], abs=1e-6)
        assert points(named(figure, "start"))[0] == pytest.approx(START)


def test_minima_are_told_apart():
    def wells(x, tilt):
        return (x[0] ** 2 - 1) ** 2 + tilt * x[0] + x[1] ** 2

    view = {"bounds": ((-2, 2), (-1, 1)), "resolution": 21}
    level = plot.surface(wells, args=(0,), **view)
    assert np.sort(named(level, "minimum").x) == pytest.approx([-1, 1])
    tilted = plot.path(wells, run_of(wells, [1.5, 0.5], GD(0.02), args=(0.5,)), args=(0.5,), **view)
    low, _, high = np.sort(np.roots([4, 0, -4, 0.5]))
    assert named(tilted, "minimum").x == pytest.approx([low])
    assert named(tilted, "local minimum").x == pytest.approx([high])


@pytest.mark.parametrize("fun", [lambda x: x[0] ** 2 - x[1] ** 2, sum, lambda x: 1.0])
def test_no_minimum_is_invented(fun):
    def inside(x):
        assert np.abs(x).max() <= 1
        return fun(x)

    run = run_of(fun, [0.5, 0], GD(0.1), 3)
    figure = plot.path(inside, run, bounds=((-1, 1), (-1, 1)), resolution=5)
    assert figure.data[-1].name == "start"


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-9, 0), (1e12, 0), (1, -50), (1, 1e6)])
def test_the_colour_bars_ticks_are_round(scale, offset):
    view = ((-7, 7), (-9, 9))
    figure = plot.surface(lambda x: offset + scale * bowl(x), bounds=view, resolution=15)
    bar = figure.data[0].colorbar
    assert len(bar.ticktext) == 6
    assert np.diff(bar.tickvals).min() > 0.04
    for text in bar.ticktext:
        rise = (float(text) - offset) / scale
        assert rise == pytest.approx(float(f"{rise:.2g}"))
        assert rise < 10 or round(rise) % 5 == 0 or offset < 0


def test_runs_along_one_line_are_drawn_side_by_side():
    runs = [run_of(bowl, [6, 9], GD(rate)) for rate in (0.05, 0.2, 0.9)]
    figure = plot.path(bowl, runs, resolution=3)
    lanes = [points(trace) @ [3, -2] / math.hypot(3, 2) for trace in figure.data[1:4]]
    assert max(map(np.ptp, lanes)) < 1e-6
    gaps = np.abs(np.diff([lane[0] for lane in lanes])) / np.ptp(figure.layout.xaxis.range)
    assert (gaps > 0.015).all()
    assert (gaps < 0.03).all()
    assert np.array_equal(figure.data[1].customdata[:, 2:], runs[0].history.path)
    assert "side by side" in figure.layout.annotations[0].text


def test_a_run_under_another_is_wider():
    runs = [descend(0.01), descend(0.04, 0.8), descend(0.01, n=60)]
    for traces in (plot.path(valley, runs, resolution=3).data[1:4], plot.convergence(runs).data):
        under, apart, over = (trace.line.width for trace in traces)
        assert under > over + 3
        assert apart == over


def test_a_round_bowl_is_round():
    layout = plot.path(bowl, run_of(bowl, [6, 9], GD(0.1)), resolution=3).layout
    assert np.ptp(layout.xaxis.range) == pytest.approx(np.ptp(layout.yaxis.range))
    assert layout.yaxis.scaleanchor == "x"


def test_legends_show_what_differs():
    assert names([descend(0.01, 0.5), descend(0.02, 0.5)]) == [
        "GD(learning_rate=0.01)",
        "GD(learning_rate=0.02)",
    ]
    assert names([descend(0.01), descend(0.01, 0.5)]) == ["GD(momentum=0)", "GD(momentum=0.5)"]
    assert names([fitted(GD(0.1)), fitted(SGD(0.1, 10))]) == ["GD", "SGD(batch_size=10)"]
    assert names([descend(0.04999), descend(0.05001)])[1] == "GD(learning_rate=0.05001)"
    assert "7" in names([fitted(GD(Step(0.1, 5))), fitted(GD(Step(0.1, 7)))])[1]
    assert names([fitted(GD(0.1)), fitted(GD(0.1), l2=2)]) == ["GD", "GD, l2=2"]
    assert names([root_of(square, 1), root_of(square, -3)]) == ["Newton from 1", "Newton from -3"]


def test_a_roots_axis_is_its_residual():
    roots = [
        gdfast.find_root(square, 3.0),
        gdfast.find_root(square, bracket=(0, 9)),
        gdfast.find_root(lambda x: x**2 - [1, 2], [3, 3], tol=0, max_iter=2),
        root_of(square, 3.0, tol=0, max_iter=2),
    ]
    for run in roots:
        assert run.plot().layout.yaxis.title.text == "size of the residual"
    for fun in (square, np.cosh):
        assert run_of(fun, 3.0, "newton", 2).plot().layout.yaxis.title.text == "objective"


def test_a_path_may_have_more_rows_than_the_loss():
    def by_epoch(run):
        return replace(run, history=run.history._replace(loss=run.history.loss[::5]))

    run, slope = by_epoch(fitted(GD(0.2))), by_epoch(fitted(GD(0.2), fit_intercept=False))
    for draw, each in ((plot.path, run), (plot.surface, run), (plot.curve, slope)):
        trace = draw((X, Y), each, resolution=3).data[1]
        assert trace.x == pytest.approx(each.history.path[:, 0])
        assert trace.hovertemplate.startswith("step")
        assert "objective" not in trace.hovertemplate
    assert len(run.plot().data[0].x) == 5
    assert len(plot.line(X, Y, run).layout.sliders[0].steps) == 21
    with pytest.raises(ValueError, match="not fitted on this surface"):
        plot.path((-X, Y), run)
