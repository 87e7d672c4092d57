"""Seeded random functions for `minimize` and `find_root`, whose answers are known by construction.

Each survey draws a quarter of GDFAST_TEST_PROBLEMS. With `-s`, it prints its counts by outcome.
"""

import os
from collections import Counter

import numpy as np
import pytest
from hard_functions import tiny_factor
from random_boxes import check_convex_box, check_hard_box, check_nonconvex_box
from random_functions import (
    check_find_root,
    check_hard_find_root,
    check_hard_minimize,
    check_minimize,
    check_shrinking_minimize,
)

import gdfast

COUNT = int(os.environ.get("GDFAST_TEST_PROBLEMS", "200")) // 4


@pytest.mark.parametrize(
    "check",
    [
        check_minimize,
        check_hard_minimize,
        check_shrinking_minimize,
        check_convex_box,
        check_nonconvex_box,
        check_hard_box,
        check_find_root,
        check_hard_find_root,
    ],
)
def test_survey(check):
    outcomes, failures = Counter(), []
    for seed in range(COUNT):
        try:
            outcomes[str(check(seed).status)] += 1
        except Exception as error:
            failures.append(f"seed {seed}: {type(error).__name__}: {error}")
    print(f"\n{check.__name__}: {COUNT} problems, {dict(outcomes)}, {len(failures)} failed")
    assert not failures, "\n".join(failures)
    assert outcomes["converged"] > COUNT / 3


@pytest.mark.parametrize("seed", [2120, 2912, 3425, 4992])
def test_a_bowl_is_solved_when_its_units_lie_far_apart(seed):
    assert check_minimize(seed).converged


@pytest.mark.parametrize("seed", [1067, 1894, 2433, 2698, 2748])
def test_a_slope_in_odd_units_or_with_coarse_rounding_is_no_minimum(seed):
    assert not check_minimize(seed).converged


def test_differences_that_straddle_a_flat_minimum_do_not_hide_its_gain():
    assert check_hard_minimize(4983).n_iter > 0  # the check itself judges the gap


def test_a_tiny_variable_on_its_way_to_a_bound_gets_its_own_scale():
    assert check_hard_box(630).converged


@pytest.mark.parametrize("seed", [2998, 3493, 4353])
def test_neither_an_unrelated_bound_nor_rounding_makes_an_asymptote_a_minimum(seed):
    assert not check_hard_box(seed).converged


@pytest.mark.parametrize("seed", [1703, 6141, 8151, 9004])
def test_a_level_valley_is_followed_back_to_where_the_run_began(seed):
    assert not check_hard_box(seed).converged


@pytest.mark.parametrize("seed", [2662, 6796, 6924, 11577])
def test_the_rounding_of_far_higher_values_nearby_hides_no_fall(seed):
    assert check_hard_box(seed).n_iter > 0  # The check itself judges the gap.


def test_a_profile_does_not_move_variables_off_their_bounds_by_rounding():
    assert check_convex_box(2423).converged


def test_differences_that_show_no_change_do_not_contradict_a_gradient():
    assert "gradient is wrong" not in check_hard_box(5424).message


def test_a_bowl_does_not_hide_the_slope_of_a_plateau_in_two_variables():
    assert not check_hard_box(378).converged


def test_variables_at_zero_in_huge_units_do_not_hide_a_saddle_at_a_corner():
    assert check_nonconvex_box(975).n_iter > 0


@pytest.mark.parametrize("seed", [1141, 1391])
def test_a_variable_that_rounding_left_beside_zero_hides_no_slope(seed):
    assert check_nonconvex_box(seed).converged


def test_a_tiny_factor_does_not_stop_at_its_bound_of_zero():
    assert check_hard_box(1827).n_iter > 0  # The check itself judges the gap.


@pytest.mark.parametrize(("check", "seed"), [(check_hard_box, 610), (check_nonconvex_box, 1528)])
def test_the_truncation_error_of_differences_is_not_blamed_on_the_gradient(check, seed):
    assert "gradient is wrong" not in check(seed).message


