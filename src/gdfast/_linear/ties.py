"""One answer among a lasso's equally good coefficients for a factor."""

import numpy as np

from gdfast._types import Array, Floats


def centre_levels(effects: Floats, is_present: Array) -> Floats:
    """Shift each row of a factor's coefficients in place, and return what the intercept gains.

    Moving an amount from every level to the intercept changes no fitted value, and the l1 penalty
    is least wherever zero is a median of the levels. With an even number of them that leaves an
    interval, and a solver's choice in it would depend on their order. This takes the point of
    smallest norm, which an elastic net tends to as its ridge vanishes.
    """
    is_present = np.broadcast_to(is_present, effects.shape)
    count = is_present.sum(axis=-1, keepdims=True)
    rising = np.sort(np.where(is_present, effects, np.inf))
    low, high = (np.take_along_axis(rising, k, -1) for k in ((count - 1) // 2, count // 2))
    shift = np.clip(effects.mean(axis=-1, where=is_present, keepdims=True), low, high)
    effects -= shift * is_present
    return shift[..., 0]
