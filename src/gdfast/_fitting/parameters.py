"""Between a solver's flat parameters and the coefficients and intercepts that users see.

A solver has each output's intercept and then its coefficients. `shape` is that table's, with no
axis for a single output.
"""

from typing import Any

import numpy as np

from gdfast import _checks
from gdfast._inputs import arrays
from gdfast._inputs.encoding import Encoding
from gdfast._linear.ties import centre_levels
from gdfast._results.model import Fit
from gdfast._types import Floats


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
        intercept = intercept + centre_levels(coef[..., span], is_present)
    if coef.ndim - (shares is not None) == 2:  # The classes' intercepts sum to zero.
        return intercept - intercept.mean(axis=-1, keepdims=True)
    return intercept if np.ndim(intercept) else float(intercept)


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
    x[..., 0] *= fit_intercept
    return x.ravel()
