"""Awkward problems for `fit`, each made from a seed.

A problem starts well scaled. Its columns and its target are then multiplied by powers of two, which
is exact, so a column that depends on others still does so to the last bit.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
from oracle import Oracle
from own_losses import PseudoHuber
from scipy import sparse, special

import gdfast
from gdfast import GD, SGD, Adam, Huber, NegativeBinomial, Newton, Tweedie

LOSSES = ["squared", "huber", "logistic", "multinomial", "poisson", "gamma"]
MORE_LOSSES = ["probit", "tweedie", "negative_binomial", "pseudohuber"]
RESIDUAL = "squared", "huber", "pseudohuber"
KINDS = [
    "plain", "collinear", "correlated", "dummies", "heavy", "wide", "tiny", "shifted", "sorted",
    "separated", "gaps",
]  # fmt: skip
LAYOUTS = {
    "C": np.ascontiguousarray,
    "fortran": np.asfortranarray,
    "slice": lambda X: X[::-1].repeat(2, axis=1)[::-1, ::2],
    "float32": lambda X: X.astype(np.float32),
    "float32 fortran": lambda X: X.astype(np.float32, order="F"),
    "integers": lambda X: X.astype(np.int64),
    "csr": sparse.csr_array,
    "csc": sparse.csc_array,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("x"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
}
PROXIMAL_METHODS = [
    "newton", Newton(line_search=False), "gd", GD("backtracking"), GD(0.1, momentum=0.5), "sgd",
    SGD(batch_size=8), SGD(0.01),
]  # fmt: skip
SMOOTH_METHODS = ["bfgs", "lbfgs", "bfgs", "lbfgs", "adam", Adam("auto"), Adam(0.05, batch_size=16)]
LARGEST_EXPONENT = 498  # of 1e150
FIRST_ORDER_ITERATIONS = 400


@dataclass
class Problem:
    """`X` is in float64, and `table` holds the same numbers in the `layout`.

    `model` has the arguments of `fit` that define the objective, and `solver` has the others.
    """

    seed: int
    kind: str
    layout: str
    X: np.ndarray
    y: np.ndarray
    model: dict
    solver: dict

    @property
    def table(self):
        return LAYOUTS[self.layout](self.X)

    def oracle(self):
        return Oracle(self.X, self.y, **self.model)

    def take(self, rows):
        """The same problem on these rows."""
        model = {
            name: value[rows] if isinstance(value, np.ndarray) else value
            for name, value in self.model.items()
        }
        return replace(self, X=self.X[rows], y=self.y[rows], model=model)

    def fit(self, **changes):
        return gdfast.fit(self.table, self.y, **self.model | self.solver | changes)

    def chunks(self):
        """Of uneven sizes, as dicts of the arguments that have rows; and the other settings."""
        n, rng = len(self.y), np.random.default_rng(self.seed)
        rows = {name: v for name, v in self.model.items() if isinstance(v, np.ndarray)}
        chunks = [
            {"X": self.take(part).table, "y": self.y[part]}
            | {name: values[part] for name, values in rows.items()}
            for part in np.split(np.arange(n), np.unique(rng.integers(1, max(n, 2), 3)))
            if len(part)
        ]
        return chunks, {name: v for name, v in self.model.items() if name not in rows}

    def __str__(self):
        options = {
            name: "..." if isinstance(value, np.ndarray) else value
            for name, value in (self.model | self.solver).items()
        }
        sizes = np.abs(self.X).max(axis=0)
        return (
            f"seed {self.seed}: {self.kind} {self.X.shape} {self.layout}, columns to "
            f"{sizes.min():.0e}..{sizes.max():.0e}, y to {np.abs(self.y).max():.0e}, {options}"
        )


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def draw(seed, only=None):
    rng = np.random.default_rng(seed)
    loss, kind, layout = pick(rng, LOSSES), pick(rng, KINDS), pick(rng, list(LAYOUTS))
    loss = only or loss
    X = _columns(rng, kind, *_shape(rng, kind, loss), "float32" in layout)
    model = {"loss": loss, "fit_intercept": bool(rng.random() < 0.8)}
    if rng.random() < 0.35:
        model["sample_weight"] = draw_weights(rng, len(X))
    if rng.random() < 0.25 and loss != "multinomial":
        model["offset"] = rng.uniform(-1, 1, len(X))
    if layout == "integers":
        X = np.round(X * 256)
    y = draw_targets(rng, loss, X, model.get("offset", 0), kind)
    if kind == "sorted":
        order = np.argsort(pick(rng, [y, X[:, 0]]), kind="stable")
        X, y = X[order], y[order]
    if loss in ("logistic", "probit", "multinomial"):
        show_every_class(y, loss, model.get("sample_weight"))

    reach = pick(rng, [0, 0, 8, 60, LARGEST_EXPONENT])
    X, x_unit = _rescale_columns(rng, X, reach, layout)
    y_unit = 1.0
    has_log_link = loss in ("poisson", "gamma", "tweedie", "negative_binomial")
    if loss in RESIDUAL or (has_log_link and model["fit_intercept"]):
        y_unit = 2.0 ** _exponents(rng, y[:, None], reach, LARGEST_EXPONENT)[0]
        # Coefficients are ratios of the two units, and must fit in a float too.
        sizes = np.abs(X).max(axis=0)
        if np.abs(np.log2(sizes[sizes > 0]) - np.log2(y_unit)).max(initial=0) > 940:
            y_unit = 1.0
        y = y * y_unit
    if loss in RESIDUAL and "offset" in model:
        model["offset"] *= y_unit
    if loss == "huber":
        model["loss"] = Huber(pick(rng, [0.02, 0.5, 3]) * y_unit)
    if loss == "pseudohuber":
        model["loss"] = PseudoHuber(pick(rng, [0.02, 0.5, 3]) * y_unit)
    if loss == "tweedie":
        model["loss"] = Tweedie(power := pick(rng, [1 + 1e-9, 1.01, 1.3, 1.5, 1.7, 1.9, 1.99]))
        loss, y_unit = "poisson", y_unit ** (2 - power)  # The loss grows with this power of y.
    if loss == "negative_binomial":
        model["loss"] = NegativeBinomial(dispersion := pick(rng, [1e-9, 0.01, 0.5, 3, 100]))
        loss, y_unit = "poisson", min(y_unit, 1 / dispersion)
    model |= draw_penalties(rng, loss, x_unit, y_unit)
    return Problem(seed, kind, layout, X, y, model, draw_solver(rng, model, len(X)))


def draw_more(seed):
    """A problem with one of the `MORE_LOSSES`, which leave the seeds of the others as they are."""
    return draw(seed, MORE_LOSSES[seed % len(MORE_LOSSES)])


def _shape(rng, kind, loss):
    if kind == "tiny":
        return rng.integers(2, 7), rng.integers(1, 5)
    if kind == "wide":
        n = rng.integers(3, 20)
        return n, 210 if rng.random() < 0.1 and loss != "multinomial" else n + rng.integers(15)
    size = rng.random()
    if size < 0.02:  # enough for threads and for a start from a sample
        return rng.integers(25_000, 30_000), rng.integers(1, 5)
    if size < 0.05:  # enough for Hessians in float32
        return rng.integers(700, 900), 16 if loss == "multinomial" else pick(rng, [16, 41])
    return rng.integers(10, 200), rng.integers(1, 9)


def _columns(rng, kind, n, d, is_float32):
    """No direction lies near the cut at which rank counts as lost."""
    X = rng.standard_normal((n, d))
    if kind == "collinear":
        X = np.round(X * 256) / 256
        extra = [X[:, 0], X @ rng.integers(-2, 3, d), np.full(n, 3.0), np.zeros(n), 1 - X[:, -1]]
        X = np.column_stack([X, *(pick(rng, extra) for _ in range(rng.integers(1, 4)))])
        X = X[:, rng.permutation(X.shape[1])]
    elif kind == "correlated":
        X[:, 1:] = X[:, :1] + X[:, 1:] * 10.0 ** -rng.integers(1, 3 if is_float32 else 7)
    elif kind == "dummies":
        levels = rng.choice(d + 1, n, p=rng.dirichlet(np.ones(d + 1)))
        X = np.column_stack([X[:, : rng.integers(3)], np.eye(d + 1)[levels, rng.integers(2) :]])
    elif kind == "heavy":
        X = pick(rng, [rng.standard_cauchy((n, d)), np.exp(3 * X)])
    elif kind == "shifted":
        X += 10.0 ** rng.integers(0, 4 if is_float32 else 10, d)
    elif kind == "gaps":
        X *= rng.random((n, d)) < pick(rng, [0.03, 0.3])
    elif kind == "separated" and rng.random() < 0.5:
        X = np.round(X)  # so that rows lie on the boundary
    return X.astype(np.float32).astype(float) if is_float32 else X


def draw_weights(rng, n):
    weight = pick(rng, [rng.uniform(0.2, 3, n), rng.integers(0, 4, n), rng.lognormal(0, 2, n)])
    weight[:2] = 1
    return weight * pick(rng, [1.0, 1.0, 2.0**-40, 2.0**40])


def draw_targets(rng, loss, X, offset, kind):
    n, d = X.shape
    standard = (X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)
    Z = standard @ rng.standard_normal((d, rng.integers(2, 5))) * pick(rng, [0, 1, 1, 3]) / d**0.5
    z = np.clip(Z[:, 0], -8, 8) + pick(rng, [0, 0.5, -2]) + offset
    side = np.sign(X @ rng.integers(-1, 2, d)) * (kind == "separated")
    if loss == "tweedie":
        return rng.gamma(pick(rng, [0.5, 5]) * rng.poisson(np.exp(z))) * (side == 0)
    if loss == "negative_binomial":
        return (
            rng.poisson(rng.gamma(shape := pick(rng, [0.3, 3]), np.exp(z) / shape))
            * 1.0
            * (side == 0)
        )
    if loss in ("logistic", "probit"):
        trials = pick(rng, [1, 1, 1, 4])
        y = (
            rng.binomial(trials, special.ndtr(z) if loss == "probit" else 1 / (1 + np.exp(-z)))
            / trials
        )
        return np.where(side, side > 0, y)
    if loss == "multinomial":
        return np.where(side > 0, 0, (Z + rng.gumbel(size=Z.shape)).argmax(axis=1) + (side < 0))
    if loss == "poisson":
        return rng.poisson(np.exp(z)) * 1.0 * (side == 0)
    if loss == "gamma":
        return rng.gamma(shape := pick(rng, [0.5, 2, 1000]), np.exp(z) / shape)
    noise = rng.standard_t(1 if kind == "heavy" else 5, n) * pick(rng, [0, 1e-6, 0.5, 0.5, 0.5])
    if kind == "gaps" and rng.random() < 0.5:
        return (z + noise) * (rng.random(n) < 0.1)
    return z + noise + (1e6 if kind == "shifted" and rng.random() < 0.5 else 0)


def show_every_class(y, loss, weight):
    """Two classes at least have some weight, and they are numbered from zero with none left out."""
    used = np.ones(len(y), bool) if weight is None else weight > 0
    if np.ptp(y[used]) == 0:
        y[0] = y[0] == 0
    if loss == "multinomial":
        y[:] = np.where(used, np.searchsorted(np.unique(y[used]), y), 0)


def _exponents(rng, X, reach, limit):
    """One for each column, which leaves its largest entry within 2 ** +-limit."""
    own = np.frexp(np.abs(X).max(axis=0))[1]
    wanted = rng.integers(-reach, reach + 1, pick(rng, [1, X.shape[1]]))
    if rng.random() < 0.3:
        wanted = reach * np.sign(wanted)
    return np.clip(wanted + own, 1 - limit, limit) - own


def _rescale_columns(rng, X, reach, layout):
    """The columns, and the unit of one of them."""
    if layout == "integers":
        return X, 256.0
    units = 2.0 ** _exponents(rng, X, reach, 80 if "float32" in layout else LARGEST_EXPONENT)
    return X * units, pick(rng, units)


def draw_penalties(rng, loss, x_unit, y_unit):
    """Strengths that matter to one column. To the others they may be nothing, or everything."""
    x, y = np.log2(x_unit), np.log2(y_unit)
    curvature = y if loss == "poisson" else 0
    slope = 0 if loss == "gamma" else y
    exponents = {"l2": 2 * x + curvature, "l1": x + slope}
    return {
        name: pick(rng, [1e-6, 1e-3, 0.03, 1]) * 2.0 ** float(np.clip(exponents[name], -990, 990))
        for name in pick(rng, [(), (), (), ("l2",), ("l1",), ("l1", "l2")])
    }


def draw_solver(rng, model, n):
    solver = {"method": "auto"}
    if rng.random() < 0.5:
        solver["method"] = pick(rng, PROXIMAL_METHODS + ([] if "l1" in model else SMOOTH_METHODS))
        if solver["method"] != "newton":
            solver["max_iter"] = FIRST_ORDER_ITERATIONS if n < 1000 else 30
        if rng.random() < 0.3:
            solver["tol"] = pick(rng, [1e-2, 1e-6, 1e-10])
    if rng.random() < 0.1:
        solver["init"] = "zeros"
    if rng.random() < 0.15 and "l1" not in model:
        solver["covariance"] = "robust"
        if "sample_weight" in model:
            solver["weight_type"] = "precision"
    return solver
