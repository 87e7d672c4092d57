"""Standard errors and their correlations, from all the rows in float64."""

from typing import NamedTuple

import numpy as np

from gdfast._data.data import Data
from gdfast._factors.layout import choose_factors
from gdfast._inference.clusters import Clustering
from gdfast._inference.density import marking_rows_on_fit, with_density
from gdfast._inference.eliminated import EliminatedEstimate
from gdfast._inference.estimate import Estimate, NoErrors
from gdfast._inference.informative import Informative, informative_rows
from gdfast._inference.sandwich import POWERS
from gdfast._inference.whole import WholeEstimate
from gdfast._linear.huber import with_outliers_clipped
from gdfast._linear.large_factors import LEAST_PARAMETERS, FactorHessians
from gdfast._linear.problem import Problem
from gdfast._linear.solution import Solution
from gdfast._losses.penalty import NO_PENALTY, Penalty
from gdfast._runtime.resources import require_memory
from gdfast._types import Array, Floats

MODEL_BASED = ("classical", "quasi")
_MOST_SHOWN = 12_000  # The covariance of more levels would take gigabytes and minutes.
_COPIES = 6  # of the largest matrix, while the covariance is found
_LEAST_LEVELS = 32  # Eliminating fewer saves nothing.
# A quantile's error needs so many rows beyond the fit for each row on it: at the median, and at 0.1
# or 0.9. In simulations of small groups, intervals with fewer missed far too often.
_AT_MEDIAN, _IN_TAIL = 1.7, 3.0


class Request(NamedTuple):
    """`kind` is "clustered", or a value of `covariance` other than "robust".

    With `counts_rows`, the errors are those of the rows written out as often as their weights say.
    """

    kind: str
    counts_rows: bool


class Errors(NamedTuple):
    """`values` has a row per output, with the intercept first, and NaN where no error exists.

    `correlation` covers the parameters that are not absorbed, for each output in turn. For classes,
    `contrasts[k, l]` has the errors of class k minus class l. `undetermined` parameters belong to
    dependent columns, `unchecked` ones depend on a row of leverage one, `flat` ones can move
    without changing the loss, `negative` ones have such a variance, and `unsupported` ones have
    too few rows beyond their quantile. In these five, the intercept is number 0. If there are no
    errors at all, `reason` says why.
    """

    values: Floats
    contrasts: "Floats | None" = None
    correlation: "Floats | None" = None
    degrees_of_freedom: float = 0
    dispersion: float | None = None
    n_clusters: tuple[int, ...] = ()
    n_singletons: int = 0
    undetermined: tuple[int, ...] = ()
    unchecked: tuple[int, ...] = ()
    flat: tuple[int, ...] = ()
    negative: tuple[int, ...] = ()
    unsupported: tuple[int, ...] = ()
    reason: str = ""

    @classmethod
    def lacking(cls, problem: Problem, reason: str) -> "Errors":
        shape = problem.family.outputs, problem.width
        contrasts = np.full((shape[0], *shape), np.nan) if shape[0] > 1 else None
        return cls(np.full(shape, np.nan), contrasts, reason=reason)


def shown_parameters(data: Data) -> Array:
    structure, width = data.structure, 1 + data.n_cols
    return structure.shown_parameters(width) if structure else np.ones(width, bool)


def _factors_to_eliminate(problem: Problem, kind: str) -> list[int]:
    """Several only if all are absorbed, and no row's whole leverage is needed."""
    structure = problem.data.structure
    if not (structure and problem.size > LEAST_PARAMETERS and problem.family.outputs == 1):
        return []
    if not problem.family.is_convex:  # An elimination takes no negative weights.
        return []
    factors = structure.factors
    largest = choose_factors(structure, range(len(factors)), problem.data.n_cols)[:1]
    if not largest or factors[largest[0]].n_levels < _LEAST_LEVELS:
        return []
    if not factors[largest[0]].is_absorbed or POWERS.get(kind):
        return largest
    absorbed = [f for f, factor in enumerate(factors) if factor.is_absorbed]
    return choose_factors(structure, absorbed, problem.data.n_cols)


def require_affordable(problem: Problem, kind: str) -> None:
    """Refuse, before the fit, errors that would need too much memory or time."""
    structure = problem.data.structure
    if not structure or problem.size <= LEAST_PARAMETERS:
        return
    chosen, size = _factors_to_eliminate(problem, kind), problem.size
    n_levels = sum(len(structure.factors[f].columns) for f in chosen)
    n_shown = int(np.count_nonzero(shown_parameters(problem.data)))
    largest = max(size - n_levels, n_shown)
    cure = "Name the large factors in absorb=, which leaves their levels out of the errors."
    if problem.family.outputs > 1:
        cure = "Merge levels, or leave out covariance. With classes, absorb= saves no work."
    elif not problem.family.is_convex:
        cure = "Merge levels, or leave out covariance. With this loss, absorb= saves no work."
    elif n_shown < largest:
        cure = f"{kind} needs the leverage of every absorbed level. Use 'HC1' or clusters."
    if largest > _MOST_SHOWN:
        raise ValueError(
            f"These standard errors need the covariance of {largest:,} parameters, and the limit "
            f"is {_MOST_SHOWN:,}. {cure}"
        )
    entries = max(size * (size - n_levels), n_shown**2)
    require_memory(_COPIES * float(entries), "These standard errors", cure)


