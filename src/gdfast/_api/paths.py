"""`fit_path` and `fit_cv`: a linear model at many strengths of its penalty, and at the best one."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from gdfast import _checks
from gdfast._fitting.options import Options
from gdfast._fitting.source import Source
from gdfast._inputs import arrays, forms, targets
from gdfast._inputs.containers import is_dask
from gdfast._inputs.penalties import PenaltyRequest
from gdfast._results.messages import warn_caller
from gdfast._results.model import Fit
from gdfast._results.path import Path
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Bounds, Missing, Strengths
from gdfast.losses import LossArgument

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

T = TypeVar("T")


def fit_path(
    X: Any,
    y: "ArrayLike | None" = None,
    *,
    loss: LossArgument = "squared",
    l1: "Strengths | None" = None,
    l2: "Strengths | None" = None,
    strengths: "int | ArrayLike" = 100,
    standardize: bool = True,
    bounds: Bounds = None,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    fit_intercept: bool = True,
    categorical: Any = None,
    missing: Missing = "error",
    tol: float | None = None,
    max_iter: int | None = None,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
) -> Path:
    """Fit a linear model at many strengths of its penalty, each as accurately as `fit` would.

    The penalty at each point is `strength * l1` and `strength * l2`. The other arguments are those
    of `fit`, but `standardize` is on by default.

    Parameters
    ----------
    X, y
        As for `fit`. For the squared loss, `X` may instead be the `make_chunks` of `fit_chunks`,
        with no `y`.
    l1, l2
        The mix, in any form that `fit` takes. With no `l1` and no ridge, it is the lasso on every
        column. Pass `l2=1` for a ridge, or both for an elastic net.
    strengths
        The values, or how many to choose. Those fall evenly on a log scale. A lasso starts from the
        least that leaves every coefficient at zero, and a ridge from one that nearly does.

    Warns
    -----
    ConvergenceWarning
        Once, if the fit at any strength did not converge.

    Examples
    --------
    >>> X = [[1, 0], [2, 1], [3, 0], [4, 1]]
    >>> path = fit_path(X, [2, 4, 6, 8], strengths=[3, 0.5], standardize=False)
    >>> path.coef.round(9)
    array([[0. , 0. ],
           [1.6, 0. ]])
    >>> path[1].predict([5, 0]).round(9)
    array([9.])
    """
    from gdfast._paths.results import trace_path
    from gdfast._paths.strengths import read_strengths

    options = _options(
        l1,
        l2,
        loss=loss,
        standardize=standardize,
        bounds=bounds,
        fit_intercept=fit_intercept,
        categorical=categorical,
        missing=missing,
        tol=tol,
        max_iter=max_iter,
        progress=progress,
    )
    work = partial(trace_path, strengths=read_strengths(strengths))
    return _run(work, options, _read(options, X, y, sample_weight, offset, None, n_threads))


def fit_cv(
    X: Any,
    y: "ArrayLike | None" = None,
    *,
    cv: Any = 10,
    groups: "ArrayLike | None" = None,
    rule: Literal["min", "1se"] = "min",
    loss: LossArgument = "squared",
    l1: "Strengths | None" = None,
    l2: "Strengths | None" = None,
    strengths: "int | ArrayLike" = 100,
    standardize: bool = True,
    bounds: Bounds = None,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    fit_intercept: bool = True,
    categorical: Any = None,
    missing: Missing = "error",
    tol: float | None = None,
    max_iter: int | None = None,
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
) -> Fit:
    """Choose the strength of the penalty by cross-validation, and fit all the rows with it.

    The result is an ordinary `Fit`, whose `cv` has the scores and the path. Each fold standardises
    by its own training rows. If the best strength is at an end of an automatic grid, the grid is
    extended. The other arguments are those of `fit_path`.

    Parameters
    ----------
    cv
        The number of folds, which are shuffled, and stratified for classes; a scikit-learn
        splitter; pairs of training and test positions; or a fold number for each row.
    groups : array of shape (n,)
        Rows with the same label stay in one fold.
    rule
        `"min"` takes the least mean loss. `"1se"` takes the strongest penalty whose mean is within
        one standard error of that.
    seed
        For the shuffle.

    Warns
    -----
    ConvergenceWarning
        If any fit did not converge.
    UserWarning
        If the training rows of a fold lack a class, or a level of a factor that is not penalised;
        or if the scores still fall at an end of the given `strengths`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(100, 20))
    >>> model = fit_cv(X, 3 * X[:, 7] + rng.normal(size=100), rule="1se")
    >>> np.flatnonzero(model.coef), model.cv.scores.shape
    (array([7]), (10, 100))
    """
    from gdfast._paths.folds import check_cv
    from gdfast._paths.results import cross_validate
    from gdfast._paths.strengths import read_strengths

    options = _options(
        l1,
        l2,
        loss=loss,
        standardize=standardize,
        bounds=bounds,
        fit_intercept=fit_intercept,
        categorical=categorical,
        missing=missing,
        tol=tol,
        max_iter=max_iter,
        progress=progress,
        seed=seed,
    )
    work = partial(
        cross_validate,
        strengths=read_strengths(strengths),
        cv=check_cv(cv, groups, X),
        groups=groups,
        rule=_checks.choice("rule", rule, ("min", "1se")),
    )
    return _run(work, options, _read(options, X, y, sample_weight, offset, groups, n_threads))


def _options(l1: Any, l2: Any, **settings: Any) -> Options:
    l2 = 0.0 if l2 is None else l2
    if l1 is None:
        l1 = 0.0 if PenaltyRequest.read(0.0, l2, None, False).outline().has_ridge else 1.0
    options = Options(l1=l1, l2=l2, **settings)
    if not (options.penalty.has_lasso or options.penalty.has_ridge):
        raise ValueError("l1 and l2 are all zero, so every strength would give the same fit.")
    if not options.control.tol:
        raise ValueError("tol must be above 0, since each fit stops when it has converged.")
    return options


def _read(
    options: Options, X: Any, y: Any, sample_weight: Any, offset: Any, groups: Any, n_threads: Any
) -> Source:
    are_chunks = callable(X) and y is None
    if (are_chunks or is_dask(X)) and not options.family.is_quadratic:
        raise ValueError(
            f"A path of loss={options.family.name!r} would read chunks or Dask input hundreds of "
            "times. Pass the rows in memory, or use the squared loss, which needs one Gram matrix."
        )
    if are_chunks:
        from gdfast._distributed.passes import read_chunks

        if sample_weight is not None or offset is not None:
            raise ValueError("With chunks, sample_weight and offset are keys of each chunk's dict.")
        return read_chunks(options, X, n_threads, samples=False)
    if y is None:
        raise TypeError("y is missing. Only chunks carry their own.")
    if is_dask(X):
        from gdfast._distributed.cluster import read_from_workers

        return read_from_workers(options, X, y, sample_weight, offset, n_threads)
    sample_weight, n_missing = options.drop_missing(
        X, sample_weight, y=y, offset=offset, groups=groups
    )
    table, encoding, _ = forms.as_table(
        X, options.coding, y=y, sample_weight=sample_weight, offset=offset, groups=groups
    )
    rows = targets.prepare(options.family, table, y, sample_weight, offset, n_threads)
    explain = partial(arrays.explain_non_finite, rows.data, y, offset, encoding)
    return Source(rows, encoding, offset is not None, rows.data.n_rows, explain, n_missing)


def _run(
    work: Callable[[Options, Source], tuple[T, list[Warning]]], options: Options, source: Source
) -> T:
    try:
        result, found = work(options, source)
    except NonFiniteStart:
        source.explain()
    finally:
        if options.bar:
            options.bar.close()
    for warning in found:
        warn_caller(warning)
    return result
