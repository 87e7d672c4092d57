"""Draw the table of ratios in docs/performance.md as docs/ratios.png.

It needs Plotly, Playwright and `chromium`.
"""

import re
import shutil
from pathlib import Path

import plotly.graph_objects as go
from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent.parent / "docs"
ROW = re.compile(r"^\| ([^|]+) \| [^|]+ \| ([^|]+) \| [^|]+ \| ([\d.]+)x \|$", re.MULTILINE)
TICKS = [1, 2, 5, 10, 20, 50, 100]


def main():
    rows = ROW.findall((DOCS / "performance.md").read_text(encoding="utf-8").replace("`", ""))
    works, peers, ratios = zip(*rows, strict=True)
    size = {"width": 900, "height": 70 + 23 * len(rows)}
    bars = go.Bar(
        x=[float(ratio) - 1 for ratio in ratios],
        y=works,
        base=1,
        orientation="h",
        text=[f"{ratio}x {peer}" for ratio, peer in zip(ratios, peers, strict=True)],
        textposition="outside",
    )
    figure = go.Figure(bars).update_layout(template="plotly_white", margin={"t": 10}, **size)
    figure.update_yaxes(autorange="reversed")
    figure.update_xaxes(
        type="log", range=[0, 3], tickvals=TICKS, title="the fastest peer's time over gdfast's"
    )
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport=size)
        plot = figure.to_html(full_html=False, config={"staticPlot": True})
        page.set_content(f'<body style="margin: 0">{plot}</body>')
        page.wait_for_selector(".bartext")
        page.screenshot(path=DOCS / "ratios.png")


if __name__ == "__main__":
    main()
