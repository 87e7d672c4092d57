"""Least squares on a stream, from the QR factor of its rows. It gives the answer of `fit`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gdfast._data.data import Data
from gdfast._data.rounding import SINGLE_LEVEL, levels_of
from gdfast._data.units import guess_units
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.targets import Prepared
from gdfast._losses.family import Family
from gdfast._results.model import Fit
from gdfast._streams.learner import Learner
from gdfast._streams.scan import note_digits
from gdfast._streams.triangle import add_gram, add_rows
from gdfast._types import Array, Floats

_GRAM_ROWS = 4  # With fewer rows per column, rotating each row in is as quick as a Gram matrix.
_ROTATION_ERROR = 1e-15  # Rotating in n rows leaves a relative error of this times sqrt(n).
_OUTWEIGHED = 1e-3  # The origin moves if sqrt(weight so far / weight of a batch) is below this.
_LARGEST_SHIFT = 1e3  # Adding a mean of so many standard deviations rounds a row by 1e-13 of one.


class _EquivalentRows(Data):
    """Rows that replace the user's, and report the rounding of the user's for the rank test."""

    levels: Floats

    def rounding(self) -> Floats:
        return self.levels

    def coarsest_rounding(self) -> float:
        return float(self.levels.max(initial=SINGLE_LEVEL))

    def derive(self, change: Callable[[Data], Any]) -> Any:
        """A choice of columns keeps their rounding, for the rank test of the unpenalised ones."""
        part = change(self)
        if part is None or part.n_cols == self.n_cols:
            return part
        narrow = _EquivalentRows(part.X, part.y, part.weight, part.n_threads, part.offset)
        # The same change, made to a row that holds the levels, picks those of the chosen columns.
        narrow.levels = change(Data(self.levels[None], np.zeros(1))).X[:][0]
        return narrow


class LeastSquares(Learner):
    """Keeps the triangular factor `R` of `[1, X, y]`, with `origin` subtracted from X and y."""

    def __init__(self, options: Options, family: Family, n_cols: int) -> None:
        super().__init__(options, family, n_cols, capacity=1)
        self.R, self.origin = np.zeros((n_cols + 2, n_cols + 2)), np.zeros(n_cols + 1)
        self.n_rotated = 0
        self.digits = Data(np.zeros((1, n_cols))).digits()  # They show each column's precision.
        self.reads_digits = True  # until every column has proved to need float64

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Unpickled arrays may be read-only or memory-mapped, and these two are updated in place.
        vars(self).update(state, R=np.array(state["R"]), digits=np.array(state["digits"]))

    def absorb(self, parts: list[Data]) -> None:
        R, origin, n_rotated, digits = self.R, self.origin, self.n_rotated, self.digits
        reads_digits = self.reads_digits
        # Work on copies in case of an error. A single row is checked before it changes anything.
        if not len(parts) == parts[0].n_rows == 1:
            R, digits = R.copy(), digits.copy()
        for data in parts:
            if R.item(0) < _OUTWEIGHED * math.sqrt(data.total_weight):
                R, origin = _move_origin(R, origin, data)
            if data.n_rows >= _GRAM_ROWS * len(R) and add_gram(R, origin, _gram(data)):
                n_rotated += len(R)
            else:
                add_rows(R, origin, data)
                n_rotated += data.n_rows
            reads_digits = reads_digits and note_digits(digits, data)
        self.R, self.origin, self.n_rotated, self.digits = R, origin, n_rotated, digits
        self.reads_digits = reads_digits

    def result(
        self, classes: "Array | None", encoding: Encoding | None, only_predicts: bool
    ) -> tuple[Fit, str]:
        rows = Prepared(self._equivalent_rows(), self.family)
        return fit_rows(self.fit_options(method="newton"), rows, encoding)[0], ""

    def _equivalent_rows(self) -> Data:
        """A few weighted rows with the stream's means and covariances, and so its objective.

        They are the mean, and the mean plus and minus each row of the centred factor. If the mean
        is large, those rows are stretched and given less weight, so that adding it keeps their
        digits.
        """
        table: Floats = self.R[:, 1:] / self.R[0, 0]
        mean, spread = self.origin + table[0], np.abs(table[1:]).max(axis=0)
        factor = table[1:][table[1:].any(axis=1)]
        shift = np.abs(mean[spread > 0] / spread[spread > 0]).max(initial=0)
        stretch = max(math.sqrt(2 * len(factor) + 1), shift / _LARGEST_SHIFT)
        rows = mean + stretch * np.concatenate([0 * table[:1], factor, -factor])
        weight = np.full(len(rows), 0.5 / stretch**2)
        weight[0] = 1 - len(factor) / stretch**2
        data = _EquivalentRows(rows[:, :-1], rows[:, -1].copy(), weight)
        error = _ROTATION_ERROR * math.sqrt(self.n_rotated)
        data.levels = np.maximum(levels_of(self.digits), error)
        return data


def _move_origin(R: Floats, origin: Floats, data: Data) -> tuple[Floats, Floats]:
    """Make the heaviest row the origin. It subtracts exactly from constants and timestamps."""
    i = 0 if data.weight is None else int(data.weight.argmax())
    row, R = np.r_[data.X[i : i + 1][0], data.y[i]].astype(float), R.copy()
    with np.errstate(all="ignore"):  # The rotations will refuse a row that is not finite.
        R[0, 1:] += R[0, 0] * (origin - row)
    return R, row


def _gram(data: Data) -> Gram:
    return Gram(ScaledRows(data, True, guess_units(data, True, 0)), False)
