"""`Options`: the arguments of a linear fit that are not rows."""

from collections.abc import Callable
from functools import partial
from typing import Any, get_args

import numpy as np

from gdfast import _checks
from gdfast._design.design import Design
from gdfast._design.moments import Moments
from gdfast._fitting import arguments
from gdfast._fitting.progress import read_progress
from gdfast._inputs.batch import Batch, ReadBatch
from gdfast._inputs.encoding import Coding, Encoding, read_categorical
from gdfast._inputs.missing import drop_missing, require_some
from gdfast._inputs.penalties import PenaltyRequest
from gdfast._losses import read_loss
from gdfast._losses.penalty import Penalty
from gdfast._solvers.control import QUIET, Control
from gdfast._types import Array, Covariance, Floats, Missing, RecordPath, State, WeightType
from gdfast.losses import LossArgument
from gdfast.methods import BFGS, GD, LBFGS, SGD, Adam, Method, Newton

METHODS: dict[str, Method] = {
    "auto": Newton(),
    "gd": GD(),
    "sgd": SGD(),
    "adam": Adam(),
    "newton": Newton(),
    "bfgs": BFGS(),
    "lbfgs": LBFGS(),
}


class Options:
    """They mean what they do in `fit`, and are checked here, before any rows are read.

    A penalty that depends on the columns is kept as a `request`. Until `read_columns` is called,
    `penalty` then only shows which terms there are.
    """

    drops_missing = False
    absorbed: tuple[Any, ...] = ()
    request: PenaltyRequest | None = None
    is_standardised: "Array | None" = None  # It marks the columns whose spreads count.

    def __init__(
        self,
        *,
        loss: LossArgument,
        l2: Any,
        l1: Any,
        fit_intercept: bool,
        standardize: bool = False,
        bounds: Any = None,
        method: str | Method = "auto",
        covariance: str | None = None,
        weight_type: str | None = None,
        categorical: Any = None,
        absorb: Any = None,
        missing: str = "error",
        init: Any = None,
        tol: float | None = None,
        max_iter: int | None = None,
        min_decrease: float | None = None,
        seed: int = 0,
        record_path: RecordPath = False,
        callback: Callable[[State], object] | None = None,
        progress: bool | str = False,
    ) -> None:
        self.family, self.init = read_loss(loss).detached(), init
        if type(l1) is type(l2) is float and bounds is None and standardize is False:
            self.penalty = Penalty(_checks.real("l1", l1), _checks.real("l2", l2))
        else:
            request = PenaltyRequest.read(l1, l2, bounds, standardize)
            self.penalty, self.request = request.outline(), None if request.is_uniform else request
        self.method, self.is_automatic = arguments.choose_method(method, METHODS), method == "auto"
        self.fit_intercept = _checks.flag("fit_intercept", fit_intercept)
        self.weight_type = weight_type
        self.categorical = () if categorical is None else read_categorical(categorical)
        if absorb is not None:
            self.absorbed = read_categorical(absorb)
            self.categorical += self.absorbed
        if missing != "error":
            self.drops_missing = _checks.choice("missing", missing, get_args(Missing)) == "drop"
        if weight_type is not None:
            _checks.choice("weight_type", weight_type, get_args(WeightType))
        if not self.penalty.is_smooth and isinstance(self.method, (Adam, BFGS, LBFGS)):
            name = type(self.method).__name__
            what = "an l1 penalty" if self.penalty.has_lasso else "bounds"
            raise ValueError(f"{name} cannot serve {what}. Use 'auto', 'gd' or 'sgd'.")
        if self.family.has_kink:
            _require_no_curvature(self.method)
        self.covariance = None if covariance is None else self._read_covariance(covariance)
        defaults = QUIET if self.is_automatic else _default_control(self.method)
        rules = arguments.read_control(defaults, tol, max_iter, min_decrease, record_path, callback)
        # Nobody sees the iterates of such a run, so nothing is lost if it starts somewhere better.
        is_unseen = max_iter is None and callback is None and not record_path and tol != 0
        is_hint = self.is_automatic and is_unseen and not isinstance(init, str)
        self.bar = read_progress(progress, rules.max_iter)
        self.control = Control(*rules[:5], self.bar, _checks.whole("seed", seed) % 2**64, is_hint)

    def _read_covariance(self, covariance: Any) -> str:
        _checks.choice("covariance", covariance, get_args(Covariance))
        if self.penalty.has_lasso:
            raise ValueError(
                "Standard errors are not valid under an l1 penalty, which selects the columns and "
                "shrinks them. Leave out covariance or l1."
            )
        if self.penalty.bounds and self.family.has_output_per_class:
            raise ValueError(
                "Standard errors of classes compare them with each other, which bounds on each "
                "class would distort. Leave out covariance or bounds."
            )
        if self.family.has_output_per_class and covariance == "quasi":
            raise ValueError("Each row has one class, so classes have no dispersion. Use 'robust'.")
        if self.family.has_kink and covariance not in ("robust", "HC0", "HC1"):
            raise ValueError(
                f"The pinball loss is no likelihood and its slopes have a known size, so it has no "
                f"{covariance!r} errors. Use covariance='robust', 'HC0' or clusters."
            )
        if self.family.is_robust and covariance in ("classical", "quasi"):
            raise ValueError("Huber's loss is no likelihood, so it needs covariance='robust'.")
        if self.family.is_custom and covariance in ("classical", "quasi"):
            raise ValueError("A Loss of your own may be no likelihood. Use covariance='robust'.")
        if covariance == "quasi" and self.family.has_dispersion:
            return "classical"  # Those already estimate the dispersion.
        return "HC1" if covariance == "robust" else covariance

    def use_clusters(self) -> None:
        if self.covariance not in (None, "HC1", "clustered"):
            raise ValueError(
                f"clusters gives errors of its own kind, not {self.covariance!r}. Leave out "
                "covariance."
            )
        self._read_covariance("robust")
        self.covariance = "clustered"

    @property
    def coding(self) -> Coding:
        constraints = self.request and self.request.constraints
        is_penalised = not self.penalty.is_zero
        return Coding(
            self.fit_intercept, is_penalised, self.categorical, constraints, self.absorbed
        )

    @property
    def read_batch(self) -> ReadBatch:
        return partial(Batch.read, categorical=self.categorical, drops=self.drops_missing)

    def drop_missing(
        self, X: Any, sample_weight: Any, **row_arguments: Any
    ) -> tuple[Any, int | None]:
        """The weights to fit with, and `Details.n_missing`. Pass all that has a value per row."""
        if not self.drops_missing:
            return sample_weight, None
        return require_some(drop_missing(X, self.categorical, sample_weight, **row_arguments))

    def read_columns(self, n_cols: int, encoding: Encoding | None) -> None:
        if self.request:
            self.penalty, self.is_standardised = self.request.for_columns(n_cols, encoding)

    def penalty_for(self, design: Design, moments: Moments | None = None) -> Penalty:
        """In the user's units. Under `standardize`, that depends on the spreads of these rows."""
        if self.is_standardised is None:
            return self.penalty
        return self.penalty.standardised(np.where(self.is_standardised, design.spreads(moments), 1))

    def spreads_of(self, design: Design, moments: Moments | None = None) -> "Floats | None":
        """Those of all the columns, if `standardize` was asked for."""
        return design.spreads(moments) if self.request and self.request.standardize else None

    @property
    def settles_ties(self) -> bool:
        """Whether there may be equal optima to choose among. A given rate's result is kept."""
        return (
            not self.penalty.is_smooth and getattr(self.method, "learning_rate", "auto") == "auto"
        )


def _require_no_curvature(method: Method) -> None:
    """Searched rates and quasi-Newton steps stop at a kink, far from the optimum."""
    has_rate = not isinstance(getattr(method, "learning_rate", "auto"), str)
    if not (has_rate or (isinstance(method, Newton) and method.line_search)):
        raise ValueError(
            f"{method} needs a smooth loss, and the pinball loss has a kink. Use method='auto', "
            "which is exact, or give GD, SGD or Adam a learning_rate for steps along subgradients."
        )


def _default_control(method: Method) -> Control:
    if isinstance(method, Newton):
        return QUIET
    if isinstance(method, (BFGS, LBFGS)):
        return Control(QUIET.tol, 10_000)
    if isinstance(method, GD):
        return Control(1e-9, 100_000 if method.learning_rate == "auto" else 10_000)
    return Control(1e-4, 10_000 if method.batch_size is None else 1_000)
