from enum import IntEnum

from gdfast._nonlinear.callbacks import Callback
from gdfast._solvers.monitor import Criterion
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Obstacle(IntEnum):
    NONE = 0
    LOCAL_MINIMUM = 1
    POLE_OR_JUMP = 2
    LEVEL = 3
    TAIL = 4
    UNDEFINED = 5

class Verdict(Criterion):
    obstacle: Obstacle
    def __init__(self, tol: float) -> None: ...

class Equations(Objective):
    def __init__(self, fun: Callback, jac: Callback | None) -> None: ...
    def start_at(self, x: Floats) -> Floats: ...
    def stand_at(self, x: float, residual: float) -> None: ...
    @property
    def state(self) -> tuple[Floats, Floats, int]: ...
