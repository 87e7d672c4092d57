"""`Problem`: a design and a loss, which can be solved under any penalty."""

from typing import cast

import numpy as np

from gdfast._data.columns import with_columns
from gdfast._data.data import Data
from gdfast._data.units import Units
from gdfast._design.design import Design
from gdfast._design.rows import ScaledRows
from gdfast._linear.objective import RowObjective
from gdfast._losses.family import Family, NullModel
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats, Indices

# A fit needs about three Hessians, or some hundreds of products with one. They cost the same near
# this many parameters.
MOST_PARAMETERS = 3000
_FEW_PARAMETERS = 200  # Up to this, a Hessian is cheap for data of any shape.
_WIDE_ENTRIES = 1 << 24  # With fewer rows than columns, a Hessian takes a copy of X.
_SMALL_WORK = 1e7  # These products take a millisecond, which is too little to save by iterating.
_SPARSE_WORK = 3e4  # A factorisation of p^3 operations may have so many for each entry of X.
_RARE = 0.05  # Below this curvature of the null model, few rows hold most of the information.


class Problem:
    """It keeps what it and its design have found, so later solves take fewer passes."""

    def __init__(self, design: Design, family: Family) -> None:
        self.design, self.family = design, family
        self.data, self.fit_intercept = design.data, design.fit_intercept
        self.width = self.data.n_cols + 1
        self.size = family.outputs * self.width
        self._null_model: NullModel | None = None

    def with_data(self, data: Data) -> "Problem":
        return Problem(Design(data, self.fit_intercept), self.family)

    def of_columns(self, columns: Indices, fixed: "Floats | None" = None) -> "Problem":
        """With a copy of these columns. The predictions of the `fixed` parameters are an offset."""
        data = with_columns(self.data, columns, fixed)
        if fixed is not None and self.family.is_residual:
            data = cast("Data", data.derive(with_offset_in_targets))
        return self.with_data(data)

    def rows(self, units: Units | None = None) -> ScaledRows:
        return ScaledRows(self.data, self.fit_intercept, units, self.family)

    def objective(self, penalty: Penalty, units: Units | None = None) -> RowObjective:
        return RowObjective(self.rows(units), penalty)

    @property
    def null_model(self) -> NullModel:
        if self._null_model is None:
            self._null_model = self.family.null_model(self.data, self.fit_intercept)
        return self._null_model

    def null_parameters(self) -> Floats:
        parameters = np.zeros(self.size)
        places = slice(None, None, self.width) if self.size > self.width else 0  # 0 is far quicker.
        parameters[places] = self.null_model.intercepts
        return parameters

    def sample(self) -> Design | None:
        """A rare class, or the few counts that are not zero, get more than their share of it."""
        if not self.design.may_have_sample:
            return None
        family, null = self.family, self.null_model
        if not (family.can_separate and family.outputs == 1 and null.curvature < _RARE):
            return self.design.sample()
        is_mostly_one = family.has_proportions and null.intercepts > 0
        return self.design.sample(_is_below_one if is_mostly_one else _is_above_zero)

    def prefers_hessian(self, penalty: Penalty) -> bool:
        """Whether factoring Hessians costs less than conjugate gradients would."""
        data, outputs, is_smooth = self.data, self.family.outputs, penalty.is_smooth
        n, p = data.n_weighted, self.size
        is_wide = n < self.width  # The Hessian is then formed within the span of the rows.
        if p <= _FEW_PARAMETERS:
            return True
        if is_wide and is_smooth and (n * outputs) ** 2 * p <= _SMALL_WORK:
            return True
        if data.is_sparse:  # Passes are cheap, so the factorisation decides.
            n *= outputs if is_smooth else 1  # A row has a target and a product for each class.
            return p <= min(n, MOST_PARAMETERS) and p**3 <= _SPARSE_WORK * n * data.entries_per_row
        if is_wide:
            span = n * outputs
            return is_smooth and span * p <= _WIDE_ENTRIES and span <= MOST_PARAMETERS
        if self.family.is_quadratic and is_smooth:  # One Hessian is enough.
            return p <= 2 * MOST_PARAMETERS
        with_factorisation = p * (1 + 4 * p / (3 * n * outputs))
        return with_factorisation <= MOST_PARAMETERS and (is_smooth or p <= n)


def with_offset_in_targets(data: Data) -> Data:
    assert data.offset is not None
    moved = Data(data.X, data.y - data.offset, data.weight, data.n_threads)
    moved.weight_unit = data.weight_unit
    return moved


def _is_below_one(y: Floats) -> Array:
    return y < 1


def _is_above_zero(y: Floats) -> Array:
    return y > 0
