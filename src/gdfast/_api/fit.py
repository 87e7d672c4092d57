"""`fit`: a linear model, by any method."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gdfast._fitting.errors import keep_rows
from gdfast._fitting.fit_rows import fit_rows
from gdfast._fitting.options import Options
from gdfast._fitting.small import fit_small
from gdfast._inputs import arrays, forms, targets
from gdfast._inputs.clusters import read_clusters
from gdfast._inputs.containers import is_dask
from gdfast._results.messages import warn_caller
from gdfast._results.model import Fit
from gdfast._solvers.monitor import NonFiniteStart
from gdfast._types import Bounds, Covariance, Missing, RecordPath, State, Strengths, WeightType
from gdfast.losses import LossArgument
from gdfast.methods import Method

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_SQUARED, _AUTO, _ERROR = "squared", "auto", "error"


def fit(
    X: Any,
    y: "ArrayLike",
    *,
    loss: LossArgument = "squared",
    method: str | Method = "auto",
    l2: Strengths = 0.0,
    l1: Strengths = 0.0,
    standardize: bool = False,
    bounds: Bounds = None,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    fit_intercept: bool = True,
    covariance: Covariance | None = None,
    clusters: Any = None,
    weight_type: WeightType | None = None,
    absorb: Any = None,
    categorical: Any = None,
    missing: Missing = "error",
    init: "ArrayLike | Fit | Literal['zeros', 'random'] | None" = None,
    tol: float | None = None,
    max_iter: int | None = None,
    min_decrease: float | None = None,
    seed: int = 0,
    record_path: RecordPath = False,
    callback: Callable[[State], object] | None = None,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
) -> Fit:
    """Fit a linear model to raw data.

    It minimises `sum(w * loss(y, z)) / sum(w) + l2 / 2 * |coef|^2 + l1 * |coef|_1`, where
    `z = X @ coef + intercept + offset`. The intercept is not penalised.

    Parameters
    ----------
    X : array, sparse matrix or data frame of shape (n, d), or (n,) for one feature
        Real numbers of any type and layout. They need no scaling, and are not changed. A frame's
        text and categorical columns are one-hot encoded. Dask arrays and frames stay in place.
    y : array of shape (n,) or (n, 1)
        For `"logistic"` and `"probit"`: any two labels, or proportions. For `"multinomial"`: whole
        numbers, text or dates. Classes are sorted, unless `y` has a categorical type with an order
        of its own.
    loss
        `"squared"`, `"logistic"`, `"probit"`, `"multinomial"`, or with the log link `"poisson"`,
        `"gamma"`, `Tweedie(power)` or `NegativeBinomial(dispersion)`, each half the unit deviance;
        `Huber(delta)`; `Quantile(level)`; or a `Loss` of your own. `"huber"` takes `delta` from a
        pilot fit, and `"negative_binomial"` estimates the dispersion.
    method
        `GD`, `SGD`, `Adam`, `Newton`, `BFGS` or `LBFGS`, or its lower-case name. `"auto"` is
        Newton, with conjugate gradients in place of a Hessian that would cost too much.
    l2, l1
        The strengths of the ridge and lasso penalties: a number, one for each column of `X`, or a
        dict by name or position, in which columns that are not named get 0. A factor's strength
        holds for each of its levels. `l1` needs Newton, `GD` or `SGD`.
    standardize
        Penalise as if the numeric columns had a variance of 1. Levels are not rescaled, and the
        coefficients are still in your units.
    bounds
        `(lower, upper)` for the coefficients, each a number or one for each column; or a dict of
        such pairs by name. None is no bound. They need Newton, `GD` or `SGD`.
    sample_weight : array of shape (n,)
        A row of weight 2 counts as two rows, and one of weight 0 as none, whatever it holds.
    offset : array of shape (n,)
        A known part of the prediction.
    fit_intercept
    covariance
        Adds standard errors, for `Fit.stderr` and `Fit.summary`: `"classical"`, or a sandwich from
        `"HC0"` to `"HC3"`. `"robust"` is `"HC1"`. `"quasi"` scales classical errors by the
        estimated dispersion.
    clusters : array of shape (n,), or a list of two
        Labels of rows whose noise may be correlated. It gives clustered errors, one-way or two-way.
    weight_type
        What a weight of 2 means for the errors: two rows or trials (`"frequency"`), or one row of
        half the variance (`"precision"`). Whole weights need it, where the two readings differ.
    absorb : name, or list of names
        Columns of a frame to take as factors whose levels get coefficients, but no errors and no
        rows in tables: fixed effects.
    categorical : name, or list of names
        Columns of a frame to take as levels, whatever they hold.
    missing
        `"drop"` leaves out the rows that lack a value in any argument. The summary counts them,
        and `predict` gives such rows NaN.
    init
        The start: `"zeros"`, `"random"` (standard normal), an earlier `Fit`, d coefficients, or the
        intercept and d coefficients (a row of them per class). None is zeros for the textbook
        rules, and gdfast's choice otherwise. `"auto"` uses a better start of its own if it has one,
        unless `max_iter`, `record_path` or `callback` would show the difference.
    tol
        The run has converged when its gap to the optimum, measured by the Newton decrement, is at
        most `tol * max(objective, 1e-8 * intercept-only objective)`, or is rounding. The default is
        1e-9 for `GD`, 1e-4 for `SGD` and `Adam`, and 1e-12 for the others. 0 turns the test off.
    max_iter
        The default is 500 for Newton, 1,000 for epochs, 100,000 for `GD` with the automatic rate,
        and 10,000 for other full-batch steps.
    min_decrease
        Stop once an iteration changes the objective by no more than this.
    seed
        For shuffles and a random start. The same seed gives the same bits.
    record_path
        Keep every iterate in `history.path`, with the intercept first if there is one. `"steps"`
        keeps every mini-batch or one-row update too.
    callback
        Called with a `State` after each iteration. Returning True stops the run.
    progress
        `"auto"` shows a bar after two seconds, in a terminal or a notebook.
    n_threads
        The default follows CPU affinity, container quotas and `OMP_NUM_THREADS`.

    Warns
    -----
    ConvergenceWarning
        When the run diverges, stalls or reaches `max_iter` before `tol`, or there is no optimum.
    UserWarning
        When the data do not determine some coefficients of a frame, or some standard errors.

    Examples
    --------
    >>> model = fit([1, 2, 3, 4], [3, 5, 7, 9])
    >>> model.converged, model.intercept, model.coef
    (True, 1.0, array([2.]))
    >>> model.predict([10])
    array([21.])
    """
    # Arguments that are equal to their defaults, but not identical, merely miss this shortcut.
    if (
        loss is _SQUARED
        and method is progress is _AUTO
        and missing is _ERROR
        and bounds is sample_weight is offset is covariance is clusters is weight_type is None
        and absorb is categorical is init is tol is max_iter is min_decrease is None
        and standardize is record_path is False
        and fit_intercept is True
        and type(l1) is type(l2) is float
        and type(seed) is int
        and l1 == seed == 0
        and callback is None
        and n_threads is None
        and (small := fit_small(X, y, l2))
    ):
        return small
    options = Options(
        loss=loss,
        l2=l2,
        l1=l1,
        standardize=standardize,
        bounds=bounds,
        fit_intercept=fit_intercept,
        method=method,
        covariance=covariance,
        weight_type=weight_type,
        absorb=absorb,
        categorical=categorical,
        missing=missing,
        init=init,
        tol=tol,
        max_iter=max_iter,
        min_decrease=min_decrease,
        seed=seed,
        record_path=record_path,
        callback=callback,
        progress=progress,
    )
    if clusters is not None:
        options.use_clusters()
    if type(X) is not np.ndarray and is_dask(X):
        from gdfast._distributed.cluster import read_from_workers
        from gdfast._distributed.passes import fit_source

        source = read_from_workers(options, X, y, sample_weight, offset, n_threads, clusters)
        model, warning = fit_source(options, source)
    else:
        sample_weight, n_missing = options.drop_missing(
            X, sample_weight, y=y, offset=offset, clusters=clusters
        )
        table, encoding, _ = forms.as_table(
            X, options.coding, y=y, sample_weight=sample_weight, offset=offset, n_threads=n_threads
        )
        rows = targets.prepare(options.family, table, y, sample_weight, offset, n_threads)
        if clusters is not None:
            labelled = X.table if isinstance(X, forms.Unencoded) else X
            rows.data.clusters = read_clusters(labelled, clusters, table.shape[0], rows.data.weight)
        try:
            model, warning = fit_rows(options, rows, encoding, offset is not None)
        except NonFiniteStart:
            arrays.explain_non_finite(rows.data, y, offset, encoding)
        if options.covariance:
            keep_rows(model, X, offset, rows)
        if n_missing is not None:
            model.details = model.details._replace(n_missing=n_missing)
    if warning:
        warn_caller(warning)
    return model
