"""The threshold of Huber's loss, from the residuals of a pilot fit."""

import numpy as np

from gdfast._linear.likelihood import QUIET
from gdfast._linear.solve import solve
from gdfast._objectives.losses import Loss
from gdfast._objectives.rows import RowObjective
from gdfast._types import Floats
from gdfast.methods import Newton

_EFFICIENT = 1.345  # scales; with normal errors the fit then keeps 95% efficiency (Huber, 1981)
_NORMAL_MAD = 0.6744897501960817  # the median of |Z|
_SETTLED = 0.9  # a scale that keeps this share of the last one was not inflated by outliers
_ROUNDS = 20
_LEAST_SHARE = 1e-6  # of the first scale, for when most rows are fitted exactly


def huber_threshold(squared: RowObjective) -> float:
    """1.345 times the median absolute residual of a pilot fit, on the scale of a normal error.

    The pilot is least squares. While outliers pull that so far that a Huber fit shrinks the scale
    by a tenth or more, the Huber fit becomes the pilot.
    """
    data, control = squared.data, QUIET._replace(tol=1e-6)
    if data.n_weighted <= data.n_cols + squared.fit_intercept and not (squared.l2 or squared.l1):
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
    data = squared.data
    sizes, weight = np.abs(data.y - data.predict(x, 1)[0][0]), data.weight
    if weight is None:
        median = np.median(sizes)
    else:
        order = np.argsort(sizes)
        below = np.cumsum(weight[order])
        middle = np.searchsorted(below, below[-1] * np.array([0.5 - 1e-10, 0.5 + 1e-10]))
        median, sizes = sizes[order[middle]].mean(), sizes[weight > 0]
    # Any threshold serves an exact fit, so long as it is above the rounding.
    low, high, _, _ = data.summary()
    least = max(_LEAST_SHARE * sizes.mean(), 1e-12 * max(-low, high)) or 1.0
    return max(float(median) / _NORMAL_MAD, float(least))
