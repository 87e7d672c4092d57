"""`GDClassifier`, and the handling of classes that it shares with `GDClassifierCV`."""

from abc import abstractmethod
from contextlib import suppress
from typing import Any, Self

import numpy as np
from scipy.special import log_ndtr
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import assert_all_finite
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from gdfast import _checks
from gdfast._api.fit import fit
from gdfast._inputs import arrays, labels, weightless
from gdfast._inputs.classes import find_classes, number_known, refuse_one_class
from gdfast._inputs.containers import is_dask
from gdfast._inputs.encoding import read_categorical
from gdfast._inputs.levels import is_missing
from gdfast._inputs.missing import Dropped, drop_missing, require_some
from gdfast._losses import family_of, read_loss
from gdfast._losses.multinomial import MULTINOMIAL
from gdfast._results.messages import warn_caller
from gdfast._results.model import Fit
from gdfast._results.runs import Status
from gdfast._types import Array, Bounds, Floats, Strengths
from gdfast.methods import Method
from gdfast.sklearn._base import UNSEEN, Estimator, has_strength
from gdfast.sklearn._given_penalty import GivenPenalty

_CERTAIN = 40.0  # This margin leaves the other class a probability of 4e-18.


class Classifier(ClassifierMixin, Estimator):  # type: ignore[misc]
    class_weight: dict[Any, float] | str | None
    loss = "logistic"  # Estimators that were pickled before this parameter lack it.

    def _fit_labels(self, X: Any, y: Any, sample_weight: Any, **rows: Any) -> Self:
        declared = None if type(y) is np.ndarray else labels.declared_labels(y)
        y, sample_weight, *others = self._paired(X, y, sample_weight=sample_weight, **rows)
        dropped = None
        if self.missing == "drop":
            dropped = require_some(
                self._drop(X, y, sample_weight, **dict(zip(rows, others, strict=True)))
            )
            y, sample_weight = _filled(y, dropped.weight, None), dropped.weight
        if arrays.is_numeric(y) or y.dtype.kind not in "OUST":
            classes, codes = _number_classes(y)
        else:
            classes, codes = _number_text(y, declared, sample_weight)
        if len(classes) == 1:
            refuse_one_class(classes.tolist()[0])
        self._loss_for(len(classes))  # Classes with no weight count too.
        weight, fitted = self._weights(classes, codes, sample_weight), np.arange(len(classes))
        if weight is not None and weight.any():
            fitted = np.flatnonzero(np.bincount(codes, weight))
        if len(fitted) == 1:
            fitted = self._fit_one_class(X, weight, classes, fitted[0])
        else:
            if len(fitted) < len(classes):  # The rows of the other classes have no weight.
                codes = np.searchsorted(fitted, codes).clip(max=len(fitted) - 1)
            rows = dict(zip(rows, others, strict=True))
            self._fit_codes(X, codes, classes[fitted], weight, **rows)
        self.classes_, self._fitted_codes = classes, fitted
        self.result_.classes = classes[fitted]
        if dropped:
            self.result_.details = self.result_.details._replace(n_missing=dropped.n_missing)
        return self

    def _drop(self, X: Any, y: Array, sample_weight: Any, **rows: Any) -> Dropped:
        """The classes, their weights and the default ridge must not count incomplete rows."""
        if is_dask(X):
            raise ValueError("With Dask input, a classifier cannot serve missing='drop'. Use fit.")
        return drop_missing(X, read_categorical(self.categorical), sample_weight, y=y, **rows)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of the predictions, on the complete rows under `missing="drop"`."""
        if self.missing != "drop":
            return float(super().score(X, y, sample_weight))

        def accuracy(y: Array, p: Floats, sample_weight: Any) -> float:
            return accuracy_score(y, self.classes_[p.argmax(axis=1)], sample_weight=sample_weight)

        y, sample_weight = self._paired(X, y, sample_weight=sample_weight)
        return self._scored(accuracy, y, self.predict_proba(X), sample_weight)

    @abstractmethod
    def _fit_codes(
        self, X: Any, codes: Array, classes: Array, weight: "Floats | None", **rows: Any
    ) -> None:
        """Fit two or more `classes`. `codes` has each row's number among them."""

    def _fit_one_class(self, X: Any, weight: "Floats | None", classes: Array, only: int) -> Array:
        """Predict the only class with weight, as a bootstrap sample without a rare class needs.

        Returns the numbers of that class and one other. The model comes from a least-squares fit
        to targets of zero, which checks and encodes X as usual and gives coefficients of zero. It
        ignores any bounds, since other coefficients could make it predict the absent class.
        """
        assert weight is not None
        settings = {"l2": 1.0, "categorical": self.categorical, "n_threads": self.n_threads}
        result = self._fit_by(fit, X, np.zeros(len(weight)), sample_weight=weight, **settings)
        result.loss, result.intercept = self._loss_for(2), _CERTAIN if only else -_CERTAIN
        result.status = Status.separated
        result.message = (
            f"Only the class {classes.tolist()[only]!r} has any weight, so it is always predicted."
        )
        warn_caller(UserWarning(result.message))
        return np.array([0, only or 1])

    def _loss_for(self, n_classes: int) -> str:
        family = family_of(_checks.choice("loss", self.loss, ("logistic", "probit")))
        if n_classes > 2 and not family.has_ratios:
            raise ValueError(
                f"Only binary classification is supported by loss={self.loss!r}, but y has "
                f"{n_classes:,} classes. Use loss='logistic'."
            )
        return "multinomial" if n_classes > 2 else self.loss

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):  # Only `fit` may refuse a setting.
            tags.classifier_tags.multi_class = read_loss(self.loss).has_ratios
        return tags

    def _weights(self, classes: Array, codes: Array, sample_weight: Any) -> "Floats | None":
        weight = None
        if sample_weight is not None:
            weight = arrays.per_row("sample_weight", sample_weight, len(codes))
            arrays.check_weights(weight)
        if self.class_weight is None:
            return weight
        if isinstance(self.class_weight, str):
            _checks.choice("class_weight", self.class_weight, ("balanced",))
            totals = np.bincount(codes, weight)  # A class with no weight needs no share of it.
            factors = totals.sum() / np.where(totals > 0, np.count_nonzero(totals) * totals, np.inf)
        else:
            factors = compute_class_weight(self.class_weight, classes=classes, y=classes)
        return factors[codes] * (1 if weight is None else weight)

    @property
    def coef_(self) -> Floats:
        return np.atleast_2d(self._for_all_classes(self._coefficients().T, 0.0).T)

    @property
    def intercept_(self) -> Floats:
        return np.atleast_1d(self._for_all_classes(self.result_.intercept, -np.inf))

    def _for_all_classes(self, values: Any, absent: float) -> Any:
        """Extend the last axis from the fitted classes to all of `classes_`, with `absent`."""
        if len(self._fitted_codes) == len(self.classes_):
            return values
        if len(self._fitted_codes) == 2:
            values = np.multiply.outer(values, [-0.5, 0.5])
        result = np.full((*values.shape[:-1], len(self.classes_)), absent)
        result[..., self._fitted_codes] = values
        return result

    def decision_function(self, X: Any) -> Floats:
        z = self.result_.predict_linear(self._checked(X, reset=False), unseen=UNSEEN)
        return self._for_all_classes(np.asarray(z), -np.inf)

    def predict(self, X: Any) -> Array:
        return np.asarray(self.result_.predict_class(self._checked(X, reset=False), unseen=UNSEEN))

    def predict_proba(self, X: Any) -> Floats:
        if len(self.classes_ if self.__sklearn_is_fitted__() else ()) > 2:
            return MULTINOMIAL.mean(self.decision_function(X))
        p = np.asarray(self.result_.predict(self._checked(X, reset=False), unseen=UNSEEN))
        return np.column_stack([1 - p, p])

    def predict_log_proba(self, X: Any) -> Floats:
        z = self.decision_function(X)
        if not family_of(self.result_.loss).has_ratios:  # They are probits.
            return np.column_stack([log_ndtr(-z), log_ndtr(z)])
        z = np.column_stack([np.zeros(len(z)), z]) if z.ndim == 1 else z
        return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


