"""What weights mean for standard errors."""

from operator import and_

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.family import Loss

# For these the variance follows from the mean, so classical errors are the same for both readings.
FIXED_DISPERSION = ("logistic", "multinomial", "poisson")


def find_weight_type(data: Data, loss: Loss, covariance: str) -> str | None:
    """The reading of weights whose type was not given, or None if it makes no difference."""
    if covariance == "classical" and loss.name in FIXED_DISPERSION:
        return None
    if data.is_in_memory and data.weight is None:
        return None
    if not data.gather(_are_whole, and_):
        return "precision"
    if data.total_weight * data.weight_unit == data.n_weighted:  # Each weight is 0 or 1.
        return None
    raise ValueError(
        "sample_weight holds whole numbers, and the standard errors depend on what they mean. Pass "
        "weight_type='frequency' if a weight counts identical rows or binomial trials, or "
        "weight_type='precision' if it is the inverse of one row's variance, or a sampling weight."
    )


def _are_whole(data: Data) -> bool:
    return data.weight is None or not np.any(data.weight * data.weight_unit % 1)
