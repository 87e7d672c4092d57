"""`Path` and `CrossValidation`: what `fit_path` returns, and how `fit_cv` chose."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from gdfast._results.model import Fit
from gdfast._results.runs import Status
from gdfast._types import Array, Floats, History

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(slots=True, eq=False, repr=False)
class Path:
    """The fits of one model at many strengths of its penalty. `path[k]` is one of them, as a `Fit`.

    A slice is a shorter `Path`.

    Attributes
    ----------
    strengths : ndarray of shape (k,)
        Falling, unless they were given in another order.
    coef : ndarray of shape (k, d), or (k, classes, d) for the multinomial loss
    intercept : ndarray of shape (k,), or (k, classes)
    objective, grad_norm : ndarray of shape (k,)
    """

    strengths: Floats
    coef: Floats
    intercept: Floats
    objective: Floats
    grad_norm: Floats
    failures: dict[int, tuple[Status, str]]  # Each point that did not converge has its message.
    template: Fit  # It has what the points share, and the penalty at a strength of 1.

    @property
    def converged(self) -> Array:
        """For each strength, whether its fit did. `path[k].message` says why not."""
        return np.isin(np.arange(len(self)), list(self.failures), invert=True)

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """As in `Fit`."""
        return self.template.feature_names

    def __len__(self) -> int:
        return len(self.strengths)

    def __iter__(self) -> Iterator[Fit]:
        return map(self._point, range(len(self)))

    @overload
    def __getitem__(self, k: int) -> Fit: ...
    @overload
    def __getitem__(self, k: slice) -> "Path": ...
    def __getitem__(self, k: "int | slice") -> "Fit | Path":
        if not (isinstance(k, slice) or (hasattr(k, "__index__") and not np.ndim(k))):
            raise TypeError(
                f"A path takes a position or a slice, not {k!r}. For the fit nearest to a strength "
                "s, use path[abs(path.strengths - s).argmin()]."
            )
        try:
            places = range(len(self))[k]
        except IndexError:
            raise IndexError(f"The path has {len(self):,} strengths, so none is at {k}.") from None
        return self._part(places) if isinstance(places, range) else self._point(places)

    def _part(self, places: range) -> "Path":
        if not places:
            raise IndexError(f"The slice holds none of the path's {len(self):,} strengths.")
        tables = self.strengths, self.coef, self.intercept, self.objective, self.grad_norm
        strengths, coef, intercept, objective, grad_norm = (table[places] for table in tables)
        failures = {new: self.failures[k] for new, k in enumerate(places) if k in self.failures}
        return Path(strengths, coef, intercept, objective, grad_norm, failures, self.template)

    def _point(self, k: int) -> Fit:
        strength, objective = self.strengths.item(k), self.objective.item(k)
        default = Status.converged, f"Converged, at the strength {strength:.6g} of a path."
        status, message = self.failures.get(k, default)
        details = self.template.details
        return replace(
            self.template,
            status=status,
            message=f"{message} {details.remark}".strip(),
            history=History(np.array([objective]), self.grad_norm[[k]], np.empty(0), None),
            coef=self.coef[k].copy(),
            intercept=self.intercept[k].copy()
            if self.intercept.ndim > 1
            else self.intercept.item(k),
            objective=objective,
            details=details._replace(l1=details.l1 * strength, l2=details.l2 * strength),
        )

    def __repr__(self) -> str:
        n_used = np.count_nonzero(self.coef.reshape(len(self), -1), axis=1)
        return (
            f"Path of {len(self):,} strengths from {self.strengths[0]:.3g} to "
            f"{self.strengths[-1]:.3g}, with {n_used[0]:,} to {n_used[-1]:,} coefficients that are "
            f"not zero; {self.converged.sum():,} converged"
        )

    def plot(self, **options: Any) -> "Figure":
        """The coefficients by strength: short for `gdfast.plot.coefficient_path(self, ...)`."""
        from gdfast.plot import coefficient_path

        return coefficient_path(self, **options)


@dataclass(slots=True, eq=False, repr=False)
class CrossValidation:
    """How `fit_cv` chose its strength. It is the `cv` of the model.

    Attributes
    ----------
    path : Path
        The fits of all the rows.
    scores : ndarray of shape (folds, strengths)
        The weighted mean loss on each fold's test rows, without the penalty. Lower is better.
    rule : "min" or "1se"
    """

    path: Path
    scores: Floats
    rule: str

    @property
    def strengths(self) -> Floats:
        """Those of the path."""
        return self.path.strengths

    @property
    def mean(self) -> Floats:
        """Of the folds' scores, at each strength."""
        return self.scores.mean(axis=0)

    @property
    def stderr(self) -> Floats:
        """The standard error of that mean. A single fold gives NaN."""
        n = len(self.scores)
        with np.errstate(all="ignore"):
            return np.sqrt(np.square(self.scores - self.mean).sum(axis=0) / np.float64(n * (n - 1)))

    @property
    def best_index(self) -> int:
        """The place of `best` among the strengths."""
        mean = self.mean
        least = int(mean.argmin())
        allowed = mean[least] + (self.stderr[least] if self.rule == "1se" else 0)
        return int(np.where(mean <= allowed, self.strengths, -1).argmax())

    @property
    def best(self) -> float:
        """The strength with the least mean; for `"1se"`, the strongest within an error of that."""
        return self.strengths.item(self.best_index)

    def __repr__(self) -> str:
        k, (n_folds, count) = self.best_index, self.scores.shape
        return (
            f"CrossValidation of {count:,} strengths in {n_folds:,} folds: rule {self.rule!r} "
            f"chose {self.best:.6g}, with a mean loss of {self.mean[k]:.6g} +- {self.stderr[k]:.2g}"
        )

    def plot(self, **options: Any) -> "Figure":
        """The scores by strength: short for `gdfast.plot.scores(self, **options)`."""
        from gdfast.plot import scores

        return scores(self, **options)
