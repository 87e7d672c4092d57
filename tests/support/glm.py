"""Data for each loss, and optima from plain NumPy."""

import numpy as np
from own_losses import PseudoHuber

import gdfast
from gdfast import reference

LOSSES = ["logistic", "poisson", "gamma", gdfast.Huber(0.5), "multinomial"]
LOSSES += ["probit", gdfast.Tweedie(1.4), gdfast.NegativeBinomial(0.6), PseudoHuber()]


def simulate(loss, n=200, d=4, seed=0, strength=1.0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, d))
    Z = strength * X @ rng.standard_normal((d, 3)) / np.sqrt(d)
    z = Z[:, 0] + 0.3
    if loss == "logistic":
        return X, 1.0 * (rng.logistic(size=n) < z)
    if loss == "probit":
        return X, 1.0 * (rng.normal(size=n) < z)
    if isinstance(loss, gdfast.Tweedie):
        return X, rng.gamma(2.0 * rng.poisson(np.exp(z)), 0.5)
    if isinstance(loss, gdfast.NegativeBinomial):
        return X, 1.0 * rng.poisson(rng.gamma(2, np.exp(z) / 2))
    if loss == "poisson":
        return X, 1.0 * rng.poisson(np.exp(z))
    if loss == "gamma":
        return X, rng.gamma(2, np.exp(z) / 2)
    if loss == "multinomial":
        return X, (Z + rng.gumbel(size=Z.shape)).argmax(axis=1)
    return X, z + 0.5 * rng.standard_t(3, n)


def flat(model):
    return np.column_stack([np.atleast_1d(model.intercept), np.atleast_2d(model.coef)]).ravel()


def options_for(loss, n, seed=1):
    rng = np.random.default_rng(seed)
    options = {"l2": 0.02, "sample_weight": rng.uniform(0.2, 3, n) * (rng.random(n) > 0.1)}
    return options if loss == "multinomial" else options | {"offset": rng.uniform(-1, 1, n)}


def optimum(model, start=None):
    """Damped Newton on the reference's objective. Returns the parameters and the value."""
    x = np.zeros(model.size) if start is None else start
    value, gradient = model.loss_and_gradient(x)
    for _ in range(200):
        H = model.hessian(x)
        spread = np.sqrt(np.where(H.diagonal() > 0, H.diagonal(), 1))
        step = np.linalg.lstsq(H / spread / spread[:, None], gradient / spread, 1e-12)[0] / spread
        step *= H.diagonal() > 0  # an unused intercept stays at zero
        if gradient @ step < max(1e-24 * value, 1e-29 * H.diagonal().max()):  # or is rounding
            return x - step, value
        with np.errstate(all="ignore"):
            while not model.loss_and_gradient(x - step)[0] <= value * (1 + 1e-13):
                step /= 2
        x = x - step
        value, gradient = model.loss_and_gradient(x)
    raise AssertionError("the reference did not converge")


def assert_optimal(X, y, model, loss, tol=1e-12, **options):
    """The objective is the optimum's. For the default tol, so is each coefficient."""
    plain = reference.LinearModel(np.asarray(X, float), y, loss, **options)
    x, best = optimum(plain, flat(model))
    value = plain.loss_and_gradient(flat(model))[0]
    assert model.converged
    assert abs(model.objective - value) <= 1e-12 * value
    assert value - best <= max(tol, 1e-13) * best
    if isinstance(model.method, gdfast.Newton) and loss != "multinomial":
        H = plain.hessian(x)
        errors = np.sqrt(np.linalg.pinv(H, 1e-15, hermitian=True).diagonal() / len(y))
        assert (np.abs(flat(model) - x) <= 1e-7 * np.maximum(np.abs(x), errors)).all()
