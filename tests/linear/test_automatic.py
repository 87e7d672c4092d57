"""First-order methods with no tuning."""

import numpy as np
import pytest
from helpers import any_outcome, exact_solution, objective, regression
from sklearn.datasets import load_digits

import gdfast
from gdfast import GD, SGD, Adam

MARKS = {"auto": 1e-12, "gd": 1e-8, "sgd": 1e-3, "bfgs": 2e-12, "lbfgs": 2e-12}
METHODS = [
    GD(),
    gdfast.BFGS(),
    gdfast.LBFGS(),
    GD(momentum=0),
    GD(momentum=0.9),
    GD(momentum=0.9, nesterov=True),
    GD(reduction="sum"),
    SGD(),
    SGD(shuffle=False),
    SGD(batch_size=16),
    SGD(batch_size=16, momentum=0.9, reduction="sum"),
    SGD(average=True),
    Adam("auto"),
    Adam("auto", batch_size=16),
]


@pytest.mark.parametrize("method", MARKS)
def test_digits(method):
    X, y = load_digits(n_class=2, return_X_y=True)
    model = gdfast.fit(X, y, method=method)
    assert model.converged
    assert np.mean((model.predict(X) - y) ** 2) == pytest.approx(
        0.006739407044094, rel=MARKS[method]
    )


@pytest.mark.parametrize("method", ["gd", "sgd", "bfgs", "lbfgs"])
@pytest.mark.parametrize("name", ["diamonds", "ames"])
def test_real_data(real_data, name, method):
    X, y, _ = real_data.load(name)
    model = gdfast.fit(X, y, method=method)
    assert model.converged
    gap = objective(X, y, model.coef, model.intercept) / real_data.OPTIMUM[name] - 1
    assert gap <= MARKS[method]


def awkward(kind):
    X, y = regression(300, 4)
    rng, options = np.random.default_rng(2), {}
    if kind == "units":
        X, y = (X + 50) * [1e-6, 1, 1e3, 1e9], 1e-4 * y + 7
    elif kind == "outlier":
        X[5] *= 1e4
    elif kind == "rare dummy":
        X[:, 0] = np.arange(300) == 3
    elif kind == "sorted":
        X, y = X[np.argsort(y)], np.sort(y)
    elif kind == "weights":
        options = {"sample_weight": rng.pareto(1, 300) * (rng.random(300) > 0.5), "l2": 0.01}
    elif kind == "dependent":
        X[:, 3], X[:, 2], options = 100 * X[:, 0], 5, {"l2": 1e-3}
    elif kind == "wide":
        X, y, options = *regression(10, 25), {"l2": 0.1, "init": "random"}
    return X, y, options


@pytest.mark.parametrize("method", METHODS, ids=repr)
@pytest.mark.parametrize(
    "kind", ["units", "outlier", "rare dummy", "sorted", "weights", "dependent", "wide"]
)
def test_never_rises_and_tells_the_truth(kind, method):
    X, y, options = awkward(kind)
    l2, weight = options.get("l2", 0), options.get("sample_weight")
    with any_outcome():
        model = gdfast.fit(X, y, method=method, **options)
    assert (np.diff(model.history.loss) <= 1e-11 * model.history.loss[:-1]).all()
    gap = objective(X, y, model.coef, model.intercept, l2, weight)
    gap = gap / exact_solution(X, y, l2, weight)[2] - 1
    assert not model.converged or gap <= (1e-4 if isinstance(method, SGD | Adam) else 1e-9)
    is_default = method in (GD(), SGD(), gdfast.BFGS(), gdfast.LBFGS())
    assert model.converged or not (is_default or kind in ("units", "rare dummy", "weights"))
    assert (model.rank, model.dependent_columns) == (None, None)


def test_the_chosen_settings_are_reported():
    model = gdfast.fit(*regression(), method="gd")
    assert model.method.learning_rate == model.history.learning_rate[-1]
    assert model.method.nesterov
    assert "standardised" in model.message
    assert gdfast.fit(*regression()).method == gdfast.Newton()


@pytest.mark.parametrize("method", [GD("backtracking"), SGD("backtracking", batch_size=8)])
@pytest.mark.parametrize("scale", [1e-4, 1, 1e4])
def test_backtracking_finds_its_own_scale(method, scale):
    X, y = regression()
    model = gdfast.fit(X * scale, y, method=method, fit_intercept=False, tol=1e-3)
    assert model.converged
    assert (np.diff(model.history.loss) <= 0).all()
    assert model.objective <= exact_solution(X, y, fit_intercept=False)[2] * (1 + 1e-3)
