"""The covariance of a fit whose whole Hessian is factored, in whitened coordinates."""

from functools import cached_property, partial
from operator import methodcaller

import numpy as np

from gdfast._data.merging import add_each
from gdfast._design.geometry import EPSILON, Geometry
from gdfast._design.moments import Gram
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._inference.clusters import Clustering, score_blocks
from gdfast._inference.dependence import undetermined_among, undetermined_parameters
from gdfast._inference.estimate import Estimate, NoErrors, Residuals, Terms, expected_curvatures
from gdfast._inference.sandwich import LEVERAGE_ROUNDING, Sandwich, negligible_share
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.gains import gains
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._types import Array, Floats

_SINGULAR = 1e-13  # With whitened columns, a pivot below this share of its diagonal entry is zero.
_ALONE = 8  # The row and the rest of its cluster each add one bound, and there may be two ways.
_FLAT = 1e-10  # A smaller share of a curvature, or of a variance, is rounding.
_ABOVE_ROUNDING = 1e4  # A variance so many times its own rounding has about three sound digits.


class WholeEstimate(Estimate):
    """Classes have no curvature where the user's direction of separation `beyond` gains over 1.

    `loss` is the mean loss at the parameters.
    """

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        parameters: Floats,
        loss: float,
        shown: Array,
        is_expected: bool,
        beyond: "Floats | None",
    ) -> None:
        self.problem, self.penalty, self.shown = problem, penalty, shown
        geometry = problem.design.geometry()
        self.rank = geometry.rank + problem.fit_intercept
        self.undetermined = () if penalty.has_ridge else undetermined_parameters(geometry)
        if geometry.dependent_columns and penalty.has_ridge:
            geometry = problem.design.geometry(penalty)
            self.undetermined = undetermined_among(problem, np.flatnonzero(penalty.is_unpenalised))
        self.geometry, self.whitened = geometry, Whitened(geometry, problem.family.outputs)
        if not len(self.whitened.basis):
            raise NoErrors("every column is zero")
        self.rows = rows = problem.rows(geometry.units)
        self.x, self.norms = rows.units.coordinates_of(parameters), geometry.moments.uncentred_norm
        if rows.family.is_quadratic and self.whitened.by_gram and not penalty.has_ridge:
            self._read_gram(loss)
        else:
            direction = None if beyond is None else rows.units.coordinates_of(beyond)
            work = partial(_sums, self.whitened, self.x, self.terms, is_expected, direction)
            information, self.gradient, *residuals = rows.gather(work, add_each)
            self.residuals = Residuals(*residuals)
            self._factor(information + self.whitened.ridge(penalty), beyond is not None)
        self.effects = self.uncentred(self.root)

    @cached_property
    def terms(self) -> Terms:
        return self.rows.row_terms(self.x) if self.rows.data.is_in_memory else None

    def _read_gram(self, loss: float) -> None:
        """The Gram matrix is the information of least squares, and has been whitened already.

        No BLAS is called before the passes for robust errors, as its idle threads would slow them.
        """
        assert isinstance(self.geometry.moments, Gram)
        self.gradient = np.einsum("ij,j", self.geometry.moments.products[:-1], np.r_[self.x, -1])
        square = 2 * loss * self.rows.units.y_factor * self.rows.units.y_factor
        self.residuals = Residuals(square, square, 1, square)
        self.factor, self.root = np.eye(len(self.whitened.basis)), self.whitened.basis

    def _factor(self, H: Floats, is_separated: bool) -> None:
        basis, factor = self.whitened.basis, Cholesky(len(H))
        self.factor = factor.decompose(np.ascontiguousarray(H), _SINGULAR).matrix
        # A column that loses all its curvature may also keep little of its own diagonal entry.
        is_weak = self.rows.family.is_robust and self.factor.max() ** 2 * H.max() * _SINGULAR > 1
        if factor.n_skipped or is_weak or is_separated:
            if not (self.rows.family.is_robust or is_separated):
                raise NoErrors("the objective is flat in some direction at the fit")
            # A level with no residual within delta can move freely, but leaves the others alone.
            curvatures, axes = np.linalg.eigh(H)
            is_flat = curvatures <= _FLAT * max(curvatures[-1], is_separated)
            if is_flat.all():
                raise NoErrors(
                    "there is no optimum for them to describe"
                    if is_separated
                    else "no residual lies within delta"
                )
            self.factor = (axes[:, ~is_flat] / np.sqrt(curvatures[~is_flat])).T
            free, every = (self._by_parameter(v) for v in (axes.T[is_flat] @ basis, basis))
            self.flat = tuple(np.flatnonzero(self.shown)[free > _FLAT * every].tolist())
        # These are the coordinates in which the Hessian is the identity, as rows of parameters.
        self.root = self.factor @ basis

    def _by_parameter(self, directions: Floats) -> Floats:
        squares = np.square(self.uncentred(directions)).sum(axis=0)
        return squares.reshape(self.rows.outputs, -1).sum(axis=0)

    def inverse(self) -> Floats:
        matrix = self.effects.T @ self.effects
        if not (self.penalty.has_ridge and self.geometry.project):
            return matrix
        if self.penalty.is_unpenalised.any():
            raise NoErrors("the columns are dependent, and the ridge covers only some of them")
        alone = _ridge_alone(self.geometry, self.whitened, self.penalty)[
            np.ix_(self.shown, self.shown)
        ]
        return matrix + np.kron(self.whitened.contrasts @ self.whitened.contrasts.T, alone)

    def _sandwich(self, power: float, counts_rows: bool) -> Sandwich:
        # At the optimum, the standardised residuals r obey |r[i]| <= sqrt(1 - leverage[i]) * |r|.
        # Near it, add the Newton decrement. Only rows within that bound can have leverage one.
        decrement = np.linalg.norm(np.einsum("ij,j", self.root, self.gradient))
        bound = float(np.sqrt(LEVERAGE_ROUNDING * self.residuals.standardised) + decrement)
        bound = np.inf if self.is_exact() else bound
        return Sandwich(self.whitened, self.x, self.root, self.effects, power, counts_rows, bound)

    def robust(self, power: float, counts_rows: bool) -> tuple[Floats, Array]:
        sandwich = self._sandwich(power, counts_rows)
        if self.rows.family.is_quadratic and self.whitened.by_gram and not (power or counts_rows):
            # Nothing else needs the rows' residuals, so one pass finds them and their scatter.
            W = self.whitened.W
            scatter = W @ self.rows.gather(methodcaller("scatter", self.x)) @ W.T
            return self._complete(scatter, self._unchecked(sandwich, scatter))
        scatter, unchecked = self.rows.gather(partial(sandwich.sums, self.terms), add_each)
        unchecked = unchecked if power else self._unchecked(sandwich, scatter)
        return self._complete(scatter, unchecked, power)

    def clustered(self, clustering: Clustering, counts_rows: bool) -> tuple[Floats, Array]:
        basis = self.whitened.basis
        scatter = np.zeros((len(basis), len(basis)))
        for sign, scores in clustering.scores(self.rows, self.x, self.terms):
            for block in score_blocks(scores, self.rows):
                whitened = block @ basis.T
                scatter += sign * (whitened.T @ whitened)
        return self._complete(scatter, self._unchecked(self._sandwich(0, counts_rows), scatter))

    def _unchecked(self, sandwich: Sandwich, scatter: Floats) -> Floats:
        """A row of leverage one is alone in some direction, and has almost no residual.

        So the scatter is tiny in that direction, and without such a direction no row is examined.
        """
        margin = self.factor @ scatter @ self.factor.T
        margin[np.diag_indices(len(margin))] -= _ALONE * sandwich.residual_bound**2
        is_positive = (margin.diagonal() > 0).all()
        if is_positive and not (
            sandwich.counts_rows or Cholesky(len(margin)).decompose(margin).n_skipped
        ):
            return np.zeros(self.effects.shape[1])
        return self.rows.gather(partial(sandwich.unchecked, self.terms))

    def _complete(
        self, scatter: Floats, unchecked: Floats, power: float = 0
    ) -> tuple[Floats, Array]:
        bread = self.factor.T @ self.effects
        share = negligible_share(power, self.geometry.whitener.condition)
        is_unchecked = unchecked > share * np.sum(self.effects**2, axis=0)
        covariance = bread.T @ scatter @ bread
        if self.rows.family.can_separate and not self.penalty.has_ridge:
            # Rows at extreme margins add so little to the scatter that its rounding can hide them.
            rounding = EPSILON * np.trace(scatter) * np.sum(bread**2, axis=0)
            is_unchecked |= np.abs(covariance.diagonal()) < _ABOVE_ROUNDING * rounding
        return covariance, is_unchecked

    def rank_of_hidden(self) -> int:
        hidden = self.problem.of_columns(np.flatnonzero(~self.shown[1:]))
        return hidden.design.geometry().rank + hidden.fit_intercept