def standard_errors(
    problem: Problem,
    penalty: Penalty,
    parameters: Floats,
    loss: float,
    request: Request,
    solution: Solution,
) -> Errors:
    """`loss` is the mean loss at the parameters, without the penalty.

    A coefficient at a bound gets no error, and those of the others take it as given.
    """
    shown = shown_parameters(problem.data)
    is_held = np.r_[False, penalty.is_at_bound(parameters[1 : problem.width])]
    try:
        unsupported: tuple[int, ...] = ()
        if problem.family.has_kink:
            smoothed = with_density(
                problem, penalty, parameters, request.counts_rows, request.kind == "clustered"
            )
            unsupported = _unsupported(problem, parameters, is_held, request.counts_rows, solution)
            problem, penalty, parameters, _ = smoothed
        clipped = with_outliers_clipped(problem, parameters)
        rows = informative_rows(clipped, penalty, solution, request.counts_rows)
        penalty = penalty if rows.share == 1 else penalty.times(1 / rows.share)
        estimate, places = _estimate(rows, penalty, parameters, loss, is_held, request, solution)
        matrix, errors = _covariance(estimate, rows, loss / rows.share, request)
        errors = errors._replace(unsupported=unsupported)
        errors = _spread(problem, estimate, matrix, errors, places, shown)
    except NoErrors as reason:
        return Errors.lacking(problem, str(reason))
    errors.values[:, is_held] = np.nan
    return errors


def _unsupported(
    problem: Problem, parameters: Floats, is_held: Array, counts_rows: bool, solution: Solution
) -> tuple[int, ...]:
    """The parameters of a quantile for which too few rows lie beyond the fit, for each row on it.

    A row bears on a parameter by its share in that parameter's variance under least squares. So for
    a level of m rows, the one on the fit has 1 / m, and those beyond it have the tail's share.
    """
    data, level = problem.data, problem.family.parameter
    rows = Informative(marking_rows_on_fit(problem, parameters), 1, data, {}, None)
    zeros, loss = np.zeros(len(parameters)), rows.problem.data.summary().mean / 2
    estimate, places = _estimate(
        rows, NO_PENALTY, zeros, loss, is_held, Request("HC0", counts_rows), solution
    )
    n = data.total_weight * data.weight_unit if counts_rows else data.n_weighted
    on_fit = estimate.robust(0, counts_rows)[0].diagonal() / estimate.rows.units.y_factor**2
    beyond = min(level, 1 - level) * estimate.inverse().diagonal() / n
    needed = np.interp(abs(level - 0.5), (0, 0.4), (_AT_MEDIAN, _IN_TAIL))
    return tuple(places[estimate.shown][beyond < needed * on_fit].tolist())


def _estimate(
    rows: Informative,
    penalty: Penalty,
    parameters: Floats,
    loss: float,
    is_held: Array,
    request: Request,
    solution: Solution,
) -> tuple[Estimate, Array]:
    """Also the place of each of its parameters among those of the model."""
    problem, is_expected = rows.problem, request.kind in MODEL_BASED
    shown, places = shown_parameters(problem.data), np.arange(problem.width)
    if chosen := _factors_to_eliminate(problem, request.kind):
        known = solution.factors
        if not (known and known.problem is problem and known.design.layout.chosen == (*chosen,)):
            known = FactorHessians(problem, penalty, chosen, is_held)
        return EliminatedEstimate(known, parameters, shown, is_expected), places
    if is_held.any():
        places = np.flatnonzero(~is_held)
        problem = problem.of_columns(places[1:] - 1, parameters * is_held)
        penalty, parameters = penalty.of_columns(places[1:] - 1), parameters[places]
    estimate = WholeEstimate(
        problem, penalty, parameters, loss, shown[places], is_expected, rows.beyond
    )
    return estimate, places


