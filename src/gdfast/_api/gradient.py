"""`loss_and_gradient`: one fused pass over the rows."""

from typing import TYPE_CHECKING

import numpy as np

from gdfast import _checks
from gdfast._api import arrays
from gdfast._api.fit import LOSSES
from gdfast._objectives.rows import RowObjective
from gdfast._types import Floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def loss_and_gradient(
    X: "ArrayLike",
    y: "ArrayLike",
    coef: "ArrayLike",
    intercept: float = 0.0,
    *,
    loss: str = "squared",
    l2: float = 0.0,
    sample_weight: "ArrayLike | None" = None,
    offset: "ArrayLike | None" = None,
    n_threads: int | None = None,
) -> tuple[float, Floats, float]:
    """The objective of `fit`, and its derivatives in `coef` (shape (d,)) and in `intercept`.

    The other arguments are those of `fit`.

    >>> loss_and_gradient([[1.0], [2.0]], [1.0, 2.0], coef=[0.0])
    (1.25, array([-2.5]), -1.5)
    """
    _checks.choice("loss", loss, LOSSES)
    data = arrays.as_data(X, y, sample_weight, offset, n_threads)
    x = np.empty(data.n_cols + 1)
    x[0] = _checks.real("intercept", intercept, low=-np.inf)
    x[1:] = arrays.as_vector("coef", coef, data.n_cols, "column")
    value, gradient, is_finite = RowObjective(data, _checks.real("l2", l2), True).at(x)
    if not is_finite:
        arrays.require_finite("coef", x[1:])
        arrays.explain_non_finite(data, y, offset)
    return value, gradient[1:], gradient.item(0)
