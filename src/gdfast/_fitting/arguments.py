"""The arguments that all solvers share: the method, and when to stop."""

from collections.abc import Callable, Mapping
from typing import Any

from gdfast import _checks
from gdfast._solvers.control import Control, require_path_memory
from gdfast._types import Floats, RecordPath
from gdfast.methods import Method


def choose_method(method: Any, defaults: Mapping[str, Method]) -> Method:
    if isinstance(method, str):
        return defaults.get(method) or defaults[_checks.choice("method", method, defaults)]
    kinds = tuple(dict.fromkeys(type(default) for default in defaults.values()))
    if isinstance(method, kinds):
        return method
    objects = ", ".join(f"gdfast.{kind.__name__}()" for kind in kinds)
    raise TypeError(f"method must be a name, or one of {objects}; not {method!r}")


def read_control(
    defaults: Control, tol: Any, max_iter: Any, min_decrease: Any, record_path: Any, callback: Any
) -> Control:
    """Check the user's stopping rules, and put them in place of the `defaults`."""
    if tol is max_iter is min_decrease is callback is None and record_path is False:
        return defaults
    if callback is not None and not callable(callback):
        raise TypeError(f"callback must be a function of one argument, not {callback!r}")
    return Control(
        defaults.tol if tol is None else _checks.real("tol", tol),
        defaults.max_iter if max_iter is None else _checks.count("max_iter", max_iter),
        -1.0 if min_decrease is None else _checks.real("min_decrease", min_decrease),
        _read_record_path(record_path),
        callback,
    )


def _read_record_path(record_path: Any) -> RecordPath:
    if not isinstance(record_path, str):
        return _checks.flag("record_path", record_path)
    if record_path != "steps":
        raise ValueError(f"record_path must be True, False or 'steps', not {record_path!r}")
    return "steps"


def showing_iterates(control: Control, size: int, present: "Callable[[Floats], Floats]") -> Control:
    """Prepare for a path or a callback. `present` gives `size` parameters the user's shape."""
    if control.record_path:
        require_path_memory(control, size)
    if (callback := control.callback) is None:
        return control
    return control._replace(callback=lambda state: callback(state._replace(x=present(state.x))))
