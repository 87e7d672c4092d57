"""Likelihood losses and l1 penalties, against each peer's best solver at its loosest tolerance."""

from functools import lru_cache

import pytest
from peers import optimum
from problems import likelihood

from gdfast import reference

SMOOTH = ["gdfast", "newton-cholesky", "lbfgs", "newton-cg", "glum", "intelex"]
WORK = {  # loss, rows, columns, l1: the target, and the contestants
    ("logistic", 1_000, 10, 0): (20, SMOOTH),
    ("logistic", 1_000_000, 20, 0): (25, SMOOTH),
    ("logistic", 200_000, 100, 0): (18, SMOOTH),
    ("logistic", 50_000, 500, 0): (10, SMOOTH),
    ("poisson", 500_000, 30, 0): (20, ["gdfast", "newton-cholesky", "lbfgs", "glum"]),
    ("multinomial", 100_000, 50, 0): (5, [name for name in SMOOTH if name != "glum"]),
    ("squared", 200_000, 100, 0.01): (3, ["gdfast", "Lasso", "glum", "skglm"]),
    ("logistic", 200_000, 100, 0.002): (3, ["gdfast", "liblinear", "glum", "skglm"]),
}


@lru_cache(maxsize=1)
def problem(*key):
    X, y, loss, l1 = *likelihood(*key[:3], *key[4:]), key[0], key[3]
    case = reference.LinearModel(X, y, loss, l2=0 if l1 else 1 / len(y), l1=l1)
    return case, optimum(case)


@pytest.mark.parametrize(
    ("key", "columns", "name"),
    [(k, c, name) for k in WORK for c in ("raw", "standardised") for name in WORK[k][1]],
    ids=lambda part: "-".join(map(str, part)) if isinstance(part, tuple) else part,
)
def test_fit(compete, key, columns, name):
    loss, n, d, l1 = key
    work = f"{'lasso' if loss == 'squared' else 'L1 ' * (l1 > 0) + loss}, {n:,} x {d}, {columns}"
    compete(work, name, *problem(*key, columns), WORK[key][0])


@pytest.mark.parametrize("name", ["gdfast", "lbfgs"])
@pytest.mark.parametrize(("n", "classes"), [(100_000, 100), (20_000, 1_000)])
def test_many_classes(compete, n, classes, name):
    """The columns are standardised, which suits `lbfgs` best and makes no difference to gdfast."""
    work = f"multinomial, {n:,} x 20, {classes:,} classes"
    compete(work, name, *problem("multinomial", n, 20, 0, "standardised", classes), 3, patience=60)


@pytest.mark.parametrize("name", ["gdfast", "newton-cholesky", "glum"])
@pytest.mark.parametrize("kind", ["sorted rows", "0.1% positives", "heavy tails", "a rare dummy"])
def test_awkward(compete, kind, name):
    work = f"logistic, 500,000 x 20, {kind}"
    compete(work, name, *problem("logistic", 500_000, 20, 0, kind), 3)


@pytest.mark.parametrize("name", ["gdfast", "newton-cholesky", "lbfgs", "glum"])
@pytest.mark.parametrize("data", ["credit", "insurance", "breast_cancer", "penguins"])
def test_real_data(compete, real_data, data, name):
    """The two separable sets have no optimum, so they get the usual penalty."""
    X, y, loss = real_data.load(data)
    if name == "glum" and loss == "multinomial":
        pytest.skip("glum has no multinomial loss")
    l2 = 0 if data in real_data.OPTIMUM else 1 / len(y)
    case = reference.LinearModel(X, y, loss, l2=l2, **real_data.extras(data))
    compete(f"{loss}, {data} ({len(X):,} x {X.shape[1]})", name, case, optimum(case), 2)