def _sums(
    whitened: Whitened,
    x: Floats,
    terms: Terms,
    is_expected: bool,
    direction: "Floats | None",
    rows: ScaledRows,
) -> tuple[Floats, Floats, float, float, float, float]:
    """The information, the gradient and the `Residuals`. The first may be the expected one."""
    terms = terms or rows.row_terms(x)
    expected = expected_curvatures(rows, x, terms)
    curvatures = expected if is_expected else terms.curvatures
    if direction is not None:
        curvatures = np.where(gains(rows, direction) > 1, 0, curvatures)
    _, gradient = (0, 0 * x) if is_expected else rows.loss_and_gradient(x)
    return whitened.hessian(rows.data, curvatures), gradient, *Residuals.of(rows, terms, expected)


def _ridge_alone(geometry: Geometry, whitened: Whitened, penalty: Penalty) -> Floats:
    """The covariance from the null space of the columns, where only the ridge gives curvature.

    The whitener leaves out that space. It is orthogonal to the whitener's rows, once each parameter
    is multiplied by the root of its ridge.
    """
    units, fit_intercept = geometry.units, geometry.moments.rows.fit_intercept
    scale = penalty.norm_scale(units)
    span, _ = np.linalg.qr((whitened.W[fit_intercept:, 1:] * scale).T)
    means = (units.centre + geometry.moments.mean / units.scale) * units.scale
    effects = np.vstack([-means, np.eye(len(means))]) / scale
    effects -= effects @ span @ span.T
    return effects @ effects.T / penalty.largest_l2
