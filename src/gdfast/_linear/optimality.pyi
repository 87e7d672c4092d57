from collections.abc import Callable

from gdfast._linear.steering import Steering
from gdfast._objectives.base import Objective
from gdfast._objectives.gram import Moments
from gdfast._solvers.monitor import Criterion, Monitor, Outcome
from gdfast._types import Floats

def has_stray_units(moments: Moments) -> bool: ...

class NewtonCriterion(Criterion):
    baseline: float
    def __init__(
        self,
        steering: Steering,
        tol: float,
        baseline: float,
        moments: Moments | None,
        inspect: Callable[[Floats, Floats, bool, float, float], Outcome] | None,
        rough: bool,
    ) -> None: ...
    @property
    def user_baseline(self) -> float: ...

class OptimumCriterion(Criterion):
    is_short: bool
    def step_to(self, monitor: Monitor, x: Floats) -> None: ...
    def __init__(
        self,
        objective: Objective,
        tol: float,
        confirm: Callable[[Floats], tuple[float, float, bool]],
    ) -> None: ...
