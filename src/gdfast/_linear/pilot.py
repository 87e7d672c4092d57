"""The threshold of Huber's loss, from the residuals of a pilot fit."""

from functools import partial
from typing import Any, TypeAlias

import numpy as np

from gdfast._linear.likelihood import QUIET
from gdfast._linear.solve import solve
from gdfast._objectives.data import Data
from gdfast._objectives.losses import Loss
from gdfast._objectives.rows import RowObjective
from gdfast._types import Array, Floats
from gdfast.methods import Newton

_EFFICIENT = 1.345  # scales; with normal errors the fit then keeps 95% efficiency (Huber, 1981)
_NORMAL_MAD = 0.6744897501960817  # the median of |Z|
_SETTLED = 0.9  # a scale that keeps this share of the last one was not inflated by outliers
_ROUNDS = 20
_LEAST_SHARE = 1e-6  # of the first scale, for when most rows are fitted exactly
_COARSE = 2.0**-8  # the relative step of rounded residuals

_Sizes: TypeAlias = "tuple[Floats, Floats | None, float]"  # of residuals; their weights and mean


def huber_threshold(squared: RowObjective, allows_few: bool = False) -> float:
    """1.345 times the median absolute residual of a pilot fit, on the scale of a normal error.

    The pilot is least squares. While outliers pull that so far that a Huber fit shrinks the scale
    by a tenth or more, the Huber fit becomes the pilot.
    """
    data, control = squared.data, QUIET._replace(tol=1e-6)
    if data.n_weighted <= data.n_cols + squared.fit_intercept and not (squared.l2 or squared.l1):
        if allows_few:  # the fit is exact, so any threshold serves
            return max(map(abs, data.summary()[:2])) or 1.0
        raise ValueError(
            "With no more rows than parameters, a pilot fit leaves no residuals to take a scale "
            "from. Pass loss=gdfast.Huber(delta)."
        )
    x = solve(squared, Newton(), True, None, 0, control).run.x
    first = scale = _scale(squared, x)
    for _ in range(_ROUNDS):
        loss = Loss("huber", delta=_EFFICIENT * scale)
        pilot = RowObjective(data, squared.l2, squared.fit_intercept, loss, squared.l1)
        x = solve(pilot, Newton(), True, x, 0, control).run.x
        smaller = _scale(squared, x)
        if not _LEAST_SHARE * first < smaller < _SETTLED * scale:
            break
        scale = smaller
    return _EFFICIENT * scale


def _scale(squared: RowObjective, x: Floats) -> float:
    data, bracket = squared.data, (0.0, np.inf)
    if not data.is_in_memory:  # a coarse count shows which residuals are needed exactly
        low, high = _middle(*data.gather(partial(_residuals, x, (0.0, 0.0)), _merge)[:2])
        bracket = low, high * (1 + 2 * _COARSE)
    sizes, weight, mean = data.gather(partial(_residuals, x, bracket), _merge)
    median = np.median(sizes) if weight is None else np.mean(_middle(sizes, weight))
    # Any threshold serves an exact fit, so long as it is above the rounding.
    low, high, _, _ = data.summary()
    least = max(_LEAST_SHARE * mean, 1e-12 * max(-low, high)) or 1.0
    return max(float(median) / _NORMAL_MAD, float(least))


def _residuals(x: Floats, bracket: tuple[float, float], data: Data) -> _Sizes:
    """Outside the bracket they are rounded down, so that many rows make few sizes."""
    sizes = np.abs(data.y - data.predict(x, 1)[0][0])
    mean = data.with_targets(sizes).summary()[2] * data.share
    if bracket[1] == np.inf:
        return sizes, data.weight, mean
    fraction, exponent = np.frexp(sizes)
    rounded = np.ldexp(fraction - fraction % (_COARSE / 2), exponent)
    sizes = np.where((bracket[0] <= sizes) & (sizes <= bracket[1]), sizes, rounded)
    return *_counted(sizes, data.weight, data.share / data.total_weight), mean


def _counted(sizes: Floats, weight: "Floats | None", factor: float) -> tuple[Floats, Array]:
    distinct, places = np.unique(sizes, return_inverse=True)
    return distinct, np.bincount(places, weight) * factor


def _merge(first: _Sizes, second: _Sizes) -> _Sizes:
    counted = _counted(np.r_[first[0], second[0]], np.r_[first[1], second[1]], 1)
    return *counted, first[2] + second[2]


def _middle(sizes: Floats, weight: Any) -> Floats:
    """The sizes just below and just above half of the weight."""
    order = np.argsort(sizes)
    below = np.cumsum(weight[order])
    return sizes[order[np.searchsorted(below, below[-1] * np.array([0.5 - 1e-10, 0.5 + 1e-10]))]]