class GDClassifier(Classifier, GivenPenalty):
    """Logistic regression by `gdfast.fit`, multinomial when there are more than two classes.

    `l2=None` is one over the total weight, which is scikit-learn's `C=1`; but beside `l1` or
    `covariance` it is no ridge at all. `class_weight` and `warm_start` are as in
    `LogisticRegression`, and the other parameters are those of `fit`. After a fit, `result_` is the
    `gdfast.Fit`. A class with no weight is left out of it, and gets a probability of zero. Unseen
    levels are treated as by `GDRegressor`. For two classes, `loss` may also be `"probit"`.

    >>> GDClassifier().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[3]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        *,
        loss: str = "logistic",
        method: str | Method = "auto",
        l2: "Strengths | None" = None,
        l1: Strengths = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        covariance: str | None = None,
        weight_type: str | None = None,
        categorical: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        min_decrease: float | None = None,
        seed: int = 0,
        n_threads: int | None = None,
        warm_start: bool = False,
        standardize: bool = False,
        bounds: Bounds = None,
        missing: str = "error",
    ) -> None:
        self.loss, self.missing = loss, missing
        self.method, self.l2, self.l1, self.class_weight = method, l2, l1, class_weight
        self.fit_intercept, self.covariance, self.warm_start = fit_intercept, covariance, warm_start
        self.tol, self.max_iter, self.min_decrease = tol, max_iter, min_decrease
        self.weight_type, self.categorical = weight_type, categorical
        self.seed, self.n_threads = seed, n_threads
        self.standardize, self.bounds = standardize, bounds

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        return self._fit_labels(X, y, sample_weight)

    def _fit_codes(
        self, X: Any, codes: Array, classes: Array, weight: "Floats | None", **rows: Any
    ) -> None:
        l2 = self._ridge(len(codes) if weight is None else weight.sum())
        has_start = self.warm_start and hasattr(self, "classes_")
        is_same = has_start and np.array_equal(self.classes_[self._fitted_codes], classes)
        self._fit(X, codes, is_same, loss=self._loss_for(len(classes)), l2=l2, sample_weight=weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, through `gdfast.OnlineModel`.

        The first call needs all the `classes`, unless they are 0 and 1. Of the model's settings,
        only `l2` and `class_weight` may change between calls.
        """
        y, sample_weight = self._paired(X, y, sample_weight=sample_weight)
        known = getattr(self, "classes_", None)
        if classes is not None and classes is not known:
            classes = np.unique(classes)
            if self._online and not np.array_equal(classes, self.classes_):
                raise ValueError(f"classes is {classes}, but was {known} on the first call.")
        else:
            classes = np.array([0, 1]) if known is None else known
        if isinstance(self.class_weight, str):
            raise ValueError(
                f"class_weight={self.class_weight!r} needs all the rows. Pass a dict, as "
                "sklearn.utils.class_weight.compute_class_weight makes from a sample."
            )
        n_missing = 0
        if self.missing == "drop":
            sample_weight, n_missing = self._drop(X, y, sample_weight)
            y = _filled(y, sample_weight, classes[0])
        codes = number_known(y, classes, None).astype(np.intp)
        weight, fitted = self._weights(classes, codes, sample_weight), np.arange(len(classes))
        total = self._streamed_weight() + (len(y) if weight is None else weight.sum())
        loss = self._loss_for(len(classes))
        self._partial_fit(X, (codes, weight), loss, self._ridge(total), fitted)
        self._online._n_missing += n_missing  # type: ignore[union-attr]
        # A stream whose steps have diverged does not count the batch.
        self._use_ridge(self._ridge(self._streamed_weight()))
        self.classes_, self._fitted_codes = classes, fitted
        return self

    def _streamed_weight(self) -> float:
        return self._online._stream.total_weight if self._online and self._online._stream else 0.0

    def _ridge(self, total_weight: float) -> Strengths:
        if self.l2 is not None:
            return self.l2
        if has_strength(self.l1) or self.covariance is not None or not 0 < total_weight < np.inf:
            return 0.0
        return float(1 / total_weight)

    @property
    def result_(self) -> Fit:
        """After `partial_fit` it is worked out on first use."""
        result = super().result_
        if self._online:  # The stream knows the classes by their numbers.
            result.classes = self.classes_
        return result


