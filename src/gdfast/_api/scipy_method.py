"""`scipy_method`: gdfast as a custom method of `scipy.optimize.minimize`."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

from gdfast._api.minimize import minimize
from gdfast._api.results import State, Status

# SciPy's own codes for its quasi-Newton methods. Any other ending is its "precision loss", 2.
_CODES = {Status.converged: 0, Status.max_iter: 1, Status.diverged: 3, Status.stopped: 99}
_OPTIONS = ("method", "tol", "max_iter", "min_decrease", "record_path")


def scipy_method(
    fun: Callable[..., Any],
    x0: Any,
    args: tuple[Any, ...] = (),
    *,
    jac: Callable[..., Any] | None = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """Run `minimize` from `scipy.optimize.minimize(..., method=gdfast.scipy_method)`.

    `options` takes `maxiter` and `disp`, and `minimize`'s `method`, `tol`, `max_iter`,
    `min_decrease` and `record_path`. The `OptimizeResult` also has `history`.

    >>> from scipy import optimize
    >>> optimize.minimize(optimize.rosen, [-1.2, 1], method=scipy_method).x.round(6)
    array([1., 1.])
    """
    from scipy.optimize import OptimizeResult, OptimizeWarning

    if bounds is not None or constraints:
        raise ValueError(
            f"gdfast cannot handle {'constraints' if bounds is None else 'bounds'}. Remove them by "
            "a change of variables, or use one of SciPy's methods, such as 'SLSQP'."
        )
    if "maxiter" in options:
        options["max_iter"] = options.pop("maxiter")
    display = options.pop("disp", False)
    unused = [name for name in options if name not in _OPTIONS] + ["hessp"] * (hessp is not None)
    if unused:
        warnings.warn(f"gdfast does not use {', '.join(unused)}.", OptimizeWarning, stacklevel=3)

    def report(state: State) -> bool:
        assert callback is not None
        try:
            if wants_result:
                callback(intermediate_result=OptimizeResult(x=state.x, fun=state.loss))
            else:
                callback(state.x)
        except StopIteration:
            return True
        return False

    wants_result = callback is not None and _parameters(callback) == {"intermediate_result"}
    result = minimize(
        fun,
        x0,
        grad=jac,
        hess=hess if callable(hess) else None,  # the rest are ways to estimate one
        args=args,
        callback=callback and report,
        **{name: options[name] for name in _OPTIONS if name in options},
    )
    if display:
        print(result.message)
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        jac=result.grad,
        success=result.converged,
        status=_CODES.get(result.status, 2),
        message=result.message,
        nit=result.n_iter,
        nfev=result.n_eval,
        history=result.history,
    )


def _parameters(function: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(function).parameters)
    except ValueError:  # some builtins have no signature
        return set()
