"""Many small calls, some of which raise, leave no memory behind.

GDFAST_TEST_FITS sets how many; 100000 is the thorough run.
"""

import gc
import os
import sys
import tracemalloc
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pytest
from glm import LOSSES, simulate
from helpers import any_outcome, regression
from scipy import sparse

import gdfast

COUNT = int(os.environ.get("GDFAST_TEST_FITS", "2500"))
X, Y = regression(30, 3)
LABELS = Y > 1


def fail(*_):
    raise KeyError("mine")


def raising(error, call, *arguments, **options):
    def run():
        with pytest.raises(error):
            call(*arguments, **options)

    return run


def calls():
    def fitting(*arguments, **options):
        return lambda: gdfast.fit(*arguments, **options).predict(arguments[0])

    return [
        fitting(X, Y),
        *(fitting(*simulate(loss, 30, 2), loss=loss, l2=0.01) for loss in LOSSES),
        *(
            fitting(X, Y, method=name, max_iter=3)
            for name in ("gd", "sgd", "adam", "bfgs", "lbfgs")
        ),
        fitting(X, Y, l1=0.1, record_path=True, sample_weight=Y * Y),
        fitting(X, Y, covariance="robust"),
        fitting(X[:, [0, 1, 1]], Y),
        fitting(X[:2], Y[:2]),
        fitting(X, X[:, 0] > 0, loss="logistic"),
        fitting(X, Y, method=gdfast.GD(1e30)),
        fitting(sparse.csr_array(X), LABELS, loss="logistic", l1=0.01),
        lambda: gdfast.fit(pd.DataFrame({"x": X[:, 0], "kind": ["a", "b", "c"] * 10}), Y),
        lambda: gdfast.fit_chunks(lambda: [(X, LABELS)] * 2, loss="logistic", l2=0.1),
        lambda: gdfast.fit_groups(X, LABELS, np.arange(30) % 3, loss="logistic", l2=0.1),
        *(
            lambda kind=kind: gdfast.OnlineModel(*kind).update(X, LABELS).update(X[0], 1).result()
            for kind in [(), ("logistic",), ("logistic", gdfast.SGD(0.1, batch_size=4))]
        ),
        raising(ValueError, gdfast.fit, X * [1, np.nan, 1], Y),
        raising(ValueError, gdfast.fit, X, Y * np.inf, method="sgd"),
        raising(ValueError, gdfast.fit, X, -np.abs(Y), loss="poisson"),
        raising(KeyError, gdfast.fit, X, LABELS, loss="logistic", callback=fail, record_path=True),
        raising(KeyError, gdfast.fit, X, Y, method=gdfast.SGD(fail)),
        raising(KeyError, gdfast.minimize, np.square, 1.0, grad=fail),
        lambda: gdfast.minimize(lambda x: x @ x, [1.0, 2.0]),
        lambda: gdfast.find_root(np.cos, 1.0),
    ]


@pytest.mark.slow
def test_small_fits_leak_nothing():
    """All of gdfast's memory comes from Python's allocators, so tracemalloc sees it."""
    kinds = calls()

    def footprint_after(count):
        for call in islice(cycle(kinds), count):
            call()
        gc.collect()
        getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()  # they hold attribute names
        return tracemalloc.get_traced_memory()[0], sys.getrefcount(X), sys.getrefcount(Y)

    tracemalloc.start()
    try:
        with any_outcome():
            before, after = footprint_after(30 * len(kinds)), footprint_after(COUNT)
    finally:
        tracemalloc.stop()
    assert after[1:] == before[1:]
    # NumPy's and Python's caches settle within this, whatever the count.
    assert after[0] - before[0] < 20_000
