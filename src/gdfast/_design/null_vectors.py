"""Dependent and nearly dependent columns, found without a Hessian."""

import numpy as np

from gdfast._design.rows import ScaledRows
from gdfast._types import Floats

# A standard normal vector has a part shorter than this in a null space once in 10,000 times.
_VANISHED = 1e-4
_SOLVED = 1e-13  # A gradient below this share of the first one is only rounding.
_MAX_STEPS = 10_000


def random_flat_vector(rows: ScaledRows) -> "Floats | None":
    """Parameters that hardly change the predictions, or None if there are none.

    Conjugate gradients minimise the mean square of the predictions from a random start. They do not
    move in directions of almost no curvature, so they end at the start's projection onto those.
    That involves every column of every dependency, exact or nearly so.
    """
    x = np.random.default_rng(0).standard_normal(rows.width)
    x[0] *= rows.fit_intercept
    _, gradient = rows.gram_times(x)
    direction, square = -gradient, gradient @ gradient
    enough = _SOLVED**2 * square
    for _ in range(_MAX_STEPS):
        if np.linalg.norm(x) < _VANISHED:
            return None
        if square <= enough:
            break
        half_curvature, image = rows.gram_times(direction)
        length = square / (2 * half_curvature)
        x, gradient = x + length * direction, gradient + length * image
        previous, square = square, gradient @ gradient
        direction = square / previous * direction - gradient
    return x
