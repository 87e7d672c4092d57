"""Random problems as real tables have them: with levels, with outliers, and in odd row orders.

`draw_any` mixes them with those of `random_fits.draw`.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import polars as pl
import random_fits
from oracle import SparseOracle
from random_fits import LOSSES, Problem, draw, pick

from gdfast import Huber

FRAMES = ["pandas text", "pandas categories", "polars text", "polars enum"]


@dataclass
class FrameProblem(Problem):
    """`columns` has a frame's values by name, and `levels` the order of each factor's levels.

    `X` has the columns that the fit should make of them, which are called `feature_names`.
    """

    columns: dict
    levels: dict
    feature_names: list

    @property
    def table(self):
        if self.layout.startswith("polars"):
            frame = pl.DataFrame(self.columns)
            types = {name: pl.Enum(levels) for name, levels in self.levels.items()}
            return frame.cast(types) if self.layout == "polars enum" else frame
        frame = pd.DataFrame(self.columns)
        types = {name: pd.CategoricalDtype(levels) for name, levels in self.levels.items()}
        return frame.astype(types) if self.layout == "pandas categories" else frame

    def oracle(self):
        if self.kind.startswith("large"):
            return SparseOracle(self.X, self.y, **self.model)
        return super().oracle()

    def take(self, rows):
        columns = {name: values[rows] for name, values in self.columns.items()}
        return replace(super().take(rows), columns=columns)


def draw_any(seed):
    """Half are the problems that `draw` makes of the same seeds."""
    rng = np.random.default_rng([seed, 1])
    share = rng.random()
    if share < 0.5:
        return draw(seed)
    if share < 0.65:
        return in_odd_order(rng, draw(seed))
    if share < 0.75:
        problem = with_outliers(rng, pick(rng, [draw, draw_frame])(seed, "huber"))
    else:
        problem = draw_frame(seed) if share < 0.995 else draw_large(seed)
    return in_odd_order(rng, problem) if rng.random() < 0.3 else problem


def draw_frame(seed, only=None):
    """A few numbers and factors, with rare levels, nested factors and levels of one outcome."""
    rng = np.random.default_rng([seed, 2])
    loss, n = only or pick(rng, LOSSES), rng.integers(12, 200)
    codes = [_codes(rng, n, rng.integers(2, 9)) for _ in range(rng.integers(1, 4))]
    if rng.random() < 0.15:
        codes.append(codes[0] // 2)
    numbers = rng.standard_normal((n, rng.integers(3)))
    model = {"loss": Huber(pick(rng, [0.02, 0.5, 3])) if loss == "huber" else loss}
    model |= _row_options(rng, loss, codes) | random_fits.draw_penalties(rng, loss, 1.0, 1.0)
    effects = np.column_stack([numbers, *(np.eye(code.max() + 1)[code] for code in codes)])
    y = random_fits.draw_targets(rng, loss, effects, model.get("offset", 0), "plain")
    if loss in ("logistic", "multinomial", "poisson") and rng.random() < 0.3:
        y[codes[0] == 0] = 0
    numbers = (numbers + pick(rng, [0, 0, 2000])) * 2.0 ** rng.integers(-20, 21, numbers.shape[1])
    solver = random_fits.draw_solver(rng, model, n)
    return _frame_problem(rng, seed, "levels", numbers, codes, y, model, solver)


def draw_large(seed, only=None):
    """So many levels of a few rows each that the default method forms no Hessian.

    In half, each level has every outcome, though a few may then lose all but one. Some of these
    have an optimum at which rows are predicted almost perfectly.
    """
    rng = np.random.default_rng([seed, 3])
    loss = only or pick(rng, ["logistic", "multinomial", "poisson"])
    outcomes = rng.integers(3, 5) if loss == "multinomial" else 2
    n_levels = rng.integers(850, 1000) // (outcomes if loss == "multinomial" else 1)
    n = n_levels * rng.integers(outcomes + 1, 6)
    codes = [np.arange(n) % n_levels, _codes(rng, n, 6)][: rng.integers(1, 3)]
    numbers = np.c_[rng.standard_normal(n), rng.lognormal(size=n)]
    z = pick(rng, [1, 4, 10]) * numbers[:, 0] + rng.standard_normal(n_levels)[codes[0]]
    if loss == "poisson":
        y = rng.poisson(np.exp(np.minimum(z, 4)))
    else:
        y = np.digitize(z + rng.logistic(size=n), np.arange(outcomes - 1) - outcomes / 2 + 1)
    if rng.random() < 0.5:
        ranks = np.argsort(z.reshape(-1, n_levels) + rng.logistic(size=n).reshape(-1, n_levels), 0)
        for outcome in range(outcomes):
            place = outcome * (len(ranks) - 1) // (outcomes - 1)
            y[ranks[place] * n_levels + np.arange(n_levels)] = outcome
        y[codes[0] < pick(rng, [0, 0, 1, 5])] = 0
    model = {"loss": loss} | _row_options(rng, loss, codes)
    if rng.random() < 0.2:
        model["l2"] = pick(rng, [1e-7, 1e-3])
    return _frame_problem(rng, seed, "large", numbers, codes, y, model, {"method": "auto"})


def _codes(rng, n, n_levels):
    shares = rng.dirichlet(np.full(n_levels, pick(rng, [0.5, 10])))
    codes = np.unique(rng.choice(n_levels, n, p=shares), return_inverse=True)[1]
    return codes if codes.any() else 1 * (np.arange(n) == 0)


def _row_options(rng, loss, codes):
    n, options = len(codes[0]), {"fit_intercept": bool(rng.random() < 0.8)}
    if rng.random() < 0.3:
        weight = options["sample_weight"] = random_fits.draw_weights(rng, n)
        for code in codes:  # every level keeps some weight, and so keeps its column
            weight[np.unique(code, return_index=True)[1]] = weight[0]
    if rng.random() < 0.2 and loss != "multinomial":
        options["offset"] = rng.uniform(-1, 1, n)
    return options


def _frame_problem(rng, seed, kind, numbers, codes, y, model, solver):
    """Give the codes names, in an order that has nothing to do with them."""
    if model["loss"] in ("logistic", "multinomial"):
        random_fits.show_every_class(y, model["loss"], model.get("sample_weight"))
    layout = pick(rng, FRAMES)
    columns, levels = {f"x{j}": column for j, column in enumerate(numbers.T)}, {}
    for j, code in enumerate(codes):
        names = np.array([f"level {chr(97 + k % 26)}{k}" for k in rng.permutation(code.max() + 1)])
        columns[f"f{j}"] = names[code]
        levels[f"f{j}"] = sorted(names.tolist()) if "text" in layout else names.tolist()
    columns = {name: columns[name] for name in rng.permutation(list(columns)).tolist()}
    features = _features(columns, levels, model)
    X = np.column_stack(list(features.values())).astype(float)
    return FrameProblem(seed, kind, layout, X, y, model, solver, columns, levels, list(features))


def _features(columns, levels, model):
    """A penalised factor keeps all its levels. So does the first one, if there is no intercept."""
    is_penalised, has_constant = "l1" in model or "l2" in model, model["fit_intercept"]
    features = {}
    for name, values in columns.items():
        if name not in levels:
            features[name] = values
            continue
        kept = levels[name][has_constant and not is_penalised :]
        features |= {f"{name}[{level}]": values == level for level in kept}
        has_constant = True
    return features


def with_outliers(rng, problem):
    """A few targets become sentinels or wild values, up to 1e12 times the size of the others.

    A fit may have to follow them, and at 1e15 its predictions' rounding would exceed the threshold.
    """
    y = problem.y.astype(float)
    rows = np.flatnonzero(rng.random(len(y)) < pick(rng, [0.01, 0.1]))
    size = min((np.abs(y).max() or 1) * 10.0 ** pick(rng, [2, 6, 9, 12]), 1e150)
    y[rows] = size * pick(rng, [1, -1, rng.standard_normal(len(rows)).clip(-1, 1)])
    return replace(problem, kind=f"{problem.kind} with outliers", y=y)


def in_odd_order(rng, problem):
    """Sorted by something that matters, or with the largest values in the middle or in step."""
    n = len(problem.y)
    keys = [problem.y, pick(rng, problem.X.T), np.abs(problem.X).max(axis=1)]
    keys += [value for value in problem.model.values() if isinstance(value, np.ndarray)]
    order = np.argsort(pick(rng, keys), kind="stable")
    period = pick(rng, [2, 8, 32])
    in_step = order[np.argsort(np.argsort(np.arange(n) % period, kind="stable"))]
    return problem.take(
        pick(rng, [order, order[::-1], np.r_[order[::2], order[::-1][n % 2 :: 2]], in_step])
    )
