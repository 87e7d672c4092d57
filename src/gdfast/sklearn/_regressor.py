"""`GDRegressor`, and the predictions that it shares with `GDRegressorCV`."""

from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from gdfast._inputs.containers import is_dask
from gdfast._losses import read_loss
from gdfast._types import Bounds, Floats, Strengths
from gdfast.losses import LossArgument
from gdfast.methods import Method
from gdfast.sklearn._base import UNSEEN, Estimator, by_position
from gdfast.sklearn._given_penalty import GivenPenalty


class Regressor(RegressorMixin, Estimator):  # type: ignore[misc]
    loss: LossArgument

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(TypeError, ValueError):  # Only `fit` may refuse a setting.
            tags.target_tags.positive_only = read_loss(self.loss).least_target >= 0
        return tags

    def _loss(self) -> LossArgument:
        if read_loss(self.loss).has_classes:
            raise ValueError(f"loss={self.loss!r} predicts classes. Use GDClassifier.")
        return self.loss

    @property
    def coef_(self) -> Floats:
        return self._coefficients()

    @property
    def intercept_(self) -> float:
        return self.result_.intercept

    def predict(self, X: Any, offset: Any = None) -> Floats:
        if offset is not None:
            (offset,) = by_position(X, offset=offset)
        return self.result_.predict(self._checked(X, reset=False), offset=offset, unseen=UNSEEN)

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The R squared of the predictions. A model with an offset needs one here too."""
        y, sample_weight, offset = self._paired(X, y, sample_weight=sample_weight, offset=offset)
        return self._scored(r2_score, y, np.asarray(self.predict(X, offset)), sample_weight)


class GDRegressor(Regressor, GivenPenalty):
    """A regression by `gdfast.fit`, whose parameters these are.

    With `warm_start`, each fit starts from the last. After a fit, `result_` is the `gdfast.Fit`,
    and `coef_`, `intercept_` and `n_iter_` are its values. A level that the fit did not see is
    never refused: it gets zero under a penalty and otherwise the mean effect, with a warning.

    >>> GDRegressor().fit([[1], [2], [3]], [2, 4, 6]).predict([[5]])
    array([10.])
    """

    def __init__(
        self,
        loss: LossArgument = "squared",
        *,
        method: str | Method = "auto",
        l2: Strengths = 0.0,
        l1: Strengths = 0.0,
        fit_intercept: bool = True,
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
        self.missing = missing
        self.loss, self.method, self.l2, self.l1 = loss, method, l2, l1
        self.fit_intercept, self.covariance, self.warm_start = fit_intercept, covariance, warm_start
        self.tol, self.max_iter, self.min_decrease = tol, max_iter, min_decrease
        self.weight_type, self.categorical = weight_type, categorical
        self.seed, self.n_threads = seed, n_threads
        self.standardize, self.bounds = standardize, bounds

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        if not (is_dask(X) and is_dask(y)):  # `fit` pairs those block by block.
            y, sample_weight, offset = self._paired(
                X, y, sample_weight=sample_weight, offset=offset
            )
        self._fit(X, y, loss=self._loss(), l2=self.l2, sample_weight=sample_weight, offset=offset)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> Self:
        """Learn from one more batch, through `gdfast.OnlineModel`.

        Of the model's settings, only `l2` may change between calls.
        """
        rows = self._paired(X, y, sample_weight=sample_weight, offset=offset)
        self._partial_fit(X, rows, self._loss(), self.l2)
        return self
