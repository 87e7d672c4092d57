"""How uncertain a fitted curve is at each x."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdfast._types import Array, Floats

_STEP = 0.01  # of a standard error: well within the range in which errors mean anything
_ULPS = 1e4  # of a parameter: the least step, so that its own rounding does not matter
_CANCELLED = 1e-5  # of their sizes: effects whose sum is less than this cancel each other
_MARGIN = 10  # times the largest change at the data, where a change is only error


class Band(NamedTuple):
    """`values(x, params)` is the model, which may be called only between the bounds."""

    values: Callable[[Any, Floats], Any]
    params: Floats
    lower: Floats
    upper: Floats

    def errors(self, x: Any, factor: Floats) -> Any:
        """The standard errors, if `factor @ factor.T` is the covariance of the parameters.

        Each column of the factor is an independent error, so their effects add in squares. Slopes
        along single parameters would cancel to rounding where those are strongly correlated.
        """
        errors = np.zeros(np.shape(self.values(x, self.params)))
        if not np.isfinite(factor).all():
            return errors + np.nan
        sizes = np.hypot.reduce(factor, axis=1)
        has_error = sizes != 0
        ulps = np.spacing(np.abs(self.params[has_error]) / 2) / np.abs(sizes[has_error])
        step = max(_STEP, _ULPS * ulps.max(initial=0))
        for column in factor.T[factor.any(axis=0)]:
            errors = np.hypot(errors, self._change(x, step * column) / step)
        return errors[()]

    def depends_on(self, move: Floats, x: Any, data_x: Any, is_used: Array) -> Array:
        """Where the curve changes with a move that leaves it as it is at the data."""
        at_data = np.broadcast_to(self._effects(data_x, move).sum(axis=0).ravel(), is_used.shape)
        effects = self._effects(x, move)
        rounding = np.spacing(np.abs(self.values(x, self.params)))
        error = _MARGIN * (np.abs(at_data[is_used]).max(initial=0) + rounding)
        return np.abs(effects.sum(axis=0)) > np.maximum(_CANCELLED * np.abs(effects).sum(0), error)

    def _effects(self, x: Any, move: Floats) -> Floats:
        """The change of the curve from each parameter's part of the move, a row each."""
        return np.array([self._change(x, part) for part in np.diag(move)[move != 0]])

    def _change(self, x: Any, move: Floats) -> Any:
        """The linear change for this move, from a difference that stays between the bounds."""
        moves = move != 0
        rooms = (np.array([self.lower, self.upper]) - self.params)[:, moves] / move[moves]
        shares = rooms.min(axis=0).max(initial=-1), rooms.max(axis=0).min(initial=1)
        points = np.clip(self.params + np.outer(shares, move), self.lower, self.upper)
        behind, ahead = (self.values(x, point) for point in points)
        return (ahead - behind) / (shares[1] - shares[0])
