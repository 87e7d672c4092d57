"""`gdfast.Loss`: a user's loss gives the fits of the built-in one that it copies."""

import pickle

import numpy as np
import pandas as pd
import pytest
from glm import flat, simulate
from numpy.testing import assert_allclose
from own_losses import Cauchy, Logistic, Poisson, PseudoHuber
from scipy import optimize, sparse

import gdfast
from gdfast import ConvergenceWarning, reference

twins = pytest.mark.parametrize(("own", "name"), [(Logistic(), "logistic"), (Poisson(), "poisson")])


def rows(name, n=300, d=4):
    X, y = simulate(name, n, d)
    return X * np.geomspace(0.1, 50, d) + 3, y * (7 if name == "poisson" else 1)


@twins
@pytest.mark.parametrize(
    "options",
    [
        {"covariance": "HC3", "offset": np.linspace(-1, 1, 300)},
        {"clusters": np.arange(300) % 20, "sample_weight": np.arange(300) % 4 / 3},
        {"l1": 0.02, "l2": 0.01, "standardize": True},
        {"bounds": (0, None), "fit_intercept": False},
        {"method": "lbfgs", "tol": 1e-14},
        {"method": "gd", "tol": 1e-14},
        {"init": "zeros"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_it_gives_the_built_in_fit(own, name, options):
    X, y = rows(name)
    model, expected = (gdfast.fit(X, y, loss=loss, **options) for loss in (own, name))
    assert model.converged
    assert "local" not in model.message
    assert model.loss == own
    assert_allclose(flat(model), flat(expected), 1e-5 if "tol" in options else 1e-7)
    shift = {"offset": options.get("offset")}
    assert_allclose(model.predict(X, **shift), expected.predict(X, **shift), 1e-5)
    if model.stderr is not None:
        assert_allclose(model.cov, expected.cov, 1e-6)
        assert_allclose(
            model.predict_interval(X, **shift), expected.predict_interval(X, **shift), 1e-6
        )
        assert_allclose(model.effects(1).stderr, expected.effects(1).stderr, 1e-5)
        assert model.aic is None
        assert f"{own}" in model.summary()


def test_a_negative_objective_is_reported_as_it_is():
    X, y = rows("poisson")
    model = gdfast.fit(X, y, loss=Poisson())
    value = Poisson().value(y, model.predict_linear(X)).mean()
    assert value < 0
    assert_allclose([model.objective, model.deviance / 600], value, 1e-12)


@twins
def test_paths_and_cross_validation(own, name):
    X, y = rows(name)
    options = {"loss": name, "cv": np.arange(300) % 3, "strengths": 12}
    expected, model = gdfast.fit_cv(X, y, **options), gdfast.fit_cv(X, y, **options | {"loss": own})
    assert model.cv.strengths[0] == pytest.approx(expected.cv.strengths[0], rel=1e-6)
    expected = gdfast.fit_path(X, y, loss=name, strengths=model.cv.strengths)
    assert_allclose(model.cv.path.coef, expected.coef, 1e-6, 1e-9)
    rest = gdfast.fit(X[1::3], y[1::3], loss=own, l1=0.01)
    folds = [(np.arange(1, 300, 3), np.arange(0, 300, 3))]
    found = gdfast.fit_cv(X, y, loss=own, cv=folds, strengths=[0.01], standardize=False)
    assert found.cv.mean == pytest.approx(own.value(y[::3], rest.predict_linear(X[::3])).mean())


@twins
def test_many_rows_wide_rows_and_large_factors(own, name):
    X, y = rows(name, 30_000, 3)
    frame = pd.DataFrame({"x": X[:, 0], "level": np.arange(30_000) % 450})
    wide = sparse.random_array((300, 4000), density=0.01, rng=0, format="csr")
    for table, targets, options in (
        (X, y, {}),
        (frame, y, {"absorb": "level", "covariance": "robust"}),
        (wide, y[:300], {"l2": 1e-3}),
        (wide, y[:300], {"l1": 3e-3}),
    ):
        model, expected = (gdfast.fit(table, targets, loss=loss, **options) for loss in (own, name))
        assert model.converged
        assert_allclose(model.predict(table), expected.predict(table), 1e-5)
        if model.stderr is not None:
            assert model.stderr[0] == pytest.approx(expected.stderr[0], rel=1e-6)


@pytest.mark.parametrize("unit", [1e-100, 1e-9, 1e9, 1e100])
def test_the_unit_of_the_targets_does_not_matter(unit):
    X, y = simulate("squared")
    expected = gdfast.fit(X, y, loss=PseudoHuber(0.1), covariance="robust")
    model = gdfast.fit(X, y * unit, loss=PseudoHuber(0.1 * unit), covariance="robust")
    assert model.converged
    assert_allclose(
        [model.coef / unit, model.stderr / unit], [expected.coef, expected.stderr], 1e-7
    )


@twins
def test_separation_is_diagnosed(own, name):
    X, y = rows(name)
    X[:, 2] = (y == 0) & (np.arange(300) < 40)
    with pytest.warns(ConvergenceWarning, match="column 2"):
        assert gdfast.fit(X, y, loss=own).status == "separated"
    assert gdfast.fit(X, y, loss=own, l2=1e-6).converged


@pytest.mark.parametrize(("own", "y"), [(Poisson(), 0), (Logistic(), 0), (Logistic(), 1)])
@pytest.mark.parametrize("l2", [0, 1])
def test_targets_that_are_all_at_a_limit_are_separated(own, y, l2):
    with pytest.warns(ConvergenceWarning):
        assert gdfast.fit(np.arange(9), np.full(9, y), loss=own, l2=l2).status == "separated"


def test_a_fall_that_never_ends_is_no_minimum():
    class Censored(gdfast.Loss):
        """Exponential waiting times. A negative y is one that had not ended by -y."""

        def value(self, y, z):
            return np.abs(y) * np.exp(z) - (y > 0) * z

        def slope(self, y, z):
            return np.abs(y) * np.exp(z) - (y > 0)

        def curvature(self, y, z):
            return np.abs(y) * np.exp(z)

    y = np.random.default_rng(0).exponential(size=50) * np.where(np.arange(50) < 20, -1, 1)
    for targets, l2 in ((y, 0), (-np.abs(y), 0), (-np.abs(y), 1)):
        with pytest.warns(ConvergenceWarning, match="may have no minimum"):
            assert not gdfast.fit(np.arange(50) < 5, targets, loss=Censored(), l2=l2).converged

    class Middle(Logistic):
        def value(self, y, z):
            return np.where(y == 1, np.exp(z), (z - y) ** 2 / 2)

        def slope(self, y, z):
            return np.where(y == 1, np.exp(z), z - y)

        def curvature(self, y, z):
            return np.where(y == 1, np.exp(z), 1)

    with pytest.warns(ConvergenceWarning, match="may have no minimum"):
        assert gdfast.fit([0, 0, 1, 1], [0, 2, 1, 1], loss=Middle()).status == "stalled"


@pytest.mark.parametrize("method", ["auto", "lbfgs", "gd"])
def test_a_loss_that_is_not_convex_claims_a_local_minimum(method):
    X, y = simulate("squared")
    y[::10] += 30
    model = gdfast.fit(X, y, loss=Cauchy(), method=method, covariance="HC0")
    plain = reference.LinearModel(X, y, Cauchy())
    best = optimize.root(lambda x: plain.loss_and_gradient(x)[1], flat(model), tol=1e-13).x
    assert model.converged
    assert "only a local" in model.message
    assert "only a local" in model.summary()
    assert_allclose(flat(model), best, atol=1e-4 if method == "gd" else 1e-5)
    x, A = flat(model), np.c_[np.ones(len(y)), X]
    halves = np.linalg.solve(plain.hessian(x), A.T * Cauchy().slope(y, A @ x)) / len(y)
    assert_allclose(model.cov, halves @ halves.T, 1e-7)


def test_a_saddle_is_no_minimum():
    X, y = [0, 0, 1, 1], [-0.25, 0.25, -4, 4]
    with pytest.warns(ConvergenceWarning, match="saddle"):
        model = gdfast.fit(X, y, loss=Cauchy(), init=[0, 0], max_iter=100)
    assert model.status == "stalled"
    assert gdfast.fit(X, y, loss=Cauchy(), init=[0, 3]).coef == pytest.approx(15**0.5)


def changed(**methods):
    return type("Mine", (Logistic,), methods)()


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"slope": lambda s, y, z: y - 1 / (1 + np.exp(-z))}, "Mine.slope is not the derivative"),
        ({"curvature": lambda s, y, z: 0.25}, "Mine.curvature is not the derivative of Mine.slope"),
        ({"curvature": lambda s, y, z: z * np.nan}, "Mine.curvature is not the derivative"),
        ({"value": lambda s, y, z: z[:, None]}, "Mine.value must return a real number for each"),
        ({"slope": lambda s, y, z: None}, "Mine.slope must return a real number"),
        ({"slope": lambda s, y, z: np.subtract(z, y, out=y)}, "read-only"),
        ({"value": lambda s, y, z: z - np.log(y)}, "y is 0 at row 1, where"),
    ],
)
def test_mistakes_are_named(methods, message):
    with pytest.raises(ValueError, match=message):
        gdfast.fit([0, 1, 2, 3], [1, 0, 0, 1], loss=changed(**methods))


