"""Fit the handwritten digits 0 and 1 by least squares, with each method and no tuning.

The data are scikit-learn's copy of the UCI optical digits (Alpaydin and Kaynak): 360 images of 64
raw pixels. Twelve pixels never change and two more depend on each other, so the rank is 51.

With Plotly installed, it also writes sample images and convergence curves to the current folder.
"""

import time
from importlib.util import find_spec

import numpy as np
from sklearn.datasets import load_digits

import gdfast

X, y = load_digits(n_class=2, return_X_y=True)

METHODS = {
    "batch descent": gdfast.GD(momentum=0),
    "momentum": "gd",
    "mini-batch": gdfast.SGD(batch_size=32),
    "SGD": "sgd",
    "Newton": "auto",
}


def timed(function, *args, **options):
    """The result, and the milliseconds that a second call took."""
    function(*args, **options)
    start = time.perf_counter()
    return function(*args, **options), 1000 * (time.perf_counter() - start)


def draw(models, optimum):
    import plotly.express as px

    images = px.imshow(
        X[:16].reshape(-1, 8, 8),
        facet_col=0,
        facet_col_wrap=8,
        color_continuous_scale="gray_r",
        title="The first images, each with its digit and the fitted value",
        height=420,
    )
    fitted = models["Newton"].predict(X)
    for note in images.layout.annotations:
        row = int(note.text.removeprefix("facet_col="))
        note.text = f"{y[row]}: {fitted[row]:.2f}"
    images.update_xaxes(visible=False).update_yaxes(visible=False).update_coloraxes(showscale=False)
    images.write_html("digits-images.html")
    curves = gdfast.plot.convergence(models, optimum=optimum, log_x=True, title="Digits 0 and 1")
    curves.write_html("digits-convergence.html")
    print("\nWrote digits-images.html and digits-convergence.html")


def main():
    A = np.column_stack([np.ones(len(X)), X])
    (solution, *_), milliseconds = timed(np.linalg.lstsq, A, y, rcond=None)
    best = np.mean((A @ solution - y) ** 2)

    print(
        f"{'method':14} {'mean squared error':>18} {'gap':>8} {'iterations':>10} {'ms':>7}  status"
    )
    print(f"{'closed form':14} {best:18.15f} {'':8} {'':10} {milliseconds:7.2f}")
    models = {}
    for name, method in METHODS.items():
        model, milliseconds = timed(gdfast.fit, X, y, method=method)
        models[name] = model
        error = np.mean((model.predict(X) - y) ** 2)
        print(
            f"{name:14} {error:18.15f} {max(error / best - 1, 0):8.0e} {model.n_iter:10d} "
            f"{milliseconds:7.2f}  {model.status}"
        )
    if find_spec("plotly"):
        draw(models, best / 2)  # gdfast's objective is half the mean squared error
    else:
        print("\nFor pictures too, run `pip install plotly`.")


if __name__ == "__main__":
    main()
