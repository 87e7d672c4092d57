from gdfast._objectives.base import Objective
from gdfast._solvers.monitor import Monitor
from gdfast._types import Floats

class Direction: ...

def newton(
    objective: Objective, direction: Direction, monitor: Monitor, start: Floats | None
) -> None: ...