def test_a_kink_in_the_slope_is_no_mistake():
    class Expectile(gdfast.Loss):
        def value(self, y, z):
            return self.slope(y, z) * (z - y) / 2

        def slope(self, y, z):
            return self.curvature(y, z) * (z - y)

        def curvature(self, y, z):
            return np.where(z < y, 0.9, 0.1)

    X, y = simulate("poisson")
    model = gdfast.fit(X, y, loss=Expectile())
    weight = Expectile().curvature(y, model.predict(X))
    assert_allclose(flat(model), flat(gdfast.fit(X, y, sample_weight=weight)), 1e-9)


def test_a_curvature_that_is_mostly_zero_is_no_mistake():
    class Huber(gdfast.Loss):
        def value(self, y, z):
            return self.slope(y, z) * (z - y - self.slope(y, z) / 2)

        def slope(self, y, z):
            return np.clip(z - y, -1e-3, 1e-3)

        def curvature(self, y, z):
            return np.abs(z - y) < 1e-3

    for seed in range(5):
        X, y = simulate("squared", seed=seed)
        model, expected = (gdfast.fit(X, y, loss=loss) for loss in (Huber(), gdfast.Huber(1e-3)))
        assert model.converged
        assert model.objective == pytest.approx(expected.objective, rel=1e-11)


