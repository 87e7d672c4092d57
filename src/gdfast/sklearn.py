"""scikit-learn estimators over `gdfast.fit`. They need the `sklearn` extra."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gdfast._api import arrays, inputs, targets
from gdfast._api.fit import fit
from gdfast._api.model import Fit
from gdfast._types import Array, Floats
from gdfast.methods import Huber, Method

__all__ = ["GDClassifier", "GDRegressor"]

_OWN_PARAMETERS = ("warm_start", "class_weight")


class _Estimator(BaseEstimator):  # type: ignore[misc]
    result_: Fit
    warm_start: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _checked(self, X: Any, reset: bool) -> Any:
        """Frames go to gdfast as they are, and so do arrays, which its first pass checks."""
        is_plain = type(X) is np.ndarray and X.dtype.kind == "f" and X.size and not reset
        if is_plain and X.shape[1:] == (self.n_features_in_,) and self.result_.encoding is None:
            return X
        if not inputs.is_frame(X):
            X = arrays.as_array("X", X) if np.ma.isMaskedArray(X) else X
            X = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=self)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _target(self, X: Any, y: Any, **row_arguments: Any) -> Array:
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        inputs.require_aligned(X, y=y, **row_arguments)
        # scikit-learn's conversion would drop a mask, and turn nullable labels into floats.
        is_converted = np.ma.isMaskedArray(y) or hasattr(y, "to_numpy")
        return column_or_1d(arrays.as_array("y", y) if is_converted else y, warn=True)

    def _fit(self, X: Any, y: Array, **settings: Any) -> None:
        own = self.get_params(deep=False)
        settings = {name: own[name] for name in own if name not in _OWN_PARAMETERS} | settings
        start = getattr(self, "result_", None) if self.warm_start else None
        self.result_ = fit(self._checked(X, reset=True), y, init=start, **settings)
        self.n_iter_ = self.result_.n_iter

    def _rows(self, X: Any) -> Any:
        if "result_" not in self.__dict__:
            check_is_fitted(self, "result_")
        return self._checked(X, reset=False)


class GDRegressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """A regression by `gdfast.fit`, whose parameters these are.

    With `warm_start`, each fit starts from the last. After a fit, `result_` is the `gdfast.Fit`,
    and `coef_`, `intercept_` and `n_iter_` are its values.

    >>> GDRegressor().fit([[1], [2], [3]], [2, 4, 6]).predict([[5]])
    array([10.])
    """

    def __init__(
        self,
        loss: str | Huber = "squared",
        *,
        method: str | Method = "auto",
        l2: float = 0.0,
        l1: float = 0.0,
        fit_intercept: bool = True,
        covariance: str | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        min_decrease: float | None = None,
        seed: int = 0,
        n_threads: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.loss, self.method, self.l2, self.l1 = loss, method, l2, l1
        self.fit_intercept, self.covariance, self.warm_start = fit_intercept, covariance, warm_start
        self.tol, self.max_iter, self.min_decrease = tol, max_iter, min_decrease
        self.seed, self.n_threads = seed, n_threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss in ("poisson", "gamma")
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        if self.loss in ("logistic", "multinomial"):
            raise ValueError(f"loss={self.loss!r} predicts classes. Use GDClassifier.")
        y = self._target(X, y, sample_weight=sample_weight, offset=offset)
        self._fit(X, y, sample_weight=sample_weight, offset=offset)
        self.coef_, self.intercept_ = self.result_.coef, self.result_.intercept
        return self

    def predict(self, X: Any, offset: Any = None) -> Floats:
        X = self._rows(X)
        return self.result_.predict(X, offset=offset)


class GDClassifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """Logistic regression by `gdfast.fit`, multinomial when there are more than two classes.

    `l2=None` is one over the total weight, which is scikit-learn's `C=1`. `class_weight` and
    `warm_start` are as in `LogisticRegression`, and the other parameters are those of `fit`. After
    a fit, `result_` is the `gdfast.Fit`, with the classes numbered as in `classes_`.

    >>> GDClassifier().fit([[0], [1], [2], [3]], ["no", "no", "yes", "yes"]).predict([[3]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        *,
        method: str | Method = "auto",
        l2: float | None = None,
        l1: float = 0.0,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        covariance: str | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        min_decrease: float | None = None,
        seed: int = 0,
        n_threads: int | None = None,
        warm_start: bool = False,
    ) -> None:
        self.method, self.l2, self.l1, self.class_weight = method, l2, l1, class_weight
        self.fit_intercept, self.covariance, self.warm_start = fit_intercept, covariance, warm_start
        self.tol, self.max_iter, self.min_decrease = tol, max_iter, min_decrease
        self.seed, self.n_threads = seed, n_threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        classes, codes = _number_classes(self._target(X, y, sample_weight=sample_weight))
        weight = None
        if sample_weight is not None:
            weight = arrays.per_row("sample_weight", sample_weight, len(codes))
        if self.class_weight is not None:
            factors = compute_class_weight(
                self.class_weight, classes=classes, y=classes[codes], sample_weight=weight
            )
            weight = factors[codes] * (1 if weight is None else weight)
        total = len(codes) if weight is None else weight.sum()
        l2 = self.l2 if self.l2 is not None else 1 / total if total > 0 else 0.0
        loss = "multinomial" if len(classes) > 2 else "logistic"
        if len(classes) == 1:
            targets.refuse_one_class(classes.tolist()[0])
        self._fit(X, codes, loss=loss, l2=l2, sample_weight=weight)
        self.classes_ = classes
        self.coef_ = np.atleast_2d(self._for_all_classes(self.result_.coef.T, 0).T)
        self.intercept_ = np.atleast_1d(self._for_all_classes(self.result_.intercept, -np.inf))
        return self

    def _for_all_classes(self, values: Any, absent: float) -> Any:
        """A class whose rows all have zero weight is not in the fit."""
        fitted = self.result_.classes
        if fitted is None or len(fitted) == len(self.classes_):
            return values
        result = np.full((*values.shape[:-1], len(self.classes_)), absent)
        result[..., fitted] = values
        return result

    def decision_function(self, X: Any) -> Floats:
        X = self._rows(X)
        return self._for_all_classes(self.result_.predict_linear(X), -np.inf)

    def predict(self, X: Any) -> Array:
        X = self._rows(X)
        return self.classes_[self.result_.predict_class(X)]

    def predict_proba(self, X: Any) -> Floats:
        X = self._rows(X)
        p = self.result_.predict(X)
        return np.column_stack([1 - p, p]) if p.ndim == 1 else self._for_all_classes(p, 0)

    def predict_log_proba(self, X: Any) -> Floats:
        z = self.decision_function(X)
        z = np.column_stack([np.zeros(len(z)), z]) if z.ndim == 1 else z
        return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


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
