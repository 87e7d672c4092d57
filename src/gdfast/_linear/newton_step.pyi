from collections.abc import Callable

from gdfast._linear.hessians import Hessians
from gdfast._linear.objective import RowObjective
from gdfast._linear.preconditioners import Block
from gdfast._solvers.newton import Direction
from gdfast._types import Floats

class NewtonStep(Direction): ...

class FactoredStep(NewtonStep):
    least_pivot: float
    def __init__(self, hessians: Hessians, textbook: bool, sampling_error: float) -> None: ...

class WorkingSetStep(FactoredStep):
    def __init__(self, hessians: Hessians) -> None: ...

class TruncatedStep(NewtonStep):
    def __init__(
        self,
        objective: RowObjective,
        curvature: float,
        scaling: Callable[[Floats], tuple[Floats, Floats]] | None,
        block: Block | None,
    ) -> None: ...
