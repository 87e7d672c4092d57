from collections.abc import Callable

from gdfast._design.moments import Moments
from gdfast._linear.newton_step import NewtonStep
from gdfast._solvers.monitor import Criterion, Monitor, Outcome
from gdfast._solvers.objective import Objective
from gdfast._types import Floats

class NewtonCriterion(Criterion):
    baseline: float
    least_target: float
    def __init__(
        self,
        step: NewtonStep,
        tol: float,
        baseline: float,
        moments: Moments | None,
        check_rows: Callable[[Floats, Floats, bool, float, float], Outcome] | None,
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
        is_convex: bool,
    ) -> None: ...
