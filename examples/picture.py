"""Make the README's picture: the two figures of `newton.py`, side by side.

It needs Plotly, Playwright and `chromium`, and writes descent.png to the current folder.
"""

import shutil

from newton import race, rosenbrock
from playwright.sync_api import sync_playwright

from gdfast import plot

WIDTH, HEIGHT = 450, 360  # of each figure


def main():
    runs = race()
    left = plot.path(rosenbrock, runs, bounds=((-1.5, 1.5), (-0.3, 1.6)))
    left.update_traces(showscale=False, selector="contour")
    right = plot.convergence(runs, optimum=0, log_x=True).update_layout(showlegend=False)
    parts = [
        figure.update_layout(width=WIDTH, height=HEIGHT, margin={"t": 40, "b": 50}).to_html(
            full_html=False, include_plotlyjs=figure is left, config={"staticPlot": True}
        )
        for figure in (left, right)
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 2 * WIDTH, "height": HEIGHT})
        page.set_content(f'<body style="display: flex; margin: 0">{"".join(parts)}</body>')
        page.wait_for_selector(".legend")
        page.screenshot(path="descent.png")
    print("Wrote descent.png")


if __name__ == "__main__":
    main()
