"""`Estimates`: numbers with their errors, tests and intervals, for tables and plots."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast import _checks
from gdfast._inputs.arrays import by_output
from gdfast._losses import family_of
from gdfast._types import Array, Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit


@dataclass(slots=True, eq=False, repr=False)
class Estimates:
    """Estimates with their standard errors, as `Fit.effects` returns them. NaN is no value.

    Attributes
    ----------
    names : tuple of str
    estimate, stderr : ndarray with a value per name
    level : float
        The coverage of the intervals.
    degrees_of_freedom : float or None
        Those of Student's t. None stands for the normal distribution.
    """

    names: tuple[str, ...]
    estimate: Floats
    stderr: Floats
    level: float
    degrees_of_freedom: float | None

    @property
    def statistic(self) -> Floats:
        """The estimate over its error."""
        return self.estimate / np.where(self.stderr > 0, self.stderr, np.nan)

    @property
    def p_value(self) -> Floats:
        """The chance of a statistic this far from zero, on either side."""
        from scipy.special import stdtr

        return 2 * stdtr(self.degrees_of_freedom or math.inf, -np.abs(self.statistic))

    @property
    def lower(self) -> Floats:
        """The lower end of the confidence interval."""
        return self.estimate - critical_value(self.level, self.degrees_of_freedom) * self.stderr

    @property
    def upper(self) -> Floats:
        """Its upper end."""
        return self.estimate + critical_value(self.level, self.degrees_of_freedom) * self.stderr

    def to_frame(self, exp: bool = False) -> Any:
        """A pandas frame with a row per name. `exp` is as in `Fit.to_frame`."""
        import pandas

        return pandas.DataFrame(self._columns(exp), pandas.Index(self.names, name="term"))

    def _columns(self, exp: bool = False) -> dict[str, Floats]:
        names = "estimate", "stderr", "statistic", "p_value", "lower", "upper"
        columns = {name: getattr(self, name) for name in names}
        if exp:
            with np.errstate(over="ignore"):
                columns |= {name: np.exp(columns[name]) for name in ("estimate", "lower", "upper")}
            columns["stderr"] = self.stderr * columns["estimate"]
        return columns

    def _cells(self) -> list[list[str]]:
        """A header, and a row of text per name. A dash is no value."""
        letter, tail = "z" if self.degrees_of_freedom is None else "t", 50 * (1 - self.level)
        ends = f"{tail:g}%", f"{100 - tail:g}%"
        columns = (
            ["-" if math.isnan(number) else f"{number:.{digits}g}" for number in values.tolist()]
            for values, digits in zip(self._columns().values(), (6, 6, 4, 3, 6, 6), strict=True)
        )
        rows = map(list, zip(self.names, *columns, strict=True))
        return [["", "estimate", "std err", letter, f"P>|{letter}|", *ends], *rows]

    def _only(self, places: Array) -> "Estimates":
        names = tuple(self.names[k] for k in places.tolist())
        return replace(
            self, names=names, estimate=self.estimate[places], stderr=self.stderr[places]
        )

    def __repr__(self) -> str:
        return "\n".join(aligned(self._cells()))


def aligned(table: list[list[str]]) -> list[str]:
    """The lines of a table, with a rule under the header."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = [
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in table
    ]
    return [lines[0], "-" * len(lines[0]), *lines[1:]]


def critical_value(level: float, degrees: float | None) -> float:
    """The half-width, in standard errors, of an interval with this coverage."""
    from scipy.special import ndtri, stdtrit

    tail = (1 - level) / 2
    return -float(stdtrit(degrees, tail) if degrees else ndtri(tail))


def read_level(level: Any) -> float:
    return _checks.real("level", level, above=True, below=1)


def degrees_of(model: "Fit") -> float | None:
    return model.details.degrees_of_freedom if family_of(model.loss).is_quadratic else None


def shown_parameters(model: "Fit") -> Array:
    """The places of those that are not absorbed, among the intercept and the coefficients."""
    shown = np.ones(1 + model.coef.shape[-1], bool)
    for variable, span in model.encoding.spans() if model.encoding else ():
        if variable.is_absorbed and variable.width:
            shown[0] = shown[1 + span.start : 1 + span.stop] = False
    return np.flatnonzero(shown)


def listed_parameters(model: "Fit") -> Array:
    """The same, but for an intercept that was not fitted."""
    shown = shown_parameters(model)
    return shown if model.details.fit_intercept else shown[shown > 0]


def parameter_names(model: "Fit") -> list[str]:
    """Of the listed parameters."""
    if model.encoding is None:
        names = [f"x{j}" for j in range(model.coef.shape[-1])]
    else:
        names = [n for v in model.encoding.variables if not v.is_absorbed for n in v.column_names]
    return ["intercept"] * (len(listed_parameters(model)) - len(names)) + names


def reference_class(model: "Fit", reference: Any) -> int | None:
    """The reference's index in `classes`. None for one output, or a table of each class's own."""
    if model.coef.ndim == 1 or model.classes is None:
        if reference is not None:
            raise ValueError("reference chooses a class of a multinomial fit. Leave it out.")
        return None
    if reference is None:
        # A file of the first format holds only the errors against the mean of the classes. And a
        # difference of two classes would hide which coefficients a lasso has set to zero.
        is_old = model.stderr is not None and model.contrast_stderr is None
        return None if is_old or model.details.penalty.has_lasso else 0
    for place, label in enumerate(model.classes):
        if label == reference:
            return place
    raise ValueError(
        f"reference must be one of the classes {model.classes.tolist()!r:.200}, not {reference!r}."
    )


def coefficient_estimates(model: "Fit", level: float, base: int | None) -> Estimates:
    """The listed parameters, for each class but the `base` in turn."""
    estimates = by_output(model.intercept, model.coef)
    errors = np.full(estimates.shape, np.nan)
    if base is not None:
        estimates = estimates - estimates[base]
        errors = errors if model.contrast_stderr is None else model.contrast_stderr[:, base]
    elif model.stderr is not None:
        errors = by_output(model.intercept_stderr, model.stderr)
    estimates[:, list(model.details.undetermined)] = np.nan
    names, outputs = parameter_names(model), [k for k in range(len(estimates)) if k != base]
    if model.coef.ndim > 1 and model.classes is not None:
        names = [f"{model.classes[k]}: {name}" for k in outputs for name in names]
    chosen = np.ix_(np.array(outputs), listed_parameters(model))
    return Estimates(
        tuple(names), estimates[chosen].ravel(), errors[chosen].ravel(), level, degrees_of(model)
    )
