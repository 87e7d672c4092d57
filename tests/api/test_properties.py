"""Seeded random problems, judged against answers that do not come from gdfast.

GDFAST_TEST_PROBLEMS sets how many go to `fit`. A quarter as many go to each other entry point.
With `-s`, each test prints its counts by outcome.
"""

from dataclasses import replace

import numpy as np
import oracle
import pytest
from checks import COUNT, check_chunks, check_fit, check_groups, check_result, check_stream, survey
from glm import LOSSES, optimum, options_for, simulate
from helpers import any_outcome, choose_route, exact_solution, regression
from oracle import Oracle, SparseOracle
from random_fits import draw, draw_more
from random_tables import draw_any, draw_frame

import gdfast
from gdfast import reference

pytestmark = pytest.mark.skipif(not oracle.IS_AVAILABLE, reason="needs a wider long double")


def test_fit():
    survey("fit", lambda seed: check_fit(draw_any(seed)), COUNT)


def test_fit_chunks():
    survey("fit_chunks", lambda seed: check_chunks(draw_any(seed)), COUNT // 4)


def test_fit_groups():
    survey("fit_groups", lambda seed: check_groups(draw_any(seed)), COUNT // 4)


@pytest.mark.parametrize(("check", "share"), [(check_fit, 2), (check_chunks, 8), (check_groups, 8)])
def test_more_losses(check, share):
    survey(f"{check.__name__}, more losses", lambda seed: check(draw_more(seed)), COUNT // share)


@pytest.mark.parametrize("seed", [787, 955, 1027, 2123])
def test_a_loss_of_ones_own_whose_null_model_is_rough_or_exact(seed):
    assert check_fit(draw_more(seed)).converged


@pytest.mark.parametrize("seed", [8262, 8529, 8935])
def test_a_lasso_on_tiny_targets(seed):
    assert check_fit(draw_more(seed)).converged


def test_a_faint_lasso_on_counts_that_it_fits_exactly():
    """The zeros end with 1e-16 of the other rows' curvature."""
    assert check_fit(draw_any(11725)).converged
    newton = replace(draw_more(982), solver={"method": "newton"})
    assert check_fit(newton).objective < 1e-25


def test_whole_newton_steps_that_overshoot_a_separation():
    assert not check_fit(draw_more(8750)).converged


def test_online_least_squares():
    survey("OnlineModel", lambda seed: check_stream(draw(seed, "squared")), COUNT // 4)


@pytest.mark.parametrize("check", [check_fit, check_chunks, check_groups])
@pytest.mark.parametrize("seed", [1350, 1782, 9173, 18341, 18924])
def test_wide_data_under_a_ridge_far_below_the_curvature(seed, check):
    assert check(draw(seed)).converged


@pytest.mark.parametrize("check", [check_fit, check_chunks, check_groups])
@pytest.mark.parametrize("seed", [6012, 6027])
def test_a_lasso_for_classes_on_columns_parallel_to_nine_digits(seed, check):
    assert check(draw(seed)).converged


@pytest.mark.parametrize("seed", [1350, 18924])
def test_conjugate_gradients_do_not_overlook_a_faint_ridge(monkeypatch, seed):
    choose_route(monkeypatch, has_hessian=False)
    problem = draw(seed)
    problem.solver = {"method": "auto", "max_iter": 80}
    with any_outcome():
        model = problem.fit()
    truth = problem.oracle()
    gap = model.objective - truth.optimum(truth.parameters(model.coef, model.intercept))
    assert "conjugate gradients" in model.message
    assert model.converged == (gap <= 1e-20 * truth.baseline)


@pytest.mark.parametrize("digits", [5, 7, 9])
@pytest.mark.parametrize("loss", ["squared", "poisson", "multinomial"])
def test_conjugate_gradients_do_not_overlook_nearly_parallel_columns(monkeypatch, loss, digits):
    X, y = simulate(loss, 400, 12)
    best = Oracle(X, y, loss)
    X = X.copy()
    X[:, 1], X[:, 5] = (
        X[:, 0] + X[:, 1] * 10.0**-digits,
        X[:, 4] - X[:, 3] + X[:, 5] * 10.0**-digits,
    )
    choose_route(monkeypatch, has_hessian=False)
    model = gdfast.fit(X, y, loss=loss)
    assert "conjugate gradients" in model.message
    # These columns span what the first ones did, up to their own rounding.
    assert model.objective == pytest.approx(best.optimum(best.zeros), rel=10.0 ** (digits - 15))


@pytest.mark.parametrize(
    ("check", "seed"), [(check_fit, 16604), (check_groups, 1419), (check_chunks, 1911)]
)
def test_huber_fits_that_follow_their_outliers(check, seed):
    assert check(draw_any(seed)).converged


def test_the_oracle_leaves_dependent_levels_alone():
    assert check_fit(draw_any(10045)).converged


def test_the_oracle_keeps_classes_centred_under_a_faint_ridge():
    problem = draw(4547)
    problem.solver = {"method": "auto"}
    assert check_fit(problem).converged


@pytest.mark.parametrize("loss", ["logistic", "multinomial", "poisson"])
@pytest.mark.parametrize("seed", range(4))
def test_the_sparse_oracle_matches_the_dense_one(loss, seed):
    problem = draw_frame(seed, loss)
    X = problem.X[:, np.isin(problem.X, (0, 1)).all(axis=0)]
    dense, found = Oracle(X, problem.y, loss), SparseOracle(X, problem.y, loss)
    assert (found.perfect == dense.perfect).all()
    assert found.optimum(found.zeros) == pytest.approx(dense.optimum(dense.zeros), rel=1e-13)


def test_the_oracle_matches_many_digits():
    X, y = regression()
    X = (X + 1e9) * 2.0 ** np.array([-40, 0, 7, 40])
    found = Oracle(X, y, l2=1e-3)
    assert found.optimum(found.zeros) == pytest.approx(exact_solution(X, y, 1e-3)[2], rel=1e-15)


@pytest.mark.parametrize("loss", LOSSES)
def test_the_oracle_matches_the_reference(loss):
    X, y = simulate(loss)
    options = options_for(loss, len(y))
    found, expected = Oracle(X, y, loss, **options), reference.LinearModel(X, y, loss, **options)
    assert found.optimum(found.zeros) == pytest.approx(optimum(expected)[1], rel=1e-13)


def test_the_oracle_shrinks_orthogonal_columns():
    X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    found = Oracle(X, X @ [2, 0.25], l1=0.5)
    assert found.optimum(found.zeros) == pytest.approx((0.5**2 + 0.25**2) / 2 + 0.5 * 1.5, 1e-15)


def test_the_oracle_finds_the_separated_rows():
    X = np.array([[-1.0], [0], [0], [2]])
    found = Oracle(X, np.array([0, 0, 1, 1]), "logistic")
    assert found.perfect.ravel().tolist() == [True, False, False, True]
    assert found.optimum(found.zeros) == pytest.approx(np.log(2) / 2, rel=1e-15)
    assert not Oracle(X, np.array([0, 1, 1, 0]), "logistic").is_separated


def test_a_fit_just_off_the_optimum_is_caught():
    problem = draw(0)
    problem.X, problem.y = simulate("poisson")
    problem.layout, problem.model, problem.solver = "C", {"loss": "poisson"}, {"method": "auto"}
    model = check_fit(problem)
    model.coef += 1e-5
    with pytest.raises(AssertionError, match="gap"):
        check_result(problem, model)
