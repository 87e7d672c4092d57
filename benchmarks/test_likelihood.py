"""Likelihood losses and l1 penalties, against each peer's best solver at its loosest tolerance."""

import time
import warnings
from functools import lru_cache, partial

import numpy as np
import pytest
from problems import likelihood
from sklearn import linear_model

import gdfast
from gdfast import reference

ACCURACY = 1e-8
PATIENCE = 5  # seconds; a peer that is still short of the optimum by then is not the fastest


def by_scikit_learn(solver, case, tol, module=linear_model):
    n, options = len(case.y), {"tol": tol, "max_iter": 5000 if case.X.size < 1e6 else 300}
    if case.loss == "squared":
        model = module.Lasso(case.l1, precompute=True, copy_X=False, **options)
    elif case.loss == "poisson":
        model = module.PoissonRegressor(alpha=case.l2, solver=solver, **options)
    else:
        strength = 1 / (n * (case.l1 or case.l2)) if case.l1 or case.l2 else np.inf
        # liblinear penalises its intercept, less so the larger that column is.
        options |= {"intercept_scaling": 1000} if solver == "liblinear" else {}
        model = module.LogisticRegression(
            C=strength, l1_ratio=bool(case.l1), solver=solver, **options
        )
    if case.offset is None:
        return model.fit(case.X, case.y)
    return model.fit(case.X, case.y / np.exp(case.offset), sample_weight=np.exp(case.offset))


def by_intelex(solver, case, tol):
    return by_scikit_learn(solver, case, tol, pytest.importorskip("sklearnex.linear_model"))


def by_glum(case, tol):
    family = {"squared": "normal", "logistic": "binomial"}.get(case.loss, case.loss)
    model = pytest.importorskip("glum").GeneralizedLinearRegressor(
        alpha=case.l1 or case.l2, l1_ratio=int(case.l1 > 0), family=family, gradient_tol=tol
    )
    return model.fit(case.X, case.y, offset=case.offset)


def by_skglm(case, tol):
    skglm = pytest.importorskip("skglm")
    model = skglm.Lasso if case.loss == "squared" else skglm.SparseLogisticRegression
    return model(case.l1, tol=tol, max_iter=10, max_epochs=50).fit(case.X, case.y)


PEERS = {
    **{
        solver: partial(by_scikit_learn, solver)
        for solver in ("newton-cholesky", "lbfgs", "newton-cg", "liblinear", "Lasso")
    },
    "intelex": partial(by_intelex, "lbfgs"),
    "glum": by_glum,
    "skglm": by_skglm,
}
SMOOTH = ["gdfast", "newton-cholesky", "lbfgs", "newton-cg", "glum", "intelex"]
WORK = {  # loss, rows, columns, l1: the target, and the contestants
    ("logistic", 1_000, 10, 0): (10, SMOOTH),
    ("logistic", 1_000_000, 20, 0): (20, SMOOTH),
    ("logistic", 200_000, 100, 0): (15, SMOOTH),
    ("logistic", 50_000, 500, 0): (5, SMOOTH),
    ("poisson", 500_000, 30, 0): (15, ["gdfast", "newton-cholesky", "lbfgs", "glum"]),
    ("multinomial", 100_000, 50, 0): (5, [name for name in SMOOTH if name != "glum"]),
    ("squared", 200_000, 100, 0.01): (3, ["gdfast", "Lasso", "glum", "skglm"]),
    ("logistic", 200_000, 100, 0.002): (3, ["gdfast", "liblinear", "glum", "skglm"]),
}


def value(case, coef, intercept):
    x = np.column_stack([np.atleast_1d(intercept), np.atleast_2d(coef)]).ravel()
    return case.loss_and_gradient(x)[0]


@lru_cache(maxsize=1)
def problem(*key):
    X, y, loss, l1 = *likelihood(*key[:3], *key[4:]), key[0], key[3]
    return with_optimum(reference.LinearModel(X, y, loss, l2=0 if l1 else 1 / len(y), l1=l1))


def by_gdfast(case):
    return gdfast.fit(case.X, case.y, loss=case.loss, l2=case.l2, l1=case.l1, offset=case.offset)


def with_optimum(case):
    """gdfast's answer, once NumPy has confirmed that no coordinate can gain anything."""
    model = by_gdfast(case)
    x = np.column_stack([np.atleast_1d(model.intercept), np.atleast_2d(model.coef)]).ravel()
    best, gradient = case.loss_and_gradient(x)
    bound = case.l1 * case.is_penalised
    excess = np.where(
        x == 0, np.maximum(np.abs(gradient) - bound, 0), gradient + bound * np.sign(x)
    )
    sizes = np.r_[1, np.sqrt(np.einsum("ij,ij->j", case.X, case.X) / len(case.y))]
    assert np.abs(excess.reshape(-1, len(sizes)) / sizes).max() < 1e-8
    return case, best


def compete(race, work, name, case, best, target, patience=PATIENCE):
    targets = {"all": (target, ())}
    if name == "gdfast":
        model = race(work, name, partial(by_gdfast, case), targets)
        assert value(case, model.coef, model.intercept) <= best * (1 + 1e-12)
        return
    if name == "skglm":
        PEERS[name](case, 1e3)  # it compiles on first use
    deadline = time.monotonic() + patience
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for tol in 10.0 ** -np.arange(2, 13):
            model = PEERS[name](case, tol)
            gap = value(case, model.coef_, model.intercept_) / best - 1
            if gap <= ACCURACY:
                model = race(work, name, partial(PEERS[name], case, tol), targets)
                assert value(case, model.coef_, model.intercept_) <= best * (1 + 10 * ACCURACY)
                return
            if time.monotonic() > deadline:
                break
    pytest.skip(f"{name} is still {gap:.0e} above the optimum of {work}")


@pytest.mark.parametrize(
    ("key", "columns", "name"),
    [(k, c, name) for k in WORK for c in ("raw", "standardised") for name in WORK[k][1]],
    ids=lambda part: "-".join(map(str, part)) if isinstance(part, tuple) else part,
)
def test_fit(race, key, columns, name):
    loss, n, d, l1 = key
    work = f"{'lasso' if loss == 'squared' else 'L1 ' * (l1 > 0) + loss}, {n:,} x {d}, {columns}"
    compete(race, work, name, *problem(*key, columns), WORK[key][0])


@pytest.mark.parametrize("name", ["gdfast", "newton-cholesky", "glum"])
@pytest.mark.parametrize("kind", ["sorted rows", "0.1% positives", "heavy tails", "a rare dummy"])
def test_awkward(race, kind, name):
    work = f"logistic, 500,000 x 20, {kind}"
    compete(race, work, name, *problem("logistic", 500_000, 20, 0, kind), 3)


@pytest.mark.parametrize("name", ["gdfast", "newton-cholesky", "lbfgs", "glum"])
@pytest.mark.parametrize("data", ["credit", "insurance", "breast_cancer", "penguins"])
def test_real_data(race, real_data, data, name):
    """The two separable sets have no optimum, so they get the usual penalty."""
    X, y, loss = real_data.load(data)
    if name == "glum" and loss == "multinomial":
        pytest.skip("glum has no multinomial loss")
    l2 = 0 if data in real_data.OPTIMUM else 1 / len(y)
    case = reference.LinearModel(X, y, loss, l2=l2, **real_data.extras(data))
    compete(race, f"{loss}, {data} ({len(X):,} x {X.shape[1]})", name, *with_optimum(case), 2)
