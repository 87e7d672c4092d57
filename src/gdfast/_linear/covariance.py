"""Standard errors, from all the rows in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdfast._linear.decompose import analyse
from gdfast._linear.geometry import Geometry
from gdfast._linear.information import Whitened
from gdfast._objectives.merging import add_each
from gdfast._objectives.rows import RowObjective
from gdfast._objectives.whitener import Cholesky
from gdfast._types import Floats

_SINGULAR = 1e-13  # of a diagonal entry, in coordinates where the columns are orthonormal


class Errors(NamedTuple):
    """`values` has a row per output, with the intercept first. `problem` explains any NaN."""

    values: Floats
    degrees_of_freedom: int
    dependent_columns: tuple[int, ...]
    problem: str = ""


def standard_errors(user: RowObjective, parameters: Floats, loss: float, kind: str) -> Errors:
    """`loss` is the mean loss at the parameters, without the penalty."""
    data = user.data
    geometry = analyse(RowObjective(data, 0, user.fit_intercept), allow_float32=False)
    spare = data.n_weighted - geometry.rank - user.fit_intercept
    dependent = () if user.l2 else geometry.dependent_columns
    if geometry.dependent_columns and user.l2:
        geometry = analyse(RowObjective(data, user.l2, user.fit_intercept), allow_float32=False)
    undefined = np.full((user.outputs, user.width), np.nan)
    has_dispersion = user.loss.name in ("squared", "gamma")
    if spare <= 0 and (has_dispersion or kind == "robust"):
        return Errors(undefined, 0, (), "no rows are left over to estimate the noise from")

    rows, whitened = user.like(), Whitened(geometry, user.outputs)
    if not len(whitened.basis):
        return Errors(undefined, spare, dependent, "every column is zero")
    rows.use_units_of(geometry.moments.objective)
    centre, scale, _, y_factor = rows.units
    x, is_robust = rows.coordinates_of(parameters), kind == "robust"
    H, noise = rows.gather(partial(_sums, whitened, x, is_robust, has_dispersion), add_each)
    H = H + whitened.ridge(rows)
    factor = Cholesky(len(H)).decompose(np.ascontiguousarray(H), _SINGULAR)
    if factor.n_skipped:
        return Errors(undefined, spare, (), "the objective is flat in some direction at the fit")
    root = factor.matrix
    # The change of each of the user's parameters along each whitened coordinate.
    effects = whitened.basis.reshape(len(H), user.outputs, user.width).copy()
    effects[:, :, 0] -= effects[:, :, 1:] @ (centre * scale)
    effects = root @ effects.reshape(len(H), -1)
    if is_robust:
        effects = root.T @ effects
        variances = np.sum(effects * (noise @ effects), axis=0)
    else:
        dispersion = 1 / (data.total_weight * data.weight_unit)
        if user.loss.name == "squared":
            dispersion = 2 * loss * y_factor * y_factor / spare
        elif has_dispersion:
            dispersion = noise / spare
        variances = dispersion * np.sum(effects**2, axis=0)
        if user.l2 and geometry.project:
            variances += dispersion * _ridge_alone(geometry, whitened).ravel()
    values = np.sqrt(np.maximum(variances, 0)).reshape(undefined.shape) * np.r_[1, scale] / y_factor
    if not np.isfinite(values).all():
        return Errors(undefined, spare, (), "they overflow at this fit")
    values[:, [1 + j for j in dependent]] = np.nan
    if dependent and user.fit_intercept and _frees_intercept(geometry.project, centre * scale):
        values[:, 0] = np.nan
    return Errors(values, spare, dependent)


def _sums(
    whitened: Whitened, x: Floats, is_robust: bool, has_dispersion: bool, rows: RowObjective
) -> tuple[Floats, Any]:
    """The information, and the noise: the scatter of the gradients, or Pearson's statistic."""
    data, (slopes, curvatures) = rows.data, rows.row_terms(x)
    if is_robust:
        return whitened.hessian(data, curvatures), _scatter(rows, whitened, slopes)
    if not has_dispersion:
        return whitened.hessian(data, curvatures), 0.0
    weight = np.ones(data.n_rows) if data.weight is None else data.weight
    shares = weight / data.total_weight * data.share  # which are the expected curvatures
    pearson = np.sum(slopes[0][shares > 0] ** 2 / shares[shares > 0])
    return whitened.products(data, shares), pearson


def _scatter(rows: RowObjective, whitened: Whitened, slopes: Floats) -> Floats:
    """The sum over the rows of the outer products of their gradients."""
    if rows.outputs == 1:
        return whitened.products(rows.data, slopes[0] ** 2)
    return whitened.over_pairs(rows.data, lambda a, b: -slopes[a] * slopes[b])


def _ridge_alone(geometry: Geometry, whitened: Whitened) -> Floats:
    """The inverse Hessian's diagonal in the directions that only the ridge sees.

    The whitener leaves those out. In the user's units they are at right angles to its own.
    """
    columns = geometry.moments.objective
    centre, scale, _, _ = columns.units
    seen = np.linalg.qr((whitened.W[columns.fit_intercept :, 1:] * scale).T)[0]
    means = centre + geometry.moments.columns[0][1:] / scale
    unseen = means - seen @ (means @ seen)
    diagonal = np.r_[unseen @ unseen, (1 - np.sum(seen**2, axis=1)).clip(0) / scale**2]
    return np.outer(np.sum(whitened.contrasts**2, axis=1), diagonal / columns.l2)


def _frees_intercept(project: "Callable[[Floats], Floats] | None", shifts: Floats) -> bool:
    """Whether some dependency involves the constant, as a full set of dummies does."""
    if project is None:
        return False
    x = np.sin(1.0 + np.arange(len(shifts) + 1))
    idle = x - project(x)
    return bool(abs(idle[0] - idle[1:] @ shifts) > 1e-9 * (1 + np.abs(idle[1:]) @ np.abs(shifts)))
