"""The time of `method="auto"` beside that of the fastest method that a user could have named.

    python benchmarks/choices.py [WORD ...]

It prints the rows whose names hold any of the words, or all of them. A named method counts if it
reaches the same objective, and is given up once it has taken three times as long as "auto".
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from peers import ACCURACY
from problems import likelihood
from scipy import sparse
from timing import best_time, show

import gdfast

METHODS = ("newton", "lbfgs", "bfgs", "gd")


def words(loss, n, d, _):
    rng = np.random.default_rng(0)
    X = sparse.random_array((n, d), density=20 / d, format="csr", rng=rng)
    return X, targets(loss, X @ rng.standard_normal(d) / 3, rng)


def factors(loss, n, d, _):
    rng = np.random.default_rng(0)
    a, b, x = rng.integers(d, size=n), rng.integers(d // 4, size=n), rng.standard_normal(n)
    X = pd.DataFrame({"x": x, "a": pd.Categorical(a), "b": pd.Categorical(b)})
    return X, targets(loss, x + np.sin(a) + np.cos(b), rng)


def features(loss, n, d, _):
    """Random features of a few inputs, on which conjugate gradients are slow."""
    rng = np.random.default_rng(0)
    inputs = rng.random((n, 60))
    X = np.maximum(inputs @ rng.standard_normal((60, d)) / 4, 0)
    return X, targets(loss, 3 * (inputs[:, 0] - inputs[:, 1]), rng)


def targets(loss, z, rng):
    y = z + rng.logistic(size=len(z))
    return {"squared": y, "logistic": y > 0, "multinomial": np.digitize(y, [-2, -1, 0, 1, 2])}[loss]


def cases():
    shapes = [
        (likelihood, 2000, 300),
        (likelihood, 400, 3000),
        (likelihood, 4000, 1200),
        (likelihood, 50_000, 60),
    ]
    shapes += [(words, 20_000, 500), (words, 20_000, 2500), (factors, 30_000, 200)]
    shapes += [(features, 2500, 1800)]
    for loss in ("squared", "logistic", "multinomial"):
        for make, n, d in shapes:
            for kind in ("raw", "standardised") if make is likelihood else (make.__name__,):
                for l2 in (1 / n, 0.1):
                    name = f"{loss}, {n:,} x {d:,}, {kind}, l2 = {l2:.1g}"
                    yield name, partial(make, loss, n, d, kind), {"loss": loss, "l2": l2}


def time_named(fit, method, best, patience):
    """Infinity if the method misses the optimum, or runs out of time or memory."""
    deadline = time.perf_counter() + patience
    try:
        model = fit(method=method, callback=lambda _: time.perf_counter() > deadline)
    except MemoryError:
        return np.inf
    if not (model.converged and model.objective <= best * (1 + ACCURACY)):
        return np.inf
    return best_time(partial(fit, method=method), budget=0)[0]


def main(words):
    warnings.simplefilter("ignore")
    print("| Work | auto | Fastest named | Its time | Ratio |\n" + "| --- " * 5 + "|")
    for name, make, options in cases():
        if not words or any(word in name for word in words):
            fit = partial(gdfast.fit, *make(), **options)
            seconds, model = best_time(fit, budget=0)
            assert model.converged
            # One Hessian of over 6,000 parameters takes seconds, and no callback can cut it short.
            methods = METHODS if model.coef.size <= 6000 else ("lbfgs", "gd")
            times = {k: time_named(fit, k, model.objective, 3 * seconds) for k in methods}
            best = min(times, key=times.get)
            rival = f"{best} | {show(times[best])} | {seconds / times[best]:.2f}"
            rival = rival if times[best] < np.inf else "none is near | |"
            print(f"| {name} | {show(seconds)} | {rival} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
