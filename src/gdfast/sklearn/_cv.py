"""`GDRegressorCV` and `GDClassifierCV`, which choose their penalty by `fit_cv`."""

import math
from typing import Any, Self

from gdfast._api.paths import fit_cv
from gdfast._inputs.containers import is_dask
from gdfast._results.model import Fit
from gdfast._results.path import CrossValidation
from gdfast._types import Array, Bounds, Floats, Strengths
from gdfast.losses import LossArgument
from gdfast.sklearn._base import Estimator, has_strength
from gdfast.sklearn._classifier import Classifier
from gdfast.sklearn._regressor import Regressor

_PASSED_ON = (
    "cv", "rule", "l1", "l2", "strengths", "standardize", "bounds", "fit_intercept", "categorical",
    "tol", "max_iter", "seed", "progress", "n_threads", "missing",
)  # fmt: skip


class ChosenPenalty(Estimator):
    @property
    def cv_(self) -> CrossValidation | None:
        """The folds' scores and the path. It is None if only one class had any weight."""
        return self.result_.cv

    @property
    def strength_(self) -> float:
        """The chosen strength, by which `l1` and `l2` were multiplied. It is NaN without `cv_`."""
        return self.cv_.best if self.cv_ else math.nan

    @property
    def n_iter_(self) -> int:
        """The number of strengths that were fitted, since a path does not count its steps."""
        return len(self.cv_.strengths) if self.cv_ else 0

    def _has_lasso(self) -> bool:
        return (self.l1 is None and not has_strength(self.l2)) or super()._has_lasso()

    def _cross_validate(self, X: Any, y: Any, **arguments: Any) -> Fit:
        if not is_dask(y) and len(y) == 1:  # scikit-learn expects these words.
            raise ValueError("Cross-validation needs at least two rows, but there is 1 sample.")
        settings = {name: getattr(self, name) for name in _PASSED_ON}
        return self._fit_by(fit_cv, X, y, **settings, **arguments)


class GDRegressorCV(Regressor, ChosenPenalty):
    """A regression by `gdfast.fit_cv`, whose parameters these are. The default is the lasso.

    After a fit, `result_` is the `gdfast.Fit` of all the rows at `strength_`. It predicts and
    scores as `GDRegressor` does.

    >>> X, y = [[1], [2], [3], [4]], [2, 4, 6, 8]
    >>> model = GDRegressorCV(cv=2, strengths=[1, 0]).fit(X, y)
    >>> model.strength_, model.predict([[5]]).round(9)
    (0.0, array([10.]))
    """

    def __init__(
        self,
        loss: LossArgument = "squared",
        *,
        cv: Any = 10,
        rule: str = "min",
        l1: "Strengths | None" = None,
        l2: "Strengths | None" = None,
        strengths: Any = 100,
        standardize: bool = True,
        bounds: Bounds = None,
        fit_intercept: bool = True,
        categorical: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        seed: int = 0,
        progress: bool | str = "auto",
        n_threads: int | None = None,
        missing: str = "error",
    ) -> None:
        self.missing = missing
        self.loss, self.cv, self.rule, self.l1, self.l2 = loss, cv, rule, l1, l2
        self.strengths, self.standardize, self.bounds = strengths, standardize, bounds
        self.fit_intercept, self.categorical = fit_intercept, categorical
        self.tol, self.max_iter, self.seed = tol, max_iter, seed
        self.progress, self.n_threads = progress, n_threads

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None
    ) -> Self:
        """Rows with the same label in `groups` stay in one fold."""
        rows = {"sample_weight": sample_weight, "groups": groups, "offset": offset}
        if not (is_dask(X) and is_dask(y)):  # `fit_cv` pairs those block by block.
            y, *others = self._paired(X, y, **rows)
            rows = dict(zip(rows, others, strict=True))
        self._cross_validate(X, y, loss=self._loss(), **rows)
        return self


class GDClassifierCV(Classifier, ChosenPenalty):
    """Logistic regression by `gdfast.fit_cv`, multinomial when there are more than two classes.

    The parameters are those of `fit_cv`, so the default is the lasso, and the score is the log
    loss. `class_weight` is worked out from all the rows, and weights the scores too. Classes and
    predictions are as in `GDClassifier`.

    >>> X, y = [[0], [1], [2], [5], [6], [7]], ["no", "no", "no", "yes", "yes", "yes"]
    >>> GDClassifierCV(cv=3, strengths=[1, 0.01]).fit(X, y).predict([[6]])
    array(['yes'], dtype='<U3')
    """

    def __init__(
        self,
        *,
        loss: str = "logistic",
        cv: Any = 10,
        rule: str = "min",
        l1: "Strengths | None" = None,
        l2: "Strengths | None" = None,
        strengths: Any = 100,
        standardize: bool = True,
        bounds: Bounds = None,
        fit_intercept: bool = True,
        class_weight: dict[Any, float] | str | None = None,
        categorical: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        seed: int = 0,
        progress: bool | str = "auto",
        n_threads: int | None = None,
        missing: str = "error",
    ) -> None:
        self.loss, self.missing = loss, missing
        self.class_weight, self.cv, self.rule, self.l1, self.l2 = class_weight, cv, rule, l1, l2
        self.strengths, self.standardize, self.bounds = strengths, standardize, bounds
        self.fit_intercept, self.categorical = fit_intercept, categorical
        self.tol, self.max_iter, self.seed = tol, max_iter, seed
        self.progress, self.n_threads = progress, n_threads

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Rows with the same label in `groups` stay in one fold."""
        return self._fit_labels(X, y, sample_weight, groups=groups)

    def _fit_codes(
        self, X: Any, codes: Array, classes: Array, weight: "Floats | None", **rows: Any
    ) -> None:
        loss = self._loss_for(len(classes))
        cv = self._cross_validate(X, codes, loss=loss, sample_weight=weight, **rows).cv
        assert cv is not None
        cv.path.template.classes = classes  # The path knew the classes by their numbers.
