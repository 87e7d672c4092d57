"""`Fit`: a fitted linear model, and its predictions."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from gdfast import _checks
from gdfast._data.data import Data, predict_one
from gdfast._data.tables import Sparse
from gdfast._inputs import arrays, forms, missing
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.containers import is_dask
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.forms import NewRows
from gdfast._losses import family_of
from gdfast._losses.family import Family
from gdfast._losses.penalty import Penalty
from gdfast._results import estimates
from gdfast._results.runs import Run
from gdfast._results.unseen import Policy
from gdfast._types import Array, Floats, Unseen
from gdfast.losses import Loss, LossArgument, NegativeBinomial

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gdfast._results.group_fits import GroupFits
    from gdfast._results.hypotheses import WaldTest
    from gdfast._results.path import CrossValidation
    from gdfast._results.summary import Summary

_MOST_NAMED = 12
_FEW_ENTRIES = 1 / 64  # Rows with fewer entries per coefficient gather the ones that they need.


class Details(NamedTuple):
    """What predictions and summaries need to remember of the fit.

    `undetermined` has the positions of the parameters that the data do not determine, with 0
    for the intercept. `caveat` says what the fit warned of, besides its status. The strengths are
    in the user's units, so under `standardize` they include the columns' spreads.
    `n_missing` counts the rows that `missing="drop"` left out, and is None without that option.
    `spreads` has the columns' standard deviations, under `standardize`.
    `null_loss` is the mean loss of the intercept alone. See `Family` for `likelihood_constant` and
    `remark`.
    """

    n_rows: int
    total_weight: float
    fit_intercept: bool
    has_offset: bool
    l2: "float | Floats"
    l1: "float | Floats"
    weight_type: str | None = None
    null_loss: float | None = None
    likelihood_constant: float | None = None
    covariance: str | None = None
    degrees_of_freedom: float = 0
    undetermined: tuple[int, ...] = ()
    caveat: str = ""
    bounds: "tuple[Floats, Floats] | None" = None
    standardize: bool = False
    n_missing: int | None = None
    spreads: "Floats | None" = None
    dispersion: float | None = None
    n_clusters: tuple[int, ...] = ()
    n_separated: int = 0
    n_singletons: int = 0
    remark: str = ""

    @property
    def penalty(self) -> Penalty:
        return Penalty(self.l1, self.l2, self.bounds)


class FittedRows(NamedTuple):
    """The user's own X and offset, and the fit's targets and weights. No pickle keeps them."""

    X: Any
    offset: Any
    data: Data  # It has no columns.
    family: Family

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


@dataclass(slots=True, eq=False, repr=False)
class Fit(Run):
    """A fitted linear model, in the units of the data.

    It holds no reference to the data, unless it has standard errors and `effects` needs the rows.

    Attributes
    ----------
    loss : str, or an object such as `Huber`
        With any parameter that the fit chose, such as Huber's `delta` or the `dispersion` of a
        `NegativeBinomial`. In a loaded model, a `Loss` of your own has only its `name`.
    coef : ndarray of shape (d,), or (classes, d) for the multinomial loss
    intercept : float, or ndarray of shape (classes,)
    objective : float
        The weighted mean loss plus the penalties.
    deviance : float
        Twice the weighted sum of the loss. With a `Loss` of your own it may be negative.
    rank : int or None
        The rank of the columns, beside the intercept. It is known where a Hessian was factored and
        there is no l1 penalty, and for nearly all frames without a penalty.
    dependent_columns : tuple of positions, or of names for a data frame; or None
        Every column that takes part in a linear dependency, constant columns included. The data do
        not determine their coefficients, and `summary` shows none.
        For a frame without a penalty they are found by every method.
    classes : ndarray or None
        The labels, sorted or in the order of a categorical `y`. A logistic model gives the
        probability of the second.
    stderr, intercept_stderr
        Shaped like `coef` and `intercept`, if a `covariance` was asked for. NaN where none exists.
    contrast_stderr : ndarray of shape (classes, classes, 1 + d), or None
        For the multinomial loss, the errors of one class's intercept and coefficients less
        another's. `coef` and `stderr` measure each class against the mean of all.
    cv : CrossValidation or None
        For a model from `fit_cv`, the scores and the path that it was chosen from.
    """

    loss: LossArgument
    coef: Floats
    intercept: Any
    objective: float
    rank: int | None
    dependent_columns: tuple[Any, ...] | None
    classes: "Array | None"
    details: Details
    encoding: Encoding | None
    stderr: "Floats | None" = None
    intercept_stderr: Any = None
    contrast_stderr: "Floats | None" = None
    cv: "CrossValidation | None" = None
    _correlation: "Floats | None" = None  # See `Errors.correlation`.
    _fitted_rows: FittedRows | None = None

    def __repr__(self) -> str:
        return self._describe(
            loss=self.loss,
            objective=f"{self.objective:.12g}",
            rank=self.rank,
            intercept=self.intercept,
            coef=self._named_coef() if self.encoding else self.coef,
        )

    def _named_coef(self) -> str:
        assert self.encoding
        named = (
            (variable.column_name(j - span.start), j)
            for variable, span in self.encoding.spans()
            if not variable.is_absorbed
            for j in range(span.start, span.stop)
        )
        shown = list(islice(named, _MOST_NAMED))
        width = max((len(name) for name, _ in shown), default=0)
        lines = [
            f"{name:<{width}}"
            + "".join(f" {v:>12.6g}" for v in np.atleast_1d(self.coef[..., j])[:6])
            + " ..." * (self.coef.ndim > 1 and len(self.coef) > 6)
            for name, j in shown
        ]
        rest = self.coef.shape[-1] - len(shown)
        return "\n".join(lines + [f"and {rest:,} more"] * bool(rest))

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        """For a model fitted on a data frame, a name per coefficient, such as `cut[Good]`."""
        return self.encoding.feature_names if self.encoding else None

    @property
    def formula(self) -> str | None:
        """For a model from `fit_formula`, its formula."""
        return self.encoding.formula.text if self.encoding and self.encoding.formula else None

    def save(self, path: "str | os.PathLike[str]") -> None:
        """Write the model for `gdfast.load`. The file appears whole or not at all."""
        from gdfast._results.storage import save

        save(self, path)

    @property
    def deviance(self) -> float:
        mean_loss = self.objective - self.details.penalty.value(self.coef)
        if not isinstance(self.loss, Loss):  # Only a user's loss can be truly negative.
            mean_loss = max(mean_loss, 0)
        return 2 * self.details.total_weight * mean_loss

    @property
    def null_deviance(self) -> float | None:
        """That of the intercept alone, with any offset. It may be None without `covariance`."""
        loss = self.details.null_loss
        return None if loss is None else 2 * self.details.total_weight * loss

    @property
    def log_likelihood(self) -> float | None:
        """With its constants, if the loss is a likelihood. It may be None without `covariance`.

        It is maximised over any dispersion, so it does not use Pearson's estimate.
        """
        constant, family = self.details.likelihood_constant, family_of(self.loss)
        if constant is None or self.details.covariance == "quasi":
            return None
        return constant + family.log_likelihood(self.deviance, self._n_observed)

    @property
    def aic(self) -> float | None:
        """Akaike's criterion. It counts the free coefficients, so a penalised fit has None."""
        return self._criterion(2)

    @property
    def bic(self) -> float | None:
        """Schwarz's criterion, which is None where `aic` is."""
        return self._criterion(math.log(self._n_observed))

    @property
    def dispersion(self) -> float | None:
        """Pearson's statistic over its degrees of freedom: for the squared loss, the variance.

        It is None for classes and for losses that are no likelihoods, and may be None without
        `covariance`. That of a negative binomial's variance is `loss.dispersion`.
        """
        count, details = self._n_free, self.details
        is_plain = family_of(self.loss).is_quadratic and details.likelihood_constant is not None
        if details.covariance or not is_plain or count is None or count >= details.n_rows:
            return details.dispersion
        return self.deviance / (details.n_rows - count)

    @property
    def _n_observed(self) -> float:
        """Tallies count as often as their weights say, but a proportion is one observation."""
        details = self.details
        are_proportions = self.classes is not None and details.likelihood_constant != 0
        counts_rows = details.weight_type == "frequency" and not are_proportions
        return details.total_weight if counts_rows else details.n_rows

    @property
    def _n_free(self) -> int | None:
        if self.rank is None or not self.details.penalty.is_zero:
            return None
        classes = len(self.coef) - 1 if self.coef.ndim > 1 else 1
        return (self.rank + self.details.fit_intercept) * classes

    def _criterion(self, cost: float) -> float | None:
        likelihood, count = self.log_likelihood, self._n_free
        if likelihood is None or count is None:
            return None
        is_estimated = isinstance(self.loss, NegativeBinomial) and self.loss.stderr is not None
        return cost * (count + is_estimated) - 2 * likelihood

    @property
    def cov(self) -> "Floats | None":
        """The covariance of the intercept and the coefficients, if the fit has errors.

        Absorbed levels are left out, and the intercept with them. Classes follow each other, and
        are measured against their mean, as in `coef`.
        """
        from gdfast._results.covariance import Covariance

        return None if self.stderr is None else Covariance(self, "cov").matrix()

    def to_frame(self, level: float = 0.95, *, exp: bool = False, reference: Any = None) -> Any:
        """All the rows of `summary`, as a pandas frame.

        Its columns are `estimate`, `stderr`, `statistic`, `p_value`, `lower` and `upper`. With
        `exp`, the estimates and intervals are odds or rate ratios, and the errors are theirs by the
        delta method.
        """
        if exp:
            self._require_ratios()
        base = estimates.reference_class(self, reference)
        return estimates.coefficient_estimates(self, estimates.read_level(level), base).to_frame(
            exp
        )

    def _require_ratios(self) -> None:
        if not family_of(self.loss).has_ratios:
            raise ValueError(f"The coefficients of loss={self.loss!r} are no logarithms of ratios.")

    def test(self, contrast: Any, value: "ArrayLike" = 0.0) -> "WaldTest":
        """A Wald test that linear combinations of the coefficients equal `value`.

        Parameters
        ----------
        contrast
            The name of a row of the summary; that of a factor or a term, for all its coefficients;
            a dict of weights by row, such as `{"a": 1, "b": -1}`; or a list of any of these, for a
            joint test. Or else a row of numbers per contrast, as long as `coef` or as `cov`.
        value
            A number, or one per contrast.
        """
        from gdfast._results.hypotheses import wald_test

        return wald_test(self, contrast, value)

    def predict_interval(
        self,
        X: Any,
        kind: Literal["mean", "new"] = "mean",
        *,
        level: float = 0.95,
        offset: "ArrayLike | None" = None,
    ) -> Floats:
        """The lower and upper ends for each prediction, along a last axis of length 2.

        Parameters
        ----------
        kind
            `"mean"` covers the true mean response. `"new"` covers the target of a new row of weight
            1; it needs the squared loss, and takes the noise to be normal, with one variance.
        """
        from gdfast._results.intervals import predict_interval

        is_new = _checks.choice("kind", kind, ("mean", "new")) == "new"
        return predict_interval(self, X, is_new, estimates.read_level(level), offset)

    def effects(
        self,
        name: Any,
        X: Any = None,
        *,
        sample_weight: "ArrayLike | None" = None,
        offset: "ArrayLike | None" = None,
        level: float = 0.95,
    ) -> estimates.Estimates:
        """The average marginal effect of a column on the mean response, with its error.

        For numbers that is the mean derivative, through every term of a formula. For a factor it
        is the mean change from its first level to each other one.

        Parameters
        ----------
        X, sample_weight, offset
            The rows to average over. The default is those of the fit, unless it read chunks or Dask
            input, or the model has been saved or pickled.
        """
        from gdfast._results.effects import marginal_effects

        return marginal_effects(self, name, X, sample_weight, offset, estimates.read_level(level))

    def summary(self, level: float = 0.95, reference: Any = None) -> "Summary":
        """A table of the estimates, with errors, p-values and intervals if the fit has errors.

        It is text, and shows as a table in a notebook. The squared loss uses t, and the others z.
        A multinomial table shows each class against the `reference` class, by default the first.
        A long table leaves out its large factors, or a lasso's zeros.
        """
        from gdfast._results.summary import summarise

        return summarise(self, estimates.read_level(level), reference)

    def predict(
        self, X: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Floats:
        """The mean response, of shape (n,), or the probabilities of shape (n, classes).

        A 1-D `X` is many rows when the model has one feature, and otherwise one row. A data
        frame's columns are matched by name, and so are a dict's: one of single values is one row.
        Dask input gives a lazy result: an array for an array, and for a frame a Series with its
        index, or a frame with a column per class. After a fit with `missing="drop"`, a row that
        lacks a value gets NaN.

        Parameters
        ----------
        unseen
            What to do with a level that the fit did not see. Under a penalty its optimum is zero,
            so `"auto"` gives it that, and warns unless the column's type declared the level.
            Without a penalty `"auto"` refuses it, and `"mean"` gives it the mean effect of the
            training rows. `"mean"` never warns, and `"error"` always refuses.
        """
        family = family_of(self.loss)
        encoding = self.encoding
        is_plain = not (encoding and (encoding.formula or encoding.has_factors))
        if is_plain and not self.details.has_offset and offset is None and unseen == "auto":
            inverse_link = None if family.has_identity_link else family.mean_of_one
            if (mean := predict_one(X, self.coef, self.intercept, inverse_link)) is not None:
                return mean
        if is_dask(X):
            return self._predict_lazily(
                partial(self.predict, unseen=unseen), X, offset, self.coef[..., 0]
            )
        return family.mean(self.predict_linear(X, offset=offset, unseen=unseen))

    def predict_class(
        self, X: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Array:
        """The likeliest of the `classes` for each row."""
        choose = likeliest(self.loss, self.classes, self.details.n_missing is not None)
        if is_dask(X):
            predict = partial(self.predict_class, unseen=unseen)
            return self._predict_lazily(predict, X, offset, choose(np.zeros(1))[0, ...])
        return choose(self.predict_linear(X, offset=offset, unseen=unseen))

    def predict_linear(
        self, X: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Floats:
        """`X @ coef.T + intercept + offset`."""
        policy = Policy.of(unseen)
        if is_dask(X):
            predict = partial(self.predict_linear, unseen=unseen)
            return self._predict_lazily(predict, X, offset, self.coef[..., 0])
        new = self._encode(X, offset)
        z, is_finite = _multiply(new.table, self.coef, self.intercept)
        if not is_finite:
            arrays.require_finite("X", new.table, self.feature_names)
        if new.offset is not None:
            z += new.offset
        z = z.T if self.coef.ndim == 2 else z[0]
        if new.factors or new.dropped is not None:
            shares = [f.variable.shares.row if f.variable.shares else None for f in new.factors]
            policy.add_effects(z, new, self.coef[None], shares)
        return z

    def _encode(self, X: Any, offset: Any) -> NewRows:
        """Raw rows in any form, as the model's columns. `encoding.inputs` names those it reads."""
        drops = self.details.n_missing is not None
        new = forms.table_for(X, self.coef.shape[-1], self.encoding, drops)
        return with_offset(new, X, offset, self.details.has_offset, self.coef.ndim == 2)

    def _predict_lazily(
        self, predict: Callable[..., Array], X: Any, offset: Any, one_row: Array
    ) -> Any:
        from gdfast._results.lazy_predictions import predict_on_workers

        return predict_on_workers(predict, X, offset, one_row, self.classes)


def _multiply(rows: Any, coef: Floats, intercept: Any) -> tuple[Floats, bool]:
    """A row of linear predictions per output, and whether all are finite."""
    if isinstance(rows, Sparse) and 0 < len(rows.values) < _FEW_ENTRIES * coef.shape[-1]:
        coef, size = coef[..., rows.columns], len(rows.values)
        rows = Sparse(rows.values, np.arange(size), rows.starts, (rows.shape[0], size))
    width = coef.shape[-1] + 1
    parameters = np.empty((*coef.shape[:-1], width))
    parameters[..., 0], parameters[..., 1:] = intercept, coef
    return Data(rows).predict(parameters.ravel(), parameters.size // width)


def with_offset(
    new: NewRows, X: Any, offset: Any, is_needed: bool, is_multinomial: bool
) -> NewRows:
    """The rows with their checked offset. Without one, any that a formula found is used."""
    offset = new.offset if offset is None else offset
    if offset is None:
        if is_needed:
            raise ValueError("This model was fitted with an offset. Pass offset= for these rows.")
        return new
    if is_multinomial:
        raise ValueError("offset has no meaning for loss='multinomial'. Leave it out.")
    require_aligned(X, offset=offset)
    n_rows, dropped = new.table.shape[0], new.dropped
    if dropped is not None:
        dropped = dropped | missing.in_arguments(n_rows, offset=offset)
        offset = 0.0 if dropped.all() else arrays.zero_dropped("offset", offset, dropped)
    shift = arrays.per_row("offset", offset, n_rows)
    arrays.require_finite("offset", shift)
    return new._replace(dropped=dropped, offset=shift)


def likeliest(
    loss: LossArgument, classes: "Array | None", drops: bool
) -> Callable[[Floats], Array]:
    """The function from linear predictions to classes. If the model `drops`, some may be NaN."""
    if classes is None:
        raise TypeError(f"A model with loss={loss!r} has no classes. Use predict.")
    return partial(_choose, classes, drops)


def _choose(classes: Array, drops: bool, z: Floats) -> Array:
    if drops and (is_missing := np.isnan(z[:, 0] if z.ndim == 2 else z)).any():
        raise ValueError(
            f"Row {is_missing.argmax()} has a missing value, so it has no likeliest class. Leave "
            "it out, or ask for probabilities, which are NaN for such a row."
        )
    return classes[z.argmax(axis=1) if z.ndim == 2 else (z > 0).astype(np.intp)]


def load(path: "str | os.PathLike[str]") -> "Fit | GroupFits":
    """Read what `Fit.save` or `GroupFits.save` wrote. Loading runs no code from the file."""
    from gdfast._results import storage

    return storage.load(path)
