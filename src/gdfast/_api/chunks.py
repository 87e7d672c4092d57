"""`fit_chunks`: the exact fit, for data that is read a chunk at a time."""

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal

from gdfast._fitting.options import Options
from gdfast._results.model import Fit
from gdfast._types import Bounds, Covariance, Missing, State, Strengths, WeightType
from gdfast.losses import LossArgument
from gdfast.methods import Method, Newton

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def fit_chunks(
    make_chunks: Callable[[], Iterable[Any]],
    *,
    loss: LossArgument = "squared",
    method: str | Method = "auto",
    l2: Strengths = 0.0,
    l1: Strengths = 0.0,
    standardize: bool = False,
    bounds: Bounds = None,
    fit_intercept: bool = True,
    covariance: Covariance | None = None,
    weight_type: WeightType | None = None,
    absorb: Any = None,
    categorical: Any = None,
    missing: Missing = "error",
    init: "ArrayLike | Fit | Literal['zeros', 'random'] | None" = None,
    tol: float | None = None,
    max_iter: int | None = None,
    min_decrease: float | None = None,
    seed: int = 0,
    record_path: bool = False,
    callback: Callable[[State], object] | None = None,
    progress: bool | Literal["auto"] = "auto",
    n_threads: int | None = None,
) -> Fit:
    """What `fit` would return for all the chunks together, with two of them in memory at a time.

    The other arguments are those of `fit`. The method must use all rows in each step.

    Parameters
    ----------
    make_chunks
        Called once per pass, with no arguments. It returns or yields chunks: pairs `(X, y)`, or
        dicts with the keys `X`, `y` and perhaps `sample_weight`, `offset` and `clusters`. `X` is
        an array, a sparse matrix or a data frame. Levels and classes may first appear in any chunk.

    Raises
    ------
    ValueError
        If a pass does not get the rows that the first one got. Order and chunking may differ.

    Examples
    --------
    >>> def make_chunks():
    ...     yield [1, 2], [3, 5]
    ...     yield {"X": [3, 4], "y": [7, 9], "sample_weight": [1, 2]}
    >>> fit_chunks(make_chunks).predict([10]).round(9)
    array([21.])
    """
    from gdfast._distributed.passes import fit_source, read_chunks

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
    is_linear_system = options.family.is_quadratic and options.penalty.is_smooth
    wants_sample = isinstance(options.method, Newton) and not is_linear_system
    model, warning = fit_source(options, read_chunks(options, make_chunks, n_threads, wants_sample))
    if warning:
        warnings.warn(warning, stacklevel=2)
    return model
