"""`OnlineModel`: a linear model that learns from a stream."""

import math
import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._fitting.options import Options
from gdfast._inputs import arrays, forms, targets
from gdfast._inputs.containers import is_dask
from gdfast._losses.family import Family
from gdfast._results.messages import warn_caller
from gdfast._results.model import Fit
from gdfast._results.runs import ConvergenceWarning
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Array, Bounds, Floats, Missing, Strengths, Unseen
from gdfast.losses import LossArgument
from gdfast.methods import Method

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gdfast._streams.stream import Stream


class OnlineModel:
    """A linear model that sees each row once, unscaled, in memory that does not grow.

    It minimises the objective of `fit` over all the rows so far. It can be pickled at any time.

    Parameters
    ----------
    loss, l2, l1, bounds, fit_intercept, categorical, missing
        As for `fit`. Names and lengths are checked against the first batch.
    standardize
        As for `fit`, by the spreads of all the rows so far. Only the squared loss by `"auto"`
        serves it.
    method
        `"auto"` needs no tuning. For the squared loss it gives the answer of `fit`, whatever the
        order and the batches. For the others it fits a weighted sample of the rows, and comes near
        that answer in any order. `SGD(learning_rate=...)` and `Adam(batch_size=...)` are the
        textbook rules, on the rows in the order of their arrival. A schedule gets the number of
        steps so far. The other settings of `SGD` need a rate, and are refused without one.
    classes
        All the labels of a logistic or multinomial stream, unless they are 0 and 1.

    Examples
    --------
    >>> model = OnlineModel()
    >>> for x, y in [([1.0, 0.0], 3), ([2.0, 1.0], 6), ([3.0, 0.0], 7)]:
    ...     model = model.update(x, y)
    >>> model.result().coef.round(9), model.predict([4.0, 1.0]).round(9)
    (array([2., 1.]), array([10.]))
    """

    _n_missing = 0

    def __init__(
        self,
        loss: LossArgument = "squared",
        method: str | Method = "auto",
        l2: Strengths = 0.0,
        classes: "ArrayLike | None" = None,
        *,
        l1: Strengths = 0.0,
        standardize: bool = False,
        bounds: Bounds = None,
        fit_intercept: bool = True,
        categorical: Any = None,
        missing: Missing = "error",
    ) -> None:
        from gdfast._streams.methods import check_method, check_standardize

        self._options = Options(
            loss=loss,
            method=method,
            l2=l2,
            l1=l1,
            standardize=standardize,
            bounds=bounds,
            fit_intercept=fit_intercept,
            categorical=categorical,
            missing=missing,
        )
        check_method(self._options)
        check_standardize(self._options)
        self._classes = _read_classes(self._options.family, classes)
        self._stream: Stream | None = None
        self._has_warned_of_columns = False
        self._predictor: Fit | None = None  # It serves `predict` until the next update.

    def __repr__(self) -> str:
        method = "'auto'" if self._options.is_automatic else self._options.method
        n_rows = self._stream.n_rows if self._stream else 0
        loss = self._options.family.argument
        return f"OnlineModel(loss={loss!r}, method={method}) after {n_rows:,} rows"

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictor": None}

    def update(
        self,
        X: Any,
        y: Any,
        sample_weight: "ArrayLike | None" = None,
        offset: "ArrayLike | None" = None,
    ) -> "OnlineModel":
        """Learn from one row or a batch, in the forms that `fit` takes. It returns the model.

        A 1-D `X` with a single `y` is one row. A batch that is refused changes nothing. The first
        data frame fixes the levels: those that it holds, or that its categorical types declare.

        Warns
        -----
        ConvergenceWarning
            If a given rate makes the steps overflow. The model then stays at its last finite
            iterate, with the status `diverged`.
        """
        stream, is_plain = self._stream, sample_weight is None and offset is None
        if not (stream and is_plain and stream.add_arrays(X, y)):
            self._add_batch(X, y, sample_weight, offset)
        self._predictor = None
        return self

    def _add_batch(self, X: Any, y: Any, sample_weight: Any, offset: Any) -> None:
        from gdfast._streams.stream import Stream

        if is_dask(X):
            raise TypeError(
                "X is a Dask collection. Pass it to gdfast.fit, or pass its blocks here."
            )
        shape = np.shape(y) if not isinstance(y, (list, tuple)) else arrays.as_array("y", y).shape
        if math.prod(shape) == 1:
            X, y = forms.as_one_row(X), y if shape else np.reshape(y, 1)
        batch = self._options.read_batch(X, y, sample_weight, offset)
        if batch is None:
            return
        if batch.n_missing and not batch.has_weight:  # Empty columns would show the wrong types.
            self._n_missing += batch.n_missing
            return
        stream = self._stream or Stream(self._options, self._classes, batch)
        had_diverged = bool(stream.divergence)
        try:
            stream.add_batch(batch)
        except NonFiniteStart:  # Every value was finite, so some sum has overflowed.
            arrays.refuse_overflow()
        self._n_missing += batch.n_missing
        self._stream = stream if stream.n_rows or stream.divergence else None
        if stream.divergence and not had_diverged:
            warnings.warn(stream.divergence, ConvergenceWarning, stacklevel=3)

    def result(self) -> Fit:
        """The model so far. Later updates do not change it.

        Only least squares by `"auto"` can know that it has `converged`. Otherwise the status is
        `max_iter`: the one pass is over, and `objective` is estimated from a sample of the rows.

        Warns
        -----
        ConvergenceWarning
            If the sample is too small to keep the fit within 1% of the optimum, or `objective`
            within 5% of the truth. Shuffling the rows is the usual cure.
        UserWarning
            Once, if the rows so far do not determine some coefficients of a frame.
        """
        model, inaccuracy = self._fit(only_predicts=False)
        if inaccuracy:
            warn_caller(ConvergenceWarning(inaccuracy))
        if model.details.caveat and not self._has_warned_of_columns:
            self._has_warned_of_columns = True
            warn_caller(UserWarning(model.details.caveat))
        return model

    def _fit(self, only_predicts: bool) -> tuple[Fit, str]:
        if self._stream is None:
            raise ValueError("The model has seen no rows with any weight. Call update first.")
        try:
            model, inaccuracy = self._stream.result(only_predicts)
        except NonFiniteStart:
            arrays.refuse_overflow()
        if self._options.drops_missing:
            model.details = model.details._replace(n_missing=self._n_missing)
        return model, inaccuracy

    def predict(
        self, X: Any, *, offset: "ArrayLike | None" = None, unseen: Unseen = "auto"
    ) -> Floats:
        """`result().predict`, without the work that predictions do not need."""
        self._predictor = self._predictor or self._fit(only_predicts=True)[0]
        return self._predictor.predict(X, offset=offset, unseen=unseen)


def _read_classes(family: Family, classes: Any) -> "Array | None":
    loss, takes_many = family.name, family.has_output_per_class
    if classes is None:
        return np.array([0, 1]) if family.has_classes and not family.has_proportions else None
    if not family.has_classes:
        raise ValueError(f"loss={loss!r} has no classes. Leave them out.")
    labels = targets.read_classes(classes, family)
    if len(labels) < 2 or (len(labels) > 2 and not takes_many):
        wanted = "at least two labels" if takes_many else "two labels"
        raise ValueError(f"loss={loss!r} needs {wanted} as classes, not {labels.tolist()!r:.200}.")
    return labels
