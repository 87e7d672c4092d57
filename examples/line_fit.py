"""Fit one line by batch, mini-batch and online updates, and compare them on one loss surface.

It needs Plotly, and writes its figures to the current folder.
"""

import numpy as np

import gdfast
from gdfast import plot

rng = np.random.default_rng(0)
x = rng.uniform(0, 2, 100)
y = 4 + 3 * x + rng.standard_normal(100)

METHODS = {
    "batch": gdfast.GD(learning_rate=0.2),  # one step per pass over the rows
    "mini-batch": gdfast.SGD(learning_rate=0.15, batch_size=10),  # ten steps per pass
    "online": gdfast.SGD(learning_rate=0.03, shuffle=False),  # a step per row, as they arrive
}


def main():
    runs = {
        name: gdfast.fit(x, y, method=method, tol=0, max_iter=100, record_path=True)
        for name, method in METHODS.items()
    }
    exact = gdfast.fit(x, y)
    stream = gdfast.OnlineModel()  # it sees each row once, and needs no rate
    for row, target in zip(x, y, strict=True):
        stream.update(row, target)
    print(f"{'updates':12} {'intercept':>10} {'slope':>10} {'objective':>10}")
    for name, model in {**runs, "stream": stream.result(), "exact": exact}.items():
        print(f"{name:12} {model.intercept:10.6f} {model.coef[0]:10.6f} {model.objective:10.6f}")

    axes = ("intercept", "slope")
    plot.line(x, y, runs).write_html("line-fit.html")
    plot.path((x, y), runs, labels=axes).write_html("line-fit-path.html")
    plot.surface((x, y), runs, labels=axes).write_html("line-fit-surface.html")
    print("\nWrote line-fit.html, line-fit-path.html and line-fit-surface.html")


if __name__ == "__main__":
    main()
