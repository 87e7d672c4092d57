from enum import IntEnum

from gdfast._nonlinear.callbacks import Callback
from gdfast._solvers.monitor import Criterion, Monitor
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class Failure(IntEnum):
    NONE = 0
    LOCAL_MINIMUM = 1
    POLE_OR_JUMP = 2
    UNDERFLOWED = 3
    ASYMPTOTE = 4
    UNDEFINED = 5
    DIVERGED = 6
    NO_SLOPE = 7
    LEFT_DOMAIN = 8

class RootCriterion(Criterion):
    failure: Failure
    def __init__(self, tol: float) -> None: ...

class Equations(Objective):
    def __init__(self, fun: Callback, jac: Callback | None) -> None: ...
    def start_at(self, x: Floats) -> Floats: ...
    def has_finite_residuals(self) -> bool: ...
    def current_residuals(self) -> Floats: ...
    def current_jacobian(self) -> Floats: ...

class DampedNewton:
    def __init__(
        self, system: Equations, criterion: RootCriterion, monitor: Monitor, line_search: bool
    ) -> None: ...
    def run(self) -> None: ...

def solve_in_bracket(
    equation: Equations,
    criterion: RootCriterion,
    monitor: Monitor,
    start: tuple[float, float],
    other: tuple[float, float],
) -> None: ...
