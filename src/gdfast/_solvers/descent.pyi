from collections.abc import Callable

from gdfast._solvers.monitor import Monitor
from gdfast._solvers.objective import Objective
from gdfast._solvers.steppers import Stepper
from gdfast._types import Floats

class StepSize:
    rate: float
    def __init__(self, rate: float, gain: float = 1) -> None: ...

class ScheduledStepSize(StepSize):
    def __init__(self, schedule: Callable[[int, float], float], gain: float = 1) -> None: ...

class BacktrackingStepSize(StepSize):
    def __init__(
        self, rate: float, sufficient: float, growth: float, rises: bool, gain: float = 1
    ) -> None: ...

def descend(
    objective: Objective,
    stepper: Stepper,
    step_size: StepSize,
    monitor: Monitor,
    start: Floats | None,
) -> None: ...
