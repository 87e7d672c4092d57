"""What a loss must say of itself. No other code asks for a loss by its name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from gdfast._data.data import Data
from gdfast._kernels.dispatch import LOSS_KINDS
from gdfast._types import Floats
from gdfast.losses import LossArgument


class NullModel(NamedTuple):
    """The model with no columns: an intercept per output, and the mean curvature of the rows there.

    With an output per class, that is the sum of the `pair_curvatures`, one per pair of classes.
    """

    intercepts: "float | Floats"
    curvature: float
    pair_curvatures: Iterable[float]


class RowTerms(NamedTuple):
    """The first two derivatives of each row's loss in its prediction, with a row per output."""

    slopes: Floats
    curvatures: Floats


class Family(ABC):
    """A loss of the target y and the linear prediction z. An instance is never changed.

    It has one prediction per row, or `outputs` of them. `delta` is the threshold of a robust loss,
    or 0 until one is chosen; it is in the units of y. `parameter` is any other number that the
    kernel terms read. `constant` is the part of the mean loss that the kernels leave out.
    """

    name: ClassVar[str]
    is_quadratic = False  # The Hessian is the same everywhere.
    is_residual = False  # It depends on y - z alone, so y may be centred and scaled.
    is_robust = False  # It is linear in residuals beyond `delta`, and is no likelihood.
    has_kink = False  # It is the pinball loss of the level `parameter`, so it has no curvature.
    is_custom = False  # It is a user's, in NumPy. It is no likelihood, and may be negative.
    is_convex = True
    has_best_constant = True  # If not, a user's loss may fall for ever along the intercept.
    has_identity_link = False
    has_dispersion = False  # The variance of y must be estimated, as the mean does not fix it.
    has_classes = False  # The targets may be labels.
    has_output_per_class = False  # If not, there are two classes at most.
    has_proportions = False  # A target from 0 to 1 is the share of successes in some trials.
    has_ratios = False  # The exponential of a coefficient is a ratio of odds or of means.
    has_counts = False  # The loss grows in proportion to y, and an offset is a log exposure.
    # The expected curvature, which classical errors use, may differ from that at the observed y.
    # Unless it is 1 everywhere, `expected_curvature` in `_kernels/losses.pxi` then gives it.
    is_canonical, has_unit_information = True, False
    curvature_span = 1.0  # A move of this length changes a row's curvature at most about e-fold.
    variance_share = 1.0  # This share of twice the mean loss is about the dispersion, or below it.
    # A row whose target is at a limit of the mean has no best z: its loss falls for ever as z goes
    # down, or up. Such rows can separate the data, and a message calls them `separable_outcomes`.
    lower_limit = upper_limit = math.nan
    separable_outcomes = ""
    perfect_margin = 36.0  # So far on its way there, such a row has a loss that is only rounding.
    least_target, target_rule = -math.inf, ""
    parameter = 0.0
    remark = ""  # A sentence for the message and the summary of a fit.
    missing_parameter = ""  # What to pass where no pilot fit can choose a parameter that is open.

    def __init__(self, outputs: int = 1, delta: float = 0.0, constant: float = 0.0) -> None:
        self.kind = LOSS_KINDS[self.name]
        self.outputs, self.delta, self.constant = outputs, delta, constant

    def replace(self, **changes: Any) -> Self:
        """A copy with other values of some attributes."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def with_settings(self, loss: Any) -> Self:
        """The family with the parameters of a user's `loss`. It is the inverse of `argument`."""
        return self

    def detached(self) -> Self:
        """The family with its own copy of any object that the caller could change later."""
        return self

    def with_classes(self, count: int) -> Self:
        """The family for targets that are the numbers of so many classes."""
        return type(self)(count if self.has_output_per_class else 1)

    def for_targets(self, data: Data) -> Self:
        """The family with the `constant` of these rows."""
        return self

    def adapted(self, data: Data) -> Self:
        """The family with any traits that it can learn only from the targets of a whole fit."""
        return self

    @property
    def argument(self) -> LossArgument:
        """The value of `loss=` that stands for it."""
        return self.name

    @property
    def needs_pilot(self) -> bool:
        """Whether a parameter is open, which `with_parameter` must first choose from the rows."""
        return False

    def require_parameter(self) -> None:
        if self.needs_pilot:
            raise ValueError(f"There is no pilot fit here to choose {self.missing_parameter}.")

    def explain_overflow(self, data: Data, intercept: float) -> None:
        """Raise an error if it is the loss's own fault that it is not finite at this constant."""
        return

    def find_jump(self, data: Data) -> str:
        """A sentence on where the value or the slope is not continuous, if one is found."""
        return ""

    @property
    def can_separate(self) -> bool:
        return bool(self.separable_outcomes)

    @abstractmethod
    def mean(self, z: Floats) -> Floats:
        """The mean response at these linear predictions, which it may overwrite."""

    def mean_of_one(self, z: float) -> float:
        """The same for a number below 700 in size. A family may spare NumPy's calls here."""
        return float(self.mean(np.array([z]))[0])

    @abstractmethod
    def link(self, mean: float) -> float:
        """The inverse of `mean`. It is finite also at a limit."""

    def curvature(self, mean: float) -> float:
        """The second derivative of the loss in z, for a row that is predicted exactly."""
        return 1.0

    def near_targets(self, y: Floats, mean: float) -> "Floats | None":
        """Finite linear predictions near the targets, if Newton's steps from afar can overshoot."""
        return None

    def mean_and_jacobian(self, z: Floats) -> tuple[Floats, Floats]:
        """For a row of predictions per output: the means, and their derivatives by each output."""
        return self.mean(z), np.ones((1, *z.shape))

    def mean_step(self, z: Floats) -> float:
        """A change of these predictions over which the slope of the mean changes by about 1e-4."""
        return 1e-4

    def quick_statistics(
        self, data: Data, null_model: Callable[[], NullModel]
    ) -> tuple[float | None, float | None]:
        """The mean loss of an intercept alone, and the `likelihood_constant`.

        Every fit asks for these, so either is None if it would take more than a look at y.
        """
        return None, None

    def likelihood_constant(self, data: Data, counts_rows: bool, deviance: float) -> float | None:
        """The part of the log likelihood that `log_likelihood` adds to. None if there is none.

        It is all of it where the dispersion that maximises it must be searched for.
        """
        return None

    def log_likelihood(self, deviance: float, n: float) -> float:
        """Of n observations, less the constant."""
        return -deviance / 2

    def null_model(self, data: Data, fit_intercept: bool) -> NullModel:
        """Exact without an offset, and near enough with one."""
        mean = data.summary().mean
        if self.has_proportions and not fit_intercept:
            mean = self.mean_of_one(0.0)
        intercept = self.link(mean) if fit_intercept else 0.0
        if data.has_offset and fit_intercept:
            intercept -= self.typical_offset(data)
        curvature = self.curvature(mean)
        return NullModel(intercept, curvature, [curvature])

    def typical_offset(self, data: Data) -> float:
        return data.gather(_mean_offset)


def _mean_offset(part: Data) -> float:
    if part.offset is None:
        return 0.0
    return part.with_targets(part.offset).summary().mean * part.share
