"""The update rules in plain NumPy. The compiled code is tested against them, step for step.

Parameters are one vector `x`; a linear model has its intercept first. No input is checked.

>>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0])
>>> path = descend(LinearModel(X, y), GD(learning_rate=0.5), n_iter=200)
>>> path[-1].round(6)
array([1., 2.])
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from gdfast._types import Floats, Indices
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, FirstOrder, LearningRate
from gdfast.schedules import ReduceOnPlateau

__all__ = [
    "Function",
    "LinearModel",
    "Rule",
    "descend",
    "newton",
    "newton_root",
    "quasi_newton",
    "sweep",
]

_ALL = slice(None)


@dataclass
class LinearModel:
    """The least-squares objective. Rows of zero weight must be left out of any batch."""

    X: Floats
    y: Floats
    l2: float = 0.0
    sample_weight: "Floats | None" = None
    offset: "Floats | None" = None
    fit_intercept: bool = True

    def __post_init__(self) -> None:
        weight = self.sample_weight
        self.size = 1 + self.X.shape[1]
        self.n_rows = len(self.y) if weight is None else np.count_nonzero(weight)
        self.total_weight = len(self.y) if weight is None else weight.sum()

    def loss_and_gradient(self, x: Floats, rows: "Indices | slice" = _ALL) -> tuple[float, Floats]:
        """Over all rows, or over a batch of them."""
        X = self.X[rows]
        z = X @ x[1:] + x[0]
        if self.offset is not None:
            z += self.offset[rows]
        residual = slope = z - self.y[rows]
        if self.sample_weight is not None:
            slope = self.sample_weight[rows] * residual
        weight = self.weight_of(rows)
        gradient = np.empty_like(x)
        gradient[0] = slope.sum() / weight if self.fit_intercept else 0
        gradient[1:] = slope @ X / weight + self.l2 * x[1:]
        return slope @ residual / (2 * weight) + self.l2 / 2 * (x[1:] @ x[1:]), gradient

    def weight_of(self, rows: "Indices | slice") -> float:
        """|B| * mean(w)."""
        return self.total_weight * (1 if isinstance(rows, slice) else len(rows) / self.n_rows)

    def hessian(self, x: Floats) -> Floats:
        A = np.column_stack([np.full(len(self.X), float(self.fit_intercept)), self.X])
        weighted = A if self.sample_weight is None else A * self.sample_weight[:, None]
        penalty = np.diag([0.0] + [self.l2] * (self.size - 1))
        return np.asarray(weighted.T @ A / self.total_weight + penalty)


@dataclass
class Function:
    """Any smooth function of `size` variables."""

    size: int
    fun: Callable[[Floats], float]
    grad: Callable[[Floats], Floats]
    hess: "Callable[[Floats], Floats] | None" = None

    def loss_and_gradient(self, x: Floats) -> tuple[float, Floats]:
        return self.fun(x), self.grad(x)

    def hessian(self, x: Floats) -> Floats:
        if self.hess is None:
            raise ValueError("Newton's method needs hess")
        return self.hess(x)


Model: TypeAlias = LinearModel | Function


class Rule:
    """A method's update rule, with its memory of earlier gradients."""

    def __init__(self, method: FirstOrder, size: int) -> None:
        self.method, self.steps = method, 0
        self.velocity, self.squares = np.zeros(size), np.zeros(size)

    def change(self, g: Floats, rate: float) -> Floats:
        """What to subtract from x."""
        method = self.method
        self.steps += 1
        if isinstance(method, Adam):
            self.velocity = method.beta1 * self.velocity + (1 - method.beta1) * g
            self.squares = method.beta2 * self.squares + (1 - method.beta2) * g * g
            mean = self.velocity / (1 - method.beta1**self.steps)
            square = self.squares / (1 - method.beta2**self.steps)
            return np.asarray(rate * mean / (np.sqrt(square) + method.epsilon))
        if not method.momentum:
            return rate * g
        push = (1 - method.momentum if method.dampened else 1) * rate * g
        self.velocity = method.momentum * self.velocity + push
        return method.momentum * self.velocity + push if method.nesterov else self.velocity


def _schedule(rate: LearningRate) -> Callable[[int, float], float]:
    if isinstance(rate, str):
        raise ValueError(f"the reference has no rule for learning_rate={rate!r} here")
    if isinstance(rate, ReduceOnPlateau):
        return rate.start()
    return lambda iteration, loss: rate(iteration) if callable(rate) else rate


def _gain(model: Model, method: FirstOrder, rows: "Indices | slice") -> float:
    is_summed = getattr(method, "reduction", "mean") == "sum"
    return model.weight_of(rows) if is_summed and isinstance(model, LinearModel) else 1.0


