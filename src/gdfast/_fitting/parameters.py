"""Between a solver's flat parameters and the coefficients and intercepts that users see.

A solver has each output's intercept and then its coefficients. `shape` is that table's, with no
axis for a single output.
"""

from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._inputs import arrays
from gdfast._inputs.encoding import Encoding
from gdfast._losses.penalty import Penalty
from gdfast._results.model import Fit
from gdfast._types import Array, Floats


def split_parameters(x: Floats, shape: tuple[int, ...], penalty: Penalty) -> tuple[Floats, Any]:
    """The coefficients and the intercept."""
    if len(shape) == 1:
        return x[1:], x.item(0)
    return centre_classes(x.reshape(shape), penalty)


def centre_classes(x: Floats, penalty: Penalty) -> tuple[Floats, Floats]:
    """Adding the same to every class changes nothing, unless a penalty or a bound sees it."""
    centred = x - x.mean(axis=-2, keepdims=True)
    return np.where(penalty.is_unconstrained, centred[..., 1:], x[..., 1:]), centred[..., 0]


def settle_ties(
    coef: Floats,
    intercept: Any,
    encoding: Encoding | None,
    penalty: Penalty,
    shares: "list[Floats] | None" = None,
) -> Any:
    """Choose among equal optima: those of classes, and those of a factor that keeps all its levels.

    It changes `coef` in place, and returns the intercept. With a first axis over several models,
    `shares` has each factor's level shares, in a row per model or in one for all. Without an
    intercept, pass no `encoding`.
    """
    has_classes = coef.ndim - (shares is not None) == 2
    if has_classes and penalty.has_lasso:
        _settle_class_ties(coef, penalty)
    if not (encoding and encoding.has_factors):
        return intercept
    factors = [(variable, span) for variable, span in encoding.spans() if variable.levels]
    for k, (variable, span) in enumerate(factors):
        own = penalty.of_columns(np.arange(span.start, span.stop))
        if variable.drops_first or own.has_ridge:
            continue
        is_present = np.array(variable.shares) > 0
        if shares is not None:
            is_present = np.expand_dims(shares[k] > 0, tuple(range(1, coef.ndim - 1)))
        intercept = intercept + _centre_levels(coef[..., span], is_present, own)
    if has_classes:  # The classes' intercepts sum to zero.
        return intercept - intercept.mean(axis=-1, keepdims=True)
    return intercept if np.ndim(intercept) else float(intercept)


def _settle_class_ties(coef: Floats, penalty: Penalty) -> None:
    """Choose among the optima of a multinomial lasso, in place. Each class has a row.

    Adding the same to a column's coefficient in every class changes no probability, and the l1
    penalty is least wherever zero is a median of them. With an even number of classes that leaves
    an interval. Its lower end keeps a zero, and depends neither on the order of the classes nor,
    abruptly, on the strength.
    """
    shift = np.sort(coef, axis=-2)[..., (coef.shape[-2] - 1) // 2, :]
    is_tied = np.greater(penalty.l1, 0) & np.equal(penalty.l2, 0)
    if penalty.bounds:
        is_tied = is_tied & np.isinf(penalty.bounds).all(axis=0)
    coef -= np.expand_dims(shift * is_tied, -2)


def _centre_levels(effects: Floats, is_present: Array, penalty: Penalty) -> Floats:
    """Shift each row of a factor's coefficients in place, and return what the intercept gains.

    Moving an amount from every level to the intercept changes no fitted value, and the l1 penalty
    is least wherever zero is a median of the levels. With an even number of them that leaves an
    interval, and a solver's choice in it would depend on their order. This takes the point of
    smallest norm within the bounds, which an elastic net tends to as its ridge vanishes.
    """
    is_present = np.broadcast_to(is_present, effects.shape)
    count = is_present.sum(axis=-1, keepdims=True)
    rising = np.sort(np.where(is_present, effects, np.inf))
    shift = effects.mean(axis=-1, where=is_present, keepdims=True)
    if penalty.has_lasso:
        medians = (np.take_along_axis(rising, k, -1) for k in ((count - 1) // 2, count // 2))
        shift = np.clip(shift, *medians)
    lower, upper = (end[0] for end in penalty.bounds) if penalty.bounds else (-np.inf, np.inf)
    least, greatest = rising[..., :1], np.take_along_axis(rising, count - 1, -1)
    shift = np.clip(shift, greatest - upper, least - lower)
    at_lower = (shift == least - lower) & (effects == least)
    at_upper = (shift == greatest - upper) & (effects == greatest)
    shifted = np.select([at_lower, at_upper], [lower, upper], effects - shift)
    np.copyto(effects, shifted, where=is_present)
    return shift[..., 0]


def present_parameters(x: Floats, shape: tuple[int, ...], fit_intercept: bool) -> Floats:
    """Parameters, or rows of them, as the user sees them."""
    return x.reshape(*x.shape[:-1], *shape)[..., 0 if fit_intercept else 1 :]


def read_start(
    init: Any, shape: tuple[int, ...], fit_intercept: bool, seed: int, encoding: Encoding | None
) -> Floats:
    """Each output's intercept and coefficients to start from."""
    x, plain = np.zeros(shape), (*shape[:-1], shape[-1] - 1)
    if isinstance(init, str):
        if _checks.choice("init", init, ("zeros", "random")) == "random":
            x = np.random.default_rng(seed).standard_normal(shape)
    elif (
        isinstance(init, Fit) and encoding and init.encoding and init.coef.shape[:-1] == shape[:-1]
    ):
        known = dict(zip(init.encoding.feature_names, init.coef.T, strict=True))
        x[..., 0] = init.intercept
        for j, name in enumerate(encoding.feature_names):
            x[..., 1 + j] = known.get(name, 0)
    elif isinstance(init, Fit):
        if init.coef.shape != plain:
            raise ValueError(f"init has coef of shape {init.coef.shape}, but this fit has {plain}.")
        x[..., 0], x[..., 1:] = init.intercept, init.coef
    else:
        given = np.atleast_1d(arrays.as_real("init", init))
        if given.shape != plain and (given.shape != shape or not fit_intercept):
            longer = f", or {shape} with the intercept first" if fit_intercept else ""
            raise ValueError(f"init must have the shape {plain}{longer}, not {given.shape}.")
        arrays.require_finite("init", given)
        x[..., shape[-1] - given.shape[-1] :] = given
    if not fit_intercept:
        x[..., 0] = 0
    return x.ravel()
