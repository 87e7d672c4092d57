"""What Stirling's formula leaves of log gamma, for likelihoods whose terms would cancel."""

import math
from collections.abc import Callable

import numpy as np

from gdfast._types import Floats, Indices

_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)  # of 1 / x, 1 / x^3, ...
_LARGE = 15.0  # From here on, that series is exact to rounding.


def remainder(x: "Floats | float", order: int = 0) -> Floats:
    """`lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2`, or its first or second derivative."""
    from scipy.special import digamma, gammaln, zeta

    x = np.atleast_1d(x)
    inverse, found = 1 / np.maximum(x, _LARGE), np.zeros(x.shape)
    for k, term in reversed(list(enumerate(_SERIES))):
        found = found * inverse**2 + term * (-1) ** order * math.perm(2 * k + order, order)
    found *= inverse ** (1 + order)
    s = x[is_small := x < _LARGE]
    if order == 0:
        found[is_small] = gammaln(s) - (s - 0.5) * np.log(s) + s - math.log(2 * math.pi) / 2
    elif order == 1:
        found[is_small] = digamma(s) - np.log(s) + 0.5 / s
    else:
        found[is_small] = zeta(2, s) - (1 + 0.5 / s) / s
    return found


def as_places(values: Floats) -> "Indices | None":
    """Values from 0 up as integers, if they are whole and small enough for a table to save work."""
    if not values.max(initial=0) < len(values) / 2:
        return None
    places = values.astype(np.intp)
    return places if (places == values).all() else None


def by_table(function: Callable[[Floats], Floats], values: Floats) -> Floats:
    """The function of values from 0 up. For small whole ones, it is computed once for each."""
    if (places := as_places(values)) is None:
        return function(values)
    return function(np.arange(places.max() + 1.0))[places]
