"""Tweedie, negative binomial, probit and a user's loss, against the libraries that have them."""

from functools import lru_cache, partial

import numpy as np
import pytest
from peers import ACCURACY, accurate_call, by_gdfast, optimum, peer_call, value
from problems import columns, likelihood
from scipy.special import expit
from sklearn.linear_model import TweedieRegressor

import gdfast
from gdfast import NegativeBinomial, Tweedie, reference

N, D = 500_000, 30
PATIENCE = 30  # seconds


@lru_cache(maxsize=1)
def problem(loss, kind):
    """statsmodels has no ridge, so the losses that it races have none."""
    rng = np.random.default_rng([N, D])
    Z, X = columns(N, D, kind == "standardised", rng)
    z = Z @ rng.standard_normal(D) / np.sqrt(D)
    if loss == "probit":
        return reference.LinearModel(X, 1.0 * (z + rng.standard_normal(N) > -0.3), loss)
    if isinstance(loss, Tweedie):
        y = rng.gamma(2.0 * rng.poisson(0.2 * np.exp(z / 3)), 500)
    else:
        y = 1.0 * rng.poisson(np.exp(z / 3) * rng.gamma(2, 0.5, N))
    return reference.LinearModel(X, y, loss, l2=0 if loss == NegativeBinomial() else 1 / N)


def by_scikit_learn(solver, case, tol):
    model = TweedieRegressor(power=case.loss.power, alpha=case.l2, solver=solver, tol=tol)
    model.fit(case.X, case.y)
    return model.coef_, model.intercept_


def by_glum(case, tol):
    glum = pytest.importorskip("glum")
    if isinstance(case.loss, Tweedie):
        family = glum.TweedieDistribution(case.loss.power)
    else:
        family = glum.NegativeBinomialDistribution(case.loss.dispersion)
    model = glum.GeneralizedLinearRegressor(alpha=case.l2, family=family, gradient_tol=tol)
    model.fit(case.X, case.y)
    return model.coef_, model.intercept_


def by_statsmodels(method, case, tol):
    models = pytest.importorskip("statsmodels.discrete.discrete_model")
    kind = models.Probit if case.loss == "probit" else models.NegativeBinomial
    model = kind(case.y, np.c_[np.ones(N), case.X], check_rank=False)
    stopping = {"tol" if method == "newton" else "gtol": tol, "maxiter": 300}
    found = model.fit(method=method, disp=0, skip_hessian=True, **stopping).params
    return found[1 : D + 1], found[0], *found[D + 1 :]


PEERS = {
    "newton-cholesky": partial(by_scikit_learn, "newton-cholesky"),
    "lbfgs": partial(by_scikit_learn, "lbfgs"),
    "glum": by_glum,
    "statsmodels newton": partial(by_statsmodels, "newton"),
    "statsmodels bfgs": partial(by_statsmodels, "bfgs"),
}
STATSMODELS = ["statsmodels newton", "statsmodels bfgs"]
WORK = {  # the loss, the target and the peers
    "Tweedie 1.5": (Tweedie(1.5), 15, ["newton-cholesky", "lbfgs", "glum"]),
    "negative binomial, dispersion given": (NegativeBinomial(0.5), 15, ["glum"]),
    "negative binomial, dispersion estimated": (NegativeBinomial(), 50, STATSMODELS),
    "probit": ("probit", 30, STATSMODELS),
}


@pytest.mark.parametrize(
    ("work", "kind", "name"),
    [
        (work, kind, name)
        for work, (_, _, peers) in WORK.items()
        for kind in ("raw", "standardised")
        for name in ("gdfast", *peers)
    ],
)
def test_fit(race, work, kind, name):
    loss, target, _ = WORK[work]
    case = problem(loss, kind)
    fitted = gdfast.fit(case.X, case.y, loss=loss, l2=case.l2).loss
    settled = reference.LinearModel(case.X, case.y, fitted, l2=case.l2)
    best = optimum(settled)

    def is_accurate(found):
        # The likelihood is flat to second order, so this leaves it about as near as ACCURACY.
        is_near = len(found) == 2 or abs(found[2] / fitted.dispersion - 1) < 10 * ACCURACY**0.5
        return is_near and value(settled, *found[:2]) <= best * (1 + ACCURACY)

    call = partial(by_gdfast, case)
    if name != "gdfast":
        call = accurate_call(partial(PEERS[name], case), is_accurate, True, PATIENCE)
    if call is None:
        pytest.skip(f"{name} does not reach the optimum")
    assert is_accurate(race(f"{work}, {N:,} x {D}, {kind}", name, call, {"all": (target, ())}))


class Logistic(gdfast.Loss):
    def value(self, y, z):
        return np.logaddexp(0, z) - y * z

    def slope(self, y, z):
        return expit(z) - y

    def curvature(self, y, z):
        p = expit(z)
        return p * (1 - p)


@pytest.mark.parametrize("name", ["gdfast", "newton-cholesky", "lbfgs", "newton-cg"])
@pytest.mark.parametrize("kind", ["raw", "standardised"])
def test_own_loss(race, kind, name):
    X, y = likelihood("logistic", 200_000, 100, kind)
    case, own = (
        reference.LinearModel(X, y, loss, l2=1 / len(y)) for loss in ("logistic", Logistic())
    )
    best = optimum(case)
    call = partial(by_gdfast, own) if name == "gdfast" else peer_call(name, case, best, 3)
    if call is None:
        pytest.skip(f"{name} does not reach the optimum")
    found = race(f"a user's logistic loss, 200,000 x 100, {kind}", name, call, {"all": (2, ())})
    assert value(case, *found) <= best * (1 + 10 * ACCURACY)
