"""Seeded random problems with strengths per column, bounds and paths, judged by the oracle.

Each survey draws a quarter of GDFAST_TEST_PROBLEMS. With `-s`, it prints its counts by outcome.
"""

import warnings
from dataclasses import replace

import numpy as np
import oracle
import pytest
from checks import COUNT, check_fit, check_result, survey
from random_fits import draw, pick

import gdfast

pytestmark = pytest.mark.skipif(not oracle.IS_AVAILABLE, reason="needs a wider long double")


def draw_plain(seed):
    """Without its penalty, and with each column's spread and a size for its coefficient."""
    problem, rng = draw(seed), np.random.default_rng([seed, 1])
    model = {name: v for name, v in problem.model.items() if name not in ("l1", "l2")}
    problem = replace(problem, model=model, solver={"method": "auto"})
    sizes = np.abs(problem.X).max(axis=0)
    if not 1e-30 < sizes.max(initial=1) < 1e30 or not 1e-30 < np.abs(problem.y).max() + 1e-9 < 1e30:
        return draw_plain(seed + 10**6)  # Products of strengths and units must not overflow.
    if sizes.min(where=sizes > 0, initial=1) < 1e-30 or 0 < np.abs(problem.y).max() < 1e-30:
        return draw_plain(seed + 10**6)
    spreads = np.where(problem.X.std(axis=0) > 0, problem.X.std(axis=0), 1)
    is_residual = model["loss"] == "squared" or isinstance(model["loss"], gdfast.Huber)
    return problem, rng, spreads, (problem.y.std() or 1) if is_residual else 1


def check_some_columns(seed):
    problem, rng, spreads, unit = draw_plain(seed)
    counts = problem.y.mean() or 1 if problem.model["loss"] == "poisson" else 1
    for name in pick(rng, [["l1"], ["l2"], ["l1", "l2"]]):
        size = counts * (spreads * unit if name == "l1" else spreads**2)
        is_used = rng.random(len(spreads)) < pick(rng, [0.4, 0.8])
        problem.model[name] = size * is_used * 10.0 ** rng.integers(-5, 1, len(spreads))
    return check_fit(problem)


def check_bounds(seed):
    problem, rng, spreads, unit = draw_plain(seed)
    ends = np.sort(
        rng.choice([-np.inf, -1, -0.1, 0, 0, 0.05, 2, np.inf], (2, len(spreads))), axis=0
    )
    lower, upper = np.minimum(ends[0], 0.05), np.maximum(ends[1], -0.1)
    if rng.random() < 0.4:
        lower, upper = np.zeros(len(spreads)), np.full(len(spreads), np.inf)
    is_far = np.abs(problem.X).max(axis=0) > 30 * spreads  # A forced effect would overflow there.
    lower, upper = np.minimum(lower, np.where(is_far, 0, 1)), np.maximum(upper, -1.0 * ~is_far)
    lower, upper = lower * unit / spreads, upper * unit / spreads
    with warnings.catch_warnings(action="ignore"):
        model = problem.fit(bounds=(lower, upper))
    assert ((lower <= model.coef) & (model.coef <= upper)).all()
    truth = problem.oracle()
    if model.status == "separated":
        assert truth.is_separated, "separated, but an optimum exists"
        return model
    assert model.converged, f"gave up: {model.message}"
    x = truth.parameters(model.coef, model.intercept)
    value, side = truth.value(x), np.zeros(x.shape)
    side[:, 1:] = 1 * (model.coef == lower) - (model.coef == upper)
    is_held = np.c_[
        np.zeros(len(x), bool), np.atleast_2d((model.coef == lower) | (model.coef == upper))
    ]
    allowed = (
        1e-12 * max(value, 1e-8 * truth.baseline) + truth.rounding(model.coef, model.intercept)[0]
    )
    _, slope, bend = truth.terms(truth.A @ x.T)
    inward = -side * ((truth.weight * slope).T @ truth.A)
    curvature = (truth.weight * np.maximum(bend, np.abs(slope) * 1e-8)).T @ truth.A**2
    assert (np.maximum(inward, 0) ** 2 <= 2 * allowed * curvature).all(), "a bound holds it back"
    if truth.baseline and not truth.is_separated:
        gap = value - truth.optimum_of_the_rest(x, is_held)
        assert gap <= allowed, f"converged with a gap of {gap / allowed:.3g} times the promise"
    return model


def check_path(seed):
    problem, rng, *_ = draw_plain(seed)
    mix = dict(zip(("l1", "l2"), pick(rng, [(1, 0), (1, 0), (0, 1), (1, 1)]), strict=True))
    options = {"strengths": pick(rng, [4, 30]), "standardize": bool(rng.random() < 0.6)}
    with warnings.catch_warnings(action="ignore"):
        path = gdfast.fit_path(problem.table, problem.y, **problem.model | mix | options)
    for k in (rng.integers(len(path)), -1):
        point = path[k]
        penalty = {"l1": point.details.l1, "l2": point.details.l2}
        check_result(replace(problem, model=problem.model | penalty), point)
    return point


@pytest.mark.parametrize("check", [check_some_columns, check_bounds, check_path])
def test_survey(check):
    survey(check.__name__, check, COUNT // 4)


@pytest.mark.parametrize(
    ("check", "seed"),
    [(check_bounds, seed) for seed in (165, 1134, 1800, 2587, 2608)] + [(check_some_columns, 2136)],
)
def test_free_columns_that_outnumber_the_rows_do_not_run_away(check, seed):
    check(seed)


@pytest.mark.parametrize("seed", [128, 367, 540, 982, 1194, 1313])
def test_paths_on_awkward_data(seed):
    check_path(seed)
