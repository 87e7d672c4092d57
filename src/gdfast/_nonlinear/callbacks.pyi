from collections.abc import Callable
from typing import Any

from gdfast._types import Floats, Indices

class Callback:
    n_calls: int
    max_calls: int
    is_negated: bool
    rows: Indices | None
    def spread_at(self, x: Floats, values: Floats, repeats: int) -> float: ...

class PythonCallback(Callback):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        shape: tuple[int, ...],
        convert: Callable[[str, Any, int], Floats],
        size: int,
        gives_value: bool,
        n_out: int,
    ) -> None: ...

class CompiledCallback(Callback):
    def __init__(
        self, owner: object, pointer: object, size: int, gives_value: bool, n_out: int
    ) -> None: ...

class ErrorTrap:
    def __init__(self, *callbacks: Callback | None) -> None: ...
    def __enter__(self) -> None: ...
    def __exit__(self, *details: object) -> None: ...
