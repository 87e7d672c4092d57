"""The time and the peak memory of each feature, at a usual size and at ten times that size.

    python benchmarks/growth.py [WORD ...]

It prints the rows whose names hold any of the words, or all of them. The memory is what the call
allocates, as tracemalloc sees it, and leaves out the data.
"""

import sys
import tracemalloc
import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
from problems import columns, likelihood
from timing import best_time, show

import gdfast
from gdfast.sklearn import GDRegressorCV

LOSSES = {  # the loss, and the kind of target that it gets
    "Tweedie": (gdfast.Tweedie(1.5), "poisson"),
    "negative binomial": (gdfast.NegativeBinomial(), "gamma"),
    "probit": ("probit", "logistic"),
    "quantile": (gdfast.Quantile(0.9), "squared"),
    "logistic": ("logistic", "logistic"),
    "squared": ("squared", "squared"),
}


def on_arrays(function, name, rows=40_000, columns=13, **options):
    loss, kind = LOSSES[name]
    X, y = likelihood(kind, rows, columns, "raw")
    y = np.round(3 * y) if name == "negative binomial" else y
    return partial(function, X, y, loss=loss, **options)


def cross_validation(name, rows=10_000, columns=13, folds=5):
    return on_arrays(gdfast.fit_cv, name, rows, columns, cv=folds)


def by_estimator(X, y, loss):
    return GDRegressorCV(loss=loss).fit(X, y).result_


def in_chunks(X, y, loss):
    chunks = [(X[k : k + 20_000], y[k : k + 20_000]) for k in range(0, len(y), 20_000)]
    return gdfast.fit_chunks(lambda: chunks, loss=loss)


def on_dask(X, y, loss):
    return gdfast.fit_cv(da.from_array(X, (20_000, -1), name=False), y, loss=loss)


def in_groups(name, groups):
    return on_arrays(gdfast.fit_groups, name, 80 * groups, 3, groups=np.arange(80 * groups) // 80)


def many_classes(classes):
    rng = np.random.default_rng(0)
    Z, X = columns(20_000, 13, False, rng)
    scores = Z @ rng.standard_normal((13, classes)) / 4 + rng.gumbel(size=(len(Z), classes))
    return partial(gdfast.fit, X, scores.argmax(axis=1), loss="multinomial", l2=1 / len(X))


def panel(formula, loss="squared", rows=150_000, levels=700):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(rows, 2)), columns=["x", "z"])
    table["a"], table["b"] = rng.integers(levels, size=rows), rng.integers(60, size=rows)
    table["y"] = rng.poisson(np.exp(2 + table["x"] + np.sin(table["a"]) / 2))
    return partial(gdfast.fit_formula, formula, table, loss=loss, clusters="b")


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def decays(curves=1, points=40):
    rng, t = np.random.default_rng(0), np.linspace(0, 5, points)
    y = decay(t, *rng.uniform(1, 2, (3, curves, 1))) + rng.normal(0, 0.02, (curves, points))
    return partial(gdfast.curve_fit, decay, t, y.squeeze(), [1, 1, 0])


def in_a_box(variables):
    centre, weights = np.sin(np.arange(variables)), np.linspace(1, 30, variables)

    def both(x):
        return weights @ np.cosh(x - centre), weights * np.sinh(x - centre)

    return partial(gdfast.minimize, both, np.full(variables, 0.1), grad=True, bounds=(0, 0.5))


def cases():
    """Each has a name, a maker of the call, the argument that grows, and its usual value."""
    for name in list(LOSSES)[:4]:
        yield name, partial(on_arrays, gdfast.fit, name), "rows", 40_000
        yield name, partial(on_arrays, gdfast.fit, name), "columns", 13
        yield f"{name}, chunks", partial(on_arrays, in_chunks, name), "rows", 40_000
        yield f"{name}, groups", partial(in_groups, name), "groups", 100
    for name in ("squared", "logistic", "Tweedie"):
        for size in ("rows", 10_000), ("columns", 13), ("folds", 5):
            yield f"fit_cv, {name}", partial(cross_validation, name), *size
    yield "fit_cv, Dask", partial(on_arrays, on_dask, "squared"), "rows", 40_000
    yield "GDRegressorCV", partial(on_arrays, by_estimator, "squared"), "rows", 40_000
    yield "bounds", partial(on_arrays, gdfast.fit, "logistic", bounds=(0, None)), "columns", 13
    yield "multinomial", many_classes, "classes", 12
    for loss in ("squared", "poisson"):
        for size in ("rows", 150_000), ("levels", 700):
            yield f"two absorbed factors, {loss}", partial(panel, "y ~ x + z | a + b", loss), *size
    yield "splines and interactions", partial(panel, "y ~ bs(x, df=5) * z | a"), "rows", 50_000
    yield "curve_fit", decays, "curves", 1000
    yield "curve_fit", decays, "points", 30_000
    yield "minimize in a box", in_a_box, "variables", 300


def measure(call):
    seconds, result = best_time(call, budget=0)
    assert np.all(result.converged), result
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return seconds, peak / 1e6


def main(words):
    warnings.simplefilter("ignore")
    print("| Work | Size | Time | At ten times | Ratio | Memory | At ten times |")
    print("| --- " * 7 + "|")
    for name, make, argument, size in cases():
        if not words or any(word in name for word in words):
            (small, low), (large, high) = (measure(make(**{argument: k * size})) for k in (1, 10))
            times = f"{show(small)} | {show(large)} | {large / small:.1f}"
            memory = f"{low:.1f} MB | {high:.1f} MB"
            print(f"| {name} | {size:,} {argument} | {times} | {memory} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
