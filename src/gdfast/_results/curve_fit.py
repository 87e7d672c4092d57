"""`CurveFit`: the parameters of one curve or of many, with their errors."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._curves.search import Role
from gdfast._inputs.curves import Curves, read_x
from gdfast._results import endings
from gdfast._results.bands import Band
from gdfast._results.estimates import critical_value
from gdfast._results.messages import STATUSES
from gdfast._results.summary import Summary
from gdfast._solvers.monitor import Outcome
from gdfast._types import Array, Floats, History

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_NOTES = {
    Role.FIXED: "Fixed by equal bounds: {}.",
    Role.AT_BOUND: "At a bound, and so with no error: {}. The other errors take that as given.",
}


class Details(NamedTuple):
    """What a `CurveFit` keeps for its properties. Each array has a row per curve."""

    model: Callable[..., Any]
    curves: Curves
    bounds: "tuple[Floats, Floats] | None"
    weighting: str  # what `sigma` is: "none", "relative" or "absolute"
    tol: float
    factor: Floats  # of the covariance
    norms: Floats
    counts: Array
    roles: Array
    open_moves: Array


@dataclass(eq=False, repr=False)
class CurveFit:
    """What `curve_fit` returns.

    For many curves, each attribute but `names`, `message` and `history` gains a first axis, and
    `result[k]` is the fit of curve k. A slice, a mask or a list of rows selects several.

    Attributes
    ----------
    names : tuple of str
    params, stderr : ndarray of shape (n,)
        The error is 0 for a fixed parameter. It is NaN for one that is at a bound or
        `undetermined`, and for all if the fit did not converge.
    cov : ndarray of shape (n, n)
    undetermined : ndarray of shape (n,)
        Whether the data leave each parameter open.
    status, converged, message, n_iter, n_eval
        As in `Result`.
    chi_square, reduced_chi_square : float
        The sum of the squared residuals over `sigma`, and that over the `degrees_of_freedom`: the
        points, less the parameters that are fitted and can be told apart.
    residuals : ndarray, shaped like y
        `y` less the fitted curve, in the units of `y`.
    history : History, or None for many curves
        Its loss is the square root of `chi_square`.
    """

    names: tuple[str, ...]
    params: Floats
    history: History | None
    details: Details

    def __getitem__(self, curves: Any) -> "CurveFit":
        self._require_many()
        details, is_one = self.details, not (isinstance(curves, slice) or np.ndim(curves))
        x, y, sigma, own_x, _ = details.curves
        if is_one:
            curves = range(len(self.params))[operator.index(curves)]
        else:
            curves = np.arange(len(self.params))[curves].ravel()
        rows = slice(curves, curves + 1) if is_one else curves
        sigma = sigma if sigma is None or len(sigma) == 1 else sigma[rows]
        details = Details(
            details.model,
            Curves(x[curves] if own_x else x, y[rows], sigma, own_x and not is_one),
            *details[2:5],
            *(values[rows] for values in details[5:]),
        )
        return replace(self, params=self.params[curves], details=details)

    def __repr__(self) -> str:
        if self.params.ndim == 2:
            return f"CurveFit({', '.join(self.names)}: {self.message})"
        parts = zip(self.names, self.params, self.stderr, self.details.roles[0], strict=True)
        shown = [
            f"{name}={value:.6g}"
            + (f" +/- {error:.2g}" if error > 0 else " (at a bound)" * int(role == Role.AT_BOUND))
            for name, value, error, role in parts
        ]
        return f"CurveFit({', '.join(shown)}, status={self.status})"

    @cached_property
    def cov(self) -> Floats:
        return self._shown(endings.masked_covariance(self.details.factor, self.details.roles))

    @cached_property
    def stderr(self) -> Floats:
        return np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))

    @cached_property
    def status(self) -> Any:
        outcomes = self._shown(self.details.counts[:, endings.OUTCOME])
        if self.params.ndim == 1:
            return STATUSES[outcomes]
        return np.array([STATUSES.get(outcome, "") for outcome in sorted(Outcome)])[outcomes]

    @cached_property
    def converged(self) -> Any:
        return self._shown(self.details.counts[:, endings.OUTCOME] == endings.CONVERGED)

    @property
    def message(self) -> str:
        tol, _, norms, counts, roles, _ = self.details[4:]
        if self.params.ndim == 1:
            return endings.describe(counts[0], norms.item(), roles[0], self.names, tol)
        failures = endings.describe_failures(counts) or f"All {len(counts):,} curves converged."
        return f"{failures} {endings.describe_open_curves(roles, self.names)}".strip()

    @property
    def undetermined(self) -> Array:
        return self._shown(self.details.roles >= endings.UNDETERMINED)

    @property
    def n_iter(self) -> Any:
        return self._shown(self.details.counts[:, endings.N_ITER])

    @property
    def n_eval(self) -> Any:
        return self._shown(self.details.counts[:, endings.N_EVAL])

    @property
    def degrees_of_freedom(self) -> Any:
        return self._shown(self.details.counts[:, endings.DEGREES_OF_FREEDOM])

    @property
    def chi_square(self) -> Any:
        return self._shown(self.details.norms**2)

    @property
    def reduced_chi_square(self) -> Any:
        degrees = self.details.counts[:, endings.DEGREES_OF_FREEDOM]
        return self._shown(self.details.norms**2 / np.where(degrees > 0, degrees, np.nan))

    @property
    def residuals(self) -> Floats:
        y = self._shown(self.details.curves.y)
        return y - self.predict(self.details.curves.x).reshape(*y.shape[:-1], -1)

    def predict(self, x: Any) -> Any:
        """The fitted curve at `x`. Many curves give a row each, with NaN for any not fitted."""
        return self._for_each_curve(x, CurveFit._values)

    def predict_interval(self, x: Any, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of the confidence band of the fitted curve at `x`.

        It is linear in the errors of the parameters, and does not include the noise of new points.
        It is NaN wherever the curve depends on what the data leave `undetermined`.
        """
        level = _checks.real("level", level, above=True, below=1)
        values = self.predict(x)
        half = self._for_each_curve(x, lambda one, x: one._critical(level) * one._errors(x))
        return values - half, values + half

    def summary(self, level: float = 0.95) -> Summary:
        """A table of the parameters, their errors and intervals, under the reduced chi-square.

        For many curves, it shows how each parameter is spread over those that converged.
        """
        level = _checks.real("level", level, above=True, below=1)
        return self._summarise_many() if self.params.ndim == 2 else self._summarise_one(level)

    def plot(
        self,
        *,
        level: float = 0.95,
        labels: Sequence[str] | None = None,
        title: str | None = None,
    ) -> "Figure":
        """The data with their error bars, the curve in its confidence band, and the residuals.

        `labels` names the two axes. If `x` is not one number per point, the data are drawn against
        the fitted values. For one of many curves, use `result[k].plot()`.
        """
        from gdfast.plot._curve_fit import fitted_curve

        if self.params.ndim == 2:
            raise ValueError("This result holds many curves. Plot one, as in result[0].plot().")
        return fitted_curve(self, level, labels, title)

    def _shown(self, values: Array) -> Any:
        if self.params.ndim == 2:
            return values
        return values[0] if values.ndim > 1 else values.item()

    def _require_many(self) -> None:
        if self.params.ndim == 1:
            raise TypeError(
                "The fit of one curve cannot be indexed or unpacked. SciPy's popt and pcov are "
                "its .params and .cov."
            )

    def _for_each_curve(self, x: Any, function: Callable[["CurveFit", Any], Any]) -> Any:
        x = read_x(x)
        if self.params.ndim == 1:
            return function(self, x)
        own_x = self.details.curves.own_x and np.ndim(x) == 2 and len(x) == len(self.params)
        fitted = np.flatnonzero(np.isfinite(self.params[:, 0])).tolist()
        rows = np.full((len(self.params), *np.shape(x)[-1:]), np.nan)
        for k in fitted:
            row = function(self[k], x[k] if own_x else x)
            if k == fitted[0]:
                rows = np.full((len(self.params), *np.shape(row)), np.nan)
            rows[k] = row
        return rows

    def _values(self, x: Any, params: "Floats | None" = None) -> Any:
        is_array = type(x) is np.ndarray
        params = self.params if params is None else params
        values = np.array(self.details.model(x.copy() if is_array else x, *params), float)
        return np.full(x.shape[-1:], values) if is_array and not values.ndim else values[()]

    def _errors(self, x: Any) -> Any:
        """The standard error of the curve."""
        details = self.details
        lower, upper = details.bounds or np.outer([-1, 1], np.full(len(self.params), np.inf))
        band = Band(self._values, self.params, lower, upper)
        errors = band.errors(x, details.factor[0])
        for move in () if details.open_moves[0] is None else details.open_moves[0]:
            is_open = move.any() and band.depends_on(move, x, details.curves.x, self._is_used())
            errors = np.where(is_open, np.nan, errors)[()]
        return errors

    def _is_used(self) -> Array:
        """For each point of one curve: False if an infinite sigma leaves it out."""
        _, y, sigma = self.details.curves[:3]
        return np.full(y.shape[1], True) if sigma is None else ~np.isposinf(sigma[0])

    def _critical(self, level: float) -> float:
        """Errors that were scaled by the residuals follow Student's t."""
        is_known = self.details.weighting == "absolute"
        return critical_value(level, None if is_known else max(self.degrees_of_freedom, 0))

    def _summarise_one(self, level: float) -> Summary:
        roles, tail, critical = self.details.roles[0], 50 * (1 - level), self._critical(level)
        facts = [
            f"status: {self.status}   points: {np.count_nonzero(self._is_used()):,}   "
            f"degrees of freedom: {self.degrees_of_freedom:,}",
            f"chi-square: {_cell(self.chi_square)}   "
            f"reduced chi-square: {_cell(self.reduced_chi_square)}",
        ]
        table = [["", "estimate", "std err", f"{tail:g}%", f"{100 - tail:g}%"]]
        estimates = np.where(self.undetermined, np.nan, self.params)
        errors = np.where(roles == Role.FIXED, np.nan, self.stderr)
        for name, value, error in zip(self.names, estimates, errors, strict=True):
            numbers = value, error, value - critical * error, value + critical * error
            table.append([name, *(_cell(number, error) for number in numbers)])
        notes = [self._describe_errors()] if self.converged else [self.message]
        for role, note in _NOTES.items():
            if named := [self.names[j] for j in np.flatnonzero(roles == role)]:
                notes.append(note.format(", ".join(named)))
        notes.append(endings.describe_undetermined(roles, self.names))
        return Summary.of(facts, table, [note for note in notes if note])

    def _summarise_many(self) -> Summary:
        count, m = self.details.curves.y.shape
        kept, middle = self.converged, _quantiles(self.reduced_chi_square[self.converged])[1]
        facts = [
            f"curves: {count:,}   converged: {np.count_nonzero(kept):,}   points each: {m:,}",
            f"median reduced chi-square: {_cell(middle)}",
        ]
        table = [["", "minimum", "median", "maximum", "median std err"]]
        estimates, errors = np.where(self.undetermined, np.nan, self.params), self.stderr
        for j, name in enumerate(self.names):
            numbers = *_quantiles(estimates[kept, j]), _quantiles(errors[kept, j])[1]
            table.append([name, *map(_cell, numbers)])
        return Summary.of(facts, table, [self._describe_errors(), self.message])

    def _describe_errors(self) -> str:
        if self.details.weighting == "absolute":
            return "The errors take sigma as the true standard deviation of y."
        if np.max(self.degrees_of_freedom) <= 0:
            return "No degree of freedom is left to estimate the errors from."
        if self.details.weighting == "relative":
            return "The errors take sigma as relative, and are scaled by the reduced chi-square."
        return "With no sigma, the reduced chi-square is the variance of y that the errors use."


def _quantiles(values: Floats) -> Floats:
    values = values[~np.isnan(values)]
    return np.quantile(values, [0, 0.5, 1]) if len(values) else np.full(3, np.nan)


def _cell(number: float, error: float = math.nan) -> str:
    """Six digits, or as many as it takes to show two digits of the error. A dash is no value."""
    if math.isnan(number):
        return "-"
    ratio = abs(number / error) if error > 0 else 0
    return (
        f"{number:.{min(math.ceil(math.log10(ratio)) + 2, 12) if 1e4 < ratio < math.inf else 6}g}"
    )