def test_a_variable_with_no_slope_or_curvature_does_not_block_the_way_from_a_saddle():
    assert check_nonconvex_box(706).converged


def test_a_tiny_variable_gets_its_scale_when_half_of_it_lies_across_the_minimum():
    assert check_shrinking_minimize(1399).converged


def test_a_variable_beside_zero_keeps_its_scale_where_the_function_only_rises():
    assert check_nonconvex_box(927).converged


def test_a_root_is_accurate_when_its_units_lie_far_apart():
    assert check_find_root(2768).converged


@pytest.mark.parametrize("seed", [3315, 4284])
def test_a_root_at_the_origin_is_reached_in_few_steps_when_units_lie_far_apart(seed):
    result = check_find_root(seed)
    assert result.converged
    assert result.n_iter < 15


def test_differences_stay_above_the_noise_of_terms_that_cancel():
    assert check_shrinking_minimize(3868).converged


@pytest.mark.parametrize("seed", [154, 316, 582, 1061, 2577, 3337, 4136])
def test_a_tail_that_only_some_profiles_show_is_no_minimum(seed):
    assert not check_hard_minimize(seed).converged


def test_differences_follow_a_variable_that_leaps_towards_the_edge_of_its_domain():
    assert check_shrinking_minimize(721).converged


@pytest.mark.parametrize("seed", [360, 438, 2514])
def test_a_large_saddle_is_left_whichever_variable_bends_and_whatever_is_added(seed):
    assert check_hard_minimize(seed).converged


@pytest.mark.parametrize("method", ["auto", "bfgs", "newton"])
@pytest.mark.parametrize("size", [1e-8, 1e-15, 1e-30, 1e-92])
def test_a_saddle_is_left_from_variables_that_are_almost_zero(size, method):
    def fun(x):
        return 1 + (x[0] - 1) ** 2 + (x[1:] ** 2 + x[1:] ** 4).sum() / 2 - 1.2 * x[1] * x[2]

    def grad(x):
        return np.r_[2 * (x[0] - 1), x[1:] + 2 * x[1:] ** 3 - 1.2 * x[:0:-1]]

    result = gdfast.minimize(fun, [0.5, size, size], grad=grad, method=method)
    assert result.converged
    assert result.fun == pytest.approx(0.99, abs=1e-12)  # where both squares are 0.1


def test_steps_that_leave_the_value_as_it_is_show_neither_a_minimum_nor_a_saddle():
    assert not check_hard_box(1907).converged
    assert check_convex_box(2094).converged
    assert check_convex_box(1972).converged


@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
def test_a_variable_with_a_wrong_scale_hides_no_valley(monkeypatch):
    """Rounding decides where each run ends, so the same problem gets many nearby starts."""
    minimize, rng = gdfast.minimize, np.random.default_rng(0)

    def from_nearby(x0, **options):
        return minimize(x0=x0 * (1 + 1e-12 * rng.standard_normal(len(x0))), **options)

    monkeypatch.setattr(gdfast, "minimize", from_nearby)
    assert not any(check_hard_box(1907).converged for _ in range(20))


@pytest.mark.filterwarnings("ignore::gdfast.ConvergenceWarning")
@pytest.mark.parametrize("seed", [48, 438])
def test_a_plateau_in_a_corner_is_no_minimum(seed):
    """The factor lies just beside its bound, and only a move of both variables shows a fall."""
    rng = np.random.default_rng(seed)
    case = tiny_factor(rng)
    factor, units = rng.choice([0, 0, 1e-60]), 2.0 ** rng.integers(-12, 12, 2)
    result = gdfast.minimize(
        lambda x: case.fun(x / units) + 1,
        [factor, case.start[1]] * units,
        bounds=([0, -30] * units, [100, 100] * units),
    )
    assert not result.converged or result.fun == pytest.approx(case.least + 1)
