"""Seeded random problems, judged against answers that do not come from gdfast.

GDFAST_TEST_PROBLEMS sets how many go to `fit`. A quarter as many go to each other entry point.
With `-s`, each test prints its counts by outcome.
"""

import faulthandler
import os
from collections import Counter

import numpy as np
import oracle
import pytest
from glm import LOSSES, optimum, options_for, simulate
from helpers import exact_solution, regression
from oracle import Oracle
from random_fits import draw
from random_functions import check_find_root, check_minimize
from verdicts import check_chunks, check_fit, check_groups, check_result, check_stream

from gdfast import reference

pytestmark = pytest.mark.skipif(not oracle.IS_AVAILABLE, reason="needs a wider long double")

COUNT = int(os.environ.get("GDFAST_TEST_PROBLEMS", "500"))
HANG = 600  # seconds for one problem; the usual one takes a hundredth of a second

# Seeds that break a promise, or on which the default method gives up. They are reported as expected
# failures. Rounding decides some of them, so on another processor they may pass.
DAMPED = "gives up on wide data whose ridge is below the damping of the Hessian"
PARALLEL = "stalls on a lasso for classes with columns parallel to nine digits"
UNITS = "misjudges a variable whose units are 1e18 or more from another's"
KNOWN = {
    "fit": dict.fromkeys([1350, 1782, 9173, 18341], DAMPED)
    | {18924: "converges 52 times too early, by conjugate gradients on such data"}
    | dict.fromkeys([6012, 6027], PARALLEL),
    "fit_chunks": {1350: DAMPED},
    "fit_groups": {1350: DAMPED},
    "minimize": dict.fromkeys([1894, 2120, 2912, 3425, 4992], UNITS)
    | {2433: "takes a noisy endless slope in 12 variables for a minimum"},
    "find_root": {2768: UNITS},
}


def survey(name, check, count):
    outcomes, failures = Counter(), {}
    try:
        for seed in range(count):
            faulthandler.dump_traceback_later(HANG, exit=True, file=2)
            try:
                outcomes[str(check(seed).status)] += 1
            except Exception as error:
                failures[seed] = f"{type(error).__name__}: {error}"
    finally:
        faulthandler.cancel_dump_traceback_later()
    print(f"\n{name}: {count} problems, {dict(outcomes.most_common())}, {len(failures)} failed")
    new = [
        f"seed {seed}: {text}" for seed, text in failures.items() if seed not in KNOWN.get(name, ())
    ]
    assert not new, "\n".join(new)
    assert outcomes["converged"] > count / 2
    if failures:
        pytest.xfail("; ".join(f"seed {seed}: {KNOWN[name][seed]}" for seed in failures))


def test_fit():
    survey("fit", lambda seed: check_fit(draw(seed)), COUNT)


def test_fit_chunks():
    survey("fit_chunks", lambda seed: check_chunks(draw(seed)), COUNT // 4)


def test_fit_groups():
    survey("fit_groups", lambda seed: check_groups(draw(seed)), COUNT // 4)


def test_online_least_squares():
    survey("OnlineModel", lambda seed: check_stream(draw(seed, "squared")), COUNT // 4)


def test_minimize():
    survey("minimize", check_minimize, COUNT // 4)


def test_find_root():
    survey("find_root", check_find_root, COUNT // 4)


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