def _filled(y: Array, weight: "Floats | None", label: Any) -> Array:
    """The labels, with another row's in the rows of zero weight, or `label` if all are such."""
    if weight is None or weight.all():
        return y
    y = np.where(weight == 0, y[[weight.argmax()]], y) if weight.any() else np.full(len(y), label)
    return np.array(y.tolist()) if y.dtype == object and arrays.is_numeric(y) else y


def _number_text(y: Array, declared: "Array | None", sample_weight: Any) -> tuple[Array, Array]:
    """Number text labels as `fit` does, except that a class with no weight is kept."""
    dropped = weightless.of_rows(weightless.find(sample_weight), len(y))
    if dropped is not None and y.dtype.kind == "O":
        # A missing label is allowed on a row of zero weight, and must not become a class.
        missing = [row for row in np.flatnonzero(dropped).tolist() if is_missing(y[row])]
        y = y.copy()
        y[missing] = y[dropped.argmin()]
    text = labels.Labels(y, None if declared is None else np.sort(declared))
    classes, codes = find_classes("y", text, MULTINOMIAL)
    return classes.astype(y.dtype), codes.astype(np.intp)


def _number_classes(y: Array) -> tuple[Array, Array]:
    """The sorted classes and each row's number among them. Zeros and ones need no sorting."""
    if y.dtype.kind in "biuf" and len(y) and y.min() == 0 and y.max() == 1:
        codes = y.astype(np.int8)
        if y.dtype.kind != "f" or (codes == y).all():
            return np.array([0, 1], y.dtype), codes
    if y.dtype.kind == "f":
        assert_all_finite(y, input_name="y")
    check_classification_targets(y)
    return np.unique(y, return_inverse=True)
