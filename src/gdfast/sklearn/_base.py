"""What the estimators share: scikit-learn's conventions for input and state."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import is_dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from gdfast._inputs import arrays, containers, missing
from gdfast._inputs.alignment import require_aligned
from gdfast._results.model import Fit
from gdfast._results.unseen import Policy
from gdfast._types import Floats

# A fold of a cross-validation often lacks a rare level, and refusing it would spoil every score.
UNSEEN: Any = Policy("mean", warns=True)


class Estimator(BaseEstimator):  # type: ignore[misc]
    _result: Fit | None = None
    missing = "error"  # Estimators that were pickled before this parameter lack it.

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "drop"
        return tags

    def set_params(self, **params: Any) -> Self:
        """As in scikit-learn. A name such as `loss__power` gives a changed copy of the loss."""
        changes: dict[str, dict[str, Any]] = {}
        for key in list(params):
            name, _, field = key.partition("__")
            if field and is_dataclass(params.get(name, getattr(self, name, None))):
                changes.setdefault(name, {})[field] = params.pop(key)
        for name, fields in changes.items():
            params[name] = replace(params.get(name, getattr(self, name)), **fields)
        super().set_params(**params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return self._result is not None

    @property
    def result_(self) -> Fit:
        if self._result is None:
            check_is_fitted(self)  # It raises scikit-learn's own error.
        assert self._result is not None
        return self._result

    @property
    def penalty(self) -> str | None:
        """`"l1"` for a lasso, so that `SelectFromModel` keeps every column that the fit uses."""
        return "l1" if self._has_lasso() and not has_strength(self.l2) else None

    def _has_lasso(self) -> bool:
        return has_strength(self.l1)

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X: the size of its coefficient, or the range of its levels' effects.

        Those of several classes are added up. Under `standardize`, a coefficient is multiplied by
        its column's standard deviation, so that the column's unit does not matter.
        """
        result = self.result_
        coef, spreads = np.atleast_2d(result.coef), result.details.spreads
        scaled = coef if spreads is None else coef * spreads
        if result.encoding is None:
            return np.abs(scaled).sum(axis=0)
        importances = []
        for variable, columns in result.encoding.spans():
            effects = (scaled if variable.levels is None else coef)[:, columns]
            if variable.levels is None or variable.drops_first:
                effects = np.c_[effects, np.zeros(len(coef))]
            importances.append(np.ptp(effects, axis=1).sum())
        return np.array(importances)

    def _coefficients(self) -> Floats:
        """The value of `coef_`, which has an entry per level of a factor.

        scikit-learn's selectors assume one entry per column, and would keep the wrong columns.
        Under `standardize`, they would judge a column by its unit. They use `feature_importances_`
        only if `coef_` is missing, so it is hidden from those callers.
        """
        result, reader = self.result_, sys._getframe(2).f_globals.get("__name__", "")
        has_factors = result.encoding is not None and result.encoding.has_factors
        would_mislead = has_factors or result.details.spreads is not None
        if would_mislead and reader.startswith("sklearn.feature_selection."):
            raise AttributeError("coef_ does not rank the columns. Use feature_importances_.")
        return result.coef

    @contextmanager
    def _unchanged_on_error(self) -> Iterator[None]:
        before = vars(self).copy()
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise

    def _checked(self, X: Any, reset: bool) -> Any:
        """Check X's width and names as scikit-learn does, and leave its values to gdfast."""
        if type(X) is np.ndarray and X.dtype.kind == "f" and X.size and X.ndim == 2:
            has_names = "feature_names_in_" in self.__dict__
            if not has_names and (reset or X.shape[1] == self.n_features_in_):
                if reset:
                    self.n_features_in_: int = X.shape[1]
                return X
        if not (containers.is_frame(X) or containers.is_dask(X)):
            X = arrays.as_array("X", X) if np.ma.isMaskedArray(X) else X
            X = check_array(X, accept_sparse=True, ensure_all_finite=False, estimator=self)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _paired(self, X: Any, y: Any, **others: Any) -> tuple[Any, ...]:
        """The target, and then the other values per row, aligned with the rows of X."""
        is_plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiub"
        if is_plain and all(values is None for values in others.values()):
            return y, *others.values()
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        y, *rest = by_position(X, y=y, **others)
        return y if is_plain else column_or_1d(y, warn=True), *rest

    def _scored(self, score: Callable[..., Any], y: Any, values: Any, sample_weight: Any) -> float:
        """`score(y, values, sample_weight=)`, without the rows that `missing="drop"` leaves out."""
        if self.missing == "drop":
            weight, _ = missing.require_some(missing.drop_missing(values, (), sample_weight, y=y))
            if weight is not None:
                y, values, sample_weight = y[weight != 0], values[weight != 0], weight[weight != 0]
            y = np.array(y.tolist()) if y.dtype == object else y
        return float(score(y, values, sample_weight=sample_weight))

    def _fit_by(self, solver: Callable[..., Fit], X: Any, y: Any, **settings: Any) -> Fit:
        with self._unchanged_on_error():
            self._result = solver(self._checked(X, reset=True), y, **settings)
        return self._result


def has_strength(strengths: Any) -> bool:
    """Whether an `l1` or `l2`, in any of its forms, penalises some column."""
    if type(strengths) is float or strengths is None:
        return bool(strengths)
    values = list(strengths.values()) if isinstance(strengths, Mapping) else strengths
    return bool(np.count_nonzero(np.asarray(values)))


def by_position(X: Any, **row_arguments: Any) -> list[Any]:
    """Check that the pandas indexes of the arguments agree, and convert them to arrays.

    A default index on X is ignored, because pipelines replace the user's index with one.
    """
    index = containers.index_of(X)
    is_default = index is not None and np.array_equal(index, np.arange(len(index)))
    require_aligned(None if is_default else X, **row_arguments)
    # scikit-learn's own conversion would drop a mask, and turn nullable labels into floats.
    return [
        arrays.as_array(name, v) if np.ma.isMaskedArray(v) or _is_labelled(v) else v
        for name, v in row_arguments.items()
    ]


def _is_labelled(values: Any) -> bool:
    return containers.is_series(values) or containers.is_frame(values)
