"""The update rules in plain NumPy. The compiled code is tested against them, step for step.

Parameters are one vector `x`; a linear model has its intercept first. No input is checked.

>>> X, y = np.array([[0.0], [1.0], [2.0]]), np.array([1.0, 3.0, 5.0])
>>> path = descend(LinearModel(X, y), GD(learning_rate=0.5), n_iter=200)
>>> path[-1].round(6)
array([1., 2.])
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gdfast._types import Floats, Indices
from gdfast.losses import Huber, Loss, LossArgument, NegativeBinomial, Quantile, Tweedie
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, FirstOrder, LearningRate
from gdfast.schedules import ReduceOnPlateau

__all__ = [
    "Function",
    "LinearModel",
    "Rule",
    "descend",
    "loss_terms",
    "newton",
    "newton_root",
    "quasi_newton",
    "sweep",
]

_ALL = slice(None)


def loss_terms(loss: LossArgument, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
    """Each row's loss, and its first two derivatives in z.

    Logistic and probit targets lie between 0 and 1. For the multinomial loss, y holds class numbers
    and z has a column per class; the last result is then the probabilities.
    """
    if isinstance(loss, Loss):
        return loss.value(y, z), loss.slope(y, z), loss.curvature(y, z)
    if loss == "squared":
        residual = z - y
        return residual * residual / 2, residual, np.ones(1)
    if isinstance(loss, Huber):
        slope = np.clip(z - y, -loss.delta, loss.delta)
        return slope * (z - y - slope / 2), slope, np.where(np.abs(z - y) <= loss.delta, 1.0, 0.0)
    if isinstance(loss, Quantile):  # At the kink, the slope is that of a larger z.
        slope = np.where(z < y, -loss.level, 1 - loss.level)
        return slope * (z - y), slope, np.zeros_like(slope)
    if loss == "logistic":
        miss, hit = np.logaddexp(0, z), np.logaddexp(0, -z)  # -log(1 - p) and -log(p)
        value = y * hit + (1 - y) * miss + _x_log_x(y) + _x_log_x(1 - y)
        return value, (1 - y) * np.exp(-hit) - y * np.exp(-miss), np.exp(-hit - miss)
    if loss == "probit":
        return _probit_terms(y, z)
    if isinstance(loss, Tweedie):
        return _tweedie_terms(loss.power, y, z)
    if isinstance(loss, NegativeBinomial):
        return _negative_binomial_terms(loss.dispersion, y, z)
    if loss == "poisson":
        mean, t = np.exp(z), z - np.log(np.where(y > 0, y, 1))
        return np.where(y > 0, y * (np.expm1(t) - t), mean), mean - y, mean
    if loss == "gamma":
        t = np.log(y) - z
        return np.expm1(t) - t, -np.expm1(t), np.exp(t)
    log_p = z - np.logaddexp.reduce(z, axis=1, keepdims=True)
    is_own = y[:, None] == np.arange(z.shape[1])
    return -log_p[is_own], np.exp(log_p) - is_own, np.exp(log_p)


def _probit_terms(y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
    from scipy.special import erfcx, log_ndtr

    value = _x_log_x(y) + _x_log_x(1 - y) - y * log_ndtr(z) - (1 - y) * log_ndtr(-z)
    hit, miss = (np.sqrt(2 / np.pi) / erfcx(sign * z / np.sqrt(2)) for sign in (-1, 1))  # hazards
    return value, (1 - y) * miss - y * hit, y * hit * (hit + z) + (1 - y) * miss * (miss - z)


def _tweedie_terms(power: float, y: Floats, z: Floats) -> tuple[Floats, Floats, Floats]:
    if power in (1, 2):
        return loss_terms("poisson" if power == 1 else "gamma", y, z)
    a, b, t = 2 - power, power - 1, z - np.log(np.where(y > 0, y, 1))
    up, down = np.exp(a * z), y * np.exp(-b * z * (y > 0))
    value = np.where(y > 0, y**a * (np.expm1(a * t) / a + np.expm1(-b * t * (y > 0)) / b), up / a)
    return value, up - down, a * up + b * down


def _negative_binomial_terms(
    dispersion: float | None, y: Floats, z: Floats
) -> tuple[Floats, Floats, Floats]:
    if dispersion is None:
        raise ValueError("the reference needs a given dispersion, such as that in Fit.loss")
    if not dispersion:
        return loss_terms("poisson", y, z)
    k, mean, t = 1 / dispersion, np.exp(z), z - np.log(np.where(y > 0, y, 1))
    # Two forms of one value. The second does not cancel for large counts.
    few = (y + k) * np.log1p(np.where(y > 0, y * np.expm1(t * (y <= k)), mean) / (y + k)) - y * t
    many = (y + k) * np.log1p(k * np.expm1(-t * (y > k)) / (y + k)) + k * t
    value = np.where(y > k, many, few)
    return value, k * (mean - y) / (mean + k), k * mean * (y + k) / (mean + k) ** 2


def _x_log_x(x: Floats) -> Floats:
    return x * np.log(np.where(x > 0, x, 1))


@dataclass
class LinearModel:
    """The objective of `fit`. Rows of zero weight must be left out of any batch.

    A multinomial model has an intercept and coefficients for each class in turn. The `l1` penalty
    is part of the loss but not of the gradient.
    """

    X: Floats
    y: Floats
    loss: LossArgument = "squared"
    l2: "float | Floats" = 0.0
    l1: "float | Floats" = 0.0
    sample_weight: "Floats | None" = None
    offset: "Floats | None" = None
    fit_intercept: bool = True
    bounds: "tuple[float | Floats, float | Floats]" = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        weight, width = self.sample_weight, 1 + self.X.shape[1]
        self.shape = (int(self.y.max()) + 1, width) if self.loss == "multinomial" else (width,)
        self.size = int(np.prod(self.shape))
        self.ridge, self.lasso = self.per_parameter(self.l2, 0), self.per_parameter(self.l1, 0)
        self.lower, self.upper = map(self.per_parameter, self.bounds, (-np.inf, np.inf))
        self.is_penalised = np.arange(self.size) % width > 0
        self.n_rows = len(self.y) if weight is None else np.count_nonzero(weight)
        self.total_weight = len(self.y) if weight is None else weight.sum()

    def per_parameter(self, per_column: "float | Floats", for_intercept: float) -> Floats:
        table = np.full(self.shape, float(for_intercept))
        table[..., 1:] = per_column
        return table.ravel()

    def terms(self, x: Floats, rows: "Indices | slice") -> tuple[Floats, Floats, Floats]:
        x = x.reshape(self.shape)
        z = self.X[rows] @ x[..., 1:].T + x[..., 0]
        return loss_terms(
            self.loss, self.y[rows], z if self.offset is None else z + self.offset[rows]
        )

    def loss_and_gradient(self, x: Floats, rows: "Indices | slice" = _ALL) -> tuple[float, Floats]:
        """Over all rows, or over a batch of them."""
        value, slope, _ = self.terms(x, rows)
        slope, weight = slope.T, self.weight_of(rows)
        if self.sample_weight is not None:
            value, slope = value * self.sample_weight[rows], slope * self.sample_weight[rows]
        gradient = np.empty(self.shape)
        gradient[..., 0] = slope.sum(axis=-1) * self.fit_intercept
        gradient[..., 1:] = slope @ self.X[rows]
        loss, gradient = value.sum() / weight, gradient.ravel() / weight
        if self.ridge.any() or self.lasso.any():
            loss += (self.ridge * x) @ x / 2 + self.lasso @ np.abs(x)
            gradient += self.ridge * x
        return loss, gradient

    def weight_of(self, rows: "Indices | slice") -> float:
        """`|B|` * mean(w)."""
        return self.total_weight * (1 if isinstance(rows, slice) else len(rows) / self.n_rows)

    def hessian(self, x: Floats) -> Floats:
        A = np.column_stack([np.full(len(self.X), float(self.fit_intercept)), self.X])
        weighted = A if self.sample_weight is None else A * self.sample_weight[:, None]
        h = self.terms(x, _ALL)[2]
        if self.loss == "multinomial":
            h = h[:, :, None] * (np.eye(h.shape[1]) - h[:, None, :])
            H = np.einsum("iab,ij,ik->ajbk", h, weighted, A, optimize=True).reshape(self.size, -1)
        else:
            H = weighted.T * h @ A
        return H / self.total_weight + np.diag(self.ridge)


@dataclass
class Function:
    """Any smooth function of `size` variables. With `n_rows`, each function takes the rows too."""

    size: int
    fun: Callable[..., float]
    grad: Callable[..., Floats]
    hess: "Callable[..., Floats] | None" = None
    n_rows: int | None = None
    bounds: "tuple[float | Floats, float | Floats]" = (-np.inf, np.inf)

    def __post_init__(self) -> None:
        self.lower, self.upper = self.bounds
        self.lasso = np.zeros(self.size)

    def arguments(self, rows: "Indices | slice") -> tuple[Indices, ...]:
        return () if self.n_rows is None else (np.arange(self.n_rows)[rows],)

    def loss_and_gradient(self, x: Floats, rows: "Indices | slice" = _ALL) -> tuple[float, Floats]:
        return self.fun(x, *self.arguments(rows)), self.grad(x, *self.arguments(rows))

    def weight_of(self, rows: "Indices | slice") -> float:
        return (self.n_rows or 1) if isinstance(rows, slice) else len(rows)

    def hessian(self, x: Floats) -> Floats:
        if self.hess is None:
            raise ValueError("Newton's method needs hess")
        return self.hess(x, *self.arguments(_ALL))


Model: TypeAlias = LinearModel | Function


class Rule:
    """A method's update rule, with its memory of earlier steps."""

    def __init__(self, method: FirstOrder, model: Model) -> None:
        self.method, self.steps = method, 0
        self.velocity, self.squares = np.zeros(model.size), np.zeros(model.size)
        self.l1, self.bounds = model.lasso, (model.lower, model.upper)
        self.before: Floats | None = None

    def step(self, x: Floats, g: Floats, rate: float) -> Floats:
        """The next iterate."""
        method = self.method
        self.steps += 1
        if isinstance(method, Adam):
            self.velocity = method.beta1 * self.velocity + (1 - method.beta1) * g
            self.squares = method.beta2 * self.squares + (1 - method.beta2) * g * g
            mean = self.velocity / (1 - method.beta1**self.steps)
            square = self.squares / (1 - method.beta2**self.steps)
            return np.clip(x - rate * mean / (np.sqrt(square) + method.epsilon), *self.bounds)
        if not method.momentum:
            return self.shrink(x - rate * g, rate)
        rate *= 1 - method.momentum if method.dampened else 1
        coasted = x - method.momentum * self.velocity
        if not method.nesterov:
            after = self.shrink(coasted - rate * g, rate)
            self.velocity = x - after
            return after
        # x is the point of the look ahead, so the velocity starts from before it.
        after = self.shrink(x - rate * g, rate)
        self.velocity, self.before = (x if self.before is None else self.before) - after, after
        return np.clip(after - method.momentum * self.velocity, *self.bounds)

    def shrink(self, x: Floats, rate: float) -> Floats:
        """The proximal step of the l1 penalty and the bounds."""
        return np.clip(np.sign(x) * np.maximum(np.abs(x) - rate * self.l1, 0), *self.bounds)


