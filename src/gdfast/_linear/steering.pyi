from collections.abc import Callable

from gdfast._linear.preconditioners import Block
from gdfast._objectives.hessians import Hessians
from gdfast._objectives.rows import RowObjective
from gdfast._solvers.newton import Direction
from gdfast._types import Floats

class Steering(Direction): ...

class Factored(Steering):
    def __init__(self, hessians: Hessians, textbook: bool, sampling_error: float) -> None: ...

class Truncated(Steering):
    def __init__(
        self,
        rows: RowObjective,
        curvature: float,
        scaling: Callable[[Floats], tuple[Floats, Floats]] | None,
        block: Block | None,
    ) -> None: ...
