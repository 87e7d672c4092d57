"""What the estimators share: scikit-learn's conventions for input, state and streams."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import check_is_fitted, validate_data

from gdfast._api.fit import fit
from gdfast._api.online import OnlineModel
from gdfast._inputs import arrays, containers
from gdfast._inputs.alignment import require_aligned
from gdfast._inputs.encoding import read_categorical
from gdfast._losses.penalty import Penalty
from gdfast._results.messages import warn_caller
from gdfast._results.model import Fit
from gdfast._results.unseen import Policy
from gdfast._types import Array, Floats
from gdfast.methods import Huber

# A fold of a cross-validation often lacks a rare level, and refusing it would spoil every score.
UNSEEN: Any = Policy("mean", warns=True)

_PASSED_ON = (
    "method", "l1", "fit_intercept", "covariance", "weight_type", "categorical", "tol", "max_iter",
    "min_decrease", "seed", "n_threads",
)  # fmt: skip


class Estimator(BaseEstimator):  # type: ignore[misc]
    warm_start: bool
    _result: Fit | None = None
    _online: OnlineModel | None = None
    _stream_settings: tuple[dict[str, Any], bool]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._result or (self._online and self._online._stream))

    @property
    def result_(self) -> Fit:
        """After `partial_fit` it is worked out on first use."""
        if self._result is None:
            if not self.__sklearn_is_fitted__():
                check_is_fitted(self)  # It raises scikit-learn's own error.
            assert self._online is not None
            self._result = self._online.result()
        return self._result

    @property
    def n_iter_(self) -> int:
        return self.result_.n_iter

    @property
    def penalty(self) -> str | None:
        """`"l1"` for a lasso, so that `SelectFromModel` keeps every column that the fit uses."""
        return "l1" if self.l1 and not self.l2 else None

    @property
    def feature_importances_(self) -> Floats:
        """For each column of X: the size of its coefficient, or the range of its levels' effects.

        Those of several classes are added up.
        """
        result = self.result_
        coef = np.atleast_2d(result.coef)
        if result.encoding is None:
            return np.abs(coef).sum(axis=0)
        importances = []
        for variable, columns in result.encoding.spans():
            effects = coef[:, columns]
            if variable.levels is None or variable.drops_first:
                effects = np.c_[effects, np.zeros(len(coef))]
            importances.append(np.ptp(effects, axis=1).sum())
        return np.array(importances)

    def _coefficients(self) -> Floats:
        """The value of `coef_`, which has an entry per level of a factor.

        scikit-learn's selectors assume one entry per column, and would keep the wrong columns. They
        use `feature_importances_` only if `coef_` is missing, so it is hidden from those callers.
        """
        result, reader = self.result_, sys._getframe(2).f_globals.get("__name__", "")
        has_factors = result.encoding is not None and result.encoding.has_factors
        if has_factors and reader.startswith("sklearn.feature_selection."):
            raise AttributeError("coef_ has an entry per level. Use feature_importances_.")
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

    def _paired(self, X: Any, y: Any, *others: Any) -> tuple[Any, ...]:
        """The target, and then any sample weights and offset, aligned with the rows of X."""
        is_plain = type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "fiub"
        if is_plain and all(values is None for values in others):
            return y, *others
        if y is None:
            name = type(self).__name__
            raise ValueError(f"{name} requires y to be passed, but the target y is None.")
        names = ("y", "sample_weight", "offset")
        y, *rest = by_position(X, **dict(zip(names, (y, *others), strict=False)))
        return y if is_plain else column_or_1d(y, warn=True), *rest

    def _fit(self, X: Any, y: Array, may_continue: bool = True, **settings: Any) -> Fit:
        """A warm start needs `may_continue`, and a previous result with matching columns."""
        settings = {name: getattr(self, name) for name in _PASSED_ON} | settings
        start = None
        if self.warm_start and may_continue and self.__sklearn_is_fitted__():
            start = self.result_
        with self._unchanged_on_error():
            X = self._checked(X, reset=True)
            if start and not _has_like_columns(start, X):
                start = None
            self._result, self._online = fit(X, y, init=start, **settings), None
        return self._result

    def _partial_fit(
        self, X: Any, rows: tuple[Any, ...], loss: str | Huber, l2: float, classes: Any = None
    ) -> None:
        """Add X and its `rows` (y, weights and offsets) to the stream, or to a new one."""
        if self.covariance is not None:
            raise ValueError("A stream has no standard errors. Set covariance=None, or use fit.")
        if self._online is None:
            online = OnlineModel(l2=l2, classes=classes, **self._fixed_settings(loss))
            self._start_stream(online, X, rows)
            self._stream_settings = self._fixed_settings(loss), bool(l2 or self.l1)
            return
        options, (first, was_penalised) = self._online._options, self._stream_settings
        if (settings := self._fixed_settings(loss)) != first:
            name = next(name for name in first if settings[name] != first[name])
            _refuse_change(name, settings[name], first[name])
        if bool(l2 or self.l1) != was_penalised:  # A penalised factor keeps one more level.
            stream = self._online._stream
            if stream and stream.encoding and stream.encoding.has_factors:
                _refuse_change("The use of a penalty", not was_penalised, was_penalised)
        before, self._result = options.penalty, None
        try:
            self._use_ridge(l2)
            self._online.update(self._checked(X, reset=False), *rows)
        except BaseException:
            options.penalty = before
            raise

    def _start_stream(self, online: OnlineModel, X: Any, rows: tuple[Any, ...]) -> None:
        with self._unchanged_on_error():
            online.update(self._checked(X, reset=not self._result), *rows)
            if self._result:
                warn_caller(
                    UserWarning(
                        "partial_fit starts a new stream, without the rows that fit was given. To "
                        "build on them, pass them to partial_fit too."
                    )
                )
        self._online, self._result = online, None

    def _use_ridge(self, l2: float) -> None:
        if self._online and l2 != (options := self._online._options).penalty.l2:
            options.penalty = Penalty(options.penalty.l1, l2)

    def _fixed_settings(self, loss: str | Huber) -> dict[str, Any]:
        """The arguments of `OnlineModel` that cannot change between calls of `partial_fit`."""
        return {
            "method": self.method,
            "l1": self.l1,
            "fit_intercept": self.fit_intercept,
            "categorical": read_categorical(self.categorical),
            "loss": loss,
        }


def _refuse_change(name: str, value: Any, first: Any) -> None:
    raise ValueError(
        f"{name} is {value!r}, but was {first!r} on the first call of partial_fit. Set it back, or "
        "start again with a clone. For a rate that changes, pass a schedule."
    )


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


def _has_like_columns(start: Fit, X: Any) -> bool:
    if containers.is_frame(X) or containers.is_a(X, "dask.dataframe", "DataFrame"):
        return start.encoding is not None
    return start.encoding is None and bool(start.coef.shape[-1] == X.shape[1])
