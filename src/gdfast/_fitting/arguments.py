"""The arguments that all solvers share: the method, and when to stop."""

from collections.abc import Callable, Mapping
from typing import Any

from gdfast import _checks
from gdfast._fitting.progress import Progress
from gdfast._results.runs import State
from gdfast._runtime.resources import require_memory
from gdfast._solvers.control import Control
from gdfast._types import Floats
from gdfast.methods import Method

_PATH_COPIES = 2  # the growing buffer, and the array that is returned


def choose_method(method: Any, defaults: Mapping[str, Method]) -> Method:
    if isinstance(method, str):
        return defaults.get(method) or defaults[_checks.choice("method", method, defaults)]
    kinds = tuple(dict.fromkeys(type(default) for default in defaults.values()))
    if isinstance(method, kinds):
        return method
    objects = ", ".join(f"gdfast.{kind.__name__}()" for kind in kinds)
    raise TypeError(f"method must be a name, or one of {objects}; not {method!r}")


def make_control(
    tol: Any,
    max_iter: Any,
    min_decrease: Any,
    record_path: Any,
    callback: Callable[[State], object] | None,
    progress: Any,
    size: int,
    present: Callable[[Floats], Floats] | None,
    seed: int = 0,
    start_is_a_hint: bool = False,
) -> tuple[Control, Progress | None]:
    """Check the options. `present` turns `size` parameters into what the user should see."""
    tol, max_iter = _checks.real("tol", tol), _checks.count("max_iter", max_iter)
    min_decrease = -1.0 if min_decrease is None else _checks.real("min_decrease", min_decrease)
    if _checks.flag("record_path", record_path):
        require_memory(
            _PATH_COPIES * (max_iter + 1.0) * size,
            f"record_path=True with max_iter={max_iter:,}",
            "Lower max_iter, or keep what you need from a callback.",
        )
    report = None
    if callback is not None:
        if not callable(callback):
            raise TypeError(f"callback must be a function of one argument, not {callback!r}")

        def report(iteration: int, x: Floats, loss: float, norm: float, rate: float) -> object:
            return callback(State(iteration, present(x) if present else x, loss, norm, rate))

    bar: Progress | None
    if isinstance(progress, str):
        if progress != "auto":
            raise ValueError(f"progress must be 'auto', True or False, not {progress!r}")
        bar = Progress(max_iter, False)
    else:
        bar = Progress(max_iter, True) if _checks.flag("progress", progress) else None
    control = Control(tol, max_iter, min_decrease, record_path, report, bar, seed, start_is_a_hint)
    return control, bar
