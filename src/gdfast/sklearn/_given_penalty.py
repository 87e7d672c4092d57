"""`GivenPenalty`: how `GDRegressor` and `GDClassifier` fit, at once or on a stream."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._api.fit import fit
from gdfast._api.online import OnlineModel
from gdfast._inputs import containers
from gdfast._inputs.encoding import read_categorical
from gdfast._inputs.penalties import PenaltyRequest
from gdfast._losses.penalty import Penalty
from gdfast._results.messages import warn_caller
from gdfast._results.model import Fit
from gdfast.losses import LossArgument
from gdfast.sklearn._base import Estimator

_PASSED_ON = (
    "method", "l1", "standardize", "bounds", "fit_intercept", "covariance", "weight_type",
    "categorical", "tol", "max_iter", "min_decrease", "seed", "n_threads", "missing",
)  # fmt: skip


class GivenPenalty(Estimator):
    warm_start: bool
    _online: OnlineModel | None = None
    _stream_settings: dict[str, Any]

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._result or (self._online and self._online._stream))

    @property
    def result_(self) -> Fit:
        """After `partial_fit` it is worked out on first use."""
        if self._result is None and self._online and self._online._stream:
            self._result = self._online.result()
        return self._result or super().result_

    @property
    def n_iter_(self) -> int:
        return self.result_.n_iter

    def _fit(self, X: Any, y: Any, may_continue: bool = True, **settings: Any) -> Fit:
        """A warm start needs `may_continue`, and a previous result with matching columns."""
        settings = {name: getattr(self, name) for name in _PASSED_ON} | settings
        start = None
        if self.warm_start and may_continue and self.__sklearn_is_fitted__():
            start = self.result_

        def solver(X: Any, y: Any) -> Fit:
            init = start if start and _has_like_columns(start, X) else None
            return fit(X, y, init=init, **settings)

        return self._fit_by(solver, X, y)

    def _fit_by(self, solver: Any, X: Any, y: Any, **settings: Any) -> Fit:
        result = super()._fit_by(solver, X, y, **settings)
        self._online = None
        return result

    def _partial_fit(
        self, X: Any, rows: tuple[Any, ...], loss: LossArgument, l2: Any, classes: Any = None
    ) -> None:
        """Add X and its `rows` (y, weights and offsets) to the stream, or to a new one."""
        if self.covariance is not None:
            raise ValueError("A stream has no standard errors. Set covariance=None, or use fit.")
        settings = self._fixed_settings(loss)
        if self._online is None:
            given = settings | {"l1": self.l1, "bounds": self.bounds}
            self._start_stream(OnlineModel(l2=l2, classes=classes, **given), X, rows)
            self._stream_settings = settings
            return
        if settings != (first := self._stream_settings):
            name = next(name for name in first if settings[name] != first[name])
            _refuse_change(name, settings[name], first[name])
        options, self._result = self._online._options, None
        if options.request is None and type(l2) is float and l2 == options.penalty.l2:
            self._online.update(self._checked(X, reset=False), *rows)
            return
        before = options.request, options.penalty, options.is_standardised
        try:
            self._use_ridge(l2)
            _require_same_levels(self._online)
            self._online.update(self._checked(X, reset=False), *rows)
        except BaseException:
            options.request, options.penalty, options.is_standardised = before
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

    def _use_ridge(self, l2: Any) -> None:
        assert self._online is not None
        options, stream = self._online._options, self._online._stream
        if options.request is None and type(l2) in (float, int):
            options.penalty = Penalty(options.penalty.l1, _checks.real("l2", l2))
            return
        request = PenaltyRequest.read(self.l1, l2, self.bounds, self.standardize)
        options.penalty = request.outline()
        options.request = None if request.is_uniform else request
        if stream:  # Otherwise the first rows with any weight will read the request.
            options.read_columns(stream.n_cols, stream.encoding)

    def _fixed_settings(self, loss: LossArgument) -> dict[str, Any]:
        """The arguments of `OnlineModel` that cannot change between calls of `partial_fit`."""
        return {
            "method": self.method,
            "l1": self.l1 if type(self.l1) is float else _comparable(self.l1),
            "standardize": self.standardize,
            "bounds": None if self.bounds is None else _comparable(self.bounds),
            "fit_intercept": self.fit_intercept,
            "categorical": read_categorical(self.categorical),
            "missing": self.missing,
            "loss": loss,
        }


def _comparable(setting: Any) -> Any:
    """A copy in lists and dicts, which `==` compares whole and the user cannot change later."""
    if setting is None or isinstance(setting, (float, int, str)):
        return setting
    if isinstance(setting, (list, tuple)):
        return [_comparable(value) for value in setting]
    if isinstance(setting, Mapping) or containers.index_of(setting) is not None:
        return {name: _comparable(value) for name, value in setting.items()}
    return np.asarray(setting).tolist()


def _require_same_levels(online: OnlineModel) -> None:
    """A penalised factor keeps one more level, and a stream's columns cannot change."""
    encoding = online._stream and online._stream.encoding
    if encoding and encoding.has_factors:
        coded = online._options.coding.apply(encoding.variables)
        for new, old in zip(coded.variables, encoding.variables, strict=True):
            if new.is_penalised != old.is_penalised:
                name = f"The use of a penalty on {new.name!r}"
                _refuse_change(name, new.is_penalised, old.is_penalised)


def _refuse_change(name: str, value: Any, first: Any) -> None:
    raise ValueError(
        f"{name} is {value!r:.200}, but was {first!r:.200} on the first call of partial_fit. Set "
        "it back, or start again with a clone. For a rate that changes, pass a schedule."
    )


def _has_like_columns(start: Fit, X: Any) -> bool:
    if containers.is_frame(X) or containers.is_a(X, "dask.dataframe", "DataFrame"):
        return start.encoding is not None
    return start.encoding is None and bool(start.coef.shape[-1] == X.shape[1])