@pytest.mark.parametrize("method", ["auto", gdfast.SGD(0.001)])
def test_an_error_in_the_loss_reaches_the_caller(method):
    calls = []

    def slope(self, y, z):
        calls.append(None)
        if len(calls) == (40 if method != "auto" else 15):
            raise KeyError("mine")
        return Logistic.slope(self, y, z)

    with pytest.raises(KeyError, match="mine"):
        gdfast.fit(*simulate("logistic"), loss=changed(slope=slope), method=method)


def test_it_sees_blocks_of_the_rows_with_weight():
    sizes = []

    def value(self, y, z):
        assert (y > 0).all()
        sizes.append(len(y))
        return Logistic.value(self, y, z)

    X, y = simulate("logistic", 50_000, 2)
    y, weight = np.where(np.arange(50_000) % 7, 0.1 + 0.8 * y, np.nan), np.arange(50_000) % 7
    assert gdfast.fit(X, y, loss=changed(value=value), sample_weight=weight).converged
    assert max(sizes) < 20_000
    assert len(sizes) < 200


def test_classical_errors_are_refused():
    with pytest.raises(ValueError, match="covariance='robust'"):
        gdfast.fit([1, 2], [0, 1], loss=Logistic(), covariance="classical")


def test_a_file_keeps_the_name_and_no_code(tmp_path):
    X, y = simulate("logistic")
    for loss in (PseudoHuber(), Logistic()):
        model = gdfast.fit(X, y, loss=loss, covariance="robust")
        assert pickle.loads(pickle.dumps(model)).loss == loss
        model.save(tmp_path / "model")
        gdfast.load(tmp_path / "model").save(tmp_path / "model")
        loaded = gdfast.load(tmp_path / "model")
        assert loaded.loss.name == type(loss).__name__
        assert loaded.loss.name in loaded.summary()
        assert (loaded.predict_linear(X) == model.predict_linear(X)).all()
        if isinstance(loss, Logistic):
            with pytest.raises(ValueError, match="keeps no code"):
                loaded.predict(X)
            loaded.loss = loss
        assert (loaded.predict(X) == model.predict(X)).all()
