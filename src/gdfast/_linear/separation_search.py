"""The search for a direction of separation that needs only passes over the rows, and no Hessian.

Such a direction v leaves every held gain at zero and no perfect gain below zero. With c for the
unit vector along which the sum of the perfect gains grows, it can be scaled to c @ v = 1. So it
exists exactly when this convex function has a minimum of zero:

    f(v) = (sum(held gains ** 2) + sum(min(perfect gains, 0) ** 2)) / (2 n) + (1 - c @ v) ** 2 / 2

Along any unit direction of separation u, the slope of f is at most -(1 - c @ v) * (c @ u). So a
gradient far smaller than 1 - c @ v proves that there is none.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from gdfast._design.rows import ScaledRows
from gdfast._linear.gains import Iterate, Split, gains, gains_gradient, split_gains
from gdfast._linear.preconditioners import Block
from gdfast._types import Floats

_ROUNDING = 1e-10  # A violation below this share of the largest gain counts as none.
_LEFT_OVER = 1e-7  # Entries below this share are zeroed, as the block's whitener magnifies them.
_LEAST_COSINE = 1e-6  # This bounds c @ u, which is about 1 / sqrt(n) if u separates a single row.
_MAX_STEPS = 10_000  # A few hundred are usual.


class Undecided(Exception):
    """The search ran out of steps with neither a direction nor a proof that there is none."""


class _Violations(NamedTuple):
    """The sum of their squares and half its gradient, the worst of them, and the largest gain."""

    squares: float
    gradient: Floats
    worst: float
    largest_gain: float

    def merge(self, other: "_Violations") -> "_Violations":
        return _Violations(
            self.squares + other.squares,
            self.gradient + other.gradient,
            max(self.worst, other.worst),
            max(self.largest_gain, other.largest_gain),
        )


def search_direction(
    rows: ScaledRows, at: Iterate, block: Block | None, cone: "tuple[Floats, Floats] | None"
) -> "Floats | None":
    """A direction of separation, or None if there is none. It may raise `Undecided`.

    The search runs in coordinates in which the columns of the `block` are uncorrelated. Where
    there is no block, the bounds of a `cone` may fix the signs of some coefficients.
    """
    from scipy.optimize import Bounds, minimize

    stretch = partial(_stretched, rows.outputs, block)
    c = stretch(1, rows.gather(partial(_perfect_sum_gradient, at)))
    lower, upper = np.full(rows.size, -np.inf), np.full(rows.size, np.inf)
    if cone:
        lower.reshape(rows.outputs, -1)[:, 1:], upper.reshape(rows.outputs, -1)[:, 1:] = cone
    if not np.clip(c, lower, upper).any():
        return None
    c /= np.linalg.norm(c)
    n, found, is_over = rows.data.n_weighted, None, False
    split = split_gains(rows, at) if rows.data.is_in_memory else None

    def value_and_gradient(v: Floats) -> tuple[float, Floats]:
        nonlocal found, is_over
        violations = rows.gather(partial(_violations, at, split, stretch(1, v)), _Violations.merge)
        shortfall = 1 - float(c @ v)
        gradient = stretch(1, violations.gradient) / n - shortfall * c
        is_open = np.where(gradient > 0, v > lower, v < upper)
        if violations.worst < _ROUNDING * violations.largest_gain:
            found, is_over = stretch(1, v * (np.abs(v) > _LEFT_OVER * np.abs(v).max())), True
        elif np.linalg.norm(gradient[is_open]) < _LEAST_COSINE * shortfall:
            is_over = True
        return (violations.squares / n + shortfall**2) / 2, gradient

    def stop_if_over(_: Floats) -> None:
        if is_over:
            raise StopIteration

    # The iterate has gone far along every direction of separation, so it is a good start.
    start = stretch(-1, at.x)
    start = start / (c @ start) if c @ start > 0 else c
    options = {"ftol": 0, "gtol": 0, "maxiter": _MAX_STEPS, "maxfun": 2 * _MAX_STEPS}
    result = minimize(
        value_and_gradient,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(lower, upper) if cone else None,
        callback=stop_if_over,
        options=options,
    )
    # Status 1 is the limit on steps. A run that rounding ended is at a minimum above zero.
    if not is_over and result.status == 1:
        raise Undecided
    return found


def _stretched(outputs: int, block: Block | None, power: int, vector: Floats) -> Floats:
    """A copy with the block's entries multiplied by a power of its symmetric whitener."""
    table = vector.reshape(outputs, -1).copy()
    if block is not None:
        coordinates = table[:, block.places] @ block.axes.T * block.lengths**power
        table[:, block.places] = coordinates @ block.axes
    return table.ravel()


def _perfect_sum_gradient(at: Iterate, rows: ScaledRows) -> Floats:
    return gains_gradient(rows, split_gains(rows, at).perfect.astype(np.float64))


def _violations(
    at: Iterate, split: Split | None, direction: Floats, rows: ScaledRows
) -> _Violations:
    values, (perfect, held) = gains(rows, direction), split or split_gains(rows, at)
    largest_gain = float(values.max(initial=0, where=perfect))
    violations = np.multiply(values, held | (perfect & (values < 0)), out=values)
    return _Violations(
        float(np.einsum("ki,ki->", violations, violations)),
        gains_gradient(rows, violations),
        float(max(violations.max(), -violations.min())),
        largest_gain,
    )
