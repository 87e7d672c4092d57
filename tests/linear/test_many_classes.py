"""Many classes: their passes, and conjugate gradients with a block for each class."""

import numpy as np
import oracle
import pytest
from checks import check_chunks, check_fit, survey
from glm import assert_optimal, flat, options_for
from helpers import choose_route
from numpy.testing import assert_allclose
from random_fits import LAYOUTS, draw
from scipy import sparse

import gdfast
from gdfast import reference
from gdfast._linear import class_blocks, likelihood
from gdfast._linear.class_blocks import ClassBlocks
from gdfast._linear.class_separation import ClassSeparationCheck
from gdfast._linear.costs import Costs
from gdfast._linear.newton_step import FactoredStep
from gdfast._solvers.monitor import Outcome


def simulate(n=900, d=7, classes=45, strength=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n, d))
    scores = strength * X @ rng.standard_normal((d, classes)) / np.sqrt(d)
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    y[: 3 * classes] = np.arange(3 * classes) % classes
    return X, y


def fit(X, y, **options):
    return gdfast.fit(X, y, loss="multinomial", **options)


@pytest.fixture
def advice(monkeypatch):
    """The kinds of step that fits have used: "pooled", "separate" and "whole"."""
    kinds, advise = set(), ClassBlocks.advise

    def record(self, *arguments):
        found = advise(self, *arguments)
        kind = "pooled" if self.is_pooled else "separate"
        kinds.add("whole" if isinstance(found, FactoredStep) else kind)
        return found

    monkeypatch.setattr(ClassBlocks, "advise", record)
    return kinds


def set_costs(monkeypatch, whole):
    monkeypatch.setattr(class_blocks, "_FEW_PARAMETERS", 0)
    monkeypatch.setattr(Costs, "of", lambda _: Costs(1, 5, whole))


@pytest.mark.parametrize("layout", ["C", "fortran", "slice", "float32", "float32 fortran", "csr"])
@pytest.mark.parametrize(
    ("n", "d", "classes"), [(1, 1, 16), (77, 5, 5), (101, 13, 19), (53, 131, 42), (80, 26, 263)]
)
def test_the_gradient_matches_the_reference(layout, n, d, classes):
    rng = np.random.default_rng(0)
    X = np.round(8 * rng.standard_normal((n, d))) / 8 * (rng.random((n, d)) < 0.5)
    y, weight = np.r_[classes - 1, rng.integers(classes, size=n - 1)], rng.uniform(1, 2, n)
    x = rng.standard_normal((classes, d + 1)) / np.sqrt(d)
    options = {"loss": "multinomial", "sample_weight": weight}
    value, gradient = reference.LinearModel(X, y, **options).loss_and_gradient(x.ravel())
    found = gdfast.loss_and_gradient(LAYOUTS[layout](X), y, x[:, 1:], x[:, 0], **options)
    assert found[0] == pytest.approx(value, rel=1e-13)
    assert_allclose(np.c_[found[2], found[1]].ravel(), gradient, atol=1e-14)


@pytest.mark.parametrize("layout", ["C", "fortran", "csr"])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, options_for("multinomial", 900)])
def test_raw_columns_reach_the_optimum(advice, layout, options):
    X, y = simulate()
    X = (np.cumsum(X, axis=1) + 2) * np.geomspace(0.1, 100, 7)
    model = fit(LAYOUTS[layout](X), y, **options)
    assert_optimal(X, y, model, "multinomial", **options)
    assert "pooled" in advice
    assert model.rank == 7


def test_the_coefficients_and_errors_are_those_of_whole_hessians(advice):
    """Of dependent columns, too, which get the coefficients of smallest norm."""
    X, y = simulate()
    X = np.c_[X, X[:, 0] - X[:, 1], np.ones(len(y))]
    with pytest.warns(UserWarning, match="dependent"):
        model, exact = (fit(X, y, method=m, covariance="classical") for m in ("auto", "newton"))
    assert "pooled" in advice
    assert_allclose(flat(model), flat(exact), atol=1e-7)
    assert_allclose(model.stderr, exact.stderr, rtol=1e-6)


@pytest.mark.parametrize(("whole", "last"), [(35, "whole"), (1e4, "separate")])
def test_long_solves_bring_better_preconditioners(monkeypatch, advice, whole, last):
    set_costs(monkeypatch, whole)
    monkeypatch.setattr(class_blocks, "HESSIANS_PER_FIT", 0.25)
    X, y = simulate(classes=12, strength=30)
    y = np.r_[y[36:], 0:12]
    X = np.r_[X[36:], 5 * X[:12]]
    assert_optimal(X, y, fit(X, y, l2=1e-6), "multinomial", l2=1e-6)
    assert last in advice


@pytest.mark.parametrize("may_factor", [True, False])
@pytest.mark.parametrize("layout", ["C", "csr"])
def test_a_level_that_lacks_a_class_is_separated(monkeypatch, advice, layout, may_factor):
    choose_route(monkeypatch, has_hessian=may_factor)
    set_costs(monkeypatch, 1e4)
    X, y = simulate(classes=18, d=3)
    level = np.arange(len(y)) % 2.0
    assert fit(LAYOUTS[layout](np.c_[X, level]), y).converged
    level[y == 7] = 0
    with pytest.warns(gdfast.ConvergenceWarning):
        model = fit(LAYOUTS[layout](np.c_[X, level]), y)
    assert model.status == "separated"
    assert np.ptp(model.coef, axis=0).argmax() == 3
    assert "pooled" in advice


def test_a_bound_on_the_curvature_spares_the_search_for_separation(monkeypatch):
    """Many rows are all but certain not to be in some class, although an optimum exists."""
    monkeypatch.setattr(ClassSeparationCheck, "_search", lambda *_: pytest.fail("it searched"))
    run, outcomes = likelihood._run, []

    def check_the_rows_too(*arguments):
        solution, check = run(*arguments), arguments[-1]
        x = check.rows.units.coordinates_of(solution.run.x.reshape(45, -1)).ravel()
        outcomes.append(check(x, np.zeros_like(x), True, 1.0, 1e-8))
        return solution

    monkeypatch.setattr(likelihood, "_run", check_the_rows_too)
    X, y = simulate(strength=3)
    X[-1] *= 10
    assert_optimal(X, y, fit(X, y), "multinomial")
    assert outcomes == [Outcome.CONVERGED]


def test_a_class_without_weight(advice):
    X, y = simulate()
    model = fit(X, y, l2=0.01, sample_weight=y != 5)
    kept = fit(X[y != 5], y[y != 5], l2=0.01, method="newton")
    assert advice
    assert model.converged
    assert model.objective == pytest.approx(kept.objective, rel=1e-11)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_threads_change_no_bit(advice, form):
    X, y = simulate(8000)
    X = form(X * (np.abs(X) > 0.5))
    assert len({flat(fit(X, y, n_threads=count)).tobytes() for count in (1, 2, 5)}) == 1
    assert "pooled" in advice


@pytest.mark.skipif(not oracle.IS_AVAILABLE, reason="needs a wider long double")
def test_random_problems(monkeypatch, advice):
    """They have few classes, so the costs are changed to send them this way."""

    def check(seed):
        set_costs(monkeypatch, 35 if seed % 2 else 1e4)
        problem = draw(seed, "multinomial")
        problem.solver = {"method": "auto"}
        problem.model.pop("l1", None)
        return (check_fit if seed % 5 else check_chunks)(problem)

    survey("class blocks", check, 20)
    assert {"pooled", "separate"} <= advice
