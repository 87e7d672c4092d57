"""`gradient_descent`: the rule as a course writes it down."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gdfast import _checks
from gdfast._api import functions
from gdfast._api.tasks import non_finite_start
from gdfast._runtime.float_errors import quiet_trials
from gdfast._solvers.control import Control
from gdfast._solvers.descent import StepSize, descend
from gdfast._solvers.monitor import Monitor, NonFiniteStart
from gdfast._solvers.steppers import Stepper, UpdateRule
from gdfast._types import Floats

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def gradient_descent(
    max_iterations: int,
    threshold: float,
    x0: "ArrayLike",
    obj_func: Callable[..., Any],
    grad_func: Callable[..., Any],
    gamma: float = 0.01,
    alpha: float = 0.9,
) -> tuple[Floats, Floats]:
    """From `v = 0`, repeat `v = alpha * v + gamma * grad_func(x)` and `x = x - v`.

    It stops after `max_iterations`, once the objective changes by no more than `threshold`, or
    before a point that is not finite. It never warns; `minimize` says whether a run converged.

    Returns
    -------
    x_history : ndarray of shape (k + 1, d)
        The start and each of the k iterates.
    f_history : ndarray of shape (k + 1, 1)
        The objective at each.

    Examples
    --------
    >>> x, f = gradient_descent(2, 0, [1.0], lambda x: x @ x, lambda x: 2 * x, gamma=0.25, alpha=0)
    >>> x.ravel(), f.ravel()
    (array([1.  , 0.5 , 0.25]), array([1.    , 0.25  , 0.0625]))
    """
    start, shape = functions.as_point("x0", x0)
    function = functions.as_function(obj_func, grad_func, None, (), shape)
    if not isinstance(threshold, float) or not math.isinf(threshold):
        threshold = _checks.real("threshold", threshold, low=-math.inf)
    limit = _checks.count("max_iterations", max_iterations)
    run = Monitor(function, None, Control(0, limit, threshold, record_path=True))
    stepper = Stepper(UpdateRule(len(start), _checks.real("alpha", alpha)))
    with quiet_trials(), functions.trapped(function):
        try:
            descend(function, stepper, StepSize(_checks.real("gamma", gamma)), run, start)
        except NonFiniteStart:
            raise non_finite_start(function, start) from None
    values, _, _, path = run.history()
    assert path is not None
    return path, values[:, None]
