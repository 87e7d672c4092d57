"""Users' functions and starting points: check them, and wrap them for the compiled loops."""

import math
from functools import cache, partial
from types import FunctionType
from typing import Any

import numpy as np

from gdfast._fitting import arguments
from gdfast._inputs import arrays
from gdfast._nonlinear.callbacks import Callback, CompiledCallback, ErrorTrap, PythonCallback
from gdfast._nonlinear.function import Function
from gdfast._results import messages
from gdfast._solvers.control import Control
from gdfast._solvers.monitor import Monitor
from gdfast._types import Floats, History

SIGNATURE = "double (int, double *, double *, void *)"
_FLOAT64 = np.dtype(np.float64)


class WrongCount(ValueError):
    """A function returned `count` numbers, which is too many or too few."""

    count: int


def as_point(name: str, value: Any) -> tuple[Floats, tuple[int, ...]]:
    """The flat float64 values, and the shape that the user's functions expect."""
    if type(value) is float:
        return np.array((value,)), ()
    array = arrays.as_real(name, value)
    if not array.size:
        raise ValueError(f"{name} is empty. Give at least one variable.")
    return (array if array.dtype is _FLOAT64 else array.astype(_FLOAT64)).flatten(), array.shape


def shaped(x: Floats, shape: tuple[int, ...]) -> Any:
    return x if len(shape) == 1 else x.reshape(shape) if shape else x.item(0)


def as_args(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def showing_points(control: Control, shape: tuple[int, ...]) -> Control:
    return arguments.showing_iterates(control, math.prod(shape), partial(shaped, shape=shape))


def history_of(run: Monitor, shape: tuple[int, ...]) -> History:
    history = run.history()
    path = history.path
    return history if path is None else history._replace(path=path.reshape(-1, *shape))


def trapped(function: Function) -> ErrorTrap:
    return ErrorTrap(function.fun, function.grad, function.hess)


def describe_randomness(spread: float, n_iter: int) -> str:
    return (
        f"Stalled after {messages.iterations(n_iter)}: fun is random. Calls at the same point "
        f"differ by {messages.short(spread)}, so no answer can be confirmed. Draw its random "
        "numbers or batches once, outside fun."
    )


def as_dense(result: Any) -> Any:
    """The entries of a sparse matrix or a `LinearOperator`. Anything else stays as it is."""
    if isinstance(result, np.ndarray | np.generic | list | tuple | int):
        return result
    from scipy.sparse import issparse
    from scipy.sparse.linalg import LinearOperator

    if isinstance(result, LinearOperator):
        return np.column_stack([result.matvec(axis) for axis in np.eye(result.shape[1])])
    return result.toarray() if issparse(result) else result


def _convert(name: str, result: Any, count: int) -> Floats:
    dense = as_dense(result)
    try:
        values = arrays.as_real(name, dense)
    except TypeError:
        raise TypeError(f"{name} must return real numbers, not {result!r:.60}") from None
    if values.size != count:
        wanted = "one number" if count == 1 else f"{count} numbers"
        error = WrongCount(f"{name} must return {wanted}, but its result has shape {values.shape}.")
        error.count = values.size
        raise error
    return values.astype(_FLOAT64, order="C", copy=False).ravel()


@cache
def _prototype() -> Any:
    import ctypes

    doubles = ctypes.POINTER(ctypes.c_double)
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, doubles, doubles, ctypes.c_void_p)


def _is_our_signature(signature: str) -> bool:
    """Where `int` and `long` have one size, as on Windows, ctypes calls both of them `long`."""
    import ctypes

    plain = signature.replace("const ", "").replace(" const", "")
    if ctypes.sizeof(ctypes.c_long) == ctypes.sizeof(ctypes.c_int):
        plain = plain.replace("(long,", "(int,")
    return plain == SIGNATURE


def _pointer(name: str, function: Any) -> object:
    """The address or the capsule of a compiled function, and None for any other."""
    class_name = type(function).__name__
    if class_name == "CFunc" and type(function.ctypes) is _prototype():
        return function.address
    if class_name == "LowLevelCallable":
        found = function.signature
        if _is_our_signature(found):
            return tuple.__getitem__(function, 0)
    else:
        import ctypes

        native = function.ctypes if class_name == "CFunc" else function
        if not isinstance(native, _prototype().__base__):
            return None
        kinds = (native.restype, *(native.argtypes or ()))
        if kinds == (_prototype()._restype_, *_prototype()._argtypes_):
            if not native:
                raise ValueError(f"{name} is a null pointer.")
            return ctypes.c_void_p.from_buffer(native).value
        result, *arguments = (str(getattr(kind, "__name__", kind)) for kind in kinds)
        found = f"{result} ({', '.join(arguments)})"
    raise TypeError(
        f"A compiled {name} must have the signature {SIGNATURE}, for (n, x, out, user_data), "
        f"but this one has {found}."
    )


def wrap(
    name: str, function: Any, args: Any, shape: tuple[int, ...], gives_value: bool, n_out: int
) -> Callback:
    """A callback for a function that gives a value, `n_out` other numbers, or both."""
    args, size = as_args(args), math.prod(shape)
    pointer = None if type(function) is FunctionType else _pointer(name, function)
    if pointer is not None:
        if args:
            raise TypeError(
                f"args cannot reach a compiled {name}. Pass its data as the user_data of a "
                "scipy.LowLevelCallable."
            )
        return CompiledCallback(function, pointer, size, gives_value, n_out)
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {function!r:.60}")
    return PythonCallback(name, function, args, shape, _convert, size, gives_value, n_out)


def as_function(fun: Any, grad: Any, hess: Any, args: Any, shape: tuple[int, ...]) -> Function:
    size = math.prod(shape)
    is_separate = grad is not None and not isinstance(grad, bool)
    return Function(
        wrap("fun", fun, args, shape, True, size if grad is True else 0),
        wrap("grad", grad, args, shape, False, size) if is_separate else None,
        None if hess is None else wrap("hess", hess, args, shape, False, size * size),
    )
