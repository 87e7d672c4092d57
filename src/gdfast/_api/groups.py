"""`fit_groups`: one linear model for each group of rows."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._fitting.caveats import name_parameters
from gdfast._fitting.options import Options
from gdfast._fitting.parameters import centre_classes, settle_ties
from gdfast._inference.weights import find_weight_type
from gdfast._inputs import arrays, forms, targets
from gdfast._inputs.containers import index_of
from gdfast._inputs.contents import Factor
from gdfast._inputs.encoding import Encoding
from gdfast._inputs.grouping import Grouping
from gdfast._inputs.keys import group_by
from gdfast._losses import family_of
from gdfast._results.group_fits import GroupFits
from gdfast._results.runs import ConvergenceWarning
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Bounds, Covariance, Floats, Missing, Strengths, WeightType
from gdfast.losses import LossArgument

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MOST_NAMED = 5
_CURES = {
    "separated": "have no finite optimum, so their coefficients' sizes mean nothing (l2 gives one "
    "to all but those that lack a class or have only zero counts)",
    "max_iter": "reached max_iter",
    "stalled": "stalled short of tol",
    "diverged": "diverged",
}
_NO_SCALE = (
    "stalled, as a group does when more than half of its rows fit exactly and leave no scale for "
    "the threshold (pass loss=gdfast.Huber(delta))"
)


def fit_groups(
    X: Any,
    y: "ArrayLike",
    groups: Any,
    *,
    loss: LossArgument = "squared",
    l2: Strengths = 0.0,
    l1: Strengths = 0.0,
    standardize: bool = False,
    bounds: Bounds = None,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    fit_intercept: bool = True,
    covariance: Covariance | None = None,
    weight_type: WeightType | None = None,
    categorical: Any = None,
    missing: Missing = "error",
    tol: float | None = None,
    max_iter: int | None = None,
    n_threads: int | None = None,
) -> GroupFits:
    """What a loop over `fit` would give for each group, in one compiled and threaded call.

    The other arguments are those of `fit`, whose objective holds within each group. Levels and
    classes are those of all the rows. A group whose rows all have zero weight is left out.

    Parameters
    ----------
    groups : array of shape (n,), or several
        Each row's label: numbers, text or dates, in any order. A data frame, a dict or a list of
        such columns gives a group for each combination that occurs.

    Warns
    -----
    ConvergenceWarning
        Once, if any group is separated or did not converge.
    UserWarning
        Otherwise once, if a group has dependent columns of a frame, or standard errors of NaN.

    Examples
    --------
    >>> fits = fit_groups([1, 2, 1, 2], [3, 5, 0, -1], ["up", "up", "down", "down"])
    >>> fits.groups.tolist(), fits.coef.ravel().round(9), fits.converged
    (['down', 'up'], array([-1.,  2.]), array([ True,  True]))
    >>> fits.predict([3, 3], ["up", "down"]).round(9)
    array([ 7., -2.])
    """
    from gdfast._groups.routes import solve_groups

    options = Options(
        loss=loss,
        l2=l2,
        l1=l1,
        standardize=standardize,
        bounds=bounds,
        fit_intercept=fit_intercept,
        covariance=covariance,
        weight_type=weight_type,
        categorical=categorical,
        missing=missing,
        tol=tol,
        max_iter=max_iter,
    )
    if not options.control.tol:
        raise ValueError("tol must be above 0, since each group stops when it has converged.")
    if np.isscalar(groups) or groups is None:
        raise TypeError(f"groups must hold a label for each row, not {groups!r}. Pass that column.")
    sample_weight, n_missing = options.drop_missing(
        X, sample_weight, y=y, offset=offset, groups=groups
    )
    rows, encoding, factors = forms.as_table(
        X, options.coding, y=y, sample_weight=sample_weight, offset=offset, groups=groups
    )
    data, family, classes = targets.prepare(
        options.family, rows, y, sample_weight, offset, n_threads
    )
    options.read_columns(data.n_cols, encoding)
    options.request = None  # The groups' own fits know nothing of the columns' names.
    grouping = group_by(y if index_of(X) is None else X, groups, data.n_rows, data.weight)
    # All groups share one weight type, even if the weights within some group are all whole.
    options.weight_type = (
        weight_type or find_weight_type(data, family, options.covariance) or "precision"
    )
    try:
        results = solve_groups(options, data, family, grouping)
    except NonFiniteStart:
        arrays.explain_non_finite(data, y, offset, encoding)
    shape = (len(grouping.sizes), *[family.outputs] * (family.outputs > 1), data.n_cols + 1)
    parameters = results.parameters.reshape(shape)
    coef, intercept = parameters[..., 1:], parameters[..., 0]
    if family.outputs > 1:
        coef, intercept = centre_classes(parameters, options.penalty)
    shares = [_level_shares(factor, grouping, data.weight) for factor in factors]
    if options.settles_ties:
        with_levels = encoding if options.fit_intercept else None
        intercept = settle_ties(coef, intercept, with_levels, options.penalty, shares)
    errors = results.errors.reshape(shape) if covariance else None
    fits = GroupFits(
        grouping.labels,
        np.ascontiguousarray(coef),  # Otherwise `take` would copy it whole for each prediction.
        intercept,
        grouping.sizes,
        results.ranks if options.penalty.is_smooth else None,
        results.outcomes,
        None if errors is None else errors[..., 1:],
        None if errors is None else errors[..., 0],
        loss,
        classes,
        encoding,
        offset is not None,
        shares,
        results.undetermined.view(bool),
        n_missing,
    )
    _warn(fits)
    return fits


def _level_shares(factor: Factor, grouping: Grouping, weight: "Floats | None") -> Floats:
    """A row per group, with each level's share of its weight."""
    rows, groups = grouping.members()
    shape = len(grouping.sizes), len(factor.variable.levels or ())
    cells = groups * shape[1] + factor.codes[rows]
    weights = np.bincount(cells, None if weight is None else weight[rows], shape[0] * shape[1])
    table = weights.reshape(shape)
    return table / table.sum(axis=1, keepdims=True)


