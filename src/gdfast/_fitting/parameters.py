"""Between a solver's flat parameters and the coefficients and intercepts that users see.

A solver has each output's intercept and then its coefficients. `shape` is that table's, with no
axis for a single output.
"""

from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._inputs import arrays
from gdfast._inputs.encoding import Encoding
from gdfast._results.model import Fit
from gdfast._types import Array, Floats


def split_parameters(x: Floats, shape: tuple[int, ...], is_penalised: bool) -> tuple[Floats, Any]:
    """The coefficients and the intercept."""
    if len(shape) == 1:
        return x[1:], x.item(0)
    return centre_classes(x.reshape(shape), is_penalised)


def centre_classes(x: Floats, is_penalised: bool) -> tuple[Floats, Floats]:
    """Adding the same to every class changes nothing, unless a penalty sees it."""
    centred = x - x.mean(axis=-2, keepdims=True)
    return (x if is_penalised else centred)[..., 1:], centred[..., 0]


def settle_lasso_ties(
    coef: Floats, intercept: Any, encoding: Encoding, shares: "list[Floats] | None" = None
) -> Any:
    """Change `coef` in place, and return the intercept. Groups have their own `shares`."""
    factors = [(variable, span) for variable, span in encoding.spans() if variable.levels]
    for k, (variable, span) in enumerate(factors):
        is_present = np.array(variable.shares) > 0
        if shares is not None:
            is_present = np.expand_dims(shares[k] > 0, tuple(range(1, coef.ndim - 1)))
        intercept = intercept + _centre_levels(coef[..., span], is_present)
    if coef.ndim - (shares is not None) == 2:  # The classes' intercepts sum to zero.
        return intercept - intercept.mean(axis=-1, keepdims=True)
    return intercept if np.ndim(intercept) else float(intercept)


def _centre_levels(effects: Floats, is_present: Array) -> Floats:
    """Shift each row of a factor's coefficients in place, and return what the intercept gains.

    Moving an amount from every level to the intercept changes no fitted value, and the l1 penalty
    is least wherever zero is a median of the levels. With an even number of them that leaves an
    interval, and a solver's choice in it would depend on their order. This takes the point of
    smallest norm, which an elastic net tends to as its ridge vanishes.
    """
    is_present = np.broadcast_to(is_present, effects.shape)
    count = is_present.sum(axis=-1, keepdims=True)
    rising = np.sort(np.where(is_present, effects, np.inf))
    low, high = (np.take_along_axis(rising, k, -1) for k in ((count - 1) // 2, count // 2))
    shift = np.clip(effects.mean(axis=-1, where=is_present, keepdims=True), low, high)
    effects -= shift * is_present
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
