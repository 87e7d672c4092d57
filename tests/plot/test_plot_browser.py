"""The figures as self-contained pages in headless Chromium, with no network."""

from itertools import pairwise

import numpy as np
import pytest
from browser import CHROMIUM, needs_chromium
from playwright.sync_api import expect, sync_playwright
from test_plot import START, X, Y, descend, fitted, heavy_ball, valley

from gdfast import GD, find_root, plot

pytestmark = [pytest.mark.slow, needs_chromium]

# The corners of each line that can be seen in the first axes, from pixels back to coordinates.
LINES = """() => {
    const {xaxis, yaxis} = document.querySelector('.js-plotly-plot')._fullLayout;
    return [...document.querySelectorAll('.subplot.xy .scatterlayer .trace')]
        .filter(trace => getComputedStyle(trace).opacity > 0)
        .flatMap(trace => [...trace.querySelectorAll('.js-line')])
        .map(line => line.getAttribute('d').slice(1).split('L').map(pair => pair.split(',')))
        .map(line => line.map(([x, y]) => [xaxis.p2d(+x), yaxis.p2d(+y)]));
}"""
PIXEL = """([x, y]) => {
    const {xaxis, yaxis} = document.querySelector('.js-plotly-plot')._fullLayout;
    const corner = document.querySelector('.nsewdrag').getBoundingClientRect();
    return [corner.x + xaxis.d2p(x), corner.y + yaxis.d2p(y)];
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    page, errors = browser.new_page(offline=True, viewport={"width": 1000, "height": 800}), []
    page.on("pageerror", lambda error: errors.append(error))

    def open_figure(figure):
        figure.write_html(tmp_path / "figure.html")
        page.goto((tmp_path / "figure.html").as_uri())
        page.wait_for_selector(".legend")
        return page

    yield open_figure
    page.close()
    assert not errors


def slide(page, number, share):
    """Drag a slider's grip to this share of its length."""
    grip = page.locator(".slider-grip-rect").nth(number).bounding_box()
    rail = page.locator(".slider-rail-rect").nth(number).bounding_box()
    y = grip["y"] + grip["height"] / 2
    page.mouse.move(grip["x"] + grip["width"] / 2, y)
    page.mouse.down()
    page.mouse.move(rail["x"] + share * rail["width"], y)
    page.mouse.up()


def test_the_explorers_sliders_choose_the_run(show):
    view = ((-4.2, 0.5), (-1, 1.2))
    figure = plot.explorer(
        valley, START, [0.002, 0.04, 0.2], [0, 0.5], n_iter=12, bounds=view, resolution=20
    )
    page, curves = show(figure), set()
    moves = [(None, 0.04, 0), ((1, 1), 0.04, 0.5), ((0, 0), 0.002, 0.5), ((1, 0), 0.002, 0)]
    for move, rate, momentum in moves:
        if move:
            slide(page, *move)
        caption = page.locator(".legendtext")
        expect(caption).to_contain_text([f"rate {rate}, momentum {momentum}:"])
        expect(caption).to_have_count(1)
        (line,) = page.evaluate(LINES)
        expected = heavy_ball(rate, momentum, 12)
        # Plotly leaves out corners that lie on a straight stretch.
        assert np.abs(np.array(line)[:, None] - expected).max(axis=2).min(axis=1).max() < 0.01
        assert line[-1] == pytest.approx(expected[-1], abs=0.01)
        curve = page.locator('.subplot.x2y2 .trace:not([style*="opacity: 0"]) .js-line')
        curves.add(curve.get_attribute("d"))
    assert len(curves) == len(moves)
    # The run with momentum ends further along, where nothing must answer the mouse.
    for momentum, count in ((0, 1), (0.5, 0)):
        page.mouse.move(*page.evaluate(PIXEL, heavy_ball(0.002, momentum, 12)[-1].tolist()))
        expect(page.locator(".hovertext")).to_have_count(count)
    slide(page, 0, 1)
    expect(page.locator(".legendtext")).to_have_text("rate 0.2, momentum 0: diverges")


def test_the_lines_slider_moves_the_line(show):
    run = fitted(GD(0.2), n=2)
    page = show(plot.line(X, Y, run))
    for share, iteration in ((0, 0), (0.5, 1)):
        slide(page, 0, share)
        expect(page.locator(".legendtext").last).to_contain_text(
            f"{run.history.loss[iteration]:.6g}"
        )
        x, y = np.transpose(page.evaluate(LINES)[0])
        assert y == pytest.approx(np.polyval(run.history.path[iteration, ::-1], x), abs=0.02)


def test_the_grids_ticks_keep_apart(show):
    view = ((-1000, 1000), (-1000, 1000))
    figure = plot.grid(valley, START, [0.01, 0.02, 0.03], [0], bounds=view, resolution=5)
    page = show(figure.update_layout(showlegend=True))
    ticks = [tick.bounding_box() for tick in page.locator(".xaxislayer-above text:visible").all()]
    boxes = sorted((tick["x"], tick["x"] + tick["width"]) for tick in ticks)
    assert len(boxes) >= 6
    assert all(left[1] + 5 < right[0] for left, right in pairwise(boxes))


def test_a_tangent_meets_the_axis_below_the_next_iterate(show):
    def square(x):
        return x * x - 2

    page = show(plot.curve(square, find_root(square, 4.0, record_path=True), tangents=1))
    _, tangent, drop = page.evaluate(LINES)
    assert tangent[-1] == pytest.approx([2.25, 0], abs=0.02)
    assert np.array(drop) == pytest.approx(np.array([[2.25, 0], [2.25, 3.0625]]), abs=0.02)
    expect(page.locator(".textpoint text")).to_contain_text(["1", "2"])


def test_labels_stay_text(show):
    label = "<b>a</b> <a href='x'>b</a> </script> $c_1$ &amp; %{x}"
    figure = plot.path(valley, {label: descend(0.01)}, labels=[label] * 2, title=label)
    page = show(figure)
    for part in (".legendtext", ".gtitle", ".xtitle", ".ytitle"):
        expect(page.locator(part).first).to_have_text(label)
    assert "$" not in figure.data[1].name  # a notebook, unlike this page, has MathJax