def _schedule(rate: LearningRate) -> Callable[[int, float], float]:
    if isinstance(rate, str):
        raise ValueError(f"the reference has no rule for learning_rate={rate!r} here")
    if isinstance(rate, ReduceOnPlateau):
        return rate.start()
    return lambda iteration, loss: rate(iteration) if callable(rate) else rate


def _gain(model: Model, method: FirstOrder, rows: "Indices | slice") -> float:
    is_summed = getattr(method, "reduction", "mean") == "sum"
    return model.weight_of(rows) if is_summed else 1.0


def _first(model: Model, start: "Floats | None") -> Floats:
    x = np.zeros(model.size) if start is None else start
    return np.clip(x, model.lower, model.upper)


def descend(model: Model, method: GD | Adam, n_iter: int, start: "Floats | None" = None) -> Floats:
    """Full-batch steps. Returns the start and every iterate, one per row."""
    path = [_first(model, start)]
    if method.learning_rate == "backtracking":
        return _backtrack(model, method, n_iter, path)
    rule, rate_at = Rule(method, model), _schedule(method.learning_rate)
    gain = _gain(model, method, _ALL)
    for iteration in range(n_iter):
        loss, g = model.loss_and_gradient(path[-1])
        path.append(rule.step(path[-1], g, gain * rate_at(iteration, loss)))
    return np.array(path)


