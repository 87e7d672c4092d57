"""The largest learning rate at which descent on least squares is stable."""

import numpy as np

from gdfast._linear.objective import RowObjective
from gdfast._linear.sweeps import row_curvatures
from gdfast.methods import GD, SGD

_POWER_STEPS = 100
_SETTLED = 1e-6  # The message shows two digits, but power iteration gains them slowly.


def _largest_curvature(objective: RowObjective) -> float:
    """The top eigenvalue of the Hessian, by power iteration on the rows."""
    rows, vector = objective.rows, np.sin(1.0 + np.arange(objective.size)) + 0.5
    ridge = objective.penalty.ridge_in(rows.units)
    size = previous = 0.0
    for _ in range(_POWER_STEPS):
        vector /= np.linalg.norm(vector)
        _, image = rows.gram_times(vector)
        vector = image + ridge * vector
        largest = np.abs(vector).max()
        if not 0 < largest < np.inf:
            return float(largest)
        vector /= largest
        previous, size = size, float(largest * np.linalg.norm(vector))
        if size - previous <= _SETTLED * size:
            break
    return size


def stable_rate(objective: RowObjective, method: GD | SGD) -> float:
    """The exact limit for batch descent. For stochastic descent, a rate that every batch bears."""
    data, momentum = objective.rows.data, method.momentum or 0.0
    batch_size = (
        data.n_weighted if isinstance(method, GD) else min(method.batch_size, data.n_weighted)
    )
    with np.errstate(all="ignore"):
        if batch_size == data.n_weighted:
            curvature, limit = _largest_curvature(objective), 2 * (1 + momentum)
            limit /= 1 + 2 * momentum if method.nesterov else 1
        else:
            steepest = np.sort(row_curvatures(objective.rows))[
                -int(data.n_weighted % batch_size or batch_size) :
            ]
            curvature, limit = steepest.mean() + objective.penalty.largest_l2, 1 - momentum
        limit /= 1 - momentum if method.dampened else 1
        limit /= (
            batch_size * data.total_weight / data.n_weighted if method.reduction == "sum" else 1
        )
        return float(limit / np.float64(curvature))
