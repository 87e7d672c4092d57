"""Other libraries' solvers. Each takes a `reference.LinearModel`, and gives (coef, intercept)."""

import time
import warnings
from functools import partial
from importlib import import_module

import numpy as np
from scipy import linalg
from sklearn import linear_model

import gdfast

ACCURACY = 1e-8
_MODULES = {"glum": "glum", "intelex": "sklearnex.linear_model"}


def value(case, coef, intercept):
    x = np.column_stack([np.atleast_1d(intercept), np.atleast_2d(coef)]).ravel()
    return case.loss_and_gradient(x.astype(float))[0]


def settings(case):
    """The arguments of `gdfast.fit`, but for X and y."""
    return {name: getattr(case, name) for name in ("loss", "l2", "l1", "sample_weight", "offset")}


def by_gdfast(case):
    model = gdfast.fit(
        case.X, case.y, loss=case.loss, l2=case.l2, l1=case.l1, sample_weight=case.sample_weight,
        offset=case.offset,
    )  # fmt: skip
    return model.coef, model.intercept


def optimum(case):
    """gdfast's objective, once NumPy has confirmed that no coordinate can gain anything."""
    coef, intercept = by_gdfast(case)
    x = np.column_stack([np.atleast_1d(intercept), np.atleast_2d(coef)]).ravel()
    best, gradient = case.loss_and_gradient(x)
    bound = case.l1 * case.is_penalised
    excess = np.where(
        x == 0, np.maximum(np.abs(gradient) - bound, 0), gradient + bound * np.sign(x)
    )
    sizes = np.r_[1, np.sqrt(np.ravel((case.X * case.X).mean(axis=0)))]
    assert np.abs(excess.reshape(-1, len(sizes)) / np.maximum(sizes, 1e-300)).max() < 1e-7
    return best


def total_weight(case):
    return len(case.y) if case.sample_weight is None else case.sample_weight.sum()


def fitted(model, case, y=None, weight=None, **more):
    weight = case.sample_weight if weight is None else weight
    more |= {} if weight is None else {"sample_weight": weight}
    model.fit(case.X, case.y if y is None else y, **more)
    return model.coef_, model.intercept_


def normal_equations(case):
    """With no checks, and unless there are weights no copy of X: it is centred afterwards."""
    X, y, n = np.asarray(case.X), case.y, len(case.y)
    if n < X.shape[1]:
        A = X - X.mean(axis=0)
        coef = np.linalg.solve(A @ A.T + (n * case.l2 or 1e-9) * np.eye(n), y - y.mean()) @ A
        return coef, y.mean() - X.mean(axis=0) @ coef
    X = X if X.dtype.kind == "f" else X.astype(float)
    if case.sample_weight is None:
        sums, y_mean, products = np.ones(n) @ X, y.sum() / n, X.T @ X
    else:
        weight, n = case.sample_weight, case.sample_weight.sum()
        A = X * np.sqrt(weight)[:, None]
        sums, y_mean, products, y = weight @ X, weight @ y / n, A.T @ A, weight * y
    means = sums / n
    if case.l2:
        products.flat[:: len(products) + 1] += n * case.l2
    coef = np.linalg.solve(products - means[:, None] * sums, y @ X - sums * y_mean)
    return coef, y_mean - means @ coef


def pivoted_qr(case):
    X, y = np.asarray(case.X), case.y
    means = X.mean(axis=0)
    coef = linalg.lstsq(X - means, y - y.mean(), cond=1e-12, lapack_driver="gelsy")[0]
    return coef, y.mean() - means @ coef


def ridge(case):
    alpha = case.l2 * total_weight(case) or 1e-10
    return fitted(linear_model.Ridge(alpha=alpha, solver="cholesky"), case)


def by_scikit_learn(solver, case, tol, module="sklearn"):
    models = import_module(f"{module}.linear_model")
    options = {"tol": tol, "max_iter": 5000 if np.prod(case.X.shape) < 1e6 else 300}
    if case.loss == "squared":
        model = models.Lasso(case.l1, precompute=len(case.y) > case.X.shape[1], **options)
    elif case.loss in ("poisson", "gamma"):
        family = models.PoissonRegressor if case.loss == "poisson" else models.GammaRegressor
        model = family(alpha=case.l2, solver=solver, **options)
    else:
        strength = 1 / (total_weight(case) * (case.l1 or case.l2)) if case.l1 or case.l2 else np.inf
        # liblinear penalises its intercept, less so the larger that column is.
        options |= {"intercept_scaling": 1000} if solver == "liblinear" else {}
        model = models.LogisticRegression(
            C=strength, l1_ratio=bool(case.l1), solver=solver, **options
        )
    if case.offset is None:
        return fitted(model, case)
    exposure = np.exp(case.offset)
    weight = exposure * (1 if case.sample_weight is None else case.sample_weight)
    model.alpha *= total_weight(case) / weight.sum()
    return fitted(model, case, case.y / exposure, weight)


def by_glum(case, tol=1e-4):
    family = {"squared": "normal", "logistic": "binomial"}.get(case.loss, case.loss)
    model = import_module("glum").GeneralizedLinearRegressor(
        alpha=case.l1 or case.l2, l1_ratio=int(case.l1 > 0), family=family, gradient_tol=tol
    )
    return fitted(model, case, offset=case.offset)


def by_skglm(case, tol):
    skglm = import_module("skglm")
    model = skglm.Lasso if case.loss == "squared" else skglm.SparseLogisticRegression
    return fitted(model(case.l1, tol=tol, max_iter=10, max_epochs=50), case)


DIRECT = {
    "NumPy normal equations": normal_equations,
    "intelex": lambda case: fitted(
        import_module("sklearnex.linear_model").LinearRegression(), case
    ),
    "Ridge cholesky": ridge,
    "SciPy gelsy": pivoted_qr,
    "glum": by_glum,
    "LinearRegression": lambda case: fitted(linear_model.LinearRegression(), case),
}
ITERATIVE = {
    **{
        solver: partial(by_scikit_learn, solver)
        for solver in ("newton-cholesky", "lbfgs", "newton-cg", "liblinear", "Lasso")
    },
    "intelex": partial(by_scikit_learn, "lbfgs", module="sklearnex"),
    "glum": by_glum,
    "skglm": by_skglm,
}


def accurate_call(solve, is_accurate, has_tolerance, patience):
    """The call with the loosest tolerance that is accurate, or None.

    The search ends once a call has missed and taken longer than `patience` seconds, with a little
    to spare for a cold start. A call that takes several times as long is not worth timing either.
    """
    for tol in 10.0 ** -np.arange(2, 13) if has_tolerance else [None]:
        call, started = partial(solve, tol) if has_tolerance else solve, time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore"):
                answer = call()
        except np.linalg.LinAlgError:
            return None
        seconds = time.perf_counter() - started
        if is_accurate(answer):
            return call if seconds < 4 * patience + 1 else None
        if seconds > 1.5 * patience + 0.05:
            break
    return None


def peer_call(name, case, best, patience, given=None):
    """`given` is the case in the form that the peer gets, if that is another."""
    is_direct = case.loss == "squared" and not case.l1
    solve = partial((DIRECT if is_direct else ITERATIVE)[name], given or case)
    if name in _MODULES:  # so that the import is not taken for the peer's time
        import_module(_MODULES[name])
    if name == "skglm":
        solve(1e3)  # it compiles on first use
    limit = best * (1 + ACCURACY) + 1e-16 * np.var(case.y)
    return accurate_call(solve, lambda found: value(case, *found) <= limit, not is_direct, patience)