def _backtrack(model: Model, method: GD | Adam, n_iter: int, path: list[Floats]) -> Floats:
    """Double the rate, then halve it until the loss falls by half of what the gradient predicts.

    A step with momentum need only lower the loss; if it does not, the momentum is dropped.
    """
    rule, rate = Rule(method, model), 0.5 * _gain(model, method, _ALL)
    has_memory = isinstance(method, Adam) or bool(method.momentum)
    share = 0.0 if isinstance(method, Adam) else 0.5
    for _ in range(n_iter):
        loss, g = model.loss_and_gradient(path[-1])
        rate *= 1 if has_memory and rule.steps else 2
        while True:
            coasting = has_memory and rule.steps > 0
            change = path[-1] - rule.step(path[-1], g, rate)
            fall = loss - model.loss_and_gradient(path[-1] - change)[0]
            if fall >= (0 if coasting else share * (g @ change)):
                break
            rule, rate = Rule(method, model), rate if coasting else rate / 2
        path.append(path[-1] - change)
    return np.array(path)


def sweep(
    model: Model,
    method: SGD | Adam,
    orders: Iterable[Indices],
    start: "Floats | None" = None,
) -> Floats:
    """One epoch for each order of the rows. Returns the start and the iterate after each epoch."""
    x = _first(model, start)
    path, mean = [x], np.zeros(model.size)
    rule, rate_at = Rule(method, model), _schedule(method.learning_rate)
    average = isinstance(method, SGD) and method.average
    needs_loss = isinstance(method.learning_rate, ReduceOnPlateau)
    for epoch, order in enumerate(orders):
        rate = rate_at(epoch, model.loss_and_gradient(path[-1])[0] if needs_loss else np.nan)
        size = method.batch_size or len(order)
        for first in range(0, len(order), size):
            rows = order[first : first + size]
            g = model.loss_and_gradient(x, rows)[1]
            x = rule.step(x, g, _gain(model, method, rows) * rate)
            if average:
                mean = mean + (x - mean) / rule.steps
        path.append(mean if average else x)
    return np.array(path)


