"""Learning-rate schedules. Pass one as a method's `learning_rate`.

A schedule gets the iteration, counted from 0; for stochastic methods that is the epoch. Any
function of the iteration can serve in the same way.

>>> Step(0.1, every=10, factor=0.5)(25)
0.025
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from gdfast import _checks

__all__ = ["Cosine", "Exponential", "InverseTime", "ReduceOnPlateau", "Step"]

_UP_TO_ONE = math.nextafter(1, 2)


@dataclass(frozen=True)
class Step:
    """`rate * factor ** (iteration // every)`."""

    rate: float
    every: int
    factor: float = 0.5

    def __post_init__(self) -> None:
        _checks.real("rate", self.rate, above=True)
        _checks.count("every", self.every, low=1)
        _checks.real("factor", self.factor, above=True, below=_UP_TO_ONE)

    def __call__(self, iteration: int) -> float:
        return self.rate * self.factor ** (iteration // self.every)


@dataclass(frozen=True)
class Exponential:
    """`rate * exp(-decay * iteration)`."""

    rate: float
    decay: float

    def __post_init__(self) -> None:
        _checks.real("rate", self.rate, above=True)
        _checks.real("decay", self.decay)

    def __call__(self, iteration: int) -> float:
        return self.rate * math.exp(-self.decay * iteration)


@dataclass(frozen=True)
class InverseTime:
    """`rate / (1 + decay * iteration) ** power`."""

    rate: float
    decay: float = 1.0
    power: float = 1.0

    def __post_init__(self) -> None:
        _checks.real("rate", self.rate, above=True)
        _checks.real("decay", self.decay)
        _checks.real("power", self.power)

    def __call__(self, iteration: int) -> float:
        return self.rate * math.pow(1 + self.decay * iteration, -self.power)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave from `rate` to `final_rate` over `steps` iterations, then level."""

    rate: float
    steps: int
    final_rate: float = 0.0

    def __post_init__(self) -> None:
        _checks.real("rate", self.rate, above=True)
        _checks.count("steps", self.steps, low=1)
        _checks.real("final_rate", self.final_rate)

    def __call__(self, iteration: int) -> float:
        share = (1 + math.cos(math.pi * min(iteration / self.steps, 1))) / 2
        return self.final_rate + (self.rate - self.final_rate) * share


@dataclass(frozen=True)
class ReduceOnPlateau:
    """Multiply the rate by `factor` after `patience` iterations in a row with no improvement.

    An improvement beats the best loss so far by the share `threshold` of its size. The rate never
    falls below `min_rate`. Each run starts afresh, so one object can serve many runs.
    """

    rate: float
    factor: float = 0.5
    patience: int = 5
    threshold: float = 1e-4
    min_rate: float = 0.0

    def __post_init__(self) -> None:
        _checks.real("rate", self.rate, above=True)
        _checks.real("factor", self.factor, above=True, below=1)
        _checks.count("patience", self.patience, low=1)
        _checks.real("threshold", self.threshold, below=1)
        _checks.real("min_rate", self.min_rate)

    def start(self) -> Callable[[int, float], float]:
        """The rate for one run, as a function of the iteration and the loss that it starts from."""
        rate, best, waited = self.rate, math.inf, 0

        def next_rate(iteration: int, loss: float) -> float:
            nonlocal rate, best, waited
            waited += 1
            if iteration == 0 or loss < best - self.threshold * abs(best):
                best, waited = loss, 0
            elif waited >= self.patience:
                rate, waited = min(rate, max(rate * self.factor, self.min_rate)), 0
            return rate

        return next_rate
