"""Random panels, and their errors by dense linear algebra that shares nothing with gdfast."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

import gdfast

DELTA = 0.8


@dataclass
class Panel:
    X: pd.DataFrame
    y: np.ndarray
    loss: str
    weight: np.ndarray
    offset: np.ndarray
    l2: dict

    @property
    def factors(self):
        return [name for name in self.X if self.X[name].dtype == "category"]

    def fit(self, **options):
        loss = gdfast.Huber(DELTA) if self.loss == "huber" else self.loss
        given = {"sample_weight": self.weight, "offset": self.offset, "l2": self.l2 or 0.0}
        return gdfast.fit(self.X, self.y, loss=loss, **given | options)

    def dense(self, model):
        """The columns of the model, with the intercept first, and their ridges."""
        table = pd.get_dummies(self.X, prefix_sep="[", dtype=float)
        table.columns = [name + "]" * ("[" in name) for name in table]
        A = np.c_[np.full(len(table), model.details.fit_intercept), table[[*model.feature_names]]]
        ridge = [self.l2.get(name.split("[")[0], 0) for name in model.feature_names]
        return A, np.r_[0, ridge]

    def terms(self, z):
        """The slopes and the curvatures of the rows' losses."""
        z, y = z + self.offset, self.y
        if self.loss == "squared":
            return z - y, np.ones(len(z))
        if self.loss == "huber":
            return (z - y).clip(-DELTA, DELTA), 1e-9 + (np.abs(z - y) < DELTA)
        if self.loss == "logistic":
            return expit(z) - y, expit(z) * expit(-z)
        if self.loss == "poisson":
            return np.exp(z) - y, np.exp(z)
        return 1 - y * np.exp(-z), y * np.exp(-z)


def draw_panel(seed, loss=None, n_workers=380, is_awkward=True):
    rng = np.random.default_rng(seed)
    loss = loss or rng.choice(["squared", "poisson", "logistic", "gamma", "huber"])
    spells = rng.integers(1 if is_awkward else 5, 9, n_workers) + 6 * (loss == "logistic")
    worker, n_firms = np.repeat(np.arange(n_workers), spells), rng.choice([40, 120])
    n, moves = len(worker), rng.choice([0.02, 0.4]) if is_awkward else 0.4
    jumps = (rng.random(n) < moves) * rng.integers(1, rng.choice([3, n_firms]), n)
    codes = {
        "worker": worker,
        "firm": (rng.integers(n_firms, size=n_workers)[worker] + jumps) % n_firms,
    }
    extras = {"year": rng.integers(5, size=n)}
    if is_awkward:
        extras |= {"team": worker // 9, "job": rng.integers(90, size=n)}
    codes |= {name: values for name, values in extras.items() if rng.random() < 0.35}
    effect = sum(rng.normal(0, 0.4, values.max() + 1)[values] for values in codes.values())
    a, b = rng.normal(size=(2, n)) + effect / 2
    numbers = {"a": a * 10.0 ** rng.integers(-3, 4), "b": b + rng.choice([0, 2000])}
    if is_awkward and rng.random() < 0.3:  # Workers and firms absorb it between them.
        numbers["sum"] = worker % 7 + 0.1 * (codes["firm"] % 3)
    offset = rng.normal(0, 0.2, n) * (rng.random() < 0.3)
    z = 0.3 * a - 0.2 * b + effect + offset
    y = {
        "squared": z + rng.normal(size=n),
        "huber": z + 0.3 * rng.standard_t(3, n),
        "poisson": rng.poisson(np.exp(z + (rng.choice([0, 4]) if is_awkward else 2))),
        "logistic": rng.random(n) < expit(z),
        "gamma": np.exp(z) * rng.gamma(3, 1 / 3, n),
    }[loss]
    weight = rng.uniform(0.5, 2, n) if rng.random() < 0.4 else np.ones(n)
    X = pd.DataFrame(numbers | {name: pd.Categorical(values) for name, values in codes.items()})
    l2 = dict.fromkeys(rng.permutation(X.columns)[: rng.choice([0, 0, 1, 2, 9])], 0.001)
    order, columns = rng.permutation(n), rng.permutation(X.columns)
    X = X.iloc[order].reset_index(drop=True)[columns]
    return Panel(
        X, 1.0 * y[order], str(loss), weight[order], offset[order], l2 if is_awkward else {}
    )


def sandwich(panel, model, kind, clusters=None):
    """The covariance of all the parameters. Clustered ones have no correction."""
    A, ridge = panel.dense(model)
    slopes, curvatures = panel.terms(A @ np.r_[model.intercept, model.coef])
    A[:, 1:] -= (centre := A[:, 1:].mean(axis=0) * model.details.fit_intercept)
    w, n, k = panel.weight, len(A), np.linalg.matrix_rank(A / np.abs(A).max(axis=0).clip(1e-300))
    if kind == "classical" and panel.loss == "gamma":
        curvatures = np.ones(n)
    H = A.T * (w * curvatures) @ A + np.diag(ridge) * w.sum()
    scale = np.where(H.diagonal() > 0, H.diagonal(), 1) ** -0.5
    bread = (
        np.linalg.pinv(H * scale * scale[:, None], 1e-12, hermitian=True) * scale * scale[:, None]
    )
    scores = A * (w * slopes)[:, None]
    if kind == "classical":
        has_dispersion = panel.loss in ("squared", "gamma")
        matrix = bread * (w @ slopes**2 / (n - k) if has_dispersion else 1)
    else:
        if kind in ("HC2", "HC3"):
            leverages = w * curvatures * np.einsum("ij,ij->i", A @ bread, A)
            scores /= (1 - leverages).clip(1e-12)[:, None] ** (0.5 if kind == "HC2" else 1)
        if clusters is not None:
            scores = pd.DataFrame(scores).groupby(np.asarray(clusters)).sum().to_numpy()
        moves = scores @ bread
        matrix = moves.T @ moves * (n / (n - k) if kind == "HC1" else 1)
    back = np.eye(len(H))
    back[0, 1:] = -centre
    return back @ matrix @ back.T
