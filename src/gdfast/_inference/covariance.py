"""Standard errors, from all the rows in float64."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._data.medians import row_shares
from gdfast._data.merging import add_each
from gdfast._design.geometry import EPSILON, Geometry
from gdfast._design.rows import ScaledRows
from gdfast._design.whitened import Whitened
from gdfast._inference.dependence import undetermined_among, undetermined_parameters
from gdfast._inference.sandwich import LEVERAGE_ROUNDING, POWERS, Sandwich, Terms
from gdfast._linalg.whitener import Cholesky
from gdfast._linear.huber import with_outliers_clipped
from gdfast._linear.problem import Problem
from gdfast._losses.penalty import Penalty
from gdfast._types import Floats

_SINGULAR = 1e-13  # With whitened columns, a pivot below this share of its diagonal entry is zero.
_FLAT = 1e-10  # A smaller share of a curvature, or of a variance, is rounding.
_EXACT_FIT = 2 * EPSILON  # Residuals below this share of a prediction's terms are its rounding.


class Errors(NamedTuple):
    """`values` has a row per output, with the intercept first, and NaN where no error exists.

    For classes, `contrasts[k, l]` has the errors of class k minus class l. `undetermined`
    parameters belong to dependent columns, `unchecked` ones depend on a row of leverage one, and
    `flat` ones can move without changing Huber's loss. In these three, the intercept is number 0.
    If there are no errors at all, `reason` says why.
    """

    values: Floats
    contrasts: "Floats | None" = None
    degrees_of_freedom: float = 0
    undetermined: tuple[int, ...] = ()
    unchecked: tuple[int, ...] = ()
    flat: tuple[int, ...] = ()
    reason: str = ""

    @classmethod
    def lacking(cls, problem: Problem, reason: str) -> "Errors":
        shape = problem.family.outputs, problem.width
        contrasts = np.full((shape[0], *shape), np.nan) if shape[0] > 1 else None
        return cls(np.full(shape, np.nan), contrasts, reason=reason)


class _Sums(NamedTuple):
    """Means over the rows. `residuals` is that of the squared slope over the curvature."""

    information: Floats
    gradient: Floats
    pearson: float
    residuals: float
    curvature: float


class _NoErrors(Exception):
    """No standard error exists, for the reason in the message."""


def errors_within_bounds(
    problem: Problem, penalty: Penalty, parameters: Floats, *settings: Any
) -> Errors:
    """A coefficient at a bound gets no error, and those of the others take it as given."""
    is_held = np.r_[False, penalty.is_at_bound(parameters[1 : problem.width])]
    if not is_held.any():
        return standard_errors(problem, penalty, parameters, *settings)
    kept = np.flatnonzero(~is_held)
    narrow = problem.of_columns(kept[1:] - 1, parameters * is_held)
    errors = standard_errors(narrow, penalty.of_columns(kept[1:] - 1), parameters[kept], *settings)
    values = np.full((1, problem.width), np.nan)
    values[:, kept] = errors.values
    undetermined, unchecked, flat = (
        tuple(kept[list(places)].tolist())
        for places in (errors.undetermined, errors.unchecked, errors.flat)
    )
    return errors._replace(values=values, undetermined=undetermined, unchecked=unchecked, flat=flat)


def standard_errors(
    problem: Problem,
    penalty: Penalty,
    parameters: Floats,
    loss: float,
    covariance: str,
    counts_rows: bool,
) -> Errors:
    """`loss` is the mean loss at the parameters, without the penalty.

    With `counts_rows`, the errors are those of the rows written out as often as their weights say.
    """
    problem = with_outliers_clipped(problem, parameters)
    data, family, geometry = problem.data, problem.family, problem.design.geometry()
    n = data.total_weight * data.weight_unit if counts_rows else data.n_weighted
    spare = n - (geometry.rank + problem.fit_intercept) * max(family.outputs - 1, 1)
    undetermined = () if penalty.has_ridge else undetermined_parameters(geometry)
    if geometry.dependent_columns and penalty.has_ridge:
        geometry = problem.design.geometry(penalty)
        if len(columns := np.flatnonzero(penalty.is_unpenalised)):
            undetermined = undetermined_among(problem, columns)
    is_classical = covariance == "classical"
    try:
        if spare <= 0 and (family.has_dispersion or not is_classical):
            raise _NoErrors("no rows are left over to estimate the noise from")
        if is_classical and geometry.project and penalty.has_ridge and penalty.is_unpenalised.any():
            raise _NoErrors("the columns are dependent, and the ridge covers only some of them")
        estimate = _Estimate(problem, penalty, geometry, parameters, is_classical)
        if is_classical:
            errors = estimate.classical(loss, spare)
        else:
            correction = n / spare if covariance == "HC1" else 1
            errors = estimate.robust(POWERS[covariance], counts_rows, correction)
    except _NoErrors as reason:
        errors = Errors.lacking(problem, str(reason))
    for table in (errors.values, errors.contrasts):
        if table is not None:
            table[..., [*undetermined, *errors.unchecked, *errors.flat]] = np.nan
    unchecked = tuple(sorted(set(errors.unchecked).difference(undetermined, errors.flat)))
    return errors._replace(
        degrees_of_freedom=max(spare, 0), undetermined=undetermined, unchecked=unchecked
    )


class _Estimate:
    """The factored information matrix of a fit, from which each kind of error follows."""

    def __init__(
        self,
        problem: Problem,
        penalty: Penalty,
        geometry: Geometry,
        parameters: Floats,
        is_expected: bool,
    ) -> None:
        self.geometry, self.whitened = geometry, Whitened(geometry, problem.family.outputs)
        basis = self.whitened.basis
        if not len(basis):
            raise _NoErrors("every column is zero")
        self.rows = rows = problem.rows(geometry.units)
        self.penalty, self.x = penalty, rows.units.coordinates_of(parameters)
        self.terms = rows.row_terms(self.x) if rows.data.is_in_memory else None
        self.sums = _Sums(
            *rows.gather(partial(_sums, self.whitened, self.x, self.terms, is_expected), add_each)
        )
        H = self.sums.information + self.whitened.ridge(penalty)
        factor = Cholesky(len(H)).decompose(np.ascontiguousarray(H), _SINGULAR)
        self.factor, flat = factor.matrix, H[:0]
        if factor.n_skipped:
            if not rows.family.is_robust:
                raise _NoErrors("the objective is flat in some direction at the fit")
            # A level with no residual within delta can move freely, but leaves the others alone.
            curvatures, axes = np.linalg.eigh(H)
            is_flat = curvatures <= _FLAT * curvatures[-1]
            if is_flat.all():
                raise _NoErrors("no residual lies within delta")
            self.factor, flat = (axes / np.sqrt(np.abs(curvatures))).T[~is_flat], axes.T[is_flat]
        # These are the coordinates in which the Hessian is the identity, as rows of parameters.
        self.root = self.factor @ basis
        # This is the change of the user's parameters along each, before the columns' scales.
        self.effects = self._in_user_terms(self.root)
        self.flat: tuple[int, ...] = ()
        if len(flat):
            free, every = (
                np.sum(self._in_user_terms(v) ** 2, (0, 1)) for v in (flat @ basis, basis)
            )
            self.flat = tuple(np.flatnonzero(free > _FLAT * every).tolist())

    def _in_user_terms(self, directions: Floats) -> Floats:
        effects = directions.reshape(len(directions), self.rows.outputs, self.rows.width).copy()
        effects[:, :, 0] -= effects[:, :, 1:] @ (self.rows.units.centre * self.rows.units.scale)
        return effects

    def classical(self, loss: float, spare: float) -> Errors:
        rows = self.rows
        covariances = _between_outputs(self.effects, self.effects)
        if self.penalty.has_ridge and self.geometry.project:
            covariances += _ridge_alone(self.geometry, self.whitened, self.penalty)
        if not rows.family.has_dispersion:
            return self._errors(covariances / (rows.data.total_weight * rows.data.weight_unit))
        y_factor = rows.units.y_factor
        pearson = 2 * loss * y_factor * y_factor if rows.family.is_residual else self.sums.pearson
        return self._errors(covariances * (0 if self._is_exact() else pearson / spare))

    def robust(self, power: float, counts_rows: bool, correction: float) -> Errors:
        effects = self.effects.reshape(len(self.root), -1)
        # At the optimum, the standardised residuals r obey |r[i]| <= sqrt(1 - leverage[i]) * |r|.
        # Near it, add the Newton decrement. Only rows within that bound can have leverage one.
        decrement = np.linalg.norm(self.root @ self.sums.gradient)
        bound = float(np.sqrt(LEVERAGE_ROUNDING * self.sums.residuals) + decrement)
        if is_exact := self._is_exact():
            bound = np.inf
        sandwich = Sandwich(self.whitened, self.x, self.root, effects, power, counts_rows, bound)
        scatter, unchecked = self.rows.gather(partial(sandwich.sums, self.terms), add_each)
        is_unchecked = unchecked > LEVERAGE_ROUNDING * np.sum(effects**2, axis=0)
        if is_exact and not (counts_rows and self.rows.family.constant):
            correction = 0
        bread = self.factor.T @ effects
        shape = len(bread), *self.effects.shape[1:]
        covariances = _between_outputs(bread.reshape(shape), (scatter @ bread).reshape(shape))
        errors = self._errors(correction * covariances)
        return errors._replace(
            unchecked=tuple(np.flatnonzero(is_unchecked).tolist()), flat=self.flat
        )

    def _is_exact(self) -> bool:
        """Whether the residuals are only the rounding of the predictions."""
        rows, norms = self.rows, self.geometry.moments.uncentred_norm
        intercept = self.x[0] + rows.units.y_centre * rows.units.y_factor
        terms = abs(intercept) + np.abs(self.x[1 : rows.width]) @ norms
        terms += not rows.family.is_residual  # The inverse link rounds too.
        rounding = self.sums.curvature * (_EXACT_FIT * terms) ** 2
        return rows.outputs == 1 and bool(self.sums.pearson <= self.sums.curvature * rounding)

    def _errors(self, covariances: Floats) -> Errors:
        scale, y_factor = self.rows.units.scale, self.rows.units.y_factor

        def in_user_units(variances: Floats) -> Floats:
            return np.sqrt(np.maximum(variances, 0)) * np.concatenate([[1], scale]) / y_factor

        variances = np.einsum("kkj->kj", covariances)
        values = in_user_units(variances)
        if not np.isfinite(values).all():
            raise _NoErrors("they overflow at this fit")
        if len(values) == 1:
            return Errors(values)
        return Errors(values, in_user_units(variances[:, None] + variances - 2 * covariances))


def _between_outputs(left: Floats, right: Floats) -> Floats:
    """For each column, the products of each pair of outputs, summed over the coordinates."""
    return np.einsum("pkj,plj->klj", left, right)


def _sums(
    whitened: Whitened, x: Floats, terms: Terms, is_expected: bool, rows: ScaledRows
) -> _Sums:
    """The information is the observed one, unless it `is_expected`."""
    data, (slopes, curvatures) = rows.data, terms or rows.row_terms(x)
    shares = row_shares(data)
    if is_expected and rows.family.has_dispersion:
        curvatures = shares[None]
    squares = slopes[0] ** 2
    pearson = residuals = _sum_of_ratios(squares, shares)
    if not rows.family.is_quadratic:
        residuals = _sum_of_ratios(squares, curvatures[0])
    _, gradient = (0, 0 * x) if is_expected else rows.loss_and_gradient(x)
    information = whitened.hessian(data, curvatures)
    return _Sums(information, gradient, pearson, residuals, float(curvatures[0].sum()))


def _sum_of_ratios(squares: Floats, divisors: Floats) -> float:
    """Rows with a divisor of zero are left out."""
    return float(np.sum(squares / divisors, where=divisors > 0))


def _ridge_alone(geometry: Geometry, whitened: Whitened, penalty: Penalty) -> Floats:
    """The covariances from the null space of the columns, where only the ridge gives curvature.

    The whitener leaves out that space. It is orthogonal to the whitener's rows, once each parameter
    is multiplied by the root of its ridge.
    """
    units, fit_intercept = geometry.units, geometry.moments.rows.fit_intercept
    scale = penalty.norm_scale(units)
    span, _ = np.linalg.qr((whitened.W[fit_intercept:, 1:] * scale).T)
    means = (units.centre + geometry.moments.mean / units.scale) * (units.scale / scale)
    null_part = means - span @ (means @ span)
    diagonal = np.r_[null_part @ null_part, (1 - np.sum(span**2, axis=1)).clip(0) / scale**2]
    contrasts = whitened.contrasts
    return np.multiply.outer(contrasts @ contrasts.T, diagonal / penalty.largest_l2)