def descend(model: Model, method: GD | Adam, n_iter: int, start: "Floats | None" = None) -> Floats:
    """Full-batch steps. Returns the start and every iterate, one per row."""
    path = [np.zeros(model.size) if start is None else start]
    if method.learning_rate == "backtracking":
        return _backtrack(model, method, n_iter, path)
    rule, rate_at = Rule(method, model.size), _schedule(method.learning_rate)
    gain = _gain(model, method, _ALL)
    for iteration in range(n_iter):
        loss, g = model.loss_and_gradient(path[-1])
        path.append(path[-1] - rule.change(g, gain * rate_at(iteration, loss)))
    return np.array(path)


def _backtrack(model: Model, method: GD | Adam, n_iter: int, path: list[Floats]) -> Floats:
    """Double the rate, then halve it until the loss falls by half of what the gradient predicts.

    A step with momentum need only lower the loss; if it does not, the momentum is dropped.
    """
    rule, rate = Rule(method, model.size), 0.5 * _gain(model, method, _ALL)
    has_memory = isinstance(method, Adam) or bool(method.momentum)
    share = 0.0 if isinstance(method, Adam) else 0.5
    for _ in range(n_iter):
        loss, g = model.loss_and_gradient(path[-1])
        rate *= 1 if has_memory and rule.steps else 2
        while True:
            coasting = has_memory and rule.steps > 0
            change = rule.change(g, rate)
            fall = loss - model.loss_and_gradient(path[-1] - change)[0]
            if fall >= (0 if coasting else share * (g @ change)):
                break
            rule, rate = Rule(method, model.size), rate if coasting else rate / 2
        path.append(path[-1] - change)
    return np.array(path)


def sweep(
    model: LinearModel,
    method: SGD | Adam,
    orders: Iterable[Indices],
    start: "Floats | None" = None,
) -> Floats:
    """One epoch for each order of the rows. Returns the start and the iterate after each epoch."""
    x = np.zeros(model.size) if start is None else start
    path, mean = [x], np.zeros(model.size)
    rule, rate_at = Rule(method, model.size), _schedule(method.learning_rate)
    average = isinstance(method, SGD) and method.average
    needs_loss = isinstance(method.learning_rate, ReduceOnPlateau)
    for epoch, order in enumerate(orders):
        rate = rate_at(epoch, model.loss_and_gradient(path[-1])[0] if needs_loss else np.nan)
        size = method.batch_size or len(order)
        for first in range(0, len(order), size):
            rows = order[first : first + size]
            g = model.loss_and_gradient(x, rows)[1]
            x = x - rule.change(g, _gain(model, method, rows) * rate)
            if average:
                mean = mean + (x - mean) / rule.steps
        path.append(mean if average else x)
    return np.array(path)


def newton(model: Model, n_iter: int, start: "Floats | None" = None) -> Floats:
    """Full Newton steps. Returns the start and every iterate."""
    path = [np.zeros(model.size) if start is None else start]
    for _ in range(n_iter):
        g = model.loss_and_gradient(path[-1])[1]
        path.append(path[-1] - np.linalg.lstsq(model.hessian(path[-1]), g, rcond=None)[0])
    return np.array(path)


def newton_root(
    fun: Callable[[Floats], Floats], jac: Callable[[Floats], Floats], n_iter: int, start: Floats
) -> Floats:
    """Undamped Newton steps towards fun(x) = 0. Returns the start and every iterate."""
    path = [start]
    for _ in range(n_iter):
        path.append(path[-1] - np.linalg.solve(jac(path[-1]), fun(path[-1])))
    return np.array(path)


def quasi_newton(
    model: Model, method: BFGS | LBFGS, lengths: Iterable[float], start: Floats, scale: Floats
) -> Floats:
    """One step for each length that a line search chose. Returns the start and every iterate.

    `scale` holds the typical size of each variable.
    """
    path, diagonal = [start], scale**2
    pairs: list[tuple[Floats, Floats]] = []
    g = model.loss_and_gradient(start)[1]
    for length in lengths:
        inverse = np.diag(diagonal) if pairs else np.diag(diagonal) / (10 * np.abs(g * scale).max())
        for s, y in pairs[-method.memory :] if isinstance(method, LBFGS) else pairs:
            V = np.eye(len(s)) - np.outer(s, y) / (s @ y)
            inverse = V @ inverse @ V.T + np.outer(s, s) / (s @ y)
        s = -length * inverse @ g
        path.append(path[-1] + s)
        y = model.loss_and_gradient(path[-1])[1] - g
        g = g + y
        if isinstance(method, LBFGS) or not pairs:
            diagonal = diagonal * (s @ y) / (y @ (diagonal * y))
        if isinstance(method, LBFGS):  # towards the diagonal of the BFGS update of the Hessian itself
            h, trust = 1 / diagonal, np.clip(20 / len(s), 0.25, 1)
            diagonal = 1 / (h + trust * (y**2 / (s @ y) - (h * s) ** 2 / (h @ s**2)))
        pairs.append((s, y))
    return np.array(path)
