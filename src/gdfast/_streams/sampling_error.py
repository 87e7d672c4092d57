"""How far a fit to a stream's sample may be from a fit to all its rows, judged from the sample.

No sample of bounded size serves every stream: while only one class has arrived, any of its rows may
turn out to lie across the final boundary. So the error is estimated, by the method of random
groups. The rows are dealt into G groups, and the variance of any total over the sample is G times
the variance among the totals of the groups.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.objective import RowObjective
from gdfast._streams.columns import Columns, in_standard_units
from gdfast._streams.importance import weights_of
from gdfast._types import Array, Floats

_N_GROUPS = 20  # They give a standard error to within 16%.
_PROMISED_GAP, _PROMISED_ERROR = 0.01, 0.05


def blank_records(n_rows: int, n_outputs: int) -> Array:
    """The records of rows that no sampling has touched. `SampledRows` explains the fields."""
    fields = [("borrowed", "f4"), ("log_calibration", "f4"), ("past_slope", "f8", (n_outputs,))]
    return np.zeros(n_rows, fields)


class SampledRows(NamedTuple):
    """Weighted rows, each with a record of how sampling has changed its weight.

    `borrowed` is the share of the weight that represents dropped rows: 1 - P(the row is kept).
    `past_slope` sums the row's slope at each thinning, times the share of its weight added there.
    `log_calibration` is the logarithm of the factor by which calibration has changed the weight.
    """

    data: Data
    records: Array

    def after_thinning(self, probability: Floats, slopes: Floats) -> "SampledRows":
        """Record that the rows were kept with this `probability`, at a fit with these `slopes`."""
        records = self.records.copy()
        records["borrowed"] += (1 - probability) * (1 - records["borrowed"])
        records["past_slope"] += ((1 - probability) * (slopes - records["past_slope"].T)).T
        return SampledRows(self.reweighted(1 / probability), records)

    def after_calibration(self, factor: Floats) -> "SampledRows":
        records = self.records.copy()
        records["log_calibration"] += np.log(factor)
        return SampledRows(self.reweighted(factor), records)

    def reweighted(self, factor: Floats) -> Data:
        data = self.data
        return Data(data.X, data.y, weights_of(data) * factor, 0, data.offset)


class Estimate(NamedTuple):
    """The objective on all the rows, and two relative errors, each with two deviations added."""

    objective: float
    error: float = 0.0  # of `objective`
    gap: float = 0.0  # the excess of `objective` over the optimum

    def warning(self) -> str:
        """Empty if both errors are within what a stream promises."""
        if self.gap <= _PROMISED_GAP and self.error <= _PROMISED_ERROR:
            return ""
        gap = f", and the fit up to {self.gap:.1%} above the optimum" if self.gap else ""
        return (
            f"The sample is too small for these rows: the objective may be off by {self.error:.1%}"
            f"{gap}, where a stream aims at {_PROMISED_ERROR:.0%} and {_PROMISED_GAP:.0%}. Shuffle "
            "the rows, add a penalty, or use gdfast.fit_chunks, which is exact."
        )


def estimate(
    rows: SampledRows, objective_on: Callable[[Data], RowObjective], parameters: Floats
) -> Estimate:
    """If the sample is one that is fitted, the `parameters` must be its optimum."""
    records = rows.records
    unbiased = rows.reweighted(np.exp(-records["log_calibration"], dtype=float))
    value = objective_on(unbiased).at(parameters).value
    if not (records["borrowed"].any() and 0 < value < np.inf):
        return Estimate(value)
    # Only the borrowed share of a row's weight is random, so its variance has that factor.
    random_part = SampledRows(unbiased, records).reweighted(np.sqrt(records["borrowed"]))
    indices = [np.arange(k, len(records), _N_GROUPS) for k in range(min(_N_GROUPS, len(records)))]
    groups = [random_part.take(index) for index in indices]
    totals = [
        (objective_on(group).at(parameters).value / value - 1) * group.total_weight
        for group in groups
        if group.total_weight
    ]
    error = 2 * math.sqrt(_N_GROUPS * np.var(totals)) / unbiased.total_weight
    if not records["past_slope"].size:
        return Estimate(value, error)
    # Calibrated weights give a less noisy value, but too low a one if there are few rows per
    # parameter. So they may shift the unbiased value by one standard error at most.
    objective = objective_on(rows.data)
    shift = min(max(objective.at(parameters).value / value - 1, -error / 2), error / 2)
    value, error = value * (1 + shift), error + abs(shift)
    excess, n_free = _expected_excess(objective, parameters, records, indices, groups)
    # The excess is like a chi-squared variable, whose relative deviation is sqrt(2 / n_free).
    gap = excess / value * (1 + 2 * math.sqrt(2 / max(n_free, 1)))
    # The fit lies as far below the optimum on its own sample as it lies above it on all the rows.
    return Estimate(value + 2 * excess, error, gap)


def _expected_excess(
    objective: RowObjective,
    parameters: Floats,
    records: Array,
    indices: list[Array],
    groups: list[Data],
) -> tuple[float, int]:
    """The mean of g' H^-1 g / 2 for the sampling error g of the gradient, and the length of g."""
    objective = in_standard_units(objective)
    rows = objective.rows
    x, borrowed = objective.coordinates_of(parameters), records["borrowed"]
    share = weights_of(rows.data) / rows.data.total_weight
    # Calibration made the gradient exact at the past fits, so only the change of slope is in error.
    slopes = borrowed * rows.row_terms(x).slopes
    change = np.clip(slopes - share * records["past_slope"].T, -2 * abs(slopes), 2 * abs(slopes))
    change /= np.sqrt(np.where(borrowed > 0, borrowed, 1))
    totals = []
    for index, group in zip(indices, groups, strict=True):
        columns = Columns(group, rows.units)
        totals.append(np.concatenate([columns.total(output) for output in change[:, index]]))
    is_free = x != 0  # The lasso's zeros and an absent intercept do not move.
    hessian = DenseHessians(objective, False).matrix_at(x)[0][np.ix_(is_free, is_free)]
    factor = Cholesky(len(hessian)).decompose(hessian)
    errors = np.ascontiguousarray((totals - np.mean(totals, axis=0))[:, is_free])
    return sum(g @ factor.solve(g) for g in errors) / 2, len(hessian)
