"""Figures of runs that seek a maximum or the least squares, keep to a box, or take batches."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gdfast
from gdfast import plot


def named(figure, name):
    (trace,) = (trace for trace in figure.data if trace.name == name)
    return trace


def place(figure, name):
    trace = named(figure, name)
    return np.r_[trace.x, trace.y]


def hill(x):
    return 5 - (x[0] - 1) ** 2 - 3 * (x[1] - 2) ** 2


def test_each_result_says_what_it_sought():
    def stop(state):
        return True

    assert gdfast.minimize(np.cosh, 1.0, method="newton", callback=stop).goal == "minimum"
    assert gdfast.maximize(np.cos, 1.0).goal == "maximum"
    assert gdfast.least_squares(np.sinh, 1.0).goal == "least_squares"
    root = gdfast.find_root(np.sinh, 1.0, callback=stop)
    assert (root.goal, root.plot().layout.yaxis.title.text) == ("root", "size of the residual")


def test_a_maximum_is_marked_and_its_gap_shrinks():
    run = gdfast.maximize(hill, [-3, 0], method=gdfast.GD(0.1), record_path=True)
    for draw in (plot.path, plot.surface):
        assert_allclose(place(draw(hill, run, resolution=21), "maximum"), [1, 2], atol=1e-6)
    assert_allclose(plot.convergence(run, optimum=5).data[0].y[:9], 5 - run.history.loss[:9])
    assert_allclose(plot.convergence(run).data[0].y, run.history.loss)
    with pytest.raises(ValueError, match="optimum is 4, but a run reached 5"):
        plot.convergence(run, optimum=4)
    wave = gdfast.maximize(np.cos, 1.0, method="newton", record_path=True)
    assert_allclose(place(plot.curve(np.cos, wave), "maximum"), [0, 1], atol=1e-6)


def test_a_box_is_drawn_and_never_left():
    def bowl(x):
        assert np.all((x >= 0) & (x <= 1))
        return np.sum((x - [3, 0.5][: np.size(x)]) ** 2)

    run = gdfast.minimize(bowl, [0.2, 0.1], bounds=(0, 1), record_path=True)
    figure = plot.path(bowl, run, resolution=21)
    assert_allclose(place(figure, "minimum"), [1, 0.5], atol=1e-6)
    assert 1 in named(figure, "bounds").x
    assert_allclose(place(plot.surface(bowl, run, resolution=21), "minimum"), [1, 0.5], atol=1e-6)
    for method in ("newton", "gd"):
        run = gdfast.minimize(bowl, 0.0, bounds=(0, 1), method=method, record_path=True)
        figure = plot.curve(bowl, run)
        assert_allclose(place(figure, "minimum"), [1, 4])
        assert {0, 1} <= set(named(figure, "bounds").x)


@pytest.mark.parametrize("solver", [gdfast.least_squares, gdfast.find_root])
def test_residuals_are_drawn_by_their_norm(solver):
    def residuals(x):
        return [x[0] ** 3 - 8, x[1] - 1]

    run = solver(residuals, [1, 3], record_path=True)
    figure = plot.path(residuals, run, resolution=21)
    contours = figure.data[0]
    assert contours.customdata[0, 0] == pytest.approx(
        np.linalg.norm(residuals([contours.x[0], contours.y[0]]))
    )
    assert_allclose(place(figure, "minimum"), [2, 1], atol=1e-6)
    assert run.plot().layout.yaxis.title.text == "size of the residual"


def test_a_damped_run_in_one_variable_gets_no_tangents():
    def residuals(x):
        return [x - 1, x - 3]

    figure = plot.curve(residuals, gdfast.least_squares(residuals, 5.0, record_path=True))
    assert [trace.name for trace in figure.data[1:]] == ["LevenbergMarquardt", "start", "minimum"]
    assert_allclose(place(figure, "minimum"), [2, np.sqrt(2)], rtol=1e-6)


def test_a_loss_of_rows_is_drawn_for_all_of_them():
    sample = np.random.default_rng(0).normal([3, 1], 1, (40, 2))

    def loss(x, rows):
        return np.mean((x - sample[rows]) ** 2)

    options = {"method": gdfast.SGD(0.3, 5), "tol": 0, "max_iter": 3, "record_path": "steps"}
    run = gdfast.minimize(loss, [0, 0], n_rows=40, **options)
    for function in (loss, lambda x: loss(x, slice(None))):
        figure = plot.path(function, run, resolution=21)
        assert_allclose(np.c_[figure.data[1].x, figure.data[1].y], run.history.path)
        assert_allclose(place(figure, "minimum"), sample.mean(axis=0), rtol=1e-6)
