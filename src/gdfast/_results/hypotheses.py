"""Wald tests of linear hypotheses on a fit's coefficients."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gdfast._inputs import arrays
from gdfast._results.covariance import Covariance
from gdfast._results.estimates import degrees_of, parameter_names
from gdfast._types import Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit

_SINGULAR = 1e-10  # A correlation matrix with a smaller eigenvalue is singular but for rounding.


class WaldTest(NamedTuple):
    """The result of `Fit.test`.

    Attributes
    ----------
    statistic : float
        F for the squared loss, and chi-square for the others.
    p_value : float
    degrees_of_freedom : tuple
        The number of independent contrasts, and for F those of the errors.
    estimate, stderr : ndarray with a value per contrast
    """

    statistic: float
    p_value: float
    degrees_of_freedom: tuple[float, ...]
    estimate: Floats
    stderr: Floats

    def __repr__(self) -> str:
        name = "F" if len(self.degrees_of_freedom) > 1 else "chi2"
        degrees = ", ".join(f"{count:g}" for count in self.degrees_of_freedom)
        text = f"Wald test: {name}({degrees}) = {self.statistic:.4g}, p = {self.p_value:.3g}"
        if len(self.estimate) > 1:
            return text
        return f"{text}; the contrast is {self.estimate[0]:.6g} +- {self.stderr[0]:.3g}"


def wald_test(model: "Fit", contrast: Any, value: Any) -> WaldTest:
    from scipy.special import chdtrc, fdtrc

    covariance = Covariance(model, "test")
    weights = _Contrasts(model).read(contrast)
    targets = arrays.as_real("value", value)
    if np.ndim(targets) > 1 or np.size(targets) not in (1, len(weights)):
        raise ValueError(f"value must be a number, or one for each of {len(weights)} contrasts.")
    arrays.require_finite("value", np.atleast_1d(targets))
    estimate = weights @ arrays.by_output(model.intercept, model.coef)[:, covariance.places].ravel()
    errors = np.sqrt(covariance.variances(weights))
    if not (errors > 0).all():
        raise ValueError(
            "The contrast involves a coefficient that has no standard error, or one of zero. "
            "summary() says why."
        )
    variances, axes = np.linalg.eigh(covariance.between(weights) / errors / errors[:, None])
    scaled = weights * np.nan_to_num(covariance.errors)
    count = int(np.linalg.matrix_rank(scaled / np.abs(scaled).max(axis=1, keepdims=True)))
    if variances[-count] < _SINGULAR:
        raise ValueError(
            f"These errors cannot test {count:,} contrasts at once. Clustered errors can test "
            "fewer than there are clusters, and none between levels that lie within them."
        )
    parts = axes.T @ ((estimate - targets) / errors)
    if np.abs(parts[:-count]).max(initial=0) > 1e-6 * (1 + np.abs(parts).max()):
        raise ValueError("The contrasts contradict each other, so no coefficients could meet them.")
    square = float(np.sum(parts[-count:] ** 2 / variances[-count:]))
    if (degrees := degrees_of(model)) is None:
        return WaldTest(square, float(chdtrc(count, square)), (count,), estimate, errors)
    p_value = float(fdtrc(count, degrees, square / count))
    return WaldTest(square / count, p_value, (count, degrees), estimate, errors)


class _Contrasts:
    """Reads contrasts as rows of weights, for each output's listed parameters in turn."""

    def __init__(self, model: "Fit") -> None:
        self.model, self.names = model, parameter_names(model)
        self.places = {name: j for j, name in enumerate(self.names)}
        self.outputs = 1 if model.coef.ndim == 1 else len(model.coef)

    def read(self, contrast: Any) -> Floats:
        several = contrast if isinstance(contrast, (list, tuple)) else [contrast]
        if len(several) and all(isinstance(part, (str, Mapping)) for part in several):
            weights = np.vstack([self._named(part) for part in several])
        else:
            weights = self._numbers(contrast)
        arrays.require_finite("contrast", weights)
        if not (len(weights) and weights.any(axis=1).all()):
            raise ValueError("Each contrast needs some weight that is not zero.")
        return weights

    def _numbers(self, contrast: Any) -> Floats:
        weights = np.atleast_2d(arrays.as_real("contrast", contrast)).astype(float)
        width, has_intercept = len(self.names), self.names[:1] == ["intercept"]
        if weights.ndim == 2 and self.outputs == 1 and weights.shape[1] == width - has_intercept:
            return np.pad(weights, ((0, 0), (int(has_intercept), 0)))
        if weights.shape[1:] != (self.outputs * width,):
            raise ValueError(
                f"A contrast needs a weight for each of the {self.outputs * width:,} rows of cov, "
                f"but its shape is {np.shape(contrast)}. A dict by name is easier."
            )
        return weights

    def _named(self, contrast: "str | Mapping[Any, Any]") -> Floats:
        if isinstance(contrast, Mapping):
            weights = np.zeros((1, self.outputs * len(self.names)))
            for name, weight in contrast.items():
                weights += float(arrays.as_real(f"The weight of {name!r}", weight)) * self._one(
                    name
                )
            return weights
        variable = self.model.encoding and self.model.encoding.named(contrast)
        names = variable.column_names if variable else [contrast]
        if not all(name in self.places for name in names):
            return self._one(contrast)
        own = np.zeros((len(names), len(self.names)))
        own[np.arange(len(names)), [self.places[name] for name in names]] = 1
        return np.kron(self._against_first(), own).astype(float)

    def _against_first(self) -> Floats:
        """The weights of the outputs: each class less the first, as in a summary."""
        identity = np.eye(self.outputs)
        return identity if self.outputs == 1 else identity[1:] - identity[0]

    def _one(self, name: Any) -> Floats:
        """A row of the summary, by its label."""
        classes, label = self.model.classes, str(name)
        prefixes = [""] if classes is None or self.outputs == 1 else [f"{c}: " for c in classes[1:]]
        for prefix, outputs in zip(prefixes, self._against_first(), strict=True):
            if label.startswith(prefix) and label[len(prefix) :] in self.places:
                return np.kron(
                    outputs, np.eye(1, len(self.names), self.places[label[len(prefix) :]])
                )
        known = [prefix + own for prefix in prefixes for own in self.names[:40]]
        raise ValueError(
            f"The summary has no row {name!r}. Its rows are {known!r:.300}. A reference level has "
            "none, and nor has an absorbed one. To compare rows, pass {'a': 1, 'b': -1}."
        )
