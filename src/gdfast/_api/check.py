"""`check_gradient`: a user's gradient against differences."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gdfast._api import functions
from gdfast._inputs import arrays
from gdfast._nonlinear.function import Function
from gdfast._runtime.float_errors import quiet_trials
from gdfast._types import Floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_MARGIN = 4  # times the estimated error of the differences
_RELATIVE = 1e-6  # a gradient computed in float32 is not wrong
_QUICK_COMPONENTS = 1000  # each costs a few evaluations


@dataclass(frozen=True, eq=False)
class GradientCheck:
    """True when the gradient agrees with central differences, within their error.

    `given` and `estimated` have the shape of x, and `wrong` lists the indices that disagree, the
    worst first.
    """

    ok: bool
    message: str
    given: Floats
    estimated: Floats
    wrong: tuple[tuple[int, ...], ...]

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"GradientCheck(ok={self.ok}: {self.message})"


def check_gradient(
    fun: Callable[..., Any],
    grad: Callable[..., Any] | bool,
    x: "ArrayLike",
    *,
    args: tuple[Any, ...] = (),
) -> GradientCheck:
    """Compare `grad` with central differences of `fun` at x. The arguments are `minimize`'s.

    >>> check_gradient(lambda x: x[0] * x[1], lambda x: [x[1], -x[0]], [2.0, 3.0]).message
    'Component 1 of the gradient is -2, but differences give 2.'
    """
    point, shape = functions.as_point("x", x)
    arrays.require_finite("x", point)
    function = functions.as_function(fun, grad, None, args, shape)
    if not function.has_gradient:
        raise TypeError("grad must be a function, or True if fun returns the gradient too.")
    with quiet_trials(), functions.trapped(function):
        value, given, _ = function.at(point)
        if not np.isfinite(value):
            raise ValueError(f"The objective is not finite at x: it is {value}.")
        return compare_gradients(function, point, given, shape, thorough=True)


def compare_gradients(
    function: Function,
    x: Floats,
    given: Floats,
    shape: tuple[int, ...],
    thorough: bool,
    resolution: float = 0.0,
) -> GradientCheck:
    """Unless `thorough`, a long gradient is checked only in a sample of its components.

    `resolution` is a change of the value that may be lost, even where no noise can be measured.
    """
    chosen = np.arange(len(x))
    if not thorough and len(x) > _QUICK_COMPONENTS:
        third = _QUICK_COMPONENTS // 3
        spread = np.linspace(0, len(x) - 1, third).astype(np.intp)
        ends = np.r_[: third // 2, len(x) - third // 2 : len(x)]
        chosen = np.unique(np.r_[ends, spread, np.argsort(np.abs(given))[-third:]])
    estimated, errors = given.copy(), np.zeros(len(x))
    estimated[chosen], errors[chosen] = function.differences(x, chosen.tolist(), resolution)
    errors += function.gradient_noise(x, given)  # near a minimum, a right gradient is all rounding
    with np.errstate(all="ignore"):
        excess = np.abs(given - estimated) / (_MARGIN * errors + _RELATIVE * np.abs(estimated))
    excess = np.where(np.isfinite(given), np.nan_to_num(excess, nan=0.0), np.inf)
    order = np.argsort(-excess, kind="stable")[: np.count_nonzero(excess > 1)]
    wrong = tuple(tuple(map(int, np.unravel_index(j, shape))) for j in order)
    message = "The gradient agrees with differences."
    if wrong:
        j, index = order[0], ", ".join(map(str, wrong[0]))
        which = f"Component {index if len(shape) == 1 else f'({index})'} of the" if shape else "The"
        message = f"{which} gradient is {given[j]:.6g}, but differences give {estimated[j]:.6g}."
        if len(wrong) > 1:
            message += f" In all, {len(wrong)} components disagree."
    return GradientCheck(not wrong, message, given.reshape(shape), estimated.reshape(shape), wrong)