def _warn(fits: GroupFits) -> None:
    parts, is_unwanted = [], not fits.converged.all()
    family = family_of(fits.loss)
    cures = _CURES | {"stalled": _NO_SCALE} if family.needs_pilot and family.is_robust else _CURES
    for status, cure in cures.items() if is_unwanted else ():
        parts += _describe(fits, fits.status == status, cure)
    if fits.encoding and fits.undetermined[fits.converged].any():
        parts += _describe_dependence(fits, fits.encoding)
    if fits.stderr is not None:
        is_lacking = np.isnan(fits.stderr).reshape(len(fits), -1).any(axis=1) & fits.converged
        cause = (
            "have standard errors of NaN, from dependent columns, a row of leverage one or a lack "
            "of spare rows"
        ) + " beyond the quantile" * family.has_kink
        parts += _describe(fits, is_lacking, cause)
    if parts:
        message = f"Of {len(fits):,} groups, {'; '.join(parts)}. See status and rank for each."
        warnings.warn(message, ConvergenceWarning if is_unwanted else UserWarning, stacklevel=3)


def _describe_dependence(fits: GroupFits, encoding: Encoding) -> list[str]:
    """Levels that a group lacks are not reported, as its own fit would have no such column."""
    rank = np.full(len(fits), -1) if fits.rank is None else fits.rank
    n_absent = sum((shares == 0).sum(axis=1) for shares in fits.level_shares)
    is_dependent = fits.undetermined.any(axis=1) & fits.converged
    # Where the rank is not known, a numeric column or a full set of levels shows the dependence.
    numeric = [1 + span.start for variable, span in encoding.spans() if variable.levels is None]
    is_shown = fits.undetermined[:, numeric].any(axis=1) | (n_absent == 0)
    is_dependent &= np.where(rank < 0, is_shown, rank + n_absent < fits.coef.shape[-1])
    positions = np.flatnonzero(fits.undetermined[is_dependent].any(axis=0))
    columns = name_parameters(tuple(positions.tolist()), encoding)
    cause = f"have dependent columns, so the data do not determine the coefficients of {columns}"
    return _describe(fits, is_dependent, cause)


def _describe(fits: GroupFits, is_member: Any, what: str) -> list[str]:
    labels = fits.groups[is_member]
    shown = ", ".join(map(repr, labels[:_MOST_NAMED].tolist()))
    more = ", ..." if len(labels) > _MOST_NAMED else ""
    return [f"{len(labels):,} ({shown}{more}) {what}"] if len(labels) else []
