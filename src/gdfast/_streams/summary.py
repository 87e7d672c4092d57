"""Least squares on a stream: a summary that gives the batch answer."""

import math
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.rounding import SINGLE_LEVEL, levels_of
from gdfast._data.units import guess_units
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._streams.scan import note_digits
from gdfast._streams.triangle import add_gram, add_rows
from gdfast._types import Floats

_GRAM_ROWS = 4  # per column; with fewer, rotating the rows in is as quick
_DRIFT = 1e-15  # times the root of their number: what rotations may leave of an exact dependency
_OUTWEIGHED = 1e-3  # the root of a share of the weight
_BEARABLE_SHIFT = 1e3  # standard deviations; adding such a mean to a row costs it 1e-13


class StandIns(Data):
    """Rows computed from others, whose columns carry the rounding of those others."""

    levels: Floats

    def rounding(self) -> Floats:
        return self.levels

    def coarsest_rounding(self) -> float:
        return float(self.levels.max(initial=SINGLE_LEVEL))


class Summary:
    """The QR factor of the rows. It takes each at once, and keeps none."""

    capacity, takes_any_number = 1, True

    def __init__(self, n_cols: int) -> None:
        self.R, self.origin = np.zeros((n_cols + 2, n_cols + 2)), np.zeros(n_cols + 1)
        self.n_rotated = 0
        self.digits = Data(np.zeros((1, n_cols))).digits()  # They show each column's rounding.
        self.reads_digits = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A loaded array may be a mapped file.
        vars(self).update(state, R=np.array(state["R"]), digits=np.array(state["digits"]))

    def absorb(self, parts: list[Data]) -> None:
        """All of them, or after an error none."""
        R, origin, n_rotated, digits = self.R, self.origin, self.n_rotated, self.digits
        reads_digits = self.reads_digits
        if not len(parts) == parts[0].n_rows == 1:  # A single row is refused before any change.
            R, digits = R.copy(), digits.copy()
        for data in parts:
            if R.item(0) < _OUTWEIGHED * math.sqrt(data.total_weight):
                R, origin = _moved(R, origin, data)
            if data.n_rows >= _GRAM_ROWS * len(R) and add_gram(R, origin, _gram(data)):
                n_rotated += len(R)
            else:
                add_rows(R, origin, data)
                n_rotated += data.n_rows
            reads_digits = reads_digits and note_digits(digits, data)
        self.R, self.origin, self.n_rotated, self.digits = R, origin, n_rotated, digits
        self.reads_digits = reads_digits

    def stand_ins(self) -> Data:
        """A few weighted rows with the means and covariances of all, and so with their objective.

        Each row of the factor gives a pair on either side of the mean. Where that is far from zero,
        they lie far out and weigh little, so that adding it does not round their digits away.
        """
        table: Floats = self.R[:, 1:] / self.R[0, 0]
        mean, spread = self.origin + table[0], np.abs(table[1:]).max(axis=0)
        factor = table[1:][table[1:].any(axis=1)]
        shift = np.abs(mean[spread > 0] / spread[spread > 0]).max(initial=0)
        stretch = max(math.sqrt(2 * len(factor) + 1), shift / _BEARABLE_SHIFT)
        rows = mean + stretch * np.concatenate([0 * table[:1], factor, -factor])
        weight = np.full(len(rows), 0.5 / stretch**2)
        weight[0] = 1 - len(factor) / stretch**2
        data = StandIns(rows[:, :-1], rows[:, -1].copy(), weight)
        data.levels = np.maximum(levels_of(self.digits), _DRIFT * math.sqrt(self.n_rotated))
        return data


def _moved(R: Floats, origin: Floats, data: Data) -> tuple[Floats, Floats]:
    """The heaviest row as the origin. Differences from a row are exact for constants and times."""
    i = 0 if data.weight is None else int(data.weight.argmax())
    row, R = np.r_[data.X[i : i + 1][0], data.y[i]].astype(float), R.copy()
    with np.errstate(all="ignore"):  # the rotations refuse a row that is not finite
        R[0, 1:] += R[0, 0] * (origin - row)
    return R, row


def _gram(data: Data) -> Gram:
    return Gram(ScaledRows(data, True, guess_units(data, True, 0)), False)