def _covariance(
    estimate: Estimate, rows: Informative, loss: float, request: Request
) -> tuple[Floats, Errors]:
    """The matrix, and what is known of the errors but for their values."""
    data, family, (kind, counts_rows) = rows.problem.data, estimate.rows.family, request
    weight, classes = data.total_weight * data.weight_unit, max(family.outputs - 1, 1)
    n, k = weight if counts_rows else data.n_weighted, estimate.rank * classes
    n, k = n - rows.n_singletons, k - rows.n_singletons
    if n <= k and (family.has_dispersion or kind != "classical"):
        raise NoErrors("no rows are left over to estimate the noise from")
    is_exact, dispersion = (
        estimate.is_exact(),
        _dispersion(estimate, loss, n, k, kind, rows.n_singletons),
    )
    errors = Errors(np.empty(0), None, None, max(n - k, 0), dispersion, (), rows.n_singletons)
    if kind in MODEL_BASED:
        if kind == "classical" and not family.has_dispersion:
            return estimate.inverse() / weight, errors
        if dispersion is None:
            raise NoErrors("no rows are left over to estimate the noise from")
        pearson = 2 * loss * estimate.rows.units.y_factor**2 if family.is_residual else None
        share = dispersion / weight if pearson is None else pearson / (n - k)
        return estimate.inverse() * (0 if is_exact else share), errors
    if kind == "clustered":
        clustering = Clustering(rows.counted)
        fewest, k = min(clustering.counts), _counted(estimate, rows, clustering) * classes
        if fewest < 2 or n <= k:
            raise NoErrors("they need two clusters or more, and more rows than parameters")
        matrix, is_unchecked = estimate.clustered(clustering, counts_rows)
        correction = (n - 1) / (n - k) * fewest / (fewest - 1)
        errors = errors._replace(degrees_of_freedom=fewest - 1, n_clusters=clustering.counts)
    else:
        matrix, is_unchecked = estimate.robust(POWERS[kind], counts_rows)
        correction = n / (n - k) if kind == "HC1" else 1
    # The trials behind a proportion scatter about it, even if it is fitted exactly.
    matrix *= 0 if is_exact and not (counts_rows and family.constant) else correction
    unchecked = np.flatnonzero(estimate.shown)[is_unchecked.reshape(family.outputs, -1).any(axis=0)]
    return matrix, errors._replace(unchecked=tuple(unchecked.tolist()))


def _dispersion(
    estimate: Estimate, loss: float, n: float, k: int, kind: str, n_singletons: int
) -> float | None:
    """Pearson's statistic over its degrees of freedom. Each proportion is one observation."""
    data, family, residuals = estimate.rows.data, estimate.rows.family, estimate.residuals
    if is_fractional := family.has_proportions and bool(data.summary().fractional):
        n = data.n_weighted - n_singletons
    if n <= k or family.is_robust or family.is_custom:
        return None
    # The variance of a single class follows from its mean, so only "quasi" asks for an estimate.
    if family.has_classes and not is_fractional and kind != "quasi":
        return None
    pearson = 2 * loss if family.is_residual else residuals.pearson
    return data.total_weight * data.weight_unit * pearson / (n - k)


def _counted(estimate: Estimate, rows: Informative, clustering: Clustering) -> int:
    """The parameters in fixest's correction, which skips absorbed factors within the clusters."""
    if not rows.levels:
        return estimate.rank
    count = estimate.rank - estimate.rank_of_hidden() + 1
    return count + sum(n - 1 for f, n in rows.levels.items() if not clustering.contains(f))


def _spread(
    problem: Problem,
    estimate: Estimate,
    matrix: Floats,
    errors: Errors,
    places: Array,
    shown: Array,
) -> Errors:
    """Fill in the values, for all the parameters of the model and in the user's units."""
    outputs, units, own = problem.family.outputs, estimate.rows.units, places[estimate.shown]
    scale = np.r_[1, units.scale][estimate.shown] / units.y_factor
    by_output = np.einsum("kjlj->klj", matrix.reshape(outputs, len(own), outputs, len(own)))
    variances = np.einsum("kkj->kj", by_output)
    undetermined, flat, unchecked = (
        {int(j) for j in places[list(found)] if shown[j]}
        for found in (estimate.undetermined, estimate.flat, errors.unchecked)
    )
    negative = {*own[(variances < 0).any(axis=0)].tolist()} if len(errors.n_clusters) > 1 else set()
    unsupported = {*errors.unsupported} - undetermined - flat
    lacking = sorted(undetermined | flat | unchecked | negative | unsupported)

    def in_user_units(variances: Floats) -> Floats:
        values = np.full((*variances.shape[:-1], problem.width), np.nan)
        values[..., own] = found = np.sqrt(np.maximum(variances, 0)) * scale
        if not np.isfinite(found).all():
            raise NoErrors("they overflow at this fit")
        values[..., lacking] = np.nan
        return values

    values, contrasts = in_user_units(variances), None
    if outputs > 1:
        contrasts = in_user_units(variances[:, None] + variances - 2 * by_output)
    inverse = np.where(variances > 0, np.abs(variances) ** -0.5, 0).ravel()
    matrix *= inverse
    matrix *= inverse[:, None]
    if len(own) < np.count_nonzero(shown):  # Those at a bound were left out.
        matrix, known = np.zeros((np.count_nonzero(shown),) * 2), matrix
        matrix[np.ix_(*[np.isin(np.flatnonzero(shown), own)] * 2)] = known
    return errors._replace(
        values=values,
        contrasts=contrasts,
        correlation=matrix,
        undetermined=tuple(sorted(undetermined)),
        flat=tuple(sorted(flat)),
        unchecked=tuple(sorted(unchecked - undetermined - flat - unsupported)),
        negative=tuple(sorted(negative - undetermined - flat - unchecked - unsupported)),
        unsupported=tuple(sorted(unsupported)),
    )
