"""The covariance of a fit's parameters, and that of linear combinations of them."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._inputs.arrays import by_output
from gdfast._results.estimates import listed_parameters, shown_parameters
from gdfast._types import Floats

if TYPE_CHECKING:
    from gdfast._results.model import Fit

# A variance below this share of its terms has lost all but a few digits to cancellation.
_CANCELLED = 1e-13


class Covariance:
    """Of the listed parameters, for each output in turn. Errors name `what` needed it."""

    def __init__(self, model: "Fit", what: str) -> None:
        if model.stderr is None:
            raise ValueError(f"{what} needs standard errors. Fit with covariance= or clusters=.")
        self.places, self.what = listed_parameters(model), what
        self.errors = by_output(model.intercept_stderr, model.stderr)[:, self.places].ravel()
        correlation, size = model._correlation, len(self.errors)
        if correlation is None and not np.isnan(self.errors).all():
            raise ValueError(f"{what} needs covariances, which this older file lacks. Fit again.")
        is_listed = np.isin(shown_parameters(model), self.places)
        if correlation is not None and not is_listed.all():
            kept = np.tile(is_listed, size // max(len(self.places), 1))
            correlation = correlation[np.ix_(kept, kept)]
        self.correlation = np.zeros((size, size)) if correlation is None else correlation

    def matrix(self) -> Floats:
        return self.correlation * self.errors * self.errors[:, None]

    def _scaled(self, weights: Floats) -> tuple[Floats, Any]:
        """The weights times the errors, and which rows involve a parameter that has none."""
        is_lacking = np.isnan(self.errors)
        return weights * np.where(is_lacking, 0, self.errors), weights[:, is_lacking].any(axis=1)

    def variances(self, weights: Floats) -> Floats:
        """Of each row's combination of the parameters. It is NaN if one of those has no error."""
        scaled, is_lacking = self._scaled(weights)
        found = np.einsum("ij,ij->i", scaled @ self.correlation, scaled)
        terms = np.square(scaled).sum(axis=1)
        if (np.abs(found) < _CANCELLED * terms)[~is_lacking].any():
            raise ValueError(
                f"{self.what} found a variance that is zero but for rounding. If some columns are "
                "nearly dependent, as the powers of a year are, centre them first."
            )
        return np.where(is_lacking | (found < 0), np.nan, found)

    def between(self, weights: Floats) -> Floats:
        """The covariances of the rows' combinations."""
        scaled, _ = self._scaled(weights)
        return scaled @ self.correlation @ scaled.T
