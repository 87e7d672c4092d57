"""Gaussian peaks of 64 points, against SciPy's `curve_fit`."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from scipy import optimize

import gdfast

BOUNDS = ([0, -5, 0.1, -1], [10, 5, 5, 2])
ACCURACY = 1e-8  # of the sum of squares, which SciPy's defaults reach on these peaks


def check(workloads, x, curves, start, found):
    """A sample of the answers against the optimum. A peak's width may have either sign."""
    for y, params in list(zip(curves, found, strict=True))[:: len(curves) // 50 or 1]:
        best = optimize.curve_fit(workloads.peak, x, y, start, ftol=1e-15, xtol=1e-15)[0]
        ours, least = (np.sum((workloads.peak(x, *p) - y) ** 2) for p in (params, best))
        assert ours <= least * (1 + ACCURACY)


@pytest.mark.parametrize("name", ["gdfast", "curve_fit"])
@pytest.mark.parametrize(("bounds", "target"), [(None, 1.5), (BOUNDS, 8)], ids=["free", "bounds"])
def test_one_peak(race, workloads, bounds, target, name):
    x, curves, start = workloads.peaks(1)
    y, options = curves[0], {"bounds": bounds} if bounds else {}

    def ours():
        return gdfast.curve_fit(workloads.peak, x, y, start, **options).params

    def theirs():
        return optimize.curve_fit(workloads.peak, x, y, start, **options)[0]

    work = "one peak of 64 points" + ", with bounds" * bool(bounds)
    found = race(work, name, ours if name == "gdfast" else theirs, {"all": (target, ())})
    check(workloads, x, curves, start, [found])


@pytest.mark.parametrize("name", ["gdfast", "curve_fit loop"])
def test_many_peaks(race, workloads, name):
    x, curves, start = workloads.peaks(10_000)

    def ours():
        return gdfast.curve_fit(workloads.peak, x, curves, start).params

    def theirs():
        return [optimize.curve_fit(workloads.peak, x, y, start)[0] for y in curves]

    call = ours if name == "gdfast" else theirs
    check(workloads, x, curves, start, race("10,000 peaks", name, call, {"all": (15, ())}))


@pytest.mark.parametrize(("name", "count"), [("10,000 peaks", 10_000), ("gdfast", 100_000)])
def test_ten_times_the_peaks(race, workloads, name, count):
    """Ten times the curves may take twelve times as long."""
    call = partial(gdfast.curve_fit, workloads.peak, *workloads.peaks(count))
    assert race("100,000 peaks", name, call, {"all": (1 / 12, ())}).converged.all()


def test_memory_beyond_the_results(workloads, note):
    x, curves, start = workloads.peaks(100_000)
    extra = []
    for count in (10_000, 100_000):
        part = curves[:count].astype(np.float32)
        tracemalloc.start()
        result = gdfast.curve_fit(workloads.peak, x, part, start)
        kept, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert result.converged.all()
        extra.append((peak - kept) / 1e6)
    note(f"Memory beyond the results, 10,000 and 100,000 peaks: {extra[0]:.1f}, {extra[1]:.1f} MB")
    assert extra[1] < 1.2 * extra[0]
