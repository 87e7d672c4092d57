"""How far a fit to a stream's sample may be from a fit to all its rows, judged from the sample.

No sample of bounded size serves every stream: while only one class has arrived, any of its rows may
turn out to lie across the final boundary. So the error is estimated, by the method of random
groups. The rows are dealt into G groups, and the variance of any total over the sample is G times
the variance among the totals of the groups.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._inference.density import with_density
from gdfast._inference.estimate import NoErrors
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.hessians import DenseHessians
from gdfast._linear.objective import RowObjective
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._streams.columns import Columns, standard_objective
from gdfast._streams.importance import weights_of
from gdfast._types import Array, Floats

_N_GROUPS = 20  # They give a standard error to within 16%.
_PROMISED_GAP, _PROMISED_ERROR = 0.01, 0.05


class Records(NamedTuple):
    """How sampling has changed each row's weight. The last axis of each array is the row.

    `borrowed` is the share of the weight that represents dropped rows: 1 - P(the row is kept).
    `log_calibration` is the logarithm of the factor by which calibration has changed the weight.
    `past_slope` sums the row's slope at each thinning, times the share of its weight added there.
    """

    borrowed: Array
    log_calibration: Array
    past_slope: Floats

    @classmethod
    def blank(cls, n_rows: int, n_outputs: int) -> "Records":
        """For rows that no sampling has touched."""
        return cls(np.zeros(n_rows, "f4"), np.zeros(n_rows, "f4"), np.zeros((n_outputs, n_rows)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _copied_records, tuple(self)

    def of_rows(self, rows: "Array | slice") -> "Records":
        return Records(*[field[..., rows] for field in self])

    def write(self, other: "Records", start: int) -> None:
        for field, values in zip(self, other, strict=True):
            field[..., start : start + values.shape[-1]] = values


def _copied_records(*fields: Array) -> Records:
    """Unpickled arrays may be read-only or memory-mapped, and a sample writes to its records."""
    return Records(*map(np.array, fields))


class SampledRows(NamedTuple):
    data: Data
    records: Records

    def after_thinning(self, probability: Floats, slopes: Floats) -> "SampledRows":
        """Record that the rows were kept with this `probability`, at a fit with these `slopes`."""
        (borrowed, log_calibration, past_slope), added = self.records, 1 - probability
        borrowed = (borrowed + added * (1 - borrowed)).astype("f4")
        records = Records(borrowed, log_calibration, past_slope + added * (slopes - past_slope))
        return SampledRows(self.reweighted(1 / probability), records)

    def after_calibration(self, factor: Floats) -> "SampledRows":
        logs = (self.records.log_calibration + np.log(factor)).astype("f4")
        return SampledRows(self.reweighted(factor), self.records._replace(log_calibration=logs))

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
    rows: SampledRows, problem_on: Callable[[Data], Problem], penalty: Penalty, parameters: Floats
) -> Estimate:
    """If the sample is one that is fitted, the `parameters` must be its optimum."""

    def value_on(data: Data) -> float:
        return problem_on(data).objective(penalty).at(parameters).value

    records = rows.records
    unbiased = rows.reweighted(np.exp(-records.log_calibration, dtype=float))
    value = value_on(unbiased)
    if not (records.borrowed.any() and 0 < value < np.inf):
        return Estimate(value)
    # Only the borrowed share of a row's weight is random, so its variance has that factor.
    random_part = SampledRows(unbiased, records).reweighted(np.sqrt(records.borrowed))
    n = unbiased.n_rows
    indices = [np.arange(k, n, _N_GROUPS) for k in range(min(_N_GROUPS, n))]
    groups = [random_part.take(index) for index in indices]
    totals = [(value_on(g) / value - 1) * g.total_weight for g in groups if g.total_weight]
    error = 2 * math.sqrt(_N_GROUPS * np.var(totals)) / unbiased.total_weight
    if not records.past_slope.size:
        return Estimate(value, error)
    # Calibrated weights give a less noisy value, but too low a one if there are few rows per
    # parameter. So they may shift the unbiased value by one standard error at most.
    shift = min(max(value_on(rows.data) / value - 1, -error / 2), error / 2)
    value, error = value * (1 + shift), error + abs(shift)
    problem, multiple = problem_on(rows.data), 1.0
    if problem.family.has_kink:  # Its curvature is the density of y at the fit.
        try:
            smoothed = with_density(problem, penalty, parameters, False, True)
        except NoErrors:  # Most rows are tied at the fit, where they hold it.
            return Estimate(value, error)
        problem, penalty, _, multiple = smoothed
        records = records._replace(past_slope=multiple * records.past_slope)
    objective = standard_objective(problem, penalty)
    excess, n_free = _expected_excess(objective, parameters, records, indices, groups)
    excess /= multiple
    # The excess is like a chi-squared variable, whose relative deviation is sqrt(2 / n_free).
    gap = excess / value * (1 + 2 * math.sqrt(2 / max(n_free, 1)))
    # The fit lies as far below the optimum on its own sample as it lies above it on all the rows.
    return Estimate(value + 2 * excess, error, gap)


def _expected_excess(
    objective: RowObjective,
    parameters: Floats,
    records: Records,
    indices: list[Array],
    groups: list[Data],
) -> tuple[float, int]:
    """The mean of g' H^-1 g / 2 for the sampling error g of the gradient, and the length of g."""
    rows = objective.rows
    x, borrowed = objective.rows.units.coordinates_of(parameters), records.borrowed
    share = weights_of(rows.data) / rows.data.total_weight
    # Calibration made the gradient exact at the past fits, so only the change of slope is in error.
    slopes = borrowed * rows.row_terms(x).slopes
    change = np.clip(slopes - share * records.past_slope, -2 * abs(slopes), 2 * abs(slopes))
    change /= np.sqrt(np.where(borrowed > 0, borrowed, 1))
    totals = []
    for index, group in zip(indices, groups, strict=True):
        columns = Columns(group, rows.units)
        totals.append(np.concatenate([columns.total(output) for output in change[:, index]]))
    # The lasso's zeros, an absent intercept and the coefficients at their bounds do not move.
    is_held = objective.penalty.is_at_bound(parameters.reshape(rows.outputs, -1)[:, 1:])
    is_free = (x != 0) & ~np.insert(is_held, 0, False, axis=1).ravel()
    hessian = DenseHessians(objective, False).matrix_at(x)[0][np.ix_(is_free, is_free)]
    factor = Cholesky(len(hessian)).decompose(hessian)
    errors = np.ascontiguousarray((totals - np.mean(totals, axis=0))[:, is_free])
    return sum(g @ factor.solve(g) for g in errors) / 2, len(hessian)
