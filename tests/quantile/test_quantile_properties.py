"""Random quantile problems, judged by an independent oracle. GDFAST_TEST_PROBLEMS sets how many."""

import os
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from quantile_oracle import Judge
from random_quantiles import draw_case

import gdfast

pytestmark = pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs long doubles")
COUNT = int(os.environ.get("GDFAST_TEST_PROBLEMS", "200"))


def by_fit(case):
    return gdfast.fit(case.X, case.y, loss=gdfast.Quantile(case.level), **case.options)


def by_sparse_rows(case):
    return by_fit(case._replace(X=sp.csr_array(case.X)))


def by_chunks(case):
    options = dict(case.options)
    per_row = {name: options.pop(name) for name in ("sample_weight", "offset") if name in options}
    per_row |= {"X": case.X, "y": case.y}
    parts = np.array_split(np.arange(len(case.y)), min(3, len(case.y)))
    chunks = [{name: values[rows] for name, values in per_row.items()} for rows in parts]
    return gdfast.fit_chunks(lambda: chunks, loss=gdfast.Quantile(case.level), **options)


def is_converged(case, solve):
    """It fails if the fit's claims are false."""
    with warnings.catch_warnings(action="ignore", category=gdfast.ConvergenceWarning):
        model = solve(case)
    judge = Judge(case, model.intercept, model.coef)
    assert judge.is_feasible, case.label
    expected = pytest.approx(judge.objective, rel=1e-12, abs=judge.rounding)
    assert model.objective == expected, case.label
    assert not model.converged or judge.gain() <= judge.allowed, case.label
    return model.converged


def survey(solve, count, rows=None):
    stalled = [seed for seed in range(count) if not is_converged(draw_case(seed, rows), solve)]
    print(f"\n{count:,} problems, of which these stalled: {stalled}")
    assert len(stalled) <= 1 + count / 500


def test_fit():
    survey(by_fit, COUNT)


@pytest.mark.parametrize("solve", [by_sparse_rows, by_chunks])
def test_other_forms_of_the_rows(solve):
    survey(solve, COUNT // 4)


def test_rows_that_stay_sparse(monkeypatch):
    """So few rows would otherwise be made dense."""
    monkeypatch.setattr("gdfast._quantiles.exact._FEW_ENTRIES", 0)
    monkeypatch.setattr("gdfast._quantiles.exact._DENSE_SHARE", np.inf)
    survey(by_sparse_rows, COUNT // 4)


@pytest.fixture
def _with_bands(monkeypatch):
    """Bands are forced on few rows, which the oracle can judge, and where rows often stray."""
    monkeypatch.setattr("gdfast._linear.quantile._FEW_ENTRIES", 0)
    monkeypatch.setattr("gdfast._linear.quantile._ZONE_PER_PARAMETER", 2)


@pytest.mark.slow
@pytest.mark.usefixtures("_with_bands")
@pytest.mark.parametrize("solve", [by_fit, by_sparse_rows, by_chunks])
def test_a_band_gives_the_optimum_of_all_the_rows(solve):
    survey(solve, COUNT // 3, rows=600)


@pytest.mark.usefixtures("_with_bands")
def test_a_tiny_coefficient_that_moves_only_a_far_row_outside_the_band_is_kept():
    assert is_converged(draw_case(10201, rows=600), by_fit)


@pytest.mark.parametrize("seed", [24969, 25283])
def test_an_outlier_at_the_quantile_of_y_does_not_loosen_the_tolerance(seed):
    assert is_converged(draw_case(seed), by_fit)


@pytest.mark.parametrize("seed", [8507, 9072, 20000])
def test_the_proof_holds_for_the_smallest_coefficients_of_dependent_sparse_columns(seed):
    assert is_converged(draw_case(seed), by_sparse_rows)


def test_the_oracle_sees_a_fit_that_is_slightly_off():
    seen = []
    for seed in range(40):
        case = draw_case(seed, rows=50)._replace(options={})
        model = by_fit(case)
        judge = Judge(case, model.intercept, model.coef)
        off = Judge(case, model.intercept + 1e-5 * float(judge.unit), model.coef)
        seen.append(off.gain() > off.allowed)
    assert np.mean(seen) > 0.6  # The others have a range of optima, or an extreme level.