def newton(model: Model, n_iter: int, start: "Floats | None" = None) -> Floats:
    """Full Newton steps. Returns the start and every iterate."""
    path = [_first(model, start)]
    for _ in range(n_iter):
        g = model.loss_and_gradient(path[-1])[1]
        path.append(path[-1] - np.linalg.lstsq(model.hessian(path[-1]), g, rcond=None)[0])
    return np.array(path)


def newton_root(
    fun: Callable[[Any], Any], jac: Callable[[Any], Any], n_iter: int, start: Any
) -> Floats:
    """Whole Newton steps towards fun(x) = 0. Returns the start and every iterate.

    `start` is one number or a vector.

    >>> newton_root(lambda x: x * x - 2, lambda x: 2 * x, 1, 0.1)
    array([ 0.1 , 10.05])
    """
    path = [np.asarray(start, float)[()]]
    for _ in range(n_iter):
        x = path[-1]
        step = np.linalg.solve(np.reshape(jac(x), (x.size, x.size)), np.ravel(fun(x)))
        path.append(x - step.reshape(x.shape))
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
        if isinstance(
            method, LBFGS
        ):  # towards the diagonal of the BFGS update of the Hessian itself
            h, trust = 1 / diagonal, np.clip(20 / len(s), 0.25, 1)
            diagonal = 1 / (h + trust * (y**2 / (s @ y) - (h * s) ** 2 / (h @ s**2)))
        pairs.append((s, y))
    return np.array(path)
