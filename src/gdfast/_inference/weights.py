"""What weights mean for standard errors."""

from operator import and_

import numpy as np

from gdfast._data.data import Data
from gdfast._losses.family import Family


def find_weight_type(data: Data, family: Family, covariance: str | None) -> str | None:
    """The type of weights that came with none, or None if it makes no difference to the errors."""
    # Where the variance follows from the mean, classical errors are the same for both types.
    if covariance is None or (covariance == "classical" and not family.has_dispersion):
        return None
    if covariance == "quasi" and family.has_proportions and data.summary().fractional:
        return None  # The dispersion of proportions is always that between the rows.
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
