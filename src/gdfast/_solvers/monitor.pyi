from enum import IntEnum

from gdfast._solvers.control import Control
from gdfast._solvers.objective import Objective
from gdfast._types import Floats, History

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
class OutOfCalls(Exception): ...
class Criterion: ...

class Monitor:
    max_iter: int
    n_iter: int
    outcome: int
    is_out_of_calls: bool
    steps_per_iteration: int
    value: float
    measures: tuple[float, float]
    x: Floats
    gradient: Floats
    def __init__(
        self, objective: Objective, criterion: Criterion | None, control: Control
    ) -> None: ...
    def replace_value(self, value: float) -> None: ...
    def scale_values(self, factor: float) -> None: ...
    def is_representable(self) -> bool: ...
    def history(self) -> History: ...

def short(number: float) -> str: ...
