from collections.abc import Callable
from enum import IntEnum

from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Outcome(IntEnum):
    RUNNING = 0
    CONVERGED = 1
    MAX_ITER = 2
    SMALL_DECREASE = 3
    STALLED = 4
    DIVERGED = 5
    STOPPED = 6
    SEPARATED = 7

class NonFiniteStart(ValueError): ...
class Criterion: ...

class Monitor:
    max_iter: int
    n_iter: int
    outcome: int
    value: float
    def __init__(
        self,
        objective: Objective,
        criterion: Criterion | None,
        max_iter: int,
        min_decrease: float,
        record_path: bool,
        callback: Callable[[int, Floats, float, float, float], object] | None,
        progress: Callable[[int, float], None] | None,
    ) -> None: ...
    def confirm_value(self, exact: Objective) -> None: ...
    def is_representable(self) -> bool: ...
    @property
    def measures(self) -> tuple[float, float]: ...
    @property
    def x(self) -> Floats: ...
    @property
    def gradient(self) -> Floats: ...
    def history(self) -> tuple[Floats, Floats, Floats, Floats | None]: ...

def short(number: float) -> str: ...
