from collections.abc import Callable
from typing import final

from gdfast._linalg.whitener import Whitener
from gdfast._linear.class_blocks import ClassBlocks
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

class TooManyProducts(Exception): ...

class TruncatedStep(NewtonStep):
    def __init__(
        self,
        objective: RowObjective,
        curvature: float,
        scaling: Callable[[Floats], tuple[Floats, Floats]] | None,
        block: Block | None,
        products: float,
    ) -> None: ...

@final
class BlockInverse(Whitener):
    def __init__(self, means: Floats, whiteners: list[Whitener], gains: Floats) -> None: ...

@final
class ClassStep(TruncatedStep):
    def __init__(self, objective: RowObjective, curvature: float, blocks: ClassBlocks) -> None: ...
    def sees_every_direction(self) -> bool: ...
