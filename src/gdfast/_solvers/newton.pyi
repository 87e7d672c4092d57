from gdfast._solvers.line_search import LineSearch
from gdfast._solvers.monitor import Monitor
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Direction: ...

def newton(
    objective: Objective,
    direction: Direction,
    search: LineSearch | None,
    monitor: Monitor,
    start: Floats | None,
    polish: bool = False,
) -> None: ...
