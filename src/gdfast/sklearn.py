"""scikit-learn estimators over `gdfast.fit`. They need the `sklearn` extra."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from gdfast import _checks
from gdfast._api.fit import fit
from gdfast._api.model import Fit
from gdfast._api.online import OnlineModel
from gdfast._inputs import arrays, forms, targets
from gdfast._types import Array, Floats
from gdfast.methods import Huber, Method

__all__ = ["GDClassifier", "GDRegressor"]

_PASSED_ON = (
    "method", "l1", "fit_intercept", "covariance", "tol", "max_iter", "min_decrease", "seed",
    "n_threads",
)  # fmt: skip


class _Estimator(BaseEstimator):  # type: ignore[misc]
    warm_start: bool
    _result: Fit | None = None
    _online: OnlineModel | None = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._result or (self._online and self._online._stream))

    @property
    def result_(self) -> Fit:
        """After `partial_fit` it is worked out on first use."""
        if self._result:
            return self._result
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        assert self._online is not None
        return self._online._current()

    @property
    def n_iter_(self) -> int:
        return self.result_.n_iter

    def _checked(self, X: Any, reset: bool) -> Any:
        """Frames go to gdfast as they are, and so do arrays, which its first pass checks."""
        if type(X) is np.ndarray and X.dtype.kind == "f" and X.size and X.ndim == 2:
            has_names = "feature_names_in_" in self.__dict__
            if not has_names and (reset or X.shape[1] == self.n_features_in_):
                if reset:
                    self.n_features_in_: int = X.shape[1]
                return X
        if not (forms.is_frame(X) or forms.is_dask(X)):
            X = arrays.as_array("X", X) if np.ma.isMaskedArray(X) else X
            X = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=self)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _target(self, X: Any, y: Any, **row_arguments: Any) -> Array:
        if (
            type(y) is np.ndarray
            and y.ndim == 1
            and y.dtype.kind in "fiub"
            and type(X) is np.ndarray
        ):
            return y
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        forms.require_aligned(X, y=y, **row_arguments)
        # scikit-learn's conversion would drop a mask, and turn nullable labels into floats.
        is_converted = np.ma.isMaskedArray(y) or hasattr(y, "to_numpy")
        return column_or_1d(arrays.as_array("y", y) if is_converted else y, warn=True)

    def _fit(self, X: Any, y: Array, **settings: Any) -> None:
        settings = {name: getattr(self, name) for name in _PASSED_ON} | settings
        start = self.result_ if self.warm_start and self.__sklearn_is_fitted__() else None
        self._result = fit(self._checked(X, reset=True), y, init=start, **settings)
        self._online = None

    def _stream(self, loss: str | Huber, l2: float, classes: "Array | None" = None) -> OnlineModel:
        """A new stream. It is kept only once it has taken its first batch."""
        if self.covariance is not None:
            raise ValueError("A stream has no standard errors. Set covariance=None, or use fit.")
        return OnlineModel(
            loss, self.method, l2, classes, l1=self.l1, fit_intercept=self.fit_intercept
        )

    def _update(self, online: OnlineModel, X: Any, y: Array, weight: Any, offset: Any) -> None:
        is_new = not self.__sklearn_is_fitted__()
        online.update(self._checked(X, reset=is_new), y, weight, offset)
        if self._result:
            warnings.warn(
                "partial_fit starts a new stream, without the rows that fit was given. To build on "
                "them, pass them to partial_fit too.",
                stacklevel=3,
            )
        self._online, self._result = online, None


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
        y = self._target(X, y, sample_weight=sample_weight, offset=offset)
        self._fit(X, y, loss=self._loss(), l2=self.l2, sample_weight=sample_weight, offset=offset)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from one more batch, through `gdfast.OnlineModel`."""
        y = self._target(X, y, sample_weight=sample_weight, offset=offset)
        online = self._online or self._stream(self._loss(), self.l2)
        online._use_ridge(_checks.real("l2", self.l2))
        self._update(online, X, y, sample_weight, offset)
        return self

    def _loss(self) -> str | Huber:
        if self.loss in ("logistic", "multinomial"):
            raise ValueError(f"loss={self.loss!r} predicts classes. Use GDClassifier.")
        return self.loss

    @property
    def coef_(self) -> Floats:
        return self.result_.coef

    @property
    def intercept_(self) -> float:
        return self.result_.intercept

    def predict(self, X: Any, offset: Any = None) -> Floats:
        return self.result_.predict(self._checked(X, reset=False), offset=offset)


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
        weight = self._weights(classes, codes, sample_weight)
        l2 = self._ridge(len(codes) if weight is None else weight.sum())
        if len(classes) == 1:
            targets.refuse_one_class(classes.tolist()[0])
        self._fit(X, codes, loss=_loss_for(classes), l2=l2, sample_weight=weight)
        self.classes_ = classes
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn from one more batch, through `gdfast.OnlineModel`.

        The first call needs all the `classes`, unless they are 0 and 1.
        """
        y, known = self._target(X, y, sample_weight=sample_weight), getattr(self, "classes_", None)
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
        online = self._online or self._stream(_loss_for(classes), 0.0, np.arange(len(classes)))
        codes = targets.number_known(y, classes, None).astype(np.intp)
        weight = self._weights(classes, codes, sample_weight)
        seen = online._stream.weight if online._stream else 0
        online._use_ridge(self._ridge(seen + (len(y) if weight is None else weight.sum())))
        try:
            self._update(online, X, codes, weight, None)
        finally:  # a batch that was refused does not count
            online._use_ridge(self._ridge(online._stream.weight if online._stream else 0))
        self.classes_ = classes
        return self

    def _ridge(self, total_weight: float) -> float:
        if self.l2 is not None:
            return _checks.real("l2", self.l2)
        return float(1 / total_weight) if 0 < total_weight < np.inf else 0.0

    def _weights(self, classes: Array, codes: Array, sample_weight: Any) -> "Floats | None":
        weight = None
        if sample_weight is not None:
            weight = arrays.per_row("sample_weight", sample_weight, len(codes))
        if self.class_weight is None:
            return weight
        is_balanced = isinstance(self.class_weight, str)  # else the rows do not matter
        factors = compute_class_weight(
            self.class_weight,
            classes=classes,
            y=classes[codes] if is_balanced else classes,
            sample_weight=weight if is_balanced else None,
        )
        return factors[codes] * (1 if weight is None else weight)

    @property
    def coef_(self) -> Floats:
        return np.atleast_2d(self._for_all_classes(self.result_.coef.T, 0).T)

    @property
    def intercept_(self) -> Floats:
        return np.atleast_1d(self._for_all_classes(self.result_.intercept, -np.inf))

    def _for_all_classes(self, values: Any, absent: float) -> Any:
        """A class whose rows all have zero weight is not in the fit."""
        fitted = self.result_.classes
        if fitted is None or len(fitted) == len(self.classes_):
            return values
        result = np.full((*values.shape[:-1], len(self.classes_)), absent)
        result[..., fitted] = values
        return result

    def decision_function(self, X: Any) -> Floats:
        z = self.result_.predict_linear(self._checked(X, reset=False))
        return self._for_all_classes(z, -np.inf)

    def predict(self, X: Any) -> Array:
        codes = self.result_.predict_class(self._checked(X, reset=False))
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Floats:
        p = self.result_.predict(self._checked(X, reset=False))
        return np.column_stack([1 - p, p]) if p.ndim == 1 else self._for_all_classes(p, 0)

    def predict_log_proba(self, X: Any) -> Floats:
        z = self.decision_function(X)
        z = np.column_stack([np.zeros(len(z)), z]) if z.ndim == 1 else z
        return z - np.logaddexp.reduce(z, axis=1, keepdims=True)


def _loss_for(classes: Array) -> str:
    return "multinomial" if len(classes) > 2 else "logistic"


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
